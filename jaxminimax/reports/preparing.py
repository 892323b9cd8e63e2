"""Get a table ready to play: put its rows in order, and drop its wild cells. It loads no JAX."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from jaxminimax.reports.mode import Mode
from jaxminimax.tables import Table, TableError, cells
from jaxminimax.tables.answers import id_of
from jaxminimax.tables.panels import Panel
from jaxminimax.tables.sheet import counted
from jaxminimax.tables.stamps import Terms

WILD = 100
RECENT_ROWS = 20
SORTED_BY_CHANCE = 1e-3
_LISTED = 10
_PER_ROW = ("dates", "issued", "series")


class Prepared(NamedTuple):
    """A table in the order of play, the file's row for each of its rows, and its dates if they are used."""

    table: Table
    mode: Mode
    order: Int[np.ndarray, " rounds"]
    panel: Panel | None


def prepare(table: Table, terms: Terms, mode: Mode, *, keep_order: bool, keep_wild: bool) -> Prepared:
    """Choose the order and the adviser, and refuse flags that do not suit the table."""
    keep_order, order, notes = keep_order or terms.buys or mode.switches is not None, np.arange(len(table.ids)), []
    try:
        panel = table.panel
    except TableError:
        if not (keep_order or mode.delay):
            raise
        panel = None
    else:
        if panel is None and is_sorted_by_class(table):
            mode = replace(mode, shuffled=mode.can_buy and not keep_order and not np.isnan(table.outcomes).any())
            order = np.random.RandomState(terms.seed).permutation(order) if mode.shuffled else order
            notes.append(_sorted_note(mode.shuffled, terms.seed))
    repeats = panel is not None and len(np.unique(panel.dates)) < len(order)
    if keep_order or (mode.delay and panel is not None and (repeats or panel.issued is not None)):
        if not keep_order:
            notes.append("--delay counts the rows as they stand. To go by the table's dates, pass --lag in its place.")
        panel, repeats = None, False
    if mode.lag is not None and (panel is None or mode.delay):
        raise ValueError(
            "--lag goes by dates: name their column with --date COLUMN, and leave out --delay, --keep-order, "
            "--switches, --cost, --budget and any plan or labels file. To count rows instead, pass --delay alone."
        )
    if panel is not None:
        order = _date_order(table, panel)
        panel = panel._replace(
            **{name: getattr(panel, name)[order] for name in _PER_ROW if getattr(panel, name) is not None}
        )
        notes += panel.notes
    if (np.diff(order) != 1).any():
        gaps = None if table.gaps is None else table.gaps[:, order]
        ids, details = table.ids.iloc[order].reset_index(drop=True), table.details.iloc[order].reset_index(drop=True)
        table = replace(
            table, experts=table.experts[:, order], outcomes=table.outcomes[order], gaps=gaps, ids=ids, details=details
        )
    table, mode = replace(table, notes=(*table.notes, *notes)), mode.for_table(table, terms, repeats)
    if not table.class_names and not keep_wild:
        table = without_wild_cells(table, None if panel is None else panel.series)
    counts_rows = mode.delay and mode.advice == "skill"  # so it takes each row for a date
    return Prepared(table, mode, order, None if counts_rows else panel)


def _date_order(table: Table, panel: Panel) -> Int[np.ndarray, " rounds"]:
    """Sort by issue day and date, and then by the predictions, so that neither the file's order nor a name matters."""
    flat = np.moveaxis(table.experts, 1, 0).reshape(len(table.ids), -1)
    summary = np.einsum("tc,c->t", np.nan_to_num(flat), np.sqrt(np.arange(flat.shape[1]) + np.pi))
    names = [] if panel.series is None else [np.argsort(np.argsort(panel.series_names))[panel.series]]
    return np.lexsort([*names, summary, panel.dates, panel.dates if panel.issued is None else panel.issued])


def wild_cells(
    predictions: Float[np.ndarray, "rounds experts *levels"], series: np.ndarray | None = None
) -> Int[np.ndarray, "cells 2"]:
    """Find the row and expert of each wild cell. A row has at most one, and depends only on its series so far."""
    predictions = predictions.reshape(*predictions.shape[:2], -1)
    awake = np.count_nonzero(~np.isnan(predictions[..., 0]), axis=1)
    ordered, rows = np.sort(predictions, axis=1), np.arange(len(predictions))
    median = (ordered[rows, (awake - 1) // 2] + ordered[rows, awake // 2]) / 2
    distances = np.nan_to_num(np.abs(predictions - median[:, None])).max(axis=2)
    others, farthest = np.sort(distances, axis=1)[:, -2:].T
    series, wild = np.zeros(len(rows), int) if series is None else series, np.zeros(len(rows), bool)
    members: Any = pd.Series(rows).groupby(series).indices
    for own in map(members.get, np.unique(series[farthest > WILD * others])):
        wild[own] = _are_wild(farthest[own], others[own], awake[own], median[own].mean(axis=1))
    return np.stack([rows[wild], distances[wild].argmax(axis=1)], axis=1)


def _are_wild(farthest: np.ndarray, others: np.ndarray, awake: np.ndarray, median: np.ndarray) -> np.ndarray:
    def recent(values: np.ndarray) -> Any:
        return pd.Series(values).rolling(RECENT_ROWS + 1, min_periods=1)

    spread = np.maximum(others, recent(others).mean())
    # A distance or two between the other experts is tiny too often by chance.
    judged = (spread > 0) & (recent(np.maximum(awake - 2, 0)).sum() >= 3)
    # Beside near copies of one model, another is always that far off, but by no more than the series moves.
    usual = np.minimum(recent(farthest).median(), recent(np.abs(np.diff(median, prepend=median[:1]))).mean())
    return judged & (farthest > WILD * spread) & (farthest > 10 * usual)


def without_wild_cells(table: Table, series: np.ndarray | None) -> Table:
    """Make a gap of each wild cell among real predictions, with a note."""
    gaps = np.zeros(table.experts.shape[:2], bool) if table.gaps is None else table.gaps.copy()
    experts = table.experts.copy()
    experts[gaps] = np.nan  # as --missing mean has spread any wild cell over its row's gaps
    if len(table.names) < 3 or not len(found := wild_cells(experts.swapaxes(0, 1), series)):
        return table
    notes = [
        f"Took {max(np.ravel(experts[k, row]), key=abs):.12g} in column {table.names[k]!r} of {row_name(table, row)} "
        f"for a gap: it is over {WILD} times as far from the row's median as the other experts are."
        for row, k in found[:_LISTED]
    ]
    more = f"So too for {counted(len(found) - _LISTED, 'more cell')}. " if len(found) > _LISTED else ""
    gaps[*found.T[::-1]], experts[*found.T[::-1]] = True, np.nan
    mended = table.experts.copy()
    mended[:, found[:, 0]] = experts[:, found[:, 0]]
    notes.append(f"{more}To keep such cells, pass --keep-wild.")
    return replace(table, experts=mended, gaps=gaps, notes=(*table.notes, *notes))


def row_name(table: Table, row: int) -> str:
    """Name a row by its key columns, and by its id if that adds to them."""
    keys = [f"{name} {cells.text(table.details[name].iloc[row : row + 1])[0]}" for name in table.keys]
    adds_nothing = table.ids.name == "row" or set(str(table.ids.name).split("+")) <= set(table.keys)
    if keys and adds_nothing and not table.details.duplicated(list(table.keys)).any():
        return ", ".join(keys)
    return f"{table.ids.name} {id_of(table, row)}" + (f" ({', '.join(keys)})" if keys else "")


def is_sorted_by_class(table: Table) -> bool:
    """Whether each class is in one run, which a random order would hardly ever give."""
    known = table.outcomes[~np.isnan(table.outcomes)]
    counts = np.unique(known, return_counts=True)[1]
    if not table.class_names or np.count_nonzero(np.diff(known)) != len(counts) - 1:
        return False
    orders = math.lgamma(len(counts) + 1) + sum(math.lgamma(count + 1) for count in counts)
    return orders - math.lgamma(len(known) + 1) < math.log(SORTED_BY_CHANCE)


def _sorted_note(shuffled: bool, seed: int) -> str:
    """Say that the rows are sorted by class, and what was done about it."""
    said = "The rows are sorted by class, so each outcome gives the next one away. They are played"
    if shuffled:
        return f"{said} in a random order, with seed {seed}. To play them as they stand, pass --keep-order."
    return f"{said} as they stand, so the scores may flatter: shuffle the table if its order means nothing."
