import chex
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxminimax as jm
from jaxminimax.kernels import devices
from tests import slow

KEY = jax.random.key(0)


def round_by_round(experts, outcomes, observed, predictions, sigma, rounds):
    rows = []
    for t in rounds:
        past = slow.position(experts, outcomes[:t], observed[:t], predictions[:t])
        d = slow.differences(experts, past, t, sigma)
        rows.append([slow.value(experts, past, t, sigma), d.mean(), np.median(d), np.abs(d - np.median(d)).mean()])
    return np.transpose(rows)


def arrays(profile):
    return np.array([profile.value, profile.prediction, profile.median, profile.penalty])


@pytest.mark.parametrize("hide", [False, True])
@pytest.mark.parametrize(("rounds", "given"), [(7, False), (521, True)])
@pytest.mark.long
def test_one_pass_matches_each_round_on_its_own(rounds, given, hide):
    experts, outcomes, predictions = slow.table(5, rounds), slow.coin_flips(rounds), slow.table(1, rounds, 3)[0]
    observed = slow.coin_flips(rounds, seed=4) > 0 if hide else np.ones(rounds, bool)
    sigma = slow.table(16, rounds, seed=2, binary=True) if given else None
    hidden = {"observed": observed, "predictions": predictions} if hide else {}
    found = jm.profile(
        experts, np.where(observed, outcomes, np.nan), playouts=jm.Given(sigma) if given else None, **hidden
    )
    assert_allclose(
        arrays(found), round_by_round(experts, outcomes, observed, predictions, sigma, range(rounds)), atol=2e-4
    )
    assert (arrays(found.stderr)[:, :-1].max() > 0) == given


@pytest.mark.parametrize("hide", [False, True])
@pytest.mark.long
def test_an_accelerator_gives_the_cpus_profile(hide):
    experts, outcomes = slow.table(5, 300), slow.coin_flips(300)
    hidden = {"observed": slow.coin_flips(300, seed=4), "predictions": experts[0]} if hide else {"playouts": 16}
    with devices.forced("accelerator"):
        found = jm.profile(experts, outcomes, key=KEY, **hidden)
    chex.assert_trees_all_close(found, jm.profile(experts, outcomes, key=KEY, **hidden), atol=3e-4)


def test_the_default_is_exact_on_the_last_twelve_rounds():
    experts, outcomes = slow.table(5, 20), slow.coin_flips(20)
    found = jm.profile(experts, outcomes, key=KEY)
    expected = round_by_round(experts, outcomes, np.ones(20, bool), outcomes, None, range(8, 20))
    assert_allclose(arrays(found)[:, 8:], expected, atol=1e-5)
    assert (arrays(found.stderr)[:, :8] > 0).all()
    assert not arrays(found.stderr)[:, 8:].any()


@pytest.mark.long
def test_sampled_profiles_state_their_true_errors():
    experts, outcomes = slow.table(5, 14), slow.coin_flips(14)
    exact = arrays(jm.profile(experts, outcomes, playouts=jm.Exact()))[:, :3]
    many = jax.vmap(lambda key: jm.profile(experts, outcomes, key=key, playouts=256))(jax.random.split(KEY, 400))
    found, stated = (arrays(part)[:, :, :3] for part in (many, many.stderr))
    real = np.sqrt(((found - exact[:, None]) ** 2).mean(1))
    ratios = real / np.sqrt((stated**2).mean(1))
    assert_allclose(ratios[[0, 1, 3]], 1, atol=0.15)
    # Where many playouts share the middle value, the median is surer than its interval says.
    assert_allclose(ratios[2], 0.75, atol=0.4)


def test_it_predicts_what_minimax_plays_with_the_same_key():
    experts, outcomes = slow.table(5, 20), slow.coin_flips(20)
    found = jm.profile(experts, outcomes, key=KEY, playouts=jm.Hadamard(32))
    record = jm.play(jm.Minimax(jm.Hadamard(32)), experts, outcomes, key=KEY)
    assert_allclose(found.prediction, record.predictions, atol=1e-5)
