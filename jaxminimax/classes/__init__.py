"""Classes of experts too large to list, and `Oracle`, the base of your own. Each is accepted wherever `experts` is."""

from jaxminimax.classes.cuts import Intervals, Stumps, Thresholds
from jaxminimax.classes.norm_balls import Linear, TraceNorm
from jaxminimax.classes.oracle import Oracle
from jaxminimax.classes.switching import Switching

__all__ = ["Intervals", "Linear", "Oracle", "Stumps", "Switching", "Thresholds", "TraceNorm"]
