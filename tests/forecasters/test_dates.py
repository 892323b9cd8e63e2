"""Games with dates: when outcomes may be used, the guard for a day of many rows, `Skill`, and sets of quantiles."""

import dataclasses
import datetime

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxminimax as jm
from jaxminimax import advisers, baselines, losses
from jaxminimax.forecasters.panel import play_panel
from tests import games, slow
from tests.forecasters import slow_skill
from tests.forecasters.test_own_forecasters import OwnLeader

KEY, LEVELS, LAG = jax.random.key(0), np.array([0.1, 0.5, 0.9]), 1
LOSSES = {"square": losses.Square(), "pinball": losses.Pinball(0.8), "quantiles": losses.Quantiles(LEVELS)}


@dataclasses.dataclass
class Panel:
    experts: np.ndarray
    outcomes: np.ndarray
    dates: np.ndarray
    issued: np.ndarray
    series: np.ndarray

    def game(self, kind):
        table = self.experts if kind == "quantiles" else self.experts[..., 1]
        return jm.Game(table, LOSSES[kind], dates=self.dates, issued=self.issued, series=self.series, lag=LAG)

    def rows(self, chosen):
        return Panel(self.experts[:, chosen], *(each[chosen] for each in dataclasses.astuple(self)[1:]))

    def forecasts(self, kind, forecaster=None):
        return np.asarray(jm.play(forecaster or skilled(), self.game(kind), self.outcomes, key=KEY).predictions)


def skilled():
    return jm.Guarded(baselines.AdaHedge(), advice=advisers.Skill())


def ragged():
    """Three series at two horizons, in no order, with rows missing, two stale rows, gaps and a date with no outcome."""
    rng = np.random.default_rng(0)
    issued, series, horizon = (each.ravel() for each in np.meshgrid([0, 1, 2, 4, 5, 6, 7, 9, 10, 11], range(3), [0, 2]))
    horizon[(issued == 7) & (horizon == 0) & (series < 2)] = -5
    dates, sizes = issued + horizon, 3.0**series
    outcomes = sizes * rng.normal(5, 1, (3, 14))[series, dates]
    centres = outcomes + sizes * (series - 1 + rng.normal(size=(4, len(dates))) * np.array([[0.3], [1], [1], [2]]))
    experts = centres[..., None] + sizes[:, None] * rng.normal([-1, 0, 1], 0.6, (4, len(dates), 3))
    experts[1, ::4], experts[3, issued < 5], outcomes[dates == 6] = np.nan, np.nan, np.nan
    kept = rng.permutation(np.flatnonzero((rng.random(len(dates)) < 0.85) | (horizon < 0)))
    return Panel(experts, outcomes, dates, issued, series).rows(kept)


PANEL = ragged()
CLOSES = slow_skill.closing_days(PANEL.dates, PANEL.issued, LAG)


@pytest.mark.parametrize("seed", range(20))
def test_the_timing_follows_the_three_rules(seed):
    rng = np.random.default_rng(seed)
    issued, lag = rng.integers(0, 9, 25), seed % 3
    dates = issued + rng.choice([-3, 0, 1, 2, 3], 25, p=[0.04, 0.24, 0.24, 0.24, 0.24])
    timing, closes = (
        jm.Game(np.zeros((1, 25)), dates=dates, issued=issued, lag=lag).timing,
        slow_skill.closing_days(dates, issued, lag),
    )
    assert (timing.stale == np.isnan(closes)).all()
    assert (np.append(np.unique(issued), np.inf)[timing.closes] == closes)[~timing.stale].all()
    for slot in range(timing.slots):
        rows = np.flatnonzero(timing.slot == slot)[np.argsort(timing.turn[timing.slot == slot])]
        assert (timing.closes[rows[:-1]] <= timing.day[rows[1:]]).all()


LATE = {
    "skill, quantiles": ("quantiles", skilled()),
    "skill, square": ("square", skilled()),
    "minimax": ("pinball", jm.Minimax()),
    "user's": ("square", OwnLeader()),
    "guarded minimax, skill": ("pinball", jm.Guarded(jm.Minimax(), advice=advisers.Skill())),
    "guarded minimax, mixture": ("square", jm.Guarded(jm.Minimax(), advice=advisers.Mixture())),
    "guarded adahedge": ("quantiles", jm.Guarded(baselines.AdaHedge())),
    "hedge": ("quantiles", baselines.Hedge()),
    "adahedge": ("square", baselines.AdaHedge()),
    "leader": ("quantiles", baselines.FollowTheLeader()),
    "mlpol": ("quantiles", baselines.MLpol()),
    "boa": ("quantiles", baselines.BOA()),
    "fixed share": ("quantiles", baselines.FixedShare()),
}
QUICK = ("skill, quantiles", "minimax", "user's")


@pytest.mark.parametrize("name", [pytest.param(name, marks=() if name in QUICK else pytest.mark.long) for name in LATE])
def test_an_outcome_that_is_not_yet_allowed_changes_no_forecast(name):
    kind, forecaster = LATE[name]
    before = PANEL.forecasts(kind, forecaster)
    assert np.isfinite(before).all()
    assert kind != "quantiles" or (np.diff(before) >= 0).all()
    for day in np.unique(PANEL.issued):
        changed = dataclasses.replace(PANEL, outcomes=np.where(day >= CLOSES, PANEL.outcomes, 9 - PANEL.outcomes))
        after = changed.forecasts(kind, forecaster)
        slow.assert_repeated(after[PANEL.issued <= day], before[PANEL.issued <= day])
        assert day > 2 or (after != before).any()


def test_a_leader_has_every_outcome_that_is_allowed_and_only_those_rows_are_scored():
    table, scored = np.asarray(PANEL.game("square").table), ~np.isnan(CLOSES) & ~np.isnan(PANEL.outcomes)
    misses = np.where(scored, table - PANEL.outcomes, 0) ** 2
    totals = misses @ (CLOSES[:, None] <= PANEL.issued)
    expected = np.average(table, axis=0, weights=totals == totals.min(axis=0))
    record = jm.play(OwnLeader(), PANEL.game("square"), PANEL.outcomes)
    assert_allclose(record.predictions, expected, rtol=1e-5)
    assert_allclose(
        record.regret, ((expected - PANEL.outcomes)[scored] ** 2).sum() - misses.sum(axis=1).min(), rtol=1e-4
    )
    assert (record.queried == scored).all()


@pytest.mark.long
@pytest.mark.parametrize("forecaster", [jm.Guarded(jm.Minimax(8)), jm.Minimax(jm.Exact())], ids=["guarded", "exact"])
def test_a_delay_is_a_date_for_each_round_with_a_lag(forecaster):
    table, outcomes = slow.table(3, 20), slow.coin_flips(20)
    both = jm.Game(table, delay=2), jm.Game(table, dates=np.arange(20), lag=3)
    assert_allclose(*(jm.play(forecaster, game, outcomes, key=KEY).predictions for game in both), atol=1e-6)
    assert_allclose(*(jm.regret_bound(forecaster, game, key=KEY).mean for game in both), rtol=1e-6)


@pytest.mark.long
@pytest.mark.parametrize("name", ["skill, quantiles", "minimax"])
def test_stepping_by_hand_needs_rows_in_order_and_then_equals_play(name):
    (kind, forecaster), ordered = LATE[name], PANEL.rows(np.argsort(PANEL.issued))
    stepped = slow.step_through(forecaster, ordered.game(kind), ordered.outcomes, KEY)[0]
    assert_allclose(stepped, ordered.forecasts(kind, forecaster), rtol=1e-4)
    with pytest.raises(ValueError, match="sort them, or use play"):
        forecaster.start(PANEL.game(kind))


@pytest.mark.parametrize("kind", ["quantiles", pytest.param("square", marks=pytest.mark.long)])
def test_skill_matches_plain_loops(kind):
    advice = jm.advise(advisers.Skill(), PANEL.game(kind), PANEL.outcomes, observed=~np.isnan(PANEL.outcomes))
    table, levels = (PANEL.experts, LEVELS) if kind == "quantiles" else (PANEL.experts[..., 1:2], None)
    expected = slow_skill.skill(table, *dataclasses.astuple(PANEL)[1:], LAG, levels)
    assert_allclose(advice.predictions.reshape(expected.shape), expected, rtol=5e-4)
    assert_allclose(advice.weights.sum(axis=1), 1, rtol=1e-5)
    assert not advice.weights[np.isnan(table[..., 0]).T].any()


@pytest.mark.parametrize("kind", ["quantiles", pytest.param("square", marks=pytest.mark.long)])
def test_the_order_of_rows_the_names_of_series_and_the_unit_change_nothing(kind):
    before, order = PANEL.forecasts(kind), np.random.default_rng(1).permutation(len(PANEL.dates))
    other = Panel(
        1e3 * PANEL.experts, 1e3 * PANEL.outcomes, PANEL.dates, PANEL.issued, np.array(["z", "a", "m"])[PANEL.series]
    )
    assert_allclose(other.rows(order).forecasts(kind), 1e3 * before[order], rtol=1e-4)


@pytest.mark.parametrize("kind", ["quantiles", pytest.param("square", marks=pytest.mark.long)])
def test_one_expert_awake_and_a_series_of_zeros_give_finite_forecasts(kind):
    odd = PANEL.rows(slice(None))
    odd.experts, odd.outcomes = (
        np.where(each, 0, own)
        for each, own in zip(((odd.series == 0)[:, None], odd.series == 0), (odd.experts, odd.outcomes), strict=True)
    )
    odd.experts[1:, odd.series == 1] = np.nan
    forecasts = odd.forecasts(kind)
    assert np.isfinite(forecasts).all()
    assert not forecasts[odd.series == 0].any()


@pytest.mark.long
@pytest.mark.parametrize("kind", ["quantiles", "square"])
def test_later_dates_series_and_models_change_no_earlier_advice(kind):
    whole = PANEL.rows((PANEL.series < 2) | (PANEL.issued >= 5))
    early = whole.rows(whole.issued < 5)
    early.experts = early.experts[:3]
    said = [
        jm.advise(advisers.Skill(), each.game(kind), each.outcomes, observed=~np.isnan(each.outcomes))
        for each in (whole, early)
    ]
    assert_allclose(said[0].predictions[whole.issued < 5], said[1].predictions, rtol=1e-5)


@pytest.mark.parametrize(
    "kind",
    [
        "pinball",
        *(
            pytest.param(each, marks=pytest.mark.long)
            for each in ("square", "binary", "labels", "brier classes", "log")
        ),
    ],
)
def test_regret_stays_within_both_bounds_under_the_worst_advice(kind):
    dates, values = np.array([0, 0, 1, 2, 2, 3]), games.alphabet(kind)
    game, every = jm.Game(games.table(kind, 6), games.KINDS[kind][0], dates=dates, lag=2), games.sequences(values, 6)

    @jax.vmap
    def played(outcomes):
        wrong = jax.numpy.where(outcomes == values[0], float(values[-1]), float(values[0]))
        advice = jax.nn.one_hot(wrong.astype(int), 3) if game.loss.shape else wrong
        advice = 0.9 * advice + 0.1 / len(values) if game.loss.outcome_count else 10 * advice
        record = play_panel(Given(advice), game, outcomes)
        return record.decision.prediction, record.bound, record.shares.min()

    predictions, bounds, shares = jax.jit(played)(every)
    regrets = np.array([games.regret(kind, game.experts, *each) for each in zip(predictions, every, strict=True)])
    assert (regrets <= bounds + 1e-4).all()
    assert (regrets / bounds).max() > 0.3
    assert 0 < shares.max() < 1
    assert bounds.max() <= jm.regret_bound(jm.Guarded(baselines.AdaHedge()), game).mean


class Given(jm.Adviser):
    def __init__(self, predictions):
        self.predictions = predictions

    def start(self, game):
        return None

    def predict(self, state, row):
        return self.predictions[row.index]

    def learn(self, state, row, label):
        return None


def test_quantiles_sum_their_levels_pinball_losses_and_a_missing_level_is_a_gap():
    table = PANEL.experts[:, :5].copy()
    table[0, 2, 1] = np.nan
    game, outcomes = jm.Game(table, losses.Quantiles(LEVELS)), np.arange(5.0)
    record = jm.play(baselines.Mean(), game, outcomes)
    table[0, 2] = np.nan
    assert_allclose(record.predictions, np.sort(np.nanmean(table, axis=0)), rtol=1e-5)
    assert_allclose(
        jm.play(baselines.Vote(), game, outcomes).predictions, np.sort(np.nanmedian(table, axis=0)), rtol=1e-5
    )
    each = [losses.Pinball(level)(record.predictions[:, at], outcomes).sum() for at, level in enumerate(LEVELS)]
    assert_allclose(record.loss, sum(each), rtol=1e-5)


def test_calendar_dates_and_lags_come_in_the_usual_forms():
    days = ["2031-03-01", "2031-03-08", "2031-03-15"]
    for dates in (days, np.array(days, "datetime64[ns]"), [datetime.date.fromisoformat(day) for day in days]):
        for lag in (14, "14d", "2w", datetime.timedelta(14), np.timedelta64(14, "D")):
            assert jm.Game(np.zeros((1, 3)), dates=dates, lag=lag).timing.closes.tolist() == [2, 3, 3]


def dated(**rules):
    return jm.Game(np.zeros((2, 3)), **{"dates": [0, 0, 1]} | rules)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dated(dates=[0, 1]), "one entry for each of the 3 rounds"),
        (lambda: dated(dates=[0, np.nan, 1]), r"dates\[1\] is missing"),
        (lambda: dated(dates=["a", "b", "c"]), "dates cannot be read"),
        (lambda: dated(issued=["2031-03-01"] * 3), "different kinds"),
        (lambda: dated(dates=None, lag=1), "without dates"),
        (lambda: dated(delay=1), "delay and dates are both given"),
        (lambda: dated(lag="14d"), "give a number"),
        (lambda: dated(lag=-1), "lag is -1"),
        (lambda: jax.jit(lambda dates: dated(dates=dates))(np.arange(3)), "concrete"),
        (lambda: jm.play(jm.LabelEfficient(0.1), dated(), [0, 0, 0], key=KEY), "no rule for a delay"),
        (lambda: jm.simulate(jm.Minimax(), dated(), jm.adversaries.Coin(), games=1, key=KEY), "takes only a delay"),
        (lambda: jm.profile(dated(), [0, 0, 0]), "bare"),
        (lambda: jm.advise(advisers.Skill(), dated(), [0, 0, 0]), "Skill takes Square"),
        (lambda: losses.Quantiles([0.5, 0.1]), r"levels\[1\] is 0.1"),
        (lambda: jm.Game(np.zeros((2, 3)), losses.Quantiles([0.5])), "a number for each level"),
        (lambda: jm.Game(np.full((2, 3, 1), np.nan), losses.Quantiles([0.5])), "no prediction for round 0"),
        (lambda: PANEL.forecasts("quantiles", jm.Minimax()), "no minimax rule"),
        (lambda: PANEL.forecasts("quantiles", jm.Guarded(baselines.Hedge(), advice=advisers.Mixture())), "Skill"),
    ],
)
def test_what_is_not_covered_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
