"""Small files, each of a kind that was once misread or refused."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxminimax as jm
from jaxminimax import tables
from jaxminimax.tables.reader import read_plain


@pytest.fixture(autouse=True)
def in_the_folder(monkeypatch):
    monkeypatch.chdir(Path(__file__).parent / "cases")


def losses(table):
    return np.nansum(np.abs(table.experts - table.outcomes), axis=1)


def suggestion(message):
    """The first flag with a value that an error names, as a keyword."""
    flag, value = re.search(r"pass --([a-z-]+) ('[^']*'|\S+)", message).groups()
    return {flag.replace("-", "_"): value.strip("'")}


@pytest.mark.parametrize(
    ("source", "flags", "expected", "note"),
    [
        ("per_class.csv", {"positive": "spam"}, {"forest": 2.9, "linear": 3.1}, "those for 'spam'"),
        (
            "outcome_twice.csv",
            {"outcome": "result", "positive": "Win"},
            {"poll_model": 2.9, "market": 3.1, "won": 0},
            "'won' is the outcome in every round. If that is no true expert, pass --ignore 'won'",
        ),
        ("tied.csv", {}, {"first": 1, "second": 1}, ""),
        ("just_over_one.csv", {}, {"fast": 0.40001, "slow": 1.4}, "Clipped 2 predictions"),
        (
            "two_keys.csv",
            {"outcome": "observed", "long_columns": "region+week,model,predicted"},
            {"trend": 0.9, "flat": 2.2},
            "rounds from 'region+week'",
        ),
        (
            ["per_model/first.csv", "per_model/second.csv"],
            {"outcomes": "per_model_gold.csv"},
            {"first": 0.7, "second": 1.4},
            "joined on 'id'",
        ),
        ("records.jsonl", {}, {"first": 0.7, "second": 1.4}, ""),
        ("r_write_table.txt", {}, {"glm": 0.7001, "forest": 1}, "one cell short"),
        ("subset_named.csv", {"outcomes": "subset_gold.csv"}, {"first": 0.3, "second": 0.7}, "lacks: '20'"),
        ("subset.csv", {"outcomes": "subset_gold.csv", "id": "id"}, {"first": 0.3, "second": 0.7}, "lacks: '20'"),
    ],
)
def test_each_expert_has_its_true_loss(source, flags, expected, note):
    table = tables.read(source, **flags)
    assert dict(zip(table.names, losses(table), strict=True)) == pytest.approx(expected)
    assert note in " ".join(table.notes)


@pytest.mark.parametrize(
    ("source", "flags", "expected", "known"),
    [
        ("hidden_labels.csv", {"unlabelled": True}, [0, 0], 0),
        ("draws.csv", {"outcome": "result", "missing": "mean"}, [0.7, 0.4], 2),
        ("zero_abstains.csv", {}, [0.5, 0.5, 3], 4),
        ("subset.csv", {"outcomes": "subset_gold.csv"}, [0.3, 0.7], 2),
    ],
)
def test_the_flag_that_an_error_suggests_gives_the_right_table(source, flags, expected, known):
    with pytest.raises(tables.TableError) as caught:
        tables.read(source, **flags)
    table = tables.read(source, **flags, **suggestion(str(caught.value)))
    assert_allclose(losses(table), expected)
    assert np.count_nonzero(~np.isnan(table.outcomes)) == known


def test_a_zero_that_abstains_erases_no_answer():
    table = tables.read("zero_abstains_pool.csv", missing_value=0, outcomes="zero_abstains_answers.csv")
    assert_array_equal(table.outcomes, [np.nan, 0, 0])


def test_answers_do_not_change_how_predictions_are_read():
    before, after = (
        tables.read("pool_signs.csv", unlabelled=True),
        tables.read("pool_signs.csv", outcomes="pool_gold.csv"),
    )
    assert_array_equal(after.experts, before.experts)
    assert_array_equal(after.experts, tables.read("pool.csv", unlabelled=True).experts)


def test_the_gaps_give_the_vote_of_those_who_answered():
    table = tables.read("sparse_crowd.csv", long=True)
    assert_array_equal(table.experts.mean(axis=0, where=~table.gaps) > 0.5, table.outcomes)


def test_a_long_table_needs_no_header():
    table = tables.read("no_header_long.tsv", long_columns="1,2,3", unlabelled=True)
    assert (table.names, table.experts.tolist()) == (("1", "2"), [[0, 1], [1, 1]])


def test_the_first_release_s_reading_is_still_to_be_had():
    assert len(read_plain("per_class.csv", positive="spam", release="0.1.0").names) == 4
    assert not read_plain("hidden_labels.csv", release="0.1.0").outcomes.any()


@pytest.mark.parametrize(
    ("source", "flags"),
    [
        ("per_class.csv", {"positive": "spam"}),
        ("outcome_twice.csv", {"outcome": "result", "positive": "Win", "ignore": "won"}),
    ],
)
def test_a_column_that_is_no_expert_adds_nothing_to_the_value(source, flags):
    assert jm.game_value(tables.read(source, **flags).game).mean == pytest.approx(0.1867, abs=1e-4)
