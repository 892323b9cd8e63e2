"""A study from a TOML file. The file names built-in parts only, so reading one runs no code of its own."""

import difflib
import functools
import inspect
import os
import sys
import tomllib
from collections.abc import Callable, Collection
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from jaxminimax import _checks as checks
from jaxminimax import adversaries, advisers, baselines, losses
from jaxminimax.classes.switching import Switching
from jaxminimax.engine.stepping import Forecaster
from jaxminimax.forecasters.guarded import Guarded
from jaxminimax.forecasters.label_efficient.forecaster import LabelEfficient
from jaxminimax.forecasters.minimax import Masked, Minimax, Threshold
from jaxminimax.game.rules import Game
from jaxminimax.kernels import coins
from jaxminimax.simulation.summaries import RegretCurve, Windows
from jaxminimax.studies.generated import KINDS, Generated, distinct
from jaxminimax.studies.grid import Entry, Sweep, as_sweep, points
from jaxminimax.studies.runs import error_prefix
from jaxminimax.studies.study import Study
from jaxminimax.values.playouts import Exact

VERSION = 1
_RIVALS = [getattr(baselines, name) for name in baselines.__all__]
_FORECASTERS = {kind.__name__: kind for kind in (Minimax, Masked, Threshold, LabelEfficient, *_RIVALS)}
_ADVERSARIES = {name: getattr(adversaries, name) for name in adversaries.__all__ if name not in ("Adversary", "Turn")}
_LOSSES = {
    name.lower().replace("zeroone", "zero-one"): getattr(losses, name) for name in losses.__all__ if name != "Loss"
}
_ADVISERS = {"leader": advisers.Leader, "stack": advisers.Stack, "mixture": advisers.Mixture}
_SUMMARIES = {"Windows": Windows, "RegretCurve": RegretCurve}
_RULES = ("delay", "chances", "best_loss")
_REQUIRED = ("seed", "games", "tables", "forecasters", "adversaries")

Section = dict[str, Any]


def _to_stderr(note: str) -> None:
    print(note, file=sys.stderr)


def read(path: str | os.PathLike[str], *, notify: Callable[[str], None] = _to_stderr) -> Study:
    """Read the study in a TOML file, which docs/commands.md describes.

    Args:
        path: the file. Paths inside it start from its folder.
        notify: is given each note on how a table's file was read. By default they go to standard error.

    Returns:
        The study, checked and not yet run.

    Example:
        >>> import pathlib, tempfile
        >>> text = '''
        ... seed = 0
        ... games = 10
        ... tables = [{kind = "constant", experts = 2, rounds = 2}]
        ... forecasters = [{kind = "FollowTheLeader"}]
        ... adversaries = [{kind = "Coin"}]
        ... sweep = {p = [0.1, 0.5]}'''
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = (file := pathlib.Path(folder, "study.toml")).write_text(text)
        ...     jm.studies.read(file)
        Study(rows=2, games=10)
    """
    file = Path(path).expanduser()
    with error_prefix(str(file)):
        try:
            given = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise ValueError(f"this is not valid TOML: {error}.") from None
        if given.get("version", VERSION) != VERSION:
            raise ValueError(f"version is {given['version']!r}, and this release reads {VERSION}: upgrade jaxminimax.")
        _check_keys(given, (*_REQUIRED, "version", "costs", "batch", "summary", "sweep"), _REQUIRED)
        if checks.as_count("seed", given["seed"], minimum=0) >= 2**32:
            raise ValueError(f"seed is {given['seed']}: give an int under 2^32.")
        sweep = as_sweep(given.get("sweep"))
        costs = {"cost": distinct("costs", given["costs"], checks.as_nonnegative)} if "costs" in given else {}
        builders: Any = {"tables": functools.partial(_table, file.parent, notify), "forecasters": _forecaster}
        axes = [_entries(given[role], role, builders.get(role, _adversary), costs | sweep) for role in _REQUIRED[2:]]
        for name in sweep.keys() - {name for axis in axes for entry in axis for name in entry.axes}:
            raise ValueError(f"[sweep] has {name}, which no section takes and leaves unset: correct or remove it.")
        return Study(
            *axes,
            games=given["games"],
            key=coins.seeded(given["seed"]),
            costs=given.get("costs"),
            summary=_summary(given["summary"]) if "summary" in given else None,
            batch=given.get("batch"),
            sweep=sweep,
        )


def _suggest(word: Any, known: Collection[str]) -> str:
    close = difflib.get_close_matches(str(word), known, n=1)
    return f"did you mean {close[0]}?" if close else f"give one of {', '.join(known)}." if known else "remove it."


def _check_keys(section: Section, known: Collection[str], required: Collection[str] = ()) -> None:
    for name in section:
        if name not in known:
            raise ValueError(f"{name} is no setting here: {_suggest(name, known)}")
    for name in required:
        if name not in section:
            raise ValueError(f"{name} is missing: add it.")


def _settings(kind: Any) -> dict[str, bool]:
    """Return the names that a class takes, and whether it needs each."""
    parameters = list(inspect.signature(kind.__init__).parameters.values())[1:]
    return {each.name: each.default is each.empty for each in parameters if each.kind is not each.VAR_KEYWORD}


def _build(kind: Any, section: Section) -> Any:
    known = _settings(kind)
    _check_keys(section, known, [name for name, required in known.items() if required])
    return kind(**section)


def _kind(section: Section, known: Collection[str], key: str = "kind") -> str:
    kind = section.pop(key, None)
    if kind not in list(known):
        raise ValueError(f"{key} is {'missing' if kind is None else repr(kind)}: {_suggest(kind, known)}")
    return kind


def _entries(sections: Any, role: str, build: Callable[[Section], Entry], sweep: Sweep) -> list[Entry]:
    """Build each section. It takes every swept setting that it leaves unset."""
    if not isinstance(sections, list) or not all(isinstance(section, dict) for section in sections):
        raise ValueError(f"{role} is not a list of sections: start each one with [[{role}]].")
    entries = []
    for number, section in enumerate(sections, 1):
        with error_prefix(f"[[{role}]] number {number}"):
            name = section.pop("name", Path(section["file"]).stem if isinstance(section.get("file"), str) else None)
            entry = build(section)
            axes = tuple(axis for axis in sweep if axis in entry.axes)
            for at in () if entry.takes_table else points(sweep, axes):
                entry.make(**at)  # so that a bad setting is reported with its section
            entries.append(entry._replace(name=None if name is None else str(name), axes=axes, sets=axes))
    return entries


def _table(folder: Path, notify: Callable[[str], None], section: Section) -> Entry:
    if "file" not in section:
        return _generated(section)
    from jaxminimax import tables

    _check_keys(section, ["file", "switches", *_RULES, *list(inspect.signature(tables.read).parameters)[1:]])
    section |= {name: _inside(folder, section[name]) for name in ("file", "outcomes") if name in section}
    given = {name: section.pop(name) for name in ("switches", *_RULES) if name in section}
    section.setdefault("unlabelled", True)
    table = tables.read(section.pop("file"), **section)
    for note in table.notes:
        notify(note)

    def build(switches: int | None = None, **rules: Any) -> SimpleNamespace:
        game = table.game if switches is None else Switching(table.game, switches)
        if rules not in ({}, {"delay": 0}):
            game = Game(game.experts, game.loss, **rules) if isinstance(game, Game) else Game(game, **rules)
        return SimpleNamespace(game=game, outcomes=table.outcomes)

    return Entry(None, functools.partial(build, **given), tuple({"delay", "best_loss", "switches"} - given.keys()))


def _inside(folder: Path, path: Any) -> Any:
    return [_inside(folder, each) for each in path] if isinstance(path, list) else folder / Path(str(path)).expanduser()


def _generated(section: Section) -> Entry:
    section["kind"] = _kind(section, KINDS)
    loss = _LOSSES[_kind(section, _LOSSES, "loss")] if "loss" in section else None
    of_loss = _settings(loss).keys() if loss else set()

    def build(**at: float) -> Generated:
        given = section | at
        own = {name: given.pop(name) for name in of_loss if name in given}
        return _build(Generated, given | {"loss": loss and _build(loss, own)})

    return Entry(None, build, tuple({"delay", "best_loss", *of_loss} - section.keys()))


def _forecaster(section: Section) -> Entry:
    kind, slack = _FORECASTERS[_kind(section, _FORECASTERS)], section.pop("slack", None)
    guarded = checks.as_flag("guarded", section.pop("guarded", False))
    advice = _ADVISERS[_kind(section, _ADVISERS, "advice")]() if "advice" in section else None
    if (slack is not None or advice is not None) and not guarded:
        raise ValueError(f"{'advice' if slack is None else 'slack'} belongs to the guard: add guarded = true.")
    if isinstance(section.get("playouts"), str):
        if section["playouts"] != "exact":
            raise ValueError(f'playouts is {section["playouts"]!r}: give a count, or "exact".')
        section["playouts"] = Exact()

    def build(slack: float | None = slack, **at: float) -> Forecaster:
        forecaster = _build(kind, section | at)
        return Guarded(forecaster, slack, advice) if guarded else forecaster

    return Entry(None, build, (*(_settings(kind).keys() - section.keys()), *["slack"] * (guarded and slack is None)))


def _own_outcomes(table: Any) -> adversaries.Fixed:
    outcomes = getattr(table, "outcomes", None)
    if outcomes is None or np.isnan(outcomes).any():
        raise ValueError("Fixed needs an outcome for every round: use files that have them all, or give it outcomes.")
    return adversaries.Fixed(outcomes)


def _adversary(section: Section) -> Entry:
    kind = _ADVERSARIES[_kind(section, _ADVERSARIES)]
    if kind is adversaries.Fixed and not section:
        return Entry(None, _own_outcomes, takes_table=True)
    return Entry(None, lambda **at: _build(kind, section | at), tuple(_settings(kind).keys() - section.keys()))


def _summary(section: Any) -> Windows | RegretCurve:
    with error_prefix("[summary]"):
        if not isinstance(section, dict):
            raise ValueError('it is not a section: write [summary], and kind = "Windows" below it.')
        return _build(_SUMMARIES[_kind(section, _SUMMARIES)], section)
