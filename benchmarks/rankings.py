"""Pairs of degraded images on which HaarPSI, VIF, DISTS and LPIPS agree, and how often another metric joins them."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import piq
import torch
from safetensors.torch import load_file, save_file
from scipy import ndimage
from skimage.restoration import denoise_tv_chambolle
from torch import Tensor

from mrifeat import center_crop
from mrifeat.adaptation.artefacts import line_masks

from judges import perceptual_judges

TUNING, REPORTING = ("brain", "knee"), ("abdomen", "heart", "motion")
_SLICES, _SIZE = 6, 192

Distance = Callable[[Tensor, Tensor], Tensor]
"""One value for each of some images `(N, 1, H, W)` from 0 to 1 and as many references. Lower is better."""


def _through_kspace(image: np.ndarray, factor: np.ndarray) -> np.ndarray:
    return np.abs(np.fft.ifft2(np.fft.fft2(image) * factor))


def degraded(image: np.ndarray, stranger: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """The image under each kind of artefact, at a few strengths."""
    size = image.shape[-1]
    frequency, ramp = np.fft.fftfreq(size), np.linspace(-1, 1, size)
    noise = rng.standard_normal(image.shape) + 1j * rng.standard_normal(image.shape)
    moves = np.repeat(rng.standard_normal(size // 8), 8) * (np.abs(frequency) > 0.03)
    return {
        **{f"noise {level}": np.abs(image + level * noise) for level in (0.01, 0.02, 0.04, 0.08)},
        **{f"blur {sigma}": ndimage.gaussian_filter(image, sigma) for sigma in (0.7, 1.5, 3, 8)},
        **{f"aliasing {factor}": _through_kspace(image, line_masks(rng, [factor], size)) for factor in (2, 4, 8)},
        **{f"ghost {share}": image + share * np.roll(image, size // 2, 1) for share in (0.05, 0.2)},
        **{
            f"motion {pixels}": _through_kspace(image, np.exp(2j * np.pi * pixels * moves * frequency[:, None]))
            for pixels in (0.7, 2.5)
        },
        **{f"smoothed {weight}": denoise_tv_chambolle(image, weight) for weight in (0.03, 0.1, 0.4)},
        **{f"bias {slope}": image * np.exp(slope * (ramp[:, None] + ramp) / 2) for slope in (0.2, 0.7)},
        **{f"shift {pixels}": ndimage.shift(image, (pixels, pixels / 2), order=3) for pixels in (0.5, 2)},
        "blank": 0 * image,
        "stranger": stranger,
    }


def trials(data: Path, name: str) -> tuple[list[str], Tensor, Tensor]:
    """The artefacts' names, the references `(slices, 1, 1, H, W)`, and their copies `(slices, artefacts, 1, H, W)`."""
    stored = np.load(data / f"{name}.npz")
    images = stored["image"][~stored["moved"]] if "moved" in stored else stored["image"]
    chosen = images[((np.arange(_SLICES) + 0.55) * len(images) / _SLICES).astype(int)] / 255
    references, rng = center_crop(chosen, (_SIZE, _SIZE)), np.random.default_rng(0)
    copies = [degraded(image, references[index - 1], rng) for index, image in enumerate(references)]
    stacked = torch.from_numpy(np.array([list(by_kind.values()) for by_kind in copies])).float().clamp(0, 1)
    return list(copies[0]), torch.from_numpy(references).float()[:, None, None], stacked[:, :, None]


@torch.no_grad()
def measured(distance: Distance, references: Tensor, copies: Tensor) -> Tensor:
    """`(slices, artefacts)`."""
    return torch.stack(
        [
            distance(images, wanted.expand_as(images)).flatten()
            for wanted, images in zip(references, copies, strict=True)
        ]
    )


def peers() -> dict[str, Distance]:
    """The four judges, and SSIM."""
    networks = {
        name: lambda images, wanted, judge=judge: judge.each(images, wanted[:1], 1.0)
        for name, judge in perceptual_judges().items()
    }
    return networks | {
        "haarpsi": lambda images, wanted: -piq.haarpsi(images, wanted, reduction="none"),
        "vif": lambda images, wanted: -piq.vif_p(images, wanted, reduction="none"),
        "ssim": lambda images, wanted: -piq.ssim(images, wanted, reduction="none", downsample=False),
    }


def _prefers(values: Tensor) -> Tensor:
    return values[:, :, None] < values[:, None]


def unanimous(data: Path, runs: Path, name: str) -> Tensor:
    """`(slices, artefacts, artefacts)`: whether all four judges prefer the first copy to the second."""
    path = runs / f"judged-{name}.safetensors"
    if not path.exists():
        judges, (_, *images) = peers(), trials(data, name)
        save_file({judge: measured(judges[judge], *images) for judge in ("lpips", "dists", "haarpsi", "vif")}, path)
    return torch.stack([_prefers(values) for values in load_file(path).values()]).all(0)


def agreement(distance: Distance, data: Path, runs: Path, name: str) -> float:
    """The share of a set's unanimous pairs that `distance` puts in the same order."""
    _, *images = trials(data, name)
    return round(float(_prefers(measured(distance, *images))[unanimous(data, runs, name)].float().mean()), 4)
