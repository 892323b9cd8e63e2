"""From bytes to UTF-8, and from that to the separator. A library decides each."""

import codecs
import io
import math
import re
from itertools import islice

import charset_normalizer

from jaxminimax.tables.cells import is_value
from jaxminimax.tables.layout import SAMPLE
from jaxminimax.tables.sheet import TableError

# The library would take some valid UTF-8 for UTF-16 without a byte-order mark, which in a table is half zeros.
NARROW = ["utf_8", "utf_16", "utf_32", "cp1252"]
WIDE = ["utf_16", "utf_32", "utf_16_le", "utf_16_be"]
SAMPLE_SIZE = 2**15  # characters


def as_utf8(label: str, data: bytes) -> tuple[bytes, list[str]]:
    """The text in UTF-8, and a note if its encoding was a guess."""
    allowed = WIDE if 4 * data[:200].count(0) > len(data[:200]) else NARROW
    matches = charset_normalizer.from_bytes(data, cp_isolation=allowed, threshold=math.inf, preemptive_behaviour=False)
    if any("utf_8" in match.could_be_from_charset for match in matches):
        return data.removeprefix(codecs.BOM_UTF8), []
    best = matches.best()
    if best is None:
        raise TableError(f"{label} is no text in a known encoding: save it as UTF-8 CSV.")
    guessed = [f"{label} is not UTF-8, so it was read as Windows-1252."] if best.encoding == "cp1252" else []
    return str(best).encode(), guessed


def lines(data: bytes) -> io.TextIOWrapper:
    """The lines of UTF-8 text, with their ends."""
    return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", newline="")


def find_separator(data: bytes) -> str:
    """The separator that Excel's "sep=" line declares, or else the one that fits the first lines best."""
    if declared := re.match(rb'"?sep=([,;\t|])', data):
        return declared[1].decode()
    # What is quoted cannot separate, and prose would fill the sample.
    start = re.sub(r'"[^"]*"', "0", data[: 32 * SAMPLE_SIZE].decode(errors="ignore").replace("\0", ""))
    rows = list(islice(filter(str.strip, io.StringIO(start, newline=None)), SAMPLE // 2))
    sample = "".join(row.strip(" \n")[: SAMPLE_SIZE // len(rows)] + "\n" for row in rows)
    # Without a number in the last of them, words with spaces between them are one column.
    last = sample.splitlines()[-1:]
    spaces = " " if any(" " in row and any(map(is_value, row.split())) for row in last) else ""
    candidates = [mark for mark in ",;\t|" + spaces if mark in sample]
    if candidates in ([], [","]):
        return ","
    import clevercsv  # which takes a quarter of a second

    dialect = clevercsv.Detector().detect(sample, delimiters=candidates)
    return (dialect and dialect.delimiter) or ","
