"""`abdomen` and `heart` as NIfTI volumes in `train` and `val` folders, with their makers' outlines beside them."""

from pathlib import Path

import nibabel
import numpy as np


def organs(data: Path, runs: Path, name: str) -> tuple[Path, Path]:
    """The root of the scans, and the folder of the val subjects' label maps."""
    scans, outlines = runs / f"{name}-scans", runs / f"{name}-outlines"
    if not outlines.exists():
        stored = dict(np.load(data / f"{name}.npz"))
        for subject in np.unique(stored["subject"]):
            rows = stored["subject"] == subject
            split = stored["split"][rows][0]
            for key, folder in {"image": scans / split, **({"organ": outlines} if split == "val" else {})}.items():
                folder.mkdir(parents=True, exist_ok=True)
                volume = nibabel.Nifti1Image(stored[key][rows].T, np.diag([-1, -1, 8, 1]))
                nibabel.save(volume, folder / f"sub-{subject}.nii")
    return scans, outlines
