import re
import shutil
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import jaxminimax as jm
from jaxminimax.cli import files
from jaxminimax.cli.options import Reader


@pytest.mark.long
def test_the_figures_are_those_of_the_library(run):
    found, table, key = run("forecast full.csv --seed 3 --json").json, jm.tables.read("full.csv"), jax.random.key(3)
    value = jm.game_value(table.experts, key=key, playouts=65_536)
    record = jm.play(jm.Guarded(jm.Minimax(), advice=jm.advisers.Stack()), table.experts, table.outcomes, key=key)
    hedge = jm.play(jm.baselines.Hedge(), table.experts, table.outcomes, key=key)
    assert [found[name] for name in ("experts", "rounds", "labels", "best", "brier")] == [4, 80, 80, "good", None]
    assert [found["game_value"], found["game_value_stderr"]] == pytest.approx(np.array(value))
    assert found["bound"] == pytest.approx(1.25 * float(value.mean))
    assert found["regret"] == found["certified_regret"] == pytest.approx(float(record.regret))
    assert found["baselines"]["Hedge"]["regret"] == pytest.approx(float(hedge.regret))


@pytest.mark.long
def test_the_text_leads_with_the_accuracy_and_then_gives_the_guarantee(run, frame):
    done = run("forecast -", Path("full.csv").read_text().replace("good", "[red]good\x1b[0m"))
    for part in "4 experts, 80 rounds.", "in expectation", "AdaHedge", r"[red]good\x1b[0m":
        assert part in done.out
    assert r"Experts: '[red]good\x1b[0m', '[red]fair', '=poor', 'coin'." in done.out
    votes, ours = frame.iloc[:, 2:6], run("forecast full.csv --json").json["likeliest"]["ours"]
    vote = 1 - abs((np.sign(votes.mean(axis=1) - 0.5) + 1) / 2 - frame["outcome"]).mean()
    answer, guarantee = done.out.split("\n\n")[1:3]
    assert re.findall(r"[\d.]+%", answer) == [f"{x:.2%}" for x in (ours, (frame.good == frame.outcome).mean(), vote)]
    assert guarantee.startswith("Guarantee: ") and ". " not in guarantee
    assert "\x1b" not in done.out + done.err
    assert "Brier" not in done.out
    assert done.err.splitlines() == list(jm.tables.read("full.csv").notes)


def test_without_a_table_it_reads_the_example():
    assert np.array_equal(files.read(None, Reader())[0].experts, jm.tables.example().experts)


def test_outputs_keep_the_ids_and_probabilities_get_a_brier_score(run, frame):
    frame["coin"] = np.linspace(0, 1, 80)
    frame.loc[:2, "coin"] = None
    frame.to_csv("soft.csv", index=False)
    done = run("forecast soft.csv --output out.csv --plot regret.png --json")
    assert "Filled in 3 missing predictions" in done.err
    out, mean = pd.read_csv("out.csv"), frame.iloc[:, 2:6].fillna(0.5).mean(axis=1)
    assert out["id"].tolist() == [name if name[0] == "q" else f"'{name}" for name in frame["id"]]
    assert (out["prediction"] - out["outcome"]).abs().sum() == pytest.approx(done.json["loss"], rel=1e-5)
    assert done.json["brier"] == pytest.approx(((out["prediction"] - frame["outcome"]) ** 2).mean())
    assert done.json["brier_of_mean"] == pytest.approx(((mean - frame["outcome"]) ** 2).mean())
    assert Path("regret.png").read_bytes().startswith(b"\x89PNG")
    assert "drawn by those probabilities" in run("forecast soft.csv").out


def test_blank_outcomes_are_hidden_rounds_with_a_certified_regret(run, frame):
    frame.loc[70:, "outcome"] = None
    frame.to_csv("part.csv", index=False)
    found = run("forecast part.csv --json --output out.csv").json
    assert [found[name] for name in ("labels", "regret", "bound", "best", "baselines")] == [70, None, None, "good", {}]
    ours, experts, seen = (
        pd.read_csv("out.csv")["prediction"].to_numpy(),
        frame.iloc[:, 2:6].to_numpy().T,
        frame.outcome,
    )
    worst = np.where(seen.isna(), abs(ours - experts), abs(ours - seen.to_numpy()) - abs(experts - seen.to_numpy()))
    assert found["certified_regret"] == pytest.approx(worst.sum(axis=1).max(), abs=1e-4)
    assert "10 of the outcomes are blank" in run("forecast part.csv").out


def test_best_guesses_use_later_labels_too_and_contradict_none(run, frame):
    truth, blank = frame["outcome"].copy(), frame.index < 20
    frame["good"], frame["coin"] = frame["coin"], truth ^ (frame.index == 50)
    frame.assign(outcome=truth.mask(blank)).to_csv("part.csv", index=False)
    for _ in range(2):  # its own output is replaced
        assert run("forecast part.csv --output out.csv").status == 0
    out = pd.read_csv("out.csv")
    assert list(out) == ["id", "prediction", "probability", "queried", "query_probability", "outcome", "best_guess"]
    assert out["best_guess"].tolist() == truth.tolist()
    assert abs(out["prediction"] - truth)[blank].sum() > 2


def test_experts_who_tie_are_all_named_and_uneven_coverage_is_pointed_out(run, frame):
    truth, turn = frame["outcome"], frame.index % 2 == 0
    busy = {"busy": truth ^ (frame.index < 10), "twin": truth ^ (frame.index >= 70)}
    pd.DataFrame({**busy, "even": truth.where(turn), "odd": truth.mask(turn), "outcome": truth}).to_csv("crowd.csv")
    found, text = run("forecast crowd.csv --json").json, run("forecast crowd.csv").out
    assert (found["best"], found["best_experts"], found["best_loss"]) == ("busy", ["busy", "twin"], 10)
    assert (found["plain_loss"], found["score"]["plain"]) == (0, 1)
    for part in "busy and twin, tie at 87.50%", "those who answered has 100.00%", "from 40 to 80 rounds":
        assert part in text


def test_no_outcomes_at_all_still_give_the_game_value(run):
    found = run("forecast pool.csv --unlabelled --json").json
    assert found["game_value"] == run("forecast full.csv --json").json["game_value"]
    assert [found[name] for name in ("labels", "regret", "best")] == [0, None, None]


def test_a_cost_buys_some_labels_and_ranks_the_experts_by_them(run, frame):
    found = run("forecast full.csv --cost 0.1 --json --output out.csv").json
    out = pd.read_csv("out.csv")
    bought = out["queried"] == 1
    assert 0 < found["labels"] == bought.sum() < 80
    assert found["total"] == pytest.approx(found["regret"] + 0.1 * found["labels"])
    assert found["game_value"] < found["bound"]
    errors = frame.iloc[:, 2:6].ne(frame["outcome"], axis=0)[bought]
    losses = errors.div(out["query_probability"][bought], axis=0).sum()
    behind = {expert["name"]: expert["behind"] for expert in found["standings"]}
    assert behind == pytest.approx(dict(losses - losses.min()), abs=1e-3)
    assert found["best"] == found["standings"][0]["name"] == losses.idxmin()
    text = run("forecast full.csv --cost 0.1").out
    for part in "plus label costs (0.1 a label)", "in the running", "Model Picker":
        assert part in text


def test_a_blank_outcome_that_a_cost_wants_is_named(run, frame):
    run("forecast full.csv --cost 0.1 --output out.csv")
    row = pd.read_csv("out.csv").query("queried == 1").index[3]
    frame.loc[row, "outcome"] = None
    frame.to_csv("part.csv", index=False)
    error = run("forecast part.csv --cost 0.1").error
    assert repr(frame["id"][row]) in error
    assert "jaxminimax label" in error


def test_its_own_output_is_replaced_until_somebody_changes_it(run):
    assert run("forecast full.csv --output out.csv").status == 0
    shutil.copy("out.csv", "copy.csv")
    assert run("forecast full.csv --output copy.csv").status == 0
    assert run("forecast full.csv --seed 1 --output out.csv").status == 0
    changed = pd.read_csv("out.csv")
    changed.loc[3, "outcome"] ^= 1
    changed.to_csv("out.csv", index=False)
    assert "--force" in run("forecast full.csv --seed 1 --output out.csv").error
    assert pd.read_csv("out.csv").equals(changed)
