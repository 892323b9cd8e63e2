"""`jaxminimax pick`."""

import contextlib
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from jaxminimax.cli.options import Force, Json, Reader, Seed, TablePath, with_reader_flags
from jaxminimax.cli.terminal import note, progress

if TYPE_CHECKING:
    from jaxminimax.labelling.labels_file import LabelsFile
    from jaxminimax.labelling.picking import Picker
    from jaxminimax.selection import Search
    from jaxminimax.tables.answers import Answered

# Every batch in a spreadsheet is a round trip, so it is larger than one at the terminal.
SPREADSHEET_BATCH = 50


def _check_confidence(confidence: float | None) -> float | None:
    if confidence is not None and not 0 < confidence < 1:
        raise typer.BadParameter(f"{confidence:g} is no chance between 0 and 1: give one such as 0.95.")
    return confidence


def _check_tolerance(tolerance: float | None) -> float | None:
    if tolerance is not None and not 0 <= tolerance < 1:
        raise typer.BadParameter(f"{tolerance:g} is not from 0 to below 1: one point of accuracy is 0.01.")
    return tolerance


Confidence = typer.Option(metavar="P", callback=_check_confidence, help="Of the certificate.", show_default="0.95")
Tolerance = typer.Option(
    metavar="E", callback=_check_tolerance, help="Accept a model this close to the best accuracy.", show_default="0"
)
Batch = typer.Option(
    metavar="ROWS", min=1, help="How many rows to draw at a time.", show_default="10 or so; 50 in a file"
)


@with_reader_flags
def pick(
    reader: Reader,
    source: TablePath,
    labels: Annotated[
        str | None, typer.Option(metavar="FILE", help="The CSV file that keeps the answers. It may be label's.")
    ] = None,
    budget: Annotated[
        int | None, typer.Option(metavar="M", min=0, help="Name the best model with M labels in all, certified or not.")
    ] = None,
    tolerance: Annotated[float | None, Tolerance] = None,
    confidence: Annotated[float | None, Confidence] = None,
    batch: Annotated[int | None, Batch] = None,
    seed: Seed = None,
    as_json: Json = False,
    output: Annotated[
        str | None, typer.Option(metavar="FILE", help="Ask nothing, and write the next batch to a .xlsx or .csv file.")
    ] = None,
    plot: Annotated[
        str | None, typer.Option(metavar="FILE", help="Draw the candidates, as .png, .svg or .pdf.")
    ] = None,
    force: Force = False,
) -> None:
    """Find the most accurate model from few labels, and say when it is certified.

    It asks at the terminal. With --output it writes a batch: fill that in, and pass it back as --outcomes.

    If the table has every outcome it answers itself, as a backtest.
    """
    import numpy as np

    from jaxminimax.cli import files
    from jaxminimax.labelling import labels_file
    from jaxminimax.tables import kinds

    files.check_matplotlib(plot)
    if labels is None:
        known, stored = files.read(source, replace(reader, unlabelled=True)), None
    else:
        known, stored = files.read_with_labels(source, reader, labels, output)
    kinds.check_counts_mistakes(known.table, "pick")
    files.check(known, output, plot, force=force)
    is_backtest = not np.isnan(known.bare.outcomes).any()
    if labels is None and output is None and np.isnan(known.table.outcomes).all():
        raise ValueError("pick needs a file to keep your answers in: pass --labels FILE, such as labels.csv.")

    with labels_file.appending(stored, known, note) if stored and not is_backtest else contextlib.nullcontext() as file:
        note(*known.table.notes)

        from jaxminimax.cli import verdict
        from jaxminimax.labelling import picking

        goal = picking.Goal.of(known, budget, confidence=confidence, tolerance=tolerance, seed=seed)
        if is_backtest:
            unwritten = f" Nothing is written to {' or '.join(filter(None, [labels, output]))}."
            note(f"Every outcome is known, so this is a backtest.{unwritten if labels or output else ''}")
            with progress("Compiling and searching"):
                search = picking.backtest(known.table, goal, batch)
            verdict.note_history(search, known.table)
        else:
            with progress("Compiling and replaying"):
                picker = picking.Picker(known, goal, file)
            _go_on(picker, file, batch, output)
            known, search = picker.known, picker.search
    if plot is not None:
        _draw(search, known, plot)
    verdict.show(search, known.table, goal, as_json=as_json, is_backtest=is_backtest)


def _go_on(picker: "Picker", file: "LabelsFile | None", batch: int | None, output: str | None) -> None:
    from jaxminimax.cli import interview
    from jaxminimax.tables.sheet import counted

    if file and picker.imported:
        note(
            f"Copied {counted(picker.imported, 'answer')} into {file.name}, so later runs need no other file for them."
        )
    if picker.search.restarted:
        note(
            "The stored rows are not those that this run draws, as after a corrected answer, other settings or another "
            "release. Every answer still counts, and the evidence for a certificate is gathered afresh."
        )
    if output is not None:
        _write_batch(picker, batch or SPREADSHEET_BATCH, output, keeps_labels=file is not None)
    elif file:
        interview.search_live(picker, file, batch)
    elif not picker.search.certified:
        note("This is by the outcomes given. To label more rows, pass --labels FILE.")


def _write_batch(picker: "Picker", size: int, output: str, *, keeps_labels: bool) -> None:
    from jaxminimax.cli import files
    from jaxminimax.labelling import batches

    waiting = len(picker.search.pending)
    if not (rows := picker.search.ask(size).tolist()):
        note(f"No more labels are wanted, so {output} is not written.")
        return
    frame = batches.batch(picker.known, rows, [picker.stamp()] * len(rows))
    if waiting:
        note("These are the rows of the last batch that have no answer. New ones are drawn once they all have one.")
    files.write_batch(frame, output, picker.known)
    note(
        f"Fill in the column {frame.columns[-1]!r} with {picker.known.words.spelled()}, then run pick again with "
        f"--outcomes {output}{'' if keeps_labels else ' added'} and a new name for --output."
    )


def _draw(search: "Search", known: "Answered", plot: str) -> None:
    import jaxminimax as jm
    from jaxminimax.cli import files

    files.draw(plot, known.table, lambda ax: jm.plot.selection(search, names=known.table.names, ax=ax))
    note(f"Drew the candidates in {plot}.")
