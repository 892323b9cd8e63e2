"""Most of a command's wait is XLA compiling. So programs compile side by side, lightly, and once."""

import contextlib
import functools
import hashlib
import os
import pickle
import secrets
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import jaxlib
import numpy as np
from jax.experimental import serialize_executable
from jax.stages import Compiled, Lowered

from jaxminimax._files import replacing
from jaxminimax.kernels.small import compile_with

Start = Callable[..., Future[Any]]

# These halve the time to compile, which matters more than the time to run up to about this many cells.
_LIGHT_CELLS = 2**24
# Up to this many, a program that only passes over the table needs no optimiser at all.
_ROUGH_CELLS = 2**20
_LIGHT: dict[str, Any] = {
    "xla_cpu_use_fusion_emitters": False,
    "xla_cpu_parallel_codegen_split_count": 1,
    "xla_llvm_disable_expensive_passes": True,
}
# So that a process loads each from the shelf only once.
_loaded: dict[Path, Compiled] = {}


@contextlib.contextmanager
def side_by_side() -> Iterator[Start]:
    """Yields `start(jitted, *arguments)`, which gives the future result in NumPy arrays. Start the longest first.

    Pass `cheap=True` for a program that does little with each cell.
    """
    pool = ThreadPoolExecutor(os.cpu_count())

    def start(jitted: Any, *arguments: Any, cheap: bool = False) -> Future[Any]:
        program = _program(jitted, arguments, cheap)
        return pool.submit(lambda: jax.device_get(program()(*arguments)))

    try:
        yield start
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _program(jitted: Any, arguments: tuple, cheap: bool) -> Callable[[], Compiled]:
    """What finishes the program. Tracing holds Python's lock, so it is done here, and not in a thread."""
    path = place(jitted, arguments)
    if path is None:
        plain = jitted.lower(*arguments)
        return lambda: _compile(plain, arguments, cheap)
    if found := _loaded.get(path) or load(path):
        return lambda: _loaded.setdefault(path, found)
    lowered = lower(jitted, arguments)

    def finish() -> Compiled:
        compiled = _loaded[path] = _compile(lowered, arguments, cheap)
        store(path, lowered, compiled)
        return compiled

    return finish


def _compile(lowered: Lowered, arguments: tuple, cheap: bool) -> Compiled:
    cells = max(map(np.size, jax.tree.leaves(arguments)))
    if jax.default_backend() == "cpu" and cells <= _LIGHT_CELLS:
        effort = 0 if cheap and cells <= _ROUGH_CELLS else 1
        level: dict[str, Any] = {} if "XLA_FLAGS" in os.environ else {"xla_backend_optimization_level": effort}
        return compile_with(lowered, _LIGHT | level)
    return lowered.compile()


MOST_BYTES = 64 * 2**20


def place(jitted: Any, arguments: tuple) -> Path | None:
    """Where this call's program belongs, or None unless the command line has named a folder and this is a CPU."""
    folder = os.environ.get("JAXMINIMAX_SHELF")
    if not folder or jax.default_backend() != "cpu":
        return None
    leaves, structure = jax.tree.flatten(arguments)
    call = (jitted.__module__, jitted.__name__, structure, [jax.typeof(leaf) for leaf in leaves], _surroundings())
    return Path(folder, f"{jitted.__name__}-{hashlib.sha256(repr(call).encode()).hexdigest()}.program")


@functools.cache
def _surroundings() -> tuple:
    """All else that a program depends on: the source, the libraries, their settings and the processor."""
    stats = ((path, path.stat()) for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    source = [(str(path), stat.st_size, stat.st_mtime_ns) for path, stat in stats]
    settings = sorted(item for item in os.environ.items() if item[0].startswith(("JAX_", "XLA_")))
    processor = np.show_config(mode="dicts").get("SIMD Extensions"), os.cpu_count()
    return source, sys.version, jax.__version__, jaxlib.__version__, np.__version__, settings, processor


def load(path: Path) -> Compiled | None:
    """The program, or None if it is absent or damaged."""
    try:
        calls_lapack, code, inputs, outputs = pickle.loads(path.read_bytes())
        if calls_lapack:  # which JAX sets up only when it lowers a call to it
            jax.jit(jnp.linalg.qr).lower(np.eye(2, dtype=np.float32))
        path.touch()
        return serialize_executable.deserialize_and_load(code, inputs, outputs, execution_devices=jax.devices()[:1])
    except Exception:
        return None


def lower(jitted: Any, arguments: tuple) -> Lowered:
    """Under a name that JAX's cache cannot know, since a program that came from there cannot be saved again."""

    def renamed(*arguments: Any) -> Any:
        return jitted.__wrapped__(*arguments)

    renamed.__name__ = f"{jitted.__name__}_{secrets.token_hex(8)}"
    return jax.jit(renamed).lower(*arguments)


def store(path: Path, lowered: Lowered, compiled: Compiled) -> None:
    """Keep a program that `lower` gave, if the disk and JAX allow, and drop those that have gone unused longest."""
    with contextlib.suppress(OSError, ValueError, NotImplementedError, jax.errors.JaxRuntimeError):
        with replacing(path) as file:
            pickle.dump(("@lapack_" in lowered.as_text(), *serialize_executable.serialize(compiled)), file)
        total = 0
        for kept in sorted(path.parent.glob("*.program"), key=os.path.getmtime, reverse=True):
            total += kept.stat().st_size
            if total > MOST_BYTES:
                kept.unlink()
