"""JSON Lines: an object per row, whose nested fields go by their dotted names."""

import json
import re

import pandas as pd

from jaxminimax.tables.sheet import Sheet, TableError, check_size
from jaxminimax.tables.text import lines


def is_json(data: bytes) -> bool:
    """Whether the text opens as JSON does, perhaps under a comment or a fence."""
    return re.match(rb'((//|#|```).*\n)*\s*(\[\s*)?[\[{]\s*["\d]', data[:500]) is not None


def read_records(label: str, data: bytes, notes: list[str]) -> Sheet:
    """Numbers stay as they are written, so that a long id keeps its digits."""
    decoder = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)
    records, places = [], []
    for number, line in enumerate(lines(data), 1):
        if not line.strip():
            continue
        try:
            record = decoder.decode(line)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise TableError(
                f"{label}, line {number}: this is not one whole JSON object: write an object per line, "
                "or pass a data frame from pandas.read_json."
            )
        records.append(_flat(record))
        places.append(number)
    check_size(label, len(records) * len(set().union(*records)))
    frame = pd.DataFrame(records, dtype=object)
    return Sheet(label, frame, lambda row, name: f"line {places[row]}, field {name!r}", notes)


def _flat(record: dict, prefix: str = "") -> dict[str, str | None]:
    fields: dict[str, str | None] = {}
    for name, value in record.items():
        if isinstance(value, dict):
            fields |= _flat(value, f"{prefix}{name}.")
        else:
            plain = value is None or isinstance(value, str)
            fields[prefix + name] = value if plain else json.dumps(value, ensure_ascii=False)
    return fields
