import numpy as np
import pytest
from fastmri import evaluate

from mrifeat import image_metrics

from factories import images, phantom


def test_complex_images_are_compared_as_complex():
    target = images()
    rotated = image_metrics(target * np.exp(0.5j), target)
    assert rotated["nrmse"] == pytest.approx(2 * np.sin(0.25), rel=1e-4) == rotated["hfen"]
    assert (rotated["phase_error"], rotated["ssim"]) == pytest.approx((np.degrees(0.5), 1), rel=1e-4)
    assert image_metrics(target.conj(), target)["nrmse"] > 0.3
    with pytest.raises(ValueError, match="one complex and one real"):
        image_metrics(target, target.abs())
    with pytest.raises(ValueError, match="shapes"):
        image_metrics(target[:1], target)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_any_tensor(device):
    target = images().abs().bfloat16().to(device)
    assert image_metrics((2 * target).requires_grad_(), target)["nrmse"] == pytest.approx(1)


def test_metrics_agree_with_fastmri():
    target = 1e-4 * np.abs(phantom())
    prediction = np.roll(target, 1, 2)
    metrics = image_metrics(prediction, target)
    assert metrics["nrmse"] ** 2 == pytest.approx(evaluate.nmse(target, prediction), rel=1e-4)
    assert metrics["psnr"] == pytest.approx(evaluate.psnr(target, prediction), rel=1e-4)
    assert metrics["ssim"] == pytest.approx(evaluate.ssim(target, prediction)[0], rel=1e-4)


def test_hfen_sees_edges_and_not_offsets():
    target = np.abs(phantom())
    assert image_metrics(target + 0.1, target)["hfen"] < 0.01
    assert image_metrics(0.5 * target, target)["hfen"] == pytest.approx(0.5)
