"""Each core operation beside its fastest peer, in one run: `python benchmarks/speed.py [--parts loss ...]`."""

import math
import os
import runpy
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import h5py
import numpy as np
import torch
import torchvision
from torch import Tensor

import mrifeat
from mrifeat.adaptation.augment import draw_blends
from mrifeat.adaptation.objective import contrastive_loss, cutmix, task_loss
from mrifeat.adaptation.step import Step

from harness import arguments, in_child, peak_megabytes, race, record
from peers import Lpips, import_monai
from workloads import enlarged, slices_of, write_formats

LOSSES: dict[str, Callable[[], torch.nn.Module]] = {
    "dense": mrifeat.PerceptualLoss,
    "no denoising": partial(mrifeat.PerceptualLoss, denoise=False),
    "encoder": lambda: mrifeat.PerceptualLoss(mrifeat.Encoder(mrifeat.Recipe().architecture)),
    "lpips-alex": partial(Lpips, "alex"),
    "lpips-vgg": Lpips,
}


def _backward(loss: torch.nn.Module, prediction: Tensor, target: Tensor) -> None:
    loss(prediction.clone().requires_grad_(), target).backward()


def _in_a_graph(loss: torch.nn.Module, prediction: Tensor, target: Tensor) -> Callable[[], None]:
    graph, inputs = torch.cuda.CUDAGraph(), (prediction, target)
    _backward(loss, *inputs)  # choosing kernels cannot be recorded
    with torch.cuda.graph(graph):
        _backward(loss, *inputs)
    return lambda inputs=inputs: graph.replay()  # the graph reads them, so they must live as long


def loss_memory(name: str) -> float:
    """The growth of peak resident memory, in megabytes, over one call on a batch of 8."""
    loss, pair = LOSSES[name](), torch.randn(2, 8, 320, 320, dtype=torch.complex64)
    _backward(loss, *pair[:, :1, :64, :64])
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak of loading
    before = peak_megabytes()
    _backward(loss, *pair)
    return peak_megabytes() - before


def loss(data: Path, device: torch.device) -> dict[str, Any]:
    """Seconds forward and backward, and memory. Only the first two arms are given complex images."""
    losses, results = {name: make().to(device) for name, make in LOSSES.items()}, {}
    for shape in ((1, 320, 320), (8, 320, 320), (1, 640, 368), (8, 64, 64), (64, 64, 64)):
        pair = torch.randn(2, *shape, dtype=torch.complex64, device=device)
        calls = {f"{name}, complex": partial(_backward, losses[name], *pair) for name in ("dense", "encoder")}
        names = [name for name in losses if name != "lpips-vgg" or math.prod(shape) <= 320**2]
        calls |= {name: partial(_backward, losses[name], *pair.abs()) for name in names}
        if device.type == "cuda":
            calls |= {f"{name}, in a graph": _in_a_graph(losses[name], *pair.abs()) for name in names}
        results["×".join(map(str, shape))] = race(calls, rounds=40, budget=2)
    if device.type == "cpu":
        names = ("dense", "lpips-alex")
        results["megabytes"] = {n: in_child(f"import speed; print(speed.loss_memory({n!r}))") for n in names}
    return results


def volume_memory() -> float:
    """The growth of peak resident memory, in megabytes, over one call on a 256³ volume, which is 67 itself."""
    loss, pair = mrifeat.PerceptualLoss(spatial_dims=3), torch.rand(2, 1, 1, 256, 256, 256)
    before = peak_megabytes()
    _backward(loss, *pair)
    return peak_megabytes() - before


def volumes(data: Path, device: torch.device) -> dict[str, Any]:
    """Seconds forward and backward over all three planes, beside MONAI's LPIPS-AlexNet on the same slices."""
    monai = import_monai()
    # Untrained weights take the same time, and need no download.
    with patch("lpips.pretrained_networks.tv.alexnet", lambda **_: torchvision.models.AlexNet()):
        peer = monai.losses.PerceptualLoss(3, "alex", fake_3d_ratio=1.0, pretrained=False)
    losses, results = {"ours": mrifeat.PerceptualLoss(spatial_dims=3), "monai": peer.to(device)}, {}
    for shape in ((64, 64, 64), (128, 128, 48)):
        pair = torch.rand(2, 1, 1, *shape, device=device)
        results["×".join(map(str, shape))] = race({n: partial(_backward, loss, *pair) for n, loss in losses.items()})
    return results | {"megabytes at 256³": in_child("import speed; print(speed.volume_memory())")}


def _plain_resnet(device: torch.device) -> torch.nn.Module:
    network = torchvision.models.resnet18(num_classes=128)
    network.conv1 = torch.nn.Conv2d(2, 64, 7, 2, 3, bias=False)
    return network.to(device)


def step(data: Path, device: torch.device) -> dict[str, Any]:
    """The `paper` step beside the authors' work: all 8 views forward and backward in float32, and the anchor."""
    from torch.utils.flop_counter import FlopCounterMode

    recipe = mrifeat.load_recipe("paper")
    patches = mrifeat.collect_patches(data / "brain", mrifeat.Selection(subjects=1, split="train"))[0].to(device)
    student, anchor = _plain_resnet(device), _plain_resnet(device).eval()
    view = torch.randn(64, 2, 90, 90, device=device)

    def plain_loss() -> Tensor:
        def unit(network: torch.nn.Module, images: Tensor) -> Tensor:
            return torch.nn.functional.normalize(network(images))

        first, second = unit(student, view), unit(student, view.flip(3))
        with torch.no_grad():
            keys = unit(anchor, view)
        blends = zip(*draw_blends(np.random.default_rng(0), 6, view, 1.0), strict=True)
        losses = [task_loss(unit(student, cutmix(view, j, box)), second, j, share, 0.07) for j, box, share in blends]
        return (contrastive_loss(first, keys, 0.07) + torch.stack(losses).amax(0)).mean()

    def take(loss_of: Callable[[], Tensor], optimizer: torch.optim.Optimizer) -> None:
        optimizer.zero_grad()
        loss_of().backward()
        optimizer.step()

    calls = {"baseline": partial(take, plain_loss, torch.optim.SGD(student.parameters(), 1e-3, momentum=0.9))}
    for name in ("float32", "bfloat16"):
        dtype, encoder = getattr(torch, name), mrifeat.Encoder(recipe.architecture).to(device)
        optimizer = torch.optim.SGD(encoder.parameters(), 1e-3, momentum=0.9, fused=True)
        calls[name] = partial(take, partial(Step(encoder, patches, recipe, dtype), 0), optimizer)
        matrix = torch.randn(2048, 2048, device=device, dtype=dtype)
        calls[f"matmul-{name}"] = partial(torch.matmul, matrix, matrix)
    seconds = race(calls, budget=12)
    with FlopCounterMode(display=False) as counter:
        calls["float32"]()
    operations = {name: 2 * 2048**3 if "matmul" in name else counter.get_total_flops() for name in calls}
    return {"seconds": seconds, "gflops": {n: operations[n] / seconds[n] / 1e9 for n in calls if n != "baseline"}}


def embedding(data: Path, device: torch.device) -> dict[str, Any]:
    """Seconds for 1,024 patches, beside a float32 torchvision loop in batches of 64."""
    patches = torch.randn(1024, 90, 90, dtype=torch.complex64, device=device)
    encoder, plain = mrifeat.Encoder(mrifeat.Recipe().architecture).to(device), _plain_resnet(device).eval()

    @torch.no_grad()
    def loop() -> list[Tensor]:
        return [plain(torch.stack([chunk.real, chunk.imag], 1)) for chunk in patches.split(64)]

    return race({"ours": partial(encoder.embed, patches), "torchvision": loop}, budget=8)


def search(data: Path, device: torch.device) -> dict[str, Any]:
    """Seconds for the 5 nearest, beside `faiss.IndexFlatL2` on the CPU."""
    import faiss

    results = {}
    for size in (20_000, 1_000_000):
        features = torch.nn.functional.normalize(torch.randn(size + 1000, 128))
        bank, flat = mrifeat.MemoryBank(features[:size].to(device)), faiss.IndexFlatL2(128)
        flat.add(features[:size].numpy())
        for count in (1, 1000):
            queries = features[-count:]
            np.testing.assert_allclose(
                bank.search(queries[:20]).distances.cpu() ** 2, flat.search(queries[:20].numpy(), 5)[0], rtol=1e-4
            )
            # In turn, not interleaved: each library's idle threads spin for a while and slow the other's.
            calls = {"ours": partial(bank.search, queries), "faiss": partial(flat.search, queries.numpy(), 5)}
            results[f"{size}×{count}"] = {name: race({name: call}, rounds=30)[name] for name, call in calls.items()}
    return results


def _write_coils(path: Path, image: Tensor, shape: tuple[int, int, int]) -> np.ndarray:
    import sigpy.mri

    maps = sigpy.mri.birdcage_maps(shape, dtype=np.complex64)
    coils = maps * sigpy.resize(image.numpy(), shape[1:])
    coils += 0.004 * coils.real.max() * np.random.default_rng(0).standard_normal((*shape, 2)).view(complex)[..., 0]
    with h5py.File(path, "w") as file:
        file["kspace"] = kspace = mrifeat.to_kspace(torch.from_numpy(coils))[None].numpy()
        file["reconstruction_rss"] = sigpy.resize(np.linalg.norm(coils, axis=0), image.shape)[None]
    return kspace[0]


def reading(data: Path, device: torch.device) -> dict[str, Any]:
    """Seconds for a 16×640×320 slice beside BART's `ecalib`, and the whole process's peak for a 28×768×396 one."""
    (image,) = mrifeat.read_scan(sorted((data / "brain").glob("*_val/*.h5"))[-1], 5).images
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _write_coils(folder / "a.h5", image, (16, 640, 320)).transpose(0, 2, 1).tofile(folder / "k.cfl")
        (folder / "k.hdr").write_text("# Dimensions\n640 320 1 16\n")
        calls: dict[str, Callable[[], object]] = {"ours": partial(mrifeat.read_scan, folder / "a.h5")}
        if shutil.which("bart"):
            command = ["bart", "ecalib", "-m1", folder / "k", folder / "maps"]
            calls["bart"] = partial(subprocess.run, command, check=True, capture_output=True)
        _write_coils(folder / "b.h5", image, (28, 768, 396))
        code = f"import harness, mrifeat; mrifeat.read_scan({str(folder / 'b.h5')!r}); print(harness.peak_megabytes())"
        return {"seconds": race(calls), "megabytes": in_child(code)}


def formats(data: Path, device: torch.device) -> dict[str, Any]:
    """Seconds for `read_scan` on the same slices in each format, at two sizes."""
    slices, results = slices_of(data), {}
    for images in (slices[:10], torch.stack(list(enlarged(slices, 25, seed=0)))):
        with tempfile.TemporaryDirectory() as folder:
            paths = write_formats(Path(folder), images)
            calls = {name: partial(mrifeat.read_scan, path, domain="image") for name, path in paths.items()}
            for call in calls.values():
                torch.testing.assert_close(call().images, images, rtol=0, atol=1e-5 * float(images.abs().max()))
            results["×".join(map(str, images.shape))] = race(calls, rounds=3)
    return results


def _volume_files(folder: Path, volume: np.ndarray) -> dict[str, tuple[Path, Callable[[], object]]]:
    """A volume in each format, along each axis where slices can lie, with its library's own read as floats."""
    import nibabel
    import pydicom
    import SimpleITK
    import tifffile
    from PIL import Image

    def with_itk(path: Path) -> np.ndarray:
        return SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(path)).astype(float)

    files = {}
    for axis in range(3):
        sizes, array = np.where(np.arange(3) == axis, 3.0, 1), np.moveaxis(volume, 0, axis)
        for suffix in ("nii", "nii.gz", "mgz"):
            path, kind = folder / f"{axis}.{suffix}", nibabel.MGHImage if suffix == "mgz" else nibabel.Nifti1Image
            nibabel.save(kind(array, np.diag([*sizes, 1])), path)
            files[path.name] = path, lambda path=path: nibabel.load(path).get_fdata()
        image = SimpleITK.GetImageFromArray(array)
        image.SetSpacing(sizes[::-1].tolist())
        for path in (folder / f"{axis}.nrrd", folder / f"{axis}.mha"):
            SimpleITK.WriteImage(image, path)
            files[path.name] = path, partial(with_itk, path)
    tifffile.imwrite(tiff := folder / "a.tif", volume)
    torch.save(torch.from_numpy(volume), tensor := folder / "a.pt")
    (pictures := folder / "png").mkdir()
    for number, image in enumerate(volume):
        Image.fromarray(image.astype(np.uint16)).save(pictures / f"{number}.png", compress_level=1)
    series = runpy.run_path(str(Path(__file__).parents[1] / "tests/dicoms.py"))["write_series"](folder / "dcm", volume)
    return files | {
        "tif": (tiff, lambda: tifffile.imread(tiff).astype(float)),
        "pt": (tensor, lambda: torch.load(tensor).double()),
        "png": (pictures, lambda: np.array([Image.open(path) for path in pictures.iterdir()], float)),
        "dicom": (series, lambda: np.array([pydicom.dcmread(path).pixel_array for path in series.iterdir()], float)),
    }


def images(data: Path, device: torch.device) -> dict[str, Any]:
    """Seconds to read 16-bit volumes whole, headers included. A name's number is the axis that slices lie across."""

    def read(path: Path) -> None:
        os.utime(path)  # so that no header is remembered
        mrifeat.read_scan(path)

    results = {}
    for shape in ((30, 256, 256), (150, 384, 340)):
        volume = np.random.default_rng(0).integers(900, size=shape, dtype=np.int16)
        with tempfile.TemporaryDirectory() as folder:
            results["×".join(map(str, shape))] = {
                name: race({"ours": partial(read, path), "library": theirs}, rounds=3, budget=1)
                for name, (path, theirs) in _volume_files(Path(folder), volume).items()
            }
    return results


if __name__ == "__main__":
    parts = {part.__name__: part for part in (loss, volumes, step, embedding, search, reading, formats, images)}
    args = arguments(__doc__, parts=list(parts))
    for name in args.parts:
        torch.manual_seed(0)
        record("speed", {name: parts[name](args.data, args.device)}, args.device)
