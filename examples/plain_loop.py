"""A plain PyTorch loop on complex images. There is no weight to choose."""

import torch

from mrifeat import Balanced, PerceptualLoss

from toy import ENCODER, toy_slices

target, zero_filled, _ = toy_slices()
network = torch.nn.Conv2d(1, 1, 5, padding=2, bias=False, dtype=torch.complex64)
optimizer = torch.optim.Adam(network.parameters(), 1e-3)
criterion = Balanced(torch.nn.L1Loss(), PerceptualLoss(ENCODER))

for step in range(5):
    prediction = zero_filled + network(zero_filled[:, None])[:, 0]
    loss = criterion(prediction, target)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss.item():.4g}")
