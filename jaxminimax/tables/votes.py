"""Experts that name a class, such as "spam" or 2, which --positive turns into 0 or 1."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from jaxminimax.tables import cells
from jaxminimax.tables.cells import TRUTH
from jaxminimax.tables.columns import each_numbers, each_spoken
from jaxminimax.tables.meanings import is_positive
from jaxminimax.tables.sheet import Sheet, TableError

BITS = {"0", "1"}


def _gives_probabilities(start: cells.Numbers, percent: bool) -> bool:
    bare = percent and start.unreadable is None and start.truth is None
    return bare or start.percent is not None or bool(cells.fractional(start.values).any())


def find_votes(
    sheet: Sheet,
    names: Sequence[str],
    positive: str,
    seen: Sequence[str],
    sentinels: frozenset[str],
    *,
    complete: bool,
    percent: bool,
) -> tuple[dict[str, np.ndarray], dict[str, int]]:
    """The columns of classes as 0, 1 and NaN, and what each class in them stands for.

    `seen` are the classes among the outcomes, and `complete` says that no outcome is blank.
    """
    blank = sentinels | {""}
    starts = zip(names, each_numbers(sheet.frame, names, sentinels, cells.PROBE), strict=True)
    probabilities = [name for name, start in starts if _gives_probabilities(start, percent)]
    skipped = set(probabilities)
    rest = [name for name in names if name not in skipped]
    spoken = zip(rest, each_spoken(sheet.frame, rest), strict=True)
    columns = {name: column[:2] for name, column in spoken if column.words}
    used = {name: set(words) - blank for name, (_, words) in columns.items()}

    known = {*seen, positive}
    if positive in TRUTH:  # true is yes, and 0 is no
        known |= set(TRUTH) - (BITS if positive in BITS else set())
    if not (complete and len(seen) == 2 and positive in seen):
        # The outcomes need not show every class, so take those that the voters share. A -1 may be a sentinel.
        voters = [words for words in used.values() if positive in words]
        counts = Counter(word for words in voters for word in words if not re.match(r"-\d", word))
        shared = {word for word, count in counts.items() if count >= min(2, len(voters))}
        if len(seen) != 2 or sum(map(cells.is_value, shared)) <= 20:  # more look like bare percentages
            known |= shared

    def votes_in(words: set[str]) -> bool:
        return bool(words & known - BITS) and (words <= known or not all(map(cells.is_value, words)))

    sure = [name for name, words in used.items() if votes_in(words)]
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

    classes = {word: int(is_positive(word, positive)) for name in sure for word in used[name] & known}
    votes = {}
    for name in sure:
        codes, words = columns[name]
        if strange := used[name] - known:
            rows = np.array([word in strange for word in words])[codes]
            raise sheet.error(
                rows,
                name,
                f"is no class of the outcome: mend it, or pass --missing-value or --ignore {name!r}",
            )
        votes[name] = np.array([np.nan if word in blank else classes[word] for word in words], np.float32).take(codes)
    return votes, classes
