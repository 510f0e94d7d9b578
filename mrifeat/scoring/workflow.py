"""Judging sets of reconstructions against their targets."""

import logging
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mrifeat._core.devices import DeviceLike, choose_device
from mrifeat._core.errors import InputError, require
from mrifeat._core.intervals import Estimate
from mrifeat._core.paths import PathLike, Paths, as_paths, short_names
from mrifeat._core.tables import Table, write_csv
from mrifeat.encoder.model import Encoder
from mrifeat.images.fourier import center_crop
from mrifeat.images.metrics import image_metrics
from mrifeat.loss.metric import FeatureDistance
from mrifeat.scans.discovery import list_scans, name_subjects
from mrifeat.scans.formats.fastmri import read_magnitudes
from mrifeat.scans.formats.readers import scan_stem
from mrifeat.scans.options import ReadOptions
from mrifeat.scans.scan import open_scan, reading

logger = logging.getLogger(__name__)

METRICS = {"distance": ".4f", "nrmse": ".4f", "psnr": ".2f", "ssim": ".4f", "hfen": ".4f"}
_HEADINGS = ["distance", "NRMSE", "PSNR", "SSIM", "HFEN"]


@dataclass(frozen=True)
class VolumeScore:
    """One reconstructed volume's metrics.

    Attributes:
        prediction: its file.
        target: the file that it is judged by.
        subject: the target's.
        metrics: by name.
    """

    prediction: Path
    target: Path
    subject: str
    metrics: dict[str, float]


@dataclass(frozen=True)
class Scores:
    """What `score` found.

    Attributes:
        sets: each set's volumes, in the same order.
        loss: what measured the distances.
        options: what the targets were read with.
    """

    sets: dict[str, list[VolumeScore]]
    loss: FeatureDistance
    options: ReadOptions

    def overall(self, name: str) -> dict[str, float]:
        """A set's means over volumes. NRMSE is the root of the mean NMSE, which is what fastMRI reports.

        Args:
            name: one of `sets`.

        Returns:
            Each metric's value.
        """
        columns = {metric: np.array([volume.metrics[metric] for volume in self.sets[name]]) for metric in METRICS}
        means = {metric: float(values.mean()) for metric, values in columns.items()}
        return means | {"nrmse": math.sqrt(np.mean(columns["nrmse"] ** 2))}

    def paired(self) -> dict[str, dict[str, Estimate]]:
        """Each later set minus the first, with intervals over subjects.

        Returns:
            Estimates by set and metric.
        """
        first, *others = self.sets

        def estimate(name: str, metric: str) -> Estimate:
            return Estimate.over((v.subject for v in self.sets[name]), (v.metrics[metric] for v in self.sets[name]))

        return {
            name: {metric: estimate(name, metric) - estimate(first, metric) for metric in METRICS} for name in others
        }

    def tables(self) -> list[Table]:
        """Per volume, overall, and the paired differences if there are several sets.

        Returns:
            The tables. `str` of each is aligned text.
        """

        def cells(values: dict[str, Any], sign: str = "") -> list[str]:
            return [format(values[metric], sign + spec) for metric, spec in METRICS.items()]

        volumes = [[name, v.prediction.name, *cells(v.metrics)] for name in self.sets for v in self.sets[name]]
        overall = [[name, str(len(self.sets[name])), *cells(self.overall(name))] for name in self.sets]
        tables = [
            Table("Volumes", ["set", "file", *_HEADINGS], volumes),
            Table("Overall", ["set", "volumes", *_HEADINGS], overall),
        ]
        if paired := [[name, *cells(values, "+")] for name, values in self.paired().items()]:
            title = f"Difference from {next(iter(self.sets))}, with paired 95% intervals over subjects"
            tables.append(Table(title, ["set", *_HEADINGS], paired))
        return tables

    def record(self) -> dict[str, Any]:
        """Everything, for JSON.

        Returns:
            What `--json` prints.
        """
        sets = {
            name: {
                "overall": self.overall(name),
                "volumes": [{"file": str(v.prediction), "subject": v.subject, **v.metrics} for v in volumes],
            }
            for name, volumes in self.sets.items()
        }
        return {"loss": repr(self.loss), "sets": sets, "paired": self.paired()}

    def write_csv(self, path: PathLike) -> None:
        """One row for each volume of each set.

        Args:
            path: the file to write.
        """
        rows = [
            [name, v.prediction.name, v.subject, *(v.metrics[metric] for metric in METRICS)]
            for name, volumes in self.sets.items()
            for v in volumes
        ]
        write_csv(path, ["set", "file", "subject", *METRICS], rows)


def read_target(path: Path, options: ReadOptions) -> tuple[Tensor, str]:
    """The magnitude volume that reconstructions of `path` are judged by, and its subject."""
    with reading(path):
        if stored := read_magnitudes(path, target=True):
            target, subject = torch.from_numpy(stored[0]), stored[1] or str(path.resolve())
        else:
            file = open_scan(path, options)
            target, subject = file.target(), file.subject
        require(target.any(), "has a target that is all zeros")
    return target, subject


def read_prediction(path: Path, target: Tensor) -> Tensor:
    """The `reconstruction` in `path`, cropped to the target's shape as fastMRI crops it."""
    with reading(path):
        stored = read_magnitudes(path, target=False)
        require(stored, "has no 'reconstruction' dataset: save it in fastMRI's submission format")
        assert stored
        prediction = torch.from_numpy(stored[0])
        fits = len(prediction) == len(target) and all(np.greater_equal(prediction.shape, target.shape))
        require(fits, f"has shape {tuple(prediction.shape)}, but its target has {tuple(target.shape)}")
    return center_crop(prediction, (target.shape[1], target.shape[2]))


def _match(root: Path, targets: list[Path]) -> dict[Path, Path]:
    """Each target's prediction under `root`, by file name and, where that repeats, by folder."""
    by_stem: dict[str, list[Path]] = {}
    for target in targets:
        by_stem.setdefault(scan_stem(target), []).append(target)
    matched: dict[Path, Path] = {}
    for prediction in list_scans(root):
        found = targets if root.is_file() and len(targets) == 1 else by_stem.get(scan_stem(prediction), [])
        require(found, f"{prediction} has no target of the same name: check --target (target=)")
        if len(found) > 1:
            found = [target for target in found if target.parent.name == prediction.parent.name]
        require(len(found) == 1, f"several targets are named {prediction.name}: narrow --target (target=)")
        require(found[0] not in matched, f"{root} holds {prediction.name} twice: pass each set's folder separately")
        matched[found[0]] = prediction
    return matched


def score(
    encoder: Encoder | PathLike,
    predictions: Paths,
    target: Paths,
    *,
    options: ReadOptions | None = None,
    device: DeviceLike = None,
) -> Scores:
    """Judge sets of reconstructions by feature distance, NRMSE, PSNR, SSIM and HFEN.

    Args:
        encoder: an encoder, its file or its run's folder.
        predictions: each a file or a folder in fastMRI's `reconstruction` format. Sets must hold the same volumes;
            files of different volumes make one set.
        target: the fully sampled scans, matched by file name.
        options: how to read formats that do not describe themselves.
        device: `"cpu"`, `"cuda"` or `"cuda:N"`. By default CUDA when there is one.

    Returns:
        The metrics of each volume of each set.
    """
    options, device, roots = options or ReadOptions(), choose_device(device), as_paths(predictions)
    require(roots, "got no predictions: pass a file or folder of reconstructions")
    targets = list_scans(target)
    matches = dict(zip(short_names(roots), (_match(root, targets) for root in roots), strict=True))
    merged = {target: path for matched in matches.values() for target, path in matched.items()}
    if len(roots) > 1 and len(merged) == len(roots) and all(root.is_file() for root in roots):
        matches = {"predictions": merged}
    for name, matched in matches.items():
        if missing := [path.name for path in merged if path not in matched]:
            raise InputError(f"{name} lacks {missing[0]}, which another set has: paired sets need the same volumes")
    folders = {path.parent for path in merged}
    if unscored := [path for path in targets if path not in merged and path.parent in folders]:
        logger.warning("%d target(s) have no prediction, such as %s.", len(unscored), unscored[0].name)

    subjects = name_subjects(targets, options)
    loss = FeatureDistance(encoder, layout="real", reduction="mean")
    sets: dict[str, list[VolumeScore]] = {name: [] for name in matches}
    for path in merged:
        reference, subject = read_target(path, options)
        for name, matched in matches.items():
            prediction = read_prediction(matched[path], reference)
            with reading(matched[path]):
                distance = float(loss(prediction[None].to(device), reference[None].to(device), float(reference.max())))
            metrics = {"distance": distance, **image_metrics(prediction.numpy(), reference.numpy())}
            sets[name].append(VolumeScore(matched[path], path, subjects.get(path, subject), metrics))
    return Scores(sets, loss, options)
