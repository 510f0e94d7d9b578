"""Does `audit` find artefacts, copies and rescans, and tell sets apart? Tuning saw `brain` and `knee` alone.

Needs `brain.npz`, `knee.npz`, `abdomen.npz`, `heart.npz` and `motion.npz` under --data.
"""

import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import torch
import torchvision
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from scipy import ndimage
from sklearn.metrics import roc_auc_score

import mrifeat
from mrifeat.adaptation.artefacts import line_masks
from mrifeat.auditing.distance import separation
from mrifeat.auditing.reading import central, textured
from mrifeat.auditing.texture import Describer
from mrifeat.auditing.unusual import calibrate

from harness import arguments, in_child, peak_megabytes, record
from synthesis import volumes

Change = Callable[[np.ndarray, np.random.Generator], np.ndarray]
SIZES = (5, 7, 10, 14, 20)


def _filtered(volume: np.ndarray, factor: np.ndarray) -> np.ndarray:
    return np.abs(np.fft.ifft2(np.fft.fft2(volume) * factor))


def _noisy(volume: np.ndarray, rng: np.random.Generator, level: float = 0.03) -> np.ndarray:
    return np.hypot(volume + rng.normal(0, level, volume.shape), rng.normal(0, level, volume.shape))


def _moved(volume: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    frequency = np.fft.fftfreq(volume.shape[-1])
    moves = np.repeat(rng.normal(0, 1.5, len(frequency) // 8), 8) * (np.abs(frequency) > 0.03)
    return _filtered(volume, np.exp(2j * np.pi * moves * (frequency[:, None] + frequency)))


def _spiked(volume: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    waves = np.tensordot(rng.uniform(0.03, 0.2, 2) * rng.choice([-1, 1], 2), np.indices(volume.shape[1:]), 1)
    return np.abs(volume + 0.05 * np.exp(2j * np.pi * waves))


def _pulsing(volume: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Every n-th line of k-space is weaker, which makes n ghosts."""
    factor, period = np.ones(volume.shape[2]), rng.integers(2, 7)
    factor[period // 2 :: period] = 0.6
    return _filtered(volume, np.where(np.abs(np.fft.fftfreq(len(factor), 1 / len(factor))) < 3, 1, factor))


def _posed(volume: np.ndarray, rng: np.random.Generator, degrees: float = 10, pixels: float = 10) -> np.ndarray:
    turned = ndimage.rotate(volume, rng.uniform(-degrees, degrees), (1, 2), reshape=False, order=1)
    return ndimage.shift(turned, [0, *rng.uniform(-pixels, pixels, 2)], order=1)


ARTEFACTS: dict[str, Change] = {
    "motion": _moved,
    "spike": _spiked,
    "ghost": lambda volume, rng: volume + 0.2 * np.roll(volume, volume.shape[2] // 2, 2),
    "noise": _noisy,
    "aliasing": lambda volume, rng: _filtered(volume, line_masks(rng, [4], volume.shape[2])),
    "blur": lambda volume, rng: ndimage.gaussian_filter(volume, (0, 1, 1)),
    "contrast": lambda volume, rng: np.minimum(volume / 0.15, (1.3 - volume) / 1.15),  # tissues swap their order
    "several ghosts": _pulsing,
}
COPIES: dict[str, Change] = {
    "other units": lambda volume, rng: 2 * volume - 1,
    "blurred": lambda volume, rng: ndimage.gaussian_filter(volume, (0, 2, 2)),
    "shifted": partial(_posed, degrees=0),
    "turned": partial(_posed, pixels=0),
    "mirrored": lambda volume, rng: volume[:, :, ::-1],
    "all of these": lambda volume, rng: 900 * ndimage.gaussian_filter(_posed(volume, rng), (0, 1, 1))[:, :, ::-1],
}


def subjects_of(data: Path, name: str, split: str) -> list[np.ndarray]:
    return [np.asarray(central(volume.numpy(), 10)) for volume in volumes(data / f"{name}.npz", split)]


def audited(scans: Sequence[np.ndarray], reference: Sequence[np.ndarray]) -> list[mrifeat.Finding]:
    """The findings, in the scans' order."""
    with tempfile.TemporaryDirectory() as name:
        for folder, arrays in {"new": scans, "good": reference}.items():
            Path(name, folder).mkdir()
            for number, array in enumerate(arrays):
                np.save(Path(name, folder, f"{number}.npy"), array.astype(np.float32))
        return sorted(mrifeat.audit(Path(name, "new"), Path(name, "good")).scans, key=lambda scan: int(scan.file.stem))


def _statistics(volume: np.ndarray) -> np.ndarray:
    """The cheap controls: edge strength, and then a histogram's quantiles."""
    volume = np.asarray(textured(volume)) / np.quantile(volume, 0.999)
    return np.array([np.abs(np.diff(volume, axis=1)).mean(), *np.quantile(volume, np.linspace(0.1, 0.9, 9))])


def detection(reference: list[np.ndarray], good: list[np.ndarray], bad: dict[str, list[np.ndarray]]) -> dict[str, Any]:
    describe = Describer(None)

    def texture(volume: np.ndarray) -> Any:
        return describe(torch.from_numpy(np.array(textured(volume))))

    calibration = calibrate(list(map(texture, reference)), list(map(str, range(len(reference)))))
    usual = np.array(list(map(_statistics, reference)))

    def scores(scans: list[np.ndarray]) -> np.ndarray:
        deviations = np.abs(np.array(list(map(_statistics, scans))) - usual.mean(0)) / (usual.std(0) + 1e-3)
        ours = [calibration.norm.distance(texture(volume)) for volume in scans]
        return np.c_[ours, deviations[:, 0], np.linalg.norm(deviations, axis=1)]

    clean = scores(good)
    results: dict[str, Any] = {"good": len(good), "good flagged": int((clean[:, 0] > calibration.limit).sum())}
    for kind, scans in bad.items():
        found, truth = scores(scans), [0] * len(good) + [1] * len(scans)
        columns = zip(("auc", "edges", "statistics"), np.r_[clean, found].T, strict=True)
        results[kind] = {name: round(float(roc_auc_score(truth, values)), 3) for name, values in columns}
        results[kind]["flagged"] = round(float(np.mean(found[:, 0] > calibration.limit)), 2)
    return results


def artefacts(name: str, data: Path) -> dict[str, Any]:
    good, rng = subjects_of(data, name, "val")[:30], np.random.default_rng(0)
    bad = {kind: [change(volume, rng) for volume in good] for kind, change in ARTEFACTS.items()}
    return detection(subjects_of(data, name, "train"), good, bad)


def still_and_moved(data: Path) -> tuple[np.ndarray, np.ndarray]:
    """The still and the moved scan of each person. The first ten are the train people."""
    stored = np.load(data / "motion.npz")
    still, moved = (stored["image"][stored["moved"] == flag].reshape(-1, 10, 256, 256) / 255 for flag in (0, 1))
    return still, moved


def motion(data: Path) -> dict[str, Any]:
    """Real motion: the other nine people's still scans against everyone's moved one, and against their own."""
    still, moved = map(list, still_and_moved(data))
    return detection(still[:10], still[10:], {"moved": moved, "moved, of the same nine": moved[10:]})


def _matched(findings: Sequence[mrifeat.Finding], kinds: tuple[str, ...]) -> int:
    return sum(scan.match in kinds and scan.file.name == scan.nearest.name for scan in findings)


def matches(name: str, data: Path) -> dict[str, Any]:
    """Copies of the train subjects, and the val subjects as strangers."""
    reference, strangers = (subjects_of(data, name, split) for split in ("train", "val"))
    rng = np.random.default_rng(0)
    changed = [change(volume, rng) for change in COPIES.values() for volume in reference]
    findings = audited([*changed, *strangers], reference)
    copies, others = findings[: len(changed)], findings[len(changed) :]
    right = [scan.match for n, scan in enumerate(copies) if int(scan.nearest.stem) == n % len(reference)]
    return {
        "copies": len(copies),
        "matched": sum(map(bool, right)),
        "called copies": right.count("copy"),
        "strangers": len(others),
        "falsely matched": sum(bool(scan.match) for scan in others),
    }


def rescans(data: Path) -> dict[str, Any]:
    """Every moved scan against all the still ones; and, as strangers, both scans of those not in a half of them."""
    still, moved = map(list, still_and_moved(data))
    findings = audited(moved, still)
    strangers = [*audited(still[10:] + moved[10:], still[:10]), *audited(still[:10] + moved[:10], still[10:])]
    return {
        "rescans": len(findings),
        "nearest is the person": _matched(findings, ("copy", "same subject", None)),
        "matched": _matched(findings, ("copy", "same subject")),
        "called copies": _matched(findings, ("copy",)),
        "strangers": len(strangers),
        "falsely matched": sum(bool(scan.match) for scan in strangers),
    }


def _frechet(first: np.ndarray, second: np.ndarray) -> float:
    a, b = ((rows - rows.mean(0)) / np.sqrt(len(rows) - 1) for rows in (first, second))
    overlap = np.linalg.svd(a @ b.T, compute_uv=False).sum()
    return float(
        np.square(first.mean(0) - second.mean(0)).sum() + np.square(a).sum() + np.square(b).sum() - 2 * overlap
    )


@torch.no_grad()
def sets(data: Path) -> dict[str, Any]:
    """On `heart`: the fewest scans a side at which a changed set passes 95% of clean ones in 80% of draws.

    Each artefact is at a third of its strength. FID takes ResNet-18's ImageNet features of the same slices.
    """
    clean, rng = subjects_of(data, "heart", "train") + subjects_of(data, "heart", "val"), np.random.default_rng(0)
    clean = [np.array(textured(volume)) for volume in clean]
    resnet, describe = torchvision.models.resnet18().eval(), Describer(None)
    resnet.load_state_dict(load_file(hf_hub_download("timm/resnet18.tv_in1k", "model.safetensors")))
    resnet.fc = torch.nn.Identity()

    def described(volume: np.ndarray) -> tuple[Any, np.ndarray]:
        images = torch.from_numpy(volume).float()
        return describe(images), resnet(((images[:, None] - 0.449) / 0.226).expand(-1, 3, -1, -1)).numpy()

    def distances(scans: list[Any], size: int, n_kinds: int | None = None) -> np.ndarray:
        rows = []
        for order in (np.random.default_rng(draw).permutation(len(scans)) for draw in range(60)):
            first = [scans[order[n % (n_kinds or size)]] for n in range(size)]
            second = [plain[n] for n in order[size : 2 * size]]
            ours = separation([scan[0] for scan in first], range(size), [scan[0] for scan in second], range(size))
            fid = _frechet(*(np.concatenate([scan[1] for scan in side]) for side in (first, second)))
            rows.append((ours.distance, fid, ours.distance > ours.floor))
        return np.array(rows)

    plain = list(map(described, clean))
    null = {size: distances(plain, size) for size in SIZES}
    results = {"clean, mean": {size: rows.mean(0).round(3).tolist() for size, rows in null.items()}}
    for kind, change in [*ARTEFACTS.items(), ("three subjects repeated", None)]:
        scans = [described((2 * volume + change(volume, rng)) / 3) for volume in clean] if change else plain
        found = {size: distances(scans, size, None if change else 3) for size in SIZES}
        power = {size: (found[size] > np.quantile(null[size], 0.95, axis=0)).mean(0) for size in SIZES}
        fewest = [next((size for size in SIZES if power[size][column] >= 0.8), None) for column in range(2)]
        results[kind] = {"ours": fewest[0], "fid": fewest[1], "distance at 20": round(float(found[20][:, 0].mean()), 3)}
    return results


def timed(folder: str) -> dict[str, float]:
    started = time.perf_counter()
    mrifeat.audit(Path(folder, "new"), Path(folder, "good"))
    return {"seconds": round(time.perf_counter() - started, 1), "megabytes": round(peak_megabytes())}


def scaling(data: Path) -> dict[str, Any]:
    """NIfTI volumes of 256×256 and about 30 slices, N against N."""
    whole = [
        (1000 * volume).short().numpy() for split in ("train", "val") for volume in volumes(data / "abdomen.npz", split)
    ]
    results, rng = {}, np.random.default_rng(0)
    for count in (100, 1000):
        with tempfile.TemporaryDirectory() as name:
            for folder in ("new", "good"):
                Path(name, folder).mkdir()
                for number in range(count):
                    volume = np.roll(whole[number % len(whole)], rng.integers(-9, 9, 3), (0, 1, 2))
                    nibabel.save(
                        nibabel.Nifti1Image(volume.T, np.diag([-1, -1, 8, 1])), Path(name, folder, f"{number}.nii")
                    )
            results[count] = in_child(f"import auditing, json; print(json.dumps(auditing.timed({name!r})))")
    return results


if __name__ == "__main__":
    names = ("brain", "knee", "abdomen", "heart")
    parts = {f"{part.__name__}-{name}": partial(part, name) for part in (artefacts, matches) for name in names}
    parts |= {part.__name__: part for part in (motion, rescans, sets, scaling)}
    args = arguments(__doc__, parts=list(parts))
    for name in args.parts:
        record("auditing", {name: parts[name](args.data)})
