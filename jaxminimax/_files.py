"""Writing and locking files so that a crash or a second run loses nothing."""

import contextlib
import errno
import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[IO[bytes]]:
    """A hidden draft beside `target`, which takes its place in one step once all of it is on the disk."""
    draft = target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.draft")
    try:
        with open(draft, "xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def lock(file: IO[bytes]) -> bool:
    """Lock an open file, unless another process has. The system frees the lock however this one ends."""
    try:
        if sys.platform == "win32":
            import msvcrt

            file.seek(2**31 - 2)  # a lock bars readers there, so take a byte past the end
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        # Some clusters' file systems have no locks, and work must go on there.
        return error.errno not in (errno.EAGAIN, errno.EACCES)
    return True
