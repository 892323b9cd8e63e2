"""`forecast` on tables with dates: panels, quantiles and intervals."""

import math
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import jaxminimax as jm
from jaxminimax.advisers.skill import scales

KEYS = ["store", "date", "cutoff"]


@pytest.fixture
def shops(run):
    """Three experts' forecasts for three stores, one and two weeks ahead. The last two dates have no outcome."""
    random, weeks = np.random.default_rng(0), pd.date_range("2031-01-04", periods=14, freq="7D").astype(str)
    sales = {
        store: size * (10 + random.normal(size=14)) for store, size in {"north": 1, "=south": 10, "$we$t": 3}.items()
    }
    noise = [0.02, 0.05, 0.1, 0]
    rows = [
        (store, weeks[k + ahead], weeks[k], *own[k + ahead] * (1 + ahead * random.normal(size=4) * noise))
        for store, own in sales.items()
        for k in range(12)
        for ahead in (1, 2)
    ]
    frame = pd.DataFrame(rows, columns=[*KEYS, "a", "b", "c", "outcome"])
    return frame.assign(outcome=frame["outcome"].mask(frame["date"] >= weeks[12]))


def forecast(run, frame, flags="--loss square"):
    frame.to_csv("table.csv", index=False)
    found = run(f"forecast table.csv --json --output out.parquet --force {flags}").json
    return found, pd.read_parquet("out.parquet")


@pytest.mark.long
def test_a_panel_is_played_by_the_library_s_guard_and_scored_beside_the_median(run, shops):
    found, out = forecast(run, shops, "--loss square --weights weights.csv")
    assert [found[name] for name in ("advice", "experts", "dates", "series", "lag_found")] == ["skill", 3, 13, 3, 0]
    assert out[KEYS].astype(str).equals(shops[KEYS].astype(str))
    with jax.enable_x64():
        when = {"dates": shops["date"], "issued": shops["cutoff"], "series": shops["store"]}
        game = jm.Game(shops[["a", "b", "c"]].to_numpy().T, jm.losses.Square(), **when)
        advice = jax.device_get(
            jm.advise(jm.advisers.Skill(), game, shops["outcome"], observed=shops["outcome"].notna())
        )
    assert out["prediction"].tolist() == pytest.approx(advice.predictions)
    assert pd.read_csv("weights.csv")[["a", "b", "c"]].to_numpy() == pytest.approx(advice.weights)
    assert list(found["weights"].values()) == pytest.approx(
        advice.weights[shops["cutoff"] == "2031-03-22"].mean(axis=0)
    )

    experts = shops[["a", "b", "c"]]
    said = {"ours": out["prediction"], "median": experts.median(axis=1), "plain": experts.mean(axis=1)}
    squares = pd.DataFrame(said | {"best_expert": shops["a"]}).sub(shops["outcome"], axis=0).dropna() ** 2
    assert [found["score"][who] ** 2 for who in squares] == pytest.approx(squares.mean().tolist())
    assert found["regret"] <= found["bound"]
    days = (pd.to_datetime(shops["date"]) - pd.to_datetime(shops["cutoff"])).dt.days
    for kind, labels in {"horizon": days, "series": shops["store"]}.items():
        shown = pd.DataFrame(found[f"by_{kind}"]).set_index(kind).sort_index()[squares.columns]
        assert shown.to_numpy() ** 2 == pytest.approx(squares.groupby(labels).mean().to_numpy())
    assert (
        found["by_series"][0]["series"] == (squares["ours"] - squares["median"]).groupby(shops["store"]).sum().idxmax()
    )
    assert len(found["forecasts"]) == shops["outcome"].isna().sum()
    text = run("forecast table.csv --loss square --plot shops.svg").out
    for part in (
        "13 dates, 3 series",
        "outcomes up to its issue day, 'cutoff'",
        "by horizon",
        "we do worst",
        "too loose",
        "Weight",
    ):
        assert part in text
    assert "outcome" in Path("shops.svg").read_text()


@pytest.mark.long
def test_the_order_of_rows_the_names_the_unit_and_live_change_no_forecast(run, shops):
    first = forecast(run, shops)[1]["prediction"]
    shuffled = shops.sample(frac=1, random_state=0)
    assert forecast(run, shuffled)[1]["prediction"].tolist() == first[shuffled.index].tolist()
    assert forecast(run, shops, "--loss square --live")[1]["prediction"].tolist() == first.tolist()
    other = shops.assign(store=shops["store"].str[::-1], **(1e-20 * shops[["a", "b", "c", "outcome"]]))
    assert (1e20 * forecast(run, other)[1]["prediction"]).tolist() == pytest.approx(first.tolist())


@pytest.mark.long
@pytest.mark.parametrize(("flags", "first"), [("", "2031-02-01"), ("--lag 10d", "2031-02-15")])
def test_an_outcome_first_moves_the_forecasts_issued_once_it_is_known(run, shops, flags, first):
    moved = shops.assign(outcome=shops["outcome"].mask(shops["date"] == "2031-02-01", shops["c"].round(-1)))
    one, other = (forecast(run, each, f"--loss square --interval 50 {flags}")[1] for each in (shops, moved))
    differs = (one[["prediction", "lower"]].fillna(0) != other[["prediction", "lower"]].fillna(0)).any(axis=1)
    assert shops["cutoff"][differs].min() == first


@pytest.mark.long
def test_a_single_series_is_played_in_date_order_unless_the_order_is_kept(run, load):
    for flags in "--loss square", "--loss square --live --delay 2":
        found, out = forecast(run, load[::-1], flags)
        assert out["prediction"].tolist()[::-1] == forecast(run, load, flags)[1]["prediction"].tolist()
        assert found["advice"] == "mixture" and "in the order of 'date'" in found["notes"][-1]
    assert "--delay alone" in run("forecast load.csv --loss square --delay 2 --lag 2d").error
    kept = forecast(run, load[::-1], "--loss square --keep-order")[1]
    assert kept["prediction"].tolist() == forecast(run, load[::-1].drop(columns="date"))[1]["prediction"].tolist()


@pytest.mark.long
def test_classes_on_one_date_are_forecast_together_and_the_report_names_the_lag(run, frame):
    frame = frame.assign(date=pd.date_range("2031-01-01", periods=8).astype(str).repeat(10))
    found, out = forecast(run, frame, "")
    assert (found["forecaster"], found["dates"], found["lag_found"]) == ("Guarded AdaHedge", 8, 1)
    assert "--lag" in found["notes"][-1] and found["regret"] <= found["bound"] and found["baselines"]
    flipped = forecast(run, frame.assign(outcome=frame["outcome"] ^ (frame.index // 10 == 1)), "")[1]
    assert (flipped["probability"] != out["probability"]).idxmax() // 10 == 2
    assert "8 dates" in run("forecast table.csv --plot regret.png").out
    assert forecast(run, frame, "--keep-order")[0]["loss"] == run("forecast full.csv --json").json["loss"]


@pytest.mark.long
def test_weights_for_classes_come_from_an_adviser_that_has_them(run):
    assert run("forecast full.csv --weights weights.csv --json").json["advice"] == "mixture"
    weights = pd.read_csv("weights.csv", index_col="id")
    assert weights.sum(axis=1).tolist() == pytest.approx([1] * 80, abs=1e-5) and weights.iloc[-1].idxmax() == "good"


@pytest.mark.long
def test_a_panel_without_outcomes_gets_the_plain_mean_and_no_score(run, shops):
    found, out = forecast(run, shops.drop(columns="outcome"), "--loss square --unlabelled --interval 80")
    assert out["prediction"].tolist() == pytest.approx(shops[["a", "b", "c"]].mean(axis=1).tolist())
    assert (found["score"]["ours"], found["coverage"], len(found["forecasts"])) == (None, None, len(shops))
    assert "no score yet" in run("forecast table.csv --loss square --unlabelled --plot none.png").out


@pytest.mark.long
def test_quantiles_never_cross_and_are_scored_each_at_its_level(run, shops):
    levels = {0.1: -1, 0.5: 0, 0.9: 1}
    long = shops.melt([*KEYS, "outcome"], var_name="model", value_name="predicted")
    width = np.where(long["model"] == "c", -2, 1)  # whose own quantiles cross
    long = pd.concat(
        [long.assign(quantile_level=k, predicted=long["predicted"] + z * width) for k, z in levels.items()]
    )
    flags = "--loss pinball --long-columns store+date+cutoff+quantile_level,model,predicted"
    found, out = forecast(run, long, f"{flags} --plot bands.png")
    assert len(out) == 3 * len(shops) and (np.diff(out["prediction"].to_numpy().reshape(-1, 3)) >= 0).all()
    miss, level = out["outcome"] - out["prediction"], out["quantile_level"]
    mean = np.maximum(level * miss, (level - 1) * miss).mean()
    assert [found["score"]["ours"], found["score"]["wis"]] == pytest.approx([mean, 2 * mean])
    assert list(found["forecasts"][0]["prediction"]) == ["0.1", "0.5", "0.9"]
    assert "(WIS)" in run(f"forecast table.csv {flags}").out
    assert "give intervals themselves" in run(f"forecast table.csv {flags} --interval 80").error


def test_intervals_are_those_of_a_slow_rule_that_reads_each_past_afresh(run, shops):
    found, out = forecast(run, shops, "--loss square --interval 80")
    with jax.enable_x64():
        when = {"dates": shops["date"], "issued": shops["cutoff"], "series": shops["store"]}
        shops["sigma"] = np.asarray(scales(jm.Game(shops[["a", "b", "c"]].to_numpy().T, jm.losses.Square(), **when)))
    shops["error"], units, radii = abs(shops["outcome"] - out["prediction"]), {}, {}
    shops["radius"] = np.nan
    for row in shops.sort_values("cutoff").itertuples():
        past = shops[(shops["date"] <= row.cutoff) & shops["error"].notna()]
        own = 0.8 ** (past["date"].rank(method="dense", ascending=False) - 1) * (past["store"] == row.store)
        units[row.Index] = np.array(
            [1, row.sigma, (row.sigma * (row.sigma + own @ past["error"]) / (1 + own.sum())) ** 0.5]
        )
        if (rank := math.ceil(round((len(past) + 1) * 0.8, 9))) > len(past):
            continue
        radii[row.Index] = (
            np.sort([past["error"][k] / units[k] for k in past.index], axis=0)[rank - 1] * units[row.Index]
        )
        past = past.dropna(subset="radius")
        scores = sum((2 * radii[k] + 10 * np.maximum(past["error"][k] - radii[k], 0) for k in past.index), np.zeros(3))
        excess = (past["error"] > past["radius"]) - 0.2
        widening = 0.05 * (excess.groupby(past["date"]).mean().sum() + excess[past["store"] == row.store].sum())
        weights = scores**-32.0 if len(past) else None
        shops.loc[row.Index, "radius"] = np.average(radii[row.Index], weights=weights) * math.exp(widening)
    assert (out["upper"] - out["prediction"]).tolist() == pytest.approx(shops["radius"].tolist(), nan_ok=True)
    scored = out.dropna(subset=["lower", "outcome"])
    assert found["coverage"] == scored["outcome"].between(scored["lower"], scored["upper"]).mean()


@pytest.mark.parametrize(
    ("flags", "hint"),
    [
        ("table.csv --loss square --lag 7d --delay 2", "pass --delay alone"),
        ("table.csv --loss square --lag 7d --keep-order", "--keep-order"),
        ("table.csv --loss square --lag soon", "such as 14d"),
        ("table.csv --loss square --interval 0.8", "--interval"),
        ("table.csv --loss square --weights out.csv --output out.csv", "another name"),
        ("table.csv --loss square --weights table.csv", "is an input"),
        ("full.csv --lag 7d", "--date COLUMN"),
        ("full.csv --interval 80", "has classes"),
        ("full.csv --advice skill", "use --advice stack"),
        ("full.csv --advice stack --weights w.csv", "use --advice mixture"),
        ("full.csv --cost 0.1 --weights w.csv", "leave out --cost"),
    ],
)
def test_flags_that_do_not_suit_the_table_are_refused(run, shops, flags, hint):
    shops.to_csv("table.csv", index=False)
    assert hint in run(f"forecast {flags}").error
