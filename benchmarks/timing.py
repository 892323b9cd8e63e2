"""Side-by-side timing, shared by the benchmark scripts."""

import os
import platform
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax


class Timing(NamedTuple):
    """Seconds for the fastest call, and what the first call took beyond that, which is compilation."""

    best: float
    compilation: float


def seconds(work: Callable[[], object]) -> float:
    """Time one call, waiting for the device."""
    start = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - start


def side_by_side(*works: Callable[[], object], repeats: int = 5) -> list[Timing]:
    """Time the calls in turns, so that a noisy spell hits all of them alike."""
    first = [seconds(work) for work in works]
    turns = [[seconds(work) for work in works] for _ in range(repeats)]
    best = [min(times) for times in zip(*turns, strict=True)]
    return [Timing(fast, max(slow - fast, 0.0)) for fast, slow in zip(best, first, strict=True)]


def hardware() -> str:
    """One line that says what the figures were measured on."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.split(":")[1].strip() for line in lines if line.startswith("model name")]
    processor = names[0] if names else platform.machine()
    return f"{processor}, {os.cpu_count()} cores; device {jax.devices()[0].device_kind}; jax {jax.__version__}"
