"""A Lightning module. The loss moves with it between devices, and stays out of its optimiser and checkpoints."""

import pytorch_lightning as pl
import torch

from mrifeat import Balanced, PerceptualLoss

from toy import ENCODER, toy_slices


class Denoiser(pl.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.network = torch.nn.Conv2d(1, 1, 5, padding=2, bias=False)
        self.criterion = Balanced(torch.nn.L1Loss(), PerceptualLoss(ENCODER))

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        image, target, max_value = batch
        output = image + self.network(image)
        loss = self.criterion(output / max_value.view(-1, 1, 1, 1), target / max_value.view(-1, 1, 1, 1), data_range=1)
        print(f"step {self.global_step}: loss {loss.item():.4g}")
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), 1e-3)


target, zero_filled, _ = toy_slices()
slices = torch.utils.data.TensorDataset(zero_filled.abs()[:, None], target.abs()[:, None], target.abs().max().expand(2))
trainer = pl.Trainer(max_epochs=5, devices=1, barebones=True)
trainer.fit(Denoiser(), torch.utils.data.DataLoader(slices, batch_size=2))
