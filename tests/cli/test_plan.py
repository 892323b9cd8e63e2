import os
import subprocess
import sys
from pathlib import Path

import jax
import pandas as pd
import pytest

import jaxminimax as jm
from jaxminimax.labelling.buyer import unspent
from jaxminimax.tables.stamps import Terms

PLAN = "plan pool.csv --budget 30 --seed 5"


@pytest.fixture
def filled(run, frame):
    """A plan, with its outcomes written in as words, in batch.xlsx."""
    assert run(f"{PLAN} --output batch.xlsx").status == 0
    batch = pd.read_excel("batch.xlsx")
    assert batch.columns.tolist() == ["id", "text", "jaxminimax_plan", "outcome"]
    assert batch["outcome"].isna().all()
    batch["outcome"] = batch["id"].map(frame.set_index("id")["outcome"]).map({0: "no", 1: "Yes"})
    batch.sample(frac=1, random_state=0).to_csv("batch.csv", index=False)
    return batch


@pytest.fixture
def frame(frame):
    return frame.assign(text=frame["text"].str.replace("\x1b", ""))  # which no worksheet can hold


@pytest.mark.parametrize("flags", ["--budget 30 --seed 5", "--budget 30", "--seed 5", ""])
@pytest.mark.long
def test_forecast_queries_exactly_the_planned_rows_whichever_flags_are_forgotten(run, frame, filled, flags):
    found = run(f"forecast pool.csv --outcomes batch.csv {flags} --json --output out.csv").json
    assert frame["id"][pd.read_csv("out.csv")["queried"] == 1].tolist() == filled["id"].tolist()
    assert 0 < found["labels"] <= found["budget"] == 30
    assert found["certified_regret"] == run("forecast full.csv --budget 30 --seed 5 --json").json["certified_regret"]


@pytest.mark.long
def test_another_seed_gets_the_flags_that_mend_it(run, filled):
    assert run("forecast pool.csv --outcomes batch.csv --seed 6").error.endswith("pass --budget 30 --seed 5.")


@pytest.mark.parametrize("flags", ["", "--budget 30"])
def test_a_gap_in_the_batch_is_named_and_costs_only_its_own_share_of_the_bound(run, frame, filled, flags):
    whole = run("forecast pool.csv --outcomes batch.csv --json").json
    filled.loc[2, "outcome"] = None
    filled.to_csv("batch.csv", index=False)
    done = run(f"forecast pool.csv --outcomes batch.csv {flags} --json --output out.csv")
    assert repr(filled["id"][2]) in done.err
    assert (done.json["labels"], done.json["best"], done.json["unanswered"]) == (len(filled) - 1, "good", 1)
    row = frame.index[frame["id"] == filled["id"][2]].item()
    out, experts = pd.read_csv("out.csv").loc[row], frame.iloc[row, 2:6]
    adds = (experts - out["prediction"]).abs().max() / out["query_probability"]
    assert done.json["bound"] == pytest.approx(whole["bound"] + adds, rel=1e-5)
    unseen = {expert["name"]: expert["unseen"] for expert in done.json["standings"]}
    assert unseen == pytest.approx(dict((experts - experts["good"]).abs() / out["query_probability"]), rel=1e-5)


def test_a_top_up_carries_the_known_answers_and_all_files_are_combined(run, frame):
    truth = frame.set_index("id")["outcome"]
    run("plan pool.csv --budget 20 --seed 5 --output first.xlsx")
    first = pd.read_excel("first.xlsx").assign(outcome=lambda batch: batch["id"].map(truth))
    first.to_csv("first.csv", index=False)
    for _ in range(2):  # its own untouched output is replaced
        assert run("plan pool.csv --budget 30 --outcomes first.csv --output second.xlsx").status == 0
    second = pd.read_excel("second.xlsx")
    assert second.dropna()[["id", "outcome"]].to_numpy().tolist() == first[["id", "outcome"]].to_numpy().tolist()
    second.assign(outcome=second["id"].map(truth).where(second["outcome"].isna())).to_csv("second.csv", index=False)
    for files in "first.csv --outcomes second.csv", "second.csv --outcomes first.csv":
        found = run(f"forecast pool.csv --outcomes {files} --json").json
        assert (found["labels"], found["budget"], found["unanswered"]) == (len(second), 30, 0)


def test_a_budget_that_is_left_unspent_is_explained(run):
    assert "of the budget is unspent" in run(PLAN).err
    table = jm.tables.read("full.csv")
    assert "buys no label" in unspent(table, Terms(budget=5), 0)[0]
    assert unspent(table, Terms(budget=50), 40)[0].endswith("For about 50 labels, give --budget 63.")
    assert "lower --cost" in unspent(table, Terms(cost=5), 0)[0]
    assert not unspent(table, Terms(budget=5), 5)


def test_a_batch_for_another_table_is_refused(run, frame, filled):
    frame.assign(coin=1 - frame["coin"]).drop(columns="outcome").to_csv("other.csv", index=False)
    assert "planned for another table" in run("forecast other.csv --outcomes batch.csv").error


def test_a_blank_plan_may_be_replaced_but_not_a_filled_one(run, filled):
    before = Path("batch.csv").read_bytes()
    assert "holds labels" in run(f"{PLAN} --output batch.csv").error
    assert Path("batch.csv").read_bytes() == before
    assert run(f"{PLAN} --output batch.xlsx").status == 0
    assert run(f"{PLAN} --output batch.csv --force").status == 0
    assert pd.read_csv("batch.csv")["outcome"].isna().all()


@pytest.mark.long
def test_a_plan_has_the_same_rows_whatever_jax_is_set_to(run):
    expected = run(PLAN).out
    with jax.default_prng_impl("rbg"):
        assert run(PLAN).out == expected
    settings = {"JAX_DEFAULT_PRNG_IMPL": "rbg", "JAX_THREEFRY_PARTITIONABLE": "0", "JAX_RANDOM_SEED_OFFSET": "7"}
    settings |= {"JAX_COMPILATION_CACHE_DIR": "", "PYTHONPATH": str(Path(jm.__file__).parents[1])}
    command = [sys.executable, "-m", "jaxminimax", *PLAN.split()]
    assert subprocess.run(command, env=os.environ | settings, capture_output=True, text=True).stdout == expected


def test_without_an_output_the_plan_is_printed(run):
    run(f"{PLAN} --output batch.csv")
    assert run(PLAN).out == Path("batch.csv").read_text()
