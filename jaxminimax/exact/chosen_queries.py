"""The game with a price on labels, in sequence form.

Each history in {0, 1, skipped}^t has three variables: the chances of reaching it and querying, of reaching it
and skipping, and of reaching it and answering 1. Expected regret plus label costs is linear in them.
"""

from typing import Any

import numpy as np
from jaxtyping import Float

from jaxminimax.exact import highs
from jaxminimax.exact.strategy import CHOSEN, Strategy, agreements

# A smaller chance is the solver's rounding, and a ratio of two of them is noise.
_NEGLIGIBLE = 1e-11


def solve_random(
    best: Float[np.ndarray, " sequences"], cost: float, deadline: float
) -> tuple[Strategy, Float[np.ndarray, " sequences"]]:
    """An optimal strategy and a worst distribution, given the best expert's loss on each sequence."""
    rounds = len(best).bit_length() - 1
    optimum, multipliers = highs.solve_linear(_program(best, cost, rounds), deadline)
    weights = multipliers[: len(best)]
    return _strategy(optimum, rounds), weights / weights.sum()


def solve_deterministic(best: Float[np.ndarray, " sequences"], cost: float, deadline: float) -> tuple[Strategy, float]:
    """An optimal strategy that tosses no coin, and a lower bound on all of them."""
    rounds = len(best).bit_length() - 1
    program = _program(best, cost, rounds)
    choices = np.arange(len(program.objective)) < 2 * _histories(rounds)
    optimum, lower = highs.solve_integer(program, choices, deadline)
    # Whole only to a tolerance, a choice lets predictions leak through histories that are never reached.
    bounds = np.where(choices[:, None], np.rint(optimum)[:, None], program.bounds)
    return _strategy(highs.solve_linear(program._replace(bounds=bounds), deadline)[0], rounds), lower


def _histories(rounds: int) -> int:
    """How many histories precede the first `rounds` rounds, all told."""
    return (3**rounds - 1) // 2


def _program(best: np.ndarray, cost: float, rounds: int) -> highs.Program:
    """The variables are: query, skip and answer 1 by history; their sums over each run of outcomes; the value."""
    from scipy import sparse

    count, runs, sequences = _histories(rounds), len(best) - 1, np.arange(len(best))

    def matrix(values: Any, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> Any:
        values, rows, columns = (part.ravel() for part in np.broadcast_arrays(values, rows, columns))
        return sparse.csr_array((values, (rows, columns)), shape=shape)

    # Histories and runs of outcomes are numbered as heaps: the children of history h are 3h + 1 to 3h + 3.
    children = np.arange(1, count)
    parents, skipped = (children - 1) // 3, children % 3 == 0
    after_query = matrix(1.0, children[~skipped], parents[~skipped], (count, count))
    after_skip = matrix(1.0, children[skipped], parents[skipped], (count, count))
    allowed = sparse.block_diag(agreements((CHOSEN,) * rounds), format="csr")
    each, each_run = sparse.eye_array(count), sparse.eye_array(runs)

    later = np.arange(rounds)
    outcomes = (sequences[:, None] >> later) & 1
    run = ((sequences[:, None] + len(best)) >> (later + 1)) - 1
    labels = matrix(cost, sequences[:, None], run, (len(best), runs))
    losses = matrix(1.0 - 2 * outcomes, sequences[:, None], run, (len(best), runs))

    blocks = [
        [None, None, None, labels, losses, sparse.csr_array(-np.ones((len(best), 1)))],
        [-each, -each, each, None, None, None],
        [each - after_query, each - after_skip, None, None, None, None],
        [allowed, None, None, -each_run, None, None],
        [None, None, allowed, None, -each_run, None],
    ]
    rows, inequalities = sparse.block_array(blocks, format="csr"), len(best) + count
    limits = np.r_[best - outcomes.sum(axis=1), np.zeros(count)]
    targets = np.r_[1, np.zeros(count - 1 + 2 * runs)]

    bounds = np.repeat([[0, np.inf], [-np.inf, np.inf]], [3 * count, 2 * runs + 1], axis=0)
    bounds[_histories(rounds - 1) : count, 1] = 0  # the last label is of no use
    objective = np.r_[np.zeros(len(bounds) - 1), 1]
    return highs.Program(objective, bounds, rows[:inequalities], limits, rows[inequalities:], targets)


def _strategy(optimum: np.ndarray, rounds: int) -> Strategy:
    """Turn chances of reaching and acting into chances of acting once there."""
    chances = optimum[: 3 * _histories(rounds)].reshape(3, -1)
    query, skip, one = np.where(chances > _NEGLIGIBLE, chances, 0)
    # A history's own two variables, not its parent's, so that a solver's error cannot give a ratio above 1.
    reach = query + skip
    divisor = np.where(reach > 0, reach, 1)
    prediction = np.where(reach > 0, np.minimum(one / divisor, 1), 0.5)
    starts = [_histories(index) for index in range(1, rounds)]
    return Strategy((CHOSEN,) * rounds, np.split(prediction, starts), np.split(query / divisor, starts))
