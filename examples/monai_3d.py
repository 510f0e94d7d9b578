"""A MONAI network on volumes `(B, C, H, W, D)`. All three planes count, so flicker between slices does too."""

import torch
from monai.data import create_test_image_3d
from monai.networks.nets import UNet
from monai.utils import set_determinism

from mrifeat import Balanced, PerceptualLoss

from toy import ENCODER

set_determinism(0)
volume, _ = create_test_image_3d(48, 48, 24, num_objs=6, rad_max=10, num_seg_classes=3)
target = torch.as_tensor(volume)[None, None]
noisy = target + 0.1 * torch.randn_like(target)

network = UNet(spatial_dims=3, in_channels=1, out_channels=1, channels=(4, 8), strides=(2,))
optimizer = torch.optim.Adam(network.parameters(), 1e-2)
criterion = Balanced(torch.nn.L1Loss(), PerceptualLoss(ENCODER, data_range=1, spatial_dims=3, slice_share=0.5))

for step in range(5):
    output = noisy + network(noisy)
    loss = criterion(output, target)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss.item():.4g}")
