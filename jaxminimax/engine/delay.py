"""Outcomes that arrive late. Rounds wait in a ring, and a forecaster that cannot wait is run as copies in turn."""

import dataclasses
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxminimax.engine.stepwise import Move, Round, Stepwise
from jaxminimax.engine.wrapper import Wrapper
from jaxminimax.game.rules import Game, split_round_robin
from jaxminimax.kernels import tracing
from jaxminimax.kernels.blocks import empty_ring, entry, with_entry
from jaxminimax.kernels.reductions import Estimate
from jaxminimax.values.bounds import summed_over_copies


def patient(forecaster: Stepwise, game: Game) -> Stepwise:
    """What plays this game for a forecaster, and can move again before it has learned from its last move."""
    if not game.delay:
        return forecaster._driver(game)
    if forecaster._under_delay == "waits":
        return forecaster._for(game)
    if forecaster._under_delay == "refuses":
        raise ValueError(
            f"forecaster {forecaster!r} does not see every outcome in turn, so it has no rule for a delay: "
            "use Minimax or Guarded(Minimax()), or a Game with delay=0."
        )
    return Interleaved(forecaster._for(_hand(game)))


def _hands(game: Game) -> int:
    return min(game.delay + 1, game.rounds)


def _hand(game: Game, table: Any = None) -> Game:
    """The game that one copy plays. Without a table it has only the shape."""
    count, rounds, *classes = game.experts.shape
    shape = jax.ShapeDtypeStruct((count, -(-rounds // _hands(game)), *classes), game.experts.dtype)
    return game._replace(experts=shape if table is None else table, delay=0)


class Interleaved(Wrapper):
    """Copy i plays the rounds i, i + d + 1, …. A maximum of sums is at most the sum of maxima, so bounds add up."""

    _under_delay: ClassVar[str] = "waits"

    def _start(self, game: Game, key: PRNGKeyArray | None) -> Any:
        keys = None if key is None else jax.random.split(key, _hands(game))
        return jax.vmap(lambda table, key: self.rule._start(_hand(game, table), key))(split_round_robin(game), keys)

    def _draw(self, memory: Any, block: Round, game: Game) -> None:
        return None

    def _own(self, memory: Any, now: Round, game: Game) -> tuple[Array, Any, Round, Game]:
        """Whose turn a round is, and that copy's memory, view of the round and game."""
        turn = now.index % _hands(game)
        own = entry(memory, turn)
        hand = _hand(game, split_round_robin(game)[turn] if self._reads_ahead(game) else None)
        block = Round((now.index // _hands(game))[None], now.column[None], now.awake[None], None)
        block = dataclasses.replace(block, drawn=self.rule._draw(own, block, hand))
        return turn, own, jax.tree.map(lambda leaf: leaf[0], block), hand

    def _move(self, memory: Any, now: Round, game: Game) -> tuple[Any, Move]:
        turn, own, now, hand = self._own(memory, now, game)
        own, move = self.rule._move(own, now, hand)
        return with_entry(memory, turn, own), move

    def _learn(self, memory: Any, now: Round, move: Move, outcome: Array, game: Game) -> Any:
        turn, own, now, hand = self._own(memory, now, game)
        return with_entry(memory, turn, self.rule._learn(own, now, move, outcome, hand))

    def _bound(self, game: Game, key: PRNGKeyArray | None, playouts: int | None) -> Estimate | None:
        return summed_over_copies(lambda hand, key: self.rule._bound(hand, key, playouts), game, key)

    def _safe_delay(self, game: Game) -> int | None:
        own = self.rule._safe_delay(_hand(game))
        # A copy's last decision is d + 1 rounds old.
        return own and (own - 1) * _hands(game) + 1

    def _compiles(self) -> bool:
        return True

    def _reads_ahead(self, game: Game) -> bool:
        return self.rule._reads_ahead(_hand(game))


class Late(Wrapper):
    """Holds each round with its outcome, and lets the rule learn from it only `game.delay` rounds later."""

    def _start(self, game: Game, key: PRNGKeyArray | None) -> tuple[Any, Any]:
        memory = self.rule._start(game, key)

        def held(memory: Any, game: Game) -> tuple[Round, Move, Array]:
            now = entry(self.rule._block(memory, jnp.zeros(1, jnp.int32), game), 0)
            return now, self.rule._checked_move(memory, now, game)[1], jnp.zeros((), game.dtype)

        return memory, empty_ring(jax.eval_shape(held, memory, game), min(game.delay, game.rounds))

    def _draw(self, memory: Any, block: Round, game: Game) -> Any:
        return self.rule._draw(memory[0], block, game)

    def _move(self, memory: Any, now: Round, game: Game) -> tuple[Any, Move]:
        own, move = self.rule._move(memory[0], now, game)
        return (own, memory[1]), move

    def _learn(self, memory: Any, now: Round, move: Move, outcome: Array, game: Game) -> tuple[Any, Any]:
        (own, ring), size = memory, min(game.delay, game.rounds)
        then, made, arrived = entry(ring, now.index % size)
        own = tracing.cond(
            now.index >= size, lambda own: self.rule._learn(own, then, made, arrived, game), lambda own: own, own
        )
        return own, with_entry(ring, now.index % size, (now, move, outcome))
