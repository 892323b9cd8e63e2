"""Slow, obvious versions of what the exact solvers compute."""

import itertools
import json
from pathlib import Path

import numpy as np

GOLDEN = json.loads((Path(__file__).parents[1] / "golden.json").read_text())


def sequences(rounds):
    return np.array(list(itertools.product([0, 1], repeat=rounds)))


def best_losses(experts):
    experts = np.asarray(experts)
    return np.abs(experts[None] - sequences(experts.shape[1])[:, None]).sum(axis=2).min(axis=1)


def stochastic_value(experts, distribution, observed):
    outcomes, total = sequences(len(observed)), -distribution @ best_losses(experts)
    for row, weight in zip(outcomes, distribution, strict=True):
        for index in range(len(row)) if weight else ():
            alike = ((outcomes == row) | ~np.asarray(observed))[:, :index].all(axis=1)
            chance = distribution[alike] @ outcomes[alike, index] / distribution[alike].sum()
            total += weight * min(chance, 1 - chance)
    return total
