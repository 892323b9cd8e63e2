"""What `tables.read` makes of a plan or a labels file."""

import io
import itertools
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from jaxminimax import tables
from jaxminimax.tables import answers, stamps
from jaxminimax.tables.stamps import Stamp, Terms, fingerprint

NAN = np.nan
VOTES = pd.DataFrame({"id": list("pqrs"), "a": [1, 2, 2, 3], "b": [2, 2, 1, 1], "c": [1, 3, 2, 2]})
CLASSES = pd.DataFrame({"id": list("pqrs"), "a": ["Cat", "dog", "owl", "dog"], "b": ["Cat", "owl", "dog", "dog"]})
SAVED = {
    "as_it_is.csv": lambda frame, name: frame.to_csv(name, index=False),
    "comment.csv": lambda frame, name: frame.assign(comment="sure,\nI think").to_csv(name, index=False),
    "reversed.csv": lambda frame, name: frame.iloc[::-1, ::-1].to_csv(name, index=False, sep=";"),
    "tidied.csv": lambda frame, name: frame.rename(columns=lambda n: n.replace("_", " ").title()).to_csv(name),
    "indexed.csv": lambda frame, name: frame.to_csv(name),
    "no_ids.csv": lambda frame, name: frame.drop(columns="id").to_csv(name, index=False),
    "unicode.txt": lambda frame, name: frame.to_csv(name, index=False, sep="\t", encoding="utf-16"),
    "packed.csv.gz": lambda frame, name: frame.to_csv(name, index=False),
    "book.xlsx": lambda frame, name: frame.assign(gold="x").to_excel(name, index=False),
    "frame.parquet": lambda frame, name: frame.to_parquet(name),
}


def format_1(pool, texts, read=tables.read, **keywords):
    stamp = f"format=1 cost=0.1 seed=0 table={fingerprint(read(pool, unlabelled=True, **keywords))}"
    return pd.DataFrame({"id": list(texts), "outcome": list(texts.values()), "jaxminimax_labels": stamp})


def strictly(pool, source, **keywords):
    return answers.read(pool, stamps.sort_out(source, pool)[0], keywords, strict=True).table


@pytest.mark.parametrize(
    ("kind", "name"),
    [pair for pair in itertools.product(["labels", "format 1", "plan"], SAVED) if pair != ("format 1", "no_ids.csv")],
)
@pytest.mark.long
def test_answers_keep_their_meaning_in_any_format_and_beside_any_columns(labelled, planned, kind, name):
    if kind == "plan":
        frame = planned(VOTES, [0, 3], positive=2)[0].assign(outcome=[2, 1])
    elif kind == "labels":
        frame = labelled(VOTES, {0: "2", 3: "1"}, positive=2)
    else:
        frame = format_1(VOTES, {"p": 1, "s": 0}, positive=2)
    SAVED[name](frame, name)
    for source in name, Path(name), [name], frame:
        assert_array_equal(tables.read(VOTES, positive=2, outcomes=source).outcomes, [1, NAN, NAN, 0])


def test_a_stamped_file_comes_through_a_pipe(pool, labelled, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO(labelled(pool, {1: "1"}).to_csv(index=False)))
    assert_array_equal(tables.read(pool, outcomes="-").outcomes, [NAN, 1, NAN, NAN])


def test_the_stamp_gives_the_positive_class_and_refuses_another(pool, labelled):
    labelled(pool, {0: "spam", 1: "other"}, positive="spam")
    assert_array_equal(tables.read(pool, outcomes="labels.csv").outcomes, [1, 0, NAN, NAN])
    with pytest.raises(ValueError, match="made with --positive spam, and --positive ham would change"):
        tables.read(pool, outcomes="labels.csv", positive="ham")


def test_answers_given_without_a_positive_class_cannot_be_turned_round(pool, labelled):
    labelled(pool, {0: "1"})
    assert tables.read(pool, outcomes="labels.csv", positive="yes").outcomes[0] == 1
    with pytest.raises(ValueError, match="made without --positive"):
        tables.read(pool, outcomes="labels.csv", positive=0)


def test_a_labels_file_is_right_even_without_its_stamps(labelled):
    plain = labelled(VOTES, {0: "2", 1: "skip", 3: "1"}, positive=2).drop(columns="jaxminimax_labels")
    assert_array_equal(tables.read(VOTES, positive=2, outcomes=plain).outcomes, [1, NAN, NAN, 0])


@pytest.mark.parametrize(
    ("ids", "rewritten"),
    [
        (["007", "7", "08", "9"], ["7", "8"]),
        (["1-2", "3-4", "MAR1", "x"], ["02-Jan", "01-Mar"]),
        ([f"12345678901234567{k}0" for k in range(4)], ["1.23457E+18"] * 2),
        ([f"1234567890123450{k}00" for k in (1, 0, 2, 3)], ["1234567890123450000"] * 2),
    ],
)
def test_ids_and_outcomes_that_a_spreadsheet_rewrote_still_name_their_rows(pool, labelled, planned, ids, rewritten):
    pool = pool.assign(id=ids)
    for frame in labelled(pool, {0: "1", 2: "0"}), planned(pool, [0, 2])[0]:
        frame.assign(id=rewritten, outcome=["1.0", "FALSE"]).to_csv("saved.csv", index=False)
        assert_array_equal(tables.read(pool, outcomes="saved.csv").outcomes, [1, NAN, 0, NAN])


def test_format_1_finds_an_id_that_lost_only_its_spelling(pool):
    pool = pool.assign(id=["007", "08", "x", "y"])
    assert_array_equal(strictly(pool, format_1(pool, {"7": "1.0", "8.0": 0})).outcomes, [1, 0, NAN, NAN])


def test_an_added_row_goes_by_its_id_with_no_stamp_or_a_copied_one(pool, labelled):
    frame = labelled(pool, {0: "1"})
    more = pd.concat([frame, frame.assign(id="q", outcome="0"), frame.assign(id="r", jaxminimax_labels="")])
    assert_array_equal(tables.read(pool, outcomes=more.reset_index(drop=True)).outcomes, [1, 0, 1, NAN])


def test_columns_that_were_sorted_without_the_stamps_are_refused(pool, planned):
    frame = planned(pool, [0, 1])[0].assign(id=["q", "p"], outcome=[1, 0])
    with pytest.raises(ValueError, match="'q' stands beside the stamp of 'p'"):
        tables.read(pool, outcomes=frame)


def test_several_files_are_combined_and_must_agree(pool, labelled, planned):
    labelled(pool, {0: "1", 1: "skip"})
    planned(pool, [0, 1])[0].assign(outcome=[None, "no"]).to_csv("plan.csv", index=False)
    Path("gold.csv").write_text("id,label\ns,1\n")
    for files in ["labels.csv", "plan.csv", "gold.csv"], ["gold.csv", "plan.csv", "labels.csv"]:
        assert_array_equal(tables.read(pool, outcomes=files).outcomes, [1, 0, NAN, 1])
    planned(pool, [0])[0].assign(outcome=0).to_csv("plan.csv", index=False)
    with pytest.raises(ValueError, match=r"plan.csv, line 2.*contradicts the answer '1' in labels.csv for 'p'"):
        tables.read(pool, outcomes=["labels.csv", "plan.csv"])


@pytest.mark.parametrize(
    ("typed", "keywords", "expected"),
    [
        (["Yes", " n", "?"], {}, [1, 0, NAN]),
        (["-1", "1", "skip"], {}, [0, 1, NAN]),
        (["-1", "1", "0"], {"missing_outcome": -1}, [NAN, 1, 0]),
        (["0", "1", "9"], {"missing_value": [0, 9]}, [0, 1, NAN]),
        (["Spam", "ham", "1"], {"positive": "spam"}, [1, 0, 1]),
        (["1", "0", "no"], {"positive": 0}, [0, 1, 1]),
        (["-1", "1", "0"], {}, "--missing-outcome -1"),
        (["maybe", "1", "0"], {}, "row 1, column 'outcome': 'maybe' is no outcome"),
        (["spam", "ham", "-"], {"positive": "spam"}, "'-' may mark a gap"),
        (["spam", "ham", "ham"], {"positive": "spma"}, "--positive is 'spma'"),
    ],
)
def test_a_plan_takes_what_people_type_or_names_the_cell(pool, planned, typed, keywords, expected):
    frame = planned(pool, [0, 1, 2])[0].assign(outcome=typed)
    if isinstance(expected, str):
        with pytest.raises(ValueError, match=expected):
            tables.read(pool, outcomes=frame, **keywords)
    else:
        assert_array_equal(tables.read(pool, outcomes=frame, **keywords).outcomes, [*expected, NAN])


def test_answers_in_a_column_of_the_persons_own_are_found(pool, planned):
    frame = planned(pool, [0])[0]
    assert tables.read(pool, outcomes=frame.assign(label=1)).outcomes[0] == 1
    assert tables.read(pool, outcomes=frame.assign(ann=1, bob=0), outcome="bob").outcomes[0] == 0
    assert "--outcome COLUMN" in " ".join(tables.read(pool, outcomes=frame.assign(ann=1)).notes)


@pytest.mark.parametrize("loss", [None, "brier"])
def test_classes_are_stored_by_name_and_a_new_one_is_added(labelled, loss):
    labelled(CLASSES, {0: "Cat", 1: "Yak", 2: "owl"})
    table = strictly(CLASSES.assign(label=["cat", None, None, "ant"]), "labels.csv", loss=loss)
    names = ["Cat", "other", "owl", "other"] if loss else ["Cat", "Yak", "owl", "ant"]
    assert [table.class_names[int(k)] for k in table.outcomes] == names
    assert table.experts.shape == ((2, 4, 4) if loss else (2, 4))
    assert "'yak' in labels.csv as a class that no expert names" in " ".join(table.notes)


def test_a_plan_that_is_filled_with_other_words_than_the_classes_is_refused(planned):
    pool = pd.concat([CLASSES] * 2, ignore_index=True).drop(columns="id")
    with pytest.raises(ValueError, match="most answers"):
        tables.read(pool, outcomes=planned(pool, range(6))[0].assign(outcome=[0, 1, 2, 0, 1, 2]))


def test_the_bits_of_format_1_are_never_taken_for_classes():
    with pytest.raises(ValueError, match="name that class with --positive"):
        tables.read(VOTES, outcomes=format_1(VOTES, {"p": 1}, positive=2))


def test_format_1_is_checked_against_the_table_as_its_release_read_it():
    spam = np.array([0.1, 0.8, 0.6])
    pool = pd.DataFrame({"id": list("pqr"), "a_spam": spam, "a_ham": 1 - spam, "b_spam": 0.5, "b_ham": 0.5})
    frame = format_1(pool, {"q": 1}, partial(tables.reader.read_plain, release="0.1.0"), positive="spam")
    table = strictly(pool, frame, positive="spam")
    assert (len(table.names), table.outcomes[1]) == (2, 1)
    with pytest.raises(ValueError, match="another table"):
        strictly(pool[::-1].reset_index(drop=True), frame, positive="spam")


def test_for_another_table_the_reader_goes_by_ids_and_the_commands_name_the_flags(pool, labelled):
    labelled(pool, {0: "1"}, ignore=["b"], missing="mean")
    other = pool[::-1].reset_index(drop=True)
    assert_array_equal(tables.read(other, outcomes="labels.csv").outcomes, [NAN, NAN, NAN, 1])
    with pytest.raises(ValueError, match="with --ignore b --missing mean"):
        strictly(pool, "labels.csv")
    with pytest.raises(ValueError, match="another table"):
        tables.read(other.drop(columns=["id", "text"]), outcomes="labels.csv")


def test_a_stamp_survives_any_text_in_its_flags():
    stamp = Stamp(Terms(1e-05, 3, 7), "0" * 16, (("positive", 'é, "a;b" =%'), ("percent", "")), {"row": "5"})
    assert Stamp.parse(str(stamp)) == stamp
    assert str(stamp).isascii() and not set(str(stamp)) & set(',;"\t|')
