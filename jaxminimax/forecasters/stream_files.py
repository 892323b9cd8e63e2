"""A stream on the disk: a NumPy archive of named arrays, or a pickle from release 0.2.0, which is read as data alone.

In format 1, `settings` is JSON text with the `format`, a row's `shape`, the `delay`, the count of `rounds`, and the
`name` and `fields` of the `loss` and the `advice`. After the first round, `state.*` are the leaves of an
`AnytimeState`, `open.*` are those of the last `delay + 1` rounds, stacked, and `outcomes` are those given for the
oldest of these rounds, with NaN for a skip.
"""

import dataclasses
import json
import pickle
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxminimax._files import replacing
from jaxminimax.advisers.leader import Leader
from jaxminimax.advisers.mixture import Mixture
from jaxminimax.forecasters.anytime import Flat, Steps, StreamRules, steps_for
from jaxminimax.losses.categorical import Binary, Brier, Log, ZeroOne
from jaxminimax.losses.loss import Absolute, Pinball, Square

FORMAT = 1
_BUILT_IN: dict[str, Any] = {
    each.__name__: each for each in (Binary, Brier, Log, ZeroOne, Absolute, Pinball, Square, Leader, Mixture)
}
_DAMAGE = (pickle.UnpicklingError, zipfile.BadZipFile, EOFError, LookupError, TypeError, AttributeError, ValueError)


def write(
    path: Path, rules: StreamRules, rounds: int, state: Flat, opened: Sequence[Flat], outcomes: Sequence[float]
) -> None:
    """Write a stream's parts in one step."""
    settings = {"format": FORMAT, "shape": rules.shape, "delay": rules.delay, "rounds": rounds}
    for role, part in (("loss", rules.loss), ("advice", rules.advice)):
        rebuilds = type(part) in _BUILT_IN.values() and "_takes_labels" not in vars(part)
        settings[role] = _described(type(part).__name__, vars(part) if rebuilds else None)
    arrays: dict[str, Any] = {"settings": json.dumps(settings), "outcomes": np.array(outcomes, float)}
    if rounds:
        steps = steps_for(rules)
        arrays |= {f"state.{name}": leaf for name, leaf in steps.state.named(np.asarray(state)).items()}
        arrays |= {f"open.{name}": leaf for name, leaf in steps.round.named(np.stack(opened)).items()}
    with replacing(path) as file:
        np.savez(file, allow_pickle=False, **arrays)


def read(path: Path, loss: Any, advice: Any) -> tuple[StreamRules, int, Any, list[Flat], list[float]]:
    """Read the parts that `write` takes. `loss` and `advice` stand in for classes that the file can only name."""
    damaged = ValueError(f"{path} is not a whole saved Stream: give a file that Stream.save wrote, or an earlier copy.")
    try:
        settings, arrays = _from_archive(path) if zipfile.is_zipfile(path) else _from_pickle(path)
        version = int(settings["format"])
    except _DAMAGE as error:
        raise damaged from error
    if version > FORMAT:
        raise ValueError(f"{path} has format {version}, and this release reads up to {FORMAT}: upgrade jaxminimax.")
    loss, advice = _rebuilt("loss", loss, **settings["loss"]), _rebuilt("advice", advice, **settings["advice"])
    rules, rounds = StreamRules(loss, settings["delay"], advice, tuple(settings["shape"])), settings["rounds"]
    if not rounds:
        return rules, 0, None, [], []
    steps, count = steps_for(rules), min(rounds, rules.delay + 1)
    try:
        arrays = arrays if version else _named(steps, arrays)
        state = steps.state.joined({name: arrays[f"state.{name}"] for name in steps.state.leaves})
        opened = steps.round.joined({name: arrays[f"open.{name}"] for name in steps.round.leaves}, count)
    except _DAMAGE as error:
        raise ValueError(
            f"{path} holds no state for {loss!r} and {advice!r}: pass the ones it was saved with."
        ) from error
    return rules, rounds, state.astype(float), list(opened.astype(float)), arrays["outcomes"].tolist()


def _described(name: str, attributes: dict[str, Any] | None) -> dict[str, Any]:
    """Describe a built-in by its arguments. Any other class has only a name."""
    fields = attributes and {field.name: attributes[field.name] for field in dataclasses.fields(_BUILT_IN[name])}
    return {"name": name, "fields": fields}


def _rebuilt(role: str, given: Any, name: str, fields: dict[str, Any] | None) -> Any:
    if fields is not None:
        saved = _BUILT_IN[name](**fields)
        if given is not None and given != saved:
            raise ValueError(f"{role} is {given!r}, but the stream was saved with {saved!r}: leave it out.")
        return saved
    if type(given).__name__ != name:
        raise ValueError(f"the stream's {role} is a {name}, which a file cannot hold: pass it as {role}={name}(…).")
    return given


def _from_archive(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    with np.load(path, allow_pickle=False) as archive:
        return json.loads(archive["settings"].item()), dict(archive)


class _Inert(list):
    """A stand-in for whatever a pickle calls or builds. It only keeps the arguments, the items and the state."""

    module: str

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return type(name, (_Inert,), {"module": module, "state": {}})


def _from_pickle(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Read a pickled stream as format 0, in which the state and each open round are flat."""

    def described(part: _Inert) -> dict[str, Any]:
        return _described(type(part).__name__, part.state if part.module.startswith("jaxminimax.") else None)

    def cells(array: _Inert) -> np.ndarray:
        *_, dtype, _, content = array.arguments[2]
        # Protocol 2 has no bytes, and encodes them from text.
        content = content if isinstance(content, bytes) else content.arguments[0].encode("latin1")
        return np.frombuffer(content, dtype.state[1] + {"f4": "f4", "f8": "f8"}[dtype.arguments[0]])

    with path.open("rb") as file:
        old = _DataUnpickler(file).load().state
    settings = {
        "format": 0,
        "shape": old["_steps"] or (old["_count"],),
        "delay": old["_delay"],
        "rounds": old["_rounds"],
    }
    arrays = {"outcomes": np.array(old["_outcomes"], float)}
    if old["_rounds"]:
        arrays |= {"state": cells(old["_account"]), "open": np.stack([cells(each) for each in old["_tickets"]])}
    return settings | {"loss": described(old["_loss"]), "advice": described(old["_adviser"])}, arrays


def _named(steps: Steps, flat: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Name the cells of format 0. The leaves that an open round has gained since are never read, and are set to 1."""
    leaves, advice, query = steps.round.leaves, "decision.note.advice", ("prediction", "query_probability", "queried")
    names = ["sound", "decision.prediction", "decision.weights", "row.index", "row.predictions", "row.awake"]
    names += [f"{decision}.{field}" for decision in ("decision", "decision.note.own") for field in query]
    names += [f"{advice}.{field}" for field in ("prediction", "probabilities", "weights")]
    names += [name for name in leaves if name.startswith(f"{advice}.note")]
    names += [f"decision.note.{field}" for field in ("target", "share", "reserved")]
    parts = np.split(flat["open"], np.cumsum([leaves[name].size for name in names])[:-1], axis=1)
    opened = {name: np.ones((len(flat["open"]), leaf.size)) for name, leaf in leaves.items()} | dict(
        zip(names, parts, strict=True)
    )
    state = {f"state.{name}": leaf for name, leaf in steps.state.named(flat["state"]).items()}
    return flat | state | {f"open.{name}": leaf for name, leaf in opened.items()}
