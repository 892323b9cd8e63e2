"""The core's speed on a CPU, as ratios measured side by side.

python benchmarks/speed.py [value] [play] [hedge] [scaling] [quantities]
"""

import functools
import sys
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import rivals
from timing import Timing, hardware, side_by_side

import jaxminimax as jm

KEY = jax.random.key(0)


def game(rounds: int, count: int = 256) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    return rng.random((count, rounds), np.float32), rng.integers(0, 2, rounds).astype(np.float32)


def fair_signs(rounds: int, playouts: int) -> np.ndarray:
    return (2 * np.random.default_rng(1).integers(0, 2, (rounds, playouts), np.int8) - 1).astype(np.float32)


def report(work: str, ours: Timing, rival: str, theirs: float) -> None:
    ratio = f"{theirs / ours.best:.1f}× faster" if theirs > ours.best else f"{ours.best / theirs:.2f}× its time"
    times = f"{ours.best * 1e3:,.0f} ms | {ours.compilation:.1f} s | {rival} | {theirs * 1e3:,.0f} ms"
    print(f"| {work} | {times} | {ratio} |", flush=True)


def value() -> None:
    experts, _ = game(65_536)
    gains, signs = experts - experts.mean(axis=0), fair_signs(65_536, 16_384)
    table, on_device = jnp.asarray(experts), jax.device_put((gains, signs))

    def ours() -> jm.Estimate:
        return jm.game_value(table, key=KEY, playouts=16_384)

    products = {
        "jitted matmul": lambda: rivals.matmul_value(*on_device),
        "NumPy matmul": lambda: rivals.numpy_value(gains, signs, None),
        "NumPy matmul, one thread": lambda: rivals.numpy_value(gains, signs, 1),
    }
    # Ours runs five times a turn, as a call this short is easily hit by noise.
    timings = side_by_side(*[ours] * 5, *products.values(), repeats=2)
    mean, stderr = ours()
    np.testing.assert_allclose(mean, products["jitted matmul"](), atol=6 * float(stderr))
    theirs, name = min(zip((timing.best for timing in timings[5:]), products, strict=True))
    report("`game_value`", Timing(min(timing.best for timing in timings[:5]), timings[0].compilation), name, theirs)


def play() -> None:
    experts, outcomes = game(16_384)
    table, gains, signs = jnp.asarray(experts), experts - experts.mean(axis=0), fair_signs(16_384, 256)
    same = jm.play(jm.Minimax(jm.Given(signs.T > 0)), table, outcomes).predictions
    np.testing.assert_allclose(rivals.numba_play(experts, signs, outcomes), same, atol=1e-3)
    # The textbook's cost falls linearly with the rounds left, so eight evenly spread rounds give its mean.
    sample = [(threads, played) for threads in (None, 1) for played in range(1024, 16_384, 2048)]
    ours, loop, *rounds = side_by_side(
        lambda: jm.play(jm.Minimax(256), table, outcomes, key=KEY),
        lambda: rivals.numba_play(experts, signs, outcomes),
        *(rivals.textbook_round(gains, signs, played, threads) for threads, played in sample),
    )
    textbook = 16_384 * np.reshape([timing.best for timing in rounds], (2, -1)).mean(axis=1).min()
    report("`play(Minimax(256))`", ours, "textbook forecaster, from 8 rounds", textbook)
    report("`play(Minimax(256))`", ours, "Numba loop", loop.best)


def hedge() -> None:
    experts, outcomes = game(16_384)
    table, rows, labels = jnp.asarray(experts), experts.T.tolist(), outcomes.tolist()

    def ours() -> jm.Record:
        return jm.play(jm.baselines.Hedge(), table, outcomes)

    *own, river = side_by_side(ours, ours, ours, lambda: rivals.river_hedge(rows, labels), repeats=3)
    np.testing.assert_allclose(rivals.river_hedge(rows, labels), ours().predictions, rtol=0.01)
    report(
        "`play(Hedge())`", Timing(min(t.best for t in own), own[0].compilation), "river's `EWARegressor`", river.best
    )


def scaling() -> None:
    short, long = (jax.device_put(game(rounds)) for rounds in (10**5, 10**6))
    works: dict[str, Callable] = {
        "`game_value`": lambda table, _: jm.game_value(table, key=KEY, playouts=16_384),
        "`play(Minimax(256))`": lambda table, outcomes: jm.play(jm.Minimax(256), table, outcomes, key=KEY),
    }
    for name, work in works.items():
        before, after = side_by_side(functools.partial(work, *short), functools.partial(work, *long), repeats=2)
        report(f"{name}, T = 10^6", after, "T = 10^5", before.best)
        for table, outcomes in (short, long):
            memory = jax.jit(work).lower(table, outcomes).compile().memory_analysis()
            extra = (memory.temp_size_in_bytes + memory.output_size_in_bytes) / table.nbytes
            print(f"  extra memory at T = {len(outcomes):,}: {extra:.3f}× the table")


def quantities() -> None:
    wide, (table, outcomes) = jnp.asarray(game(65_536)[0]), jax.device_put(game(16_384))
    gradient = jax.jit(jax.grad(lambda experts: jm.game_value(experts, key=KEY, playouts=16_384).mean))
    plain, observation, slope = side_by_side(
        lambda: jm.game_value(wide, key=KEY, playouts=16_384),
        lambda: jm.observation_value(wide, key=KEY, playouts=16_384),
        lambda: gradient(wide),
        repeats=15,
    )
    report("`observation_value`", observation, "`game_value`", plain.best)
    report("`grad(game_value)`", slope, "`game_value`", plain.best)
    played, profiled = side_by_side(
        lambda: jm.play(jm.Minimax(256), table, outcomes, key=KEY),
        lambda: jm.profile(table, outcomes, key=KEY, playouts=256),
    )
    report("`profile`", profiled, "`play(Minimax(256))`", played.best)
    long, results = jax.device_put(game(10**5))
    loss = jax.grad(lambda experts: jm.play(jm.Minimax(256), experts, results, key=KEY).loss)
    memory = jax.jit(loss).lower(long).compile().memory_analysis().temp_size_in_bytes
    every = 256 * long.nbytes
    print(f"  grad of play at T = 10^5: {memory / 1e6:,.0f} MB, where M × N × T floats are {every / 1e6:,.0f} MB")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (value, play, hedge, scaling, quantities)}
    print(hardware(), "| Work | Time | Compilation | Beside | Its time | Ratio |", "|---" * 6 + "|", sep="\n")
    for name in sys.argv[1:] or parts:
        parts[name]()
