"""`jaxminimax pick`."""

import contextlib
from dataclasses import replace
from typing import Annotated

import typer

from jaxminimax.cli.options import Force, Json, Reader, Seed, TablePath, with_reader_flags
from jaxminimax.cli.terminal import note


def _check_share(option: typer.CallbackParam, share: float | None) -> float | None:
    if share is not None and not (0 < share < 1 or (share == 0 and option.name == "tolerance")):
        raise typer.BadParameter(f"{share:g} is no share between 0 and 1: 95% is 0.95, and one point is 0.01.")
    return share


Labels = typer.Option(metavar="FILE", help="The CSV file that keeps the answers. It may be label's.")
Budget = typer.Option(metavar="M", min=0, help="Name the best model with M labels in all, certified or not.")
Tolerance = typer.Option(
    metavar="E", callback=_check_share, help="Accept a model this close to the best.", show_default="0"
)
Confidence = typer.Option(metavar="P", callback=_check_share, help="Of the certificate.", show_default="0.95")
Batch = typer.Option(metavar="ROWS", min=1, help="Rows to draw at a time.", show_default="10 or so; 50 in a file")
Estimate = typer.Option(help="Also estimate accuracies, with intervals. Give a --budget too.", show_default="no")
Rows = typer.Option("--complete-rows/--all-rows", help="Compare only on the rows that every model answered.")
Output = typer.Option(metavar="FILE", help="Ask nothing, and write the next batch to a .xlsx or .csv file.")
Plot = typer.Option(metavar="FILE", help="Draw the gaps to the leader, or the estimates, as .png, .svg or .pdf.")


@with_reader_flags
def pick(
    reader: Reader,
    source: TablePath,
    labels: Annotated[str | None, Labels] = None,
    budget: Annotated[int | None, Budget] = None,
    tolerance: Annotated[float | None, Tolerance] = None,
    confidence: Annotated[float | None, Confidence] = None,
    estimate: Annotated[bool | None, Estimate] = None,
    complete_rows: Annotated[bool | None, Rows] = None,
    batch: Annotated[int | None, Batch] = None,
    seed: Seed = None,
    as_json: Json = False,
    output: Annotated[str | None, Output] = None,
    plot: Annotated[str | None, Plot] = None,
    force: Force = False,
) -> None:
    """Find the most accurate model from few labels, and say when it is certified.

    A model answers with its likeliest class, and a gap is wrong. --loss brier finds the best probabilities instead.

    It asks at the terminal. With --output it writes a batch: fill that in, and pass it back as --outcomes.

    If the table has every outcome it answers itself, as a backtest.
    """
    import numpy as np

    from jaxminimax.cli import files
    from jaxminimax.labelling import labels_file
    from jaxminimax.tables import kinds

    files.check_matplotlib(plot)
    if (loss := reader.loss and reader.loss.lower()) not in (None, "zero-one", "brier"):
        raise ValueError(f"pick scores classes, and cannot use --loss {reader.loss}: give brier, or leave out --loss.")
    # One reading serves both losses, so that they can share a labels file.
    reader = replace(reader, loss=loss and "zero-one")
    if labels is None:
        known, stored = files.read(source, replace(reader, unlabelled=True)), None
    else:
        known, stored = files.read_with_labels(source, reader, labels, output)
    if not kinds.counts_mistakes(known.table):
        mend = "leave out --loss" if known.table.classes else "it needs a table of classes or of probabilities"
        raise ValueError(f"pick scores classes, and cannot use --loss {known.table.loss}: {mend}.")
    files.check(known, output, plot, force=force)
    is_backtest = not np.isnan(known.bare.outcomes).any()
    if labels is None and output is None and np.isnan(known.table.outcomes).all():
        raise ValueError("pick needs a file to keep your answers in: pass --labels FILE, such as labels.csv.")

    with labels_file.appending(stored, known, note) if stored and not is_backtest else contextlib.nullcontext() as file:
        # The reader's halves are taken out again.
        notes = [text for text in known.table.notes if reader.missing or not text.startswith("Filled in")]
        note(*notes)

        import jaxminimax as jm
        from jaxminimax.cli import verdict
        from jaxminimax.labelling.picking import Contest, SearchSettings

        given = {"budget": budget, "confidence": confidence, "tolerance": tolerance, "seed": seed, "loss": loss}
        settings = SearchSettings.of(known, estimate=estimate, complete_rows=complete_rows, **given)
        if is_backtest:
            unwritten = f" Nothing is written to {' or '.join(filter(None, [labels, output]))}."
            note(f"Every outcome is known, so this is a backtest.{unwritten if labels or output else ''}")
            contest = Contest(known, settings)
            search, truth = verdict.backtest(contest, known.table, batch)
        else:
            picker = verdict.resume(known, settings, file, batch, output)
            contest, search, truth = picker.contest, picker.search, None
    if plot is not None:
        files.draw(plot, known.table, lambda ax: jm.plot.selection(search, names=known.table.names, ax=ax))
        note(f"Drew the models in {plot}.")
    verdict.show(search, contest, truth, notes, as_json=as_json)
