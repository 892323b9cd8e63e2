"""`jaxminimax teach`."""

import difflib
import enum
import warnings
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer

from jaxminimax.cli.options import Force, Json, Output, Reader, TablePath, with_reader_flags
from jaxminimax.cli.terminal import note, progress, say, show_json, show_table

if TYPE_CHECKING:
    from jaxminimax.tables import Table
    from jaxminimax.teaching import Lesson

_SHOWN_DETAILS, _DETAIL_WIDTH = 2, 60
Method = enum.StrEnum("Method", ["greedy", "optimal", "active"])
Methods = typer.Option(help="A greedy cover, an exact search, or an active learner's halving.")
Threshold = typer.Option(metavar="P", help="Read predictions above this as 1, and all others as 0.")


def _variant(help: str, metavar: str | None = None, **more: Any) -> Any:
    return typer.Option(help=help, metavar=metavar, rich_help_panel="Variants, which combine", **more)


@with_reader_flags
def teach(
    reader: Reader,
    source: TablePath,
    target: Annotated[str, typer.Option(metavar="COLUMN", help="The model to single out.")],
    method: Annotated[Method, Methods] = Method.greedy,
    time_limit: Annotated[float, typer.Option(metavar="SECONDS", min=0, help="For the exact search.")] = 60,
    threshold: Annotated[float | None, Threshold] = None,
    slack: Annotated[int, _variant("The receiver may pick any model within K mistakes of the best.", "K", min=0)] = 0,
    flips: Annotated[int, _variant("An adversary may change B labels.", "B", min=0)] = 0,
    noise: Annotated[float, _variant("The chance that a label becomes another class.", "P")] = 0.0,
    failure: Annotated[float, _variant("The most that the chance of failure may be, with --noise.", "P")] = 0.05,
    tolerance: Annotated[
        float | None, _variant("Any model will do whose error rate is at most this much above the target's.", "RATE")
    ] = None,
    lie: Annotated[bool, _variant("With --tolerance, whether labels may differ from the target's.")] = True,
    as_json: Json = False,
    output: Output = None,
    force: Force = False,
) -> None:
    """List the few rows that tell one model from all the others."""
    from jaxminimax.cli import files
    from jaxminimax.labelling.batches import beside_ids

    known = files.read(source, replace(reader, unlabelled=True))
    table = known.table
    files.check(known, output, force=force)
    note(*table.notes)
    index, hypotheses = _find_target(table, target), _hypotheses(table, threshold)
    outcomes = None if tolerance is None else _outcomes(table)

    from jaxminimax import teaching

    variants: dict[str, Any] = {"slack": slack, "flips": flips, "noise": noise, "tolerance": tolerance, "lie": lie}
    options: Any = {"method": method.value, "time_limit": time_limit, "failure": failure, "outcomes": outcomes}
    # The only warning is for a search that ran out of time, which the report states.
    with progress("Choosing rows"), warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        lesson = teaching.teach(hypotheses, index, classes=max(len(table.class_names), 2), **variants | options)
    if output is not None:
        files.write(beside_ids(table, *_distinct(table, lesson), table.details.columns), output, known, force)
    _show(table, lesson, variants, as_json)


def _find_target(table: "Table", target: str) -> int:
    from jaxminimax.tables.sheet import listed

    if target in table.names:
        return table.names.index(target)
    found = [k for k, name in enumerate(table.names) if name.casefold() == target.strip().casefold()]
    if len(found) != 1:
        near = difflib.get_close_matches(target, table.names) or table.names
        raise ValueError(f"--target is {target!r}, which is none of the experts: give one such as {listed(near)}.")
    return found[0]


def _row_name(table: "Table", row: int) -> str:
    return f"{table.ids.name} {str(table.ids.iloc[row])!r}"


def _hypotheses(table: "Table", threshold: float | None) -> np.ndarray:
    """Give the predictions as classes, with a note if that took rounding."""
    if table.loss not in (None, "zero-one"):
        raise ValueError(f"teaching counts wrong answers: leave out --loss {table.loss}.")
    if table.loss and threshold is not None:
        raise ValueError("--threshold is for chances of a 1: leave it out, or name that class with --positive VALUE.")
    if table.experts.ndim == 3:
        note("Read each prediction as its likeliest class, and a tie as no answer.")
        likeliest = table.experts == table.experts.max(axis=2, keepdims=True)
        return np.where(likeliest.sum(axis=2) == 1, likeliest.argmax(axis=2), -1)
    if table.loss:
        return table.experts
    if threshold is not None:
        if not 0 <= threshold < 1:
            raise ValueError(f"--threshold is {threshold:g}: give a number from 0 to below 1, such as 0.5.")
        note(f"Read predictions above {threshold:g} as 1 and the others as 0, filled-in ones included.")
        return table.experts > threshold
    if len(between := np.argwhere((table.experts.T > 0) & (table.experts.T < 1))):
        row, expert = between[0]
        value, name = table.experts[expert, row], table.names[expert]
        raise ValueError(
            f"{_row_name(table, row)}, column {name!r} is {value:g}{' or missing' if value == 0.5 else ''}, but "
            f"teaching needs 0 or 1: pass --threshold 0.5 to round, or --ignore {name!r}."
        )
    return table.experts > 0


def _outcomes(table: "Table") -> np.ndarray | None:
    """Give the outcomes that a tolerance counts errors against, with a note that says which."""
    blank = np.isnan(table.outcomes)
    if blank.all():
        note("There are no outcomes, so --tolerance counts errors against the target's own predictions.")
        return None
    if blank.any():
        raise ValueError(
            f"--tolerance counts errors on every row, but the outcome of {_row_name(table, int(blank.argmax()))} is "
            "blank: fill it in, or leave out the outcomes with --ignore to count errors against the target."
        )
    note("--tolerance counts errors against the outcomes.")
    return table.outcomes


def _distinct(table: "Table", lesson: "Lesson") -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """List each row once, in the lesson's order, with its facts."""
    _, firsts, times = np.unique(lesson.points, return_index=True, return_counts=True)
    firsts, times = np.sort(firsts), times[np.argsort(firsts)]
    labels = np.array(table.class_names if table.loss else [0, 1])[lesson.labels[firsts]]
    facts = {"label": labels, "times": times, "contradicts": lesson.covers[firsts]}
    return lesson.points[firsts], facts | {"lie": lesson.lies[firsts]}


def _show(table: "Table", lesson: "Lesson", variants: dict[str, Any], as_json: bool) -> None:
    from jaxminimax.tables import cells
    from jaxminimax.tables.sheet import counted, listed

    (rows, facts), target = _distinct(table, lesson), table.names[lesson.target]
    ids = cells.text(table.ids.iloc[rows]).to_pylist()
    acceptable = [table.names[k] for k in np.flatnonzero(lesson.acceptable)]
    if as_json:
        fields = {"experts": len(table.names), "rounds": len(table.ids), "target": target, "length": len(lesson)}
        fields |= {name: getattr(lesson, name) for name in ("method", "lower_bound", "optimal", "failure_bound")}
        listing = [
            {"id": ids[k], "row": int(row) + 1, **{name: values[k].item() for name, values in facts.items()}}
            for k, row in enumerate(rows)
        ]
        show_json(fields | {"acceptable": acceptable, "rows": listing, "notes": table.notes})
        return
    say(f"{counted(len(table.names), 'expert')}, {counted(len(table.ids), 'round')}.")
    others = [name for name in acceptable if name != target]
    if not len(lesson):
        say(f"No row is needed: {'every model is as good as' if others else 'the only model is'} {target}.")
        return
    say(
        f"A lesson of {counted(len(lesson), 'example')} singles out {target}:",
        "a receiver that picks the model with the fewest mistakes on it cannot pick a rival.",
        f"That holds if it settles for {counted(variants['slack'], 'mistake')} more." if variants["slack"] else "",
        f"It holds with up to {counted(variants['flips'], 'label')} flipped." if variants["flips"] else "",
        f"Noise makes it fail with a chance of at most {lesson.failure_bound:.3g}." if variants["noise"] else "",
        _optimality(lesson, variants),
    )
    columns = {str(table.ids.name): ids}
    for name in table.details.columns[:_SHOWN_DETAILS]:
        texts = cells.text(table.details[name].iloc[rows]).to_pylist()
        columns[str(name)] = [
            text if len(text) <= _DETAIL_WIDTH else f"{text[: _DETAIL_WIDTH - 3]}..." for text in texts
        ]
    labels = [f"{label} (a lie)" if lie else label for label, lie in zip(facts["label"], facts["lie"], strict=True)]
    cells_by_row = zip(*columns.values(), labels, facts["times"], facts["contradicts"], strict=True)
    show_table([*columns, "Label", "Times", "Rivals contradicted"], cells_by_row, len(columns))
    if others and variants["tolerance"] is None:
        say(f"No row can tell it from {listed(others)}, whose predictions are the same wherever it answers.")
    elif others:
        say(f"Within the tolerance, and so no rivals: {listed(others)}.")


def _optimality(lesson: "Lesson", variants: dict[str, Any]) -> str:
    # There the counts that a lesson is held to are sufficient, but not necessary.
    by_counts = variants["noise"] or (variants["flips"] and variants["tolerance"] is not None)
    kind = "lesson that meets the same counts" if by_counts else "lesson"
    kind = kind if variants["lie"] or variants["tolerance"] is None else f"truthful {kind}"
    if lesson.optimal:
        return f"No {kind} is shorter."
    hint = "A larger --time-limit" if lesson.method == "optimal" else "--method optimal"
    return f"It is not proven optimal: a {kind} needs at least {lesson.lower_bound:,}. {hint} may close the gap."
