"""Checks on real scans: the reader's magnitudes.

Needs `brain/` and `raw/` under --data.
"""

from pathlib import Path
from typing import Any

import torch
from sigpy.mri.app import EspiritCalib
from torch import Tensor

import mrifeat
from mrifeat import ReadOptions, to_image
from mrifeat.scans.coils import combine_coils

from harness import arguments, halves, record

RAW = {"brain_8coil.cfl": "rows,columns,coils", "brain_4coil.npy": "coils,rows,columns"}


def _error(image: Tensor, reference: Tensor) -> float:
    tissue = reference > 0.1 * reference.max()
    return float((image - reference)[tissue].norm() / reference[tissue].norm())


def reader(data: Path) -> dict[str, Any]:
    """Relative error of the magnitude in tissue."""
    results = {}
    for name, axes in RAW.items():
        file = mrifeat.open_scan(data / "raw" / name, ReadOptions(domain="kspace", axes=axes))
        (kspace,), (image,) = file.kspace(), file.read().images.abs()
        coils, maps = to_image(kspace), EspiritCalib(kspace.numpy(), crop=0, show_pbar=False).run()
        full_size = (torch.from_numpy(maps).conj() * coils).sum(0).abs()
        results[name] = {"espirit": _error(image, full_size), "rss": _error(image, coils.norm(dim=0))}
        folded = kspace[..., ::2]  # every other line of a real scan: the head folds over itself
        results[name]["folded"] = _error(combine_coils(folded, folded.shape[1:]).abs(), to_image(folded).norm(dim=0))
    files = map(mrifeat.open_scan, halves(data / "brain")[1][:5])
    return results | {"brain": {"rss": max(_error(file.read().images.abs(), file.target()) for file in files)}}


if __name__ == "__main__":
    args = arguments(__doc__)
    record("fidelity", {"reader": reader(args.data)})
