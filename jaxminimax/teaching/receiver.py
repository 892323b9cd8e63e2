"""The receiver, which minimises mistakes."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from jaxminimax._checks import ArrayInput, as_count, is_binary, is_traced
from jaxminimax.teaching.inputs import all_binary, as_examples, as_hypotheses


def count_mistakes(table: Any, points: Any, labels: Any) -> Int[np.ndarray, " hypotheses"]:
    """Each row's mistakes on checked, concrete examples. NumPy does not compile for each length."""
    # Tallying the sample first makes the cost independent of how often points repeat.
    seen, places = np.unique(points, return_inverse=True)
    ones = np.bincount(places[np.asarray(labels, bool)], minlength=len(seen))
    zeros = np.bincount(places, minlength=len(seen)) - ones
    return ones.sum() + np.einsum("hp,p->h", np.asarray(table)[:, seen].astype(bool), zeros - ones)


def receive(
    hypotheses: ArrayInput, points: ArrayInput, labels: ArrayInput, *, slack: int = 0
) -> Bool[np.ndarray | Array, " hypotheses"]:
    """The rows that a receiver which minimises mistakes may return. It works under `jit` and `vmap`.

    Args:
        hypotheses: (N, T) values of 0 or 1, with a row per hypothesis.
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
    points, labels = as_examples(points, labels, pool)
    slack = min(as_count("slack", slack, minimum=0), len(points))
    if not is_traced(table, points, labels):
        counted = count_mistakes(table, points, labels)
        return counted <= counted.min() + slack

    columns = jnp.asarray(points).astype(jnp.int32)
    valid = (columns >= 0) & (columns < pool) & (columns.astype(points.dtype) == points)
    valid &= is_binary(labels.astype(jnp.float32))
    mistakes = (jnp.asarray(table)[:, columns].astype(bool) != labels.astype(bool)[None]).sum(axis=1)
    return (mistakes <= mistakes.min() + slack) & valid.all() & all_binary(table)
