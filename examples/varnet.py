"""fastMRI's VarNet. It gives magnitudes, and the call is the same as that of its `SSIMLoss`."""

import torch
from fastmri import SSIMLoss
from fastmri.models import VarNet

from mrifeat import PerceptualLoss, choose_weight, to_kspace

from toy import ENCODER, toy_slices

image, zero_filled, mask = toy_slices()
kspace = torch.view_as_real(mask * to_kspace(image[:, None]))
target, max_value = image.abs()[:, None], image.abs().max().expand(2)

network = VarNet(num_cascades=1, sens_chans=2, sens_pools=2, chans=4, pools=2)
optimizer = torch.optim.Adam(network.parameters(), 1e-3)
ssim, perceptual = SSIMLoss(), PerceptualLoss(ENCODER)
weight = choose_weight(perceptual, ssim, [(zero_filled.abs()[:, None], target, max_value)])

for step in range(5):
    output = network(kspace, mask.expand(2, 1, 1, -1)[..., None])[:, None]
    loss = ssim(output, target, data_range=max_value) + weight * perceptual(output, target, data_range=max_value)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss.item():.5f}")
