"""The results of `audit`, and their tables."""

from collections.abc import Mapping
from dataclasses import asdict, astuple, dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch import Tensor, nn

from mrifeat._core.outputs import Output
from mrifeat._core.paths import PathLike, short_names
from mrifeat._core.tables import Table, write_csv
from mrifeat.auditing.distance import Separation
from mrifeat.auditing.matching import Kind
from mrifeat.auditing.reading import Entry, textured
from mrifeat.auditing.texture import Describer
from mrifeat.auditing.unusual import Norm

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TABLE = Output("table of findings", (".csv",), maker="audit")
_SHOWN, _DRAWN = 20, 5
_MAP_WINDOW = 6  # features along a side


@dataclass(frozen=True)
class Finding:
    """What an audit says of one scan.

    Attributes:
        file: its path, or its folder if it is a series.
        subject: its patient id, or else its path.
        unusual: how far its texture is from the reference's, where a typical good scan has 1.
        flagged: that is beyond what a new good subject would reach. It says nothing of disease.
        nearest: the likest scan of the reference.
        correlation: of their likest slices' detail, once aligned.
        match: whether that makes it a copy, or likely the same person.
        slice: its own slice in that pair.
        nearest_slice: the other's.
    """

    file: Path
    subject: str
    unusual: float
    flagged: bool
    nearest: Path
    correlation: float
    match: Kind | None
    slice: int
    nearest_slice: int


@dataclass(frozen=True, kw_only=True)
class Audit:
    """What `audit` found.

    Attributes:
        scans: a finding for each, the most unusual first.
        limit: the `unusual` above which a scan is flagged.
        separation: between the set and its reference or, with none, between two halves of its subjects. It is None
            where they are too few.
        has_reference: whether one was given.
        skipped: why each file that was left out was.
    """

    scans: list[Finding]
    limit: float
    separation: Separation | None
    has_reference: bool
    skipped: dict[str, str]
    _entries: Mapping[Finding, tuple[Entry, Entry]] = field(repr=False)
    _describe: Describer = field(repr=False)
    _norm: Norm = field(repr=False)

    @property
    def distance(self) -> float | None:
        """That of `separation`."""
        return self.separation.distance if self.separation else None

    def where(self, finding: Finding) -> tuple[Tensor, Tensor]:
        """Show what makes a scan unusual. It is read again.

        Args:
            finding: one of `scans`.

        Returns:
            Its most unusual slice, as an upright magnitude `(H, W)`, and how far each place lies in the direction in
            which the scan as a whole departs from the reference, in deviations.
        """
        entry = self._entries[finding][0]
        images = entry.read(textured(entry.slices))
        direction = nn.functional.normalize(self._norm.whitened(self._describe(images).mean), dim=0)
        maps = [self._norm.whitened(self._describe.windows(image, _MAP_WINDOW)) @ direction for image in images]
        worst = max(range(len(maps)), key=lambda index: float(maps[index].mean()))
        return images[worst], nn.functional.interpolate(maps[worst][None, None], images.shape[1:], mode="bilinear")[
            0, 0
        ]

    def pair(self, finding: Finding) -> tuple[Tensor, Tensor]:
        """Read a scan's slice and its nearest's again.

        Args:
            finding: one of `scans`.

        Returns:
            Two upright magnitudes.
        """
        entry, nearest = self._entries[finding]
        return entry.read([finding.slice])[0], nearest.read([finding.nearest_slice])[0]

    def table(self, *, most: int | None = None) -> Table:
        """A row for each scan, the most unusual first.

        Args:
            most: keep only so many, those that are flagged or matched first.

        Returns:
            The table. `str` of it is aligned text.
        """
        files = list(dict.fromkeys(path.absolute() for scan in self.scans for path in (scan.file, scan.nearest)))
        names = dict(zip(files, short_names(files), strict=True))
        kept = set(sorted(self.scans, key=lambda scan: (not scan.match, not scan.flagged))[:most])
        rows = [
            [
                *(str(rank), names[scan.file.absolute()], f"{scan.unusual:.2f}", "yes" * scan.flagged),
                *(names[scan.nearest.absolute()], f"{scan.correlation:.2f}", scan.match or ""),
            ]
            for rank, scan in enumerate(self.scans, 1)
            if scan in kept
        ]
        kinds = [scan.match for scan in self.scans]
        title = (
            f"{sum(scan.flagged for scan in self.scans)} of {len(self.scans)} scan(s) are unlike the reference "
            f"(above {self.limit:.2f}); {kinds.count('copy')} copied, {kinds.count('same subject')} likely rescanned"
        )
        return Table(title, ["", "file", "unusual", "flagged", "nearest", "correlation", "match"], rows)

    def summary(self) -> str:
        """What the command prints.

        Returns:
            The table, cut to a screen, and the distance.
        """
        lines = [str(self.table(most=_SHOWN)), *["--csv lists every scan."] * (len(self.scans) > _SHOWN)]
        if between := self.separation:
            sides = "from the reference" if self.has_reference else "between two halves"
            lines.append(
                f"Distance {sides}: {between.distance:.3f} "
                f"(95% interval {between.interval[0]:.3f} to {between.interval[1]:.3f}; real against real stays "
                f"under {between.floor:.3f}). Precision {between.precision:.2f}, recall {between.recall:.2f}."
            )
        return "\n".join(lines)

    def record(self) -> dict[str, Any]:
        """For JSON.

        Returns:
            What `--json` prints.
        """
        between = (
            asdict(self.separation) if self.separation else dict.fromkeys(column.name for column in fields(Separation))
        )
        return between | {"limit": self.limit, "scans": list(map(asdict, self.scans)), "skipped": self.skipped}

    def write_csv(self, path: PathLike) -> None:
        """Write a row for each scan.

        Args:
            path: the file to write. It names files and subjects.
        """
        rows = ([str(cell) if isinstance(cell, Path) else cell for cell in astuple(scan)] for scan in self.scans)
        write_csv(path, [column.name for column in fields(Finding)], rows)

    def figure(self, *, names: bool = False) -> "Figure":
        """Draw the most unusual scans with their maps, and the closest matches above their nearest.

        Args:
            names: show files' names, which may identify patients, and not their rows in `table`.

        Returns:
            A matplotlib figure.
        """
        from mrifeat.auditing.figure import audit_figure  # matplotlib is slow to import

        titles = {scan: scan.file.name[-14:] if names else f"scan {n}" for n, scan in enumerate(self.scans, 1)}
        unusual, closest = [], []
        for scan in self.scans[:_DRAWN]:
            (image, heat), verdict = self.where(scan), "unlike the reference" if scan.flagged else "not flagged"
            unusual.append((f"{titles[scan]}: {scan.unusual:.1f}", image, verdict, heat))
        for scan in sorted(self.scans, key=lambda scan: -scan.correlation)[:_DRAWN]:
            image, nearest = self.pair(scan)
            closest.append((titles[scan], image, f"{scan.match or 'no match'}, {scan.correlation:.2f}", nearest))
        return audit_figure(unusual, closest)
