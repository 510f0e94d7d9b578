"""Reconstructing scans into fastMRI's submission format."""

import io
import logging
import os
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import torch
from torch import Tensor

import mrifeat
from mrifeat import ReadOptions, ScanError, ScanFile, require
from recon.choices import MaskKind
from recon.networks import load_network
from recon.problem import Problem, acquired_columns, make_problem
from recon.references import REFERENCES
from recon.settings import Settings

logger = logging.getLogger("mrifeat.recon")

_ALL_COILS = 1024
_RECONSTRUCTION = mrifeat.Output("reconstruction")


def problems_of(file: ScanFile, settings: Settings, slices: Sequence[int] | None = None) -> Iterator[Problem]:
    """A file's slices as they were sampled or, if fully, under one mask that the seed and the file's name decide."""
    for kspace in file.kspace(slices):
        if file.source.masked or mrifeat.classify_sampling(kspace) == "undersampled":
            if mrifeat.classify_sampling(kspace[:, :, acquired_columns(kspace)]) == "undersampled":
                raise ScanError(file.path, "skips more than whole columns: only fastMRI's kind of mask is supported")
            yield make_problem(file, kspace, None, settings.max_coils)
        else:
            rng = np.random.default_rng([settings.seed, zlib.crc32(os.fsencode(file.path.name))])
            problem = make_problem(file, kspace, settings.acceleration, settings.max_coils)
            yield problem.undersampled(settings.mask, settings.acceleration, rng)


def _outputs(files: Sequence[ScanFile], out: Path, *, overwrite: bool) -> list[Path]:
    names = [
        f.path.name if f.path.suffix.lower() in (".h5", ".hdf5") else f"{mrifeat.scan_stem(f.path)}.h5" for f in files
    ]
    counts = Counter(names)  # files of one name keep their folders apart
    outputs = [out / (f.path.parent.name if counts[n] > 1 else "") / n for f, n in zip(files, names, strict=True)]
    require(
        len(set(outputs)) == len(outputs),
        "several scans would get the same output name: apply to each folder by itself",
    )
    for output in outputs:
        _RECONSTRUCTION.check(output, overwrite=overwrite)
    mrifeat.prepare_folder(out)
    return outputs


def _image(reconstruct: Callable[[Problem], Tensor], problem: Problem) -> Tensor:
    """At the file's scale. An empty slice has no scale, and stays empty."""
    image = reconstruct(problem) if problem.data.any() else problem.crop(problem.data[0])
    return (image.to(torch.complex64) * problem.scale).cpu()


@torch.no_grad()
def apply(
    method: Path | str,
    data: Sequence[Path],
    out: Path,
    *,
    mask: MaskKind | None = None,
    acceleration: int | None = None,
    seed: int = 0,
    complex: bool = False,
    options: ReadOptions | None = None,
    device: str | None = None,
    overwrite: bool = False,
) -> tuple[list[Path], list[ScanError]]:
    """Reconstruct each scan into `out`, at its target's scale and shape. Returns the files written and skipped.

    Args:
        method: a training run's folder, `"zero-filled"` or `"l1-wavelet"`.
        mask: with `acceleration`, how to undersample full scans. By default as the network was trained.
        complex: keep the phase. fastMRI's own tools expect magnitudes.
    """
    chosen, path = mrifeat.choose_device(device), Path(method).expanduser()
    reconstruct: Callable[[Problem], Tensor]
    if str(method) in REFERENCES:
        # fastMRI's zero-filled image has every coil in it.
        settings = Settings(max_coils=_ALL_COILS) if str(method) == "zero-filled" else Settings()
        reconstruct, maker = REFERENCES[str(method)], str(method)
    else:
        require(path.exists(), f"{path} does not exist: pass a run's folder, or one of {', '.join(REFERENCES)}")
        network = load_network(path).to(chosen)
        require(not (complex and network.rss), "VarNet gives magnitudes alone: drop --complex (complex=True)")
        reconstruct, settings, maker = network, network.settings, mrifeat.digest(network.state_dict())
    acceleration = settings.acceleration if acceleration is None else acceleration
    settings = replace(settings, mask=mask or settings.mask, acceleration=acceleration, seed=seed)
    found = mrifeat.find_scans(data, split="val", options=options)
    written = []
    for file, output in zip(found.files, _outputs(found.files, out.expanduser(), overwrite=overwrite), strict=True):
        try:
            images = torch.stack([_image(reconstruct, problem.to(chosen)) for problem in problems_of(file, settings)])
        except ScanError as error:
            found.skipped.append(error)
            continue
        content = io.BytesIO()  # HDF5 does not survive a full disk, so it writes to memory
        with h5py.File(content, "w") as result:
            result["reconstruction"] = (images if complex else images.abs()).numpy()
            result.attrs["made_by"] = f"{maker}, {settings.mask} mask at {settings.acceleration}×, seed {seed}"
        with mrifeat.reserved([(output, _RECONSTRUCTION)], overwrite=overwrite), mrifeat.atomic(output) as partial:
            partial.write_bytes(content.getbuffer())
        logger.info("Wrote %s", output)
        written.append(output)
    if not written:
        found.nothing_usable()
    found.log()
    return written, found.skipped
