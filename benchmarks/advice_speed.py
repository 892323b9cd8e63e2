"""What learned advice costs: `python benchmarks/advice_speed.py [play] [hand] [stream] [live]`."""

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


class RecentMean(jm.Forecaster):
    """A user's own forecaster."""

    def init(self, game: jm.Game, key: None) -> float:
        return 0.5

    def step(self, state: jax.Array, row: jm.Row) -> tuple[jax.Array, jm.Decision]:
        return state, jm.Decision(state)

    def observe(self, state: jax.Array, row: jm.Row, feedback: jm.Feedback) -> jax.Array:
        return state + 0.1 * (feedback.outcome - state)


def hand() -> None:
    """A `decide` and an `update` under the guard, of a user's forecaster beside `Minimax`."""
    random = np.random.default_rng(0)
    table, outcomes = random.random((EXPERTS, 2000), np.float32), random.integers(0, 2, STEPS).tolist()

    def stepped(forecaster: jm.Forecaster, state: object) -> None:
        for outcome in outcomes:
            decision = forecaster.decide(table, state)
            float(decision.prediction)
            state = forecaster.update(table, state, decision, outcome)

    both = jm.Guarded(RecentMean()), jm.Guarded(jm.Minimax())
    jobs = (functools.partial(stepped, each, each.start(table, key=jax.random.key(0))) for each in both)
    own, minimax = (1e6 * timing.best / STEPS for timing in side_by_side(*jobs, repeats=5))
    print(f"a guarded step by hand: a user's forecaster {own:.0f} µs, Minimax {minimax:.0f} µs", flush=True)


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
    for part in sys.argv[1:] or ("play", "hand", "stream", "live"):
        {"play": play, "hand": hand, "stream": stream, "live": live}[part]()
