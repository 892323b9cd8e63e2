"""Missing predictions: keep them, fill them in or refuse them."""

import numpy as np

from jaxminimax.tables.classes import one_hot
from jaxminimax.tables.flags import REAL_LOSSES, Flags
from jaxminimax.tables.reading import Reading
from jaxminimax.tables.sheet import Sheet, TableError, counted, listed


def sentinel_notes(flags: Flags) -> list[str]:
    """What the flags made blank."""
    if not flags.missing_outcome:
        both = (
            f"Took {listed(sorted(flags.sentinels))} for a missing value. For outcomes alone, pass --missing-outcome."
        )
        return [both] if flags.sentinels else []
    kinds = {"prediction": flags.sentinels, "outcome": flags.outcome_sentinels}
    return [f"Took {listed(sorted(words))} for a missing {kind}." for kind, words in kinds.items() if words]


def fill(sheet: Sheet, found: Reading, missing: str | None) -> tuple[np.ndarray, np.ndarray | None, list[str]]:
    """The predictions as `missing` wants them, the (N, T) mask of the gaps if there are any, and notes."""
    matrix, are_labels = found.experts, found.experts.dtype.kind == "i"
    gaps = matrix < 0 if are_labels else np.isnan(matrix if matrix.ndim == 2 else matrix[..., 0])
    count = int(np.count_nonzero(gaps))
    if not count:
        return matrix, None, []
    gaps.flags.writeable = False
    described = f"{counted(count, 'missing prediction')} of {gaps.size:,}"
    if missing is None and found.loss is not None:
        return matrix, gaps, [f"Kept {described} as gaps."]
    if missing == "error":
        row = int(gaps.any(axis=0).argmax())
        column = list(found.columns.values())[gaps[:, row].argmax()][0]
        raise sheet.error(row, column, "is a missing prediction: fill it in, or give --missing another value")
    if missing == "half" and found.loss in REAL_LOSSES:
        raise TableError(
            f"--missing half is for chances, but --loss {found.loss} for any numbers: pass --missing mean."
        )

    if are_labels:
        matrix = one_hot(sheet, matrix, len(found.class_names))
    holes = gaps if matrix.ndim == 2 else gaps[..., None]
    even, how = (0.5, "1/2") if matrix.ndim == 2 else (1 / matrix.shape[2], "equal chances")
    filler = np.full(matrix.shape[1:], np.nan if found.loss in REAL_LOSSES else even)
    if missing == "mean":
        present = len(matrix) - holes.sum(axis=0)
        np.divide(matrix.sum(axis=0, where=~holes), present, out=filler, where=present > 0)
        silent = int(np.count_nonzero(present == 0))
        otherwise = "but for" if found.loss in REAL_LOSSES else f"or with {how} in"
        how = "the round's mean" + (f", {otherwise} the {counted(silent, 'round')} that had none" if silent else "")
    np.copyto(matrix, filler, where=holes)
    return matrix, gaps, [f"Filled in {described} with {how}."]
