"""Every trick for a CPU or a GPU, so that the rest reads like the maths. Here are the names of common shapes."""

from jaxtyping import Array, Bool, Float, Int

Flag = Bool[Array, ""]
Index = Int[Array, ""]
Number = Float[Array, ""]
Rounds = Int[Array, " block"]
PerRound = Float[Array, " rounds"]
PerExpert = Float[Array, " experts"]
Table = Float[Array, "experts rounds"]
Totals = Float[Array, "experts playouts"]
