"""Users' files and data frames, which have a row per round, to arrays and back. Nothing here loads JAX."""

from jaxminimax.tables.ratings import Ratings, read_ratings
from jaxminimax.tables.reader import read
from jaxminimax.tables.sheet import TableError
from jaxminimax.tables.synthetic import example
from jaxminimax.tables.table import Table
from jaxminimax.tables.writer import write

__all__ = ["Ratings", "Table", "TableError", "example", "read", "read_ratings", "write"]
