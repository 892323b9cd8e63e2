"""Lesson lengths by each method, with every model of a table as the target in turn.

Run: python benchmarks/teaching_lengths.py TABLE.csv [--flips 1]
The table has a row per point and a 0/1 column per model. A column named `outcome` is left out.
"""

import argparse
import time

import numpy as np
import pandas as pd
from timing import hardware

import jaxminimax as jm


def random_length(table: np.ndarray, target: int, need: int, rng: np.random.Generator) -> int:
    """How many truly labelled points, drawn uniformly with replacement, cover each rival `need` times."""
    differs = table != table[target]
    differs = differs[differs.any(axis=1)]
    owed, drawn = np.full(len(differs), need), 0
    while len(owed):
        covers = differs[:, rng.integers(table.shape[1], size=256)].cumsum(axis=1)
        left = covers[:, -1] < owed
        if not left.any():
            return drawn + 1 + int((covers >= owed[:, None]).all(axis=0).argmax())
        differs, owed, drawn = differs[left], (owed - covers[:, -1])[left], drawn + 256
    return 0


def report(name: str, lengths: list[int], note: str = "") -> None:
    """Print one row of the table."""
    print(f"{name:<15}{np.mean(lengths):>8.2f}{np.median(lengths):>8.0f}{max(lengths):>8}  {note}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table")
    parser.add_argument("--flips", type=int, default=0)
    parser.add_argument("--draws", type=int, default=20, help="random lessons per target")
    arguments = parser.parse_args()
    table = pd.read_csv(arguments.table).drop(columns="outcome", errors="ignore").to_numpy().T.copy()
    targets, flips = range(len(table)), arguments.flips
    jm.teaching.teach(table, 0)  # checks the table, and compiles
    table = table.astype(bool)
    print(hardware())
    print(f"{len(table)} models, {len(np.unique(table, axis=0))} distinct, on {table.shape[1]} points")
    print(f"{'':<15}{'mean':>8}{'median':>8}{'most':>8}")

    shortest: list[int] = []
    for method in "optimal", "greedy", "active":
        start = time.perf_counter()
        lessons = [jm.teaching.teach(table, target, method=method, flips=flips) for target in targets]
        seconds = time.perf_counter() - start
        lengths = [len(lesson) for lesson in lessons]
        shortest = shortest or lengths
        matched, proven = np.equal(lengths, shortest).sum(), sum(lesson.optimal for lesson in lessons)
        report(method, lengths, f"{matched} as short as optimal, {proven} proven so; {seconds:.2f} s in all")
        if method == "greedy":
            report("greedy's bound", [lesson.lower_bound for lesson in lessons])

    rng, draws = np.random.default_rng(0), range(arguments.draws)
    report("random", [random_length(table, target, 2 * flips + 1, rng) for target in targets for _ in draws])


if __name__ == "__main__":
    main()
