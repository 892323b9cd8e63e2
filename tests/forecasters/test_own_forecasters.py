import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxminimax as jm
from jaxminimax import baselines
from tests import slow

EXPERTS, OUTCOMES = slow.table(4, 10), slow.coin_flips(10)


class Follow(jm.Forecaster):
    """A plain class, which follows one expert."""

    def __init__(self, expert, scale=1, queried=True):
        self.expert, self.scale, self.queried = expert, scale, queried

    def init(self, game, key):
        return None

    def step(self, state, row):
        return state, jm.Decision(self.scale * row.predictions[self.expert], queried=self.queried)

    def observe(self, state, row, feedback):
        return state


class OwnLeader(jm.Forecaster):
    """Follow-the-leader, as a user writes it. It never looks at a feedback's weight."""

    def init(self, game, key):
        return jnp.zeros(game.count, jnp.float32)

    def step(self, losses, row):
        leaders = (losses == losses.min()).astype(row.dtype)
        weights = leaders / leaders.sum()
        return losses, jm.Decision(weights @ row.predictions, weights=weights)

    def observe(self, losses, row, feedback):
        return losses + row.loss(row.predictions, feedback.outcome)


class BoundedLeader(OwnLeader):
    def __init__(self, **conditions):
        self.conditions = tuple(conditions.items())

    def bound(self, game, key, playouts):
        return jm.Bound(jm.Estimate(game.rounds, 0.0), **dict(self.conditions))


# Quarters add up exactly, so both find the same ties.
QUARTERS, FLIPS = (4 * slow.table(4, 30)).round() / 4, slow.coin_flips(30)


@pytest.mark.long
@pytest.mark.parametrize("delay", [0, 3])
@pytest.mark.parametrize("way", ["whole", "by hand", "simulate", "advice", "advise"])
def test_a_users_leader_equals_the_built_in_one(way, delay):
    game, key = jm.Game(QUARTERS, delay=delay), jax.random.key(0)
    run = {
        "whole": lambda own: jm.play(own, game, FLIPS).predictions,
        "by hand": lambda own: slow.step_through(own, game, FLIPS, None)[0],
        "simulate": lambda own: jm.simulate(own, game, jm.adversaries.Contrarian(), games=2, key=key).regret,
        "advice": lambda own: jm.play(jm.Guarded(baselines.Mean(), 1, own), game, FLIPS).predictions,
        "advise": lambda own: jm.advise(own, game, FLIPS, observed=np.arange(30) % 3 > 0).weights,
    }[way]
    assert_allclose(run(OwnLeader()), run(baselines.FollowTheLeader()), atol=1e-6)
    if way == "by hand":
        assert_allclose(run(OwnLeader()), jm.play(OwnLeader(), game, FLIPS).predictions, atol=1e-6)


def test_copies_take_turns_only_for_a_bound_that_does_not_allow_for_a_delay():
    game = jm.Game(QUARTERS, delay=2)
    waiting, turns = (jm.play(own, game, FLIPS).predictions for own in (OwnLeader(), BoundedLeader(safe_delay=2)))
    assert_allclose(jm.play(BoundedLeader(allows_delay=True), game, FLIPS).predictions, waiting)
    assert_allclose(turns[1::3], jm.play(OwnLeader(), QUARTERS[:, 1::3], FLIPS[1::3]).predictions)
    assert jm.regret_bound(BoundedLeader(), game).mean == 30
    assert (BoundedLeader(safe_delay=2).safe_delay(5), OwnLeader().safe_delay(5)) == (2, None)


def test_a_users_forecaster_works_in_float64(x64):
    fine = QUARTERS.astype(float) / 2 + 1e-12 * np.arange(4)[:, None]
    record = jm.play(OwnLeader(), fine, FLIPS)
    assert record.predictions.dtype == np.float64
    assert_allclose(slow.step_through(OwnLeader(), fine, FLIPS, None)[0], record.predictions, rtol=1e-14)


@pytest.mark.long
def test_a_built_in_can_be_wrapped_and_one_that_queries_cannot_advise():
    class Around(jm.Forecaster):
        def __init__(self, inner):
            self.inner = inner

        def for_game(self, game):
            return Around(self.inner.for_game(game))

        def init(self, game, key):
            return self.inner.init(game, key)

        def step(self, state, row):
            return self.inner.step(state, row)

        def observe(self, state, row, feedback):
            return self.inner.observe(state, row, feedback)

    inner, key = jm.Guarded(jm.Minimax(8), 1), jax.random.key(0)
    assert_allclose(*(jm.play(own, QUARTERS, FLIPS, key=key).predictions for own in (Around(inner), inner)), atol=1e-5)
    with pytest.raises(ValueError, match="chooses which outcomes to see"):
        jm.Guarded(inner, advice=jm.Guarded(jm.LabelEfficient(0.1)))


@pytest.mark.parametrize(
    ("bases", "method", "step"),
    [
        ((jm.Forecaster,), "start", "write init"),
        ((jm.Forecaster,), "decide", "write step"),
        ((OwnLeader,), "update", "write observe"),
        ((OwnLeader,), "play_block", "write sweep"),
        ((OwnLeader,), "check_table", "write for_game"),
        ((OwnLeader,), "safe_delay", "return Bound"),
        ((baselines.Hedge,), "anything", "subclass Forecaster instead"),
        ((jm.Minimax,), "decide", "subclass Forecaster instead"),
        ((jm.advisers.Leader,), "predict", "built-in Leader, which is final"),
    ],
)
def test_the_old_protocol_is_refused_with_the_step_to_take(bases, method, step):
    with pytest.raises(TypeError, match=step):
        type("Old", bases, {method: lambda self: None})


def test_a_forecaster_that_its_author_registers_works_too():
    @jax.tree_util.register_dataclass
    @dataclasses.dataclass(frozen=True)
    class Constant(jm.Forecaster):
        level: float

        def init(self, game, key):
            return ()

        def step(self, state, row):
            return state, jm.Decision(self.level)

        def observe(self, state, row, feedback):
            return state

    assert jm.play(Constant(0.25), [[0, 1]], [1, 1]).loss == 1.5


def test_a_changed_inner_forecaster_is_not_mistaken_for_its_old_self():
    inner = Follow(0)
    jm.play(jm.Guarded(inner, slack=0), EXPERTS, OUTCOMES)
    inner.expert = 1
    assert_allclose(jm.play(jm.Guarded(inner, slack=0), EXPERTS, OUTCOMES).predictions, EXPERTS[1])


def test_a_skip_at_the_default_chance_is_a_certain_skip_which_the_guard_leaves_alone():
    record = jm.play(jm.Guarded(Follow(0, queried=False), 1, 1 - OUTCOMES), EXPERTS, OUTCOMES)
    assert not record.query_probabilities.any()
    assert_allclose(record.predictions, EXPERTS[0])


def test_impossible_decisions_are_refused():
    for forecaster in (Follow(0, scale=-1), jm.Guarded(Follow(0, scale=-1), 1)):
        with pytest.raises(ValueError, match="impossible decision on round 0"):
            jm.play(forecaster, EXPERTS, OUTCOMES)
    assert np.isnan(jax.jit(jm.play)(Follow(0, scale=-1), EXPERTS, OUTCOMES).regret)
    with pytest.raises(ValueError, match="give one number each"):
        jm.play(Follow(0, scale=np.ones(1, np.float32)), EXPERTS, OUTCOMES)


@pytest.mark.parametrize("adversary", [jm.adversaries.Coin(), jm.adversaries.Contrarian()], ids=["blocks", "in turn"])
@pytest.mark.parametrize("fields", [(1.5,), (-0.5,), (0.5, 2.0), (0.5, np.nan), (0.5, 0.0, True)], ids=str)
@pytest.mark.long
def test_simulate_refuses_the_decisions_that_play_refuses(fields, adversary):
    class Slips(Follow):
        def step(self, state, row):
            either = jm.Decision(*fields), jm.Decision(0.5)
            return state, jax.tree.map(lambda *both: jnp.where(row.index == 3, *both), *either)

    with pytest.raises(ValueError, match="impossible decision on round 3"):
        jm.play(Slips(0), EXPERTS, OUTCOMES)
    with pytest.raises(ValueError, match=r"game 0 .* in \[0, 1\]"):
        jm.simulate(Slips(0), EXPERTS, adversary, games=2, key=jax.random.key(0))


def test_stepping_takes_nested_lists():
    lists, arrays = (
        slow.step_through(baselines.Hedge(), table, OUTCOMES, None) for table in (EXPERTS.tolist(), EXPERTS)
    )
    assert_allclose(lists, arrays)
