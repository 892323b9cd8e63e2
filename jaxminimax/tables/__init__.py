"""Users' files and data frames, which have a row per round, to arrays and back. Nothing here loads JAX."""

from collections.abc import Sequence

from jaxminimax.tables import answers, stamps
from jaxminimax.tables.examples import example
from jaxminimax.tables.reader import read_plain, read_ratings
from jaxminimax.tables.sheet import Names, TableError, Values
from jaxminimax.tables.sources import Source
from jaxminimax.tables.table import Ratings, Table
from jaxminimax.tables.writer import write

__all__ = ["Ratings", "Table", "TableError", "example", "read", "read_ratings", "write"]


def read(
    source: Source,
    *,
    outcome: str | None = None,
    outcomes: Source | None = None,
    unlabelled: bool = False,
    positive: str | float | None = None,
    percent: bool = False,
    experts: Names = None,
    ignore: Names = None,
    missing: str | None = None,
    missing_value: Values = None,
    transpose: bool = False,
    long: bool = False,
    long_columns: str | Sequence[str] | None = None,
    loss: str | None = None,
    level: float | None = None,
    id: str | Sequence[str] | None = None,
    missing_outcome: Values = None,
    live: bool = False,
    date: str | None = None,
    issued: str | None = None,
    series: Names = None,
) -> Table:
    """Read a table with a row per round and a column per expert.

    Each keyword is the command line's flag of the same name, which is how errors spell it.

    Args:
        source: a path, "-" for standard input, a data frame, an array, or a forecast hub's folder. A list holds a
            file per expert, or a cross-validation frame of Nixtla and its frame of future rows.
        outcome: the outcome column, unless it is named outcome, label, gold, obs, y, target or truth.
        outcomes: a second source, or a list of paths, with outcomes for some or all rounds, joined on the ids.
            A plan or a labels file is known by its stamps, which also give `positive` if that is left out.
        unlabelled: accept a table that has no outcome column.
        positive: the class that counts as 1. Every other class is 0.
        percent: bare numbers run from 0 to 100.
        experts: names or wildcards of the only columns that are experts.
        ignore: names or wildcards of columns that are not.
        missing: a missing prediction is "half", the round's "mean", or an "error". By default it is 1/2 in the
            binary game, and stays a gap in any other.
        missing_value: numbers or words that mark a missing cell, beside blank, NA and NaN.
        transpose: the source has a row per expert.
        long: the source has a row per round, expert and prediction.
        long_columns: those three columns, in that order, if their names do not tell. It implies `long`. Join
            several with "+" where together they name the round or the expert.
        loss: "zero-one", "brier" or "log" for classes, which need none; "absolute", "square" or "pinball" for
            real outcomes.
        level: the quantile of the pinball loss. Without it, the table needs a column of levels.
        id: the column of ids, and then that of `outcomes` if it has another name.
        missing_outcome: what marks a missing outcome. Given it, `missing_value` is for predictions alone.
        live: the table will grow, so a column that is still empty is an expert who has yet to predict.
        date: the column of the dates that the rows are about, if it is not found unasked.
        issued: the column of the days on which they were issued, likewise.
        series: the columns that name each row's series, likewise.

    Returns:
        A `Table`, whose `experts` has a row per expert.

    Raises:
        TableError: the table is malformed or can be read in two ways.

    Example:
        >>> import pandas as pd
        >>> frame = pd.DataFrame({"a": ["cat", "owl"], "b": ["dog", None], "label": ["cat", "dog"]})
        >>> table = jm.tables.read(frame)
        >>> table.class_names, table.experts.tolist(), table.outcomes.tolist()
        (('cat', 'dog', 'owl'), [[0, 2], [1, -1]], [0.0, 1.0])
    """
    keywords = dict(locals())
    del keywords["source"]
    files, keywords["outcomes"] = stamps.sort_out(outcomes, source)
    return answers.read(source, files, keywords, strict=False).table if files else read_plain(source, **keywords)
