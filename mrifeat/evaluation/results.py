"""Evaluating encoders, and the tables of their results."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import torch

from mrifeat._core.devices import DeviceLike, choose_device
from mrifeat._core.errors import require
from mrifeat._core.intervals import Estimate
from mrifeat._core.kinds import has_scan_format
from mrifeat._core.limits import check_limits
from mrifeat._core.paths import PathLike, as_path, as_paths, short_names
from mrifeat._core.tables import Table
from mrifeat.encoder.model import Encoder, as_encoder, seen_by
from mrifeat.evaluation.held_out import HeldOut, Measured
from mrifeat.evaluation.measures import DECODER_REFERENCES, GROUPS, Group, Measure
from mrifeat.patches.patchset import PatchSet
from mrifeat.patches.selection import Data, Selection, collect_patches
from mrifeat.scans.csv_files import read_column
from mrifeat.scans.identity import Subjects
from mrifeat.scans.options import ReadOptions

if TYPE_CHECKING:
    from matplotlib.figure import Figure

logger = logging.getLogger(__name__)

_PER_SLICE = 100
_OUTLINED_SLICES = 64  # organs lie in any slice, not only the central ones
_UNKNOWN = (
    "Whom {} was adapted on is not known, since its run.json (or its anchor's) is missing: they may be among these."
)
_WITHHELD = "The decoder NRMSE of {} is withheld: it is no better than on shuffled features. Use more scans or patches."


@dataclass(frozen=True)
class Evaluation:
    """Each encoder's results, and the references, on one bench.

    Attributes:
        bench: the held-out patches.
        references: what PCA and the mean patch reach on them.
        encoders: each one's results, by name.
        notes: warnings, such as that an encoder may have seen these subjects.
    """

    bench: HeldOut
    references: Measured
    encoders: dict[str, Measured]
    notes: Sequence[str] = ()

    @classmethod
    def of(
        cls, bench: HeldOut, references: Measured, encoders: Mapping[str, Measured], notes: Sequence[str] = ()
    ) -> Self:
        """Put results together, withholding any decoder NRMSE that is no better than that on shuffled features.

        Args:
            bench: the held-out patches.
            references: what they gave with no encoder.
            encoders: each one's results, by name.
            notes: warnings so far.

        Returns:
            The evaluation, with a note for each withheld figure.
        """
        control, kept, notes = references.metrics.get("decoder_on_shuffled"), dict(encoders), list(notes)
        for name, measured in encoders.items():
            if control and measured.metrics["decoder_nrmse"].mean >= control.mean:
                notes.append(_WITHHELD.format(name))
                logger.warning(notes[-1])
                kept[name] = replace(
                    measured, metrics={k: v for k, v in measured.metrics.items() if k != "decoder_nrmse"}
                )
        return cls(bench, references, kept, notes)

    def landscapes(self, *, names: bool = False) -> "Figure":
        """Draw each encoder's loss landscape, if those were measured.

        Args:
            names: title each with its name, which may be a path, and not its number.

        Returns:
            A matplotlib figure.
        """
        from mrifeat.evaluation.figures import landscapes_figure  # matplotlib is slow to import

        return landscapes_figure(self.encoders, names=names)

    def _measured(self, group: Group) -> dict[str, Measure]:
        return {
            key: measure
            for key, measure in group.measures.items()
            if any(key in e.metrics for e in self.encoders.values())
        }

    def differences(self) -> dict[str, dict[str, Estimate]]:
        """Each later encoder minus the first.

        Returns:
            The main measures' differences by encoder, with paired 95% intervals over subjects.
        """
        keys = [key for group in GROUPS for key, measure in self._measured(group).items() if measure.paired]
        (_, first), *others = self.encoders.items()
        return {
            name: {
                key: measured.metrics[key] - first.metrics[key]
                for key in keys
                if key in measured.metrics.keys() & first.metrics.keys()
            }
            for name, measured in others
        }

    def explained(self) -> list[tuple[Table, str]]:
        """The `tables`, each with what it shows.

        Returns:
            Each table, and a few sentences on it and its columns.
        """
        tables, headings = [], dict[str, str]()
        for group in GROUPS:
            measures = self._measured(group)
            headings |= {key: measure.heading for key, measure in measures.items()}
            entries = [*[(group.reference or "", self.references)] * bool(group.reference), *self.encoders.items()]
            rows = [
                [name, *(f"{measured.metrics[key]:.3f}" if key in measured.metrics else "" for key in measures)]
                for name, measured in entries
            ]
            meanings = " ".join(
                [group.meaning, *(f"{measure.heading}: {measure.meaning}." for measure in measures.values())]
            )
            if measures:
                tables.append((Table(group.title, ["encoder", *map(headings.__getitem__, measures)], rows), meanings))
        found = self.references.metrics
        rows = [[name, f"{found[key]:.3f}"] for key, name in DECODER_REFERENCES.items() if key in found]
        tables.append((Table("References", ["", "NRMSE"], rows), "No information, and the best linear code of 128."))
        if differences := self.differences():
            keys = dict.fromkeys(key for row in differences.values() for key in row)
            rows = [
                [headings[key], *(f"{row[key]:+.3f}" if key in row else "" for row in differences.values())]
                for key in keys
            ]
            table = Table(f"Difference from {next(iter(self.encoders))}", ["measure", *differences], rows)
            tables.append((table, "Paired over subjects. An interval that leaves out 0 is a clear difference."))
        return tables

    def tables(self) -> list[Table]:
        """The results, with 95% intervals over subjects, and each encoder's paired difference from the first.

        Returns:
            The tables. `str` of each is aligned text.
        """
        return [table for table, _ in self.explained()]

    def record(self) -> dict[str, Any]:
        """Everything but the pictures, for JSON.

        Returns:
            What `--json` prints.
        """
        return {
            "n_subjects": len(self.bench.patches.subjects),
            "notes": list(self.notes),
            "n_patches": len(self.bench.patches),
            "references": self.references.metrics,
            "encoders": {name: measured.metrics for name, measured in self.encoders.items()},
            "differences": self.differences(),
        }


def _labelled(patches: PatchSet, labels: PathLike) -> tuple[PatchSet, dict[Path, str]]:
    """The patches of the files that the CSV `labels` lists, and those files' labels."""
    files = [Path(origin.file) for origin in patches.origins]
    sheet = read_column(labels, "label", list(dict.fromkeys(files)))
    require(len(set(sheet.values())) >= 2, f"{labels} gives these scans only one label: it needs at least two")
    if unlabelled := set(files) - sheet.keys():
        logger.warning("Left out %d file(s) with no label, such as %s.", len(unlabelled), min(unlabelled).name)
    return patches.select(torch.tensor([file in sheet for file in files])[patches.positions[:, 0]]), sheet


def held_out_set(
    data: Data,
    seen: Collection[Subjects],
    *,
    anatomy: str | None = None,
    labels: PathLike | None = None,
    subjects: int = 50,
    patches: int = 8000,
    options: ReadOptions | None = None,
    device: DeviceLike = None,
) -> HeldOut:
    """A bench of `data` (under a root, its `val` folders) without the subjects that were `seen`."""
    device = choose_device(device, mps=False)
    require(subjects >= 2 and patches >= 4, f"got {subjects} subjects and {patches} patches: too few to evaluate")
    check_limits({"patches": patches})
    exclude = {name for subjects in seen for name in subjects.linked(options).ids}
    is_sheet = labels is not None and not (as_path(labels).is_dir() or has_scan_format(as_path(labels)))
    outlines = None if labels is None or is_sheet else as_path(labels)
    selection = Selection(
        subjects=subjects,
        slices=_OUTLINED_SLICES if outlines else Selection.slices,
        patches_per_slice=max(_PER_SLICE, patches // (10 * subjects)),
        split="val",
        anatomy=anatomy,
        exclude=exclude,
        options=options or ReadOptions(),
    )
    found, account = collect_patches(data, selection, quiet=True)
    account.log()
    found, sheet = _labelled(found, labels) if labels and is_sheet else (found, None)
    bench = HeldOut(found, n_patches=patches, device=device, labels=sheet, outlines=outlines, options=options)
    logger.info("Evaluating on %d patches of %d subjects.", len(bench.patches), len(bench.patches.subjects))
    return bench


def evaluate(
    encoders: Encoder | PathLike | Sequence[PathLike] | Mapping[str, Encoder | PathLike],
    data: Data,
    *,
    labels: PathLike | None = None,
    quick: bool = False,
    landscape: bool = False,
    subjects: int = 50,
    patches: int = 8000,
    options: ReadOptions | None = None,
    device: DeviceLike = None,
) -> Evaluation:
    """Measure encoders on subjects that none of them was adapted on, which a stored one's `run.json` tells.

    Args:
        encoders: one, several files, or encoders by name.
        data: scans, a folder or a patch set. Under a root, the val folders.
        labels: a CSV of file and label, which adds the neighbours' precision and the linear probe's accuracy. Or a
            folder of label maps that are named after their scans, which adds the precision for organs.
        quick: leave out the convolutional decoder.
        landscape: add the loss landscape and its roughness.
        subjects: the most subjects to read.
        patches: the most patches to use.
        options: how to read formats that do not describe themselves.
        device: `"cpu"`, `"cuda"` or `"cuda:N"`. By default CUDA when there is one.

    Returns:
        Each encoder's results, with intervals over subjects.
    """
    if isinstance(encoders, Encoder):
        encoders = {"encoder": encoders}
    elif not isinstance(encoders, Mapping):
        paths = as_paths(encoders)
        require(paths, "got no encoder: pass an encoder.safetensors")
        encoders = dict(zip(short_names(paths), paths, strict=True))
    loaded = {name: as_encoder(encoder) for name, encoder in encoders.items()}
    seen = {name: seen_by(encoder) for name, encoder in loaded.items()}
    notes = [_UNKNOWN.format(name) for name, people in seen.items() if not people.is_complete]
    for note in notes:
        logger.warning(note)
    bench = held_out_set(
        data, seen.values(), labels=labels, subjects=subjects, patches=patches, options=options, device=device
    )
    measured = {}
    for number, (name, encoder) in enumerate(loaded.items(), 1):
        logger.info("Measuring %s, %d of %d:", name, number, len(loaded))
        measured[name] = bench.measure(encoder, quick=quick, landscape=landscape)
    return Evaluation.of(bench, bench.references(quick=quick), measured, notes)
