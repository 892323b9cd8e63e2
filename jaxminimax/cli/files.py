"""The tables that commands read, and the files that they write. Each path is checked before any long work."""

import functools
import importlib.util
import sys
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import typer

from jaxminimax import tables
from jaxminimax.cli import terminal
from jaxminimax.cli.options import Reader
from jaxminimax.labelling import batches, labels_file
from jaxminimax.tables import Table, answers, stamps, writer
from jaxminimax.tables.answers import Answered
from jaxminimax.tables.sheet import as_list, counted

if TYPE_CHECKING:
    from jaxminimax.reports.played import Played

PICTURES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


def read(source: list[str] | None, reader: Reader, *labels: stamps.Stamped, live: bool = False) -> Answered:
    """The table, or without a source a built-in example. `labels` add to the files that the flags name."""
    if not source:
        hub, reader = reader.loss == "pinball", replace(reader, loss=None if reader.loss == "pinball" else reader.loss)
        if given := [name for name, value in vars(reader).items() if value != getattr(Reader, name)]:
            raise ValueError(f"--{given[0].replace('_', '-')} needs a table: give its path, or - for standard input.")
        return answers.added(tables.example(hub=hub), [], {})
    files, rest = stamps.sort_out(reader.outcomes, source)
    with terminal.progress("Reading the table"):
        return answers.read(source, [*files, *labels], asdict(reader) | {"outcomes": rest, "live": live}, strict=True)


def read_with_labels(
    source: list[str], reader: Reader, labels: str, output: str | None
) -> tuple[Answered, stamps.Stamped]:
    """The table with the answers of a labels file that is to be added to, and what that file holds."""
    if "-" in (*source, *as_list(reader.outcomes)):
        raise ValueError("your answers come from standard input: give the table and its outcomes as files.")
    if labels.lower().endswith((".xlsx", ".parquet", ".gz")):
        raise ValueError(f"--labels is {labels}: end it in .csv. Answers in any other file come in by --outcomes.")
    path = writer.check_output(labels, source, (".csv", ".tsv", ".txt"))
    if output is not None and writer.check_output(output, []) == path:
        raise ValueError(f"--output and --labels are both {labels}: choose another name for --output.")
    others = [name for name in as_list(reader.outcomes) if Path(name).expanduser().resolve() != path]
    stored = labels_file.load(labels, path)
    return read(source, replace(reader, outcomes=others or None, unlabelled=True), stored), stored


def check_matplotlib(plot: str | None) -> None:
    if plot is not None and importlib.util.find_spec("matplotlib") is None:
        raise ValueError("--plot needs Matplotlib: install the extra with pip install '.[plot]' in a clone.")


def check(
    known: Answered, output: str | None, plot: str | None = None, *, force: bool, every_row: bool = False
) -> None:
    """Refuse a path that cannot be written, is an input, or may hold somebody's work."""
    table = known.table
    if plot is not None:
        writer.check_output(plot, table, PICTURES)
        if not Path(plot).suffix:
            raise ValueError(f"--plot is {plot!r}: end it in one of {', '.join(PICTURES)}.")
    if output is None:
        return
    _check_untouched(known, output, force, early=every_row)
    if every_row:
        writer.check_fits(table.ids.to_frame(), output)


def _check_untouched(known: Answered, output: str, force: bool, **results: Any) -> Path:
    path = writer.check_output(output, known.table)
    if not force and batches.may_hold_answers(path, known, **results):
        raise ValueError(
            f"{output} holds labels or changes made by hand, or may: give --output another name, and use any labels "
            f"with --outcomes {output}. To replace it and lose them, pass --force."
        )
    return path


def write(frame: pd.DataFrame, output: str, known: Answered, force: bool) -> None:
    """Write results, and seal them. The file is checked again, since hours may have passed."""
    path = _check_untouched(known, output, force, results=frame)
    with terminal.progress(f"Writing {terminal.printable(output)}"):
        writer.write(frame, output, inputs=known.table)
    batches.seal(path)
    terminal.note(f"Wrote {counted(len(frame), 'row')} to {output}.")


def write_batch(frame: pd.DataFrame, output: str | None, known: Answered) -> None:
    """Write rows that wait for answers, to standard output if there is no file."""
    if output is not None:
        writer.write_styled(frame, output, known.table, functools.partial(batches.style, known.words))
        terminal.note(f"Wrote {counted(len(frame), 'row')} to {output}.")
    elif sys.stdout.isatty():
        print(*map(terminal.printable, writer.as_text(frame, ",").decode("utf-8-sig").splitlines()), sep="\n")
    else:
        data = writer.as_text(frame, ",")
        typer.echo(data if hasattr(sys.stdout, "buffer") else data.decode("utf-8-sig"), nl=False)


def draw(plot: str, table: Table, onto: Callable[[Any], object], rows: int = 1) -> None:
    """Save the picture that `onto` draws on a pair of axes, or on a column of so many."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 2.5 + 1.5 * rows), layout="constrained")
    with terminal.progress("Drawing"), writer.replacing(writer.check_output(plot, table, PICTURES)) as file:
        onto(figure.subplots(rows))
        figure.savefig(file, format=Path(plot).suffix[1:].lower(), dpi=150)


def save(
    played: "Played", known: Answered, output: str | None, plot: str | None, force: bool, weights: str | None = None
) -> None:
    """Write the forecasts and the weights, and draw the forecasts or else the regret, where asked."""
    from jaxminimax.reports import fields
    from jaxminimax.reports.played import precision_for

    if output is not None:
        write(fields.output(played), output, known, force)
    if weights is not None:
        write(fields.weights(played), weights, known, force)
    if plot is None:
        return
    from jaxminimax.plot import forecasts, rounds

    if not played.table.class_names and (played.dated is not None or played.radii is not None):
        series = fields.series_to_draw(played)
        draw(plot, played.table, functools.partial(forecasts.draw, series), len(series))
        terminal.note(f"Drew the forecasts of {len(series)} series in {plot}.")
        return
    with precision_for(played.table):
        regret = functools.partial(rounds.game, *fields.record(played), bound=played.bound, cost=played.terms.cost)
        draw(plot, played.table, lambda ax: regret(ax=ax))
    terminal.note(f"Drew the regret in {plot}.")
