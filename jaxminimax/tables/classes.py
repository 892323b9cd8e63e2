"""Tables whose experts each name a class, such as "B" or 7. The tests that tell them from others are heuristics."""

import shlex
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from jaxminimax.tables import cells, ids
from jaxminimax.tables.cells import TRUTH, Words, each_numbers, each_spoken
from jaxminimax.tables.outcomes import PAIRS, Outcomes, is_usual
from jaxminimax.tables.predictions import Reading, check_name
from jaxminimax.tables.sheet import Flags, Sheet, check_size, counted, listed

BINARY = {*TRUTH, "-1"}
WRAPPING = ".()[]*'\"`\0 "
FEW = 20  # whole numbers up to this may be classes even if the experts seldom agree
MOST_CHANCES = 10**7  # beyond these, chances of 0 and 1 are kept in float16, and the game takes the labels


def read_classes(sheet: Sheet, names: list[str], truth: Outcomes, flags: Flags, sure: bool = False) -> Reading | None:
    """Read the table as labels, or return None if its experts name no classes. `sure` rules out the binary game."""
    seen, told = truth.seen, sure or flags.loss == "zero-one"
    if flags.target is not None or flags.percent:
        return None
    if not sure and is_usual(seen) and truth.own and truth.own.says(seen).all():
        return None
    if flags.loss is None and _are_numbers(seen) and not all(float(word).is_integer() for word in seen):
        return None
    found = _read_words(sheet, names, is_usual(seen) and not told, flags)
    if found is None:
        return None
    spoken, left_out = found
    if twice := truth.spelled_twice():
        spoken, truth = {name: column.keeping(twice) for name, column in spoken.items()}, truth.keeping(twice)
    used, seen = {name: set(column.words) - flags.sentinels - {""} for name, column in spoken.items()}, truth.seen
    voters = [name for name in used if used[name]] if flags.experts or sheet.labels else _voters(spoken, used, seen)
    named = set().union(*(used[name] for name in voters))
    if not named or is_usual({*named, *seen}):
        return None
    if sure and (left_out["numbers"] or not _are_strays(named, seen, flags)):
        return None

    if flags.live:
        speakers = set(voters)
        voters = [name for name in used if name in speakers or (spoken[name].words and not used[name])]
    # Classes that only outcomes name come last, so that no answer changes an expert's label.
    order = _in_order(named) + _in_order(set(seen) - named)
    classes = {word: k for k, word in enumerate(order)}
    labels = classes | dict.fromkeys(flags.sentinels, -1)
    matrix = np.stack([spoken[name].lookup(labels, -1, np.int32) for name in voters])
    outcomes = truth.numbered(classes)
    if not told and not _look_like_classes(used, voters, seen, bool(left_out["numbers"])):
        return None
    if all(map(cells.is_number, order)) and flags.loss is None and not _numbers_are_classes(order, matrix, outcomes):
        return None
    if flags.loss != "zero-one":
        _check_marks(sheet, {name: spoken[name] for name in voters}, truth, named)

    for name in voters:
        check_name(sheet, name, flags)
    own = {name: [name] for name in voters}
    for name in (name for name in used if name not in own):
        left_out["text" if used[name] or not spoken[name].words else "no predictions"].append(name)
    first: dict[str, str] = {}  # each word as it was first written
    for column in (*(spoken[name] for name in voters), *(column.spoken for column in truth.columns)):
        first = dict(zip(column.words[::-1], column.spellings[::-1], strict=True)) | first
    class_names = tuple(w if cells.is_number(w) else unicodedata.normalize("NFKC", first[w]) for w in order)

    notes = [f"The experts name classes, of which there are {len(order):,}: {listed(class_names)}."]
    if twice:
        ways = listed([way for ways in twice.values() for way in ways])
        notes.append(f"Kept {ways} apart, as the outcomes do. If they are one class, write its outcomes alike.")
    if _are_numbers(order):
        notes.append("If these numbers are quantities, pass --loss square, absolute or pinball.")
    if unnamed := class_names[len(named) :]:
        rounds = counted(int(np.sum(outcomes >= len(named))), "round")
        mend = "check the spelling, or see --missing-outcome"
        notes.append(f"No expert names {listed(unnamed)}, the outcome of {rounds}: {mend}.")
    if (never := _in_order(named - set(seen))) and not np.isnan(outcomes).any():
        shown = listed([class_names[classes[word]] for word in never])
        notes.append(f"No outcome is {shown}, so that answer is always wrong. If it marks a gap, see --missing-value.")
    # These losses forecast a chance for every class, so no later outcome may add one.
    if len(order) < 2 or (flags.loss in ("brier", "log") and not flags.release):
        rest = "all others" if "other" in named else "other"
        classes = {word: min(k, len(named)) for word, k in classes.items()} | {rest: len(named)}
        class_names, outcomes = (*class_names[: len(named)], rest), np.minimum(outcomes, len(named))
    dtype = np.float16 if matrix.size * len(class_names) > MOST_CHANCES and not flags.missing else float
    experts = matrix if flags.loss in (None, "zero-one") else one_hot(sheet, matrix, len(class_names), dtype)
    return Reading(experts, outcomes, own, flags.loss or "zero-one", left_out, notes, classes, class_names)


def _read_words(
    sheet: Sheet, names: list[str], open_question: bool, flags: Flags
) -> tuple[dict[str, Words], dict[str, list[str]]] | None:
    """Read the columns that may hold classes, and list the others. Stop if an open question proves binary."""
    left_out: dict[str, list[str]] = {"numbers": [], "ids or dates": [], "text": [], "no predictions": []}
    rest, plain = [], 0
    for name, start in zip(names, each_numbers(sheet.frame, names, flags.sentinels, cells.PROBE), strict=True):
        fractions = start.unreadable is None and start.has_fractions
        # Under --loss zero-one an answer may be 12.5, but chances are still no classes.
        if sheet.labels:
            rest.append(name)
        elif fractions and (flags.loss != "zero-one" or start.percent is not None or np.nanmax(start.values) <= 1):
            if open_question:
                return None
            left_out["numbers"].append(name)
        elif not flags.experts and len(start.values) > FEW and ids.counts_rows(start.values):
            left_out["ids or dates"].append(name)
        else:
            rest.append(name)
    words: dict[str, Words] = {}
    for name, column in zip(rest, each_spoken(sheet.frame, rest), strict=True):
        words[name] = column
        plain += any(column.words) and BINARY.issuperset(filter(None, column.words))
        if open_question and 2 * plain >= len(names):
            return None
    return words, left_out


def _voters(spoken: Mapping[str, Words], used: Mapping[str, set[str]], seen: Collection[str]) -> list[str]:
    """Find the columns that use the outcomes' words or most other columns', as prose and ids do not."""
    counts = Counter(word for words in used.values() for word in words)
    enough = max(2, max(counts.values(), default=0) / 2)
    common = {*seen, *(word for word, count in counts.items() if count >= enough)}

    def share(name: str, words: set[str]) -> float:
        column = spoken[name]
        if used[name] <= words:
            return bool(used[name])
        times = np.bincount(column.codes, minlength=len(column.words))
        said = np.array([word in used[name] for word in column.words], bool)
        return times[said & [word in words for word in column.words]].sum() / max(times[said].sum(), 1)

    # Columns such as "home" and "away" share words too, so keep to those that are linked to the likeliest class.
    likely = [name for name in used if share(name, common) >= 1 / 2]
    told, sure = set(seen), set[str]()
    common = told | {max(sorted(counts), key=lambda word: (word in told, counts[word]), default="")}
    while linked := [name for name in likely if name not in sure and not common.isdisjoint(used[name])]:
        sure.update(linked)
        common = common.union(*(used[name] for name in linked))
    return [name for name in used if name in sure or share(name, common) >= 1 / 5]


def _look_like_classes(used: Mapping[str, set[str]], voters: list[str], seen: list[str], numbers: bool) -> bool:
    """Whether this is more than a binary table with stray cells or text. `numbers` says some column has fractions."""
    voters = [name for name in voters if used[name]]
    beyond = [name for name in voters if not used[name] <= BINARY]
    named = set().union(*(used[name] for name in beyond))
    plain = [words for words in used.values() if words and words <= BINARY]
    if not beyond or (seen and named.isdisjoint(seen)):
        return False
    if (numbers or any(named.isdisjoint(words) for words in plain)) and len({*named, *seen}) <= 2:
        return False  # chances of one of two classes, which --positive must name
    if _are_numbers(named) and (numbers or 2 * len(voters) <= sum(map(_are_numbers, used.values()))):
        return False
    if not is_usual(seen):
        return True
    strays = named - BINARY
    marks = named & {"0", "1"} and not any(map(cells.is_number, strays))  # such as "?" among 0 and 1
    return 2 * len(beyond) > len(voters) and not marks and not any(named.isdisjoint(words) for words in plain)


def _are_strays(named: set[str], seen: list[str], flags: Flags) -> bool:
    """Whether the experts answer in the outcomes' own two words, but for others such as "maybe"."""
    paired = any({*seen, *(named & BINARY)} <= pair for pair in PAIRS) and not named.isdisjoint(seen)
    worded = all(any(map(str.isalpha, word)) for word in named)
    return paired and (worded or flags.loss == "zero-one")


def _are_numbers(words: Collection[str]) -> bool:
    return bool(words) and all(map(cells.is_number, words))


def _numbers_are_classes(order: list[str], matrix: np.ndarray, outcomes: np.ndarray) -> bool:
    """Counts and percentages are whole numbers too, but experts seldom give exactly the same one."""
    values = np.array(order, float)
    if cells.fractional(values).any() or (FEW < values.max() <= 100 and not (values % 5).any()):
        return False
    rows = np.vstack([matrix, np.nan_to_num(outcomes, nan=-1).astype(np.int32)])
    both = np.count_nonzero((rows[1:] >= 0) & (rows[:-1] >= 0))
    same = np.count_nonzero((rows[1:] >= 0) & (rows[1:] == rows[:-1]))
    return bool(values.max() <= FEW or (len(values) > 1 and 4 * int(same) >= max(int(both), 1)))


def _check_marks(sheet: Sheet, spoken: Mapping[str, Words], truth: Outcomes, named: set[str]) -> None:
    """Refuse what is unlikely to be a class: -1 among numbers, a "?" that no expert says, or "B." beside "B"."""
    words, problems = {*named, *truth.seen}, {}
    marks = [word for word in truth.seen if word not in named and (word == "-1" or not any(map(str.isalnum, word)))]
    for word in marks + ["-1"] * ({word for word in named if word.startswith("-")} == {"-1"}):
        flag = f"--missing-{'value' if word in named else 'outcome'} {shlex.quote(word)}"
        problems[word] = f"may mark a gap: pass {flag} if so, or --loss zero-one if it is a class"
    for word in sorted(words - set(problems)):
        if word != word.strip(WRAPPING) and (plain := cells.word(word.strip(WRAPPING))) in words:
            problems[word] = f"looks like the class {plain!r}: write them alike, or pass --loss zero-one if they differ"
    for word, problem in problems.items():
        for name in (name for name in spoken if word in named and word in spoken[name].words):
            raise sheet.error(spoken[name].lookup({word: True}, False), name, problem)
        raise truth.error(word, problem)


def _in_order(words: Iterable[str]) -> list[str]:
    """Sort numbers by their size, and then words by the alphabet."""
    return sorted(words, key=lambda word: (0, float(word), word) if cells.is_number(word) else (1, 0, word))


def one_hot(sheet: Sheet, labels: np.ndarray, count: int, dtype: type = float) -> np.ndarray:
    """Turn (N, T) labels into (N, T, K) chances, in which a gap is NaN."""
    check_size(f"{sheet.label}, with a chance for each of {count:,} classes,", labels.size * count)
    chances = (labels[..., None] == np.arange(count)).astype(dtype)
    chances[labels < 0] = np.nan
    return chances
