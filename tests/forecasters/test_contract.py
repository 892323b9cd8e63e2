"""What every forecaster promises."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxminimax as jm
from jaxminimax import baselines
from tests import slow

KEY = jax.random.key(0)
# Three blocks of rounds, the last of them short.
LONG, SHORT = 521, 6
AGREED = [2, 4]


@dataclasses.dataclass(frozen=True)
class RunningMean(jm.Forecaster):
    """A user's own forecaster, which looks at every second outcome."""

    rate: float = 0.1

    def start(self, experts, *, key=None):
        return jnp.int32(0), jnp.float32(0.5)

    def decide(self, experts, state):
        look = state[0] % 2 == 1
        return jm.Decision(state[1], look, look)

    def update(self, experts, state, decision, outcome=None):
        # It trusts `play` to withhold an outcome that it did not query.
        return state[0] + 1, state[1] + self.rate * ((0.0 if outcome is None else outcome) - state[1])


def table(rounds):
    experts = slow.table(5, rounds)
    experts[:, AGREED] = [0.3, 1.0]
    return experts


CASES = {
    "exact": (SHORT, jm.Minimax),
    "shared": (LONG, lambda: jm.Minimax(32)),
    "hadamard and soft": (LONG, lambda: jm.Minimax(jm.Hadamard(32), temperature=0.1)),
    "given": (SHORT, lambda: jm.Minimax(jm.Given(slow.table(8, SHORT, binary=True)))),
    "fresh": (20, lambda: jm.Minimax(fresh=True)),
    "masked": (LONG, lambda: jm.Masked(slow.coin_flips(LONG, seed=5), 32)),
    "threshold": (20, lambda: jm.Threshold(0.1, 32)),
    "label-efficient": (20, lambda: jm.LabelEfficient(budget=8)),
    "guarded": (LONG, lambda: jm.Guarded(jm.Minimax(32))),
    "guarded label-efficient": (LONG, lambda: jm.Guarded(jm.LabelEfficient(cost=0.1))),
    "guarded user's": (20, lambda: jm.Guarded(RunningMean(), 1, slow.table(1, 20)[0])),
    "hedge": (LONG, baselines.Hedge),
    "adahedge": (20, baselines.AdaHedge),
    "leader": (20, baselines.FollowTheLeader),
    "label-efficient hedge": (20, lambda: baselines.LabelEfficientHedge(cost=0.3)),
    "model picker": (20, baselines.ModelPicker),
    "model picker's leader": (20, lambda: baselines.ModelPicker(follow_leader=True)),
    "solved mask": (SHORT, lambda: jm.exact.solve(table(SHORT), observed=[1, 0, 1, 1, 0, 1]).forecaster),
    "solved queries": (SHORT, lambda: jm.exact.solve(table(SHORT), cost=0.1).forecaster),
    "user's": (20, RunningMean),
}


@pytest.fixture(params=CASES, scope="module")
def case(request):
    rounds, build = CASES[request.param]
    experts, outcomes = table(rounds), slow.coin_flips(rounds)
    return build, experts, outcomes, functools.partial(jm.play, build(), experts, key=KEY)


def decisions(record):
    return np.array([record.predictions, record.query_probabilities, record.queried])


def test_the_record_adds_up(case):
    _, experts, outcomes, play = case
    record = play(outcomes)
    predictions, chances, queried = decisions(record)
    assert ((decisions(record) >= 0) & (decisions(record) <= 1)).all()
    assert (chances[queried > 0] > 0).all()
    assert (chances[queried == 0] < 1).all()
    assert int(record.labels) == queried.sum()
    assert_allclose(record.loss, np.abs(predictions - outcomes).sum(), rtol=1e-5)
    assert_allclose(record.regret, slow.regret(experts, predictions, outcomes), atol=1e-4)
    own = (np.abs(predictions - outcomes) * queried).sum()
    assert_allclose(
        record.certified_regret, own - slow.position(experts, outcomes, queried, predictions).min(), atol=1e-4
    )


def test_no_decision_depends_on_its_own_or_a_later_outcome(case):
    _, _, outcomes, play = case
    before, rounds = decisions(play(outcomes)), len(outcomes)
    for t in {0, 1, rounds // 2, min(255, rounds - 2), min(256, rounds - 2), rounds - 1}:
        changed = np.concatenate([outcomes[:t], 1 - outcomes[t:]])
        assert_array_equal(decisions(play(changed))[:, : t + 1], before[:, : t + 1])


def test_an_unqueried_outcome_changes_nothing(case):
    _, _, outcomes, play = case
    record = play(outcomes)
    for other in (1 - outcomes, np.float32(np.nan)):
        again = play(np.where(record.queried, outcomes, other))
        assert_array_equal(decisions(again), decisions(record))
        assert again.certified_regret == record.certified_regret
    assert np.isnan(again.regret) == np.isnan(again.loss) == (not record.queried.all())


def test_stepping_equals_play(case):
    build, experts, outcomes, play = case
    assert_allclose(slow.step_through(build(), experts, outcomes, KEY), decisions(play(outcomes)), atol=2e-5)


def test_the_state_keeps_its_shapes_and_types(case):
    build, experts, _, _ = case
    forecaster = build()
    first = forecaster.start(experts, key=KEY)
    second = forecaster.update(experts, first, forecaster.decide(experts, first), 1)
    assert jax.tree.structure(first) == jax.tree.structure(second)
    assert list(map(jax.typeof, jax.tree.leaves(first))) == list(map(jax.typeof, jax.tree.leaves(second)))


def test_equal_settings_compile_nothing_more(case, compilations):
    build, experts, outcomes, play = case
    play(outcomes)
    slow.step_through(build(), experts, outcomes[:2], KEY)
    forecaster, other = build(), jax.random.key(1)
    with compilations() as seen:
        jm.play(forecaster, experts, 1 - outcomes, key=other)
        slow.step_through(forecaster, experts, outcomes[:5], other)
    assert not seen


def test_it_is_a_pytree_of_settings(case):
    forecaster = case[0]()
    assert jax.tree.map(lambda leaf: leaf, forecaster) == forecaster == case[0]()
    assert jax.tree.structure(jax.tree.map(lambda _: 0, forecaster)) == jax.tree.structure(forecaster)


def test_only_label_efficient_hedge_chooses_to_query_where_all_agree(case):
    build, _, outcomes, play = case
    inner = getattr(build(), "forecaster", build())
    choosy = isinstance(inner, jm.Threshold | jm.LabelEfficient | baselines.ModelPicker)
    chances = np.asarray(play(outcomes).query_probabilities)[AGREED]
    if choosy or isinstance(inner, baselines.LabelEfficientHedge):
        assert chances.any() != choosy
    assert np.isfinite(chances).all()
