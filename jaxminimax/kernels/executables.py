"""Most of a command's wait is XLA compiling, so its programs compile side by side, lightly, and once.

Executables are kept on the disk, and found by their arguments' shapes. JAX's own cache finds one by its text, and
tracing for that text would take as long as all else in a second run.
"""

import contextlib
import contextvars
import functools
import hashlib
import inspect
import os
import pickle
import secrets
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import jaxlib
import numpy as np
from jax.experimental import serialize_executable
from jax.stages import Compiled, Lowered

from jaxminimax._checks import is_traced
from jaxminimax._files import replacing
from jaxminimax.kernels import devices
from jaxminimax.kernels.small import compile_with, lower_as_one_kernel

Arguments = ParamSpec("Arguments")
Output = TypeVar("Output")

MOST_BYTES = 192 * 2**20
# These options halve the time to compile, which matters more than the time to run up to about this many cells.
_LIGHT_CELLS = 2**24
_LIGHT: dict[str, Any] = {
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_parallel_codegen_split_count": 1,
    "xla_llvm_disable_expensive_passes": True,
}
# Up to this many, a program that only passes over the table needs no optimiser at all.
_CHEAP_CELLS = 2**20

# Whether the task that `start` began in this thread is cheap. It is None outside a task.
_cheap: contextvars.ContextVar[bool | None] = contextvars.ContextVar("cheap", default=None)
_pool = ThreadPoolExecutor(os.cpu_count())
# Tracing holds Python's lock, so two at once would only delay the first one's compiling.
_tracing = threading.RLock()
_loaded: dict[str, Compiled] = {}


def start(function: Callable[..., Output], *arguments: Any, cheap: bool = False) -> Future[Output]:
    """Call a function in another thread, for its result in NumPy arrays. `cheap` says that it does little a cell."""
    x64, path = bool(jax.enable_x64.value), devices.chosen()

    def task() -> Output:
        _cheap.set(cheap)
        with jax.enable_x64(x64), devices.forced(path):
            return jax.device_get(function(*arguments))

    return _pool.submit(task)


def jit(
    function: Callable[Arguments, Output], *, one_kernel: bool = False, cheap: bool = False
) -> Callable[Arguments, Output]:
    """`jax.jit` with static keyword-only arguments. In a task of `start` on a CPU, it keeps a light executable.

    `one_kernel` suits a long loop of tiny operations. `cheap` is as for `start`, whatever the task.
    """
    jitted = jax.jit(function, static_argnames=inspect.getfullargspec(inspect.unwrap(function)).kwonlyargs)

    @functools.wraps(function)
    def call(*args: Arguments.args, **static: Arguments.kwargs) -> Output:
        if (cheap_task := _cheap.get()) is None or jax.default_backend() != "cpu" or is_traced(args):
            return jitted(*args, **static)
        leaves, structure = jax.tree.flatten(args)
        shapes = structure, [jax.typeof(leaf) for leaf in leaves], static, jax.enable_x64.value, devices.chosen()
        digest = hashlib.sha256(repr((function.__module__, shapes, _surroundings())).encode()).hexdigest()
        name, folder = f"{function.__name__}-{digest}.program", os.environ.get("JAXMINIMAX_EXECUTABLES")
        if name not in _loaded and folder and (stored := _load(Path(folder, name))):
            _loaded[name] = stored
        if name not in _loaded:

            def renamed(*args: Any) -> Output:
                return function(*args, **static)

            # An executable that came from JAX's cache cannot be saved again, so use a name which that cannot know.
            renamed.__name__ = function.__name__ + (secrets.token_hex(8) if folder else "")
            with _tracing:
                lowered, needed = (
                    lower_as_one_kernel(renamed, *args) if one_kernel else (jax.jit(renamed).lower(*args), {})
                )
            _loaded[name] = _compile(lowered, max(map(np.size, leaves)), cheap or cheap_task, needed)
            if folder:
                _store(Path(folder, name), lowered, _loaded[name])
        return _loaded[name](*args)

    return call


def _compile(lowered: Lowered, cells: int, cheap: bool, needed: dict[str, Any]) -> Compiled:
    if cells > _LIGHT_CELLS:
        return compile_with(lowered, needed)
    effort = 0 if cheap and cells <= _CHEAP_CELLS else 1
    level = {} if "XLA_FLAGS" in os.environ else {"xla_backend_optimization_level": effort}
    return compile_with(lowered, _LIGHT | level | needed)


@functools.cache
def _surroundings() -> tuple:
    """Describe all else that a program depends on: the source, the libraries, their settings and the processor."""
    source = hashlib.sha256(b"".join(map(Path.read_bytes, sorted(Path(__file__).parents[1].rglob("*.py"))))).digest()
    settings = sorted(item for item in os.environ.items() if item[0].startswith(("JAX_", "XLA_")))
    processor = np.show_config(mode="dicts").get("SIMD Extensions"), os.cpu_count()
    return source, sys.version, jax.__version__, jaxlib.__version__, np.__version__, settings, processor


def _sealed(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest() + content


def _load(path: Path) -> Compiled | None:
    """Load an executable, or return None if it is absent or damaged."""
    try:
        stored = path.read_bytes()
        if stored != _sealed(path, stored[32:]):  # damaged machine code would crash the process
            return None
        calls_lapack, code, inputs, outputs = pickle.loads(stored[32:])
        if calls_lapack:  # which JAX sets up only when it lowers a call to it
            jax.jit(jnp.linalg.qr).lower(np.eye(2, dtype=np.float32))
        path.touch()
        return serialize_executable.deserialize_and_load(code, inputs, outputs, execution_devices=jax.devices()[:1])
    except Exception:
        return None


def _store(path: Path, lowered: Lowered, compiled: Compiled) -> None:
    """Keep an executable, if the disk and JAX allow, and drop those that have gone unused longest."""
    with contextlib.suppress(OSError, ValueError, NotImplementedError, jax.errors.JaxRuntimeError):
        content = pickle.dumps(("@lapack_" in lowered.as_text(), *serialize_executable.serialize(compiled)))
        with replacing(path) as file:
            file.write(_sealed(path, content))
        total = 0
        for kept in sorted(path.parent.glob("*.program"), key=os.path.getmtime, reverse=True):
            total += kept.stat().st_size
            if total > MOST_BYTES:
                kept.unlink()
