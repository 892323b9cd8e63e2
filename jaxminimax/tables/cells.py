"""Read cells as numbers or as words. Whole columns go through Arrow.

A call to Arrow costs as much as thousands of cells, so short columns are read end to end, many at a time.
"""

import contextlib
import functools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

# "None" and "-" are left off, since either may be a class.
BLANKS = ("", "na", "n/a", "nan", "-nan", "+nan", "null", "#n/a", "<na>")
TRUTH = {"0": 0, "1": 1, "false": 0, "true": 1, "no": 0, "yes": 1, "n": 0, "y": 1}
NUMBER = r"[-+]?(?:[0-9]+[.,]?[0-9]*|[.,][0-9]+)(?:e[-+]?[0-9]+)?"
_NUMBER = re.compile(NUMBER)
# Text that a spreadsheet would run. Leading apostrophes count, so that adding one can always be undone.
FORMULA = r"[' \t\r\n]*[-=+@]"
GUARDED = f"^'({FORMULA})"  # such a cell as it is written: replace this by its group to undo that
PROBE = 200  # the rows that decide which way to try first; they never decide the result
THREADS_FROM = 50_000  # rows
SHORT, BATCH = 2_000, 2_000  # the rows of a short column, and the columns that are read together
MOST_OBJECTS = 5_000_000  # cells that are worth keeping as Python's strings
MOST_CLASSES = 50_000

Text = Any  # an Arrow array of strings, which has no type stubs


class Numbers(NamedTuple):
    """A column as floats. The masks are None where they would hold nowhere."""

    values: np.ndarray  # NaN where blank or unreadable
    unreadable: np.ndarray | None = None
    percent: np.ndarray | None = None  # written with %, and not yet divided
    truth: np.ndarray | None = None  # written as yes or no

    @property
    def has_fractions(self) -> bool:
        return self.percent is not None or bool(fractional(self.values).any())


class Words(NamedTuple):
    """A column as words. The list repeats a word that was spelled in two ways."""

    codes: np.ndarray  # for each row, an index into the lists
    words: list[str]
    spellings: list[str]

    def lookup(self, values: Mapping[str, Any], default: Any, dtype: Any = None) -> np.ndarray:
        """Give each row the value of its word."""
        return np.array([values.get(word, default) for word in self.words], dtype).take(self.codes)

    def keeping(self, apart: Collection[str]) -> "Words":
        """Tell the spellings of these words apart."""
        pairs = zip(self.words, self.spellings, strict=True)
        return self._replace(words=[unicodedata.normalize("NFKC", cell) if w in apart else w for w, cell in pairs])


def word(cell: object) -> str:
    """Give a cell its one spelling: " Spam" is "spam", "+1,0" is "1" and "NA" is ""."""
    spelled = unicodedata.normalize("NFKC", str(cell)).replace("−", "-").strip().lower()
    if is_number(spelled):
        return f"{float(spelled.replace(',', '.')) + 0.0:.15g}"
    return "" if spelled in BLANKS else spelled


def is_number(word: str) -> bool:
    return _NUMBER.fullmatch(word) is not None


@functools.lru_cache(1024)
def is_value(cell: str) -> bool:
    """Whether a cell is a number, a percentage or a yes or no, and so is unlikely to be a name."""
    spelled = word(cell.removesuffix("%"))
    return spelled in ("true", "false", "yes", "no") or is_number(spelled)


def fractional(values: np.ndarray) -> np.ndarray:
    return np.floor(values) < values


def each(work: Callable[[Any], Any], columns: Iterable[Any], rows: int) -> list:
    """Do the work for each column, on every core if they are long. The first column's error is the one raised."""
    if rows < THREADS_FROM:
        return list(map(work, columns))
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return list(pool.map(work, columns))


def as_strings(column: pd.Series) -> Text:
    """Convert the cells to Arrow's strings, null where there is none."""
    dtype = column.dtype
    if isinstance(dtype, pd.ArrowDtype) and dtype.pyarrow_dtype == pa.string():
        return pa.array(column.array)
    column = column.astype(object) if isinstance(dtype, pd.CategoricalDtype) else column
    if dtype.kind in "Mmc":
        return pa.array(column.astype(str).where(column.notna(), None), pa.string(), from_pandas=True)
    try:
        return pc.cast(pa.array(column, from_pandas=True), pa.string())
    except (pa.ArrowException, OverflowError, TypeError):  # objects of several types
        return pa.array(list(map(str, column)), pa.string(), mask=np.asarray(column.isna()))


def text(column: pd.Series) -> Text:
    """Return the cells as written, without stray spaces, and "" where there is none."""
    strings = as_strings(column)
    return pc.utf8_trim_whitespace(pc.fill_null(strings, "") if strings.null_count else strings)


def joined(strings: Text) -> Text:
    """Put the strings in one piece of memory, where picking among them is quick."""
    if not isinstance(strings, pa.ChunkedArray):
        return strings
    return strings.chunk(0) if strings.num_chunks == 1 else strings.combine_chunks()


def factorize(column: pd.Series) -> tuple[np.ndarray, Text]:
    """Give each row an index into the distinct cells of `text(column)`, which are in order of appearance."""
    raw = pa.array(column, from_pandas=True) if column.dtype.kind == "f" else as_strings(column)
    encoded = joined(pc.dictionary_encode(raw, null_encoding="encode"))
    codes, distinct = np.asarray(encoded.indices), joined(text(series(encoded.dictionary)))
    if distinct.equals(encoded.dictionary):
        return codes, distinct
    tidy = pc.dictionary_encode(distinct)
    return np.asarray(tidy.indices).take(codes), tidy.dictionary


def spoken(column: pd.Series, most: float = np.inf) -> Words:
    """Read a column as words. If there are more than `most`, list none."""
    codes, distinct = factorize(column)
    spellings = distinct.to_pylist() if len(distinct) <= most else []
    return Words(codes, [word(cell) for cell in spellings], spellings)


def series(array: Any) -> pd.Series:
    return pd.Series(pd.arrays.ArrowExtensionArray(array))


def _floats(strings: Text) -> np.ndarray:
    strings = pc.ascii_trim_whitespace(strings)
    strings = pc.if_else(pc.is_in(strings, pa.array(["", "NA"])), None, strings)
    return np.asarray(pc.cast(pc.replace_substring(strings, ",", "."), pa.float64()))


def numbers(column: pd.Series, sentinels: frozenset[str] = frozenset()) -> Numbers:
    """Read a column as numbers. Cells that spell one of the `sentinels` are blank."""
    if isinstance(column.dtype, pd.ArrowDtype) and column.dtype.kind == "f":
        parsed = Numbers(np.asarray(pa.array(column), float))
    elif column.dtype.kind in "biuf":
        values = column.to_numpy(float, na_value=np.nan)
        parsed = Numbers(values, truth=~np.isnan(values) if column.dtype.kind == "b" else None)
    else:
        parsed = _parse(column, sentinels)
    for sentinel in filter(is_number, sentinels):
        hit = np.isclose(parsed.values, float(sentinel), rtol=1e-7, atol=0)  # a -0.01 may be stored in float32
        parsed = parsed._replace(values=np.where(hit, np.nan, parsed.values))
    return parsed


def _parse(column: pd.Series, sentinels: frozenset[str]) -> Numbers:
    """Plain numbers take a short way. The long one agrees with it, and also knows %, yes and no."""
    strings = as_strings(column)
    with contextlib.suppress(pa.ArrowInvalid):
        _floats(strings[:PROBE])  # a cast that fails is slow, so fail on a few
        return Numbers(_floats(strings))

    repeats = len(pc.unique(strings[: 50 * PROBE])) < 10 * PROBE
    codes, strings = factorize(column) if repeats else (slice(None), text(column))
    if not pc.all(pc.string_is_ascii(strings)).as_py():
        strings = pc.replace_substring(pc.utf8_normalize(strings, "NFKC"), "−", "-")
    strings = pc.utf8_lower(strings)
    blank = pc.is_in(strings, pa.array([*BLANKS, *sentinels]))
    numeric = pc.and_not(pc.match_substring_regex(strings, f"^{NUMBER} ?%?$"), blank)
    digits = pc.replace_substring(pc.ascii_trim(pc.if_else(numeric, strings, None), "+ %"), ",", ".")
    answers = pa.array(TRUTH.values(), pa.float64()).take(pc.index_in(strings, pa.array(list(TRUTH))))
    truth = pc.and_not(pc.is_valid(answers), pc.or_(numeric, blank))
    masks = (pc.invert(pc.or_(pc.or_(numeric, truth), blank)), pc.and_(numeric, pc.ends_with(strings, "%")), truth)
    values = np.asarray(pc.if_else(truth, answers, pc.cast(digits, pa.float64())))
    return Numbers(values[codes], *(np.asarray(mask)[codes] if pc.any(mask).as_py() else None for mask in masks))


def side_by_side(arrays: Sequence[Text], names: Sequence[str]) -> pd.DataFrame:
    """Make a frame of Arrow's arrays, whose names may repeat."""
    few = len(arrays) > BATCH and len(arrays) * len(arrays[0]) <= MOST_OBJECTS
    if few and all(array.type == pa.string() for array in arrays):  # pandas is slow with a block for each column
        flat = text(series(pa.concat_arrays(list(map(joined, arrays)))))
        block = np.asarray(flat).reshape(len(arrays), len(arrays[0])).T
        return pd.DataFrame(block, columns=_index(names), dtype=object, copy=False)
    frame = pd.DataFrame(dict(enumerate(map(pd.arrays.ArrowExtensionArray, arrays))), copy=False)
    frame.columns = _index(names)
    return frame


def cut_into(strings: Text, names: Sequence[str]) -> pd.DataFrame:
    """Undo `end_to_end`."""
    strings, rows = joined(strings), len(strings) // len(names)
    return side_by_side([strings.slice(k * rows, rows) for k in range(len(names))], names)


def _index(names: Sequence[str]) -> pd.Index:
    return pd.Index(np.array(names, object), dtype=np.dtype(object))  # quicker to look up than Arrow's strings


def end_to_end(frame: pd.DataFrame) -> pd.Series:
    """Make one column of all the cells, which is of text unless they have one NumPy type."""
    dtype, *others = set(frame.dtypes)
    if not others and isinstance(dtype, np.dtype):
        return pd.Series(frame.to_numpy().ravel("F"), dtype=dtype)
    return series(pa.concat_arrays([joined(as_strings(column)) for _, column in frame.items()]))


def _batches(frame: pd.DataFrame, names: Sequence[str]) -> Iterator[pd.DataFrame]:
    positions = frame.columns.get_indexer(_index(names))
    return (frame.iloc[:, positions[start : start + BATCH]] for start in range(0, len(names), BATCH))


def each_numbers(
    frame: pd.DataFrame, names: Sequence[str], sentinels: frozenset[str], rows: int | None = None
) -> Iterator[Numbers]:
    """Read each column as numbers, or its first rows."""
    frame = frame if rows is None or rows >= len(frame) else frame.iloc[:rows]
    if len(frame) > SHORT:
        step = 8 * pa.cpu_count()  # a few at a time, as each is a copy
        for start in range(0, len(names), step):
            few = [frame[name] for name in names[start : start + step]]
            yield from each(lambda column: numbers(column, sentinels), few, len(frame))
        return
    for batch in _batches(frame, names):
        kinds: dict[object, list[int]] = defaultdict(list)
        for k, dtype in enumerate(batch.dtypes):  # a float32 must not go by way of text
            kinds[dtype if dtype.kind in "biuf" else "text"].append(k)
        parsed: dict[int, Numbers] = {}
        for members in kinds.values():
            part = batch.iloc[:, members]
            if part.dtypes.iloc[0].kind in "iuf":
                whole = numbers(pd.Series(part.to_numpy(float, na_value=np.nan).ravel("F")), sentinels)
            else:
                whole = numbers(end_to_end(part), sentinels)
            masks = (_mask_pieces(mask, len(frame)) for mask in whole[1:])
            parsed.update(zip(members, map(Numbers, whole.values.reshape(-1, len(frame)), *masks), strict=True))
        yield from (parsed[k] for k in range(len(parsed)))


def _mask_pieces(mask: np.ndarray | None, length: int) -> Iterable[np.ndarray | None]:
    if mask is None:
        return repeat(None)
    rows = mask.reshape(-1, length)
    return (row if holds else None for row, holds in zip(rows, np.ravel(rows.any(axis=1)), strict=True))


def each_spoken(frame: pd.DataFrame, names: Sequence[str]) -> Iterator[Words]:
    """Read each column as words, in any order. One of too many words, such as prose, has none."""
    if len(frame) > SHORT:
        yield from each(lambda column: spoken(column, MOST_CLASSES), [frame[name] for name in names], len(frame))
        return
    for batch in _batches(frame, names):
        whole = spoken(end_to_end(batch))
        for codes in whole.codes.reshape(-1, len(frame)):
            own = sorted(set(codes.tolist()))
            words, spellings = ([texts[k] for k in own] for texts in whole[1:])
            yield Words(np.asarray(np.searchsorted(own, codes)), words, spellings)
