"""The two kinds of pytree that users meet: settings, which go in, and results, which come out."""

import contextlib
import dataclasses
import functools
import operator
from typing import TYPE_CHECKING, Any, Self, cast, dataclass_transform

import jax
import numpy as np

from jaxminimax._checks import is_traced

if TYPE_CHECKING:
    import pandas


def brief(value: Any) -> str:
    """A number in four digits, or an array by its shape."""
    if not isinstance(value, jax.Array | np.ndarray | np.generic) or is_traced(value):
        return repr(value)
    if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key) or value.ndim:
        return f"{value.dtype}[{', '.join(map(str, value.shape))}]"
    return f"{value.item():.4g}" if value.dtype.kind == "f" else str(value.item())


def _fields(instance: Any) -> dict[str, Any]:
    declared = dataclasses.fields(instance) if dataclasses.is_dataclass(instance) else ()
    fields = {field.name: getattr(instance, field.name) for field in declared} | vars(instance)
    fields.pop("_leaves", None)
    return fields


def _describe(instance: Any) -> str:
    shown = {name: value for name, value in _fields(instance).items() if not name.startswith("_")}
    listed = ", ".join(f"{name}={brief(value)}" for name, value in shown.items() if value is not None)
    return f"{type(instance).__name__}({listed})"


def _is_dynamic(value: Any) -> bool:
    kinds = (Settings, float, np.floating, np.ndarray, jax.Array)
    leaves = jax.tree.leaves(value, is_leaf=lambda node: isinstance(node, Settings))
    return any(isinstance(leaf, kinds) for leaf in leaves)


def _flatten(settings: "Settings") -> tuple[list[tuple[Any, Any]], Any]:
    fields = _fields(settings)
    # JAX unflattens with placeholders such as vmap's axes, so a rebuilt object remembers its leaves.
    names = vars(settings).get("_leaves")
    if names is None:
        declared = getattr(settings, "__dataclass_fields__", {})
        pinned = {name for name, field in declared.items() if field.metadata.get("static")}
        names = tuple(name for name, value in fields.items() if name not in pinned and _is_dynamic(value))
    children = [(jax.tree_util.GetAttrKey(name), fields.pop(name)) for name in names]
    return children, (names, tuple(sorted(fields.items())))


def _build(cls: type, fields: dict[str, Any]) -> Any:
    instance: Any = object.__new__(cls)
    for name, value in fields.items():
        object.__setattr__(instance, name, value)
    return instance


def _unflatten(cls: type, static: Any, children: Any) -> Any:
    names, others = static
    return _build(cls, dict(zip(names, children, strict=True)) | dict(others) | {"_leaves": names})


@functools.cache
def _register(cls: type) -> None:
    with contextlib.suppress(ValueError):  # its author has registered it already
        jax.tree_util.register_pytree_with_keys(cls, _flatten, functools.partial(_unflatten, cls))


class Settings:
    """An immutable pytree. Floats and arrays are leaves, while counts, flags and functions are static.

    A subclass is registered when it is first built. Unflattening skips the constructor and its checks.
    """

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        _register(cast(type, cls))
        return super().__new__(cls)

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
