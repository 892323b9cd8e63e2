import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxminimax as jm
from jaxminimax import baselines
from tests import slow

KEY = jax.random.key(0)
OUTCOMES, OBSERVED = slow.coin_flips(6), np.array([1, 0, 1, 1, 0, 1], bool)
KINDS = [None, 32, jm.Hadamard(32), jm.Given(slow.table(8, 6, binary=True))]


def assert_right_and_finite(function, count=4, rounds=6):
    """Both modes match central differences in float64, and stay finite at ties, at 0 and 1, and under agreement."""
    experts = 0.1 + 0.8 * slow.table(count, rounds, seed=3).astype(float)
    direction = slow.table(count, rounds, seed=4).astype(float) - 0.5

    @jax.jit
    def probe(experts):
        values, forward = jax.jvp(function, (experts,), (direction,))
        return values, forward, jax.grad(lambda table: function(table).sum())(experts)

    _, forward, gradient = map(np.asarray, probe(experts))
    differences = (probe(experts + 1e-7 * direction)[0] - probe(experts - 1e-7 * direction)[0]) / 2e-7
    assert np.abs(differences).max() > 1e-3
    assert_allclose(forward, differences, atol=1e-5, rtol=1e-4)
    assert_allclose((gradient * direction).sum(), forward.sum(), atol=1e-9)
    for awkward in (np.round(experts), np.tile(experts[0], (count, 1)), np.zeros_like(experts)):
        assert all(np.isfinite(part).all() for part in probe(awkward))


@pytest.mark.parametrize(("playouts", "temperature"), [*((kind, None) for kind in KINDS), (32, 0.1)], ids=repr)
@pytest.mark.long
def test_quantities_profile_and_play(x64, playouts, temperature):
    options = {"key": KEY, "playouts": playouts, "temperature": temperature}
    forecaster = jm.Minimax(playouts, temperature=temperature)

    def everything(experts):
        position = jm.position(experts, OUTCOMES[:2], observed=OBSERVED[:2], predictions=[0.5, 0.4])
        seen, profile = jm.observation_value(experts, position, **options), jm.profile(experts, OUTCOMES, **options)
        parts = [
            jm.game_value(experts, position, **options).mean,
            jm.optimal_prediction(experts, position, **options).mean,
            *(seen.median, seen.penalty.mean, profile.value, profile.prediction, profile.median, profile.penalty),
            jm.play(forecaster, experts, OUTCOMES, key=KEY).loss,
            jm.regret_bound(forecaster, experts).mean,
        ]
        return jnp.hstack(parts)

    assert_right_and_finite(everything)


@pytest.mark.long
def test_a_count_in_a_long_game(x64):
    assert_right_and_finite(lambda experts: jm.game_value(experts, key=KEY, playouts=32).mean, rounds=1100)


@pytest.mark.parametrize(
    "forecaster",
    [
        jm.Guarded(jm.LabelEfficient(0.05, budget=4)),
        jm.Masked(OBSERVED),
        jm.Guarded(baselines.AdaHedge()),
        baselines.Hedge(),
    ],
    ids=repr,
)
@pytest.mark.long
def test_other_forecasters(x64, forecaster):
    def everything(experts):
        record = jm.play(forecaster, experts, OUTCOMES, key=KEY)
        return jnp.stack([record.loss, record.certified_regret, jm.regret_bound(forecaster, experts).mean])

    assert_right_and_finite(everything)


@pytest.mark.long
def test_a_hidden_nan_leaves_the_gradient_of_the_certified_regret_finite():
    outcomes = np.where(OBSERVED, OUTCOMES, np.nan)
    certified = jax.grad(lambda experts: jm.play(jm.Masked(OBSERVED, 8), experts, outcomes, key=KEY).certified_regret)
    assert np.isfinite(jax.jit(certified)(slow.table(4, 6))).all()


def test_the_gradient_of_a_long_game_holds_no_array_of_every_playout_expert_and_round():
    count, playouts, rounds = 16, 64, 10**5

    def loss(experts):
        return jm.play(jm.Minimax(playouts), experts, jnp.ones(rounds), key=KEY).loss

    program = jax.jit(jax.grad(loss)).lower(jax.ShapeDtypeStruct((count, rounds), jnp.float32)).as_text()
    sizes = [math.prod(map(int, shape[:-1].split("x"))) for shape in re.findall(r"tensor<((?:\d+x)+)", program)]
    assert count * rounds <= max(sizes) < playouts * rounds


@pytest.mark.long
def test_the_sampled_label_efficient_bound_has_a_finite_gradient_in_float32():
    bound = jax.grad(lambda experts: jm.regret_bound(jm.LabelEfficient(0.1, adaptive=False), experts, key=KEY).mean)
    # Only optimised code fuses the multiply-adds whose rounding can spoil the gradient of a maximum.
    optimised = jax.jit(bound, compiler_options={"xla_backend_optimization_level": 3})
    assert np.isfinite(optimised(slow.table(4, 100))).all()


def test_the_gradient_over_many_batches_needs_little_more_memory_than_the_value():
    def value(experts):
        return jm.game_value(experts, playouts=jm.Exact()).mean

    needs = [
        jax.jit(function).lower(np.ones((3, 22), np.float32)).compile().memory_analysis().temp_size_in_bytes
        for function in (value, jax.grad(value))
    ]
    assert needs[1] < 4 * needs[0]
