"""Several hosts run one study in step. The first keeps the folder, so the others need not share its disk."""

import json
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh


class Hosts:
    """The processes that a mesh spans. With only one, each method does the plain thing."""

    def __init__(self, mesh: Mesh | None) -> None:
        count = 1 if mesh is None else len({device.process_index for device in mesh.devices.flat})
        if count not in (1, jax.process_count()):
            raise ValueError(f"mesh spans {count} of {jax.process_count()} processes: give it devices from all.")
        self.several = count > 1
        self.is_first = not self.several or jax.process_index() == 0

    def gather(self, results: Any) -> Any:
        """Whole NumPy arrays on every host."""
        return multihost_utils.process_allgather(results, tiled=True) if self.several else jax.device_get(results)

    def check_agreed(self, digest: str) -> None:
        """Reject hosts that were given different studies, which would wait for each other for ever."""
        mine = np.frombuffer(digest.encode(), np.uint8)
        if self.several and (multihost_utils.process_allgather(mine) != mine[None]).any():
            raise ValueError("the hosts were given different studies: run the same settings on each.")

    def from_first(self, action: Callable[[], bytes | None]) -> bytes:
        """Act on the first host alone. Every host gets the bytes that this returns, or the error that it raises."""
        if not self.several:
            return action() or b""
        failure: Exception | None = None
        data = b""
        if self.is_first:
            try:
                data = action() or b""
            except (OSError, ValueError) as error:
                failure, data = error, json.dumps([isinstance(error, OSError), str(error)]).encode()
        failed, size = multihost_utils.broadcast_one_to_all(np.array([failure is not None, len(data)], np.uint32))
        if size:
            # Each length compiles a program, so lengths are powers of two.
            padded = np.frombuffer(data.ljust(1 << int(size).bit_length(), b"\0"), np.uint8)
            data = multihost_utils.broadcast_one_to_all(padded)[:size].astype(np.uint8).tobytes()
        if failed:
            from_system, message = json.loads(data)
            raise failure or (OSError if from_system else ValueError)(message)
        return data
