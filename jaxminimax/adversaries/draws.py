"""How a round's key becomes an outcome. Its two words are two independent coins."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxminimax import _checks as checks
from jaxminimax.adversaries.protocol import Turn
from jaxminimax.game import rules
from jaxminimax.game.rules import Game
from jaxminimax.kernels import coins
from jaxminimax.losses.loss import Column, Number


def column(game: Game, turn: Turn) -> Column:
    """The experts' predictions for the round, with their gaps filled."""
    return game.table[:, turn.round] if game.is_class else rules.columns(game, turn.round[None])[0][0]


def ends(game: Game, turn: Turn) -> Float[Array, " 2"]:
    """The two real outcomes that a minimax adversary chooses between."""
    predictions = column(game, turn)
    return game.loss.extremes(predictions.min(), predictions.max())


def toss(game: Game, turn: Turn, chance: Number) -> Number:
    """With that chance 1, or the high end of real outcomes, and otherwise 0 or the low end. NaN if it is no chance."""
    heads = coins.succeeds(jax.random.key_data(turn.key)[0], chance)
    outcome = heads.astype(chance.dtype) if game.loss.outcome_count else ends(game, turn)[heads.astype(jnp.int32)]
    return checks.nan_unless(checks.in_unit_interval(chance), outcome)


def succeeds(turn: Turn, chance: Number) -> Bool[Array, ""]:
    """A coin that is independent of `toss`."""
    return coins.succeeds(jax.random.key_data(turn.key)[1], chance)


def pick(turn: Turn, weights: Float[Array, " classes"]) -> Number:
    """A class, with chances in proportion to the weights."""
    running = jnp.cumsum(weights)
    below = coins.succeeds(jax.random.key_data(turn.key)[0], running / running[-1])
    return (below & (weights > 0)).argmax().astype(weights.dtype)
