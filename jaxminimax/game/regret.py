"""The regret of a sequence of predictions, summed from per-round differences, for any loss."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput
from jaxminimax.classes.oracle import check_hidden, class_regrets
from jaxminimax.game import rules
from jaxminimax.game.rules import Experts, Game
from jaxminimax.kernels import Flag, Number, PerExpert, PerRound, Scanned, tracing
from jaxminimax.kernels.blocks import add_exactly
from jaxminimax.kernels.reductions import hard_maximum

Predictions = Float[Array, "rounds *classes"]


def as_outcomes(game: Game, outcomes: ArrayInput, name: str = "outcomes") -> PerRound:
    """Check an outcome for each round, and put them on the device. NaN is an unknown one, as is a class of −1."""
    values = checks.per_round(name, outcomes, game.shape)
    if game.loss.has_classes:
        xp = checks.library(values)
        values = xp.asarray(values).astype(game.dtype)
        values = xp.where(values == -1, np.nan, values)
    check_outcomes(game, name, values)
    if not (game.loss.outcome_count or checks.is_traced(values, game.experts)):
        game.loss.check_precision(game.experts, values)
    return checks.as_float(values, game.dtype)


def check_outcomes(game: Game, name: str, values: Any) -> None:
    """Reject concrete outcomes that are neither possible nor NaN."""
    if checks.is_traced(values):
        return
    if game.loss.outcome_count == 2:
        checks.check_binary(name, values, allow_nan=True)
    else:
        host = checks.in_working_precision(values)
        bad = ~game.loss.are_outcomes(host) & ~np.isnan(host)
        checks.reject_first(name, np.asarray(values), bad, game.loss.outcome_hint)


def as_predictions(game: Game, name: str, predictions: ArrayInput) -> Predictions:
    values, loss = checks.numeric(name, predictions), game.loss
    if not loss.shape:
        checks.per_round(name, values, game.shape)
    elif values.shape != (game.rounds, *loss.shape):
        raise ValueError(f"{name} has shape {values.shape}: give {(game.rounds, *loss.shape)}, a row for each round.")
    if loss.outcome_count:
        checks.check_unit_interval(name, values)
        values = checks.snapped(values)
    if not checks.is_traced(values):
        host = np.asarray(values)
        if loss.has_classes:
            sums = host.sum(axis=1)
            checks.reject_first(f"the sum of {name}", sums, np.abs(sums - 1) > 1e-3, "give chances that sum to 1")
        checks.reject_first(name, host, ~np.isfinite(host), "give a finite number")
    return checks.as_float(values, game.dtype)


def add_terms(sums: tuple[Array, Array], terms: Array) -> tuple[Array, Array]:
    """Add terms, which may be infinite, to a sum that is kept as its rounded value and its residue."""
    rounded, residue = add_exactly(*sums, terms)
    return rounded, jnp.where(jnp.isfinite(rounded), residue, 0)


def total(game: Game, terms: Callable[..., Any], *per_round: Array) -> Array:
    """The sum over the game of `terms(column, *entries)`, without drift. Terms may be infinite, or a tuple."""
    rules.need_table(game)

    def block_sum(rounds: Array) -> Array:
        block = rules.map_block(terms, game, rounds, per_round)
        real = rules.is_real(game, rounds)
        sums = jax.tree.map(lambda each: jax.vmap(jnp.where, (0, 0, None))(real, each, 0).sum(axis=0), block)
        return jnp.asarray(sums)

    def step(sums: tuple[Array, Array], rounds: Array) -> Scanned:
        return add_terms(sums, block_sum(rounds)), None

    zeros = jnp.zeros_like(jax.eval_shape(block_sum, jnp.zeros(1, jnp.int32)))
    return jnp.add(*rules.scan_rounds(step, (zeros, zeros), game)[0])


def _terms(game: Game, column: Array, prediction: Array, outcome: Array, seen: Array) -> tuple[PerExpert, PerExpert]:
    """A round's regret to each expert: the true one, and the worst case if the outcome was not seen."""
    true = game.loss.regrets(prediction, column, outcome)
    return true, jnp.where(seen, true, game.loss.worst_regrets(prediction, column))


@jax.jit
@tracing.portable
def regrets(game: Game, predictions: Predictions, outcomes: PerRound, observed: Array) -> Float[Array, " 2"]:
    """The regret on these outcomes, and its worst case over those not observed. Every outcome must be finite."""
    if game.is_class:
        return class_regrets(game.experts, predictions, outcomes, observed)
    return hard_maximum(total(game, functools.partial(_terms, game), predictions, outcomes, observed), 1)


def running_regret(game: Game, predictions: Predictions, outcomes: PerRound, observed: ArrayInput) -> np.ndarray:
    """The regret after each round against the best expert so far, with those not observed at their worst."""
    rules.need_table(game)
    long = rules.padded(game)
    per_round = (rules.lengthened(each, long.rounds) for each in (predictions, np.nan_to_num(outcomes), observed))
    return np.asarray(regret_so_far(long, *per_round))[: game.rounds]


@jax.jit
def regret_so_far(game: Game, *per_round: Array) -> PerRound:
    """Compute `running_regret` on the device, from the predictions, finite outcomes and flags."""

    def step(sums: tuple[Array, Array], rounds: Array) -> Scanned:
        running = jnp.cumsum(rules.map_block(functools.partial(_terms, game), game, rounds, per_round)[1], axis=0)
        return add_terms(sums, running[-1]), (jnp.add(*sums)[None] + running).max(axis=1)

    zeros = jnp.zeros(game.count, game.dtype)
    return rules.scan_rounds(step, (zeros, zeros), game)[1]


@jax.jit
@tracing.portable
def overshoot(game: Game, predictions: Predictions, outcomes: PerRound) -> Number:
    """The most that outcomes outside the loss's range add to the regret, and so to any bound on it."""

    def terms(column: Array, prediction: Array, outcome: Array) -> Array:
        true, clipped = (game.loss.regrets(prediction, column, y) for y in (outcome, game.loss.within(outcome)))
        return jnp.where(jnp.abs(outcome - game.loss.within(outcome)) > 0, true - clipped, 0)

    return jnp.maximum(total(game, terms, predictions, outcomes).max(), 0)


def certified_regret(experts: Experts, predictions: ArrayInput, outcomes: ArrayInput, observed: ArrayInput) -> Number:
    """The regret of any predictions, in the exact worst case over the outcomes that were never seen.

    Under a loss with a range, those are taken to lie in it.

    Args:
        experts: (N, T) predictions in [0, 1], a `Game`, or a class. With hidden rounds a class must be
            `Switching`, or predict only 0 and 1.
        predictions: (T,) the player's predictions, or (T, K) for chances of classes.
        outcomes: (T,) outcomes. Hidden ones are ignored and may be NaN.
        observed: (T,) flags.

    Returns:
        One number.

    Example:
        >>> float(jm.certified_regret([[0, 0], [1, 1]], [0.5, 0.75], [1, np.nan], [True, False]))
        0.75
    """
    game = rules.as_game(experts)
    forecasts = as_predictions(game, "predictions", predictions)
    seen, observed, valid = as_seen(game, outcomes, observed)
    if game.is_class:
        valid &= check_hidden(game.experts, observed, scored=True)
    valid &= game.loss.are_predictions(forecasts).all() & rules.is_valid(game)
    return checks.nan_unless(valid, regrets(game, forecasts, seen, observed)[1])


def as_seen(game: Game, outcomes: ArrayInput, observed: ArrayInput) -> tuple[PerRound, Array, Flag]:
    """The outcomes with 0 for each hidden one, whatever it was; the flags; and whether traced values pass."""
    values = checks.per_round("outcomes", outcomes, game.shape)
    flags = np.ones(game.rounds) if observed is None else checks.per_round("observed", observed, game.shape)
    checks.check_binary("observed", flags)
    xp = checks.library(values, flags)
    flags, values = xp.asarray(flags).astype(np.float32), xp.asarray(values)
    seen = as_outcomes(game, xp.where(flags != 0, values, xp.zeros_like(values)))
    if xp is np and not checks.is_traced(seen):
        hint = f"{game.loss.outcome_hint}, or mark its round as not observed"
        checks.reject_first("outcomes", np.asarray(seen), np.isnan(seen), hint)
    return seen, flags != 0, (checks.is_binary(flags) & game.loss.are_outcomes(seen)).all()
