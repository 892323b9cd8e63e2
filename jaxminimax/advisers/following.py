"""A forecaster that does as an adviser says."""

from typing import Any, ClassVar

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxminimax.advisers.protocol import Adviser, ask, first_state, tell
from jaxminimax.engine.protocol import Decision, importance
from jaxminimax.engine.stepwise import Move, Round, Stepwise
from jaxminimax.game.rules import Game


class Following(Stepwise):
    """A subclass names its `_adviser`. It sees every outcome, and has no bound."""

    _under_delay: ClassVar[str] = "waits"

    def _adviser(self) -> Adviser:
        raise NotImplementedError

    def _for(self, game: Game) -> Stepwise:
        self._adviser()._check(game)
        return self

    def _start(self, game: Game, key: PRNGKeyArray | None) -> Any:
        return first_state(self._adviser(), game)

    def _move(self, memory: Any, now: Round, game: Game) -> tuple[Any, Move]:
        advice = ask(self._adviser(), memory, now, game)
        return memory, Move(Decision(advice.predictions), advice)

    def _learn(self, memory: Any, now: Round, move: Move, outcome: Array, game: Game) -> Any:
        return tell(self._adviser(), memory, now, move.note, outcome, importance(move.decision), game)

    def _play(self, memory: Any, rounds: Array, outcomes: Array, game: Game) -> tuple[Any, Decision]:
        block = self._block(memory, rounds, game)
        memory, advice = self._adviser()._advise_block(memory, block, outcomes, jnp.ones_like(outcomes), game)
        return memory, Decision(advice.predictions)

    def _pads(self) -> bool:
        return self._adviser()._pads()
