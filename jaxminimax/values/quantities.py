"""The quantities of one position: its value, the optimal prediction, and what the next outcome is worth."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh
from jaxtyping import Array, Float, PRNGKeyArray

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput, Scalar
from jaxminimax._pytrees import Result
from jaxminimax.game import padding
from jaxminimax.game.rules import as_class, binary_table
from jaxminimax.kernels import coins
from jaxminimax.kernels.estimates import Estimate, clip_rounding
from jaxminimax.kernels.medians import median
from jaxminimax.kernels.tracing import portable
from jaxminimax.values import methods
from jaxminimax.values.methods import Method, PlayoutsInput
from jaxminimax.values.playouts import Playouts, is_sound
from jaxminimax.values.position import Position, as_past, opening, position_after
from jaxminimax.values.totals import best_totals

Answer = TypeVar("Answer")

# Padding lets a sweep over T share programs. Copying a larger table would take as long as finding its value.
_PADDED_CELLS = 2**22


class ObservationValue(Result):
    """What `observation_value` returns.

    Attributes:
        median: the best prediction if the next outcome stays unseen.
        penalty: what leaving it unseen adds to the game's value.
    """

    median: Float[Array, ""]
    penalty: Estimate


def binary_value(
    experts: ArrayInput,
    history: ArrayInput | Position = None,
    *,
    key: PRNGKeyArray | None = None,
    playouts: PlayoutsInput = None,
    temperature: Scalar | None = None,
    mesh: Mesh | None = None,
) -> Estimate:
    """`game_value` for a bare table."""
    return _evaluate(_value, experts, history, key, playouts, temperature, mesh)


def binary_prediction(
    experts: ArrayInput,
    history: ArrayInput | Position = None,
    *,
    key: PRNGKeyArray | None = None,
    playouts: PlayoutsInput = None,
    temperature: Scalar | None = None,
    mesh: Mesh | None = None,
) -> Estimate:
    """`optimal_prediction` for a bare table."""
    return _evaluate(_prediction, experts, history, key, playouts, temperature, mesh)


def observation_value(
    experts: ArrayInput,
    history: ArrayInput | Position = None,
    *,
    key: PRNGKeyArray | None = None,
    playouts: PlayoutsInput = None,
    temperature: Scalar | None = None,
    mesh: Mesh | None = None,
) -> ObservationValue:
    """What seeing the next outcome is worth, if all later ones are seen.

    Args:
        experts: (N, T) predictions in [0, 1], or one of `jaxminimax.classes`.
        history: (t,) the outcomes so far, or a `Position`.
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
    if (members := as_class(experts)) is not None:
        from jaxminimax.values import class_positions

        return class_positions.evaluate(
            class_positions.observation, members, history, key, playouts, temperature=temperature, mesh=mesh
        )
    return _evaluate(
        _observation, binary_table(experts, "observation_value"), history, key, playouts, temperature, mesh
    )


def as_temperature(temperature: Scalar | None) -> Scalar | None:
    """Check a temperature. None stands for the hard maximum."""
    checked = None if temperature is None else checks.as_nonnegative("temperature", temperature)
    return None if isinstance(checked, float) and checked == 0 else checked


def _as_position(table: Array, history: Any) -> tuple[Position, int | None]:
    """The position after a history, and its round unless that is traced."""
    if history is None:
        return opening(len(table), table.dtype), 0
    if not isinstance(history, Position):
        past = as_past(table, history, None, None, partial=True, name="history")
        return position_after(table, past), int(past.rounds)
    if history.behind.shape != table.shape[:1]:
        raise ValueError(
            f"history holds losses of shape {history.behind.shape} but experts has {len(table)} rows: "
            "pass one position of this table, and map over several with jax.vmap."
        )
    return history, None if checks.is_traced(history.round) else int(history.round)


def _evaluate(
    quantity: Callable[..., Answer], experts: Any, history: Any, key: Any, playouts: Any, temperature: Any, mesh: Any
) -> Answer:
    given = checks.table_shape(experts)
    if not isinstance(given, jax.Array):
        checks.check_table_values(given)
    table, key, rounds = checks.as_float(given), checks.as_key(key), given.shape[1]
    position, played = _as_position(table, history)
    if played is not None and not 0 <= played <= _last_round(quantity, rounds):
        raise ValueError(f"history has {played} rounds, so the game of {rounds} is over: pass a shorter history.")
    if history is None and playouts is None and rounds > methods.EXACT_BY_DEFAULT:
        playouts = methods.DEFAULT_COUNT  # which spares compiling the exact ones for the last rounds
    method = methods.for_position(playouts, given.shape, None if played is None else rounds - played, key)
    if history is None and getattr(method, "sampled", False) and table.size <= _PADDED_CELLS:
        table = table if checks.is_traced(table, key) else padding.lengthened(table, padding.padded_length(rounds), 1)
    answer = _answer(quantity, table, position, method, key, as_temperature(temperature), mesh)
    # The sums turn bad values into NaN, so a table on the device needs a look only then.
    first = jax.tree.leaves(answer)[0]
    if isinstance(given, jax.Array) and (checks.is_traced(first) or np.isnan(first)):
        checks.check_table_values(given)
    return answer


def _last_round(quantity: Callable[..., Any], rounds: int) -> int:
    return rounds if quantity is _value else rounds - 1


@functools.partial(jax.jit, static_argnames=("quantity", "mesh"))
@portable
def _answer(
    quantity: Callable[..., Answer],
    experts: Array,
    position: Position,
    method: Method,
    key: Any,
    temperature: Any,
    mesh: Mesh | None,
) -> Answer:
    key = None if key is None else coins.stream(key, "playouts")
    position = jax.tree.map(lambda leaf: leaf.astype(experts.dtype if leaf.dtype.kind == "f" else jnp.int32), position)
    valid = (position.round >= 0) & (position.round <= _last_round(quantity, experts.shape[1]))
    valid &= ~jnp.isnan(position.losses).any() & is_sound(method) & (temperature is None or temperature >= 0)
    answer = by_method(
        lambda playouts: quantity(experts, position, playouts, key, temperature, mesh), method, experts, position
    )
    return checks.nan_unless(valid, answer)


def by_method(compute: Callable[[Playouts], Answer], method: Method, experts: Array, position: Position) -> Answer:
    """Run `compute` on the playouts that `method` comes to at a position whose round may be traced."""
    return method.run(compute, experts, experts.shape[1] - position.round)


def _from_round(first: Array, experts: Array) -> Float[Array, " rounds"]:
    return (jnp.arange(experts.shape[1], dtype=jnp.int32) >= first).astype(experts.dtype)


def outcome_totals(
    experts: Array, position: Position, playouts: Playouts, *options: Any
) -> tuple[Float[Array, " experts"], Float[Array, "2 playouts"]]:
    """The next round's advice, and the best expert's total on each playout if its outcome is 1, and if it is 0."""
    advice = checks.snapped(lax.dynamic_index_in_dim(experts, position.round, axis=1, keepdims=False))
    gains = advice - advice[0]
    offsets = jnp.stack([gains - position.behind, -gains - position.behind])
    return advice, best_totals(experts, offsets, _from_round(position.round + 1, experts), playouts, *options)


def differences(experts: Array, position: Position, playouts: Playouts, *options: Any) -> tuple[Array, Array]:
    """d = (1 + Φ_0 − Φ_1) / 2 on each playout of the rounds after the next, and the range that holds it."""
    advice, (if_one, if_zero) = outcome_totals(experts, position, playouts, *options)
    low, high = advice.min(), advice.max()
    return clip_rounding(advice[0] + (if_one - if_zero) / 2, low, high), high - low


def _value(experts: Array, position: Position, playouts: Playouts, *options: Any) -> Estimate:
    (best,) = best_totals(experts, -position.behind[None], _from_round(position.round, experts), playouts, *options)
    mean, stderr = playouts.average(best)
    return Estimate(mean - position.leader_loss, stderr)


def _prediction(experts: Array, position: Position, playouts: Playouts, *options: Any) -> Estimate:
    samples, spread = differences(experts, position, playouts, *options)
    return playouts.average(samples, spread)


def _observation(experts: Array, position: Position, playouts: Playouts, *options: Any) -> ObservationValue:
    samples, spread = differences(experts, position, playouts, *options)
    middle = median(samples)
    return ObservationValue(middle, playouts.average(jnp.abs(samples - middle), spread))
