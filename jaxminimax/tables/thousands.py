"""Separators of thousands, which only real numbers have. Alone, "1,234" may be either of two numbers."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from jaxminimax.tables import cells
from jaxminimax.tables.columns import end_to_end, side_by_side
from jaxminimax.tables.sheet import Sheet

SPACES = " \u00a0\u202f\u2009'’"
LEAD = r"^[-+−]?[1-9]\d{0,2}"
MARKED = rf"^\s*[-+−]?\d*(,|[{SPACES}]\d|\.\d+[.,])[\d.,{SPACES}]*$"


def _grouped(marks: str, point: str) -> str:
    return rf"{LEAD}([{marks}]\d{{3}})+([{point}]\d+)?$"


def _has_marks(column: pd.Series) -> bool:
    strings = cells.as_strings(column)
    unusual = pc.not_equal(pc.ascii_trim(strings, "0123456789-"), ".")  # much quicker than the pattern
    return bool(pc.any(pc.match_substring_regex(strings.filter(unusual), MARKED)).as_py())


def without_separators(sheet: Sheet, names: Sequence[str]) -> Sheet:
    """The sheet with plain numbers in these columns. Other cells of theirs must show which mark is the point."""
    names = [str(name) for name, dtype in sheet.frame[list(names)].dtypes.items() if dtype.kind not in "biufM"]
    # Where no cell has a comma or a second mark, 1.234 is what programs write.
    if not any(cells.each(_has_marks, [sheet.frame[name] for name in names], len(sheet.frame))):
        return sheet
    text = cells.text(end_to_end(sheet.frame[names]))

    def matches(pattern: str) -> np.ndarray:
        return np.asarray(pc.match_substring_regex(text, pattern))

    open_ = {mark: matches(rf"{LEAD}[{mark}]\d{{3}}$") for mark in ",."}
    points = {
        point
        for point, mark in (".,", ",.")
        if (
            (matches(rf"^[-+−]?[\d{SPACES}]*[{point}]\d+$") & ~open_[point])
            | (matches(_grouped(mark, point)) & ~open_[mark])
        ).any()
    }
    if len(points) != 1 and open_[","].any():
        k, row = divmod(int(open_[","].argmax()), len(sheet.frame))
        mend = "save the numbers with a decimal point, and without separators of thousands"
        raise sheet.error(row, names[k], f"may have a decimal comma or a comma between thousands: {mend}")

    marks = SPACES + ("".join({",", "."} - points) if len(points) == 1 else "")
    grouped = matches(_grouped(marks, "".join(points) or ".,"))
    if not grouped.any():
        return sheet
    plain = cells.joined(pc.if_else(grouped, pc.replace_substring_regex(text, f"[{marks}]", ""), text))
    rows = len(sheet.frame)
    changed = side_by_side([plain.slice(k * rows, rows) for k in range(len(names))], names)
    return replace(sheet, frame=pd.concat([sheet.frame.drop(columns=names), changed], axis=1)[sheet.names])
