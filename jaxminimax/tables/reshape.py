"""Tables of other shapes: a row per expert, or a row per round, expert and prediction."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxminimax.tables import cells, ids
from jaxminimax.tables.sheet import OBSERVED, OUTCOME_NAMES, Flags, Sheet, TableError, check_size, is_unnamed, listed

# For each part, groups of names from the surest down. "label" is a prediction only where nothing else is.
LONG_NAMES = {
    "round": ("round", "item task question example sample instance event match", "id", "date time day t"),
    "expert": ("expert", "model worker annotator forecaster judge rater classifier user", "source name"),
    "prediction": ("prediction", "pred probability prob p forecast answer response vote", "score value", "label"),
}
_ENDING = re.compile(r"(?<=.)[ _.-]?(id|name)$")


def transposed(sheet: Sheet) -> Sheet:
    """Turn rows into experts, named by the first column that holds no predictions. The header names the rounds."""
    aside = {name for name in sheet.names if name in sheet.aside or is_unnamed(name)}
    first = next((name for name in sheet.names if name in aside or not ids.holds_predictions(sheet.frame[name])), None)
    if first not in (None, sheet.names[0]) and cells.numbers(sheet.frame[first]).unreadable is None:
        first = None
    rounds = [name for name in sheet.names if name != first]
    count = len(sheet.frame)
    names = sheet.text(first).to_pylist() if first else [str(k + 1) for k in range(count)]
    if not rounds:
        raise TableError(f"{sheet.label} has only the column {first!r}: --transpose needs a column per round.")
    flat = cells.joined(cells.text(cells.end_to_end(sheet.frame[rounds])))
    key = "round id" if "round" in names else "round"
    flipped = flat.take(np.arange(len(flat)).reshape(-1, count).T.ravel())
    frame = cells.cut_into(pa.concat_arrays([pa.array(rounds), flipped]), [key, *names])

    def place(row: int, name: str) -> str:
        return sheet.place(max(result.names.index(name) - 1, 0), rounds[row])

    result = Sheet(sheet.label, frame, place, sheet.notes, frozenset([key]))
    return result


def find_parts(sheet: Sheet, parts: Mapping[str, Sequence[str]]) -> dict[str, str | None]:
    """Find the column that plays each part, going by names such as "worker" and "workerId", if just one does."""
    stems = {name: _ENDING.sub("", name.lower()) for name in sheet.names}
    found: dict[str, str | None] = {}
    for part, groups in parts.items():
        matches = ([name for name, stem in stems.items() if stem in words] for words in map(str.split, groups))
        best = next(filter(None, matches), [])
        found[part] = best[0] if len(best) == 1 else None
    return found


def grid(
    sheet: Sheet, round_: str, expert: str, mend: str, idle: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, list[str], list[str]]:
    """Return each row's round, the (N, T) row of each pair or -1, and the names of the rounds and the experts.

    The rows in the mask `idle` belong to a round, but to no expert.
    """
    rows = np.arange(len(sheet.frame)) if idle is None else np.flatnonzero(~idle)
    active = sheet if len(rows) == len(sheet.frame) else sheet.rows(rows)
    numbered = cells.each(lambda pair: _number(*pair), ((sheet, round_), (active, expert)), len(rows))
    (rounds, round_names), (experts, expert_names) = numbered
    check_size(f"{sheet.label}, once spread out,", len(round_names) * len(expert_names))
    origin = np.full((len(expert_names), len(round_names)), -1)
    origin[experts, rounds[rows]] = rows
    if np.count_nonzero(origin >= 0) < len(rows):
        again = rows[pd.Index(rounds[rows].astype(np.int64) * len(expert_names) + experts).duplicated().argmax()]
        raise sheet.error(again, expert, f"comes a second time for {round_} {round_names[rounds[again]]!r}: {mend}")
    return rounds, origin, round_names, expert_names


def _number(sheet: Sheet, name: str) -> tuple[np.ndarray, list[str]]:
    codes, distinct = cells.factorize(sheet.frame[name])
    plain = distinct
    if not pc.all(pc.string_is_ascii(distinct)).as_py():  # an accent can be stored in two ways
        composed = pd.Series([unicodedata.normalize("NFC", cell) for cell in distinct.to_pylist()])
        merged, distinct = cells.factorize(composed)
        codes, plain = merged[codes], pc.utf8_normalize(distinct, "NFKC")
    names, plain = distinct.to_pylist(), pc.utf8_rtrim(pc.utf8_lower(plain), ".")
    # NA is also Namibia, and Nan a name.
    gaps = np.flatnonzero(pc.is_in(distinct, pa.array(["", "NaN", "nan", "n/a", "N/A", "#N/A"])))
    if len(gaps):
        raise sheet.error(codes == gaps[0], name, "names nothing: fill it in, or delete the row")
    if not plain.equals(distinct) and len(pc.unique(plain)) < len(plain):
        alike = [names[k] for k in np.flatnonzero(pd.Index(plain.to_pylist()).duplicated(keep=False))]
        sheet.notes.append(f"Kept apart in {name!r}, though they look alike: {listed(alike)}.")
    return codes, names


def widened(sheet: Sheet, columns: str | Sequence[str] | None, flags: Flags) -> Sheet:
    """Give each expert a column. Other columns come along if they have one value per round."""
    outcome = flags.outcome
    sheet, (round_, expert, prediction) = _long_columns(sheet, columns, flags)
    keys = round_.split("+") if "+" in round_ and round_ in sheet.aside else [round_]
    mend = "keep one row per pair, or name the round by several columns, as --long-columns A+B,EXPERT,PREDICTION"
    idle = cells.spoken(sheet.frame[expert]).lookup({"": True}, False)  # such a row may give only an outcome
    if idle.any():
        idle[idle] = cells.spoken(sheet.frame[prediction].loc[idle]).lookup({"": True}, False)
    rounds, origin, round_names, expert_names = grid(sheet, round_, expert, mend, None if idle.all() else idle)
    origins = {round_: np.empty(len(round_names), int)}
    origins[round_][rounds] = np.arange(len(rounds))
    notes = [f"Took rounds from {round_!r}, experts from {expert!r} and predictions from {prediction!r}."]
    taken = {round_, expert, prediction, *(expert.split("+") if expert in sheet.aside else ())}
    for name in (name for name in sheet.names if name not in taken):
        if name in keys:
            origins[name] = origins[round_]
            continue
        codes, words, _ = cells.spoken(sheet.frame[name])
        meaning = pd.Index([word or None for word in words]).factorize()[0].astype(np.int32)[codes]  # -1 is blank
        filled = np.flatnonzero(meaning >= 0)[::-1]  # reversed, so that the first one stays
        first = origins[round_].copy()
        first[rounds[filled]] = filled
        differs = (meaning >= 0) & (meaning != meaning[first][rounds])
        if not differs.any():
            origins[name] = first
        elif name == sheet.find(outcome) if outcome else name.lower() in OUTCOME_NAMES + OBSERVED:
            raise sheet.error(differs, name, "differs from an earlier outcome of its round: make them agree")
        else:
            notes.append(f"Left out {name!r}, which varies within a round.")

    wide = [sheet.frame[name].iloc[rows].reset_index(drop=True) for name, rows in origins.items()]
    column = sheet.frame[prediction]
    if column.dtype.kind == "f":
        spread = pd.DataFrame(np.where(origin < 0, np.nan, cells.numbers(column).values[origin]).T, copy=False)
    else:
        flat = cells.joined(cells.text(column)).take(pa.array(origin.ravel(), mask=origin.ravel() < 0))
        spread = cells.cut_into(flat, expert_names)

    # Without a header, column 1 holds the rounds and there may be an expert 1 too.
    experts = set(expert_names)
    carried = {f"column {name}" if name in experts and name.isdigit() else name: name for name in origins}

    def place(row: int, name: str) -> str:
        if name in carried:
            return sheet.place(origins[carried[name]][row], carried[name])
        source = origin[expert_names.index(name), row]
        return sheet.place(source, prediction) if source >= 0 else f"round {round_names[row]!r}, expert {name!r}"

    frame = pd.concat([*wide, spread], axis=1).set_axis([*carried, *expert_names], axis=1)
    key = round_ if "+" in round_ else None
    keys = [name for name in keys if name in carried]
    return Sheet(
        sheet.label, frame, place, sheet.notes + notes, frozenset(carried), key, keys=(*keys,), level=sheet.level
    )


def _long_columns(sheet: Sheet, columns: str | Sequence[str] | None, flags: Flags) -> tuple[Sheet, list[str]]:
    flag, outcome = "--long-columns ROUND,EXPERT,PREDICTION", flags.outcome
    if columns:
        parts = columns.split(",") if isinstance(columns, str) else list(map(str, columns))
        numbers = [number.strip() for part in parts for number in part.split("+")]
        if all(map(str.isdecimal, numbers)) and not all(map(sheet.find, numbers)):
            sheet, parts = _by_position(sheet, parts)
    else:
        found = find_parts(sheet, LONG_NAMES)
        for part in (part for part, name in found.items() if not name or (outcome and name == sheet.find(outcome))):
            raise TableError(f"{sheet.label}: cannot tell which of {listed(sheet.names)} is the {part}: pass {flag}.")
        parts = list(map(str, found.values()))
        parts[0] = "+".join([parts[0], *_series(sheet, parts, flags)])
    if sheet.level and sheet.level not in map(sheet.find, parts[0].split("+")):
        parts[0] += f"+{sheet.level}"
    named: list[str] = []
    for spelled in parts:
        # An expert and a class join into the name that they would have in a wide table.
        sheet, name = sheet.combined(spelled, "--long-columns", ":" if named else "/")
        named.append(name)
    if len(named) != 3 or len(set(named)) != 3:
        raise TableError(f"--long-columns got {listed(named)}: give three different columns, as {flag}.")
    return sheet, named


def _series(sheet: Sheet, parts: list[str], flags: Flags) -> list[str]:
    """Find the columns, such as a store or a horizon, that tell apart an expert's rows for one date."""
    if parts[0].lower() not in LONG_NAMES["round"][-1].split():
        return []
    told, pair = sheet.select(flags.series, "--series"), [*parts[:2], *filter(None, [sheet.level])]
    named = [name for name in sheet.names if name not in parts and (name in told or ids.named_as_key(name))]
    if not named:
        return []
    last_pair = sheet.groups(pair).max()
    names = [name for name in named if sheet.groups([*pair, name]).max() > last_pair]
    # An id of each row would leave every expert alone in its round.
    rounds = [name for name in pair if name != parts[1]]
    return [name for name in names if sheet.groups([*rounds, name]).max() < len(sheet.frame) - 1]


def _by_position(sheet: Sheet, parts: list[str]) -> tuple[Sheet, list[str]]:
    """Name columns given by number. The supposed header is a row if it holds numbers or comes again below."""
    names, texts = sheet.names, [cells.joined(sheet.text(name)) for name in sheet.names]
    again = any(pc.any(pc.equal(text, name)).as_py() for name, text in zip(names, texts, strict=True))
    if not again and not all(map(cells.is_value, names)):
        numbered = {str(k): name for k, name in enumerate(names, 1)}
        return sheet, [re.sub(r"\d+", lambda number: numbered.get(number[0], number[0]), part) for part in parts]
    top = ["" if is_unnamed(name) else name for name in names]
    columns = (pa.concat_arrays([pa.array([cell]), text]) for cell, text in zip(top, texts, strict=True))
    frame = pd.DataFrame({str(k): cells.series(column) for k, column in enumerate(columns, 1)})

    def place(row: int, name: str) -> str:
        return sheet.place(row - 1, name) if row else f"the first row, column {name!r}"

    notes = [note for note in sheet.notes if not note.startswith("Took the numbers")]
    notes.append(f"{sheet.label} has no header, so its columns are numbered from 1.")
    return Sheet(sheet.label, frame, place, notes), parts


def check_not_long(sheet: Sheet, flags: Flags) -> None:
    """Refuse a table whose names and repeats show a row per round and expert."""
    found = find_parts(sheet, LONG_NAMES)
    if all(found.values()):
        check_no_pairs(sheet, [str(found["round"]), str(found["expert"])])
    expert, prediction = found["expert"], sheet.find("predicted") or found["prediction"]
    if not expert or not prediction or flags.release:
        return
    rest = [name for name in sheet.names if name not in (expert, prediction, sheet.find(flags.outcome or ""))]
    keys = [name for name in rest if ids.named_as_key(name) or not cells.is_value(sheet.first_row[name] or "0")]
    keys = [name for name in keys if name.lower() not in OUTCOME_NAMES and not ids.is_key(sheet.text(name))]
    if keys and sheet.groups(keys).max() < sheet.groups([*keys, expert]).max() == len(sheet.frame) - 1:
        columns = f"{'+'.join(keys)},{expert},{prediction}"
        mend = f"pass --long-columns {columns!r} if those are the experts, or else name the experts with --experts"
        raise TableError(f"{sheet.label} has a row for each {expert!r} in each round: {mend}.")


def check_no_pairs(sheet: Sheet, keys: Sequence[str]) -> None:
    """Refuse a table with a row for each pair of two of these columns, which would pass for one expert."""
    repeating = [name for name in keys[:6] if sheet.groups([name]).max() < len(sheet.frame) - 1]
    for first, second in combinations(repeating, 2):
        if sheet.groups([first, second]).max() == len(sheet.frame) - 1:
            mend = "pass --long if they are the round and the expert, or else name the experts with --experts"
            raise TableError(
                f"{sheet.label} has a row for each pair of {first!r} and {second!r}: {mend}. See also --long-columns."
            )
