"""fastMRI's U-Net. Its images are z-scored, so the file's `max` is in other units: leave `data_range` out."""

import torch
from fastmri.data.transforms import normalize, normalize_instance
from fastmri.models import Unet

from mrifeat import Balanced, PerceptualLoss

from toy import ENCODER, toy_slices

complex_target, zero_filled, _ = toy_slices()
image, mean, std = normalize_instance(zero_filled.abs(), eps=1e-11)
image, target = image.clamp(-6, 6), normalize(complex_target.abs(), mean, std, eps=1e-11).clamp(-6, 6)

network = Unet(in_chans=1, out_chans=1, chans=4, num_pool_layers=2)
optimizer = torch.optim.RMSprop(network.parameters(), 1e-3)
criterion = Balanced(torch.nn.L1Loss(), PerceptualLoss(ENCODER))

for step in range(5):
    output = network(image[:, None])[:, 0]
    loss = criterion(output, target)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss.item():.4g}")
