"""Play a whole game in blocks of rounds, score it, and bound it beforehand."""

import warnings
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput, Scalar
from jaxminimax._pytrees import Result
from jaxminimax.engine.delay import WholeGame, bind
from jaxminimax.engine.protocol import (
    Bound,
    Decision,
    Key,
    Learner,
    Row,
    checked_bound,
    checked_sweep,
    decision_hint,
    first_state,
    impossible,
    or_ones,
    rows_at,
)
from jaxminimax.engine.stepping import Forecaster, check_forecaster
from jaxminimax.game import assumptions, rules
from jaxminimax.game.regret import as_outcomes, regrets
from jaxminimax.game.rules import Experts, Game
from jaxminimax.kernels import PerRound, executables, tracing
from jaxminimax.kernels.blocks import entry
from jaxminimax.kernels.reductions import Estimate
from jaxminimax.values.playouts import as_playout_count


class Record(Result):
    """A played game. If an unqueried outcome is NaN, so are `loss` and `regret`, unless the game has dates.

    Attributes:
        predictions: (T,), or (T, K) for chances of classes.
        queried: (T,) whether each outcome was seen.
        query_probabilities: (T,) the chance that each had of being seen.
        loss: the forecaster's total loss.
        regret: that less the best expert's. It leaves out label costs.
        certified_regret: its worst case over all unqueried outcomes, which is always known. Against a class it is
            an upper bound on that, unless the class is `Switching` or predicts only 0 and 1.
        labels: how many outcomes were seen.
    """

    predictions: Float[Array, "rounds *classes"]
    queried: Bool[Array, " rounds"]
    query_probabilities: Float[Array, " rounds"]
    loss: Float[Array, ""]
    regret: Float[Array, ""]
    certified_regret: Float[Array, ""]
    labels: Int[Array, ""]


def play(forecaster: Forecaster, experts: Experts, outcomes: ArrayInput, *, key: Key = None) -> Record:
    """Play every round. The forecaster sees an outcome only after predicting it, and only if it queries it.

    Args:
        forecaster: such as `Guarded(Minimax())`.
        experts: (N, T) predictions in [0, 1], a `Game`, or one of `jaxminimax.classes`.
        outcomes: (T,) outcomes: 0 or 1, or what the game's loss takes. One that is not queried may be NaN.
        key: needed if the forecaster samples playouts or queries.

    Returns:
        A `Record` of the predictions, the loss and the regret.

    Example:
        >>> float(jm.play(jm.Minimax(), [[0, 0, 0], [1, 1, 1]], [1, 0, 1]).regret)
        0.75
    """
    check_forecaster(forecaster)
    game, key = rules.as_game(experts), checks.as_key(key)
    outcomes = as_outcomes(game, outcomes)
    learner, long = fitted(forecaster, game, outcomes, key)
    padded = rules.lengthened(outcomes, long.rounds)
    record, first_bad = score(long, decisions(learner, long, padded, key), padded)
    if not checks.is_traced(first_bad) and int(first_bad) >= 0:
        raise ValueError(
            f"forecaster {forecaster!r} made an impossible decision on round {int(first_bad)}: {decision_hint(game)}."
        )
    record = jax.tree.map(lambda leaf: rules.shortened(leaf, game.rounds) if leaf.ndim else leaf, record)
    if not checks.is_traced(outcomes, record.queried) and (unknown := np.isnan(np.asarray(outcomes))).any():
        missing = unknown & np.asarray(record.queried)
        hint = f"round {missing.argmax()} was queried, so {game.loss.outcome_hint}, or hide it with Masked"
        checks.reject_first("outcomes", np.asarray(outcomes), missing, hint)
    if game.best_loss is not None and not checks.is_traced(game, outcomes):
        best = np.abs(np.asarray(game.table, float) - np.asarray(outcomes)[None]).sum(axis=1).min()
        if best > game.best_loss and not assumptions.meets_best_loss(game, best):
            broken = f"The best expert lost {best:.4g}, over the game's best_loss of {game.best_loss:.4g}"
            warnings.warn(f"{broken}, so a bound that assumes it does not hold.", stacklevel=2)
    return record


def fitted(learner: Learner, game: Game, *others: Any) -> tuple[Learner, Game]:
    """Bind a learner, to the game padded to a common length if that is sound and would spare a compilation."""
    own = bind(learner, game)
    long = rules.padded(game) if own._pads and not checks.is_traced(learner, game, others) else game
    return own if long is game else bind(learner, long), long


def play_rounds(
    learner: Learner, game: Game, outcomes: np.ndarray, key: Key, weights: Any = None, *, full: bool = False
) -> Decision:
    """Play a checked game as `play` does, and return a decision for each of the outcomes, unscored."""
    learner, long = fitted(learner, game)
    # A binary table's set-up is half of its compiling, and mostly matrix products, which need no optimiser.
    opened = _roughly_opened(learner, long, key) if full and game.is_binary and not game.is_class else None
    padded, weights = jax.tree.map(
        lambda own: rules.lengthened(own.astype(game.dtype), long.rounds), (outcomes, weights)
    )
    made = decisions(learner, long, padded, key, weights, opened, full=full)
    return jax.tree.map(lambda leaf: rules.shortened(leaf, len(outcomes)), made)


def _opened(learner: Learner, game: Game, key: Key) -> tuple[Learner, Any]:
    learner = learner.prepare(game, key)
    return learner, first_state(learner, game, key)


_roughly_opened = executables.jit(_opened, cheap=True)


@executables.jit
@tracing.portable
def decisions(
    learner: Learner,
    game: Game,
    outcomes: PerRound,
    key: Key,
    weights: PerRound | None = None,
    opened: Any = None,
    *,
    full: bool = False,
) -> Decision:
    """Stack a bound learner's decisions, with their probabilities and weights if `full`. Bad settings give NaN.

    An outcome whose entry of `weights` is 0 is withheld. `opened` is the prepared learner and its first state.
    """
    timing, sound, played, order = game.timing, learner._is_sound() & rules.is_valid(game), game, None
    learner, state = opened or _opened(learner, game, key)
    if timing:
        weights = jnp.where(jnp.isnan(outcomes) | timing.stale, 0, or_ones(weights, outcomes))
    if timing and not timing.is_in_order and not isinstance(learner, WholeGame):
        order = jnp.asarray(timing.days.items)
        played, (outcomes, weights) = game._replace(experts=game.experts[:, order]), entry((outcomes, weights), order)
    per_round = jnp.nan_to_num(outcomes), weights

    def step(state: Any, rounds: Array) -> tuple[Any, Decision]:
        rows, own = rows_at(played, rounds), jax.tree.map(lambda each: rules.during(each, rounds), per_round)
        state, made = _sweep(learner, state, rows if order is None else replace(rows, index=order[rounds]), *own)
        return state, made if full else replace(made, probabilities=None, weights=None)

    whole = isinstance(learner, WholeGame)
    made = (step(state, jnp.arange(game.rounds, dtype=jnp.int32)) if whole else rules.scan_rounds(step, state, game))[1]
    return checks.nan_unless(sound, made if order is None else entry(made, jnp.argsort(order)))


def play_block(
    learner: Learner, game: Game, state: Any, rounds: Int[Array, " block"], outcomes: Any, weights: Any = None
) -> tuple[Any, Decision]:
    """Play consecutive rounds with a bound learner. Every outcome must be finite."""
    return _sweep(learner, state, rows_at(game, rounds), outcomes, weights)


def _sweep(learner: Learner, state: Any, rows: Row, outcomes: PerRound, weights: Any) -> tuple[Any, Decision]:
    outcomes = outcomes if weights is None else jnp.where(weights > 0, outcomes, 0)
    return checked_sweep(learner, state, rows, outcomes, weights)


@jax.jit
@tracing.portable
def score(game: Game, made: Decision, outcomes: PerRound) -> tuple[Record, Int[Array, ""]]:
    """Score a checked game's stacked decisions. Also return the first round with an impossible one, or −1."""
    rounds, unknown = jnp.arange(game.rounds, dtype=jnp.int32), jnp.isnan(outcomes)
    bad = impossible(made, game) & (game.timing is not None or rules.is_real(game, rounds))
    if game.timing:
        game = game._replace(timing=replace(game.timing, stale=game.timing.stale | unknown))
    real = rules.is_real(game, rounds)
    predictions, queried = made.prediction, made.queried & real
    finite = jnp.where(unknown, 0, outcomes)
    loss = jnp.where(real, jax.vmap(game.loss)(predictions, finite), 0).sum()
    regret, certified = regrets(game, predictions, finite, queried)
    # Adding the NaN, unlike multiplying by it, leaves the gradient of the certified regret finite.
    blank = jnp.where((unknown & real).any(), jnp.nan, 0).astype(game.dtype)
    labels = queried.sum(dtype=jnp.int32)
    record = Record(predictions, queried, made.query_probability, loss + blank, regret + blank, certified, labels)
    sound = jnp.all(game.loss.are_outcomes(outcomes) | (unknown & ~queried)) & ~bad.any()
    return checks.nan_unless(sound, record), jnp.where(bad.any(), bad.argmax(), -1)


class IfChances(Estimate):
    """A bound that says what it `assumes`."""

    assumes = "each outcome, given the past, is 1 with a chance within the game's chances"

    def __repr__(self) -> str:
        return f"{super().__repr__()} if {self.assumes}"


class IfBestLoss(IfChances):
    assumes = "the best expert loses at most the game's best_loss"


def regret_bound(forecaster: Forecaster, experts: Experts, *, key: Key = None, playouts: int | None = None) -> Estimate:
    """A bound on the expected regret plus label costs, over all outcomes that are fixed in advance.

    It warns if the forecaster is `Minimax` and `baselines.Hedge` has a smaller bound, as with many classes it can.

    Args:
        forecaster: one that has a bound, or this is an error.
        experts: (N, T) predictions in [0, 1], a `Game`, or one of `jaxminimax.classes`.
        key: needed if the bound is sampled.
        playouts: how many playouts estimate a sampled bound. They do not change the forecaster.

    Returns:
        An `Estimate` of one number. If it rests on a game's `chances` or `best_loss`, its `assumes` says so.

    Example:
        >>> jm.regret_bound(jm.Minimax(), [[0, 0, 0], [1, 1, 1]])
        Estimate(mean=0.75, stderr=0)
    """
    bound = _bound_for(forecaster, experts, key, playouts)
    if bound is None:
        raise ValueError(
            f"forecaster {forecaster!r} has no regret bound: use one that has, such as Minimax or LabelEfficient."
        )
    if bound.versus_hedge is not None and not checks.is_traced(bound):
        hedge, own = map(float, bound.versus_hedge)
        if hedge < own:
            smaller = f"baselines.Hedge() has the smaller bound: {hedge:.4g}, against {own:.4g} for Minimax."
            warnings.warn(f"With {rules.describe(experts)} on this table, {smaller}", stacklevel=2)
    return {None: Estimate, "chances": IfChances, "best_loss": IfBestLoss}[bound.assumes](*bound.estimate)


def high_probability_bound(
    forecaster: Forecaster, experts: Experts, *, failure: Scalar = 0.05, key: Key = None, playouts: int | None = None
) -> Estimate:
    """A regret that fresh playouts exceed with chance at most `failure`, even if the adversary sees the past.

    It is the game value plus √(Σ range² · ln(1 / failure) / 2M). Hadamard playouts are independent only in
    pairs, so they count as M = 1.

    Args:
        forecaster: `Minimax(fresh=True)` in the binary game, or a `Minimax` that samples nothing, guarded or not.
        experts: (N, T) predictions in [0, 1], or a `Game` with no delay.
        failure: a chance strictly between 0 and 1.
        key: as for `regret_bound`.
        playouts: as for `regret_bound`.

    Returns:
        An `Estimate` of one number.

    Example:
        >>> jm.high_probability_bound(jm.Minimax(), [[0, 0, 0], [1, 1, 1]])
        Estimate(mean=0.75, stderr=0)
    """
    failure = checks.as_nonnegative("failure", failure)
    if isinstance(failure, float) and not 0 < failure < 1:
        raise ValueError(f"failure is {failure:g}: give a chance strictly between 0 and 1.")
    bound = _bound_for(forecaster, experts, key, playouts)
    if bound is None or bound.deviation is None:
        raise ValueError(
            f"forecaster {forecaster!r} has no high-probability bound on this game: "
            "use Minimax(fresh=True) on a binary game with no delay, or regret_bound."
        )
    (mean, stderr), chance = bound.estimate, jnp.asarray(failure, bound.estimate.mean.dtype)
    raised = Estimate(mean + bound.deviation * jnp.sqrt(-jnp.log(chance)), stderr)
    return checks.nan_unless((chance > 0) & (chance < 1), raised)


def _bound_for(forecaster: Forecaster, experts: Experts, key: Key, playouts: int | None) -> Bound | None:
    check_forecaster(forecaster)
    key, count = checks.as_key(key), None if playouts is None else as_playout_count("playouts", playouts)
    return bound_of(*fitted(forecaster, rules.as_game(experts), key), key, count)


@jax.jit(static_argnames="playouts")
@tracing.portable
def bound_of(learner: Learner, game: Game, key: Key, playouts: int | None = None) -> Bound | None:
    """Compute a bound learner's `Bound`. Bad settings give NaN."""
    return checks.nan_unless(learner._is_sound() & rules.is_valid(game), checked_bound(learner, game, key, playouts))
