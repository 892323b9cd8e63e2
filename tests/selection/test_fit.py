import numpy as np
import pytest
from scipy import optimize, special

from jaxminimax.selection import fit
from jaxminimax.selection.fit import SMOOTHING, compare
from jaxminimax.selection.pool import as_pool
from tests.selection import pools
from tests.selection.pools import KINDS, MODELS, ROWS


@pytest.mark.long
@pytest.mark.parametrize("kind", KINDS)
def test_the_fit_and_the_margins_match_sums_over_a_dense_table(kind):
    experts, outcomes = pools.pool(kind)
    pool, labelled, leader = as_pool(experts, pools.LOSSES[kind]), np.arange(ROWS) % 3 == 0, 2
    # With labels, the classes that nobody predicts on a row act as one.
    table = np.pad(pools.scores(experts), ((0, 0), (0, 0), (0, 1)))
    used = (table != 0).any(axis=0)
    used[:, -1] = kind == "labels"
    totals = table[:, labelled, outcomes[labelled]].sum(axis=1)
    centre, precision = (np.asarray(part, float) for part in fit._prior(totals.astype(np.float32), pool.sharpness))

    def votes(weights):
        return np.where(used, np.einsum("f,ftc->tc", weights, table), -np.inf)

    def surprise(weights):
        prior = (weights - centre) @ precision @ (weights - centre) / 2
        return special.logsumexp(votes(weights)[labelled], axis=1).sum() - weights @ totals + prior

    found = fit.fit(pool.scores, pool.sharpness, labelled, totals.astype(np.float32), np.zeros(MODELS, np.float32))
    np.testing.assert_allclose(found.weights, optimize.minimize(surprise, centre).x, atol=0.01)

    def moments(votes):
        chances = special.softmax(votes, axis=1)
        means = np.einsum("tc,ftc->ft", chances, table)
        return chances, means, np.einsum("tc,ftc,gtc->tfg", chances, *2 * [table - means[..., None]])

    chances, _, covariance = moments(votes(np.asarray(found.weights)))
    slope = covariance[~labelled].sum(axis=0)
    steps = np.linalg.solve(precision + covariance[labelled].sum(axis=0), slope)
    heat = np.sqrt(1 + np.pi / 4 * np.trace(steps) / (1 - (chances[~labelled] ** 2).sum(axis=1)).sum())
    error = slope @ steps / heat**2
    np.testing.assert_allclose(np.asarray(found.error).T @ np.asarray(found.error), error, atol=0.03 * error.max())
    chances, means, _ = moments(votes(np.asarray(found.weights)) / heat)
    np.testing.assert_allclose(found.expected, means[:, ~labelled].sum(axis=1), rtol=0.002)

    hedged = (1 - SMOOTHING) * chances + SMOOTHING * used / used.sum(axis=1, keepdims=True)
    margins = (table[leader] - table) * ~labelled[:, None]
    mean, compared = (hedged * margins).sum(axis=2), compare(pool.scores, found, labelled, leader)
    np.testing.assert_allclose(compared.risk, -margins.min(axis=2), atol=1e-6)
    np.testing.assert_allclose(compared.rise, mean - margins.min(axis=2), atol=0.002)
    np.testing.assert_allclose(compared.variance, (hedged * margins**2).sum(axis=2) - mean**2, atol=0.004)


def test_a_row_has_slots_only_for_the_classes_predicted_on_it():
    pool = as_pool(np.array([[5, 999, -1], [5, 3, -1], [700, 3, -1]]))
    assert pool.scores.slots.tolist() == [[0, 1, -1], [0, 0, -1], [1, 0, -1]]
    assert np.sum(pool.scores.used, axis=0).tolist() == [3, 3, 1]
