"""A file per model, named by the file and joined on the ids."""

import os
from dataclasses import replace
from pathlib import PurePath

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxminimax.tables import cells, ids, joins, reshape
from jaxminimax.tables.flags import Flags
from jaxminimax.tables.outcomes import find_column
from jaxminimax.tables.sheet import Sheet, TableError, check_size, counted, listed
from jaxminimax.tables.sources import Source, load, paths


def files(source: Source) -> list[Source]:
    """The sources in `source`. A list is one array, unless it holds paths."""
    if isinstance(source, list | tuple) and source and all(isinstance(item, str | os.PathLike) for item in source):
        return list(source)
    return [source]


def joined(sources: list[Source], flags: Flags) -> Sheet:
    """One sheet with the rounds of all the files, in order of appearance."""
    if flags.transpose or flags.is_long:
        raise TableError("several tables need a row per round each: leave out --transpose and --long, or give one.")
    names = _model_names(paths(*sources))
    sheets = [ids.keyed(load(source), flags.id) for source in sources]
    for sheet in sheets:
        ids.check_no_summary(sheet)
    key, rounds, rows = _align(sheets)
    count = len(rows[0])

    parts: dict[str, list[tuple[int, str]]] = {}  # for each column, the files and columns that it comes from
    aside, notes = {key} if key else set(), []
    outcome = next(filter(None, (find_column(sheet, flags.outcome) for sheet in sheets)), None)
    for k, (name, sheet) in enumerate(zip(names, sheets, strict=True)):
        own = find_column(sheet, flags.outcome)
        columns = _predictions(sheet, {own, sheet.key or (key and sheet.find(key))})
        parts |= {name if len(columns) == 1 else f"{name}:{column}": [(k, column)] for column in columns}
        if own and outcome:
            parts.setdefault(outcome, []).append((k, own))
        rest = [column for column in sheet.names if column not in {*columns, own, sheet.key, key and sheet.find(key)}]
        for column in (column for column in rest if column not in parts):
            parts[column] = [(k, column)]
            aside.add(column)
        notes += sheet.notes
    check_size("the table that the files make together", count * len(parts))

    merged = {name: _merged([(sheets[k], column, rows[k]) for k, column in origins]) for name, origins in parts.items()}
    frame = pd.DataFrame(({key: cells.series(rounds)} if key else {}) | merged)

    def place(row: int, name: str) -> str:
        for k, column in parts.get(name, []):
            if rows[k][row] >= 0:
                return f"{sheets[k].label}, {sheets[k].place(rows[k][row], column)}"
        return f"round {rounds[row].as_py()!r}, column {name!r}"

    notes.append(f"Read {len(sheets)} files, a model each, {f'joined on {key!r}' if key else 'matched row by row'}.")
    return Sheet("the table", frame, place, notes, frozenset(aside), key, sheets[0].foreign_key)


def _model_names(files: tuple[str, ...]) -> list[str]:
    """The files' names without their suffixes or, where those repeat, as much of their paths as differs."""
    if len(set(files)) < len(files):
        twice = next(name for name in files if files.count(name) > 1)
        raise TableError(f"{twice} is given twice: give each model's file once.")
    stems = [PurePath(name.removesuffix(".gz")).with_suffix("") for name in files]
    shared = PurePath(os.path.commonpath([os.path.abspath(stem.parent) for stem in stems]))
    folders = [os.path.relpath(stem.parent, shared) for stem in stems]
    ways = ([stem.name for stem in stems], folders, [os.path.relpath(name, shared) for name in files])
    return next(names for names in ways if len(set(names)) == len(files))


def _align(sheets: list[Sheet]) -> tuple[str | None, cells.Text, list[np.ndarray]]:
    """The name of the ids, all of them, and each file's row for each (or -1)."""
    first = sheets[0]
    shared = [name for name in ids.candidates(first, ()) if all(sheet.key or sheet.find(name) for sheet in sheets)]
    key = next((name for name in shared if ids.is_key(cells.text(first.frame[name]))), None)
    if key is None:
        return None, pa.array(range(1, len(first.frame) + 1)), [_in_order(first, sheet, shared) for sheet in sheets]

    rounds = pa.array([], pa.string())
    found: list[np.ndarray] = []
    for sheet in sheets:
        sheet = sheet if sheet.key else ids.keyed(sheet, [str(sheet.find(key))])
        theirs = cells.joined(cells.text(sheet.frame[sheet.key]))
        positions = joins.locate(rounds, theirs).copy()
        new = positions < 0
        if found and new.all():
            raise sheet.error(0, str(sheet.key), f"and the other ids are none of {first.label}'s: see --id")
        positions[new] = len(rounds) + np.arange(new.sum())
        rounds = pa.concat_arrays([rounds, theirs.filter(new)])
        found.append(positions)
    rows = np.full((len(sheets), len(rounds)), -1)
    for row, positions in zip(rows, found, strict=True):
        row[positions] = np.arange(len(positions))
    return key, rounds, list(rows)


def _in_order(first: Sheet, sheet: Sheet, shared: list[str]) -> np.ndarray:
    """Match rows by their position, unless anything says that their order differs."""
    ours, theirs = ids.candidates(first, ()), ids.candidates(sheet, ())
    pairs = [(name, sheet.need(name, "--id")) for name in shared] or list(zip(ours[:1], theirs[:1], strict=False))
    pairs = [(a, b) for a, b in pairs if ids.named_as_id(a) or ids.named_as_id(b)]
    differ = any(cells.text(first.frame[a]).to_pylist() != cells.text(sheet.frame[b]).to_pylist() for a, b in pairs)
    if differ or len(sheet.frame) != len(first.frame):
        raise TableError(
            f"the {counted(len(sheet.frame), 'row')} of {sheet.label} do not match the {len(first.frame):,} of "
            f"{first.label}: give every file a column of distinct ids under one name, and name it with --id."
        )
    return np.arange(len(first.frame))


def _predictions(sheet: Sheet, taken: set[str | None]) -> list[str]:
    """The columns of a model's file that may be its predictions."""
    rest = [name for name in sheet.names if name not in taken and name not in sheet.aside]
    rest = [name for name in rest if not ids.is_id(name, sheet.frame[name]) or len(rest) == 1]
    if len(rest) > 1:
        named = reshape.find_parts(replace(sheet, frame=sheet.frame[rest]), {"": reshape.LONG_NAMES["prediction"]})[""]
        rest = [named] if named else rest
    if not rest:
        mend = "if its predictions are named like an outcome, name the true one with --outcome COLUMN"
        raise TableError(f"{sheet.label} has no column of predictions among {listed(sheet.names)}: {mend}.")
    return rest


def _merged(origins: list[tuple[Sheet, str, np.ndarray]]) -> pd.Series:
    """One column from the files that have it, which must agree."""
    merged, meaning = None, None
    for sheet, name, rows in origins:
        strings = cells.joined(cells.text(sheet.frame[name])).take(pa.array(rows, mask=rows < 0))
        if len(origins) == 1:
            return cells.series(strings)
        codes, words = cells.words(cells.series(strings))
        said, spelled = np.array(words, object)[codes], np.array(strings.to_pylist(), object)
        if merged is None or meaning is None:
            merged, meaning = spelled, said
        if (clash := (said != "") & (meaning != "") & (said != meaning)).any():
            raise sheet.error(int(rows[clash.argmax()]), name, "contradicts an earlier file's outcome: make them agree")
        merged, meaning = np.where(meaning == "", spelled, merged), np.where(meaning == "", said, meaning)
    return cells.series(pa.array(merged, pa.string()))
