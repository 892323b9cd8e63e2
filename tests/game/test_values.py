"""The value under each loss, against independent solvers and against play on every sequence."""

import json
import math
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxminimax as jm
from jaxminimax import losses
from jaxminimax.values import bounds
from tests import games, slow

KEY = jax.random.key(0)
GOLDEN = json.loads((Path(__file__).parents[1] / "golden-losses.json").read_text())
LOSSES = {
    "hard_labels": lambda case: losses.ZeroOne(case["classes"]),
    "probabilities": lambda case: losses.ZeroOne(len(case["experts"][0][0])),
    "pinball": lambda case: losses.Pinball(case["level"]),
    "brier_binary": lambda case: losses.Brier(),
    "brier_classes": lambda case: losses.Brier(),
    "log": lambda case: losses.Log(),
}


def golden(*sections):
    listed = [(name, index, case) for name in sections for index, case in enumerate(GOLDEN[name])]
    return [pytest.param(LOSSES[name](case), case, id=f"{name} {index}") for name, index, case in listed]


def assert_close(estimate, expected):
    assert estimate.stderr < 0.02 * abs(expected)
    assert abs(estimate.mean - expected) < 4 * estimate.stderr + 1e-5


@pytest.mark.parametrize(("loss", "case"), golden(*LOSSES))
def test_short_games_have_the_golden_value_and_prediction(loss, case):
    game = jm.Game(case["experts"], loss)
    assert_allclose(jm.game_value(game, []), (case["value"], 0), atol=2e-6)
    if "first_prediction" in case:
        expected = case["first_prediction"] if game.loss.has_classes else case["first_prediction"][1]
        assert_allclose(jm.optimal_prediction(game).mean, expected, atol=2e-6)


@pytest.mark.parametrize(("loss", "case"), golden("hard_labels", "probabilities")[1::2])
def test_playouts_give_the_golden_bounds_on_both_sides(loss, case):
    game = jm.Game(case["experts"], loss)
    assert_close(jm.regret_bound(jm.Minimax(8), game, key=KEY, playouts=20_000), case["upper"])
    assert_close(jax.jit(bounds.named_labels, static_argnums=2)(game, KEY, 20_000), case["lower"])


@pytest.mark.parametrize(("loss", "case"), golden("hard_labels", "probabilities")[1::3])
def test_no_masked_forecaster_beats_the_golden_masked_value(loss, case):
    game = jm.Game(case["experts"], loss)
    every = games.sequences(range(loss.classes), game.rounds)
    records = jax.vmap(lambda ys: jm.play(jm.Masked(case["observed"]), game, ys))(every)
    assert_allclose(records.certified_regret.max(), records.regret.max(), atol=1e-5)
    assert case["masked_value"] - 1e-5 <= records.regret.max() < 1.5 * case["masked_value"]


@pytest.mark.parametrize("case", GOLDEN["delay"])
@pytest.mark.long
def test_a_delay_has_the_golden_bound_which_holds_on_every_sequence(case):
    game = jm.Game(case["experts"], delay=case["delay"])
    lower, upper = jm.value_bounds(game)
    assert_allclose([jm.regret_bound(jm.Minimax(), game).mean, upper.mean], case["interleaved_bound"], atol=1e-6)
    worst = jax.vmap(lambda ys: jm.play(jm.Minimax(), game, ys).regret)(slow.sequences(game.rounds)).max()
    assert lower.mean - 1e-6 <= case["value"] <= worst + 1e-6 <= upper.mean + 2e-6


@pytest.mark.parametrize("kind", [kind for kind in games.KINDS if kind not in ("own", "binary")])
def test_the_worst_regret_over_all_sequences_is_the_value(kind):
    game = games.game(kind, 4, gaps=True)
    values = games.alphabet(kind) + ([0.4] if games.KINDS[kind][1] == "reals" else [])
    regrets = jax.vmap(lambda ys: jm.play(jm.Minimax(), game, ys).regret)(games.sequences(values, 4))
    assert_allclose(regrets.max(), jm.game_value(game).mean, rtol=2e-5)


def test_a_history_leaves_the_value_less_what_minimax_has_lost():
    game, ys = games.game("log classes", 4, gaps=True), np.array([2, 0, 1, 1])
    predictions = jm.play(jm.Minimax(), game, ys).predictions
    lost = -np.log(predictions[np.arange(2), ys[:2]]).sum()
    assert_allclose(jm.game_value(game, ys[:2]).mean + lost, jm.game_value(game, []).mean, atol=1e-5)
    assert_allclose(jm.optimal_prediction(game, ys[:2]).mean, predictions[2], atol=1e-6)


@pytest.mark.long
def test_two_classes_are_the_binary_game():
    short, long, ys = slow.table(4, 5), slow.table(4, 40, binary=True), slow.coin_flips(5)
    game = jm.Game(np.stack([1 - short, short], axis=-1), losses.ZeroOne(2))
    assert_allclose(jm.game_value(game), jm.game_value(short), atol=1e-6)
    assert_allclose(
        jm.play(jm.Minimax(), game, ys).predictions[:, 1], jm.play(jm.Minimax(), short, ys).predictions, atol=1e-6
    )
    # So are more classes, if no round has more than two.
    spread_out = jm.Game(long * (1 + np.arange(40) % 4), losses.ZeroOne(5))
    value = jm.game_value(long, key=KEY)
    assert_allclose(jm.game_value(spread_out, key=KEY), value, rtol=1e-5)
    lower, upper = jm.value_bounds(spread_out, key=KEY)
    assert lower == upper
    assert abs(upper.mean - value.mean) < 4 * math.hypot(upper.stderr, value.stderr)


@pytest.mark.parametrize("kind", ["pinball", "log"])
def test_a_sampled_value_agrees_with_backward_induction(kind):
    game = games.game(kind, 13)
    assert_close(jm.game_value(game, key=KEY, playouts=8192), jm.game_value(game, playouts=jm.Exact()).mean)


@pytest.mark.parametrize(("kind", "rounds"), [("labels", 8), ("brier", 13), ("square", 13)])
@pytest.mark.long
def test_the_bounds_enclose_the_value(kind, rounds):
    game = games.game(kind, rounds)
    value, (lower, upper) = jm.game_value(game, playouts=jm.Exact()).mean, jm.value_bounds(game, key=KEY)
    assert value / 2 < lower.mean < value + 3 * lower.stderr
    assert value < upper.mean
    with pytest.raises(ValueError, match="value_bounds"):
        jm.game_value(game, key=KEY)


def test_where_hedge_has_the_smaller_bound_it_is_said_and_used():
    game = jm.Game(np.arange(100)[:, None] * np.ones(64, int), losses.ZeroOne(100))
    with pytest.warns(UserWarning, match=r"Hedge\(\) has the smaller bound"):
        ranked = jm.regret_bound(jm.Minimax(), game, key=KEY)
    hedge = math.sqrt(64 * math.log(100) / 2)
    assert hedge < ranked.mean
    assert_allclose(
        [jm.value_bounds(game, key=KEY).upper.mean, jm.regret_bound(jm.baselines.Hedge(), game).mean], hedge, 1e-6
    )
