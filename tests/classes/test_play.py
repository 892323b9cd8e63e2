"""Each class's own way through a game agrees with its bare oracle, under every forecaster."""

import itertools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import jaxminimax as jm
from jaxminimax.classes import switching
from jaxminimax.forecasters.label_efficient.playouts import query_playouts
from tests import slow
from tests.classes.listings import Rows, listed

KEY = jax.random.key(0)
OUTCOMES = slow.coin_flips(21)
SCHEDULE = np.array([0.31, 0.93, 0.53, 0.71, 0.43, 0.6], np.float32)


@pytest.mark.long
def test_switching_from_checkpoints_equals_a_plain_programme_step_by_step_and_whole(monkeypatch):
    switches = 9  # more levels than the programme has parts
    monkeypatch.setattr(switching, "_CHECKPOINT_CELLS", 36 * (switches + 1))
    table, sigma = slow.table(3, 19), slow.table(4, 19, seed=1, binary=True)
    members, forecaster = jm.classes.Switching(table, switches), jm.Minimax(jm.Given(sigma))
    assert members._stride(4) == 8

    def least_loss(outcomes):
        totals = np.zeros((switches + 1, 3))
        for losses in np.abs(table - outcomes).T:
            totals[1:] = np.minimum(totals[1:], totals[:-1].min(axis=1, keepdims=True))
            totals += losses
        return totals.min()

    def mean_loss(t, outcome):
        return np.mean([least_loss(np.r_[OUTCOMES[:t], outcome, own[t + 1 :]]) for own in sigma])

    expected = [(1 + mean_loss(t, 0) - mean_loss(t, 1)) / 2 for t in range(19)]
    np.testing.assert_allclose(jm.play(forecaster, members, OUTCOMES[:19]).predictions, expected, atol=1e-5)
    state = forecaster.start(members)
    for t in range(19):
        decision = forecaster.decide(members, state)
        assert decision.prediction == pytest.approx(expected[t], abs=1e-5)
        state = forecaster.update(members, state, decision, OUTCOMES[t])
    path = np.asarray(members.best_sequence(OUTCOMES[:19]))
    assert np.count_nonzero(np.diff(path)) <= switches
    assert np.abs(table[path, np.arange(19)] - OUTCOMES[:19]).sum() == pytest.approx(
        least_loss(OUTCOMES[:19]), abs=1e-5
    )


def test_the_best_sequence_spends_no_switch_that_gains_nothing():
    members = jm.classes.Switching(slow.constant_experts(6), 4)
    assert members.best_sequence([1, 1, np.nan, 1, 0, 0]).tolist() == [1, 1, 1, 1, 0, 0]


def test_the_value_of_many_thresholds_is_the_mean_height_of_a_random_walk():
    x = np.random.default_rng(0).permutation(1024)
    mean, stderr = jm.game_value(jm.classes.Thresholds(x), key=KEY)
    # By reflection, the highest point of a walk is n or more with chance P(S ≥ n) + P(S > n).
    ends = scipy.stats.binom.pmf(np.arange(1025), 1024, 0.5)
    steps = 2 * np.arange(1025) - 1024
    assert abs(mean - sum(ends[steps >= n].sum() + ends[steps > n].sum() for n in range(1, 300))) < 4 * stderr < 1


def test_values_that_float32_would_tie_stay_apart():
    assert jm.classes.Thresholds([1e9, 1e9 + 1]).best([-1, 1]) == 1
    assert jm.classes.Thresholds([1e9, 1e9]).best([-1, 1]) == 0


def test_the_default_advice_is_the_leading_members_prediction():
    members, table = listed("thresholds", 21)
    losses = np.cumsum(np.abs(table - OUTCOMES), axis=1) - np.abs(table - OUTCOMES)
    leading = np.ma.masked_where(losses > losses.min(axis=0), table)
    middle = (leading.min(axis=0) + leading.max(axis=0)) / 2
    record = jm.play(jm.Guarded(jm.Minimax(2), slack=1000), members, OUTCOMES, key=KEY)
    np.testing.assert_allclose(record.predictions, middle, atol=1e-5)


@pytest.mark.parametrize("name", ["intervals", "switching", "linear"])
def test_certified_regret_is_the_tables(name):
    members, table = listed(name, 21)
    predictions, observed = np.linspace(0.3, 0.7, 21, dtype=np.float32), np.arange(21) % 3 > 0
    gaps = table - predictions
    expected = np.where(observed, (2 * OUTCOMES - 1) * gaps, np.abs(gaps)).sum(axis=1).max()
    if name == "linear":
        with pytest.raises(ValueError, match=r"observed\[0\] is False.*0/1 predictions"):
            jm.certified_regret(members, predictions, OUTCOMES, observed)
        with pytest.raises(ValueError, match="0/1 predictions"):
            jm.position(members, OUTCOMES, observed=observed, predictions=predictions)
    else:
        assert jm.certified_regret(members, predictions, OUTCOMES, observed) == pytest.approx(expected, abs=1e-5)


def test_a_position_with_a_hidden_round_is_the_tables():
    members, table = listed("stumps", 6)
    past = {"outcomes": [1, np.nan], "observed": [True, False], "predictions": [0.5, 0.3]}
    chex.assert_trees_all_close(*(jm.game_value(own, jm.position(own, **past)) for own in (members, table)), atol=1e-5)


def expected_best(table, chances, ahead=0):
    draws = np.array(list(itertools.product((-1, 0, 1), repeat=len(chances))))
    odds = np.where(draws == 0, 1 - chances, chances / 2).prod(axis=1)
    return odds @ ((draws / chances) @ (table.T - 0.5) + ahead).max(axis=1)


def test_the_label_buyers_bound_and_its_slopes_are_the_tables():
    members, table = listed("switching", 6)
    bound = jm.regret_bound(jm.LabelEfficient(schedule=SCHEDULE), members).mean
    assert bound == pytest.approx(expected_best(table, SCHEDULE), abs=1e-5)
    slopes = [
        (expected_best(table, SCHEDULE + step) - expected_best(table, SCHEDULE - step)) / 2e-3
        for step in 1e-3 * np.eye(6)
    ]
    sample = jax.jit(jax.vmap(lambda key: query_playouts(jm.Game(members)).slopes(jnp.asarray(SCHEDULE), key)))
    np.testing.assert_allclose(sample(jax.random.split(KEY, 100)).mean(axis=0), slopes, atol=0.02)


@pytest.mark.long
def test_the_label_buyer_keeps_its_bound_its_budget_and_without_a_potential_its_schedule():
    members, table = listed("switching", 6)
    forecaster = jm.LabelEfficient(0.2, 5, playouts=32, schedule=SCHEDULE)
    outcomes, keys = table[0].round(), jax.random.split(KEY, 2000)
    records = jax.vmap(lambda key: jm.play(forecaster, members, outcomes, key=key))(keys)
    totals = np.asarray(records.regret) + 0.2 * np.asarray(records.labels)
    bound = 0.2 * SCHEDULE.sum() + expected_best(table, SCHEDULE)
    assert totals.mean() < bound + 4 * totals.std() / np.sqrt(2000)
    assert records.labels.max() <= 5
    assert (records.certified_regret >= records.regret - 1e-5).all()
    np.testing.assert_allclose(records.query_probabilities[0, :5], SCHEDULE[:5], rtol=1e-6)
    # The first prediction is unbiased for 1/2 + q/2 · (W(1/q) − W(−1/q)).
    up, down = (expected_best(table[:, 1:], SCHEDULE[1:], s * (table[:, 0] - 0.5) / SCHEDULE[0]) for s in (1, -1))
    assert float(records.predictions[:, 0].mean()) == pytest.approx(0.5 + SCHEDULE[0] / 2 * (up - down), abs=0.005)


def test_gradients_reach_the_features_the_radius_and_the_table():
    features, table = slow.table(6, 2) - 0.5, slow.table(3, 6)
    signs = 2 * slow.sequences(6).astype(np.float32) - 1

    def ours(features, radius, table):
        return sum(
            jm.game_value(own).mean for own in (jm.classes.Linear(features, radius), jm.classes.Switching(table, 1))
        )

    def plain(features, radius, table):
        paths = [np.where(np.arange(6) < t, a, b) for t in range(1, 6) for a in range(3) for b in range(3)]
        rows = table[np.array(paths), np.arange(6)[None]]
        return radius * jnp.linalg.norm(signs @ features, axis=1).mean() + (signs @ rows.T).max(axis=1).mean()

    found, expected = (jax.jit(jax.grad(each, (0, 1, 2)))(features, 0.5, table) for each in (ours, plain))
    chex.assert_trees_all_close(found, expected, atol=1e-5)


def test_a_users_forecaster_gets_the_class_itself():
    class Asking(jm.Forecaster):
        def init(self, game, key):
            assert type(game.experts) is Rows
            return game.experts.best(jnp.ones(6)) / 6 + 0.5

        def step(self, state, row):
            return state, jm.Decision(state)

        def observe(self, state, row, feedback):
            return state

    members, _ = listed("own", 6)
    np.testing.assert_allclose(jm.play(Asking(), members, np.ones(6)).regret, 0, atol=1e-5)
