"""Tables that people read, and CSV files that they open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from mrifeat._core.outputs import Output
from mrifeat._core.paths import PathLike
from mrifeat._core.storage import write_text
from mrifeat._core.text import printable


class Table(NamedTuple):
    """Rows of formatted cells.

    Attributes:
        title: the line above it.
        columns: the headings.
        rows: a cell for each heading.
    """

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]

    def transposed(self) -> Table:
        """The same cells with rows and columns swapped.

        Returns:
            A table whose headings are this one's first column.
        """
        columns, *rows = zip(self.columns, *self.rows, strict=True)
        return Table(self.title, ["", *columns[1:]], rows)

    def __str__(self) -> str:
        """Aligned plain text, which is also a Markdown table. No cell is ever cut short."""
        lines = [[printable(" ".join(cell.split())) for cell in row] for row in (self.columns, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        body = ("| " + " | ".join(map(str.ljust, line, widths, strict=True)) + " |" for line in lines)
        return "\n".join([printable(self.title), "", *body, ""])


def _inert(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula; an apostrophe keeps it text."""
    if not isinstance(cell, str):
        return cell
    return "'" * cell.lstrip().startswith(("=", "+", "-", "@")) + printable(cell)


def write_csv(path: PathLike, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a CSV atomically, with the byte-order mark that makes Excel read it as UTF-8."""
    Output("table").check(path, overwrite=True)
    buffer = io.StringIO()
    csv.writer(buffer).writerows([_inert(cell) for cell in row] for row in (columns, *rows))
    write_text(path, "\ufeff" + buffer.getvalue())
