"""Guess the missing labels from the models' votes, and compare the leader with each rival under that guess.

P(label = c) ∝ exp(weights · the models' scores if it is c). The guess steers which rows are drawn and what is staked.
The certificate holds however wrong it is.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import cho_solve, solve_triangular
from jaxtyping import Array, Bool, Float, Int

from jaxminimax.selection.pool import HIGHEST, Models, Scores, Slots

_NEWTON_STEPS, _CONVERGED = 8, 1e-2
_BLOCK, _SAMPLE = 64, 1024


class LogitFit(NamedTuple):
    """A weight for each model's vote, and the predictions for the unlabelled rows."""

    weights: Models
    chances: Slots
    expected: Models
    """Each model's expected score on the unlabelled rows."""
    error: Float[Array, "models models"]
    """A column per model, whose products give the covariance of those scores under the weights' uncertainty."""


def _moments(scores: Scores, weights: Models, rows: Int[Array, " places"], count: Array) -> tuple[Models, Array]:
    """Sum the mean and covariance of the scores over the first `count` rows, at a cost in proportion to `count`."""

    def add(block: Int[Array, ""], sums: tuple[Array, Array]) -> tuple[Array, Array]:
        places = block * _BLOCK + jnp.arange(_BLOCK, dtype=jnp.int32)
        some = rows.at[places].get(mode="clip")
        table = scores.on(some)
        chances = jax.nn.softmax(jnp.tensordot(weights, table, 1, precision=HIGHEST), 0, scores.used[:, some])
        chances = jnp.where(places[None] < count, chances, 0)[None]
        means = (chances * table).sum(axis=1)
        centred = (jnp.sqrt(chances) * (table - means[:, None])).reshape(len(weights), -1)
        return sums[0] + means.sum(axis=1), sums[1] + jnp.matmul(centred, centred.T, precision=HIGHEST)

    zeros = jnp.zeros_like(weights), jnp.zeros(2 * weights.shape, jnp.float32)
    return jax.lax.fori_loop(jnp.int32(0), -(-count // _BLOCK), add, zeros)


def _prior(totals: Models, sharpness: float) -> tuple[Array, Array]:
    """Give the mean and precision of the weights: votes count about alike, but a leader's may stand out."""
    models = len(totals)
    inverse = 1 / (8 * (1 / models + jax.nn.softmax(0.2 * totals)))
    # Sherman and Morrison's inverse of diag(1 / inverse) + 4·11ᵀ/N².
    precision = jnp.diag(inverse) - jnp.outer(inverse, inverse) / (models**2 / 4 + inverse.sum())
    return jnp.full(models, 2 / (models * sharpness), jnp.float32), sharpness**2 * precision


@jax.jit
def fit(scores: Scores, sharpness: float, labelled: Bool[Array, " rows"], totals: Models, start: Models) -> LogitFit:
    """Take damped Newton steps from `start`. The labels matter only through `totals`, the models' scores on them."""
    centre, precision = _prior(totals, sharpness)
    labels = labelled.sum(dtype=jnp.int32)
    known, unknown = (jnp.nonzero(mask, size=len(labelled))[0] for mask in (labelled, ~labelled))

    def newton(state: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        steps, weights, _, _ = state
        mean, covariance = _moments(scores, weights, known, labels)
        slope = totals - mean - jnp.matmul(precision, weights - centre, precision=HIGHEST)
        root = jnp.linalg.cholesky(precision + covariance)
        step = cho_solve((root, True), slope)
        decrement = (step * slope).sum()
        return steps + 1, weights + step / jnp.maximum(1, jnp.sqrt(abs(decrement)) / 2), root, decrement

    _, weights, root, _ = jax.lax.while_loop(
        lambda state: (state[0] < _NEWTON_STEPS) & (state[3] > _CONVERGED),
        newton,
        (jnp.int32(0), start, precision, jnp.float32(jnp.inf)),
    )

    # The scores' covariance is also the slope of their mean in the weights. A sample of rows tells it well enough.
    left = len(labelled) - labels
    count = jnp.minimum(left, _SAMPLE)
    stride = left.astype(jnp.float32) / jnp.maximum(count, 1).astype(jnp.float32)
    sample = unknown[(stride * jnp.arange(_SAMPLE, dtype=jnp.float32)).astype(jnp.int32)]
    error = solve_triangular(root, stride * _moments(scores, weights, sample, count)[1], lower=True)

    # The weights' uncertainty adds a variance σ² to log odds, which flattens them about as dividing by √(1 + πσ²/8).
    votes = scores.votes(weights)
    impurity = jnp.where(labelled, 0, 1 - (jax.nn.softmax(votes, 0, scores.used) ** 2).sum(axis=0)).sum()
    variance = 2 * jnp.trace(solve_triangular(root, error.T, lower=True)) / (abs(impurity) + 1e-6)
    temperature = jnp.sqrt(1 + jnp.pi / 8 * abs(variance))
    chances = jax.nn.softmax(votes / temperature, 0, scores.used)
    return LogitFit(weights, chances, scores.expected(jnp.where(labelled[None], 0, chances)), error / temperature)


# The share of an even guess in the chances. No label is then impossible, so every row that matters can be drawn.
SMOOTHING = 0.2


class Margins(NamedTuple):
    """The leader's score less each rival's, by row. All is zero on labelled rows, and where the two agree."""

    risk: Float[Array, "models rows"]
    """The most that the rival can gain on the row."""
    rise: Float[Array, "models rows"]
    """How far the fit expects the margin to lie above its worst case."""
    variance: Float[Array, "models rows"]
    total_risk: Models
    spread: Models
    """The fit's variance of the total margin."""


@jax.jit
def compare(scores: Scores, fit: LogitFit, labelled: Bool[Array, " rows"], leader: Int[Array, ""]) -> Margins:
    """Compare every model with the leader."""
    even = scores.used.astype(jnp.float32)
    chances = (1 - SMOOTHING) * fit.chances + SMOOTHING * even / even.sum(axis=0, keepdims=True)

    def against(rival: Int[Array, ""]) -> Margins:
        least, mean, variance = (jnp.where(labelled, 0, part) for part in scores.margins(leader, rival, chances))
        error = ((fit.error[:, leader] - fit.error[:, rival]) ** 2).sum()
        return Margins(-least, jnp.maximum(mean - least, 0), variance, -least.sum(), variance.sum() + error)

    # A model at a time, its rows stay in a CPU's cache: that is several times as fast as all at once.
    return jax.lax.map(against, jnp.arange(len(fit.weights)))
