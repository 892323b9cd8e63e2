"""Tables on which `forecast` could give a plausible wrong answer."""

import itertools
import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import jaxminimax as jm
from jaxminimax.reports import preparing


def forecast(run, frame, flags=""):
    frame.to_csv("table.csv", index=False)
    found = run(f"forecast table.csv --json --output out.csv --force {flags}").json
    return found, pd.read_csv("out.csv", engine="pyarrow")


@pytest.mark.long
@pytest.mark.parametrize(
    ("flags", "power"),
    [("--loss square", 2), ("--loss square --live --delay 2", 2), ("--loss absolute --advice leader --delay 1", 1)],
)
def test_real_forecasts_follow_the_level_and_the_unit_and_are_scored_to_float64(run, load, flags, power):
    plain = load.drop(columns="date")
    first, out = forecast(run, plain, flags)
    for level, unit in (1.7e9, 1), (0, 1e-20), (0, 3e12):
        moved = level + unit * plain
        found, own = forecast(run, moved, flags)
        assert ((own["prediction"] - level) / unit).tolist() == pytest.approx(out["prediction"].tolist(), abs=1e-4)
        assert found["bound"] / unit**power == pytest.approx(first["bound"], rel=1e-5)
        losses = moved[["b"]].assign(ours=own["prediction"]).sub(moved["outcome"], axis=0).abs().pow(power).sum()
        assert [found["best_loss"], found["loss"]] == pytest.approx(losses.tolist(), rel=1e-12, abs=0)


def test_a_chance_that_float32_would_round_to_one_still_loses_a_finite_amount(run, frame):
    truth = frame["outcome"].to_numpy()
    sharp, wrong = np.where(truth, 0.97, 0.03), truth.argmin()
    sharp[wrong] = 0.99999999
    mild = {name: np.where(truth, chance, 1 - chance) for name, chance in {"a": 0.7, "b": 0.6, "c": 0.5}.items()}
    found, out = forecast(run, pd.DataFrame({"sharp": sharp, **mild, "outcome": truth}), "--loss log --advice leader")
    assert (found["best"], found["best_loss"]) == ("sharp", pytest.approx(-79 * math.log(0.97) - math.log(1e-8)))
    assert found["loss"] == pytest.approx(-np.log(abs(1 - truth - out["prediction"])).sum(), rel=1e-12)
    assert found["regret"] <= found["bound"]


@pytest.mark.long
def test_the_headline_compares_likeliest_answers_and_the_guarantee_expected_mistakes(run, frame):
    truth = frame["outcome"]
    frame["coin"] = np.where(truth ^ (frame.index < 2), 0.6, 0.4)
    found, out = forecast(run, frame)
    right = (1 - abs((np.sign(out["prediction"] - 0.5) + 1) / 2 - truth)).mean()
    assert found["likeliest"]["experts"]["coin"] == found["likeliest"]["best_expert"] == 78 / 80
    assert (found["likeliest"]["ours"], found["best"]) == (pytest.approx(right), "good")
    assert found["score"]["best_expert"] == (frame["good"] == truth).mean()
    assert (
        f"Our accuracy is {right:.2%}. The best expert in hindsight, coin, has 97.50%" in run("forecast table.csv").out
    )
    table = jm.tables.read("table.csv")
    advice = jm.advise(jm.advisers.Stack(), table.experts, table.outcomes)
    assert out["probability"].tolist() == pytest.approx(np.asarray(advice.probabilities), abs=1e-5)


@pytest.mark.long
def test_rows_sorted_by_class_are_played_in_a_seeded_order_and_written_in_their_own(run, frame):
    coins = dict(zip(frame.columns[2:6], np.random.default_rng(0).integers(2, size=(4, 80)), strict=True))
    frame = frame.assign(**coins, id=range(100, 180), outcome=np.repeat([0, 1], 40))
    found, out = forecast(run, frame, "--seed 5")
    assert found["shuffled"] and "in a random order, with seed 5" in found["notes"][-1]
    assert found["likeliest"]["ours"] < 0.5 + 3 * 0.5 / math.sqrt(80)
    by_hand = forecast(run, frame.iloc[np.random.RandomState(5).permutation(80)], "--seed 5")[1]
    pd.testing.assert_frame_equal(out, by_hand.sort_values("id", ignore_index=True))
    blank = frame.assign(outcome=frame["outcome"].mask(frame.index == 79))
    for table, flags in (frame, "--keep-order"), (frame, "--cost 0.1"), (blank, ""):
        kept = forecast(run, table, flags)[0]
        assert not kept["shuffled"] and "played as they stand" in kept["notes"][-1]
    dated = forecast(run, frame.assign(date=pd.date_range("2026-01-01", periods=80).date))[0]
    assert not dated["shuffled"] and not any("sorted" in note for note in dated["notes"])


@pytest.mark.parametrize("counts", [(6, 6), (6, 7), (7, 7), (1, 12), (14,)])
def test_runs_of_classes_count_as_sorted_only_if_few_orders_have_them(counts):
    outcomes = np.repeat(np.arange(len(counts)), counts).astype(float)
    orders = [np.isin(range(len(outcomes)), ones) for ones in itertools.combinations(range(len(outcomes)), counts[0])]
    chance = np.mean([np.count_nonzero(np.diff(order)) < len(counts) for order in orders])
    table = jm.tables.read(pd.DataFrame({"a": np.linspace(0, 1, len(outcomes)), "outcome": outcomes}))
    assert preparing.is_sorted_by_class(table) == (chance < 1e-3)
    assert not preparing.is_sorted_by_class(replace(table, outcomes=np.roll(outcomes, 3)))


@pytest.mark.long
@pytest.mark.parametrize("flags", ["--loss square", "--loss square --live --delay 2"])
def test_a_wild_cell_is_a_gap_with_a_note_unless_it_is_kept(run, load, flags):
    load = load.drop(columns="date")
    gap = forecast(run, load.assign(c=load["c"].mask(load.index == 20)), flags)[1]
    load.loc[20, "c"] = -9999
    found, out = forecast(run, load, flags)
    assert out["prediction"].tolist() == gap["prediction"].tolist()
    assert "Took -9999 in column 'c' of row 21 for a gap" in found["notes"][-2]
    assert forecast(run, load, f"{flags} --keep-wild")[0]["plain_loss"] > 50 * found["plain_loss"]


def test_too_many_switches_are_refused_before_any_play(run, compilations):
    with compilations() as seen:
        assert "over the limit" in run("forecast full.csv --switches 10000000").error
    assert not seen


def test_only_a_lone_and_unusual_spike_is_wild():
    random = np.random.default_rng(0)
    truth = 42 + 5 * random.normal(size=(200, 1))
    plain = truth + random.normal(size=(200, 5))

    def wild(predictions, *cells):
        predictions = predictions.copy()
        for row, expert, value in cells:
            predictions[row, expert] = value
        found = preparing.wild_cells(predictions).tolist()
        assert preparing.wild_cells(1.7e9 + 1e-3 * predictions).tolist() == found
        assert preparing.wild_cells(predictions[:60]).tolist() == [cell for cell in found if cell[0] < 60]
        return found

    assert wild(plain) == wild(plain[:, :3]) == wild(plain, (50, 1, 90)) == []
    assert wild(plain, (0, 2, -999), (50, 1, 4200), (51, 0, -999)) == [[0, 2], [50, 1], [51, 0]]
    assert wild(plain, (slice(30, 90), 4, -999)) == [[row, 4] for row in range(30, 90)]
    assert wild(plain, (50, 0, 5000), (50, 1, 4000)) == []
    assert wild(plain, (50, slice(4), 42), (50, 4, 43)) == []
    assert wild(plain, (50, slice(3), np.nan), (50, 4, -999)) == []
    assert wild(np.zeros((200, 5)), (50, 0, 3)) == []
    assert wild(plain[:, [0, 0, 1]] + [0, 1e-3, 0]) == []


@pytest.mark.long
@pytest.mark.parametrize("flags", ["", "--lag 2"])
def test_a_class_that_only_the_last_outcome_names_changes_no_earlier_forecast(run, flags):
    rng = np.random.default_rng(0)
    truth = rng.choice(list("abc"), 30)
    votes = {name: np.where(rng.random(30) < 0.6, truth, rng.choice(list("abc"), 30)) for name in ("p", "q", "r", "s")}
    frame = pd.DataFrame(votes).assign(date=range(30), outcome=truth)
    before, after = (forecast(run, each, flags)[1] for each in (frame, frame.assign(outcome=[*truth[:-1], "d"])))
    columns = [f"{kind}_{name}" for kind in ("prediction", "probability") for name in "abc"]
    np.testing.assert_allclose(after[columns], before[columns], atol=1e-5)
    assert not after["prediction_d"].any()
