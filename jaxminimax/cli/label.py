"""`jaxminimax label` and `jaxminimax plan`."""

from dataclasses import replace
from typing import Annotated

import typer

from jaxminimax.cli import options
from jaxminimax.cli.options import Reader, with_reader_flags
from jaxminimax.cli.terminal import note, progress


@with_reader_flags
def label(
    reader: Reader,
    source: options.TablePath,
    labels: Annotated[str, typer.Option(metavar="FILE", help="The CSV file that keeps the answers.")],
    cost: options.Cost = None,
    budget: options.Budget = None,
    seed: options.Seed = None,
    advice: options.Advice = None,
    keep_wild: options.KeepWild = False,
    as_json: options.Json = False,
    output: options.Output = None,
    plot: options.Plot = None,
    force: options.Force = False,
) -> None:
    """Play a table live, and ask you for just the outcomes that the forecaster wants.

    Each answer is saved at once. Skip a row, undo, see the standings, or stop and run the same command to go on.
    """
    from jaxminimax.cli import files
    from jaxminimax.labelling import labels_file
    from jaxminimax.reports.mode import Mode
    from jaxminimax.reports.preparing import prepare
    from jaxminimax.tables import stamps

    files.check_matplotlib(plot)
    known, stored = files.read_with_labels(source, reader, labels, output)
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
    prepared = prepare(known.table, terms, Mode(advice), keep_order=True, keep_wild=keep_wild)

    with labels_file.appending(stored, known, note) as file:
        note(*prepared.table.notes)

        from jaxminimax.cli import interview, report

        game = interview.play_live(terms, prepared, file)
    if game.finished:
        files.save(game, known, output, plot, force)
    if game.finished or as_json:
        report.show(game, as_json)
    else:
        report.show_standings(game)


@with_reader_flags
def plan(
    reader: Reader,
    source: options.TablePath,
    budget: Annotated[int, typer.Option(metavar="M", min=0, help="The most rows to send.")],
    seed: options.Seed = None,
    keep_wild: options.KeepWild = False,
    output: options.Output = None,
    force: options.Force = False,
) -> None:
    """Choose the rows to send for labelling, as one batch.

    They go to --output, or as CSV to standard output, with a blank outcome column.

    Fill that in, and pass the file to forecast as --outcomes. For more labels, pass it here with a larger budget.
    """
    from jaxminimax.cli import files
    from jaxminimax.labelling import batches
    from jaxminimax.reports.mode import Mode
    from jaxminimax.reports.preparing import prepare
    from jaxminimax.tables import stamps
    from jaxminimax.tables.sheet import counted

    known = files.read(source, replace(reader, unlabelled=True))
    table, earlier = known.table, known.origin()
    files.check(known, output, force=force)
    # With the seed of an earlier plan, a larger budget keeps that plan's rows.
    terms = stamps.Terms(budget=budget, seed=stamps.choose_terms(None, None, seed, earlier and earlier.stamp).seed)
    screened = prepare(table, terms, Mode(), keep_order=True, keep_wild=keep_wild).table
    note(*screened.notes)

    from jaxminimax.labelling import buyer
    from jaxminimax.reports.played import precision_for

    with progress("Compiling and planning"), precision_for(table):
        rows = buyer.planned_rows(screened, terms).tolist()
    frame = batches.batch(known, rows, [stamps.Stamp.of(table, terms, known.keywords)] * len(rows))
    note(
        f"{counted(len(table.names), 'expert')}, {counted(len(table.ids), 'round')}: "
        f"planned {counted(len(rows), 'label')} of a budget of {budget:,}.",
        *buyer.unspent(table, terms, len(rows)),
    )
    if carried := int(frame.iloc[:, -1].count()):
        note(f"The batch carries the known answer for {carried:,} of them, which leaves {len(rows) - carried:,}.")
    files.write_batch(frame, output, known)
    if rows:
        note(
            f"Fill in the column {frame.columns[-1]!r} with {known.words.spelled()}, then run forecast on this table"
            f"{', read with the same flags,' if replace(reader, outcomes=None) != Reader() else ''} "
            f"with --outcomes {output or 'FILE'}."
        )
    else:
        note(f"To forecast without labels, run forecast on this table with {terms.spelled()} --unlabelled.")
