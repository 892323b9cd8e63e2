from pathlib import Path

import pandas as pd
import pytest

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
def test_forecast_queries_exactly_the_planned_rows_whichever_flags_are_forgotten(run, frame, filled, flags):
    found = run(f"forecast pool.csv --outcomes batch.csv {flags} --json --output out.csv").json
    assert frame["id"][pd.read_csv("out.csv")["queried"] == 1].tolist() == filled["id"].tolist()
    assert 0 < found["labels"] <= found["budget"] == 30
    assert found["certified_regret"] == run("forecast full.csv --budget 30 --seed 5 --json").json["certified_regret"]


def test_another_seed_gets_the_flags_that_mend_it(run, filled):
    assert run("forecast pool.csv --outcomes batch.csv --seed 6").error.endswith("pass --budget 30 --seed 5.")


def test_a_gap_in_the_batch_is_named_and_the_other_labels_still_serve(run, filled):
    filled.loc[2, "outcome"] = None
    filled.to_csv("batch.csv", index=False)
    assert repr(filled["id"][2]) in run("forecast pool.csv --outcomes batch.csv --budget 30").error
    done = run("forecast pool.csv --outcomes batch.csv --json")
    assert repr(filled["id"][2]) in done.err
    assert (done.json["labels"], done.json["bound"]) == (len(filled) - 1, None)


def test_a_batch_for_another_table_is_refused(run, frame, filled):
    frame.assign(coin=1 - frame["coin"]).drop(columns="outcome").to_csv("other.csv", index=False)
    assert "planned for another table" in run("forecast other.csv --outcomes batch.csv").error


def test_a_blank_plan_may_be_replaced_but_not_a_filled_one(run, filled):
    before = Path("batch.csv").read_bytes()
    assert "holds labels" in run(f"{PLAN} --output batch.csv").error
    assert Path("batch.csv").read_bytes() == before
    assert run(f"{PLAN} --output batch.xlsx").status == 0


def test_without_an_output_the_plan_is_printed(run):
    run(f"{PLAN} --output batch.csv")
    assert run(PLAN).out == Path("batch.csv").read_text()
