"""The dual view: the adversary commits to a distribution over sequences, and the player answers it.

Round 0 is the top bit of a sequence's index. `xp` is `jax.numpy` for users, and NumPy to check the solver in float64.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput, Scalar
from jaxminimax.game.rules import binary_table
from jaxminimax.kernels import Number

MOST_ROUNDS = 24
MOST_ROUNDS_AT_A_COST = 15
# Far above the rounding of a float32 softmax.
_TOTAL_TOLERANCE = 1e-4
_ROUNDS_AT_ONCE = 10


def stochastic_value(
    experts: ArrayInput, distribution: ArrayInput, observed: ArrayInput = None, *, cost: Scalar | None = None
) -> Number:
    """Compute the least expected regret against outcomes drawn from a known distribution.

    It is concave in the distribution, and its maximum is the value that `solve` finds for the same mask, or for
    random queries at the same cost. It works under `jit`, `vmap` and `grad` in every argument. It takes up to
    24 rounds, or 15 at a cost.

    Args:
        experts: (N, T) predictions in [0, 1].
        distribution: (2^T,) probabilities of the outcome sequences, round 0 the top bit.
        observed: (T,) flags for the outcomes that the player sees, by default all.
        cost: in place of a mask, the price at which the player may buy any label. The result includes it.

    Returns:
        One number.

    Example:
        >>> float(jm.exact.stochastic_value([[0, 0], [1, 1]], [0.5, 0, 0, 0.5], [False, True]))
        1.0
    """
    table = checks.as_experts(binary_table(experts, "stochastic_value"))
    mask, cost = as_rules(table.shape, observed, cost)
    rounds, limit = table.shape[1], MOST_ROUNDS if cost is None else MOST_ROUNDS_AT_A_COST
    if rounds > limit:
        raise ValueError(
            f"experts has {rounds} rounds, above the limit of {limit} for a sum over every history: "
            "use game_value, or regret_bound with LabelEfficient."
        )
    weights = checks.as_float(_as_distribution(distribution, rounds), table.dtype)
    return _stochastic_value(table, weights, checks.as_float(mask, table.dtype), cost)


def as_rules(shape: tuple[int, ...], observed: ArrayInput, cost: Scalar | None) -> tuple[Any, Scalar | None]:
    """Check a mask or a cost. The mask defaults to every round."""
    if observed is not None and cost is not None:
        raise ValueError("observed and cost are both given: pass observed to fix the queries, or cost to choose them.")
    mask = np.ones(shape[1], bool) if observed is None else checks.per_round("observed", observed, shape)
    checks.check_binary("observed", mask)
    return mask, None if cost is None else checks.as_nonnegative("cost", cost)


def _as_distribution(distribution: ArrayInput, rounds: int) -> Any:
    if distribution is None:
        raise ValueError("distribution is None, as it is for deterministic queries: solve with randomized=True.")
    weights = checks.numeric("distribution", distribution)
    if weights.shape != (2**rounds,):
        raise ValueError(
            f"distribution has shape {weights.shape} but experts has {rounds} rounds: "
            f"give a flat array of {2**rounds} probabilities, one for each outcome sequence."
        )
    if not checks.is_traced(weights):
        host = np.asarray(weights, np.float64)
        checks.reject_first("distribution", host, ~(host >= 0), "give probabilities, such as a softmax of logits")
        if not abs(host.sum() - 1) <= _TOTAL_TOLERANCE:
            raise ValueError(f"distribution sums to {host.sum():.6g}, not 1: divide it by its sum.")
    return weights


def _best_losses(experts: Float[Array, "experts rounds"]) -> Float[Array, " sequences"]:
    """Find the best expert's loss on each sequence, with no (N, 2^T) array in the value or its gradient."""
    tails = sequence_losses(jnp, experts[:, -_ROUNDS_AT_ONCE:])
    if experts.shape[1] <= _ROUNDS_AT_ONCE:
        return tails.min(axis=0)
    heads = sequence_losses(jnp, experts[:, :-_ROUNDS_AT_ONCE])
    return lax.map(jax.checkpoint(lambda head: (head[:, None] + tails).min(axis=0)), heads.T).ravel()


@jax.jit
def _stochastic_value(experts: Array, distribution: Array, observed: Array, cost: Scalar | None) -> Array:
    valid = checks.in_unit_interval(experts) & checks.is_binary(observed).all()
    valid &= (distribution >= 0).all() & (jnp.abs(distribution.sum() - 1) <= _TOTAL_TOLERANCE)
    if cost is None:
        loss = least_masked_loss(jnp, distribution, observed != 0)
    else:
        price = jnp.asarray(cost, experts.dtype)
        valid &= (price >= 0) & jnp.isfinite(price)
        loss = least_querying_loss(jnp, distribution, price)
    return checks.nan_unless(valid, loss - (distribution * _best_losses(experts)).sum())


def sequence_losses(xp: Any, experts: Any) -> Any:
    """Sum each expert's loss on each sequence: (N, T) to (N, 2^T)."""
    totals = xp.zeros((len(experts), 1), experts.dtype)
    for advice in experts.T:
        totals = (totals[:, :, None] + xp.stack([advice, 1 - advice], axis=1)[:, None]).reshape(len(experts), -1)
    return totals


def least_masked_loss(xp: Any, distribution: Any, observed: Any) -> Any:
    """Find the least expected loss of a player who knows the distribution and sees the `observed` outcomes."""
    # P(history)·min(π, 1 − π) is the lesser of two joint masses, so nothing is divided by a mass of 0.
    total, mass = 0, distribution
    for index, seen in enumerate(observed):
        mass = mass.reshape(2**index, 2, -1)
        total = total + mass.sum(axis=2).min(axis=1).sum()
        # Two histories that cannot be told apart share their mass equally, which keeps the shapes fixed.
        mass = xp.where(seen, mass, mass.mean(axis=1, keepdims=True))
    return total


def least_querying_loss(xp: Any, distribution: Any, cost: Any) -> Any:
    """Find the least expected loss plus costs of a player who knows the distribution and chooses its queries."""
    mass = distribution.reshape(1, 2, -1)
    joints = [mass.sum(axis=2)]
    while mass.shape[2] > 1:
        mass = xp.concatenate([mass, mass.sum(axis=1, keepdims=True)], axis=1).reshape(3 * len(mass), 2, -1)
        joints.append(mass.sum(axis=2))
    to_come = joints.pop().min(axis=1)
    for joint in reversed(joints):
        after_zero, after_one, after_skip = to_come.reshape(-1, 3).T
        to_come = joint.min(axis=1) + xp.minimum(cost * joint.sum(axis=1) + after_zero + after_one, after_skip)
    return to_come[0]
