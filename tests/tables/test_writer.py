import csv
import os
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from jaxminimax import tables

AWKWARD = [
    "=1+1",
    "+49",
    "-5",
    "@ann",
    "'=x",
    "'tis",
    "007",
    "NA",
    "a,b",
    "c;=d",
    'say "hi"',
    "x\ny",
    "né",
    "#N/A",
]
SUFFIXES = [".csv", ".tsv", ".csv.gz", ".xlsx", ".parquet"]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_ids_and_names_come_back_as_they_were(tmp_path, suffix):
    predictions = np.random.default_rng(0).random((len(AWKWARD), len(AWKWARD))).round(12)
    frame = pd.DataFrame(predictions, columns=AWKWARD, index=pd.Index(AWKWARD, name="id")).assign(y=1)
    tables.write(frame, tmp_path / f"t{suffix}", inputs=[])
    table = tables.read(tmp_path / f"t{suffix}")
    assert list(table.names) == table.ids.tolist() == AWKWARD
    assert_array_equal(table.experts, predictions.T)


@pytest.mark.long
@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    "columns",
    [
        {"id": AWKWARD[:4]},
        {"id": [2**60 + k for k in range(4)]},
        {"date": pd.date_range("2024-01-01", periods=4)},
        {"time": pd.date_range("2024-01-01", periods=4, freq="12h")},
        {"time": pd.date_range("2024-01-01", periods=4, tz="UTC")},
        {"text": ["two\nlines", "=x", "", ""]},
        {"row": [5, 5, 6, 6]},
    ],
    ids=lambda columns: next(iter(columns)),
)
def test_a_filled_in_plan_gives_the_outcomes_of_its_rows(tmp_path, suffix, columns):
    frame = pd.DataFrame({**columns, "a": [0.1, 0.2, 0.3, 0.4]})
    table = tables.read(frame, unlabelled=True)
    plan = pd.concat([table.ids, table.details], axis=1).iloc[[2, 0]].reset_index(drop=True)
    path = tmp_path / f"plan{suffix}"
    for answers, expected in [(None, [np.nan] * 4), (["yes", "no"], [0, np.nan, 1, np.nan])]:
        tables.write(plan.assign(outcome=answers), path, inputs=table)
        assert_array_equal(tables.read(frame, outcomes=path).outcomes, expected)


def test_no_text_becomes_a_formula_and_numbers_stay_numbers(tmp_path):
    frame = pd.DataFrame({"=name": ["=1+1", "+1", "-1", "@x", "\t=1"], "regret": -1.5})
    tables.write(frame, tmp_path / "t.csv", inputs=[])
    with open(tmp_path / "t.csv", newline="") as stream:
        rows = list(csv.reader(stream))
    assert [row[0] for row in rows] == ["'=name", "'=1+1", "'+1", "'-1", "'@x", "'\t=1"]
    assert rows[1][1] == "-1.5"
    tables.write(frame, tmp_path / "t.xlsx", inputs=[])
    page = openpyxl.load_workbook(tmp_path / "t.xlsx").active
    assert [(cell.value, cell.data_type) for cell in page["A"]] == [(text, "s") for text in ["=name", *frame["=name"]]]
    assert page["B2"].value == -1.5


def test_an_input_is_never_replaced_under_any_name(tmp_path, file, monkeypatch):
    source, second = file("a\n0.5\n"), file("y\n1\n")
    monkeypatch.chdir(tmp_path)
    table = tables.read(source.name, outcomes=second.name)
    (tmp_path / "folder").mkdir()
    monkeypatch.chdir(tmp_path / "folder")
    os.symlink(source, "soft.csv")
    os.link(source, "hard.csv")
    for path in (source, second, f"../{source.name}", "soft.csv", "hard.csv"):
        with pytest.raises(tables.TableError, match="is an input"):
            tables.write(table.ids.to_frame(), path, inputs=table)
    with source.open() as stream, pytest.raises(tables.TableError, match="is an input"):
        monkeypatch.setattr(sys, "stdin", stream)
        tables.write(table.ids.to_frame(), source, inputs=["-"])
    assert source.read_text() == "a\n0.5\n"


@pytest.mark.parametrize(("failure", "raised"), [(KeyboardInterrupt, KeyboardInterrupt), (OSError, tables.TableError)])
def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, file, monkeypatch, failure, raised):
    def fail(descriptor):
        raise failure

    path = file("old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(raised):
        tables.write(pd.DataFrame({"a": [1]}), path, inputs=[])
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_a_replaced_file_keeps_its_permissions(file):
    path = file("old")
    path.chmod(0o600)
    tables.write(pd.DataFrame({"a": [1]}), path, inputs=[])
    assert (path.stat().st_mode & 0o777, path.read_text()) == (0o600, "a\n1\n")


@pytest.mark.parametrize(("name", "part"), [("t.json", "format"), ("absent/t.csv", "folder"), (".", "not a file")])
def test_an_output_that_cannot_be_written_is_known_in_advance(tmp_path, name, part):
    with pytest.raises(tables.TableError, match=part):
        tables.writer.check_output(tmp_path / name, [])


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_infinities_and_columns_of_mixed_types_are_kept(tmp_path, suffix):
    frame = pd.DataFrame({"bound": [np.inf, -np.inf, 0.5], "mixed": [1, "two", None], "huge": [10**30, 1, 2]})
    tables.write(frame, path := tmp_path / f"t{suffix}", inputs=[])
    found = tables.sources.load(path).frame
    assert [float(cell) for cell in found["bound"]] == [np.inf, -np.inf, 0.5]
    assert tables.cells.text(found["mixed"]).to_pylist() == ["1", "two", ""]
    assert tables.cells.text(found["huge"]).to_pylist() == [str(10**30), "1", "2"]


@pytest.mark.parametrize(
    ("text", "name"), [("\uffff", "t.xlsx"), ("\ufffe", "t.xlsx"), ("\x1b", "t.xlsx"), ("\ud800", "t.csv")]
)
def test_text_that_a_format_cannot_hold_is_refused(tmp_path, text, name):
    with pytest.raises(tables.TableError, match="cannot hold"):
        tables.write(pd.DataFrame({"text": ["fine", f"a{text}"]}, dtype=object), tmp_path / name, inputs=[])
    assert not list(tmp_path.iterdir())


def test_a_folder_that_takes_no_new_file_is_known_in_advance(tmp_path, monkeypatch):
    def refuse(**_):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr("tempfile.TemporaryFile", refuse)
    with pytest.raises(tables.TableError, match="Permission denied"):
        tables.writer.check_output(tmp_path / "t.csv", [])
