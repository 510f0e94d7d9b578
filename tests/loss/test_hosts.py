"""Nothing that a host does breaks the loss."""

import numpy as np
import pytest
import torch
from torch import nn

from mrifeat import PerceptualLoss
from mrifeat.encoder.folding import Constant

from factories import blurred, images, value_and_gradient

TARGET = images(3, 48)
PREDICTION = blurred(TARGET)


@pytest.mark.parametrize("mode", ["dense", "patch"])
def test_a_parent_cannot_reach_the_weights(make, mode, weights):
    def initialise(module):
        if "Conv" in type(module).__name__ or "Linear" in type(module).__name__:
            nn.init.zeros_(module.weight)
        for buffer in module.buffers(recurse=False):
            buffer.zero_()

    loss = make(mode=mode, weights=weights)
    expected = loss(PREDICTION, TARGET)
    parent = nn.Sequential(nn.Conv2d(1, 1, 1), loss).apply(initialise).half().requires_grad_().to_empty(device="cpu")
    assert parent[1](PREDICTION, TARGET) == expected


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x.astype(">f4"),
        lambda x: x.astype(np.uint16),
        lambda x: x.astype(np.longdouble),
        lambda x: x[:, ::-1].copy()[:, ::-1],
        np.asfortranarray,
        lambda x: np.broadcast_to(x, x.shape),
    ],
)
def test_any_array_that_holds_the_numbers(make, convert):
    pair = [(1000 * image.abs()).round() for image in (PREDICTION, TARGET)]
    assert make()(*(convert(image.numpy()) for image in pair)) == pytest.approx(float(make()(*pair)), rel=1e-3)


def test_the_target_given_first_is_refused(make):
    prediction = PREDICTION.clone().requires_grad_()
    with pytest.raises(ValueError, match=r"\(prediction, target\) in that order"):
        make()(TARGET, prediction)
    with torch.no_grad():
        assert make()(TARGET, prediction) > 0


@pytest.mark.parametrize("chunk_size", [None, 2])
@pytest.mark.parametrize("real", [False, True])
def test_torch_func(make, chunk_size, real):
    prediction, target = (image.abs() if real else image for image in (PREDICTION, TARGET))
    loss = make(chunk_size=chunk_size, reduction="sum")
    expected = value_and_gradient(loss, prediction, target, 1.0)[1]
    close = {"rtol": 1e-3, "atol": 1e-3 * float(expected.abs().max())}
    torch.testing.assert_close(torch.func.grad(loss)(prediction, target, 1.0), expected, **close)
    torch.testing.assert_close(
        torch.func.vmap(torch.func.grad(loss))(prediction, target, torch.ones(3)), expected, **close
    )


def test_weights_are_copied_once_and_a_copy_made_in_validation_serves_training():
    constant, like = Constant(torch.ones(3)), torch.ones(1, device="meta")
    assert constant.to(like) is constant.to(like)
    loss, pair = PerceptualLoss(), (PREDICTION.to(torch.complex128), TARGET)
    with torch.inference_mode():
        expected = loss(*pair)
    assert value_and_gradient(loss, *pair)[0] == expected
