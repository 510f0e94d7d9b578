import copy

import pytest
import torch
import torch.distributed as dist
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from mrifeat import Balanced, PerceptualLoss

from devices import Accelerator
from factories import blurred, images, relative_error, value_and_gradient

TARGET = images(4, 48).abs()[:, None]
PREDICTION = blurred(TARGET)
PERCEPTUAL = PerceptualLoss()
BALANCED = Balanced(nn.L1Loss(), PERCEPTUAL)


@given(st.floats(-6, 6), st.floats(0.01, 1), st.floats(0.1, 10), st.booleans(), st.booleans())
def test_the_gradients_are_in_proportion_at_any_scale_and_error(exponent, share, ratio, is_complex, is_squared):
    target = 10**exponent * (images(2, 48) if is_complex else TARGET)
    prediction = target + share * (blurred(target) - target)

    def pixel(prediction, target):
        return (prediction - target).abs().pow(1 + is_squared).mean()

    total, base, added = (
        value_and_gradient(loss, prediction, target)[1]
        for loss in (Balanced(pixel, PERCEPTUAL, ratio=ratio), pixel, PERCEPTUAL)
    )
    assert relative_error(total, base + added * (ratio * base.norm() / added.norm())) < 1e-3


def test_the_value_is_fit_to_log():
    predictions = [0 * TARGET, *(blurred(TARGET, sigma) for sigma in (8, 4, 2, 1, 0.5)), TARGET]
    values = [float(value_and_gradient(BALANCED, prediction, TARGET)[0]) for prediction in predictions]
    assert values == sorted(values, reverse=True)
    assert values[-1] == 0
    for context in (torch.no_grad, torch.inference_mode):
        with context():
            value = BALANCED(predictions[2].clone(), TARGET.clone(), mask=torch.ones(48))
        assert not value.requires_grad
        assert value == pytest.approx(values[2], rel=1e-4)
    pixel, perceptual, weight = BALANCED.terms.values()
    torch.testing.assert_close((pixel, pixel + weight * perceptual), (nn.L1Loss()(predictions[2], TARGET), value))


def gradient_of_network(loss_of):
    torch.manual_seed(0)
    network = nn.Conv2d(1, 1, 3, padding=1)
    loss_of(network)
    return network.weight.grad


def plain(network):
    BALANCED(PREDICTION + 0.1 * network(PREDICTION), TARGET).backward()


def test_under_autocast_and_a_gradient_scaler():
    def scaled(network):
        scaler = torch.amp.GradScaler("cpu", init_scale=1024.0)
        with torch.autocast("cpu", torch.float16):
            total = BALANCED(PREDICTION.half() + 0.1 * network(PREDICTION), TARGET)
        assert total.dtype == torch.float32
        scaler.scale(total).backward()
        scaler.unscale_(torch.optim.SGD(network.parameters()))

    assert relative_error(gradient_of_network(scaled), gradient_of_network(plain)) < 0.02


def test_under_gradient_accumulation():
    def accumulated(network):
        for image, target in zip(PREDICTION.chunk(2), TARGET.chunk(2), strict=True):
            (BALANCED(image + 0.1 * network(image), target) / 2).backward()

    assert relative_error(gradient_of_network(accumulated), gradient_of_network(plain)) < 0.03


def test_under_distributed_data_parallel(tmp_path):
    def wrapped(network):
        parallel = nn.parallel.DistributedDataParallel(network)
        for _ in range(2):  # a second step would find any parameter whose gradient came twice, or never
            network.zero_grad()
            plain(parallel)

    dist.init_process_group("gloo", init_method=(tmp_path / "store").as_uri(), rank=0, world_size=1)
    try:
        torch.testing.assert_close(gradient_of_network(wrapped), gradient_of_network(plain))
    finally:
        dist.destroy_process_group()


def test_the_host_never_waits_and_nothing_is_stored():
    prediction, target = PREDICTION.to("meta").requires_grad_(), TARGET.to("meta")
    BALANCED(prediction, target)  # sends the weights
    with Accelerator() as device:
        BALANCED(prediction, target).backward()
    assert device.launches
    assert not device.waits
    assert not BALANCED.state_dict()
    assert copy.deepcopy(BALANCED)(PREDICTION, TARGET) == BALANCED(PREDICTION, TARGET)


def test_the_range_and_the_mask_reach_both_losses():
    def pixel(prediction, target, data_range):
        return (prediction - target).abs().mean() / data_range

    mask, loss = torch.arange(48) < 20, Balanced(pixel, PERCEPTUAL)
    _, gradient = value_and_gradient(loss, PREDICTION.where(mask, torch.nan), TARGET, 2.0, mask=mask)
    assert gradient[..., mask].abs().min() > 0
    assert not gradient[..., ~mask].any()
    assert loss.terms["pixel"] == pytest.approx(float(((PREDICTION - TARGET) * mask).abs().mean() / 2))
    assert loss.terms["perceptual"] == PERCEPTUAL(PREDICTION, TARGET, 2.0, mask)


def test_a_pixel_loss_keeps_its_own_parameters():
    gain = nn.Parameter(torch.tensor(2.0))
    Balanced(lambda p, t: gain * (p - t).abs().mean(), PERCEPTUAL)(
        PREDICTION.clone().requires_grad_(), TARGET
    ).backward()
    assert gain.grad == pytest.approx(float((PREDICTION - TARGET).abs().mean()))


def test_mistakes_say_what_to_write():
    with pytest.raises(ValueError, match=r"Balanced\(pixel_loss, perceptual_loss\)"):
        Balanced(PERCEPTUAL, nn.L1Loss())
    with pytest.raises(ValueError, match="in that order"):
        BALANCED(TARGET, PREDICTION.clone().requires_grad_())
