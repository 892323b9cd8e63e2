"""Runs the main jobs on whatever device JAX finds, and checks their results against the CPU's.

python benchmarks/device.py [--bandwidth GB_PER_SECOND]

The share of bandwidth divides the least traffic that a job's algorithm needs by its time, and compares that with
a plain in-place pass over a large array on the same device. A CPU's cache can take the share past 100%.
"""

import argparse
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from timing import hardware, side_by_side

import jaxminimax as jm

PLAYOUTS = 256


class Job(NamedTuple):
    """`passes` is how many times the table's size must move: 1 to read it, and 2M to update M totals each round."""

    count: int
    rounds: int
    passes: int
    run: Callable[[jax.Array, jax.Array, jax.Array], Any]


def value(experts: jax.Array, outcomes: jax.Array, key: jax.Array) -> jax.Array:
    return jm.game_value(experts, key=key, playouts=16_384).mean


def predictions(forecaster: jm.Forecaster) -> Callable[..., jax.Array]:
    return lambda experts, outcomes, key: jm.play(forecaster, experts, outcomes, key=key).predictions


def regrets(experts: jax.Array, outcomes: jax.Array, key: jax.Array) -> jax.Array:
    return jm.simulate(jm.Minimax(32), experts, jm.adversaries.Coin(), games=1024, key=key).regret


JOBS = {
    "game_value": Job(256, 65_536, 1, value),
    "grad(game_value)": Job(256, 65_536, 2, jax.grad(value)),
    "observation_value": Job(256, 65_536, 1, lambda f, _, key: jm.observation_value(f, key=key, playouts=16_384)),
    "profile": Job(256, 16_384, 2 * PLAYOUTS, lambda f, y, key: jm.profile(f, y, key=key, playouts=PLAYOUTS).penalty),
    "play(Minimax)": Job(256, 16_384, 2 * PLAYOUTS, predictions(jm.Minimax(PLAYOUTS))),
    "play(Guarded(Minimax))": Job(256, 16_384, 2 * PLAYOUTS, predictions(jm.Guarded(jm.Minimax(PLAYOUTS)))),
    # A fixed schedule, or one rounding could change a query and with it the rest of the game.
    "play(LabelEfficient)": Job(
        256, 16_384, 2 * PLAYOUTS, predictions(jm.LabelEfficient(playouts=PLAYOUTS, schedule=np.full(16_384, 0.125)))
    ),
    "play(Hedge)": Job(256, 16_384, 1, predictions(jm.baselines.Hedge())),
    "simulate(Minimax), 1,024 games": Job(32, 4096, 2 * 32 * 1024, regrets),
}


def streaming_bandwidth() -> float:
    """Bytes a second, read plus written, of adding 1 to a gigabyte in place."""
    held, add = [jnp.zeros(2**28, jnp.float32)], jax.jit(lambda values: values + 1, donate_argnums=0)

    def once() -> jax.Array:
        held[0] = add(held[0])
        return held[0]

    return 2 * 2**30 / side_by_side(once)[0].best


def distance(found: Any, expected: Any) -> float:
    """The relative difference, in the Euclidean norm."""
    found, expected = (np.hstack([np.ravel(leaf) for leaf in jax.tree.leaves(tree)]) for tree in (found, expected))
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bandwidth", type=float, help="the device's rated GB/s, in place of the measured one")
    rated = parser.parse_args().bandwidth
    device, cpu = jax.devices()[0], jax.devices("cpu")[-1]
    bandwidth = rated * 1e9 if rated else streaming_bandwidth()
    print(f"{hardware()}; {'rated' if rated else 'measured'} bandwidth {bandwidth / 1e9:.0f} GB/s")
    print("| Job | N × T | Time | Compilation | Peak memory | Bandwidth | From the CPU's |", "|---" * 7 + "|", sep="\n")
    failed = []
    for name, job in JOBS.items():
        rng, run = np.random.default_rng(0), jax.jit(job.run)
        table = rng.random((job.count, job.rounds), np.float32)
        inputs = (table, rng.integers(0, 2, job.rounds).astype(np.float32), jax.random.key(0))
        placed = jax.device_put(inputs, device)
        (timing,) = side_by_side(functools.partial(run, *placed), repeats=3)
        memory = run.lower(*placed).compile().memory_analysis()
        peak = memory.argument_size_in_bytes + memory.temp_size_in_bytes + memory.output_size_in_bytes
        check = "this is the CPU"
        if device != cpu:
            gap = distance(run(*placed), run(*jax.device_put(inputs, cpu)))
            # Rounding can hand a near-tie to another expert, which moves a gradient further than a value.
            agrees = gap < (0.05 if name.startswith("grad") else 1e-3)
            check = f"{gap:.1e}{'' if agrees else ' TOO FAR'}"
            failed += [] if agrees else [name]
        share = job.passes * table.nbytes / timing.best / bandwidth
        times = f"{timing.best * 1e3:,.0f} ms | {timing.compilation:.1f} s"
        print(f"| {name} | {job.count} × {job.rounds:,} | {times} | {peak / 1e6:,.0f} MB | {share:.0%} | {check} |")
    if failed:
        raise SystemExit(f"These differ from the CPU's results: {', '.join(failed)}")


if __name__ == "__main__":
    main()
