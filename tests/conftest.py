"""Every test runs with strict rank and dtype promotion."""

import contextlib
import gc
import importlib.util
import itertools
import os

# LAPACK's threads spin while they wait, which starves a second worker.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import jax
import pytest

from jaxminimax.kernels import devices

# Compiling is most of the suite's time, and LLVM's optimiser half of that. `XLA_FLAGS= pytest` turns it back on.
# A GPU is tested as it is used.
if importlib.util.find_spec("jax_plugins") is None:
    flags = "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
    # The older code generator saves a third more. XLA aborts on a flag that it has dropped.
    older = " --xla_cpu_use_fusion_emitters=false" if jax.__version_info__ < (0, 11) else ""
    os.environ.setdefault("XLA_FLAGS", flags + older)
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")
# Tracing is the rest of the time. It makes many short-lived objects, and notes a traceback for each operation.
gc.set_threshold(50_000, 20, 100)
jax.config.update("jax_traceback_in_locations_limit", 0)

# These meet the library as users do, with the paths of both devices traced.
BOTH_PATHS = ("test_cuda", "test_docs", "test_devices")
FILES = itertools.count(1)


def pytest_configure(config):
    """Keep compiled programs, which many tests and their child processes share. `--cache-clear` starts afresh."""
    if hasattr(config, "cache") and "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = str(config.cache.mkdir("compiled"))
        os.environ.update(JAX_COMPILATION_CACHE_DIR=folder, JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0")
        jax.config.update("jax_compilation_cache_dir", folder)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # Commands that tests start must leave the user's own cache folder alone.
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", "")
    # A file's tests share their traces, so one worker should run them all.
    if getattr(config.option, "dist", None) == "load":
        config.option.dist = "loadfile"


@pytest.fixture(autouse=True, scope="module")
def own_path(request):
    """Trace only the path of the device that runs the tests, which takes half the time."""
    path = "cpu" if jax.default_backend() == "cpu" else "accelerator"
    with devices.forced(None if request.path.stem in BOTH_PATHS else path):
        yield


@pytest.fixture(autouse=True, scope="module")
def room_for_programs():
    """Each loaded program holds memory mappings, and a process that passes Linux's limit on them crashes."""
    if next(FILES) % 8 == 0:
        jax.clear_caches()
        gc.collect()


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.fixture
def compilations():
    """`with compilations() as seen:` collects an entry in `seen` for each program that XLA compiles."""

    @contextlib.contextmanager
    def count():
        seen = []

        def listen(event, duration, **details):
            if event.endswith("backend_compile_duration"):
                seen.append(details.get("fun_name"))

        jax.monitoring.register_event_duration_secs_listener(listen)
        try:
            yield seen
        finally:
            jax.monitoring.unregister_event_duration_listener(listen)

    return count
