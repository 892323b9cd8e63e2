"""`jaxminimax label`."""

from typing import Annotated

import typer

from jaxminimax.cli.options import (
    Advice,
    Budget,
    Cost,
    Force,
    Json,
    Output,
    Plot,
    Reader,
    Seed,
    TablePath,
    with_reader_flags,
)
from jaxminimax.cli.terminal import note


@with_reader_flags
def label(
    reader: Reader,
    source: TablePath,
    labels: Annotated[str, typer.Option(metavar="FILE", help="The CSV file that keeps the answers.")],
    cost: Cost = None,
    budget: Budget = None,
    seed: Seed = None,
    advice: Advice = None,
    as_json: Json = False,
    output: Output = None,
    plot: Plot = None,
    force: Force = False,
) -> None:
    """Play a table live, and ask you for just the outcomes that the forecaster wants.

    Each answer is saved at once. Skip a row, undo, see the standings, or stop and run the same command to go on.
    """
    from jaxminimax.cli import files
    from jaxminimax.labelling import kinds, labels_file, stamps
    from jaxminimax.reports.mode import Mode

    files.check_matplotlib(plot)
    known, stored = files.read_with_labels(source, reader, labels, output)
    kinds.check_counts_mistakes(known.table, "label")
    files.check(known, output, plot, force=force, every_row=True)
    made = next((stamp for stamp in stored.stamps if stamp and not stamp.picked), None)
    terms = stamps.choose_terms(cost, budget, seed, made)
    if made and terms != made.terms:
        raise ValueError(
            f"{labels} was made with other settings: pass {made.terms.spelled()}, or give --labels a new name and "
            f"keep its answers with --outcomes {labels}."
        )
    if not terms.buys:
        raise ValueError("label needs the price of a label or a limit on them: pass --cost A, --budget M or both.")

    with labels_file.appending(stored, known, note) as file:
        note(*known.table.notes)

        from jaxminimax.cli import interview, report

        game = interview.play_live(terms, Mode(advice).for_table(known.table, terms), file)
    if game.finished:
        files.check(known, output, force=force)  # hours may have passed
        files.save(game, output, plot)
    if game.finished or as_json:
        report.show(game, as_json)
    else:
        report.show_standings(game)
