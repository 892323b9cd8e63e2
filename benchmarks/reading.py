"""Time `jm.tables.read` beside a plain `pandas.read_csv` of the same file.

python benchmarks/reading.py [--rows 1000000]
"""

import argparse
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from timing import hardware, side_by_side

import jaxminimax as jm

EXPERTS = 10


def files(rows: int) -> Iterator[tuple[str, pd.DataFrame, dict[str, Any], dict[str, Any]]]:
    """A name, the cells, pandas' options for writing and reading them, and ours."""
    random = np.random.default_rng(0)
    names = [f"model{k}" for k in range(EXPERTS)]
    outcome = random.integers(2, size=rows)
    shares = pd.DataFrame(random.random((rows, EXPERTS)).round(4), columns=names).assign(outcome=outcome)
    votes = (shares > 0.5).astype(int)
    gaps = shares.mask(random.random(shares.shape) < 0.1).astype(object).fillna("NA")
    yield "probabilities", shares, {}, {}
    yield "votes of 0 and 1", votes, {}, {}
    yield "shuffled ids, 10% NA", gaps.assign(id=[f"q{k}" for k in random.permutation(rows)]), {}, {}
    yield "semicolons, decimal commas", shares, {"sep": ";", "decimal": ","}, {}
    yield "spam and ham", votes.map(["ham", "spam"].__getitem__), {}, {"positive": "spam"}
    long = shares.iloc[: rows // EXPERTS].reset_index(names="round")
    long = long.melt(["round", "outcome"], var_name="expert", value_name="prediction")
    yield "long", long, {}, {"long": True}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the files between runs")
    options = parser.parse_args()
    print(f"{hardware()}; pandas {pd.__version__}; pyarrow {pa.__version__}")
    print(f"{f'{options.rows:,} rows':<28}{'read_csv':>10}{'read':>10}{'ratio':>8}")
    with tempfile.TemporaryDirectory() as scratch:
        for name, frame, dialect, flags in files(options.rows):
            path = Path(options.keep or scratch) / f"{name} {options.rows}.csv"
            if not path.exists():
                frame.to_csv(path, index=False, **dialect)
            plain, ours = side_by_side(
                partial(pd.read_csv, path, **dialect), partial(jm.tables.read, path, **flags), repeats=9
            )
            print(f"{name:<28}{plain.best:>9.2f}s{ours.best:>9.2f}s{ours.best / plain.best:>8.2f}")


if __name__ == "__main__":
    main()
