import functools
import itertools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import jaxminimax as jm
from jaxminimax import baselines
from jaxminimax.forecasters.label_efficient import playouts, schedule
from jaxminimax.kernels import coins, devices
from tests import slow

KEY = jax.random.key(0)
SHORT = slow.table(4, 5)
fixed = functools.partial(jm.LabelEfficient, adaptive=False)


@jax.jit
def totals(forecaster, experts, outcomes, keys):
    """Regret plus label costs, and labels, for each key and its row of outcomes."""
    forecaster = forecaster.prepare(experts, key=KEY)
    records = jax.vmap(lambda y, key: jm.play(forecaster, experts, y, key=key))(outcomes, keys)
    return records.regret + forecaster.label_cost * records.labels.astype(jnp.float32), records.labels


def repeated(forecaster, experts, outcomes, runs):
    return map(np.asarray, totals(forecaster, experts, np.tile(outcomes, (runs, 1)), jax.random.split(KEY, runs)))


def assert_within(paid, limit):
    assert paid.mean() <= limit.mean + 4 * np.hypot(limit.stderr, paid.std() / np.sqrt(len(paid)))


def slow_bound(experts, chances, cost):
    draws = np.array(list(itertools.product((-1, 0, 1), repeat=len(chances))))
    likelihoods = np.where(draws == 0, 1 - chances, chances / 2).prod(1)
    return cost * chances.sum() + likelihoods @ ((draws / chances) @ (experts - experts.mean(0)).T).max(1)


@pytest.mark.parametrize(
    "forecaster",
    [fixed(0.2), jm.Guarded(jm.LabelEfficient(0.05, budget=2))],
    ids=repr,
)
@pytest.mark.long
def test_the_bound_holds_on_every_short_sequence(forecaster):
    limit = jm.regret_bound(forecaster, SHORT)
    assert limit.stderr == 0
    for outcomes in slow.sequences(5):
        assert_within(next(repeated(forecaster, SHORT, outcomes, 500)), limit)


@pytest.mark.parametrize("cost", [0.0, 0.02, 0.1, 0.3, 1.0])
def test_the_bound_is_the_least_over_rates_and_never_under_the_optimum(cost):
    found, optimum = jm.regret_bound(fixed(cost), SHORT).mean, jm.exact.solve(SHORT, cost=cost).value
    assert optimum - 1e-5 <= found <= 1.7 * optimum
    grid = [slow_bound(SHORT, np.minimum(1, rate * SHORT.std(0)), cost) for rate in np.geomspace(1e-4, 100, 200)]
    assert_allclose(found, min(grid), rtol=0.005)


def test_the_search_finds_a_near_best_rate_in_a_long_game():
    experts = slow.table(4, 600)
    chances = np.asarray(fixed(0.1).query_schedule(experts, key=KEY))
    assert_allclose(chances / experts.std(0), chances[0] / experts[:, 0].std(), rtol=1e-4)
    low, own, high = (
        jm.regret_bound(fixed(0.1, schedule=factor * chances), experts, key=KEY).mean for factor in (0.6, 1, 1.6)
    )
    assert own < min(low, high)


@pytest.mark.long
def test_the_sampled_bound_and_its_gradient_in_the_schedule_are_unbiased():
    experts, chances = slow.table(3, 9), np.linspace(0.2, 0.9, 9)

    def sampled(schedule, key):
        return tuple(jm.regret_bound(fixed(0.1, schedule=schedule), experts, key=key, playouts=512))

    both = jax.jit(jax.vmap(jax.value_and_grad(sampled, has_aux=True), (None, 0)))
    (means, stderrs), slopes = both(chances, jax.random.split(KEY, 300))
    assert abs(means.mean() - slow_bound(experts, chances, 0.1)) < 4 * means.std() / np.sqrt(300)
    assert means.std() / stderrs.mean() == pytest.approx(1, abs=0.15)
    steps = 1e-5 * np.eye(9)
    expected = [(slow_bound(experts, chances + h, 0.1) - slow_bound(experts, chances - h, 0.1)) / 2e-5 for h in steps]
    assert (np.abs(slopes.mean(0) - np.array(expected)) < 4 * slopes.std(0) / np.sqrt(300) + 1e-4).all()


def test_rare_queries_do_not_fool_the_bound():
    experts = slow.constant_experts(1000)
    rare = jm.regret_bound(fixed(0.3, schedule=np.full(1000, 1e-6)), experts, key=KEY, playouts=256)
    assert rare.mean == pytest.approx(500, abs=0.01)
    half_rare = fixed(0.0, schedule=np.repeat([1e-6, 1], 500))
    assert jm.regret_bound(half_rare, experts, key=KEY, playouts=256).mean > 250


def test_predictions_on_a_fixed_schedule_match_the_formula():
    experts, outcomes, chances = slow.table(4, 60), slow.coin_flips(60), slow.table(1, 60, seed=3)[0] * 0.9 + 0.02
    record = jm.play(jm.LabelEfficient(playouts=64, schedule=chances), experts, outcomes, key=KEY)
    weights = np.asarray(playouts.weights(coins.stream(KEY, "predicting"), jnp.arange(60), chances, 64))
    gains, rewards = (experts - experts.mean(0)).astype(float), np.zeros(4)
    for t, (g, q) in enumerate(zip(gains.T, chances, strict=True)):
        later = rewards[:, None] + gains[:, t + 1 :] @ weights[t + 1 :]
        up, down = ((later + side * g[:, None] / q).max(0).mean() for side in (1, -1))
        assert_allclose(record.predictions[t], experts[:, t].mean() + q / 2 * (up - down), atol=1e-5)
        rewards += bool(record.queried[t]) * (2 * outcomes[t] - 1) * g / q
    assert_allclose(record.query_probabilities, chances, rtol=1e-6)


@pytest.mark.long
def test_an_accelerator_gives_the_cpus_record_and_gradient():
    experts, outcomes = slow.table(20, 101), slow.coin_flips(101)
    forecaster = jm.LabelEfficient(0.2, budget=15, schedule=np.full(101, 0.5))

    def loss(table):
        record = jm.play(forecaster, table, outcomes, key=KEY)
        return record.loss, record

    found, expected = (on(path, jax.jit(jax.grad(loss, has_aux=True)), experts) for path in ("accelerator", "cpu"))
    chex.assert_trees_all_close(found, expected, atol=1e-4)
    assert expected[1].labels == 15
    assert len(np.unique(expected[1].query_probabilities)) > 2


def on(path, function, *arguments):
    with devices.forced(path):
        return function(*arguments)


@pytest.mark.long
def test_a_traced_budget_and_a_padded_table_change_no_query():
    experts, outcomes, forecaster = slow.table(4, 60), slow.coin_flips(60), jm.LabelEfficient(budget=20)
    padded = jm.play(forecaster, experts, outcomes, key=KEY)
    traced = jax.jit(lambda budget: jm.play(forecaster._replace(budget=budget), experts, outcomes, key=KEY))(20.0)
    chex.assert_trees_all_close(traced, padded, atol=1e-4)


@pytest.mark.long
def test_the_defaults_keep_the_bound_in_a_long_game():
    experts, forecaster = slow.constant_experts(10**4), jm.LabelEfficient(cost=0.3)
    paid, _ = repeated(forecaster, experts, slow.coin_flips(10**4, p=0.55), 12)
    assert paid.mean() <= jm.regret_bound(forecaster, experts, key=KEY).mean


@pytest.mark.long
def test_the_guard_holds_where_model_pickers_leader_fails():
    leader = baselines.ModelPicker(follow_leader=True)

    def paid_by_rival(rounds):
        regrets, labels = repeated(leader, *slow.against_the_leader(rounds), 12)
        return (regrets + 0.3 * labels).mean()

    rival = [paid_by_rival(rounds) for rounds in (10**4, 10**5)]
    assert rival[1] > 7 * rival[0]
    experts, outcomes = slow.against_the_leader(10**4)
    for advice in (None, 1 - outcomes):
        guarded = jm.Guarded(jm.LabelEfficient(cost=0.3), advice=advice)
        limit = jm.regret_bound(guarded, experts, key=KEY)
        assert_within(next(repeated(guarded, experts, outcomes, 12)), limit)


def test_costs_sweep_under_one_vmap_with_one_compilation(compilations):
    experts, outcomes = slow.table(4, 60), slow.coin_flips(60)
    sweep = jax.jit(jax.vmap(lambda cost: jm.play(jm.LabelEfficient(cost), experts, outcomes, key=KEY).labels))
    with compilations() as seen:
        labels = sweep(np.array([0, 0.02, 0.2, 50], np.float32)).tolist()
        sweep(np.array([0.1, 0.2, 0.3, 0.4], np.float32))
    assert len(seen) == 1
    assert labels[0] == 60 > labels[1] > labels[2] > labels[3] == 0


@pytest.mark.long
def test_no_run_goes_over_the_budget():
    experts, outcomes = slow.table(4, 60), slow.coin_flips(60)
    forecaster = jm.LabelEfficient(0.01, budget=25, schedule=np.full(60, 0.5))
    paid, labels = repeated(forecaster, experts, outcomes, 300)
    assert labels.min() < labels.max() == 25
    assert_within(paid, jm.regret_bound(forecaster, experts, key=KEY))


@pytest.mark.long
def test_the_planned_rows_are_the_ones_that_play_queries():
    experts, forecaster = slow.table(4, 60), jm.Guarded(jm.LabelEfficient(budget=20))
    rows, outcomes = jm.rows_to_label(forecaster, experts, key=KEY), np.full(60, np.nan)
    assert 8 < len(rows) <= 20
    for seed in range(3):
        outcomes[rows] = slow.coin_flips(len(rows), seed)
        assert_array_equal(np.flatnonzero(jm.play(forecaster, experts, outcomes, key=KEY).queried), rows)


@pytest.mark.long
def test_no_budget_predicts_the_midrange_and_a_full_one_is_minimax():
    none = jm.play(jm.LabelEfficient(budget=0), SHORT, np.full(5, np.nan), key=KEY)
    assert_allclose(none.predictions, (SHORT.min(0) + SHORT.max(0)) / 2)
    assert none.certified_regret <= jm.regret_bound(jm.LabelEfficient(budget=0), SHORT).mean + 1e-6
    assert_allclose(
        jm.regret_bound(jm.LabelEfficient(budget=0), SHORT).mean, np.ptp(SHORT, axis=0).sum() / 2, rtol=1e-6
    )
    assert_allclose(jm.regret_bound(jm.LabelEfficient(budget=9), SHORT).mean, slow.value(SHORT, 0, 0), rtol=1e-5)
    assert jm.play(jm.LabelEfficient(budget=9), SHORT, np.ones(5), key=KEY).labels == 5


@pytest.mark.parametrize("budget", [0, 3, 12, 29])
def test_the_overrun_term_covers_the_exact_chance_of_running_out(budget):
    spread, chances = slow.table(2, 30)
    exact = sum(spread[t] * scipy.stats.poisson_binom(chances[:t]).sf(budget) for t in range(1, 30))
    assert exact - 1e-5 <= jax.jit(schedule.overrun, static_argnums=2)(spread, chances, budget) <= 2 * exact + 1e-5
