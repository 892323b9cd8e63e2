from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from jaxminimax import tables
from jaxminimax.tables.kinds import Words
from jaxminimax.tables.stamps import fingerprint

NAN = np.nan
FILE = Path("labels.csv")


def stored(pool, name=FILE, **keywords):
    return tables.read(pool, outcomes=name, **keywords).outcomes


@pytest.mark.long
def test_a_file_cut_anywhere_keeps_its_whole_lines_and_can_be_added_to(pool, labelled):
    pool, ends = pool.assign(id=["=é", 'two\nlines, "quoted"', "a;b", "s"]), []
    for row in range(2):
        labelled(pool, {row: "10"[row]})
        ends.append(FILE.stat().st_size)
    whole = FILE.read_bytes()
    # Within a run of letters and digits one cut is like another.
    for size in (size for size in range(len(whole) + 1) if size in ends or not whole[size - 2 : size + 1].isalnum()):
        FILE.write_bytes(whole[:size])
        labelled(pool, {3: "0"})
        found = stored(pool)
        assert found[3] == 0
        for row, end in enumerate(ends):
            assert found[row] == 1 - row or (size < end - 1 and np.isnan(found[row]))


@pytest.mark.parametrize("added", ["r,1", "r,1,", '"r","1",""', "r, yes"])
def test_a_row_added_by_hand_needs_no_final_line_break(pool, labelled, added):
    labelled(pool, {0: "0"})
    FILE.write_text(FILE.read_text() + added)
    assert_array_equal(stored(pool), [0, NAN, 1, NAN])
    labelled(pool, {3: "0"})
    assert_array_equal(stored(pool), [0, NAN, 1, 0])


@pytest.mark.long
@pytest.mark.parametrize("answer", ["owl", "cattle", "émeu", "Yak"])
def test_an_answer_that_is_cut_short_never_passes_for_another(pool, labelled, answer):
    pool = pool.assign(a=["cat", "cattle", "owl", "émeu"], b="cat")
    labelled(pool, {0: "cat", 1: answer})
    whole, expected = FILE.read_bytes(), stored(pool)[1]
    start = whole.index(b"\nq,")
    for size in range(start, start + 16):
        FILE.write_bytes(whole[:size])
        table = tables.read(pool, outcomes=FILE)
        assert np.isnan(table.outcomes[1]) or table.class_names[int(table.outcomes[1])] == answer
        labelled(pool, {1: answer})
        assert stored(pool)[1] == expected


@pytest.mark.parametrize(
    "save",
    [
        lambda frame: frame.to_csv(FILE, index=False, sep=";", lineterminator="\r\n", encoding="utf-8-sig"),
        lambda frame: frame.to_csv(FILE, index=False, sep="\t", encoding="utf-16"),
        lambda frame: frame.to_csv(FILE, index=False, encoding="cp1252"),
        lambda frame: frame.to_csv(FILE, index=False, lineterminator="\r"),
        lambda frame: frame.iloc[::-1, ::-1].to_csv(FILE, quoting=1),
        lambda frame: FILE.write_text("My labels\n\n" + frame.to_csv(index=False).rstrip(), encoding="utf-8"),
    ],
)
def test_it_is_added_to_however_it_was_saved_and_keeps_a_comment(pool, labelled, labelling, save):
    save(labelled(pool, {0: "1", 1: "0"}).assign(comment=["très sûr", "a, b"]))
    with labelling(pool) as file:
        file.add(2, "0", file.stamp)
        file.add(3, "1", file.stamp)
        assert file.undo().row == 3
    assert_array_equal(stored(pool), [1, 0, 0, NAN])
    assert "très sûr" in FILE.read_text(encoding="utf-8")


@pytest.mark.parametrize("how", ["in place", "by renaming", "emptied", "deleted"])
def test_answers_that_an_editors_older_copy_lacks_are_put_back(pool, labelling, how):
    with labelling(pool) as file:
        file.add(0, "1", file.stamp)
        older = FILE.read_bytes()
        file.add(1, "skip", file.stamp)
        file.add(2, "0", file.stamp)
        if how in ("by renaming", "deleted"):
            FILE.unlink()
        if how != "deleted":
            FILE.write_bytes(b"" if how == "emptied" else older)
        file.add(3, "1", file.stamp)
    assert_array_equal(pd.read_csv(FILE)["outcome"], [1, NAN, 0, 1])
    assert file.known.skipped == {1}
    assert "changed by another program" in file.notes[0]


def test_an_editors_correction_is_taken_but_not_an_answer_that_was_undone(pool, labelling):
    with labelling(pool) as file:
        file.add(0, "1", file.stamp)
        file.add(1, "1", file.stamp)
        older = FILE.read_bytes()
        file.undo()
        file.add(1, "0", file.stamp)
        FILE.write_bytes(older.replace(b"p,1", b"p,0"))
        file.refresh()
        assert_array_equal(file.known.table.outcomes, [0, 0, NAN, NAN])
    assert_array_equal(stored(pool), [0, 0, NAN, NAN])


def test_if_the_file_is_ruined_during_a_run_the_answers_go_to_another(pool, labelling):
    with labelling(pool) as file:
        file.add(0, "1", file.stamp)
        FILE.write_text("a,b\n1,2\n")
        with pytest.raises(ValueError, match=r"safe in labels\.rescued"):
            file.add(1, "0", file.stamp)
    assert FILE.read_text() == "a,b\n1,2\n"
    assert_array_equal(stored(pool, next(Path().glob("*rescued*"))), [1, 0, NAN, NAN])


def test_two_runs_cannot_share_a_file_and_the_lock_leaves_nothing_behind(pool, labelling):
    with labelling(pool), pytest.raises(ValueError, match="in use"), labelling(pool):
        pass
    assert list(Path().iterdir()) == [FILE]


def test_a_file_begun_in_format_1_goes_on_in_0_and_1(labelled):
    pool = pd.DataFrame({"id": list("pqr"), "a": [1, 2, 2], "b": [2, 2, 1]})
    table = fingerprint(tables.read(pool, positive=2, unlabelled=True))
    FILE.write_text(f"id,outcome,jaxminimax_labels\np,1,format=1 cost=0.1 seed=0 table={table}\n")
    assert labelled(pool, {1: "2", 2: "1"}, positive=2)["outcome"].tolist() == ["1", "1", "0"]
    assert stored(pool).tolist() == [1, 1, 0]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format=2", "format=3", "upgrade jaxminimax"),
        ("q,0,", "q,", "line 3"),
        ("q,0", "q,maybe", "line 3, column 'outcome': 'maybe' is no outcome"),
        ("row=2", "row=9", "line 3.*names no row"),
        ("row=2", "row=x", "line 3.*not what jaxminimax wrote"),
        ("cost=1e-05", "cost=1e+39", "a cost over 1e"),
    ],
)
def test_damage_before_the_last_line_is_never_passed_over(pool, labelled, old, new, message):
    labelled(pool, {0: "1", 1: "0", 2: "1"})
    FILE.write_text(damaged := FILE.read_text().replace(old, new))
    with pytest.raises(ValueError, match=message):
        labelled(pool, {3: "1"})
    assert FILE.read_text() == damaged


def test_a_class_is_never_mistaken_for_a_yes_or_no():
    def values(positive, **classes):
        return Words.against_the_rest(positive, classes).values

    assert values("spam", ham=0).items() >= {"spam": 1, "ham": 0, "y": 1, "0": 0}.items()
    assert values("2", **{"1": 0}) == {"1": 0, "2": 1, "other": 0}
    assert values("no") == {"yes": 0, "no": 1, "other": 0}


def test_a_real_answer_that_is_cut_short_never_passes_for_another(pool, labelled):
    labelled(pool, {0: "-12,5", 1: "45%"}, loss="absolute")
    whole = FILE.read_bytes()
    assert_array_equal(stored(pool), [-12.5, 0.45, NAN, NAN])
    for size in range(whole.index(b"\np,"), whole.index(b"format")):
        FILE.write_bytes(whole[:size])
        assert not stored(pool, loss="absolute")[0] > -12.5
