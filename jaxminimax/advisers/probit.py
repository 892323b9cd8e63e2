"""Bayesian probit regression by assumed-density filtering, under a few priors side by side.

With one slot its score is that of a 1. With a slot for each class, a label is taken as one comparison: its class
against a soft maximum of the others. So a label costs a rank-one update, however many classes there are.
"""

import jax
import jax.numpy as jnp
from jax.lax.linalg import cholesky, triangular_solve
from jax.scipy.special import erfc
from jaxtyping import Array, Float, Int

from jaxminimax._pytrees import Result
from jaxminimax.advisers.weighting import ratio
from jaxminimax.kernels import tracing
from jaxminimax.kernels.blocks import matmul
from jaxminimax.kernels.recurrences import from_chunks, in_chunks

Slots = Float[Array, "slots features"]

# The logistic function at this slope is within 0.01 of the normal distribution function.
_SLOPE = 1.7
_TAIL = 12
# An accelerator's sweeps for one slot and for classes, and the rounds that share a Cholesky factor.
_SWEEPS, _CLASS_SWEEPS, _CHUNK = 12, 20, 64
# A sweep takes the classes' scores this share of the way, and changes none of their differences by more than that.
_DAMPED, _LONGEST_STEP = 0.6, 2.0


class Filters(Result):
    """A normal belief about the features' weights, for each prior."""

    means: Float[Array, "filters features"]
    covariances: Float[Array, "filters features features"]

    def logits(self, slots: Slots) -> Float[Array, "filters slots"]:
        """Return each filter's log odds, shrunk by its variance along the comparison that matters most."""

        def one(mean: Array, covariance: Array) -> Array:
            totals = _times(slots, mean)
            return _SLOPE * totals / _gain_and_spread(covariance, _comparison(slots, totals, totals.argmax())[0])[1]

        return jax.vmap(one)(self.means, self.covariances)

    def after(self, slots: Slots, answer: Int[Array, ""], seen: Float[Array, ""] | float = 1.0) -> "Filters":
        """Update the beliefs with a label, which changes nothing if `seen` is 0."""

        def one(mean: Array, covariance: Array) -> tuple[Array, Array]:
            direction, margin = _comparison(slots, _times(slots, mean), answer)
            gain, spread = _gain_and_spread(covariance, direction)
            pull, narrowing = _probit_slopes(len(slots) == 1, answer, margin / spread, seen)
            return mean + pull / spread * gain, covariance - narrowing / spread**2 * jnp.outer(gain, gain)

        return Filters(*jax.vmap(one)(self.means, self.covariances))

    def scan(self, slots: Array, answers: Array, seen: Array) -> tuple["Filters", Float[Array, "rounds filters slots"]]:
        """Return the beliefs after a block of rounds, and the logits before each."""
        return tracing.scan(lambda own, now: (own.after(*now), own.logits(now[0])), self, (slots, answers, seen))

    def sweep(self, slots: Array, answers: Array, seen: Array) -> tuple["Filters", Array]:
        """Approach the result of `scan` by a fixed number of sweeps over all the rounds at once."""
        chunks = in_chunks((slots, answers, seen), _CHUNK)
        means, covariances, logits = jax.vmap(lambda *own: _swept(*own, *chunks))(self.means, self.covariances)
        return Filters(means, covariances), from_chunks(jnp.moveaxis(logits, 0, 2), len(slots))


def _swept(mean: Array, covariance: Array, slots: Array, answers: Array, seen: Array) -> tuple[Array, Array, Array]:
    """Find one filter's last mean and covariance and all its logits. Rounds lie on two axes, in chunks.

    A label moves the belief as some normal observation would, which depends on the belief before it. Each sweep takes
    all those observations from the last sweep's beliefs. The fixed point is the filter.
    """
    values, vectors = jnp.linalg.eigh(covariance)
    root, prior = vectors * jnp.sqrt(jnp.maximum(values, 0))[None], matmul(slots, mean)
    each, binary = lambda function: jax.vmap(jax.vmap(function)), slots.shape[2] == 1

    def compared(slots: Slots, totals: Array, chosen: Array) -> tuple[Array, Array, Array]:
        if binary:
            return jnp.ones_like(totals), slots[0], totals[0]
        rivals, lead = _rivals(totals, chosen)
        contrast = jax.nn.one_hot(chosen, len(totals), dtype=totals.dtype) - rivals
        return contrast, matmul(contrast, slots), lead

    def beliefs(totals: Array, variances: Array) -> tuple[Array, ...]:
        contrasts, directions, margins = each(compared)(slots, totals, answers)
        spreads = jnp.sqrt(1 + variances)
        pulls, narrowings = _probit_slopes(binary, answers, margins / spreads, seen)
        shifts = narrowings * (contrasts * (totals - prior)).sum(axis=2) + pulls * spreads
        noise = 1 + variances * (1 - narrowings)
        offsets, *rest = _posteriors(root, directions, narrowings / noise, shifts / noise)
        return prior + each(matmul)(slots, offsets), directions, *rest

    def step(guess: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], None]:
        totals, directions, roots, gains = beliefs(*guess)[:4]
        if not binary:
            # The observations leave out how the rivals shift, so full steps overshoot, and on sorted rows diverge.
            moves = totals - guess[0]
            totals = guess[0] + moves * jnp.minimum(_DAMPED, _LONGEST_STEP / jnp.ptp(moves, axis=2, keepdims=True))
        return (totals, _variances(directions, roots, gains)), None

    guess = tracing.scan(step, (prior, jnp.zeros_like(seen)), None, length=(_SWEEPS if binary else _CLASS_SWEEPS) - 1)
    totals, _, roots, gains, last = beliefs(*guess[0])
    directions = each(compared)(slots, totals, totals.argmax(axis=2))[1]
    logits = _SLOPE * totals / jnp.sqrt(1 + _variances(directions, roots, gains))[..., None]
    return mean + last, matmul(roots[-1], roots[-1].T), logits


def _posteriors(root: Array, directions: Array, precisions: Array, shifts: Array) -> tuple[Array, Array, Array, Array]:
    """Run a Kalman filter in parallel, from a mean of 0 and the covariance root · rootᵀ.

    Returns:
        The mean before each round; a root of the covariance before each chunk and after the last; for each round, the
        vector whose outer square it takes off the covariance; and the last mean.
    """

    def before_chunks(terms: Array) -> Array:
        return jnp.cumsum(jnp.concatenate([jnp.zeros_like(terms[:1]), terms]), axis=0)

    def factor(products: Array) -> Array:
        return cholesky(products + jnp.eye(products.shape[1], dtype=root.dtype)[None], symmetrize_input=False)

    scales = jnp.sqrt(precisions)[..., None]
    white = scales * matmul(directions, root[None])
    information = factor(before_chunks(matmul(white.mT, white)))
    roots = triangular_solve(information, jnp.broadcast_to(root, information.shape), lower=True, transpose_a=True)
    starts = matmul(roots, matmul(roots.mT, before_chunks((shifts[..., None] * directions).sum(axis=1))[..., None])).mT
    # Within a chunk, the factor of the observations' covariance takes from each what the earlier ones explain.
    white = scales * matmul(directions, roots[:-1])
    misses = ratio(shifts[..., None], scales) - scales * (directions * starts[:-1]).sum(axis=2, keepdims=True)
    both = jnp.concatenate([matmul(white, roots[:-1].mT), misses], axis=2)
    solved = triangular_solve(factor(matmul(white, white.mT)), both, left_side=True, lower=True)
    gains, earlier = solved[..., :-1], jnp.tri(_CHUNK, k=-1, dtype=root.dtype)[None]
    return starts[:-1] + matmul(earlier * solved[..., -1:].mT, gains), roots, gains, starts[-1, 0]


def _variances(directions: Array, roots: Array, gains: Array) -> Array:
    """Return φ·Σφ for a direction φ and the covariance Σ before each round."""
    explained = jnp.tril(matmul(directions, gains.mT), -1)
    return jnp.maximum((matmul(directions, roots[:-1]) ** 2).sum(axis=2) - (explained**2).sum(axis=2), 0)


def _probit_slopes(binary: bool, answer: Array, z: Array, seen: Array | float) -> tuple[Array, Array]:
    """Return the slope of a label's log likelihood at the standardised margin z, and minus its curvature."""
    sign = (2 * answer - 1).astype(z.dtype) if binary else 1
    # The pull is the normal density over the distribution function. In the tail it is a continued fraction.
    near, far = -jnp.clip(sign * z, -_TAIL, 7) / 2**0.5, jnp.maximum(-sign * z, _TAIL)
    fraction = far + 1 / (far + 2 / (far + 3 / (far + 4 / far)))
    pull = seen * jnp.where(far > _TAIL, fraction, (2 / jnp.pi) ** 0.5 / (jnp.exp(near**2) * erfc(near)))
    return sign * pull, jnp.clip(pull * (pull + sign * z), 0, 1)


def _times(matrix: Array, vector: Array) -> Array:
    return (matrix * vector[None]).sum(axis=1)


def _gain_and_spread(covariance: Array, direction: Array) -> tuple[Array, Array]:
    """Σφ, and √(1 + φ·Σφ)."""
    gain = (covariance * direction[:, None]).sum(axis=0)
    return gain, jnp.sqrt(1 + jnp.maximum((direction * gain).sum(), 0))


def _comparison(slots: Slots, totals: Array, chosen: Array) -> tuple[Array, Array]:
    """The gradient in the weights of one class's lead over the others, and that lead."""
    if len(slots) == 1:
        return slots[0], totals[0]
    rivals, lead = _rivals(totals, chosen)
    return slots[chosen] - _times(slots.T, rivals), lead


def _rivals(totals: Array, chosen: Array) -> tuple[Array, Array]:
    """Return the other classes' shares in their soft maximum, and the chosen one's lead over that."""
    others = jnp.arange(len(totals), dtype=chosen.dtype) != chosen
    lead = totals[chosen] - jax.nn.logsumexp(_SLOPE * totals, where=others) / _SLOPE
    return jax.nn.softmax(_SLOPE * totals, where=others), lead
