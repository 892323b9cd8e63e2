"""The game under a fixed mask, as a linear program in the predictions of the hidden rounds alone.

Once those are fixed, the observed rounds are a game of full information, worth the mean of its payoffs over
fair coins. So the program minimises that mean, and backward induction finds the other predictions.
"""

import numpy as np
from jaxtyping import Bool, Float

from jaxminimax.exact import highs
from jaxminimax.exact.strategy import HIDDEN, OBSERVED, Strategy, agreements


def solve_masked(
    best: Float[np.ndarray, " sequences"], observed: Bool[np.ndarray, " rounds"], deadline: float
) -> tuple[Strategy, Float[np.ndarray, " sequences"]]:
    """An optimal strategy and a worst distribution, given the best expert's loss on each sequence."""
    # Nothing follows the last outcome, so it may as well be seen.
    branches = (*(OBSERVED if seen else HIDDEN for seen in observed[:-1]), OBSERVED)
    if HIDDEN in branches:
        hidden, payoffs, distribution = _hidden_rounds(best, branches, deadline)
    else:
        hidden, payoffs, distribution = [], -best, np.full(len(best), 1 / len(best))

    predictions = []
    for kind in reversed(branches):
        if kind == HIDDEN:
            predictions.append(hidden.pop())
        else:
            if_zero, if_one = payoffs.reshape(-1, 2).T
            predictions.append(np.clip((1 + if_one - if_zero) / 2, 0, 1))
            payoffs = (1 + if_zero + if_one) / 2
    predictions.reverse()
    chances = [np.full(len(level), float(seen)) for level, seen in zip(predictions, observed, strict=True)]
    return Strategy(branches, predictions, chances), distribution


def _hidden_rounds(
    best: np.ndarray, branches: tuple[int, ...], deadline: float
) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
    """Each hidden round's predictions, the payoff of each run of observed outcomes, and a worst distribution."""
    from scipy import sparse

    *before, at_end = agreements((*branches, OBSERVED))
    sequences, blocks, limits = np.arange(len(best)), [], best
    for index in np.flatnonzero(np.array(branches) == HIDDEN):
        later = len(branches) - 1 - index
        outcome = (sequences >> later) & 1
        blocks.append(sparse.diags_array(1.0 - 2 * outcome) @ before[index][sequences >> (later + 1)])
        limits = limits - outcome

    # On every sequence, the loss on hidden rounds minus the best expert's total is at most the payoff.
    sizes, ends = [block.shape[1] for block in blocks], at_end.shape[1]
    objective = np.r_[np.zeros(sum(sizes)), np.ones(ends)]
    bounds = np.repeat([[0, 1], [-np.inf, np.inf]], [sum(sizes), ends], axis=0)
    program = highs.Program(objective, bounds, sparse.hstack([*blocks, -at_end], format="csr"), limits)
    optimum, multipliers = highs.solve_linear(program, deadline)
    *hidden, payoffs = np.split(optimum, np.cumsum(sizes))
    return [np.clip(level, 0, 1) for level in hidden], payoffs, multipliers / multipliers.sum()
