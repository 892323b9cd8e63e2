"""When each outcome may be used: a fixed number of rounds late, or as the rows' dates allow.

A row issued on day i may use an outcome if its date + lag ≤ i, its own row was issued before i, and no row issued on i
is about its date or an earlier one. A date closes on the first issue day that allows it, and stays closed. A row that
is issued about a closed date is stale: it is forecast, but neither scored nor learned from.

Each open round holds a slot, the first that is free. Where copies of a forecaster take turns, there is one for each.
"""

import datetime
import heapq
import re
from dataclasses import field
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from jaxminimax import _checks as checks
from jaxminimax._pytrees import Result
from jaxminimax.kernels import Index

_STATIC = {"static": True}
_DAY = np.timedelta64(1, "D")

ByRow = Int[Array, " rounds"]
Members = tuple[Int[Array, " widest"], Bool[Array, " widest"]]


class Delay(Result):
    """Rounds that are played in the table's order, of which so many can be open at once."""

    slots: int = field(metadata=_STATIC)

    def place(self, row: Any) -> tuple[Any, Any]:
        """Return a row's slot, and how many rows had that slot before."""
        return row % self.slots, row // self.slots

    def arrivals(self, row: Index) -> Members:
        """List the rows whose outcomes arrive after this one is played, with a flag for each entry that is one."""
        due = (row + 1 - self.slots)[None]
        return due, due >= 0


class Groups(Result):
    """Items in numbered groups, which are read at the size of the widest so that a loop over them has one shape."""

    items: Int[Array, " items"]
    starts: Int[Array, " bounds"]
    widest: int = field(metadata=_STATIC)

    @classmethod
    def of(cls, group: np.ndarray, count: int, order: np.ndarray | None = None) -> Self:
        """Collect each item, in `order`, into its `group`. One numbered `count` is left out."""
        order = np.arange(len(group)) if order is None else order
        items = order[np.argsort(group[order], kind="stable")]
        starts = np.searchsorted(group[items], np.arange(count + 1))
        return cls(_ints(items), _ints(starts), max(int(np.diff(starts).max()), 1))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def at(self, group: Index) -> Members:
        """List a group's items, with a flag for each entry that is one."""
        starts = jnp.asarray(self.starts)
        places = starts[group] + jnp.arange(self.widest, dtype=jnp.int32)
        return jnp.asarray(self.items)[places], places < starts[group + 1]


class Timing(Result):
    """The order of play and of learning that a game's dates give. Issue days and dates are numbered from 0.

    Attributes:
        day: each row's issue day.
        closes: the first issue day that may use each row's outcome, or the number of days if none may.
        stale: whether each row is stale. Its outcome then counts as missing, and closes on the next day.
        series: each row's series.
        track: a number for each pair of a series and a horizon.
        days: the rows of each issue day.
        dates: the rows of each date, but for the stale ones.
        closing: the dates that close on each issue day.
        arriving: the rows that close on each issue day, by date.
        slot: each row's slot, and `turn`, how many rows had it before.
        day_closes: for each issue day, the first on which all its rows are closed.
        day_slot: the same as `slot`, for whole issue days.
        open_days: on each issue day, how many have open rows, itself included.
        slots: the number of slots. Those from `scored_slots` on are for stale rows.
        longest: the most rows that one slot has.
        is_prompt: whether the rows are in order, none is stale, and each outcome arrives before the next row.
    """

    day: ByRow
    closes: ByRow
    stale: Bool[Array, " rounds"]
    series: ByRow
    track: ByRow
    days: Groups
    dates: Groups
    closing: Groups
    arriving: Groups
    slot: ByRow
    turn: ByRow
    day_closes: Int[Array, " days"]
    day_slot: Int[Array, " days"]
    open_days: Int[Array, " days"]
    slots: int = field(metadata=_STATIC)
    scored_slots: int = field(metadata=_STATIC)
    day_slots: int = field(metadata=_STATIC)
    longest: int = field(metadata=_STATIC)
    series_count: int = field(metadata=_STATIC)
    track_count: int = field(metadata=_STATIC)
    is_in_order: bool = field(metadata=_STATIC)
    is_prompt: bool = field(metadata=_STATIC)

    def place(self, row: Any) -> tuple[Any, Any]:
        """Return a row's slot, and how many rows had that slot before."""
        return jnp.asarray(self.slot)[row], jnp.asarray(self.turn)[row]

    def arrivals(self, row: Index) -> Members:
        """List the rows whose outcomes arrive after this one is played, with a flag for each entry that is one."""
        day = jnp.asarray(self.day)[row]
        last = jnp.asarray(self.days.items)[jnp.asarray(self.days.starts)[day + 1] - 1]
        rows, flags = self.arriving.at(day + 1)
        return rows, flags & (row == last) & (day + 1 < len(self.days))


def timing_of(dates: np.ndarray, issued: np.ndarray, series: np.ndarray, lag: float) -> Timing:
    """Work out the timing, from times that are numbers and series that are numbered from 0."""
    (day_values, day), (date_values, date) = (np.unique(each, return_inverse=True) for each in (issued, dates))
    count, earliest, first_issue = (
        len(day_values),
        np.full(len(day_values), np.inf),
        np.full(len(date_values), len(day)),
    )
    np.minimum.at(earliest, day, dates)
    np.minimum.at(first_issue, date, day)
    date_closes = np.maximum(first_issue + 1, np.searchsorted(day_values, date_values + lag))
    while (blocked := np.append(earliest, np.inf)[date_closes] <= date_values).any():
        date_closes += blocked
    stale = day >= date_closes[date]
    closes, day_closes = np.where(stale, day + 1, date_closes[date]), np.zeros(count, int)
    np.maximum.at(day_closes, day, closes)

    order, slot, turn = np.argsort(day, kind="stable"), np.zeros_like(day), np.zeros_like(day)
    scored, others = order[~stale[order]], order[stale[order]]
    slot[scored], turn[scored] = _first_free(day[scored], closes[scored])
    slot[others], turn[others] = _first_free(day[others], closes[others])
    slot[others] += slot[scored].max() + 1
    day_slot, every_day = _first_free(np.arange(count), day_closes)[0], np.arange(count)
    track = np.unique(np.stack([series, dates - issued]), axis=1, return_inverse=True)[1].ravel()
    in_order = bool((np.diff(day) >= 0).all())
    return Timing(
        day=_ints(day),
        closes=_ints(closes),
        stale=stale,
        series=_ints(series),
        track=_ints(track),
        days=Groups.of(day, count),
        dates=Groups.of(np.where(stale, len(date_values), date), len(date_values)),
        closing=Groups.of(date_closes, count),
        arriving=Groups.of(closes, count, np.argsort(date, kind="stable")),
        slot=_ints(slot),
        turn=_ints(turn),
        day_closes=_ints(day_closes),
        day_slot=_ints(day_slot),
        open_days=_ints(every_day + 1 - np.searchsorted(np.sort(day_closes), every_day, side="right")),
        slots=int(slot.max()) + 1,
        scored_slots=int(slot[scored].max()) + 1,
        day_slots=int(day_slot.max()) + 1,
        longest=int(turn.max()) + 1,
        series_count=int(series.max()) + 1,
        track_count=int(track.max()) + 1,
        is_in_order=in_order,
        is_prompt=in_order and not slot.any(),
    )


def _ints(values: np.ndarray) -> Any:
    return values.astype(np.int32)


def _first_free(opens: np.ndarray, closes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give each item, in order, the first slot that is free when it opens. Also count that slot's earlier items."""
    free: list[int] = []
    busy: list[tuple[int, int]] = []
    counts: list[int] = []
    places = np.zeros((2, len(opens)), int)
    for item, (start, end) in enumerate(zip(opens.tolist(), closes.tolist(), strict=True)):
        while busy and busy[0][0] <= start:
            heapq.heappush(free, heapq.heappop(busy)[1])
        if not free:
            free.append(len(counts))
            counts.append(0)
        slot = heapq.heappop(free)
        places[:, item] = slot, counts[slot]
        counts[slot] += 1
        heapq.heappush(busy, (end, slot))
    return places[0], places[1]


def dated(shape: tuple[int, ...], dates: Any, issued: Any, series: Any, lag: Any) -> dict[str, Any]:
    """Check a game's arguments, and return its fields. Calendar times become days since 1970, and series numbers."""
    if checks.is_traced(dates, issued, series, lag):
        raise ValueError("dates, issued, series or lag is traced: give concrete values, from outside jit and vmap.")
    times = _as_times("dates", dates, shape)
    starts = times if issued is None else _as_times("issued", issued, shape)
    calendar = times.dtype.kind == "M"
    if starts.dtype != times.dtype:
        raise ValueError("dates and issued are of different kinds: give calendar dates for both, or numbers for both.")
    ids = np.zeros(len(times)) if series is None else _column("series", series, shape)
    codes = _ints(np.unique(ids.astype(str) if ids.dtype == object else ids, return_inverse=True)[1])
    # Whole microseconds compare exactly.
    unit, wait = _DAY / np.timedelta64(1, "us") if calendar else 1.0, _as_lag(lag, calendar)
    times, starts = (each.astype(np.int64).astype(float) if calendar else each for each in (times, starts))
    timing = timing_of(times, starts, codes, round(wait * unit) if calendar else wait)
    return {"dates": times / unit, "issued": starts / unit, "series": codes, "lag": wait, "timing": timing}


def _column(name: str, values: Any, shape: tuple[int, ...]) -> np.ndarray:
    if (column := np.asarray(values)).shape != shape[1:2]:
        raise ValueError(f"{name} has shape {column.shape}: give one entry for each of the {shape[1]} rounds.")
    return column


def _as_times(name: str, values: Any, shape: tuple[int, ...]) -> np.ndarray:
    column = _column(name, values, shape)
    try:
        times = column.astype(float if column.dtype.kind in "iuf" else "datetime64[us]")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} cannot be read ({error}): give numbers, or dates such as '2031-03-08'.") from error
    if (missing := ~np.isfinite(times)).any():
        raise ValueError(f"{name}[{missing.argmax()}] is missing: give every round a date.")
    return times


def _as_lag(lag: Any, calendar: bool) -> float:
    """Check a lag, and give it in days or in the dates' own unit."""
    if isinstance(lag, str) and (parts := re.fullmatch(r"(\d+) ?([wdh])", lag.lower())):
        lag = datetime.timedelta(**{{"w": "weeks", "d": "days", "h": "hours"}[parts[2]]: int(parts[1])})
    if isinstance(lag, str) or (isinstance(lag, datetime.timedelta | np.timedelta64) and not calendar):
        hint = (
            "give a number of days, a timedelta, or text such as '14d'" if calendar else "give a number, as dates has"
        )
        raise ValueError(f"lag is {lag!r}: {hint}.")
    if isinstance(lag, datetime.timedelta | np.timedelta64):
        lag = np.timedelta64(lag) / _DAY
    return float(checks.as_nonnegative("lag", 0.0 if lag is None else lag))
