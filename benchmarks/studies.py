"""How long an 18-cell study takes from a cold start, which is nearly all compilation.

Run: python benchmarks/studies.py [--baseline CHECKOUT] [budgets] [lengths]

`budgets` is LabelEfficient at nine budgets, and `lengths` is three forecasters at three lengths. Both play two edges of
Planted. Each study runs in a new process with no compilation cache. With
--baseline, the same studies also run on the jaxminimax in that folder.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path


def seconds(case: str) -> float:
    """Time one study in this process."""
    import jax

    import jaxminimax as jm

    if case == "budgets":
        rounds, adversaries = [1024], [jm.adversaries.Planted(0, 0.1), jm.adversaries.Planted(0, 0.2)]
        forecasters = [jm.LabelEfficient(budget=budget) for budget in range(16, 160, 16)]
    else:
        rounds, adversaries = [256, 1024, 4096], [jm.adversaries.Planted(0, 0.1), jm.adversaries.Planted(0, 0.2)]
        forecasters = [jm.Minimax(32), jm.baselines.Hedge(), jm.baselines.LabelEfficientHedge(0.1)]
    start = time.perf_counter()
    tables = jm.studies.Generated("binary", 8, rounds)
    assert len(jm.studies.Study(tables, forecasters, adversaries, games=16, key=jax.random.key(0)).run().table) == 18
    return time.perf_counter() - start


def in_new_process(case: str, checkout: Path) -> float:
    environment = os.environ | {"PYTHONPATH": str(checkout), "JAX_ENABLE_COMPILATION_CACHE": "false"}
    return float(subprocess.check_output([sys.executable, __file__, "--here", case], env=environment))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=["budgets", "lengths"])
    parser.add_argument("--baseline", type=Path)
    parser.add_argument("--here", action="store_true", help="time one case in this process, and print the seconds")
    options = parser.parse_args()
    if not set(options.cases) <= {"budgets", "lengths"}:
        parser.error("the cases are budgets and lengths")
    if options.here:
        return print(seconds(options.cases[0]))
    for case in options.cases:
        ours = in_new_process(case, Path(__file__).parents[1])
        print(f"{case}: {ours:.1f} s", flush=True)
        if options.baseline:
            theirs = in_new_process(case, options.baseline)
            print(f"  the baseline {theirs:.1f} s, so {ours / theirs:.2f} of its time", flush=True)
    from timing import hardware

    print(hardware())


if __name__ == "__main__":
    main()
