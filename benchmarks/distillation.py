"""Halving the width of ImageNet's first block, much of which sees only colour, while keeping its distances.

The student starts as the teacher's 32 channels that errors move most. Let Δ be the change that an error makes to a
crop's unit features, and Q a learnt matrix with orthonormal columns. For each crop the student minimises

    (‖Q Δ_student − Δ_teacher‖² + Σ (‖Δ_student‖ − ‖Δ_teacher‖)²) / ‖Δ_teacher‖²

with the sum over positions. The first term keeps the gradient's direction, and the second the distance.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from mrifeat._core.loop import train
from mrifeat.adaptation.artefacts import damaged
from mrifeat.encoder.backbone import Trunk
from mrifeat.encoder.folding import fold
from mrifeat.images.filters import magnitude, to_channels
from mrifeat.loss.dense import DenseFeatures, unit
from mrifeat.loss.normalisation import Normalisation, range_of

from phantoms import log_uniform

WIDTH, STEPS, RATE = 32, 6000, 2e-2
Weights = dict[str, Tensor]
Crops = Callable[[np.random.Generator], Tensor]


def early_weights(trunk: Trunk) -> Weights:
    """The three convolutions of a ResNet-18's stem and first block, with their BatchNorms folded in."""
    block = trunk.layer1[0]
    layers = {"stem": (trunk.conv1, trunk.bn1), "first": (block.conv1, block.bn1), "second": (block.conv2, block.bn2)}
    return {
        f"{name}.{part}": tensor
        for name, layer in layers.items()
        for part, tensor in zip(("weight", "bias"), fold(*layer), strict=True)
    }


def _pairs(crops: Crops, step: int) -> Tensor:
    """Normalised crops `(2N, C, H, W)`: each with an error, and then each without. Odd steps are real."""
    rng = np.random.default_rng([3, step])
    whole = crops(rng)
    turn = torch.from_numpy(np.exp(1j * rng.normal(0, 0.2, (len(whole), 1, 1)) * (step % 4 == 0))).to(whole)
    error = damaged(whole, rng) * turn - whole
    error[1::2] = 0.3 * (error[1::2] + error[1::2].flip(2))  # some errors lie where the anatomy does not explain them
    pair = [to_channels(image) for image in (whole + log_uniform(rng, 0.1, 1, len(whole)) * error, whole)]
    pair = [magnitude(image) for image in pair] if step % 2 else pair
    return torch.cat([*map(Normalisation.of(pair[1], range_of(pair[1], 1)), pair)])


def _change(values: Tensor) -> Tensor:
    return torch.sub(*values.chunk(2))


def _pruned(teacher: Weights, batches: list[Tensor]) -> tuple[Weights, Tensor]:
    """The teacher with only the channels that errors move most, and which of its outputs those are."""
    features, inputs = DenseFeatures.of_weights(teacher), {"first": [], "second": []}
    for name, seen in inputs.items():
        getattr(features.block, name).register_forward_pre_hook(lambda _, given, seen=seen: seen.append(given[0]))
    for batch in batches:
        features(batch)
    moved = {name: torch.cat([*map(_change, seen)]).square().mean((0, 2, 3)) for name, seen in inputs.items()}
    outer = moved["first"].topk(WIDTH).indices
    inner = (moved["second"] * teacher["second.weight"].square().sum((0, 2, 3))).topk(WIDTH).indices
    weights = {name: teacher[name][outer] for name in ("stem.weight", "stem.bias")}
    for name, rows, columns in (("first", inner, outer), ("second", outer, inner)):
        weight, dropped = teacher[f"{name}.weight"], torch.cat(inputs[name]).mean((0, 2, 3)).index_fill(0, columns, 0)
        weights[f"{name}.weight"] = weight[rows][:, columns]
        weights[f"{name}.bias"] = (teacher[f"{name}.bias"] + weight.sum((2, 3)) @ dropped)[rows]
    return weights, outer


def _trainable(weight: Tensor, bias: Tensor, padding: int = 0) -> Callable[[Tensor], Tensor]:
    return partial(nn.functional.conv2d, weight=weight, bias=bias, padding=padding)


def distilled(teacher: Weights, crops: Crops) -> Weights:
    """The weights of a block of half the width, fitted on the square complex crops that `crops` draws."""
    start, outputs = _pruned(teacher, [_pairs(crops, step) for step in range(0, 16, 2)])
    wide, changes = (
        DenseFeatures.of_weights(teacher),
        nn.ParameterList(torch.zeros_like(tensor) for tensor in start.values()),
    )
    basis = nn.Parameter(torch.eye(len(teacher["stem.bias"]))[:, outputs])
    scales = [tensor.std() * (0.3 if name == "stem.weight" else 1) for name, tensor in start.items()]

    def weights() -> Weights:
        return {name: start[name] + scale * change for name, scale, change in zip(start, scales, changes, strict=True)}

    def loss_at(step: int) -> Tensor:
        pairs, (q, r) = _pairs(crops, step), torch.linalg.qr(basis)
        wanted, found = (
            _change(unit(network(pairs))) for network in (wide, DenseFeatures.of_weights(weights(), _trainable))
        )
        misdirected = (found @ (q * r.diagonal().sign()).T - wanted).square().sum(3)
        misjudged = (found.norm(dim=3) - wanted.norm(dim=3)).square()
        size = wanted.square().sum((1, 2, 3))
        return ((misdirected + misjudged).sum((1, 2)) / (size + 0.05 * size.mean())).mean()

    learnt = nn.ParameterList([*changes, basis])
    train(learnt, torch.optim.Adam(learnt, RATE, fused=True), loss_at, steps=STEPS, warmup=0.05)
    return {name: tensor.detach() for name, tensor in weights().items()}
