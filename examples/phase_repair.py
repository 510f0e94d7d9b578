"""An error of phase, which a loss on magnitudes cannot see, is repaired by the same loss on complex images."""

import torch

from mrifeat import PerceptualLoss, image_metrics

from toy import ENCODER, toy_slices

target = toy_slices()[0][0]
perceptual = PerceptualLoss(ENCODER)


def prediction(knots: torch.Tensor) -> torch.Tensor:
    """The target under a smooth phase error, given in radians on a coarse grid."""
    return target * torch.exp(1j * torch.nn.functional.interpolate(knots, 80, mode="bilinear")[0, 0])


for name, seen in {"magnitudes": torch.abs, "complex images": torch.clone}.items():
    knots = torch.eye(4)[None, None].requires_grad_()
    optimizer = torch.optim.Adam([knots], 0.05, eps=1e-5)
    for _ in range(60):
        optimizer.zero_grad()
        perceptual(seen(prediction(knots)), seen(target)).backward()
        optimizer.step()
    error = image_metrics(prediction(knots), target)["phase_error"]
    print(f"after a loss on {name}, the phase is off by {error:.2f} degrees")
