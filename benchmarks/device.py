"""Time the accelerator's route on whatever device JAX finds, and check its results against the CPU's.

python benchmarks/device.py [--bandwidth GB_PER_SECOND] [--only WORD ...] [--small]

The share of bandwidth divides the least traffic that a job's algorithm needs by its time, and compares that with
a plain in-place pass over a large array on the same device. A cache, or a fused kernel, can take it past 100%.
"""

import argparse
import functools
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import jobs
import numpy as np
from timing import hardware, side_by_side

import jaxminimax as jm
from jaxminimax.kernels import devices

PLAYOUTS = 256


class Job(NamedTuple):
    """A job on a table of `shape`, whose result may be `tolerance` from the CPU's, or anywhere if that is None.

    `passes` is how many times the table's size must move: 1 to read it, and 2M to update M totals each round.
    """

    run: jobs.Job
    passes: int
    tolerance: float | None = 1e-3
    shape: tuple[int, int] = (256, 16_384)


def value(experts: jax.Array, outcomes: jax.Array, key: jax.Array) -> jax.Array:
    return jm.game_value(experts, key=key, playouts=16_384).mean


def penalty(experts: jax.Array, outcomes: jax.Array, key: jax.Array) -> jax.Array:
    return jm.observation_value(experts, key=key, playouts=16_384).penalty.mean


def modelled(name: str, passes: int, tolerance: float | None = 1e-3) -> dict[str, Job]:
    return {name: Job(jobs.JOBS[name], passes, tolerance)}


WIDE, SMALL, SWEEP = (256, 65_536), (8, 128), 2 * PLAYOUTS
# Rounding can hand a near-tie to another expert, which moves a gradient or a leader's advice further than a value.
# Where it can change a query or an outcome, and with it the rest of the game, there is nothing to compare.
# Nor is there time for a CPU to play 64 games.
DEFAULTS = {name: Job(job, 1, 0.02) for name, job in jobs.DEFAULTS.items()}
OTHERS = {
    **modelled("game_value", 1),
    "game_value, 16,384 playouts": Job(value, 1, shape=WIDE),
    "grad(game_value), the same": Job(jax.grad(value), 2, 0.05, WIDE),
    "observation_value, the same": Job(penalty, 1, shape=WIDE),
    **modelled("Minimax", SWEEP),
    **modelled("Hedge", 1),
    **modelled("AdaHedge", 1),
    **modelled("Guarded(Minimax)", SWEEP, 0.02),
    **modelled("profile", 4 * SWEEP),
    **modelled("Guarded(LabelEfficient), fixed", SWEEP, 0.02),
    **modelled("Guarded(LabelEfficient), adaptive", 2 * SWEEP, None),
    **modelled("simulate, 64 games against Coin", 64 * SWEEP, None),
    **modelled("simulate, 64 games against Contrarian", 64 * SWEEP, None),
}


def streaming_bandwidth(cells: int) -> float:
    """Bytes a second, read plus written, of adding 1 to an array in place."""
    held, add = [jnp.zeros(cells, jnp.float32)], jax.jit(lambda values: values + 1, donate_argnums=0)

    def once() -> jax.Array:
        held[0] = add(held[0])
        return held[0]

    return 8 * cells / side_by_side(once)[0].best


def flat(tree: Any) -> np.ndarray:
    return np.hstack([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def distance(found: Any, expected: Any) -> float:
    """The relative difference, in the Euclidean norm."""
    found, expected = (flat(getattr(result, "predictions", result)) for result in (found, expected))
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def compiled(job: Job, device: jax.Device, route: devices.Path, small: bool) -> functools.partial:
    """The job's program for a device, with its inputs."""
    inputs = jax.device_put(jobs.inputs(*(SMALL if small else job.shape)), device)
    with devices.forced(route):
        return functools.partial(jax.jit(job.run).lower(*inputs).compile(), *inputs)


def on_cpu(job: Job, small: bool) -> Any:
    return jax.block_until_ready(compiled(job, jax.devices("cpu")[0], "cpu", small)())


def run_group(chosen: dict[str, Job], bandwidth: float, small: bool) -> list[str]:
    """Print a row for each job, and list those that were wrong."""
    device, failed = jax.devices()[0], []
    # Compiling is most of the wait. It ends, and so does the CPU's work, before the first job is timed.
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        programs = {name: pool.submit(compiled, job, device, "accelerator", small) for name, job in chosen.items()}
        expected = {name: pool.submit(on_cpu, job, small) for name, job in chosen.items() if job.tolerance}
    for name, job in chosen.items():
        run = programs[name].result()
        (timing,), found = side_by_side(run, repeats=1 if small else 3), run()
        memory = run.func.memory_analysis()
        peak = memory.argument_size_in_bytes + memory.temp_size_in_bytes + memory.output_size_in_bytes
        check, agrees = "not compared", np.isfinite(flat(found)).all()
        if job.tolerance:
            gap = distance(found, expected[name].result())
            check, agrees = f"{gap:.1e}", gap < job.tolerance
        failed += [] if agrees else [name]
        share, (count, rounds) = job.passes * run.args[0].nbytes / timing.best / bandwidth, run.args[0].shape
        cells = f"{count} × {rounds:,} | {timing.best * 1e3:,.2f} ms | {peak / 1e6:,.0f} MB | {share:.0%}"
        print(f"| {name} | {cells} | {check}{'' if agrees else ', WRONG'} |", flush=True)
    return failed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bandwidth", type=float, help="the device's rated GB/s, in place of the measured one")
    parser.add_argument("--only", nargs="+", default=[""], help="run the jobs whose names hold one of these words")
    parser.add_argument("--small", action="store_true", help="use a tiny table, to try the script out")
    options = parser.parse_args()
    bandwidth = options.bandwidth * 1e9 if options.bandwidth else streaming_bandwidth(2**20 if options.small else 2**28)
    print(f"{hardware()}; {'rated' if options.bandwidth else 'measured'} bandwidth {bandwidth / 1e9:.0f} GB/s")
    print("| Job | N × T | Time | Peak memory | Bandwidth | From the CPU's |", "|---" * 6 + "|", sep="\n")
    failed = []
    for group in (DEFAULTS, OTHERS):
        chosen = {name: job for name, job in group.items() if any(word in name for word in options.only)}
        failed += run_group(chosen, bandwidth, options.small)
    if failed:
        raise SystemExit(f"These are not finite, or differ from the CPU's results: {'; '.join(failed)}")


if __name__ == "__main__":
    main()
