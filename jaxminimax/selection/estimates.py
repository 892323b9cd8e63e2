"""Unbiased estimates of the models' mean scores, or of their gaps to one model, with intervals.

At draw j the open row i comes with chance q_i. With the fit's guess g at every open row's score,

    X_j = ((the score on the other rows) + Σ g + (score on row i − g_i) / q_i) / T

has the true mean score as its mean, however wrong the fit is. A row without a label counts at its lowest score for an
interval's lower end, and at its highest for the upper end.
"""

import itertools
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy.special import ndtr, stdtrit

from jaxminimax.selection.bets import TINY, Batch, PerModel, Standing
from jaxminimax.selection.pool import Models, Pool, Scores

Samples = Float[np.ndarray, "draws models"]
_SMOOTHING = 0.02
# The share of the draws that look for the best model, for a chance by the fit that the leader is not the best.
_DOUBTS, _SEARCHING = (0, 0.05), (0.3, 0.7)
_TYPICAL_DRAWS, _FEWEST_FOR_NORMAL, _MOST_LOSS = 200, 40, 0.75


class _Moments(NamedTuple):
    """(N, T) arrays that describe each score before its label is known."""

    low: np.ndarray
    mean: np.ndarray
    high: np.ndarray
    variance: np.ndarray


@jax.jit
def _moments(scores: Scores, votes: Models, reference: Int[Array, ""]) -> tuple[Array, ...]:
    """Describe each model's scores under the fit, or unless `reference` is −1, that model's scores less them."""
    even = jax.nn.softmax(jnp.zeros(scores.used.shape, jnp.float32), 0, scores.used)
    chances = (1 - _SMOOTHING) * jax.nn.softmax(scores.votes(votes), 0, scores.used) + _SMOOTHING * even
    theirs = scores.of(reference)

    def describe(model: Array) -> tuple[Array, ...]:
        table = jnp.where(reference < 0, scores.of(model), theirs - scores.of(model))
        low, high = table.min(0, initial=jnp.inf, where=scores.used), table.max(0, initial=-jnp.inf, where=scores.used)
        mean = jnp.clip((chances * table).sum(axis=0), low, high)
        return low, mean, high, (chances * (table - mean[None]) ** 2).sum(axis=0)

    return jax.lax.map(describe, jnp.arange(len(votes)))


class _Terms(NamedTuple):
    """The parts of T·X that were fixed before each draw. `guess` and `variance` start with an axis of 3 guesses."""

    guess: Samples
    """Σ g − g_i / q_i."""
    inverse: Float[np.ndarray, "draws 1"]
    variance: Samples
    miss: Samples
    """The variance that one unforeseen score would add."""
    least: Samples
    most: Samples
    """The extremes, over every row and label, of all but the score on the other rows."""
    open_rows: Float[np.ndarray, "draws 1"]


def _terms(moments: _Moments, weights: np.ndarray, rows: Int[np.ndarray, " batch"]) -> _Terms:
    later, inverse = weights > 0, np.divide(1, weights, out=np.zeros_like(weights), where=weights > 0)
    later[rows] = False
    low, mean, high, variances = moments
    # A sure guess on a row that is seldom drawn would keep the stakes tiny, so each end guesses with caution there.
    room = weights * ((high - low) / 2 * inverse).max(axis=1, keepdims=True)
    guesses = np.stack([np.minimum(mean, low + room), mean, np.maximum(mean, high - room)])

    def over_open(values: np.ndarray, factors: np.ndarray) -> np.ndarray:
        later_drawn = (values[..., rows] * factors[rows])[..., ::-1].cumsum(axis=-1, dtype=float)[..., ::-1]
        return (np.einsum("...t,t", values, factors * later, dtype=float)[..., None] + later_drawn).swapaxes(-1, -2)

    ones = np.ones_like(weights)
    total, guess = over_open(ones[None], weights), over_open(guesses, ones)
    variance, odds = total * over_open(variances + (guesses - mean) ** 2, inverse), total / weights[rows, None]
    miss = variance[1] * total / np.maximum(over_open(variances, weights), TINY)
    least = guess[0] + total * ((low - guesses[0]) * inverse).min(axis=1)
    most = guess[2] + total * ((high - guesses[2]) * inverse).max(axis=1)
    guess -= guesses[..., rows].swapaxes(1, 2) * odds
    return _Terms(guess, odds, variance, miss, least, most, over_open(ones[None], ones))


@dataclass
class _Drawn:
    """A batch, with the fit and the weights that drew it, and its terms for the last reference of each kind."""

    batch: Batch
    votes: PerModel
    weights: Float[np.ndarray, " rows"]
    terms: dict[int, _Terms] = field(default_factory=dict)


class Estimator:
    """The batches that could have drawn any open row, from which it estimates."""

    def __init__(self, pool: Pool) -> None:
        self._pool, self._drawn = pool, dict[int, _Drawn]()
        self._last: tuple = (None, None, None)

    def weights(self, now: Standing, searching: np.ndarray, is_open: np.ndarray, naming: bool) -> np.ndarray:
        """Mix the search's own weights with those that estimate best, and with a third as much of uniform ones."""
        variance = self._moments(now.weights, -1).variance
        parts = is_open * np.stack([searching, np.sqrt(variance.mean(axis=0) + variance[now.leader]), is_open])
        doubt = ndtr(-now.lead / np.sqrt(np.asarray(now.margins.spread) + TINY))[now.unsettled].sum()
        share = np.interp(doubt if naming else 1, _DOUBTS, _SEARCHING)
        shares = np.array([share, 0.75 * (1 - share), 0.25 * (1 - share)])
        return (shares / np.maximum(parts.sum(axis=1), TINY) @ parts).astype(np.float32)

    def add(self, batch: Batch, now: Standing, weights: np.ndarray) -> None:
        """Keep a batch, in place of any that was drawn at the same point and had no answer."""
        self._drawn.pop(batch.draw.answered, None)
        if batch.draw.estimating is not None:
            self._drawn[batch.draw.answered] = drawn = _Drawn(batch, now.weights, weights)
            self._terms(drawn, -1)  # now, while this fit's moments are at hand

    def estimate(self, now: Standing, labels: np.ndarray, risk: float | None, reference: int = -1) -> np.ndarray:
        """Give the (3, N) lower ends, estimates and upper ends. Without a `risk` the ends come from counting."""
        (known,), count = np.nonzero(~np.isnan(labels)), len(labels)
        unseen, seen = self._moments(now.weights, reference)[:3], self._pool.scores_on(known, labels[known])
        seen = seen if reference < 0 else seen[reference] - seen
        low, high = (seen.sum(axis=1) + part.sum(axis=1, dtype=float, where=np.isnan(labels)) for part in unseen[::2])
        drawn, is_fixed = self.usable(len(known))
        if not drawn:
            return np.array([low, np.where(low == high, low, np.nan), high]) / count
        order, places = _order(drawn)
        # Each of these arrays starts with an axis for unknown labels at their worst, as guessed, and at their best.
        scores, done = np.array([part.T[order] for part in unseen], float), len(places)
        _, at, among = np.intersect1d(order, known, return_indices=True)
        scores[:, at] = seen.T[among]
        parts = zip(*(self._terms(each, reference) for each in drawn), strict=True)
        terms = _Terms(*(np.concatenate(part, axis=-2)[..., :done, :] for part in parts))
        before = (scores.cumsum(axis=1) - scores)[:, places]
        is_narrow = is_fixed and reference < 0
        samples = before + (terms.guess[1] if is_narrow else terms.guess) + scores[:, places] * terms.inverse
        shares = np.sqrt(np.arange(1, done + 1))[:, None] / terms.open_rows**2
        shares /= shares.sum()
        means = (shares * samples).sum(axis=1)
        if risk is None:
            ends = low, high
        elif is_narrow:
            sampled = (shares**2 * (samples - means[:, None]) ** 2).sum(axis=1)
            variance = np.maximum(sampled, (sampled + (shares**2 * terms.variance[1]).sum(axis=0)) / 2)
            margins = stdtrit(done - 1, 1 - risk / 2) * np.sqrt(variance + (shares**2 * terms.miss).mean(axis=0))
            ends = means[0] - margins[0], means[2] + margins[2]
        else:
            ends = (
                _lower_end(samples[0], before[0] + terms.least, terms.variance[0], low, high, risk),
                -_lower_end(-samples[2], -before[2] - terms.most, terms.variance[2], -high, -low, risk),
            )
        return np.clip([np.minimum(ends[0], means[1]), means[1], np.maximum(ends[1], means[1])], low, high) / count

    def usable(self, labels: int) -> tuple[list[_Drawn], bool]:
        """Choose the batches to estimate from, and say whether their number of labels was fixed before the first."""
        drawn = [each for each in self._drawn.values() if len(each.batch.waiting) < len(each.batch.rows)]
        budget = drawn[-1].batch.draw.estimating if drawn else 0
        run = list(itertools.takewhile(lambda each: each.batch.draw.estimating == budget, reversed(drawn)))[::-1]
        count = sum(len(each.batch.rows) - len(each.batch.waiting) for each in run)
        is_fixed = bool(budget and labels >= budget and count >= _FEWEST_FOR_NORMAL)
        return run if is_fixed else drawn, is_fixed

    def _moments(self, votes: PerModel, reference: int) -> _Moments:
        if self._last[0] is not votes or self._last[1] != reference:
            self._last = votes, reference, _Moments(*map(np.asarray, _moments(self._pool.scores, votes, reference)))
        return self._last[2]

    def _terms(self, drawn: _Drawn, reference: int) -> _Terms:
        if reference not in drawn.terms:
            drawn.terms = {other: terms for other, terms in drawn.terms.items() if other < 0}
            drawn.terms[reference] = _terms(self._moments(drawn.votes, reference), drawn.weights, drawn.batch.rows)
        return drawn.terms[reference]


def _order(drawn: list[_Drawn]) -> tuple[list[int], list[int]]:
    """List rows in the order in which they ceased to be open, and the places of the draws up to the last answered."""
    order, places, is_open = list[int](), list[int](), np.ones(len(drawn[0].weights), bool)
    for each in drawn:
        order += np.flatnonzero(is_open & (each.weights == 0)).tolist()
        places += range(len(order), len(order) + len(each.batch.rows))
        order += each.batch.rows.tolist()
        is_open = each.weights > 0
        is_open[each.batch.rows] = False
    while order[places[-1]] in drawn[-1].batch.waiting:
        places.pop()
    return order, places


def _lower_end(samples: Samples, least: Samples, variance: Samples, low: Any, high: Any, risk: float) -> PerModel:
    """Find the largest mean m at which the wealth Π (1 + λ(X − m)) has ever reached 2 / risk. It falls as m rises."""
    bar, horizon = np.log(2 / risk), np.maximum(np.arange(1, len(samples) + 1), _TYPICAL_DRAWS)[:, None]
    stakes = np.sqrt(2 * bar / (horizon * np.maximum(variance, 1e-12)))
    for _ in range(30):
        mean = (low + high) / 2
        capped = np.minimum(stakes, _MOST_LOSS / np.maximum(mean - least, 1e-4))
        is_refuted = np.log1p(capped * (samples - mean)).cumsum(axis=0).max(axis=0) >= bar
        low, high = np.where(is_refuted, mean, low), np.where(is_refuted, high, mean)
    return low
