"""Compiler options for small programs, on which a CPU spends far longer handing out kernels than running them."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.sharding import SingleDeviceSharding
from jax.stages import Compiled, Lowered
from jaxlib import xla_client

# XLA marks small loops in this way itself. A marked call can hold no library kernel, which the options rule out.
_MARK = {"xla_cpu_small_call": "true", "inlineable": "false"}
_OPTIONS: dict[str, Any] = {
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_use_fusion_emitters": False,
    # Sums this short lose nothing by being taken in order, and as padded trees they do not vectorise.
    "xla_disable_hlo_passes": "tree_reduction_rewriter",
    "xla_llvm_disable_expensive_passes": True,
}
_UNFIT = ("stablehlo.sort", "stablehlo.custom_call", "stablehlo.dot_general")


def as_one_kernel(function: Callable[..., Any], *like: Any) -> Callable[..., Any]:
    """Compile a function for arguments `like` these. On a CPU it is one kernel if it can be, in the caller's thread."""
    if jax.default_backend() != "cpu":
        return jax.jit(function)
    return compile_with(*lower_as_one_kernel(function, *like, in_shardings=_synchronous_cpu()))


def lower_as_one_kernel(function: Callable[..., Any], *like: Any, **placing: Any) -> tuple[Lowered, dict[str, Any]]:
    """Lower a function for a CPU, as a single kernel if XLA can make it one. Return also the options that it needs."""
    plain = jax.jit(function)

    @functools.wraps(function)
    def marked(*arguments: Any) -> Any:
        return set_xla_metadata(plain(*arguments), **_MARK)

    lowered = jax.jit(marked, **placing).lower(*like)
    if any(operation in lowered.as_text() for operation in _UNFIT):
        return jax.jit(function, **placing).lower(*like), {}
    return lowered, _OPTIONS


@functools.cache
def _synchronous_cpu() -> SingleDeviceSharding:
    """Open a second CPU client. JAX's own hands each call to another thread, which takes longer than a small one."""
    client: Any = xla_client.make_cpu_client(asynchronous=False, num_devices=1)
    return SingleDeviceSharding(client.devices()[0])


def compile_with(lowered: Lowered, options: dict[str, Any]) -> Compiled:
    """Compile a program with those of the options that this XLA knows. They are experimental, and come and go."""
    try:
        return lowered.compile(options)
    except jax.errors.JaxRuntimeError:
        return lowered.compile({name: value for name, value in options.items() if is_known(name, value)})


@functools.cache
def is_known(option: str, value: Any) -> bool:
    """Return whether XLA compiles an empty program with this option."""
    try:
        jax.jit(lambda: ()).lower().compile({option: value})
    except jax.errors.JaxRuntimeError:
        return False
    return True
