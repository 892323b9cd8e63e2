"""Programs that work however users call them: under their own sharding, or with a table that is a constant.

Put `portable` under the `jit` of each entry point, and inside it use this module's `scan`, `while_loop` and `cond`.
"""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
from jax import lax
from jax.sharding import PartitionSpec, auto_axes, use_abstract_mesh
from jaxtyping import Array, Bool

from jaxminimax._checks import is_traced

Arguments = ParamSpec("Arguments")
Carry = TypeVar("Carry")
Output = TypeVar("Output")

# The axes of the caller's `shard_map` along which the entry point's arguments vary.
_axes = jax.make_user_context(frozenset())


def portable(function: Callable[Arguments, Output]) -> Callable[Arguments, Output]:
    """Let a function of pytrees run inside a `shard_map`, on a mesh with explicit axes, and on constants."""

    @functools.wraps(function)
    def wrapped(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Output:
        leaves, structure = jax.tree.flatten((args, kwargs))
        placed = {
            at: leaf
            for at, leaf in enumerate(leaves)
            if is_traced(leaf) and jax.typeof(leaf).sharding.mesh.explicit_axes
        }

        def run(on_mesh: dict[int, Array]) -> Output:
            given = [on_mesh.get(at, leaf) for at, leaf in enumerate(leaves)]
            # XLA would spend longer on folding a constant table than on compiling the rest.
            hidden = [lax.optimization_barrier(leaf) if is_traced(leaf) and leaf.ndim else leaf for leaf in given]
            positional, named = jax.tree.unflatten(structure, hidden)
            with _axes(_axes.value.union(*map(_varies_along, filter(is_traced, given)))):
                return function(*positional, **named)

        if not placed:
            return run({})
        # Explicit axes want the sharding of every reshape and scatter spelled out, so leave those to XLA.
        mesh = jax.typeof(next(iter(placed.values()))).sharding.mesh
        with use_abstract_mesh(mesh):
            return auto_axes(run, axes=mesh.explicit_axes, out_sharding=PartitionSpec())(placed)

    return wrapped


def _varies_along(array: Array) -> frozenset[str]:
    return jax.typeof(array).manual_axis_type.varying


def varying(tree: Carry) -> Carry:
    """The same values, typed as varying like the entry point's arguments, since `shard_map` wants equal types."""
    if not _axes.value:
        return tree
    return jax.tree.map(lambda leaf: lax.pcast(leaf, tuple(_axes.value - _varies_along(leaf)), to="varying"), tree)


def scan(
    step: Callable[[Carry, Any], tuple[Carry, Any]], carry: Carry, inputs: Any, **options: Any
) -> tuple[Carry, Any]:
    """`lax.scan`, whose carry may start as a constant inside a `shard_map`."""
    return lax.scan((lambda *now: varying(step(*now))) if _axes.value else step, varying(carry), inputs, **options)


def while_loop(holds: Callable[[Carry], Bool[Array, ""]], step: Callable[[Carry], Carry], carry: Carry) -> Carry:
    """`lax.while_loop`, whose carry may start as a constant inside a `shard_map`."""
    return lax.while_loop(holds, lambda carry: varying(step(carry)), varying(carry))


def cond(
    flag: Bool[Array, ""], if_true: Callable[..., Output], if_false: Callable[..., Output], *inputs: Any
) -> Output:
    """`lax.cond`, of which one branch may give a constant inside a `shard_map`."""
    return lax.cond(flag, lambda *own: varying(if_true(*own)), lambda *own: varying(if_false(*own)), *inputs)
