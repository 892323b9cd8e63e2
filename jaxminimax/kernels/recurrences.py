"""Recurrences over rounds. Each step of a loop costs a GPU launches, so there a step covers many rounds."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxminimax.kernels import tracing
from jaxminimax.kernels.devices import by_platform

Step = Callable[[Float[Array, ""], Any], Float[Array, ""]]
Attempt = Callable[[Any, Any, Any], tuple[Any, Any, Bool[Array, " window"]]]

# For a state with a number for each expert: its guesses seldom hold for longer, and its sums take fewer launches.
NARROW = 256
# A longer stride spares launches, but its compilation grows faster than that.
_STRIDES = (128, 16)


def scan_or_sweep(scan: Callable[..., Any], sweep: Callable[..., Any], *arguments: Any) -> Any:
    """Call `sweep` on an accelerator, and `scan` on a CPU and for derivatives. Neither may close over a tracer."""
    swept = jax.custom_jvp(lambda *own: tracing.varying(sweep(*own)))
    swept.defjvp(functools.partial(jax.jvp, lambda *own: tracing.varying(scan(*own))))
    return by_platform(cpu=lambda: scan(*arguments), accelerator=lambda: swept(*arguments))


def guess_and_check(attempt: Attempt, state: Any, inputs: Any, guesses: Any, window: int = 1024) -> tuple[Any, Any]:
    """Run a learner whose state depends on its own past decisions, many rounds at a time.

    Given guesses of a window's decisions, the state before each of its rounds is a prefix sum, and new decisions
    follow at once. A pass keeps the rounds up to the first that moved, and slides the window on. Every pass but the
    first keeps at least one round, so the result is the sequential one. It has no gradient: see `scan_or_sweep`.

    Args:
        attempt: maps the state and a window's inputs and guesses to the state before each round, the new guesses, and
            a flag for each round whose old guess may stand. No round may affect an earlier one, or its own state.
        state: a pytree, before the first round.
        inputs: a pytree with the rounds first. The last window sees zeros after its end.
        guesses: the same. Any values will do. It may have leaves that `attempt` only writes.
        window: the most rounds in a pass.

    Returns:
        The state after the last round, and every round's last new guess.
    """
    rounds = len(jax.tree.leaves(guesses)[0])
    size = min(window, rounds + 1)
    inputs, guesses = _padded((inputs, guesses), size)
    offsets = jnp.arange(size, dtype=jnp.int32)
    unsigned: dict[str, Any] = {"axis": 0, "allow_negative_indices": False}

    def one_pass(carry: tuple[Array, Any, Any]) -> tuple[Array, Any, Any]:
        # A start of −1 marks the first pass. After it, a window's first guess always comes from the true state.
        (start, state, guesses), first = carry, jnp.maximum(carry[0], 0)
        some = jax.tree.map(lambda leaf: lax.dynamic_slice_in_dim(leaf, first, size, **unsigned), (inputs, guesses))
        states, new, stands = attempt(state, *some)
        stands |= (offsets == 0) & (start >= 0)
        kept = jnp.minimum(jnp.where(stands, size - 1, offsets), rounds - first).min()
        state = jax.tree.map(lambda leaf: lax.dynamic_index_in_dim(leaf, kept, keepdims=False, **unsigned), states)
        guesses = jax.tree.map(
            lambda old, part: lax.dynamic_update_slice_in_dim(old, part, first, **unsigned), guesses, new
        )
        return first + kept, state, guesses

    _, state, guesses = tracing.while_loop(lambda carry: carry[0] < rounds, one_pass, (jnp.int32(-1), state, guesses))
    return state, jax.tree.map(lambda leaf: leaf[:rounds], guesses)


def tolerance(dtype: jnp.dtype) -> float:
    """Return the relative error at which a guess of a real number may stand: just under 1e-4 in float32."""
    return float(jnp.finfo(dtype).eps) ** 0.5 / 4


def in_chunks(tree: Any, size: int) -> Any:
    """Split each array's rounds into chunks of this size, with zeros after the last round."""
    whole = _padded(tree, -len(jax.tree.leaves(tree)[0]) % size)
    return jax.tree.map(lambda leaf: leaf.reshape(len(leaf) // size, size, *leaf.shape[1:]), whole)


def from_chunks(tree: Any, rounds: int) -> Any:
    """Undo `in_chunks`."""
    return jax.tree.map(lambda leaf: lax.collapse(leaf, 0, 2)[:rounds], tree)


def _padded(tree: Any, rounds: int) -> Any:
    return jax.tree.map(lambda leaf: jnp.pad(leaf, [(0, rounds)] + [(0, 0)] * (leaf.ndim - 1)), tree)


def iterate(step: Step, first: Float[Array, ""], inputs: Any) -> tuple[Float[Array, ""], Float[Array, " rounds"]]:
    """The value after `value = step(value, input)` on every input, and the value before each."""
    return by_platform(
        cpu=lambda: _in_strides(step, (), first, inputs), accelerator=lambda: _in_strides(step, _STRIDES, first, inputs)
    )


def _in_strides(step: Step, strides: tuple[int, ...], first: Array, inputs: Any) -> tuple[Array, Array]:
    """Find the value at the start of each long stride, and then fill in all strides side by side with shorter ones."""
    rounds = len(jax.tree.leaves(inputs)[0])
    if not strides:
        return tracing.scan(lambda value, now: (step(value, now), value), first, inputs)
    size, finer = strides[0], functools.partial(_in_strides, step, strides[1:])
    if rounds < 4 * size:
        return finer(first, inputs)

    def stride(value: Array, some: Any) -> tuple[Array, Array]:
        # With no output along the way, the unrolled steps fuse into one kernel.
        return tracing.scan(lambda value, now: (step(value, now), None), value, some, unroll=True)[0], value

    whole = rounds - rounds % size
    parts = jax.tree.map(lambda leaf: leaf[:whole].reshape(-1, size, *leaf.shape[1:]), inputs)
    last, starts = tracing.scan(stride, first, parts)
    before = jax.vmap(finer)(starts, parts)[1].reshape(whole)
    if whole == rounds:
        return last, before
    last, rest = finer(last, jax.tree.map(lambda leaf: leaf[whole:], inputs))
    return last, jnp.concatenate([before, rest])
