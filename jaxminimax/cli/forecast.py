"""`jaxminimax forecast`."""

import os
import re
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
KeepOrder = Annotated[bool, typer.Option("--keep-order", help="Play the rows as they stand, and ignore any dates.")]
Lag = Annotated[
    str | None,
    typer.Option(
        metavar="14d",
        help="How long after its date an outcome is known, in w, d or h. With no issue days, add the horizon.",
    ),
]
Interval = Annotated[
    float | None,
    typer.Option(metavar="PERCENT", min=1, max=99.99, help="Put an interval, such as 80, around each point forecast."),
]
Weights = Annotated[str | None, typer.Option(metavar="FILE", help="Write each expert's weight on each row.")]


@options.with_reader_flags
def forecast(
    reader: options.Reader,
    source: options.OptionalTable = None,
    advice: options.Advice = None,
    live: Live = False,
    delay: Delay = 0,
    lag: Lag = None,
    interval: Interval = None,
    switches: Switches = None,
    keep_order: KeepOrder = False,
    keep_wild: options.KeepWild = False,
    cost: options.Cost = None,
    budget: options.Budget = None,
    seed: options.Seed = None,
    as_json: options.Json = False,
    output: options.Output = None,
    weights: Weights = None,
    plot: options.Plot = None,
    force: options.Force = False,
) -> None:
    """Forecast every round of a table, and report the score beside the best expert's, with a guarantee.

    A table with dates is played in their order, and no forecast uses an outcome that was not yet known.

    With --live, add today's row with a blank outcome and run it again for today's forecast.

    With --cost or --budget it sees only the labels that it buys, and ranks the experts by them.
    """
    from jaxminimax.cli import files
    from jaxminimax.reports.mode import Mode
    from jaxminimax.reports.preparing import prepare
    from jaxminimax.tables import stamps

    files.check_matplotlib(plot)
    mode, asked_to_buy = (
        Mode(advice, live, delay, switches, _as_lag(lag), interval),
        cost is not None or budget is not None,
    )
    known = files.read(source, replace(reader, unlabelled=True) if asked_to_buy and source else reader, live=live)
    table, origin = known.table, known.origin(cost, budget, seed) if mode.can_buy else None
    terms = stamps.choose_terms(cost, budget, seed, origin.stamp if origin else None)
    if weights is not None and (terms.buys or advice == "stack" or (advice == "leader" and switches is not None)):
        raise ValueError("this game has no --weights: use --advice mixture, and leave out --cost and --budget.")
    if weights is not None and table.class_names and advice is None:
        mode = replace(mode, advice="mixture")
        table = replace(table, notes=(*table.notes, "For --weights the adviser is mixture, since stack has none."))
    prepared = prepare(table, terms, mode, keep_order=keep_order or bool(known.files), keep_wild=keep_wild)
    if table.outcome is None and not reader.outcomes and not reader.unlabelled:
        raise ValueError(
            f"{', '.join(source or [])} has no outcome column: name it with --outcome COLUMN, or {_how_to_buy(terms)}."
        )
    files.check(known, output, plot, force=force, every_row=True)
    if weights is not None:
        if output is not None and os.path.realpath(weights) == os.path.realpath(output):
            raise ValueError(f"--output and --weights are both {weights}: choose another name for one.")
        files.check(known, weights, force=force, every_row=True)
    note(*prepared.table.notes)
    if origin and terms == origin.stamp.terms:
        command = "plan" if origin.file.is_plan else "label"
        note(f"{origin.file.name} was made by {command} with {terms.spelled()}, so those apply.")

    from jaxminimax.cli import report
    from jaxminimax.reports.playing import play_table

    played = None
    if terms.buys:
        known = known._replace(table=prepared.table)
        played = _play_buying(known, terms, prepared.mode, origin, must=asked_to_buy or seed is not None)
    if played is None:
        with progress("Compiling and playing"):
            played = play_table(prepared, stamps.Terms(seed=terms.seed))
    files.save(played, known, output, plot, force, weights)
    report.show(played, as_json)


def _as_lag(lag: str | None) -> str | float | None:
    if lag is not None and not re.fullmatch(r"\d+ ?[wdh]|\d*\.?\d+", lag, re.IGNORECASE):
        raise typer.BadParameter(f"{lag!r} is no time: give one such as 14d, 2w or 6h.", param_hint="--lag")
    return lag if lag is None or lag[-1].isalpha() else float(lag)


def _play_buying(
    known: "Answered", terms: "Terms", mode: "Mode", origin: "Origin | None", must: bool
) -> "Played | None":
    """The game, or None if these terms would waste most of the answers and the user did not ask for them."""
    from jaxminimax.labelling.buyer import Buyer
    from jaxminimax.reports.played import precision_for
    from jaxminimax.reports.playing import finish_buying
    from jaxminimax.tables.answers import id_of
    from jaxminimax.tables.sheet import counted

    table = known.table
    with progress("Compiling") as show, precision_for(table):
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
        others = " 'jaxminimax pick' uses every answer." if table.classes else ""
        note(f"These settings do not want {counted(unused, 'answered row')}.{others}")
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
