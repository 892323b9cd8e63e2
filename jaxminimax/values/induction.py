"""Short games, solved exactly by backward induction over every sequence of outcomes."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxminimax.game import rules
from jaxminimax.game.rules import Game
from jaxminimax.kernels.maxima import hard_maximum
from jaxminimax.losses.loss import Number, Prediction

BY_DEFAULT = 2**12
ON_REQUEST = 2**16


def is_short(game: Game, sequences: int = BY_DEFAULT) -> bool:
    """Whether the game has at most that many sequences. A real outcome has two that matter: the extremes."""
    return game.rounds < sequences.bit_length() and (game.loss.outcome_count or 2) ** game.rounds <= sequences


def check_short(game: Game) -> None:
    """Reject a game that is too long for `playouts=Exact()`."""
    if not is_short(game, ON_REQUEST):
        raise ValueError(
            f"playouts=Exact() takes at most {ON_REQUEST:,} sequences of outcomes under this loss, and the game has "
            f"{game.loss.outcome_count or 2}^{game.rounds}: leave playouts at its default."
        )


def solve(game: Game, behind: Float[Array, " experts"], first: Int[Array, ""] | int) -> tuple[Number, Prediction]:
    """The value and the optimal prediction before round `first`, when the experts have lost `behind` so far."""
    rounds = jnp.arange(game.rounds, dtype=jnp.int32)
    columns = rules.columns(game, rounds)[0]
    losses = jax.vmap(game.loss.branches)(columns).astype(game.dtype)
    # The rounds already played stay in the tree, with nothing at stake, so that its shape is fixed.
    totals = -behind[None]
    for branches in jnp.where((rounds >= first)[:, None, None], losses, 0):
        totals = (totals[:, None] - branches[None]).reshape(-1, game.count)
    values = hard_maximum(totals, 1)
    found = [(values[0], jnp.zeros(game.loss.shape, game.dtype))]
    for column in columns[::-1]:
        predictions, values = jax.vmap(game.loss.equalise, (0, None))(values.reshape(-1, losses.shape[1]), column)
        found.insert(0, (values[0], predictions[0]))
    value, prediction = (jnp.stack(each)[first] for each in zip(*found, strict=True))
    return value, prediction
