import itertools
import json
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxminimax as jm
from jaxminimax.forecasters.label_efficient import schedule
from jaxminimax.forecasters.label_efficient.playouts import query_playouts
from jaxminimax.kernels import coins, devices
from tests import slow

KEY = jax.random.key(0)
GOLDEN = json.loads((Path(__file__).parents[1] / "golden-losses.json").read_text())
RANDOM = np.random.default_rng(0)
ROUNDS = 70
# Labels have gaps, and nobody names the last class.
TABLES = {
    "labels": RANDOM.integers(-1, 3, (5, ROUNDS)),
    "chances": RANDOM.dirichlet(np.full(4, 0.5), (5, ROUNDS)).astype(np.float32),
}
OUTCOMES = RANDOM.integers(0, 4, ROUNDS)
SCHEDULE = np.where(np.arange(ROUNDS) == 9, 0, RANDOM.uniform(0.1, 0.9, ROUNDS))


def four_classes(table):
    return jm.Game(table, jm.losses.ZeroOne(4))


def as_chances(table):
    return table.astype(float) if table.ndim == 3 else (table[:, :, None] == np.arange(4)).astype(float)


def filled(values):
    return np.maximum(values - ((np.sort(values)[::-1].cumsum() - 1) / np.arange(1, 5)).max(), 0)


@pytest.mark.parametrize("case", GOLDEN["hard_labels"] + GOLDEN["probabilities"], ids=lambda case: str(case["value"]))
@pytest.mark.long
def test_a_short_games_bound_is_the_enumerated_one(case):
    game = jm.Game(case["experts"], jm.losses.ZeroOne(case.get("classes") or np.shape(case["experts"])[2]))
    found = jm.regret_bound(jm.LabelEfficient(schedule=case["query"]), game)
    assert_allclose(found, (case["query_bound"], 0), rtol=1e-5)


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.long
def test_predictions_on_a_fixed_schedule_match_the_formula(name):
    game, table = four_classes(TABLES[name]), as_chances(TABLES[name])
    record = jm.play(jm.LabelEfficient(playouts=32, schedule=SCHEDULE), game, OUTCOMES, key=KEY)
    kind, named = query_playouts(game), table.max(0) > 0
    chances = np.where(jax.jit(kind.all_sizes)().deviation > 0, SCHEDULE, 0).astype(np.float32)

    @jax.jit
    def draw_moves(key):
        draws = kind.draws(key, jnp.arange(ROUNDS), chances, 32)
        return jax.vmap(kind.move)(kind.facts(game.experts.swapaxes(0, 1)), draws)

    moves, rewards = np.asarray(draw_moves(coins.stream(KEY, "predicting")), float), np.zeros(5)
    for t, q in enumerate(chances):
        totals, values = rewards[:, None] + moves[t + 1 :].sum(0), table[:, t].max(0)
        if q:
            rises = (totals[:, None] + table[:, t, :, None] / q).max(0).mean(1) - totals.max(0).mean()
            values = np.where(named[t], q * rises, -10)
        assert_allclose([record.query_probabilities[t], *record.predictions[t]], [q, *filled(values)], atol=2e-5)
        rewards += table[:, t, OUTCOMES[t]] / q if record.queried[t] else 0


@pytest.mark.long
def test_stepping_and_an_accelerator_give_the_record_of_play():
    game, forecaster = four_classes(TABLES["labels"]), jm.LabelEfficient(playouts=32, schedule=SCHEDULE)
    record = jm.play(forecaster, game, OUTCOMES, key=KEY)
    with devices.forced("accelerator"):
        chex.assert_trees_all_close(jm.play(forecaster, game, OUTCOMES, key=KEY), record, atol=1e-4)
    state = forecaster.start(game, key=KEY)
    for t, outcome in enumerate(OUTCOMES):
        decision = forecaster.decide(game, state)
        assert decision.queried == np.asarray(record.queried)[t]
        assert_allclose(decision.prediction, np.asarray(record.predictions)[t], atol=1e-5)
        state = forecaster.update(game, state, decision, outcome if decision.queried else None)


@pytest.mark.parametrize("name", TABLES)
@pytest.mark.long
def test_the_bound_holds_on_every_short_sequence_with_a_blind_round_and_a_budget(name):
    game, forecaster = (
        four_classes(TABLES[name][:, :3]),
        jm.LabelEfficient(budget=1, playouts=2, schedule=[0.3, 0.2, 0]),
    )
    outcomes, keys = np.array(list(itertools.product(range(4), repeat=3))), jax.random.split(KEY, 400)
    regret = jax.vmap(jax.vmap(lambda y, key: jm.play(forecaster, game, y, key=key).regret, (None, 0)), (0, None))
    regrets, limit = np.asarray(jax.jit(regret)(outcomes, keys)), jm.regret_bound(forecaster, game).mean
    assert 0.5 * limit < regrets.mean(1).max() <= limit + 4 * regrets.std(1).max() / 20


@pytest.mark.long
def test_the_sampled_bound_and_its_gradient_in_the_schedule_are_the_enumerated_ones():
    kind, chances = query_playouts(four_classes(TABLES["chances"][:, :3])), jnp.array([0.3, 0.6, 0.8])

    def limit(chances, key):
        return schedule.schedule_bound(kind, kind.all_sizes(), chances, 0.1, None, key, 512).mean

    sampled = jax.jit(jax.vmap(jax.value_and_grad(limit), (None, 0)))(chances, jax.random.split(KEY, 200))
    for found, expected in zip(sampled, jax.jit(jax.value_and_grad(limit))(chances, None), strict=True):
        assert (np.abs(found.mean(0) - expected) < 4 * found.std(0) / np.sqrt(200)).all()


def test_the_search_finds_a_near_best_rate():
    game = four_classes(TABLES["labels"])
    chances = np.asarray(jm.LabelEfficient(0.3, adaptive=False).query_schedule(game, key=KEY))
    low, own, high = (
        jm.regret_bound(
            jm.LabelEfficient(0.3, None, None, False, schedule=np.minimum(k * chances, 1)), game, key=KEY
        ).mean
        for k in (0.5, 1, 2)
    )
    assert own < min(low, high)


def test_two_classes_have_the_binary_games_sizes():
    table = slow.table(4, 5)
    pairs = jm.Game(np.stack([1 - table, table], axis=2), jm.losses.ZeroOne(2))
    found, expected = (jax.jit(query_playouts(game).all_sizes)() for game in (pairs, jm.Game(table)))
    assert_allclose(np.array(found)[:3], np.array(expected)[:3], rtol=1e-5)
    assert_allclose(found.blind, np.ptp(table, axis=0) / 2, atol=1e-6)
