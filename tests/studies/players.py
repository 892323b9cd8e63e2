"""Small tables and players of a user's own, which compile quickly. Child processes import them too."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

import jaxminimax as jm
from jaxminimax.adversaries import Adversary

KEY = jax.random.key(7)
SHORT = np.random.default_rng(0).random((3, 14)).astype(np.float32)
# A prime count of rounds, so that a game has whole blocks and a last, shorter one.
LONG = np.random.default_rng(1).random((3, 601)).astype(np.float32)


@dataclasses.dataclass(frozen=True)
class Echo(jm.Forecaster):
    """Leans towards the last outcome that it saw, and queries every other round."""

    lean: float = 0.25
    cost: float = 0.0

    def init(self, game, key):
        return 0.0

    def step(self, state, row):
        queried = row.index % 2 == 0
        return state, jm.Decision(0.5 + self.lean * state, queried, queried)

    def observe(self, state, row, feedback):
        return jnp.where(feedback.decision.queried, 2 * feedback.outcome - 1, state)


class Sticky(Adversary):
    """Keeps its outcome with chance 0.9, whatever the forecaster does."""

    delay = None

    def start(self, experts, *, key):
        return jnp.array(False)

    def answer(self, experts, state, turn):
        state = state ^ jax.random.bernoulli(turn.key, 0.1)
        return state, state


def whole(record, outcomes):
    return {"record": record, "outcomes": outcomes}


def first_outcomes(record, outcomes):
    return outcomes[:3]


def small_study(**changes):
    """Two runs of three batches, the last of them short."""
    settings = {
        "tables": SHORT,
        "forecasters": [Echo(), Echo(0.5)],
        "adversaries": jm.adversaries.Coin(),
        "games": 10,
        "key": KEY,
        "costs": [0, 0.5],
        "summary": first_outcomes,
        "batch": 4,
    }
    return jm.studies.Study(**settings | changes)


def stored_study(**changes):
    """The same of built-in parts, whose compiled programs last from one call of `run` to the next."""
    forecasters = [jm.baselines.LabelEfficientHedge(cost) for cost in (0.3, 0.6)]
    return small_study(**{"forecasters": forecasters, "summary": jm.studies.Windows(2)} | changes)


def assert_same(results, others):
    assert results.table.equals(others.table)
    assert results.games.equals(others.games)
    np.testing.assert_equal(results.summaries, others.summaries)


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file() and file.suffix != ".lock")
    return {file.name: (file.read_bytes(), file.stat().st_mtime_ns) for file in files}


def stderr(values):
    return np.std(values, ddof=1) / np.sqrt(len(values))
