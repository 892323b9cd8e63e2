"""A position: the past contributes one number per expert, or against a class one weight per round."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput
from jaxminimax._pytrees import Result
from jaxminimax.classes.oracle import Oracle, check_hidden
from jaxminimax.game.rules import Game, as_class, binary_table
from jaxminimax.kernels import Flag, Index, Number, PerExpert, PerRound, Rounds, Scanned, Table
from jaxminimax.kernels.blocks import add_exactly, scan_game, take
from jaxminimax.kernels.tracing import portable


class Position(Result):
    """The experts' losses before round `round`, with hidden rounds charged at their worst case.

    Float32 totals near 500,000 move in steps of 0.03, so the losses are held relative to the leader's.

    Attributes:
        round: how many rounds have been played.
        leader_loss: the least loss of any expert.
        behind: (N,) how much more each expert has lost.
    """

    round: Index
    leader_loss: Number
    behind: PerExpert
    _residue: PerExpert

    @property
    def losses(self) -> PerExpert:
        """Each expert's loss, the vector c of the maths."""
        return self.leader_loss[..., None] + self.behind


def opening(count: int, dtype: Any) -> Position:
    zeros: Any = np.zeros(count, dtype)
    return Position(np.int32(0), np.zeros((), dtype), zeros, zeros)  # type: ignore[arg-type]


def advance(before: Position, losses: PerExpert, rounds: int = 1, lead: Array | None = None) -> Position:
    """The position after `rounds` more rounds, on which the experts were charged `losses` in all.

    `lead` is the part that goes to the leader's loss. Any guess will do where only differences between experts matter.
    """
    lead = lax.stop_gradient((before.behind + losses).min() if lead is None else lead)
    behind, residue = add_exactly(before.behind, before._residue, losses - lead)
    return Position(before.round + rounds, before.leader_loss + lead, behind, residue)


def absolute_loss(predictions: Array, outcomes: Array) -> Array:
    """|p − y|, in a form whose gradient is right at p = y."""
    return outcomes + predictions * (1 - 2 * outcomes)


def charges(advice: Array, outcomes: Array, observed: Array, predictions: Array) -> Array:
    """A round's addition to the experts' losses. Hidden outcomes must be finite, and are ignored."""
    # max over y of |p − y| − |f − y| is |p − f|.
    return jnp.where(observed, absolute_loss(advice, outcomes), -jnp.abs(advice - predictions))


class Past(Result):
    """The history of each round, padded to the whole game. Entries that are not needed hold 0."""

    rounds: Index
    outcomes: PerRound
    observed: Bool[Array, " rounds"]
    predictions: PerRound
    valid: Flag


def as_past(
    table: Any, outcomes: ArrayInput, observed: Any, predictions: Any, *, partial: bool, name: str = "outcomes"
) -> Past:
    """Check a game's history. Concrete ones are padded in NumPy, so that no length compiles anything."""
    seen = checks.per_round(name, outcomes, table.shape, partial=partial)

    def alongside(other: str, values: Any, default: float) -> Any:
        vector = np.full(len(seen), default) if values is None else checks.numeric(other, values)
        if vector.shape != seen.shape:
            raise ValueError(f"{other} has shape {vector.shape} but {name} has {seen.shape}: give one entry each.")
        return vector

    mask, forecasts = alongside("observed", observed, 1), alongside("predictions", predictions, np.nan)
    checks.check_binary("observed", mask)
    if not checks.is_traced(mask):
        hidden = np.asarray(mask) == 0
        if predictions is None and hidden.any():
            raise ValueError(f"predictions is missing, but round {hidden.argmax()} is hidden: pass what was predicted.")
        if not checks.is_traced(seen):
            checks.check_binary(name, np.where(hidden, 0, seen))
        if not checks.is_traced(forecasts):
            checks.check_unit_interval("predictions", np.where(hidden, forecasts, 0))

    xp = checks.library(seen, mask, forecasts)
    dtype, padding = checks.float_dtype(table), (0, table.shape[1] - len(seen))
    seen, mask, forecasts = (xp.pad(xp.asarray(values).astype(dtype), padding) for values in (seen, mask, forecasts))
    seen, forecasts = xp.where(mask != 0, seen, 0), xp.where(mask != 0, 0, forecasts)
    valid = (checks.is_binary(seen) & checks.is_binary(mask) & (forecasts >= 0) & (forecasts <= 1)).all()
    return Past(np.int32(table.shape[1] - padding[1]), seen, mask != 0, forecasts, valid)  # type: ignore[arg-type]


@jax.jit
@portable
def position_after(experts: Table, past: Past) -> Position:

    def step(sums: tuple[Array, Array], rounds: Rounds) -> Scanned:
        history = (take(each, rounds)[None] for each in (past.outcomes, past.observed, past.predictions))
        block = jnp.where((rounds < past.rounds)[None], charges(take(experts, rounds), *history), 0)
        return add_exactly(*sums, block.sum(axis=1)), None

    zeros = jnp.zeros(len(experts), experts.dtype)
    total, residue = scan_game(step, (zeros, zeros), experts.shape[1], len(experts), block=1024)[0]
    lead = lax.stop_gradient(total.min())
    behind, residue = add_exactly(total - lead, zeros, residue)
    found = advance(Position(past.rounds, lead, behind, residue), zeros, rounds=0)
    return checks.nan_unless(past.valid & checks.in_unit_interval(experts), found)


class ClassPosition(Result):
    """The position before round `round`. A member f has been charged `charge` − Σ weights · (f − 1/2)."""

    round: Index
    weights: PerRound
    charge: Number


def class_position(
    experts: Oracle, outcomes: Any, observed: Any, predictions: Any, name: str = "outcomes"
) -> ClassPosition:
    shape = np.broadcast_to(np.zeros((), experts._dtype), (0, experts.rounds))
    past = as_past(shape, outcomes, observed, predictions, partial=True, name=name)
    xp = checks.library(past)
    played = xp.arange(experts.rounds, dtype=np.int32) < past.rounds
    valid = past.valid if observed is None else past.valid & check_hidden(experts, past.observed | ~played)
    # |f − y| = 1/2 − s · (f − 1/2), and for f of 0 or 1, −|f − p| = −1/2 − (1 − 2p) · (f − 1/2).
    weights = xp.where(played, xp.where(past.observed, 2 * past.outcomes - 1, 1 - 2 * past.predictions), 0)
    charge = xp.asarray(past.observed.sum(), shape.dtype) - int(past.rounds) / 2
    return ClassPosition(past.rounds, *checks.nan_unless(valid, (jnp.asarray(weights), jnp.asarray(charge))))


def position(
    experts: ArrayInput, outcomes: ArrayInput, *, observed: ArrayInput = None, predictions: ArrayInput = None
) -> Position:
    """The position after `len(outcomes)` rounds, to pass as a `history`.

    Args:
        experts: (N, T) predictions in [0, 1], or a class. With hidden rounds a class must predict only 0 and 1.
        outcomes: (t,) outcomes of 0 or 1. Hidden ones are ignored and may be NaN.
        observed: (t,) flags, by default all true.
        predictions: (t,) the player's predictions, which only hidden rounds need.

    Returns:
        A `Position`, with its `round` and the experts' (N,) `losses`. Against a class it holds (T,) `weights`.

    Example:
        >>> jm.position([[0, 0, 0], [1, 1, 1]], [1, 1]).losses.tolist()
        [2.0, 0.0]
    """
    if (members := as_class(experts)) is not None:
        return class_position(members, outcomes, observed, predictions)  # type: ignore[return-value]
    unassuming = experts._replace(chances=None) if isinstance(experts, Game) else experts
    table = checks.as_experts(binary_table(unassuming, "position"))
    return position_after(table, as_past(table, outcomes, observed, predictions, partial=True))
