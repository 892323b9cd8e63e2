"""`forecast` beyond the binary game: real outcomes, classes, live use and switches."""

from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import jaxminimax as jm

KEY = jax.random.key(0)


def test_square_loss_is_scored_truly_and_the_bound_pays_for_outcomes_out_of_range(run, load):
    found = run("forecast load.csv --loss square --json --output out.csv --plot regret.svg").json
    ours, truth, mean = pd.read_csv("out.csv")["prediction"], load["outcome"], load[["a", "b", "c"]].mean(axis=1)
    filled = load[["a", "b", "c"]].apply(lambda column: column.fillna(mean))
    losses = filled.sub(truth, axis=0).pow(2).sum()
    rmse = {
        "ours": ((ours - truth) ** 2).mean(),
        "best_expert": losses.min() / 40,
        "plain": ((mean - truth) ** 2).mean(),
    }
    assert [found["score"][who] ** 2 for who in rmse] == pytest.approx(list(rmse.values()), rel=1e-5)
    assert (found["loss"], found["best"]) == (pytest.approx(40 * rmse["ours"], rel=1e-5), losses.idxmin())
    low, high = filled.min().min(), filled.max().max()
    inside = truth.clip(low, high)
    adds = filled.apply(lambda own: (2 * (own - ours) * (truth - inside)).sum()).max()
    assert (found["outside_range"], found["outside_range_adds"]) == ((truth != inside).sum(), pytest.approx(adds, 1e-3))
    assert found["regret"] <= found["bound"] == pytest.approx(1.25 * np.log(3) * (high - low) ** 2 / 2 + adds, 1e-3)
    text = run("forecast load.csv --loss square").out
    assert "Our RMSE is" in text and "outside the experts' range" in text
    assert "<svg" in Path("regret.svg").read_text()


def test_blank_real_outcomes_are_left_out_and_a_shorter_table_compiles_nothing(run, load, compilations):
    load.loc[[3, 39], ["a", "b", "c", "outcome"]] = [98, 101, 104, np.nan]  # which leaves both tables one range
    load.to_csv("part.csv", index=False)
    load.dropna(subset="outcome").to_csv("known.csv", index=False)
    found = run("forecast part.csv --loss square --json --output out.csv --plot regret.svg").json
    assert run("forecast load.csv --loss square").status == 0
    with compilations() as seen:
        known = run("forecast known.csv --loss square --json --output known_out.csv --plot regret.svg").json
    assert not seen
    assert (found["labels"], found["regret"]) == (38, pytest.approx(known["regret"], rel=1e-4))
    out = pd.read_csv("out.csv")
    assert out["best_guess"].drop([3, 39]).tolist() == load["outcome"].dropna().tolist()
    assert out["best_guess"][39] == pytest.approx(out["prediction"][39], rel=1e-4)


@pytest.mark.long
def test_under_a_delay_an_outcome_first_moves_the_forecast_that_many_rows_later(run, load):
    load.assign(outcome=load["outcome"].mask(load.index == 0, -1e4)).to_csv("moved.csv", index=False)
    for name in "load", "moved":
        found = run(f"forecast {name}.csv --loss absolute --advice leader --delay 1 --output {name}.tsv --json").json
        assert found["regret"] <= found["bound"]
    one, other = (pd.read_table(f"{name}.tsv")["prediction"] for name in ("load", "moved"))
    assert (one != other).idxmax() == 2


@pytest.mark.long
def test_live_forecasts_are_a_streams_and_never_change(run, load):
    delay = 2
    stream, expected, rows = jm.Stream(3, jm.losses.Square(), delay=delay), [], load[["a", "b", "c"]].to_numpy()
    for day, row in enumerate(rows):
        if day > delay:
            stream.learn(load["outcome"][day - delay - 1])
        expected.append(stream.predict(row))
    line = f"forecast today.csv --loss square --live --delay {delay} --output out.csv"
    for days in 14, 31, 40:
        load[:days].assign(outcome=load["outcome"][: days - delay - 1]).to_csv("today.csv", index=False)
        found = run(f"{line} --json").json
        assert pd.read_csv("out.csv")["prediction"].tolist() == pytest.approx(expected[:days], rel=1e-7)
    assert found["forecasts"][-1] == {"id": "2026-02-09", "prediction": pytest.approx(expected[-1]), "final": True}
    assert found["regret"] <= found["bound"] == pytest.approx(stream.bound)
    assert f"Forecast for date 2026-02-09: {expected[-1]:.6g}" in run(line).out


def test_live_forecasts_that_miss_an_outcome_are_marked_as_not_final(run, load):
    load.assign(outcome=load["outcome"][:35]).to_csv("today.csv", index=False)
    text = run("forecast today.csv --loss square --live --delay 2 --output out.csv").out
    assert "from date 2026-02-08 on are not final" in text and "--delay" in text
    assert pd.read_csv("out.csv")["final"].tolist() == [1] * 38 + [0] * 2


@pytest.mark.long
def test_classes_keep_their_names_and_hedges_smaller_bound_is_a_sentence(run, recwarn):
    names = np.array([f"class {k:02}" for k in range(40)])
    truth = np.random.default_rng(0).integers(40, size=64)
    said = {f"m{k}": names[(k + np.arange(64)) % 40] for k in range(40)}
    pd.DataFrame(said | {"outcome": names[truth]}).to_csv("many.csv")
    found, out = run("forecast many.csv --advice leader --json --output out.csv").json, pd.read_csv("out.csv")
    chances = out[[f"prediction_{name}" for name in names]].to_numpy()
    assert out["prediction"].tolist() == names[chances.argmax(axis=1)].tolist()
    assert out["outcome"].tolist() == names[truth].tolist()
    assert found["loss"] == pytest.approx(64 - chances[np.arange(64), truth].sum(), rel=1e-5)
    assert (found["best_loss"], found["game_value"]) == (64 - np.bincount((truth - np.arange(64)) % 40).max(), None)
    assert found["game_value_lower"] < found["hedge_bound"] == pytest.approx(np.sqrt(64 * np.log(40) / 2))
    assert "Hedge has a smaller bound" in run("forecast many.csv --advice leader --output out.csv").out
    assert not recwarn


@pytest.mark.long
def test_switches_measure_regret_against_the_best_sequence(run, frame):
    truth, early = frame["outcome"], frame.index < 40
    frame.assign(good=truth ^ early, coin=truth ^ ~early).to_csv("change.csv", index=False)
    found = run("forecast change.csv --switches 1 --json").json
    assert found["best_sequence_loss"] == 0
    assert found["loss"] == found["regret"] < min(found["bound"], found["best_loss"])
    assert "with at most 1 switch has 100.00%" in run("forecast change.csv --switches 1").out
