"""fastMRI's VarNet. It gives magnitudes, and the call is the same as that of its `SSIMLoss`."""

import torch
from fastmri import SSIMLoss
from fastmri.models import VarNet

from mrifeat import Balanced, PerceptualLoss, to_kspace

from toy import ENCODER, toy_slices

image, _, mask = toy_slices()
kspace = torch.view_as_real(mask * to_kspace(image[:, None]))
target, max_value = image.abs()[:, None], image.abs().max().expand(2)

network = VarNet(num_cascades=1, sens_chans=2, sens_pools=2, chans=4, pools=2)
optimizer = torch.optim.Adam(network.parameters(), 1e-3)
criterion = Balanced(SSIMLoss(), PerceptualLoss(ENCODER))

for step in range(5):
    output = network(kspace, mask.expand(2, 1, 1, -1)[..., None])[:, None]
    loss = criterion(output, target, data_range=max_value)  # both losses get the range
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss.item():.4g}")
