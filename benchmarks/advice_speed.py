"""What learned advice costs: `python benchmarks/advice_speed.py [play] [stream] [live]`."""

import functools
import subprocess
import sys
import tempfile

import jax
import numpy as np
import rivals
from timing import hardware, side_by_side

import jaxminimax as jm

EXPERTS, STEPS = 40, 500


def play() -> None:
    """A whole game under `Stack`, beside the same under `Leader`."""
    random = np.random.default_rng(0)
    outcomes = random.integers(0, 2, 16_384)
    right = random.random((256, len(outcomes))) < random.uniform(0.5, 0.8, (256, 1))
    game = jax.device_put((np.float32(right == outcomes), np.float32(outcomes)))
    advised = (jm.Guarded(jm.Minimax(), advice=adviser) for adviser in (jm.advisers.Stack(), jm.advisers.Leader()))
    stack, leader = side_by_side(
        *(functools.partial(jm.play, f, *game, key=jax.random.key(0)) for f in advised), repeats=3
    )
    print(
        f"play at 256 × 16,384: Stack {stack.best:.3f} s, Leader {leader.best:.3f} s, {stack.best / leader.best:.1f}×"
    )
    print(f"  compiling: Stack {stack.compilation:.1f} s, Leader {leader.compilation:.1f} s", flush=True)


def fed(stream: jm.Stream, rows: np.ndarray, outcomes: list[float]) -> None:
    for row, outcome in zip(rows, outcomes, strict=True):
        stream.predict(row)
        stream.learn(outcome)


def stream() -> None:
    """A `predict` and a `learn`, beside a step of river's `EWARegressor`."""
    random = np.random.default_rng(0)
    rows, outcomes = random.random((STEPS, EXPERTS)), random.integers(0, 2, STEPS).tolist()
    river = functools.partial(rivals.river_hedge, rows.tolist(), outcomes)
    for loss in (jm.losses.Square(), jm.losses.Brier(), None, jm.losses.ZeroOne(4)):
        said = np.int32(4 * rows) if isinstance(loss, jm.losses.ZeroOne) else rows
        timings = side_by_side(functools.partial(fed, jm.Stream(EXPERTS, loss), said, outcomes), river, repeats=9)
        ours, theirs = (1e6 * timing.best / STEPS for timing in timings)
        print(f"a step of Stream({EXPERTS}, {loss}): {ours:.0f} µs, {ours / theirs:.1f}× river's {theirs:.0f} µs")


def live() -> None:
    """Second runs of `forecast --live` on 20,000 rows, beside those of a forecast of the whole table."""
    random = np.random.default_rng(0)
    truth = random.random(20_000)
    said = (truth[:, None] + random.normal(0, random.uniform(0.1, 0.4, EXPERTS), (len(truth), EXPERTS))).clip(0, 1)
    header = ",".join([f"model{expert}" for expert in range(EXPERTS)] + ["outcome"])
    with tempfile.TemporaryDirectory() as folder:
        for outcomes, flags in ((truth, ["--loss", "square"]), (random.random(len(truth)) < truth, [])):
            np.savetxt(f"{folder}/t.csv", np.c_[said, outcomes], "%.4g", ",", header=header, comments="")
            command = [sys.executable, "-m", "jaxminimax", "forecast", f"{folder}/t.csv", *flags]
            run = functools.partial(subprocess.run, check=True, capture_output=True)
            row_by_row, whole = side_by_side(
                *(functools.partial(run, command + more) for more in (["--live"], [])), repeats=2
            )
            ratio = f"{row_by_row.best / whole.best:.2f}× the whole table's {whole.best:.2f} s"
            print(f"forecast --live {' '.join(flags)}: {row_by_row.best:.2f} s, {ratio}", flush=True)


if __name__ == "__main__":
    print(hardware())
    for part in sys.argv[1:] or ("play", "stream", "live"):
        {"play": play, "stream": stream, "live": live}[part]()
