"""`plan` and `label` on a table whose experts name three classes."""

import numpy as np
import pandas as pd
import pytest

import jaxminimax as jm
from jaxminimax.cli import files
from jaxminimax.cli.options import Reader
from tests.cli.people import Person, naming_classes


@pytest.fixture
def frame(frame):
    return naming_classes(frame)


def test_a_plan_lists_the_classes_and_takes_them_by_name(run, frame):
    assert "Ant, Bee, Cat or skip" in run("plan pool.csv --budget 30 --output batch.xlsx").err
    batch = pd.read_excel("batch.xlsx")
    truth = frame.set_index("id")["outcome"][batch["id"]]
    batch.assign(outcome=truth.str.upper().tolist()).to_csv("batch.csv", index=False)
    table = jm.tables.read("pool.csv", outcomes="batch.csv")
    known = ~np.isnan(table.outcomes)
    assert 0 < len(batch) <= 30 and table.ids[known].tolist() == batch["id"].tolist()
    assert [table.class_names[int(k)].title() for k in table.outcomes[known]] == truth.tolist()


@pytest.mark.long
def test_label_resumes_after_a_class_that_no_expert_names_and_ranks_by_the_answers(run, frame, capsys):
    run("label pool.csv --cost 0.1 --labels labels.csv", Person(frame, capsys, patience=12))
    assert "Yak" in pd.read_csv("labels.csv")["outcome"].tolist()
    found = run("label pool.csv --labels labels.csv --json --output out.csv", Person(frame, capsys)).json
    saved, out = pd.read_csv("labels.csv"), pd.read_csv("out.csv")
    bought = out["queried"] == 1
    assert saved[["id", "outcome"]].to_numpy().tolist() == [
        *map(list, zip(out["id"][bought], frame["outcome"][bought], strict=True))
    ]
    losses = frame.iloc[:, 2:6].ne(frame["outcome"], axis=0)[bought].div(out["query_probability"][bought], axis=0).sum()
    behind = {expert["name"]: expert["behind"] for expert in found["standings"]}
    assert behind == pytest.approx(dict(losses - losses.min()), abs=1e-3)
    files.check(files.read(["pool.csv"], Reader(unlabelled=True)), "out.csv", force=False)

    saved.loc[len(saved) - 1, "outcome"] = "skip"
    saved.to_csv("labels.csv", index=False)
    skipped = run("forecast pool.csv --outcomes labels.csv --json").json
    assert skipped["bound"] == pytest.approx(found["bound"] + skipped["unanswered_adds"])
    assert skipped["unanswered_adds"] > 0
