"""A guarded forecaster that needs no horizon, and the account that gives its bound at every moment.

Regret is the inner forecaster's, plus the slack granted, less the slack that is left. The guard is granted a share of
the inner bound as that grows, so the whole is at most the inner bound, that share, and any overdraft.
"""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxminimax._pytrees import Result, settings
from jaxminimax.advisers.protocol import Adviser
from jaxminimax.baselines.hedge import AdaHedge, SelfTuning, adapt, adaptive_bound
from jaxminimax.engine.delay import with_delay
from jaxminimax.engine.protocol import Decision, Feedback, Row, checked_step, feedback_on, first_state
from jaxminimax.forecasters.guarded import DEFAULT_SHARE, Guard, GuardState
from jaxminimax.forecasters.potentials import Aggregating
from jaxminimax.game.rules import Game
from jaxminimax.kernels import tracing
from jaxminimax.kernels.blocks import add_exactly
from jaxminimax.losses.loss import Loss, Number, PerExpert, Piecewise
from jaxminimax.values.bounds import mixing_bound


@settings
class Tangent(SelfTuning):
    """AdaHedge on the loss's tangent at its own prediction. Convexity makes that regret at least the true one."""

    def observe(self, state: Any, row: Row, feedback: Feedback) -> Any:
        return adapt(
            *state, -row.loss.tangent_regrets(feedback.decision.prediction, row.predictions, feedback.outcome), 0.0
        )


class Overdrawing(Guard):
    """A guard for a loss with no range, where an outcome can cost more than the move allowed for."""

    def _credited(self, slack: Number, saved: Number) -> Number:
        return slack + saved


class Account(Result):
    """The guard's memory, and what the bound is made of.

    Attributes:
        guard: the guard's memory.
        squares: for each copy that takes turns, its rounds' squared loss ranges, summed in units of `widest`.
        residue: what rounding took from `squares`.
        widest: each copy's widest range.
        granted: the slack granted so far.
        overdraft: the most that outcomes outside the range ever took the slack below 0.
        overshoot: what outcomes outside a given range added to the regret to each expert.
    """

    guard: GuardState
    squares: Array
    residue: Array
    widest: Array
    granted: Number
    overdraft: Number
    overshoot: PerExpert


def lacks_range(loss: Loss) -> bool:
    """Whether one outcome can make two predictions' losses differ by any amount."""
    return loss.outcome_count is None and not isinstance(loss, Piecewise) and None in (loss.low, loss.high)


@dataclass(frozen=True)
class Anytime:
    """The rule for a game, of which it reads only the loss, the delay and the shape of a round."""

    game: Game
    guard: Guard

    @classmethod
    def of(cls, game: Game, adviser: Adviser) -> Self:
        """The aggregating algorithm where the loss is mixable, and otherwise AdaHedge, guarded and advised."""
        inner = Tangent() if lacks_range(game.loss) else AdaHedge() if game.loss.mixability is None else Aggregating()
        guard = Overdrawing if lacks_range(game.loss) else Guard
        return cls(game, guard(with_delay(inner, game), with_delay(adviser, game), 0.0, bool(game.delay)))

    def start(self) -> Account:
        """The account before the first round."""
        copies, experts = (jnp.zeros(size, self.game.dtype) for size in (self.game.delay + 1, self.game.count))
        return Account(first_state(self.guard, self.game, None), copies, copies, copies, copies[0], copies[0], experts)

    def move(self, account: Account, now: Row) -> tuple[Account, Decision]:
        """The move for a round, whose index need only be right modulo delay + 1."""
        game = self._ranged(now.predictions)
        if not lacks_range(self.game.loss):
            account = _widened(account, now.index, game.loss.spread(now.predictions).astype(game.dtype))
        granted = jnp.maximum(DEFAULT_SHARE * self._inner_bound(account), account.granted)
        guard = dataclasses.replace(account.guard, slack=account.guard.slack + (granted - account.granted))
        guard, move = checked_step(self.guard, guard, dataclasses.replace(now, loss=game.loss))
        return dataclasses.replace(account, guard=guard, granted=granted), move

    def learn(self, account: Account, now: Row, move: Decision, outcome: Number) -> Account:
        """The account after a round's outcome. NaN strikes the round out."""
        own, held = move.note.own, move.note.reserved

        def struck_out(account: Account) -> Account:
            guard = dataclasses.replace(account.guard, slack=account.guard.slack + held)
            return dataclasses.replace(account, guard=guard)

        def learned(account: Account) -> Account:
            game = self._ranged(jnp.append(now.predictions, outcome)) if lacks_range(self.game.loss) else self.game
            loss, row = game.loss, dataclasses.replace(now, loss=game.loss)
            guard = self.guard.observe(account.guard, row, feedback_on(row, move, outcome))
            overshoot = account.overshoot
            if lacks_range(self.game.loss):
                regrets = loss.tangent_regrets(own.prediction, now.predictions, outcome)
                account = _widened(account, now.index, jnp.ptp(regrets))
            elif loss.low is not None:
                ends = jnp.stack([outcome, loss.within(outcome)])
                true, clipped = jax.vmap(loss.regrets, (None, None, 0))(move.prediction, now.predictions, ends)
                overshoot += jnp.where(ends[0] == ends[1], 0, true - clipped)
            overdraft = jnp.maximum(account.overdraft, -guard.slack)
            return dataclasses.replace(account, guard=guard, overdraft=overdraft, overshoot=overshoot)

        return tracing.cond(jnp.isnan(outcome), struck_out, learned, account)

    def bound(self, account: Account) -> Number:
        """A bound on the regret over the rounds whose outcomes it has learned."""
        inner = self._inner_bound(account)
        allowed = jnp.maximum(DEFAULT_SHARE * inner, account.granted)
        return inner + allowed + account.overdraft + jnp.maximum(account.overshoot.max(), 0)

    def _inner_bound(self, account: Account) -> Number:
        if not lacks_range(self.game.loss) and self.game.loss.mixability is not None:
            return len(account.widest) * mixing_bound(self.game)
        return (account.widest * adaptive_bound(self.game.count, account.squares, jnp.ones_like(account.widest))).sum()

    def _ranged(self, values: Array) -> Game:
        """The game, in which a loss without a range has the span of these values."""
        if not lacks_range(self.game.loss):
            return self.game
        return self.game._replace(loss=self.game.loss._replace(low=values.min(), high=values.max()))


def _widened(account: Account, turn: Array, spread: Number) -> Account:
    """The account with one more range of losses for the copy whose turn it is."""
    spread = jnp.where(jnp.arange(len(account.widest)) == turn, spread, 0)
    widest = jnp.maximum(account.widest, spread)
    kept, new = (jnp.where(widest > 0, part / widest, 0) ** 2 for part in (account.widest, spread))
    squares, residue = add_exactly(kept * account.squares, kept * account.residue, new)
    return dataclasses.replace(account, squares=squares, residue=residue, widest=widest)
