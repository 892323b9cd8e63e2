"""Tables of probabilities: the chance of a 1, or a column per expert and class, named like "forest:spam"."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxminimax.tables import cells
from jaxminimax.tables.cells import TRUTH, each_numbers, each_spoken
from jaxminimax.tables.classes import FEW, WRAPPING
from jaxminimax.tables.outcomes import PAIRS, Outcomes, is_positive, is_usual
from jaxminimax.tables.predictions import Reading, collect
from jaxminimax.tables.sheet import Flags, Sheet, TableError, counted, listed

BITS = {"0", "1"}
ROUNDING = 1e-4  # how far outside [0, 1] a probability may lie
SEPARATOR = re.compile(r"[-:_./| =\[(]+")
DEPTH = 3  # the most separators in the shorter part of a name
MOST_CLASSES = 25_000

Split = dict[str, tuple[str, str]]  # a column's expert and class


def read_binary(sheet: Sheet, names: list[str], truth: Outcomes, flags: Flags, named: Sequence[str] = ()) -> Reading:
    """Read outcomes of 0 or 1, and experts who give the chance of a 1. `named` are classes in the columns' names."""
    classes, seen, positive = truth.bits(), truth.seen, flags.target
    outcomes = truth.numbered(classes)
    votes: dict[str, np.ndarray] = {}
    if positive is not None:
        if ways := truth.spelled_twice().get(positive):
            problem = f"is one of several spellings, {listed(ways)}: write them alike if they are one class"
            raise truth.error(positive, f"{problem}, or else rename one")
        complete = not np.isnan(outcomes).any()
        votes, voted = _votes(sheet, names, positive, seen, flags, complete)
        classes = voted | {word: int(is_positive(word, positive)) for word in named} | classes
        usual = positive in TRUTH and (1 in classes.values() or set(seen) <= {*TRUTH, "-1"})
        if positive not in classes and not usual and (complete or len(seen) > 1):
            raise TableError(f"--positive is {positive!r}, which no cell has: give one of {listed(seen)}.")
        classes = {positive: 1} | classes
    # The first few labels may lack the other half of a usual pair.
    if len(set(classes.values())) < 2 and all(TRUTH.get(word, 0) == value for word, value in classes.items()):
        classes |= {word: TRUTH.get(word, 0) for word in next((pair for pair in PAIRS if set(classes) <= pair), ())}
    classes = dict(sorted(classes.items(), key=lambda item: item[::-1]))
    matrix, names, left_out = collect(sheet, names, votes, flags)

    ones, zeros = ([word for word in classes if classes[word] == value] for value in (1, 0))
    notes = []
    if votes and complete and positive in seen and (never := sorted(set(voted) - {*seen, *named, *TRUTH})):
        notes.append(f"No outcome is {listed(never)}. If that marks a gap, pass it as --missing-value.")
    if classes != {"0": 0, "1": 1}:
        notes.append(f"Read {listed(ones)} as 1, and {listed(zeros) or 'any other class'} as 0.")
    if votes:
        notes.append(f"Read as votes for a class: {listed(list(votes))}.")
    low, high = cells.each(lambda end: end.reduce(matrix, axis=None, initial=0), (np.fmin, np.fmax), len(outcomes))
    outside = low < 0 or high > 1
    notes += _clip_rounding(matrix) if outside else []
    # Beside outcomes of 0, a -1 may mean "abstain". Answers that come later must not change the reading.
    abstains = truth.own and "0" in truth.own.spoken.words and not flags.outcome_sentinels and positive != "1"
    if outside and _are_signs(matrix) and positive != "-1" and not abstains:
        np.maximum(matrix, 0, out=matrix)
        notes.append("Read the experts' -1 as 0.")
    elif seen == ["-1"] and positive is None and not flags.missing_outcome and flags.release != "0.1.0":
        mend = "pass --missing-outcome -1 if it means no label, or --positive 1 if it is a class"
        raise truth.error("-1", f"is the only outcome: {mend}")
    elif flags.percent or outside:
        notes += _check_range(sheet, matrix, names, seen, flags.percent)

    loss = None if flags.loss == "zero-one" else flags.loss
    class_names = (zeros[0] if len(zeros) == 1 else f"not {ones[-1]}", ones[-1])
    return Reading(matrix, outcomes, {name: [name] for name in names}, loss, left_out, notes, classes, class_names)


def _are_signs(matrix: np.ndarray) -> bool:
    # One column of -1 and 1 proves nothing: a rule that only ever says 1 or abstains looks the same.
    return np.fmin.reduce(matrix, axis=None) == -1 and bool(((np.abs(matrix) == 1) | np.isnan(matrix)).all())


def _clip_rounding(matrix: np.ndarray) -> list[str]:
    """Clip, in place, the numbers that rounding has left just outside [0, 1]."""
    slack = ROUNDING * (1 + 1e-3)  # 1.0001 is a little more than that as a float
    near = ((matrix < 0) & (matrix >= -slack)) | ((matrix > 1) & (matrix <= 1 + slack))
    np.clip(matrix, 0, 1, out=matrix, where=near)
    count = int(np.count_nonzero(near))
    return [f"Clipped {counted(count, 'prediction')} that lay outside [0, 1] by {ROUNDING} or less."] if count else []


def _check_range(sheet: Sheet, matrix: np.ndarray, names: Sequence[str], seen: list[str], percent: bool) -> list[str]:
    """Refuse a number outside [0, 1], and suggest only the flags that would read it rightly, the likeliest first."""
    low, high = np.fmin.reduce(matrix, axis=1, initial=0), np.fmax.reduce(matrix, axis=1, initial=0)
    if low.min() >= 0 and high.max() <= 1:
        small = [name for name, top in zip(names, high, strict=True) if 0 < top <= 0.01]
        doubt = [f"Check that these are percentages too, since none is over 1%: {listed(small)}."] if small else []
        return ["Read the numbers as percentages.", *doubt] if percent else []

    floor = -1 if low.min() < -1 or high.max() > 1 else 0  # a -1 may be innocent, so blame it last
    k = int(((low < floor) | (high > 1)).argmax())
    bad, top = (matrix[k] < floor) | (matrix[k] > 1), 100 if percent else 1
    odd, whole, mends = np.unique(matrix[k][bad]) * top, not cells.fractional(matrix).any(), []
    if _are_signs(matrix):
        mends.append("--positive 1 if the experts vote ±1")
    elif not percent and low[k] >= 0 and high[k] <= 100:
        mends.append("--percent if predictions run from 0 to 100")
        if high.max() <= 20 and not cells.fractional(matrix[k]).any():
            mends.append("--positive VALUE if they are classes")
    if abstains := floor == 0 and whole and (matrix == 0).any() and "0" not in seen:
        mends.append("--missing-value 0 if the experts vote ±1 and 0 abstains")
    if np.isfinite(odd[0]) and (len(odd) == 1 or odd[0] < 0 <= odd[1]) and not (abstains and "-1" in seen):
        place = 0 if odd[0] < 0 and not abstains else len(mends)
        mends.insert(place, f"--missing-value {odd[0]:.7g} if that marks a gap")
    if not seen and floor:
        mends.append(f"--loss {'zero-one for classes, or ' * whole}square, absolute or pinball for real numbers")
    mends.append(f"--ignore {names[k]!r} or --experts PATTERN if it is no expert")
    raise sheet.error(bad, names[k], f"is outside [0, {top}]: pass {', or '.join(mends)}")


def _votes(
    sheet: Sheet, names: Sequence[str], positive: str, seen: Sequence[str], flags: Flags, complete: bool
) -> tuple[dict[str, np.ndarray], dict[str, int]]:
    """Turn columns of classes into 0, 1 and NaN, and say what each class is. `complete`: no outcome is blank."""
    probabilities: list[str] = []
    rest: list[str] = []
    for name, start in zip(names, each_numbers(sheet.frame, names, flags.sentinels, cells.PROBE), strict=True):
        bare = flags.percent and start.unreadable is None and start.truth is None
        (probabilities if bare or start.has_fractions else rest).append(name)
    columns = {name: column for name, column in zip(rest, each_spoken(sheet.frame, rest), strict=True) if column.words}
    used = {name: set(column.words) - flags.sentinels - {""} for name, column in columns.items()}

    known = {*seen, positive}
    if positive in TRUTH:  # true is yes, and 0 is no
        known |= set(TRUTH) - (BITS if positive in BITS else set())
    if not (complete and len(seen) == 2 and positive in seen):
        # The outcomes need not show every class, so take those that the voters share. A -1 may be a sentinel.
        voters = [words for words in used.values() if positive in words]
        counts = Counter(word for words in voters for word in words if not re.match(r"-\d", word))
        shared = {word for word, count in counts.items() if count >= min(2, len(voters))}
        if len(seen) != 2 or sum(map(cells.is_value, shared)) <= FEW:  # more look like bare percentages
            known |= shared

    def mostly_known(name: str) -> bool:
        shares = columns[name].lookup({word: word in known for word in used[name]}, np.nan, float)
        return bool(np.nanmean(shares) >= 1 / 2)

    def votes_in(name: str, words: set[str]) -> bool:
        if words & known - BITS and (words <= known or not all(map(cells.is_value, words))):
            return True
        small = words - known - BITS and all(word.isdecimal() and int(word) <= FEW for word in words)
        return bool(small and cells.is_value(positive) and not flags.release and mostly_known(name))

    sure = [name for name, words in used.items() if votes_in(name, words)]
    # A column of 0 and 1 may give classes, or say whether the class is the positive one. Its neighbours tell.
    bits = [name for name, words in used.items() if words and words <= BITS and TRUTH.get(positive) != 1]
    unsure = [name for name in bits if used[name] <= known] if cells.is_value(positive) or positive in TRUTH else []
    doubtful = set(unsure)
    others = probabilities + [name for name in bits if name not in doubtful]
    if unsure and sure and others:
        raise TableError(
            f"{sheet.label}, column {unsure[0]!r} may hold classes like {sure[0]!r} or predictions like "
            f"{others[0]!r}: keep one kind with --experts, or pass --ignore {unsure[0]!r}."
        )
    if not others and (sure or positive in TRUTH):
        sure += unsure

    classes = {word: int(is_positive(word, positive)) for name in sure for word in used[name]}
    for name in sure:
        # A class that is no outcome is one more of the rest, but "?", -1 and "spam." are unlikely to be classes.
        new = {word: word.strip(WRAPPING) for word in used[name] - known}
        strange = [word for word, plain in new.items() if not plain[:1].isalnum() or plain in known]
        if strange := strange or (list(new) if new and not mostly_known(name) else []):
            problem = f"is no class of the outcome: mend it, or pass --missing-value or --ignore {name!r}"
            raise sheet.error(columns[name].lookup(dict.fromkeys(strange, True), False), name, problem)
    return {name: columns[name].lookup(classes, np.nan, np.float32) for name in sure}, classes


class Groups(NamedTuple):
    """A column per expert and class."""

    columns: dict[str, list[str]]  # each expert's, in the order of the classes
    classes: list[str]  # as words
    class_names: tuple[str, ...]


def find_groups(sheet: Sheet, names: list[str], seen: list[str], flags: Flags) -> Groups | None:
    """Find the experts' columns, if the names fall into groups that add up to 1 or end in the outcomes' classes."""
    told = {*seen, *filter(None, [flags.target])}

    def merit(groups: Groups) -> tuple[int, int, int]:
        covered = len(groups.columns) * len(groups.classes)
        return covered, len(told.intersection(groups.classes)), -len("".join(groups.classes))

    found = sorted(filter(None, map(_grouped, _splits(names, told))), key=merit, reverse=True)
    return next((groups for groups in found if _convincing(sheet, groups, told, flags)), None)


def _splits(names: list[str], told: set[str]) -> Iterator[Split]:
    """Cut each name in two: at a known class, or at the same separator from either end."""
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
    """Keep the experts that have the commonest set of two or more classes."""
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
    """Say how far from 1 the chances of so many classes may add up, after rounding to two decimals."""
    return min(max(0.005 * count, 0.02), 0.05) + 1e-9


def read_chances(sheet: Sheet, names: list[str], groups: Groups, truth: Outcomes, flags: Flags) -> Reading:
    """Read (N, T, K) chances, or the binary game if --positive or the classes' names say which class is 1."""
    positive = flags.target
    if positive is None and len(groups.classes) == 2 and is_usual(groups.classes):
        positive = next((word for word in groups.classes if TRUTH.get(word)), None)
    if positive is not None:
        return _one_class(sheet, names, groups, positive, truth, flags)

    classes = {word: k for k, word in enumerate(groups.classes)}
    for word in (word for word in truth.seen if word not in classes):
        mend = "mend it, or pass --missing-outcome if it marks a gap, or --positive CLASS if it is 0 or 1"
        raise truth.error(word, f"is none of the columns' classes, {listed(groups.class_names)}: {mend}")
    outcomes = truth.numbered(classes)

    flat = [name for group in groups.columns.values() for name in group]
    matrix, kept, _ = collect(sheet, flat, {}, replace(flags, experts=flat))
    notes = [f"Read a column per expert and class, for {listed(groups.class_names)}."]
    notes += _clip_rounding(matrix) + _check_range(sheet, matrix, kept, ["0"], flags.percent)
    rows, blank = dict(zip(kept, matrix, strict=True)), np.full(len(sheet.frame), np.nan)
    experts = {expert: group for expert, group in groups.columns.items() if any(name in rows for name in group)}
    chances = np.array([np.stack([rows.get(name, blank) for name in group], axis=1) for group in experts.values()])
    notes += _normalise(sheet, chances, list(experts.values()))

    grouped = set(flat)
    left_out = {
        "no column per class": [name for name in names if name not in grouped],
        "no predictions": [name for expert, group in groups.columns.items() if expert not in experts for name in group],
    }
    return Reading(chances, outcomes, experts, flags.loss or "zero-one", left_out, notes, classes, groups.class_names)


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


def _one_class(sheet: Sheet, names: list[str], groups: Groups, positive: str, truth: Outcomes, flags: Flags) -> Reading:
    k = next((k for k, word in enumerate(groups.classes) if is_positive(word, positive)), None)
    if k is None:
        raise TableError(
            f"--positive is {positive!r}, but {sheet.label} has a column per expert for each of "
            f"{listed(groups.class_names)}: give one of those, or name the experts' columns with --experts."
        )
    experts = {group[k]: expert for expert, group in groups.columns.items()}
    others = {name for group in groups.columns.values() for name in group} - set(experts)
    found = read_binary(sheet, [name for name in names if name not in others], truth, flags, groups.classes)
    short = {experts.get(name, name): groups.columns.get(experts.get(name, ""), [name]) for name in found.columns}
    if len(short) == len(found.columns):
        # The class's own column comes first, as errors point there.
        found.columns = {expert: sorted(group, key=others.__contains__) for expert, group in short.items()}
    found.notes.append(f"Of a column per expert and class, took those for {groups.class_names[k]!r}.")
    return found
