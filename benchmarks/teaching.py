"""Time `teach` against NumPy greedy covers, for one target of a random class.

Run: python benchmarks/teaching.py [--size 10000]
"""

import argparse
from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
import numpy as np
from timing import hardware, side_by_side

import jaxminimax as jm


def plain_counts(table: np.ndarray, rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """How many of the rows differ from the labels on each point, as one would first write it."""
    return (table[rows] != labels).sum(axis=0)


def tuned_counts(table: np.ndarray, rows: np.ndarray, labels: np.ndarray, block: int = 128) -> np.ndarray:
    """The same, summed without widening, in blocks that stay in cache."""
    summable = table.view(np.uint8) if table.itemsize == 1 else table
    ones = np.zeros(table.shape[1], np.int32)
    for start in range(0, len(rows), block):
        ones += summable[rows[start : start + block]].sum(axis=0, dtype=summable.dtype).astype(np.int32)
    return np.where(labels, len(rows) - ones, ones)


def numpy_greedy(counts: Callable[..., np.ndarray], table: np.ndarray, target: int) -> list[int]:
    """Greedy cover that recounts, at each step, over the rivals that are left."""
    rows, labels, points = np.delete(np.arange(len(table)), target), table[target], []
    while len(rows) and (gains := counts(table, rows, labels)).any():
        points.append(int(gains.argmax()))
        rows = rows[table[rows, points[-1]] == labels[points[-1]]]
    return points


def compare(name: str, table: np.ndarray, target: int, repeats: int) -> None:
    """Check that all three choose the same points, and print their times."""
    works = [
        partial(jm.teaching.teach, jnp.asarray(table), target),
        partial(numpy_greedy, plain_counts, table, target),
        partial(numpy_greedy, tuned_counts, table, target),
    ]
    ours, plain, tuned = side_by_side(*works, repeats=repeats)
    points = works[0]().points.tolist()
    assert points == works[1]() == works[2]()
    print(
        f"{name}, {len(points)} examples: teach {ours.best * 1e3:.1f} ms (+{ours.compilation:.1f} s once); "
        f"plain NumPy {plain.best * 1e3:.0f} ms, ratio {ours.best / plain.best:.3f}; "
        f"tuned NumPy {tuned.best * 1e3:.0f} ms, ratio {ours.best / tuned.best:.3f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=10_000, help="the number of hypotheses, and of points")
    size = parser.parse_args().size
    print(hardware())
    table = np.random.default_rng(0).integers(2, size=(size, size), dtype=bool)
    for dtype in bool, np.uint8, np.float32:
        compare(f"random {size} x {size}, {np.dtype(dtype)}", table.astype(dtype), 0, repeats=10)
    points = size // 10
    compare(f"worst case on {points} points", jm.teaching.classes.singletons(points, empty=True), points, 2)


if __name__ == "__main__":
    main()
