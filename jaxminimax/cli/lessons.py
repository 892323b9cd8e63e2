"""From a table to a class of hypotheses, and from a lesson back to the table's rows."""

import difflib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxminimax.cli.terminal import say, show_json, show_table
from jaxminimax.labelling.batches import beside_ids
from jaxminimax.tables import Table, cells, kinds
from jaxminimax.tables.sheet import counted, listed
from jaxminimax.tables.stamps import id_texts

if TYPE_CHECKING:
    from jaxminimax.teaching import Lesson

SHOWN_DETAILS, DETAIL_WIDTH = 2, 60


def find_target(table: Table, target: str) -> int:
    if target in table.names:
        return table.names.index(target)
    found = [k for k, name in enumerate(table.names) if name.casefold() == target.strip().casefold()]
    if len(found) != 1:
        near = difflib.get_close_matches(target, table.names) or table.names
        raise ValueError(f"--target is {target!r}, which is none of the experts: give one such as {listed(near)}.")
    return found[0]


def as_hypotheses(table: Table, threshold: float | None) -> tuple[np.ndarray, list[str]]:
    """The predictions as 0 and 1, with a note if that took rounding."""
    if kinds.has_classes(table) or not table.classes:
        mend = "pass --positive VALUE to teach one class against the rest" if table.classes else "leave out --loss"
        raise ValueError(f"teaching needs predictions of 0 or 1: {mend}.")
    if table.loss:
        raise ValueError(f"teaching counts wrong answers: leave out --loss {table.loss}.")
    if threshold is not None:
        if not 0 <= threshold < 1:
            raise ValueError(f"--threshold is {threshold:g}: give a number from 0 to below 1, such as 0.5.")
        rounded = f"Read predictions above {threshold:g} as 1 and the others as 0, filled-in ones included."
        return table.experts > threshold, [rounded]
    between = (table.experts > 0) & (table.experts < 1)
    if between.any():
        row = int(between.any(axis=0).argmax())
        expert = int(between[:, row].argmax())
        value = table.experts[expert, row]
        raise ValueError(
            f"{table.ids.name} {id_texts(table)[row]!r}, column {table.names[expert]!r} is {value:g}"
            f"{' or missing' if value == 0.5 else ''}, but teaching needs 0 or 1: pass --threshold 0.5 to round, "
            f"or --ignore {table.names[expert]!r}."
        )
    return table.experts > 0, []


def scoring(table: Table, tolerance: float | None) -> tuple[np.ndarray | None, list[str]]:
    """The outcomes that a tolerance counts errors against, with a note that says which."""
    blank = np.isnan(table.outcomes)
    if tolerance is None:
        return None, []
    if blank.all():
        return None, ["There are no outcomes, so --tolerance counts errors against the target's own predictions."]
    if blank.any():
        raise ValueError(
            f"--tolerance counts errors on every row, but the outcome of {table.ids.name} "
            f"{id_texts(table)[blank.argmax()]!r} is blank: fill it in, or leave out the outcomes with --ignore "
            "to count errors against the target."
        )
    return table.outcomes, ["--tolerance counts errors against the outcomes."]


def _distinct(lesson: "Lesson") -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Each row once, in the lesson's order, and what is said of it."""
    _, firsts, times = np.unique(lesson.points, return_index=True, return_counts=True)
    firsts, times = np.sort(firsts), times[np.argsort(firsts)]
    facts = {"label": lesson.labels[firsts].astype(int), "times": times, "contradicts": lesson.covers[firsts]}
    return lesson.points[firsts], facts | {"lie": lesson.lies[firsts]}


def as_frame(table: Table, lesson: "Lesson") -> pd.DataFrame:
    return beside_ids(table, *_distinct(lesson), table.details.columns)


def show(table: Table, lesson: "Lesson", variants: Mapping[str, Any], as_json: bool) -> None:
    (rows, facts), ids, target = _distinct(lesson), id_texts(table), table.names[lesson.target]
    acceptable = [name for name, fine in zip(table.names, lesson.acceptable, strict=True) if fine]
    if as_json:
        listing = [
            {"id": ids[row], "row": int(row) + 1, **{name: values[k].item() for name, values in facts.items()}}
            for k, row in enumerate(rows)
        ]
        show_json(
            {
                "experts": len(table.names),
                "rounds": len(ids),
                "target": target,
                "method": lesson.method,
                "length": len(lesson),
                "lower_bound": int(lesson.lower_bound),
                "optimal": lesson.optimal,
                "failure_bound": float(lesson.failure_bound),
                "acceptable": acceptable,
                "rows": listing,
                "notes": table.notes,
            }
        )
        return

    say(f"{counted(len(table.names), 'expert')}, {counted(len(ids), 'round')}.")
    others = [name for name in acceptable if name != target]
    if not len(lesson):
        say(f"No row is needed: {'every model is as good as' if others else 'the only model is'} {target}.")
        return
    say(
        f"A lesson of {counted(len(lesson), 'example')} singles out {target}:",
        "a receiver that picks the model with the fewest mistakes on it cannot pick a rival.",
        *_describe(lesson, variants),
    )
    details = [str(name) for name in table.details.columns[:SHOWN_DETAILS]]
    columns = {str(table.ids.name): [ids[row] for row in rows]}
    for name in details:
        texts = cells.text(table.details[name].iloc[rows]).to_pylist()
        columns[name] = [text if len(text) <= DETAIL_WIDTH else f"{text[: DETAIL_WIDTH - 3]}..." for text in texts]
    labels = [f"{label} (a lie)" if lie else label for label, lie in zip(facts["label"], facts["lie"], strict=True)]
    cells_by_row = zip(*columns.values(), labels, facts["times"], facts["contradicts"], strict=True)
    show_table([*columns, "Label", "Times", "Rivals contradicted"], cells_by_row, len(columns))
    if others and variants["tolerance"] is None:
        say(f"No row can tell it from {listed(others)}, whose predictions are the same.")
    elif others:
        say(f"Within the tolerance, and so no rivals: {listed(others)}.")


def _describe(lesson: "Lesson", variants: Mapping[str, Any]) -> list[str]:
    sentences = []
    if variants["slack"]:
        sentences.append(f"That holds if it settles for {counted(variants['slack'], 'mistake')} more.")
    if variants["flips"]:
        sentences.append(f"It holds with up to {counted(variants['flips'], 'label')} flipped.")
    if variants["noise"]:
        sentences.append(f"Noise makes it fail with a chance of at most {lesson.failure_bound:.3g}.")
    # There the counts that a lesson is held to are sufficient, but not necessary.
    by_counts = variants["noise"] or (variants["flips"] and variants["tolerance"] is not None)
    kind = "lesson that meets the same counts" if by_counts else "lesson"
    kind = kind if variants["lie"] or variants["tolerance"] is None else f"truthful {kind}"
    if lesson.optimal:
        return [*sentences, f"No {kind} is shorter."]
    mend = "A larger --time-limit" if lesson.method == "optimal" else "--method optimal"
    return [
        *sentences,
        f"It is not proven optimal: a {kind} needs at least {lesson.lower_bound:,}. {mend} may close the gap.",
    ]
