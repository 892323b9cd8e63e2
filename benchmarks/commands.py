"""The `forecast` command as a user runs it: its scores on real panels, and its time and memory.

    python benchmarks/commands.py scores DATA         # DATA holds the public tables of docs/performance.md
    python benchmarks/commands.py start DATA --beside CHECKOUT
    python benchmarks/commands.py hub DATA
    python benchmarks/commands.py growth

Every first run has an empty cache folder. Install the package with its bytecode, or Python's compiling is timed too.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from timing import hardware

ROOT = Path(__file__).resolve().parents[1]
HUB = "metrocast/model-output.parquet --outcomes metrocast/oracle-output.csv"
PANELS = [
    HUB,
    "flusight_q90.csv --loss pinball --level 0.9 --lag 14d",
    *(f"flusight_q50.csv --loss square --lag 14d --interval {percent}" for percent in (80, 95)),
    *(f"electric_load.csv --loss square --interval {percent}" for percent in (80, 95)),
]


class Run(NamedTuple):
    seconds: float
    gigabytes: float
    found: dict[str, Any]


def runs(lines: list[str], folder: Path, checkout: Path = ROOT) -> list[Run]:
    """Run these commands in turn, with one cache folder that starts empty."""
    done = []
    with tempfile.TemporaryDirectory() as home:
        variables = os.environ | {"PYTHONPATH": str(checkout), "HOME": home, "XDG_CACHE_HOME": home}
        variables.pop("JAX_COMPILATION_CACHE_DIR", None)
        for line in lines:
            command, began = [sys.executable, "-m", "jaxminimax", "forecast", *line.split(), "--json"], time.time()
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            with subprocess.Popen(command, cwd=folder, env=variables, **pipes) as child:
                found, usage = json.load(child.stdout), os.wait4(child.pid, 0)[2]
            done.append(Run(time.time() - began, usage.ru_maxrss * 1024 / 1e9, found))
    return done


def made_up(path: Path, series: int, dates: int) -> None:
    """Write a daily panel of ten experts."""
    random = np.random.default_rng(0)
    keys = {"date": pd.date_range("2031-01-01", periods=dates), "store": [f"s{k}" for k in range(series)]}
    frame = pd.MultiIndex.from_product(keys.values(), names=keys).to_frame(index=False)
    truth = 100 + 10 * random.normal(size=len(frame))
    experts = {f"m{k}": (truth + (1 + k) * random.normal(size=len(frame))).round(2) for k in range(10)}
    frame.assign(**experts, outcome=truth.round(2)).to_csv(path, index=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=["scores", "start", "hub", "growth"])
    parser.add_argument("data", type=Path, nargs="?", default=Path())
    parser.add_argument("--beside", type=Path, help="another checkout, to time in turns with this one")
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args()
    print(hardware())
    if options.job == "scores":
        for line, run in zip(PANELS, runs(PANELS, options.data), strict=True):
            scores = [f"{who} {run.found['score'][who]:.4g}" for who in ("ours", "median", "plain", "best_expert")]
            print(line, *scores, f"coverage {run.found['coverage']}", sep=" | ")
    elif options.job == "start":
        checkouts = [ROOT, *([options.beside.resolve()] if options.beside else [])]
        turns = [[runs(["glue_qnli.csv"] * 2, options.data, each) for each in checkouts] for _ in range(options.turns)]
        best = np.min([[[run.seconds for run in own] for own in turn] for turn in turns], axis=0)
        for checkout, (first, second), shares in zip(checkouts, best, best / best[-1], strict=True):
            print(f"{checkout}: first {first:.2f} s, second {second:.2f} s; shares {shares.round(2)}")
    elif options.job == "hub":
        (hub,), (plain,) = runs([HUB], options.data), runs(["glue_qnli.csv"], options.data)
        print(f"hub {hub.seconds:.1f} s, {hub.gigabytes:.2f} GB: {hub.seconds / plain.seconds:.2f} times QNLI's time")
    else:
        with tempfile.TemporaryDirectory() as folder:
            for series, dates in (100, 100), (1000, 100), (100, 1000):
                made_up(Path(folder, "panel.csv"), series, dates)
                first, second = runs(["panel.csv --loss square"] * 2, Path(folder))
                print(f"{series} series, {dates} dates: first {first.seconds:.1f} s, second {second.seconds:.1f} s")


if __name__ == "__main__":
    main()
