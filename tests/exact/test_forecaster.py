import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxminimax as jm
from tests.exact import oracles

EXPERTS = np.random.default_rng(5).random((4, 4))
SEQUENCES = oracles.sequences(4)
MASKED, RANDOM, DETERMINISTIC = {"observed": [0, 1, 0, 0]}, {"cost": 0.03}, {"cost": 0.03, "randomized": False}
KEY = jax.random.key(0)


def expected_totals(forecaster, experts, state, rounds):
    """Expected loss plus label costs on each sequence, stepping live down both sides of every coin."""
    decision = forecaster.decide(experts, state)
    prediction, chance = float(decision.prediction), float(decision.query_probability)
    totals = np.repeat([[prediction], [1 - prediction]], 2 ** (rounds - 1), axis=1) + chance * forecaster.label_cost
    for outcome, rows, share in (0, 0, chance), (1, 1, chance), (None, slice(None), 1 - chance):
        if share and rounds > 1:
            after = forecaster.update(experts, state, jm.Decision(prediction, chance, outcome is not None), outcome)
            totals[rows] += share * expected_totals(forecaster, experts, after, rounds - 1)
    return totals.ravel()


@pytest.mark.parametrize("spread", [1, 1e-3])
@pytest.mark.parametrize("rules", [MASKED, RANDOM, DETERMINISTIC])
def test_the_worst_sequence_costs_exactly_the_value(rules, spread):
    experts = 0.4 * (1 - spread) + spread * EXPERTS
    solution = jm.exact.solve(experts, **rules)
    forecaster = solution.forecaster
    totals = expected_totals(forecaster, experts, forecaster.start(experts, key=KEY), 4)
    assert (totals - oracles.best_losses(experts)).max() == pytest.approx(solution.value, abs=1e-6)
    assert_allclose(jm.regret_bound(forecaster, experts), [solution.value, 0], atol=1e-6)


@pytest.mark.parametrize("rules", [MASKED, DETERMINISTIC])
def test_without_coins_it_plays_without_a_key(rules):
    solution = jm.exact.solve(EXPERTS, **rules)
    forecaster, cost = solution.forecaster, rules.get("cost", 0)
    records = jax.vmap(lambda outcomes: jm.play(forecaster, EXPERTS, outcomes))(SEQUENCES)
    assert np.max(np.asarray(records.regret) + cost * np.asarray(records.labels)) == pytest.approx(
        solution.value, abs=1e-6
    )
    assert (forecaster.label_cost, forecaster.safe_delay(4)) == (cost, 0)
    assert (solution.distribution is None) == (rules is DETERMINISTIC)
    assert rules is DETERMINISTIC or (np.asarray(records.queried) == rules["observed"]).all()


def test_random_play_averages_to_the_expectation_and_agrees_with_stepping():
    forecaster, outcomes = jm.exact.solve(EXPERTS, **RANDOM).forecaster, SEQUENCES[5]
    keys = jax.random.split(KEY, 20_000)
    records = jax.vmap(lambda key: jm.play(forecaster, EXPERTS, outcomes, key=key))(keys)
    totals = np.asarray(records.loss) + 0.03 * np.asarray(records.labels)
    state = forecaster.start(EXPERTS, key=keys[0])
    assert abs(totals.mean() - expected_totals(forecaster, EXPERTS, state, 4)[5]) < 4 * totals.std() / len(keys) ** 0.5
    for outcome, prediction in zip(outcomes, np.asarray(records.predictions)[0], strict=True):
        decision = forecaster.decide(EXPERTS, state)
        assert decision.prediction == prediction
        state = forecaster.update(EXPERTS, state, decision, outcome if decision.queried else None)


def test_only_a_strategy_that_tosses_a_coin_needs_a_key():
    forecaster = jm.exact.solve(EXPERTS, **RANDOM).forecaster
    assert forecaster.safe_delay(4) is None
    with pytest.raises(ValueError, match="key is missing"):
        forecaster.start(EXPERTS)
    for cost in 0, 1.5, 9:
        assert jm.exact.solve(EXPERTS, cost=cost).forecaster.safe_delay(4) == 0


def test_another_table_is_refused():
    forecaster, other = jm.exact.solve(EXPERTS, **MASKED).forecaster, EXPERTS.copy()
    other[2, 3] /= 2
    with pytest.raises(ValueError, match=r"experts\[2, 3\].*not the game solved"):
        forecaster.start(other)
    with pytest.raises(ValueError, match="the game solved has"):
        jm.play(forecaster, EXPERTS[:2], SEQUENCES[0])
    assert np.isnan(jax.jit(jm.play)(forecaster, other, SEQUENCES[0]).predictions).all()
    assert np.isnan(jax.jit(jm.regret_bound)(forecaster, other).mean)


def test_skipping_a_planned_label_gives_nan():
    forecaster = jm.exact.solve(EXPERTS).forecaster
    state = forecaster.update(EXPERTS, forecaster.start(EXPERTS), jm.Decision(0.5, 0.0, False))
    assert np.isnan(forecaster.decide(EXPERTS, state).prediction)


def test_with_every_round_seen_regret_is_the_value_on_every_sequence_in_float64(x64):
    solution = jm.exact.solve(EXPERTS)
    regrets = jax.vmap(lambda outcomes: jm.play(solution.forecaster, EXPERTS, outcomes).regret)(SEQUENCES)
    assert_allclose(regrets, 2 - oracles.best_losses(EXPERTS).mean(), atol=1e-12, rtol=0)
