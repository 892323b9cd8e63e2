"""Users' files and data frames, which have a row per round, to arrays and back. Nothing here loads JAX."""

from .ratings import Ratings, read_ratings
from .reader import read
from .sheet import TableError
from .synthetic import example
from .table import Table
from .writer import write

__all__ = ["Ratings", "Table", "TableError", "example", "read", "read_ratings", "write"]
