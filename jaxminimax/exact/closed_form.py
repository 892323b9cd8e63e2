"""The two-round game, in closed form."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput, Scalar
from jaxminimax._pytrees import Result
from jaxminimax.game.rules import binary_table
from jaxminimax.kernels import Number
from jaxminimax.kernels.reductions import clip_rounding


class QueryRule(Result):
    """An optimal way to play two rounds at a cost.

    Attributes:
        value: the worst expected regret plus label cost.
        query_probability: the chance of buying the first label.
        second_if_zero: the second prediction if that label is bought and is 0.
        second_if_one: the same if it is 1.
        second_if_hidden: the same if it is not bought.

    Example:
        >>> float(jm.exact.two_round([[0, 0], [0, 1], [1, 0]], cost=0.125).randomized.query_probability)
        0.5
    """

    value: Number
    query_probability: Number
    second_if_zero: Number
    second_if_one: Number
    second_if_hidden: Number


class TwoRound(Result):
    """The solved two-round game. The first prediction is the same whatever is then done about its outcome.

    Attributes:
        first_prediction: one number, like every field but the last two.
        second_if_zero: the second prediction if the first outcome was seen to be 0.
        second_if_one: the same if it was seen to be 1.
        second_if_hidden: the same if it stayed hidden.
        observed_value: the game's value if the first outcome is seen.
        hidden_value: its value if not.
        penalty: their difference, which is what the first label is worth.
        deterministic: the best `QueryRule` that tosses no coin, or None without a cost.
        randomized: the best that may toss one, or None without a cost.

    Example:
        >>> float(jm.exact.two_round([[0, 0], [1, 1]]).penalty)
        0.5
    """

    first_prediction: Number
    second_if_zero: Number
    second_if_one: Number
    second_if_hidden: Number
    observed_value: Number
    hidden_value: Number
    penalty: Number
    deterministic: QueryRule | None
    randomized: QueryRule | None


def two_round(experts: ArrayInput, *, cost: Scalar | None = None) -> TwoRound:
    """Solve a game of two rounds. It works under `jit`, `vmap` and `grad`.

    Args:
        experts: (N, 2) predictions in [0, 1].
        cost: the price of the first label. With it, `.deterministic` and `.randomized` say whether to query.

    Returns:
        A `TwoRound`, with the optimal predictions, the values and the `penalty`.

    Example:
        >>> game = jm.exact.two_round([[0, 0], [0, 1], [1, 0]], cost=0.125)
        >>> float(game.penalty), float(game.deterministic.value), float(game.randomized.value)
        (0.25, 0.875, 0.8125)
    """
    table = checks.as_experts(binary_table(experts, "two_round"))
    count, rounds = table.shape
    if rounds != 2:
        hint = "pass experts.T if it is transposed, or " if count == 2 else ""
        raise ValueError(f"experts has {rounds} rounds, not 2: {hint}use exact.solve for other horizons.")
    return _two_round(table, None if cost is None else checks.as_nonnegative("cost", cost))


@jax.jit
def _two_round(experts: Float[Array, "experts 2"], cost: Scalar | None) -> TwoRound:
    # Measured from one expert, a round on which all agree is exactly 0, and so is then the penalty.
    first, second = experts[:, 0] - experts[0, 0], experts[:, 1] - experts[0, 1]
    # How far the best expert is ahead of that one, on each pair of outcomes.
    lead_00, lead_11 = -(first + second).min(), (first + second).max()
    lead_01, lead_10 = -(first - second).min(), (first - second).max()

    value = (lead_00 + lead_01 + lead_10 + lead_11) / 4
    opening = clip_rounding(experts[0, 0] + ((lead_10 - lead_00) + (lead_11 - lead_01)) / 4, 0, 1)
    if_zero = clip_rounding(experts[0, 1] + (lead_01 - lead_00) / 2, 0, 1)
    if_one = clip_rounding(experts[0, 1] + (lead_11 - lead_10) / 2, 0, 1)
    seconds = if_zero, if_one, (if_zero + if_one) / 2
    penalty = jnp.abs(if_one - if_zero) / 2

    valid, deterministic, randomized = checks.in_unit_interval(experts), None, None
    if cost is not None:
        price = jnp.asarray(cost, experts.dtype)
        valid &= (price >= 0) & jnp.isfinite(price)
        # Not a cast flag: XLA turns a product with one into a select, which would drop the NaN of bad input.
        query = jnp.sign(jnp.maximum(penalty - price, 0))
        deterministic = QueryRule(value + jnp.minimum(price, penalty), query, *seconds)
        randomized = _random_rule(value, price, *seconds)
    game = TwoRound(opening, *seconds, value, value + penalty, penalty, deterministic, randomized)
    return checks.nan_unless(valid, game)


def _random_rule(value: Array, cost: Array, if_zero: Array, if_one: Array, if_hidden: Array) -> QueryRule:
    """Query as seldom as lets the second prediction average to what it would be after seeing the first outcome."""
    gap = jnp.abs(if_one - if_zero)
    queries = (cost < 0.5) & (gap > 0)
    sometimes = queries & (gap < 1)
    # A query is followed by 0 or 1, so a skip has to supply the lower of the two averages on its own.
    after_skip = jnp.minimum(if_zero, if_one) / jnp.where(sometimes, 1 - gap, 1)
    return QueryRule(
        value + jnp.minimum(cost, 0.5) * gap,
        jnp.where(queries, gap, 0),
        jnp.where(queries, (if_zero > if_one).astype(gap.dtype), if_zero),
        jnp.where(queries, (if_one > if_zero).astype(gap.dtype), if_one),
        jnp.where(sometimes, clip_rounding(after_skip, 0, 1), if_hidden),
    )
