"""A user's loss is tried on a grid, and refused if its bounds would be false."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxminimax as jm

TABLE = np.random.default_rng(0).uniform(1, 9, (3, 20))
CONVEX = {
    "huber": lambda p, y: jnp.where(abs(p - y) < 1, (p - y) ** 2 / 2, abs(p - y) - 0.5),
    "poisson": lambda p, y: p - y * jnp.log(p),
    "linex": lambda p, y: jnp.exp(3 * (p - y)) - 3 * (p - y),
    "dead zone": lambda p, y: jnp.maximum(abs(p - y) - 2, 0),
    "cancelling": lambda p, y: (p + 1e4) ** 2 - 2 * (p + 1e4) * (y + 1e4) + (y + 1e4) ** 2,
}
NOT_CONVEX = {
    "capped": lambda p, y: jnp.minimum((p - y) ** 2, 1),
    "cauchy": lambda p, y: jnp.log1p((p - y) ** 2),
    "root": lambda p, y: abs(p - y) ** 0.9,
    "step": lambda p, y: jnp.where(abs(p - y) > 0.5, 1.0, 0.0),
    "rippled": lambda p, y: (p - y) ** 2 + jnp.sin(5 * p) / 5,
}


class Own(jm.losses.Loss):
    def __init__(self, function, low=None, high=None):
        self.function, self.low, self.high = function, low, high

    def __call__(self, prediction, outcome):
        return self.function(prediction, outcome)


@pytest.mark.parametrize("name", CONVEX)
def test_a_convex_loss_is_taken(name):
    assert jm.Game(np.where(np.eye(3, 20), np.nan, TABLE), Own(CONVEX[name])).rounds == 20


@pytest.mark.parametrize("name", NOT_CONVEX)
def test_a_loss_that_is_not_convex_is_refused_with_three_points_that_show_it(name):
    with pytest.raises(ValueError, match="loss is not convex") as caught:
        jm.Game(TABLE, Own(NOT_CONVEX[name]))
    outcome, *numbers = map(float, re.findall(r"-?\d[\d.]*(?:e-?\d+)?(?<!\.)", str(caught.value)))
    values, points = np.reshape(numbers, (3, 2)).T
    assert NOT_CONVEX[name](points, outcome) == pytest.approx(values, rel=1e-3, abs=1e-3)
    assert values[1] > np.interp(points[1], points[::2], values[::2])


def test_only_the_range_that_the_bound_covers_counts():
    assert jm.Game(TABLE / 10, Own(NOT_CONVEX["cauchy"])).rounds == 20
    with pytest.raises(ValueError, match="not convex"):
        jm.Game(TABLE / 10, Own(NOT_CONVEX["cauchy"], low=-5.0))


def test_a_slope_that_is_steepest_for_a_middling_outcome_is_refused():
    with pytest.raises(ValueError, match="slope that is not monotone in the outcome"):
        jm.Game(TABLE, Own(lambda p, y: abs(p - y) / y))


def test_a_traced_loss_is_left_alone_and_a_concrete_one_under_jit_is_not():
    assert jax.jit(lambda cap: jm.Game(TABLE, Own(lambda p, y: cap * (p - y) ** 2)).rounds)(1.0) == 20
    with pytest.raises(ValueError, match="not convex"):
        jax.jit(lambda: jm.Game(TABLE, Own(NOT_CONVEX["capped"])).rounds)()


def test_a_stream_tries_its_loss_again_as_its_range_grows():
    stream = jm.Stream(2, Own(NOT_CONVEX["cauchy"]), advice=jm.advisers.Leader())
    stream.predict([0.0, 0.5])
    with pytest.raises(ValueError, match="not convex"):
        stream.learn(4.0)
    stream.learn(0.4)
    with pytest.raises(ValueError, match="not convex"):
        stream.predict([0.0, 4.0])
