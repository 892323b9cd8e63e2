"""Input checks.

Shapes are always checked, and values whenever they are concrete. Traced values cannot raise, so jitted code
tests them with `in_unit_interval` or `is_binary` and passes its results through `nan_unless`.
"""

import numbers
import warnings
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

Tree = TypeVar("Tree")

# What users may pass for an array: a list, a tuple, or a NumPy or JAX array of bool, int or float.
ArrayInput = Any
Scalar = float | Array

# How far outside [0, 1] rounding may carry a chance, which is then clipped.
ROUNDING = 1e-4


def is_traced(*values: Any) -> bool:
    """Whether any of the values is known only when a JAX transformation runs."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def library(*values: Any) -> Any:
    """NumPy for concrete values, since it compiles nothing, and `jax.numpy` for traced ones."""
    return jnp if is_traced(*values) else np


def numeric(name: str, values: ArrayInput) -> Any:
    """Return a JAX array as it is, and anything else as a NumPy array of real numbers."""
    if type(values) is np.ndarray and values.dtype.kind in "biuf":
        return values
    try:
        if isinstance(values, np.ma.MaskedArray):
            values = np.ma.filled(values.astype(np.result_type(values.dtype, np.float32)), np.nan)
        if not isinstance(values, jax.Array):
            try:
                values = np.asarray(values)
            except jax.errors.TracerArrayConversionError:  # a list of traced numbers
                values = jnp.asarray(values)
        if values.dtype == object and values.ndim:
            values = values.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} is not a rectangular array of numbers: give rows of one length.") from error
    plain = getattr(values.dtype, "kind", "V") in "biuf"
    if not (plain or any(jnp.issubdtype(values.dtype, kind) for kind in (jnp.integer, jnp.floating))):
        raise ValueError(f"{name} holds {values.dtype} values: give an array of bool, int or float.")
    return values


def float_dtype(values: Any) -> np.dtype:
    """The working precision: float32, unless x64 is on and the values are float64."""
    return jax.dtypes.canonicalize_dtype(np.float64 if values.dtype == np.float64 else np.float32)


def as_float(values: Any, dtype: Any = None) -> Array:
    """Put checked values on the device, in `dtype` or their own working precision."""
    dtype = dtype or float_dtype(values)
    if not isinstance(values, jax.Array):
        return jax.device_put(np.asarray(values, dtype))
    return values if values.dtype == dtype and not values.weak_type else values.astype(dtype)


def reject_first(name: str, values: np.ndarray, bad: np.ndarray, hint: str) -> None:
    """Raise an error that names the first entry where `bad` holds, if there is one."""
    if bad.any():
        index = np.unravel_index(bad.argmax(), bad.shape)
        place = f"[{', '.join(map(str, index))}]" if index else ""
        value = float(values[index])
        raise ValueError(f"{name}{place} is {'NaN' if np.isnan(value) else f'{value:.9g}'}: {hint}.")


def in_working_precision(values: Any, dtype: Any = None) -> np.ndarray:
    """Concrete values as the device will hold them, where one too large for float32 is infinite."""
    with np.errstate(over="ignore"):
        return np.asarray(values, dtype or float_dtype(values))


def check_unit_interval(name: str, values: Any, missing: str = "give a number in [0, 1]", gaps: bool = False) -> None:
    """Reject concrete values outside [0, 1] by more than rounding, and NaN with the hint `missing` unless `gaps`."""
    if is_traced(values) or not values.size:
        return
    host = np.asarray(values)
    if not (host.min() >= 0 and host.max() <= 1):
        bad = ~(near_unit_interval(host) | (gaps and np.isnan(host)))
        is_nan = np.isnan(host.flat[bad.argmax()])
        reject_first(name, host, bad, missing if is_nan else "rescale it to lie in [0, 1]")


def near_unit_interval(values: Any) -> Any:
    # The extra thousandth lets 1.0001 itself through in any precision.
    return (values >= -1.001 * ROUNDING) & (values <= 1 + 1.001 * ROUNDING)


def snapped(values: Any) -> Any:
    """Chances with any rounding just outside [0, 1] clipped. Other values, and the gradient, are left alone."""
    if not jnp.issubdtype(values.dtype, jnp.floating):
        return values
    if is_traced(values):
        frozen = jax.lax.stop_gradient(values)
        return values + jnp.where(near_unit_interval(frozen), jnp.clip(frozen, 0, 1) - frozen, 0)
    host = np.asarray(values)
    if not host.size or (np.fmin.reduce(host, None) >= 0 and np.fmax.reduce(host, None) <= 1):
        return values
    return np.where(near_unit_interval(host), np.clip(host, 0, 1), host)


def check_binary(name: str, values: Any, *, allow_nan: bool = False) -> None:
    if is_traced(values):
        return
    host = np.asarray(values)
    bad = (host != 0) & (host != 1)
    if allow_nan:
        bad &= ~np.isnan(host)
    signs = bad.any() and bool(np.all(host[bad] == -1))
    reject_first(name, host, bad, f"give 0 or 1; for ±1 pass ({name} + 1) / 2" if signs else "give 0 or 1")


def _has_a_row_per_round(frame: Any) -> bool:
    """Whether a data frame seems to: its columns are named and its rows are not, or else it is tall."""
    rows, columns = (
        len(axis) > 0 and all(isinstance(name, str) for name in axis[:5])
        for axis in (getattr(frame, "index", ()), frame.columns)
    )
    return columns if rows != columns else frame.shape[0] > frame.shape[1]


def needs_table(experts: Any, purpose: str = "this") -> ValueError:
    """The error for a class given by an oracle, where every expert's predictions are needed."""
    return ValueError(
        f"experts is a {type(experts).__name__}, which lists no experts, and {purpose} needs their table: pass an "
        "(N, T) array, or keep the class for game_value, or for Minimax, LabelEfficient or Guarded with its "
        "default advice."
    )


def table_shape(experts: ArrayInput, *, classes: bool = False) -> Any:
    """Check the shape of an (N, T) table, or with `classes` also an (N, T, K) one, without reading its values."""
    if hasattr(experts, "_not_a_table"):  # a game or a class
        raise experts._not_a_table()
    table = numeric("experts", experts)
    if hasattr(experts, "columns") and table.ndim == 2 and _has_a_row_per_round(experts):
        warnings.warn(
            f"experts is a data frame that seems to have a row per round, but its {len(table)} rows are read as the "
            "experts: pass frame.T, or frame.to_numpy() if the rows are the experts.",
            stacklevel=4,
        )
    if table.ndim != 2 and not (classes and table.ndim == 3 and table.shape[2] > 1):
        other = " For chances of classes, pass a Game with their loss." if table.ndim == 3 and not classes else ""
        raise ValueError(
            f"experts has shape {table.shape}: give an (N, T) array, a row per expert and a column per round.{other}"
        )
    if table.shape[0] == 0:
        raise ValueError(f"experts has shape {table.shape}, so no experts: give at least one row.")
    if table.shape[1] == 0:
        raise ValueError(f"experts has shape {table.shape}, so no rounds: give at least one column.")
    return table


def check_table_values(table: Any) -> None:
    check_unit_interval("experts", table, missing="fill in missing predictions, say with 0.5")


def as_experts(experts: ArrayInput) -> Float[Array, "experts rounds"]:
    """Check a table of predictions and put it on the device."""
    table = table_shape(experts)
    check_table_values(table)
    return as_float(snapped(table))


def flat(name: str, values: ArrayInput) -> Any:
    vector = numeric(name, values)
    if vector.ndim != 1:
        raise ValueError(f"{name} has shape {vector.shape}: give a flat array with one entry per round.")
    return vector


def as_chances(name: str, values: ArrayInput) -> Float[Array, " rounds"]:
    vector = flat(name, values)
    check_unit_interval(name, vector)
    return as_float(snapped(vector))


def per_round(name: str, values: ArrayInput, shape: tuple[int, ...], *, partial: bool = False) -> Any:
    """Check that there is a value for each round of a table of that shape, or if `partial` for the first few."""
    vector = flat(name, values)
    count, rounds = shape[:2]
    if len(vector) > rounds or (len(vector) < rounds and not partial):
        hint = f"give {'at most ' if partial else ''}{rounds}"
        if len(vector) == count:
            hint = "experts looks transposed, so pass experts.T, which has a row per expert"
        raise ValueError(f"{name} has {len(vector)} entries but experts has {rounds} rounds: {hint}.")
    return vector


def as_count(name: str, value: Any, minimum: int = 1) -> int:
    """Check a whole number that fixes a shape or a limit."""
    if is_traced(value):
        raise ValueError(f"{name} is traced: give a Python int, and keep it static under jit and vmap.")
    if isinstance(value, np.ndarray | jax.Array) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise ValueError(f"{name} is {value!r}: give an int of at least {minimum}.")
    return int(value)


def as_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} is {value!r}: give True or False.")
    return bool(value)


def as_number(name: str, value: Any, hint: str = "give a finite number") -> Scalar:
    """Check a setting. A concrete one becomes a Python float, which suits any precision."""
    number = numeric(name, value)
    if number.ndim:
        raise ValueError(f"{name} has shape {number.shape}: give one number, and sweep it with jax.vmap.")
    if is_traced(number):
        return as_float(number)
    if not np.isfinite(float(number)):
        raise ValueError(f"{name} is {float(number):g}: {hint}.")
    if abs(float(number)) > (limit := float(np.finfo(np.float32).max)):
        raise ValueError(f"{name} is {float(number):g}, beyond float32: give at most {limit:.3g}.")
    return float(number)


def as_nonnegative(name: str, value: Any) -> Scalar:
    hint = "give a finite number that is not negative"
    number = as_number(name, value, hint)
    if isinstance(number, float) and number < 0:
        raise ValueError(f"{name} is {number:g}: {hint}.")
    return number


def as_key(key: Any) -> PRNGKeyArray | None:
    """Turn a typed or a legacy key into a typed one, and leave None alone."""
    if key is None:
        return None
    if isinstance(key, jax.Array | np.ndarray) and key.dtype == np.uint32 and key.ndim == 1:
        key = jax.random.wrap_key_data(jnp.asarray(key))
    if not (isinstance(key, jax.Array) and jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key)):
        raise ValueError("key is not a random key: pass key=jax.random.key(seed).")
    if key.ndim:
        raise ValueError(f"key has shape {key.shape}: pass one key, and map over several with jax.vmap.")
    return key


def need_key(key: Any, purpose: str) -> PRNGKeyArray:
    typed = as_key(key)
    if typed is None:
        raise ValueError(f"key is missing, and {purpose} needs one: pass key=jax.random.key(seed).")
    return typed


def in_unit_interval(values: Array) -> Bool[Array, ""]:
    """Whether every value lies in [0, 1] up to rounding, for jitted code."""
    return jnp.all(near_unit_interval(values))


def is_binary(values: Array) -> Bool[Array, "..."]:
    return (values == 0) | (values == 1)


def nan_unless(valid: Bool[Array, ""] | bool, results: Tree) -> Tree:
    """Turn every float in `results`, and its gradient, into NaN unless `valid`."""

    def spoil(leaf: Array) -> Array:
        if not jnp.issubdtype(leaf.dtype, jnp.floating):
            return leaf
        # The product spoils the gradient. The sum is for a leaf cast from bool, where XLA makes it a select.
        flaw = jnp.where(valid, 0, jnp.nan).astype(leaf.dtype)
        return leaf * (1 + flaw) + flaw

    return jax.tree.map(spoil, results)
