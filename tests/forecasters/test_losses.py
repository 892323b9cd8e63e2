"""The bounds hold under every loss, and what the maths does not cover is refused."""

import math

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxminimax as jm
from jaxminimax import baselines, losses
from jaxminimax.game.regret import overshoot
from jaxminimax.kernels import devices
from tests import games, slow

KEY = jax.random.key(0)
ROUNDS = 70
CERTAIN = ["brier classes", "log", "pinball", "square", "own"]


def react(forecaster, kind, game):
    """Step against an adversary who picks the outcome on which each prediction loses most to the experts' mean."""
    state, values, ys, predictions, states = forecaster.start(game, key=KEY), games.alphabet(kind), [], [], []
    for t in range(game.rounds):
        decision = forecaster.decide(game, state)
        own, loss = np.asarray(decision.prediction, float), games.KINDS[kind][2]
        rival = games.filled(kind, game.experts)[:, t].mean(0)
        ys.append(max(values, key=lambda y: loss(own, np.array(y)) - loss(rival, np.array(y))))
        state = forecaster.update(game, state, decision, ys[-1])
        predictions.append(own)
        states.append(state)
    return np.array(predictions), np.array(ys), states


@pytest.mark.parametrize("kind", CERTAIN)
@pytest.mark.long
def test_the_guard_keeps_its_slack_and_its_bound_against_an_adversary_who_reacts(kind):
    game, guarded = games.game(kind, ROUNDS, gaps=True), jm.Guarded(jm.Minimax(32))
    predictions, ys, states = react(guarded, kind, game)
    slacks = np.array([float(state._carry[0].slack) for state in states])
    assert slacks.min() > 0
    # The slack is a true account of what the guard has saved, and its first value is a quarter of the inner bound.
    plain, loss = jm.play(guarded.forecaster, game, ys).predictions, games.KINDS[kind][2]
    saved = np.cumsum(loss(np.asarray(plain, float), ys) - loss(predictions, ys))
    assert_allclose(slacks - saved, jm.regret_bound(guarded, game).mean / 5, atol=2e-3)
    assert games.regret(kind, game.experts, predictions, ys) <= jm.regret_bound(guarded, game).mean


@pytest.mark.parametrize("kind", ["labels", "brier classes", "log", "pinball", "square"])
@pytest.mark.long
def test_the_worst_advice_costs_at_most_the_slack_and_nearly_all_of_it(kind):
    game, ys, values = games.game(kind, 20), games.outcomes(kind, 20), games.alphabet(kind)
    wrong = np.where(ys > (values[0] + values[-1]) / 2, values[0], values[-1])
    advice = np.eye(3)[wrong] if game.loss.has_classes else wrong
    plain, guarded = (jm.play(jm.Guarded(baselines.Hedge(), slack, advice), game, ys).loss for slack in (0, 0.5))
    assert 0.4 < guarded - plain <= 0.5 + 1e-4


def test_regret_to_every_mixture_is_within_the_bound_where_sampled_playouts_would_break_it():
    game, ys = jm.Game(slow.constant_experts(16_000), losses.Absolute()), np.full(16_000, 0.41)
    bound, record = jm.regret_bound(jm.Minimax(), game), jm.play(jm.Minimax(64), game, ys, key=KEY)
    assert_allclose(bound, (74.5, 0), atol=0.2)
    # The mixture 0.41 loses nothing.
    assert record.loss <= bound.mean


@pytest.mark.long
def test_ranking_playouts_keep_the_bound_on_the_mean_of_every_sequence():
    game, every = games.game("labels", 4, gaps=True), games.sequences(range(3), 4)

    def regret(ys, key):
        return jm.play(jm.Minimax(4), game, ys, key=key).regret

    regrets = jax.vmap(jax.vmap(regret, (None, 0)), (0, None))(every, jax.random.split(KEY, 200))
    bound = jm.regret_bound(jm.Minimax(4), game, key=KEY, playouts=20_000).mean
    assert (regrets.mean(1) - 4 * regrets.std(1) / math.sqrt(200)).max() <= bound
    assert regrets.mean(1).max() >= jm.game_value(game).mean - 0.05


@pytest.mark.long
def test_classes_that_no_expert_names_change_nothing():
    experts, ys = (
        games.table("labels", ROUNDS, count=12) * 4 + np.arange(12)[:, None] % 4,
        games.outcomes("labels", ROUNDS),
    )
    few, many = (
        jm.play(jm.Minimax(32), jm.Game(step * experts, losses.ZeroOne(12 * step)), step * ys, key=KEY).predictions
        for step in (1, 80)
    )
    assert_allclose(many[:, ::80], few, atol=1e-6)


@pytest.mark.parametrize("kind", ["labels", "square"])
@pytest.mark.long
def test_an_accelerator_plays_the_same_game(kind):
    game, ys = games.game(kind, 600, gaps=True), games.outcomes(kind, 600)
    on_cpu = jm.play(jm.Guarded(jm.Minimax(32)), game, ys, key=KEY)
    with devices.forced("accelerator"):
        chex.assert_trees_all_close(
            jm.play(jm.Guarded(jm.Minimax(32)), game, ys, key=KEY), on_cpu, atol=2e-4, rtol=1e-5
        )


@pytest.mark.parametrize("kind", ["chances", "log", "pinball"])
@pytest.mark.long
def test_the_gradient_of_regret_matches_finite_differences(kind, x64):
    experts, ys = games.table(kind, 14).astype(float), games.outcomes(kind, 14)
    experts[1, 2] = np.nan
    direction = np.random.default_rng(0).normal(size=experts.shape)

    def regret(step):
        game = jm.Game(experts + step * direction, games.KINDS[kind][0])
        return jm.play(jm.Guarded(jm.Minimax(8)), game, ys, key=KEY).regret

    both = jax.jit(jax.value_and_grad(regret))
    assert_allclose(both(0.0)[1], (both(1e-7)[0] - both(-1e-7)[0]) / 2e-7, rtol=1e-4)


def test_log_loss_survives_experts_who_rule_the_outcome_out():
    experts, ys = np.array([np.ones(60), np.full(60, 0.5), np.zeros(60)]), np.append(np.ones(59), 0)
    game = jm.Game(experts, losses.Log())
    record = jm.play(jm.Minimax(), game, ys)
    assert record.regret <= math.log(3)
    assert_allclose(record.loss - record.regret, 60 * math.log(2), rtol=1e-5)
    assert jm.standings(game, record, ys).behind.tolist() == [np.inf, 0, np.inf]


def test_an_outcome_outside_the_range_is_scored_truly_and_its_cost_is_known():
    game, ys = games.game("square", ROUNDS, gaps=True), games.outcomes("square", ROUNDS)
    ys[[5, 40]] = 900, -700
    forecaster = jm.Guarded(jm.Minimax(32))
    record, bound = jm.play(forecaster, game, ys), jm.regret_bound(forecaster, game).mean
    assert_allclose(record.regret, games.regret("square", game.experts, record.predictions, ys), rtol=1e-5)
    assert bound < record.regret <= bound + overshoot(game, record.predictions, ys)


def test_pinball_regret_is_the_same_for_any_outcome_beyond_the_experts():
    game, sides = games.game("pinball", ROUNDS, gaps=True), 2 * slow.coin_flips(ROUNDS) - 1
    near, far = (jm.play(jm.Guarded(jm.Minimax(32)), game, size * sides) for size in (5, 1e20))
    slow.assert_repeated(near.predictions, far.predictions)
    assert near.regret == far.regret


@pytest.mark.long
@pytest.mark.parametrize(("kind", "forecaster"), [("binary", baselines.Hedge()), ("brier", jm.Guarded(jm.Minimax()))])
def test_the_bound_holds_on_outcomes_that_flip_just_as_they_arrive(kind, forecaster):
    delay, rounds = 19, 2000
    game = jm.Game(slow.constant_experts(rounds), games.KINDS[kind][0], delay)
    ys = np.arange(rounds) // (delay + 1) % 2
    assert jm.play(forecaster, game, ys).regret <= jm.regret_bound(forecaster, game).mean < rounds / 10


LABELS, REALS = games.game("labels", 20), games.game("square", 20)
LATE = games.game("binary", 20, delay=1)
REFUSALS = {
    "use Minimax, which sees every": lambda: jm.play(jm.Masked(np.ones(20)), REALS, np.zeros(20)),
    "use LabelEfficient for ZeroOne": lambda: jm.play(jm.Threshold(0.1), LABELS, np.zeros(20)),
    "no rule for a delay: use Minimax": lambda: jm.play(jm.Guarded(jm.LabelEfficient(0.1)), LATE, np.zeros(20)),
    "suits only the binary game.*give a count": lambda: jm.regret_bound(jm.Minimax(jm.Hadamard(8)), LABELS),
    "temperature suits only": lambda: jm.regret_bound(jm.Minimax(temperature=0.1), REALS),
    "at most 65,536 sequences": lambda: jm.regret_bound(jm.Minimax(jm.Exact()), LABELS),
    "a delay of 1.*value_bounds": lambda: jm.game_value(LATE, key=KEY),
    r"only if it is short.*play\(Minimax": lambda: jm.optimal_prediction(REALS),
    "observation_value covers only the binary": lambda: jm.observation_value(LABELS),
    "covers only the binary game": lambda: jm.profile(LABELS, np.zeros(20), key=KEY),
    r"experts\[0, 1\] is 3: give a class from 0 to 2": lambda: jm.Game([[0, 3]], losses.ZeroOne(3)),
    r"experts\[0, 0\] is 0.5: .*\(N, T, K\) chances": lambda: jm.Game([[0.5]], losses.ZeroOne(2)),
    r"sum of experts\[0, 0\] is 1.5": lambda: jm.Game([[[0.5, 1]]], losses.Log()),
    r"pass ZeroOne\(2\)": lambda: jm.Game([[[0.5, 0.5]]], losses.ZeroOne(3)),
    "no prediction for round 1": lambda: jm.Game([[1, np.nan]], losses.Absolute()),
    r"experts\[0, 0\] is 1e\+60": lambda: jm.Game([[1e60]], losses.Square()),
    r"outcomes\[0\] is 3: give a class": lambda: jm.play(jm.Minimax(), LABELS, np.full(20, 3)),
    r"outcomes\[0\] is inf": lambda: jm.play(jm.Minimax(), REALS, np.full(20, np.inf)),
    r"advice has shape \(20,\)": lambda: jm.play(jm.Guarded(jm.Minimax(), advice=np.ones(20)), LABELS, np.ones(20)),
    "loss is a class": lambda: jm.Game([[1]], losses.Square),
    "loss is 'square'": lambda: jm.Game([[1]], "square"),
    "delay is -1": lambda: jm.Game([[1]], delay=-1),
    "level is 1": lambda: losses.Pinball(1),
    "low is 2 and high is 1": lambda: losses.Square(2, 1),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_what_is_not_covered_is_refused_with_the_mend(message):
    with pytest.raises(ValueError, match=message):
        REFUSALS[message]()


@pytest.mark.parametrize(("kind", "bad"), [("labels", 3), ("log classes", 0.99), ("square", np.inf)])
def test_under_jit_a_bad_table_gives_nan(kind, bad):
    def regret(experts):
        return jm.play(baselines.Hedge(), jm.Game(experts, games.KINDS[kind][0]), jnp.zeros(5)).regret

    good = games.table(kind, 5)
    spoilt = good.copy()
    spoilt[1, 2] = bad
    assert np.isnan(jax.jit(jax.vmap(regret))(np.stack([good, spoilt]))).tolist() == [False, True]
