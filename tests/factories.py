"""Tiny scans that the tests make for themselves. Transforms are NumPy's, so they check the package's own."""

import h5py
import nibabel
import numpy as np
import torch
from scipy import ndimage

AXES = (-2, -1)


def fft(image, axes=AXES):
    return np.fft.fftshift(np.fft.fftn(np.fft.ifftshift(image, axes), axes=axes, norm="ortho"), axes)


def noise(rng, shape):
    return rng.standard_normal(shape) + 1j * rng.standard_normal(shape)


def relative_error(actual, expected):
    actual, expected = np.asarray(actual), np.asarray(expected)
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def phantom(slices=3, shape=(104, 104), seed=0, coarseness=2.0):
    """A textured ellipse with a smooth phase, complex (slices, H, W), peaking near 1."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[-1 : 1 : shape[0] * 1j, -1 : 1 : shape[1] * 1j]
    texture, phase = (
        ndimage.gaussian_filter(rng.standard_normal((slices, *shape)), (0, s, s)) for s in (coarseness, 20)
    )
    body = ndimage.gaussian_filter((np.hypot(x / 0.85, y / 0.92) < 1).astype(float), 1)
    images = body * (0.6 + 0.3 * np.tanh(texture / texture.std())) * np.exp(0.5j * phase / phase.std())
    return (images + 0.003 * noise(rng, images.shape)).astype(np.complex64)


def images(count=2, size=48, seed=0):
    return torch.from_numpy(phantom(count, (size, size) if isinstance(size, int) else size, seed))


def coil_maps(coils, shape):
    y, x = np.mgrid[-1 : 1 : shape[0] * 1j, -1 : 1 : shape[1] * 1j]
    maps = 1 / (x + 1j * y - 1.7 * np.exp(2j * np.pi * np.arange(coils) / coils)[:, None, None])
    return maps / np.linalg.norm(maps, axis=0) if coils > 1 else np.ones((1, *shape))


def kspace_of(volume, coils=3, oversample=False):
    coil_images = volume[:, None] * coil_maps(coils, volume.shape[1:])
    if oversample:
        rows = volume.shape[1]
        coil_images = np.pad(coil_images, [(0, 0), (0, 0), (rows // 2, rows - rows // 2), (0, 0)])
    return fft(coil_images).astype(np.complex64)


def header(rows, columns, prefix="", extra=""):
    space = f"<reconSpace><matrixSize><x>{rows}</x><y>{columns}</y><z>1</z></matrixSize>"
    space += f"<fieldOfView_mm><x>{rows / 2}</x><y>{columns / 2}</y><z>5</z></fieldOfView_mm></reconSpace>"
    xml = f"<ismrmrdHeader NS><encoding>{space}{extra}</encoding></ismrmrdHeader>"
    if prefix:
        xml = xml.replace("<", f"<{prefix}:").replace(f"<{prefix}:/", f"</{prefix}:")
    return xml.replace("NS", f'xmlns{":" + prefix if prefix else ""}="http://www.ismrm.org/ISMRMRD"')


def write_h5(path, attrs=None, **datasets):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for name, value in datasets.items():
            if value is not None:
                file[name] = value
        file.attrs.update(attrs or {})
    return path


def write_scan(path, volume=None, *, coils=3, seed=0, subject=None, acquisition=None, **datasets):
    """A fastMRI file. Keyword arguments replace its datasets, and None drops one."""
    volume = phantom(seed=seed) if volume is None else volume
    kspace = kspace_of(volume, coils, oversample=True)
    standard = {
        "kspace": kspace if coils > 1 else kspace[:, 0],
        "reconstruction_rss" if coils > 1 else "reconstruction_esc": np.abs(volume),
        "ismrmrd_header": header(*volume.shape[1:]),
    }
    attrs = {"patient_id": subject or f"patient-{seed}"} | ({"acquisition": acquisition} if acquisition else {})
    return write_h5(path, attrs, **standard | datasets)


def head(count=1, size=128, seed=0, coarseness=2.5):
    """Noise-free complex slices with plenty of background: a small, textured object peaking near 1."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]
    texture = ndimage.gaussian_filter(rng.standard_normal((count, size, size)), (0, coarseness, coarseness))
    level = (np.hypot(x / 0.6, y / 0.7) < 1) * (0.6 + 0.3 * np.tanh(4 * texture / texture.std()))
    return torch.from_numpy(ndimage.gaussian_filter(level, (0, 0.5, 0.5)) * np.exp(0.6j * x)).to(torch.complex64)


def noise_like(like, level, seed=0, correlation=0.0):
    """Noise of deviation `level` in each part of an image `like`."""
    draws = ndimage.gaussian_filter(noise(np.random.default_rng(seed), like.shape), correlation, axes=AXES)
    draws = torch.from_numpy(level * draws / draws.real.std())
    return (draws if like.is_complex() else draws.real).to(like.dtype)


def blurred(images, sigma=1.5):
    return torch.from_numpy(ndimage.gaussian_filter(images.numpy(), sigma, axes=AXES))


def value_and_gradient(loss, prediction, *arguments, **options):
    prediction = prediction.clone().requires_grad_()
    value = loss(prediction, *arguments, **options)
    return value.detach(), torch.autograd.grad(value.sum(), prediction)[0]


def assert_embeds(encoder, patches, embeddings):
    np.testing.assert_allclose(encoder.embed(patches, precision="float32"), embeddings, atol=2e-5)


def write_nifti(path, volume, affine=None):
    """Slices go last. By default the voxels are 1×1×3 mm, and lie as a scanner's axial series does."""
    path.parent.mkdir(parents=True, exist_ok=True)
    affine = np.diag([-1.0, -1, 3, 1]) if affine is None else affine
    nibabel.save(nibabel.Nifti1Image(np.ascontiguousarray(np.asarray(volume).T), affine), path)
    return path
