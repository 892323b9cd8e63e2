"""Monte Carlo studies: many games on a grid of settings, on any devices, saved as they finish."""

from jaxminimax.simulation.summaries import RegretCurve, Windows
from jaxminimax.studies.config import read
from jaxminimax.studies.generated import Generated
from jaxminimax.studies.results import Results, load
from jaxminimax.studies.study import Study

__all__ = ["Generated", "RegretCurve", "Results", "Study", "Windows", "load", "read"]
