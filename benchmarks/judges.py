"""Judging a reconstruction network on whole slices, by measures that are not our loss."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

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

from peers import Lpips

_LESION_RADIUS, _LESION_CONTRAST = 2.5, 0.3
_BODY_LEVEL = 0.06  # of the peak


def held_out(files: Sequence[Path], per_file: int) -> list[tuple[str, Problem]]:
    """Evenly spaced slices of each file with their subject, under the masks that `apply` would use."""
    problems = []
    for file in map(mrifeat.open_scan, files):
        slices = [(2 * number + 1) * file.n_slices // (2 * per_file) for number in range(per_file)]
        problems += [(file.subject, problem) for problem in problems_of(file, Settings(), slices)]
    return problems


def _lesions(truth: Tensor) -> Tensor:
    """Small discs on a grid, wherever the tissue is bright enough to hold one."""
    rows, columns = (torch.arange(size, device=truth.device) % 48 - 24 for size in truth.shape)
    level = -torch.nn.functional.max_pool2d(-truth.abs()[None], 7, 1, 3)[0]
    centres = (rows[:, None] == 0) & (columns == 0) & (level > 0.1 * truth.abs().max())
    kept = torch.nn.functional.max_pool2d(centres[None].float(), 7, 1, 3)[0] > 0
    return kept & (rows[:, None] ** 2 + columns**2 <= _LESION_RADIUS**2)


def _kept_contrast(network: Network, problem: Problem, plain: Tensor) -> float:
    """The share of inserted lesions' contrast that reaches the reconstruction."""
    truth = problem.truth(rss=False)
    discs = _lesions(truth)
    added = _LESION_CONTRAST * truth * discs
    with_lesions = network(replace(problem, data=problem.data + problem.sense.forward(added)))
    return float((with_lesions.abs() - plain.abs())[discs].sum() / added.abs().sum())


def _body(truth: Tensor) -> Tensor:
    """Everything inside the skin."""
    bright = blur(truth.abs(), 2.5) > _BODY_LEVEL * truth.abs().max()
    return torch.from_numpy(ndimage.binary_fill_holes(bright.cpu().numpy())).to(truth.device)


def _grid(error: Tensor) -> float:
    """The part of the error that repeats every 4 pixels, as the loss's strides would print it, over the whole."""
    tile = torch.nn.functional.pixel_unshuffle(error[None], 4).mean((1, 2))
    return float(tile.std(correction=0) / error.std())


class Judge:
    """Measures against the fully sampled image that the network is trained towards."""

    def __init__(self, problems: list[tuple[str, Problem]], device: torch.device, *, lesions: bool = False) -> None:
        self.problems, self.device, self.lesions = problems, device, lesions
        self.lpips = Lpips().to(device, memory_format=torch.channels_last)

    def _rows(self, network: Network) -> Iterator[dict[str, float]]:
        for _, problem in self.problems:
            problem = problem.to(self.device)
            image, truth = network(problem), problem.truth(rss=network.rss)
            peak = float(truth.abs().max())
            row = mrifeat.image_metrics(image.abs().cpu(), truth.abs().cpu())
            row["haarpsi"] = float(piq.haarpsi(*((x.abs() / peak).clamp(0, 1)[None, None] for x in (image, truth))))
            # With the target's own background pasted in, nothing that happens in the air counts.
            both = torch.stack([image, torch.where(_body(truth), image, truth)])
            row["lpips"], row["lpips_body"] = self.lpips.each(both, truth, peak).tolist()
            row["grid"] = _grid(image.abs() - truth.abs())
            if truth.is_complex():
                tissue = truth.abs() > 0.1 * peak
                row["phase_degrees"] = float((image * truth.conj()).angle()[tissue].abs().mean().rad2deg())
            if self.lesions:
                row["lesion_contrast"] = _kept_contrast(network, problem, image)
            yield row

    @torch.no_grad()
    def __call__(self, network: Network) -> dict[str, mrifeat.Estimate]:
        rows, subjects = list(self._rows(network.eval())), [subject for subject, _ in self.problems]
        return {name: mrifeat.Estimate.over(subjects, (row[name] for row in rows)) for name in rows[0]}
