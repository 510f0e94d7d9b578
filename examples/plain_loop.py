"""A plain PyTorch loop on complex images, with the weight chosen from the gradients."""

import torch

from mrifeat import PerceptualLoss, choose_weight

from toy import ENCODER, toy_slices

target, zero_filled, _ = toy_slices()
data_range = target.abs().max()
network = torch.nn.Conv2d(1, 1, 5, padding=2, bias=False, dtype=torch.complex64)
optimizer = torch.optim.Adam(network.parameters(), 1e-3)


def l1(prediction: torch.Tensor, target: torch.Tensor, data_range: torch.Tensor) -> torch.Tensor:
    return (prediction - target).abs().mean() / data_range


perceptual = PerceptualLoss(ENCODER)
weight = choose_weight(perceptual, l1, [(zero_filled, target, data_range)])

for step in range(5):
    prediction = zero_filled + network(zero_filled[:, None])[:, 0]
    loss = l1(prediction, target, data_range) + weight * perceptual(prediction, target, data_range)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss.item():.5f}")
