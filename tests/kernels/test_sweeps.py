import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxminimax as jm
from jaxminimax.kernels import devices
from jaxminimax.values.totals import opening_totals, sweep_game
from tests import slow

# Two lanes, which the rounds do not fill.
ROUNDS = 301
EXPERTS, OUTCOMES = slow.table(5, ROUNDS), slow.coin_flips(ROUNDS)
SIGMA = slow.table(8, ROUNDS, seed=2, binary=True)
# Hidden rounds lie side by side, and further apart than one leap.
OBSERVED = ~np.isin(np.arange(ROUNDS), [0, 7, 8, 9, 150, 290, 300])


@jax.jit
def swept(experts, outcomes, observed=None, temperature=None):
    playouts = jm.Given(SIGMA)
    totals, behind = opening_totals(experts, playouts, None), jnp.zeros(len(experts))
    moves = 2 * outcomes - 1
    return sweep_game(experts.T, playouts, None, totals, behind, moves, observed=observed, temperature=temperature)


@pytest.mark.parametrize("observed", [None, OBSERVED], ids=["observed", "masked"])
@pytest.mark.parametrize("path", ["cpu", "accelerator"])
def test_a_sweep_matches_each_round_on_its_own(path, observed):
    seen, expected = np.ones(ROUNDS, bool) if observed is None else observed, np.zeros(ROUNDS)
    for t in range(ROUNDS):
        d = slow.differences(EXPERTS, slow.position(EXPERTS, OUTCOMES[:t], seen[:t], expected[:t]), t, SIGMA)
        expected[t] = d.mean() if seen[t] else np.median(d)
    with devices.forced(path):
        totals, behind, predictions = swept(EXPERTS, OUTCOMES, observed)
    losses = slow.position(EXPERTS, OUTCOMES, seen, expected)
    assert_allclose(predictions, expected, atol=2e-5)
    assert_allclose(behind, losses - losses.min(), atol=1e-4)
    assert_allclose(totals, 0, atol=1e-4)


@pytest.mark.parametrize("observed", [None, OBSERVED], ids=["observed", "masked"])
def test_an_accelerators_predictions_are_causal_to_the_bit(observed):
    with devices.forced("accelerator"):
        plain = swept(EXPERTS, OUTCOMES, observed)[2]
        for t in (1, 21, 160, 161, 280):
            changed = swept(EXPERTS, np.where(np.arange(ROUNDS) < t, OUTCOMES, 1 - OUTCOMES), observed)[2]
            assert_array_equal(changed[: t + 1], plain[: t + 1])
            assert (changed != plain).any()


@pytest.mark.parametrize(("observed", "temperature"), [(None, 0.5), (OBSERVED, None)], ids=["soft", "masked"])
@pytest.mark.long
def test_both_paths_have_one_gradient_under_vmap(observed, temperature):
    def loss(experts, outcomes):
        return (swept(experts, outcomes, observed, temperature)[2] * outcomes).sum()

    def gradients(path):
        with devices.forced(path):
            return jax.jit(jax.vmap(jax.value_and_grad(loss), (None, 0)))(EXPERTS, np.stack([OUTCOMES, 1 - OUTCOMES]))

    for found, expected in zip(gradients("accelerator"), gradients("cpu"), strict=True):
        assert np.abs(expected).max() > 0.1
        assert_allclose(found, expected, atol=2e-4)
