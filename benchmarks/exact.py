"""Time `exact.solve` at its limits, and a million two-round games against NumPy.

Run: python benchmarks/exact.py
"""

from functools import partial
from typing import Any

import jax
import numpy as np
from timing import hardware, seconds, side_by_side

import jaxminimax as jm


def numpy_two_round(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, ...]:
    """The same seven results from two contiguous (experts, games) arrays, the layout that suits NumPy."""
    total, difference = first + second, first - second
    l00, l11 = total.min(axis=0), 2 - total.max(axis=0)
    l01, l10 = 1 + difference.min(axis=0), 1 - difference.max(axis=0)
    if_zero, if_one, value = (1 + l00 - l01) / 2, (1 + l10 - l11) / 2, 1 - (l00 + l01 + l10 + l11) / 4
    opening, penalty = 0.5 + (l00 + l01 - l10 - l11) / 4, np.abs(if_one - if_zero) / 2
    return opening, if_zero, if_one, (if_zero + if_one) / 2, value, value + penalty, penalty


def main() -> None:
    print(hardware())
    rng, rounds = np.random.default_rng(0), np.arange(14)
    games: list[tuple[str, int, dict[str, Any]]] = [
        ("nothing observed", 14, {"observed": rounds < 0}),
        ("every other round observed", 14, {"observed": rounds % 2}),
        ("only the first round hidden", 14, {"observed": rounds > 0}),
        ("random queries", 8, {"cost": 0.1}),
        ("deterministic queries", 5, {"cost": 0.1, "randomized": False}),
    ]
    jm.exact.solve([[0, 0], [1, 1]], cost=0.1)  # loads SciPy
    for name, length, rules in games:
        times = [seconds(partial(jm.exact.solve, rng.random((8, length)), **rules)) for _ in range(3)]
        print(f"solve, {length} rounds, {name}: {min(times):.2f} to {max(times):.2f} s")

    tables = rng.random((1_000_000, 8, 2), np.float32)
    ours = partial(jax.jit(jax.vmap(jm.exact.two_round)), jax.device_put(tables))
    rival = partial(numpy_two_round, *np.ascontiguousarray(tables.T))
    fast, slow = side_by_side(ours, rival)
    np.testing.assert_allclose(jax.tree.leaves(ours()), rival(), atol=1e-5)
    print(f"two_round, a million games: {1e3 * fast.best:.0f} ms; NumPy {1e3 * slow.best:.0f} ms")


if __name__ == "__main__":
    main()
