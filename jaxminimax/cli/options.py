"""The options that several commands share, each declared once."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Annotated, Any

import typer


def _check_cost(cost: float | None) -> float | None:
    if cost is not None and not 0 <= cost <= 1e9:
        raise typer.BadParameter(f"{cost:g} is no price: give a number from 0 to 1e9, where a wrong answer costs 1.")
    return cost


def _check_advice(advice: str | None) -> str | None:
    if advice is not None and advice.lower() not in ("leader", "stack", "mixture", "skill"):
        raise typer.BadParameter(f"{advice!r} is no adviser: give skill, leader, stack or mixture.")
    return advice and advice.lower()


TABLE_HELP = "A row per round and a column per expert: CSV, TSV, .gz, .xlsx, .parquet, .jsonl, .npy or .npz"
SEVERAL_HELP = "Several files are a model each"
TablePath = Annotated[list[str], typer.Argument(metavar="TABLE...", help=f"{TABLE_HELP}. {SEVERAL_HELP}.")]
OptionalTable = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[TABLE]...",
        help=f"{TABLE_HELP}, or - for standard input. {SEVERAL_HELP}.",
        show_default="a built-in example",
    ),
]
Cost = Annotated[
    float | None,
    typer.Option(metavar="A", callback=_check_cost, help="The price of a label in units of loss: a mistake is 1."),
]
Budget = Annotated[int | None, typer.Option(metavar="M", min=0, help="The most labels to buy.")]
Seed = Annotated[
    int | None,
    typer.Option(metavar="S", min=0, max=2**32 - 1, help="Seeds the playouts and queries.", show_default="0"),
]
Advice = Annotated[
    str | None,
    typer.Option(
        metavar="leader|stack|mixture|skill",
        callback=_check_advice,
        help="What to follow while it pays: the leader, a vote, a weighted mean, or one for panels.",
        show_default="the best for the loss",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object in place of the text.")]
Output = Annotated[
    str | None, typer.Option(metavar="FILE", help="Write the rows to a .csv, .tsv, .gz, .xlsx or .parquet file.")
]
Force = Annotated[bool, typer.Option("--force", help="Replace --output even if it may hold somebody's answers.")]
KeepWild = Annotated[bool, typer.Option("--keep-wild", help="Keep a prediction that is wildly far from the others.")]
Plot = Annotated[
    str | None, typer.Option(metavar="FILE", help="Draw the regret or a panel's forecasts, as .png, .svg or .pdf.")
]


def _reading(help: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel="Reading the table", **more)


@dataclass(frozen=True)
class Reader:
    """The keywords of `tables.read`."""

    outcome: Annotated[str | None, _reading("The outcome column, if its name is unusual.", metavar="COLUMN")] = None
    outcomes: Annotated[
        list[str] | None,
        _reading("A file of outcomes, such as one from label or plan. May be repeated.", metavar="FILE"),
    ] = None
    id: Annotated[
        str | None, _reading("The ids to join on: the table's column, then the outcomes'.", metavar="COLUMN[,COLUMN]")
    ] = None
    date: Annotated[str | None, _reading("The date that each row is about, if not found.", metavar="COLUMN")] = None
    issued: Annotated[str | None, _reading("The day on which each row was issued.", metavar="COLUMN")] = None
    series: Annotated[str | None, _reading("What names each row's series.", metavar="COLUMN[,COLUMN]")] = None
    loss: Annotated[
        str | None,
        _reading(
            "zero-one, brier or log for classes; absolute, square or pinball for real numbers.",
            "--loss",
            metavar="LOSS",
        ),
    ] = None
    level: Annotated[float | None, _reading("The quantile of --loss pinball.", metavar="P")] = None
    unlabelled: Annotated[
        bool, _reading("Accept a table with no outcome column, as label, plan and teach always do.", "--unlabelled")
    ] = False
    positive: Annotated[str | None, _reading("The class that is 1. Every other is 0.", metavar="VALUE")] = None
    percent: Annotated[bool, _reading("Bare numbers run from 0 to 100.", "--percent")] = False
    experts: Annotated[
        list[str] | None, _reading("The only columns that are experts, such as 'model_*'.", metavar="PATTERN")
    ] = None
    ignore: Annotated[list[str] | None, _reading("Columns that are no experts.", metavar="PATTERN")] = None
    missing: Annotated[
        str | None,
        _reading(
            "What a missing prediction is: half, the round's mean, or an error.",
            metavar="half|mean|error",
            show_default="half if outcomes are binary, else a gap",
        ),
    ] = None
    missing_value: Annotated[list[str] | None, _reading("A number or word that marks a gap.", metavar="VALUE")] = None
    missing_outcome: Annotated[
        list[str] | None, _reading("What marks a missing outcome, if not --missing-value.", metavar="VALUE")
    ] = None
    transpose: Annotated[bool, _reading("The table has a row per expert.", "--transpose")] = False
    long: Annotated[bool, _reading("The table has a row per round, expert and prediction.", "--long")] = False
    long_columns: Annotated[
        str | None,
        _reading(
            "As --long, naming the round, expert and prediction columns. Join several with +, as date+store.",
            metavar="R,E,P",
        ),
    ] = None


def with_reader_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of `Reader` in place of the command's parameter `reader`."""

    @functools.wraps(command)
    def run(**given: Any) -> None:
        reader = Reader(**{field.name: given.pop(field.name) for field in fields(Reader)})
        command(reader=reader, **given)

    parameters = [
        parameter.replace(kind=parameter.KEYWORD_ONLY)
        for source in (command, Reader)
        for parameter in inspect.signature(source).parameters.values()
        if parameter.name != "reader"
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
