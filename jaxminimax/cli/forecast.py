"""`jaxminimax forecast`."""

import math
import shlex
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from jaxminimax.cli import options
from jaxminimax.cli.terminal import note, progress

if TYPE_CHECKING:
    from jaxminimax.reports.mode import Mode
    from jaxminimax.reports.played import Played
    from jaxminimax.tables.answers import Answered, Origin
    from jaxminimax.tables.stamps import Terms

Live = Annotated[
    bool, typer.Option("--live", help="Use only the rows so far, so that no forecast changes as the table grows.")
]
Delay = Annotated[
    int, typer.Option(metavar="D", min=0, help="How many more rows are forecast before an outcome is seen.")
]
Switches = Annotated[
    int | None,
    typer.Option(metavar="K", min=0, help="Compete with the best sequence of experts that changes at most K times."),
]
KeepOrder = Annotated[bool, typer.Option("--keep-order", help="Play the rows as they stand, even if sorted by class.")]
KeepWild = Annotated[bool, typer.Option("--keep-wild", help="Keep a prediction that is wildly far from the others.")]


@options.with_reader_flags
def forecast(
    reader: options.Reader,
    source: options.OptionalTable = None,
    advice: options.Advice = None,
    live: Live = False,
    delay: Delay = 0,
    switches: Switches = None,
    keep_order: KeepOrder = False,
    keep_wild: KeepWild = False,
    cost: options.Cost = None,
    budget: options.Budget = None,
    seed: options.Seed = None,
    as_json: options.Json = False,
    output: options.Output = None,
    plot: options.Plot = None,
    force: options.Force = False,
) -> None:
    """Forecast every round of a table, and report the score beside the best expert's, with a guarantee.

    With --live, add today's row with a blank outcome and run it again for today's forecast.

    With --cost or --budget it sees only the labels that it buys, and ranks the experts by them.
    """
    from jaxminimax.cli import files
    from jaxminimax.reports import screening
    from jaxminimax.reports.mode import Mode
    from jaxminimax.tables import stamps

    files.check_matplotlib(plot)
    mode, asked_to_buy = Mode(advice, live, delay, switches), cost is not None or budget is not None
    known = files.read(source, replace(reader, unlabelled=True) if asked_to_buy and source else reader, live=live)
    table, origin = known.table, known.origin(cost, budget, seed) if mode.can_buy else None
    terms = stamps.choose_terms(cost, budget, seed, origin.stamp if origin else None)
    mode = mode.for_table(table, terms)
    if table.outcome is None and not reader.outcomes and not reader.unlabelled:
        raise ValueError(
            f"{', '.join(source or [])} has no outcome column: name it with --outcome COLUMN, or {_how_to_buy(terms)}."
        )
    files.check(known, output, plot, force=force, every_row=True)
    if not table.class_names and not keep_wild:
        table = screening.without_wild_cells(table)
    if screening.is_sorted_by_class(table):
        blanks = any(map(math.isnan, table.outcomes))
        mode = replace(mode, shuffled=mode.can_buy and not (keep_order or terms.buys or known.files or blanks))
        table = replace(table, notes=(*table.notes, screening.sorted_note(mode.shuffled, terms.seed)))
    note(*table.notes)
    if origin and terms == origin.stamp.terms:
        command = "plan" if origin.file.is_plan else "label"
        note(f"{origin.file.name} was made by {command} with {terms.spelled()}, so those apply.")

    from jaxminimax.cli import report
    from jaxminimax.reports.playing import play_table

    must = asked_to_buy or seed is not None
    played = _play_buying(known._replace(table=table), terms, mode, origin, must) if terms.buys else None
    if played is None:
        with progress("Compiling and playing"):
            played = play_table(table, stamps.Terms(seed=terms.seed), mode)
    files.save(played, known, output, plot, force)
    report.show(played, as_json)


def _play_buying(
    known: "Answered", terms: "Terms", mode: "Mode", origin: "Origin | None", must: bool
) -> "Played | None":
    """The game, or None if these terms would waste most of the answers and the user did not ask for them."""
    from jaxminimax.labelling.buyer import Buyer
    from jaxminimax.reports.playing import finish_buying
    from jaxminimax.tables.answers import id_of
    from jaxminimax.tables.sheet import counted

    table = known.table
    with progress("Compiling") as show:
        buyer = Buyer(table, terms, mode.adviser)
        if first := buyer.next_wanted(table.outcomes, known.skipped, show):
            wanted = f"the outcome of {table.ids.name} {id_of(table, first.row)!r} is wanted, but blank"
            if origin is None:
                raise ValueError(f"with {terms.spelled()}, {wanted}: {_how_to_buy(terms)}.")
            if terms != origin.stamp.terms:
                made = f"{origin.file.name} was made with other settings: pass {origin.stamp.terms.spelled()}"
                raise ValueError(f"{wanted}, as {made}.")
        played = finish_buying(known, buyer, mode, show)

    queried = played.results.decisions.queried.tolist()
    unused = len({answer.row for answer in known.answers if answer.given and not queried[answer.row]})
    if origin and unused > sum(queried) and not must:
        note("But they want few of the rows that are answered, so this run takes all the labels as given instead.")
        return None
    if unused:
        note(f"These settings do not want {counted(unused, 'answered row')}. 'jaxminimax pick' uses every answer.")
    if first and origin:
        mend = f"fill in the blanks in {origin.file.name}"
        if not origin.file.is_plan:
            mend = f"go on with 'jaxminimax label TABLE --labels {shlex.quote(origin.file.name)}'"
        note(f"But {wanted}. Rows without an answer count as skipped, which loosens the bound: {mend}.")
    return played


def _how_to_buy(terms: "Terms") -> str:
    command = f"label TABLE {terms.spelled()} --labels FILE"
    if terms.cost is None:
        command = f"plan TABLE {terms.spelled()} --output FILE"
    return f"get the labels with 'jaxminimax {command}', then add --outcomes FILE"
