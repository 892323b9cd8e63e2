"""The value, the optimal prediction and the worth of an outcome in any game, where they are known."""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, PRNGKeyArray

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput, Scalar
from jaxminimax.game import assumptions, rules
from jaxminimax.game.regret import check_outcomes, total
from jaxminimax.game.rules import Experts, Game
from jaxminimax.kernels import indices
from jaxminimax.kernels.reductions import Estimate, certain
from jaxminimax.losses.categorical import ZeroOne
from jaxminimax.values import bounds, quantities
from jaxminimax.values.playouts import PlayoutsInput, as_playouts
from jaxminimax.values.position import Position
from jaxminimax.values.quantities import ObservationValue


def game_value(
    experts: Experts,
    history: ArrayInput | Position = None,
    *,
    key: PRNGKeyArray | None = None,
    playouts: PlayoutsInput = None,
    temperature: Scalar | None = None,
    mesh: Mesh | None = None,
) -> Estimate:
    """The worst-case regret of the best forecaster, less what it has lost on the observed rounds of `history`.

    For the binary game this is the experts' Rademacher complexity. Other games have a known value if they are short,
    under absolute, pinball and log loss, and under 0-1 loss with at most two labels a round. For the rest, for a
    delay, and for a long game with `best_loss`, use `value_bounds`.

    Args:
        experts: (N, T) predictions in [0, 1], a `Game`, or one of `jaxminimax.classes`.
        history: (t,) the outcomes so far, or in the binary game a `Position`. Other losses take one only if short.
        key: needed whenever playouts are sampled.
        playouts: None, a count, `Exact()`, `Hadamard(count)`, `Independent(count)` or `Given(sigma)`. None is exact
            with at most 12 rounds left, and otherwise 4,096 playouts.
        temperature: softens the maximum over experts, which raises the value by at most temperature · ln N.
        mesh: devices to spread the playouts over. The result is the same, to rounding.

    Returns:
        An `Estimate` of one number.

    Example:
        >>> jm.game_value([[0, 0, 0], [1, 1, 1]])
        Estimate(mean=0.75, stderr=0)
    """
    options = (key, playouts, temperature, mesh)
    if _is_binary(experts):
        return quantities.binary_value(experts, history, *options)
    playouts = as_playouts(playouts)
    if history is None and isinstance(experts.loss, ZeroOne) and not experts.is_late and not bounds.is_short(experts):
        table = bounds.two_labels(experts)
        if not _is_refuted(table, experts):
            return quantities.binary_value(table, None, *options)
    _check_options(experts, temperature, mesh)
    if not bounds.is_known(experts, playouts):
        raise ValueError(
            f"the value of this game, with {rules.describe(experts)} and {experts.rounds} rounds, is not known: "
            "call value_bounds(game, key=key) for a bound on each side."
        )
    if history is None:
        return bounds.value_bounds(experts, key=key, playouts=playouts).upper
    return _solved(experts, history, playouts, experts.rounds)[0]


def optimal_prediction(
    experts: Experts,
    history: ArrayInput | Position = None,
    *,
    key: PRNGKeyArray | None = None,
    playouts: PlayoutsInput = None,
    temperature: Scalar | None = None,
    mesh: Mesh | None = None,
) -> Estimate:
    """The prediction for the next round that leaves the adversary indifferent.

    Args:
        experts: (N, T) predictions in [0, 1], a class, or a `Game` that is binary or short.
        history: as for `game_value`.
        key: needed whenever playouts are sampled.
        playouts: as for `game_value`.
        temperature: softens the maximum over experts.
        mesh: devices to spread the playouts over.

    Returns:
        An `Estimate` of one number, or of (K,) chances of classes.

    Example:
        >>> jm.optimal_prediction([[0, 0, 0], [1, 1, 1]], [1])
        Estimate(mean=0.75, stderr=0)
    """
    if _is_binary(experts):
        return quantities.evaluate(quantities.prediction, experts, history, key, playouts, temperature, mesh)
    _check_options(experts, temperature, mesh)
    return _solved(experts, () if history is None else history, as_playouts(playouts), experts.rounds - 1)[1]


def observation_value(
    experts: Experts,
    history: ArrayInput | Position = None,
    *,
    key: PRNGKeyArray | None = None,
    playouts: PlayoutsInput = None,
    temperature: Scalar | None = None,
    mesh: Mesh | None = None,
) -> ObservationValue:
    """The worth of seeing the next outcome, if all later ones are seen.

    Args:
        experts: (N, T) predictions in [0, 1], or one of `jaxminimax.classes`.
        history: as for `game_value`.
        key: needed whenever playouts are sampled.
        playouts: as for `game_value`.
        temperature: softens the maximum over experts.
        mesh: devices to spread the playouts over.

    Returns:
        The `median` to predict if it stays unseen, and the `penalty` for that, an `Estimate`.

    Example:
        >>> jm.observation_value([[0, 0], [1, 1]])
        ObservationValue(median=0.5, penalty=Estimate(mean=0.5, stderr=0))
    """
    assumptions.check_worst_case(experts, "observation_value")
    if not _is_binary(experts):
        rules.binary_table(experts, "observation_value")  # raises
    return quantities.evaluate(quantities.observation, experts, history, key, playouts, temperature, mesh)


def _is_binary(experts: Experts) -> bool:
    return not isinstance(experts, Game) or (experts.is_binary and not (experts.is_late or bounds.is_capped(experts)))


def _is_refuted(table: Array, game: Game) -> bool:
    """Whether some round has more than two labels. Under `jit` only two classes are trusted, and a gap gives NaN."""
    return game.loss.outcome_count != 2 if checks.is_traced(table) else bool(np.isnan(table).any())


def _check_options(game: Game, temperature: Scalar | None, mesh: Mesh | None) -> None:
    for name, given in (("temperature", quantities.as_temperature(temperature)), ("mesh", mesh)):
        if given is not None:
            raise ValueError(f"{name} suits only the binary game, not one with {rules.describe(game)}: leave it out.")


def _solved(game: Game, history: Any, playouts: PlayoutsInput, most: int) -> list[Estimate]:
    """The value and the optimal prediction of a short game after a history of at `most` so many rounds."""
    if game.is_late or not game.loss.tight or isinstance(history, Position) or not bounds.is_solved(game, playouts):
        raise ValueError(
            f"a game with {rules.describe(game)} has a known value and prediction in mid-game only if it is short, "
            "has no delay and is given its outcomes so far: use play(Minimax(), …) and value_bounds."
        )
    seen = checks.per_round("history", history, game.experts.shape, partial=True)
    if len(seen) > most:
        raise ValueError(f"history has {len(seen)} rounds, so the game is over: pass a shorter history.")
    check_outcomes(game, "history", seen)
    if not checks.is_traced(seen):
        checks.reject_first("history", np.asarray(seen), np.isnan(seen), game.loss.outcome_hint)
    xp = checks.library(seen)
    outcomes = xp.pad(xp.asarray(seen).astype(game.dtype), (0, game.rounds - len(seen)))
    value, prediction = _after(game, outcomes, len(seen))
    if bounds.is_capped(game) and not checks.is_traced(value) and np.isneginf(value):
        warnings.warn("history has broken the game's best_loss, so its value promises nothing.", stacklevel=3)
    return [certain(value), certain(prediction)]


@jax.jit
def _after(game: Game, outcomes: Array, played: Array) -> tuple[Array, Array]:
    def losses(column: Array, outcome: Array, counts: Array) -> Array:
        return jnp.where(counts, game.loss.of_experts(column, outcome), 0)

    behind = total(game, losses, outcomes, indices(game.rounds) < played)
    valid = rules.is_valid(game) & game.loss.are_outcomes(outcomes).all()
    return checks.nan_unless(valid, bounds.solve(game, behind, played))
