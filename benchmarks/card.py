"""Time the main jobs on a GPU and run the numerical tests there, within eight minutes.

    python benchmarks/card.py [--minutes 8] [--small]

The default forecasts come first, and each row is printed as soon as it is known.
It runs from a checkout that is not installed, and reads no tables. It needs jax with its CUDA plugin, jaxtyping,
lazy-loader, optax, scipy, pandas, chex and pytest. With pytest-xdist the tests compile side by side.
"""

import argparse
import importlib.util
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# Compiling for a GPU is slow, so these are only the tests of what an accelerator does differently.
TESTS = ["tests/forecasters/test_routes.py", "tests/kernels/test_recurrences.py", "tests/kernels/test_sweeps.py"]
# Several processes share the card, so none may take most of its memory at the start.
VARIABLES = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONUNBUFFERED": "1", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
VARIABLES.setdefault("XLA_FLAGS", "")


def verdict(arguments: list[str], seconds: float) -> str:
    """Run Python with these arguments, and stop it and its workers once the time is up."""
    start = time.monotonic()
    process = subprocess.Popen([sys.executable, *arguments], cwd=ROOT, env=VARIABLES, start_new_session=True)
    try:
        outcome = "FAILED" if process.wait(seconds) else "passed"
    except subprocess.TimeoutExpired:
        outcome = "RAN OUT OF TIME"
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
    return f"{outcome} after {time.monotonic() - start:.0f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=8, help="the time limit")
    parser.add_argument("--small", action="store_true", help="try the script out on a tiny table, on any device")
    options = parser.parse_args()
    end = time.monotonic() + 60 * options.minutes - 5
    has_card = "import jax, sys; sys.exit(jax.default_backend() == 'cpu')"
    if not options.small and subprocess.run([sys.executable, "-c", has_card], env=VARIABLES).returncode:
        raise SystemExit('JAX finds no accelerator: pip install "jax[cuda13]", or pass --small.')
    workers = ["-n", str(min(os.cpu_count() or 1, 12))] if importlib.util.find_spec("xdist") else []
    tests = [*TESTS[:2], "-m", "not long"] if options.small else [*workers, *TESTS]
    steps = {
        "benchmarks": ["benchmarks/device.py", *["--small"] * options.small],
        "tests": ["-m", "pytest", "-q", "-p", "no:cacheprovider", *tests],
    }
    verdicts = {step: verdict(arguments, end - time.monotonic()) for step, arguments in steps.items()}
    print(*(f"{step}: {outcome}" for step, outcome in verdicts.items()), sep="\n")
    sys.exit(not all(outcome.startswith("passed") for outcome in verdicts.values()))


if __name__ == "__main__":
    main()
