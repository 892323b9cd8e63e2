"""`plan`, `label` and `forecast --cost` under other losses than 0-1."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxminimax as jm
from tests.cli.people import Person, naming_classes


@pytest.fixture
def frame(frame):
    """Three experts on outcomes near −1.7e9, which float32 would spoil. One cell is wild."""
    random = np.random.RandomState(0)
    truth = random.normal(-1.7e9, 30, 80).round(2)
    experts = {name: truth + random.normal(0, noise, 80).round(2) for name, noise in (("a", 2), ("b", 8), ("c", 9))}
    experts["b"][50] = -999
    return frame[["id"]].assign(**experts, outcome=truth)


@pytest.mark.long
def test_label_takes_real_numbers_and_resumes_without_its_flags(run, frame, capsys):
    first, second = Person(frame, capsys, patience=3), Person(frame, capsys)
    assert run("label pool.csv --loss pinball --level 0.7 --cost 0.3 --labels labels.csv", first).status == 130
    slips = run("label pool.csv --labels labels.csv", "yes\n1,020\nq\n").err
    assert slips.count("is not an outcome: type a number") == 2 and "--keep-wild" in slips
    found = run("label pool.csv --labels labels.csv --json", second).json
    expected = run("forecast full.csv --loss pinball --level 0.7 --cost 0.3 --json --output out.csv").json
    assert first.asked[:3] + second.asked == frame["id"][pd.read_csv("out.csv")["queried"] == 1].tolist()
    assert [found[name] for name in ("labels", "bound", "best")] == [expected["labels"], expected["bound"], "a"]
    assert 3 < found["labels"] < 80 and expected["total"] < expected["bound"]

    numbers = frame.columns[1:]
    frame.assign(**(frame[numbers] + 1.7e9) * 1e-9).to_csv("small.csv", index=False)
    small = run("forecast small.csv --loss pinball --level 0.7 --cost 3e-10 --json").json
    assert [small["total"], small["bound"]] == pytest.approx([1e-9 * expected["total"], 1e-9 * found["bound"]], 1e-5)


@pytest.mark.long
def test_a_plan_for_square_loss_is_replayed_and_pays_for_a_blank(run, frame):
    assert "a number such as" in run("plan pool.csv --loss square --budget 30 --output batch.xlsx").err
    batch = pd.read_excel("batch.xlsx")
    batch["outcome"] = batch["id"].map(frame.set_index("id")["outcome"]).map("{:,.2f}".format)
    batch.to_csv("batch.csv", index=False)
    found = run("forecast pool.csv --outcomes batch.csv --json --output out.csv").json
    bought = pd.read_csv("out.csv")["queried"] == 1
    assert frame["id"][bought].tolist() == batch["id"].tolist() and found["labels"] > 5
    assert pd.read_csv("out.csv")["outcome"][bought].tolist() == frame["outcome"][bought].tolist()
    batch.assign(outcome=["skip", *batch["outcome"][1:]]).to_csv("batch.csv", index=False)
    skipped = run("forecast pool.csv --outcomes batch.csv --json").json
    assert skipped["unanswered"] == 1 and skipped["bound"] > found["bound"]
    for _ in range(2):  # a top-up carries the answers, and is replaced while it is untouched
        assert run("plan pool.csv --budget 40 --outcomes batch.csv --output more.csv").status == 0
    assert pd.read_csv("more.csv")["outcome"].count() == len(batch) - 1


@pytest.mark.long
def test_brier_loss_takes_a_class_that_no_expert_names_and_log_loss_must_be_bounded(run, frame, capsys):
    votes = {
        name: np.random.RandomState(k).randint(2, size=80) for k, name in enumerate(["a", "b", "c", "d", "outcome"])
    }
    frame = naming_classes(frame[["id"]].assign(text="", **votes))
    frame.to_csv("full.csv", index=False)
    frame.drop(columns="outcome").to_csv("pool.csv", index=False)
    found = run("label pool.csv --loss brier --cost 0.05 --labels labels.csv --json", Person(frame, capsys)).json
    assert "Yak" in Path("labels.csv").read_text()
    expected = run("forecast full.csv --loss brier --cost 0.05 --json").json
    assert (found["labels"], found["bound"]) == (expected["labels"], expected["bound"])
    assert "Brier" in run("plan pool.csv --loss log --budget 9").error


@pytest.mark.long
def test_a_run_that_passes_its_bound_says_why(run, monkeypatch):
    line = "forecast coins.csv --cost 0.1"
    pd.DataFrame({"a": 0, "b": 1, "outcome": np.arange(80) % 2}).to_csv("coins.csv", index=False)
    assert "over the bound" not in run(line).out
    monkeypatch.setattr("jaxminimax.labelling.buyer.guarded_bound", lambda _: jm.Estimate(-9.0, 0.0))
    assert "over the bound. That can happen, as labels are bought at random" in " ".join(run(line).out.split())
