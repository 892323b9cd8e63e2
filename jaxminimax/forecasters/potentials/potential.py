"""What the methods share: the position, and how an outcome moves it."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxminimax._pytrees import Result
from jaxminimax.advisers.leaders import Tally
from jaxminimax.engine.stepwise import Move, Round, Stepwise
from jaxminimax.game.rules import Game


class Standing(Result):
    """The position, and what a method knows of the rounds to come."""

    tally: Tally
    future: Any


class Potential(Stepwise):
    """A subclass writes `_move`, and `_future` if it looks ahead. Unless it samples, it holds on every sequence."""

    def _future(self, game: Game, key: PRNGKeyArray | None) -> Any:
        return None

    def _start(self, game: Game, key: PRNGKeyArray | None) -> Standing:
        return Standing(Tally.opening(game), self._future(game, key))

    def _learn(self, memory: Standing, now: Round, move: Move, outcome: Float[Array, ""], game: Game) -> Standing:
        loss, prediction, outcome = game.loss, move.decision.prediction, game.loss.within(outcome)
        if loss.linearised:
            charges = -loss.tangent_regrets(prediction, now.column, outcome)
        else:
            charges = loss.charges(now.column, outcome)
        if loss.has_classes:
            # A hidden round is charged at its worst case.
            charges = jnp.where(move.decision.queried, charges, -loss.worst_regrets(prediction, now.column))
        return Standing(memory.tally.after(charges), memory.future)

    def _deviation(self, game: Game, failure: Array) -> Array | None:
        return jnp.zeros_like(failure) if self._safe_delay(game) == 0 else None

    def _safe_delay(self, game: Game) -> int | None:
        return 0
