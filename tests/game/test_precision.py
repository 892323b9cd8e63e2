"""Numbers that float32 would spoil are refused, and tables that would fill the memory stay small."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxminimax as jm
from jaxminimax import losses

RANDOM = np.random.default_rng(0)
OUTCOMES = RANDOM.normal(size=8)
EXPERTS = OUTCOMES + RANDOM.normal(size=(3, 8)) * [[1], [4], [40]]
HEDGE = jm.baselines.FollowTheLeader()


@pytest.mark.parametrize(
    ("table", "loss"),
    [
        (EXPERTS + 1.7e9, losses.Square()),
        ((EXPERTS + 1.7e9).astype(np.int64), losses.Absolute()),
        (EXPERTS[..., None] + [1.7e9, 1.7e9 + 1], losses.Quantiles([0.1, 0.9])),
        (EXPERTS * 1e-20, losses.Square()),
        (EXPERTS * 1e-60, losses.Pinball(0.9)),
        (EXPERTS * 1e10, losses.Square()),
        ([[0.99999999, 0.5], [0.9, np.nan]], losses.Log()),
        ([[[1e-50, 1.0]], [[0.5, 0.5]]], losses.Log()),
    ],
)
def test_a_table_that_float32_would_spoil_is_refused_and_kept_whole_under_x64(table, loss):
    with pytest.raises(ValueError, match=r"experts holds .* float32 .*x64.*centring"):
        jm.Game(table, loss)
    with jax.enable_x64():
        np.testing.assert_array_equal(jm.Game(np.array(table, float), loss).experts, table)


@pytest.mark.parametrize(
    ("table", "loss"),
    [
        (EXPERTS + 1e6, losses.Square()),
        (EXPERTS * 1e-9, losses.Square()),
        (EXPERTS * 1e12, losses.Absolute()),
        (EXPERTS[[0, 0, 1]] * [[1], [1 + 1e-8], [1]], losses.Square()),
        (np.where(np.eye(3, 8), np.nan, 0.1), losses.Square()),
        ([[0.99999, 1.0, 1e-30], [0.9, 0.0, 0.5]], losses.Log()),
        ([[0.99999999, 1e-50], [0.9, 0.5]], losses.Brier()),
    ],
)
def test_a_table_that_float32_serves_is_taken(table, loss):
    assert jm.Game(table, loss).dtype == np.float32


def test_outcomes_show_the_harm_that_one_wild_expert_hides():
    table = np.vstack([EXPERTS[:2] + 1e8, np.zeros(8)])
    with pytest.raises(ValueError, match=r"outcomes holds .*x64"):
        jm.play(HEDGE, jm.Game(table, losses.Absolute()), OUTCOMES + 1e8)
    with pytest.raises(ValueError, match=r"outcomes holds .*x64"):
        jm.play(HEDGE, jm.Game(table[..., None] + [0, 1], losses.Quantiles([0.1, 0.9])), OUTCOMES + 1e8)
    perfect = jm.Game(np.vstack([OUTCOMES, OUTCOMES, EXPERTS[0]]), losses.Absolute())
    assert jm.play(HEDGE, perfect, OUTCOMES).regret < 1


@pytest.mark.parametrize("loss", [losses.Brier(), losses.Log()])
@pytest.mark.long
def test_labels_play_as_their_chances_do(loss):
    random = np.random.default_rng(1)
    outcomes = random.integers(0, 4, 14)
    labels = np.where(random.random((3, 14)) < 0.6, outcomes, random.integers(-1, 4, (3, 14)))
    labels[:, 5] = -1
    chances = np.where(labels[..., None] < 0, np.nan, labels[..., None] == np.arange(4))
    narrow, wide = jm.Game(labels, loss.on_labels(4)), jm.Game(chances, loss)
    assert narrow.experts.shape == (3, 14)
    assert_allclose(narrow.table, wide.table)
    own, plain = (jm.play(jm.Guarded(jm.Minimax()), game, outcomes) for game in (narrow, wide))
    assert_allclose(own.predictions, plain.predictions, atol=1e-6)
    assert_allclose(own.regret, plain.regret, rtol=1e-5)
    if isinstance(loss, losses.Brier):
        own, plain = (jm.advise(jm.advisers.Stack(), game, outcomes).predictions for game in (narrow, wide))
        assert_allclose(own, plain, atol=1e-3)
    with pytest.raises(ValueError, match=r"experts\[0, 0\] is 4: give a class from 0 to 3"):
        jm.Game([[4]], loss.on_labels(4))


def test_too_many_switches_are_refused_by_their_limit():
    with pytest.raises(
        ValueError, match="experts × rounds × switches is 4,000,000,000, over the limit of 1,000,000,000"
    ):
        jm.classes.Switching(np.zeros((2, 2000)), 10**6)
