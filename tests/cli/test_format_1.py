"""The files in format_1/ were written by release 0.1.0. A plan is replayed from its seed, so its rows must stay."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jaxminimax.cli import files
from jaxminimax.cli.options import Reader

STORED = Path(__file__).parent / "format_1"


def long_table():
    """Six experts on 1,300 rounds, which is more than any block of the samplers."""
    random = np.random.RandomState(1)
    outcomes = random.randint(2, size=1300)
    rates = {"a": 0.1, "b": 0.12, "c": 0.2, "d": 0.3, "e": 0.4}
    experts = {name: outcomes ^ (random.rand(1300) < rate) for name, rate in rates.items()}
    soft = np.abs(outcomes - random.randint(8, size=1300) / 10).round(1)
    return pd.DataFrame({"id": [f"r{k}" for k in range(1300)], **experts, "soft": soft, "outcome": outcomes})


@pytest.fixture
def frame():
    return long_table()


@pytest.mark.parametrize("name", ["long_plan.csv"])
@pytest.mark.long
def test_a_file_of_format_1_is_replayed_with_the_rows_that_its_release_chose(run, frame, name):
    shutil.copy(STORED / name, name)
    done = run(f"forecast pool.csv --outcomes {name} --output out.csv --json")
    assert done.json["bound"] is not None
    assert frame["id"][pd.read_csv("out.csv")["queried"] == 1].tolist() == pd.read_csv(name)["id"].tolist()


@pytest.mark.parametrize("name", ["long_cost.csv", "long_cost_and_budget.csv"])
@pytest.mark.long
def test_a_labels_file_of_format_1_gives_every_answer_though_a_cost_now_wants_other_rows(run, frame, name):
    shutil.copy(STORED / name, name)
    stored = pd.read_csv(name).set_index("id")["outcome"]
    assert run(f"forecast pool.csv --outcomes {name} --output out.csv").status == 0
    assert pd.read_csv("out.csv").set_index("id")["outcome"].dropna().to_dict() == stored.to_dict()


def test_a_blank_plan_of_format_1_is_replaced_and_a_filled_one_is_not(run):
    shutil.copy(STORED / "long_plan.csv", "filled.csv")
    pd.read_csv("filled.csv").assign(outcome=None).to_csv("blank.csv", index=False)
    known = files.read(["pool.csv"], Reader(unlabelled=True))
    files.check(known, "blank.csv", force=False)
    with pytest.raises(ValueError, match="--force"):
        files.check(known, "filled.csv", force=False)
