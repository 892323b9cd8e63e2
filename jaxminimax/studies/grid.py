"""From the entries that a user lists for a study to the rows of its table, and the runs of games behind them."""

import dataclasses
import functools
import inspect
import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxminimax._pytrees import Settings
from jaxminimax.adversaries import Adversary, Coin, Comb, Fixed, HurtLeader, Planted, check_adversary
from jaxminimax.classes.oracle import Oracle
from jaxminimax.engine.protocol import Bound
from jaxminimax.game import rules
from jaxminimax.game.assumptions import meets_best_loss
from jaxminimax.game.open import OpenGame
from jaxminimax.game.rules import Game, unchecked
from jaxminimax.simulation.match import check_player
from jaxminimax.studies.folder import Row
from jaxminimax.studies.generated import MOST_ROWS, Generated, distinct
from jaxminimax.studies.results import NO_BOUND, RESERVED
from jaxminimax.studies.runs import Case, Run, Table, error_prefix, try_out

# Results hold a line for each game of each row.
MOST_GAMES = 10**8

Sweep = dict[str, tuple[float, ...]]


class Entry(NamedTuple):
    """A table, forecaster or adversary as a function, `make(**point)`, of a point on its `axes`.

    It gets the table first if it `takes_table`. Its default name leaves out the fields that it `sets`, or every
    number if those are not known.
    """

    name: str | None
    make: Callable[..., Any]
    axes: tuple[str, ...] = ()
    sets: tuple[str, ...] | None = ()
    takes_table: bool = False


def as_sweep(sweep: Any) -> Sweep:
    """Check the further axes. The values of each become all ints, or all floats."""
    if not isinstance(sweep, Mapping | None):
        raise ValueError(f"sweep is {sweep!r}: give a dict from names to numbers, such as {{'rate': [0.1, 0.2]}}.")
    axes = {}
    for name, values in (sweep or {}).items():
        if not isinstance(name, str) or name in RESERVED:
            hint = {"cost": "give costs", "rounds": "use Generated", "experts": "use Generated"}.get(name, "rename it")
            raise ValueError(f"sweep has {name!r}, which is no free name for a column: {hint}.")
        found = distinct(f"sweep[{name!r}]", values, _as_number)
        axes[name] = tuple(map(float, found)) if float in map(type, found) else found
    _check_size(math.prod(map(len, axes.values())), 1)
    return axes


def _as_number(name: str, value: Any) -> float:
    number = np.asarray(value, dtype=None if np.isscalar(value) or hasattr(value, "dtype") else object)
    if number.ndim or number.dtype.kind not in "iuf" or not np.isfinite(number):
        raise ValueError(f"{name} is {value!r}: give a finite number, or list the variants as entries with names.")
    return number.item()


def _check_size(rows: int, games: int) -> None:
    if rows > MOST_ROWS:
        raise ValueError(f"the study has {rows:,} rows or more, above the limit of {MOST_ROWS:,}: split it up.")
    if rows * games > MOST_GAMES:
        raise ValueError(
            f"games is {games:,} in each of {rows:,} rows, above the limit of {MOST_GAMES:,} in all: "
            "play fewer, or split the study up."
        )


def points(sweep: Sweep, axes: Collection[str]) -> list[dict[str, float]]:
    """List every combination of the values of some axes."""
    names = [name for name in sweep if name in axes]
    return [dict(zip(names, values, strict=True)) for values in itertools.product(*map(sweep.__getitem__, names))]


def _entries(role: str, given: Any, sweep: Sweep, subject: str | None) -> list[Entry]:
    """Check one entry, a list of them, or a mapping from names to them."""
    named: list[tuple[str | None, Any]] = [(None, given)]
    if isinstance(given, Mapping):
        named = [(str(name), each) for name, each in given.items()]
    elif isinstance(given, list | tuple) and not (role == "tables" and given and _is_row(given[0])):
        named = [(None, each) for each in given]
    if not named:
        raise ValueError(f"{role} is empty: give at least one.")
    with error_prefix(role):
        return [each if isinstance(each, Entry) else as_entry(name, each, sweep, subject) for name, each in named]


def _is_row(value: Any) -> bool:
    if isinstance(value, np.ndarray | jax.Array):
        return value.ndim == 1
    return type(value) in (list, tuple) and all(map(np.isscalar, value[:1]))


def as_entry(name: str | None, given: Any, sweep: Sweep, subject: str | None) -> Entry:
    """Read a function's parameters: those that name an axis get its values, and one more may get the `subject`."""
    if not callable(given) or isinstance(given, type | Settings):
        return Entry(name, lambda: given)
    parameters = inspect.signature(given).parameters
    axes = tuple(axis for axis in sweep if axis in parameters)
    others = [
        other
        for other, each in parameters.items()
        if other not in axes
        and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        and (each.default is each.empty or other == subject)
    ]
    if len(others) > bool(subject) or not parameters:
        allowed = f"the {subject} or " if subject else ""
        raise ValueError(f"a function takes ({', '.join(parameters)}): let it take {allowed}settings that sweep names.")
    make = (lambda *first, **at: given(**dict(zip(others, first, strict=True)), **at)) if axes else given
    takes_subject = bool(others if axes else subject)
    if takes_subject and subject == "cost":
        return Entry(name, lambda cost, **at: make(cost, **at), ("cost", *axes), None if axes else ("cost",))
    return Entry(name, make, axes, None if axes else (), takes_subject)


def label(settings: Any, skip: Collection[str] | None = ()) -> str:
    """Name settings by the numbers and flags that differ from their defaults. A `skip` of None skips all numbers."""
    parts = []
    for field in dataclasses.fields(settings) if dataclasses.is_dataclass(settings) else ():
        value = getattr(settings, field.name)
        if isinstance(value, Settings):
            parts.append(label(value, skip))
        elif isinstance(value, int | float | str) and value != field.default and field.name.strip("_") == field.name:
            skipped = not isinstance(value, bool | str) if skip is None else field.name in skip
            parts += [] if skipped else [f"{field.name}={value}"]
    return type(settings).__name__ + (f"({', '.join(parts)})" if parts else "")


def _table_label(given: Any, skip: object) -> str:
    if not isinstance(given, Generated):
        return type(given).__name__ if isinstance(given, Oracle | OpenGame) else "table"
    return getattr(given.kind, "__name__", str(given.kind)) + (" per game" if given.per_game else "")


def _cases(entries: list[Entry], sweep: Sweep, naming: Callable[[Any, Any], str], table: Any = None) -> list[Case]:
    """Make each entry at each of its points. A name that repeats gets a number."""
    names, made = [], []
    for entry in entries:
        calls = [(at, functools.partial(entry.make, **at)) for at in points(sweep, entry.axes)]
        made.append([(at, call(table), call) if entry.takes_table else (at, call(), None) for at, call in calls])
        names.append(entry.name or naming(made[-1][0][1], entry.sets))
    names = [f"{name} #{names[:i].count(name) + 1}" if names.count(name) > 1 else name for i, name in enumerate(names)]
    return [Case(name, *case) for name, cases in zip(names, made, strict=True) for case in cases]


def _table_makers(given: Any, key: PRNGKeyArray) -> list[Callable[[], Game]]:
    if isinstance(given, Generated):
        shapes = itertools.product(given.experts, given.rounds)
        return [functools.partial(lambda shape: unchecked(given.table(*shape, key=key)), shape) for shape in shapes]
    table = given if isinstance(given, Game | Oracle) else getattr(given, "game", getattr(given, "experts", given))
    return [functools.partial(rules.as_game, table)]


def _keeps_assumption(adversary: Adversary, game: Game) -> bool:
    """Tell whether an adversary is known to keep a game's assumption, as far as a bound needs it to."""
    if game.is_open:
        if isinstance(adversary, Fixed):
            return bool(meets_best_loss(game, adversary.outcomes.sum(axis=1).min()))
        return isinstance(adversary, Comb | HurtLeader)
    # The chance of a 1, or NaN if it is unknown.
    chance: Any = adversary.p if type(adversary) is Coin else np.nan
    if type(adversary) is Fixed:
        chance = adversary.outcomes
    if type(adversary) is Planted:
        chance = 0.5 + adversary.edge * (2 * game.table[adversary.expert] - 1)
    least, most = (np.broadcast_to(np.nan_to_num(chance, nan=end), game.rounds) for end in (0, 1))
    if game.chances is None:
        worst = np.maximum(np.asarray(game.table) * (least < 1), (1 - np.asarray(game.table)) * (most > 0))
        return bool(meets_best_loss(game, worst.sum(axis=1).min()))
    low, high = np.asarray(game.chances)
    return bool((((low <= 0.5) | (least >= low - 1e-6)) & ((high >= 0.5) | (most <= high + 1e-6))).all())


def _uncovered(bound: Bound | None, adversary: Adversary, table: Table, game: Game) -> str:
    """Say why there is no bound against this adversary, if there is none."""
    if bound is None:
        return NO_BOUND
    if bound.assumes and (table.family or not _keeps_assumption(adversary, game)):
        return f"No bound: it assumes the game's {bound.assumes}, which this adversary may break."
    delay, safe = adversary.delay, bound.safe_delay
    if delay is None or delay >= game.rounds or (safe is not None and delay >= safe):
        return ""
    seen = "the current decision" if delay == 0 else f"decisions after a delay of {delay}"
    needed = "outcomes fixed in advance" if safe is None else f"a delay of at least {safe}"
    return f"No bound: the adversary sees {seen}, and this forecaster is covered only for {needed}."


def _agree(one: Case, other: Case) -> bool:
    return all(one.at.get(axis, at) == at for axis, at in other.at.items())


def _runs(
    case: Case, make: Callable[[], Game], players: list[Case], adversaries: list[Entry], sweep: Sweep, key: PRNGKeyArray
) -> Iterator[Run]:
    """Check and yield the runs on one table."""
    with error_prefix(f"table {case.name!r}"):
        if hasattr(case.value, "columns") and not isinstance(case.value, Oracle):
            raise ValueError("it is a data frame: pass jaxminimax.tables.read(frame).")
        table = Table(case, make, game := rules.undated(make(), "a study"))
        given = rules.as_given(game) if isinstance(case.value, Generated) else case.value
        opponents = _cases(adversaries, sweep, label, given)
    for opponent in opponents:
        with error_prefix(f"{opponent.name} on {table.title}"):
            check_adversary(opponent.value, game)
            jax.eval_shape(lambda adversary, game: adversary.start(rules.as_given(game), key=key), opponent.value, game)
    for player in (player for player in players if _agree(case, player)):
        with error_prefix(f"{player.name} on {table.title}"):
            check_player(player.value, game)
            learner, bound = try_out(player.value, game, key)
        for opponent in opponents:
            if _agree(case, opponent) and _agree(player, opponent):
                yield Run(table, player, opponent, _uncovered(bound, opponent.value, table, game), learner)


def _rows(run: Run, number: int, sweep: Sweep) -> Iterator[Row]:
    """Yield a row for each cost, and for each value of a setting that none of the run's parts takes."""
    table, player, opponent, note, _ = run
    budget = getattr(player.value, "budget", None)
    own, at = float(getattr(player.value, "label_cost", 0)), table.case.at | player.at | opponent.at
    sweep = {"cost": (own,)} | sweep
    for free in points(sweep, sweep.keys() - at.keys()):
        swept = {axis: (at | free)[axis] for axis in sweep}
        yield {
            **{"table": table.case.name, "experts": table.count, "rounds": table.rounds, "forecaster": player.name},
            **{"adversary": opponent.name, "note": note, "table_per_game": bool(table.family), "rules": table.rules},
            **{"cost": (cost := swept.pop("cost")), "sweep": swept, "run": number},
            # A bound holds the forecaster's own price of a label. Any more is charged on all that it can buy.
            "surcharge": max(cost - own, 0.0) * (table.rounds if budget is None else min(budget, table.rounds)),
        }


def expand(
    given: dict[str, Any], sweep: Sweep, costs: Sweep, games: int, key: PRNGKeyArray
) -> tuple[list[Run], list[Row]]:
    """List and check every combination, so that a misfit shows before hours are spent on the others.

    `costs` holds the axis "cost", or nothing. Rows are as a folder records them, each with the index of its run.
    """
    subjects = {"tables": None, "forecasters": "cost", "adversaries": "table"}
    tables, forecasters, adversaries = (_entries(role, given[role], sweep, subjects[role]) for role in subjects)
    taken = {axis for entry in tables + forecasters + adversaries for axis in entry.axes}
    for name in sweep.keys() - taken:
        raise ValueError(f"sweep has {name!r}, which no entry takes: give one such as lambda {name}: …, or drop it.")
    if "cost" in taken and not costs:
        raise ValueError(
            "costs is missing, but a forecaster is a function of the cost: give costs, such as [0.1], "
            "or name its parameter in sweep."
        )
    sweep, per_table = costs | sweep, len(forecasters) * len(adversaries)
    _check_size(per_table * len(tables) * math.prod(map(len, sweep.values())), games)
    cases = _cases(tables, sweep, _table_label)
    sizes = [
        (len(case.value.experts) * len(case.value.rounds) if isinstance(case.value, Generated) else 1)
        * math.prod(len(values) for axis, values in sweep.items() if axis not in case.at)
        for case in cases
    ]
    _check_size(per_table * sum(sizes), games)

    players = _cases(forecasters, sweep, label)
    makers = [(case, make) for case in cases for make in _table_makers(case.value, key)]
    runs = [run for case, make in makers for run in _runs(case, make, players, adversaries, sweep, key)]
    return runs, [row for number, run in enumerate(runs) for row in _rows(run, number, sweep)]
