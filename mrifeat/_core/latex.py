"""A table for a paper, in LaTeX with booktabs."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from mrifeat._core.outputs import Output
from mrifeat._core.paths import PathLike
from mrifeat._core.storage import write_text

LATEX_TABLE = Output("LaTeX table", (".tex",), maker="score")

_COMMANDS = {character: "\\" + character for character in "&%$#_{}"}
_COMMANDS |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
_COMMANDS |= {"<": "$<$", ">": "$>$", "±": r"$\pm$", "°": r"$^\circ$", "×": r"$\times$", "[": "{[}", "*": "{*}"}
_COMMANDS |= {"↑": r"$\uparrow$", "↓": r"$\downarrow$", "†": r"$^\dagger$"}


class Cell(NamedTuple):
    """A number, and its spread, which stands below it so that the table fits a page."""

    value: str
    below: str = ""
    is_best: bool = False


def _escaped(text: str) -> str:
    """Text as LaTeX prints it. What pdfLaTeX has no letter for, past Latin-1, is spelt as its code point."""
    letters = (
        letter if letter in _COMMANDS or (letter.isprintable() and letter <= "ÿ") else f"<U+{ord(letter):04X}>"
        for letter in " ".join(text.split())
    )
    return re.sub(r"(?<!\S)-(?=\d)", "$-$", "".join(letters).translate(str.maketrans(_COMMANDS)))


def _row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def write_latex(
    path: PathLike, caption: str, columns: Sequence[str], blocks: Mapping[str, Mapping[str, Sequence[Cell]]]
) -> None:
    """Write a floating table. `blocks` has named rows under each title, and the first needs no title."""
    lines = [r"\begin{table*}", r"\centering\footnotesize\setlength{\tabcolsep}{2.5pt}"]
    lines += [
        rf"\caption{{{_escaped(caption)}}}\smallskip",
        rf"\begin{{tabular}}{{l{'c' * (len(columns) - 1)}}}",
        r"\toprule",
    ]
    lines.append(_row(_escaped(heading).replace(" $", "$") for heading in columns))
    for title, rows in blocks.items():
        lines += [
            r"\midrule",
            *[_row([rf"\multicolumn{{{len(columns)}}}{{l}}{{\emph{{{_escaped(title)}}}}}"])] * bool(title),
        ]
        for name, cells in rows.items():
            values = (rf"\textbf{{{_escaped(cell.value)}}}" if cell.is_best else _escaped(cell.value) for cell in cells)
            lines.append(_row([_escaped(name), *values]))
            if any(cell.below for cell in cells):
                lines.append(_row(["", *(rf"{{\scriptsize {_escaped(cell.below)}}}" for cell in cells)]))
    LATEX_TABLE.check(path, overwrite=True)
    write_text(path, "\n".join([*lines, r"\bottomrule", r"\end{tabular}", r"\end{table*}", ""]))
