"""Say which of the outcomes' words is 1, and which mark a blank."""

import shlex
from collections.abc import Iterable

from jaxminimax.tables import cells
from jaxminimax.tables.cells import TRUTH
from jaxminimax.tables.flags import Flags
from jaxminimax.tables.outcomes import Labels, blame
from jaxminimax.tables.sheet import TableError, listed

PAIRS = ({"0", "1"}, {"-1", "1"}, {"false", "true"}, {"no", "yes"}, {"n", "y"})


def is_usual(words: Iterable[str]) -> bool:
    """Whether these words are 0 and 1 without being told so."""
    return set(words) <= set(TRUTH) or set(words) <= {"-1", "1"}


def seen_words(columns: list[Labels], flags: Flags) -> list[str]:
    """The classes that occur. Without --missing-outcome, --missing-value holds here too, unless they look binary."""
    seen = list(dict.fromkeys(word for labels in columns for word in labels.words if word))
    # The first few answers in another file may all be 0.
    answers = set(seen) <= {"0", "1"} and not any(labels.rounds is None and any(labels.words) for labels in columns)
    if flags.missing_outcome or not (set(seen) in PAIRS or answers):
        return [word for word in seen if word not in flags.outcome_sentinels]
    if "-1" in flags.sentinels and "-1" in seen and flags.positive is None:
        mend = "pass --positive 1 if it is a class, or else --missing-outcome -1"
        raise blame(columns, "-1", f"may be a class here or a missing outcome: {mend}")
    return seen


def meanings(columns: list[Labels], seen: list[str], positive: str | None) -> dict[str, int]:
    """The 0 or 1 for each word among the outcomes."""
    if positive is not None and (positive in TRUTH or cells.is_value(positive) or not is_usual(seen)):
        if "1" in seen and positive not in TRUTH and not cells.is_value(positive):
            raise blame(columns, "1", f"stands among words, and may mean {positive!r}: write the class in words")
        return {word: int(is_positive(word, positive)) for word in seen}
    if is_usual(seen):
        return {word: TRUTH.get(word, 0) for word in seen}

    odd = next((word for word in seen if word not in TRUTH and word != "-1"), "-1")
    shown, mends = listed(sorted(seen), 6), []
    numbers = [word for word in seen if cells.is_number(word.removesuffix("%").strip())]
    if all(word in TRUTH for word in seen if word != odd) and (len(seen) > 2 or odd == "-1"):
        mends.append(f"--missing-outcome {shlex.quote(odd)} if it marks an unknown outcome")
    if 2 * len(numbers) > len(seen):
        mends.append("--loss square, absolute or pinball if the outcomes are real numbers")
    if len(seen) <= 2 and odd != "-1":
        mend = ", or pass ".join([f"say which of {shown} counts as 1 with --positive VALUE", *mends])
        raise blame(columns, odd, f"is not 0 or 1: {mend}")
    if all(word.lstrip("-").isdigit() for word in numbers):
        mends += ["--loss zero-one if the experts name classes", "--positive VALUE for one class against the rest"]
    raise blame(columns, odd, f"is not binary, but one of {len(seen):,} values ({shown}): pass {', or '.join(mends)}")


def is_positive(word: str, positive: str) -> bool:
    return TRUTH.get(word, word) == TRUTH.get(positive, positive)


def with_positive(classes: dict[str, int], positive: str, seen: list[str], complete: bool) -> dict[str, int]:
    """Refuse a --positive that looks misspelled: no cell has it, though enough outcomes are known."""
    usual = positive in TRUTH and (1 in classes.values() or set(seen) <= {*TRUTH, "-1"})
    if positive not in classes and not usual and (complete or len(seen) > 1):
        raise TableError(f"--positive is {positive!r}, which no cell has: give one of {listed(seen)}.")
    return {positive: 1} | classes


def completed(classes: dict[str, int]) -> dict[str, int]:
    """Add the other half of a usual pair, which the first few labels may lack."""
    if len(set(classes.values())) < 2 and all(TRUTH.get(word, 0) == value for word, value in classes.items()):
        pair = next((pair for pair in PAIRS if set(classes) <= pair), set())
        classes = classes | {word: TRUTH.get(word, 0) for word in pair}
    return dict(sorted(classes.items(), key=lambda item: item[::-1]))
