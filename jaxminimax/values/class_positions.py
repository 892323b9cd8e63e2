"""A position against a class is a vector of weights: its value, the optimal prediction, and what a label is worth."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jaxminimax import _checks as checks
from jaxminimax._pytrees import Result
from jaxminimax.classes.oracle import Draws, Index, Oracle, Rounds, is_built_in, not_finite
from jaxminimax.classes.scores import check_hidden
from jaxminimax.kernels import coins
from jaxminimax.kernels.blocks import matmul, scan_game
from jaxminimax.kernels.estimates import Estimate, clip_rounding
from jaxminimax.kernels.medians import median
from jaxminimax.kernels.tracing import portable
from jaxminimax.values import methods
from jaxminimax.values.methods import EXACT_BY_DEFAULT, ExactWhenShort, Method, PlayoutsInput
from jaxminimax.values.playouts import Independent, Key, Playouts, is_sound
from jaxminimax.values.position import Position, as_past
from jaxminimax.values.quantities import ObservationValue


class Weights(Result):
    """The position before round `round`. A member f has been charged `charge` − Σ weights · (f − 1/2)."""

    round: Int[Array, ""]
    weights: Float[Array, " rounds"]
    charge: Float[Array, ""]


def position(experts: Oracle, outcomes: Any, observed: Any, predictions: Any, name: str = "outcomes") -> Weights:
    """The position after `len(outcomes)` rounds."""
    shape = np.broadcast_to(np.zeros((), experts._dtype), (0, experts.rounds))
    past = as_past(shape, outcomes, observed, predictions, partial=True, name=name)
    xp: Any = jnp if checks.is_traced(past) else np
    played = xp.arange(experts.rounds, dtype=np.int32) < past.rounds
    valid = past.valid if observed is None else past.valid & check_hidden(experts, past.observed | ~played)
    # |f − y| = 1/2 − s · (f − 1/2), and for f of 0 or 1, −|f − p| = −1/2 − (1 − 2p) · (f − 1/2).
    weights = xp.where(played, xp.where(past.observed, 2 * past.outcomes - 1, 1 - 2 * past.predictions), 0)
    charge = xp.asarray(past.observed.sum(), shape.dtype) - int(past.rounds) / 2
    return Weights(past.rounds, *checks.nan_unless(valid, (jnp.asarray(weights), jnp.asarray(charge))))


def signs(
    playouts: Playouts, key: Key, batch: Any, size: int, rounds: Rounds, dtype: Any
) -> Float[Array, "block size"]:
    """The signs of one batch of playouts on any rounds. No transform can help an oracle, so sampled ones are plain."""
    if playouts.sampled and key is not None:
        # Threefry for every 32 signs would cost more than most oracles, so a round's two words are spread further.
        seeds = coins.words(jax.random.fold_in(key, batch), rounds)
        words = coins.mixed(seeds[:, :1] + (seeds[:, 1:] | 1) * jnp.arange(-(-size // 32), dtype=jnp.uint32)[None])
        bits = words[:, :, None] >> jnp.arange(32, dtype=jnp.uint32)[None, None]
        return coins.signs_of(bits, dtype).reshape(len(rounds), -1)[:, :size]
    numbers = batch * size + jnp.arange(size, dtype=jnp.int32)
    if playouts.exact:
        # The last rounds, which alone remain, each read a bit of their own.
        return coins.signs_of(numbers[None] >> rounds[:, None] % max(playouts.count.bit_length() - 1, 1), dtype)
    return 2 * playouts.sigma[numbers[None], rounds[:, None]].astype(dtype) - 1  # type: ignore[attr-defined]


def in_batches(experts: Oracle, count: int, compute: Callable[[Array, int], Array]) -> Float[Array, "... playouts"]:
    """Join `compute(batch, size)`, whose last axis has that size, over batches that fit the memory."""
    batches = -(-count // experts._batch_size())
    size = -(-count // batches)
    parts = lax.map(jax.checkpoint(lambda batch: compute(batch, size)), jnp.arange(batches, dtype=jnp.int32))
    return jnp.moveaxis(parts, 0, -2).reshape(*parts.shape[1:-1], -1)[..., :count]


def centred_bests(experts: Oracle, draws: Draws, random: Draws) -> Float[Array, " playouts"]:
    """h of each of the draws, less a term of mean 0 in their `random` part that carries most of its variance."""
    heights, centres = experts._bests(draws), experts._centres()
    if centres is None:
        return heights

    def step(heights: Array, rounds: Rounds) -> tuple[Array, None]:
        return heights - matmul(centres[rounds] - 0.5, random.at(rounds)), None

    return scan_game(step, heights, experts.rounds, draws.count)[0]


def _played_out(experts: Oracle, weights: Array, first: Index, playouts: Playouts, key: Key) -> Float[Array, " count"]:
    """h on each playout of the rounds from `first` on, where the weights are 0."""

    def batch_of(batch: Array, size: int) -> Array:
        def later(rounds: Rounds, before: Array | float = 0.0) -> Array:
            return jnp.where(
                (rounds >= first)[:, None], signs(playouts, key, batch, size, rounds, weights.dtype), before
            )

        draws = Draws(lambda rounds: later(rounds, weights[rounds, None]), size)
        return centred_bests(experts, draws, Draws(later, size)) if playouts.centred else experts._bests(draws)

    return in_batches(experts, playouts.count, batch_of)


def differences(experts: Oracle, weights: Array, index: Index, playouts: Playouts, key: Key) -> tuple[Array, Array]:
    """d = 1/2 + (h(+1) − h(−1)) / 2 on each playout of the rounds after `index`, and the range that holds it."""
    cases = jnp.stack([weights.at[index].set(1), weights.at[index].set(-1)])
    up, down = lax.map(lambda own: _played_out(experts, own, index + 1, playouts, key), cases)
    (column,) = experts._columns(index[None])
    return clip_rounding(0.5 + (up - down) / 2, column.min(), column.max()), jnp.ptp(column)


def value(experts: Oracle, at: Weights, playouts: Playouts, key: Key) -> Estimate:
    """E h, less the charge."""
    mean, stderr = playouts.average(_played_out(experts, at.weights, at.round, playouts, key))
    return Estimate(mean - at.charge, stderr)


def prediction(experts: Oracle, at: Weights, playouts: Playouts, key: Key) -> Estimate:
    """E d, within [0, 1]."""
    mean, stderr = playouts.average(*differences(experts, at.weights, at.round, playouts, key))
    return Estimate(into_range(mean), stderr)


def observation(experts: Oracle, at: Weights, playouts: Playouts, key: Key) -> ObservationValue:
    """The median of d within [0, 1], and the mean distance to it."""
    samples, spread = differences(experts, at.weights, at.round, playouts, key)
    middle = checks.nan_unless(~jnp.isnan(samples).any(), median(into_range(samples)))
    return ObservationValue(middle, playouts.average(jnp.abs(samples - middle), spread))


def into_range(predictions: Array) -> Array:
    """Predictions clipped to [0, 1]. One that only rounding took outside keeps its gradient."""
    near = jnp.abs(predictions - 0.5) <= 0.5 + checks.ROUNDING
    return jnp.where(near, clip_rounding(predictions, 0, 1), jnp.clip(predictions, 0, 1))


def _method(experts: Oracle, playouts: PlayoutsInput, left: int | None, key: Key) -> Method:
    """Each playout costs a call of the oracle, so exact ones enumerate no more rounds than remain."""
    most = experts.rounds if left is None else left
    if playouts is None and most <= EXACT_BY_DEFAULT:
        return methods.exact_over(most)
    if playouts is None and left is None:
        return ExactWhenShort(None if key is None else Independent(experts._position_playouts))
    fitted = methods.as_method(playouts or experts._position_playouts).fitted(experts.rounds, left, key)
    return methods.exact_over(left) if fitted.exact and left is not None else fitted


def evaluate(
    quantity: Callable[..., Any], experts: Oracle, history: Any, key: Any, playouts: Any, **others: Any
) -> Any:
    """Check the arguments of `game_value` and its like, and compute one of this module's three quantities."""
    for name, given in others.items():
        if given is not None:
            raise ValueError(f"{name} needs a table, and experts is a {type(experts).__name__}: leave it out.")
    if isinstance(history, Position) or (isinstance(history, Weights) and history.weights.shape != (experts.rounds,)):
        raise ValueError("history is not one position against this class: pass what position(experts, …) returns.")
    at = (
        history
        if isinstance(history, Weights)
        else position(experts, () if history is None else history, None, None, "history")
    )
    played, key = None if checks.is_traced(at.round) else int(at.round), checks.as_key(key)
    if played is not None and played > experts.rounds - (quantity is not value):
        raise ValueError(f"history has {played} rounds, so the game is over: pass a shorter history.")
    method = _method(experts, methods.as_playouts(playouts), None if played is None else experts.rounds - played, key)
    answer = _answer(quantity, experts, at, method, key)
    first = jax.tree.leaves(answer)[0]
    if not is_built_in(type(experts)) and not checks.is_traced(first) and not np.isfinite(first):
        raise not_finite(experts)
    return answer


@functools.partial(jax.jit, static_argnames="quantity")
@portable
def _answer(quantity: Callable[..., Any], experts: Oracle, at: Weights, method: Method, key: Key) -> Any:
    key, left = None if key is None else coins.stream(key, "playouts"), experts.rounds - at.round
    valid = (at.round >= 0) & (left >= int(quantity is not value)) & ~jnp.isnan(at.charge)
    answer = by_method(lambda playouts: quantity(experts, at, playouts, key), method, left)
    return checks.nan_unless(valid & experts._is_sound() & is_sound(method), answer)


def by_method(compute: Callable[[Playouts], Any], method: Method, left: Index) -> Any:
    """Run `compute` on the playouts that `method` comes to with that many rounds left. There is no table to check."""
    return method.run(compute, jnp.zeros(0), left)
