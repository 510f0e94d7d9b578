"""The results of `score`, and their tables."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from mrifeat._core.intervals import Estimate, holm
from mrifeat._core.paths import PathLike
from mrifeat._core.storage import write_text
from mrifeat._core.tables import LATEX_TABLE, Table, csv_output, to_latex, write_csv
from mrifeat.loss.metric import FeatureDistance
from mrifeat.scoring.judge import Judge, Volume, VolumeScore

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Each metric's heading and format.
METRICS = {
    "distance": ("distance", ".4f"),
    "nrmse": ("NRMSE", ".4f"),
    "psnr": ("PSNR", ".2f"),
    "ssim": ("SSIM", ".4f"),
    "hfen": ("HFEN", ".4f"),
    "phase_error": ("phase error (°)", ".2f"),
}


_VOLUME_COLUMNS, _SLICE_COLUMNS = ["set", "file", "subject"], ["slice", "spot", "spot_row", "spot_column", "factor"]
TABLE = csv_output("table of scores", [*_VOLUME_COLUMNS, *METRICS, *_SLICE_COLUMNS])


def _probability(value: float | None) -> str:
    return "" if value is None else " (p < 0.001)" if value < 0.001 else f" (p = {value:.3f})"


@dataclass(frozen=True)
class Scores:
    """What `score` found. Every average is a mean over subjects of each subject's mean over volumes.

    Attributes:
        sets: each set's results, in the order of `volumes`.
        volumes: where the images are.
        judge: what read and measured them.
    """

    sets: dict[str, list[VolumeScore]]
    volumes: list[Volume]
    judge: Judge

    @property
    def loss(self) -> FeatureDistance:
        """What measured the distances."""
        return self.judge.distance

    @property
    def metrics(self) -> list[str]:
        """The metrics that every volume has."""
        return [name for name in METRICS if all(name in v.metrics for own in self.sets.values() for v in own)]

    def estimates(self, name: str) -> dict[str, Estimate]:
        """A set's metrics over subjects.

        Args:
            name: one of `sets`.

        Returns:
            Each metric's mean, standard deviation and interval.
        """
        subjects = [volume.subject for volume in self.sets[name]]
        return {
            metric: Estimate.over(subjects, (v.metrics[metric] for v in self.sets[name])) for metric in self.metrics
        }

    def overall(self, name: str) -> dict[str, float]:
        """A set's means.

        Args:
            name: one of `sets`.

        Returns:
            Each metric's mean over subjects.
        """
        return {metric: estimate.mean for metric, estimate in self.estimates(name).items()}

    def paired(self) -> dict[str, dict[str, Estimate]]:
        """Each later set minus the first.

        Returns:
            Differences by set and metric, with paired 95% intervals over subjects.
        """
        first, *others = self.sets
        base = self.estimates(first)
        return {name: {metric: own - base[metric] for metric, own in self.estimates(name).items()} for name in others}

    def p_values(self) -> dict[str, dict[str, float | None]]:
        """Test each of the `paired` differences.

        Returns:
            The paired t-test's two-sided p by set and metric, with Holm's correction over all of them. One subject
            gives None.
        """
        paired = self.paired()
        raw = {(name, metric): own.p_value for name in paired for metric, own in paired[name].items()}
        corrected = holm({key: value for key, value in raw.items() if value is not None})
        return {name: {metric: corrected.get((name, metric)) for metric in paired[name]} for name in paired}

    def _cells(self, values: Mapping[str, float]) -> list[str]:
        return [format(values[metric], METRICS[metric][1]) for metric in self.metrics]

    def _summaries(self) -> list[Table]:
        headings = [METRICS[metric][0] for metric in self.metrics]
        first, *_ = self.sets
        count = len({volume.subject for volume in self.sets[first]})
        rows = [
            [name, *(own.with_deviation(METRICS[metric][1]) for metric, own in self.estimates(name).items())]
            for name in self.sets
        ]
        title = f"Mean ± SD over {count} subject(s), of {len(self.volumes)} volume(s)"
        tables = [Table(title, ["set", *headings], rows)]
        p_values = self.p_values()
        rows = [
            [
                name,
                *(f"{own:+{METRICS[metric][1]}}{_probability(p_values[name][metric])}" for metric, own in row.items()),
            ]
            for name, row in self.paired().items()
        ]
        title = f"Difference from {first}, with paired 95% intervals over subjects and Holm-corrected t-tests"
        return [*tables, Table(title, ["set", *headings], rows)] if rows else tables

    def tables(self) -> list[Table]:
        """Each volume's metrics and worst spots, the means, and the paired differences if there are several sets.

        Returns:
            The tables. `str` of each is aligned text.
        """
        every = [(name, volume) for name, own in self.sets.items() for volume in own]
        scaled = self.judge.match_scale
        columns = ["set", "file", *(METRICS[metric][0] for metric in self.metrics), *["factor"] * scaled]
        volumes = [
            [name, v.prediction.name, *self._cells(v.metrics), *[f"{v.factor or 1:.4g}"] * scaled] for name, v in every
        ]
        spots = [
            [name, v.prediction.name, *map(str, spot[:3]), f"{spot.score:.1f}"] for name, v in every for spot in v.spots
        ]
        title = "Worst spots, where structure may be lost or invented, in multiples of the usual error"
        spots_table = Table(title, ["set", "file", "slice", "row", "column", "score"], spots)
        return [Table("Volumes", columns, volumes), spots_table, *self._summaries()]

    def record(self) -> dict[str, Any]:
        """Everything but the slices, for JSON.

        Returns:
            What `--json` prints.
        """

        def described(v: VolumeScore) -> dict[str, Any]:
            spots = [spot._asdict() for spot in v.spots]
            return {"file": str(v.prediction), "subject": v.subject, **v.metrics, "factor": v.factor, "spots": spots}

        sets = {
            name: {
                "overall": self.overall(name),
                "sd": {metric: own.deviation for metric, own in self.estimates(name).items()},
                "volumes": list(map(described, volumes)),
            }
            for name, volumes in self.sets.items()
        }
        record = {"loss": repr(self.loss), "notes": self.judge.notes, "sets": sets}
        return record | {"paired": self.paired(), "p_values": self.p_values()}

    def write_csv(self, path: PathLike) -> None:
        """Write a row for each volume, whose `slice` is `all`, and below it a row for each of its slices.

        Args:
            path: the file to write. It names files and subjects.
        """
        rows = []
        for name, volumes in self.sets.items():
            for v in volumes:
                worst = max(v.peaks, key=lambda spot: spot.score)
                for index, values, spot in [
                    ("all", v.metrics, worst),
                    *zip(range(len(v.peaks)), v.slices, v.peaks, strict=True),
                ]:
                    cells = [values[metric] for metric in self.metrics]
                    rows.append([name, v.prediction.name, v.subject, *cells, index, spot.score, *spot[1:3], v.factor])
        write_csv(path, [*_VOLUME_COLUMNS, *self.metrics, *_SLICE_COLUMNS], rows)

    def write_latex(self, path: PathLike) -> None:
        """Write the means and the paired differences as a table for `\\input`, which needs the booktabs package.

        Args:
            path: the file to write.
        """
        LATEX_TABLE.check(path, overwrite=True)
        write_text(path, to_latex(self._summaries()))

    def figure(
        self,
        *,
        volume: str | int | None = None,
        slice: int | None = None,
        zoom: tuple[int, int, int] | None = None,
        names: bool = False,
    ) -> "Figure":
        """Draw one slice of every set beside its target, with a zoom, the error and the spots.

        Args:
            volume: a file's name, or an index into `volumes`. By default the one with the worst spot.
            slice: by default the one with that volume's worst spot.
            zoom: the row and column of its centre, and its side. By default about that slice's worst spot.
            names: show the file's name, which may identify a patient.

        Returns:
            A matplotlib figure.
        """
        from mrifeat.scoring.figure import scores_figure  # matplotlib is slow to import

        return scores_figure(self, volume=volume, slice=slice, zoom=zoom, names=names)
