"""The game that is left after a history: the rounds that remain, and what each expert has been charged."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput
from jaxminimax.values.position import Position


class Rest(NamedTuple):
    """In float64. The charges are the leader's loss, and how far each expert is behind it."""

    experts: Float[np.ndarray, "experts remaining"]
    behind: Float[np.ndarray, " experts"]
    leader_loss: float


def rounds_played(shape: tuple[int, ...], history: ArrayInput | Position) -> int:
    """Check a history's shape against a table's, and count its rounds."""
    if isinstance(history, Position) and history.behind.shape != shape[:1]:
        raise ValueError(
            f"history holds losses of shape {history.behind.shape} but experts has {shape[0]} rows: "
            "pass one position of this table."
        )
    if isinstance(history, Position):
        played = int(history.round)
    else:
        played = 0 if history is None else len(checks.per_round("history", history, shape, partial=True))
    if not 0 <= played < shape[1]:
        raise ValueError(f"history has {played} rounds, so the game of {shape[1]} is over: pass a shorter history.")
    return played


def remaining_mask(shape: tuple[int, ...], played: int, observed: ArrayInput, history: Any) -> ArrayInput:
    """The flags of the rounds that remain, from those alone or from the whole game's."""
    if observed is None or not played:
        return observed
    flags, left = checks.flat("observed", observed), shape[1] - played
    if len(flags) not in (left, shape[1]):
        raise ValueError(
            f"observed has {len(flags)} entries: give {left}, for the rounds after the history, or all {shape[1]}."
        )
    checks.check_binary("observed", flags)
    if not isinstance(history, Position):
        past = np.asarray(flags[:-left])
        mend = "a hidden round's charge depends on its prediction, so pass history=position(…, predictions=…)"
        checks.reject_first("observed", past, past == 0, mend)
    return flags[-left:]


def rest_of(table: Any, played: int, history: ArrayInput | Position) -> Rest:
    """What is left of a checked table."""
    if isinstance(history, Position):
        losses = np.asarray(history.behind, np.float64) + np.asarray(history._residue, np.float64)
        losses += float(history.leader_loss)
        checks.reject_first("history.losses", losses, ~np.isfinite(losses), "pass a position of valid outcomes")
    else:
        outcomes = np.asarray(() if history is None else history, np.float64)
        mend = "give 0 or 1, or for a hidden round pass history=position(…, observed=…, predictions=…)"
        checks.reject_first("history", outcomes, (outcomes != 0) & (outcomes != 1), mend)
        losses = outcomes.sum() + np.asarray(table)[:, :played] @ (1 - 2 * outcomes)
    return Rest(np.asarray(np.asarray(table)[:, played:], np.float64), losses - losses.min(), losses.min())
