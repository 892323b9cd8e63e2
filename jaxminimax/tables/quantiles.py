"""Tables with a row for each level of a quantile forecast."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxminimax.tables import cells, ids
from jaxminimax.tables.predictions import Reading
from jaxminimax.tables.sheet import Flags, Sheet, TableError, as_list, check_size, counted, listed


def find_levels(sheet: Sheet, flags: Flags) -> str | None:
    """Find a column of numbers between 0 and 1 that is named as levels are, or helps to name a long table's rounds."""
    if flags.release or not (flags.is_real or flags.loss is None):
        return None
    names = [name for name in sheet.names if re.fullmatch(ids.LEVEL_NAME, name, re.IGNORECASE)]
    if flags.loss == "pinball" and flags.long_columns:
        names += filter(None, map(sheet.find, str(as_list(flags.long_columns)[0]).split(",")[0].split("+")))
    elif flags.loss != "pinball":  # an expert may be called "q" or "level"
        names = [name for name in names if "quantile" in name.lower() and (flags.is_long or "level" in name.lower())]
    for name in names:
        values = cells.numbers(sheet.frame[name]).values
        repeats = flags.is_long or np.unique(values, return_counts=True)[1].min() > 1
        if repeats and 2 * np.count_nonzero((values > 0) & (values < 1)) > len(values):
            return name
    return None


def with_levels(sheet: Sheet, name: str | None, flags: Flags) -> Sheet:
    """Spell each level in one way. For a point forecast keep only the rows of its level, or else of the median."""
    if name is None:
        return sheet
    codes, distinct = cells.factorize(sheet.frame[name])
    levels = cells.numbers(cells.series(distinct)).values.round(6)  # float32 spoils the digits after those
    if (bad := ~((levels > 0) & (levels < 1))).any():
        raise sheet.error(bad[codes], name, "is no quantile level: give a number between 0 and 1")
    frame = sheet.frame.assign(**{name: cells.series(pa.array([f"{level:g}" for level in levels]).take(codes))})
    if flags.loss in (None, "pinball") and flags.level is None:
        return replace(sheet, frame=frame, level=name)
    wanted = round(flags.level or 0.5, 6)
    if wanted not in levels:
        shown = ", ".join(f"{level:g}" for level in np.unique(levels))
        raise TableError(f"{sheet.label} has no level {wanted:g}: pass --loss pinball, alone or with --level {shown}.")
    notes = [*sheet.notes, f"Kept only the rows whose {name!r} is {wanted:g}."]
    sheet = replace(sheet, frame=frame, notes=notes, aside=sheet.aside | {name})
    return sheet.rows(np.flatnonzero(levels[codes] == wanted))


def fold_levels(sheet: Sheet, keys: list[str], found: Reading) -> tuple[Sheet, Reading, tuple[float, ...]]:
    """Make one round of the rows that agree in `keys`, and return its (N, T, L) quantiles with their levels."""
    name, forecasts = str(sheet.level), sheet.groups(keys)
    levels, which = np.unique(cells.numbers(sheet.frame[name]).values, return_inverse=True)
    if (again := pd.Index(forecasts * len(levels) + which).duplicated()).any():
        mend = "give each forecast a date or an id, and one row for each level"
        raise sheet.error(again, name, f"comes a second time for the same {listed(keys) or 'forecast'}: {mend}")
    outcomes = pd.Series(found.outcomes).groupby(forecasts).first().to_numpy()
    if (differs := np.abs(found.outcomes - outcomes[forecasts]) > 0).any():
        raise sheet.error(differs, name, "has another outcome than an earlier level of its forecast: make them agree")

    # A level that few forecasts have would put all the other experts to sleep.
    counts = np.bincount(which, np.count_nonzero(~np.isnan(found.experts), axis=0))
    usual, notes = counts >= counts.max() / 2, list(found.notes)
    if not usual.all():
        notes.append(f"Left out levels that few forecasts have: {', '.join(f'{level:g}' for level in levels[~usual])}.")
    shape, rows = (len(found.experts), len(outcomes), int(usual.sum())), usual[which]
    check_size(f"{sheet.label}, once spread out,", float(np.prod(shape)))
    experts = np.full(shape, np.nan)
    experts[:, forecasts[rows], (np.cumsum(usual) - 1)[which[rows]]] = found.experts[:, rows]
    blank = np.isnan(experts)
    experts[blank.any(axis=2)] = np.nan
    if partial := int(np.sum(blank.any(axis=2) & ~blank.all(axis=2))):
        notes.append(f"Took {counted(partial, 'forecast')} with only some of the levels for missing.")

    sheet = replace(sheet, frame=sheet.frame.drop(columns=[name, *filter(None, [sheet.key])]), key=None)
    found = replace(found, experts=experts, outcomes=outcomes, notes=notes)
    return sheet.rows(np.unique(forecasts, return_index=True)[1]), found, tuple(levels[usual].tolist())
