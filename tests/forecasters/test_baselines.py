import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxminimax as jm
from jaxminimax import baselines
from tests import slow

KEY = jax.random.key(0)
N, T = 5, 521
EXPERTS, OUTCOMES = slow.table(N, T), slow.coin_flips(T)
LOSSES = np.abs(EXPERTS.astype(float) - OUTCOMES)


def before(losses):
    return np.cumsum(losses, axis=1) - losses


def exponential(losses, rates):
    weights = np.exp(-rates * (losses - losses.min(0)))
    return weights / weights.sum(0)


def test_hedge():
    weights = exponential(before(LOSSES), np.sqrt(8 * np.log(N) / T))
    assert_allclose(jm.play(baselines.Hedge(), EXPERTS, OUTCOMES).predictions, (weights * EXPERTS).sum(0), atol=1e-5)


def test_follow_the_leader_averages_ties():
    experts = slow.table(N, T, binary=True)
    totals = before(np.abs(experts - OUTCOMES))
    expected = np.mean(experts, axis=0, where=totals == totals.min(0))
    assert_allclose(jm.play(baselines.FollowTheLeader(), experts, OUTCOMES).predictions, expected, atol=1e-6)


def test_adahedge():
    gap, expected = 0.0, []
    for totals, losses, advice in zip(before(LOSSES).T, LOSSES.T, EXPERTS.T, strict=True):
        weights = exponential(totals, np.log(N) / gap) if gap else np.full(N, 1 / N)
        mix = -gap / np.log(N) * np.log(weights @ np.exp(-np.log(N) / gap * losses)) if gap else losses.min()
        gap += weights @ losses - mix
        expected.append(weights @ advice)
    assert_allclose(jm.play(baselines.AdaHedge(), EXPERTS, OUTCOMES).predictions, expected, atol=1e-4)


@pytest.mark.parametrize("forecaster", [baselines.Hedge(), baselines.AdaHedge()], ids=repr)
def test_the_hedges_keep_their_bounds_on_every_sequence(forecaster):
    experts = slow.table(N, 9, binary=True)
    worst = jax.vmap(lambda outcomes: jm.play(forecaster, experts, outcomes).regret)(slow.sequences(9)).max()
    assert slow.value(experts, 0, 0) <= worst <= jm.regret_bound(forecaster, experts).mean


def test_label_efficient_hedge():
    forecaster, grid = baselines.LabelEfficientHedge(cost=0.3), np.linspace(1e-4, 1, 10**5)
    bounds = 0.3 * grid * T + np.sqrt(T * np.log(N) / (2 * grid))
    record, chance = jm.play(forecaster, EXPERTS, OUTCOMES, key=KEY), grid[bounds.argmin()]
    assert_allclose(record.query_probabilities, chance, rtol=1e-3)
    assert_allclose(jm.regret_bound(forecaster, EXPERTS).mean, bounds.min(), rtol=1e-5)
    assert abs(int(record.labels) - chance * T) < 4 * np.sqrt(chance * T)
    weights = exponential(before(LOSSES * np.asarray(record.queried) / chance), np.sqrt(8 * chance * np.log(N) / T))
    assert_allclose(record.predictions, (weights * EXPERTS).sum(0), atol=1e-3)


@pytest.mark.parametrize("follow_leader", [False, True])
def test_model_picker(follow_leader):
    record = jm.play(baselines.ModelPicker(3.0, follow_leader), EXPERTS, OUTCOMES, key=KEY)
    rates = np.sqrt(np.log(N) / (2 * np.arange(1, T + 1)))
    totals = before(LOSSES * np.asarray(record.queried) / np.asarray(record.query_probabilities))
    weights = exponential(totals, rates)
    mean = (weights * EXPERTS).sum(0)
    chances = np.minimum(1, np.maximum(3 * (weights * (EXPERTS - mean) ** 2).sum(0), rates))
    assert_allclose(record.query_probabilities, chances, atol=1e-4)
    leader = np.mean(EXPERTS, axis=0, where=totals - totals.min(0) < 1e-9)
    assert_allclose(record.predictions, leader if follow_leader else mean, atol=1e-4)


@pytest.mark.parametrize(
    "forecaster", [baselines.Hedge(), baselines.AdaHedge(), baselines.LabelEfficientHedge(0.1)], ids=repr
)
def test_a_lone_expert_is_followed(forecaster):
    assert_allclose(jm.play(forecaster, EXPERTS[:1, :9], OUTCOMES[:9], key=KEY).predictions, EXPERTS[0, :9])


def test_squint_follows_its_formula_and_keeps_its_bound():
    experts, outcomes = np.random.default_rng(0).random((4, 70)), np.random.default_rng(1).random(70) < 0.7
    rates, regrets, squares, expected = np.array([[1 / 2], [1 / 4], [1 / 8]]), np.zeros(4), np.zeros(4), []
    for column, outcome in zip(experts.T, outcomes, strict=True):
        weights = (rates * np.exp(rates * regrets - rates**2 * squares)).sum(axis=0)
        expected.append(weights @ column / weights.sum())
        regret = abs(expected[-1] - outcome) - abs(column - outcome)
        regrets, squares = regrets + regret, squares + regret**2
    np.testing.assert_allclose(jm.play(jm.baselines.Squint(), experts, outcomes).predictions, expected, atol=1e-5)
    bound = min(70 * rates + np.log(12) / rates)
    assert jm.regret_bound(jm.baselines.Squint(), experts).mean == pytest.approx(bound.item())


def test_perturbed_leader_follows_the_one_behind_as_often_as_exponential_draws_say():
    experts, keys = np.tile([[0], [1]], 9), jax.random.split(jax.random.key(0), 4000)
    follows = jax.vmap(lambda key: jm.play(jm.baselines.PerturbedLeader(), experts, np.zeros(9), key=key).predictions)
    expected = np.exp(-np.arange(9) / np.sqrt(9 / np.log(2))) / 2
    followed = np.asarray(follows(keys))
    np.testing.assert_allclose(followed.mean(axis=0), expected, atol=4 * 0.5 / 4000**0.5)
    assert abs(np.corrcoef(followed[:, 0], followed[:, 1])[0, 1]) < 4 / 4000**0.5  # each round draws afresh


@pytest.mark.parametrize("kind", [jm.baselines.Squint, jm.baselines.PerturbedLeader])
def test_rivals_for_unit_losses_ignore_the_unit_of_real_outcomes(kind):
    experts, outcomes = np.random.default_rng(0).random((3, 20)), np.random.default_rng(1).random(20)
    games = [(jm.Game(unit * experts, jm.losses.Square(0, unit)), unit) for unit in (1, 1024)]
    small, large = (jm.play(kind(), game, unit * outcomes, key=jax.random.key(0)) for game, unit in games)
    np.testing.assert_allclose(large.predictions / 1024, small.predictions, atol=1e-5)
    assert small.regret < jm.regret_bound(kind(), games[0][0]).mean
