"""`jaxminimax plan`."""

from dataclasses import replace
from typing import Annotated

import typer

from jaxminimax.cli.options import Force, Output, Reader, Seed, TablePath, with_reader_flags
from jaxminimax.cli.terminal import note, progress


@with_reader_flags
def plan(
    reader: Reader,
    source: TablePath,
    budget: Annotated[int, typer.Option(metavar="M", min=0, help="The most rows to send.")],
    seed: Seed = None,
    output: Output = None,
    force: Force = False,
) -> None:
    """Choose the rows to send for labelling, as one batch.

    They go to --output, or as CSV to standard output, with a blank outcome column.

    Fill that in, and pass the file to forecast as --outcomes. For more labels, pass it here with a larger budget.
    """
    from jaxminimax.cli import files
    from jaxminimax.labelling import batches, kinds
    from jaxminimax.labelling.stamps import Stamp, Terms

    known = files.read(source, replace(reader, unlabelled=True))
    table, earlier = known.table, known.origin()
    kinds.check_counts_mistakes(table, "plan")
    files.check(known, output, force=force)
    note(*table.notes)

    import numpy as np

    from jaxminimax.labelling import buyer
    from jaxminimax.tables.sheet import counted

    # With the seed of an earlier plan, a larger budget keeps that plan's rows.
    terms = Terms(budget=budget, seed=(earlier.stamp.terms.seed if earlier else 0) if seed is None else seed)
    with progress("Compiling and planning"):
        rows = buyer.planned_rows(table, terms).tolist()
    frame = batches.batch(known, rows, [Stamp.of(table, terms, known.keywords)] * len(rows))
    note(
        f"{counted(len(table.names), 'expert')}, {counted(len(table.ids), 'round')}: "
        f"planned {counted(len(rows), 'label')} of a budget of {budget:,}.",
        *buyer.unspent(table, terms, len(rows)),
    )
    if carried := int(np.count_nonzero(~np.isnan(table.outcomes[rows]))):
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
