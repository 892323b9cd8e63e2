"""Linear predictions of bounded norm, whose oracle is r · ‖Σ_t w_t · x_t‖."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput, Scalar
from jaxminimax.classes.oracle import (
    Draws,
    Heights,
    Index,
    Oracle,
    Rounds,
    as_features,
    as_weights,
    check_finite,
    check_walk,
)
from jaxminimax.kernels.blocks import matmul, scan_game
from jaxminimax.kernels.estimates import safe_sqrt

# Σ w · x over the past, and over the rest of each playout. Held apart, the large one does not round the small ones.
Sums = tuple[Float[Array, " features"], Float[Array, "features playouts"]]


@dataclass(frozen=True, eq=False, repr=False)
class Linear(Oracle):
    """Every expert who predicts 1/2 + ⟨v, x_t⟩, for a vector v of Euclidean norm at most `radius`.

    A playout costs O(dT), and so does a whole game for each playout. If radius · ‖x_t‖ passes 1/2, some members
    leave [0, 1]. Predictions are then clipped, and regret is bounded as for `TraceNorm`.

    Args:
        features: (T, d) a row x_t for each round.
        radius: a number that is not negative.

    Example:
        >>> jm.game_value(jm.classes.Linear([[1.0], [1.0], [1.0]], radius=0.5))
        Estimate(mean=0.75, stderr=0)
    """

    features: ArrayInput
    radius: Scalar

    def __post_init__(self) -> None:
        features = as_features(self.features)
        check_finite("features", features)
        self._set(features=checks.as_float(features), radius=checks.as_nonnegative("radius", self.radius))

    @property
    def rounds(self) -> int:  # type: ignore[override]
        """T, the number of rounds."""
        return len(self.features)

    @property
    def _radius(self) -> Float[Array, ""]:
        return jnp.asarray(self.radius, self._dtype)

    def best(self, weights: ArrayInput) -> Float[Array, ""]:
        height = self._radius * _norm(matmul(as_weights(self, weights), self.features))
        return checks.nan_unless(self._is_sound(), height)

    def _is_sound(self) -> Bool[Array, ""]:
        return jnp.isfinite(self.features).all() & jnp.isfinite(self._radius) & (self._radius >= 0)

    def _rows(self, rounds: Rounds) -> Float[Array, "features block"]:
        return jax.lax.dynamic_slice_in_dim(self.features, rounds[0], len(rounds)).T

    def _columns(self, rounds: Rounds) -> Float[Array, "block 2"]:
        reach = self._radius * _norm(self._rows(rounds))
        return jnp.stack([0.5 - reach, 0.5 + reach], axis=1)

    def _batch_size(self) -> int:
        return 1024

    def _sums(self, draws: Draws) -> Float[Array, "features playouts"]:
        zeros = jnp.zeros((self.features.shape[1], draws.count), self._dtype)

        def step(sums: Array, rounds: Rounds) -> tuple[Array, None]:
            return sums + matmul(self._rows(rounds), draws.at(rounds)), None

        return scan_game(step, zeros, self.rounds, max(zeros.shape))[0]

    def _bests(self, draws: Draws) -> Float[Array, " playouts"]:
        return self._radius * _norm(self._sums(draws))

    def _open(self, future: Draws) -> Sums:
        check_walk(self, self.features.shape[1], future.count)
        return jnp.zeros_like(self.features[0]), self._sums(future)

    def _probe(self, walk: Sums, index: Index, drawn: Array, jumps: Array, future: Draws) -> tuple[Sums, Heights]:
        row = self.features[index]
        later = walk[1] - row[:, None] * drawn[None]
        sums, jumps = walk[0][:, None] + later, jumps[:, None]
        square = (sums**2).sum(axis=0)[None]
        # ‖S + jx‖ − ‖S‖ = (2j⟨S, x⟩ + j²‖x‖²) / (‖S + jx‖ + ‖S‖), in which nothing large cancels.
        growth = 2 * jumps * matmul(row, sums)[None] + jumps**2 * (row**2).sum()
        norms = safe_sqrt(square + growth) + safe_sqrt(square)
        return (walk[0], later), self._radius * growth / jnp.where(norms > 0, norms, 1)

    def _settle(self, walk: Sums, index: Index, weight: Array) -> Sums:
        return walk[0] + weight * self.features[index], walk[1]


def _norm(vectors: Float[Array, "features *cases"]) -> Float[Array, "*cases"]:
    return safe_sqrt((vectors**2).sum(axis=0))
