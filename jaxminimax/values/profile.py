"""The quantities of every round of a game, in one pass."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput, Scalar
from jaxminimax._pytrees import Result
from jaxminimax.kernels import PerRound, Scanned, Table, coins, indices, sweeps
from jaxminimax.kernels.blocks import map_wide, rows_of, sums_before, take
from jaxminimax.kernels.reductions import median, median_stderr
from jaxminimax.kernels.sweeps import Lead
from jaxminimax.kernels.tracing import portable
from jaxminimax.values.playouts import EXACT_BY_DEFAULT, Key, Playouts, PlayoutsInput, exact_over, for_game
from jaxminimax.values.position import Past, absolute_loss, as_past, charges, position_after
from jaxminimax.values.quantities import as_temperature, outcome_totals
from jaxminimax.values.totals import opening_totals, shared_signs

DEFAULT_COUNT = 1024


class ProfileErrors(Result):
    """The standard errors of a profile's four (T,) arrays.

    Example:
        >>> jm.profile([[0, 0], [1, 1]], [1, 1]).stderr.value.tolist()
        [0.0, 0.0]
    """

    value: PerRound
    prediction: PerRound
    median: PerRound
    penalty: PerRound


class Profile(Result):
    """The result of `profile`. Entry t of each (T,) array describes the position before round t.

    Attributes:
        value: as `game_value` gives.
        prediction: as `optimal_prediction` gives.
        median: as `observation_value` gives.
        penalty: as `observation_value` gives.
        stderr: the standard errors of those four.

    Example:
        >>> jm.profile([[0, 0], [1, 1]], [1, 1]).penalty.tolist()
        [0.5, 0.0]
    """

    value: PerRound
    prediction: PerRound
    median: PerRound
    penalty: PerRound
    stderr: ProfileErrors


def profile(
    experts: ArrayInput,
    outcomes: ArrayInput,
    *,
    observed: ArrayInput = None,
    predictions: ArrayInput = None,
    key: PRNGKeyArray | None = None,
    playouts: PlayoutsInput = None,
    temperature: Scalar | None = None,
) -> Profile:
    """The value, prediction, median and penalty before each round, in O(MNT).

    All rounds share one set of playouts, so the errors of nearby rounds are correlated.

    Args:
        experts: (N, T) predictions in [0, 1].
        outcomes: (T,) outcomes of 0 or 1. Hidden ones are ignored and may be NaN.
        observed: (T,) flags, by default all true.
        predictions: (T,) the player's predictions, which only hidden rounds need.
        key: a random key, needed when it samples.
        playouts: as for `game_value`. The default is exact on the last 12 rounds.
        temperature: as for `game_value`.

    Returns:
        A `Profile` of (T,) arrays: `value`, `prediction`, `median` and `penalty`, and the same four under `stderr`.

    Example:
        >>> jm.profile([[0, 0, 0], [1, 1, 1]], [1, 1, 0]).prediction.tolist()
        [0.5, 0.75, 1.0]
    """
    table, key = checks.as_experts(experts), checks.as_key(key)
    past = as_past(table, outcomes, observed, predictions, partial=False)
    method = for_game(playouts, table.shape[1], key, DEFAULT_COUNT)
    options = {"all_observed": observed is None, "exact_tail": playouts is None}
    return _profile(table, past, method, key, as_temperature(temperature), **options)


@jax.jit(static_argnames=("all_observed", "exact_tail"))
@portable
def _profile(
    experts: Table, past: Past, playouts: Playouts, key: Key, temperature: Any, all_observed: bool, exact_tail: bool
) -> Profile:
    if playouts.exact:
        found = _enumerated(experts, past, experts.shape[1], temperature)
    else:
        key = None if key is None else coins.stream(key, "playouts")
        found = _sampled(experts, past, playouts, key, temperature, all_observed)
        if exact_tail:
            tail = _enumerated(experts, past, EXACT_BY_DEFAULT, temperature)
            found = jax.tree.map(lambda whole, end: whole.at[-len(end) :].set(end), found, tail)
    valid = past.valid & checks.in_unit_interval(experts) & playouts._is_sound()
    return checks.nan_unless(valid & (temperature is None or temperature >= 0), found)


def _summarise(playouts: Playouts, values: Array, shift: Array, differences: Array, advice: Array) -> Profile:
    """The profile of rounds with this advice, from each playout's best total less `shift`, and its d."""
    spread, middle = advice.max(axis=-1) - advice.min(axis=-1), median(differences)
    value, prediction = playouts.average(values), playouts.average(differences, spread)
    penalty = playouts.average(jnp.abs(differences - middle[..., None]), spread)
    median_error = jnp.zeros_like(middle) if playouts.exact else median_stderr(differences, middle, spread)
    errors = ProfileErrors(value.stderr, prediction.stderr, median_error, penalty.stderr)
    return Profile(value.mean + shift, prediction.mean, middle, penalty.mean, errors)


def _enumerated(experts: Array, past: Past, width: int, temperature: Scalar | None) -> Profile:
    """The exact profile of the last `width` rounds."""
    playouts, first = exact_over(width), experts.shape[1] - width
    history = (past.outcomes, past.observed, past.predictions)
    start = position_after(experts, Past(jnp.int32(first), *history, past.valid))
    tail = experts[:, first:]
    losses = sums_before(charges(tail, *(values[None, first:] for values in history)).T)

    @jax.checkpoint
    def before_round(now: tuple[Array, Array]) -> Profile:
        position = dataclasses.replace(start, round=now[0], behind=start.behind + now[1])
        advice, (if_one, if_zero) = outcome_totals(tail, position, playouts, None, temperature)
        differences = sweeps.differences(advice, advice[0], if_one, if_zero)
        return _summarise(playouts, (if_one + if_zero) / 2, -start.leader_loss, differences, advice)

    return map_wide(before_round, (indices(width), losses), len(experts) * playouts.count)


def _sampled(
    experts: Array, past: Past, playouts: Playouts, key: Key, temperature: Scalar | None, all_observed: bool
) -> Profile:
    def step(carry: tuple[Array, Lead], rounds: Array) -> Scanned:
        (totals, lead), advice = carry, rows_of(experts, rounds)
        outcomes, observed, predictions = (take(v, rounds) for v in (past.outcomes, past.observed, past.predictions))
        centre, signs = playouts.centres(take(experts, rounds)), shared_signs(playouts, key, rounds, experts.dtype)
        # Less the centre's own loss, which all experts share, an observed round adds s · gain to the position.
        shared, moves = absolute_loss(centre, outcomes), 2 * outcomes - 1
        if not all_observed:
            moves = shared[:, None] - charges(advice, outcomes[:, None], observed[:, None], predictions[:, None])
        gains = advice - centre[:, None]
        (totals, after), if_one, if_zero = sweeps.sweep_block(totals, lead, gains, signs, moves, None, temperature)
        values, differences = jnp.where(signs > 0, if_one, if_zero), sweeps.differences(advice, centre, if_one, if_zero)
        found = _summarise(playouts, values, lead.level - sums_before(shared), differences, advice)
        return (totals, after._replace(level=after.level - shared.sum())), found

    opening = Lead.of(jnp.zeros(len(experts), experts.dtype))
    return sweeps.scan_sweep(step, opening_totals(experts, playouts, key), opening, experts.shape[1])[1]
