"""Optimal strategies of short games, as linear and integer programs. docs/maths.md derives them."""

import time
from typing import Any, NamedTuple

import numpy as np
import scipy
from jaxtyping import Bool, Float

_TOLERANCES = {"primal_feasibility_tolerance": 1e-9, "dual_feasibility_tolerance": 1e-9}
# Branch and bound stops at an absolute gap of 1e-6, which SciPy cannot set. Scaling the objective shrinks it.
_OBJECTIVE_SCALE = 1024
# A smaller chance is the solver's rounding, and a ratio of two of them is noise.
_NEGLIGIBLE = 1e-11


class Program(NamedTuple):
    """Minimise `objective`·x where `rows`·x ≤ `limits`, `equations`·x = `targets`, and x is within `bounds`."""

    objective: np.ndarray
    bounds: np.ndarray
    rows: Any
    limits: np.ndarray
    equations: Any = None
    targets: np.ndarray | None = None


def _clock(deadline: float) -> dict[str, float]:
    # The interior-point method would take a limit that is already spent for no limit.
    if (seconds := deadline - time.monotonic()) <= 0:
        raise RuntimeError("time_limit ran out before HiGHS could start: raise it, or solve fewer rounds.")
    return {"time_limit": seconds}


def _optimal(result: Any) -> Any:
    if result.status != 0 or result.x is None or not np.isfinite(result.x).all():
        hint = " Raise time_limit, or solve fewer rounds." if result.status == 1 else ""
        raise RuntimeError(f"HiGHS stopped without an optimum: {result.message}{hint}")
    return result


def solve_linear(program: Program, deadline: float = np.inf) -> tuple[np.ndarray, np.ndarray]:
    """Find an optimal vertex, and the multiplier of each inequality. `deadline` is on `time.monotonic()`."""
    objective, bounds, *constraints = program
    options = {"bounds": bounds, "method": "highs-ipm", "options": _TOLERANCES | _clock(deadline)}
    result = _optimal(scipy.optimize.linprog(objective, *constraints, **options))
    return result.x, np.maximum(-result.ineqlin.marginals, 0)


def _solve_integer(program: Program, integral: np.ndarray, deadline: float) -> tuple[np.ndarray, float]:
    """Find an optimum whose `integral` variables are whole, and the lower bound that the search proved."""
    result = scipy.optimize.milp(
        _OBJECTIVE_SCALE * program.objective,
        integrality=integral,
        bounds=tuple(program.bounds.T),
        constraints=[(program.rows, -np.inf, program.limits), (program.equations, program.targets, program.targets)],
        options={"mip_rel_gap": 0} | _clock(deadline),
    )
    return _optimal(result).x, result.mip_dual_bound / _OBJECTIVE_SCALE


# A round is named by how many ways a history can go on. A history's index has these counts as its radices, round 0
# first. A chosen round's digit is the outcome, or SKIPPED.
HIDDEN, OBSERVED, CHOSEN = 1, 2, 3
SKIPPED = 2
_AGREES = {HIDDEN: [[1.0], [1.0]], OBSERVED: [[1.0, 0], [0, 1]], CHOSEN: [[1.0, 0, 1], [0, 1, 1]]}


class Strategy(NamedTuple):
    """A table that gives each round's kind, and the prediction and the chance of a query after each history."""

    branches: tuple[int, ...]
    predictions: list[np.ndarray]
    chances: list[np.ndarray]


def agreements(branches: tuple[int, ...]) -> list[Any]:
    """List for each round the sparse 0/1 matrix of which histories (columns) each run of earlier outcomes allows."""
    matrices = [scipy.sparse.csr_array([[1.0]])]
    for kind in branches[:-1]:
        matrices.append(scipy.sparse.kron(matrices[-1], scipy.sparse.csr_array(_AGREES[kind]), format="csr"))
    return matrices


def reaches(strategy: Strategy) -> list[np.ndarray]:
    """List for each round the chance of each history, given outcomes that agree with it."""
    found = [np.ones(1)]
    for kind, chance in zip(strategy.branches[:-1], strategy.chances, strict=False):
        shares = np.stack([chance, chance, 1 - chance], axis=1) if kind == CHOSEN else np.ones((1, kind))
        found.append((found[-1][:, None] * shares).ravel())
    return found


def expected_losses(strategy: Strategy, cost: float) -> Float[np.ndarray, " sequences"]:
    """Sum the strategy's expected loss plus label costs on each outcome sequence."""
    totals = np.zeros(1)
    rounds = zip(agreements(strategy.branches), reaches(strategy), strategy.predictions, strategy.chances, strict=True)
    for agrees, reach, prediction, chance in rounds:
        paid, mean = totals + cost * (agrees @ (reach * chance)), agrees @ (reach * prediction)
        totals = np.stack([paid + mean, paid + 1 - mean], axis=1).ravel()
    return totals


def solve_masked(
    best: Float[np.ndarray, " sequences"], observed: Bool[np.ndarray, " rounds"], deadline: float
) -> tuple[Strategy, Float[np.ndarray, " sequences"]]:
    """Find an optimal strategy and a worst distribution, given the best expert's loss on each sequence."""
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
    """Find each hidden round's predictions, the payoff of each run of observed outcomes, and a worst distribution."""
    *before, at_end = agreements((*branches, OBSERVED))
    sequences, blocks, limits = np.arange(len(best)), [], best
    for index in np.flatnonzero(np.array(branches) == HIDDEN):
        later = len(branches) - 1 - index
        outcome = (sequences >> later) & 1
        blocks.append(scipy.sparse.diags_array(1.0 - 2 * outcome) @ before[index][sequences >> (later + 1)])
        limits = limits - outcome

    # On every sequence, the loss on hidden rounds minus the best expert's total is at most the payoff.
    sizes, ends = [block.shape[1] for block in blocks], at_end.shape[1]
    objective = np.r_[np.zeros(sum(sizes)), np.ones(ends)]
    bounds = np.repeat([[0, 1], [-np.inf, np.inf]], [sum(sizes), ends], axis=0)
    program = Program(objective, bounds, scipy.sparse.hstack([*blocks, -at_end], format="csr"), limits)
    optimum, multipliers = solve_linear(program, deadline)
    *hidden, payoffs = np.split(optimum, np.cumsum(sizes))
    return [np.clip(level, 0, 1) for level in hidden], payoffs, multipliers / multipliers.sum()


def solve_random(
    best: Float[np.ndarray, " sequences"], cost: float, deadline: float
) -> tuple[Strategy, Float[np.ndarray, " sequences"]]:
    """Find an optimal strategy and a worst distribution, given the best expert's loss on each sequence."""
    rounds = len(best).bit_length() - 1
    optimum, multipliers = solve_linear(_sequence_form(best, cost, rounds), deadline)
    weights = multipliers[: len(best)]
    return _strategy(optimum, rounds), weights / weights.sum()


def solve_deterministic(best: Float[np.ndarray, " sequences"], cost: float, deadline: float) -> tuple[Strategy, float]:
    """Find an optimal strategy that tosses no coin, and a lower bound on all of them."""
    rounds = len(best).bit_length() - 1
    program = _sequence_form(best, cost, rounds)
    choices = np.arange(len(program.objective)) < 2 * _histories(rounds)
    optimum, lower = _solve_integer(program, choices, deadline)
    # Whole only to a tolerance, a choice lets predictions leak through histories that are never reached.
    bounds = np.where(choices[:, None], np.rint(optimum)[:, None], program.bounds)
    return _strategy(solve_linear(program._replace(bounds=bounds), deadline)[0], rounds), lower


def _histories(rounds: int) -> int:
    """Count the histories that precede the first `rounds` rounds."""
    return (3**rounds - 1) // 2


def _sequence_form(best: np.ndarray, cost: float, rounds: int) -> Program:
    """Build the sequence form, in the chances to query, skip and answer 1, their sums by run, and the value."""
    count, runs, sequences = _histories(rounds), len(best) - 1, np.arange(len(best))

    def matrix(values: Any, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> Any:
        values, rows, columns = (part.ravel() for part in np.broadcast_arrays(values, rows, columns))
        return scipy.sparse.csr_array((values, (rows, columns)), shape=shape)

    # Histories and runs of outcomes are numbered as heaps: the children of history h are 3h + 1 to 3h + 3.
    children = np.arange(1, count)
    parents, skipped = (children - 1) // 3, children % 3 == 0
    after_query = matrix(1.0, children[~skipped], parents[~skipped], (count, count))
    after_skip = matrix(1.0, children[skipped], parents[skipped], (count, count))
    allowed = scipy.sparse.block_diag(agreements((CHOSEN,) * rounds), format="csr")
    each, each_run = scipy.sparse.eye_array(count), scipy.sparse.eye_array(runs)

    later = np.arange(rounds)
    outcomes = (sequences[:, None] >> later) & 1
    run = ((sequences[:, None] + len(best)) >> (later + 1)) - 1
    labels = matrix(cost, sequences[:, None], run, (len(best), runs))
    losses = matrix(1.0 - 2 * outcomes, sequences[:, None], run, (len(best), runs))

    blocks = [
        [None, None, None, labels, losses, scipy.sparse.csr_array(-np.ones((len(best), 1)))],
        [-each, -each, each, None, None, None],
        [each - after_query, each - after_skip, None, None, None, None],
        [allowed, None, None, -each_run, None, None],
        [None, None, allowed, None, -each_run, None],
    ]
    rows, inequalities = scipy.sparse.block_array(blocks, format="csr"), len(best) + count
    limits = np.r_[best - outcomes.sum(axis=1), np.zeros(count)]
    targets = np.r_[1, np.zeros(count - 1 + 2 * runs)]

    bounds = np.repeat([[0, np.inf], [-np.inf, np.inf]], [3 * count, 2 * runs + 1], axis=0)
    bounds[_histories(rounds - 1) : count, 1] = 0  # the last label is of no use
    objective = np.r_[np.zeros(len(bounds) - 1), 1]
    return Program(objective, bounds, rows[:inequalities], limits, rows[inequalities:], targets)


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
