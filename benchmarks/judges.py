"""Judging networks in the body and against the noise-free twin of each scan, by measures that are not our loss."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import piq
import torch
from scipy import ndimage
from torch import Tensor

import mrifeat
from mrifeat.images.filters import blur
from recon.applying import problems_of
from recon.networks import Network
from recon.problem import Problem
from recon.settings import Settings

from peers import Dists, Lpips

_LESION_RADIUS, _LESION_CONTRAST = 2.5, 0.3
_BODY_LEVEL = 0.06  # of the peak


@dataclass(frozen=True)
class Case:
    """A slice under the mask that `apply` would use, its noise-free magnitude in the same units, and its tumour."""

    problem: Problem
    twin: Tensor
    tumour: Tensor | None


def _unit_rows(images: Tensor) -> Tensor:
    return torch.nn.functional.normalize(images.flatten(1).float())


def cases(files: Sequence[Path], data: Path, acceleration: int = 4) -> list[Case]:
    """One slice of each file: the middle one of those that `tumours.npz` outlines, or else of all."""
    tumours = np.load(data / "tumours.npz")
    outlined, masks, found = _unit_rows(torch.from_numpy(tumours["image"])), torch.from_numpy(tumours["mask"]), []
    for path in files:
        twin = mrifeat.open_scan(data / "brain-twin" / path.parent.name / path.name).target()
        likeness, match = (_unit_rows(twin) @ outlined.T).max(1)
        candidates = (likeness > 0.9999).nonzero()[:, 0].tolist()
        index = candidates[len(candidates) // 2] if candidates else len(twin) // 2
        (problem,) = problems_of(mrifeat.open_scan(path), Settings(acceleration=acceleration), [index])
        found.append(Case(problem, twin[index] / problem.scale, masks[match[index]] if candidates else None))
    return found


def in_phase_with(noisy: Tensor, twin: Tensor) -> Tensor:
    """The complex twin under the noisy image's smooth phase, since each takes its phase from its own coils."""
    relative = noisy * twin.conj()
    return twin * torch.complex(blur(relative.real, 8), blur(relative.imag, 8)).sgn()


def body_of(twin: Tensor) -> Tensor:
    """Everything inside the skin."""
    return torch.from_numpy(ndimage.binary_fill_holes((blur(twin, 2.5) > _BODY_LEVEL * twin.max()).numpy()))


def _lesions(twin: Tensor) -> Tensor:
    """Small discs on a grid, wherever the tissue is bright enough to hold one."""
    rows, columns = (torch.arange(size) % 48 - 24 for size in twin.shape)
    level = -torch.nn.functional.max_pool2d(-twin[None], 7, 1, 3)[0]
    centres = (rows[:, None] == 0) & (columns == 0) & (level > 0.1 * twin.max())
    kept = torch.nn.functional.max_pool2d(centres[None].float(), 7, 1, 3)[0] > 0
    return kept & (rows[:, None] ** 2 + columns**2 <= _LESION_RADIUS**2)


def _kept_contrast(network: Network, case: Case, plain: Tensor) -> float:
    """The share of inserted lesions' contrast that reaches the reconstruction."""
    problem, discs = case.problem, _lesions(case.twin)
    added = _LESION_CONTRAST * case.twin * discs * mrifeat.smooth_phase(problem.truth(rss=False))
    with_lesions = network(replace(problem, data=problem.data + mrifeat.to_kspace(problem.maps * added, (-1,))))
    return float((with_lesions.abs() - plain)[discs].sum() / added.abs().sum())


def grid_share(error: Tensor) -> float:
    """The part of the error that repeats every 4 pixels, as the loss's strides would print it, over the whole."""
    tile = torch.nn.functional.pixel_unshuffle(error[None], 4).mean((1, 2))
    return float(tile.std(correction=0) / error.std())


@cache
def perceptual_judges(device: torch.device | str = "cpu") -> dict[str, Lpips | Dists]:
    return {"lpips": Lpips().to(device, memory_format=torch.channels_last), "dists": Dists().to(device)}


def _rows(networks: Sequence[Network], case: Case) -> Iterator[dict[str, float]]:
    images = torch.stack([network.eval()(case.problem).abs() for network in networks])
    # The twin's own background is pasted in, and the images are cropped to the body, so that only the body counts.
    body = body_of(case.twin)
    (box,) = ndimage.find_objects(body.int().numpy())
    seen, twin, peak = torch.where(body, images, case.twin)[:, *box], case.twin[box], float(case.twin.max())
    distances = {name: judge.each(seen, twin, peak).tolist() for name, judge in perceptual_judges().items()}
    for number, (network, image) in enumerate(zip(networks, images, strict=True)):
        row = mrifeat.image_metrics(seen[number], twin) | {name: values[number] for name, values in distances.items()}
        row["haarpsi"] = float(piq.haarpsi(*((x / peak).clamp(0, 1)[None, None] for x in (seen[number], twin))))
        row["lesion"], row["grid"] = _kept_contrast(network, case, image), grid_share(image - case.twin)
        if case.tumour is not None:
            row["tumour"] = float((image - case.twin)[case.tumour].norm() / case.twin[case.tumour].norm())
        yield row


@torch.no_grad()
def judge(networks: Sequence[Network], judged: Sequence[Case]) -> list[dict[str, list[float]]]:
    """Each network's values of each measure, one for each case. Judged together, they share the twin's features."""
    results: list[dict[str, list[float]]] = [{} for _ in networks]
    for case in judged:
        for result, row in zip(results, _rows(networks, case), strict=True):
            for name, value in row.items():
                result.setdefault(name, []).append(value)
    return results
