"""Find the columns of dates, issue days and series, read them, and join outcomes on them."""

import contextlib
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import combinations, compress
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Int, Shaped

from jaxminimax.tables import cells, ids
from jaxminimax.tables.sheet import OUTCOME_NAMES, Flags, Sheet, TableError, counted, listed

ISSUED_NAME = r"cutoff|(reference|origin|forecast|issued?|init)[ _.-]?(date|day|time|at|on)|issued"
TARGET_NAME = r"(target([ _.-]?end)?|valid)[ _.-]?(date|time)|ds"
SURE_NAME = rf"{TARGET_NAME}|(.*[ _.-])?(date|datetime|timestamp)"  # whose numbers, too, are dates
MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
DAY_AND_MONTH = r"^(?P<first>\d\d?)[./-](?P<second>\d\d?)[./-]"
DATE = (
    rf"(?i)^(?:\d{{4}}([./-]\d\d?){{2}}|\d{{4}}-(?:0?[1-9]|1[0-2]|w\d\d?|{MONTH})|\d{{4}}[ -]?q[1-4]"
    rf"|(?:\d\d?[./-]){{2}}(?:\d\d){{1,2}}|(?:[a-z]+,? )?(?:\d\d?\.?[ -]{MONTH}|{MONTH} \d\d?),?[ -](?:\d\d){{1,2}}"
    rf"|{MONTH}[ -]\d{{4}})(?:,?[ t]\d\d?:\d\d[\d:.+-]* ?(?:[ap]m|z|utc|gmt|[+-][\d:]+)?)?$"
)
DAY = r"(?:19|20)\d\d-?(?:0[1-9]|1[0-2])-?[0-3]\d(?:[ T]\d\d:\d\d(?::\d\d)?)?"
DATED_IDS = (rf"^(?P<date>{DAY})[^\pL\d]+(?P<series>.+)$", rf"^(?P<series>.+?)[^\pL\d]+(?P<date>{DAY})$")
ROW_BY_ROW = "or pass --keep-order to play the rows as they stand"


class Panel(NamedTuple):
    """The date that each row of a table is about, the day on which it was issued, and its series."""

    dates: Shaped[np.ndarray, " rounds"]  # datetime64, or floats where the dates are plain numbers
    issued: Shaped[np.ndarray, " rounds"] | None
    series: Int[np.ndarray, " rounds"] | None
    series_names: tuple[str, ...]
    date_column: str
    issued_column: str | None
    series_columns: tuple[str, ...]
    notes: tuple[str, ...]


class Roles(NamedTuple):
    """The columns that identify a row. Their cells are read as dates only when a `Panel` is asked for."""

    keys: tuple[str, ...] = ()  # all of them, in the table's order
    date: tuple[str, ...] = ()  # one column, or such as the year and the month
    issued: str | None = None
    series: tuple[str, ...] = ()
    pattern: str | None = None  # which takes the date and the series out of an id
    doubt: str | None = None  # why the dates cannot be used unasked


def _named(names: Sequence[str], pattern: str) -> list[str]:
    return list(filter(re.compile(pattern, re.IGNORECASE).fullmatch, names))


def _count(sheet: Sheet, names: Collection[str]) -> int:
    return int(sheet.groups(names).max()) + 1


def _start(sheet: Sheet, name: str) -> cells.Text:
    start = cells.text(sheet.frame[name].iloc[: cells.PROBE])
    return start.filter(pc.not_equal(start, ""))


def _holds_dates(sheet: Sheet, name: str) -> bool:
    return (pc.mean(pc.match_substring_regex(_start(sheet, name), DATE)).as_py() or 0) > 1 / 2


def _is_whole(sheet: Sheet, name: str) -> bool:
    parsed = cells.numbers(sheet.frame[name])
    return parsed.unreadable is None and parsed.truth is None and not parsed.has_fractions


def find_roles(sheet: Sheet, flags: Flags, experts: Collection[str]) -> Roles:
    """Find the key columns by the flags, their names and their cells. None of `experts` is one."""
    outcomes = [sheet.find(flags.outcome)] if flags.outcome else _named(sheet.names, "|".join(OUTCOME_NAMES))
    names = [name for name in sheet.names if name not in experts and (name in sheet.keys or name not in outcomes)]
    told = sorted(sheet.select(flags.series, "--series"), key=sheet.names.index)
    date, issued, doubt = _find_dates(sheet, [name for name in names if name not in told], flags)
    pattern = None
    for name in [] if date or doubt else ids.candidates(sheet, {*sheet.names} - {*names})[:1]:
        fits = (way for way in DATED_IDS if pc.all(pc.match_substring_regex(_start(sheet, name), way)).as_py())
        if (way := next(fits, None)) and pc.all(pc.match_substring_regex(sheet.text(name), way)).as_py():
            date, pattern = [name], way
    if not date and (told or flags.issued):
        raise TableError(f"{sheet.label} has no dates, which --series and --issued need: pass --date COLUMN.")
    if not date:
        return Roles(sheet.keys, series=tuple(name for name in sheet.keys if name != sheet.level), doubt=doubt)

    horizons = [name for name in _named(names, ids.HORIZON_NAME) if name in sheet.keys or _is_whole(sheet, name)]
    if horizons and not issued and not flags.date and _named(date, ISSUED_NAME):
        doubt = f"has issue days and horizons, but no date for each row: add one, or pass --date {date[0]} and --lag"
    known = [*date, *filter(None, [issued, sheet.level]), *horizons]
    rest = [name for name in names if name not in known and name != sheet.key]
    if told or pattern:
        series = told
    elif sheet.keys:
        series = [name for name in rest if name in sheet.keys]
    else:
        series = _find_series(sheet, rest, known, flags)
    # A number of a week may start again each year, so it is a date only if it never falls.
    if len(date) == 1 and not (flags.date or pattern or _named(date, SURE_NAME) or _holds_dates(sheet, date[0])):
        steps = pd.Series(cells.numbers(sheet.frame[date[0]]).values).groupby(sheet.groups([*series, *known[1:]]))
        if (steps.diff() < 0).any():
            sheet.notes.append(f"The numbers in {date[0]!r} fall at times. If they are dates, pass --date {date[0]!r}.")
            return Roles(sheet.keys, series=tuple(series) if sheet.keys else ())
    keys = {*known, *series, *sheet.keys}
    telling: list[str] = []  # without the columns that are constant, or repeat another
    for name in sorted(series, key=lambda name: -_count(sheet, [name])):
        telling += [name] if _count(sheet, [*telling, name]) > _count(sheet, telling) else []
    series = [name for name in series if name in telling]
    return Roles(tuple(name for name in sheet.names if name in keys), (*date,), issued, (*series,), pattern, doubt)


def _find_dates(sheet: Sheet, names: list[str], flags: Flags) -> tuple[list[str], str | None, str | None]:
    """Return the columns of the date, that of the issue day, and any doubt about them."""
    named = _named(names, f"{ids.DATE_NAME}|{TARGET_NAME}|{ISSUED_NAME}")
    unnamed = set(compress(sheet.names, map(re.compile(DATE).match, sheet.first_row.values())))
    unnamed = unnamed if unnamed.issubset(names) else set()  # where the outcomes are dates, so are the predictions
    found = [name for name in names if (name in named or name in unnamed) and _holds_dates(sheet, name)]
    if not found:
        found = [name for name in named if _is_whole(sheet, name) and not ids.holds_predictions(sheet.frame[name])]
        units = {name.lower(): name for name in named}
        parts = next((way for way in ("year month day", "year month", "year week") if {*way.split()} <= {*units}), "")
        if parts and not flags.date and not _named(found, SURE_NAME):
            return [units[part] for part in parts.split()], flags.issued and sheet.need(flags.issued, "--issued"), None
        found = _named(found, f"{SURE_NAME}|{ISSUED_NAME}") or found * (len(found) == 1)

    date = []
    if flags.date:
        parts_given = [flags.date] if sheet.find(flags.date) else flags.date.split("+")
        date = [sheet.need(part, "--date") for part in parts_given]
    issued = [sheet.need(flags.issued, "--issued")] if flags.issued else _named(found, ISSUED_NAME)
    issued, rest = [name for name in issued if name not in date], [name for name in found if name not in issued]
    if not date:
        ways = (_named(rest, TARGET_NAME), _named(rest, "date"), _named(rest, ids.DATE_NAME), rest)
        best = next(filter(None, ways), [] if flags.issued else issued)
        if len(best) > 1:
            return [], None, f"has dates in {listed(best)}: say which the rows are about with --date COLUMN"
        date, issued = best, [name for name in issued if name not in best]
    if len(issued) > 1:
        return date, None, f"has issue days in {listed(issued)}: choose with --issued COLUMN"
    return date, next(iter(issued), None), None


def _find_series(sheet: Sheet, names: list[str], known: list[str], flags: Flags) -> list[str]:
    """Find the columns that tell the rows of one date apart: by their names, and then by their repeats."""
    if not any(_named([name], ids.SERIES_NAME) or not _is_fraction(sheet.first_row[name]) for name in names):
        return []
    rows, together = len(sheet.frame), np.bincount(sheet.groups(known))
    widest, most = int(together.max()), max(rows // 2, int(together.max()))

    def is_label(name: str) -> bool:
        column = cells.numbers(sheet.frame[name].iloc[: cells.PROBE])
        if column.unreadable is not None:
            return 2 * column.unreadable.sum() > len(column.values) and _count(sheet, [name]) <= most
        votes = not flags.is_real and ids.holds_predictions(sheet.frame[name])
        count = _count(sheet, [name])  # a spreadsheet may write the store 1001 as 1,001
        return not votes and count <= most and (_is_whole(sheet, name) or count == widest < rows)

    named = [name for name in _named(names, ids.SERIES_NAME) if is_label(name)]
    if widest == 1:
        return [name for name in named if _count(sheet, [name]) == 1]
    # An expert who names classes may differ within each of a few dates by chance.
    if _count(sheet, [*known, *named]) == rows or not (flags.is_real or rows - len(together) >= 20):
        return named
    rest = [name for name in names if name not in named and not _is_fraction(sheet.first_row[name]) and is_label(name)]
    words = [name for name in rest if flags.is_real and not cells.is_value(sheet.first_row[name])]
    rest = [*words, *(name for name in rest if name not in words and _count(sheet, [name]) <= 2 * widest)]
    for more in (*combinations(rest, 1), *combinations(rest[:8], 2)):
        limit = most if set(more) <= set(words) else min(rows // 2, 2 * widest)
        if _count(sheet, [*named, *more]) <= limit and _count(sheet, [*known, *named, *more]) >= 0.95 * rows:
            return [*named, *more]
    return named


def _is_fraction(cell: str) -> bool:
    """Whether the cell is blank or a number that is not whole, as no name of a series is."""
    word = cells.word(cell)
    return not word or (cells.is_number(word) and not float(word).is_integer())


def read_dates(sheet: Sheet, name: str, column: pd.Series | None = None) -> np.ndarray:
    """Read the dates of a column, or those in `column`, which were taken from it. Plain numbers stay numbers."""
    codes, distinct = cells.factorize(sheet.frame[name] if column is None else column)
    text = pc.utf8_normalize(distinct, "NFKC")
    text = pc.replace_substring_regex(text, r"^((?:19|20)\d\d)([01]\d)([0-3]\d)(\.0)?$", r"\1-\2-\3")
    if not np.isnan(values := cells.numbers(cells.series(text)).values).any():
        if not (_named([name], f"{SURE_NAME}|{ISSUED_NAME}") and 36526 <= values.min() <= values.max() <= 55153):
            return values[codes]
        text = pa.array(pd.to_datetime(values, unit="D", origin="1899-12-30").round("s").astype(str), pa.string())
        sheet.notes.append(f"Read the numbers in {name!r} as a spreadsheet's dates.")  # those of 2000 to 2050
    text = pc.if_else(pc.match_substring_regex(text, DATE), text, "")
    text = pc.replace_substring_regex(text, r"^(\d{4})[./](\d\d?)[./]", r"\1-\2-")
    for century, years in (("20", "[0-6]"), ("19", "[7-9]")):
        text = pc.replace_substring_regex(text, rf"^((?:\d\d?[./-]){{2}})({years}\d)\b", rf"\1{century}\2")

    # 03/04/2031 is in March or in April. Any day over 12 settles that, and with points the day comes first.
    parts, orders = pc.extract_regex(text, DAY_AND_MONTH).drop_null(), [r"\3-\2-\1"]
    if len(parts):
        first, second = (pc.max(pc.cast(parts.field(k), pa.int8())).as_py() for k in (0, 1))
        points = pc.any(pc.match_substring_regex(text, r"^\d\d?\.")).as_py()
        orders = [r"\3-\1-\2"] if second > 12 else orders if first > 12 or points else [*orders, r"\3-\1-\2"]
    readings = [_timestamps(pc.replace_substring_regex(text, DAY_AND_MONTH + r"(\d{4})", order)) for order in orders]
    if np.isnat(readings[0]).any():
        raise sheet.error(np.isnat(readings[0])[codes], name, f"is no date: write it as 2031-03-08, {ROW_BY_ROW}")
    dates = min(readings, key=np.ptp)
    if len(readings) > 1 and (differ := (readings[0] != readings[1])[codes]).any():
        if not np.array_equal(readings[0].argsort(), readings[1].argsort()):
            raise sheet.error(
                differ, name, f"may have the day or the month first: write it as 2031-03-08, {ROW_BY_ROW}"
            )
        which = "day" if dates is readings[0] else "month"
        sheet.notes.append(f"Read the dates in {name!r} with the {which} first. Their order is the same either way.")
    days = dates.astype("datetime64[D]")
    return (days if (days == dates).all() else dates)[codes]


def _timestamps(text: cells.Text) -> np.ndarray:
    """Read the dates in UTC. Each way to do so is slower than the last, and takes only the cells that are left."""
    strings = pd.Series(pc.replace_substring_regex(text, r"(?i)^(\d{4})-w(\d\d?)$", r"\1-W\2-1").to_pylist())
    strings = strings.str.replace(r"(?i)[ -]?q([1-4])$", lambda found: f"-{3 * int(found[1]) - 2:02}", regex=True)
    dates = np.full(len(strings), "NaT", "datetime64[us]")
    for form in ("ISO8601", "%G-W%V-%u", "mixed"):
        left = np.isnat(dates) & (strings.str.contains("[A-Za-z]").to_numpy() if form == "mixed" else True)
        parsed = pd.to_datetime(strings[left], format=form, errors="coerce", utc=True)
        dates[left] = parsed.dt.tz_localize(None).to_numpy("datetime64[us]")
    return dates


def _row_dates(sheet: Sheet, roles: Roles) -> np.ndarray:
    texts = list(map(sheet.text, roles.date))
    if roles.pattern:
        texts = [cells.joined(pc.extract_regex(texts[0], roles.pattern)).field("date")]
    separator = "-W" if roles.date[-1].lower() == "week" else "-"
    return read_dates(sheet, roles.date[-1], cells.series(pc.binary_join_element_wise(*texts, separator)))


def read_panel(frame: pd.DataFrame, roles: Roles) -> Panel | None:
    """Read the key columns of a table, if it has dates."""
    sheet = Sheet("the table", frame)
    if roles.doubt:
        raise TableError(f"the table {roles.doubt}, {ROW_BY_ROW}.")
    if not roles.date:
        return None
    dates, name = _row_dates(sheet, roles), "+".join(roles.date)
    issued = read_dates(sheet, roles.issued) if roles.issued else None
    if issued is not None and (issued.dtype.kind != dates.dtype.kind or (issued > dates).all()):
        problem = "are of another kind than" if issued.dtype.kind != dates.dtype.kind else "all come after"
        mend = f"name the right columns with --date and --issued, {ROW_BY_ROW}"
        raise TableError(f"the issue days in {roles.issued!r} {problem} the dates in {name!r}: {mend}.")

    columns, texts = roles.series, list(map(sheet.text, roles.series))
    if roles.pattern and not columns:
        columns, texts = roles.date, [cells.joined(pc.extract_regex(sheet.text(name), roles.pattern)).field("series")]
        if pc.any(pc.match_substring_regex(texts[0], r"\d{4}-\d\d-\d\d")).as_py():
            raise TableError(f"the ids in {name!r} hold two dates: give each a column of its own, {ROW_BY_ROW}.")
    series, names = None, []
    if texts:
        parts = (cells.text(ids.alike(cells.series(text))) for text in texts)
        series, distinct = cells.factorize(cells.series(pc.binary_join_element_wise(*parts, "/")))
        names = distinct.to_pylist()
        if (twins := pd.Index(names).str.lower().str.rstrip(".").duplicated(keep=False)).any():
            sheet.notes.append(f"Kept apart as series, though they look alike: {listed(list(compress(names, twins)))}.")
    return Panel(dates, issued, series, tuple(names), name, roles.issued, columns, tuple(sheet.notes))


def join(sheet: Sheet, roles: Roles, other: Sheet, outcome: str) -> tuple[Sheet, np.ndarray, str] | None:
    """Join outcomes as `ids.join` does, but on the key columns, so that several rows may share one outcome."""
    own_ids = [name for name in (*ids.candidates(sheet, roles.keys), "row") if other.find(name)]
    if len(roles.keys) < 2 or sheet.foreign_key or other.key or roles.pattern:
        return None
    if any(not sheet.find(name) or ids.is_key(sheet.text(name)) for name in own_ids):
        return None
    pairs = {name: found for name in roles.keys if name != sheet.level and (found := other.find(name))}
    if len(roles.date) == 1 and roles.date[0] not in pairs:
        rest = [name for name in other.names if name not in (outcome, "as_of", *pairs.values())]
        pairs |= dict(zip(roles.date, _named(rest, SURE_NAME)[:1], strict=False))
    needed = (*roles.date, *roles.series)
    if lacking := [name for name in needed if _count(sheet, [*pairs, name]) > _count(sheet, pairs)]:
        if len(other.frame) == len(sheet.frame):
            return None
        raise TableError(f"{other.label} has no column {lacking[0]!r}, which tells the rounds apart: add it.")

    if kind := other.find("output_type"):  # a hub gives the other kinds as 0 and 1
        kept = cells.spoken(other.frame[kind]).lookup({"pmf": False, "cdf": False}, True)
        other = other.rows(np.flatnonzero(kept))

    def keys(source: Sheet, columns: Collection[str]) -> pd.DataFrame:
        found = {}
        for k, (name, column) in enumerate(zip(pairs, columns, strict=True)):
            codes, distinct = cells.factorize(source.frame[column])
            found[k] = np.asarray(ids.respelled(distinct))[codes]
            if (name,) == roles.date or name == roles.issued:
                with contextlib.suppress(TableError):  # then they must be written alike
                    found[k] = read_dates(replace(source, notes=[]), column).astype(str)
        return pd.DataFrame(found, index=range(len(source.frame)))

    theirs = keys(other, pairs.values())
    if version := other.find("as_of"):  # the latest revision of each
        revised = pd.Series(read_dates(other, version))
        theirs = theirs[revised == revised.groupby(other.groups(pairs.values())).transform("max")]
    matched = keys(sheet, pairs).reset_index(names="round").merge(theirs.reset_index(names="row"))
    if matched.empty:
        raise TableError(f"no row of {other.label} matches {sheet.label} in {listed(list(pairs))}: write them alike.")
    if unused := len(theirs) - matched["row"].nunique():
        other = replace(other, notes=[*other.notes, f"Left unused {counted(unused, 'row')} of {other.label}."])
    return other.rows(matched["row"].to_numpy()), matched["round"].to_numpy(), f"joined on {listed([*pairs.values()])}"
