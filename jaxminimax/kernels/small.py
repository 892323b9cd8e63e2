"""Compiler options for small programs, on which a CPU spends far longer handing out kernels than running them."""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.stages import Compiled, Lowered

# XLA marks small loops in this way itself. A marked call can hold no library kernel, which the options rule out.
_MARK = {"xla_cpu_small_call": "true", "inlineable": "false"}
_OPTIONS: dict[str, Any] = {
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_use_fusion_emitters": False,
    # Sums this short lose nothing by being taken in order, and as padded trees they do not vectorise.
    "xla_disable_hlo_passes": "tree_reduction_rewriter",
}
_UNFIT = ("stablehlo.sort", "stablehlo.custom_call", "stablehlo.dot_general")


def as_one_kernel(function: Callable[..., Any], *like: Any) -> Callable[..., Any]:
    """The function under `jit` for arguments `like` these: as a single kernel on a CPU, if XLA can make it one."""
    plain = jax.jit(function)
    if jax.default_backend() != "cpu":
        return plain
    marked = jax.jit(lambda *arguments: set_xla_metadata(plain(*arguments), **_MARK)).lower(*like)
    text = marked.as_text()
    return plain if any(operation in text for operation in _UNFIT) else compile_with(marked, _OPTIONS)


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
