import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxminimax as jm
from jaxminimax.studies import RegretCurve, Results
from jaxminimax.studies.folder import AXES
from tests.studies.players import SHORT, Echo, stderr, stored_study

SIZES = np.array([10, 100, 1000])


def games_around(means, seed=0, along="rounds", games=50):
    """Games of the same number share most of their noise, as those of a study do. Some are not played yet."""
    random = np.random.default_rng(seed)
    noise = 1 + 0.3 * random.standard_normal((games, 1)) + 0.1 * random.standard_normal((games, 3))
    columns = {along: np.tile(SIZES, games), "game": np.repeat(np.arange(games), 3)}
    frame = pd.DataFrame(dict.fromkeys(AXES, 1) | columns | {"total": (noise * means).ravel(), "regret": -1})
    return Results(pd.DataFrame(), frame[(frame[along] > 10) | (frame["game"] < 40)], ())


def test_exponent_is_the_slope_and_its_standard_error_is_its_scatter():
    fits = pd.concat(games_around(SIZES**0.7, seed).exponents() for seed in range(60))
    assert abs(fits["exponent"].mean() - 0.7) < 4 * stderr(fits["exponent"])
    assert fits["stderr"].mean() == pytest.approx(fits["exponent"].std(), rel=0.3)
    assert (fits["note"] != "").sum() <= 2
    assert games_around(SIZES).exponents("regret")["exponent"].isna().all()
    assert games_around(SIZES).exponents(along="experts")["exponent"].isna().all()


def test_bent_curve_is_no_power_law_and_its_error_spans_its_slopes():
    (fit,) = games_around(10 ** np.array([0, 0.5, 0.74]), along="budget").exponents(along="budget").itertuples()
    assert fit.note.startswith("No power law")
    assert (fit.least_slope, fit.greatest_slope) == pytest.approx((0.24, 0.5), abs=0.03)
    assert fit.exponent - 2 * fit.stderr <= fit.least_slope < fit.greatest_slope <= fit.exponent + 2 * fit.stderr


def test_adversary_whose_setting_scales_is_fitted_as_one_or_told_to_take_a_name():
    def named(name, exponent):
        games = games_around(SIZES**exponent).games
        return games.assign(adversary=[name.format(1 / rounds) for rounds in games["rounds"]])

    def fits(*games):
        return Results(pd.DataFrame(), pd.concat(games, ignore_index=True), ()).exponents()

    scaled, fixed = named("Planted(edge={})", 0.7), named("Planted(edge=0.3)", 0.5)
    found = fits(scaled, fixed)
    assert found["adversary"].tolist() == ["Planted(…)", "Planted(edge=0.3)"]
    np.testing.assert_allclose(found["exponent"], [0.7, 0.5], atol=0.03)
    assert fits(scaled, named("Planted(edge={}5)", 0.6))["note"].str.contains("name it").all()


def test_differences_pair_the_games_of_one_number(finished):
    results = finished[1]
    names = results.table["forecaster"].unique()
    found = results.differences(names[0])
    totals = results.games.pivot(index="game", columns="row", values="total")
    paired = (totals[3] - totals[1]).to_numpy()
    assert found[["forecaster", "cost", "baseline"]].to_numpy().tolist() == [
        [names[1], cost, names[0]] for cost in (0, 0.5)
    ]
    np.testing.assert_allclose(found.loc[1, ["total_mean", "total_stderr"]].to_list(), [paired.mean(), stderr(paired)])
    assert found["bound"].isna().all()
    with pytest.raises(ValueError, match="baseline is 'Hedge'"):
        results.differences("Hedge")
    with pytest.raises(ValueError, match="RegretCurve"):
        results.curves()


@pytest.mark.parametrize("count", [3, 50])
def test_curve_is_the_regret_of_each_prefix(count):
    outcomes = jnp.asarray(np.arange(14) % 3 == 0, jnp.float32)
    record = jm.play(Echo(), SHORT, outcomes)
    found = jax.jit(RegretCurve(count))(record, outcomes, SHORT)
    excess = np.abs(np.asarray(record.predictions - outcomes)) - np.abs(SHORT - np.asarray(outcomes))
    ends = np.asarray(found["round"])
    assert ends.tolist() == ([5, 9, 14] if count == 3 else list(range(1, 15)))
    np.testing.assert_allclose(found["regret"], excess.cumsum(axis=1).max(axis=0)[ends - 1], atol=1e-5)
    np.testing.assert_array_equal(found["labels"], (ends + 1) // 2)


@pytest.mark.long
def test_curves_end_at_the_rows_of_the_table():
    results = stored_study(summary=RegretCurve(2)).run()
    curves, columns = results.curves(), ["cost", "total_mean", "total_stderr", "bound"]
    assert curves["round"].tolist() == [7, 14] * 4
    np.testing.assert_allclose(curves[1::2][columns], results.table[columns], atol=1e-5)
    assert curves["bound"][::2].isna().all()
