"""The guarded label buyer's regret + cost × labels, its bound and its CPU time, beside those of another checkout.

    PYTHONPATH=OTHER_CHECKOUT python benchmarks/buyer.py TABLE... --save other.json
    python benchmarks/buyer.py TABLE... --against other.json

Each run shuffles the rows. `--passes` counts those of guess and check in the timed game, for the H100 model.
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np

import jaxminimax as jm
from jaxminimax.kernels import devices

COSTS, KEY = (0.05, 0.3), jax.random.key(0)


def totals(table: jm.tables.Table, cost: float, runs: int) -> dict[str, float]:
    """Measure the mean total with its standard error, and the bound."""
    forecaster, experts, paid = jm.Guarded(jm.LabelEfficient(cost)), np.float32(table.experts), []
    for run in range(runs):
        order = np.random.default_rng(run).permutation(len(table.outcomes))
        record = jm.play(forecaster, experts[:, order], table.outcomes[order], key=jax.random.key(run))
        paid.append(float(record.regret) + cost * int(record.labels))
    bound = float(jm.regret_bound(forecaster, experts, key=KEY).mean)
    return {"total": np.mean(paid), "stderr": np.std(paid, ddof=1) / np.sqrt(runs), "bound": bound}


def large_game() -> jm.Record:
    random = np.random.default_rng(0)
    experts, outcomes = random.random((256, 16_384), np.float32), random.integers(2, size=16_384)
    return jax.block_until_ready(jm.play(jm.Guarded(jm.LabelEfficient(0.1)), experts, outcomes, key=KEY))


def cpu_seconds() -> float:
    """Time the large game on all threads together, at best of four."""
    marks = [time.process_time(), *(large_game() and time.process_time() for _ in range(4))]
    return float(np.diff(marks).min())


def passes() -> int:
    from jaxminimax.forecasters.label_efficient import soft

    seen, kernel = [], soft.guess_and_check

    def counting(attempt: Any, *rest: Any) -> Any:
        return kernel(lambda *now: jax.debug.callback(lambda: seen.append(1)) or attempt(*now), *rest)

    with mock.patch.object(soft, "guess_and_check", counting), devices.forced("accelerator"):
        large_game()
    jax.effects_barrier()
    return len(seen)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", type=Path)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--save", type=Path)
    parser.add_argument("--against", type=Path)
    parser.add_argument("--passes", action="store_true")
    given = parser.parse_args()
    other = json.loads(given.against.read_text()) if given.against else {}
    found = {"256 × 16,384": {"CPU seconds": cpu_seconds()}}
    for path in given.tables:
        found |= {f"{path.stem} at {cost}": totals(jm.tables.read(path), cost, given.runs) for cost in COSTS}
    ratios: dict[str, list[float]] = {}
    for name, figures in found.items():
        print(name, *(f"{figure} {value:.2f}" for figure, value in figures.items()), sep="; ")
        for figure in figures.keys() - {"stderr"} if name in other else ():
            ratios.setdefault(figure, []).append(figures[figure] / other[name][figure])
    for figure, each in sorted(ratios.items()):
        print(f"{figure}, over the other's: {np.round(each, 2)}, geometric mean {np.exp(np.log(each).mean()):.2f}")
    if given.passes:
        print(passes(), "passes")
    if given.save:
        given.save.write_text(json.dumps(found))


if __name__ == "__main__":
    main()
