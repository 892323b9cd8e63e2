"""The guard for a dated game, in which a whole issue day is one round of AdaHedge.

Days that are open together go to different copies of AdaHedge. The guard is granted slack as the days go by. It
reserves the worst case of each day's move towards the advice, and gets back what the move did not cost.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxminimax._checks import Scalar
from jaxminimax._pytrees import NONNEGATIVE, Result, ranged, settings
from jaxminimax.advisers.leader import Tally
from jaxminimax.advisers.protocol import as_advice, as_adviser
from jaxminimax.baselines.hedge import adapt, adaptive_bound, adaptive_weights
from jaxminimax.engine.delay import WholeGame, bind
from jaxminimax.engine.play import decisions
from jaxminimax.engine.protocol import Bound, Decision, Key, Learner, Row, map_rows, rows_at
from jaxminimax.game import rules
from jaxminimax.game.rules import Game
from jaxminimax.kernels import Index, Number, PerExpert, PerRound, coins, executables, tracing
from jaxminimax.kernels.blocks import entry, with_entry
from jaxminimax.kernels.reductions import certain, safe_sqrt
from jaxminimax.losses.categorical import Brier
from jaxminimax.losses.loss import Prediction, Square, part_way

PerDay = Float[Array, " days"]


class PanelRecord(Result):
    """A played panel.

    Attributes:
        decision: the stacked decisions, with the adviser's probabilities and weights.
        bound: on the regret, given how the outcomes fell. It is at most `regret_bound`, and holds for any outcomes.
        shares: for each issue day, the share of the way from AdaHedge to the advice that was played.
        copies: how many copies of AdaHedge took turns.
    """

    decision: Decision
    bound: Number
    shares: PerDay
    copies: Index


@settings
class PanelGuard(WholeGame):
    """`Guarded(AdaHedge())`, fitted to a dated game. Its adviser is bound to that game."""

    adviser: Learner
    slack: Scalar | None = ranged(NONNEGATIVE, default=None)

    def _by_day(self, values: Array, counted: Array) -> Array:
        timing: Any = self.game.timing
        return jax.ops.segment_sum(jax.vmap(jnp.where, (0, 0, None))(counted, values, 0), timing.day, len(timing.days))

    def _granted(self, ranges: PerDay) -> PerDay:
        """Sum the slack granted up to each day: the copies started, times the root of the days' squared ranges."""
        if self.slack is not None:
            return jnp.full_like(ranges, self.slack)
        timing: Any = self.game.timing
        return (jax.lax.cummax(timing.day_slot) + 1).astype(ranges.dtype) * safe_sqrt(jnp.cumsum(ranges**2))

    def _hedged(self, losses: Float[Array, "days experts"]) -> tuple[Float[Array, "days experts"], Number]:
        """Run the copies of AdaHedge. Return each day's weights, and the bound: twice the mixability gaps."""
        timing: Any = self.game.timing

        def play_day(copies: Any, day: tuple[Index, PerExpert]) -> tuple[Any, PerExpert]:
            # A copy plays again only after this day has closed, so it may learn at once.
            tally, gap = entry(copies, day[0])
            learned = adapt(tally, gap, day[1], jnp.abs(day[1]).min())
            return with_entry(copies, day[0], learned), adaptive_weights(tally, gap)

        first = (Tally.opening(self.game), jnp.zeros((), losses.dtype))
        copies = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (timing.day_slots, *leaf.shape)), first)
        (_, gaps), weights = tracing.scan(play_day, copies, (timing.day_slot, losses))
        return weights, 2 * gaps.sum()

    def record(self, outcomes: PerRound, weights: PerRound, key: Key) -> PanelRecord:
        """Play the game. An outcome with a weight of 0 is missing, and counts as no loss for anyone."""
        game, loss = self.game, self.game.loss
        timing: Any = game.timing
        rows, seen = rows_at(game, jnp.arange(game.rounds, dtype=jnp.int32)), (weights > 0) & ~timing.stale
        key = None if key is None else coins.stream(key, "advice")
        advice = as_advice(decisions(self.adviser, game, outcomes, key, weights, full=True))
        hedge, hedge_bound = self._hedged(self._by_day(jax.vmap(loss.charges)(rows.predictions, outcomes), seen))
        safe = jax.vmap(loss.mix)(rows.predictions, hedge[timing.day])
        target = jax.vmap(lambda own, wanted: jnp.where(loss.are_predictions(wanted), loss.tidy(wanted), own))(
            safe, advice.predictions
        )
        risks, ranges = (
            self._by_day(each, ~timing.stale) for each in map_rows(_worst_extra_losses, rows, safe, target)
        )
        granted = self._granted(ranges.max(axis=1))

        def moved(safe: Prediction, target: Prediction, share: Number) -> Prediction:
            return loss.tidy(part_way(safe, target, share))

        def extra_loss(safe: Prediction, target: Prediction, outcome: Number, share: Number) -> Number:
            return jnp.subtract(*loss.charges(jnp.stack([moved(safe, target, share), safe]), outcome))

        def play_day(carry: tuple[Number, Array], day: Index) -> tuple[tuple[Number, Array], Number]:
            (slack, credits), (own, real), risk = carry, timing.days.at(day), jnp.maximum(risks[day], 0)
            slack += credits[day]
            fits = 2 * risk <= jnp.maximum(slack, 0)
            share = jnp.where(fits, 1, jnp.maximum(slack, 0) / (2 * jnp.where(fits, 1, risk)))
            reserved = jnp.where(share > 0, share * risk, 0)
            extra = jax.vmap(extra_loss, (0, 0, 0, None))(safe[own], target[own], outcomes[own], share)
            cost = jnp.where(real & seen[own], extra, 0)
            return (slack - reserved, credits.at[timing.day_closes[day]].add(reserved - cost.sum())), share

        # Entry d is what the slack gains on day d. The last is for the days that are still open at the end.
        credits = jnp.pad(jnp.diff(granted, prepend=jnp.zeros(1, game.dtype)), (0, 1))
        (slack, credits), shares = tracing.scan(
            play_day, (credits[-1], credits), jnp.arange(len(risks), dtype=jnp.int32)
        )
        predictions = jax.vmap(moved)(safe, target, shares[timing.day])
        # Under log loss, a prediction that rules the outcome out loses more than was charged.
        ruled_out = (seen & jnp.isinf(jax.vmap(loss)(safe, outcomes))).any()
        bound = jnp.where(ruled_out, jnp.inf, hedge_bound + granted[-1] + jnp.maximum(-(slack + credits[-1]), 0))
        decision = Decision(predictions, probabilities=advice.probabilities, weights=advice.weights)
        return PanelRecord(decision, bound, shares, jnp.int32(timing.day_slots))

    def _play_all(self, outcomes: PerRound, weights: PerRound, key: Key) -> Decision:
        return self.record(outcomes, weights, key).decision

    def bound(self, game: Game, key: Key, playouts: int | None) -> Bound:
        timing: Any = game.timing
        ranges = self._by_day(rules.spreads(game), ~timing.stale)
        squares = jax.ops.segment_sum(ranges**2, timing.day_slot, timing.day_slots)
        hedges = adaptive_bound(game.count, squares, jax.ops.segment_max(ranges, timing.day_slot, timing.day_slots))
        # Under Brier loss a mean can beat an expert by up to twice the range of the experts' losses.
        slack = self._granted(ranges * (2 if isinstance(game.loss, Brier) else 1))[-1]
        if isinstance(game.loss, Square):
            # An outcome beyond its row's experts can overdraw the slack, by 2 · width · |move|. A day's squared moves
            # sum to at most half the slack, which never passes the grant plus width² a row.
            width = jnp.asarray(game.loss.high, game.dtype) - jnp.asarray(game.loss.low, game.dtype)
            slack += timing.day_slots * width * safe_sqrt(2 * timing.days.widest * (slack + game.rounds * width**2))
        return Bound(certain(hedges.sum() + slack), safe_delay=0, allows_delay=True)


def _worst_extra_losses(row: Row, safe: Prediction, target: Prediction) -> tuple[Number, PerExpert]:
    """Find the most that the advice, and each expert, can lose beyond the safe prediction."""
    loss, column = row.loss, row.predictions
    if isinstance(loss, Square):
        loss = loss._replace(low=column.min(), high=column.max())
    if loss.outcome_count:
        experts = (loss.branches(column).astype(row.dtype) - loss.branches(safe[None])).max(axis=0)
    else:
        experts = jax.vmap(lambda own: loss.worst_regrets(own, safe[None])[0])(column)
    return loss.worst_regrets(target, safe[None])[0], experts


@executables.jit
@tracing.portable
def play_panel(adviser: Learner, game: Game, outcomes: PerRound) -> PanelRecord:
    """Play `Guarded(AdaHedge(), advice=adviser)` on a dated game whose missing outcomes are NaN."""
    known = ~jnp.isnan(outcomes)
    return PanelGuard(game, bind(as_adviser(adviser), game)).record(
        jnp.where(known, outcomes, 0), known.astype(game.dtype), None
    )
