"""Tables that people read, and CSV files that they open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from mrifeat._core.outputs import Output
from mrifeat._core.paths import PathLike
from mrifeat._core.storage import checksum, write_text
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

    def __str__(self) -> str:
        """Aligned plain text, which is also a Markdown table. No cell is ever cut short."""
        lines = [[printable(" ".join(cell.split())) for cell in row] for row in (self.columns, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        body = ("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)
        return "\n".join([printable(self.title), "", *body, ""])


def _inert(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula; an apostrophe keeps it text."""
    if not isinstance(cell, str):
        return cell
    return "'" * cell.lstrip().startswith(("=", "+", "-", "@")) + printable(cell)


def csv_output(kind: str, headings: Iterable[str]) -> Output:
    """A command's table. It knows its own by the byte-order mark and by having no headings but these."""
    heading = "|".join(map(re.escape, headings))
    return Output(kind, (".csv",), re.compile(f"\ufeff(?:{heading})(?:,(?:{heading})){{2,}}\r\n".encode()).match)


def write_csv(path: PathLike, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a CSV atomically, with the byte-order mark that makes Excel read it as UTF-8."""
    Output("table").check(path, overwrite=True)
    buffer = io.StringIO()
    csv.writer(buffer).writerows([_inert(cell) for cell in row] for row in (columns, *rows))
    write_text(path, "\ufeff" + buffer.getvalue())


_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": "$<$", ">": "$>$", "±": r"$\pm$", "°": r"$^\circ$", "×": r"$\times$", "[": "{[}", "*": "{*}"}
)


def _latex(text: str) -> str:
    """Text as LaTeX prints it. What pdfLaTeX has no letter for, past Latin-1, is spelt as its code point."""
    printable = "".join(c if c.isprintable() and c <= "ÿ" else f"<U+{ord(c):04X}>" for c in " ".join(text.split()))
    return re.sub(r"(?<!\S)-(?=\d)", "$-$", printable.translate(_LATEX))


def _sealed(latex: str) -> str:
    return f"% mrifeat {checksum([latex]):08x}\n{latex}"


def _is_unedited(content: bytes) -> bool:
    text = content.decode(errors="replace")
    return text == _sealed(text.partition("\n")[2])


LATEX_TABLE = Output("LaTeX table", (".tex",), _is_unedited)


def to_latex(tables: Sequence[Table]) -> str:
    """Tables with the same columns as one booktabs `tabular`, each under its title. A cell's bracket goes below it."""
    columns = tables[0].columns

    def row(cells: Iterable[str]) -> str:
        return " & ".join(map(_latex, cells)) + r" \\"

    lines = [rf"\begin{{tabular}}{{l{'c' * (len(columns) - 1)}}}", r"\toprule", row(columns)]
    for table in tables:
        lines += [r"\midrule", rf"\multicolumn{{{len(columns)}}}{{l}}{{\emph{{{_latex(table.title)}}}}} \\"]
        for name, *cells in table.rows:
            values, _, remarks = zip(*(cell.partition(" (") for cell in cells), strict=True)
            lines.append(row([name, *values]))
            if any(remarks):
                lines.append(row(["", *(remark.removesuffix(")") for remark in remarks)]))
    return _sealed("\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""]))
