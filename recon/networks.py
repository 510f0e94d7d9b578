"""The two networks. Each maps a `Problem` to an image at the file's width, and has its usual loss."""

from itertools import pairwise
from pathlib import Path

import torch
from fastmri import SSIMLoss
from fastmri.models import VarNet
from torch import Tensor, nn

from mrifeat import Format, RunFolder, Subjects, autocast, fast_dtype, load_weights, seeded, smooth_phase, to_kspace
from recon.physics import Sense
from recon.problem import Problem
from recon.settings import Settings

FORMAT = Format("reconstruction network", 1)
FILE_NAME = "network.safetensors"


class _Denoiser(nn.Sequential):
    """A residual network on a complex image `(H, W)`, which starts as the identity."""

    def __init__(self, settings: Settings) -> None:
        widths = [2, *[settings.channels] * (settings.layers - 1), 2]
        convolutions = [nn.Conv2d(before, after, 3, padding=1) for before, after in pairwise(widths)]
        for convolution in convolutions[:-1]:
            nn.init.kaiming_normal_(convolution.weight)
        for parameter in (convolutions[-1].weight, *(convolution.bias for convolution in convolutions)):
            nn.init.zeros_(parameter)  # type: ignore[arg-type]
        super().__init__(*[layer for conv in convolutions for layer in (conv, nn.ReLU(inplace=True))][:-1])

    def forward(self, image: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        channels = torch.view_as_real(image)[None].permute(0, 3, 1, 2)
        with autocast(image.device, dtype):
            change = super().forward(channels)  # type: ignore[no-untyped-call]
        return image + 0.1 * torch.view_as_complex(change[0].permute(1, 2, 0).float().contiguous())


class Modl(nn.Module):
    """After MoDL (Aggarwal et al. 2019): one denoiser, alternating with data consistency. Its output is complex."""

    rss = False

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        self.denoiser = _Denoiser(settings)
        self.refiner = _Denoiser(settings) if settings.refine else None
        self.log_damping = nn.Parameter(torch.full((settings.cascades,), -3.0))
        self.momentum = nn.Parameter(torch.full((settings.cascades,), 0.5))

    def forward(self, problem: Problem) -> Tensor:
        """The complex image."""
        dtype = fast_dtype(problem.data.device, self.settings.precision if self.training else "float32")
        # With the smooth phase in the maps, the denoiser meets nearly real images and need not learn every phase.
        zero_filled = problem.sense.adjoint(problem.measured)
        phase = smooth_phase(zero_filled)
        sense = Sense(problem.maps * phase, problem.mask)
        image = previous = zero_filled = zero_filled * phase.conj()
        for damping, momentum in zip(self.log_damping.exp(), self.momentum, strict=True):
            denoised, previous = self.denoiser(image + momentum * (image - previous), dtype), image
            image = sense.solve(zero_filled + damping * denoised, denoised, damping, self.settings.iterations)
        return problem.crop((self.refiner(image, dtype) if self.refiner else image) * phase)

    def usual_loss(self, prediction: Tensor, target: Tensor, data_range: float) -> Tensor:
        """L1 on the complex difference."""
        return (prediction - target).abs().mean() / data_range


class FastmriVarNet(nn.Module):
    """fastMRI's end-to-end VarNet, which estimates its own maps. Its output is a root-sum-of-squares."""

    rss = True

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        size = {"chans": settings.channels, "sens_chans": min(max(settings.channels // 2, 1), 8)}
        self.varnet = VarNet(settings.cascades, pools=settings.layers - 1, sens_pools=settings.layers - 1, **size)
        self.ssim = SSIMLoss()

    def forward(self, problem: Problem) -> Tensor:
        """The magnitude image."""
        kspace = torch.view_as_real(to_kspace(problem.measured, (-2,)))[None]
        centre = torch.tensor([problem.centre], device=kspace.device)
        return problem.crop(self.varnet(kspace, problem.mask.view(1, 1, 1, -1, 1), centre)[0])

    def usual_loss(self, prediction: Tensor, target: Tensor, data_range: float) -> Tensor:
        """1 − SSIM."""
        loss: Tensor = self.ssim(prediction[None, None], target[None, None], prediction.new_full((1,), data_range))
        return loss


Network = Modl | FastmriVarNet


def build_network(settings: Settings) -> Network:
    """A new network, seeded by the settings."""
    with seeded(settings.seed):
        return Modl(settings) if settings.model == "modl" else FastmriVarNet(settings)


def save_network(network: Network, path: Path) -> None:
    """Write the weights and the settings, atomically."""
    FORMAT.save(path, network.state_dict(), {"settings": network.settings.stored()})


def trained_on(path: Path) -> Subjects:
    """Whom a network was trained on, by the record in its run's folder."""
    path = path.expanduser()
    run = RunFolder(path if path.is_dir() else path.parent, FILE_NAME)
    data = run.record().get("data") if run.has_record and path in (run.path, run.result) else None
    return Subjects.of(data) if data else Subjects(is_complete=False)


def load_network(path: Path) -> Network:
    """Read a network file, or the one in a run's folder."""
    path = path / FILE_NAME if path.is_dir() else path
    tensors, description = FORMAT.load(path)
    network = build_network(Settings(**description["settings"]))
    load_weights(network, tensors, path)
    return network.eval()
