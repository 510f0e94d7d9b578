"""Reconstructing scans into fastMRI's submission format."""

import json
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
from recon.networks import load_network, trained_on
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


def _outputs(files: Sequence[ScanFile], out: Path) -> list[Path]:
    names = [
        f.path.name if f.path.suffix.lower() in (".h5", ".hdf5") else f"{mrifeat.scan_stem(f.path)}.h5" for f in files
    ]
    counts = Counter(names)  # files of one name keep their folders apart
    outputs = [out / (f.path.parent.name if counts[n] > 1 else "") / n for f, n in zip(files, names, strict=True)]
    require(
        len(set(outputs)) == len(outputs),
        "several scans would get the same output name: apply to each folder by itself",
    )
    return outputs


def _is_done(output: Path, about: dict[str, str], *, overwrite: bool, resume: bool) -> bool:
    """Whether an earlier call has written this very reconstruction. Anything else there needs `overwrite`."""
    _RECONSTRUCTION.check(output, overwrite=True)
    if overwrite or not output.exists():
        return False
    is_same = False
    if h5py.is_hdf5(output):
        with h5py.File(output, "r", locking=False) as file:
            is_same = all(file.attrs.get(name) == value for name, value in about.items() if name != "left_out")
    remedy = "--resume (resume=True) to keep it, or " * is_same
    require(is_same and resume, f"{output} exists: pass {remedy}--overwrite (overwrite=True), or choose another path")
    return True


def _write(output: Path, images: Tensor, about: dict[str, str]) -> None:
    with mrifeat.atomic(output) as partial, mrifeat.writing_hdf5(partial) as (result, _):
        result["reconstruction"] = images.numpy()
        result.attrs.update(about)
    logger.info("Wrote %s", output)


def _held_out(files: list[ScanFile], seen: mrifeat.Subjects) -> list[ScanFile]:
    if not seen.is_complete:
        logger.warning("There is no record of whom this network was trained on, so none can be left out.")
    subjects = seen.among(files, by_content=True)
    kept = [file for file in files if file.subject not in subjects]
    if subjects:
        remedy = "--training-subjects (training_subjects=True) takes them all the same"
        require(kept, f"every scan here is of a subject that the network was trained on: {remedy}")
        logger.info("Left out %d subject(s) that the network was trained on: %s.", len(subjects), remedy)
    return kept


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
    resume: bool = False,
    training_subjects: bool = False,
) -> tuple[list[Path], list[ScanError]]:
    """Reconstruct each scan into `out`, at its target's scale and shape. Returns the files written and skipped.

    Args:
        method: a training run's folder, `"zero-filled"` or `"l1-wavelet"`.
        mask: with `acceleration`, how to undersample full scans. By default as the network was trained.
        complex: keep the phase. fastMRI's own tools expect magnitudes.
        resume: keep what the same call has already written.
        training_subjects: also reconstruct the subjects that the network was trained on.
    """
    require(not (resume and overwrite), "got both --resume (resume=True) and --overwrite (overwrite=True): give one")
    chosen, path = mrifeat.choose_device(device, mps=False), Path(method).expanduser()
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
    files, out, written = found.files, out.expanduser(), []
    if str(method) not in REFERENCES and not training_subjects:
        files = _held_out(files, trained_on(path).linked(options))
    paths = {file.path for file in files}
    shared = {
        "made_by": f"{maker}, {settings.mask} mask at {settings.acceleration}×, seed {seed}",
        "values": "complex" if complex else "magnitude",
        "left_out": json.dumps([mrifeat.digest({}, file.path.name) for file in found.files if file.path not in paths]),
    }
    with mrifeat.reserved([(out / ".apply", _RECONSTRUCTION)], overwrite=True):  # the folder's lock: no file is written
        jobs = [
            (file, output, shared | {"made_from": file.fingerprint() or ""})
            for file, output in zip(files, _outputs(files, out), strict=True)
        ]
        done = [_is_done(output, about, overwrite=overwrite, resume=resume) for _, output, about in jobs]
        for (file, output, about), is_done in zip(jobs, done, strict=True):
            try:
                if not is_done:
                    problems = problems_of(file, settings)
                    images = torch.stack([_image(reconstruct, problem.to(chosen)) for problem in problems])
                    _write(output, images if complex else images.abs(), about)
                written.append(output)
            except ScanError as error:
                found.skipped.append(error)
    if not written:
        found.nothing_usable()
    found.log()
    return written, found.skipped
