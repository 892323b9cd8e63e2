"""Does the adaptive forecaster keep its bound in a long game, where too few playouts would miss near-ties?

python benchmarks/long_games.py [ROUNDS] [GAMES]
"""

import sys

import jax
import numpy as np
from timing import hardware

import jaxminimax as jm

COST = 0.3


def main(rounds: int = 10**6, games: int = 6) -> None:
    experts, forecaster = np.array([np.zeros(rounds), np.ones(rounds)], np.float32), jm.LabelEfficient(COST)
    print(hardware(), f"T = {rounds:,}, cost {COST}", sep="\n")
    print("bound:", jm.regret_bound(forecaster, experts, key=jax.random.key(0)))
    for bias in (0.52, 0.55, 0.58):
        paid = []
        for game in range(games):
            outcomes = np.random.default_rng(game).random(rounds) < bias
            record = jm.play(forecaster, experts, outcomes, key=jax.random.key(game))
            paid.append(float(record.regret) + COST * int(record.labels))
        stderr = np.std(paid, ddof=1) / np.sqrt(games)
        print(f"bias {bias}: regret + cost × labels = {np.mean(paid):,.0f} ± {stderr:,.0f}", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
