import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.special
import scipy.stats
from numpy.testing import assert_allclose

import jaxminimax as jm
from jaxminimax.kernels import reductions
from jaxminimax.kernels.coins import walsh_hadamard
from jaxminimax.values import totals
from jaxminimax.values.playouts import fastest
from jaxminimax.values.totals import shared_signs
from tests import slow

KEY = jax.random.key(0)


def cover(rounds):
    return rounds * math.comb(rounds - 1, (rounds - 1) // 2) / 2**rounds


def assert_calibrated(estimate, truth):
    means, stderrs = map(np.asarray, estimate)
    assert abs(means.mean() - truth) < 4 * means.std() / math.sqrt(len(means))
    assert means.std() / np.sqrt((stderrs**2).mean()) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("size", [1, 2, 16, 32, 512])
def test_the_transform_is_a_product_with_sylvesters_matrix(size):
    values = slow.table(size, 3)
    assert_allclose(jax.jit(walsh_hadamard)(values), scipy.linalg.hadamard(size) @ values, atol=1e-4)


@pytest.mark.parametrize("playouts", [jm.Independent(2100), jm.Hadamard(100), jm.Hadamard(2**15)], ids=repr)
def test_tiles_agree_with_a_plain_product_over_the_same_signs(playouts):
    # Neither the experts nor the rounds fill a whole number of groups or blocks.
    experts, offsets, weights = slow.table(19, 521), slow.table(2, 19, seed=1), slow.coin_flips(521)
    signs = np.asarray(jax.jit(lambda: shared_signs(playouts, KEY, jnp.arange(521), jnp.float32))())
    assert signs.shape == (521, playouts.count)
    assert set(np.unique(signs)) == {-1, 1}
    expected = (offsets[:, :, None] + ((experts - experts.mean(0)) * weights) @ signs).max(1)
    assert_allclose(jax.jit(totals.best_totals)(experts, offsets, weights, playouts, KEY), expected, atol=2e-4)


@pytest.mark.parametrize("playouts", [128, jm.Independent(128), jm.Hadamard(128)], ids=repr)
@pytest.mark.long
def test_a_sampler_is_unbiased_and_states_its_true_error(playouts):
    experts = slow.constant_experts(1501)

    def estimates(key):
        return jm.game_value(experts, key=key, playouts=playouts), jm.optimal_prediction(
            experts, np.ones(20), key=key, playouts=playouts
        )

    value, prediction = jax.jit(jax.vmap(estimates))(jax.random.split(KEY, 400))
    assert_calibrated(value, cover(1501))
    # The expert who says 1 wins unless the 1,480 later coins hold over 750 zeros, and ties at 750.
    assert_calibrated(prediction, scipy.stats.binom.cdf(749, 1480, 0.5) + scipy.stats.binom.pmf(750, 1480, 0.5) / 2)


@pytest.mark.parametrize("temperature", [None, 0.5])
def test_mirrored_playouts_are_the_drawn_ones_with_every_sign_flipped(temperature):
    experts, offsets, weights = slow.table(35, 1100, binary=True), slow.table(2, 35, seed=1), np.ones(1100, np.float32)
    signs = np.asarray(jax.jit(lambda: shared_signs(jm.Hadamard(128), KEY, jnp.arange(1100), jnp.float32))())
    every = offsets[:, :, None] + (experts - experts.mean(0)) @ np.hstack([signs, -signs])
    expected = every.max(1) if temperature is None else temperature * scipy.special.logsumexp(every / temperature, 1)
    found = jax.jit(totals.best_totals)(experts, offsets, weights, fastest(256, experts.shape), KEY, temperature)
    assert_allclose(found, expected, atol=3e-4)


def test_groups_of_experts_give_the_plain_mirrored_totals_and_their_gradient():
    # On so long a table a CPU takes eight experts at a time, and the last group overlaps the one before.
    experts, offsets, weights = slow.table(35, 9000), slow.table(2, 35, seed=1), np.ones(9000, np.float32)
    signs = np.asarray(jax.jit(lambda: shared_signs(jm.Hadamard(128), KEY, jnp.arange(9000), jnp.float32))())
    every = offsets[:, :, None] + (experts - experts.mean(0)) @ np.hstack([signs, -signs])

    def best(offsets):
        found = jax.jit(totals.best_totals)(experts, offsets, weights, fastest(256, experts.shape), KEY)
        return found.sum(), found

    wins, found = jax.jit(jax.grad(best, has_aux=True))(offsets)
    assert_allclose(found, every.max(1), atol=1e-3)
    assert_allclose(wins, [np.bincount(winners, minlength=35) for winners in every.argmax(1)])


@pytest.mark.long
def test_mirrored_playouts_take_their_error_from_pairs():
    # With two kinds of expert a playout and its mirror are equal, so counting both would understate it by √2.
    experts = np.repeat(slow.constant_experts(1501), 16, axis=0)
    values = jax.jit(jax.vmap(lambda key: jm.game_value(experts, key=key, playouts=256)))(jax.random.split(KEY, 300))
    assert_calibrated(values, cover(1501))


@pytest.mark.parametrize(
    "call",
    [
        lambda: jm.game_value(slow.table(3, 20), key=KEY, playouts=10**13),
        lambda: jm.profile(slow.table(3, 20), np.ones(20), key=KEY, playouts=10**9),
        lambda: jm.play(jm.Minimax(10**9), slow.table(3, 20), np.ones(20), key=KEY),
        lambda: jm.Minimax(10**13),
        lambda: jm.Independent(10**13),
        lambda: jm.Hadamard(10**13),
    ],
)
def test_too_many_playouts_are_refused_with_the_limit(call):
    with pytest.raises(ValueError, match=r"is [\d,]+, over the limit of [\d,]+ (shared )?playouts"):
        call()


def test_rounding_just_outside_the_unit_interval_is_clipped_under_jit():
    experts = slow.table(3, 20, binary=True)
    predict = jax.jit(lambda table: jm.optimal_prediction(table, key=KEY, playouts=16).mean)
    assert predict(experts * np.float32(1.00018) - np.float32(0.00009)) == pytest.approx(
        float(predict(experts)), abs=1e-6
    )
    assert np.isnan(predict(experts * np.float32(1.001)))


@pytest.mark.long
def test_a_count_has_no_heavy_tails_when_few_rounds_matter():
    # Sixteen rounds carry the game, although the experts differ a little on all of them.
    experts = 0.5 + 1e-6 * slow.table(2, 1100)
    experts[:, 500:516] = slow.constant_experts(16)

    def errors(playouts):
        mean, stderr = jax.lax.map(
            lambda key: jm.game_value(experts, key=key, playouts=playouts), jax.random.split(KEY, 300)
        )
        return np.abs(mean - cover(16)) / stderr

    assert errors(2048).max() < 4 < errors(jm.Hadamard(2048)).max()


def test_the_method_depends_on_the_rounds_to_come_on_which_experts_disagree():
    experts = np.zeros((9, 3000), np.float32)
    experts[1, 1000:] = 1
    few = jax.vmap(
        lambda played: fastest(64, experts.shape).on_table(experts, jnp.float32(jnp.arange(3000) >= played)).few
    )
    assert few(jnp.array([0, 1976, 1977])).tolist() == [False, False, True]


def test_a_batch_of_tables_gets_the_playouts_that_each_would_get_alone():
    tables = np.stack([slow.constant_experts(1501), slow.constant_experts(1501) * slow.coin_flips(1501, p=0.1)])
    value = jax.jit(lambda experts: jm.game_value(experts, key=KEY, playouts=128))
    assert_allclose(np.transpose(jax.vmap(value)(tables)), [value(table) for table in tables], rtol=1e-5)


def test_one_playout_admits_that_its_error_is_unknown():
    assert jm.game_value(slow.table(3, 5), key=KEY, playouts=1).stderr == np.inf


@pytest.mark.parametrize("count", [1, 2, 7, 64])
def test_the_median_by_bisection_is_numpys(count):
    samples = np.vstack([slow.table(20, count), np.round(slow.table(20, count) * 2) / 2, slow.table(1, count) * 1e-20])
    assert_allclose(jax.jit(reductions.median)(samples), np.median(samples, axis=1), rtol=1e-6)


def test_the_medians_standard_error_is_its_real_one():
    samples = slow.table(2000, 256) ** 2
    stated = jax.jit(reductions.median_stderr)(samples, np.median(samples, axis=1), np.ones(2000, np.float32))
    assert np.mean(stated) / np.median(samples, axis=1).std() == pytest.approx(1, abs=0.1)
