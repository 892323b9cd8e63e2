"""What `Minimax`, `Masked` and `Threshold` share: each decides from the samples of d for the next round."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxminimax._checks import Scalar
from jaxminimax._pytrees import Result
from jaxminimax.engine.protocol import Decision
from jaxminimax.engine.stepwise import Move, Round, Stepwise
from jaxminimax.game import rules
from jaxminimax.game.rules import Game
from jaxminimax.kernels import coins, sweeps
from jaxminimax.kernels.reductions import Estimate, certain, clip_rounding
from jaxminimax.values import quantities
from jaxminimax.values.playouts import EXACT_BY_DEFAULT, Method, Playouts, PlayoutsInput, as_method, for_game
from jaxminimax.values.position import Position, advance, charges, opening
from jaxminimax.values.totals import opening_totals, shared_signs, sweep_game

DEFAULT_COUNT = 256


class Memory(Result):
    """`totals` are those of shared playouts over the rounds still to play, or None if each round draws its own."""

    position: Position
    totals: Float[Array, "experts playouts"] | None
    key: PRNGKeyArray | None


class Lookahead(Stepwise):
    """A subclass has a field `playouts`, and writes `_choose`."""

    playouts: PlayoutsInput

    def _choose(self, differences: Float[Array, " playouts"], now: Round) -> Decision:
        raise NotImplementedError

    def _softness(self) -> Scalar | None:
        return None

    def _shared(self) -> Playouts:
        return as_method(DEFAULT_COUNT if self.playouts is None else self.playouts)

    def _is_exact(self, rounds: int) -> bool:
        return rounds <= EXACT_BY_DEFAULT if self.playouts is None else self._shared().exact

    def _reads_ahead(self, game: Game) -> bool:
        # Exact playouts are enumerated afresh in batches: 2^24 totals for each expert would not fit the memory.
        return self._is_exact(game.rounds)

    def _method(self, rounds: int, key: Any) -> Method:
        return for_game(self.playouts, rounds, key, DEFAULT_COUNT)

    def _is_sound(self) -> Bool[Array, ""]:
        return super()._is_sound() & self._shared()._is_sound()

    def _start(self, game: Game, key: PRNGKeyArray | None) -> Memory:
        self._method(game.rounds, key)  # raises if the playouts do not suit this table or lack a key
        key = None if key is None else coins.stream(key, "playouts")
        totals = None if self._reads_ahead(game) else opening_totals(game.table, self._shared(), key)
        return Memory(opening(game.count, game.dtype), totals, key)

    def _draw(self, memory: Memory, block: Round, game: Game) -> tuple[Array, Array] | None:
        if memory.totals is None:
            return None
        return self._shared().centres(block.column.T), shared_signs(self._shared(), memory.key, block.index, game.dtype)

    def _move(self, memory: Memory, now: Round, game: Game) -> tuple[Memory, Move]:
        def choose(differences: Array) -> Decision:
            decision = self._choose(differences, now)
            # Rounding can carry a mean past the experts' range.
            prediction = clip_rounding(decision.prediction, now.column.min(), now.column.max())
            return Decision(prediction, jnp.ones_like(prediction), jnp.asarray(decision.queried))

        def afresh(playouts: Playouts) -> Decision:
            key = None if memory.key is None else jax.random.fold_in(memory.key, now.index)
            return choose(quantities.differences(game.table, memory.position, playouts, key, self._softness())[0])

        if memory.totals is None:
            method = self._method(game.rounds, memory.key)
            return memory, Move(method.run(afresh, game.rounds - memory.position.round))
        (centre, signs), behind = now.drawn, memory.position.behind
        gains = now.column - centre
        totals = sweeps.take_out(memory.totals, gains, signs)
        if_one, if_zero = sweeps.best_with(totals, jnp.stack([gains - behind, -gains - behind]), self._softness())
        decision = choose(sweeps.differences(now.column, centre, if_one, if_zero))
        return Memory(memory.position, totals, memory.key), Move(decision)

    def _learn(self, memory: Memory, now: Round, move: Move, outcome: Array, game: Game) -> Memory:
        losses = charges(now.column, outcome, move.decision.queried, move.decision.prediction)
        return Memory(advance(memory.position, losses), memory.totals, memory.key)

    def _sweep(
        self, memory: Memory, rounds: Array, outcomes: Array, game: Game, observed: Array | None = None
    ) -> tuple[Memory, Decision]:
        """`_play` with shared playouts, when it is known in advance which rounds are `observed`."""
        if memory.totals is None:
            return super()._play(memory, rounds, outcomes, game)
        totals, behind, predictions = sweep_game(
            game.table,
            self._shared(),
            memory.key,
            memory.totals,
            memory.position.behind,
            2 * outcomes - 1,
            first=rounds[0],
            observed=observed,
            temperature=self._softness(),
        )
        # Only differences between experts matter to a prediction, so the leader's own loss is left as it was.
        position = advance(memory.position, behind - memory.position.behind, len(outcomes))
        return Memory(position, totals, memory.key), Decision(
            predictions, queried=True if observed is None else observed
        )

    def _game_value(self, game: Game, key: PRNGKeyArray | None, count: int | None) -> Estimate:
        """The game value, from the forecaster's own playouts if they are exact or given."""
        playouts: PlayoutsInput = None if game.rounds <= EXACT_BY_DEFAULT else count
        playouts = playouts if self._shared().sampled else self.playouts
        key = None if key is None else coins.stream(key, "bound")
        return quantities.binary_value(game.table, key=key, playouts=playouts, temperature=self._softness())

    def _bound_paying(self, game: Game, most: Array) -> Estimate | None:
        """The bound if each round adds its penalty or `most`, whichever is less. Only exact playouts have one."""
        if not self._is_exact(game.rounds):
            return None
        # No penalty exceeds half its round's range, and the last is 0.
        paid = jnp.minimum(most, rules.spreads(game) / 2)
        return certain(self._game_value(game, None, None).mean + paid[:-1].sum())

    def _safe_delay(self, game: Game) -> int | None:
        return 0 if self._is_exact(game.rounds) else None
