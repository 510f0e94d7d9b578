"""How often does `score` flag a volume in which nothing was changed, and one with a lesion that was lost or invented?

Volumes are reconstructed from fastMRI's random mask at 4×, with one coil. Each in turn gets one lesion of 3 to 12
pixels and 30% contrast, and is judged among the set's unchanged others. `tuning` is the first half of `brain`'s val
subjects. Needs `brain.npz`, `abdomen.npz`, `heart.npz` and `repeats.npz` under --data.
"""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import sigpy
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from mrifeat.adaptation.artefacts import line_masks
from mrifeat.images.tissue import body_mask
from mrifeat.loss.normalisation import CONTRAST
from mrifeat.loss.spots import spot_map
from mrifeat.scoring.spots import Spot, peaks_of, usual_limit

from harness import arguments, record
from spots import REACH, Slice, changed
from synthesis import volumes

_SLICES, _ITERATIONS, _THRESHOLD = 10, 25, 0.01


def reconstructed(volume: Tensor, method: str, rng: np.random.Generator) -> Tensor:
    """Zero-filled, or FISTA on the L1 norm of randomly shifted wavelets."""
    mask = torch.from_numpy(line_masks(rng, [4], volume.shape[-1]))
    measured = torch.fft.fft(volume) * mask
    image = previous = torch.fft.ifft(measured)
    wavelet = sigpy.linop.Wavelet(volume.shape, axes=(1, 2), level=3)
    for step in range(_ITERATIONS * (method == "wavelet")):
        ahead, previous, shift = image + step / (step + 3) * (image - previous), image, rng.integers(8, size=2).tolist()
        ahead = torch.fft.ifft(torch.where(mask, measured, torch.fft.fft(ahead))).roll(shift, (1, 2))
        parts = (wavelet(part.numpy()) for part in (ahead.real, ahead.imag))
        sparse = (wavelet.H(part - part.clip(-_THRESHOLD, _THRESHOLD)) for part in parts)
        image = torch.complex(*map(torch.from_numpy, sparse)).roll([-pixels for pixels in shift], (1, 2))
    return image.abs()


def pairs(name: str, method: str, data: Path, runs: Path) -> list[tuple[Tensor, Tensor]]:
    """Each subject's reconstruction and target."""
    whole = volumes(data / f"{name.replace('tuning', 'brain')}.npz", "val")
    whole = {"tuning": whole[:25], "brain": whole[25:]}.get(name) or whole + volumes(data / f"{name}.npz", "train")
    targets = [volume[max(len(volume) - _SLICES, 0) // 2 :][:_SLICES] for volume in whole]
    if not (path := runs / f"flags-{name}-{method}.safetensors").exists():
        save_file(
            {str(n): reconstructed(volume, method, np.random.default_rng(n)) for n, volume in enumerate(targets)}, path
        )
    stored = load_file(path)
    return [(stored[str(number)], target) for number, target in enumerate(targets)]


def peaks(output: Tensor, target: Tensor) -> list[list[Spot]]:
    """As `score` finds them."""
    gain = CONTRAST / target.max()
    maps = spot_map(output[:, None] * gain, target[:, None] * gain, body_mask(target)[:, None])
    return [peaks_of(scores[0], index) for index, scores in enumerate(maps)]


def assess(judged: list[tuple[Tensor, Tensor]]) -> dict[str, float]:
    unchanged, rng = [peaks(*pair) for pair in judged], np.random.default_rng(0)
    every, alarms, found, sides = [found_in_slice for volume in unchanged for found_in_slice in volume], [], [], []
    for (output, target), volume_peaks in zip(judged, unchanged, strict=True):
        limit = usual_limit(every, len(target))
        alarms.append(max(spot.score for slice_peaks in volume_peaks for spot in slice_peaks) > limit)
        for kind, index in zip(("invented", "removed") * 2, rng.integers(len(target), size=4), strict=True):
            plain = Slice(output[index], target[index], None, torch.ones(0))
            first, second, lesion = changed(plain, plain, kind, rng)
            near = torch.nn.functional.max_pool2d(lesion[None].float(), 2 * REACH + 1, 1, REACH)[0]
            hits = [spot for spot in peaks(first[None], second[None])[0] if spot.score > limit and near[spot[1:3]]]
            found.append(bool(hits))
            is_brighter = (first - second - output[index] + target[index]).sum() > 0
            sides += [(spot.extra == "prediction") == is_brighter for spot in hits[:1]]
    shares = {"flagged": alarms, "found": found, "right_side": sides}
    return {"volumes": len(judged)} | {name: round(float(np.mean(values)), 3) for name, values in shares.items()}


def on_set(name: str, data: Path, runs: Path) -> dict[str, Any]:
    return {method: assess(pairs(name, method, data, runs)) for method in ("wavelet", "zero-filled")}


def rescans(data: Path, runs: Path) -> dict[str, Any]:
    """Real repeats, each slice as a volume."""
    images = torch.from_numpy(np.load(data / "repeats.npz")["image"].astype(np.float32))
    every = [peaks(repeats[1:2], repeats[:1])[0] for repeats in images]
    return {"slices": len(every), "flagged": sum(spots[0].score > usual_limit(every, 1) for spots in every)}


if __name__ == "__main__":
    parts = {name: partial(on_set, name) for name in ("tuning", "brain", "abdomen", "heart")} | {"rescans": rescans}
    args = arguments(__doc__, parts=list(parts))
    for name in args.parts:
        record("flags", {name: parts[name](args.data, args.runs)})
