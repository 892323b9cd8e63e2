"""The value, optimal prediction and worth of the next outcome at one position of the binary game.

Each is a reduction of the best total on each playout, whether the experts are a table or a class.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh
from jaxtyping import Array, Float

from jaxminimax import _checks as checks
from jaxminimax._checks import Scalar
from jaxminimax._pytrees import Result
from jaxminimax.classes.oracle import Oracle, not_finite
from jaxminimax.game import assumptions, rules
from jaxminimax.game.rules import Experts, Game
from jaxminimax.kernels import Index, Number, PerExpert, PerRound, coins, indices
from jaxminimax.kernels.reductions import Estimate, clip_rounding, median
from jaxminimax.kernels.tracing import portable
from jaxminimax.values.playouts import (
    EXACT_BY_DEFAULT,
    POSITION_COUNT,
    Key,
    Method,
    Playouts,
    as_playouts,
    check_biased,
    for_class,
    for_position,
)
from jaxminimax.values.position import ClassPosition, Position, as_past, class_position, opening, position_after
from jaxminimax.values.totals import best_totals, class_totals

# Padding lets a sweep over T share programs. Copying a larger table would take as long as finding its value.
_PADDED_CELLS = 2**22


class ObservationValue(Result):
    """The result of `observation_value`.

    Attributes:
        median: the best prediction if the next outcome stays unseen.
        penalty: what leaving it unseen adds to the game's value.
    """

    median: Number
    penalty: Estimate


def as_temperature(temperature: Scalar | None) -> Scalar | None:
    """Check a temperature. None stands for the hard maximum."""
    checked = None if temperature is None else checks.as_nonnegative("temperature", temperature)
    return None if isinstance(checked, float) and checked == 0 else checked


def class_prediction(rise: Array, chance: Array | float, column: Array) -> tuple[Array, Array]:
    """Predict against a class 1/2 + q · rise, or the midrange where q is 0: within [0, 1], and before that clipping."""
    low, high = column.min(axis=-1), column.max(axis=-1)
    free = jnp.where(chance > 0, clip_rounding(0.5 + chance * rise, low, high), (low + high) / 2)
    return into_range(free), free


def into_range(predictions: Array) -> Array:
    """Clip predictions to [0, 1]. One that only rounding took outside keeps its gradient."""
    return jnp.where(checks.near_unit_interval(predictions), clip_rounding(predictions, 0, 1), predictions.clip(0, 1))


def _from_round(first: Array, experts: Array) -> PerRound:
    return (indices(experts.shape[1]) >= first).astype(experts.dtype)


def outcome_totals(
    experts: Array, position: Position, playouts: Playouts, *options: Any
) -> tuple[PerExpert, Float[Array, "2 playouts"]]:
    """The next round's advice, and the best expert's total on each playout if its outcome is 1, and if it is 0."""
    advice = checks.snapped(lax.dynamic_index_in_dim(experts, position.round, axis=1, keepdims=False))
    gains = advice - advice[0]
    offsets = jnp.stack([gains - position.behind, -gains - position.behind])
    return advice, best_totals(experts, offsets, _from_round(position.round + 1, experts), playouts, *options)


def class_differences(
    experts: Oracle, weights: Array, index: Index, playouts: Playouts, key: Key
) -> tuple[Array, Array]:
    """d = 1/2 + (h(+1) − h(−1)) / 2 on each playout of the rounds after `index`, and the range that holds it."""
    cases = jnp.stack([weights.at[index].set(1), weights.at[index].set(-1)])
    up, down = lax.map(lambda own: class_totals(experts, own, index + 1, playouts, key), cases)
    (column,) = experts._columns(index[None])
    return clip_rounding(0.5 + (up - down) / 2, column.min(), column.max()), jnp.ptp(column)


def differences(experts: Any, at: Any, playouts: Playouts, key: Key, *options: Any) -> tuple[Array, Array]:
    """d = (1 + Φ_0 − Φ_1) / 2 on each playout of the rounds after the next, and the range that holds it."""
    if isinstance(experts, Oracle):
        return class_differences(experts, at.weights, at.round, playouts, key)
    advice, (if_one, if_zero) = outcome_totals(experts, at, playouts, key, *options)
    low, high = advice.min(), advice.max()
    return clip_rounding(advice[0] + (if_one - if_zero) / 2, low, high), high - low


def value(experts: Any, at: Any, playouts: Playouts, key: Key, *options: Any) -> Estimate:
    """The mean of the best total, less the losses that all experts share."""
    if isinstance(experts, Oracle):
        best, shared = class_totals(experts, at.weights, at.round, playouts, key), at.charge
    else:
        (best,) = best_totals(experts, -at.behind[None], _from_round(at.round, experts), playouts, key, *options)
        shared = at.leader_loss
    if (chances := playouts.chances) is not None:
        # Biased signs have a mean, so the centre no longer cancels, and a forced round is not a fair bet.
        centres = experts._centres() if isinstance(experts, Oracle) else playouts.centres(experts)
        drift = (2 * chances - 1) * ((0.5 if centres is None else centres) - forced(chances, 0.5))
        shared -= (drift * _from_round(at.round, drift[None])).sum()
    mean, stderr = playouts.average(best)
    return Estimate(mean - shared, stderr)


def prediction(experts: Any, at: Any, playouts: Playouts, *options: Any) -> Estimate:
    """The mean of d, within [0, 1]."""
    mean, stderr = playouts.average(*differences(experts, at, playouts, *options))
    if playouts.chances is not None:
        chance = playouts.chances[at.round]
        mean, stderr = forced(chance, mean), jnp.where(chance == 0.5, stderr, 0)
    return Estimate(into_range(mean), stderr)


def forced(chances: Array, predictions: Array | float) -> Array:
    """Predict the likelier outcome where the hardest chance is not 1/2, and keep the predictions elsewhere."""
    return jnp.where(chances == 0.5, predictions, (chances > 0.5).astype(chances.dtype))


def observation(experts: Any, at: Any, playouts: Playouts, *options: Any) -> ObservationValue:
    """The median of d within [0, 1], and the mean distance to it."""
    samples, spread = differences(experts, at, playouts, *options)
    middle = checks.nan_unless(~jnp.isnan(samples).any(), median(into_range(samples)))
    return ObservationValue(middle, playouts.average(jnp.abs(samples - middle), spread))


def evaluate(
    quantity: Callable[..., Any],
    experts: Experts,
    history: Any = None,
    key: Any = None,
    playouts: Any = None,
    temperature: Scalar | None = None,
    mesh: Mesh | None = None,
) -> Any:
    """Check the arguments of `game_value` and its like in the binary game, and compute one of the three quantities."""
    members, key, playouts = rules.as_class(experts), checks.as_key(key), as_playouts(playouts)
    game = experts if isinstance(experts, Game) and experts.chances is not None else None
    if game is not None:
        check_biased(playouts)
    if members is not None:
        for name, option in (("temperature", temperature), ("mesh", mesh)):
            if option is not None:
                raise ValueError(f"{name} needs a table, and experts is a {type(members).__name__}: leave it out.")
        at, left = _as_position(quantity, members, members.rounds, history)
        answer = _answer(quantity, members, at, for_class(members, playouts, left, key), key, None, None, game)
        first = jax.tree.leaves(answer)[0]
        if not members._built_in and not checks.is_traced(first) and not np.isfinite(first):
            raise not_finite(members)
        return answer
    given = checks.table_shape(experts.table if isinstance(experts, Game) else experts)
    if not isinstance(given, jax.Array):
        checks.check_table_values(given)
    table, rounds = checks.as_float(given), given.shape[1]
    at, left = _as_position(quantity, table, rounds, history)
    if history is None and playouts is None and rounds > EXACT_BY_DEFAULT:
        playouts = POSITION_COUNT  # which spares compiling the exact ones for the last rounds
    method = for_position(playouts, given.shape, left, key, fair=game is None)
    if history is None and game is None and getattr(method, "sampled", False) and table.size <= _PADDED_CELLS:
        table = table if checks.is_traced(table, key) else rules.lengthened(table, rules.padded_length(rounds), 1)
    answer = _answer(quantity, table, at, method, key, as_temperature(temperature), mesh, game)
    # The sums turn bad values into NaN, so a table on the device needs a look only then.
    first = jax.tree.leaves(answer)[0]
    if isinstance(given, jax.Array) and (checks.is_traced(first) or np.isnan(first)):
        checks.check_table_values(given)
    return answer


binary_value = functools.partial(evaluate, value)


def _as_position(quantity: Callable[..., Any], experts: Any, rounds: int, history: Any) -> tuple[Any, int | None]:
    """The position after a history, and how many rounds are left, unless that is traced."""
    at: Any = history
    if isinstance(experts, Oracle):
        if not isinstance(history, Position | ClassPosition):
            at = class_position(experts, () if history is None else history, None, None, "history")
        elif isinstance(history, Position) or history.weights.shape != (rounds,):
            raise ValueError("history is not one position against this class: pass what position(experts, …) returns.")
        played = at.round
    elif history is None:
        at, played = opening(len(experts), experts.dtype), 0
    elif not isinstance(history, Position):
        past = as_past(experts, history, None, None, partial=True, name="history")
        at, played = position_after(experts, past), past.rounds
    elif history.behind.shape == experts.shape[:1]:
        played = history.round
    else:
        raise ValueError(
            f"history holds losses of shape {history.behind.shape} but experts has {len(experts)} rows: "
            "pass one position of this table, and map over several with jax.vmap."
        )
    if checks.is_traced(played):
        return at, None
    if not 0 <= int(played) <= rounds - (quantity is not value):
        raise ValueError(f"history has {played} rounds, so the game of {rounds} is over: pass a shorter history.")
    return at, rounds - int(played)


@jax.jit(static_argnames=("quantity", "mesh"))
@portable
def _answer(
    quantity: Callable[..., Any],
    experts: Any,
    at: Any,
    method: Method,
    key: Key,
    temperature: Any,
    mesh: Mesh | None,
    game: Game | None,
) -> Any:
    key = None if key is None else coins.stream(key, "playouts")
    if isinstance(experts, Oracle):
        left, valid = experts.rounds - at.round, ~jnp.isnan(at.charge) & experts._is_sound()
    else:
        at = jax.tree.map(lambda leaf: leaf.astype(experts.dtype if leaf.dtype.kind == "f" else jnp.int32), at)
        left, valid = experts.shape[1] - at.round, ~jnp.isnan(at.losses).any()
    valid &= (at.round >= 0) & (left >= int(quantity is not value))
    valid &= method._is_sound() & (temperature is None or temperature >= 0)
    chances = None if game is None else assumptions.hardest_chances(game)
    answer = method.run(lambda own: quantity(experts, at, own.biased(chances, key), key, temperature, mesh), left)
    return checks.nan_unless(valid & (game is None or rules.is_valid(game)), answer)
