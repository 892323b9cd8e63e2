import jax
import numpy as np
import pytest

from jaxminimax import exact
from tests.exact import oracles

EXPERTS = np.random.default_rng(1).random((3, 4))
MASK = [True, False, False, True]
UNIFORM = np.full(16, 1 / 16)


def test_it_matches_the_definition_under_every_mask():
    rng = np.random.default_rng(2)
    for mask in oracles.sequences(4) == 1:
        weights = rng.random(16) * (rng.random(16) < 0.6)
        weights /= weights.sum()
        expected = oracles.stochastic_value(EXPERTS, weights, mask)
        assert exact.stochastic_value(EXPERTS, weights, mask) == pytest.approx(expected, abs=2e-6)


def test_the_uniform_distribution_gives_the_value_only_when_all_is_seen():
    assert exact.stochastic_value(EXPERTS, UNIFORM) == pytest.approx(exact.solve(EXPERTS).value, abs=2e-6)
    assert exact.stochastic_value(EXPERTS, UNIFORM, MASK) < exact.solve(EXPERTS, observed=MASK).value - 0.01


@pytest.mark.parametrize(("rounds", "rules"), [(4, {"cost": 0.05}), (11, {"observed": np.arange(11) % 3 == 0})])
def test_the_solved_distribution_attains_the_value(rounds, rules):
    experts = np.random.default_rng(3).random((4, rounds))
    solution = exact.solve(experts, **rules)
    assert exact.stochastic_value(experts, solution.distribution, **rules) == pytest.approx(solution.value, abs=1e-5)


def test_gradients_through_a_softmax_are_right_and_finite_at_zero_mass(x64):
    both = jax.jit(jax.value_and_grad(lambda logits: exact.stochastic_value(EXPERTS, jax.nn.softmax(logits), MASK)))
    logits, direction = np.random.default_rng(4).normal(size=(2, 16))
    slope = (both(logits + 1e-6 * direction)[0] - both(logits - 1e-6 * direction)[0]) / 2e-6
    assert both(logits)[1] @ direction == pytest.approx(float(slope), abs=1e-7)
    assert np.isfinite([both(scale * logits)[1] for scale in (0, 1e4)]).all()


@pytest.mark.parametrize(
    ("distribution", "message"),
    [(UNIFORM[1:], "16 probabilities"), (2 * UNIFORM, "sums to 2"), (-UNIFORM, r"distribution\[0\]"), (None, "None")],
)
def test_a_bad_distribution_is_an_error(distribution, message):
    with pytest.raises(ValueError, match=message):
        exact.stochastic_value(EXPERTS, distribution)


def test_bad_traced_values_give_nan():
    value, mask = jax.jit(exact.stochastic_value), np.array(MASK, float)
    assert np.isfinite(value(EXPERTS, UNIFORM, mask))
    for arguments in (EXPERTS + 1, UNIFORM, mask), (EXPERTS, 2 * UNIFORM, mask), (EXPERTS, UNIFORM, 2 * mask):
        assert np.isnan(value(*arguments))
