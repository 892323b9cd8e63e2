"""A round's predictions as a linear map, whether they are reals, chances or labels."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxminimax.advisers.protocol import Row
from jaxminimax.losses.categorical import Binary, Brier, ZeroOne, are_labels
from jaxminimax.losses.loss import Loss, Number, PerExpert, Prediction

# Chances this close are tied: the order of a sum can explain the difference.
_TIE = 1e-6
# Log loss has no steepest slope, and one huge regret would stop all later learning.
_STEEPEST = 1e3
# Up to this many experts, comparing every pair is quicker than sorting.
_MOST_COMPARED = 128


def present(row: Row) -> Bool[Array, " experts"]:
    """Who is awake. If nobody is, everyone counts, with the prediction that fills a gap."""
    return row.awake | ~row.awake.any()


def shares(
    weights: Float[Array, "*learners experts"], among: Bool[Array, " experts"]
) -> Float[Array, "*learners experts"]:
    """Weights kept to some experts and scaled to sum to 1. They are even if none of those has any."""
    among = jnp.broadcast_to(among, weights.shape)
    kept = jnp.where(among, weights, 0)
    kept = jnp.where(kept.sum(axis=-1, keepdims=True) > 1e-18, kept, among.astype(kept.dtype))
    return kept / kept.sum(axis=-1, keepdims=True)


def median(row: Row) -> PerExpert:
    """The weights that give the median of those awake. Experts who tie share alike."""
    awake = present(row)
    column, count = jnp.where(awake, lax.stop_gradient(row.predictions), jnp.inf), awake.sum()
    ranks = jnp.stack([(count - 1) // 2, count // 2])
    if len(column) > _MOST_COMPARED:
        middle = jnp.sort(column)[ranks]
    else:
        below = (column[:, None] < column[None]).sum(axis=0)
        middle = jnp.where(below[None] <= ranks[:, None], column[None], -jnp.inf).max(axis=1)
    return shares((column[None] == middle[:, None]).astype(column.dtype), awake).mean(axis=0)


def backing(row: Row, values: Prediction) -> PerExpert:
    """The inner product of each expert's chances of the classes with `values`."""
    if are_labels(row.predictions):
        return jnp.where(row.awake, values[row.predictions], 0)
    return (row.predictions * values[None]).sum(axis=1)


def slope(loss: Loss, prediction: Prediction, outcome: Number) -> Prediction:
    """The loss's gradient, within limits where a prediction is a chance."""
    gradient = loss.gradient(prediction, outcome)
    return jnp.clip(gradient, -_STEEPEST, _STEEPEST) if loss.outcome_count else gradient


def linear_regrets(row: Row, prediction: Prediction, outcome: Number) -> PerExpert:
    """The regret to each expert under the loss's tangent at the prediction, and 0 to one who is asleep."""
    gradient = slope(row.loss, prediction, outcome)
    if row.loss.has_classes:
        return jnp.where(row.awake, (gradient * prediction).sum() - backing(row, gradient), 0)
    return jnp.where(row.awake, gradient * (prediction - row.predictions), 0)


def regrets_to_offers(loss: Loss, prediction: Prediction, offers: Array, outcome: Number) -> Float[Array, " offers"]:
    """`linear_regrets` to other learners' predictions."""
    return linear_regrets(Row(jnp.int32(0), offers, jnp.ones(len(offers), bool), loss), prediction, outcome)


def counts_mistakes(loss: Loss) -> bool:
    """Whether it is a 0-1 loss, under which the best reply to a probability is its likeliest class."""
    return isinstance(loss, Binary | ZeroOne)


def proper(loss: Loss) -> Loss:
    """The loss itself, unless it counts mistakes: then Brier loss, which rewards honest chances."""
    return Brier()._replace(classes=loss.shape[0] if loss.has_classes else None) if counts_mistakes(loss) else loss


def rounded(chances: Prediction) -> Prediction:
    """All on the likeliest class, or shared evenly by those that tie."""
    both = chances if chances.ndim else jnp.stack([1 - chances, chances])
    best = (both >= both.max() - _TIE).astype(chances.dtype)
    return (best if chances.ndim else best[1]) / best.sum()
