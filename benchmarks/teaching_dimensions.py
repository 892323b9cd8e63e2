"""Time the four dimensions on random classes at their size limit, and a refusal above it.

Run: python benchmarks/teaching_dimensions.py
"""

import contextlib
from functools import partial

import numpy as np
from timing import hardware, seconds

import jaxminimax as jm

DIMENSIONS = ["vc_dimension", "littlestone_dimension", "teaching_dimension", "recursive_teaching_dimension"]


def refuse(table: np.ndarray) -> None:
    """Ask for a dimension of a class that is too large."""
    with contextlib.suppress(ValueError):
        raise SystemExit(f"Not refused: {jm.teaching.vc_dimension(table)}")


def main() -> None:
    print(hardware())
    rng = np.random.default_rng(0)
    shapes = [(40, 300), (100, 120), (300, 40), (600, 20)]
    tables = [rng.random(shape) < ones for shape in shapes for ones in (0.5, 0.15)]
    for name in DIMENSIONS:
        times = [seconds(partial(getattr(jm.teaching, name), table)) for table in tables]
        print(f"{name}: median {np.median(times):.3f} s, slowest {max(times):.2f} s")
    huge = rng.integers(2, size=(10_000, 10_000), dtype=bool)
    print(f"refusing {huge.shape}: {seconds(partial(refuse, huge)):.2f} s")


if __name__ == "__main__":
    main()
