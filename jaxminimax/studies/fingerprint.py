"""Settings as text that is the same in every process, so that a folder can tell its own study from another."""

import dataclasses
import dis
import functools
import hashlib
import inspect
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jaxminimax._pytrees import Settings
from jaxminimax.advisers.protocol import Adviser
from jaxminimax.classes.oracle import Oracle

_LIBRARIES = {"jaxminimax", "jax", *sys.stdlib_module_names}
# Stored folders list these fields even at their default. Any other field of a built-in class is left out there, so a
# class can gain one without a change to its description.
_ALWAYS_LISTED = {
    "Minimax": ("playouts", "fresh", "temperature"),
    "Masked": ("playouts",),
    "Threshold": ("playouts",),
    "Guarded": ("slack", "advice"),
    "LabelEfficient": ("cost", "budget", "playouts", "adaptive", "schedule", "_rate"),
    "LabelEfficientHedge": ("cost",),
    "ModelPicker": ("beta", "follow_leader"),
    "Game": ("delay", "_bare", "_horizon"),
    "Square": ("low", "high"),
    "Categorical": ("classes",),
    "Coin": ("p",),
    "Contrarian": ("delay",),
    "Windows": ("count", "penalty"),
    "RegretCurve": ("count",),
}
# They also list these methods for a user's subclass of that base, if it defines that method.
_IMPLIED_METHODS = {
    (Adviser, "start"): "_pads",
    (Adviser, "predict"): "_advise_block",
    (Adviser, "learn"): "_advise_block",
    (Oracle, "best"): "_batch_size _bests _centres _columns _listed _open _probe _settle _sweep _worst_regret",
}


def digest(data: Any) -> str:
    """Return sixteen hexadecimal digits for a text or a buffer."""
    return hashlib.sha256(data.encode() if isinstance(data, str) else data).hexdigest()[:16]


def describe(value: Any, parents: tuple[int, ...] = (), *, deep: bool = False) -> str:
    """Describe numbers in full, arrays by their digest, and a user's functions and classes by that of their code.

    Folders of every release hold these texts, so they must not change. `deep` gives another, which also follows names
    into a user's modules, and reads the numbers that a library's function was made with.
    """
    if id(value) in parents:
        return "..."
    inner = functools.partial(describe, parents=(*parents, id(value)), deep=deep)
    if value is None or isinstance(value, bool | int | float | complex | str | bytes | range | slice | np.dtype):
        return repr(value)
    if isinstance(value, jax.Array | np.ndarray | np.generic):
        return _array(value)
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(inner, value))}]"
    if isinstance(value, set | frozenset):
        return f"{{{', '.join(sorted(map(inner, value)))}}}"
    if isinstance(value, Mapping):
        return f"{{{', '.join(sorted(f'{inner(name)}: {inner(each)}' for name, each in value.items()))}}}"
    if isinstance(value, types.ModuleType):
        return value.__name__
    if isinstance(value, types.CodeType):
        return digest(value.co_code) + inner((value.co_consts, value.co_names))
    if isinstance(value, functools.partial):
        return f"partial{inner((value.func, value.args, value.keywords))}"
    if isinstance(value, types.MethodType):
        return f"{inner(value.__self__)}.{inner(value.__func__)}"
    if isinstance(value, property):
        return inner(value.fget)
    if isinstance(value, type | types.FunctionType) and not hasattr(value, "__wrapped__"):
        if _is_installed(value):
            return value.__name__ + (inner(_made_with(value)) if deep else "")
        return f"{value.__name__}#{digest(inner((_parts(value), _reached(value)) if deep else _parts(value)))}"
    if hasattr(value, "__wrapped__"):  # such as a jitted function
        return inner(value.__wrapped__)
    if hasattr(value, "__array__"):  # such as a data frame
        return _array(value)
    if isinstance(value, Settings) or dataclasses.is_dataclass(value) or not _is_installed(type(value)):
        fields = {name: inner(each) for name, each in getattr(value, "__dict__", {}).items() if name != "_leaves"}
        listed = sorted(fields.items() - _unlisted_defaults(type(value)))
        return f"{inner(type(value))}({', '.join(map('='.join, listed))})"
    return getattr(value, "__name__", type(value).__name__)


def is_built_in(value: Any) -> bool:
    """Tell whether settings hold no code but this library's."""
    if isinstance(value, tuple | list):
        return all(map(is_built_in, value))
    if isinstance(value, type):
        return _package(value) == "jaxminimax"
    if is_built_in(type(value)):
        return is_built_in(list(vars(value).values()))
    plain = bool | int | float | str | np.ndarray | np.generic | np.dtype | jax.Array | jax.ShapeDtypeStruct
    return value is None or isinstance(value, plain)


def _unlisted_defaults(kind: type) -> set[tuple[str, str]]:
    """Return the fields that a description leaves out, with the texts of their defaults."""
    owners = [owner for owner in kind.__mro__ if _package(owner) == "jaxminimax"]
    listed = {name for owner in owners for name in _ALWAYS_LISTED.get(owner.__name__, ())}
    fields = [field for owner in owners if dataclasses.is_dataclass(owner) for field in dataclasses.fields(owner)]
    return {(field.name, describe(field.default)) for field in fields if field.name not in listed}


def _array(value: Any) -> str:
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        return f"{jax.random.key_impl(value)}{np.asarray(jax.random.key_data(value)).tolist()}"
    host = np.asarray(value)
    data = repr(host.tolist()) if host.dtype.hasobject else np.ascontiguousarray(host).reshape(-1).view(np.uint8)
    return f"{host.dtype}{list(host.shape)}#{digest(data)}"


def _module(code: Any) -> str:
    return code.__name__ if isinstance(code, types.ModuleType) else code.__module__ or ""


def _package(code: Any) -> str:
    return _module(code).partition(".")[0]


def _is_installed(code: Any) -> bool:
    """Tell whether code belongs to Python or to an installed library, which counts by its name alone."""
    file = getattr(sys.modules.get(_module(code)), "__file__", None) or ""
    return _package(code) in _LIBRARIES or "site-packages" in file or "dist-packages" in file


def _parts(value: Any) -> Any:
    """Return all that decides how a class or a function behaves."""
    if isinstance(value, type):
        members = vars(value).items()
        own = {name: each for name, each in members if name == "__call__" or not name.startswith(("__", "_abc"))}
        for (base, method), names in _IMPLIED_METHODS.items():
            if method in own and issubclass(value, base):
                implied: Any = {name: types.FunctionType(digest.__code__, globals(), name) for name in names.split()}
                implied |= {"binary": False, "_stays_inside": False} if base is Oracle else {}
                own = implied | {name: each for name, each in own.items() if each is not vars(base).get(name, ...)}
        return value.__bases__, own
    captured = inspect.getclosurevars(value).nonlocals
    read = {name: value.__globals__[name] for name in _names(value.__code__) if name in value.__globals__}
    return value.__code__, value.__defaults__, value.__kwdefaults__, captured, read


def _reached(value: Any) -> dict[str, Any]:
    """Find the members of the user's own modules that have a name which a function uses."""
    if isinstance(value, type):
        return {}
    *_, captured, read = _parts(value)
    used = set(_names(value.__code__, ("LOAD_ATTR", "LOAD_METHOD")))
    modules = [*captured.values(), *read.values()]
    reached: dict[str, Any] = {}
    while modules:
        module = modules.pop()
        if isinstance(module, types.ModuleType) and hasattr(module, "__file__") and not _is_installed(module):
            members = {f"{module.__name__}.{name}": vars(module)[name] for name in used & vars(module).keys()}
            modules += [member for name, member in members.items() if name not in reached]
            reached |= members
    return reached


def _made_with(value: Any) -> list[Any]:
    """List the numbers and functions that a library's inner function holds, such as an optimiser's rate."""
    if isinstance(value, type) or _package(value) in _LIBRARIES:
        return []
    captured = inspect.getclosurevars(value).nonlocals.values()
    return [each for each in captured if isinstance(each, int | float | tuple | types.FunctionType)]


def _names(code: types.CodeType, operations: tuple[str, ...] = ("LOAD_GLOBAL",)) -> Iterator[str]:
    """Yield the names that code reads with these operations, in its inner functions too."""
    yield from (step.argval for step in dis.get_instructions(code) if step.opname in operations)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant, operations)
