"""Minimax on ranking playouts, for 0-1 loss on K classes."""

import functools
from dataclasses import dataclass
from typing import Any

import jax
from jaxtyping import Array, PRNGKeyArray

from jaxminimax import _checks as checks
from jaxminimax.engine.protocol import Decision
from jaxminimax.engine.stepwise import Move, Round
from jaxminimax.forecasters.potentials.potential import Potential, Standing
from jaxminimax.game import rules
from jaxminimax.game.rules import Game
from jaxminimax.kernels import coins
from jaxminimax.kernels.blocks import take_away
from jaxminimax.kernels.reductions import Estimate
from jaxminimax.values import bounds, rankings
from jaxminimax.values.rankings import Slots, Totals

_hedge_bound = jax.jit(bounds.hedge_bound)


@dataclass(frozen=True, eq=False, repr=False)
class Ranking(Potential):
    """The mean of `count` sampled maxima is itself a potential, so any count keeps the bound on the mean regret."""

    count: int
    fresh: bool

    def _future(self, game: Game, key: PRNGKeyArray | None) -> tuple[PRNGKeyArray, Totals | None]:
        key = coins.stream(checks.need_key(key, "sampling playouts"), "playouts")
        return key, None if self.fresh else rankings.totals(game, key, self.count)

    def _draw(self, memory: Standing, block: Round, game: Game) -> tuple[Slots, Array]:
        slots = jax.vmap(lambda column: rankings.disputed(column, game))(block.column)
        return slots, rankings.words(memory.future[0], block.index, self.count)

    def _move(self, memory: Standing, now: Round, game: Game) -> tuple[Standing, Move]:
        (key, totals), (slots, drawn) = memory.future, now.drawn
        if self.fresh:
            later = rankings.totals(game, jax.random.fold_in(key, now.index), self.count, now.index + 1)
        else:
            later = totals = totals - rankings.ranking_moves(game, now.column, slots, drawn)
        gains = _gains(game, later, memory.tally.behind, now.column, slots)
        return Standing(memory.tally, (key, totals)), Move(Decision(rankings.prediction(gains, slots, game)))

    def _play(self, memory: Standing, rounds: Array, outcomes: Array, game: Game) -> tuple[Standing, Decision]:
        if self.fresh:
            return super()._play(memory, rounds, outcomes, game)
        (key, totals), block = memory.future, self._block(memory, rounds, game)
        tally, before = memory.tally.through(jax.vmap(game.loss.charges)(block.column, outcomes))
        move, read = functools.partial(rankings.ranking_moves, game), functools.partial(_gains, game)
        totals, gains = take_away(move, read, totals, (block.column, *block.drawn), before.behind)
        predictions = jax.vmap(lambda gains, slots: rankings.prediction(gains, slots, game))(gains, block.drawn[0])
        return Standing(tally, (key, totals)), Decision(predictions)

    def _bound(self, game: Game, key: PRNGKeyArray | None, playouts: int | None) -> Estimate:
        key = coins.stream(checks.need_key(key, "sampling the bound"), "bound")
        return bounds.ranking_bound(game, key, playouts or bounds.DEFAULT_COUNT)

    def _remark(self, game: Game, bound: float) -> str | None:
        if (hedge := float(_hedge_bound(game))) >= bound:
            return None
        return (
            f"With {rules.describe(game)} on this table, baselines.Hedge() has the smaller bound: "
            f"{hedge:.4g}, against {bound:.4g} for Minimax."
        )

    def _safe_delay(self, game: Game) -> int | None:
        return 1 if self.fresh else None

    def _reads_ahead(self, game: Game) -> bool:
        return self.fresh


def _gains(game: Game, later: Totals, behind: Array, column: Array, slots: Slots, *_: Any) -> Array:
    return rankings.gains_by_label(later - behind[:, None], column, slots, game)
