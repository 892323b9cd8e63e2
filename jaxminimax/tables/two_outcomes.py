"""Tables whose outcomes are 0 or 1, and whose experts give the chance of a 1."""

from collections.abc import Sequence

import numpy as np

from jaxminimax.tables import cells, predictions
from jaxminimax.tables.flags import Flags
from jaxminimax.tables.meanings import completed, is_positive, meanings, with_positive
from jaxminimax.tables.outcomes import Labels, blame, merge
from jaxminimax.tables.reading import Reading
from jaxminimax.tables.sheet import Sheet, TableError, listed
from jaxminimax.tables.votes import find_votes


def read(
    sheet: Sheet, names: list[str], columns: list[Labels], seen: list[str], flags: Flags, named: Sequence[str] = ()
) -> Reading:
    """`seen` are the words among the outcomes, and `named` the classes in the columns' names."""
    classes = meanings(columns, seen, flags.target)
    outcomes = merge(columns, lambda labels: labels.values(classes), len(sheet.frame))
    votes: dict[str, np.ndarray] = {}
    if flags.target is not None:
        complete = not np.isnan(outcomes).any()
        votes, voted = find_votes(
            sheet, names, flags.target, seen, flags.sentinels, complete=complete, percent=flags.percent
        )
        voted |= {word: int(is_positive(word, flags.target)) for word in named}
        classes = with_positive(voted | classes, flags.target, seen, complete)
    classes = completed(classes)
    matrix, names, left_out = predictions.collect(sheet, names, votes, flags)

    ones, zeros = ([word for word in classes if classes[word] == value] for value in (1, 0))
    notes = []
    if classes != {"0": 0, "1": 1}:
        notes.append(f"Read {listed(ones)} as 1, and {listed(zeros) or 'any other class'} as 0.")
    if votes:
        notes.append(f"Read as votes for a class: {listed(list(votes))}.")
    in_range = predictions.in_range(matrix)
    notes += [] if in_range else predictions.clip_rounding(matrix)
    if not in_range and _are_signs(matrix) and _may_be_signs(columns, flags):
        np.maximum(matrix, 0, out=matrix)
        notes.append("Read the experts' -1 as 0.")
    elif seen == ["-1"] and flags.target is None and not flags.missing_outcome and not flags.as_0_1:
        mend = "pass --missing-outcome -1 if it means no label, or --positive 1 if it is a class"
        raise blame(columns, "-1", f"is the only outcome: {mend}")
    elif flags.percent or not in_range:
        notes += check_range(sheet, matrix, names, seen, flags)

    loss = None if flags.loss == "zero-one" else flags.loss
    class_names = (zeros[0] if len(zeros) == 1 else f"not {ones[-1]}", ones[-1])
    return Reading(matrix, outcomes, {name: [name] for name in names}, loss, classes, class_names, left_out, notes)


def _are_signs(matrix: np.ndarray) -> bool:
    # One column of -1 and 1 proves nothing: a rule that only ever says 1 or abstains looks the same.
    return np.fmin.reduce(matrix, axis=None) == -1 and bool(((np.abs(matrix) == 1) | np.isnan(matrix)).all())


def _may_be_signs(columns: list[Labels], flags: Flags) -> bool:
    """Beside outcomes of 0, a -1 may mean "abstain". Answers that come later must not change the reading."""
    zero = any("0" in labels.words for labels in columns if labels.rounds is None)
    return flags.target != "-1" and (not zero or bool(flags.outcome_sentinels) or flags.target == "1")


def check_range(sheet: Sheet, matrix: np.ndarray, names: Sequence[str], seen: list[str], flags: Flags) -> list[str]:
    """Refuse a number outside [0, 1]."""
    low, high = np.fmin.reduce(matrix, axis=1, initial=0), np.fmax.reduce(matrix, axis=1, initial=0)
    if low.min() < 0 or high.max() > 1:
        floor = -1 if low.min() < -1 or high.max() > 1 else 0  # a -1 may be innocent, so blame it last
        k = int(((low < floor) | (high > 1)).argmax())
        raise _outside(sheet, matrix, k, names[k], floor, seen, flags)
    if not flags.percent:
        return []
    small = [name for name, top in zip(names, high, strict=True) if 0 < top <= 0.01]
    doubt = [f"Check that these are percentages too, since none is over 1%: {listed(small)}."] if small else []
    return ["Read the numbers as percentages.", *doubt]


def _outside(
    sheet: Sheet, matrix: np.ndarray, k: int, name: str, floor: int, seen: list[str], flags: Flags
) -> TableError:
    """Suggest only the flags that would read the table rightly, the likeliest first."""
    row, percent = matrix[k], flags.percent
    bad = (row < floor) | (row > 1)
    odd = np.unique(row[bad]) * (100 if percent else 1)
    whole, mends = not cells.fractional(matrix).any(), []
    if _are_signs(matrix):
        mends.append("--positive 1 if the experts vote ±1")
    elif not percent and np.nanmin(row) >= 0 and np.nanmax(row) <= 100:
        mends.append("--percent if predictions run from 0 to 100")
        if np.nanmax(matrix) <= 20 and not cells.fractional(row).any():
            mends.append("--positive VALUE if they are classes")
    abstains = floor == 0 and whole and (matrix == 0).any() and "0" not in seen
    if abstains:
        mends.append("--missing-value 0 if the experts vote ±1 and 0 abstains")
    if np.isfinite(odd[0]) and (len(odd) == 1 or odd[0] < 0 <= odd[1]) and not (abstains and "-1" in seen):
        mends.insert(
            0 if odd[0] < 0 and not abstains else len(mends), f"--missing-value {odd[0]:.7g} if that marks a gap"
        )
    if not seen and floor:
        mends.append(
            f"--loss {'zero-one for classes, or ' if whole else ''}square, absolute or pinball for real numbers"
        )
    mends.append(f"--ignore {name!r} or --experts PATTERN if it is no expert")
    return sheet.error(bad, name, f"is outside [0, {100 if percent else 1}]: pass {', or '.join(mends)}")
