"""The plain reader: from sources to a `Table`, by way of a sheet with a row per round. It knows nothing of stamps."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from jaxminimax.tables import cells, classes, ids, layouts, panels, predictions, probabilities, quantiles, reshape
from jaxminimax.tables.outcomes import Outcomes, gather, several
from jaxminimax.tables.predictions import Reading
from jaxminimax.tables.sheet import OUTCOME_NAMES, Flags, Sheet, TableError, counted, listed
from jaxminimax.tables.sources import Source, load, paths
from jaxminimax.tables.table import Ratings, Table

ENOUGH = 8  # rounds. On fewer, a true expert is often perfect.
BAND = r"(?i).+[-_ ](lo|hi)[-_ ][\d.]+"  # an end of an interval, as Nixtla names it
RATING_NAMES = {
    "user": ("user", "customer reviewer rater member"),
    "item": ("item", "movie film product book song track", "title"),
    "rating": ("rating", "score stars"),
}


def read_plain(source: Source, *, outcomes: Source | None = None, **keywords: Any) -> Table:
    """Read a table as `read` does, but take no file for a plan or a labels file. The keywords are those of `Flags`."""
    flags, files, others = Flags(**keywords), layouts.table_sources(source), several(outcomes)
    sheet = layouts.load_wide(files, flags)
    flags = replace(flags, loss=flags.loss or ("pinball" if sheet.level else "zero-one" if sheet.labels else None))
    if flags.loss == "pinball" and flags.level is None and sheet.level is None:
        raise TableError("--loss pinball needs the quantile that the experts predict: pass --level, such as 0.9.")
    chosen, ignored = sheet.select(flags.experts, "--experts"), sheet.select(flags.ignore, "--ignore")
    if not chosen:
        reshape.check_not_long(sheet, flags)

    roles = panels.Roles() if flags.release else panels.find_roles(sheet, flags, chosen - ignored)
    truth = gather(files, sheet, roles, others, flags)
    own = [truth.own.name] if truth.own else []
    left_out = _set_aside(sheet, roles, own, chosen, ignored)
    excluded = {*own, *(name for names in left_out.values() for name in names)}
    found = _interpret(sheet, [name for name in sheet.names if name not in excluded], truth, flags)
    for reason, group in found.left_out.items():
        left_out.setdefault(reason, []).extend(group)
    if len(found.columns) == 1 and not (
        chosen or sheet.keys or sheet.level or roles.issued or flags.series or flags.id
    ):
        reshape.check_no_pairs(sheet, left_out.get("ids or dates", []) + left_out.get("text", []))
    levels, level_column = None, sheet.level
    if sheet.level:
        rest = [name for name in left_out.get("ids or dates", []) if not ids.is_key(sheet.text(name))]
        keys = [name for name in roles.keys or rest if name != sheet.level]
        sheet, found, levels = quantiles.fold_levels(sheet, keys, found)

    used = {*own, *(name for group in found.columns.values() for name in group)}
    key, details = ids.ids_and_details(sheet, used, left_out.get("no predictions", []))
    notes = [*sheet.notes, *truth.notes, *found.notes]
    # A chance can stand in for a missing one, but no number can.
    idle = np.isnan(found.experts).all(axis=(0, 2) if levels else 0) if flags.is_real else np.zeros(1, bool)
    if flags.missing != "error" and 0 < idle.mean() < 1:
        kept, which = np.flatnonzero(~idle), f"{key.name} {listed(cells.text(key[idle]).to_pylist(), 4)}"
        notes.append(f"Left out {counted(int(idle.sum()), 'row')} that no expert predicts: {which}.")
        found = replace(found, experts=found.experts[:, kept], outcomes=found.outcomes[kept])
        key, details = key.iloc[kept].reset_index(drop=True), details.iloc[kept].reset_index(drop=True)
    if truth.columns and (blank := int(np.isnan(found.outcomes).sum())):
        notes.append(f"The outcome is blank in {blank:,} of {counted(len(found.outcomes), 'round')}.")
    notes += [f"Left out {listed(group)} ({reason})." for reason, group in left_out.items() if group]
    notes += _sentinel_notes(flags) + ([] if own else [_no_outcome_note(found)]) + _copy_warnings(found)
    matrix, gaps, filled = _fill_gaps(sheet, found, flags)
    return Table(
        experts=matrix,
        outcomes=found.outcomes,
        names=tuple(found.columns),
        ids=key,
        details=details,
        outcome=truth.columns[0].name if truth.columns else None,
        classes=found.classes,
        notes=(*notes, *filled),
        sources=paths(*files, *others),
        loss=found.loss,
        level=None if flags.level is None else float(flags.level),
        class_names=found.class_names,
        gaps=gaps,
        levels=levels,
        level_column=level_column,
        _roles=roles,
    )


def _set_aside(
    sheet: Sheet, roles: panels.Roles, own: list[str], chosen: set[str], ignored: set[str]
) -> dict[str, list[str]]:
    """List the columns that the flags, the layout or their names rule out, by the reason."""
    left_out: dict[str, list[str]] = {}
    keys = {sheet.key, sheet.level, *roles.keys}
    bands = {name for name in sheet.names if roles.date and re.fullmatch(BAND, name)}
    bands |= {f"{name}-median" for name in sheet.names if bands or "unique_id" in keys}
    for name in sheet.names:
        if name in own or (name in chosen and name not in ignored and name != sheet.key):
            continue
        if name in ignored:
            reason = "--ignore"
        elif chosen:
            reason = "not among --experts"
        elif name.lower() in OUTCOME_NAMES and name not in roles.keys:
            reason = "named like an outcome"
        elif name in keys or (ids.named_as_id(name) and ids.is_id(name, sheet.frame[name])):
            reason = "ids or dates"
        elif name in bands:
            reason = "a model's interval or median"
        elif name in sheet.aside:
            reason = "no expert"
        else:
            continue
        left_out.setdefault(reason, []).append(name)
    return left_out


def _interpret(sheet: Sheet, names: list[str], truth: Outcomes, flags: Flags) -> Reading:
    """Read the columns `names` as the experts of whichever game they fit."""
    if flags.is_real:
        return predictions.read_reals(sheet, names, truth, flags)
    if flags.release == "0.1.0":  # which knew only the binary game
        return probabilities.read_binary(sheet, names, truth, flags)
    if not sheet.labels and (groups := probabilities.find_groups(sheet, names, truth.seen, flags)):
        return probabilities.read_chances(sheet, names, groups, truth, flags)
    if found := classes.read_classes(sheet, names, truth, flags):
        return found
    try:
        return probabilities.read_binary(sheet, names, truth, flags)
    except TableError:  # perhaps for a "maybe" among yes and no, which is then a class that is never right
        if flags.release or not (found := classes.read_classes(sheet, names, truth, flags, sure=True)):
            raise
        return found


def _sentinel_notes(flags: Flags) -> list[str]:
    kinds = {"prediction": flags.sentinels, "outcome": flags.outcome_sentinels}
    if not flags.missing_outcome:
        kinds = {"value. For outcomes alone, pass --missing-outcome": flags.sentinels}
    return [f"Took {listed(sorted(words))} for a missing {kind}." for kind, words in kinds.items() if words]


def _fill_gaps(sheet: Sheet, found: Reading, flags: Flags) -> tuple[np.ndarray, np.ndarray | None, list[str]]:
    """Return the predictions as --missing wants them, the (N, T) mask of the gaps if there are any, and notes."""
    matrix, are_labels, missing = found.experts, found.experts.dtype.kind == "i", flags.missing
    gaps = matrix < 0 if are_labels else np.isnan(matrix if matrix.ndim == 2 else matrix[..., 0])
    if not gaps.any():
        return matrix, None, []
    gaps.flags.writeable = False
    described = f"{counted(int(np.count_nonzero(gaps)), 'missing prediction')} of {gaps.size:,}"
    if missing is None and found.loss is not None:
        return matrix, gaps, [f"Kept {described} as gaps."]
    if missing == "error":
        row = int(gaps.any(axis=0).argmax())
        column = list(found.columns.values())[gaps[:, row].argmax()][0]
        raise sheet.error(row, column, "is a missing prediction: fill it in, or give --missing another value")
    if missing == "half" and flags.is_real:
        raise TableError(f"--missing half is for chances, but --loss {flags.loss} for numbers: pass --missing mean.")

    even: float | np.ndarray = np.nan if flags.is_real else 0.5 if found.is_binary else 1 / len(found.class_names)
    if are_labels:
        if not flags.release:  # a class that only a later outcome names must not change an earlier prediction
            count = max(int(matrix.max()) + 1, 2)
            even = (np.arange(len(found.class_names)) < count) / count
        matrix = classes.one_hot(sheet, matrix, len(found.class_names))
    holes = gaps if matrix.ndim == 2 else gaps[..., None]
    filler, how = np.full(matrix.shape[1:], even), "1/2" if matrix.ndim == 2 else "equal chances"
    if missing == "mean":
        present = len(matrix) - holes.sum(axis=0)
        np.divide(matrix.sum(axis=0, where=~holes), present, out=filler, where=present > 0)
        silent = int(np.count_nonzero(present == 0))
        how = "the round's mean" + (f", or with {how} in the {counted(silent, 'round')} with none" if silent else "")
    np.copyto(matrix, filler, where=holes)
    return matrix, gaps, [f"Filled in {described} with {how}."]


def _no_outcome_note(found: Reading) -> str:
    """Say that no column was taken for the outcome, and point to the experts that could be one."""
    start = "No column of the table was taken for the outcome"
    if found.is_binary and (hard := found.named(~((found.experts > 0) & (found.experts < 1)).any(axis=1))):
        mend = "If one is the outcome, pass --outcome COLUMN."
        return f"{start}, so these columns of 0 and 1 are experts: {listed(hard, 4)}. {mend}"
    return f"{start}."


def _copy_warnings(found: Reading) -> list[str]:
    """Name each expert that is the outcome, 1 less the outcome or 1 less another expert."""
    matrix, known = found.experts, np.flatnonzero(~np.isnan(found.outcomes))

    def equal_to(values: np.ndarray) -> list[str]:
        same = (matrix[:, known[:64]] == values[known[:64]]).all(axis=1)  # which rules out nearly all
        same[same] = (matrix[same][:, known] == values[known]).all(axis=1)
        return found.named(same)

    suspects = {}
    # A good expert is often right on the few rounds that were labelled.
    if matrix.ndim == 2 and len(known) >= max(ENOUGH, len(found.outcomes) / 2) and np.ptp(found.outcomes[known]):
        suspects["the outcome"] = equal_to(found.outcomes)
        suspects["1 less the outcome"] = equal_to(1 - found.outcomes) if found.is_binary else []
    if found.is_binary and matrix.shape[1] >= ENOUGH:
        names = list(found.columns)
        suspects |= {f"1 less {names[first]!r}": [names[k]] for k, first in _complements(matrix)[:5]}
    return [
        f"Warning: {listed(names)} {'is' if len(names) == 1 else 'are'} {what} in every round. "
        f"If that is no true expert, pass --ignore {','.join(names[:10])!r}."
        for what, names in suspects.items()
        if names
    ]


def _complements(matrix: np.ndarray) -> list[tuple[int, int]]:
    """Pair each row with an earlier one if they add up to 1 throughout. Constant rows are fair experts."""
    start = np.nan_to_num(matrix[:, :256], nan=0.5)
    codes = np.rint(start * 1e6).astype(np.int64)
    # Many hard votes on few rounds hold opposites by chance.
    telling = ((start > 0) & (start < 1)).any(axis=1) | (len(matrix) ** 2 < 2 ** (start.shape[1] - 5))
    earlier: dict[bytes, int] = {}
    pairs = []
    for k in map(int, np.flatnonzero(telling & (np.ptp(codes, axis=1) > 0))):
        first = earlier.get((10**6 - codes[k]).tobytes())
        if first is not None and np.allclose(matrix[k], 1 - matrix[first], rtol=0, atol=2e-6, equal_nan=True):
            pairs.append((k, first))
        earlier.setdefault(codes[k].tobytes(), k)
    return pairs


def read_ratings(
    source: Source, *, user: str | None = None, item: str | None = None, rating: str | None = None
) -> Ratings:
    """Read a row per rating, in any format that `read` takes.

    Args:
        source: a path, "-" for standard input, or a data frame.
        user: the column of users, if its name is unusual.
        item: the column of items, likewise.
        rating: the column of ratings, likewise.

    Returns:
        `Ratings`, with a (users, items) array.

    Raises:
        TableError: a column cannot be told, a rating is no number, or a user rated an item twice.

    Example:
        >>> import pandas as pd
        >>> rows = pd.DataFrame({"user": ["ann", "bo", "ann"], "item": ["up", "up", "jaws"], "rating": [9, 8, 3]})
        >>> jm.tables.read_ratings(rows).ratings.tolist()
        [[9.0, 3.0], [8.0, nan]]
    """
    sheet = load(source, role="ratings")
    found = reshape.find_parts(sheet, RATING_NAMES)
    columns = []
    for part, given in zip(RATING_NAMES, (user, item, rating), strict=True):
        name = found[part] if given is None else sheet.need(given, f"{part}=")
        if name is None or name in columns:
            raise TableError(f"{sheet.label}: cannot tell the {part} among {listed(sheet.names)}: pass {part}=COLUMN.")
        columns.append(name)
    user, item, rating = columns

    parsed = cells.numbers(sheet.frame[rating])
    bad = np.isinf(parsed.values) if parsed.unreadable is None else parsed.unreadable
    blank = np.isnan(parsed.values)
    if bad.any() or blank.all():
        raise sheet.error(bad, rating, "is not a rating: give a number")
    _, origin, items, users = reshape.grid(sheet, item, user, "keep one row per pair")
    matrix = np.where(origin < 0, np.nan, parsed.values[origin])

    notes = [*sheet.notes, f"Took users from {user!r}, items from {item!r} and ratings from {rating!r}."]
    if others := [name for name in sheet.names if name not in columns]:
        notes.append(f"Left out {listed(others)}.")
    if blank.any():
        notes.append(f"Took {counted(int(blank.sum()), 'blank rating')} for not rated.")
    return Ratings(matrix, tuple(users), tuple(items), tuple(notes), paths(source))
