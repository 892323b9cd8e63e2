"""`jaxminimax teach`."""

import enum
import re
import warnings
from dataclasses import replace
from typing import Annotated, Any

import typer

from jaxminimax.cli.options import Force, Json, Output, Reader, TablePath, with_reader_flags
from jaxminimax.cli.terminal import note, progress


class Method(enum.StrEnum):
    greedy = "greedy"
    optimal = "optimal"
    active = "active"


def _variant(help: str, metavar: str | None = None, **more: Any) -> Any:
    return typer.Option(help=help, metavar=metavar, rich_help_panel="Variants, which combine", **more)


@with_reader_flags
def teach(
    reader: Reader,
    source: TablePath,
    target: Annotated[str, typer.Option(metavar="COLUMN", help="The model to single out.")],
    method: Annotated[
        Method, typer.Option(help="A greedy cover, an exact search, or an active learner's halving.")
    ] = Method.greedy,
    time_limit: Annotated[float, typer.Option(metavar="SECONDS", help="For the exact search.")] = 60,
    threshold: Annotated[
        float | None, typer.Option(metavar="P", help="Read predictions above this as 1, and all others as 0.")
    ] = None,
    slack: Annotated[int, _variant("The receiver may pick any model within K mistakes of the best.", "K", min=0)] = 0,
    flips: Annotated[int, _variant("An adversary may flip B labels.", "B", min=0)] = 0,
    noise: Annotated[float, _variant("Each label is flipped with this probability.", "P")] = 0.0,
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
    from jaxminimax.cli import files, lessons

    known = files.read(source, replace(reader, unlabelled=True))
    table = known.table
    files.check(known, output, force=force)
    index = lessons.find_target(table, target)
    hypotheses, rounded = lessons.as_hypotheses(table, threshold)
    outcomes, scored = lessons.scoring(table, tolerance)
    note(*table.notes, *rounded, *scored)

    from jaxminimax import teaching

    variants: dict[str, Any] = {
        "slack": slack,
        "flips": flips,
        "noise": noise,
        "failure": failure,
        "tolerance": tolerance,
        "lie": lie,
    }
    # The only warning is for a search that ran out of time, which the report states.
    with progress("Choosing rows"), warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        try:
            lesson = teaching.teach(
                hypotheses, index, method=method.value, time_limit=time_limit, outcomes=outcomes, **variants
            )
        except ValueError as error:
            keyword = rf"(?:^|\b(?=\w+=))({'|'.join(variants)}|method|time_limit)\b(=)?"
            flagged = re.sub(keyword, lambda found: f"--{found[1].replace('_', '-')}{' ' * bool(found[2])}", str(error))
            raise ValueError(" ".join(flagged.split())) from error
    if output is not None:
        files.write(lessons.as_frame(table, lesson), output, table)
    lessons.show(table, lesson, variants, as_json)
