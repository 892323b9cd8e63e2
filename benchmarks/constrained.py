"""A game with `chances`, beside the plain one on independent playouts: `python benchmarks/constrained.py`."""

import functools

import jax
import numpy as np
from timing import hardware, side_by_side

import jaxminimax as jm

if __name__ == "__main__":
    print(hardware())
    random, key = np.random.default_rng(0), jax.random.key(0)
    experts, centre = jax.device_put(random.random((256, 16_384), np.float32)), random.random(16_384)
    outcomes = jax.device_put(np.float32(random.random(len(centre)) < centre))
    games = jm.Game(experts, chances=(0.8 * centre, 0.8 * centre + 0.2)), experts
    jobs = {
        "the value, on 4,096 playouts": lambda game: jm.game_value(game, key=key, playouts=jm.Independent(4096)),
        "a game, on 256 playouts": lambda game: jm.play(jm.Minimax(jm.Independent(256)), game, outcomes, key=key),
    }
    for name, job in jobs.items():
        constrained, plain = (timing.best for timing in side_by_side(*(functools.partial(job, game) for game in games)))
        print(f"{name} at 256 × 16,384: {constrained:.3f} s, {constrained / plain:.2f}× the plain {plain:.3f} s")
