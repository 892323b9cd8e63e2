"""Tables whose predictions and outcomes are real numbers."""

import numpy as np

from jaxminimax.tables import cells, predictions
from jaxminimax.tables.flags import Flags
from jaxminimax.tables.outcomes import Labels, merge
from jaxminimax.tables.reading import Reading
from jaxminimax.tables.sheet import Sheet
from jaxminimax.tables.thousands import without_separators

LARGEST = 1e18  # the square of a difference then fits float32


def read(sheet: Sheet, names: list[str], columns: list[Labels], flags: Flags) -> Reading:
    """Any column of numbers is an expert, unless it counts the rows."""
    sheet = without_separators(sheet, [*names, *(labels.name for labels in columns if labels.rounds is None)])

    def values(labels: Labels) -> np.ndarray:
        own = sheet if labels.rounds is None else without_separators(labels.sheet, [labels.name])
        return _outcomes(own, labels.name, flags)

    outcomes = merge(columns, values, len(sheet.frame))
    matrix, names, left_out = predictions.collect(sheet, names, {}, flags)
    k = int(np.fmax.reduce(np.abs(matrix), axis=1, initial=0).argmax())
    _check_size(sheet, names[k], matrix[k], "--missing-value")
    notes = ["Read the numbers as percentages."] if flags.percent else []
    return Reading(matrix, outcomes, {name: [name] for name in names}, flags.loss, left_out=left_out, notes=notes)


def _outcomes(sheet: Sheet, name: str, flags: Flags) -> np.ndarray:
    parsed = cells.numbers(sheet.frame[name], flags.outcome_sentinels)
    if parsed.unreadable is not None:
        mend = "mend it, or pass --missing-outcome if it marks an unknown outcome"
        raise sheet.error(parsed.unreadable, name, f"is not a number, which --loss {flags.loss} needs: {mend}")
    _check_size(sheet, name, parsed.values, "--missing-outcome")
    return predictions.shares(sheet, name, parsed, flags.percent)


def _check_size(sheet: Sheet, name: str, values: np.ndarray, flag: str) -> None:
    if (huge := np.abs(values) > LARGEST).any():
        mend = f"use a larger unit, or pass {flag} if it marks a gap"
        raise sheet.error(huge, name, f"is beyond the limit of ±{LARGEST:g}: {mend}")
