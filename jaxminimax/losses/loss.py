"""The base of every loss, whose methods suit any convex loss of a real prediction, and the losses of real outcomes.

Methods take one round: a `column` holds every expert's prediction for it. Callers map them over rounds.
"""

import itertools
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float, Real

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput, Scalar
from jaxminimax._pytrees import Range, Settings, ranged, settings
from jaxminimax.kernels import Flag, Number, PerExpert
from jaxminimax.kernels.reductions import clip_rounding, hard_maximum, negligible

Column = Real[Array, "experts ..."]  # (N,) numbers or labels, or (N, K) chances
Prediction = Float[Array, "*classes"]


class Loss(Settings):
    """The base of every loss. For your own, write `__call__` in JAX; the other methods are internal.

    It must be convex in the prediction, with a slope that is monotone in the outcome, as every convex function of
    `outcome − prediction` is. Bounds hold for outcomes between the attributes `low` and `high`, which by default are
    the table's least and greatest predictions. It is tried on a grid there, and refused if it breaks either rule.

    Example:
        >>> class Huber(jm.losses.Loss):
        ...     def __call__(self, prediction, outcome):
        ...         miss = jnp.abs(outcome - prediction)
        ...         return jnp.where(miss < 1, miss**2 / 2, miss - 0.5)
        >>> float(Huber()(1.0, 4.0))
        2.5
    """

    low: Scalar | None = None
    high: Scalar | None = None
    # Whether minimax plays against the loss's tangent at its own prediction, and not the loss itself.
    linearised = True
    # Whether the value of the game on `branches` is the game's own, and not only a bound on it.
    tight = False
    # The greatest rate at which exp(−rate · loss) is concave, if weighted means should use it.
    exp_concavity: float | None = None
    # The shape of a prediction, and whether it is a chance for each class.
    shape: Any = ()
    has_classes: Any = False
    # The number of outcomes, or None if they are real numbers.
    outcome_count: Any = None
    # The ends of the errors for an impossible outcome, and for an impossible prediction.
    outcome_hint: Any = "give a finite number"
    prediction_hint: Any = "keep the prediction finite"
    centring_hint = "try centring and scaling the experts and the outcomes alike"
    # The power of a miss that the loss grows as.
    _degree = 2
    # The rate at which the aggregating algorithm's regret is at most ln N / rate, if there is one.
    mixability: Any = None

    def __call__(self, prediction: ArrayInput, outcome: ArrayInput) -> Float[Array, "..."]:
        """The loss of each prediction on its outcome."""
        raise NotImplementedError(f"{type(self).__name__} must define __call__(prediction, outcome).")

    # Checks

    def checked(self, experts: ArrayInput) -> Any:
        """A table in working form, with its shape checked, and its values too if they are concrete."""
        table = checks.table_shape(experts)
        if not checks.is_traced(table):
            host = checks.in_working_precision(table)
            checks.reject_first("experts", np.asarray(table), np.isinf(host), "give a finite number, or NaN for a gap")
            if (empty := np.isnan(host).all(axis=0)).any():
                raise ValueError(f"experts has no prediction for round {empty.argmax()}: drop that round, or fill it.")
            self.check_precision(table)
            self.check_convex(table)
        return checks.as_float(table)

    def spoiled_by_float32(self, table: Any, outcomes: Any = None) -> bool:
        """Whether float32 would blur the experts' differences or their misses by a twentieth, or cannot hold them."""
        stride = max(min(table.size >> 16, table.shape[1] >> 6), 1)
        table = np.atleast_3d(table)[:, ::stride]
        table = table[..., table.shape[2] // 2].astype(float)  # of quantiles, the middle one
        exact = table if outcomes is None else np.asarray(outcomes, float)[None, ::stride]
        rounded, given = (checks.in_working_precision(each, np.float32).astype(float) for each in (table, exact))
        if outcomes is None:
            gap = _mean(np.fmax.reduce(table) - np.fmin.reduce(table))
            # Rates come from sums of squared losses.
            if gap and not 1e-14 < gap < (1e37 / (stride * table.shape[1])) ** (1 / 2 / self._degree):
                return True
        else:
            misses = np.sort(_mean(abs(rounded - given)))
            gap = misses[(len(misses) - 1 + (misses == 0).sum()) // 2]  # the median expert, of those who ever miss
        return bool(0 < gap < 20 * _mean(abs(given - exact).ravel()))

    def check_precision(self, table: Any, outcomes: Any = None) -> None:
        """Refuse a concrete table, or its outcomes, if it is played in float32 and that would spoil it."""
        if checks.float_dtype(table) == np.float32 and self.spoiled_by_float32(table, outcomes):
            raise ValueError(
                f"{'experts' if outcomes is None else 'outcomes'} holds numbers that float32 would spoil: pass float64 "
                f"arrays under jax.enable_x64(), or {self.centring_hint}."
            )

    def check_convex(self, predictions: Any) -> None:
        """Try a user's loss on a grid over these concrete predictions and its range. Refuse it if no bound holds."""
        if self.tight or self.shape or checks.is_traced(self):
            return
        given = np.asarray(predictions, float).ravel()
        ends = [np.nanmin(given), np.nanmax(given), *(end for end in (self.low, self.high) if end is not None)]
        typical = np.nanquantile(np.r_[given[:: len(given) // 4096 + 1], ends], np.linspace(0, 1, 16))
        points = np.sort(np.r_[np.linspace(min(ends), max(ends), 33), typical])
        outcomes = np.clip(points, self.low, self.high) if ends[2:] else points
        with jax.ensure_compile_time_eval(), jax.enable_x64(), jax.numpy_dtype_promotion("standard"):
            if checks.is_traced(grid := _on_grid(self, points, outcomes)):
                return
        values = np.where(np.isfinite(grid := np.asarray(grid)), grid, np.nan)
        slack = 1e-4 * np.fmax.reduce(abs(values), axis=1, keepdims=True)
        a, b, c = triples = np.array(list(itertools.combinations(range(len(points)), 3))).T
        share = (points[b] - points[a]) / np.maximum(points[c] - points[a], 1e-300)
        excess = np.nan_to_num(values[:, b] - (1 - share) * values[:, a] - share * values[:, c] - slack)
        if excess.max() > 0:
            y, worst = np.unravel_index(excess.argmax(), excess.shape)
            found = ", ".join(f"{values[y, at]:.6g} at {points[at]:.6g}" for at in triples[:, worst])
            raise ValueError(
                f"loss is not convex in the prediction, so no bound would hold: for the outcome {outcomes[y]:.6g}, "
                f"{type(self).__name__} gives {found}. Use a convex loss, such as Huber's."
            )
        rises = np.diff(values, axis=1)
        excess = np.nan_to_num(np.fmax(rises - rises[[0, -1]].max(axis=0), rises[[0, -1]].min(axis=0) - rises) - slack)
        if excess.max() > 0:
            y, at = np.unravel_index(excess.argmax(), excess.shape)
            found = ", ".join(f"{rises[row, at]:.6g} for the outcome {outcomes[row]:.6g}" for row in (0, y, -1))
            raise ValueError(
                f"loss has a slope that is not monotone in the outcome, so no bound would hold: from the prediction "
                f"{points[at]:.6g} to {points[at + 1]:.6g}, {type(self).__name__} changes by {found}. Use a convex "
                "function of outcome − prediction, if need be on a rescaled table."
            )

    def for_table(self, table: Any) -> Self:
        """The loss with whatever it leaves to the table filled in."""
        xp = checks.library(table)
        ends = {"low": (self.low, xp.nanmin, xp.minimum), "high": (self.high, xp.nanmax, xp.maximum)}
        given = self.high if self.low is None else self.low
        for name, (end, extreme, widen) in ends.items():
            if end is None:
                end = extreme(xp.asarray(table))
                end = end if given is None or checks.is_traced(given) else widen(end, xp.asarray(given, end.dtype))
            self = self._replace(**{name: end if checks.is_traced(end) else float(end)})
        return self

    def _is_sound(self) -> Flag | bool:
        return super()._is_sound() & (self.low is None or self.high is None or self.low <= self.high)

    def is_table(self, table: Array) -> Flag:
        """Whether a table, or a column of one, holds only possible predictions and gaps that can be filled."""
        return ~jnp.isinf(table).any() & ~jnp.isnan(table).all(axis=0).any()

    def are_outcomes(self, outcomes: Any) -> Any:
        """Which outcomes are possible, for NumPy and JAX arrays alike."""
        return abs(outcomes) < np.inf

    def are_predictions(self, predictions: Array) -> Bool[Array, "..."]:
        """Which predictions are possible, up to rounding."""
        return jnp.isfinite(predictions)

    # Columns

    def awake(self, table: Array) -> Bool[Array, "experts *rounds"]:
        """Where a table, or a column of it, has no gap."""
        return ~jnp.isnan(table)

    def filled(self, table: Array) -> Array:
        """A table or a column in which each gap stands for the mean of its round's other experts."""
        known = ~jnp.isnan(table)
        present = jnp.where(known, table, 0)
        return jnp.where(known, present, (present.sum(axis=0) / known.sum(axis=0, dtype=table.dtype))[None])

    def mix(self, column: Column, weights: PerExpert) -> Prediction:
        """The experts' mean prediction, under weights that need not sum to 1."""
        mean = (weights * column).sum() / weights.sum()
        return clip_rounding(mean, column.min(), column.max())

    def tidy(self, prediction: Prediction) -> Prediction:
        """A prediction without the harm that rounding may have done to it."""
        return prediction

    # Scores

    def within(self, outcome: Array) -> Array:
        """The nearest outcome for which the bounds hold."""
        return jnp.clip(
            outcome, *(None if end is None else jnp.asarray(end, outcome.dtype) for end in (self.low, self.high))
        )

    def of_experts(self, column: Column, outcome: Number) -> PerExpert:
        return jax.vmap(self, (0, None))(column, outcome)

    def charges(self, column: Column, outcome: Number) -> PerExpert:
        """Each expert's loss, up to a constant, and finite."""
        return self.of_experts(column, outcome)

    def regrets(self, prediction: Prediction, column: Column, outcome: Number) -> PerExpert:
        """The prediction's loss less each expert's."""
        return self(prediction, outcome) - self.of_experts(column, outcome)

    def extremes(self, low: Number, high: Number) -> Float[Array, " 2"]:
        """The two outcomes at which predictions between `low` and `high` differ most."""
        return jnp.stack([jnp.asarray(end, low.dtype) for end in (self.low, self.high)])

    def worst_regrets(self, prediction: Prediction, column: Column) -> PerExpert:
        """The most that a prediction can lose to each expert, whatever the outcome."""
        ends = self.extremes(jnp.minimum(column.min(), prediction), jnp.maximum(column.max(), prediction))
        return jnp.maximum(*(self.regrets(prediction, column, end) for end in ends))

    def spread(self, column: Column) -> Number:
        """The most by which two experts' losses can differ."""
        return jnp.ptp(self.branches(column), axis=1).max()

    def distances(self, column: Column, expert: Array) -> PerExpert:
        """The most by which each expert's loss can differ from that one's."""
        branches = self.branches(column)
        return jnp.abs(branches - branches[:, expert, None]).max(axis=0)

    def gradient(self, prediction: Prediction, outcome: Number) -> Prediction:
        return jax.grad(self)(prediction, outcome)

    def tangent_regrets(self, prediction: Prediction, column: Column, outcome: Number) -> PerExpert:
        """The regrets under the loss's tangent at the prediction, which convexity makes at least the true ones."""
        gradient = self.gradient(prediction, outcome)
        return (gradient[None] * (prediction[None] - column)).reshape(len(column), -1).sum(axis=1)

    # Minimax

    def slopes(self, column: Column) -> tuple[Number, Number]:
        """A and B, both positive: between the experts, minus the gradient lies in [−A, B]."""
        low, high = column.min(), column.max()
        least, greatest = self.extremes(low, high)
        gradients = jnp.stack([self.gradient(end, outcome) for end in (low, high) for outcome in (least, greatest)])
        return jnp.maximum(gradients.max(), 1e-12), jnp.maximum(-gradients.min(), 1e-12)

    def branches(self, column: Column) -> Float[Array, "outcomes experts"]:
        """The experts' losses under each outcome that a minimax adversary would choose."""
        (down, up), gaps = self.slopes(column), column - column[0]
        return jnp.stack([down * gaps, -up * gaps])

    def equalise(self, values: Float[Array, " outcomes"], column: Column) -> tuple[Prediction, Number]:
        """The prediction with the least worst case of its loss plus `values` over the branches, and that least."""
        down, up = self.slopes(column)
        prediction = clip_rounding(column[0] + (values[1] - values[0]) / (down + up), column.min(), column.max())
        return prediction, (up * values[0] + down * values[1]) / (down + up)

    # The guard

    def worst_extra_loss(self, prediction: Prediction, target: Prediction) -> Number:
        """A share θ of the way to `target` costs at most x, if θ times this is at most `affordable_extra_loss(x)`."""
        return self.worst_regrets(target, prediction[None])[0]

    def affordable_extra_loss(self, risk: Float[Array, "*block"]) -> Float[Array, "*block"]:
        """The most of `worst_extra_loss` that costs at most `risk`."""
        return risk

    def saving(self, prediction: Prediction, target: Prediction, outcome: Number) -> Partial:
        """The loss saved as a function of that share. It holds only numbers, so that a loop over rounds is cheap."""
        return Partial(_saving, self, prediction, target, outcome)


@jax.jit
def _on_grid(loss: Loss, predictions: Array, outcomes: Array) -> Float[Array, "outcomes predictions"]:
    return jax.vmap(loss.of_experts, (None, 0))(predictions, outcomes)


def _saving(loss: Loss, prediction: Number, target: Number, outcome: Number, share: Number) -> Number:
    return loss.regrets(prediction, part_way(prediction, target, share)[None], outcome)[0]


def parabola(at_target: Number, curvature: Number, share: Number) -> Number:
    """Return the square loss saved by a share of a move that saves `at_target` in all."""
    return share * (at_target + (1 - share) * curvature)


def _lower_line(intercepts: tuple[Number, Number], slopes: tuple[Number, Number], share: Number) -> Number:
    return jnp.minimum(intercepts[0] + share * slopes[0], intercepts[1] + share * slopes[1])


def _mean(values: np.ndarray) -> Any:
    """The mean of the finite values along the last axis, or 0 if there are none."""
    return np.where(known := np.isfinite(values), values, 0).sum(axis=-1) / np.maximum(known.sum(axis=-1), 1)


def part_way(start: Array, target: Array, share: Number) -> Array:
    """The point a share of the way from `start` to `target`, exact at both ends."""
    return lax.select(share < 1, start + share * (target - start), target)


def as_floats(*values: ArrayInput) -> Sequence[Array]:
    """Arrays of one float type, broadcast together."""
    arrays = [jnp.asarray(checks.numeric("a prediction or outcome", value)) for value in values]
    return jnp.broadcast_arrays(*(array.astype(checks.float_dtype(arrays[0])) for array in arrays))


@settings
class Square(Loss):
    """(prediction − outcome)², for (N, T) real predictions and real outcomes. It rewards the mean.

    Args:
        low: the least outcome for which bounds hold, by default the table's least prediction.
        high: the greatest. An outcome outside the range is still scored truly.

    Example:
        >>> float(jm.losses.Square()(2.0, 5.0))
        9.0
    """

    low: Scalar | None = ranged(Range(checks.as_number), default=None)
    high: Scalar | None = ranged(Range(checks.as_number), default=None)
    linearised = False
    tight = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.low, float) and isinstance(self.high, float) and self.low >= self.high:
            raise ValueError(f"low is {self.low:g} and high is {self.high:g}: give a low that is below high.")

    def __call__(self, prediction: ArrayInput, outcome: ArrayInput) -> Float[Array, "..."]:
        prediction, outcome = as_floats(prediction, outcome)
        return (prediction - outcome) ** 2

    def regrets(self, prediction: Prediction, column: Column, outcome: Number) -> PerExpert:
        return (prediction - column) * ((prediction - outcome) + (column - outcome))

    @property
    def mixability(self) -> Scalar | None:
        if self.low is None or self.high is None:
            return None
        square = jnp.square(self.high - self.low)
        return 2 / jnp.where(square > negligible(1e-30, square), square, 1e-30)

    def branches(self, column: Column) -> Float[Array, "2 experts"]:
        # Regret is convex in the outcome, so the adversary takes an end. Losses are relative to the first expert's.
        return jnp.stack([-self.regrets(column[0], column, end) for end in self.extremes(column[0], column[0])])

    def equalise(self, values: Float[Array, " 2"], column: Column) -> tuple[Prediction, Number]:
        low, high = self.extremes(column[0], column[0])
        width = jnp.where(high > low, high - low, 1)
        prediction = jnp.clip(column[0] + (values[1] - values[0]) / (2 * width), low, high)
        totals = jnp.stack([self.regrets(prediction, column[:1], end)[0] for end in (low, high)]) + values
        return prediction, hard_maximum(totals, 0)

    def saving(self, prediction: Prediction, target: Prediction, outcome: Number) -> Partial:
        return Partial(parabola, self.regrets(prediction, target[None], outcome)[0], (target - prediction) ** 2)


class Piecewise(Loss):
    """A loss of two straight pieces. Its slopes are bounded, so outcomes need no range."""

    tight, _degree = True, 1

    def prices(self, dtype: Any) -> tuple[Number, Number]:
        """A and B: the cost of a unit too high, and of a unit too low."""
        raise NotImplementedError

    def __call__(self, prediction: ArrayInput, outcome: ArrayInput) -> Float[Array, "..."]:
        prediction, outcome = as_floats(prediction, outcome)
        over, under = self.prices(prediction.dtype)
        return jnp.maximum(over * (prediction - outcome), under * (outcome - prediction))

    def for_table(self, table: Any) -> Self:
        return self

    def slopes(self, column: Column) -> tuple[Number, Number]:
        return self.prices(column.dtype)

    def gradient(self, prediction: Prediction, outcome: Number) -> Prediction:
        over, under = self.prices(prediction.dtype)
        return jnp.where(prediction > outcome, over, jnp.where(prediction < outcome, -under, 0))

    def extremes(self, low: Number, high: Number) -> Float[Array, " 2"]:
        return jnp.stack([low, high])

    def charges(self, column: Column, outcome: Number) -> PerExpert:
        # Beyond the experts an outcome costs them all alike, and a huge one would drown their differences.
        return self.of_experts(column, jnp.clip(outcome, column.min(), column.max()))

    def regrets(self, prediction: Prediction, column: Column, outcome: Number) -> PerExpert:
        over, under = self.prices(prediction.dtype)
        between = self(prediction, outcome) - self(column, outcome)
        above, below = outcome >= jnp.maximum(prediction, column), outcome <= jnp.minimum(prediction, column)
        return jnp.where(above, under * (column - prediction), jnp.where(below, over * (prediction - column), between))

    def saving(self, prediction: Prediction, target: Prediction, outcome: Number) -> Partial:
        (over, under), miss, move = self.prices(prediction.dtype), outcome - prediction, target - prediction
        intercepts = (over + under) * jnp.maximum(miss, 0), (over + under) * jnp.maximum(-miss, 0)
        return Partial(_lower_line, intercepts, (-over * move, under * move))


@settings
class Absolute(Piecewise):
    """|prediction − outcome|, for (N, T) real predictions and any real outcomes. It rewards the median.

    Example:
        >>> float(jm.losses.Absolute()(2.0, 5.0))
        3.0
    """

    def prices(self, dtype: Any) -> tuple[Number, Number]:
        return jnp.ones((), dtype), jnp.ones((), dtype)


def _is_level(level: Any) -> Any:
    return (level > 0) & (level < 1)


def _as_level(name: str, level: Any) -> Scalar:
    if isinstance(level := checks.as_number(name, level), float) and not _is_level(level):
        raise ValueError(f"level is {level:g}: give a quantile strictly between 0 and 1, such as 0.9.")
    return level


@settings
class Pinball(Piecewise):
    """The loss that rewards a quantile, for (N, T) real predictions and any real outcomes.

    Args:
        level: the quantile, strictly between 0 and 1. A unit too low costs `level`, and a unit too high `1 − level`.

    Example:
        >>> float(jm.losses.Pinball(0.75)(2.0, 6.0))
        3.0
    """

    level: Scalar = ranged(Range(_as_level, _is_level))

    def prices(self, dtype: Any) -> tuple[Number, Number]:
        level = jnp.asarray(self.level, dtype)
        return 1 - level, level
