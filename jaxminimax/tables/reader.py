"""The one reader of prediction tables."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from jaxminimax.tables import chances, classes, copies, gaps, ids, per_model, reals, reshape, two_outcomes
from jaxminimax.tables.flags import REAL_LOSSES, Flags, Names, Values
from jaxminimax.tables.meanings import seen_words
from jaxminimax.tables.outcomes import Labels, gather, no_column, several
from jaxminimax.tables.reading import Reading
from jaxminimax.tables.sheet import OUTCOME_NAMES, Sheet, as_list, counted, listed
from jaxminimax.tables.sources import Source, load, paths
from jaxminimax.tables.table import Table


def read(
    source: Source,
    *,
    outcome: str | None = None,
    outcomes: Source | None = None,
    unlabelled: bool = False,
    positive: str | float | None = None,
    percent: bool = False,
    experts: Names = None,
    ignore: Names = None,
    missing: str | None = None,
    missing_value: Values = None,
    transpose: bool = False,
    long: bool = False,
    long_columns: str | Sequence[str] | None = None,
    loss: str | None = None,
    level: float | None = None,
    id: str | Sequence[str] | None = None,
    missing_outcome: Values = None,
    live: bool = False,
) -> Table:
    """Read a table with a row per round and a column per expert.

    Each keyword is the command line's flag of the same name, which is how errors spell it.

    Args:
        source: a path, "-" for standard input, a data frame, an array, or a list of paths with a file per expert.
        outcome: the outcome column, unless it is named outcome, label, gold, obs, y, target or truth.
        outcomes: a second source, or a list of paths, with outcomes for some or all rounds, joined on the ids.
            A plan or a labels file is known by its stamps, which also give `positive` if that is left out.
        unlabelled: accept a table that has no outcome column.
        positive: the class that counts as 1. Every other class is 0.
        percent: bare numbers run from 0 to 100.
        experts: names or wildcards of the only columns that are experts.
        ignore: names or wildcards of columns that are not.
        missing: a missing prediction is "half", the round's "mean", or an "error". By default it is 1/2 in the
            binary game, and stays a gap in any other.
        missing_value: numbers or words that mark a missing cell, beside blank, NA and NaN.
        transpose: the source has a row per expert.
        long: the source has a row per round, expert and prediction.
        long_columns: those three columns, in that order, if their names do not tell. It implies `long`. Join
            several with "+" where together they name the round or the expert.
        loss: "zero-one", "brier" or "log" for classes, which need none; "absolute", "square" or "pinball" for
            real outcomes.
        level: the quantile of the pinball loss.
        id: the column of ids, and then that of `outcomes` if it has another name.
        missing_outcome: what marks a missing outcome. Given it, `missing_value` is for predictions alone.
        live: the table will grow, so a column that is still empty is an expert who has yet to predict.

    Returns:
        A `Table`, whose `experts` has a row per expert.

    Raises:
        TableError: the table is malformed or can be read in two ways.

    Example:
        >>> import pandas as pd
        >>> frame = pd.DataFrame({"a": ["cat", "owl"], "b": ["dog", None], "label": ["cat", "dog"]})
        >>> table = jm.tables.read(frame)
        >>> table.class_names, table.experts.tolist(), table.outcomes.tolist()
        (('cat', 'dog', 'owl'), [[0, 2], [1, -1]], [0.0, 1.0])
    """
    flags = Flags(
        outcome=None if outcome is None else str(outcome),
        unlabelled=unlabelled,
        positive=positive,
        percent=percent,
        experts=experts,
        ignore=ignore,
        missing=missing,
        missing_value=missing_value,
        transpose=transpose,
        long=long,
        long_columns=long_columns,
        loss=loss,
        level=level,
        id=id,
        missing_outcome=missing_outcome,
        live=live,
    )
    from jaxminimax.tables import answers, stamps

    files, outcomes = stamps.sort_out(outcomes, source)
    if files:
        keywords = {field.name: getattr(flags, field.name) for field in fields(flags) if field.name != "as_0_1"}
        return answers.read(source, files, keywords | {"outcomes": outcomes}, strict=False).table
    return _read(source, several(outcomes), flags)


def read_as_0_1(source: Source, *, outcomes: Source | None = None, **keywords: Any) -> Table:
    """The predictions and ids that release 0.1.0 made of a table, which its stamps hold a hash of."""
    return _read(source, several(outcomes), Flags(**keywords, as_0_1=True))


def _read(source: Source, outcomes: list[Source], flags: Flags) -> Table:
    files = per_model.files(source)
    sheet = _wide_sheet(files, flags)
    chosen, ignored = sheet.select(flags.experts, "--experts"), sheet.select(flags.ignore, "--ignore")
    if not chosen:
        reshape.check_not_long(sheet)

    columns, notes = gather(files, sheet, outcomes, flags.outcome, ignored)
    if not columns and not flags.unlabelled:
        raise no_column(sheet)
    own = [labels.name for labels in columns if labels.sheet is sheet]
    left_out = _set_aside(sheet, own, chosen, ignored)
    excluded = {*own, *(name for names in left_out.values() for name in names)}

    found = _interpret(sheet, [name for name in sheet.names if name not in excluded], columns, flags)
    for reason, group in found.left_out.items():
        left_out.setdefault(reason, []).extend(group)
    if len(found.columns) == 1 and not chosen and not flags.is_long:
        reshape.check_not_long(sheet, left_out.get("ids or dates", []) + left_out.get("text", []))

    notes += found.notes
    if columns and (blank := int(np.isnan(found.outcomes).sum())):
        notes.append(f"The outcome is blank in {blank:,} of {counted(len(found.outcomes), 'round')}.")
    notes += [f"Left out {listed(group)} ({reason})." for reason, group in left_out.items() if group]
    notes += gaps.sentinel_notes(flags)
    if not own:
        notes.append(copies.no_outcome_note(found))
    notes += copies.warnings(found)
    matrix, absent, filled = gaps.fill(sheet, found, flags.missing)

    used = {*own, *(name for group in found.columns.values() for name in group)}
    key, details = ids.ids_and_details(sheet, used, left_out.get("no predictions", []))
    return Table(
        experts=matrix,
        outcomes=found.outcomes,
        names=tuple(found.columns),
        ids=key,
        details=details,
        outcome=columns[0].name if columns else None,
        classes=found.classes,
        notes=(*notes, *filled),
        sources=paths(*files, *outcomes),
        loss=found.loss,
        level=None if flags.level is None else float(flags.level),
        class_names=found.class_names,
        gaps=absent,
    )


def _wide_sheet(files: list[Source], flags: Flags) -> Sheet:
    """The cells, with a row per round."""
    if len(files) > 1:
        return per_model.joined(files, flags)
    sheet = load(files[0], transpose=flags.transpose, ignore=as_list(flags.ignore))
    if flags.is_long:
        sheet = reshape.widened(sheet, flags.long_columns, flags.outcome)
    ids.check_no_summary(sheet)
    return ids.keyed(sheet, flags.id)


def _interpret(sheet: Sheet, names: list[str], columns: list[Labels], flags: Flags) -> Reading:
    """Read the columns `names` as the experts of whichever game they fit."""
    if flags.loss in REAL_LOSSES:
        return reals.read(sheet, names, columns, flags)
    seen = seen_words(columns, flags)
    if flags.as_0_1:
        return two_outcomes.read(sheet, names, columns, seen, flags)
    if groups := chances.find_groups(sheet, names, seen, flags):
        return chances.read(sheet, names, groups, columns, seen, flags)
    return classes.read(sheet, names, columns, seen, flags) or two_outcomes.read(sheet, names, columns, seen, flags)


def _set_aside(sheet: Sheet, own: list[str], chosen: set[str], ignored: set[str]) -> dict[str, list[str]]:
    """The columns that the flags, the layout or their names rule out, by the reason."""
    left_out: dict[str, list[str]] = {}
    for name in sheet.names:
        if name in own or (name in chosen and name not in ignored and name != sheet.key):
            continue
        if name in ignored:
            reason = "--ignore"
        elif chosen:
            reason = "not among --experts"
        elif name.lower() in OUTCOME_NAMES:
            reason = "named like an outcome"
        elif name == sheet.key or (ids.named_as_id(name) and ids.is_id(name, sheet.frame[name])):
            reason = "ids or dates"
        elif name in sheet.aside:
            reason = "no expert"
        else:
            continue
        left_out.setdefault(reason, []).append(name)
    return left_out
