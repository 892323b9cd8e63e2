"""Input checks.

Shapes are always checked, and values whenever they are concrete. Traced values cannot raise, so jitted code
tests them with `in_unit_interval` or `is_binary` and passes its results through `nan_unless`.
"""

import numbers
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

Tree = TypeVar("Tree")

# What users may pass for an array: a list, a tuple, or a NumPy or JAX array of bool, int or float.
ArrayInput = Any
Scalar = float | Array


def is_traced(*values: Any) -> bool:
    """Whether any of the values is known only when a JAX transformation runs."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(values))


def numeric(name: str, values: ArrayInput) -> Any:
    """Return a JAX array as it is, and anything else as a NumPy array of real numbers."""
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
    if not any(jnp.issubdtype(values.dtype, kind) for kind in (jnp.bool_, jnp.integer, jnp.floating)):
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


def reject_first(name: str, values: np.ndarray, bad: np.ndarray, mend: str) -> None:
    """Raise an error that names the first entry where `bad` holds, if there is one."""
    if bad.any():
        index = np.unravel_index(bad.argmax(), bad.shape)
        place = f"[{', '.join(map(str, index))}]" if index else ""
        value = float(values[index])
        raise ValueError(f"{name}{place} is {'NaN' if np.isnan(value) else f'{value:.9g}'}: {mend}.")


def check_unit_interval(name: str, values: Any, missing: str = "give a number in [0, 1]") -> None:
    """Reject concrete values that are NaN, with the mend `missing`, or outside [0, 1]."""
    if is_traced(values) or not values.size:
        return
    host = np.asarray(values)
    if not (host.min() >= 0 and host.max() <= 1):
        bad = ~((host >= 0) & (host <= 1))
        is_nan = np.isnan(host.flat[bad.argmax()])
        reject_first(name, host, bad, missing if is_nan else "rescale it to lie in [0, 1]")


def check_binary(name: str, values: Any, *, allow_nan: bool = False) -> None:
    """Reject concrete values other than 0 and 1."""
    if is_traced(values):
        return
    host = np.asarray(values)
    bad = (host != 0) & (host != 1)
    if allow_nan:
        bad &= ~np.isnan(host)
    signs = bad.any() and bool(np.all(host[bad] == -1))
    reject_first(name, host, bad, f"give 0 or 1; for ±1 pass ({name} + 1) / 2" if signs else "give 0 or 1")


def table_shape(experts: ArrayInput) -> Any:
    """Check the shape of an (N, T) table without reading or copying its values."""
    table = numeric("experts", experts)
    if table.ndim != 2:
        raise ValueError(
            f"experts has shape {table.shape}: give an (N, T) array, a row per expert and a column per round."
        )
    if table.shape[0] == 0:
        raise ValueError(f"experts has shape {table.shape}, so no experts: give at least one row.")
    if table.shape[1] == 0:
        raise ValueError(f"experts has shape {table.shape}, so no rounds: give at least one column.")
    return table


def check_table_values(table: Any) -> None:
    """Reject a concrete table with a value that is no prediction."""
    check_unit_interval("experts", table, missing="fill in missing predictions, say with 0.5")


def as_experts(experts: ArrayInput) -> Float[Array, "experts rounds"]:
    """Check a table of predictions and put it on the device."""
    table = table_shape(experts)
    check_table_values(table)
    return as_float(table)


def flat(name: str, values: ArrayInput) -> Any:
    """Check for an array with one axis."""
    vector = numeric(name, values)
    if vector.ndim != 1:
        raise ValueError(f"{name} has shape {vector.shape}: give a flat array with one entry per round.")
    return vector


def as_chances(name: str, values: ArrayInput) -> Float[Array, " rounds"]:
    """Check a flat array of numbers in [0, 1] and put it on the device."""
    vector = flat(name, values)
    check_unit_interval(name, vector)
    return as_float(vector)


def per_round(name: str, values: ArrayInput, shape: tuple[int, ...], *, partial: bool = False) -> Any:
    """Check that there is a value for each round of a table of that shape, or if `partial` for the first few."""
    vector = flat(name, values)
    count, rounds = shape
    if len(vector) > rounds or (len(vector) < rounds and not partial):
        mend = f"give {'at most ' if partial else ''}{rounds}"
        if len(vector) == count:
            mend = "experts looks transposed, so pass experts.T, which has a row per expert"
        raise ValueError(f"{name} has {len(vector)} entries but experts has {rounds} rounds: {mend}.")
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
    """Check a static True or False."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} is {value!r}: give True or False.")
    return bool(value)


def as_nonnegative(name: str, value: Any) -> Scalar:
    """Check a setting such as a cost. A concrete one becomes a Python float, which suits any precision."""
    number = numeric(name, value)
    if number.ndim:
        raise ValueError(f"{name} has shape {number.shape}: give one number, and sweep it with jax.vmap.")
    if is_traced(number):
        return as_float(number)
    if not 0 <= float(number) < np.inf:
        raise ValueError(f"{name} is {float(number):g}: give a finite number that is not negative.")
    return float(number)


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
    """The typed key that `purpose` cannot do without."""
    typed = as_key(key)
    if typed is None:
        raise ValueError(f"key is missing, and {purpose} needs one: pass key=jax.random.key(seed).")
    return typed


def in_unit_interval(values: Array) -> Bool[Array, ""]:
    """Whether every value lies in [0, 1], for jitted code."""
    return jnp.all((values >= 0) & (values <= 1))


def is_binary(values: Array) -> Bool[Array, "..."]:
    """Which values are 0 or 1, for jitted code."""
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
