"""deepinv's `SupLoss`. Its images are `(B, 2, H, W)`, so the loss is told that axis 1 is real and imaginary."""

import deepinv
import torch

from mrifeat import Balanced, PerceptualLoss

from toy import ENCODER, toy_slices

image, _, mask = toy_slices()
x = torch.stack([image.real, image.imag], 1)
physics = deepinv.physics.MRI(mask=mask.float().expand(80, 80))
y = physics(x)

network = torch.nn.Conv2d(2, 2, 5, padding=2, bias=False)
optimizer = torch.optim.Adam(network.parameters(), 1e-3)
supervised = deepinv.loss.SupLoss(metric=Balanced(torch.nn.L1Loss(), PerceptualLoss(ENCODER, layout="channels")))

for step in range(5):
    zero_filled = physics.A_adjoint(y)
    loss = supervised(x_net=zero_filled + network(zero_filled), x=x, y=y, physics=physics).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss.item():.4g}")
