"""Short games in which the adversary also picks the experts' losses, or the points, by backward induction.

A position is how far each expert is behind the leader. One who is behind by all the rounds left no longer matters.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterator

import numpy as np
import scipy

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput
from jaxminimax.exact.programs import Program, solve_linear

MOST_ROUNDS = 1000
MOST_OPEN_CELLS = 3 * 10**6
MOST_CHOSEN_CELLS = 5 * 10**7


def open_value(count: int, rounds: int) -> float:
    """Find the least worst-case regret of an `OpenGame`, where the adversary picks every expert's loss as it goes.

    Args:
        count: N, the number of experts.
        rounds: T, up to 1,000 for two experts, 141 for three, 51 for four, 28 for five and 8 for ten.

    Returns:
        The game's value. It is at least `game_value` of every (N, T) table.

    Example:
        >>> round(jm.exact.open_value(3, 4), 6)
        1.125
    """
    count, rounds = checks.as_count("count", count), checks.as_count("rounds", rounds)
    # Each expert has one of so many gaps, and is charged or not, or has dropped out.
    gaps = (min(played + 1, rounds - played) for played in range(rounds))
    cells = itertools.accumulate(2 * count * math.comb(count - 1 + 2 * each, 2 * each) for each in gaps)
    if rounds > MOST_ROUNDS or any(total > MOST_OPEN_CELLS for total in cells):
        raise ValueError(
            f"{count:,} experts and {rounds:,} rounds are past the limit of open_value: give fewer, or bound the value "
            "from above by regret_bound(Hedge(), OpenGame(…)), and from below by simulating Comb."
        )
    levels, positions = [], {(0,) * count}
    for left in reversed(range(rounds)):
        levels.append({position: list(_moves(position, left)) for position in positions})
        positions = {after for moves in levels[-1].values() for *_, after in moves}
    values = dict.fromkeys(positions, 0.0)
    for level in reversed(levels):
        # A position's variables are the weight on each group of tied experts, and its value. One program holds all.
        rows = [np.array([(*shares, -1) for shares, *_ in moves]) for moves in level.values()]
        limits = [leader_loss - values[after] for moves in level.values() for _, leader_loss, after in moves]
        is_weight = [row[-1:] > 0 for row in rows]
        is_value = ~np.hstack(is_weight)[0]
        bounds = np.where(is_value[:, None], [-np.inf, np.inf], [0, 1])
        matrix, sums = (scipy.sparse.block_diag(blocks, "csr", float) for blocks in (rows, is_weight))
        optimum, _ = solve_linear(Program(1.0 * is_value, bounds, matrix, np.array(limits), sums, np.ones(len(rows))))
        values = dict(zip(level, optimum[is_value], strict=True))
    return float(values[(0,) * count]) + 0.0  # never −0.0


def _moves(gaps: tuple[int, ...], left: int) -> Iterator[tuple[list[float], int, tuple[int, ...]]]:
    """Yield the share that is charged of each group of tied experts, the rise in the best loss, and the new gaps."""
    groups = Counter(gaps)
    for charged in itertools.product(*(range(size + 1) for size in groups.values())):
        hits = list(zip(groups, groups.values(), charged, strict=True))
        best, *others = sorted(gap + (each < hit) for gap, size, hit in hits for each in range(size))
        yield [hit / size for _, size, hit in hits], best, (0, *(loss - best for loss in others if loss - best < left))


def chosen_points_value(hypotheses: ArrayInput, rounds: int, best_loss: float | None = None) -> float:
    """Find the least worst-case regret of a learner who is shown any point on each round, and predicts its label.

    With `best_loss=0` and enough rounds, it lies between half of Littlestone's dimension and all of it.

    Args:
        hypotheses: (N, points) labels, 0 or 1. The adversary may show a point again, and label it as it likes.
        rounds: up to 1,000. The positions are exponentially many, and may fill up to 5 · 10^7 cells.
        best_loss: a promise that some hypothesis makes at most this many mistakes.

    Returns:
        The game's value, in expected mistakes beyond the best hypothesis's.

    Example:
        >>> jm.exact.chosen_points_value([[1, 1, 1], [0, 1, 1], [0, 0, 1], [0, 0, 0]], 4)
        1.25
    """
    table, rounds = checks.numeric("hypotheses", hypotheses), checks.as_count("rounds", rounds)
    if checks.is_traced(table, best_loss) or table.ndim != 2 or not table.size:
        raise ValueError(f"hypotheses has shape {table.shape}: give a table with a row for each, and call outside jit.")
    checks.check_binary("hypotheses", table)
    budget = MOST_ROUNDS if best_loss is None else min(int(checks.as_nonnegative("best_loss", best_loss)), MOST_ROUNDS)
    labels = np.unique(np.asarray(table) != 0, axis=0).T
    points = np.unique(labels ^ labels[:, :1], axis=0)
    mistakes = np.stack([points, ~points]).astype(np.int16)
    # The last entry of a position is how many more mistakes the leader may make, or −1 if the promise is broken.
    positions, levels, cells = np.array([[0] * points.shape[1] + [budget]], np.int16), [], 0
    for left in reversed(range(rounds)):
        if (cells := cells + len(positions) * mistakes.size) > MOST_CHOSEN_CELLS or rounds > MOST_ROUNDS:
            raise ValueError(f"rounds is {rounds:,}, past the limit for this class: give fewer, or a lower best_loss.")
        losses = positions[:, None, None, :-1] + mistakes
        best = losses.min(axis=-1, keepdims=True)
        spare = np.clip(positions[:, None, None, -1:] - best, -1, left)
        after = np.concatenate([np.minimum(losses - best, np.minimum(spare + 1, left)), spare], axis=-1)
        # Rows are far quicker to sort as bytes.
        rows, index = np.unique(after.view(f"V{after[0, 0, 0].nbytes}").ravel(), return_inverse=True)
        positions = rows.view(np.int16).reshape(len(rows), -1)
        levels.append((index.reshape(best.shape[:-1]), best[..., 0]))
    values = np.where(positions[:, -1] < 0, -np.inf, 0)
    for index, best in reversed(levels):
        after = values[index] - best
        values = np.maximum(after.max(axis=1), (1 + after.sum(axis=1)) / 2).max(axis=1)
    return float(values[0])
