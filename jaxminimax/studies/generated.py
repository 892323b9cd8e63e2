"""Tables that a study makes for itself: one for each count of experts and of rounds, or one for each game."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from jaxminimax import _checks as checks
from jaxminimax.adversaries import Adversary
from jaxminimax.engine.delay import bind
from jaxminimax.game import rules
from jaxminimax.game.open import OpenGame
from jaxminimax.game.rules import Experts, Game
from jaxminimax.kernels import coins
from jaxminimax.losses.categorical import ZeroOne
from jaxminimax.losses.loss import Loss
from jaxminimax.simulation.match import Match
from jaxminimax.simulation.simulate import game_key

Kind = Callable[[PRNGKeyArray, int, int], Experts]
MOST_CELLS = 500_000_000
MOST_ROWS = 100_000
KINDS = ("constant", "binary", "uniform", "open")


def distinct(name: str, values: Any, check: Callable[[str, Any], Any]) -> tuple[Any, ...]:
    """Check one number or several for an axis of a study."""
    if not isinstance(values, Iterable) or isinstance(values, str) or getattr(values, "ndim", 1) == 0:
        return (check(name, values),)
    listed = list(itertools.islice(np.asarray(values) if isinstance(values, jax.Array) else values, MOST_ROWS + 1))
    if len(listed) > MOST_ROWS:
        raise ValueError(f"{name} has more values than the limit of {MOST_ROWS:,} rows in a study: give fewer.")
    found = tuple(check(f"{name}[{i}]", each) for i, each in enumerate(listed))
    if not found or len(set(found)) < len(found):
        raise ValueError(f"{name} is {list(found)}: give at least one value, and none twice.")
    return found


def _table(kind: str, loss: Loss | None, key: PRNGKeyArray, experts: int, rounds: int) -> Array:
    classes = loss.classes if isinstance(loss, ZeroOne) else None
    if kind == "constant":
        column = np.arange(experts, dtype=np.int32) % classes if classes else np.linspace(0, 1, experts, dtype="f4")
        return jnp.broadcast_to(column[:, None], (experts, rounds))
    if classes:
        return jax.random.randint(key, (experts, rounds), 0, classes if kind == "uniform" else 2, jnp.int32)
    table = jax.random.uniform(key, (experts, rounds), jnp.float32)
    return table if kind == "uniform" else table < 0.5


@dataclass(frozen=True)
class Generated:
    """A family of tables. Each depends on the study's key, its own shape and, if `per_game`, its game's number.

    Args:
        kind: "constant" for experts evenly spaced from 0 to 1, "binary" for fair coins, "uniform" for
            numbers drawn from [0, 1], "open" for an `OpenGame`, or a function of (key, N, T) that returns an (N, T)
            table, a game or a class.
        experts: a count N, or several.
        rounds: a count T, or several.
        per_game: draw a table for each game, so that error bars include the luck of the table. Otherwise all games
            of a shape share one, and results are about that table alone. A function must then be written in JAX.
        loss: one of `jaxminimax.losses`, which makes each table a `Game`. Under `ZeroOne` the experts give labels:
            "constant" ones take the classes in turn, and "uniform" ones draw among them all.
        delay: as for `Game`.
        chances: as for `Game`.
        best_loss: as for `Game` and `OpenGame`.

    Example:
        >>> jm.studies.Generated("constant", experts=3, rounds=[2, 4]).table(3, 2, key=jax.random.key(0)).tolist()
        [[0.0, 0.0], [0.5, 0.5], [1.0, 1.0]]
    """

    kind: str | Kind
    experts: Any
    rounds: Any
    _: KW_ONLY
    per_game: bool = False
    loss: Loss | None = None
    delay: int = 0
    chances: Any = None
    best_loss: float | None = None

    def __post_init__(self) -> None:
        if not callable(self.kind) and self.kind not in KINDS:
            raise ValueError(f"kind is {self.kind!r}: give one of {', '.join(KINDS)}, or a function of (key, N, T).")
        for name in ("experts", "rounds"):
            object.__setattr__(self, name, distinct(name, getattr(self, name), checks.as_count))
        object.__setattr__(self, "per_game", checks.as_flag("per_game", self.per_game))
        object.__setattr__(self, "delay", checks.as_count("delay", self.delay, minimum=0))
        rules.as_loss(self.loss)
        if self.kind == "open" and (self.per_game or self.loss or self.delay or self.chances is not None):
            raise ValueError('kind is "open", which has no table: leave out per_game, loss, delay and chances.')
        if np.iterable(self.chances):  # jit needs to hash them
            ends = (checks.numeric("chances", end) for end in self.chances)
            object.__setattr__(self, "chances", tuple(tuple(end.tolist()) if end.ndim else end.item() for end in ends))
        self._check_cells(max(self.experts), max(self.rounds))

    def _check_cells(self, experts: int, rounds: int) -> None:
        if experts * rounds > MOST_CELLS and self.kind != "open":
            raise ValueError(
                f"{experts:,} experts and {rounds:,} rounds make {experts * rounds:,} cells, "
                f"above the limit of {MOST_CELLS:,}: give fewer of either."
            )

    def table(self, experts: int, rounds: int, *, key: PRNGKeyArray, game: int = 0) -> Experts:
        """Return the table or `Game` of a study with this key. `game` matters only with `per_game`."""
        experts, rounds = checks.as_count("experts", experts), checks.as_count("rounds", rounds)
        self._check_cells(experts, rounds)
        key = checks.need_key(key, "generating a table")
        key = game_key(key, checks.as_count("game", game, 0)) if self.per_game else key
        return rules.as_given(self._draw(experts, rounds, key))

    def _draw(self, experts: int, rounds: int, key: PRNGKeyArray) -> Game:
        if self.kind == "open":
            return OpenGame(experts, rounds, self.best_loss)
        make = functools.partial(_table, self.kind, self.loss) if isinstance(self.kind, str) else self.kind
        table = make(coins.stream(key, f"table {experts} {rounds}"), experts, rounds)
        named = {name: getattr(self, name) for name in ("loss", "chances", "best_loss")} | {"delay": self.delay or None}
        given: Any = {name: value for name, value in named.items() if value is not None}
        game = Game(table, **given) if given else rules.as_game(table)
        if (shape := game.shape[:2]) != (-1 if game.is_class else experts, rounds):
            raise ValueError(f"kind made a table of shape {shape}: return one of shape {(experts, rounds)}.")
        return game


class Redrawn(Match):
    """A match whose every game draws its own table and prepares for it. `opposing` makes an adversary from one."""

    family: Generated = dataclasses.field(metadata={"static": True})
    shape: tuple[int, int] = dataclasses.field(metadata={"static": True})
    opposing: Callable[[Experts], Adversary] | None = dataclasses.field(metadata={"static": True})

    def for_game(self, key: PRNGKeyArray) -> Match:
        try:
            game = self.family._draw(*self.shape, key)
            adversary = self.adversary if self.opposing is None else self.opposing(rules.as_given(game))
        except jax.errors.JAXTypeError as error:
            raise ValueError(
                "with per_game, tables are drawn under jit: write kind, and any function of the table, "
                "with jax.numpy and jax.random."
            ) from error
        return Match(bind(self.forecaster, game).prepare(game, coins.stream(key, "preparing")), game, adversary)
