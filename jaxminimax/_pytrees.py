"""The two kinds of pytree that users meet: settings, which go in, and results, which come out."""

import contextlib
import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar, cast, dataclass_transform, final

import jax
import numpy as np

from jaxminimax import _checks as checks
from jaxminimax._checks import is_traced

if TYPE_CHECKING:
    import pandas

Class = TypeVar("Class", bound=type)


class Range(NamedTuple):
    """The values that a setting may take: `checked(name, value)` raises, and `holds(value)` tests a traced one."""

    checked: Callable[[str, Any], Any]
    holds: Callable[[Any], Any] | None = None


NONNEGATIVE = Range(checks.as_nonnegative, lambda value: (value >= 0) & (value < np.inf))
CHANCES = Range(checks.as_chances, checks.in_unit_interval)
FLAG = Range(checks.as_flag)
BUDGET = Range(functools.partial(checks.as_count, minimum=0))


def ranged(allowed: Range, *, default: Any = dataclasses.MISSING) -> Any:
    """Declare a field of `Settings` with its range. A default of None is allowed too."""
    return dataclasses.field(default=default, metadata={"range": allowed})


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field, ranged))
def settings(cls: Class) -> Class:
    """Make a subclass of `Settings` a frozen dataclass."""
    return cast(Class, dataclasses.dataclass(frozen=True, eq=False, repr=False)(cls))


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field, ranged))
def built_in(cls: Class) -> Class:
    """Make a public learner a frozen dataclass that cannot be subclassed."""
    return final(settings(cls))


def brief(value: Any) -> str:
    """A number in four digits, or an array by its shape."""
    if not isinstance(value, jax.Array | np.ndarray | np.generic) or is_traced(value):
        return repr(value)
    if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key) or value.ndim:
        return f"{value.dtype}[{', '.join(map(str, value.shape))}]"
    return f"{value.item():.4g}" if value.dtype.kind == "f" else str(value.item())


@functools.cache
def _declared(cls: type) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(cls)) if dataclasses.is_dataclass(cls) else ()


def _fields(instance: Any) -> dict[str, Any]:
    fields = {name: getattr(instance, name) for name in _declared(cast(Any, type(instance)))} | vars(instance)
    fields.pop("_leaves", None)
    return fields


def _describe(instance: Any) -> str:
    shown = {name: value for name, value in _fields(instance).items() if not name.startswith("_")}
    listed = ", ".join(f"{name}={brief(value)}" for name, value in shown.items() if value is not None)
    return f"{type(instance).__name__}({listed})"


def _is_settings(node: Any) -> bool:
    return isinstance(node, Settings)


def _is_leaf(value: Any) -> bool:
    return isinstance(value, Settings | float | np.floating | np.ndarray | jax.Array)


def _layout(value: Any) -> Any:
    """Say how a field is flattened: False if it is static, True if it is a subtree, or else which of its leaves are."""
    if value is None or _is_leaf(value):
        return value is not None
    leaves, structure = jax.tree.flatten(value, is_leaf=_is_settings)
    if not leaves and isinstance(value, Result):  # which is equal only to itself, so as a static it would recompile
        return True
    flags = tuple(map(_is_leaf, leaves))
    # Ints beside arrays are traced with them. Functions and strings, as in a neural network's module, cannot be.
    if all(flag or isinstance(leaf, int | np.integer | np.bool_) for flag, leaf in zip(flags, leaves, strict=True)):
        return any(flags)
    return any(flags) and (structure, flags)


def _flatten(instance: "Settings") -> tuple[list[Any], Any]:
    fields = _fields(instance)
    # JAX unflattens with placeholders such as vmap's axes, so a rebuilt object remembers its leaves.
    layouts = vars(instance).get("_leaves")
    if layouts is None:
        pinned = _pinned(cast(Any, type(instance)))
        layouts = tuple((name, how) for name, value in fields.items() if name not in pinned and (how := _layout(value)))
    children = []
    for name, how in layouts:
        child = fields.pop(name)
        if how is not True:
            marked = list(zip(how[1], how[0].flatten_up_to(child), strict=True))
            child = [leaf for flag, leaf in marked if flag]
            fields[name] = tuple(leaf for flag, leaf in marked if not flag)
        children.append(child)
    return children, (layouts, tuple(sorted(fields.items())))


def _flatten_with_keys(instance: "Settings") -> tuple[list[tuple[Any, Any]], Any]:
    children, static = _flatten(instance)
    keys = (jax.tree_util.GetAttrKey(name) for name, _ in static[0])
    return list(zip(keys, children, strict=True)), static


@functools.cache
def _pinned(cls: type) -> frozenset[str]:
    declared = getattr(cls, "__dataclass_fields__", {})
    return frozenset(name for name, field in declared.items() if field.metadata.get("static"))


def _build(cls: type, fields: dict[str, Any]) -> Any:
    instance: Any = object.__new__(cls)
    for name, value in fields.items():
        object.__setattr__(instance, name, value)
    return instance


def _unflatten(cls: type, static: Any, children: Any) -> Any:
    layouts, fields = static[0], dict(static[1])
    for (name, how), child in zip(layouts, children, strict=True):
        if how is not True:
            moving, fixed = iter(child), iter(fields[name])
            child = how[0].unflatten([next(moving if flag else fixed) for flag in how[1]])
        fields[name] = child
    return _build(cls, fields | {"_leaves": layouts})


@functools.cache
def _register(cls: type) -> None:
    with contextlib.suppress(ValueError):  # its author has registered it already
        jax.tree_util.register_pytree_with_keys(cls, _flatten_with_keys, functools.partial(_unflatten, cls), _flatten)


def _ranged(instance: Any) -> list[dataclasses.Field[Any]]:
    """List the fields that have a range, but for those left at a default of None."""
    declared = [field for field in getattr(instance, "__dataclass_fields__", {}).values() if "range" in field.metadata]
    return [field for field in declared if not (field.default is None and getattr(instance, field.name) is None)]


class Settings:
    """An immutable pytree. Floats and arrays are leaves, while counts, flags and functions are static.

    A subclass is registered when it is first built. Unflattening skips the constructor and its checks.
    """

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        _register(cast(type, cls))
        return super().__new__(cls)

    def __post_init__(self) -> None:
        for field in _ranged(self):
            self._set(**{field.name: field.metadata["range"].checked(field.name, getattr(self, field.name))})

    def _is_sound(self) -> Any:
        """Whether traced settings, nested ones too, would have passed the constructor's checks."""
        tests = [(field.metadata["range"].holds, getattr(self, field.name)) for field in _ranged(self)]
        own = [holds(value) for holds, value in tests if holds]
        nested = [value._is_sound() for value in vars(self).values() if isinstance(value, Settings)]
        return functools.reduce(operator.and_, own + nested, True)

    def _set(self, **fields: Any) -> None:
        """Store checked fields, from the constructor of a frozen dataclass."""
        for name, value in fields.items():
            object.__setattr__(self, name, value)

    def _replace(self, **fields: Any) -> Self:
        """A copy with other fields, unchecked."""
        return _build(type(self), _fields(self) | fields)

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return False
        (mine, structure), (theirs, other_structure) = jax.tree.flatten(_fields(self)), jax.tree.flatten(_fields(other))
        return operator.eq(structure, other_structure) and all(map(np.array_equal, mine, theirs))

    def __hash__(self) -> int:
        return hash(type(self))

    __repr__ = _describe


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
class Result:
    """Each subclass is a frozen dataclass and a pytree, prints in a line, and turns into a data frame."""

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, repr=False, eq=False)(cls))

    __repr__ = _describe

    def to_frame(self) -> "pandas.DataFrame":
        """A data frame with a column per field, in which single numbers repeat down the rows."""
        return frame(self)


def frame(result: Any) -> "pandas.DataFrame":
    """The leaves of a result as columns, named by their paths."""
    import pandas

    named = [
        (jax.tree_util.keystr(at, simple=True, separator="_"), leaf) for at, leaf in jax.tree.leaves_with_path(result)
    ]
    columns = {name: np.asarray(leaf) for name, leaf in named if not name.startswith("_")}
    depth = max(column.ndim for column in columns.values())
    # Under vmap the batch axes come first, so shorter shapes are padded on the right.
    padded = [column.reshape(column.shape + (1,) * (depth - column.ndim)) for column in columns.values()]
    rows = [column.ravel() for column in np.broadcast_arrays(*padded)]
    shape = np.broadcast_shapes(*(column.shape for column in padded))
    index = pandas.MultiIndex.from_product([range(size) for size in shape]) if depth > 1 else None
    return pandas.DataFrame(dict(zip(columns, rows, strict=True)), index=index)
