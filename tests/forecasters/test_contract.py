"""What every forecaster promises."""

import dataclasses
import re
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxminimax as jm
from jaxminimax import baselines
from tests import games, slow

KEY = jax.random.key(0)
# Three blocks of rounds, the last of them short.
LONG, SHORT = 521, 6
AGREED = [2, 4]


@dataclasses.dataclass(frozen=True)
class RunningMean(jm.Forecaster):
    """A user's own forecaster, which looks at every second outcome."""

    rate: float = 0.1

    def init(self, game, key):
        return 0.5

    def step(self, state, row):
        look = row.index % 2 == 1
        return state, jm.Decision(state, look, look)

    def observe(self, state, row, feedback):
        # It trusts `play` to withhold an outcome that it did not query.
        return state + self.rate * (feedback.outcome - state)


def from_the_manual(page, name):
    """A class that the manual defines."""
    text = (Path(__file__).parents[2] / "docs" / page).read_text(encoding="utf-8")
    namespace = {"jm": jm, "jax": jax, "jnp": jnp, "dataclass": dataclasses.dataclass}
    exec(re.search(rf"^(@.*\n)?class {name}\(.*\n((    .*)?\n)+", text, re.M)[0], namespace)
    return namespace[name]


RecentMean, Logistic = from_the_manual("extending.md", "RecentMean"), from_the_manual("extending.md", "Logistic")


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
    "the manual's forecaster": (20, RecentMean),
    "the manual's adviser": (20, lambda: jm.Guarded(baselines.Hedge(), advice=Logistic())),
    "forecaster as advice": (20, lambda: jm.Guarded(baselines.Hedge(1.0), advice=jm.Minimax(32))),
    "stack": (20, lambda: jm.Guarded(baselines.Hedge(), advice=jm.advisers.Stack())),
    "mixture": (20, lambda: jm.Guarded(baselines.Hedge(), advice=jm.advisers.Mixture())),
    "squint": (20, baselines.Squint),
    "perturbed leader": (LONG, baselines.PerturbedLeader),
    "mean": (20, baselines.Mean),
    "vote": (20, baselines.Vote),
    "mlpol": (20, baselines.MLpol),
    "boa": (20, baselines.BOA),
    "fixed share": (20, lambda: baselines.FixedShare(2.0, 0.1)),
}


def guarded():
    return jm.Guarded(jm.Minimax(32))


# Each of these meets gaps. The fields are the kind of game, its rounds, its delay, and the forecaster.
OTHER_CASES = {f"guarded, {kind}": (kind, 70, 0, guarded) for kind in games.KINDS} | {
    "blocks of labels": ("labels", LONG, 0, guarded),
    "exact, chances": ("chances", 4, 0, jm.Minimax),
    "fresh, labels": ("labels", 20, 0, lambda: jm.Minimax(8, fresh=True)),
    "masked, labels": ("labels", 20, 0, lambda: jm.Masked(slow.coin_flips(20, seed=5), 32)),
    "hedge, square": ("square", 20, 0, baselines.Hedge),
    "adahedge, labels": ("labels", 20, 0, baselines.AdaHedge),
    "leader, log classes": ("log classes", 20, 0, baselines.FollowTheLeader),
    "label-efficient hedge, pinball": ("pinball", 20, 0, lambda: baselines.LabelEfficientHedge(budget=12)),
    "model picker, labels": ("labels", 20, 0, baselines.ModelPicker),
    "late squint, log classes": ("log classes", 20, 1, baselines.Squint),
    "perturbed leader, pinball": ("pinball", 70, 0, baselines.PerturbedLeader),
    "late guarded": ("binary", 70, 2, guarded),
    "late guarded, pinball": ("pinball", 70, 3, guarded),
    "late exact, brier": ("brier", 7, 1, jm.Minimax),
    "late skill": ("pinball", 20, 2, lambda: jm.Guarded(baselines.Hedge(), advice=jm.advisers.Skill())),
    "late user's": ("binary", 20, 2, lambda: jm.Guarded(RunningMean(), 1)),
}
SKIPPING = ("masked", "threshold", "label-efficient", "user's", "model picker", "solved")
NAMES = [*CASES, *OTHER_CASES]
QUICK = ("exact", "guarded", "label-efficient", "hedge", "user's", "guarded, labels", "guarded, square", "late guarded")


@dataclasses.dataclass
class Case:
    kind: str
    build: object
    experts: object
    outcomes: np.ndarray

    def play(self, outcomes):
        return jm.play(self.build(), self.experts, outcomes, key=KEY)

    def other(self, outcomes):
        """Outcomes that all differ from these."""
        values = games.alphabet(self.kind)
        return np.where(outcomes > values[0] + 0.5, values[0], values[-1]).astype(np.float32)


@pytest.fixture(scope="module")
def case(request):
    if request.param in CASES:
        rounds, build = CASES[request.param]
        return Case("binary", build, table(rounds), slow.coin_flips(rounds))
    kind, rounds, delay, build = OTHER_CASES[request.param]
    return Case(kind, build, games.game(kind, rounds, delay=delay, gaps=True), games.outcomes(kind, rounds))


def cases(names):
    marked = [pytest.param(name, marks=() if name in QUICK else pytest.mark.long) for name in names]
    return pytest.mark.parametrize("case", marked, indirect=True)


def decisions(record):
    """A row for each round."""
    return np.column_stack([record.predictions, record.query_probabilities, record.queried])


def test_every_built_in_has_a_case():
    parts = [each[-1]() for name, each in (CASES | OTHER_CASES).items() if "solved" not in name]
    covered = {type(each) for part in parts for each in (part, getattr(part, "advice", None))} | {jm.advisers.Leader}
    public = {getattr(module, name) for module in (baselines, jm.advisers) for name in module.__all__}
    assert {each for each in public if issubclass(each, jm.Forecaster | jm.Adviser)} <= covered


@cases(NAMES)
def test_the_record_adds_up(case):
    record, experts = case.play(case.outcomes), getattr(case.experts, "experts", case.experts)
    predictions, chances, queried = map(np.asarray, (record.predictions, record.query_probabilities, record.queried))
    low, high = (-2, 3) if games.KINDS[case.kind][1] == "reals" else (0, 1)
    assert low <= predictions.min() <= predictions.max() <= high
    assert ((chances > 0) & (chances <= 1))[queried].all()
    assert ((chances >= 0) & (chances < 1))[~queried].all()
    assert int(record.labels) == queried.sum()
    assert_allclose(record.loss, games.KINDS[case.kind][2](predictions, case.outcomes).sum(), rtol=1e-5)
    assert_allclose(record.regret, games.regret(case.kind, experts, predictions, case.outcomes), atol=1e-4)
    certified = games.certified_regret(case.kind, experts, predictions, case.outcomes, queried)
    assert_allclose(record.certified_regret, certified, atol=1e-4)


@cases(NAMES)
def test_no_decision_depends_on_an_outcome_that_has_not_arrived(case):
    before, rounds = decisions(case.play(case.outcomes)), len(case.outcomes)
    for t in {0, 1, rounds // 2, min(255, rounds - 2), min(256, rounds - 2), rounds - 1}:
        changed = np.concatenate([case.outcomes[:t], case.other(case.outcomes[t:])])
        blind = t + 1 + getattr(case.experts, "delay", 0)
        slow.assert_repeated(decisions(case.play(changed))[:blind], before[:blind])
    learns = not isinstance(case.build(), baselines.Mean | baselines.Vote)
    assert (decisions(case.play(case.other(case.outcomes))) != before).any() == learns


@cases([name for name in NAMES if any(word in name for word in SKIPPING)])
def test_an_unqueried_outcome_changes_nothing(case):
    record = case.play(case.outcomes)
    assert not record.queried.all()
    for other in (case.other(case.outcomes), np.float32(np.nan)):
        again = case.play(np.where(record.queried, case.outcomes, other))
        slow.assert_repeated(decisions(again), decisions(record))
        slow.assert_repeated(again.certified_regret, record.certified_regret)
    assert np.isnan(again.regret)
    assert np.isnan(again.loss)


@pytest.mark.long
@cases(NAMES)
def test_stepping_equals_play(case):
    stepped = np.column_stack(slow.step_through(case.build(), case.experts, case.outcomes, KEY))
    assert_allclose(stepped, decisions(case.play(case.outcomes)), atol=5e-5)


@cases(NAMES)
def test_the_state_keeps_its_shapes_and_types(case):
    forecaster = case.build()
    first = forecaster.start(case.experts, key=KEY)
    second = forecaster.update(case.experts, first, forecaster.decide(case.experts, first), 1)
    chex.assert_trees_all_equal_structs(first, second)
    assert list(map(jax.typeof, jax.tree.leaves(first))) == list(map(jax.typeof, jax.tree.leaves(second)))


@cases(NAMES)
def test_equal_settings_compile_nothing_more(case, compilations):
    case.play(case.outcomes)
    slow.step_through(case.build(), case.experts, case.outcomes[:4], KEY)
    forecaster, other = case.build(), jax.random.key(1)
    with compilations() as seen:
        jm.play(forecaster, case.experts, case.other(case.outcomes), key=other)
        slow.step_through(forecaster, case.experts, case.outcomes[:5], other)
    assert not seen


@cases(list(CASES))
def test_it_is_a_pytree_of_settings(case):
    forecaster = case.build()
    assert jax.tree.map(lambda leaf: leaf, forecaster) == forecaster == case.build()
    chex.assert_trees_all_equal_structs(jax.tree.map(lambda _: 0, forecaster), forecaster)


@cases(["threshold", "label-efficient", "guarded label-efficient", "model picker"])
def test_one_that_chooses_its_queries_makes_none_where_all_experts_agree(case):
    chances = np.asarray(case.play(case.outcomes).query_probabilities)
    assert chances.any()
    assert not chances[AGREED].any()
