"""Keep compiled programs between runs, in JAX's cache and `kernels.executables`, which the environment tells."""

import contextlib
import hashlib
import os
import stat
import warnings
from collections.abc import Iterator
from pathlib import Path

import platformdirs

# For JAX's cache, which is read whole at every start. `kernels.executables` has a limit of its own.
MOST_BYTES = 64 * 2**20


@contextlib.contextmanager
def kept_programs() -> Iterator[None]:
    """Use the user's cache folder, unless `JAX_COMPILATION_CACHE_DIR` names another, or is empty for none."""
    if "JAX_COMPILATION_CACHE_DIR" in os.environ or (folder := _private_folder()) is None:
        yield
        return
    os.environ["JAX_COMPILATION_CACHE_DIR"] = os.environ["JAXMINIMAX_EXECUTABLES"] = str(folder)
    os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(MOST_BYTES))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    warnings.filterwarnings("ignore", module=r"jax\._src\.compiler")  # a full disk only makes the next run slower
    # JAX may load a damaged entry, and never replaces one. So drop those whose digests were not listed.
    listing, listed, sound = folder / "digests", b"", {}
    with contextlib.suppress(OSError):
        listed = listing.read_bytes()
    for entry in folder.glob("*-cache"):
        with contextlib.suppress(OSError):
            if (digest := _digest(entry)) in listed:
                sound[entry] = digest
            else:
                entry.unlink()
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            listing.write_bytes(b"\n".join(sound.get(entry) or _digest(entry) for entry in folder.glob("*-cache")))


def _digest(entry: Path) -> bytes:
    return hashlib.sha256(entry.name.encode() + entry.read_bytes()).hexdigest().encode()


def _private_folder() -> Path | None:
    """Make the cache folder, or return None if others could write to it, and so run code as this user."""
    folder = platformdirs.user_cache_path("jaxminimax", appauthor=False) / "programs"
    if not folder.is_absolute():  # there is no home
        return None
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        own, above = folder.stat(), [parent.stat().st_mode for parent in folder.resolve().parents]
    except OSError:
        return None
    replaceable = any(mode & stat.S_IWOTH and not mode & stat.S_ISVTX for mode in above)
    if os.name == "posix" and (own.st_uid != os.getuid() or own.st_mode & 0o022 or replaceable):
        return None
    return folder if os.access(folder, os.R_OK | os.W_OK | os.X_OK) else None
