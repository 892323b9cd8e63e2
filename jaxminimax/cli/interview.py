"""Ask a person for the outcomes that a forecaster or a search wants."""

import contextlib
import difflib
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from jaxminimax.cli import report
from jaxminimax.cli.terminal import note, printable, progress
from jaxminimax.labelling.buyer import Buyer
from jaxminimax.labelling.labels_file import LabelsFile
from jaxminimax.reports.played import Played, precision_for
from jaxminimax.reports.playing import finish_buying
from jaxminimax.reports.preparing import Prepared
from jaxminimax.tables import cells
from jaxminimax.tables.answers import id_of
from jaxminimax.tables.kinds import Words
from jaxminimax.tables.sheet import counted
from jaxminimax.tables.stamps import Stamp, Terms


def play_live(terms: Terms, prepared: Prepared, file: LabelsFile) -> Played:
    """The game, as far as the person takes it.

    Stored answers are looked up by their round, so they serve whichever rows this release's forecaster wants.
    """
    table, mode = prepared.table, prepared.mode
    stamp, rounds = Stamp.of(file.known.table, terms, file.known.keywords), len(table.ids)
    note(f"{counted(len(table.names), 'expert')}, {counted(rounds, 'round')}, with {terms.spelled()}.")
    if given := np.count_nonzero(~np.isnan(file.known.table.outcomes)) - sum(not line.skipped for line in file.lines):
        note(f"The table and --outcomes give {counted(int(given), 'outcome')}, which will not be asked for.")

    def so_far() -> Played:
        known = file.known
        if not table.class_names:  # only the prepared table is without its wild cells
            known = known._replace(table=replace(known.table, experts=table.experts, gaps=table.gaps))
        with progress("Ranking the experts"), precision_for(table):
            return finish_buying(known, buyer, mode)

    with sitting(file), precision_for(table):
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
            price = f"{wanted.price:,.1f}" if wanted.price >= 0.1 else f"{wanted.price:.2g}"
            skipping = f"This row stands for about {wanted.weight:,.1f}, so that adds {price} to the bound."
            if not ask(file, wanted.row, heading, stamp, lambda: report.show_standings(so_far()), skipping):
                break
    take_leave(file, finished=wanted is None)
    return so_far()


# Each command's spellings, the shortest first. A class of the same name goes before a command.
COMMANDS = {
    "skip": ("s", "skip", "?", ":skip"),
    "undo": ("u", "undo", ":undo"),
    "standings": ("t", "standings", ":standings"),
    "stop": ("q", "quit", ":quit"),
}


def ask(file: LabelsFile, row: int, heading: str, stamp: Stamp, standings: Callable[[], None], skipping: str) -> bool:
    """Ask for a row until it is answered or skipped, or the last answer is undone. False means stop.

    The predictions stay hidden, so that they cannot sway the answer. `skipping` says what a skip costs.
    """
    table, words = file.known.table, file.known.words
    note("", heading, f"  {table.ids.name}: {id_of(table, row)}")
    for column in table.details:
        for k, line in enumerate(cells.text(table.details[column].iloc[row : row + 1])[0].as_py().splitlines()):
            note(f"    {line}" if k else f"  {column}: {line}")
    keys = {name: next(key for key in keys if key not in words.values) for name, keys in COMMANDS.items()}
    offers = "{skip} to skip, {undo} to undo, {standings} for the standings, {stop} to stop".format(**keys)
    prompt = f"Outcome ({words.spelled(skip=False)}; {offers}): "
    doubted = None
    while True:
        print(printable(prompt), end="", file=sys.stderr, flush=True)
        line = sys.stdin.readline() if sys.stdin else ""
        word = words.word(line)
        command = next((name for name, keys in COMMANDS.items() if word in keys and word not in words.values), None)
        if not line or command == "stop":
            return False
        if word in words.values or (word == doubted and not command):
            file.add(row, line.strip(), stamp)
            return True
        if command == "skip":
            file.add(row, words.skip, stamp)
            note(f"Skipped. {skipping}")
            return True
        if command == "undo":
            undone = file.undo()
            taken = undone and f"Took back {undone.text or words.skip!r} for {id_of(table, undone.row)}."
            note(taken or "There is nothing to undo.")
            return True
        if command:
            with contextlib.redirect_stdout(sys.stderr):  # standard output is for the final result
                standings()
        else:
            doubted = word if word and words.own and not words.binary else None
            note(_slip(line.strip(), words))


def _slip(text: str, words: Words) -> str:
    if words.binary or not words.names or not cells.word(text):
        return f"{text!r} is not an outcome: type {words.spelled(skip=False)}."
    near = difflib.get_close_matches(cells.word(text), words.values, 3)
    hint = f" Did you mean {' or '.join(words.stored(word) for word in near)}?" if near else ""
    return f"{text!r} is not an outcome that any expert names.{hint} If it is the true class, type it again."


@contextlib.contextmanager
def sitting(file: LabelsFile) -> Iterator[None]:
    """Say where the answers are if Ctrl-C ends the questions."""
    try:
        yield
    except KeyboardInterrupt:
        take_leave(file, finished=False)
        raise


def take_leave(file: LabelsFile, finished: bool) -> None:
    file.refresh()
    skips = sum(line.skipped for line in file.lines)
    kept = f"{file.name} holds {counted(len(file.lines) - skips, 'answer')}"
    kept += f" and {counted(skips, 'skip')}" if skips else ""
    note("", f"Finished. {kept}." if finished else f"Stopped. {kept}: run the same command to go on.")
