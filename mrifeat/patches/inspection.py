"""Showing what reading makes of each file."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from mrifeat._core.errors import InputError, require
from mrifeat._core.kinds import is_safetensors
from mrifeat._core.paths import Paths, as_paths, short_names
from mrifeat._core.tables import Table
from mrifeat.patches.patchset import PatchSet, short_subject
from mrifeat.patches.selection import Cut, cut_file
from mrifeat.scans.discovery import find_scans
from mrifeat.scans.options import ReadOptions

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DRAWN = 8


@dataclass(frozen=True)
class FileReport:
    """What reading makes of one file.

    Attributes:
        file: its path.
        subject: its patient id, or else its path.
        acquisition: the protocol's name.
        shape: slices, height and width.
        coils: how many it holds.
        pixel_size: in millimetres.
        notes: what a user should know of how it is read.
        skipped: why it cannot be used.
    """

    file: str
    subject: str | None = None
    acquisition: str | None = None
    shape: tuple[int, ...] | None = None
    coils: int | None = None
    pixel_size: tuple[float, float] | None = None
    notes: tuple[str, ...] = ()
    skipped: str | None = None


@dataclass(frozen=True)
class Inspection:
    """What `inspect_scans` found.

    Attributes:
        files: every file's report.
        examples: one slice with its patches from each of the first eight usable files.
    """

    files: list[FileReport]
    examples: PatchSet | None

    def figure(self, *, names: bool = False) -> "Figure":
        """Draw the magnitude, the phase and the patches of each of the `examples`.

        Args:
            names: title each with its file's name, which may identify a patient, and not its row in `table`.

        Returns:
            A matplotlib figure.
        """
        from mrifeat.patches.figure import patches_figure  # matplotlib is slow to import

        if self.examples is None:
            raise InputError("there is no usable scan to draw")
        rows = {Path(file.file).absolute(): number for number, file in enumerate(self.files, 1)}
        files = [Path(origin.file).absolute() for origin in self.examples.origins]
        return patches_figure(self.examples, [file.name[-40:] if names else f"file {rows[file]}" for file in files])

    def table(self) -> Table:
        """A row for each file.

        Returns:
            The table. `str` of it is aligned text.
        """
        rows = [
            [
                name,
                short_subject(file.subject or ""),
                file.acquisition or "",
                "×".join(map(str, file.shape or ())),
                str(file.coils or ""),
                "×".join(f"{size:.2f}" for size in file.pixel_size or ()),
                f"skipped: {file.skipped}" if file.skipped else "; ".join(file.notes),
            ]
            for name, file in zip(short_names([Path(file.file) for file in self.files]), self.files, strict=True)
        ]
        usable = [file for file in self.files if not file.skipped]
        subjects = {file.subject for file in usable}
        title = f"{len(usable)} usable file(s) of {len(subjects)} subject(s), {len(rows) - len(usable)} skipped"
        columns = ["", "file", "subject", "acquisition", "shape", "coils", "pixel (mm)", "remarks"]
        return Table(title, columns, [[str(number), *row] for number, row in enumerate(rows, 1)])


def _inspect_saved(patches: PatchSet) -> Inspection:
    slices: dict[str, list[int]] = {}
    for index, origin in enumerate(patches.origins):
        slices.setdefault(origin.file, []).append(index)
    files = []
    for file, numbers in slices.items():
        origin, shape = patches.origins[numbers[0]], (len(numbers), *patches.shapes[numbers[0]].tolist())
        files.append(FileReport(file, origin.subject, origin.acquisition, shape, notes=("in a patch set",)))
    middles = patches.positions.new_tensor([numbers[len(numbers) // 2] for numbers in slices.values()][:_DRAWN])
    return Inspection(files, patches.select((patches.positions[:, :1] == middles).any(1)))


def inspect_scans(
    paths: Paths, *, anatomy: str | None = None, slices: int = 1, options: ReadOptions | None = None
) -> Inspection:
    """Read each file's header and its central `slices`, which is where a fault in the data would show.

    Args:
        paths: scans, folders, or one patch set.
        anatomy: mark files that are plainly another anatomy.
        slices: how many of each file to read.
        options: how to read formats that do not describe themselves.

    Returns:
        A report for each file.
    """
    paths = as_paths(paths)
    require(slices >= 1, f"got slices = {slices}: it must be at least 1")
    if len(paths) == 1 and is_safetensors(paths[0]):
        return _inspect_saved(PatchSet.load(paths[0]))
    found = find_scans(paths, anatomy=anatomy, options=options)
    reports = [FileReport(str(error.path), skipped=error.reason) for error in found.skipped + found.other_anatomy]
    examples: list[PatchSet] = []
    for number, file in enumerate(found.files):
        result = cut_file(file, file.central(slices), 10, (0, number, 0))
        notes, skipped = (result.notes, None) if isinstance(result, Cut) else ((), result.reason)
        described = file.subject, file.acquisition, (file.n_slices, *file.image_shape), file.n_coils
        reports.append(FileReport(str(file.path), *described, file.source.pixel_size, notes, skipped))
        if isinstance(result, Cut) and len(examples) < _DRAWN:
            patches = result.patches
            examples.append(patches.select(patches.positions[:, 0] == len(patches.origins) // 2))
    return Inspection(sorted(reports, key=lambda report: report.file), PatchSet.join(examples) if examples else None)
