"""How fast `simulate` is beside a loop over `play`, on two CPU devices, and with ten times the work.

Run: python benchmarks/simulate.py [loop] [devices] [memory] [scale] [open] [contrarian]

The last case times nothing: it measures what an adversary gains by reacting. Devices belong to a process, so
that case runs in children, and needs Linux.
"""

import argparse
import functools
import math
import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
from timing import hardware, side_by_side

import jaxminimax as jm

EXPERTS, ROUNDS, GAMES, PLAYOUTS = 32, 4096, 1024, 32
LARGER = {"games": (ROUNDS, 10 * GAMES), "rounds": (10 * ROUNDS, GAMES)}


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

    ours, theirs = side_by_side(simulation(experts, GAMES), one_by_one, repeats=5)
    print(f"simulate {ours.best:.2f} s (and {ours.compilation:.1f} s to compile), loop over play {theirs.best:.2f} s")
    print(f"  {theirs.best / ours.best:.2f} times as fast")


def on_cores(count: int) -> float:
    """The seconds on that many devices, with a core each. JAX must not have started yet."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", count)
    mesh = jax.sharding.Mesh(jax.devices(), ("games",)) if count > 1 else None
    return side_by_side(simulation(table(ROUNDS), GAMES, mesh), repeats=2)[0].best


def devices() -> None:
    times: dict[int, list[float]] = {1: [], 2: []}
    for count in (1, 2) * 3:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            times[count].append(pool.submit(on_cores, count).result())
    one, two = map(min, times.values())
    print(f"two devices on two cores {two:.2f} s, one device on one core {one:.2f} s\n  {one / two:.2f} times as fast")


def memory() -> None:
    """XLA's own count, since a process's peak moves more than this with its compiler's."""
    for rounds, games in ((ROUNDS, GAMES), *LARGER.values()):
        run = jax.jit(lambda experts, games=games: simulation(experts, games)())
        sizes = run.lower(table(rounds)).compile().memory_analysis()
        working, kept = sizes.temp_size_in_bytes, sizes.argument_size_in_bytes + sizes.output_size_in_bytes
        print(
            f"{games} games of {rounds} rounds: {working / 2**20:.1f} MiB, and {kept / 2**20:.1f} of table and results"
        )


def scale() -> None:
    """Ten small jobs count as one call, since a short call would more often find the machine quiet."""
    small = simulation(table(ROUNDS), GAMES)
    large = [simulation(table(rounds), games) for rounds, games in LARGER.values()]
    ten, *others = side_by_side(lambda: [jax.block_until_ready(small()) for _ in range(10)], *large, repeats=2)
    print(f"{GAMES} games of {ROUNDS} rounds: {ten.best / 10:.2f} s")
    for name, timing in zip(LARGER, others, strict=True):
        print(f"  ten times the {name}: {10 * timing.best / ten.best:.1f} times the time")


class Halves(jm.adversaries.Adversary):
    """Charges the experts above or below the mean weight, by a coin. It is so cheap that the driver's cost shows."""

    def answer(self, experts: jm.OpenGame, state: None, turn: jm.adversaries.Turn) -> tuple[None, jax.Array]:
        above = turn.decision.weights > (1 + 1e-3 * jnp.linspace(-1, 1, experts.count)) / experts.count
        return state, above ^ (jax.random.key_data(turn.key)[0] % 2 == 1)


def open_games(count: int = 64, rounds: int = 4096, games: int = 1000) -> None:
    """The loop by hand calls the same adversary, checks nothing, and keeps plain totals."""
    game, key, rate = jm.OpenGame(count, rounds), jax.random.key(0), math.sqrt(8 * math.log(count) / rounds)
    for adversary in jm.adversaries.Comb(), Halves():

        def one(key: jax.Array, adversary: jm.adversaries.Adversary = adversary) -> jax.Array:
            def step(carry: tuple, index: jax.Array) -> tuple:
                totals, paid, state = carry
                weights = jax.nn.softmax(-rate * totals)
                turn = jm.adversaries.Turn(index, jax.random.fold_in(key, index), jm.Decision(0.5, weights=weights))
                state, losses = adversary.answer(game, state, turn)
                return (totals + losses, paid + (weights * losses).sum(), state), None

            start = jnp.zeros(count), 0.0, adversary.start(game, key=key)
            totals, paid, _ = jax.lax.scan(step, start, jnp.arange(rounds))[0]
            return paid - totals.min()

        by_hand = functools.partial(jax.jit(jax.vmap(one)), jax.random.split(key, games))
        simulated = functools.partial(jm.simulate, jm.baselines.Hedge(), game, adversary, games=games, key=key)
        ours, theirs = side_by_side(simulated, by_hand, repeats=2)
        print(f"{type(adversary).__name__}: simulate {ours.best:.2f} s, vmap of a scan {theirs.best:.2f} s")
        print(f"  {ours.best / theirs.best:.2f} times the time")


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
    cases = {"devices": devices, "memory": memory, "scale": scale, "loop": loop}
    cases |= {"open": open_games, "contrarian": contrarian}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", help="by default all")
    chosen = parser.parse_args().cases or list(cases)
    if not set(chosen) <= set(cases):
        parser.error(f"the cases are {', '.join(cases)}")
    for name, case in cases.items():
        if name in chosen:
            case()
    print(hardware())


if __name__ == "__main__":
    main()
