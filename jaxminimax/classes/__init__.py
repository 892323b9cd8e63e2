"""Classes of experts too large to list, and `Oracle`, the base of your own. Each is accepted wherever `experts` is."""

from jaxminimax.classes.cuts import Intervals, Stumps, Thresholds
from jaxminimax.classes.linear import Linear
from jaxminimax.classes.oracle import Oracle
from jaxminimax.classes.switching import Switching
from jaxminimax.classes.trace_norm import TraceNorm

__all__ = ["Intervals", "Linear", "Oracle", "Stumps", "Switching", "Thresholds", "TraceNorm"]
