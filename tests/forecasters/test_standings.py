import jax
import numpy as np
from numpy.testing import assert_allclose

import jaxminimax as jm
from jaxminimax import baselines
from tests import slow

KEY = jax.random.key(0)
OUTCOMES = slow.coin_flips(300)
# Experts who err on about 30%, 5%, 35% and 50% of the rounds.
EXPERTS = np.abs(OUTCOMES - (slow.table(4, 300) < np.array([[0.3], [0.05], [0.35], [0.5]])))
BEHIND = slow.losses(EXPERTS, OUTCOMES) - slow.losses(EXPERTS, OUTCOMES).min()


def test_with_every_label_they_are_exact():
    found = jm.standings(EXPERTS, jm.play(baselines.Hedge(), EXPERTS, OUTCOMES), OUTCOMES)
    assert_allclose(found.behind, BEHIND)
    assert found.best == 1
    assert not found.stderr.any()
    assert found.in_the_running.tolist() == [False, True, False, False]


def test_estimates_are_unbiased_and_their_paired_errors_are_true():
    def run(key):
        record = jm.play(baselines.ModelPicker(2.0), EXPERTS, OUTCOMES, key=key)
        return jm.standings(EXPERTS, record, jax.numpy.where(record.queried, OUTCOMES, np.nan))

    found = jax.vmap(run)(jax.random.split(KEY, 500))
    gaps = np.asarray(found.behind)[:, 3] - np.asarray(found.behind)[:, 1]
    assert abs(gaps.mean() - BEHIND[3]) < 4 * gaps.std() / np.sqrt(500)
    stated = np.asarray(found.stderr)[np.asarray(found.best) == 1, 3]
    assert_allclose(np.sqrt((stated**2).mean()), gaps.std(), rtol=0.15)


def test_rounds_that_could_not_be_queried_rule_nobody_out():
    record = jm.play(jm.Masked(np.arange(300) < 10, 8), EXPERTS, OUTCOMES, key=KEY)
    found = jm.standings(EXPERTS, record, OUTCOMES)
    assert_allclose(found.unseen, np.abs(EXPERTS - EXPERTS[int(found.best)])[:, 10:].sum(1))
    assert found.in_the_running.all()
