"""A model of what each job costs on an H100, from XLA's own compiler for it. It needs no GPU and no driver.

    pip install --no-deps --target WHEELS jax-cuda13-plugin==X jax-cuda13-pjrt==X \\
        nvidia-cuda-nvcc nvidia-nvvm nvidia-cuda-runtime           # X is your version of jax
    python benchmarks/h100.py WHEELS [--only WORD ...] [--everything]

The model charges 3 µs for a kernel launch and 3 TB/s for what kernels read and write. It leaves out arithmetic and
caches, so it is no measurement. A branch counts as its dearer side, and a loop whose length depends on the data as
512 passes. routes.py counts the real ones.
"""

import argparse
import functools
import itertools
import math
import os
import re
import sys
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.experimental import topologies

from jaxminimax.kernels import devices

EXPERTS, ROUNDS = 256, 16_384
SHORT_ROUNDS, OPEN_LOOP_STEPS = 300, 512
# What a kernel costs, in ms: for its launch, and for each byte.
PRICES = np.array([3e-3, 1 / 3e9])

CARD = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": 79 * 2**30,
    "memory_bandwidth": 3352 * 10**9,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "cuda_compute_capability": "{ major: 9 }",
}
BOOKKEEPING = re.compile(r"parameter|constant|bitcast|(get-)?tuple.*|after-all|add-dependency|opt-barrier|.*-done")
NAME = r"%([\w.\-]+)"


@dataclass
class Operation:
    """A line of optimised HLO. `size` is its result's, in bytes."""

    size: int
    kind: str
    inputs: list[str]
    attributes: str


class Program:
    """The computations of an optimised HLO module, each a dict of its operations."""

    def __init__(self, text: str) -> None:
        self.parts: dict[str, dict[str, Operation]] = {}
        for entry, name, body in re.findall(rf"^(ENTRY )?{NAME} \(.*?\{{$(.*?)^\}}", text, re.M | re.S):
            lines = re.findall(rf"^ +(?:ROOT )?{NAME} = (.*?) ([a-z][\w-]*)\((.*?)\)(.*)", body, re.M)
            self.parts[name] = {
                own: Operation(size_of(shape), kind, re.findall(NAME, inputs), attributes)
                for own, shape, kind, inputs, attributes in lines
            }
            if entry:
                self.entry = name

    def work(self, part: str, times: int = 1) -> np.ndarray:
        """The launches and the bytes of running a computation that many times."""
        total, operations = np.zeros(2), self.parts[part]
        for each in operations.values():
            called = [name for name in re.findall(NAME, each.attributes) if name in self.parts]
            if each.kind == "while":
                trips = re.search(r"known_trip_count\D+(\d+)", each.attributes)
                steps = times * int(trips[1]) if trips else max(times, OPEN_LOOP_STEPS)
                total += self.work(re.findall(f"body={NAME}", each.attributes)[0], steps)
            elif each.kind in ("conditional", "call"):
                total += max((self.work(branch, times) for branch in called), key=PRICES.dot)
            elif each.kind == "fusion":
                total += (times, times * fused_bytes(self.parts[called[0]], each.size))
            elif not BOOKKEEPING.fullmatch(each.kind):
                moved = each.size + sum(operations[name].size for name in each.inputs)
                # An asynchronous copy lists whole arrays, of which it moves a slice.
                total += (times, 0 if each.kind.endswith("-start") else times * moved)
        return total


def size_of(shapes: str) -> int:
    """The bytes of an HLO shape such as `(f32[4,2]{1,0}, pred[])`."""
    arrays = re.findall(r"[a-z]+(\d*)\[([\d,]*)\]", shapes)
    return sum(int(bits or 8) // 8 * math.prod(int(n) for n in lengths.split(",") if n) for bits, lengths in arrays)


def fused_bytes(fusion: dict[str, Operation], result: int) -> int:
    """What a fusion reads and writes. Of an array that it only slices or updates in place, it moves just that part."""
    updates = [fusion[each.inputs[1]].size for each in fusion.values() if each.kind == "dynamic-update-slice"]

    def read(name: str, whole: int) -> int:
        parts = {"slice": 1, "dynamic-slice": 1, "gather": 1, "dynamic-update-slice": 0}
        users = [each for each in fusion.values() if name in each.inputs]
        if any(each.kind not in parts or each.inputs[0] != name for each in users):
            return whole
        return min(whole, sum(parts[each.kind] * each.size for each in users))

    reads = [read(name, each.size) for name, each in fusion.items() if each.kind == "parameter"]
    return sum(reads) + sum(updates or [result])


def absent_card(wheels: str) -> jax.Device:
    """A device that programs can be compiled for, but not run on."""
    if wheels not in sys.path:
        # JAX looks for its linear algebra kernels as it is imported, so start again with the wheels in reach.
        path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), wheels]))
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | {"PYTHONPATH": path})
    os.environ["XLA_FLAGS"] = f"--xla_gpu_cuda_data_dir={wheels}/nvidia/cu13"
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_compilation_cache", False)
    jax.devices()  # which finds the plugin
    card = " ".join(f"{name}: {value}" for name, value in CARD.items())
    versions = "dnn_version_info { major: 9 minor: 12 } runtime_version { major: 13 }"
    target = f'gpu_device_info {{ {card} }} platform_name: "CUDA" device_description_str: "NVIDIA H100" {versions}'
    return topologies.get_topology_desc(platform="cuda", target_config=target, topology="1x1x1").devices[0]


def compiled_for(device: jax.Device, jitted: Any, *arguments: Any, **named: Any) -> jax.stages.Compiled:
    """Compile a call with arguments of these shapes for a device."""
    place = jax.sharding.SingleDeviceSharding(device)

    def there(leaf: Any) -> Any:
        is_array = isinstance(leaf, jax.Array | np.ndarray)
        return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=place) if is_array else leaf

    with devices.forced("accelerator"):
        return jitted.lower(*jax.tree.map(there, arguments), **jax.tree.map(there, named)).compile()


def noting_jit(calls: dict[Any, Any], jit: Any, function: Any = None, **options: Any) -> Any:
    """Do as `jit` does, and note each function's last call on concrete arrays, with its precision."""
    if function is None:
        return functools.partial(noting_jit, calls, jit, **options)
    jitted = jit(function, **options)

    @functools.wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        leaves = jax.tree.leaves((arguments, named))
        if leaves and not any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
            calls[jitted] = (jax.config.jax_enable_x64, arguments, named)
        return jitted(*arguments, **named)

    vars(call).update({name: getattr(jitted, name) for name in ("eval_shape", "lower", "trace")})
    return call


def compile_everything(device: jax.Device, words: list[str], widths: list[int]) -> None:
    """Compile every job of EVERYTHING and SESSIONS at each width, and fail at the end if any did not."""
    calls: dict[Any, Any] = {}
    jax.jit = functools.partial(noting_jit, calls, plain := jax.jit)
    from jobs import EVERYTHING, SESSIONS, inputs

    def compile_one(name: str, count: int) -> None:
        if name in EVERYTHING:
            compiled_for(device, plain(EVERYTHING[name]), *inputs(count, SHORT_ROUNDS))
            return
        calls.clear()
        SESSIONS[name](*inputs(count, SHORT_ROUNDS)[:2])
        assert calls, "no program was noted"
        for jitted, (x64, arguments, named) in list(calls.items()):
            with jax.enable_x64(x64):
                compiled_for(device, jitted, *arguments, **named)

    failures = 0
    for name, count in itertools.product(EVERYTHING | SESSIONS, widths):
        if any(word in name for word in words):
            try:
                compile_one(name, count)
                print(f"{name}, {count} experts: compiled", flush=True)
            except jax.errors.JaxRuntimeError as error:
                failures += 1
                print(f"{name}, {count} experts: FAILED, {str(error)[:300]}", flush=True)
    sys.exit(f"{failures} did not compile." if failures else 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("wheels", help="the folder that holds the CUDA plugin and NVIDIA's compiler")
    parser.add_argument("--only", nargs="+", default=[""], help="run the jobs whose names hold one of these words")
    parser.add_argument("--everything", action="store_true", help="only check that every built-in compiles")
    parser.add_argument("--experts", nargs="+", type=int, default=[2, 8, 41, 64], help="the widths for that check")
    options = parser.parse_args()
    device = absent_card(os.path.abspath(options.wheels))
    jax.default_backend = lambda: "gpu"  # `simulate` sizes its batches by it
    if options.everything:
        compile_everything(device, options.only, options.experts)
    from jobs import JOBS, inputs

    print(f"A model of an H100, not a measurement. {EXPERTS} experts, {ROUNDS:,} rounds; jax {jax.__version__}")
    print("| Job | Launches | Moved | Held | Modelled time |", "|---" * 5 + "|", sep="\n")
    for name, job in JOBS.items():
        if any(word in name for word in options.only):
            compiled = compiled_for(device, jax.jit(job), *inputs(EXPERTS, ROUNDS))
            program, held = Program(compiled.as_text()), compiled.memory_analysis().temp_size_in_bytes
            launches, moved = work = program.work(program.entry)
            sizes = f"{launches:,.0f} | {moved / 1e9:.1f} GB | {held / 1e6:,.0f} MB"
            print(f"| {name} | {sizes} | {PRICES @ work:.2f} ms |", flush=True)


if __name__ == "__main__":
    main()
