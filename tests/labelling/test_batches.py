import functools
import os
import shutil
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from jaxminimax import tables
from jaxminimax.labelling import batches
from jaxminimax.labelling.batches import may_hold_answers

NAMES = ["b.csv", "b.tsv.gz", "b.xlsx", "b.parquet"]


def write(frame, name, known):
    tables.writer.write_styled(frame, name, [], functools.partial(batches.style, known.words))
    return Path(name)


def is_kept(path, known, results=None):
    return may_hold_answers(Path(path), known, results)


def test_a_workbook_has_widths_a_frozen_header_and_the_allowed_answers(pool, planned):
    frame, known = planned(pool.assign(text="word " * 40), [0, 2], positive="spam")
    page = openpyxl.load_workbook(write(frame, "b.xlsx", known)).active
    (choice,) = page.data_validations.dataValidation
    assert (page.freeze_panes, choice.formula1, str(choice.sqref)) == ("A2", '"spam,other,skip"', "D2:D3")
    assert page.column_dimensions["A"].width < 10 < 50 < page.column_dimensions["B"].width < 80


def test_many_classes_are_listed_on_a_hidden_worksheet(planned):
    names = [f"=class, {k}" for k in range(40)]
    pool = pd.DataFrame({"id": range(2, 42), "a": names, "b": names[::-1]})
    frame, known = planned(pool, [0, 1])
    book = openpyxl.load_workbook(path := write(frame, "b.xlsx", known))
    assert {(cell.value, cell.data_type) for cell in book.worksheets[1]["A"]} == {(n, "s") for n in [*names, "skip"]}
    assert not is_kept(path, known)
    book.active["C2"].value, book.active["C2"].data_type = names[7], "s"
    book.save(path)
    table = tables.read(pool, outcomes=path)
    assert table.class_names[int(table.outcomes[0])] == names[7]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("rows", [[], [0, 1, 2, 3]])
def test_an_untouched_plan_may_be_replaced_even_with_the_answers_that_it_carries(pool, planned, name, rows):
    pool = pool.assign(id=["=p", "007", "-1", "s"], when=pd.date_range("2024-01-01", periods=4))
    frame, known = planned(pool, rows)
    assert not is_kept(write(frame, name, known), known)
    assert not is_kept(name, planned(pool.drop(columns="text").assign(a=1), [])[1])
    frame, answered = planned(pool.assign(outcome=[1, None, None, 0]), rows)
    assert not is_kept(write(frame, name, known), answered)
    assert is_kept(name, known) == bool(rows)  # it may be their only copy


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "touch",
    [
        lambda frame: frame.assign(outcome=[None, 1]),
        lambda frame: frame.assign(outcome=[0, 1]).iloc[:, ::-1],
        lambda frame: frame.assign(mine=[0, 1]),
        lambda frame: pd.concat([frame.iloc[:, :1].assign(mine=[0, 1]), frame.iloc[:, 1:]], axis=1),
        lambda frame: frame.assign(text=["one", "yes"]),
        lambda frame: frame.assign(outcome=[0, 1]).drop(columns="jaxminimax_plan"),
    ],
)
def test_a_plan_with_an_answer_anywhere_is_kept(pool, planned, name, touch):
    frame, known = planned(pool, [0, 1])
    tables.write(touch(frame), name, inputs=[])
    assert is_kept(name, known)


def test_what_cannot_be_read_as_it_was_written_is_kept_and_an_empty_file_is_not(pool, planned, labelled):
    frame, known = planned(pool, [0, 1])
    frame.assign(outcome=1).to_csv("utf16.csv", index=False, encoding="utf-16")
    with pd.ExcelWriter("sheets.xlsx") as book:
        frame.to_excel(book, index=False)
        frame.assign(outcome=1).to_excel(book, sheet_name="mine", index=False)
    Path("cut.xlsx").write_bytes(Path("sheets.xlsx").read_bytes()[:500])
    Path("notes.txt").write_text("p is spam")
    Path("empty.csv").touch()
    labelled(pool, {})
    assert not is_kept("empty.csv", known) and not is_kept("labels.csv", known)
    labelled(pool, {0: "1"})
    assert all(is_kept(name, known) for name in ("utf16.csv", "sheets.xlsx", "cut.xlsx", "notes.txt", "labels.csv"))


@pytest.fixture
def results(pool):
    numbers = {"prediction": np.float32([0.1, 0.7, 1e-9, 1]), "query_probability": 1.0}
    return pool[["id"]].assign(**numbers, outcome=[1.7e9, 0, None, None], best_guess=["a", "b", "a", "a"])


@pytest.mark.parametrize("name", NAMES)
def test_untouched_results_may_be_replaced_and_a_copy_only_by_results_that_hold_it(pool, planned, results, name):
    known, other = planned(pool, [])[1], results.assign(prediction=0.5)
    tables.write(results, name, inputs=[])
    batches.seal(Path(name))
    assert not is_kept(name, known) and not is_kept(name, known, other)
    copy = shutil.copy(name, f"copy_{name}")
    grown = pd.concat([results.fillna(1), results[:1].assign(id="t")], ignore_index=True)
    assert not is_kept(copy, known, results) and not is_kept(copy, known, grown)
    assert is_kept(copy, known) and is_kept(copy, known, other) and is_kept(copy, known, results[:3])


@pytest.mark.parametrize(
    ("row", "column", "cell"),
    [(0, "outcome", 1.7e9 + 1), (2, "outcome", 0), (3, "best_guess", "b"), (1, "prediction", 0.5), (0, "mine", 1)],
)
def test_results_with_any_cell_changed_are_kept_even_if_their_time_is(pool, planned, results, row, column, cell):
    tables.write(results, path := Path("out.csv"), inputs=[])
    batches.seal(path)
    sealed, changed = path.stat().st_mtime_ns, results.copy()
    changed.loc[row, column] = cell
    changed.to_csv(path, index=False)
    os.utime(path, ns=(sealed, sealed))
    assert is_kept(path, planned(pool, [])[1], results)
