"""Keep compiled programs between runs, in JAX's cache and `kernels.executables`, which the environment tells."""

import contextlib
import os
import shutil
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import platformdirs

# For JAX's cache. `kernels.executables` has a limit of its own.
MOST_BYTES = 192 * 2**20


@contextlib.contextmanager
def kept_programs() -> Iterator[None]:
    """Use the user's cache folder, unless `JAX_COMPILATION_CACHE_DIR` names another, or is empty for none."""
    if "JAX_COMPILATION_CACHE_DIR" in os.environ or (folder := _writable_folder()) is None:
        yield
        return
    os.environ["JAX_COMPILATION_CACHE_DIR"] = os.environ["JAXMINIMAX_EXECUTABLES"] = str(folder)
    os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(MOST_BYTES))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    show, faults = warnings.showwarning, []

    def sift(message: Warning | str, *place: Any) -> None:
        if "persistent compilation cache" in str(message):
            faults.append(message)
        else:
            show(message, *place)

    warnings.showwarning = sift  # type: ignore[assignment]
    try:
        yield
    finally:
        warnings.showwarning = show
        if faults:  # JAX never replaces an entry that a full disk or a kill cut short
            shutil.rmtree(folder, ignore_errors=True)


def _writable_folder() -> Path | None:
    folder = platformdirs.user_cache_path("jaxminimax", appauthor=False) / "programs"
    if not folder.is_absolute():  # there is no home
        return None
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # whoever can write to it can run code as this user
    except OSError:
        return None
    return folder if os.access(folder, os.R_OK | os.W_OK | os.X_OK) else None
