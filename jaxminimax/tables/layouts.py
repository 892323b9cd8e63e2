"""Layouts that other tools write: a file per model, and the sample logs of lm-evaluation-harness."""

import json
import os
import re
from dataclasses import replace
from pathlib import PurePath

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxminimax.tables import cells, ids, reshape
from jaxminimax.tables.sheet import Flags, Sheet, TableError, check_size, counted, listed
from jaxminimax.tables.sources import Source, load, paths

LOG_FIELDS = {"doc_id", "target", "filtered_resps"}


def table_sources(source: Source) -> list[Source]:
    """List the sources in `source`. A list is one array, unless it holds paths."""
    if isinstance(source, list | tuple) and source and all(isinstance(item, str | os.PathLike) for item in source):
        return list(source)
    return [source]


def load_wide(sources: list[Source], flags: Flags) -> Sheet:
    """Load a table of any shape, with a row per round."""
    if len(sources) > 1 and (flags.transpose or flags.is_long):
        raise TableError("several tables need a row per round each: leave out --transpose and --long, or give one.")
    ignore = flags.ignore if len(sources) == 1 else None
    sheets = [load(source, transpose=flags.transpose, ignore=ignore) for source in sources]
    if flags.is_long:
        sheets = [reshape.widened(sheets[0], flags.long_columns, flags.outcome)]
    elif not flags.release:
        sheets = [_from_log(sheet) if LOG_FIELDS.issubset(sheet.names) else sheet for sheet in sheets]
        _check_no_units(sheets[0], flags)
    sheets = [ids.keyed(sheet, flags.id) for sheet in sheets]
    return sheets[0] if len(sheets) == 1 else _join_models(sheets, _model_names(paths(*sources)), flags)


def _check_no_units(sheet: Sheet, flags: Flags) -> None:
    """Refuse a first row of words above columns of numbers, where they would pass for classes."""
    if len(sheet.frame) > 3 and not sheet.labels and not any(map(cells.is_value, sheet.first_row.values())):
        starts = cells.each_numbers(sheet.frame, sheet.names, flags.sentinels | flags.outcome_sentinels, cells.PROBE)
        odd = [
            name
            for name, (values, words, *_) in zip(sheet.names, starts, strict=True)
            if words is not None and not words[1:].any() and not np.isnan(values).all()
        ]
        if len(odd) > 1:
            raise sheet.error(0, odd[0], "stands above numbers, as a unit does: delete the row, or see --missing-value")


def _from_log(sheet: Sheet) -> Sheet:
    """Read a sample log of lm-evaluation-harness, and refuse it unless the answers earn the log's own scores."""
    repeats = pd.Index(sheet.text("doc_id").to_pylist()).duplicated()
    notes = [*sheet.notes, f"Took the answers of {sheet.label} from 'filtered_resps'."]
    if repeats.any():  # a task logs each question once for each of its filters
        notes.append(f"Kept the first of its filters, {sheet.first_row.get('filter', 'which has no name')!r}.")
        sheet = sheet.rows(np.flatnonzero(~repeats))
    answers, targets = [], sheet.text("target").to_pylist()
    options = [sheet.text(name).to_pylist() for name in sheet.names if re.fullmatch(r"arguments\..*\.arg_1", name)]
    for row, cell in enumerate(sheet.text("filtered_resps").to_pylist()):
        try:
            responses = json.loads(cell)
            if len(responses) == 1 and isinstance(responses[0], str):
                answers.append(responses[0])
                continue
            answers.append(str(np.argmax([float(likelihood) for likelihood, _ in responses])))
        except (ValueError, TypeError):
            raise sheet.error(row, "filtered_resps", "is neither one answer nor a likelihood for each choice") from None
        if not targets[row].isdecimal() and targets[row] in (texts := [option[row] for option in options]):
            targets[row] = str(texts.index(targets[row]))

    right = np.array([cells.word(a) == cells.word(b) for a, b in zip(answers, targets, strict=True)])
    if metric := sheet.find("exact_match") or sheet.find("acc"):
        if (differs := np.abs(cells.numbers(sheet.frame[metric]).values - right) > 0).any():
            row, mend = int(differs.argmax()), "the task scores in its own way, so make a table of the final answers"
            problem = f"disagrees with comparing the answer {answers[row][:40]!r} to the target {targets[row][:40]!r}"
            raise sheet.error(row, metric, f"{problem}: {mend}")
    elif not right.any():
        raise sheet.error(0, "target", "and the other targets match no answer: make a table of the final answers")
    shown = [name for name in sheet.names if name.startswith("doc.")]
    frame = sheet.frame[["doc_id", *shown]].assign(prediction=answers, target=targets)
    return replace(sheet, frame=frame, notes=notes, aside=frozenset(shown), key="doc_id", labels=True)


def _join_models(sheets: list[Sheet], names: list[str], flags: Flags) -> Sheet:
    """Join a file per model on the ids, with the rounds in order of appearance."""
    key, rounds, rows = _align(sheets)
    count = len(rows[0])

    parts: dict[str, list[tuple[int, str]]] = {}  # for each column, the files and columns that it comes from
    aside, notes = {key} if key else set(), []
    outcome = next(filter(None, (sheet.find_outcome(flags.outcome) for sheet in sheets)), None)
    for k, (name, sheet) in enumerate(zip(names, sheets, strict=True)):
        own = sheet.find_outcome(flags.outcome)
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
    labels = all(sheet.labels for sheet in sheets)
    return Sheet("the table", frame, place, notes, frozenset(aside), key, sheets[0].foreign_key, labels)


def _model_names(files: tuple[str, ...]) -> list[str]:
    """Name each model by its file or, where those names repeat, by as much of its path as differs."""
    if len(set(files)) < len(files):
        twice = next(name for name in files if files.count(name) > 1)
        raise TableError(f"{twice} is given twice: give each model's file once.")
    stems = [PurePath(name.removesuffix(".gz")).with_suffix("") for name in files]
    shared = PurePath(os.path.commonpath([os.path.abspath(stem.parent) for stem in stems]))
    folders = [os.path.relpath(stem.parent, shared) for stem in stems]
    ways = [[stem.name for stem in stems], folders, [os.path.relpath(name, shared) for name in files]]
    if all(stem.name.startswith("samples_") for stem in stems):  # lm-evaluation-harness gives each model a folder
        ways.insert(0, folders)
    return next(names for names in ways if len(set(names)) == len(files))


def _align(sheets: list[Sheet]) -> tuple[str | None, cells.Text, list[np.ndarray]]:
    """Return the name of the ids, all of them, and each file's row for each (or -1)."""
    first = sheets[0]
    shared = [name for name in ids.candidates(first, ()) if all(sheet.key or sheet.find(name) for sheet in sheets)]
    key = next((name for name in shared if ids.is_key(first.text(name))), None)
    if key is None:
        return None, pa.array(range(1, len(first.frame) + 1)), [_in_order(first, sheet, shared) for sheet in sheets]

    rounds = pa.array([], pa.string())
    found: list[np.ndarray] = []
    for sheet in sheets:
        sheet = sheet if sheet.key else ids.keyed(sheet, [str(sheet.find(key))])
        theirs = cells.joined(cells.text(sheet.frame[sheet.key]))
        positions = ids.locate(rounds, theirs).copy()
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
    differ = any(first.text(a).to_pylist() != sheet.text(b).to_pylist() for a, b in pairs)
    if differ or len(sheet.frame) != len(first.frame):
        raise TableError(
            f"the {counted(len(sheet.frame), 'row')} of {sheet.label} do not match the {len(first.frame):,} of "
            f"{first.label}: give every file a column of distinct ids under one name, and name it with --id."
        )
    return np.arange(len(first.frame))


def _predictions(sheet: Sheet, taken: set[str | None]) -> list[str]:
    """List the columns of a model's file that may be its predictions."""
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
    """Make one column from the files that have it, which must agree."""
    taken = (cells.joined(sheet.text(name)).take(pa.array(rows, mask=rows < 0)) for sheet, name, rows in origins)
    merged, *later = map(cells.series, taken)
    for column, (sheet, name, rows) in zip(later, origins[1:], strict=True):
        known, said = (np.array(words, object)[codes] for codes, words, _ in map(cells.spoken, (merged, column)))
        if (clash := (said != "") & (known != "") & (said != known)).any():
            raise sheet.error(int(rows[clash.argmax()]), name, "contradicts an earlier file's outcome: make them agree")
        merged = merged.where(known != "", column)
    return merged
