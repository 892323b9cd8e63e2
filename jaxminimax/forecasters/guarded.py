"""The guard: follow good advice on easy data, and keep another forecaster's bound on hard data."""

import dataclasses
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput, Scalar
from jaxminimax._pytrees import Result
from jaxminimax.advisers.leader import Leader, Listed
from jaxminimax.advisers.protocol import Adviser, ask, check_adviser, first_state, tell
from jaxminimax.classes.oracle import Oracle
from jaxminimax.engine.delay import patient
from jaxminimax.engine.foreign import layered
from jaxminimax.engine.protocol import (
    Decision,
    Forecaster,
    as_arrays,
    call_hook,
    check_forecaster,
    importance,
    unchecked,
)
from jaxminimax.engine.stepwise import Move, Round, Stepwise
from jaxminimax.game import rules
from jaxminimax.game.rules import Experts, Game
from jaxminimax.kernels import coins
from jaxminimax.kernels.recurrences import iterate
from jaxminimax.kernels.reductions import Estimate
from jaxminimax.losses.loss import Loss, Number, Prediction, part_way
from jaxminimax.values.bounds import upper_bound

DEFAULT_SHARE = 0.25
# Any slack is sound, so a rough estimate of the bound will do.
_SLACK_PLAYOUTS = 512


class Guard(Result):
    """The inner forecaster's memory, the adviser's state, and the slack that is left."""

    inner: Any
    adviser: Any
    slack: Float[Array, ""]


@dataclass(frozen=True, eq=False, repr=False)
class Guarded(Stepwise):
    """Moves a forecaster's predictions towards advice, as far as a slack that it has earned allows.

    Whatever the advice, the expected loss is at most the inner forecaster's plus the first slack. If every
    round is observed, that holds on every sequence.

    Args:
        forecaster: any forecaster. Its queries and its state are left alone.
        slack: the most that bad advice may cost. The default is a quarter of the inner bound, or of the game
            value if there is none.
        advice: an `Adviser`, by default `advisers.Leader()`, or a prediction for each round: (T,), or (T, K).

    Example:
        >>> experts, outcomes = [[0] * 8, [1] * 8], [1] * 8
        >>> plain, guarded = (jm.play(f, experts, outcomes).regret for f in (jm.Minimax(), jm.Guarded(jm.Minimax())))
        >>> print(f"{plain:.2f} {guarded:.2f}")
        1.09 0.71
    """

    forecaster: Forecaster
    slack: Scalar | None = None
    advice: ArrayInput | Adviser = None
    _under_delay: ClassVar[str] = "waits"
    _takes_classes: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_forecaster(self.forecaster)
        if self.slack is not None:
            self._set(slack=checks.as_nonnegative("slack", self.slack))
        if isinstance(self.advice, Adviser | Forecaster | type | str):
            check_adviser(self.advice)
        elif self.advice is not None:
            listed = checks.numeric("advice", self.advice)
            listed = listed if listed.ndim == 2 else checks.flat("advice", listed)
            if not checks.is_traced(listed):
                checks.reject_first("advice", np.asarray(listed), ~np.isfinite(listed), "give a finite number")
            self._set(advice=checks.as_float(listed))

    @property
    def label_cost(self) -> Scalar:
        return self.forecaster.label_cost

    @property
    def _adviser(self) -> Adviser:
        if self.advice is None:
            return Leader()
        return self.advice if isinstance(self.advice, Adviser) else Listed(self.advice)

    @property
    def _inner(self) -> Stepwise:
        return layered(self.forecaster)

    def check_table(self, experts: Experts) -> None:
        self.forecaster.check_table(experts)
        whole = isinstance(experts, Game | Oracle)
        self._adviser._check(unchecked(experts if whole else checks.table_shape(experts)))

    def prepare(self, experts: Experts, *, key: PRNGKeyArray | None = None) -> "Guarded":
        game, key = rules.as_game(experts), checks.as_key(key)
        inner = self.forecaster if game.delay else call_hook(self.forecaster, "prepare", game, key=key)
        ready = self._replace(forecaster=inner)
        return ready._replace(slack=ready._for(game)._first_slack(game, key))

    def _for(self, game: Game) -> "Guarded":
        inner = patient(self._inner, game)
        if game.is_class:
            return self._replace(forecaster=inner, advice=self._adviser._for(game))
        return self if inner is self.forecaster else self._replace(forecaster=inner)

    def _first_slack(self, game: Game, key: PRNGKeyArray | None) -> Float[Array, ""]:
        if self.slack is not None:
            return jnp.asarray(self.slack, game.dtype)
        bound = self._inner._bound(game, key, _SLACK_PLAYOUTS)
        if bound is None:
            key = None if key is None else coins.stream(key, "bound")
            bound = upper_bound(game, key, _SLACK_PLAYOUTS, "the default slack")
        # An infinite bound leaves nothing to keep.
        return DEFAULT_SHARE * jnp.clip(jnp.asarray(bound.mean, game.dtype), 0, 1e30)

    def _start(self, game: Game, key: PRNGKeyArray | None) -> Guard:
        slack = checks.nan_unless(self._adviser._is_sound(game), self._first_slack(game, key))
        return Guard(self._inner._start(game, key), first_state(self._adviser, game), slack)

    def _draw(self, memory: Guard, block: Round, game: Game) -> Any:
        return self._inner._draw(memory.inner, block, game)

    def _move(self, memory: Guard, now: Round, game: Game) -> tuple[Guard, Move]:
        inner, own = self._inner._checked_move(memory.inner, now, game)
        advice, loss, safe = ask(self._adviser, memory.adviser, now, game), game.loss, own.decision.prediction
        target = _trusted(loss, safe, advice.predictions)
        share = _share(loss, loss.worst_extra_loss(safe, target), own.decision.query_probability, memory.slack)
        prediction = _moved(loss, safe, target, share)
        # While its outcome is awaited, a move's worst case is held back from the slack.
        held = jnp.maximum(loss.worst_regrets(prediction, safe[None])[0], 0) if game.delay else jnp.zeros_like(share)
        decision = dataclasses.replace(own.decision, prediction=prediction)
        return Guard(inner, memory.adviser, memory.slack - held), Move(decision, (own, advice, target, share, held))

    def _learn(self, memory: Guard, now: Round, move: Move, outcome: Array, game: Game) -> Guard:
        own, advice, target, share, held = move.note
        decision = dataclasses.replace(move.decision, prediction=own.decision.prediction)
        weight = _weights(decision, outcome, game)
        saved = game.loss.saving(decision.prediction, target, game.loss.within(outcome))(share)
        return Guard(
            self._inner._learn(memory.inner, now, Move(decision, own.note), outcome, game),
            tell(self._adviser, memory.adviser, now, advice, outcome, weight, game),
            self._credited(memory.slack + held, weight * saved),
        )

    def _play(self, memory: Guard, rounds: Array, outcomes: Array, game: Game) -> tuple[Guard, Decision]:
        inner, own = self._inner._play(memory.inner, rounds, outcomes, game)
        own, loss = as_arrays(own, game, outcomes.shape), game.loss
        weights = _weights(own, outcomes, game)
        outcomes, block = jnp.where(weights > 0, outcomes, 0), Round(rounds, *rules.columns(game, rounds), None)
        adviser, advice = self._adviser._advise_block(memory.adviser, block, outcomes, weights, game)
        targets = jax.vmap(_trusted, (None, 0, 0))(loss, own.prediction, advice.predictions)
        strains = jax.vmap(loss.worst_extra_loss)(own.prediction, targets)
        savings = jax.vmap(loss.saving)(own.prediction, targets, loss.within(outcomes))

        def step(slack: Array, now: tuple[Array, Array, Array, Partial]) -> Array:
            strain, chance, weight, saving = now
            return self._credited(slack, weight * saving(_share(loss, strain, chance, slack)))

        slack, before = iterate(step, memory.slack, (strains, own.query_probability, weights, savings))
        shares = _share(loss, strains, own.query_probability, before)
        predictions = jax.vmap(_moved, (None, 0, 0, 0))(loss, own.prediction, targets, shares)
        return Guard(inner, adviser, slack), dataclasses.replace(own, prediction=predictions)

    def _credited(self, slack: Number, saved: Number) -> Number:
        # No move costs over half the slack that it had. Once that is tiny, rounding in the losses could say otherwise.
        return jnp.maximum(slack + saved, slack / 4)

    def _bound(self, game: Game, key: PRNGKeyArray | None, playouts: int | None) -> Estimate | None:
        inner = self._inner._bound(game, key, playouts)
        if inner is None:
            return None
        if self.slack is None:
            bound = Estimate((1 + DEFAULT_SHARE) * inner.mean, (1 + DEFAULT_SHARE) * inner.stderr)
        else:
            bound = Estimate(inner.mean + jnp.asarray(self.slack, game.dtype), inner.stderr)
        return checks.nan_unless(self._adviser._is_sound(game), bound)

    def _is_sound(self) -> Bool[Array, ""]:
        slack = jnp.asarray(0.0 if self.slack is None else self.slack)
        return (slack >= 0) & jnp.isfinite(slack) & self._inner._is_sound()

    def _remark(self, game: Game, bound: float) -> str | None:
        return self._inner._remark(
            game, bound / (1 + DEFAULT_SHARE) if self.slack is None else bound - float(self.slack)
        )

    def _safe_delay(self, game: Game) -> int | None:
        return self._inner._safe_delay(game)

    def _reads_ahead(self, game: Game) -> bool:
        return self._inner._reads_ahead(game)

    def _pads(self) -> bool:
        return self._inner._pads() and self._adviser._pads()

    def _compiles(self) -> bool:
        return self._inner._compiles()

    def _most_labels(self, rounds: int) -> Any:
        return self._inner._most_labels(rounds)

    def _planner(self) -> Forecaster | None:
        return self._inner._planner()

    def _deviation(self, game: Game, failure: Array) -> Array | None:
        return self._inner._deviation(game, failure)


def _weights(decision: Decision, outcomes: Array, game: Game) -> Array:
    """1/q for a label. A query that got no answer, which a labeller marks by an impossible outcome, teaches nothing."""
    return jnp.where(game.loss.are_outcomes(outcomes), importance(decision), 0)


def _trusted(loss: Loss, safe: Prediction, advice: Prediction) -> Prediction:
    """The advice, unless it is impossible. Nor may it hide an impossible prediction of the inner forecaster."""
    return jnp.where(loss.are_predictions(advice) & loss.are_predictions(safe), loss.tidy(advice), safe)


def _share(loss: Loss, strain: Array, chance: Array, slack: Array) -> Array:
    """How much of the way to move: so little that a query which proves it wrong costs at most half the slack."""
    stake = chance * jnp.maximum(slack, 0)
    allowance = loss.affordable_extra_loss(stake / 2)
    fits = strain <= allowance
    share = jnp.where(fits, 1, allowance / jnp.where(fits, 1, strain))
    if loss.outcome_count is None or loss.mixability is None:
        return share
    # Brier and log loss leave so little slack that staking half of it a round would lose it all, even on good advice.
    # This is the advice's weight in a mixture of the two that can lose only the slack, which is Kelly's stake.
    return jnp.minimum(share, -jnp.expm1(-loss.mixability * stake))


def _moved(loss: Loss, safe: Prediction, target: Prediction, share: Number) -> Prediction:
    # The last term carries a NaN share, which marks bad traced settings, into the prediction.
    moved = part_way(safe, target, share)
    return jnp.where(loss.are_predictions(safe), loss.tidy(moved), safe) + 0 * share
