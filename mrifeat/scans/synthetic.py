"""Synthetic brain and knee scans, for trying the package without data."""

from pathlib import Path

import h5py
import numpy as np
import torch
from scipy import ndimage

from mrifeat.images.fourier import to_kspace
from mrifeat.scans.source import Array

_SIZE = 192


def _field(rng: np.random.Generator, scale: float) -> Array:
    """A smooth random volume of unit variance, which changes gradually from slice to slice."""
    ends = ndimage.gaussian_filter(rng.standard_normal((2, _SIZE, _SIZE)), (0, scale, scale), mode="wrap")
    return np.asarray(ends / ends.std())


class _Canvas:
    """One subject's warped coordinates and textures, at any depth from 0 to 1."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.fields = {scale: _field(rng, scale) for scale in (0.8, 3.5, 14, 18, 40)}
        self.levels = rng.uniform(0.75, 1.25, 6)
        y, x = np.mgrid[-1 : 1 : _SIZE * 1j, -1 : 1 : _SIZE * 1j]
        self.plane = (x + 1j * y) * np.exp(1j * rng.uniform(-0.25, 0.25)) * rng.uniform(0.95, 1.12)
        self.depth = 0.0

    def texture(self, scale: float) -> Array:
        first, last = self.fields[scale]
        return np.asarray(np.cos(2 * self.depth) * first + np.sin(2 * self.depth) * last)

    def radius(self, x: float, y: float, width: float, height: float) -> Array:
        """Distance from the centre of a warped ellipse, 1 on its edge."""
        plane = self.plane + 0.02 * (self.texture(14) + 1j * self.texture(18))
        return np.asarray(np.hypot((plane.real - x) / width, (plane.imag - y) / height))


def _brain(canvas: _Canvas) -> Array:
    fat, fluid, grey, white, lesion, _ = canvas.levels * (0.9, 0.2, 0.42, 0.6, 0.85, 1)
    head = canvas.radius(0, 0, 0.76, 0.92) * (1 + 0.15 * canvas.depth**2)
    folds = np.abs(canvas.texture(3.5)) + 2.5 * np.clip(0.68 - head, 0, None)
    image = np.select(
        [head > 1, head > 0.94, head > 0.87, folds < 0.12, folds < 0.6], [0, fat, 0.08, fluid, grey], white
    )
    for side in (-1, 1):
        image[canvas.radius(0.11 * side, 0, 0.1 - 0.06 * canvas.depth, 0.3) < 1] = fluid
    image[(canvas.texture(14) > 1.9) & (head < 0.75)] = lesion
    return image


def _knee(canvas: _Canvas) -> Array:
    fat, muscle, marrow, cartilage, _, _ = canvas.levels * (0.85, 0.35, 0.65, 0.5, 1, 1)
    leg = canvas.radius(0, 0, 0.78, 3)
    image = np.select([leg > 1, (leg > 0.86) | (np.abs(canvas.texture(14)) < 0.08)], [0, fat], muscle)
    for end in (-1, 1):
        joint = canvas.radius(0.05 * end, 0.34 * end, 0.52 - 0.15 * canvas.depth, 0.29)
        bone = np.minimum(joint, canvas.radius(0, end, 0.24, 0.7))
        image[joint < 1.13] = cartilage
        image[bone < 1] = 0.08
        image = np.where(bone < 0.92, marrow * (1 + 0.12 * canvas.texture(0.8)), image)
    return image


def _volume(canvas: _Canvas, anatomy: str, slices: int) -> Array:
    images = []
    for canvas.depth in np.linspace(0, 1, slices):
        tissue = ndimage.gaussian_filter((_knee if anatomy == "knee" else _brain)(canvas), 0.7)
        shading = 1 + 0.05 * canvas.texture(0.8) + 0.08 * canvas.texture(18)
        images.append(tissue * shading * np.exp(0.7j * canvas.texture(40)))
    return np.stack(images)


def synthetic_volume(anatomy: str, slices: int, rng: np.random.Generator) -> Array:
    """One subject's complex slices `(slices, 192, 192)` with no noise, peaking near 1."""
    return _volume(_Canvas(rng), anatomy, slices)


def write_synthetic_scans(folder: Path, anatomy: str, *, subjects: int = 10, slices: int = 6, seed: int = 0) -> None:
    """Draw `subjects` multi-coil scans and write them into `folder` in fastMRI's format. All but knees are heads."""
    folder.mkdir(parents=True, exist_ok=True)
    for subject in range(subjects):
        rng = np.random.default_rng([seed, subject])
        canvas = _Canvas(rng)
        n_coils = int(rng.integers(2, 6))
        centres = 1.7 * np.exp(2j * np.pi * (np.arange(n_coils) / n_coils + rng.uniform()))
        maps = 1 / (canvas.plane - centres[:, None, None])
        coils = _volume(canvas, anatomy, slices)[:, None] * maps / np.linalg.norm(maps, axis=0)
        coils += rng.uniform(0.004, 0.015) * rng.standard_normal((*coils.shape, 2)).view(np.complex128)[..., 0]
        coils = (5e-4 * coils).astype(np.complex64)
        with h5py.File(folder / f"synthetic_{subject:02}.h5", "w") as file:
            file["kspace"] = to_kspace(torch.from_numpy(coils)).numpy()
            file["reconstruction_rss"] = np.linalg.norm(coils, axis=1)
            file.attrs.update(acquisition="SYNTHETIC", patient_id=f"synthetic-{seed}-{subject}")
