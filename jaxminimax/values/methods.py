"""From a `playouts` argument to a method. Shapes settle some of that in Python, and values the rest on the device."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from jaxtyping import Array, Int

from jaxminimax._pytrees import Settings
from jaxminimax.kernels import tracing
from jaxminimax.values.fastest import fastest
from jaxminimax.values.playouts import Answer, Exact, Independent, Key, Playouts, as_playout_count

PlayoutsInput = int | Playouts | None

EXACT_BY_DEFAULT = 12
DEFAULT_COUNT = 4096


@dataclass(frozen=True, eq=False, repr=False)
class ExactWhenShort(Settings):
    """Exact playouts if at most 12 rounds turn out to remain, and `otherwise` those, or NaN without any."""

    otherwise: Playouts | None

    def run(self, compute: Callable[[Playouts], Answer], experts: Array, left: Int[Array, ""]) -> Answer:
        """As for `Playouts.run`."""
        short, otherwise = exact_over(EXACT_BY_DEFAULT), self.otherwise
        if otherwise is None:
            return short.run(compute, experts, left)
        return tracing.cond(left <= short._width, lambda: short.run(compute, experts, left), lambda: compute(otherwise))


Method = Playouts | ExactWhenShort


def as_playouts(playouts: Any) -> PlayoutsInput:
    """Check a `playouts` argument on its own."""
    if playouts is None or isinstance(playouts, Playouts):
        return playouts
    if getattr(playouts, "ndim", 0) or isinstance(playouts, type | str | list | tuple):
        raise ValueError("playouts must be None, an int, Exact(), Hadamard(count), Independent(count) or Given(sigma).")
    return as_playout_count("playouts", playouts)


def exact_over(rounds: int) -> Exact:
    """Every playout of that many last rounds."""
    return Exact()._replace(_width=rounds)


def for_position(playouts: PlayoutsInput, shape: tuple[int, ...], left: int | None, key: Key) -> Method:
    """The method for one position of a table of that shape with `left` rounds to play, which is None if traced."""
    playouts, rounds = as_playouts(playouts), shape[1]
    if playouts is not None:
        return (fastest(playouts, shape) if isinstance(playouts, int) else playouts).fitted(rounds, left, key)
    if rounds <= EXACT_BY_DEFAULT:
        return exact_over(rounds)
    if key is None and (left is None or left <= EXACT_BY_DEFAULT):
        return ExactWhenShort(None)
    return ExactWhenShort(fastest(DEFAULT_COUNT, shape).fitted(rounds, left, key))


def for_game(playouts: PlayoutsInput, rounds: int, key: Key, default_count: int) -> Playouts:
    """The playouts for a whole game."""
    playouts = as_playouts(playouts)
    if playouts is None:
        playouts = Exact() if rounds <= EXACT_BY_DEFAULT else default_count
    return as_method(playouts).fitted(rounds, rounds, key)


def as_method(playouts: int | Playouts) -> Playouts:
    """Over a whole game a count means independent playouts, as the last rounds have few to come."""
    return Independent(playouts) if isinstance(playouts, int) else playouts
