"""An accelerator's sweeps against the CPU's scans, on tables that are hard for them."""

import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxminimax as jm
from jaxminimax import baselines, losses
from jaxminimax.advisers import Mixture, Stack
from jaxminimax.kernels import blocks, devices

N, T = 6, 768
# Chances and predictions near 1 may differ by this much. The manual states it.
TOLERANCE = 2e-3
OBSERVED = np.arange(T) % 5 != 1
LEARNERS = {
    "stack": (Stack(), None),
    "stack, classes": (Stack(), losses.ZeroOne(4)),
    "stack, brier": (Stack(), losses.Brier()),
    "mixture, square": (Mixture(), losses.Square(-9, 9)),
    "mixture, pinball": (Mixture(), losses.Pinball(0.8)),
    "mixture, classes": (Mixture(), losses.ZeroOne(4)),
    "adahedge": (baselines.AdaHedge(), None),
    "minimax, absolute": (jm.Minimax(), losses.Absolute()),
}
names = pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.long] * ("," in name)) for name in LEARNERS]
)


def hard_table(loss, kind):
    """A table with gaps, and its outcomes."""
    random, labels = np.random.default_rng(0), isinstance(loss, losses.ZeroOne)
    classes = 4 if labels else 2 if loss is None or isinstance(loss, losses.Brier) else None
    outcomes = random.integers(0, classes, T) if classes else random.normal(size=T)
    outcomes = np.sort(outcomes) if kind == "sorted rows" else outcomes
    noise = np.linspace(0.3, 0.8, N)[:, None] * np.ones(T)
    noise[0] *= kind != "a perfect expert"
    noise = np.where((np.arange(T) >= T // 2) & (kind == "a new leader"), noise[::-1], noise)
    table = outcomes + noise * random.normal(size=(N, T))
    table = np.int32(table.round() % 4) if labels else np.float32(table.clip(0, 1) if classes else table)
    gaps = (random.random((N, T)) < 0.1) & (np.arange(N) > 0)[:, None]
    return np.where(gaps, -1 if labels else np.nan, table), np.float32(outcomes)


def predictions(name, table, outcomes):
    learner, loss = LEARNERS[name]
    game = jm.Game(table) if loss is None else jm.Game(table, loss)
    if isinstance(learner, jm.Adviser):
        return jm.advise(learner, game, outcomes, observed=OBSERVED).probabilities
    return jm.play(learner, game, outcomes).predictions


def on(route, function, *arguments):
    # In blocks of 256 rounds, so that each sweep hands its state to the next.
    with devices.forced(route), blocks.shared_by(2**15 // N):
        return jax.tree.map(np.asarray, function(*arguments))


@pytest.mark.long
@names
@pytest.mark.parametrize("kind", ["sorted rows", "a perfect expert", "a new leader"])
def test_a_sweep_gives_the_scans_predictions_and_reads_no_outcome_early(name, kind):
    table, outcomes = hard_table(LEARNERS[name][1], kind)
    swept = on("accelerator", predictions, name, table, outcomes)
    assert_allclose(swept, on("cpu", predictions, name, table, outcomes), atol=TOLERANCE)
    for first in (0, 2, 63, 64, 255, 257, T // 2, 700):
        changed = np.where(np.arange(T) < first, outcomes, outcomes == 0)
        other = on("accelerator", predictions, name, table, changed)
        assert_allclose(other[: first + 1], swept[: first + 1], atol=1e-6)
        assert first or np.abs(other - swept).max() > TOLERANCE


@pytest.mark.long
@pytest.mark.parametrize("name", ["stack, brier", "mixture, pinball"])
def test_sweeps_keep_their_answers_under_vmap(name):
    tables = [hard_table(LEARNERS[name][1], kind) for kind in ("sorted rows", "a new leader")]
    together = on(
        "accelerator", jax.vmap(functools.partial(predictions, name)), *map(np.stack, zip(*tables, strict=True))
    )
    assert_allclose(together, [on("cpu", predictions, name, *each) for each in tables], atol=TOLERANCE)


@pytest.mark.long
def test_both_routes_give_one_gradient():
    table, outcomes = hard_table(losses.Brier(), "a new leader")

    def loss(table):
        return jm.play(baselines.MLpol(), jm.Game(table, losses.Brier()), outcomes[:40]).loss

    swept, scanned = (on(route, jax.grad(loss), np.nan_to_num(table[:, :40])) for route in ("accelerator", "cpu"))
    assert_allclose(swept, scanned, atol=1e-5)
    assert np.abs(swept).max() > 0.1
