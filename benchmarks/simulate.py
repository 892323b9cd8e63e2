"""How fast `simulate` is beside a loop over `play`, on two CPU devices, and with ten times the work.

Run: python benchmarks/simulate.py [loop] [devices] [scale] [contrarian]

The last case times nothing: it measures what an adversary gains by reacting. Devices and peak memory
belong to a process, so those cases run in children, and need Linux.
"""

import argparse
import math
import multiprocessing
import os
import resource
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import jax
import numpy as np
from timing import hardware, side_by_side

import jaxminimax as jm

EXPERTS, ROUNDS, GAMES, PLAYOUTS = 32, 4096, 1024, 32


def table(rounds: int) -> jax.Array:
    return jax.device_put(np.random.default_rng(0).random((EXPERTS, rounds), np.float32))


def simulation(experts: jax.Array, games: int, mesh: jax.sharding.Mesh | None = None) -> Callable[[], jm.Simulation]:
    forecaster, key = jm.Minimax(PLAYOUTS), jax.random.key(0)
    return lambda: jm.simulate(forecaster, experts, jm.adversaries.Coin(), games=games, key=key, mesh=mesh)


def loop() -> None:
    """The loop is given its outcomes and keys ready on the device, and computes only what `simulate` returns."""
    experts = table(ROUNDS)
    outcomes = list(jax.random.bernoulli(jax.random.key(1), shape=(GAMES, ROUNDS)).astype(np.float32))
    keys = list(jax.random.split(jax.random.key(2), GAMES))

    @jax.jit
    def play(experts: jax.Array, outcomes: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        record = jm.play(jm.Minimax(PLAYOUTS), experts, outcomes, key=key)
        return record.regret, record.labels

    def one_by_one() -> object:
        return [play(experts, *game) for game in zip(outcomes, keys, strict=True)]

    ours, theirs = side_by_side(simulation(experts, GAMES), one_by_one, repeats=2)
    print(f"simulate {ours.best:.2f} s (and {ours.compilation:.1f} s to compile), loop over play {theirs.best:.2f} s")
    print(f"  {theirs.best / ours.best:.2f} times as fast")


def measure(rounds: int, games: int, devices: int, cores: int | None) -> tuple[float, float]:
    """Seconds, and the peak memory of the process in MiB. JAX must not have started yet."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", devices)
    mesh = jax.sharding.Mesh(jax.devices(), ("games",)) if devices > 1 else None
    (timing,) = side_by_side(simulation(table(rounds), games, mesh), repeats=2)
    return timing.best, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10


def in_child(rounds: int, games: int, devices: int = 1, cores: int | None = None) -> tuple[float, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, rounds, games, devices, cores).result()


def devices() -> None:
    (one, _), (two, _) = (in_child(ROUNDS, GAMES, count, count) for count in (1, 2))
    print(f"two devices on two cores {two:.2f} s, one device on one core {one:.2f} s\n  {one / two:.2f} times as fast")


def scale() -> None:
    games = GAMES // 4
    time, peak = in_child(ROUNDS, games)
    print(f"{games} games of {ROUNDS} rounds: {time:.2f} s, peak {peak:.0f} MiB")
    for name, rounds, count in (("games", ROUNDS, 10 * games), ("rounds", 10 * ROUNDS, games)):
        longer, higher = in_child(rounds, count)
        needed = (4 * EXPERTS * (rounds - ROUNDS) + 8 * (count - games)) / 2**20
        print(
            f"  ten times the {name}: {longer / time:.1f} times the time, "
            f"peak {higher - peak:+.0f} MiB, of which the table and the results are {needed:.1f}"
        )


def contrarian() -> None:
    """Mean regret less the game value, for the constant experts 0 and 1."""
    sampled = {"32 fresh": jm.Minimax(32, fresh=True), "32 shared": jm.Minimax(32)}
    for rounds, forecasters in ((12, {"exact": jm.Minimax(jm.Exact())} | sampled), (400, sampled)):
        experts = jm.studies.Generated("constant", 2, rounds)
        adversaries = [jm.adversaries.Contrarian(delay) for delay in (1, 0)]
        games = 4096 if rounds < 100 else 256
        found = jm.studies.Study(experts, forecasters, adversaries, games=games, key=jax.random.key(0)).run().table
        value = rounds * math.comb(rounds - 1, (rounds - 1) // 2) / 2**rounds  # Cover's formula
        print(f"{games} games of {rounds} rounds, game value {value:.3f}")
        for row in found.itertuples():
            print(
                f"  {row.adversary} gains {row.regret_mean - value:.3f} ± {row.regret_stderr:.3f} on {row.forecaster}"
            )


def main() -> None:
    cases = {"devices": devices, "scale": scale, "loop": loop, "contrarian": contrarian}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", help="by default all")
    chosen = parser.parse_args().cases or list(cases)
    if not set(chosen) <= set(cases):
        parser.error(f"the cases are {', '.join(cases)}")
    # Children go first: each starts with its parent's peak memory as its own.
    for name, case in cases.items():
        if name in chosen:
            case()
    print(hardware())


if __name__ == "__main__":
    main()
