"""Does the loss make better autoencoders and super-resolution networks? Run it again to continue.

Each network is trained from scratch on random crops, background included, of a set's train subjects. The arms of one
seed share their first weights and their crops. `search` tries the peer's weights and our ratios on the first half of
`brain`'s val subjects, and the other parts report on subjects that it never saw.

A GPU trains for longer than a CPU, on larger batches. Needs `brain.npz`, `abdomen.npz` and `heart.npz` under --data.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import piq
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

import mrifeat
from mrifeat._core.devices import sent
from mrifeat._core.storage import read_json, write_json

from harness import arguments, race, record
from judges import grid_share, perceptual_judges
from peers import import_monai

monai = import_monai()

Loss = Callable[[Tensor, Tensor], Tensor]


class Budget(NamedTuple):
    """The crops in a batch, each task's steps, and the peer's weight for each task, from `search`."""

    batch: int
    steps: dict[str, int]
    lpips_weights: dict[str, float]


TASKS = ("autoencoder", "super-resolution", "autoencoder-3d")
BUDGETS = {
    "cpu": Budget(4, dict(zip(TASKS, (800, 600, 200), strict=True)), dict(zip(TASKS, (1, 0.1, 1), strict=True))),
    "cuda": Budget(16, dict(zip(TASKS, (2000, 2000, 500), strict=True)), dict(zip(TASKS, (1, 0.1, 1), strict=True))),
}
CROP, VOLUME_CROP, JUDGED_SIZE, JUDGED_SLICES = 64, (16, 32, 32), 192, 20
KL_WEIGHT = 1e-6
_MEAN, _DEVIATION = 0.25, 0.25  # roughly those of the images
SEEDS = (1, 2, 3)


class Autoencoder(nn.Module):
    """MONAI's, at an eighth of its tutorial's width: 4× smaller along each axis, with 3 latent channels."""

    rate = 1e-3

    def __init__(self, spatial_dims: int) -> None:
        super().__init__()
        plain = {"with_encoder_nonlocal_attn": False, "with_decoder_nonlocal_attn": False}
        self.network = monai.networks.nets.AutoencoderKL(
            spatial_dims, 1, 1, 1, (16, 32, 32), [False] * 3, 3, norm_num_groups=1, **plain
        )
        # From its usual start the latents are mostly noise, and a short run's result is how soon that ends.
        nn.init.constant_(self.network.quant_conv_log_sigma.conv.bias, -6)
        self.crop = (CROP, CROP) if spatial_dims == 2 else VOLUME_CROP

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The images again, and the penalty on the latents."""
        output, mean, deviation = self.network((images - _MEAN) / _DEVIATION)
        divergence = (mean.square() + deviation.square() - 2 * deviation.log() - 1).sum() / (2 * len(images))
        return _MEAN + _DEVIATION * output, KL_WEIGHT * divergence

    def apply_to(self, images: Tensor) -> Tensor:
        """Tile by tile, since its normalisation layers know only crops."""
        standardised = (images - _MEAN) / _DEVIATION
        output = monai.inferers.sliding_window_inference(standardised, self.crop, 16, self.network.reconstruct, 0)
        return _MEAN + _DEVIATION * output


class SuperResolution(nn.Module):
    """A small EDSR, which adds detail to the bicubic enlargement of an image that was shrunk 4×."""

    rate = 2e-3

    def __init__(self, width: int = 48, n_blocks: int = 4) -> None:
        super().__init__()
        self.first, self.last = nn.Conv2d(1, width, 3, padding=1), nn.Conv2d(width, 16, 3, padding=1)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Conv2d(width, width, 3, padding=1), nn.ReLU(), nn.Conv2d(width, width, 3, padding=1))
            for _ in range(n_blocks)
        )

    def apply_to(self, images: Tensor) -> Tensor:
        small = nn.functional.interpolate(images, scale_factor=0.25, mode="bicubic", antialias=True)
        features = self.first(small / _DEVIATION)
        for block in self.blocks:
            features = features + block(features)
        detail = nn.functional.pixel_shuffle(self.last(features), 4) / 10
        return nn.functional.interpolate(small, scale_factor=4, mode="bicubic") + detail

    def forward(self, images: Tensor) -> tuple[Tensor, float]:
        return self.apply_to(images), 0.0


def with_lpips(weight: float, device: torch.device) -> Loss:
    """L1 and LPIPS-VGG, in the precision and memory format that are fastest here. Volumes count in all three planes."""
    lpips = perceptual_judges(device)["lpips"].lpips

    def loss(prediction: Tensor, target: Tensor) -> Tensor:
        pairs = [(prediction, target)]
        if target.ndim == 5:
            pairs = [[images.movedim(axis, 1).flatten(0, 1) for images in pairs[0]] for axis in (2, 3, 4)]
        with mrifeat.autocast(target.device, mrifeat.fast_dtype(target.device)):
            distances = [lpips(*pair, normalize=True).float().mean() for pair in pairs]
        return nn.functional.l1_loss(prediction, target) + weight * sum(distances) / len(distances)

    return loss


def loss_of(arm: str, spatial_dims: int, encoder: Path, device: torch.device) -> Loss:
    """`l1`, `lpips-vgg WEIGHT`, `ours`, `ours RATIO`, or `encoder`, which is ours with that encoder."""
    name, *number = arm.split()
    if name == "l1":
        return nn.L1Loss()
    if name == "lpips-vgg":
        return with_lpips(float(*number), device)
    perceptual = mrifeat.PerceptualLoss(encoder if name == "encoder" else None, spatial_dims=spatial_dims)
    return mrifeat.Balanced(nn.L1Loss(), perceptual, **({"ratio": float(*number)} if number else {}))


@cache
def volumes(path: Path, split: str) -> list[Tensor]:
    """Each subject's slices, from 0 to 1."""
    stored = np.load(path)
    images, subjects = stored["image"], stored["subject"]
    return [torch.from_numpy(images[subjects == name]) / 255 for name in np.unique(subjects[stored["split"] == split])]


def random_crops(sources: list[Tensor], count: int, shape: tuple[int, ...], rng: np.random.Generator) -> Tensor:
    """`(count, 1, *shape)`, from anywhere."""
    crops, sizes = [], (1, *shape)[-3:]
    for volume in (sources[index] for index in rng.integers(len(sources), size=count)):
        starts = [rng.integers(whole - size + 1) for whole, size in zip(volume.shape, sizes, strict=True)]
        crops.append(volume[*(slice(start, start + size) for start, size in zip(starts, sizes, strict=True))])
    return torch.stack(crops).view(count, 1, *shape)


@dataclass(frozen=True)
class Experiment:
    """One task on one set."""

    task: str
    anatomy: str
    data: Path
    runs: Path
    device: torch.device
    tuning: bool = False

    @property
    def budget(self) -> Budget:
        return BUDGETS[self.device.type]

    @property
    def arms(self) -> list[str]:
        return ["l1", f"lpips-vgg {self.budget.lpips_weights[self.task]}", "ours"]

    @property
    def spatial_dims(self) -> int:
        return 3 if self.task == "autoencoder-3d" else 2

    @cached_property
    def truth(self) -> Tensor:
        """The centres of evenly spaced slices of the val subjects, or for volumes of the middle slab of each."""
        subjects = volumes(self.data / f"{self.anatomy}.npz", "val")
        if self.anatomy == "brain":
            subjects = subjects[: len(subjects) // 2] if self.tuning else subjects[len(subjects) // 2 :]
        if self.spatial_dims == 3:
            images = torch.stack([volume[len(volume) // 2 - 8 :][:16] for volume in subjects])
        else:
            slices = torch.cat(subjects)
            images = slices[((torch.arange(JUDGED_SLICES) + 0.5) * len(slices) / JUDGED_SLICES).long()]
        return mrifeat.center_crop(images, (JUDGED_SIZE, JUDGED_SIZE))[:, None].to(self.device)

    def _path(self, arm: str, seed: int, suffix: str) -> Path:
        return self.runs / f"synthesis-{self.device.type}" / f"{self.task} {self.anatomy} {arm} seed {seed}{suffix}"

    def network(self) -> nn.Module:
        network = SuperResolution() if self.task == "super-resolution" else Autoencoder(self.spatial_dims)
        memory_format = torch.channels_last if self.spatial_dims == 2 else torch.channels_last_3d
        return network.to(self.device, memory_format=memory_format)

    def loss(self, arm: str) -> Loss:
        return loss_of(arm, self.spatial_dims, self.runs / "brain", self.device)

    def train(self, network: nn.Module, loss: Loss, seed: int, steps: int) -> None:
        sources = volumes(self.data / f"{self.anatomy}.npz", "train")
        shape = (CROP, CROP) if self.spatial_dims == 2 else VOLUME_CROP

        def loss_at(step: int) -> Tensor:
            rng = np.random.default_rng([seed, step])
            crops = sent(random_crops(sources, self.budget.batch, shape, rng), self.device)
            output, penalty = network(crops)
            return loss(output, crops) + penalty

        optimizer = torch.optim.Adam(network.parameters(), network.rate, fused=True)
        mrifeat.train(network, optimizer, loss_at, steps=steps, warmup=0.1, max_gradient_norm=1.0)

    def output(self, arm: str, seed: int) -> Tensor:
        """What an arm's network makes of `truth`."""
        path = self._path(arm, seed, ".safetensors")
        with mrifeat.seeded(seed):  # the latents' noise too
            network = self.network()
            if not path.exists():
                self.train(network, self.loss(arm), seed, self.budget.steps[self.task])
                path.parent.mkdir(parents=True, exist_ok=True)
                save_file({name: tensor.contiguous() for name, tensor in network.state_dict().items()}, path)
        network.load_state_dict(load_file(path))
        with torch.no_grad():
            return network.apply_to(self.truth).clamp(0, 1)

    def result(self, arm: str, seed: int) -> dict[str, float]:
        """An arm's mean measures, trained and judged unless that is already done."""
        path = self._path(arm, seed, " tuning.json" if self.tuning else " report.json")
        if not path.exists():
            write_json(path, judge(self.output(arm, seed), self.truth))
        return read_json(path)


@torch.no_grad()
def judge(output: Tensor, truth: Tensor) -> dict[str, float]:
    """Means over the slices, or over every fourth slice of volumes."""
    if truth.ndim == 5:
        output, truth = (volume[:, 0, ::4].flatten(0, 1)[:, None] for volume in (output, truth))
    rows = []
    for image, wanted in zip(output.split(1), truth.split(1), strict=True):
        row = {name: judge.each(image, wanted, 1.0) for name, judge in perceptual_judges(truth.device).items()}
        rows.append(row | {"psnr": piq.psnr(image, wanted), "haarpsi": piq.haarpsi(image, wanted)})
    means = {name: float(np.mean([float(row[name]) for row in rows])) for name in rows[0]}
    return means | {"grid": float(np.mean([grid_share(error) for error in (output - truth)[:, 0]]))}


def summary(experiment: Experiment, arms: list[str], seeds: tuple[int, ...]) -> dict[str, Any]:
    """Each arm's value of each measure, for each seed."""
    results = {arm: [experiment.result(arm, seed) for seed in seeds] for arm in arms}
    return {arm: {name: [round(run[name], 4) for run in runs] for name in runs[0]} for arm, runs in results.items()}


def search(*where: Any) -> dict[str, Any]:
    """The peer's weight is that with the best DISTS, of those that cost less than 0.6 dB."""
    weights = {"autoencoder": (0.1, 0.3, 1, 3), "super-resolution": (0.03, 0.1, 0.3)}
    arms = {
        task: ["l1", *(f"lpips-vgg {weight}" for weight in tried), "ours 1", "ours 3", "ours 10", "ours 30"]
        for task, tried in weights.items()
    }
    return {task: summary(Experiment(task, "brain", *where, tuning=True), arms[task], (0,)) for task in arms}


def compared(task: str, anatomies: tuple[str, ...], seeds: tuple[int, ...], *where: Any) -> dict[str, Any]:
    experiments = [Experiment(task, anatomy, *where) for anatomy in anatomies]
    return {experiment.anatomy: summary(experiment, experiment.arms, seeds) for experiment in experiments}


def encoder(*where: Any) -> dict[str, Any]:
    """The default encoder's own features beside the shipped ones. `features.py` makes that encoder."""
    return {task: summary(Experiment(task, "brain", *where), ["ours", "encoder"], SEEDS) for task in TASKS[:2]}


def ratio(*where: Any) -> dict[str, Any]:
    """Autoencoders under a larger share of the perceptual gradient."""
    names = ("brain", "abdomen", "heart")
    return {name: summary(Experiment("autoencoder", name, *where), ["ours 10"], SEEDS) for name in names}


def seconds(*where: Any) -> dict[str, Any]:
    """For both passes of a step, as a plain training loop takes them."""
    results = {}
    for task in TASKS:
        experiment = Experiment(task, "abdomen", *where)
        shape = (CROP, CROP) if experiment.spatial_dims == 2 else VOLUME_CROP
        crops, network = torch.rand(experiment.budget.batch, 1, *shape, device=experiment.device), experiment.network()

        def step(loss: Loss, crops: Tensor = crops, network: nn.Module = network) -> None:
            loss(network(crops)[0], crops).backward()

        results[task] = race({arm: partial(step, experiment.loss(arm)) for arm in experiment.arms}, rounds=20)
    return results


if __name__ == "__main__":
    parts = {task: partial(compared, task, ("brain", "abdomen", "heart"), SEEDS) for task in TASKS[:2]}
    parts["autoencoder-3d"] = partial(compared, "autoencoder-3d", ("abdomen",), SEEDS[:1])
    parts |= {part.__name__: part for part in (search, encoder, ratio, seconds)}
    args = arguments(__doc__, parts=list(parts))
    for name in args.parts:
        record("synthesis", {name: parts[name](args.data, args.runs, args.device)}, args.device)
