"""The fastest sound playouts for one position: what a count stands for."""

import functools
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxminimax._checks import need_key
from jaxminimax.kernels import coins, tracing
from jaxminimax.kernels.blocks import any_in_batch, matmul, ranges, scan_game, take
from jaxminimax.values.playouts import Hadamard, Independent, Key, Playouts

# With fewer rounds that matter, Hadamard errors are heavy-tailed and a plain product is about as cheap.
FEW_ROUNDS = 1024
# Among fewer experts a playout and its mirror say much the same, and fewer pairs give a rough standard error.
_MIRROR_EXPERTS, _MIRROR_COUNT = 32, 256


def fastest(count: int, shape: tuple[int, ...]) -> Playouts:
    """At least `count` playouts for a table of that shape."""
    if shape[1] <= FEW_ROUNDS:
        return Independent(count)
    # The least of a playout's totals gives the best of its mirror's, so mirrors come almost free.
    mirrored = shape[0] >= _MIRROR_EXPERTS and count >= _MIRROR_COUNT
    drawn = Hadamard(-(-count // 2) if mirrored else count)
    return Fastest(drawn.size * drawn.batches << mirrored, mirrored)


@dataclass(frozen=True, eq=False, repr=False)
class Fastest(Hadamard):
    """`Mixed` playouts, before the table has said which rounds matter."""

    mirrored: bool = field()

    def on_table(self, experts: Float[Array, "experts rounds"], weights: Float[Array, " rounds"]) -> "Mixed":
        """Few rounds matter if Σ range² < 1,024 · max range². For 0/1 experts that counts those where they disagree."""
        experts, weights = lax.stop_gradient((experts, weights))

        def measure() -> tuple[Array, Array]:
            squares = (ranges(experts) * weights) ** 2
            return squares.sum() < FEW_ROUNDS * squares.max(), lax.top_k(squares, FEW_ROUNDS)[1]

        # No range exceeds 1, so a handful of experts who disagree enough settle it without a pass over the table.
        some = range(len(experts) - 1, -1, -max(len(experts) // 4, 1))
        gaps = functools.reduce(jnp.maximum, [jnp.abs(experts[index] - experts[0]) for index in some])
        in_doubt = ((gaps * weights) ** 2).sum() < FEW_ROUNDS
        settled = (jnp.array(False), jnp.arange(FEW_ROUNDS, dtype=jnp.int32))
        return Mixed(self.count, self.mirrored, *tracing.cond(any_in_batch(in_doubt), measure, lambda: settled))


@dataclass(frozen=True, eq=False, repr=False)
class Mixed(Fastest):
    """Hadamard signs, except that if `few` rounds matter, those listed in `heavy` get independent ones."""

    few: Bool[Array, ""]
    heavy: Int[Array, " heavy"]

    def totals(self, key: Key, batch: Array, experts: Array, centres: Array, weights: Array) -> Array:
        own = jnp.where(self.few, weights[self.heavy], 0)
        totals = super().totals(key, batch, experts, centres, weights.at[self.heavy].add(-own))

        @jax.checkpoint  # or a gradient would hold room for this branch even when the other runs
        def heavy_totals(columns: Array) -> Array:
            gains = (columns - centres[None, self.heavy]) * own[None]
            apart = jax.random.fold_in(coins.stream(need_key(key, "sampling playouts"), "heavy rounds"), batch)

            def step(totals: Array, rounds: Array) -> tuple[Array, None]:
                return totals + matmul(take(gains, rounds), coins.fair_signs(apart, rounds, self.size, own.dtype)), None

            return scan_game(step, jnp.zeros(totals.shape, own.dtype), len(self.heavy), self.size, block=64)[0]

        columns = experts[:, self.heavy]
        return totals + tracing.cond(any_in_batch(self.few), heavy_totals, lambda _: jnp.zeros_like(totals), columns)
