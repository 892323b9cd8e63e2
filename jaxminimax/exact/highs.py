"""Calls to HiGHS that return a proven optimum or raise."""

import time
from typing import Any, NamedTuple

import numpy as np

_TOLERANCES = {"primal_feasibility_tolerance": 1e-9, "dual_feasibility_tolerance": 1e-9}
# Branch and bound stops at an absolute gap of 1e-6, which SciPy cannot set. Scaling the objective shrinks it.
_OBJECTIVE_SCALE = 1024


class Program(NamedTuple):
    """Minimise `objective`·x where `rows`·x ≤ `limits`, `equations`·x = `targets`, and x is within `bounds`."""

    objective: np.ndarray
    bounds: np.ndarray
    rows: Any
    limits: np.ndarray
    equations: Any = None
    targets: np.ndarray | None = None


def _clock(deadline: float) -> dict[str, float]:
    # The interior-point method would take a limit that is already spent for no limit.
    if (seconds := deadline - time.monotonic()) <= 0:
        raise RuntimeError("time_limit ran out before HiGHS could start: raise it, or solve fewer rounds.")
    return {"time_limit": seconds}


def _optimal(result: Any) -> Any:
    if result.status != 0 or result.x is None or not np.isfinite(result.x).all():
        mend = " Raise time_limit, or solve fewer rounds." if result.status == 1 else ""
        raise RuntimeError(f"HiGHS stopped without an optimum: {result.message}{mend}")
    return result


def solve_linear(program: Program, deadline: float) -> tuple[np.ndarray, np.ndarray]:
    """An optimal vertex, and the multiplier of each inequality. `deadline` is on `time.monotonic()`."""
    from scipy.optimize import linprog

    objective, bounds, *constraints = program
    options = _TOLERANCES | _clock(deadline)
    result = _optimal(linprog(objective, *constraints, bounds=bounds, method="highs-ipm", options=options))
    return result.x, np.maximum(-result.ineqlin.marginals, 0)


def solve_integer(program: Program, integral: np.ndarray, deadline: float) -> tuple[np.ndarray, float]:
    """An optimum whose `integral` variables are whole, and the lower bound that the search proved."""
    from scipy.optimize import milp

    result = milp(
        _OBJECTIVE_SCALE * program.objective,
        integrality=integral,
        bounds=tuple(program.bounds.T),
        constraints=[(program.rows, -np.inf, program.limits), (program.equations, program.targets, program.targets)],
        options={"mip_rel_gap": 0} | _clock(deadline),
    )
    return _optimal(result).x, result.mip_dual_bound / _OBJECTIVE_SCALE
