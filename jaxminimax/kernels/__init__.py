"""Every trick for a CPU or a GPU, so that the rest reads like the maths. Here are the names of common shapes."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

Flag = Bool[Array, ""]
Index = Int[Array, ""]
Number = Float[Array, ""]
Rounds = Int[Array, " block"]
PerRound = Float[Array, " rounds"]
PerExpert = Float[Array, " experts"]
Table = Float[Array, "experts rounds"]
Totals = Float[Array, "experts playouts"]
# The result of a scan's step: the next carry, and an output.
Scanned = tuple[Any, Any]


def indices(count: int) -> Int[Array, " count"]:
    """0 … count − 1 in int32, whether or not x64 is on."""
    return jnp.arange(count, dtype=jnp.int32)
