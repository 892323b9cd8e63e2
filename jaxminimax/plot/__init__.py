"""Pictures of results. Each function draws on `ax`, or on a new figure, and returns the axes."""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError("Plots need Matplotlib, which is in the plot extra: pip install '.[plot]' in a clone.") from error

from jaxminimax.plot.models import lesson, selection
from jaxminimax.plot.rounds import game, profile, weights
from jaxminimax.plot.sweeps import labels, study

__all__ = ["game", "labels", "lesson", "profile", "selection", "study", "weights"]
