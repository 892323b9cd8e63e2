"""Find the best model of a pool from few labels, and know when to stop labelling."""

from jaxminimax.selection.search import Answer, Search, run

__all__ = ["Answer", "Search", "run"]
