"""Evaluating encoders, and the tables of their results."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mrifeat._core.devices import DeviceLike, choose_device
from mrifeat._core.errors import require
from mrifeat._core.limits import check_limits
from mrifeat._core.paths import PathLike, as_paths, short_names
from mrifeat._core.tables import Table
from mrifeat.encoder.history import Seen
from mrifeat.encoder.model import Encoder, as_encoder, seen_by
from mrifeat.evaluation.bench import Bench, Measured
from mrifeat.patches.selection import Data, Selection, collect_patches
from mrifeat.scans.identity import linked_marks
from mrifeat.scans.options import ReadOptions

if TYPE_CHECKING:
    from matplotlib.figure import Figure

logger = logging.getLogger(__name__)

_PER_SLICE = 100
_UNKNOWN = (
    "Whom {} was adapted on is not known, since its run.json (or its anchor's) is missing: they may be among these."
)
_TABLES = {
    "Decoding error and energies (lower is better)": {
        "decoder_nrmse": "decoder NRMSE",
        "ridge_nrmse": "ridge NRMSE",
        "e0": "E0",
        "e1": "E1",
        "e2": "E2",
        "roughness": "roughness",
    },
    "Recall in the top 5 (higher is better)": {
        f"recall_{name.replace(' ', '_')}": name for name in ("phase", "gain", "smooth phase", "shift", "noise", "all")
    },
    "Neighbours from other subjects (higher is better)": {
        "neighbour_ssim": "SSIM",
        "neighbour_acquisition": "same acquisition",
    },
}
_LOSS_TITLE = "As a loss: the response to each damage over that to grain (higher is better)"
_LOSS_HEADINGS = {
    "dense_detail": "lost detail",
    "dense_aliasing": "aliasing",
    "patch_detail": "patch mode: lost detail",
    "patch_aliasing": "patch mode: aliasing",
}
_REFERENCES = {
    "mean_patch": "mean patch",
    "pca": "PCA-128 of the pixels",
    "decoder_on_pca": "decoder on PCA features (should be near PCA)",
    "decoder_on_shuffled": "decoder on shuffled features (should not beat the mean patch)",
}


@dataclass(frozen=True)
class Evaluation:
    """Each encoder's results, and the references, on one bench.

    Attributes:
        bench: the held-out patches.
        references: what PCA and the mean patch reach on them.
        encoders: each one's results, by name.
        notes: warnings, such as that an encoder may have seen these subjects.
    """

    bench: Bench
    references: Measured
    encoders: dict[str, Measured]
    notes: Sequence[str] = ()

    def landscapes(self, *, names: bool = False) -> "Figure":
        """Draw each encoder's loss landscape, if those were measured.

        Args:
            names: title each with its name, which may be a path, and not its number.

        Returns:
            A matplotlib figure.
        """
        from mrifeat.evaluation.figures import landscapes_figure  # matplotlib is slow to import

        return landscapes_figure(self, names=names)

    def tables(self) -> list[Table]:
        """The results, with 95% intervals over subjects.

        Returns:
            The tables. `str` of each is aligned text.
        """
        tables = []
        for title, headings in _TABLES.items():
            keys = [key for key in headings if all(key in measured.metrics for measured in self.encoders.values())]
            rows = [[name, *(f"{own.metrics[key]:.3f}" for key in keys)] for name, own in self.encoders.items()]
            tables.append(Table(title, ["encoder", *(headings[key] for key in keys)], rows))
        found = self.references.metrics
        rows = [[name, f"{found[key]:.3f}"] for key, name in _REFERENCES.items() if key in found]
        return [self._loss_table(), tables[0], Table("References", ["", "NRMSE"], rows), *tables[1:]]

    def _loss_table(self) -> Table:
        rows = [
            [name, *(f"{own.metrics[key]:.2f}" if key in own.metrics else "" for key in _LOSS_HEADINGS)]
            for name, own in [("no encoder", self.references), *self.encoders.items()]
        ]
        return Table(_LOSS_TITLE, ["encoder", *_LOSS_HEADINGS.values()], rows)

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
        }


def held_out_bench(
    data: Data,
    seen: Collection[Seen],
    *,
    anatomy: str | None = None,
    subjects: int = 50,
    patches: int = 8000,
    options: ReadOptions | None = None,
    device: DeviceLike = None,
) -> Bench:
    """A bench of `data` (under a root, its `val` folders) without the subjects that were `seen`."""
    device = choose_device(device)
    require(subjects >= 2 and patches >= 4, f"got {subjects} subjects and {patches} patches: too few to evaluate")
    check_limits({"patches": patches})
    marks = {mark for own in seen for mark in own.marks}
    exclude = marks | linked_marks(options, marks, {Path(file) for own in seen for file in own.files})
    selection = Selection(
        subjects=subjects,
        patches_per_slice=max(_PER_SLICE, patches // (10 * subjects)),
        split="val",
        anatomy=anatomy,
        exclude=exclude,
        options=options or ReadOptions(),
    )
    found, account = collect_patches(data, selection, quiet=True)
    account.log()
    bench = Bench(found, n_patches=patches, device=device)
    logger.info("Evaluating on %d patches of %d subjects.", len(bench.patches), len(bench.patches.subjects))
    return bench


def evaluate(
    encoders: Encoder | PathLike | Sequence[PathLike] | Mapping[str, Encoder | PathLike],
    data: Data,
    *,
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
    notes = [_UNKNOWN.format(name) for name, own in seen.items() if not own.is_complete]
    for note in notes:
        logger.warning(note)
    bench = held_out_bench(data, seen.values(), subjects=subjects, patches=patches, options=options, device=device)
    measured = {name: bench.measure(encoder, quick=quick, landscape=landscape) for name, encoder in loaded.items()}
    return Evaluation(bench, bench.references(quick=quick), measured, notes)
