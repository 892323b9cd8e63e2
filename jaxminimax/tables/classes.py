"""Tables whose experts each name a class, such as "B" or 7. The tests that tell them from others are heuristics."""

import shlex
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from jaxminimax.tables import cells, ids, predictions
from jaxminimax.tables.cells import TRUTH, Words
from jaxminimax.tables.columns import each_numbers, each_spoken
from jaxminimax.tables.flags import Flags
from jaxminimax.tables.meanings import is_usual
from jaxminimax.tables.outcomes import Labels, blame, merge
from jaxminimax.tables.reading import Reading
from jaxminimax.tables.sheet import Sheet, TableError, check_size, counted, listed

BINARY = {*TRUTH, "-1"}
WRAPPING = ".()[]*'\"`\0 "
FEW = 20  # whole numbers up to this may be classes even if the experts seldom agree


def read(sheet: Sheet, names: list[str], columns: list[Labels], seen: list[str], flags: Flags) -> Reading | None:
    """The table as labels, or None if its experts name no classes. `seen` are the words among the outcomes."""
    if flags.target is not None or flags.percent or _plainly_not_classes(columns, seen, flags):
        return None
    found = _read_words(sheet, names, seen, flags)
    if found is None:
        return None
    spoken, left_out = found
    used = {name: set(column.words) - flags.sentinels - {""} for name, column in spoken.items()}
    voters = [name for name in used if used[name]] if flags.experts else _voters(spoken, used, seen)
    named = set().union(*(used[name] for name in voters))
    if not named or is_usual({*named, *seen}):
        return None

    if flags.live:
        speakers = set(voters)
        voters = [name for name in used if name in speakers or (spoken[name].words and not used[name])]
    # Classes that only outcomes name come last, so that no answer changes an expert's label.
    order = in_order(named) + in_order(set(seen) - named)
    classes = {word: k for k, word in enumerate(order)}
    matrix = np.stack([_labels(spoken[name], classes, flags.sentinels) for name in voters])
    known = {word: classes[word] for word in seen}
    outcomes = merge(columns, lambda labels: labels.values(known), len(sheet.frame))
    if flags.loss != "zero-one" and not _look_like_classes(used, voters, seen, bool(left_out["numbers"])):
        return None
    if all(map(cells.is_number, order)) and flags.loss is None and not _numbers_are_classes(order, matrix, outcomes):
        return None
    if flags.loss != "zero-one":
        _check_marks(sheet, {name: spoken[name] for name in voters}, columns, named, seen)

    for name in voters:
        predictions.check_name(sheet, name, flags)
    own = {name: [name] for name in voters}
    for name in (name for name in used if name not in own):
        left_out["text" if used[name] or not spoken[name].words else "no predictions"].append(name)
    class_names = spellings(order, [*(spoken[name] for name in voters), *(labels.spoken for labels in columns)])
    notes = _notes(class_names, order, named, seen, outcomes)
    if len(order) < 2:
        classes, class_names = classes | {"other": 1}, (*class_names, "other")
    experts = matrix if flags.loss in (None, "zero-one") else one_hot(sheet, matrix, len(class_names))
    return Reading(experts, outcomes, own, flags.loss or "zero-one", classes, class_names, left_out, notes)


def _plainly_not_classes(columns: list[Labels], seen: list[str], flags: Flags) -> bool:
    """Whether the outcomes settle it: the table's own are all there and binary, or some are fractions."""
    if seen and is_usual(seen):
        return columns[0].rounds is None and bool(columns[0].says(seen).all())
    return flags.loss is None and _are_numbers(seen) and not all(float(word).is_integer() for word in seen)


def _read_words(
    sheet: Sheet, names: list[str], seen: list[str], flags: Flags
) -> tuple[dict[str, Words], dict[str, list[str]]] | None:
    """The columns that may hold classes, and the others by the reason. None once the table proves to be binary."""
    left_out: dict[str, list[str]] = {"numbers": [], "ids or dates": [], "text": [], "no predictions": []}
    open_question, rest, plain = is_usual(seen) and flags.loss != "zero-one", [], 0
    for name, start in zip(names, each_numbers(sheet.frame, names, flags.sentinels, cells.PROBE), strict=True):
        fractions = start.unreadable is None and (start.percent is not None or cells.fractional(start.values).any())
        # Under --loss zero-one an answer may be 12.5, but chances are still no classes.
        if fractions and (flags.loss != "zero-one" or start.percent is not None or np.nanmax(start.values) <= 1):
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
    """The columns that use the outcomes' words or most other columns', as prose and ids do not."""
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


def _check_marks(
    sheet: Sheet, spoken: Mapping[str, Words], columns: list[Labels], named: set[str], seen: list[str]
) -> None:
    """Refuse what is unlikely to be a class: -1 among numbers, a "?" that no expert says, or "B." beside "B"."""

    def problem(flag: str, word: str) -> str:
        return f"may mark a gap: pass {flag} {shlex.quote(word)} if so, or --loss zero-one if it is a class"

    for word in seen:
        if word not in named and (word == "-1" or not any(map(str.isalnum, word))):
            raise blame(columns, word, problem("--missing-outcome", word))
    if "-1" in named and not any(word.startswith("-") for word in named - {"-1"}):
        raise _blame(sheet, spoken, "-1", problem("--missing-value", "-1"))
    for word in sorted({*named, *seen}):
        plain = cells.word(word.strip(WRAPPING))
        if plain != word and (plain in named or plain in seen):
            twin = f"looks like the class {plain!r}: write them alike, or pass --loss zero-one if they differ"
            raise _blame(sheet, spoken, word, twin) if word in named else blame(columns, word, twin)


def _blame(sheet: Sheet, spoken: Mapping[str, Words], word: str, problem: str) -> TableError:
    name, column = next(pair for pair in spoken.items() if word in pair[1].words)
    return sheet.error(column.codes == column.words.index(word), name, problem)


def _labels(column: Words, classes: Mapping[str, int], sentinels: frozenset[str]) -> np.ndarray:
    return np.array([-1 if word in sentinels else classes.get(word, -1) for word in column.words], np.int32)[
        column.codes
    ]


def _notes(
    names: tuple[str, ...], order: list[str], named: set[str], seen: list[str], outcomes: np.ndarray
) -> list[str]:
    notes = [f"The experts name classes, of which there are {len(names):,}: {listed(names)}."]
    if _are_numbers(order):
        notes.append("If these numbers are quantities, pass --loss square, absolute or pinball.")
    if len(named) < len(order):
        notes.append(
            f"No expert names {listed(names[len(named) :])}, the outcome of "
            f"{counted(int(np.sum(outcomes >= len(named))), 'round')}: check the spelling, or see --missing-outcome."
        )
    known = set(seen)
    never = [name for name, word in zip(names, order, strict=True) if word not in known]
    if never and not np.isnan(outcomes).any():
        notes.append(f"No outcome is {listed(never)}: if that marks a gap, pass it as --missing-value.")
    return notes


def in_order(words: Iterable[str]) -> list[str]:
    """Numbers by their size, and then words by the alphabet."""
    return sorted(words, key=lambda word: (0, float(word), "") if cells.is_number(word) else (1, 0, word))


def spellings(order: list[str], columns: Iterable[Words]) -> tuple[str, ...]:
    """Each class as it was first written."""
    first: dict[str, str] = {}
    for column in columns:
        for word, spelling in zip(column.words, column.spellings, strict=True):
            first.setdefault(word, word if cells.is_number(word) else unicodedata.normalize("NFKC", spelling))
    return tuple(first[word] for word in order)


def one_hot(sheet: Sheet, labels: np.ndarray, count: int) -> np.ndarray:
    """(N, T) labels as (N, T, K) chances, in which a gap is NaN."""
    check_size(f"{sheet.label}, with a chance for each of {count:,} classes,", labels.size * count)
    chances = (labels[..., None] == np.arange(count)).astype(float)
    chances[labels < 0] = np.nan
    return chances
