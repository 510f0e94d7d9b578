import csv
from pathlib import Path

import pytest

from mrifeat._core.tables import write_csv
from mrifeat.scans.csv_files import read_column

FILES = [Path("/data/x/a.h5"), Path("/data/x/é.nii.gz"), Path("/data/x/c.h5"), Path("/data/y/c.h5")]


def read(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_column(tmp_path / "a.csv", "label", FILES)


@pytest.mark.parametrize(
    "text",
    [
        "file,label\na.h5,T1\né.nii.gz,T2\ny/c.h5,T1\n",
        "\ufeffFile;Label\r\na.h5;T1\r\né.nii.gz;T2\r\ny\\c.h5;T1\r\n;\r\n",
        "My labels, March\n\n,\n FILE , LABEL \n A.H5 , T1 \n\ne\u0301,T2\u00a0\n/data/y/c.h5,t1\0",
        'sep=\t\nlabel\tnote\tfile name\nT1\t"x\ty\nz"\ta.h5\nT2\t\t"é.nii.gz"\nT1\t\t./y/c.h5\nT1\t\ta.h5\n',
    ],
)
def test_spreadsheet_habits_give_the_clean_result(tmp_path, text):
    assert read(tmp_path, text) == {FILES[0]: "T1", FILES[1]: "T2", FILES[3]: "T1"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.h5,T1\n", "no header row"),
        ("file,label\nc.h5,T1\n", "line 2: 2 files are named c.h5"),
        ("file,label\na.h5,T1\na.h5,T2\n", "line 3.*'T2' here and 'T1' above"),
        ("file,label\na.h5,\n", "has no label"),
        ("file,label\na.h5,T1,post\n", "more cells"),
        ('file,label\na.h5,"T1\ny/c.h5,T2\n', "line 2: a quote is not closed"),
        ('file,label,note\na.h5,T1,"5 mm\ny/c.h5,T2,\n', "line 2: a quote is not closed"),
        ("file,label\nz.h5,T1\n", r"no row.*z\.h5"),
        ("file,label\na.h5,T1\n".encode("utf-16"), "CSV UTF-8"),
    ],
)
def test_what_is_unclear_is_named(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)


def test_rows_that_match_no_file_are_named(tmp_path, caplog):
    assert read(tmp_path, "file,label\na.h5,T1\nlost.h5,T2\n") == {FILES[0]: "T1"}
    assert "line 3 (lost.h5)" in caplog.text


def test_written_text_is_never_a_formula(tmp_path):
    write_csv(tmp_path / "a.csv", ["a", "b", "c"], [["=1+1", "\t@x", -1.5]])
    assert list(csv.reader((tmp_path / "a.csv").read_text("utf-8-sig").splitlines()))[1] == ["'=1+1", "'\t@x", "-1.5"]
