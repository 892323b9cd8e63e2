"""Games that assume something of the outcomes: their chances, or the best expert's loss."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxminimax as jm
from tests import games, slow

GOLDEN = json.loads((Path(__file__).parents[1] / "golden-assumptions.json").read_text())
KEY = jax.random.key(0)
LONG = 14
RANDOM = np.random.default_rng(0)
TABLE, CENTRE = RANDOM.random((4, LONG)).astype(np.float32), RANDOM.uniform(0.1, 0.9, LONG).astype(np.float32)
POINTS = RANDOM.random(LONG).astype(np.float32)


def knob(distrust, experts=TABLE):
    return jm.Game(experts, chances=((1 - distrust) * CENTRE, (1 - distrust) * CENTRE + distrust))


@pytest.mark.parametrize("case", GOLDEN["intervals"])
def test_constrained_values_and_predictions_are_golden(case):
    game = jm.Game(case["experts"], chances=(case["lo"], case["hi"]))
    histories = [case["history"][:played] for played in range(len(case["values_along"]))]
    assert_allclose([jm.game_value(game, past).mean for past in histories], case["values_along"], atol=1e-5)
    assert_allclose(
        [jm.optimal_prediction(game, past).mean for past in histories], case["predictions_along"], atol=1e-5
    )
    assert_allclose([side.mean for side in jm.value_bounds(game)], case["value"], atol=1e-5)


@pytest.mark.parametrize("case", GOLDEN["budgets"])
def test_values_and_bounds_with_a_best_loss_are_golden(case):
    assert_allclose(jm.game_value(jm.Game(case["experts"], best_loss=case["budget"])).mean, case["value"], atol=1e-5)
    # On this many more rounds of disagreement the plain value is the larger.
    longer = np.hstack([case["experts"], np.resize(np.eye(len(case["experts"])), (100, len(case["experts"]))).T])
    bounds = jm.value_bounds(jm.Game(longer, best_loss=case["budget"]), key=KEY, playouts=64)
    assert_allclose(bounds.upper, (case["small_loss_bound"], 0), atol=1e-5)


@pytest.mark.long
def test_sampled_values_and_their_gradients_agree_with_exact_ones():
    def value(distrust, experts, playouts):
        return jm.game_value(knob(distrust, experts), key=KEY, playouts=playouts)

    run = jax.jit(jax.value_and_grad(value, (0, 1), has_aux=True), static_argnums=2)
    ((exact, _), exact_slopes), ((mean, stderr), slopes) = (run(0.2, TABLE, each) for each in (jm.Exact(), 2**15))
    assert abs(mean - exact) < 4 * stderr < 0.02
    assert_allclose(slopes[0], exact_slopes[0], atol=0.05)
    assert_allclose(slopes[1], exact_slopes[1], atol=0.02)
    ends = [run(distrust, TABLE, jm.Exact())[0][0] for distrust in (0.199, 0.201)]
    assert_allclose(exact_slopes[0], (ends[1] - ends[0]) / 0.002, atol=5e-3)


def test_the_value_rises_to_the_worst_case_and_bad_traced_chances_give_nan():
    values = jax.vmap(lambda each: jm.game_value(knob(each), playouts=jm.Exact()).mean)(np.float32([0, 0.2, 0.5, -0.1]))
    assert values[0] < values[1] < values[2] == pytest.approx(float(jm.game_value(TABLE, playouts=jm.Exact()).mean))
    assert np.isnan(values[3])


def test_a_class_has_the_constrained_value_of_its_table():
    members = jm.classes.Thresholds(POINTS)
    table = POINTS[None] >= np.append(POINTS, 2)[:, None]
    for history in (None, [1, 0, 1]):
        expected = jm.game_value(knob(0.1, table), history, playouts=jm.Exact()).mean
        mean, stderr = jm.game_value(knob(0.1, members), history, key=KEY)
        assert abs(mean - expected) < 4 * stderr + 1e-5


def regrets_on_every_sequence(forecaster, game, table):
    sequences = games.sequences([0, 1], game.rounds)
    predictions = jax.vmap(lambda outcomes: jm.play(forecaster, game, outcomes, key=KEY).predictions)(sequences)
    best = np.abs(np.asarray(table, float)[None] - sequences[:, None]).sum(axis=2).min(axis=1)
    return np.abs(np.asarray(predictions, float) - sequences).sum(axis=1) - best, best


def best_response(regrets, low, high):
    """The most expected regret, by backward induction. It is linear in a round's chance, so an end attains that."""
    for ends in zip(np.asarray(low)[::-1], np.asarray(high)[::-1], strict=True):
        regrets = np.max([regrets.reshape(-1, 2) @ [1 - chance, chance] for chance in ends], axis=0)
    return regrets[0]


@pytest.mark.parametrize("case", GOLDEN["intervals"])
def test_the_best_response_to_the_constrained_forecaster_earns_exactly_the_value(case):
    game = jm.Game(case["experts"], chances=(case["lo"], case["hi"]))
    regrets, _ = regrets_on_every_sequence(jm.Minimax(), game, case["experts"])
    assert_allclose(best_response(regrets, *game.chances), case["value"], atol=1e-5)
    bound = jm.regret_bound(jm.Minimax(), game)
    assert_allclose(bound, (case["value"], 0), atol=1e-5)
    assert "within the game's chances" in repr(bound)


@pytest.mark.long
@pytest.mark.parametrize("distrust", [0, 0.3])
def test_the_guard_keeps_a_constrained_bound_even_a_negative_one(distrust):
    case, guarded = GOLDEN["intervals"][0], jm.Guarded(jm.Minimax())
    low = (1 - distrust) * np.array(case["centre"])
    game = jm.Game(case["experts"], chances=(low, low + distrust))
    value, bound = jm.game_value(game).mean, jm.regret_bound(guarded, game).mean
    assert (
        value - 1e-5
        <= best_response(regrets_on_every_sequence(guarded, game, case["experts"])[0], *game.chances)
        <= bound + 1e-5
    )
    assert_allclose(bound, max(value, 1.25 * value), atol=1e-6)


@pytest.mark.long
@pytest.mark.parametrize(
    ("forecaster", "members"),
    [
        (jm.Minimax(2048), False),
        (jm.Minimax(2048, fresh=True), False),
        (jm.Minimax(2048), True),
        (jm.Minimax(jm.Exact()), True),
    ],
)
def test_every_kind_of_playouts_follows_the_chances(forecaster, members):
    table, outcomes = POINTS[None] >= np.append(POINTS, 2)[:, None], slow.coin_flips(LONG)
    exact = jm.play(jm.Minimax(jm.Exact()), knob(0.3, table), outcomes).predictions
    game = knob(0.3, jm.classes.Thresholds(POINTS) if members else table)
    assert_allclose(jm.play(forecaster, game, outcomes, key=KEY).predictions, exact, atol=0.035)
    assert abs(jm.play(jm.Minimax(jm.Exact()), table, outcomes).predictions - exact)[CENTRE * 0.7 < 0.5].max() > 0.07


@pytest.mark.long
def test_simulated_regret_against_the_hardest_coin_is_the_constrained_value():
    coin = jm.adversaries.Coin(np.clip(0.5, *map(np.asarray, knob(0.1).chances)))
    regrets = np.asarray(jm.simulate(jm.Minimax(4), knob(0.1), coin, games=4000, key=KEY).regret)
    assert abs(regrets.mean() - jm.game_value(knob(0.1), playouts=jm.Exact()).mean) < 4 * regrets.std() / 4000**0.5


@pytest.mark.parametrize("case", GOLDEN["budgets"][4:])
def test_the_worst_regret_within_a_best_loss_is_the_value(case):
    game = jm.Game(case["experts"], best_loss=case["budget"])
    regrets, best = regrets_on_every_sequence(jm.Minimax(), game, case["experts"])
    assert np.isfinite(regrets).all()
    assert_allclose(regrets[best <= case["budget"] + 1e-6].max(), case["value"], atol=1e-5)


@pytest.mark.long
def test_a_long_game_keeps_the_smaller_bound_and_tells_of_a_broken_promise():
    table, forecaster = np.repeat([[0.0], [1.0]], LONG, axis=1), jm.Minimax()
    regrets, best = regrets_on_every_sequence(forecaster, small := jm.Game(table, best_loss=1), table)
    bound = jm.regret_bound(forecaster, small, key=KEY)
    assert_allclose(bound, (GOLDEN["budgets"][1]["small_loss_bound"], 0), atol=1e-5)
    assert 0.6 * bound.mean < regrets[best <= 1].max() <= bound.mean
    outcomes = np.arange(LONG) % 2
    with pytest.warns(UserWarning, match="lost 7, over the game's best_loss of 1"):
        whole = jm.play(forecaster, small, outcomes, key=KEY).predictions
    state = forecaster.start(small, key=KEY)
    for expected, outcome in zip(whole, outcomes, strict=True):
        decision = forecaster.decide(small, state)
        state = forecaster.update(small, state, decision, outcome)
        assert_allclose(decision.prediction, expected, atol=1e-5)
    loose, plain = (jm.play(forecaster, game, outcomes, key=KEY) for game in (jm.Game(table, best_loss=7), table))
    assert_allclose(loose.predictions, plain.predictions, atol=1e-5)


@pytest.mark.long
def test_a_linear_class_inside_the_unit_interval_has_its_constrained_value_as_a_bound():
    game = knob(0.1, jm.classes.Linear(POINTS[:, None], radius=0.5))
    mean, stderr = jm.regret_bound(jm.Minimax(), game, key=KEY)
    assert abs(mean - jm.game_value(game, playouts=jm.Exact()).mean) < 4 * stderr < 0.1


def test_a_history_that_breaks_the_best_loss_is_told_so():
    game = jm.Game([[0] * 4, [1] * 4], best_loss=0)
    assert jm.optimal_prediction(game, [1]).mean == 1
    with pytest.warns(UserWarning, match="broken"):
        assert jm.game_value(game, [1, 0]).mean == -np.inf
    with pytest.warns(UserWarning, match="broken"):
        assert jm.optimal_prediction(game, [1, 0]).mean == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("message", "call"),
    [
        ("not a pair", lambda: jm.Game(TABLE, chances=0.5)),
        (r"chances\[1\] is 1.5", lambda: jm.Game(TABLE, chances=(0, 1.5))),
        (r"chances\[0\]\[0\] is 0.75", lambda: jm.Game(TABLE, chances=(0.75, 0.5))),
        (r"chances\[0\] has 2 entries", lambda: jm.Game(TABLE, chances=([0, 0], 1))),
        ("keep one", lambda: jm.Game(TABLE, chances=(0, 1), best_loss=9)),
        ("only the binary game", lambda: jm.Game(TABLE, jm.losses.Brier(), chances=(0, 1))),
        ("only the binary game", lambda: jm.Game(TABLE, delay=1, best_loss=9)),
        ("less than any expert can lose", lambda: jm.Game(TABLE, best_loss=0.5)),
        ("needs their table", lambda: jm.Game(jm.classes.Thresholds(POINTS), best_loss=1)),
        (r"inside \[0, 1\]", lambda: knob(0.1, jm.classes.Linear(POINTS[:, None], radius=9))),
        ("give a count", lambda: jm.game_value(knob(0.1), key=KEY, playouts=jm.Hadamard(8))),
        ("call value_bounds", lambda: jm.game_value(jm.Game(TABLE, best_loss=5), key=KEY)),
        ("leave chances out", lambda: jm.observation_value(knob(0.1), key=KEY)),
        ("leave chances out", lambda: jm.play(jm.LabelEfficient(0.1), knob(0.1), np.ones(LONG), key=KEY)),
        ("give a count", lambda: jm.regret_bound(jm.Minimax(jm.Hadamard(8)), knob(0.1), key=KEY)),
        ("no high-probability", lambda: jm.high_probability_bound(jm.Minimax(jm.Exact()), knob(0.1))),
        ("leave chances out", lambda: jm.exact.solve(knob(0.1))),
        ("pass a bare", lambda: jm.profile(knob(0.1), np.ones(LONG), key=KEY)),
        ("pass its table", lambda: jm.classes.Switching(knob(0.1), 1)),
    ],
)
def test_what_the_maths_does_not_cover_is_refused(message, call):
    with pytest.raises(ValueError, match=message):
        call()
