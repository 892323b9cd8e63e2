"""Ask a person for the outcomes that a forecaster or a search wants."""

import contextlib
import sys

import numpy as np

from jaxminimax.cli import questions, report, verdict
from jaxminimax.cli.terminal import note, progress
from jaxminimax.labelling.buyer import Buyer
from jaxminimax.labelling.labels_file import LabelsFile
from jaxminimax.labelling.picking import Picker
from jaxminimax.labelling.stamps import Stamp, Terms
from jaxminimax.reports.mode import Mode
from jaxminimax.reports.played import Played
from jaxminimax.reports.playing import finish_buying
from jaxminimax.tables.sheet import counted


def play_live(terms: Terms, mode: Mode, file: LabelsFile) -> Played:
    """The game, as far as the person takes it.

    Stored answers are looked up by their round, so they serve whichever rows this release's forecaster wants.
    """
    table = file.known.table
    stamp, rounds = Stamp.of(table, terms, file.known.keywords), len(table.ids)
    note(f"{counted(len(table.names), 'expert')}, {counted(rounds, 'round')}, with {terms.spelled()}.")
    if given := np.count_nonzero(~np.isnan(table.outcomes)) - sum(not line.skipped for line in file.lines):
        note(f"The table and --outcomes give {counted(int(given), 'outcome')}, which will not be asked for.")

    def so_far() -> Played:
        with progress("Ranking the experts"):
            return finish_buying(file.known, buyer, mode)

    with questions.sitting(file):
        with progress("Compiling"):
            buyer = Buyer(table, terms, mode.adviser)
        while True:
            with progress("Playing") as show:
                wanted = buyer.next_wanted(file.known.table.outcomes, file.known.skipped, show)
            if wanted is None:
                break
            bought = sum(not (line.stamp and line.stamp.picked) for line in file.lines)
            if terms.budget is not None and bought >= terms.budget:
                raise ValueError(
                    f"{file.name} already holds the budget of {terms.budget:,}, some of it for rows that this "
                    "run does not want: pass it to forecast as --outcomes, which uses every answer."
                )
            answered = sum(not line.skipped for line in file.lines)
            heading = f"Round {wanted.row + 1:,} of {rounds:,} ({answered:,} answered)"
            skipping = f"This row stands for about {wanted.weight:,.1f}, so that adds {wanted.price:,.1f} to the bound."
            if not questions.ask(file, wanted.row, heading, stamp, lambda: report.show_standings(so_far()), skipping):
                break
    questions.take_leave(file, finished=wanted is None)
    return so_far()


def search_live(picker: Picker, file: LabelsFile, batch: int | None) -> None:
    """Ask for the rows that a search wants, until it is over or the person stops."""
    skipping = "It counts against the leader from now on, so a certificate will take more labels."

    def show(most: int | None = None) -> None:
        verdict.show_standing(picker.search, file.known.table, picker.goal, most)

    with questions.sitting(file):
        while len(rows := picker.search.ask(batch)):
            row, answered = int(rows[0]), picker.search.labels
            heading = f"Round {row + 1:,} ({answered:,} answered, {len(picker.search.pending):,} left in this batch)"
            if not questions.ask(file, row, heading, picker.stamp(), show, skipping):
                break
            with progress("Weighing the candidates"):
                picker.catch_up()
            if not len(picker.search.pending) and len(picker.search.ask(batch)):
                note("")
                with contextlib.redirect_stdout(sys.stderr):
                    show(report.SHOWN)
    questions.take_leave(file, finished=not len(rows))
    picker.catch_up()
