"""From a study's axes to the rows of its table, and to the runs of games behind them."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
from jaxtyping import PRNGKeyArray

from jaxminimax.adversaries.protocol import Adversary, check_adversary
from jaxminimax.classes.oracle import Oracle
from jaxminimax.engine.foreign import layered, playable, safe_delay
from jaxminimax.engine.protocol import Forecaster, check_forecaster, unchecked
from jaxminimax.game import rules
from jaxminimax.game.rules import Game
from jaxminimax.studies import entries
from jaxminimax.studies.columns import NO_BOUND
from jaxminimax.studies.entries import Axis, Maker, Point, Sweep, blaming
from jaxminimax.studies.generated import Generated
from jaxminimax.studies.runs import Run, has_bound, table_text

# Results hold a line for each game of each row.
MOST_GAMES = 10**8

Makers = list[tuple[str | None, Maker]]


class Case(NamedTuple):
    """An entry at a point of its own axes. If it is a function of a cost or a table, `of` is that function."""

    name: str
    at: Point
    value: Any
    of: Callable[[Any], Any] | None = None

    def title(self, role: str) -> str:
        """What a folder knows it by. An entry gains its "#1" only when a namesake joins it."""
        point = ", ".join(f"{axis} {value}" for axis, value in sorted(self.at.items()))
        return f"{role} {self.name.removesuffix(' #1')!r}" + (f" at {point}" if point else "")


@dataclass
class Grid:
    """`rows` are as a folder records them, each with the index of its run."""

    runs: list[Run] = dataclasses.field(default_factory=list)
    rows: list[dict[str, Any]] = dataclasses.field(default_factory=list)


def _named(names: list[str], families: list[list[Case]]) -> list[Case]:
    pairs = zip(entries.numbered(names), families, strict=True)
    return [case._replace(name=name) for name, family in pairs for case in family]


def _table_name(given: Any) -> str:
    if not isinstance(given, Generated):
        return type(given).__name__ if isinstance(given, Oracle) else "table"
    return getattr(given.kind, "__name__", str(given.kind)) + (" per game" if given.per_game else "")


def _tables(makers: Makers, sweep: Sweep) -> list[Case]:
    families = [[Case("", at, maker.make(**at)) for at in entries.points(sweep, maker.axes)] for _, maker in makers]
    names = [name or _table_name(family[0].value) for (name, _), family in zip(makers, families, strict=True)]
    return _named(names, families)


def _recipes(given: Any, key: PRNGKeyArray) -> list[Callable[[], Game]]:
    """How to make each of an entry's tables again, as all at once may not fit."""
    if isinstance(given, Generated):
        shapes = itertools.product(given.experts, given.rounds)
        return [functools.partial(_generate, given, shape, key) for shape in shapes]
    if hasattr(given, "columns") and not isinstance(given, Oracle):
        raise ValueError("it is a data frame: pass jaxminimax.tables.read(frame).")
    table = given if isinstance(given, Game | Oracle) else getattr(given, "game", getattr(given, "experts", given))
    return [functools.partial(rules.as_game, table)]


def _generate(family: Generated, shape: tuple[int, int], key: PRNGKeyArray) -> Game:
    return unchecked(family.table(*shape, key=key))


def _forecasters(makers: Makers, sweep: Sweep, costs: tuple[float, ...] | None) -> list[Case]:
    names, families = [], []
    for name, maker in makers:
        points = entries.points(sweep, maker.axes)
        if not maker.waits:
            family = [Case("", at, maker.make(**at)) for at in points]
        elif costs is None:
            raise ValueError(
                "costs is missing, but a forecaster is a function of the cost: give costs, such as [0.1], "
                "or name its parameter in sweep."
            )
        else:
            family = [Case("", {"cost": cost} | at, maker.make(cost, **at)) for cost in costs for at in points]
        for case in family:
            check_forecaster(case.value)
        names.append(name or entries.label(family[0].value, maker.fields))
        families.append(family)
    return _named(names, families)


def _adversaries(makers: Makers, sweep: Sweep, table: Any) -> list[Case]:
    names, families = [], []
    for name, maker in makers:
        calls = [(at, functools.partial(maker.make, **at)) for at in entries.points(sweep, maker.axes)]
        family = [Case("", at, call(table), call) if maker.waits else Case("", at, call()) for at, call in calls]
        for case in family:
            check_adversary(case.value)
        names.append(name or entries.label(family[0].value, maker.fields))
        families.append(family)
    return _named(names, families)


def _uncovered(forecaster: Forecaster, adversary: Adversary, game: Game) -> str:
    """Why the forecaster's bound does not hold against this adversary, or nothing if it does."""
    delay, safe = adversary.delay, safe_delay(forecaster, game)
    if delay is None or delay >= game.rounds or (safe is not None and delay >= safe):
        return ""
    seen = "the current decision" if delay == 0 else f"decisions after a delay of {delay}"
    needed = "outcomes fixed in advance" if safe is None else f"a delay of at least {safe}"
    return f"No bound: the adversary sees {seen}, and this forecaster is covered only for {needed}."


def _rules(game: Game) -> str:
    """A game's loss and delay, if they are not a bare array's."""
    return ", ".join([repr(game.loss)] * (not game.is_binary) + [f"delay {game.delay}"] * bool(game.delay))


def _agree(*cases: Case) -> bool:
    return all(
        one.at.get(axis, at) == at for one, other in itertools.combinations(cases, 2) for axis, at in other.at.items()
    )


def _rows(run: Run, cases: tuple[Case, Case, Case], sweep: Sweep, costs: tuple[float, ...] | None) -> list[Any]:
    """A row for each cost, and for each value of a setting that none of the run's parts takes."""
    table, player, opponent = cases
    at, (count, rounds) = table.at | player.at | opponent.at, run.shape
    own = float(run.forecaster.label_cost)
    shared = {"table": table.name, "experts": None if count < 0 else count, "rounds": rounds, "forecaster": player.name}
    shared |= {"adversary": opponent.name, "note": run.note, "table_per_game": run.family is not None}
    shared |= {"rules": run.rules}
    return [
        shared
        | {"cost": cost, "sweep": {axis: (at | free)[axis] for axis in sweep}}
        # A bound holds the forecaster's own price of a label. Any more is charged on all that it can buy.
        | {"surcharge": max(cost - own, 0.0) * layered(run.forecaster)._most_labels(rounds)}
        for cost in ([at["cost"]] if "cost" in at else costs or [own])
        for free in entries.points(sweep, sweep.keys() - at.keys())
    ]


def _check_size(rows: int, games: int) -> None:
    entries.check_rows(rows)
    if rows * games > MOST_GAMES:
        raise ValueError(
            f"games is {games:,} in each of {rows:,} rows, above the limit of {MOST_GAMES:,} in all: "
            "play fewer, or split the study up."
        )


def expand(axes: dict[str, Axis], sweep: Sweep, costs: tuple[float, ...] | None, games: int, key: PRNGKeyArray) -> Grid:
    """Every combination, checked, so that a misfit shows before hours are spent on the others."""
    makers: dict[str, Makers] = {}
    for (role, axis), subject in zip(axes.items(), (None, "cost", "table"), strict=True):
        with blaming(role):
            makers[role] = [(name, entries.as_maker(entry, sweep, subject)) for name, entry in axis]
    for name in sweep:
        if not any(name in maker.axes for listed in makers.values() for _, maker in listed):
            raise ValueError(
                f"sweep has {name!r}, which no entry takes: give one such as lambda {name}: …, or drop it."
            )
    per_table = len(axes["forecasters"]) * len(axes["adversaries"]) * len(costs or [0])
    _check_size(per_table * len(axes["tables"]) * math.prod(map(len, sweep.values())), games)
    tables = _tables(makers["tables"], sweep)
    sizes = [
        (len(case.value.experts) * len(case.value.rounds) if isinstance(case.value, Generated) else 1)
        * math.prod(len(values) for axis, values in sweep.items() if axis not in case.at)
        for case in tables
    ]
    _check_size(per_table * sum(sizes), games)

    grid, players = Grid(), _forecasters(makers["forecasters"], sweep, costs)
    for case in tables:
        with blaming(f"table {case.name!r}"):
            recipes = _recipes(case.value, key)
        for recipe in recipes:
            for run, cases in _runs(case, recipe, players, makers["adversaries"], sweep, key):
                grid.rows += [row | {"run": len(grid.runs)} for row in _rows(run, cases, sweep, costs)]
                grid.runs.append(run)
    return grid


def _runs(
    case: Case, recipe: Callable[[], Game], players: list[Case], makers: Makers, sweep: Sweep, key: PRNGKeyArray
) -> list[tuple[Run, tuple[Case, Case, Case]]]:
    """The runs on one table."""
    generated = isinstance(case.value, Generated)
    with blaming(f"table {case.name!r}"):
        game = recipe()
        opponents = _adversaries(makers, sweep, rules.as_given(game) if generated else case.value)
    shape, text, outline = (game.shape[0], game.rounds), table_text(game), jax.eval_shape(lambda game: game, game)
    place = f"{case.title('table')} of {'' if game.is_class else f'{shape[0]} experts and '}{shape[1]} rounds"
    family = case.value if generated and case.value.per_game else None
    for opponent in opponents:
        with blaming(f"{opponent.name} on {place}"):
            opponent.value._check(game)
            jax.eval_shape(_start, opponent.value, game, key)
    runs = []
    for player in filter(functools.partial(_agree, case), players):
        with blaming(f"{player.name} on {place}"):
            playable(player.value, game)
            bounded = has_bound(player.value, game, key)
        for opponent in filter(functools.partial(_agree, case, player), opponents):
            run = Run(
                titles=(
                    place,
                    player.title("forecaster"),
                    opponent.title("adversary") + bool(opponent.of) * f" on {place}",
                ),
                label=f"{player.name} against {opponent.name} on {place}",
                recipe=recipe,
                table_text=text,
                outline=outline,
                shape=shape,
                scoring=game.experts if game.is_class else game.loss,
                rules=_rules(game),
                family=family,
                forecaster=player.value,
                adversary=opponent.value,
                opposing=opponent.of if family else None,
                note=_uncovered(player.value, opponent.value, game) if bounded else NO_BOUND,
            )
            runs.append((run, (case, player, opponent)))
    return runs


def _start(adversary: Adversary, game: Game, key: PRNGKeyArray) -> None:
    adversary.start(rules.as_given(game), key=key)
