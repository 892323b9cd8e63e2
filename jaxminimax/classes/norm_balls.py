"""Linear predictions and matrices of bounded norm. The oracle is the radius times the dual norm of the weights."""

import functools
from collections.abc import Callable
from dataclasses import field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput, Scalar
from jaxminimax._pytrees import NONNEGATIVE, Range, ranged, settings
from jaxminimax.classes.oracle import Draws, Heights, Oracle, as_features, as_weights, check_finite, check_walk
from jaxminimax.kernels import Index, Number, PerRound, Rounds, Scanned, indices, tracing
from jaxminimax.kernels.blocks import matmul, scan_game
from jaxminimax.kernels.reductions import safe_sqrt

# Σ w · x over the past, and over the rest of each playout. Held apart, the large one does not round the small ones.
_Sums = tuple[Float[Array, " features"], Float[Array, "features playouts"]]


class Ball(Oracle):
    """A subclass has a `radius`, and writes `_dual_norm`."""

    radius: Scalar
    _built_in = True

    @property
    def _radius(self) -> Number:
        return jnp.asarray(self.radius, self._dtype)

    def _dual_norm(self, weights: PerRound) -> Number:
        raise NotImplementedError

    def best(self, weights: ArrayInput) -> Number:
        return checks.nan_unless(self._is_sound(), self._radius * self._dual_norm(as_weights(self, weights)))


def _as_finite(name: str, features: ArrayInput) -> Array:
    check_finite(name, table := as_features(features))
    return checks.as_float(table)


@settings
class Linear(Ball):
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

    features: ArrayInput = ranged(Range(_as_finite, lambda features: jnp.isfinite(features).all()))
    radius: Scalar = ranged(NONNEGATIVE)
    _batch_size = 1024

    @property
    def rounds(self) -> int:  # type: ignore[override]
        """T, the number of rounds."""
        return len(self.features)

    def _dual_norm(self, weights: PerRound) -> Number:
        return _norm(matmul(weights, self.features))

    def _rows(self, rounds: Rounds) -> Float[Array, "features block"]:
        return jax.lax.dynamic_slice_in_dim(self.features, rounds[0], len(rounds)).T

    def _columns(self, rounds: Rounds) -> Float[Array, "block 2"]:
        reach = self._radius * _norm(self._rows(rounds))
        return jnp.stack([0.5 - reach, 0.5 + reach], axis=1)

    def _sums(self, draws: Draws) -> Float[Array, "features playouts"]:
        zeros = jnp.zeros((self.features.shape[1], draws.count), self._dtype)

        def step(sums: Array, rounds: Rounds) -> Scanned:
            return sums + matmul(self._rows(rounds), draws.at(rounds)), None

        return scan_game(step, zeros, self.rounds, max(zeros.shape))[0]

    def _bests(self, draws: Draws) -> Float[Array, " playouts"]:
        return self._radius * _norm(self._sums(draws))

    def _open(self, future: Draws) -> _Sums:
        check_walk(self, self.features.shape[1], future.count)
        return jnp.zeros_like(self.features[0]), self._sums(future)

    def _probe(self, walk: _Sums, index: Index, drawn: Array, jumps: Array, future: Draws) -> tuple[_Sums, Heights]:
        row = self.features[index]
        later = walk[1] - row[:, None] * drawn[None]
        sums, jumps = walk[0][:, None] + later, jumps[:, None]
        square = (sums**2).sum(axis=0)[None]
        # ‖S + jx‖ − ‖S‖ = (2j⟨S, x⟩ + j²‖x‖²) / (‖S + jx‖ + ‖S‖), in which nothing large cancels.
        growth = 2 * jumps * matmul(row, sums)[None] + jumps**2 * (row**2).sum()
        norms = safe_sqrt(square + growth) + safe_sqrt(square)
        return (walk[0], later), self._radius * growth / jnp.where(norms > 0, norms, 1)

    def _settle(self, walk: _Sums, index: Index, weight: Array) -> _Sums:
        return walk[0] + weight * self.features[index], walk[1]


def _norm(vectors: Float[Array, "features *cases"]) -> Float[Array, "*cases"]:
    return safe_sqrt((vectors**2).sum(axis=0))


Basis = Float[Array, "side vectors"]
# For each playout: its weights, and its leading singular vectors on the matrix's shorter side.
Walk = tuple[Float[Array, "playouts rounds"], Float[Array, "playouts side vectors"]]

# With up to so many cells for each round, dense products are the faster.
_DENSE = 16
_KRYLOV = 48
_TRACKED = 6
# A round's basis has this many vectors, so it spans all of a side no longer than that.
_SPAN = 2 * _TRACKED + 4


def _as_indices(name: str, labels: Any) -> Int[np.ndarray, " rounds"]:
    """Each label's place among the distinct labels, in their sorted order."""
    if checks.is_traced(labels):
        raise ValueError(f"{name} is traced, but it fixes the matrix's shape: build the class outside jit and pass it.")
    values = np.asarray(labels)
    if values.ndim != 1 or not len(values):
        raise ValueError(f"{name} has shape {values.shape}: give a flat array with an int or a name for each round.")
    if values.dtype.kind == "f":
        whole = np.isfinite(values) & (values == values.round())
        checks.reject_first(name, values, ~whole, "give an int or a name")
    try:
        return np.unique(values, return_inverse=True)[1].astype(np.int32)
    except TypeError as error:
        raise ValueError(
            f"{name} mixes names with numbers or gaps: give an int, or a name, for every round."
        ) from error


@settings
class TraceNorm(Ball):
    """Every expert who predicts 1/2 + W[rows[t], columns[t]], for a matrix W of trace norm at most `radius`.

    Past a radius of 1/2 some members leave [0, 1]. Predictions are then clipped, the rivals are the members that stay
    inside, and a record's regret is an upper bound on the regret to them. The game value bounds that regret if the
    playouts are exact. For sampled ones it is unproved, and a game takes 4 by default.

    A playout costs one top singular value, found iteratively, and a game a warm-started one a round for each playout.

    Args:
        rows: (T,) the row of each round, such as its user, as an int or a name.
        columns: (T,) its column, such as its item. A cell may come more than once.
        radius: a number that is not negative. A matrix of rank 1 with entries ±1/2 has √(rows · columns) / 2.

    Example:
        >>> jm.game_value(jm.classes.TraceNorm([0, 0, 1, 1], [0, 1, 0, 1], radius=0.5))
        Estimate(mean=0.8536, stderr=0)
    """

    rows: ArrayInput = ranged(Range(_as_indices))
    columns: ArrayInput = ranged(Range(_as_indices))
    radius: Scalar = ranged(NONNEGATIVE)
    _shape: tuple[int, int] = field(init=False)
    _game_playouts = 4
    _position_playouts = 256

    def __post_init__(self) -> None:
        super().__post_init__()
        rows, columns = self.rows, self.columns
        if len(rows) != len(columns):
            raise ValueError(f"columns has {len(columns)} entries but rows has {len(rows)}: give both for each round.")
        shape = (int(rows.max()) + 1, int(columns.max()) + 1)
        self._set(rows=jnp.asarray(rows), columns=jnp.asarray(columns), _shape=shape)

    @property
    def rounds(self) -> int:  # type: ignore[override]
        """T, the number of rounds."""
        return len(self.rows)

    def _dual_norm(self, weights: PerRound) -> Number:
        return _top_value(self, weights)

    def _columns(self, rounds: Rounds) -> Float[Array, "block 2"]:
        return jnp.broadcast_to(jnp.stack([0.5 - self._radius, 0.5 + self._radius])[None], (len(rounds), 2))

    @property
    def _batch_size(self) -> int:
        return min(max(2**24 // (_KRYLOV * (sum(self._shape) + self.rounds)), 1), 64)

    @property
    def _cells(self) -> tuple[Int[Array, " rounds"], Int[Array, " rounds"]]:
        """Each round's place on the longer side of the matrix A of weights, and on the shorter."""
        return (self.rows, self.columns) if self._shape[0] >= self._shape[1] else (self.columns, self.rows)

    def _matrix(self, weights: PerRound) -> "Matrix":
        (long, short), length, side = self._cells, max(self._shape), min(self._shape)
        if length * side <= _DENSE * self.rounds:
            dense = jnp.zeros((length, side), weights.dtype).at[long, short].add(weights)
            return Matrix(functools.partial(matmul, dense), functools.partial(matmul, dense.T), side)
        return Matrix(
            lambda basis: jax.ops.segment_sum(weights[:, None] * basis[short], long, length),
            lambda images: jax.ops.segment_sum(weights[:, None] * images[long], short, side),
            side,
        )

    def _open(self, future: Draws) -> Walk:
        weights = super()._open(future)
        leading = jax.vmap(lambda own: _leading(self._matrix(own), _TRACKED, own.dtype))
        return weights, leading(lax.stop_gradient(weights))

    def _probe(self, walk: Walk, index: Index, drawn: Array, jumps: Array, future: Draws) -> tuple[Walk, Heights]:
        row, column = (side[index] for side in self._cells)

        def track(weights: PerRound, vectors: Basis) -> tuple[Basis, Array]:
            matrix = self._matrix(weights)
            if matrix.side <= _SPAN:
                basis = jnp.eye(matrix.side, dtype=weights.dtype)
            else:
                # The cell (i, j) pulls the top vector towards e_j and Aᵀe_i. Take one step of AᵀA from all of them.
                across = jax.nn.one_hot(column, matrix.side, dtype=weights.dtype)[:, None]
                down = jax.nn.one_hot(row, max(self._shape), dtype=weights.dtype)[:, None]
                seeds = jnp.concatenate([vectors, across, matrix.back(down)], axis=1)
                basis = jnp.linalg.qr(jnp.concatenate([seeds, matrix.back(matrix.times(seeds))], axis=1))[0]
            images = matrix.times(basis)
            before = images[row]
            after = before[None] + jumps[:, None] * basis[column][None]
            others = matmul(images.T, images) - jnp.outer(before, before)
            squares, turns = jnp.linalg.eigh(others[None] + after[:, :, None] * after[:, None])
            return matmul(basis, turns[0, :, -vectors.shape[1] :]), safe_sqrt(squares[:, -1])

        weights, jumps = lax.stop_gradient((walk[0].at[:, index].set(0), jumps))
        vectors, tops = jax.vmap(track)(weights, walk[1])
        return (weights, vectors), self._radius * tops.T

    def _settle(self, walk: Walk, index: Index, weight: Array) -> Walk:
        return walk[0].at[:, index].set(weight), walk[1]


class Matrix(NamedTuple):
    """The products with A and with Aᵀ, and the length of A's rows."""

    times: Callable[[Basis], Float[Array, "long vectors"]]
    back: Callable[[Float[Array, "long vectors"]], Basis]
    side: int


def _krylov(matrix: Matrix, dtype: Any) -> Basis:
    """Orthonormal vectors that span the powers of AᵀA on one start, with zeros once nothing is new."""

    def step(carry: tuple[Array, Array], number: Array) -> Scanned:
        found, vector = carry
        size = jnp.linalg.norm(vector)
        for _ in range(2):  # once leaves as much rounding as signal, when little is new
            vector = vector - matmul(matmul(found, vector), found)
        left = jnp.linalg.norm(vector)
        vector = jnp.where(left > 64 * jnp.finfo(dtype).eps * size, vector / jnp.maximum(left, 1e-30), 0)
        return (found.at[number].set(vector), matrix.back(matrix.times(vector[:, None]))[:, 0]), None

    # Any start will do that is not orthogonal to the top vector, so the same random one serves every call.
    start = jax.random.normal(jax.random.key(0), (matrix.side,), dtype)
    found = jnp.zeros((_KRYLOV, matrix.side), dtype)
    return tracing.scan(step, (found, start), indices(_KRYLOV))[0][0].T


def _leading(matrix: Matrix, count: int, dtype: Any) -> Basis:
    """The leading right singular vectors, the top one last. On a long side they are the best of a Krylov space."""
    basis = jnp.eye(matrix.side, dtype=dtype) if matrix.side <= _KRYLOV else _krylov(matrix, dtype)
    images = matrix.times(basis)
    return matmul(basis, jnp.linalg.eigh(matmul(images.T, images))[1][:, -count:])


@jax.jit
def _top_value(members: TraceNorm, weights: PerRound) -> Number:
    scale = lax.stop_gradient(jnp.maximum(jnp.abs(weights).max(), 1e-18))
    # At the top vector v the value ‖Av‖ is stationary in v, so v needs no gradient.
    vector = _leading(members._matrix(lax.stop_gradient(weights) / scale), 1, weights.dtype)
    return scale * safe_sqrt((members._matrix(weights / scale).times(vector) ** 2).sum())
