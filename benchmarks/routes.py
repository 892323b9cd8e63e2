"""Play the default forecast on both routes, and count the passes of each loop of guess and check.

python benchmarks/routes.py FOLDER [--only WORD ...]

FOLDER holds the public tables. The random ones are those of h100.py. It all runs on whatever device JAX finds.
"""

import argparse
from pathlib import Path
from typing import Any

import jax
import jobs
import numpy as np

import jaxminimax as jm
from jaxminimax.game import rules
from jaxminimax.kernels import devices, tracing

TABLES: dict[str, dict[str, Any]] = {
    "glue_qnli": {},
    "mmlu_pro_llms": {},
    "tennis_bookmakers": {"loss": "brier"},
    "football_bookmakers": {"loss": "brier"},
    "electric_load": {"loss": "square"},
    "flusight_q90": {"loss": "pinball", "level": 0.9},
}
RANDOM = ("default, Brier", "default, square", "default, pinball", "AdaHedge")
passes: list[int] = []


def counting_loop(holds: Any, step: Any, carry: Any) -> Any:
    count, carry = jax.lax.while_loop(
        lambda both: holds(both[1]), lambda both: (both[0] + 1, step(both[1])), (0, carry)
    )
    jax.debug.callback(lambda count: passes.append(int(count)), count, ordered=True)
    return carry


def compare(name: str, play: Any, *arguments: Any, unit: float = 1.0, **named: Any) -> None:
    """Print a row. Differences between predictions are in that unit."""
    passes.clear()
    records = []
    for route in ("cpu", "accelerator"):
        with devices.forced(route):
            records.append(jax.device_get(play(*arguments, **named)))
    jax.effects_barrier()
    gap, losses = np.abs(records[0].predictions - records[1].predictions).max() / unit, [each.loss for each in records]
    print(
        f"| {name} | {len(records[0].queried):,} | {losses[0]:.7g} | {losses[1]:.7g} | {gap:.0e} | {passes} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", default=[""], help="run the rows whose names hold one of these words")
    options = parser.parse_args()
    tracing.while_loop = counting_loop
    print(
        "| Table | Rounds | Loss on the CPU's route | On the other | Largest difference | Passes |",
        "|---" * 6 + "|",
        sep="\n",
    )
    for name, settings in TABLES.items():
        if any(word in name for word in options.only):
            table = jm.tables.read(options.folder / f"{name}.csv", **settings)
            game = rules.as_game(table.game)
            real = game.loss.outcome_count is None
            forecaster = jm.Guarded(jm.Minimax(), advice=jm.advisers.Mixture() if real else jm.advisers.Stack())
            unit = np.nanstd(table.experts, axis=0).mean() if real else 1.0
            compare(name, jm.play, forecaster, game, table.outcomes, key=jax.random.key(0), unit=unit)
    for name in RANDOM:
        if any(word in name for word in options.only):
            compare(name, jax.jit(jobs.JOBS[name]), *jobs.inputs(256, 16_384))


if __name__ == "__main__":
    main()
