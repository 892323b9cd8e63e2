"""A class that can be listed equals its table."""

import itertools

import chex
import jax
import numpy as np
import pytest

import jaxminimax as jm
from tests.classes.listings import NAMES, listed

SHORT, LONG = 6, 21
OUTCOMES = np.random.default_rng(1).integers(0, 2, LONG)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.long
def test_value_prediction_and_penalty_are_the_tables(name):
    members, table = listed(name, SHORT)
    for quantity in (jm.game_value, jm.optimal_prediction, jm.observation_value):
        chex.assert_trees_all_close(quantity(members, [1, 0]), quantity(table, [1, 0]), atol=1e-5)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.long
def test_regret_is_the_tables_value_on_every_sequence(name):
    members, table = listed(name, SHORT)
    sequences = np.array(list(itertools.product((0, 1), repeat=SHORT)))
    records = jax.vmap(lambda outcomes: jm.play(jm.Minimax(), members, outcomes))(sequences)
    best = np.abs(table[None] - sequences[:, None]).sum(axis=2).min(axis=1)
    np.testing.assert_allclose(records.regret, jm.game_value(table).mean, atol=1e-5)
    np.testing.assert_allclose(records.regret, records.loss - best, atol=1e-5)


@pytest.mark.parametrize("name", ["intervals", "stumps", "linear", "own"])
@pytest.mark.long
def test_a_game_on_shared_playouts_is_the_tables(name):
    members, table = listed(name, LONG)
    sigma = np.random.default_rng(2).integers(0, 2, (5, LONG))
    record = jm.play(jm.Minimax(jm.Given(sigma)), members, OUTCOMES)

    def best(t, outcome):
        sequences = np.where(np.arange(LONG) < t, OUTCOMES, np.where(np.arange(LONG) == t, outcome, sigma))
        return np.abs(table[None] - sequences[:, None]).sum(axis=2).min(axis=1).mean()

    np.testing.assert_allclose(record.predictions, [(1 + best(t, 0) - best(t, 1)) / 2 for t in range(LONG)], atol=1e-5)


@pytest.mark.parametrize("flips", [False, True])
def test_thresholds_and_stumps_list_their_members_and_split_no_tie(flips):
    x = np.array([[2, 0], [1, 5], [2, 3], [0, 3], [1, 1]])[:, : 1 + flips]
    members = jm.classes.Stumps(x) if flips else jm.classes.Thresholds(x[:, 0])
    order = np.array([3, 0, 4, 1, 2])
    expected = {tuple(column[order] >= cut) for column in x.T for cut in range(7)}
    expected |= {tuple(not each for each in member) for member in expected if flips}
    assert set(map(tuple, np.asarray(members._members(order)).T == 1)) == expected
