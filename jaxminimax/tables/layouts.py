"""Layouts that other tools write: a file per model, hubverse folders, Nixtla frames and lm-evaluation-harness logs."""

import json
import os
import re
from dataclasses import replace
from pathlib import Path, PurePath
from typing import cast

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxminimax.tables import cells, ids, panels, quantiles, reshape
from jaxminimax.tables.sheet import OBSERVED, OUTCOME_NAMES, Flags, Sheet, TableError, check_size, counted, listed
from jaxminimax.tables.sources import Source, load, paths

LOG_FIELDS = {"doc_id", "target", "filtered_resps"}
HUB_COLUMNS, NIXTLA_COLUMNS = {"output_type", "output_type_id", "value"}, {"unique_id", "ds"}
HUB_SUFFIXES = (".csv", ".csv.gz", ".parquet", ".arrow")


def table_sources(source: Source) -> list[Source]:
    """List the sources in `source`, with a hub's files for its folder. A list is one array, unless it holds tables."""
    kinds = str | os.PathLike | pd.DataFrame
    is_list = isinstance(source, list | tuple) and source and all(isinstance(item, kinds) for item in source)
    found: list[Source] = []
    for item in cast(list, source) if is_list else [source]:
        if not isinstance(item, str | os.PathLike) or not (folder := Path(item).expanduser()).is_dir():
            found.append(item)
            continue
        folder = folder / "model-output" if (folder / "model-output").is_dir() else folder
        inside = sorted(folder.glob("[!.]*/[!.]*")) or sorted(folder.glob("[!.]*"))
        if not (files := [str(path) for path in inside if path.name.lower().endswith(HUB_SUFFIXES)]):
            raise TableError(f"cannot open {item}: give a file, or a hub's folder that has a folder for each model.")
        found += files
    return found


def load_wide(sources: list[Source], flags: Flags) -> Sheet:
    """Load a table of any shape, with a row per round."""
    if len(sources) > 1 and (flags.transpose or flags.is_long):
        raise TableError("several tables need a row per round each: leave out --transpose and --long, or give one.")
    ignore = flags.ignore if len(sources) == 1 else None
    sheets = [load(source, transpose=flags.transpose, ignore=ignore) for source in sources]
    if not flags.release and not flags.is_long:
        if any(sheet.find("value") and HUB_COLUMNS.issubset(map(_hub_name, sheet.names)) for sheet in sheets):
            return ids.keyed(_from_hub(sheets, paths(*sources), flags), flags.id)
        if len(sheets) > 1 and all(NIXTLA_COLUMNS.issubset(sheet.names) for sheet in sheets):
            sheets = _with_future(sheets, flags)
        sheets = [_from_log(sheet) if LOG_FIELDS.issubset(sheet.names) else sheet for sheet in sheets]
        _check_no_units(sheets[0], flags)
    if len(sheets) > 1:
        if len(names := paths(*sources)) < len(sheets):
            raise TableError("data frames have no names to give their models: join them into one, or pass files.")
        return _join_models([ids.keyed(sheet, flags.id) for sheet in sheets], _model_names(names), flags)
    sheet = quantiles.with_levels(sheets[0], quantiles.find_levels(sheets[0], flags), flags)
    return ids.keyed(reshape.widened(sheet, flags.long_columns, flags) if flags.is_long else sheet, flags.id)


def _stacked(sheets: list[Sheet]) -> Sheet:
    """Put the rows of each sheet below those of the last. A column that one lacks is blank there."""
    if len(sheets) == 1:
        return sheets[0]
    starts = np.cumsum([0, *(len(sheet.frame) for sheet in sheets)])
    check_size("the table that the files make together", starts[-1] * len(sheets[0].names))
    parts = [pa.table({name: cells.as_strings(column) for name, column in sheet.frame.items()}) for sheet in sheets]
    whole = pa.concat_tables(parts, promote_options="default")

    def place(row: int, name: str) -> str:
        k = int(np.searchsorted(starts, row, side="right")) - 1
        return f"{sheets[k].label}, {sheets[k].place(row - starts[k], name)}"

    notes = [note for sheet in sheets for note in sheet.notes]
    return Sheet("the table", cells.side_by_side(whole.columns, whole.column_names), place, notes)


def _hub_name(name: str) -> str:
    return name.lower().replace(" ", "_")


def _from_hub(sheets: list[Sheet], files: tuple[str, ...], flags: Flags) -> Sheet:
    """Give each model of a forecast hub a column. The other columns say what was forecast."""
    if flags.loss is not None and not flags.is_real:
        raise TableError(f"a hub's forecasts are numbers, but --loss {flags.loss} is for classes: leave it out.")
    models = [PurePath(name).parent.name.removeprefix("model_id=") for name in files]
    if len(set(models)) == 1:  # the files of one folder are named by their date and their model
        models = [re.sub(r"(?i)^\d{4}-\d\d-\d\d-|(\.csv|\.parquet|\.gz)+$", "", PurePath(name).name) for name in files]
    for sheet, model in zip(sheets, models if len(models) == len(sheets) else ["model"] * len(sheets), strict=True):
        sheet.frame.columns = list(map(_hub_name, sheet.names))
        if lacking := sorted(HUB_COLUMNS.difference(sheet.names)):
            raise TableError(f"{sheet.label} lacks {listed(lacking)}, which a hub's files have: mend it, or move it.")
        if "model_id" not in sheet.names:
            sheet.frame["model_id"] = cells.series(pa.repeat(model, len(sheet.frame)))
    sheet = _stacked(sheets)

    # Of the kinds of forecast that suit the loss, take the one that most models give.
    kinds = cells.spoken(sheet.frame["output_type"])
    suited = {"square": ["mean", "median"], "absolute": ["median", "mean"]}.get(flags.loss or "", [])
    masks = {kind: kinds.lookup({kind: True}, False) for kind in (*suited[:1], "quantile", *suited[1:])}
    kind = max(masks, key=lambda kind: sheet.frame["model_id"][masks[kind]].nunique() if suited else 0)
    if not masks[kind].any():
        mend = "pass --loss square or absolute for means or medians"
        raise TableError(f"{sheet.label} has no quantiles, but only {listed(sorted(set(kinds.words)))}: {mend}.")
    kept, notes = masks[kind], []
    if others := sorted(set(kinds.words) - {kind}):
        notes.append(f"Left out the rows whose output_type is {listed(others)}.")
    for name in filter(None, map(sheet.find, ("target_end_date", "target_date"))):
        if (undated := kept & cells.spoken(sheet.frame[name]).lookup({"": True}, False)).any():
            notes.append(f"Left out {counted(int(undated.sum()), 'row')} with no {name!r}.")
            kept = kept & ~undated
    sheet = sheet if kept.all() else sheet.rows(np.flatnonzero(kept))

    rest = [name for name in sheet.names if name not in {*HUB_COLUMNS, "model_id"} and not name.startswith("unnamed:")]
    truth = [name for name in rest if name == sheet.find(flags.outcome or "") or name in OUTCOME_NAMES + OBSERVED]
    ignored = {*rest} & {part for given in flags.ignore or () for part in str(given).split(",")}  # others are models
    keys = [name for name in rest if name not in ignored and (name == "target" or name not in truth)]
    alike = {name: ids.alike(sheet.frame[name]) for name in keys}  # one team writes 01, and another 1
    shown = [*rest, "model_id", "value", *["output_type_id"] * (kind == "quantile")]
    frame = sheet.frame[shown].assign(**alike, **dict.fromkeys(ignored, ""))
    sheet = replace(sheet, frame=frame, notes=[*sheet.notes, *notes])
    sheet = quantiles.with_levels(sheet, "output_type_id" if kind == "quantile" else None, flags)
    wide = reshape.widened(sheet, ["+".join(keys), "model_id", "value"], flags)
    wide.notes[len(sheet.notes)] = f"Read a forecast hub, with a forecast for each {listed(keys)}."
    return replace(wide, frame=wide.frame.drop(columns=wide.key or []), key=None)


def _with_future(sheets: list[Sheet], flags: Flags) -> list[Sheet]:
    """Stack Nixtla's future rows below its past ones. They are issued on the last date of their series' past."""
    past: list[Sheet] = []
    future: list[Sheet] = []
    for part in sheets:
        name = part.find(flags.outcome or "y")
        (past if name and any(cells.spoken(part.frame[name]).words) else future).append(part)
    if not past or not future or flags.id:
        return sheets
    for part in future:
        if unknown := [name for name in part.names if not past[0].find(name) and not ids.named_as_id(name)]:
            raise TableError(f"{part.label} has {listed(unknown)}, which {past[0].label} lacks: delete or add that.")
    sheet = _stacked([*past, *future])
    sheet.notes.append(f"Took the rows of {listed([part.label for part in future])} for forecasts of the future.")
    if "cutoff" in sheet.names:
        is_past = np.arange(len(sheet.frame)) < sum(len(part.frame) for part in past)
        dates, series = pd.Series(panels.read_dates(sheet, "ds"))[is_past], sheet.groups(["unique_id"])
        last = dates.groupby(series[is_past]).idxmax().reindex(series, fill_value=int(dates.argmax())).to_numpy()
        blank = pc.and_(pc.equal(sheet.text("cutoff"), ""), ~is_past)
        sheet.frame["cutoff"] = cells.series(pc.if_else(blank, sheet.text("ds").take(last), sheet.text("cutoff")))
    return [sheet]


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
