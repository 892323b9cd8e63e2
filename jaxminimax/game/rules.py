"""A game holds the rules: the experts' predictions, the loss, and how late outcomes arrive.

Rounds on which all experts agree change no regret, so games of nearly one length are padded to share a program.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from jaxminimax import _checks as checks
from jaxminimax._checks import ArrayInput
from jaxminimax._pytrees import Settings, brief, settings
from jaxminimax.classes.oracle import Oracle, check_oracle
from jaxminimax.game import assumptions
from jaxminimax.game.timing import Delay, Timing, dated, timing_of
from jaxminimax.kernels import Flag, Index, Rounds
from jaxminimax.kernels.blocks import rows_of, scan_game
from jaxminimax.losses.categorical import Binary, ZeroOne, are_labels
from jaxminimax.losses.loss import Loss, Square

# A bare (N, T) array of chances of a 1, a class given by an oracle, or a `Game`.
Experts = Any
# A guess at the cells in one round of a class's playouts, to size blocks by.
_CLASS_WIDTH = 4096
_MOST_SPLIT_CELLS = 2**28


@settings
class Game(Settings):
    """The experts' predictions with the rules that score them. It is accepted wherever `experts` is.

    NaN is a gap, and so is the label −1. For bounds and regret a missing label is simply wrong, and any other gap
    stands for the mean of its round's other experts. Advisers see that the expert is asleep.

    Args:
        experts: (N, T) predictions, or (N, T, K) chances of K classes, as the loss describes. One of
            `jaxminimax.classes` takes only the binary game without a delay.
        loss: one of `jaxminimax.losses`. The default is the binary game of a bare array.
        delay: the outcome of round t is first seen by round t + delay + 1.
        dates: (T,) the date that each round is about, as dates or numbers, in place of a delay. Rounds may come in any
            order. A NaN outcome is then one that never arrives, and its round is not scored.
        issued: (T,) the day on which each round is forecast, by default its date.
        series: (T,) the id of each round's series.
        lag: how long after its date an outcome is known: a number, a timedelta, or text such as "14d". A round issued
            on day i may use an outcome if its date + lag ≤ i, it was issued before i, and nothing issued on i is
            about its date or an earlier one. The game keeps calendar times as numbers of days since 1970.
        chances: (low, high), each a number or a (T,) array. Assume that, given the past, each outcome is 1 with a
            chance between them. The value and `Minimax`'s bound are then on the expected regret, and may be negative.
        best_loss: assume that the best expert loses at most this much. Either assumption needs the binary game
            without a delay.

    Example:
        >>> game = jm.Game([[1.0, 2.0, 4.0], [3.0, np.nan, 5.0]], jm.losses.Square())
        >>> game.count, game.rounds, game.loss
        (2, 3, Square(low=1.0, high=5.0))
    """

    experts: Any
    loss: Loss = dataclasses.field(default_factory=Binary)
    delay: int = 0
    _: dataclasses.KW_ONLY
    dates: Any = None
    issued: Any = None
    series: Any = None
    lag: Any = None
    chances: Any = None
    best_loss: Any = None
    timing: Timing | None = dataclasses.field(default=None, init=False)
    # Whether it stands for a bare array, which has no gaps and which users' own classes get back.
    _bare: bool = dataclasses.field(default=False, init=False)
    # The true number of rounds, if the table is padded with rounds on which all experts agree.
    _horizon: Index | None = dataclasses.field(default=None, init=False)
    is_open = False

    def __post_init__(self) -> None:
        if isinstance(self.experts, Game):
            raise ValueError("experts is already a Game: pass its .experts.")
        loss = as_loss(self.loss)
        self._set(loss=loss, delay=checks.as_count("delay", self.delay, minimum=0))
        if self.dates is None and any(each is not None for each in (self.issued, self.series, self.lag)):
            raise ValueError("issued, series or lag is given without dates: give dates too, or use delay.")
        if self.dates is not None and self.delay:
            raise ValueError("delay and dates are both given: with dates, say how late outcomes are by lag.")
        if self.is_class and (self.delay or self.dates is not None or not self.is_binary):
            raise checks.needs_table(self.experts, f"a game with {describe(self)}")
        table = check_oracle(self.experts) if self.is_class else loss.checked(self.experts)
        self._set(experts=table, loss=loss.for_table(table))
        if self.dates is not None:
            self._set(**dated(self.shape, self.dates, self.issued, self.series, self.lag))
        if self.assumes:
            self._set(**assumptions.checked(self))

    def __repr__(self) -> str:
        rules = f"delay={self.delay}" if self.dates is None else f"dates={brief(self.dates)}, lag={brief(self.lag)}"
        rules += f", chances=({', '.join(map(brief, self.chances))})" if self.chances else ""
        rules += "" if self.best_loss is None else f", best_loss={brief(self.best_loss)}"
        return f"Game(experts={brief(self.experts)}, loss={self.loss!r}, {rules})"

    @property
    def assumes(self) -> str | None:
        """The name of its assumption about the outcomes, "chances" or "best_loss", or None for the worst case."""
        return "chances" if self.chances is not None else None if self.best_loss is None else "best_loss"

    @property
    def count(self) -> int:
        """N, the number of experts."""
        return (self.table if self.is_class else self.experts).shape[0]

    @property
    def rounds(self) -> int:
        """T, the number of rounds."""
        return self.shape[1]

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the table, with −1 for the number of experts in a class."""
        return (-1, self.experts.rounds) if self.is_class else self.experts.shape

    @property
    def is_class(self) -> bool:
        """Whether its experts are one of `jaxminimax.classes`, and not a table."""
        return isinstance(self.experts, Oracle)

    @property
    def dtype(self) -> np.dtype:
        """The precision of predictions and losses."""
        return self.experts._dtype if self.is_class else checks.float_dtype(self.experts)

    @property
    def is_binary(self) -> bool:
        """Whether it has the loss of a bare array."""
        return isinstance(self.loss, Binary)

    @property
    def is_late(self) -> bool:
        """Whether it differs from a game that is played in the table's order, with each outcome seen at once."""
        return bool(self.delay) or (self.timing is not None and not self.timing.is_prompt)

    @property
    def most_open(self) -> int:
        """The most rounds whose outcomes are awaited at once."""
        return self.delay + 1 if self.timing is None else self.timing.scored_slots

    @property
    def table(self) -> Array:
        """The experts' predictions with their gaps filled. Of the classes only `Switching` has one."""
        if self.is_class:
            return self.experts._listed()
        return self.experts if self._bare else self.loss.filled(self.experts)

    def _not_a_table(self) -> ValueError:
        return ValueError("experts is a Game, but this call covers only the binary game: pass a bare (N, T) array.")


def as_loss(loss: Any) -> Loss:
    """Check a `loss` argument. None is the binary game's."""
    if isinstance(loss, type) and issubclass(loss, Loss):
        raise ValueError(f"loss is a class: pass an instance, such as {loss.__name__}().")
    if loss is not None and not isinstance(loss, Loss):
        raise ValueError(f"loss is {loss!r}: pass one of jaxminimax.losses, such as Square(), or subclass Loss.")
    return Binary() if loss is None else loss


def bare(table: Any) -> Game:
    """The game of a bare array, unchecked."""
    return _BARE._replace(experts=table)


_BARE = Game.__new__(Game)
_BARE._set(experts=None, loss=Binary(), delay=0, _bare=True, _horizon=None)


def as_game(experts: Experts) -> Game:
    """Check an `experts` argument, and put it on the device."""
    if isinstance(experts, Game):
        return experts
    return bare(check_oracle(experts) if isinstance(experts, Oracle) else checks.as_experts(experts))


def unchecked(experts: Experts) -> Game:
    """Return the game of an `experts` argument that was checked before."""
    return experts if isinstance(experts, Game) else bare(experts)


def as_class(experts: Experts) -> Oracle | None:
    """The checked class of an `experts` argument, or None if it holds a table."""
    own = experts.experts if isinstance(experts, Game) else experts
    return as_game(experts).experts if isinstance(own, Oracle) else None


def as_given(game: Game) -> Experts:
    """The game as a user's own class gets it: a bare array as a bare array. Only built-ins meet a padded game."""
    return game.experts if game._bare and game._horizon is None else game


def need_table(game: Game, purpose: str = "this") -> None:
    """Refuse a class, for work that goes through every expert."""
    if game.is_class:
        raise checks.needs_table(game.experts, purpose)


def undated(game: Game, purpose: str) -> Game:
    """Refuse a game with dates, for work that makes up its own outcomes."""
    if game.timing:
        raise ValueError(f"the game has dates, and {purpose} takes only a delay: use Game(experts, loss, delay=…).")
    return game


def binary_table(experts: Experts, purpose: str) -> ArrayInput:
    """The table of a game that `purpose` can take only if it is binary and has no delay."""
    if (own := as_class(experts)) is not None:
        raise checks.needs_table(own, purpose)
    if not isinstance(experts, Game):
        return experts
    assumptions.check_worst_case(experts, purpose)
    if not experts.is_binary or experts.is_late:
        raise ValueError(
            f"experts is a game with {describe(experts)}, and {purpose} covers only the binary game without a delay: "
            "pass a bare (N, T) array in [0, 1], or use play and value_bounds, which cover every game."
        )
    return experts.table


def describe(game: Game) -> str:
    """Name the rule that sets a game apart from a bare array's, for an error."""
    if game.dates is not None and (game.is_class or game.is_late):
        return "dates"
    return game.assumes or (f"a delay of {game.delay}" if game.delay else f"{type(game.loss).__name__} loss")


def horizon(game: Game) -> Array:
    """The true number of rounds as a float, which rates must use."""
    return jnp.asarray(game.rounds if game._horizon is None else game._horizon).astype(game.dtype)


def is_real(game: Game, rounds: Int[Array, "*block"]) -> Bool[Array, "*block"]:
    """Flag the rounds that are scored, and are neither padding nor stale."""
    if game.timing is not None:
        return ~jnp.asarray(game.timing.stale)[rounds]
    return rounds < (game.rounds if game._horizon is None else game._horizon)


def outline(game: Game) -> Game:
    """The game with only the shape of its table. A class stays whole."""
    return game if game.is_class else game._replace(experts=jax.ShapeDtypeStruct(game.shape, game.experts.dtype))


def in_own_unit(game: Game) -> tuple[Game, float]:
    """Divide real predictions by their mean range, since forecasters' grids of rates are not free of the unit."""
    if game.loss.outcome_count:
        return game, 1.0
    table = np.asarray(game.experts)
    unit = float(np.mean(np.fmax.reduce(table) - np.fmin.reduce(table))) or 1.0
    loss = Square().for_table(table / unit) if isinstance(game.loss, Square) else game.loss
    return game._replace(experts=jax.device_put(table / unit), loss=loss), unit


def is_valid(game: Game) -> Flag:
    """Whether a traced game would have passed the constructor's checks."""
    if game.is_open:
        return jnp.asarray(game.best_loss is None or game.best_loss >= 0)
    if game.assumes:
        return assumptions.can_hold(game) & is_valid(game._replace(chances=None, best_loss=None))
    if game.is_class:
        return jnp.asarray(game.experts._is_sound())
    inside = checks.in_unit_interval(game.experts) if game._bare else game.loss.is_table(game.experts)
    return inside & game.loss._is_sound()


def open_columns(game: Game, raw: Array) -> tuple[Array, Bool[Array, "block experts"]]:
    """Some columns of the table with the rounds first and their gaps filled, and who is awake in them."""
    return _opened(game, raw.swapaxes(0, 1))


def _opened(game: Game, turned: Array) -> tuple[Array, Bool[Array, "block experts"]]:
    if game._bare:
        return turned, jnp.ones(turned.shape[:2], bool)
    return jax.vmap(game.loss.filled)(turned), jax.vmap(game.loss.awake)(turned)


def columns(game: Game, rounds: Rounds) -> tuple[Array, Bool[Array, "block experts"]]:
    """`open_columns` for consecutive rounds. A class shows some predictions, with each round's lowest and highest."""
    if game.is_class:
        shown = game.experts._columns(rounds)
        return shown, jnp.ones(shown.shape, bool)
    return _opened(game, rows_of(game.experts, rounds))


def during(values: Array, rounds: Rounds) -> Array:
    """The entries for consecutive rounds, along the first axis."""
    return jax.lax.dynamic_slice_in_dim(values, rounds[0], len(rounds))


def scan_rounds(step: Callable[[Any, Array], tuple[Any, Any]], carry: Any, game: Game, width: int = 0) -> Any:
    """Scan `step(carry, consecutive rounds)` over a game, in blocks that suit the device and arrays of that `width`."""
    cells = _CLASS_WIDTH if game.is_class else math.prod(game.shape) // game.rounds
    if game.loss.has_classes and not isinstance(game.loss, ZeroOne) and are_labels(game.experts):
        cells *= game.loss.outcome_count
    return scan_game(step, carry, game.rounds, max(cells, math.prod(game.loss.shape), width))


def map_block(describe: Callable[..., Any], game: Game, rounds: Rounds, per_round: Sequence[Array]) -> Any:
    """`describe(column, *entries)` for consecutive rounds, stacked."""
    return jax.vmap(describe)(columns(game, rounds)[0], *(during(values, rounds) for values in per_round))


def each_round(describe: Callable[..., Any], game: Game, *per_round: Array) -> Any:
    return scan_rounds(lambda _, rounds: (None, map_block(describe, game, rounds, per_round)), None, game)[1]


def spreads(game: Game) -> Array:
    """For each round, the most by which two experts' losses can differ."""
    if game.is_open:
        return jnp.ones(game.rounds, game.dtype)
    return each_round(lambda column: game.loss.spread(column).astype(game.dtype), game)


# Games this short are solved exactly, at a cost that doubles with each round.
_EXACT_ROUNDS = 12


def padded_length(rounds: int) -> int:
    """The length to compile for. It never passes a power of two, where the defaults that depend on T change."""
    if rounds <= _EXACT_ROUNDS:
        return rounds
    octave = max(1 << (rounds - 1).bit_length(), 64)
    step = octave if rounds <= 1024 else octave // 8 if rounds <= 2**14 else octave // 16
    return -(-rounds // step) * step


def _library(values: Array | np.ndarray) -> Any:
    """NumPy where an array is already in the host's memory, since it compiles nothing."""
    on_host = isinstance(values, np.ndarray) or (
        not isinstance(values, jax.core.Tracer) and [device.platform for device in values.devices()] == ["cpu"]
    )
    return np if on_host else jnp


def lengthened(values: Array | np.ndarray, rounds: int, axis: int = 0, filler: float = 0) -> Any:
    if values.shape[axis] == rounds:
        return values
    widths = [(0, rounds - size if index == axis else 0) for index, size in enumerate(values.shape)]
    xp = _library(values)
    return jax.device_put(xp.pad(xp.asarray(values), widths, constant_values=filler))


def shortened(values: Array, rounds: int) -> Array:
    return values if len(values) == rounds else jax.device_put(_library(values).asarray(values)[:rounds])


def with_agreement(game: Game, rounds: int) -> Game:
    """The game with rounds of agreement added, up to that many in all."""
    filler = 1 / game.experts.shape[2] if game.experts.ndim == 3 else 0
    return game._replace(experts=lengthened(game.experts, rounds, 1, filler))


def padded(game: Game) -> Game:
    """The game at its padded length, which remembers the true one. A delay would split the padding unevenly."""
    plain = not (game.is_class or game.is_open or game.delay or game.timing or game.assumes)
    if not plain or game.rounds <= _EXACT_ROUNDS or game._horizon is not None:
        return game
    return with_agreement(game, padded_length(game.rounds))._replace(_horizon=np.asarray(game.rounds, np.int32))


def schedule(game: Game) -> Delay | Timing:
    """Return the slots of a game's open rounds, and when their outcomes arrive."""
    return game.timing or Delay(min(game.delay + 1, game.rounds))


def calendar(game: Game) -> Timing:
    """Return a game's timing. A delay of d rounds is a date for each round, and a lag of d + 1."""
    dates = np.arange(game.rounds, dtype=float)
    return game.timing or timing_of(dates, dates, np.zeros(game.rounds, int), game.delay + 1)


def on_time(game: Game, table: Any) -> Game:
    """Return the game of the same loss on another table, with each outcome seen at once."""
    return game._replace(experts=table, delay=0, dates=None, issued=None, series=None, lag=None, timing=None)


def split_by_slot(game: Game) -> Array:
    """Give each slot the columns that it holds in turn. Rounds of agreement make the tables one length."""
    own = schedule(game)
    longest = own.longest if isinstance(own, Timing) else -(-game.rounds // own.slots)
    if own.slots * longest > 8 * game.rounds and own.slots * longest * game.count > _MOST_SPLIT_CELLS:
        raise ValueError(
            f"the game needs {own.slots:,} copies of the forecaster with up to {longest:,} rounds each, over the limit "
            f"of {_MOST_SPLIT_CELLS:,} cells: play Guarded(baselines.AdaHedge()), which takes a day's rounds together."
        )
    rows = jnp.arange(game.rounds, dtype=jnp.int32)
    held = jnp.full((own.slots, longest), game.rounds, jnp.int32).at[own.place(rows)].set(rows)
    return jnp.moveaxis(jnp.asarray(with_agreement(game, game.rounds + 1).experts)[:, held], 1, 0)
