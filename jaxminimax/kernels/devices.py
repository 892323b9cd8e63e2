"""The one place where code asks which device it is compiled for."""

import contextlib
from collections.abc import Callable
from typing import Literal, TypeVar

import jax
from jax import lax

from jaxminimax.kernels.tracing import varying

Output = TypeVar("Output")
Path = Literal["cpu", "accelerator"]

_path = jax.make_user_context(None)


def forced(path: Path | None) -> contextlib.AbstractContextManager[None]:
    """Within this context, take one device's path whatever the device. It is part of the key of `jit`'s cache."""
    return _path(path)


def chosen() -> Path:
    """Return the path that is forced, or else the default device's."""
    return _path.value or ("cpu" if jax.default_backend() == "cpu" else "accelerator")


def by_platform(*, cpu: Callable[[], Output], accelerator: Callable[[], Output]) -> Output:
    """Run one of two ways to the same result. Both are traced unless one is `forced`, and only one is compiled."""
    if _path.value is not None:
        return cpu() if _path.value == "cpu" else accelerator()

    def settled(path: Path, way: Callable[[], Output]) -> Output:
        # Or each choice inside a choice would double the tracing.
        with forced(path):
            return varying(way())

    return lax.platform_dependent(cpu=lambda: settled("cpu", cpu), default=lambda: settled("accelerator", accelerator))
