"""Tables with a column per expert and class, named like "forest:spam", "forest_spam" or "spam.forest"."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxminimax.tables import cells, predictions, two_outcomes
from jaxminimax.tables.cells import TRUTH
from jaxminimax.tables.columns import each_numbers
from jaxminimax.tables.flags import Flags
from jaxminimax.tables.meanings import is_positive, is_usual
from jaxminimax.tables.outcomes import Labels, blame, merge
from jaxminimax.tables.reading import Reading
from jaxminimax.tables.sheet import Sheet, TableError, counted, listed

SEPARATOR = re.compile(r"[-:_./| =\[(]+")
MOST_CLASSES = 25_000
DEPTH = 3  # the most separators in the shorter part of a name

Split = dict[str, tuple[str, str]]  # a column's expert and class


class Groups(NamedTuple):
    columns: dict[str, list[str]]  # each expert's, in the order of the classes
    classes: list[str]  # as words
    class_names: tuple[str, ...]


def find_groups(sheet: Sheet, names: list[str], seen: list[str], flags: Flags) -> Groups | None:
    """The experts' columns, if the names fall into groups that add up to 1 or end in the outcomes' classes."""
    told = {*seen, *filter(None, [flags.target])}

    def merit(groups: Groups) -> tuple[int, int, int]:
        covered = len(groups.columns) * len(groups.classes)
        return covered, len(told.intersection(groups.classes)), -len("".join(groups.classes))

    found = sorted(filter(None, map(_grouped, _splits(names, told))), key=merit, reverse=True)
    return next((groups for groups in found if _convincing(sheet, groups, told, flags)), None)


def _splits(names: list[str], told: set[str]) -> Iterator[Split]:
    """Ways to cut each name in two: at a known class, or at the same separator from either end."""
    words = sorted((word for word in told if not cells.is_number(word)), key=len, reverse=True)
    if 0 < len(words) <= len(names):
        ending = re.compile(rf"(.*?)(?:^|{SEPARATOR.pattern})({'|'.join(map(re.escape, words))})[\])]?", re.I)
        yield {name: (found[1], found[2]) for name in names if (found := ending.fullmatch(name))}
    cuts = {name: [found.span() for found in SEPARATOR.finditer(name)] for name in names}
    for depth in range(min(DEPTH, max(map(len, cuts.values()), default=0))):
        for k in (-1 - depth, depth):
            parts = {
                name: (name[: spans[k][0]], name[spans[k][1] :].rstrip("])"))
                for name, spans in cuts.items()
                if len(spans) > depth
            }
            yield parts
            yield {name: (last, first) for name, (first, last) in parts.items()}
    yield {name: ("", name) for name in names}


def _grouped(split: Split) -> Groups | None:
    """The experts that have the commonest set of two or more classes."""
    if not 1 < len({class_name for _, class_name in split.values()}) <= MOST_CLASSES:
        return None
    experts: dict[str, dict[str, str]] = defaultdict(dict)
    for name, (expert, class_name) in split.items():
        experts[expert][class_name.lower()] = name
    sets = Counter(frozenset(columns) for columns in experts.values() if len(columns) > 1)
    if not sets:
        return None
    usual = sets.most_common(1)[0][0]
    experts = {expert or "model": columns for expert, columns in experts.items() if columns.keys() == usual}
    first = next(iter(experts.values()))
    return Groups(
        {expert: [columns[key] for key in first] for expert, columns in experts.items()},
        [cells.word(key) for key in first],
        tuple(split[name][1] for name in first.values()),
    )


def _convincing(sheet: Sheet, groups: Groups, told: set[str], flags: Flags) -> bool:
    classes, alone = set(groups.classes), len(groups.columns) == 1
    if "" in classes or len(classes) < len(groups.classes):
        return False
    words = {word for word in classes & told if not cells.is_number(word)}
    if not alone and len(words) > 1:
        return True
    # One group may as well be experts named model_0 and model_1.
    if alone and not (classes & told - {"0", "1"} or ":" in next(iter(groups.columns.values()))[0]):
        return False
    fractions = False
    for columns in list(groups.columns.values())[:5]:
        parsed = list(each_numbers(sheet.frame, columns, flags.sentinels, cells.PROBE))
        values = np.array([part.values / (100 if flags.percent or part.percent is not None else 1) for part in parsed])
        sums = np.nansum(values, axis=0)[~np.isnan(values).all(axis=0)]
        if any(part.unreadable is not None and part.unreadable.all() for part in parsed):
            return False
        if 10 * np.count_nonzero(np.abs(sums - 1) > _tolerance(len(columns))) > len(sums):
            return False
        fractions |= bool(cells.fractional(values).any())
    return fractions or (not alone and bool(told) and told <= classes and len(sheet.frame) > 2)


def _tolerance(count: int) -> float:
    """How far from 1 the chances of so many classes may add up, after rounding to two decimals."""
    return min(max(0.005 * count, 0.02), 0.05) + 1e-9


def read(
    sheet: Sheet, names: list[str], groups: Groups, columns: list[Labels], seen: list[str], flags: Flags
) -> Reading:
    """(N, T, K) chances, or the binary game if --positive or the classes' names say which class is 1."""
    positive = flags.target
    if positive is None and len(groups.classes) == 2 and is_usual(groups.classes):
        positive = next((word for word in groups.classes if TRUTH.get(word)), None)
    if positive is not None:
        return _one_class(sheet, names, groups, positive, columns, seen, flags)

    classes = {word: k for k, word in enumerate(groups.classes)}
    for word in (word for word in seen if word not in classes):
        mend = "mend it, or pass --missing-outcome if it marks a gap, or --positive CLASS if it is 0 or 1"
        raise blame(columns, word, f"is none of the columns' classes, {listed(groups.class_names)}: {mend}")
    known = {word: classes[word] for word in seen}
    outcomes = merge(columns, lambda labels: labels.values(known), len(sheet.frame))

    flat = [name for group in groups.columns.values() for name in group]
    matrix, kept, _ = predictions.collect(sheet, flat, {}, replace(flags, experts=flat))
    notes = [f"Read a column per expert and class, for {listed(groups.class_names)}."]
    notes += predictions.clip_rounding(matrix) + two_outcomes.check_range(sheet, matrix, kept, ["0"], flags)
    rows, blank = dict(zip(kept, matrix, strict=True)), np.full(len(sheet.frame), np.nan)
    experts = {expert: group for expert, group in groups.columns.items() if any(name in rows for name in group)}
    chances = np.array([np.stack([rows.get(name, blank) for name in group], axis=1) for group in experts.values()])
    notes += _normalise(sheet, chances, list(experts.values()))

    grouped = set(flat)
    left_out = {
        "no column per class": [name for name in names if name not in grouped],
        "no predictions": [name for expert, group in groups.columns.items() if expert not in experts for name in group],
    }
    return Reading(chances, outcomes, experts, flags.loss or "zero-one", classes, groups.class_names, left_out, notes)


def _normalise(sheet: Sheet, chances: np.ndarray, columns: list[list[str]]) -> list[str]:
    """Make each prediction add up to 1, in place. A blank beside chances that already do is 0."""
    blank = np.isnan(chances)
    chances[blank & ~blank.all(axis=2, keepdims=True)] = 0
    sums = chances.sum(axis=2)
    if (bad := np.abs(sums - 1) > _tolerance(chances.shape[2])).any():
        row = int(bad.any(axis=0).argmax())
        k = int(bad[:, row].argmax())
        mend = "give chances that add up to 1, or pass --positive CLASS to use one column of each expert"
        raise sheet.error(row, columns[k][0], f"and the other classes' chances add up to {sums[k, row]:.4g}: {mend}")
    chances /= sums[..., None]
    off = int(np.count_nonzero(np.abs(sums - 1) > 1e-3))
    return [f"Scaled {counted(off, 'rounded prediction')} to add up to 1."] if off else []


def _one_class(
    sheet: Sheet, names: list[str], groups: Groups, positive: str, columns: list[Labels], seen: list[str], flags: Flags
) -> Reading:
    k = next((k for k, word in enumerate(groups.classes) if is_positive(word, positive)), None)
    if k is None:
        raise TableError(
            f"--positive is {positive!r}, but {sheet.label} has a column per expert for each of "
            f"{listed(groups.class_names)}: give one of those, or name the experts' columns with --experts."
        )
    experts = {group[k]: expert for expert, group in groups.columns.items()}
    others = {name for group in groups.columns.values() for name in group} - set(experts)
    found = two_outcomes.read(
        sheet, [name for name in names if name not in others], columns, seen, flags, groups.classes
    )
    short = {experts.get(name, name): groups.columns.get(experts.get(name, ""), [name]) for name in found.columns}
    if len(short) == len(found.columns):
        # The class's own column comes first, as errors point there.
        found.columns = {expert: sorted(group, key=others.__contains__) for expert, group in short.items()}
    found.notes.append(f"Of a column per expert and class, took those for {groups.class_names[k]!r}.")
    return found
