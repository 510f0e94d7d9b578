"""Probing labelled scans, and labelling new ones."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from mrifeat._core.devices import DeviceLike, choose_device
from mrifeat._core.errors import require
from mrifeat._core.kinds import is_safetensors
from mrifeat._core.limits import check_limits
from mrifeat._core.outputs import Output, reserved
from mrifeat._core.paths import PathLike, Paths, as_path, as_paths
from mrifeat._core.storage import write_json
from mrifeat._core.tables import write_csv
from mrifeat.encoder.model import Encoder, as_encoder
from mrifeat.patches.patchset import Origin, PatchSet
from mrifeat.patches.selection import Account, Selection, stream_patches
from mrifeat.probing.estimator import FORMAT, ProjectAndProbe
from mrifeat.probing.region import Region
from mrifeat.probing.study import Labelled, Study, run_study
from mrifeat.scans.csv_files import read_column
from mrifeat.scans.discovery import name_subjects
from mrifeat.scans.folders import list_scans
from mrifeat.scans.options import ReadOptions
from mrifeat.scans.source import Array

logger = logging.getLogger(__name__)

_MOST_PER_CLASS = 1024
PREDICTIONS = Output("table of labels", (".csv",))  # users correct these, so even its own is not replaced unasked
_OUTPUTS = {"probe.safetensors": FORMAT.output, "results.json": Output("study"), "accuracy.png": Output("figure")}


class Embedded(NamedTuple):
    """The features of one file's patches, and the slices that they came from."""

    slices: list[Origin]
    features: Array

    def renamed(self, subjects: dict[Path, str]) -> Self:
        """The same, under the subject that `subjects` gives its file, if any."""
        return self._replace(slices=[replace(o, subject=subjects.get(Path(o.file), o.subject)) for o in self.slices])


class Prediction(NamedTuple):
    """One file's label.

    Attributes:
        file: its path.
        label: the likeliest class.
        probability: that class's mean probability over the file's patches.
        unfamiliar: the scan is unlike any that the probe was fitted on, so neither means much.
    """

    file: str
    label: str
    probability: float
    unfamiliar: bool = False


def _embed_files(encoder: Encoder, data: Paths, options: ReadOptions | None, device: DeviceLike) -> Iterator[Embedded]:
    embed, account = encoder.embedder(device=choose_device(device, mps=False)), Account()
    # A CSV of subjects covers source and target together, so `probe_scans` reads it itself.
    selection = Selection(each_file=True, options=replace(options or ReadOptions(), subjects=None))
    for patches in stream_patches(data, selection, account):
        features, files = embed(patches).cpu().numpy(), np.array([origin.file for origin in patches.origins])
        for file in dict.fromkeys(files):
            slices = [origin for origin in patches.origins if origin.file == file]
            yield Embedded(slices, features[files[patches.positions[:, 0].numpy()] == file])
    account.log()


def _files(data: Paths) -> list[Path]:
    """The scan files that `data` stands for, without reading them."""
    files: list[Path] = []
    for path in as_paths(data):
        files += {Path(o.file) for o in PatchSet.load(path).origins} if is_safetensors(path) else list_scans(path)
    return [file.absolute() for file in files]


def _label(embedded: list[Embedded], sheet: dict[Path, str] | None, side: str) -> Labelled:
    firsts = [file.slices[0] for file in embedded]
    labels = [first.acquisition if sheet is None else sheet.get(Path(first.file)) for first in firsts]
    if unlabelled := [Path(first.file).name for first, label in zip(firsts, labels, strict=True) if not label]:
        logger.warning("Left out %d %s file(s) with no label, such as %s.", len(unlabelled), side, unlabelled[0])
    classes = sorted(set(filter(None, labels)))
    require(len(classes) >= 2, f"the {side} scans have the labels {classes}, not two: pass --labels CSV (labels=)")
    kept = [(file, label) for file, label in zip(embedded, labels, strict=True) if label]
    counts = [len(file.features) for file, _ in kept]
    logger.info("The %s has %d patches of %d files: %s.", side, sum(counts), len(kept), ", ".join(classes))
    return Labelled(
        np.concatenate([file.features for file, _ in kept]),
        np.repeat([label for _, label in kept], counts),
        np.repeat([file.slices[0].subject for file, _ in kept], counts),
    )


def _write_study(study: Study, folder: Path) -> None:
    from mrifeat._core.canvas import save_figure  # matplotlib is slow to import
    from mrifeat.probing.figure import study_figure

    write_json(folder / "results.json", study)
    save_figure(study_figure(study), folder / "accuracy.png", "probe")


def _study_and_fit(
    encoder: Encoder,
    source: Paths,
    target: Paths,
    labels: PathLike | None,
    seeds: int,
    options: ReadOptions | None,
    device: DeviceLike,
) -> tuple[Study, ProjectAndProbe]:
    files = list(dict.fromkeys(_files(source) + _files(target)))
    sheet = None if labels is None else read_column(labels, "label", files)
    subjects = name_subjects(files, options)
    in_target = [file.renamed(subjects) for file in _embed_files(encoder, target, options, device)]
    few = _label(in_target, sheet, "target")
    seen = {mark for file in in_target for origin in file.slices for mark in (origin.subject, origin.checksum)}
    in_source = [file.renamed(subjects) for file in _embed_files(encoder, source, options, device)]
    apart = [file for file in in_source if not any({o.subject, o.checksum} & seen for o in file.slices)]
    require(apart, "every source subject is in the target too: pass different subjects")
    if len(apart) < len(in_source):
        logger.warning("Left out %d source file(s) of subjects that are in the target.", len(in_source) - len(apart))
    rng = np.random.default_rng(0)
    many = _label(apart, sheet, "source").draw(8 * _MOST_PER_CLASS, rng)
    study = run_study(many, few, seeds=seeds)
    few = few.draw(_MOST_PER_CLASS, rng)
    probe = ProjectAndProbe(random_state=0).project(many.features, many.labels)
    probe.fit(few.features, few.labels, groups=few.subjects)
    probe.encoder_ = encoder.fingerprint()
    probe.region_ = Region.of(np.vstack([many.features, few.features]), np.r_[many.subjects, few.subjects])
    return study, probe


def probe_scans(
    encoder: Encoder | PathLike,
    source: Paths,
    target: Paths,
    *,
    labels: PathLike | None = None,
    seeds: int = 10,
    out: PathLike | None = None,
    predict: Paths | None = None,
    overwrite: bool = False,
    options: ReadOptions | None = None,
    device: DeviceLike = None,
) -> tuple[Study, ProjectAndProbe]:
    """Measure Pro² and its baselines on labelled scans, and fit Pro² + shrink on all the target's labels.

    Args:
        encoder: an encoder, its file or its run's folder.
        source: the many labelled scans.
        target: the few labelled scans from where the classifier must work.
        labels: a CSV of file and label. By default a file's label is its `acquisition`.
        seeds: how many splits of the target's subjects to measure on.
        out: a folder for `probe.safetensors`, `results.json` and `accuracy.png`. None writes nothing.
        predict: new scans to label, into `predictions.csv` in that folder.
        overwrite: replace those files.
        options: how to read formats that do not describe themselves.
        device: `"cpu"`, `"cuda"` or `"cuda:N"`. By default CUDA when there is one.

    Returns:
        The accuracies, and the fitted probe.
    """
    require(out is not None or not predict, "predict needs a folder for its table: pass out")
    check_limits({"seeds": seeds})
    folder = None if out is None else as_path(out)
    kinds = _OUTPUTS | ({"predictions.csv": PREDICTIONS} if predict else {})
    outputs = [(folder and folder / name, kind) for name, kind in kinds.items()]
    with reserved(outputs, overwrite=overwrite, inputs=[labels, options and options.subjects]):
        if predict:
            list_scans(predict)  # a wrong path fails now, and not after the study
        encoder = as_encoder(encoder)
        study, probe = _study_and_fit(encoder, source, target, labels, seeds, options, device)
        if folder:
            probe.save(folder / "probe.safetensors")
            _write_study(study, folder)
        if folder and predict:
            predictions = label_scans(encoder, probe, predict, options=options, device=device)
            write_csv(folder / "predictions.csv", Prediction._fields, predictions)
    return study, probe


def label_scans(
    encoder: Encoder | PathLike,
    probe: ProjectAndProbe | PathLike,
    data: Paths,
    *,
    options: ReadOptions | None = None,
    device: DeviceLike = None,
) -> list[Prediction]:
    """Give each scan the label that is likeliest on average over its patches.

    Args:
        encoder: the one that the probe was fitted on.
        probe: a fitted probe, or its file.
        data: scans, a folder or a patch set.
        options: how to read formats that do not describe themselves.
        device: `"cpu"`, `"cuda"` or `"cuda:N"`. By default CUDA when there is one.

    Returns:
        A prediction for each file.
    """
    encoder = as_encoder(encoder)
    probe = probe if isinstance(probe, ProjectAndProbe) else ProjectAndProbe.load(probe)
    same = getattr(probe, "encoder_", None) in (None, encoder.fingerprint())
    require(same, "the probe was fitted on another encoder's features: pass that encoder")
    predictions, region = [], getattr(probe, "region_", None)
    for file in _embed_files(encoder, data, options, device):
        mean = probe.predict_proba(file.features).mean(0)
        label, unfamiliar = str(probe.classes_[mean.argmax()]), bool(region and region.is_outside(file.features))
        predictions.append(Prediction(file.slices[0].file, label, float(mean.max()), unfamiliar))
    if count := sum(prediction.unfamiliar for prediction in predictions):
        logger.warning("%d scan(s) are unlike any that the probe was fitted on: do not trust their labels.", count)
    return predictions
