import json
import math
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxminimax as jm
from tests import slow

KEY = jax.random.key(0)
EXPERTS, OUTCOMES = slow.table(5, 7), slow.coin_flips(7)
SIGMA = slow.table(33, 7, seed=2, binary=True)
QUANTITIES = [jm.game_value, jm.optimal_prediction, jm.observation_value]


def padded(experts, count=6, rounds=9):
    """One shape for many games: repeated experts and rounds on which all agree change nothing."""
    experts = np.pad(np.asarray(experts, np.float32), ((0, count - len(experts)), (0, 0)), mode="edge")
    return np.pad(experts, ((0, 0), (0, rounds - experts.shape[1])))


def test_golden_values_and_first_predictions():
    games = json.loads((Path(__file__).parents[1] / "golden.json").read_text())
    assert len(games) == 20
    for game in games:
        assert_allclose(jm.game_value(padded(game["experts"])).mean, game["value"], atol=1e-6)
        assert_allclose(jm.optimal_prediction(padded(game["experts"])).mean, game["first_prediction"], atol=1e-6)


def test_covers_values():
    for rounds, expected in {1: 1 / 2, 3: 3 / 4, 5: 15 / 16, 7: 35 / 32, 9: 315 / 256}.items():
        assert jm.game_value(padded(slow.constant_experts(rounds))) == (pytest.approx(expected), 0)
    mean, stderr = jm.game_value(slow.constant_experts(100), key=KEY, playouts=2**20)
    assert stderr < 0.004
    assert abs(mean - 3.9794618694) < 4 * stderr


@pytest.mark.parametrize("sigma", [None, SIGMA], ids=["exact", "given"])
def test_every_history_matches_the_first_formula(sigma):
    playouts = None if sigma is None else jm.Given(sigma)
    for played in range(8):
        history, past = OUTCOMES[:played], slow.losses(EXPERTS, OUTCOMES[:played])
        value = jm.game_value(EXPERTS, history, playouts=playouts)
        assert_allclose(value.mean, slow.value(EXPERTS, past, played, sigma), atol=2e-6)
        if played < 7:
            d = slow.differences(EXPERTS, past, played, sigma)
            seen = jm.observation_value(EXPERTS, history, playouts=playouts)
            assert_allclose(jm.optimal_prediction(EXPERTS, history, playouts=playouts).mean, d.mean(), atol=2e-6)
            assert_allclose(seen.median, np.median(d), atol=2e-6)
            assert_allclose(seen.penalty.mean, np.abs(d - np.median(d)).mean(), atol=2e-6)


@pytest.mark.long
def test_exact_playouts_reach_24_rounds():
    expected = 24 * math.comb(23, 11) / 2**24
    assert jm.game_value(slow.constant_experts(24), playouts=jm.Exact()) == (pytest.approx(expected, rel=1e-5), 0)


def test_the_default_is_exact_near_the_end_of_a_long_game_eager_or_jitted():
    experts, outcomes = slow.table(5, 30), slow.coin_flips(30)
    jitted = jax.jit(lambda position, key: jm.game_value(experts, position, key=key))
    late, early = jm.position(experts, outcomes[:18]), jm.position(experts, outcomes[:17])
    expected = slow.value(experts, slow.losses(experts, outcomes[:18]), 18)
    for found in (jitted(late, KEY), jitted(late, None), jm.game_value(experts, outcomes[:18])):
        assert found == (pytest.approx(expected, abs=1e-5), 0)
    assert jitted(early, KEY).stderr > 0
    assert_allclose(jitted(early, KEY), jm.game_value(experts, outcomes[:17], key=KEY), rtol=1e-5)
    assert np.isnan(jitted(early, None).mean)


def test_growing_histories_compile_once(compilations):
    experts, outcomes = slow.table(5, 30), slow.coin_flips(30)
    jm.optimal_prediction(experts, [], key=KEY)
    with compilations() as seen:
        for played in range(30):
            jm.optimal_prediction(experts, outcomes[:played], key=KEY)
            jm.optimal_prediction(experts, jm.position(experts, list(outcomes[:played])), key=KEY)
    assert not seen


@pytest.mark.parametrize("playouts", [None, 64, jm.Hadamard(64), jm.Given(SIGMA)], ids=repr)
@pytest.mark.long
def test_vmap_over_tables_histories_and_keys_matches_a_loop(playouts):
    def everything(experts, history, key):
        return jax.tree.leaves([quantity(experts, history, key=key, playouts=playouts) for quantity in QUANTITIES])

    tables = np.stack([slow.table(5, 7, seed) for seed in range(3)])
    histories, keys = slow.table(3, 2, binary=True), jax.random.split(KEY, 3)
    together = jax.jit(jax.vmap(everything))(tables, histories, keys)
    apart = [everything(*arguments) for arguments in zip(tables, histories, keys, strict=True)]
    assert_allclose(np.transpose(together), apart, atol=1e-5)


def test_vmap_over_positions_at_different_rounds():
    positions = [jm.position(EXPERTS, OUTCOMES[:played]) for played in (0, 3, 6)]
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *positions)
    together = jax.vmap(lambda position: jm.optimal_prediction(EXPERTS, position).mean)(stacked)
    assert_allclose(together, [jm.optimal_prediction(EXPERTS, position).mean for position in positions], atol=1e-6)


def test_typed_and_legacy_keys_agree_and_other_generators_work():
    typed = jm.game_value(EXPERTS, key=jax.random.key(3), playouts=64)
    assert typed == jm.game_value(EXPERTS, key=jax.random.PRNGKey(3), playouts=64)
    other = jm.game_value(EXPERTS, key=jax.random.key(3, impl="rbg"), playouts=64)
    assert abs(other.mean - jm.game_value(EXPERTS).mean) < 4 * other.stderr


def test_lists_bools_and_ints_work_like_floats():
    experts = slow.table(5, 7, binary=True)
    expected = jm.game_value(experts, [1.0, 0.0])
    for form in (experts.astype(bool), experts.astype(int).tolist(), jnp.asarray(experts, jnp.int32)):
        assert jm.game_value(form, (True, False)) == expected


def test_precision_follows_the_input(x64):
    single, double = (jm.game_value(EXPERTS.astype(kind), key=KEY, playouts=64) for kind in (np.float32, np.float64))
    assert (single.mean.dtype, double.mean.dtype) == (np.float32, np.float64)
    assert_allclose(single, double, rtol=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_symmetries(seed):
    experts, history = slow.table(5, 7, seed, binary=seed % 2), slow.coin_flips(2, seed)
    experts[4] = experts[0]
    other = experts[[3, 1, 1, 2, 0]]
    for quantity in QUANTITIES:
        assert_allclose(*(jax.tree.leaves(quantity(table, history)) for table in (experts, other)), atol=1e-6)
    seen, flipped = jm.observation_value(experts, history), jm.observation_value(1 - experts, 1 - history)
    assert_allclose([flipped.median, flipped.penalty.mean], [1 - seen.median, seen.penalty.mean], atol=1e-6)
    mirrored = jm.optimal_prediction(1 - experts, 1 - history).mean
    assert_allclose(mirrored, 1 - jm.optimal_prediction(experts, history).mean, atol=1e-6)


def test_temperature_raises_the_value_by_at_most_its_stated_bias():
    hard = jm.game_value(EXPERTS).mean
    soft = [jm.game_value(EXPERTS, temperature=temperature).mean for temperature in (0.01, 0.3)]
    assert hard < soft[0] < hard + 0.01 * math.log(5) < soft[1] < hard + 0.3 * math.log(5)
    totals = -slow.losses(EXPERTS, slow.sequences(7))
    assert_allclose(soft[1], 3.5 + 0.3 * np.log(np.exp(totals / 0.3).sum(-1)).mean(), atol=1e-5)
    assert jm.game_value(EXPERTS, temperature=0).mean == hard
