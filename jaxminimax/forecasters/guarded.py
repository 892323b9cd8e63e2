"""The guard: follow good advice on easy data, and keep another forecaster's bound on hard data."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput, Scalar
from jaxminimax._pytrees import NONNEGATIVE, Result, built_in, ranged, settings
from jaxminimax.advisers.leader import Leader
from jaxminimax.advisers.protocol import as_advice, as_adviser
from jaxminimax.baselines.hedge import AdaHedge
from jaxminimax.classes.norm_balls import TraceNorm
from jaxminimax.engine.delay import WholeGame, bind, held_back, with_delay
from jaxminimax.engine.play import decisions
from jaxminimax.engine.protocol import (
    Bound,
    Decision,
    Feedback,
    Key,
    Learner,
    Row,
    Weights,
    Wrapper,
    checked_observe,
    checked_step,
    checked_sweep,
    drawn,
    first_state,
    importance,
    or_ones,
    with_query,
)
from jaxminimax.engine.stepping import Forecaster, check_forecaster
from jaxminimax.forecasters.lookahead import oracle_weight
from jaxminimax.forecasters.panel import PanelGuard
from jaxminimax.forecasters.potentials import BallMinimax
from jaxminimax.game.regret import as_predictions
from jaxminimax.game.rules import Game
from jaxminimax.kernels import PerRound, coins, tracing
from jaxminimax.kernels.blocks import any_in_batch
from jaxminimax.kernels.recurrences import iterate
from jaxminimax.kernels.reductions import Estimate
from jaxminimax.losses.loss import Loss, Number, Prediction, part_way
from jaxminimax.values.bounds import upper_bound

DEFAULT_SHARE = 0.25
# Any slack is sound, so a rough estimate of the bound will do.
_SLACK_PLAYOUTS = 512


@built_in
class Guarded(Forecaster):
    """Moves a forecaster's predictions towards advice, as far as a slack that it has earned allows.

    Whatever the advice, the expected loss is at most the inner forecaster's plus the first slack. If every
    round is observed, that holds on every sequence. Around `Minimax` on a `TraceNorm` it keeps only the inner
    bound plus the slack, and so seldom needs the inner prediction, which is slow.

    On a game with dates, `Guarded(baselines.AdaHedge())` takes all the rounds of an issue day together, which gives a
    far smaller bound than copies that take turns. Its slack is then granted day by day.

    Args:
        forecaster: any forecaster. Its queries and its state are left alone.
        slack: the most that bad advice may cost. The default is a quarter of the inner bound, or of the game
            value if there is none.
        advice: an `Adviser`, by default `advisers.Leader()`; any forecaster that sees every outcome; or a prediction
            for each round, (T,) or (T, K).

    Example:
        >>> experts, outcomes = [[0] * 8, [1] * 8], [1] * 8
        >>> plain, guarded = (jm.play(f, experts, outcomes).regret for f in (jm.Minimax(), jm.Guarded(jm.Minimax())))
        >>> print(f"{plain:.2f} {guarded:.2f}")
        1.09 0.71
    """

    forecaster: Forecaster
    slack: Scalar | None = ranged(NONNEGATIVE, default=None)
    advice: ArrayInput | Learner = None

    def __post_init__(self) -> None:
        check_forecaster(self.forecaster)
        super().__post_init__()
        if isinstance(self.advice, Learner | type | str):
            as_adviser(self.advice)
        elif self.advice is not None:
            listed = checks.numeric("advice", self.advice)
            listed = listed if listed.ndim == 2 else checks.flat("advice", listed)
            if not checks.is_traced(listed):
                checks.reject_first("advice", np.asarray(listed), ~np.isfinite(listed), "give a finite number")
            self._set(advice=checks.as_float(listed))

    @property
    def cost(self) -> Scalar:
        """The inner forecaster's price of a label."""
        return self.forecaster.label_cost

    @property
    def budget(self) -> int | None:
        """The most labels that the inner forecaster can buy, or None."""
        return getattr(self.forecaster, "budget", None)

    def for_game(self, game: Game) -> Learner:
        if game.is_open:
            raise ValueError("Guarded moves a prediction, and an OpenGame has only weights: play its forecaster alone.")
        advice = Leader() if self.advice is None else self.advice
        adviser = as_adviser(advice) if isinstance(advice, Learner) else Listed(advice, game.loss)
        if game.timing and isinstance(self.forecaster, AdaHedge):
            return PanelGuard(game, bind(adviser, game), self.slack)
        inner = with_delay(self.forecaster, game)
        kind: Any = LazyGuard if isinstance(inner, BallMinimax) and isinstance(game.experts, TraceNorm) else Guard
        guard = kind(inner, with_delay(adviser, game), self.slack, game.is_late)
        return AdviceFirst(game, guard) if isinstance(guard.adviser, WholeGame) else guard


@settings
class Listed(Learner):
    """Advice that is fixed in advance."""

    predictions: Array
    loss: Loss

    def for_game(self, game: Game) -> Learner:
        as_predictions(game, "advice", self.predictions)
        return self

    def _is_sound(self) -> Bool[Array, ""]:
        return self.loss.are_predictions(self.predictions).all()

    def init(self, game: Game, key: Key) -> None:
        return None

    def step(self, state: None, row: Row) -> tuple[None, Decision]:
        return None, Decision(jnp.asarray(self.predictions)[row.index])

    def observe(self, state: None, row: Row, feedback: Feedback) -> None:
        return None

    def sweep(self, state: None, rows: Row, outcomes: PerRound, weights: Weights = None) -> tuple[None, Decision]:
        return self.step(state, rows)


class GuardState(Result):
    """The states of the inner forecaster and the adviser, and the slack that is left."""

    inner: Any
    adviser: Any
    slack: Number


class GuardNote(Result):
    """Both learners' decisions, the advice that was trusted, the share of the way to it, and the slack reserved."""

    own: Decision
    advice: Decision
    target: Prediction
    share: Float[Array, "*open"]
    reserved: Float[Array, "*open"]


@settings
class Guard(Wrapper):
    """`Guarded`, fitted to a game. Where rounds can be open together, it `reserves` each move's worst case."""

    adviser: Learner
    slack: Scalar | None = ranged(NONNEGATIVE, default=None)
    reserves: bool = False

    @property
    def _pads(self) -> bool:
        return self.learner._pads and self.adviser._pads

    def prepare(self, game: Game, key: Key) -> "Guard":
        adviser = self.adviser.prepare(game, None if key is None else coins.stream(key, "advice"))
        ready = self._replace(learner=self.learner.prepare(game, key), adviser=adviser)
        return ready._replace(slack=ready._first_slack(game, key))

    def _first_slack(self, game: Game, key: Key) -> Number:
        if self.slack is not None:
            return jnp.asarray(self.slack, game.dtype)
        if (bound := super().bound(game, key, _SLACK_PLAYOUTS)) is None:
            key = None if key is None else coins.stream(key, "bound")
            bound = Bound(upper_bound(game, key, _SLACK_PLAYOUTS, "the default slack"))
        # An infinite bound leaves nothing to keep.
        return DEFAULT_SHARE * jnp.clip(bound.estimate.mean, 0, 1e30)

    def init(self, game: Game, key: Key) -> GuardState:
        adviser = first_state(self.adviser, game, None if key is None else coins.stream(key, "advice"))
        return GuardState(super().init(game, key), adviser, self._first_slack(game, key))

    def draw(self, state: GuardState, rows: Row) -> tuple[Any, Any]:
        return self.learner.draw(state.inner, rows), self.adviser.draw(state.adviser, rows)

    def _rows(self, state: GuardState, row: Row) -> list[Row]:
        """Return the round as the inner forecaster sees it, and as the adviser does."""
        return [replace(row, drawn=own) for own in drawn(self, state, row)]

    def step(self, state: GuardState, row: Row) -> tuple[GuardState, Decision]:
        loss, (inner_row, adviser_row) = row.loss, self._rows(state, row)
        inner, own = checked_step(self.learner, state.inner, inner_row)
        adviser, advice = checked_step(self.adviser, state.adviser, adviser_row)
        safe, target = own.prediction, _trusted(loss, own.prediction, advice.prediction)
        share = _share(loss, loss.worst_extra_loss(safe, target), own.query_probability, state.slack)
        prediction = _moved(loss, safe, target, share)
        reserved = (
            jnp.maximum(loss.worst_regrets(prediction, safe[None])[0], 0) if self.reserves else jnp.zeros_like(share)
        )
        note = GuardNote(own, advice, target, share, reserved)
        return GuardState(inner, adviser, state.slack - reserved), replace(_played(own, advice, prediction), note=note)

    def observe(self, state: GuardState, row: Row, feedback: Feedback) -> GuardState:
        note, (inner_row, adviser_row) = feedback.decision.note, self._rows(state, row)
        own = replace(feedback, decision=with_query(note.own, feedback.decision))
        saved = row.loss.saving(note.own.prediction, note.target, row.loss.within(feedback.as_float))(note.share)
        return GuardState(
            checked_observe(self.learner, state.inner, inner_row, own),
            checked_observe(self.adviser, state.adviser, adviser_row, replace(feedback, decision=note.advice)),
            self._credited(state.slack, note.reserved + feedback.weight * saved),
        )

    def sweep(
        self, state: GuardState, rows: Row, outcomes: PerRound, weights: Weights = None
    ) -> tuple[GuardState, Decision]:
        inner, own = checked_sweep(self.learner, state.inner, rows, outcomes, weights)
        loss, weights = rows.loss, or_ones(weights, outcomes) * importance(own)
        outcomes = jnp.where(weights > 0, outcomes, 0)
        adviser, advice = checked_sweep(self.adviser, state.adviser, rows, outcomes, weights)
        targets = jax.vmap(_trusted, (None, 0, 0))(loss, own.prediction, advice.prediction)
        extras = jax.vmap(loss.worst_extra_loss)(own.prediction, targets)
        savings = jax.vmap(loss.saving)(own.prediction, targets, loss.within(outcomes))

        def step(slack: Array, now: tuple[Array, Array, Array, Partial]) -> Array:
            extra, chance, weight, saving = now
            return self._credited(slack, weight * saving(_share(loss, extra, chance, slack)))

        slack, before = iterate(step, state.slack, (extras, own.query_probability, weights, savings))
        shares = _share(loss, extras, own.query_probability, before)
        predictions = jax.vmap(_moved, (None, 0, 0, 0))(loss, own.prediction, targets, shares)
        return GuardState(inner, adviser, slack), _played(own, advice, predictions)

    def _credited(self, slack: Number, saved: Number) -> Number:
        # No move costs over half the slack that it had. Once that is tiny, rounding in the losses could say otherwise.
        return jnp.maximum(slack + saved, slack / 4)

    def bound(self, game: Game, key: Key, playouts: int | None) -> Bound | None:
        if (inner := super().bound(game, key, playouts)) is None:
            return None
        mean, stderr = inner.estimate
        if self.slack is None:
            return replace(
                inner, estimate=Estimate(mean + DEFAULT_SHARE * jnp.maximum(mean, 0), (1 + DEFAULT_SHARE) * stderr)
            )
        return replace(inner, estimate=Estimate(mean + jnp.asarray(self.slack, game.dtype), stderr))


@settings
class AdviceFirst(WholeGame):
    """A guard whose adviser plays the whole game in one call. The advice is found first, and then followed."""

    guard: Guard

    def _play_all(self, outcomes: PerRound, weights: PerRound, key: Key) -> Decision:
        def played(learner: Learner, key: Key, weights: PerRound) -> Decision:
            return decisions(held_back(learner, self.game), self.game, outcomes, key, weights, full=True)

        bought = weights * importance(played(self.guard.learner, key, weights))
        advice = played(self.guard.adviser, None if key is None else coins.stream(key, "advice"), bought)
        made = played(self.guard._replace(adviser=Listed(advice.prediction, self.game.loss)), key, weights)
        return _played(made, advice, made.prediction)

    def bound(self, game: Game, key: Key, playouts: int | None) -> Bound | None:
        return self.guard.bound(game, key, playouts)


class Ledger(NamedTuple):
    """The inner walk, and the same with a weight on each round `followed` since Φ was found to be `potential`.

    `credit` is the bound less the losses so far, plus 1/2 for each round with a weight. Φ never passes it.
    """

    walk: Array
    weighted: Array
    followed: Number
    potential: Number
    credit: Number


@settings
class LazyGuard(Guard):
    """Follows the advice in full while the last Φ shows that it can afford to, and plays the potential otherwise."""

    learner: BallMinimax
    sweep = Learner.sweep

    def init(self, game: Game, key: Key) -> Any:
        state = super().init(game, key)
        (walk, tuning), zero = state.inner, 0 * state.slack
        potential = self.learner.experts._potential(walk, tuning, 0)
        return Ledger(walk, walk, zero, potential, potential + state.slack), tuning, state.adviser

    def draw(self, state: Any, rows: Row) -> Any:
        return self.adviser.draw(state[2], rows)

    def step(self, state: Any, row: Row) -> tuple[Any, Decision]:
        (ledger, tuning, _), (adviser, advice) = state, checked_step(self.adviser, state[2], row)
        target = row.loss.tidy(advice.prediction)
        risk = jnp.where(row.loss.are_predictions(advice.prediction), jnp.maximum(target, 1 - target), jnp.inf)

        def refreshed() -> Ledger:
            walks = jnp.stack([ledger.walk, ledger.weighted])
            old, new = jax.lax.map(lambda walk: self.learner.experts._potential(walk, tuning, row.index), walks)
            weighs = new - ledger.followed / 2 < old
            walk, earned = jnp.where(weighs, walks[1], walks[0]), jnp.where(weighs, ledger.followed / 2, 0)
            return Ledger(walk, walk, 0 * old, jnp.where(weighs, new, old), ledger.credit + earned)

        def own() -> tuple[Array, ...]:
            decision = self.learner.step((ledger.walk, tuning), row)[1]
            return decision.prediction, *decision.note

        ledger = _when((ledger.credit - ledger.potential < risk) & (ledger.followed > 0), refreshed, ledger)
        follows = ledger.credit - ledger.potential >= risk
        prediction, *note = _when(~follows, own, (target, target, ledger.potential))
        return (ledger, tuning, adviser), _played(Decision(target, note=(advice, follows, *note)), advice, prediction)

    def observe(self, state: Any, row: Row, feedback: Feedback) -> Any:
        (ledger, tuning, adviser), (advice, follows, unclipped, middle) = state, feedback.decision.note
        weight = oracle_weight(unclipped, feedback.outcome, feedback.weight)
        now, settle = jnp.where(follows, 0, weight), self.learner.experts._settle
        lost = feedback.weight * row.loss(feedback.decision.prediction, feedback.outcome)
        ledger = Ledger(
            settle(ledger.walk, row.index, now),
            settle(ledger.weighted, row.index, weight),
            ledger.followed + jnp.abs(weight - now),
            # Φ is convex in the round's weight, so a weight of 0 leaves at most the middle.
            middle + now * (unclipped - 0.5),
            ledger.credit + jnp.abs(now) / 2 - lost,
        )
        return ledger, tuning, checked_observe(self.adviser, adviser, row, replace(feedback, decision=advice))


def _when(flag: Array, compute: Callable[[], Any], otherwise: Any) -> Any:
    """Compute a result only if it is wanted, or under `vmap` if any game wants it."""
    found = tracing.cond(any_in_batch(flag), compute, lambda: otherwise)
    return jax.tree.map(lambda new, old: jnp.where(flag, new, old), found, otherwise)


def _played(own: Decision, advice: Decision, prediction: Array) -> Decision:
    """Join the guard's prediction, the inner forecaster's query, and the adviser's probabilities and weights."""
    return replace(own, prediction=prediction, probabilities=as_advice(advice).probabilities, weights=advice.weights)


def _trusted(loss: Loss, safe: Prediction, advice: Prediction) -> Prediction:
    """Return the advice, unless it is impossible. Nor may it hide an impossible prediction of the inner forecaster."""
    return jnp.where(loss.are_predictions(advice) & loss.are_predictions(safe), loss.tidy(advice), safe)


def _share(loss: Loss, extra: Array, chance: Array, slack: Array) -> Array:
    """Choose a share of the way to move, so small that a query which proves it wrong costs at most half the slack."""
    stake = chance * jnp.maximum(slack, 0)
    affordable = loss.affordable_extra_loss(stake / 2)
    fits = extra <= affordable
    share = jnp.where(fits, 1, affordable / jnp.where(fits, 1, extra))
    if loss.outcome_count is None or loss.mixability is None:
        return share
    # Brier and log loss leave so little slack that staking half of it a round would lose it all, even on good advice.
    # This is the advice's weight in a mixture of the two that can lose only the slack, which is Kelly's stake.
    return jnp.minimum(share, -jnp.expm1(-loss.mixability * stake))


def _moved(loss: Loss, safe: Prediction, target: Prediction, share: Number) -> Prediction:
    moved = part_way(safe, target, share)
    return jnp.where(loss.are_predictions(safe), loss.tidy(moved), safe)
