import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxminimax as jm
from tests import slow

EXPERTS, OUTCOMES = slow.table(5, 7), slow.coin_flips(7)
OBSERVED = np.array([0, 1, 0, 0, 1, 1, 0], bool)
PREDICTIONS = slow.table(1, 7, seed=3)[0]


def value_if_hidden(history, prediction):
    """The adversary picks the hidden outcome last, and all later rounds are played optimally."""
    futures = slow.sequences(6 - len(history))
    worst = []
    for outcome in (0, 1):
        whole = np.hstack([np.tile([*history, outcome], (len(futures), 1)), futures])
        worst.append(abs(prediction - outcome) - slow.losses(EXPERTS, whole).min(-1))
    return futures.shape[1] / 2 + np.maximum(*worst).mean()


@pytest.mark.parametrize("hidden", range(7))
def test_median_and_penalty_match_a_search_over_predictions(hidden):
    history = OUTCOMES[:hidden]
    seen = jm.observation_value(EXPERTS, history)
    least = min(value_if_hidden(history, prediction) for prediction in np.linspace(0, 1, 1001))
    at_median = value_if_hidden(history, float(seen.median))
    assert least - 1e-3 <= at_median <= least + 1e-6
    assert_allclose(seen.penalty.mean, at_median - jm.game_value(EXPERTS, history).mean, atol=1e-5)


def test_mean_and_median_differ_with_two_later_rounds_but_not_with_one():
    experts = [[0, 0, 0], [1, 1, 1]]
    assert jm.optimal_prediction([[0, 0, 0], [1, 0, 0], [0, 1, 1]]).mean == 0.375
    assert jm.observation_value([[0, 0, 0], [1, 0, 0], [0, 1, 1]]).median == 0.5
    assert jm.optimal_prediction(experts, [1]).mean == jm.observation_value(experts, [1]).median


def test_the_last_label_and_one_that_the_experts_agree_on_are_worthless():
    assert jm.observation_value(EXPERTS, OUTCOMES[:6]).penalty == (0, 0)
    experts = EXPERTS.copy()
    experts[:, 0] = 0.3
    seen = jm.observation_value(experts)
    assert (seen.median, seen.penalty) == (np.float32(0.3), (0, 0))


def test_a_sampled_zero_has_a_standard_error():
    seen = jm.observation_value(slow.constant_experts(60), np.ones(25), key=jax.random.key(0), playouts=64)
    assert seen.penalty == (0, 1 / 64)


def completions(played):
    hidden = ~OBSERVED[:played]
    filled = np.tile(OUTCOMES[:played], (2 ** hidden.sum(), 1))
    filled[:, hidden] = slow.sequences(hidden.sum())
    return filled, hidden


@pytest.mark.parametrize("played", [4, 7])
def test_a_position_is_the_worst_case_over_hidden_outcomes(played):
    filled, hidden = completions(played)
    own = np.abs(PREDICTIONS[:played] - filled)[:, hidden].sum(1)
    worst = (own[:, None] - slow.losses(EXPERTS, filled)).max(0)
    blanked = np.where(hidden, np.nan, OUTCOMES[:played])
    found = jm.position(EXPERTS, blanked, observed=~hidden, predictions=np.where(hidden, PREDICTIONS[:played], np.nan))
    assert found.round == played
    assert_allclose(found.losses, -worst, atol=1e-6)
    assert_allclose(jm.game_value(EXPERTS, found).mean, slow.value(EXPERTS, -worst, played), atol=1e-6)


def test_certified_regret_is_the_worst_case_over_hidden_outcomes():
    expected = slow.regret(EXPERTS, PREDICTIONS, completions(7)[0]).max()
    arguments = (EXPERTS, PREDICTIONS, np.where(OBSERVED, OUTCOMES, np.nan), OBSERVED)
    assert_allclose(jm.certified_regret(*arguments), expected, atol=1e-6)
    batched = jax.jit(jax.vmap(jm.certified_regret))(*(np.stack([argument] * 2) for argument in arguments))
    assert_allclose(batched, expected, atol=1e-6)


def test_a_position_keeps_small_gaps_between_huge_losses():
    experts = np.full((2, 10**6), 0.3, np.float32)
    experts[1, 5] = 0.29
    assert_allclose(jm.position(experts, np.ones(10**6)).behind, [0, 0.01], atol=1e-4)
