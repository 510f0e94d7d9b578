"""Each fault that other perceptual losses are known for, in both modes."""

import copy
import pickle
import weakref

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch._subclasses import FakeTensorMode

from mrifeat import FeatureDistance, PerceptualLoss, choose_weight, denoise
from mrifeat.loss.shipped import shipped_features

from devices import Accelerator
from factories import blurred, head, images, noise_like, relative_error, value_and_gradient

TARGET = images(2, 48)
NOISE = torch.randn(TARGET.shape, dtype=torch.complex64, generator=torch.Generator().manual_seed(0))
PREDICTION = TARGET + 0.05 * NOISE


@pytest.fixture(scope="module", params=["dense", "patch"])
def loss(request, weights):
    return PerceptualLoss(weights=weights, mode=request.param)


def variant(loss, **settings):
    other = copy.copy(loss)
    vars(other).update(settings)
    return other


@pytest.mark.parametrize("real", [False, True])
def test_finite_everywhere(loss, real):
    target = TARGET.abs() if real else TARGET
    half, zero = target * (torch.arange(48) < 10), 0 * target
    value, gradient = value_and_gradient(loss, zero, zero)
    assert value == 0
    assert not gradient.any()
    for pair in ((target, target), (half, half), (target, zero, 1), (zero, target), (half, target), (target, half)):
        value, gradient = value_and_gradient(loss, *pair)
        assert 0 < value < 10
        assert gradient.isfinite().all()


def test_it_is_no_part_of_its_parent(loss):
    assert all(module.training for module in loss.modules())  # or Lightning would warn
    parent = nn.ModuleDict({"net": nn.Linear(2, 2), "loss": copy.deepcopy(loss)}).train()
    assert list(parent.state_dict()) == [name for name, _ in parent.named_parameters()] == ["net.weight", "net.bias"]
    parent.load_state_dict(nn.ModuleDict({"net": nn.Linear(2, 2)}).state_dict())
    expected = loss(PREDICTION, TARGET)
    assert parent.eval()["loss"](PREDICTION, TARGET) == expected
    assert pickle.loads(pickle.dumps(parent))["loss"](PREDICTION, TARGET) == expected
    assert parent.double()["loss"](PREDICTION, TARGET) == expected
    assert parent.half()["loss"](PREDICTION, TARGET) == expected


def test_the_callers_encoder_is_left_alone(encoder):
    before = encoder.fingerprint()
    PerceptualLoss(encoder, mode="patch").double()
    assert encoder.fingerprint() == before
    assert all(parameter.requires_grad for parameter in encoder.parameters())


@settings(max_examples=6)
@given(st.floats(-12, 12), st.floats(0, 6.3), st.sampled_from([48, 8, 0]))
def test_one_scale_and_turn_of_both_changes_nothing(loss, exponent, angle, columns):
    factor, target = 10**exponent * torch.tensor(1j * angle).exp(), TARGET * (torch.arange(48) < columns)
    assert loss(factor * PREDICTION, factor * target) == pytest.approx(float(loss(PREDICTION, target)), rel=2e-3)


@pytest.mark.parametrize("judging", [False, True])
def test_errors_of_gain_sign_and_phase_count(loss, weights, judging):
    loss = FeatureDistance(reduction="mean", mode=loss.mode, weights=weights) if judging else loss
    slight = loss(TARGET + 3e-3 * NOISE, TARGET)  # about the target's own noise
    quadrature = TARGET + 0.05j * TARGET.sgn() * NOISE.real
    for wrong in (1.2 * TARGET, -TARGET, TARGET * torch.tensor(0.3j).exp(), TARGET.conj(), quadrature):
        assert loss(wrong, TARGET) > 20 * slight
    assert loss(quadrature, TARGET) > 0.2 * loss(TARGET + 0.05 * TARGET.sgn() * NOISE.real, TARGET)
    assert loss(-TARGET.real, TARGET.real) > loss(1.2 * TARGET.real, TARGET.real) > 20 * slight


def test_given_a_range_a_slice_of_noise_adds_little(loss):
    assert loss(*0.005 * NOISE, 1.0) < 0.1 * loss(PREDICTION, TARGET, 1.0)


def test_a_fixed_grid_costs_more_than_the_same_pattern_at_random():
    target, pattern = images(1, 128).abs(), 0.01 * torch.tensor([1.0, -1, -1, 1]).repeat(32)
    signs = torch.tensor([1.0, -1]).repeat_interleave(16).repeat(4)[:, None]
    loss = PerceptualLoss(denoise=False)
    assert loss(target + pattern, target) > 5 * loss(target + signs * pattern, target)


def test_images_are_independent_and_unchanged(loss):
    target = images(3, 40).abs() * torch.tensor([1, 1e-3, 50])[:, None, None]
    prediction, ranges = target.roll(1, 2), torch.tensor([2, 4e-3, 60], dtype=torch.float64)
    kept = prediction.clone(), target.clone()
    alone = torch.stack([loss(*triple) for triple in zip(prediction, target, ranges, strict=True)])
    torch.testing.assert_close(variant(loss, reduction="none")(prediction, target, ranges), alone, rtol=1e-4, atol=0)
    assert variant(loss, reduction="sum")(prediction, target, ranges) == pytest.approx(float(alone.sum()), rel=1e-4)
    assert loss(prediction[:, None], target[:, None], data_range=ranges) == pytest.approx(float(alone.mean()), rel=1e-4)
    torch.testing.assert_close((prediction, target), kept, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_at_fastmris_scale(loss, dtype):
    prediction, target = 1e-4 * PREDICTION.abs(), 1e-4 * TARGET.abs()
    expected = loss(prediction, target)
    with torch.autocast("cpu", dtype=dtype):
        assert loss(prediction, target) == expected
    halved = loss(prediction.to(dtype), target.to(dtype))
    assert halved.dtype == torch.float32
    assert halved == pytest.approx(float(expected), rel=0.05)


@pytest.mark.parametrize("shape", [(32, 32), (33, 47), (97, 141)])
def test_every_pixel_gets_gradient_at_any_size(loss, shape):
    target = images(1, shape)
    _, gradient = value_and_gradient(loss, target.roll(1, 2), target)
    assert (gradient != 0).all()
    assert loss.map(target.roll(1, 2), target).shape == (1, *shape)


def test_the_gradient_has_no_strong_period(loss):
    target = images(4, 128)
    noise = torch.randn(target.shape, generator=torch.Generator().manual_seed(0))
    strength = value_and_gradient(loss, target + 0.03 * noise, target)[1].abs()[:, 32:96, 32:96]
    cell = strength.reshape(4, 16, 4, 16, 4).mean((0, 1, 3))
    assert cell.max() / cell.min() < 1.5


def test_chunks_give_the_same_value_and_gradient_and_hold_less(loss):
    def held(loss):
        alive = weakref.WeakSet()

        def pack(tensor):
            alive.add(copied := tensor.detach().clone())
            return copied

        with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
            value = loss(prediction.clone().requires_grad_(), target)
        return value.requires_grad * sum(tensor.numel() for tensor in alive)

    prediction, target = (torch.stack([image, image.flip(1)]) for image in (PREDICTION, TARGET))
    whole, chunked = (value_and_gradient(module, prediction, target) for module in (loss, variant(loss, chunk_size=3)))
    assert max(map(relative_error, chunked, whole, strict=True)) < 2e-3
    assert held(variant(loss, chunk_size=3)) < held(loss) / 5


def test_layouts_agree(loss):
    expected = loss(PREDICTION, TARGET)
    last = [torch.view_as_real(image) for image in (PREDICTION, TARGET)]
    channels = [image.movedim(-1, 1).contiguous() for image in last]
    assert loss(*last) == loss(PREDICTION.numpy(), TARGET.numpy()) == expected
    assert variant(loss, layout="channels")(*channels) == pytest.approx(float(expected), rel=1e-4)
    assert variant(loss, layout="real", reduction="none")(*channels).shape == (2, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((torch.ones(4, 2, 40, 40),) * 2, r"float32 \(4, 2, 40, 40\).*layout='channels'"),
        ((TARGET, TARGET.abs()), "magnitude"),
        ((torch.view_as_real(TARGET), TARGET.abs()), "magnitude"),
        ((TARGET, TARGET[:1]), "same shape"),
        ((TARGET[:, :31],) * 2, "at least 32×32"),
        ((TARGET, TARGET, torch.ones(3)), "data_range"),
        ((TARGET, TARGET, -1.0), "data_range"),
    ],
)
def test_errors_say_what_to_do(loss, arguments, message):
    with pytest.raises(ValueError, match=message):
        loss(*arguments)


def test_gradcheck(loss):
    prediction, target = (image[0, :32, :32].to(torch.complex128) for image in (PREDICTION, TARGET))
    torch.manual_seed(0)
    assert torch.autograd.gradcheck(lambda p: loss(p, target), prediction.requires_grad_(), eps=1e-8, fast_mode=True)


def test_it_compiles_as_one_graph(loss):
    compiled = torch.compile(loss, fullgraph=True, backend="aot_eager")
    arguments = PREDICTION, TARGET, torch.ones(2)
    torch.testing.assert_close(value_and_gradient(compiled, *arguments), value_and_gradient(loss, *arguments))


@pytest.mark.parametrize(("height", "widths"), [(40, range(48, 68, 4)), (64, range(324, 480, 12))])
def test_the_dense_loss_is_not_compiled_again_for_every_width(encoder, height, widths):
    graphs = []
    torch.compiler.reset()
    compiled = torch.compile(
        PerceptualLoss(encoder), fullgraph=True, backend=lambda g, _: graphs.append(g) or g.forward
    )
    # One graph is for the first width. torch may want two for the rest, by the cells' parity or its choice of kernel.
    for width in widths:
        compiled(images(1, (height, width), 1), images(1, (height, width)))
    assert 1 <= len(graphs) <= 3


def launches_and_waits(loss, prediction, target, *arguments):
    prediction, target = prediction.to("meta").requires_grad_(), target.to("meta")
    loss(prediction, target, *arguments)  # sends the weights
    with Accelerator() as device:
        loss(prediction, target, *arguments).sum().backward()
    return len(device.launches), device.waits


@pytest.mark.parametrize(
    "arguments", [(), (1.0,), (torch.ones(2, device="meta"),), (torch.ones(2), NOISE.real.numpy() > 0)]
)
def test_a_call_never_waits_for_the_device(loss, arguments):
    for module in (loss, FeatureDistance()):
        assert not launches_and_waits(module, PREDICTION, TARGET, *arguments)[1]


@pytest.mark.parametrize(("denoise", "most"), [(True, 150), (False, 100)])
def test_few_launches_on_magnitudes(denoise, most):
    assert 0 < launches_and_waits(PerceptualLoss(denoise=denoise), PREDICTION.abs(), TARGET.abs())[0] < most


def test_it_runs_on_cuda_in_deterministic_mode_and_changes_no_flag():
    # A copy, since the shared denoisers would keep the fake weights.
    loss, before = copy.deepcopy(PerceptualLoss()), torch.backends.cudnn.conv.fp32_precision
    torch.use_deterministic_algorithms(True)
    try:
        with FakeTensorMode(allow_non_fake_inputs=True):
            image = torch.empty(2, 1, 64, 64, device="cuda")
            assert loss(image, image).is_cuda
    finally:
        torch.use_deterministic_algorithms(False)
    assert torch.backends.cudnn.conv.fp32_precision == before


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: PerceptualLoss(spatial_dims=2, network_type="alex"), "network_type=, leave it out"),
        (lambda: PerceptualLoss(3, "squeeze"), "write spatial_dims=3"),
        (lambda: PerceptualLoss(is_fake_3d=True, fake_3d_ratio=0.2), "is_fake_3d=, write spatial_dims=3.*slice_share="),
        (lambda: PerceptualLoss("vgg"), "network 'vgg': leave it out"),
        (lambda: FeatureDistance(net="alex", spatial=True), r"net=, leave it out.*\.map"),
        (lambda: PerceptualLoss()(TARGET, TARGET, normalize=True), r"data_range=\(0, 1\)"),
    ],
)
def test_monais_and_lpips_arguments_are_answered(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_values_that_people_publish():
    target = head(1, 96) + noise_like(head(1, 96), 0.02)
    pair = blurred(head(1, 96), 1), target
    losses = PerceptualLoss(), PerceptualLoss(denoise=False, data_range=1), FeatureDistance()
    values = [float(loss(*inputs)) for loss in losses for inputs in (pair, [image.abs() for image in pair])]
    assert values == pytest.approx([0.06640, 0.06917, 0.08563, 0.07056, 0.08638, 0.06854], rel=1e-3)


def test_it_is_the_formula_of_its_page():
    target = images(2, 48).abs() + noise_like(TARGET.real, 0.03)
    prediction, clean = 2 * blurred(target), 2 * denoise(target)
    grid = (prediction - clean).view(2, 12, 4, 12, 4).mean((1, 3))
    grid = (grid - grid.mean((1, 2), keepdim=True)).repeat(1, 12, 12)
    features = shipped_features()
    expected = (features((prediction + 3 * grid)[:, None]) - features(clean[:, None])).square().mean() / 4
    assert PerceptualLoss(data_range=1)(blurred(target), target) == pytest.approx(float(expected), rel=2e-3)


def test_the_map_shows_where_the_error_is(loss):
    target = images(1, 180)[0]
    prediction = target.clone()
    prediction[40:60, 120:140] = 0
    heat = loss.map(prediction, target)
    assert heat[40:60, 120:140].mean() > 20 * heat[140:, :40].mean()
    assert heat.mean() == pytest.approx(float(loss(prediction, target)), rel=0.3)


def test_the_repr_identifies_weights_and_settings(run, encoder, weights):
    assert repr(PerceptualLoss(run / "encoder.safetensors")) == repr(PerceptualLoss(encoder))
    losses = PerceptualLoss(encoder), PerceptualLoss(encoder, mode="patch"), PerceptualLoss(weights=weights)
    assert len({loss.fingerprint for loss in losses if loss.fingerprint in repr(loss)}) == 3


def test_the_chosen_weight_gives_the_ratio_of_gradients(loss):
    prediction, target = 1e-4 * PREDICTION, 1e-4 * TARGET
    weight = choose_weight(loss, nn.functional.l1_loss, [(prediction, target, 2e-4)], ratio=3)
    ours, theirs = (
        value_and_gradient(loss, prediction, target, 2e-4),
        value_and_gradient(nn.L1Loss(), prediction, target),
    )
    assert weight * ours[1].norm() / theirs[1].norm() == pytest.approx(3, rel=1e-4)
    with pytest.raises(ValueError, match="differ from their targets"):
        choose_weight(loss, nn.L1Loss(), [(target, target)])
