"""Read many columns at once. A call to Arrow costs as much as thousands of cells, so short columns go end to end."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxminimax.tables import cells
from jaxminimax.tables.cells import Numbers, Words

SHORT = 2_000  # rows
BATCH = 2_000  # columns
MOST_OBJECTS = 5_000_000  # cells that are worth keeping as Python's strings
MOST_CLASSES = 50_000


def side_by_side(arrays: Sequence[cells.Text], names: Sequence[str]) -> pd.DataFrame:
    """A frame of Arrow's arrays, whose names may repeat."""
    few = len(arrays) > BATCH and len(arrays) * len(arrays[0]) <= MOST_OBJECTS
    if few and all(array.type == pa.string() for array in arrays):  # pandas is slow with a block for each column
        flat = cells.text(cells.series(pa.concat_arrays(list(map(cells.joined, arrays)))))
        block = np.asarray(flat).reshape(len(arrays), len(arrays[0])).T
        return pd.DataFrame(block, columns=_index(names), dtype=object, copy=False)
    frame = pd.DataFrame(dict(enumerate(map(pd.arrays.ArrowExtensionArray, arrays))), copy=False)
    frame.columns = _index(names)
    return frame


def _index(names: Sequence[str]) -> pd.Index:
    return pd.Index(np.array(names, object), dtype=np.dtype(object))  # quicker to look up than Arrow's strings


def end_to_end(frame: pd.DataFrame) -> pd.Series:
    """All the cells as one column, which is of text unless they have one NumPy type."""
    dtype, *others = set(frame.dtypes)
    if not others and isinstance(dtype, np.dtype):
        return pd.Series(frame.to_numpy().ravel("F"), dtype=dtype)
    return cells.series(pa.concat_arrays([cells.joined(cells.as_strings(column)) for _, column in frame.items()]))


def _batches(frame: pd.DataFrame, names: Sequence[str]) -> Iterator[pd.DataFrame]:
    positions = frame.columns.get_indexer(_index(names))
    return (frame.iloc[:, positions[start : start + BATCH]] for start in range(0, len(names), BATCH))


def each_numbers(
    frame: pd.DataFrame, names: Sequence[str], sentinels: frozenset[str], rows: int | None = None
) -> Iterator[Numbers]:
    """`cells.numbers` of each column, or of its first rows."""
    frame = frame if rows is None or rows >= len(frame) else frame.iloc[:rows]
    if len(frame) > SHORT:
        step = 8 * pa.cpu_count()  # a few at a time, as each is a copy
        for start in range(0, len(names), step):
            few = [frame[name] for name in names[start : start + step]]
            yield from cells.each(lambda column: cells.numbers(column, sentinels), few, len(frame))
        return
    for batch in _batches(frame, names):
        kinds: dict[object, list[int]] = defaultdict(list)
        for k, dtype in enumerate(batch.dtypes):  # a float32 must not go by way of text
            kinds[dtype if dtype.kind in "biuf" else "text"].append(k)
        parsed: dict[int, Numbers] = {}
        for members in kinds.values():
            part = batch.iloc[:, members]
            whole = end_to_end(part) if part.dtypes.iloc[0].kind not in "iuf" else _floats(part)
            parsed.update(zip(members, _cut(cells.numbers(whole, sentinels), len(frame)), strict=True))
        yield from (parsed[k] for k in range(len(parsed)))


def _floats(frame: pd.DataFrame) -> pd.Series:
    return pd.Series(frame.to_numpy(float, na_value=np.nan).ravel("F"))


def _cut(whole: Numbers, length: int) -> Iterator[Numbers]:
    def pieces(mask: np.ndarray | None) -> Iterable[np.ndarray | None]:
        if mask is None:
            return repeat(None)
        rows = mask.reshape(-1, length)
        return (row if holds else None for row, holds in zip(rows, np.ravel(rows.any(axis=1)), strict=True))

    return map(Numbers, whole.values.reshape(-1, length), *map(pieces, whole[1:]))


def each_spoken(frame: pd.DataFrame, names: Sequence[str]) -> Iterator[Words]:
    """`cells.spoken` of each column, in any order of the words. One of too many words, such as prose, has none."""
    if len(frame) > SHORT:
        yield from cells.each(
            lambda column: cells.spoken(column, MOST_CLASSES), [frame[name] for name in names], len(frame)
        )
        return
    for batch in _batches(frame, names):
        whole = cells.spoken(end_to_end(batch))
        for codes in whole.codes.reshape(-1, len(frame)):
            own = sorted(set(codes.tolist()))
            yield Words(
                np.asarray(np.array(own).searchsorted(codes)),
                [whole.words[k] for k in own],
                [whole.spellings[k] for k in own],
            )
