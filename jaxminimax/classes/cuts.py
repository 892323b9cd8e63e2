"""Thresholds, intervals and stumps. In the order of x, each oracle reads the prefix sums where x changes."""

import functools
from dataclasses import field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput
from jaxminimax._pytrees import settings
from jaxminimax.classes.oracle import Draws, Heights, Oracle, as_features, as_weights, check_walk
from jaxminimax.kernels import Flag, Index, Number, PerRound, Rounds, Scanned, indices, tracing
from jaxminimax.kernels.blocks import scan_game
from jaxminimax.kernels.reductions import larger

# Beyond any sum, yet finite, so that gradients stay finite too.
_FAR = 1e30


class Run(NamedTuple):
    """Neighbouring points: their total weight, and over their cuts the extreme prefix sums and the greatest rise."""

    total: Array
    low: Array
    high: Array
    rise: Array


def point(weight: Array, cut: Bool[Array, "..."]) -> Run:
    """The run of one point, after which a cut is allowed unless the next ties with it."""
    return Run(weight, jnp.where(cut, weight, _FAR), jnp.where(cut, weight, -_FAR), jnp.full_like(weight, -_FAR))


def join(left: Run, right: Run) -> Run:
    low, high = left.total + right.low, left.total + right.high
    rise = larger(larger(left.rise, right.rise), high - left.low)
    return Run(left.total + right.total, jnp.where(low < left.low, low, left.low), larger(left.high, high), rise)


def _levels(weights: Float[Array, "points features playouts"], cuts: Array, children: int = 2) -> list[Run]:
    """A tree of runs, from the root down to the points, which are padded to a power of two."""
    spare = (0, (1 << (len(weights) - 1).bit_length()) - len(weights))
    levels = [point(jnp.pad(weights, (spare, (0, 0), (0, 0))), jnp.pad(cuts, (spare, (0, 0)))[:, :, None])]
    while (size := min(children, len(levels[0].total))) > 1:
        families = [part.reshape(-1, size, *part.shape[1:]) for part in levels[0]]
        levels.insert(0, functools.reduce(join, [Run(*(part[:, i] for part in families)) for i in range(size)]))
    return levels


@settings
class Cuts(Oracle):
    """A subclass writes `_read`. A walk is a tree of runs for each feature and playout, in the order of a heap."""

    _order: Int[Array, "rounds features"] = field(init=False)
    _places: Int[Array, "rounds features"] = field(init=False)
    _cuts: Bool[Array, "rounds features"] = field(init=False)
    binary = _built_in = _stays_inside = True
    _batch_size = 256

    def _sort(self, name: str, values: Any) -> None:
        # NumPy keeps apart values that float32 would tie, such as timestamps.
        xp = checks.library(values)
        if xp is np:
            checks.reject_first(name, np.asarray(values), np.isnan(values), "give a number, or drop that round")
        columns = xp.asarray(values).reshape(len(values), -1)
        order = xp.argsort(columns, axis=0, stable=True)
        ranked = xp.take_along_axis(columns, order, axis=0)
        cuts = xp.concatenate([ranked[1:] != ranked[:-1], xp.ones_like(ranked[:1], bool)])
        order, places = (jnp.asarray(each.astype(np.int32)) for each in (order, xp.argsort(order, axis=0)))
        with np.errstate(over="ignore"):
            self._set(**{name: checks.as_float(values)}, _order=order, _places=places, _cuts=jnp.asarray(cuts))

    @property
    def rounds(self) -> int:  # type: ignore[override]
        """T, the number of rounds."""
        return len(self._order)

    def best(self, weights: ArrayInput) -> Number:
        return _best(self, as_weights(self, weights))

    def _read(self, run: Run) -> Array:
        """h on one feature, from the run of all points with the cut before the first."""
        raise NotImplementedError

    def _height(self, run: Run) -> Float[Array, "... playouts"]:
        return self._read(join(point(jnp.zeros_like(run.total), jnp.array(True)), run)).max(axis=-2)

    def _is_sound(self) -> Flag:
        return ~jnp.stack([jnp.isnan(leaf).any() for leaf in jax.tree.leaves(self)]).any()

    def _columns(self, rounds: Rounds) -> Float[Array, "block 2"]:
        return jnp.broadcast_to(jnp.arange(2, dtype=self._dtype)[None], (len(rounds), 2))

    def _above(self, rounds: Rounds) -> Float[Array, "block members"]:
        """The prediction of each threshold on each feature. One that would split a tie repeats the one below."""
        cuts = jnp.pad(self._cuts, ((1, 0), (0, 0)), constant_values=True)
        starts = jax.lax.cummax(jnp.where(cuts, indices(len(cuts))[:, None], 0))
        return (self._places[rounds][:, None] >= starts[None]).reshape(len(rounds), -1).astype(self._dtype)

    def _in_order(self, draws: Draws, order: Int[Array, "points features"]) -> Float[Array, "points features playouts"]:
        return draws.at(order.ravel()).reshape(*order.shape, draws.count)

    def _bests(self, draws: Draws) -> Float[Array, " playouts"]:
        def step(before: Run, places: Array) -> Scanned:
            order, cuts = (jax.lax.dynamic_slice_in_dim(each, places[0], len(places)) for each in tables)
            return join(before, _levels(self._in_order(draws, order), cuts, children=4)[0]), None

        tables = (self._order, self._cuts)
        nothing = point(jnp.zeros((1, self._order.shape[1], draws.count), self._dtype), jnp.array(False))
        return self._height(scan_game(step, nothing, self.rounds, nothing.total.size)[0])[0]

    def _open(self, future: Draws) -> Run:
        check_walk(self, 8 * self._order.shape[1] << (self.rounds - 1).bit_length(), future.count)
        levels = _levels(self._in_order(future, self._order), self._cuts)
        # Node 0 is spare, so that node i has the children 2i and 2i + 1.
        return jax.tree.map(lambda *parts: jnp.concatenate(parts), levels[0], *levels)

    def _climb(self, tree: Run, index: Index, weights: Float[Array, " cases"]) -> tuple[Run, Array, Run]:
        """With each weight on this round: the root, the numbers of the nodes below it, and those nodes."""
        leaves, features = len(tree.total) // 2, indices(self._order.shape[1])
        places = self._places[index]
        path = (leaves + places)[None] >> indices(leaves.bit_length() - 1)[:, None]

        def up(own: Run, level: tuple[Array, Run]) -> Scanned:
            on_right, sibling = (level[0] & 1 == 1)[None, :, None], Run(*(part[None] for part in level[1]))
            return jax.tree.map(functools.partial(jnp.where, on_right), join(sibling, own), join(own, sibling)), own

        wide = jnp.broadcast_to(weights[:, None, None], (len(weights), *tree.total.shape[1:]))
        siblings = Run(*(part[path ^ 1, features[None]] for part in tree))
        root, nodes = tracing.scan(up, point(wide, self._cuts[places, features][None, :, None]), (path, siblings))
        return root, path, nodes

    def _probe(self, walk: Run, index: Index, drawn: Array, jumps: Array, future: Draws) -> tuple[Run, Heights]:
        return walk, self._height(self._climb(walk, index, jumps)[0])

    def _settle(self, walk: Run, index: Index, weight: Array) -> Run:
        _, path, nodes = self._climb(walk, index, weight[None])
        features = indices(path.shape[1])[None]
        return jax.tree.map(lambda old, new: old.at[path, features].set(new[:, 0], unique_indices=True), walk, nodes)


@jax.jit
def _best(experts: Cuts, weights: PerRound) -> Number:
    # A subclass's own `_bests` may be the one that calls `best`.
    (height,) = Cuts._bests(experts, Draws(lambda rounds: weights[rounds, None], 1))
    return checks.nan_unless(experts._is_sound(), height)


def _as_points(x: ArrayInput) -> Any:
    points = checks.flat("x", x)
    if not len(points):
        raise ValueError("x is empty, so there are no rounds: give a value for each round.")
    return points


@settings
class Thresholds(Cuts):
    """Every expert who predicts 1 from some value of x upwards, and 0 below it. Both constants are among them.

    A playout costs O(T), and a whole game O(T log T) for each playout.

    Args:
        x: (T,) a number for each round, in any order. Rounds that tie get the same prediction.

    Example:
        >>> jm.game_value(jm.classes.Thresholds([0.3, 0.1, 0.2]))
        Estimate(mean=1, stderr=0)
    """

    x: ArrayInput

    def __post_init__(self) -> None:
        self._sort("x", _as_points(self.x))

    def _read(self, run: Run) -> Array:
        return run.total / 2 - run.low

    _members = Cuts._above


@settings
class Intervals(Cuts):
    """Every expert who predicts 1 on an interval of x, which may be empty, and 0 outside it.

    A playout costs O(T), and a whole game O(T log T) for each playout.

    Args:
        x: (T,) a number for each round, in any order. Rounds that tie get the same prediction.

    Example:
        >>> jm.game_value(jm.classes.Intervals([0.3, 0.1, 0.2]))
        Estimate(mean=1.375, stderr=0)
    """

    x: ArrayInput

    def __post_init__(self) -> None:
        self._sort("x", _as_points(self.x))

    def _read(self, run: Run) -> Array:
        return larger(jnp.zeros_like(run.rise), run.rise) - run.total / 2


@settings
class Stumps(Cuts):
    """Every threshold on any one feature, in either direction.

    A playout costs O(dT), and a whole game O(dT log T) for each playout.

    Args:
        features: (T, d) a row of numbers for each round.

    Example:
        >>> jm.game_value(jm.classes.Stumps([[0, 5], [1, 3], [2, 4]]))
        Estimate(mean=1.5, stderr=0)
    """

    features: ArrayInput

    def __post_init__(self) -> None:
        self._sort("features", as_features(self.features))

    def _read(self, run: Run) -> Array:
        return larger(run.total / 2 - run.low, run.high - run.total / 2)

    def _members(self, rounds: Rounds) -> Float[Array, "block members"]:
        return jnp.hstack([above := self._above(rounds), 1 - above])
