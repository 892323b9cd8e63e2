"""A binary `Game`'s assumption about its outcomes: an interval for each one's chance, or a cap on the best loss."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput
from jaxminimax.kernels import Flag


def checked(game: Any) -> dict[str, Any]:
    """Check the assumption of a game whose other fields are checked, and return its field in working form."""
    if game.chances is not None and game.best_loss is not None:
        raise ValueError("chances and best_loss are both given, and no forecaster is known for both: keep one.")
    if game.delay or game.dates is not None or not game.is_binary:
        raise ValueError(f"{game.assumes} suits only the binary game: leave it out, or any loss, delay and dates.")
    if game.chances is None:
        if game.is_class:
            raise checks.needs_table(game.experts, "best_loss")
        fields: dict[str, Any] = {"best_loss": checks.as_nonnegative("best_loss", game.best_loss)}
        flaw = "is less than any expert can lose, whatever the outcomes: raise it"
    else:
        if not (isinstance(game.chances, tuple | list) or np.ndim(game.chances)) or len(game.chances) != 2:
            raise ValueError("chances is not a pair: give (low, high), each a number or a (T,) array.")
        low, high = (_as_chances(f"chances[{side}]", end, game) for side, end in enumerate(game.chances))
        if not checks.is_traced(low, high):
            reversed_ends = np.asarray(low) > np.asarray(high) + checks.ROUNDING
            checks.reject_first("chances[0]", np.asarray(low), reversed_ends, "give a low that is at most high")
        fields, flaw = {"chances": (low, high)}, "needs experts inside [0, 1]: leave it out, or shrink the class"
    possible = can_hold(game._replace(**fields))
    if not checks.is_traced(possible) and not possible:
        raise ValueError(f"{game.assumes} {flaw}.")
    return fields


def _as_chances(name: str, given: ArrayInput, game: Any) -> Array:
    chances = checks.numeric(name, given)
    chances = checks.per_round(name, chances, game.shape) if chances.ndim else chances
    checks.check_unit_interval(name, chances)
    return jnp.broadcast_to(checks.as_float(checks.snapped(chances), game.dtype), (game.rounds,))


@jax.jit
def can_hold(game: Any) -> Flag:
    """Test that some outcomes meet the game's assumption, and that the maths covers its experts."""
    if game.chances is None:
        return meets_best_loss(game, jnp.minimum(game.table, 1 - game.table).sum(axis=1).min()) & (game.best_loss >= 0)
    low, high = game.chances
    may_leave = game.is_class and not game.experts._stays_inside
    inside = not may_leave or checks.in_unit_interval(game.experts._columns(jnp.arange(game.rounds, dtype=jnp.int32)))
    return checks.in_unit_interval(jnp.stack([low, high, high - low])) & inside


def meets_best_loss(game: Any, losses: Any) -> Any:
    """Test which total losses are at most the game's `best_loss`, up to rounding."""
    most = jnp.asarray(game.best_loss, game.dtype)
    return losses <= most + 64 * jnp.finfo(game.dtype).eps * (1 + most)


def hardest_chances(game: Any) -> Array:
    """Return π*, the allowed chance nearest 1/2 on each round."""
    return jnp.clip(0.5, *game.chances)


def check_worst_case(experts: Any, purpose: str) -> None:
    """Refuse a game with an assumption, for work that could only ignore it."""
    if name := getattr(experts, "assumes", None):
        raise ValueError(
            f"experts is a game with {name}, which {purpose} cannot use: leave {name} out, or use game_value, "
            "Minimax or Guarded(Minimax())."
        )
