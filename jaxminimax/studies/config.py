"""A study from a TOML file. The file names built-in parts only, so reading one runs no code of its own."""

import dataclasses
import difflib
import functools
import inspect
import os
import sys
import tomllib
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxminimax import _checks as checks
from jaxminimax import advisers, baselines, losses
from jaxminimax.adversaries.builtin import Coin, Contrarian, Distribution, Fixed, Planted
from jaxminimax.classes.switching import Switching
from jaxminimax.engine.protocol import Forecaster
from jaxminimax.forecasters.guarded import Guarded
from jaxminimax.forecasters.label_efficient.forecaster import LabelEfficient
from jaxminimax.forecasters.masked import Masked
from jaxminimax.forecasters.minimax import Minimax
from jaxminimax.forecasters.threshold import Threshold
from jaxminimax.game.rules import Game
from jaxminimax.simulation.summaries import RegretCurve, Windows
from jaxminimax.studies.entries import Maker, Named, Sweep, as_sweep, blaming, points
from jaxminimax.studies.generated import KINDS, Generated
from jaxminimax.studies.study import Study
from jaxminimax.values.playouts import Exact

VERSION = 1
_RIVALS = [getattr(baselines, name) for name in baselines.__all__]
_FORECASTERS = {kind.__name__: kind for kind in (Minimax, Masked, Threshold, LabelEfficient, *_RIVALS)}
_ADVERSARIES = {kind.__name__: kind for kind in (Coin, Planted, Fixed, Contrarian, Distribution)}
_LOSSES = {
    name.lower().replace("zeroone", "zero-one"): getattr(losses, name) for name in losses.__all__ if name != "Loss"
}
_ADVISERS = {name.lower(): kind for name, kind in vars(advisers).items() if name in ("Leader", "Stack", "Mixture")}
_SUMMARIES = {kind.__name__: kind for kind in (Windows, RegretCurve)}
_REQUIRED = ("seed", "games", "tables", "forecasters", "adversaries")

Entry = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class _Read:
    """A file's game, with the delay or the switches that its section gives."""

    game: Any
    outcomes: np.ndarray | None


def _to_stderr(note: str) -> None:
    print(note, file=sys.stderr)


def read(path: str | os.PathLike[str], *, notify: Callable[[str], None] = _to_stderr) -> Study:
    """The study in a TOML file, which docs/study-format.md describes.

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
    with blaming(str(file)):
        try:
            given = tomllib.loads(file.read_text(encoding="utf-8-sig"))
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise ValueError(f"this is not valid TOML: {error}.") from None
        if given.get("version", VERSION) != VERSION:
            raise ValueError(f"version is {given['version']!r}, and this release reads {VERSION}: upgrade jaxminimax.")
        _check_keys(given, (*_REQUIRED, "version", "costs", "batch", "summary", "sweep"), _REQUIRED)
        if checks.as_count("seed", given["seed"], minimum=0) >= 2**32:
            raise ValueError(f"seed is {given['seed']}: give an int under 2^32.")
        sweep, has_costs = as_sweep(given.get("sweep")), "costs" in given
        axes = [
            _entries(given, "tables", functools.partial(_table, folder=file.parent, notify=notify, sweep=sweep)),
            _entries(given, "forecasters", functools.partial(_forecaster, has_costs=has_costs, sweep=sweep)),
            _entries(given, "adversaries", functools.partial(_adversary, sweep=sweep)),
        ]
        for name in sweep:
            if not any(name in getattr(entry, "axes", ()) for axis in axes for _, entry in axis):
                raise ValueError(f"[sweep] has {name}, which no section takes and leaves unset: correct or remove it.")
        return Study(
            *axes,
            games=given["games"],
            key=jax.random.key(np.uint32(given["seed"])),
            costs=given.get("costs"),
            summary=_summary(given["summary"]) if "summary" in given else None,
            batch=given.get("batch"),
            sweep=sweep,
        )


def _suggest(word: Any, known: Collection[str]) -> str:
    close = difflib.get_close_matches(str(word), known, n=1)
    return f"did you mean {close[0]}?" if close else f"give one of {', '.join(known)}." if known else "remove it."


def _check_keys(entry: Entry, known: Collection[str], required: Collection[str] = ()) -> None:
    for name in entry:
        if name not in known:
            raise ValueError(f"{name} is no setting here: {_suggest(name, known)}")
    for name in required:
        if name not in entry:
            raise ValueError(f"{name} is missing: add it.")


def _settings(kind: Any) -> dict[str, bool]:
    """The names that a class takes, and whether it needs each."""
    parameters = list(inspect.signature(kind.__init__).parameters.values())[1:]
    return {each.name: each.default is each.empty for each in parameters if each.kind is not each.VAR_KEYWORD}


def _build(kind: Any, entry: Entry) -> Any:
    known = _settings(kind)
    _check_keys(entry, known, [name for name, required in known.items() if required])
    return kind(**entry)


def _kind(entry: Entry, known: Collection[str], key: str = "kind") -> str:
    kind = entry.pop(key, None)
    if kind not in list(known):
        raise ValueError(f"{key} is {'missing' if kind is None else repr(kind)}: {_suggest(kind, known)}")
    return kind


def _entries(given: Entry, axis: str, build: Callable[[Entry], Any]) -> list[Named]:
    if not isinstance(given[axis], list) or not all(isinstance(entry, dict) for entry in given[axis]):
        raise ValueError(f"{axis} is not a list of sections: start each one with [[{axis}]].")
    entries = []
    for number, entry in enumerate(given[axis], 1):
        with blaming(f"[[{axis}]] number {number}"):
            name = entry.pop("name", Path(entry["file"]).stem if isinstance(entry.get("file"), str) else None)
            entries.append(Named(None if name is None else str(name), build(entry)))
    return entries


def _swept(make: Callable[..., Any], unset: Collection[str], sweep: Sweep, tuned: bool = False) -> Maker:
    """An entry that takes each swept setting which its section leaves unset, and if it is `tuned`, each cost."""
    axes = tuple(name for name in sweep if name in unset)
    for at in points(sweep, axes):
        make(*[1.0] * tuned, **at)  # so that a bad setting is reported with its section
    return Maker(make, axes, tuned, (*axes, "cost") if tuned else axes)


def _table(entry: Entry, folder: Path, notify: Callable[[str], None], sweep: Sweep) -> Any:
    if "file" not in entry:
        return _generated(entry, sweep)
    from jaxminimax import tables

    _check_keys(entry, ["file", "delay", "switches", *list(inspect.signature(tables.read).parameters)[1:]])
    entry |= {name: _inside(folder, entry[name]) for name in ("file", "outcomes") if name in entry}
    entry.setdefault("unlabelled", True)
    given = {name: entry.pop(name) for name in ("delay", "switches") if name in entry}
    table = tables.read(entry.pop("file"), **entry)
    for note in table.notes:
        notify(note)

    def build(delay: int = 0, switches: int | None = None) -> _Read:
        game = table.game if switches is None else Switching(table.game, switches)
        if delay != 0:
            game = Game(game.experts, game.loss, delay) if isinstance(game, Game) else Game(game, delay=delay)
        return _Read(game, table.outcomes)

    return _swept(functools.partial(build, **given), {"delay", "switches"} - given.keys(), sweep)


def _inside(folder: Path, given: Any) -> Any:
    return (
        [_inside(folder, each) for each in given] if isinstance(given, list) else folder / Path(str(given)).expanduser()
    )


def _generated(entry: Entry, sweep: Sweep) -> Maker:
    entry["kind"] = _kind(entry, KINDS)
    loss = _LOSSES[_kind(entry, _LOSSES, "loss")] if "loss" in entry else None
    of_loss = _settings(loss).keys() if loss else set()

    def build(**at: float) -> Generated:
        given = entry | at
        own = {name: given.pop(name) for name in of_loss if name in given}
        return _build(Generated, given | {"loss": loss and _build(loss, own)})

    return _swept(build, {"delay", *of_loss} - entry.keys(), sweep)


def _forecaster(entry: Entry, has_costs: bool, sweep: Sweep) -> Any:
    kind = _FORECASTERS[_kind(entry, _FORECASTERS)]
    slack = entry.pop("slack", None)
    guarded = checks.as_flag("guarded", entry.pop("guarded", False))
    advice = _ADVISERS[_kind(entry, _ADVISERS, "advice")]() if "advice" in entry else None
    if (slack is not None or advice is not None) and not guarded:
        raise ValueError(f"{'advice' if slack is None else 'slack'} belongs to the guard: add guarded = true.")
    if isinstance(entry.get("playouts"), str):
        if entry["playouts"] != "exact":
            raise ValueError(f'playouts is {entry["playouts"]!r}: give a count, or "exact".')
        entry["playouts"] = Exact()

    def build(*cost: float, slack: float | None = slack, **at: float) -> Forecaster:
        forecaster = _build(kind, entry | at | dict(zip(["cost"], cost, strict=False)))
        return Guarded(forecaster, slack, advice) if guarded else forecaster

    unset = (_settings(kind).keys() - entry.keys()) | ({"slack"} if guarded and slack is None else set())
    return _swept(build, unset, sweep, tuned=has_costs and "cost" in unset)


def _own_outcomes(table: Any) -> Fixed:
    outcomes = getattr(table, "outcomes", None)
    if outcomes is None or np.isnan(outcomes).any():
        raise ValueError("Fixed needs an outcome for every round: use files that have them all, or give it outcomes.")
    return Fixed(outcomes)


def _adversary(entry: Entry, sweep: Sweep) -> Any:
    kind = _ADVERSARIES[_kind(entry, _ADVERSARIES)]
    if kind is Fixed and not entry:
        return _own_outcomes
    return _swept(lambda **at: _build(kind, entry | at), _settings(kind).keys() - entry.keys(), sweep)


def _summary(entry: Any) -> Windows | RegretCurve:
    with blaming("[summary]"):
        if not isinstance(entry, dict):
            raise ValueError('it is not a section: write [summary], and kind = "Windows" below it.')
        return _build(_SUMMARIES[_kind(entry, _SUMMARIES)], entry)
