import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxminimax.kernels import devices
from jaxminimax.kernels.blocks import sums_before
from jaxminimax.kernels.devices import forced
from jaxminimax.kernels.recurrences import guess_and_check, iterate, scan_or_sweep


def test_strides_of_every_length_give_the_plain_loops_values():
    # Four long strides, four short ones, and five rounds to spare. Small integers keep the arithmetic exact.
    inputs = np.random.default_rng(0).integers(0, 9, 4 * 128 + 4 * 16 + 5).astype(np.float32)
    with devices.forced("accelerator"):
        last, before = jax.jit(lambda values: iterate(lambda x, y: (3 * x + y) % 101, jnp.float32(1), values))(inputs)
    assert [*before.tolist(), last] == list(itertools.accumulate(inputs, lambda x, y: (3 * x + y) % 101, initial=1))


def chase(total, target):
    """A learner that steps towards each target from its own last decision."""
    decision = jnp.round(total / 8)
    return total + jnp.sign(target - decision), decision


def chase_by_passes(total, targets, window=32):
    def attempt(total, targets, guesses):
        totals = total + sums_before(jnp.sign(targets - guesses))
        return totals, jnp.round(totals / 8), jnp.round(totals / 8) == guesses

    return guess_and_check(attempt, total, targets, jnp.full_like(targets, jnp.nan), window)


@pytest.mark.parametrize(("rounds", "window"), [(1, 32), (31, 32), (200, 2), (200, 32)])
def test_guess_and_check_equals_the_scan_in_every_game_of_a_batch(rounds, window):
    targets, totals = np.random.default_rng(0).normal(0, 3, (3, rounds)).astype(np.float32), jnp.arange(3.0)
    found = jax.vmap(functools.partial(chase_by_passes, window=window))(totals, targets)
    jax.tree.map(
        np.testing.assert_array_equal, found, jax.vmap(functools.partial(jax.lax.scan, chase))(totals, targets)
    )


def test_guess_and_check_ends_when_no_guess_ever_stands():
    assert np.isnan(chase_by_passes(jnp.float32(np.nan), jnp.ones(50))[1]).all()


def test_a_sweep_takes_its_gradient_from_the_scan():
    def total(first):
        return scan_or_sweep(functools.partial(jax.lax.scan, chase), chase_by_passes, first, jnp.ones(50))[0]

    with forced("accelerator"):
        assert (total(0.0), jax.grad(total)(0.0)) == (5, 1)
