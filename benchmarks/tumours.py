"""Real tumours with their makers' labels, as a set of patches and a CSV that `evaluate` takes."""

from pathlib import Path

import numpy as np
import torch

from mrifeat import Origin, PatchSet
from mrifeat._core.tables import write_csv


def tumours(data: Path, runs: Path, split: str) -> tuple[PatchSet, Path]:
    """One patch on the tumour of each slice of the `tune` or the `report` patients, and the file of their types."""
    stored = np.load(data / "tumours.npz")
    images, subjects, labels, corners = (
        stored[key][stored["split"] == split] for key in ("image", "subject", "label", "corner")
    )
    origins = tuple(Origin(f"tumour-{subject}", f"/{split}/{number}", 0) for number, subject in enumerate(subjects))
    positions = torch.from_numpy(np.c_[np.arange(len(images)), corners])
    pixels = torch.from_numpy(images).to(torch.complex64).flatten()
    write_csv(sheet := runs / f"tumours-{split}.csv", ["file", "label"], enumerate(labels))
    return PatchSet(pixels, torch.tensor([images.shape[1:]] * len(images)), origins, positions), sheet
