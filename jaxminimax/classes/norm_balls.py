"""Linear predictions and matrices of bounded norm. The oracle is the radius times the dual norm of the weights.

Members may leave [0, 1], and sampled playouts then have no proof. So each class has a potential Φ that is at least h
at the end, and at least the mean of its two next values on each round. docs/maths.md has the proofs.
"""

import functools
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import field
from typing import Any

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


Product = Callable[[Array], Array]

# The most rows plus columns of a matrix that is played, since that takes dense decompositions.
SIDES_LIMIT = 10_000
# ADMM looks at the gap between its two bounds after each few steps, and gives up after so many looks.
_STEPS, _LOOKS = 5, 400


class Ball(Oracle):
    """A ball of some norm. Rounds on which every member predicts the same may share a cell."""

    radius: Scalar
    _built_in = True

    @property
    def _radius(self) -> Number:
        return jnp.asarray(self.radius, self._dtype)

    @abstractmethod
    def _dual_norm(self, weights: PerRound) -> Number: ...

    @abstractmethod
    def _tuning(self) -> Any:
        """Compute the part of the potential that no outcome affects."""

    @abstractmethod
    def _potential(self, walk: Any, tuning: Any, first: Index | int) -> Number:
        """Φ of a walk with no playout, when the rounds from `first` on are still to come."""

    @abstractmethod
    def _projection(self) -> Product:
        """Return the map from any cells to the nearest f − 1/2 of a member f."""

    def _cells(self, weights: PerRound) -> Array:
        return weights

    def _cell_norm(self, cells: Array) -> Number:
        return self._dual_norm(cells)

    def best(self, weights: ArrayInput) -> Number:
        return checks.nan_unless(self._is_sound(), self._radius * self._dual_norm(as_weights(self, weights)))

    def _best_inside(self, weights: PerRound, guesses: Float[Array, "guesses rounds"]) -> Number:
        """h of the members inside [0, 1]. Any v bounds it by h(v) + Σ |w − v| / 2, and ADMM finds the least."""

        def certificate(ball: Ball, gains: Array, dual: Array) -> Number:
            return ball._radius * ball._cell_norm(dual) + jnp.abs(gains - dual).sum() / 2

        ball, gains, duals = lax.stop_gradient((self, self._cells(weights), jax.vmap(self._cells)(guesses)))
        project, played = ball._projection(), ball._cells(jnp.ones_like(weights)) > 0
        rho, box = 2 * self.rounds / played.sum(dtype=gains.dtype), jnp.where(played, 0.5, jnp.inf)

        def step(_: Array, now: tuple[Array, ...]) -> tuple[Array, ...]:
            member = project(now[1] - now[2])
            inside = jnp.clip(member + now[2] + gains / rho, -box, box)
            return member, inside, now[2] + member - inside

        def look(state: tuple[Any, ...]) -> tuple[Any, ...]:
            count, _, upper, best, now = state
            member, _, debt = now = lax.fori_loop(0, _STEPS, step, now)
            # Shrunk into [0, 1] the member is a rival, and so gives a lower bound.
            lower = (gains * member).sum() / jnp.maximum(jnp.abs(member / box).max(), 1)
            found = certificate(ball, gains, -rho * debt)
            return count + 1, lower, jnp.minimum(found, upper), jnp.where(found < upper, -rho * debt, best), now

        uppers, gap = lax.map(functools.partial(certificate, ball, gains), duals), min(0.05, 1e-4 * self.rounds)
        start = (0, 0 * uppers[0], uppers.min(), duals[uppers.argmin()], (0 * gains,) * 3)
        best = tracing.while_loop(lambda state: (state[0] < _LOOKS) & (state[2] - state[1] > gap), look, start)[3]
        return certificate(self, self._cells(weights), best)


def _as_finite(name: str, features: ArrayInput) -> Array:
    check_finite(name, table := as_features(features))
    return checks.as_float(table)


@settings
class Linear(Ball):
    """Every expert who predicts 1/2 + ⟨v, x_t⟩, for a vector v of Euclidean norm at most `radius`.

    A playout costs O(dT), and so does a whole game, which takes no playouts. If radius · ‖x_t‖ passes 1/2, some members
    leave [0, 1]. Predictions are then clipped, and the rivals are the members that stay inside.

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

    def _tuning(self) -> Float[Array, " rounds+1"]:
        return lax.cumsum(jnp.pad((self.features**2).sum(axis=1), (0, 1)), reverse=True)

    def _potential(self, walk: _Sums, tuning: Array, first: Index | int) -> Number:
        return self._radius * safe_sqrt((walk[0] ** 2).sum() + tuning[first])

    def _projection(self) -> Product:
        basis, sizes, _ = jnp.linalg.svd(self.features, full_matrices=False)
        squares = jnp.maximum(sizes, 1e-6 * sizes[0]) ** 2

        def project(cells: PerRound) -> PerRound:
            # The nearest v is pull / (squares + λ). Newton's steps on 1/‖v‖ rise to the least λ that fits the ball.
            pull, penalty = sizes * matmul(cells, basis), 0 * sizes[0]
            for _ in range(8):
                norm = _norm(vector := pull / (squares + penalty))
                move = (norm / self._radius - 1) / ((vector / norm) ** 2 / (squares + penalty)).sum()
                penalty += jnp.where(norm > self._radius, move, 0)
            return matmul(basis, sizes * vector) / jnp.maximum(norm / self._radius, 1)

        return project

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


# With up to so many cells for each round, dense products are the faster.
_DENSE = 16
_KRYLOV = 48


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

    Past a radius of 1/2 some members leave [0, 1]. Predictions are then clipped, and the rivals are the members that
    stay inside. A record's regret to them is found from above, to within 0.05, or as far as 2,000 steps get.

    A playout costs one top singular value. `Minimax` takes O((rows + columns)³) a round, which is slow on a large
    matrix, but `Guarded` pays that only when its advice has used up the slack. Rows plus columns may be up to 10,000.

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

    def _cells(self, weights: PerRound) -> Float[Array, "rows columns"]:
        return jnp.zeros(self._shape, weights.dtype).at[self.rows, self.columns].add(weights)

    def _cell_norm(self, cells: Array) -> Number:
        # Lanczos errs low, which a certificate may not.
        return jnp.linalg.norm(cells, 2)

    def _projection(self) -> Product:
        def project(cells: Array) -> Array:
            left, sizes, right = jnp.linalg.svd(cells, full_matrices=False)
            cut = ((jnp.cumsum(sizes) - self._radius) / jnp.arange(1, len(sizes) + 1, dtype=sizes.dtype)).max()
            return matmul(left * jnp.maximum(sizes - jnp.maximum(cut, 0), 0)[None], right)

        self._check_size()
        return project

    def _check_size(self) -> None:
        if sum(self._shape) > SIDES_LIMIT:
            raise ValueError(
                f"experts has {sum(self._shape):,} rows and columns, over the limit of {SIDES_LIMIT:,} for a game: "
                "keep those with the most rounds."
            )

    def _drift(self, rate: Array, first: Index | int) -> Float[Array, " sides"]:
        """ln cosh η times the number of rounds to come in each row, and then in each column."""
        later = (indices(self.rounds) >= first).astype(self._dtype)
        counts = map(jax.ops.segment_sum, (later, later), (self.rows, self.columns), self._shape)
        return jnp.log1p(2 * jnp.sinh(rate / 2) ** 2) * jnp.concatenate(list(counts))

    def _tuning(self) -> Number:
        self._check_size()
        rates = jnp.geomspace(1e-4, 16, 1024, dtype=self._dtype)
        return rates[jnp.argmin(jax.vmap(lambda rate: jax.nn.logsumexp(self._drift(rate, 0)) / rate)(rates))]

    def _potential(self, walk: Array, tuning: Number, first: Index | int) -> Number:
        corner = jnp.pad(tuning * self._cells(walk[0]), ((0, self._shape[1]), (self._shape[0], 0)))
        exponents = jnp.linalg.eigvalsh(corner + corner.T + jnp.diag(self._drift(tuning, first)))
        return self._radius / tuning * jax.nn.logsumexp(exponents)

    def _products(self, weights: PerRound) -> tuple[Product, Product]:
        """Return the products with the matrix A of weights and with Aᵀ, where A is turned to be tall."""
        tall, length, side = self._shape[0] >= self._shape[1], max(self._shape), min(self._shape)
        if length * side <= _DENSE * self.rounds:
            dense = self._cells(weights) if tall else self._cells(weights).T
            return functools.partial(matmul, dense), functools.partial(matmul, dense.T)
        long, short = (self.rows, self.columns) if tall else (self.columns, self.rows)
        return (
            lambda basis: jax.ops.segment_sum(weights[:, None] * basis[short], long, length),
            lambda images: jax.ops.segment_sum(weights[:, None] * images[long], short, side),
        )


def _krylov(times: Product, back: Product, side: int, dtype: Any) -> Float[Array, "side vectors"]:
    """Orthonormal vectors that span the powers of AᵀA on one start, with zeros once nothing is new."""

    def step(carry: tuple[Array, Array], number: Array) -> Scanned:
        found, vector = carry
        size = jnp.linalg.norm(vector)
        for _ in range(2):  # once leaves as much rounding as signal, when little is new
            vector = vector - matmul(matmul(found, vector), found)
        left = jnp.linalg.norm(vector)
        vector = jnp.where(left > 64 * jnp.finfo(dtype).eps * size, vector / jnp.maximum(left, 1e-30), 0)
        return (found.at[number].set(vector), back(times(vector[:, None]))[:, 0]), None

    # Any start will do that is not orthogonal to the top vector, so the same random one serves every call.
    start = jax.random.normal(jax.random.key(0), (side,), dtype)
    found = jnp.zeros((_KRYLOV, side), dtype)
    return tracing.scan(step, (found, start), indices(_KRYLOV))[0][0].T


@jax.jit
def _top_value(members: TraceNorm, weights: PerRound) -> Number:
    scale = lax.stop_gradient(jnp.maximum(jnp.abs(weights).max(), 1e-18))
    (times, back), side = members._products(lax.stop_gradient(weights) / scale), min(members._shape)
    basis = jnp.eye(side, dtype=weights.dtype) if side <= _KRYLOV else _krylov(times, back, side, weights.dtype)
    images = times(basis)
    # At the top vector v the value ‖Av‖ is stationary in v, so v needs no gradient.
    vector = matmul(basis, jnp.linalg.eigh(matmul(images.T, images))[1][:, -1:])
    return scale * safe_sqrt((members._products(weights / scale)[0](vector) ** 2).sum())
