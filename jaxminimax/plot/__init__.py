"""Pictures of results. Each function draws on `ax`, or on a new figure, and returns the axes."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError("Plots need Matplotlib, which is in the plot extra: pip install '.[plot]' in a clone.") from error

from jaxminimax.plot.lessons import lesson
from jaxminimax.plot.rounds import game, profile
from jaxminimax.plot.selection import selection
from jaxminimax.plot.sweeps import labels, study
from jaxminimax.plot.weights import weights

__all__ = ["game", "labels", "lesson", "profile", "selection", "study", "weights"]
