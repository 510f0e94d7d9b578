"""The results of `score`, and their tables."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from mrifeat._core.intervals import Estimate, holm
from mrifeat._core.latex import Cell, write_latex
from mrifeat._core.outputs import Output
from mrifeat._core.paths import PathLike
from mrifeat._core.tables import Table, write_csv
from mrifeat.loss.metric import FeatureDistance
from mrifeat.scoring.judge import Judge, Volume, VolumeScore

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Metric(NamedTuple):
    """How a metric is printed, and which way is better: 1 for up and −1 for down."""

    heading: str
    decimals: int
    better: int


METRICS = {
    "distance": Metric("distance", 4, -1),
    "nrmse": Metric("NRMSE", 4, -1),
    "psnr": Metric("PSNR (dB)", 2, 1),
    "ssim": Metric("SSIM", 4, 1),
    "hfen": Metric("HFEN", 4, -1),
    "haarpsi": Metric("HaarPSI", 4, 1),
    "vif": Metric("VIF", 4, 1),
    "phase_error": Metric("phase error (°)", 2, -1),
}
TABLE = Output("table of scores", (".csv",), maker="score")
_SLICE_COLUMNS = ["slice", "spot", "spot_row", "spot_column", "factor", "offset", "spot_extra", "flagged_spots"]
_SPOTS_SHOWN = 8
_SIGNIFICANT = 0.05


def _probability(value: float | None) -> str:
    return "" if value is None else " (p < 0.001)" if value < 0.001 else f" (p = {value:.3f})"


def _digits(metric: str, spreads: Iterable[float | None]) -> str:
    """A format that gives the least of these spreads two significant digits."""
    least = min((spread for spread in spreads if spread), default=None)
    decimals = METRICS[metric].decimals
    return f".{decimals if least is None else min(max(1 - math.floor(math.log10(least)), 1), decimals)}f"


@dataclass(frozen=True)
class Scores:
    """What `score` found. Every average is a mean over subjects of each subject's mean over volumes.

    Attributes:
        sets: each set's results, in the order of `volumes`. The baseline is the first.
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
        return [name for name in METRICS if all(name in v.metrics for results in self.sets.values() for v in results)]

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
        return {
            name: {metric: estimate - base[metric] for metric, estimate in self.estimates(name).items()}
            for name in others
        }

    def p_values(self) -> dict[str, dict[str, float | None]]:
        """Test each of the `paired` differences.

        Returns:
            The paired t-test's two-sided p by set and metric, with Holm's correction over all of them. One subject
            gives None.
        """
        paired = self.paired()
        raw = {(name, metric): difference.p_value for name in paired for metric, difference in paired[name].items()}
        corrected = holm({key: value for key, value in raw.items() if value is not None})
        return {name: {metric: corrected.get((name, metric)) for metric in paired[name]} for name in paired}

    def _headings(self) -> list[str]:
        return [f"{METRICS[metric].heading} {'↑' if METRICS[metric].better > 0 else '↓'}" for metric in self.metrics]

    def _means(self) -> dict[str, list[Cell]]:
        """Each set's means and standard deviations, with the best of several marked."""
        estimates, rows = {name: self.estimates(name) for name in self.sets}, dict[str, list[Cell]]()
        for metric in self.metrics:
            column = {name: row[metric] for name, row in estimates.items()}
            spec = _digits(metric, (estimate.deviation for estimate in column.values()))
            best = max((estimate.mean for estimate in column.values()), key=lambda mean: METRICS[metric].better * mean)
            for name, estimate in column.items():
                mean, _, deviation = estimate.with_deviation(spec).partition(" ")
                rows.setdefault(name, []).append(Cell(mean, deviation, len(column) > 1 and mean == format(best, spec)))
        return rows

    def _differences(self) -> dict[str, list[tuple[str, float | None]]]:
        """Each later set's differences with their intervals, and their p."""
        paired, p_values, rows = self.paired(), self.p_values(), dict[str, list[tuple[str, float | None]]]()
        for metric in self.metrics:
            column = [row[metric] for row in paired.values()]
            spec = _digits(metric, (cell.high - cell.mean for cell in column if cell.high is not None))
            for name, differences in paired.items():
                rows.setdefault(name, []).append((f"{differences[metric]:+{spec}}", p_values[name][metric]))
        return rows

    def caption(self) -> str:
        """What a reader must know of the figures.

        Returns:
            Sentences on the subjects, the mask, the range, and any fitted scale.
        """
        results = [volume for scored in self.sets.values() for volume in scored]
        mask, stated = self.volumes[0].mask, self.judge.data_range
        region = "over the whole image" if mask is None else "in the body" if isinstance(mask, str) else "in the mask"
        low = "minimum" if any(volume.data_range[0] for volume in results) else ""
        own_range = f"from {f'its {low}' if low else 0} to its maximum{'' if mask is None else ' there'}"
        span = f"The range is {stated.low:g} to {stated.high:g}" if stated else f"Each target's range is {own_range}"
        offset = " and, where needed, an offset" if any(volume.offset is not None for volume in results) else ""
        fit = f"Each volume was fitted to its target by a factor{offset}" if self.judge.match_scale else None
        counts = {"subject": len({volume.subject for volume in results}), "volume": len(self.volumes)}
        subjects, volumes = (f"{count} {noun}{'s' * (count != 1)}" for noun, count in counts.items())
        return f"Mean ± SD over {subjects} ({volumes}), {region}. {span}. {fit or 'No scale was fitted'}."

    def _summaries(self) -> list[Table]:
        columns, first = ["set", *self._headings()], next(iter(self.sets))
        means = [[name, *(f"{cell.value} {cell.below}" for cell in row)] for name, row in self._means().items()]
        differences = [
            [name, *(text + _probability(p) for text, p in row)] for name, row in self._differences().items()
        ]
        title = f"Difference from {first}, with paired 95% intervals over subjects and Holm-corrected t-tests"
        return [Table(self.caption(), columns, means), *[Table(title, columns, differences)] * bool(differences)]

    def _spots(self) -> Table:
        found = [
            (spot, name, v) for name, results in self.sets.items() for v in results for spot in v.spots if spot.flagged
        ]
        rows = [
            [name, volume.prediction.name, *map(str, spot[:3]), f"{spot.score:.1f}", spot.extra]
            for spot, name, volume in sorted(found, key=lambda row: -row[0].score)
        ]
        title = f"{len(rows)} spot(s) stand out from their method's usual error: structure may be lost or invented"
        return Table(title, ["set", "file", "slice", "row", "column", "score", "extra signal in"], rows)

    def tables(self) -> list[Table]:
        """Each volume's metrics, every flagged spot, the means, and the paired differences if there are several sets.

        Returns:
            The tables. `str` of each is aligned text.
        """
        scaled = self.judge.match_scale
        rows = [
            [name, v.prediction.name, *(f"{v.metrics[key]:.{METRICS[key].decimals}f}" for key in self.metrics)]
            + [f"{v.factor or 1:.4g}"] * scaled
            for name, results in self.sets.items()
            for v in results
        ]
        volumes = Table("Volumes", ["set", "file", *self._headings(), *["factor"] * scaled], rows)
        return [volumes, self._spots(), *self._summaries()]

    def summary(self) -> str:
        """What the command prints, which fits on a screen.

        Returns:
            The means and the differences with a column for each set, and the worst flagged spots.
        """
        tables, spots = [table.transposed() for table in self._summaries()], self._spots()
        more = f"The worst {_SPOTS_SHOWN} are shown; --json lists all.\n" if len(spots.rows) > _SPOTS_SHOWN else ""
        listed = f"{spots._replace(rows=spots.rows[:_SPOTS_SHOWN])}{more}" if spots.rows else "No spot stands out."
        return "\n".join([*map(str, tables), listed])

    def record(self) -> dict[str, Any]:
        """Everything but the slices, for JSON.

        Returns:
            What `--json` prints.
        """

        def described(v: VolumeScore) -> dict[str, Any]:
            spots = [spot._asdict() for spot in v.spots]
            fit = {"factor": v.factor, "offset": v.offset, "data_range": v.data_range}
            return {"file": str(v.prediction), "subject": v.subject, **v.metrics, **fit, "spots": spots}

        sets = {
            name: {
                "overall": self.overall(name),
                "sd": {metric: estimate.deviation for metric, estimate in self.estimates(name).items()},
                "volumes": list(map(described, volumes)),
            }
            for name, volumes in self.sets.items()
        }
        record = {"loss": repr(self.loss), "caption": self.caption(), "notes": self.judge.notes, "sets": sets}
        return record | {"paired": self.paired(), "p_values": self.p_values()}

    def write_csv(self, path: PathLike) -> None:
        """Write a row for each volume, whose `slice` is `all`, and below it a row for each of its slices.

        Args:
            path: the file to write. It names files and subjects.
        """
        rows = []
        for name, volumes in self.sets.items():
            for v in volumes:
                counts = [sum(spot.flagged for spot in peaks) for peaks in v.candidates]
                whole = "all", v.metrics, max(v.peaks, key=lambda spot: spot.score), sum(counts)
                for index, values, spot, count in [
                    whole,
                    *zip(range(len(counts)), v.slices, v.peaks, counts, strict=True),
                ]:
                    cells = [values[metric] for metric in self.metrics]
                    of_slice = [index, spot.score, spot.row, spot.column, v.factor, v.offset, spot.extra, count]
                    rows.append([name, v.prediction.name, v.subject, *cells, *of_slice])
        write_csv(path, ["set", "file", "subject", *self.metrics, *_SLICE_COLUMNS], rows)

    def write_latex(self, path: PathLike) -> None:
        """Write the means and the paired differences as a captioned `table` for `\\input`. It needs booktabs.

        Args:
            path: the file to write.
        """
        blocks, caption = {"": self._means()}, self.caption()
        if differences := self._differences():
            blocks[f"Difference from {next(iter(self.sets))}"] = {
                name: [
                    Cell(text.split()[0] + "†" * (p is not None and p < _SIGNIFICANT), text.partition(" ")[2])
                    for text, p in row
                ]
                for name, row in differences.items()
            }
            caption += " The best is in bold. Differences are paired, ± half their 95% interval; † marks p < 0.05 "
            caption += "(t-test, Holm-corrected)."
        write_latex(path, caption, ["Method", *self._headings()], blocks)

    def figure(
        self,
        *,
        volume: str | int | None = None,
        slice: int | None = None,
        zoom: tuple[int, int, int] | None = None,
        names: bool = False,
        diagnostic: bool = False,
    ) -> "Figure":
        """Draw one slice of every set beside its target, with a zoom and the error, at a journal's width.

        Args:
            volume: a file's name, or an index into `volumes`. By default the one with the worst spot.
            slice: by default the one with that volume's worst spot.
            zoom: the row and column of its centre, and its side. By default about that slice's worst spot.
            names: show the file's name, which may identify a patient.
            diagnostic: a larger figure, with the map of spots too.

        Returns:
            A matplotlib figure.
        """
        from mrifeat.scoring.figure import scores_figure  # matplotlib is slow to import

        return scores_figure(
            self.sets,
            self.volumes,
            self.judge,
            volume=volume,
            slice=slice,
            zoom=zoom,
            names=names,
            diagnostic=diagnostic,
        )
