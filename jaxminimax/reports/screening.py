"""Two faults of a table that would give a plausible wrong answer: a wild cell, and rows that are sorted by class."""

import math
import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxminimax.tables import Table
from jaxminimax.tables.answers import id_of
from jaxminimax.tables.ids import DATE_NAME
from jaxminimax.tables.sheet import counted

WILD = 100
RECENT_ROWS = 20
SORTED_BY_CHANCE = 1e-3
_LISTED = 10


def wild_cells(predictions: Float[np.ndarray, "rounds experts"]) -> Int[np.ndarray, "cells 2"]:
    """Find the row and expert of each wild cell. A row has at most one, and depends on no later row."""
    awake = np.count_nonzero(~np.isnan(predictions), axis=1)
    ordered, rows = np.sort(predictions, axis=1), np.arange(len(predictions))
    median = (ordered[rows, (awake - 1) // 2] + ordered[rows, awake // 2]) / 2
    distances = np.nan_to_num(np.abs(predictions - median[:, None]))
    others, farthest = np.sort(distances, axis=1)[:, -2:].T

    def recent(values: np.ndarray) -> Any:
        return pd.Series(values).rolling(RECENT_ROWS + 1, min_periods=1)

    spread = np.maximum(others, recent(others).mean())
    # A distance or two between the other experts is tiny too often by chance.
    judged = (spread > 0) & (recent(np.maximum(awake - 2, 0)).sum() >= 3)
    # Beside near copies of one model, another is always that far off, but by no more than the series moves.
    usual = np.minimum(recent(farthest).median(), recent(np.abs(np.diff(median, prepend=median[:1]))).mean())
    wild = np.flatnonzero(judged & (farthest > WILD * spread) & (farthest > 10 * usual))
    return np.stack([wild, distances[wild].argmax(axis=1)], axis=1)


def without_wild_cells(table: Table) -> Table:
    """Make a gap of each wild cell among real predictions, with a note."""
    gaps = np.zeros(table.experts.shape[:2], bool) if table.gaps is None else table.gaps.copy()
    if len(table.names) < 3 or not len(cells := wild_cells(np.where(gaps, np.nan, table.experts).T)):
        return table
    notes = [
        f"Took {table.experts[k, row]:.12g} in column {table.names[k]!r} of {table.ids.name} {id_of(table, row)} "
        f"for a gap: it is over {WILD} times as far from the row's median as the other experts are."
        for row, k in cells[:_LISTED]
    ]
    more = f"So too for {counted(len(cells) - _LISTED, 'more cell')}. " if len(cells) > _LISTED else ""
    rows, experts = cells[:, 0], table.experts.copy()
    gaps[cells[:, 1], rows] = True
    experts[:, rows] = np.where(gaps[:, rows], np.nan, experts[:, rows])  # --missing mean had used the wild cell
    notes.append(f"{more}To keep such cells, pass --keep-wild.")
    return replace(table, experts=experts, gaps=gaps, notes=(*table.notes, *notes))


def is_sorted_by_class(table: Table) -> bool:
    """Whether a table without dates has each class in one run, which a random order would hardly ever give."""
    known = table.outcomes[~np.isnan(table.outcomes)]
    counts = np.unique(known, return_counts=True)[1]
    dated = any(re.fullmatch(DATE_NAME, str(name), re.IGNORECASE) for name in (table.ids.name, *table.details))
    if dated or not table.class_names or np.count_nonzero(np.diff(known)) != len(counts) - 1:
        return False
    orders = math.lgamma(len(counts) + 1) + sum(math.lgamma(count + 1) for count in counts)
    return orders - math.lgamma(len(known) + 1) < math.log(SORTED_BY_CHANCE)


def sorted_note(shuffled: bool, seed: int) -> str:
    """Say that the rows are sorted by class, and what was done about it."""
    said = "The rows are sorted by class, so each outcome gives the next one away. They are played"
    if shuffled:
        return f"{said} in a random order, with seed {seed}. To play them as they stand, pass --keep-order."
    return f"{said} as they stand, so the scores may flatter: shuffle the table if its order means nothing."
