"""Reading a CSV of file and value, as people save it from a spreadsheet."""

import csv
import io
import logging
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from mrifeat._core.errors import InputError, require
from mrifeat._core.paths import PathLike, as_path
from mrifeat.scans.formats.readers import file_stem, known_as

logger = logging.getLogger(__name__)

_FILE_HEADINGS = {"file", "files", "filename", "path", "filepath", "scan"}


def _clean(cell: str) -> str:
    return " ".join(re.sub("[\0\u200b\ufeff]", "", unicodedata.normalize("NFC", cell)).split())


def _rows(path: Path, column: str) -> list[tuple[int, str, str]]:
    """The line number, file and value of each row below the header, wherever that is and whatever separates it."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as 'CSV UTF-8'") from error
    value_headings = {column, f"{column}s", f"{column}id"}
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        for header in reader:
            names = [re.sub("[^a-z]", "", cell.lower()) for cell in header]
            files = [index for index, name in enumerate(names) if name in _FILE_HEADINGS]
            values = [index for index, name in enumerate(names) if name in value_headings]
            if files and values:
                require(
                    len(files) == len(values) == 1, f"{path} has several file or {column} columns: keep one of each"
                )
                rows = []
                for row in reader:
                    # A note may span lines, but no file or value does, and no line of a note looks like a row.
                    later = [line for cell in row for line in cell.strip().splitlines()[1:]]
                    spanning = any("\n" in cell.strip() for index, cell in enumerate(row) if index in files + values)
                    require(
                        not spanning and not any(line.count(delimiter) >= max(files + values) for line in later),
                        f"{path}, line {reader.line_num - len(later)}: a quote is not closed, and swallows later rows",
                    )
                    cells = [_clean(cell) for cell in row] + [""] * len(header)
                    require(
                        not any(cells[len(header) :]),
                        f"{path}, line {reader.line_num}: more cells than headings; quote any that holds {delimiter!r}",
                    )
                    if row != header:
                        rows.append((reader.line_num, cells[files[0]], cells[values[0]]))
                return [row for row in rows if row[1] or row[2]]
    raise InputError(f"{path} has no header row: name two columns 'file' and '{column}'")


def endings(file: Path) -> set[tuple[str, ...]]:
    """Every ending of a file's path, with and without its suffix, as a row's name is compared with them."""
    found = set()
    for path in {file.absolute(), file.resolve(), known_as(file).absolute()}:
        for name in (path.name, file_stem(path)):
            parts = tuple(_clean(part).casefold() for part in (*path.parent.parts, name))
            found |= {parts[start:] for start in range(len(parts))}
    return found


def _index(files: Sequence[Path]) -> dict[tuple[str, ...], list[Path]]:
    index: dict[tuple[str, ...], list[Path]] = {}
    for file in files:
        for ending in endings(file):
            index.setdefault(ending, []).append(file)
    return index


def _parts(name: str) -> tuple[str, ...]:
    return PurePosixPath(name.replace("\\", "/").casefold()).parts


def _read(path: Path, column: str) -> list[tuple[int, str, str]]:
    require(path.is_file(), f"{path} does not exist: check the path")
    try:
        return _rows(path, column)
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV file ({error})") from error


def listed_files(path: PathLike, column: str) -> list[tuple[tuple[str, ...], str]]:
    """Each row's ending of a path and its value, whether or not such a file is at hand."""
    return [(_parts(name), value) for _, name, value in _read(as_path(path), column) if name and value]


def read_column(path: PathLike, column: str, files: Sequence[Path]) -> dict[Path, str]:
    """The value that a CSV's `column` gives to each of `files` that it lists.

    A row names a file by any ending of its path. Values that differ only in case are one value, in its first
    spelling. Rows that match no file are logged.
    """
    path = as_path(path)
    rows, index, unmatched = _read(path, column), _index(files), []
    spellings: dict[str, str] = {}
    values: dict[Path, str] = {}
    for line, name, value in rows:
        where = f"{path}, line {line}"
        matches = index.get(_parts(name), [])
        if not matches:
            unmatched.append(f"line {line} ({name or 'no file name'})")
            continue
        require(len(matches) == 1, f"{where}: {len(matches)} files are named {name}; add the folder to tell them apart")
        require(value, f"{where}: {name} has no {column}; fill it in or delete the row")
        value = spellings.setdefault(value.casefold(), value)
        earlier = values.setdefault(matches[0], value)
        require(earlier == value, f"{where}: {name} is {value!r} here and {earlier!r} above; keep one")
    require(values, f"no row of {path} matches a scan: {', '.join(unmatched[:5]) or 'it has no rows'}")
    if unmatched:
        logger.warning("Rows of %s that match no file: %s.", path, ", ".join(unmatched))
    return values
