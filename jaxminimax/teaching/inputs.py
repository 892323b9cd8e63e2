"""Checks on classes, targets and examples."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from jaxminimax._checks import ArrayInput, as_count, as_nonnegative, check_binary, is_traced, numeric, reject_first


@jax.jit
def all_binary(table: Array) -> Bool[Array, ""]:
    """Whether a table holds only 0 and 1. Arithmetic reductions are several times faster than `all`."""
    if table.dtype == bool:
        return jnp.array(True)
    if jnp.issubdtype(table.dtype, jnp.floating):
        return jnp.abs(table * (1 - table)).sum() == 0
    return jax.lax.bitcast_convert_type(table, f"uint{8 * table.dtype.itemsize}").max() <= 1


def as_hypotheses(hypotheses: ArrayInput) -> Any:
    """Check a class. A JAX array stays where it is, uncopied, and anything else becomes NumPy bools."""
    table = numeric("hypotheses", hypotheses)
    if table.ndim != 2 or 0 in table.shape:
        raise ValueError(
            f"hypotheses has shape {table.shape}: give an (N, T) array with a row per hypothesis "
            "and a column per point, and at least one of each."
        )
    if is_traced(table) or table.dtype == bool:
        return table
    if isinstance(table, jax.Array):
        with jax.ensure_compile_time_eval():
            if all_binary(table):
                return table
    check_binary("hypotheses", table)
    return np.asarray(table, bool)


def require_concrete(caller: str, alternative: str, *values: Any) -> None:
    """Refuse to be traced."""
    if is_traced(values):
        raise ValueError(f"{caller} cannot run under jit or vmap: {alternative}.")


def as_target(target: Any, count: int) -> int:
    """Check the index of a row."""
    if np.ndim(target):
        raise ValueError(
            f"target has shape {np.shape(target)}: give the index of one row of hypotheses, "
            "and map greedy_cover over several with jax.vmap."
        )
    index = as_count("target", target, minimum=0)
    if index >= count:
        raise ValueError(f"target is {index} but hypotheses has {count} rows: give an index below {count}.")
    return index


def as_examples(points: ArrayInput, labels: ArrayInput, pool: int) -> tuple[Any, Any]:
    """Check labelled points from a pool of that size."""
    points, labels = numeric("points", points), numeric("labels", labels)
    if points.ndim != 1:
        raise ValueError(f"points has shape {points.shape}: give a flat array of column indices.")
    if labels.shape != points.shape:
        raise ValueError(f"labels has shape {labels.shape}: give one label for each of {len(points)} points.")
    if points.dtype == bool and points.size:
        raise ValueError("points holds bools: give column indices, such as np.flatnonzero(points).")
    check_binary("labels", labels)
    if not is_traced(points):
        points = np.asarray(points)
        bad = ~((points >= 0) & (points < pool) & (points == np.floor(points)))
        reject_first("points", points, bad, f"give the index of a column of hypotheses, from 0 to {pool - 1}")
        points = points.astype(np.int32)
    return points, labels


def acceptable_rows(
    table: np.ndarray, target: int, tolerance: float | None, outcomes: ArrayInput | None
) -> Bool[np.ndarray, " hypotheses"]:
    """The rows whose loss exceeds the target's by at most `tolerance`; by default, the target's copies."""
    count, pool = table.shape
    allowed = 0.0 if tolerance is None else float(as_nonnegative("tolerance", tolerance))
    truth = table[target] if outcomes is None else np.asarray(numeric("outcomes", outcomes))
    if truth.shape != (pool,):
        transposed = "hypotheses looks transposed, so pass hypotheses.T"
        mend = transposed if truth.shape == (count,) else f"give one for each of the {pool} points"
        raise ValueError(f"outcomes has shape {truth.shape}: {mend}.")
    check_binary("outcomes", truth)
    errors = np.count_nonzero(table != truth.astype(bool), axis=1)
    # The margin lets a tolerance of 0.7 admit 7 errors in 10 even after rounding to float32.
    return errors - errors[target] <= allowed * pool * (1 + 2.0**-23)
