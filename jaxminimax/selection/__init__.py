"""Find the best model of a pool from few labels, and know when to stop labelling."""

from jaxminimax.selection.answers import Answer
from jaxminimax.selection.backtest import run
from jaxminimax.selection.search import Search

__all__ = ["Answer", "Search", "run"]
