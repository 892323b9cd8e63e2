import dataclasses

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from jaxminimax import tables

NAN = np.nan

# The table, the flags, the experts and the outcomes.
READINGS = [
    ("a,y / TRUE,true / False,FALSE", {}, [[1, 0]], [1, 0]),
    ("a,y / no,Yes / yes,n", {}, [[0, 1]], [1, 0]),
    ("a,b,y / -1,1,+1 / 1,1,-1", {}, [[0, 1], [1, 1]], [1, 0]),
    ("a,y / 0.2,1.0 / 0,-1.0", {}, [[0.2, 0]], [1, 0]),
    ("a,y / -1,1 / 1,0", {"positive": 1}, [[0, 1]], [1, 0]),
    ("a,y / -1,1 / 1,-1", {"positive": -1}, [[1, 0]], [0, 1]),
    ("a,y / 0.2,1 / 0.9,2", {"positive": 2}, [[0.2, 0.9]], [0, 1]),
    ("a,b,y / 2,1,1 / 1,1,2", {"positive": "2"}, [[1, 0], [0, 0]], [0, 1]),
    ("a,b,y / 0,1,1 / 1,1,2", {"positive": 2}, [[0, 1], [1, 1]], [0, 1]),
    ("a,b,y / Spam,0.2,ham / ham,0.9,SPAM", {"positive": "spam"}, [[1, 0], [0.2, 0.9]], [0, 1]),
    ("a,y / spam,0 / ham,1", {"positive": "spam"}, [[1, 0]], [0, 1]),
    ("a,b,y / spam,ham, / ham,ham,", {"positive": "spam"}, [[1, 0], [0, 0]], [NAN, NAN]),
    ("a,y / spam,ham / ?,spam", {"positive": "spam", "missing_value": "?"}, [[1, 0.5]], [0, 1]),
    ("a,b,y / true,1,yes / false,1,no", {"positive": "no"}, [[0, 1], [0, 0]], [0, 1]),
    ("a,y / 1,1 / 0,0", {"positive": 0}, [[0, 1]], [0, 1]),
    ("a,y / 0.2,none / 0.9,toxic", {"positive": "toxic"}, [[0.2, 0.9]], [0, 1]),
    ("a,y / cat,cat / cat,dog / dog,owl", {"positive": "cat"}, [[1, 1, 0]], [1, 0, 0]),
    ("a,b,y / 0,1,0 / 2,0,1 / 1,1,2", {"positive": 2}, [[0, 1, 0], [0, 0, 0]], [0, 0, 1]),
    ("a,b,y / 73%,0.5,1 / 0.5 %,1,0", {}, [[0.73, 0.005], [0.5, 1]], [1, 0]),
    ("a,b,y / 73,yes,1 / 1%,no,0", {"percent": True}, [[0.73, 0.01], [1, 0]], [1, 0]),
    ("a,b,y / ,NA,1 / 1,NaN,0 / 0,0,0", {}, [[0.5, 1, 0], [0.5, 0.5, 0]], [1, 0, 0]),
    ("a,b,y / 2,50,2 / 50,2,", {"positive": 2, "percent": True}, [[0.02, 0.5], [0.5, 0.02]], [1, NAN]),
    (
        "a,b,c,y / ,,,1 / ,0.5,1,0 / 0,0,0,0",
        {"missing": "mean"},
        [[0.5, 0.75, 0], [0.5, 0.5, 0], [0.5, 1, 0]],
        [1, 0, 0],
    ),
    ("a,y / -0.01,1 / 0.25,0", {"missing_value": -0.01}, [[0.5, 0.25]], [1, 0]),
    ("a,b,y / -1,1,1 / 1,0,0 / 0,-1,-1", {"missing_value": -1}, [[0.5, 1, 0], [1, 0, 0.5]], [1, 0, NAN]),
    ("a,y / -1,1 / 0,0 / 1,0", {"missing_value": 0}, [[0, 0.5, 1]], [1, 0, 0]),
    ("a,y / -1,0 / 1,0", {"missing_value": 0}, [[0, 1]], [NAN, NAN]),
    ("a,y / -1,1 / 0.2,-1", {"missing_value": -1, "positive": 1}, [[0.5, 0.2]], [1, 0]),
    ("a,y / -,1 / 999,0 / 1,0", {"missing_value": ["-", 999]}, [[0.5, 0.5, 1]], [1, 0, 0]),
    ("a,y / 1, / 0,NA / 1,0", {}, [[1, 0, 1]], [NAN, NAN, 0]),
    ("model_a,fold,y / 1,3,1 / 0,1,0", {"experts": "model_*"}, [[1, 0]], [1, 0]),
    ("a,fold,vote,y / 1,3,1,1 / 0,1,0,0", {"ignore": "fold,Vote"}, [[1, 0]], [1, 0]),
    ("a,label,gold / 1,0,1 / 0,0,0", {"outcome": "GOLD"}, [[1, 0]], [1, 0]),
    ("time,y / 0.2,1 / 0.4,0 / 1,0", {}, [[0.2, 0.4, 1]], [1, 0, 0]),
    ("model,q1,q2 / a,1,0.2 / Truth,1,0 / b,0,", {"transpose": True}, [[1, 0.2], [0, 0.5]], [1, 0]),
    ("1,2,model / 1,0.2,a / 1,0,gold", {"transpose": True}, [[1, 0.2]], [1, 0]),
    (
        "round,expert,prediction,y / 9,a,0.2,1 / 9,b,1, / 3,b,0,0",
        {"long": True},
        [[0.2, 0.5], [1, 0]],
        [1, 0],
    ),
    ("task,workerId,label,gold / x,7,1,1 / x,8,0,1", {"long": True}, [[1], [0]], [1]),
    ("u,v,w,y / x,a,1,1 / z,a,0,0", {"long_columns": "u,v,w"}, [[1, 0]], [1, 0]),
]


@pytest.mark.parametrize(("text", "flags", "experts", "outcomes"), READINGS)
def test_a_table_is_read_as_its_flags_say(read, text, flags, experts, outcomes):
    table = read(text, **flags)
    assert_array_equal(table.experts, experts)
    assert_array_equal(table.outcomes, outcomes)


@pytest.mark.parametrize(("text", "flags", "experts", "outcomes"), READINGS)
def test_a_data_frame_is_read_like_its_file(file, text, flags, experts, outcomes):
    frame = pd.read_csv(file(text.replace(" / ", "\n")))
    before = frame.copy()
    table = tables.read(frame, **flags)
    assert_array_equal(table.experts, experts)
    assert_array_equal(table.outcomes, outcomes)
    assert frame.equals(before)


@pytest.mark.parametrize(
    ("text", "flags", "parts"),
    [
        ("a,result / 0.5,1", {}, ["--outcome COLUMN", "'result'", "--unlabelled"]),
        ("a,label,gold / 1,0,1", {}, ["--outcome", "'label', 'gold'"]),
        ("a,y / 1,1", {"outcome": "z", "unlabelled": True}, ["no column 'z'", "--outcome"]),
        ("a,y / 1,1 / 0,2", {}, ["line 3, column 'y'", "--positive"]),
        ("a,y / 1,spam / 0,ham", {}, ["line 2, column 'y'", "--positive"]),
        ("a,y / 1,spam / 0,ham", {"positive": "spma"}, ["--positive", "'spam', 'ham'"]),
        ("a,y / 1,spam / 0,ham", {"positive": 1}, ["--positive", "'spam', 'ham'"]),
        ("a,y / 1,spam / 0,1", {"positive": "spam"}, ["line 3", "may mean 'spam'"]),
        ("a,y / spam,1 / ham,0", {}, ["no column of predictions", "--positive"]),
        ("a,b,c,y / 0,2,0.5,0 / 1,1,0.2,1 / 1,0,0,2", {"positive": 2}, ["'a' may hold classes", "--experts"]),
        ("a,y / 1,0 / 0,1 / 0,2", {}, ["line 4", "binary", "--positive", "against the rest"]),
        ("a,y / 1,0 / 0,1 / 0,-1", {}, ["line 4", "--missing-outcome -1"]),
        ("a,y / 0.5,1 / -1,-1", {"missing_value": -1}, ["line 3, column 'y'", "--positive 1"]),
        ("a,y / 0,1 / 73,0", {}, ["line 3, column 'a'", "--percent"]),
        ("a,y / 73%,1 / 0.5,0", {}, ["line 3, column 'a'", "--percent"]),
        ("a,y / 73,1 / 150,0", {"percent": True}, ["line 3", "[0, 100]"]),
        ("a,k,y / 1,1,1 / 0,3,0", {}, ["line 3, column 'k'", "--ignore 'k'", "--experts"]),
        ("a,fold,y / 1,1,1 / 0,0,0", {}, ["--ignore 'fold'", "--experts"]),
        ("a,y / 1,1", {"experts": "model_*"}, ["'model_*'", "--experts"]),
        ("a,y / 1,1", {"ignore": "b"}, ["'b'", "--ignore"]),
        ("a,b,y / 1,x,1", {"experts": "a,b"}, ["line 2, column 'b'"]),
        ("a,y / 0.5,1 / -0.01,0", {}, ["line 3, column 'a'", "--missing-value -0.01"]),
        ("a,y / 0,1 / -1,0 / 1,1", {}, ["line 3", "--missing-value -1"]),
        ("a,b,y / 1,0,yes / -1,1,no", {}, ["line 3", "--missing-value -1"]),
        ("a,b,y / 1,0,1 / -1,1,0", {"positive": 1}, ["line 3", "--missing-value -1"]),
        ("a,y / 1,1 / -1,0", {}, ["line 3", "--missing-value -1", "--positive 1"]),
        ("a,y / inf,1", {}, ["line 2, column 'a'"]),
        ("a,b,y / 1,-,1 / 1,-,0 / 1,-,0 / 1,0.5,0", {}, ["line 2, column 'b'", "--missing-value"]),
        ("a,b,y / 1,1,1 / 1,,0 / ,1,1", {"missing": "error"}, ["line 3, column 'b'", "--missing"]),
        ("a,y / 1,1", {"missing": "zero"}, ["--missing", "'mean'"]),
        ("model,q1,q2 / a,1,0 / outcome,1,0", {}, ["--transpose"]),
        ("model,q1,q2 / a,1,0 / b,1,7 / y,1,0", {"transpose": True}, ["line 3, column 'q2'"]),
        ("round,expert,prediction,y / 0,0,1,1 / 0,1,1,1 / 1,0,0,0", {}, ["--long"]),
        ("task,worker,label / x,a,1 / x,b,1 / z,a,0", {}, ["--long"]),
        ("u,v,w,y / x,a,1,1 / x,b,1,1 / z,a,0,0", {}, ["--long"]),
        ("u,v,w,y / x,a,1,1", {"long": True}, ["--long-columns"]),
        ("id,model,p,y / x,a,1,1 / x,a,0,1", {"long": True}, ["line 3, column 'model'", "second time"]),
        ("id,model,p,y / x,a,1,1 / x,b,0,0", {"long": True}, ["line 3, column 'y'", "differs"]),
        ("id,model,p,y / x,a,1,1 / z,b,1,0 / z,a,7,0", {"long": True}, ["line 4, column 'p'"]),
        ("id,model,p,y / x,a,1,1 / ,b,1,0", {"long": True}, ["line 3, column 'id'"]),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_place_and_the_flag(refusal, text, flags, parts):
    message = refusal(text, **flags)
    assert [part for part in parts if part not in message] == [], message


@pytest.mark.parametrize("name", ["outcome", "Label", "GOLD", "obs", "Y", "target", " truth "])
def test_the_outcome_is_found_anywhere_and_in_any_case(read, name):
    table = read(f"a,{name},b / 0.5,1,0")
    assert (table.outcome, table.names) == (name.strip(), ("a", "b"))
    assert f"The outcome is column {name.strip()!r}." in table.notes


def test_whatever_is_left_out_or_filled_in_is_in_the_notes(read):
    table = read(
        ",date,item_id,text,n,a,silent,b,y / 0,20240101,007,1,1,0.5,,1,1 / 1,20240102,NA,some words,2,,NA,0,0"
        " / 2,20240103,9,more words,3,1,,0, / 3,20240104,10,the end,4,1,,0,1"
    )
    assert table.names == ("a", "b")
    assert (table.ids.name, table.ids.tolist()) == ("item_id", ["007", "NA", "9", "10"])
    assert list(table.details) == ["Unnamed: 0", "date", "text", "n"]
    for part in [
        *map(repr, [*table.details, "item_id", "silent"]),
        "1 missing prediction of 8",
        "1 of 4 rounds",
    ]:
        assert part in " ".join(table.notes)


def test_a_table_without_outcomes_says_which_experts_could_be_one(read):
    table = read("a,rain / 0.5,1 / 0.2,0", unlabelled=True)
    assert (table.outcome, table.names) == (None, ("a", "rain"))
    assert np.isnan(table.outcomes).all()
    assert any("'rain'" in note and "--outcome" in note for note in table.notes)


def test_a_usual_outcome_column_is_no_expert_even_if_none_is_needed(read):
    assert read("a,label / 0.5,1", unlabelled=True).names == ("a",)


def test_classes_hold_both_words_before_both_are_seen(read):
    assert read("a,y / 1,Yes").classes == {"no": 0, "yes": 1}
    assert read("a,y / 1,").classes == {"0": 0, "1": 1}
    assert read("a,y / spam, / ham,", positive="Spam").classes == {"ham": 0, "spam": 1}


def test_bare_percentages_are_not_taken_for_classes(refusal):
    frame = pd.DataFrame({"a": range(100, 0, -1), "b": range(100, 0, -1), "y": [1, 2] * 49 + [1, None]})
    assert "--percent" in refusal(frame, positive=2)


def test_shares_among_percentages_are_pointed_out(read):
    assert any("'b'" in note for note in read("a,b,y / 73,0.7,1", percent=True).notes)


def test_a_sentinel_is_found_in_single_precision():
    frame = pd.DataFrame({"a": [-0.01, 1], "y": [0, 1]}, dtype="float32")
    assert tables.read(frame, missing_value=-0.01).experts.tolist() == [[0.5, 1]]


def test_a_frames_index_gives_the_ids():
    table = tables.read(pd.DataFrame({"a": [0.5, 1], "y": [0, 1]}, index=[1, 0]))
    assert (table.names, table.ids.tolist()) == (("a",), [1, 0])


def test_rounds_without_distinct_ids_are_numbered_from_one(read):
    table = read("id,a,y / x,1,1 / x,0,0")
    assert (table.ids.name, table.ids.tolist(), list(table.details)) == ("row", [1, 2], ["id"])


@pytest.mark.parametrize("length", [1, 7, 8, 20, 60])
def test_ids_are_a_key_exactly_when_they_differ(length):
    random = np.random.default_rng(length)
    pool = ["é" * (length // 2) + str(k) for k in range(30)]
    for _ in range(20):
        column = pd.Series(random.choice(pool, 8))[1:]
        assert tables.ids.is_key(tables.cells.text(column)) == column.is_unique


def test_a_long_table_carries_what_is_fixed_within_a_round(read):
    table = read(
        "item,worker,answer,text,secs / 7,zoé,1,hi,3 / 7,b,0,hi,4 / 5,zoe\u0301,0,ho,5 / 5,B,0,ho,5",
        long=True,
        unlabelled=True,
    )
    assert (table.names, table.ids.tolist()) == (("zoé", "b", "B"), ["7", "5"])
    assert table.details.to_dict("list") == {"text": ["hi", "ho"]}
    assert "'secs'" in " ".join(table.notes)
    assert "look alike: 'b', 'B'" in " ".join(table.notes)


def test_a_shuffled_long_table_equals_the_wide_one(file):
    random = np.random.default_rng(0)
    wide = pd.DataFrame(random.random((40, 3)), columns=list("abc")).assign(y=random.integers(2, size=40))
    long = wide.reset_index(names="round").melt(["round", "y"], var_name="model", value_name="prob")
    table = tables.read(file(long.sample(frac=1, random_state=0).to_csv()), long=True)
    expected = wide.iloc[table.ids.astype(int)]
    assert_array_equal(table.experts, expected[list(table.names)].T)
    assert_array_equal(table.outcomes, expected["y"])


def test_a_table_is_frozen():
    table = tables.example()
    with pytest.raises(dataclasses.FrozenInstanceError):
        table.names = ()
    with pytest.raises(ValueError, match="read-only"):
        table.experts[0, 0] = 0


def test_the_example_is_seeded_and_its_classifiers_differ_in_skill_but_err_together():
    table = tables.example()
    assert_array_equal(table.experts, tables.example().experts)
    assert not np.array_equal(table.experts, tables.example(seed=1).experts)
    errors = np.abs(table.experts - table.outcomes)
    assert errors.shape == (len(set(table.names)), len(table.ids)) == (40, 2000)
    assert errors.mean(axis=1).min() < 0.12 < 0.3 < errors.mean(axis=1).max() < 0.4
    assert np.corrcoef(errors).min() > 0.1
