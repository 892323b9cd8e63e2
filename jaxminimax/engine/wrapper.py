"""A forecaster around another, which answers for it unless a subclass says otherwise."""

from dataclasses import dataclass
from typing import Any

from jaxtyping import Array, Bool, PRNGKeyArray

from jaxminimax.engine.stepwise import Move, Round, Stepwise
from jaxminimax.game.rules import Game
from jaxminimax.kernels.reductions import Estimate


@dataclass(frozen=True, eq=False, repr=False)
class Wrapper(Stepwise):
    """It plays a block one round at a time, since its rule's own shortcut knows nothing of it."""

    rule: Stepwise

    def _start(self, game: Game, key: PRNGKeyArray | None) -> Any:
        return self.rule._start(game, key)

    def _draw(self, memory: Any, block: Round, game: Game) -> Any:
        return self.rule._draw(memory, block, game)

    def _learn(self, memory: Any, now: Round, move: Move, outcome: Array, game: Game) -> Any:
        return self.rule._learn(memory, now, move, outcome, game)

    def _bound(self, game: Game, key: PRNGKeyArray | None, playouts: int | None) -> Estimate | None:
        return self.rule._bound(game, key, playouts)

    def _safe_delay(self, game: Game) -> int | None:
        return self.rule._safe_delay(game)

    def _reads_ahead(self, game: Game) -> bool:
        return self.rule._reads_ahead(game)

    def _is_sound(self) -> Bool[Array, ""]:
        return self.rule._is_sound()

    def _compiles(self) -> bool:
        return self.rule._compiles()
