"""The receiver, which minimises mistakes, and a seeded simulation of the channel to it."""

import math
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput

if TYPE_CHECKING:
    import pandas as pd

_ENTRIES_PER_BLOCK = 2**20


@jax.jit
def _all_binary(table: Array) -> Bool[Array, ""]:
    """Test whether a table holds only 0 and 1. Arithmetic reductions are several times faster than `all`."""
    if table.dtype == bool:
        return jnp.array(True)
    if jnp.issubdtype(table.dtype, jnp.floating):
        return jnp.abs(table * (1 - table)).sum() == 0
    return jax.lax.bitcast_convert_type(table, f"uint{8 * table.dtype.itemsize}").max() <= 1


def are_classes(values: Any, lowest: int = 0) -> Any:
    """Mark the whole numbers from `lowest` to 2²⁴, in NumPy or JAX."""
    if values.dtype == bool:
        return np.True_
    numbers = values.astype(np.float32 if checks.is_traced(values) else float)
    return (numbers >= lowest) & (numbers <= 2**24) & (numbers == numbers.round())


def as_hypotheses(hypotheses: ArrayInput) -> Any:
    """Check a class. A binary JAX array stays where it is, uncopied. Anything else becomes NumPy bools or ints."""
    table = checks.numeric("hypotheses", hypotheses)
    if table.ndim != 2 or 0 in table.shape:
        raise ValueError(f"hypotheses has shape {table.shape}: give N hypotheses by T points, at least one of each.")
    if checks.is_traced(table) or table.dtype == bool:
        return table
    if isinstance(table, jax.Array):
        with jax.ensure_compile_time_eval():
            if _all_binary(table):
                return table
    table = np.asarray(table)
    if ((table == 0) | (table == 1)).all():
        return table.astype(bool)
    if (abs(table) == 1).all():
        checks.check_binary("hypotheses", table)  # these are signs, and not gaps
    checks.reject_first("hypotheses", table, ~are_classes(table, -1), "give a class from 0, or -1 for no answer")
    return table.astype(np.int8 if table.max() < 128 else np.int32)


def count_classes(table: Any, classes: int | None) -> int:
    """Check the number of classes, which by default is as small as the table allows."""
    least = 2 if table.dtype == bool or isinstance(table, jax.Array) else max(int(table.max()) + 1, 2)
    return least if classes is None else checks.as_count("classes", classes, minimum=least)


def _check_labels(name: str, labels: Any, binary: bool) -> None:
    if binary:
        checks.check_binary(name, labels)
    elif not checks.is_traced(labels):
        checks.reject_first(name, labels, ~are_classes(np.asarray(labels)), "give a class, numbered from 0")


def require_concrete(caller: str, alternative: str, *values: Any) -> None:
    """Refuse to be traced."""
    if checks.is_traced(values):
        raise ValueError(f"{caller} cannot run under jit or vmap: {alternative}.")


def as_target(target: Any, count: int) -> int:
    """Check the index of a row."""
    if np.ndim(target):
        raise ValueError(f"target has shape {np.shape(target)}: give the index of one row, or vmap greedy_cover.")
    index = checks.as_count("target", target, minimum=0)
    if index >= count:
        raise ValueError(f"target is {index} but hypotheses has {count} rows: give an index below {count}.")
    return index


def as_examples(points: ArrayInput, labels: ArrayInput, pool: int, binary: bool) -> tuple[Any, Any]:
    """Check labelled points from a pool of that size."""
    points, labels = checks.numeric("points", points), checks.numeric("labels", labels)
    if points.ndim != 1:
        raise ValueError(f"points has shape {points.shape}: give a flat array of column indices.")
    if labels.shape != points.shape:
        raise ValueError(f"labels has shape {labels.shape}: give one label for each of {len(points)} points.")
    if points.dtype == bool and points.size:
        raise ValueError("points holds bools: give column indices, such as np.flatnonzero(points).")
    _check_labels("labels", labels, binary)
    if not checks.is_traced(points):
        points = np.asarray(points)
        bad = ~((points >= 0) & (points < pool) & (points == np.floor(points)))
        checks.reject_first("points", points, bad, f"give the index of a column of hypotheses, from 0 to {pool - 1}")
        points = points.astype(np.int32)
    return points, labels


def acceptable_rows(
    table: np.ndarray, target: int, tolerance: float | None, outcomes: ArrayInput, classes: int
) -> np.ndarray:
    """Mark the rows whose loss exceeds the target's by at most `tolerance`; by default, the target's copies."""
    count, pool = table.shape
    allowed = 0.0 if tolerance is None else float(checks.as_nonnegative("tolerance", tolerance))
    truth = table[target] if outcomes is None else np.asarray(checks.numeric("outcomes", outcomes))
    if truth.shape != (pool,):
        transposed = "hypotheses looks transposed, so pass hypotheses.T"
        hint = transposed if truth.shape == (count,) else f"give one for each of the {pool} points"
        raise ValueError(f"outcomes has shape {truth.shape}: {hint}.")
    if outcomes is not None:
        _check_labels("outcomes", truth, classes == 2)
    errors = np.count_nonzero((table != truth) & (truth >= 0), axis=1)
    # The margin lets a tolerance of 0.7 admit 7 errors in 10 even after rounding to float32.
    return errors - errors[target] <= allowed * pool * (1 + 2.0**-23)


def count_mistakes(table: Any, points: Any, labels: Any) -> Int[np.ndarray, " hypotheses"]:
    """Count each row's mistakes on checked, concrete examples. NumPy does not compile for each length."""
    # Tallying the sample first makes the cost independent of how often points repeat.
    (columns, labels), counts = np.unique(np.array([points, labels], np.int64), axis=1, return_counts=True)
    return np.einsum("hp,p->h", np.asarray(table)[:, columns] != labels, counts)


def receive(hypotheses: ArrayInput, points: ArrayInput, labels: ArrayInput, *, slack: int = 0) -> np.ndarray | Array:
    """Mark the rows that a receiver which minimises mistakes may return. It works under `jit` and `vmap`.

    Args:
        hypotheses: (N, T) classes from 0, a row each, with −1 for no answer.
        points: (L,) the examples' columns.
        labels: (L,) their labels.
        slack: a static count of mistakes by which a row may trail the best.

    Returns:
        An (N,) mask. Bad traced input gives one with no row in it.

    Example:
        >>> np.flatnonzero(jm.teaching.receive(jm.teaching.classes.thresholds(8), [1, 3], [0, 1])).tolist()
        [2, 3]
    """
    table = as_hypotheses(hypotheses)
    pool = table.shape[1]
    points, labels = as_examples(points, labels, pool, binary := table.dtype == bool)
    slack = min(checks.as_count("slack", slack, minimum=0), len(points))
    if not checks.is_traced(table, points, labels):
        counted = count_mistakes(table, points, labels)
        return counted <= counted.min() + slack
    columns = jnp.asarray(points).astype(jnp.int32)
    valid = (columns >= 0) & (columns < pool) & (columns.astype(points.dtype) == points)
    valid &= checks.is_binary(labels.astype(jnp.float32)) if binary else are_classes(labels)
    mistakes = (jnp.asarray(table)[:, columns].astype(jnp.int32) != labels.astype(jnp.int32)[None]).sum(axis=1)
    return (mistakes <= mistakes.min() + slack) & valid.all() & are_classes(table, -1).all()


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False)
class Delivery:
    """A count of the trials in which the receiver could have returned an unacceptable hypothesis.

    Attributes:
        failures: the trials that failed.
        trials: all of them.
        failure_rate: their ratio.
        stderr: its standard error, which is 0 only without noise, where one trial says all.
    """

    failures: int
    trials: int
    failure_rate: float
    stderr: float

    def to_frame(self) -> "pd.DataFrame":
        """List the fields as one row."""
        import pandas as pd

        return pd.DataFrame([vars(self)])

    def __repr__(self) -> str:
        return f"Delivery({self.failures} of {self.trials} failed: rate {self.failure_rate:.3g} ± {self.stderr:.2g})"


@partial(jax.jit, static_argnames=["classes", "trials"])
def _count_failures(
    answers: Int[Array, "hypotheses examples"],
    labels: Array,
    acceptable: Array,
    slack: Array,
    flips: Array,
    threshold: Array,
    key: PRNGKeyArray,
    classes: int,
    trials: int,
) -> Int[Array, ""]:
    ones, zeros = ((answers == label).astype(jnp.float32) for label in (1, 0))

    def mistakes(received: Array) -> Array:
        if classes > 2:
            return (answers != received[None]).sum(axis=1, dtype=jnp.float32)
        return (1 - zeros).sum(axis=1) + jnp.matmul(zeros - ones, received.astype(jnp.float32), precision="highest")

    def fails(trial: Array) -> Array:
        coins = jax.random.fold_in(key, trial)
        shifts = (
            jax.random.randint(jax.random.fold_in(coins, 1), labels.shape, 1, classes, jnp.int32) if classes > 2 else 1
        )
        others = (labels + shifts) % classes
        received = jnp.where(jax.random.bits(coins, labels.shape, jnp.uint32) < threshold, others, labels)
        # The adversary sees the noise, then backs the leading rival against the leading acceptable row.
        before = mistakes(received)
        friend = answers[jnp.argmin(jnp.where(acceptable, before, jnp.inf))]
        rival = answers[jnp.argmin(jnp.where(acceptable, jnp.inf, before))]
        helpful = (rival != received) & (friend == received)
        changed = helpful & (jnp.cumsum(helpful, dtype=jnp.int32) <= flips)
        after = mistakes(jnp.where(changed, jnp.where(rival < 0, (received + 1) % classes, rival), received))
        return jnp.any(~acceptable & (after <= after.min() + slack.astype(jnp.float32)))

    block = max(1, min(trials, _ENTRIES_PER_BLOCK // (sum(answers.shape) if classes == 2 else answers.size + 1)))
    return jax.lax.map(fails, jnp.arange(trials, dtype=jnp.uint32), batch_size=block).sum()


def transmit(
    hypotheses: ArrayInput,
    target: int,
    points: ArrayInput,
    labels: ArrayInput,
    *,
    slack: int = 0,
    flips: int = 0,
    noise: float = 0.0,
    tolerance: float | None = None,
    outcomes: ArrayInput | None = None,
    classes: int | None = None,
    trials: int = 10_000,
    key: PRNGKeyArray | None = None,
) -> Delivery:
    """Send any examples through the channel, and count how often they fail to teach `target`.

    A trial fails if the receiver may return any unacceptable row.

    Args:
        hypotheses: (N, T) classes from 0, a row each, with −1 for no answer.
        target: the row to send.
        points: (L,) the examples' columns.
        labels: (L,) their labels.
        slack: the receiver may return any row within this many mistakes of the best.
        flips: how many labels an adversary flips, having seen the noise. It is the worst possible if one
            hypothesis is acceptable and none has gaps, and else a heuristic.
        noise: the probability that a label becomes a uniform other class.
        tolerance: a row is acceptable if its mean error is at most this much above the target's.
        outcomes: the (T,) labels that errors are counted against; by default the target's row.
        classes: how many there are, if more than the table shows.
        trials: how often to send them. Without noise there is a single trial.
        key: needed with noise.

    Returns:
        The count and the rate of failures.

    Example:
        >>> jm.teaching.transmit(jm.teaching.classes.thresholds(8), 3, [2, 3], [0, 1]).failures
        0
    """
    require_concrete("transmit", "map receive instead", hypotheses, target, points, labels, noise, key)
    table = as_hypotheses(hypotheses)
    classes, table = count_classes(table, classes), np.asarray(table)
    acceptable = acceptable_rows(table, as_target(target, len(table)), tolerance, outcomes, classes)
    points, labels = as_examples(points, labels, table.shape[1], classes == 2)
    labels = np.asarray(labels, np.int32)
    checks.reject_first("labels", labels, labels >= classes, f"give a class below {classes}, or raise classes")
    slack, flips = (min(checks.as_count(*item, 0), len(points)) for item in [("slack", slack), ("flips", flips)])
    trials, rate = checks.as_count("trials", trials), float(checks.as_nonnegative("noise", noise))
    if rate > 1:
        raise ValueError(f"noise is {rate:g}: give a probability in [0, 1].")
    key = checks.need_key(key, "a noisy channel") if rate else checks.as_key(key)
    if not rate:
        key, trials = jax.random.key(0), 1  # no coin falls below a threshold of 0, whatever the key

    answers = table[:, points].astype(np.int32)
    threshold = np.uint32(min(round(rate * 2**32), 2**32 - 1))
    failures = int(_count_failures(answers, labels, acceptable, slack, flips, threshold, key, classes, trials))
    # Half a failure and half a success more keep a sampled 0 from claiming certainty.
    smoothed = (failures + 0.5) / (trials + 1)
    stderr = math.sqrt(smoothed * (1 - smoothed) / trials) if rate else 0.0
    return Delivery(failures, trials, failures / trials, stderr)
