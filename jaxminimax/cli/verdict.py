"""Gather the labels of `jaxminimax pick`, and give its verdict."""

import contextlib
import sys

import numpy as np

from jaxminimax.cli import files, interview
from jaxminimax.cli.terminal import note, progress, say, show_json, show_table
from jaxminimax.labelling import batches, picking
from jaxminimax.labelling.labels_file import LabelsFile
from jaxminimax.labelling.picking import Picker, SearchSettings
from jaxminimax.selection import Search
from jaxminimax.tables import Table, kinds
from jaxminimax.tables.answers import Answered
from jaxminimax.tables.sheet import counted

# Every batch in a spreadsheet is a round trip, so it is larger than one at the terminal.
_SPREADSHEET_BATCH = 50
_SHOWN = 10


def backtest(table: Table, settings: SearchSettings, batch: int | None) -> Search:
    """Answer a search from the table, and note each change of the leader or of the number of candidates."""
    with progress("Compiling and searching"):
        search, last = picking.backtest(table, settings, batch), None
    for labels, best, _, candidates in search.history[1:]:
        if last != (last := (best, int(candidates.sum()))):
            note(f"After {counted(labels, 'label')}: {table.names[best]} leads, of {counted(last[1], 'candidate')}.")
    return search


def resume(
    known: Answered, settings: SearchSettings, file: LabelsFile | None, batch: int | None, output: str | None
) -> tuple[Answered, Search]:
    """Replay the stored answers, and ask for more in a spreadsheet or at the terminal."""
    with progress("Compiling and replaying"):
        picker = Picker(known, settings, file)
    if file and picker.imported:
        note(f"Copied {counted(picker.imported, 'answer')} into {file.name}, so later runs need no other file.")
    if picker.search.restarted:
        note(
            "The stored rows are not those that this run draws, as after a corrected answer, other settings or another "
            "release. Every answer still counts, and the evidence for a certificate is gathered afresh."
        )
    if output is not None:
        _write_batch(picker, batch or _SPREADSHEET_BATCH, output, keeps_labels=file is not None)
    elif file:
        _ask(picker, file, batch)
    elif not picker.search.certified:
        note("This is by the outcomes given. To label more rows, pass --labels FILE.")
    return picker.known, picker.search


def _write_batch(picker: Picker, size: int, output: str, *, keeps_labels: bool) -> None:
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


def _ask(picker: Picker, file: LabelsFile, batch: int | None) -> None:
    skipping = "It counts against the leader from now on, so a certificate will take more labels."

    def show(most: int | None = None) -> None:
        _show_standing(picker.search, file.known.table, picker.settings, most)

    with interview.sitting(file):
        while len(rows := picker.search.ask(batch)):
            row, answered = int(rows[0]), picker.search.labels
            heading = f"Round {row + 1:,} ({answered:,} answered, {len(picker.search.pending):,} left in this batch)"
            if not interview.ask(file, row, heading, picker.stamp(), show, skipping):
                break
            with progress("Weighing the candidates"):
                picker.catch_up()
            if not len(picker.search.pending) and len(picker.search.ask(batch)):
                note("")
                with contextlib.redirect_stdout(sys.stderr):
                    show(_SHOWN)
    interview.take_leave(file, finished=not len(rows))
    picker.catch_up()


def show(search: Search, table: Table, settings: SearchSettings, *, as_json: bool, is_backtest: bool) -> None:
    """Print the verdict, as JSON or in plain words."""
    names, ours, best = table.names, search.best, None
    if is_backtest:
        truth = kinds.accuracies(table)
        best = ours if truth.max() - truth[ours] < 1e-9 else int(truth.argmax())
    if as_json:
        fields = {"experts": len(names), "rounds": len(table.ids), **vars(settings), "best": names[ours]}
        fields["candidates"] = [names[k] for k in _ranked(search)]
        fields |= {name: getattr(search, name) for name in ("certified", "labels", "skipped", "labels_to_go")}
        fields["accuracies"] = dict(zip(names, search.accuracies.round(6).tolist(), strict=True))
        show_json(fields | {"best_in_hindsight": None if best is None else names[best], "notes": table.notes})
        return
    spent = counted(search.labels, "label") + (f" and {counted(search.skipped, 'skip')}" if search.skipped else "")
    say(f"{counted(len(names), 'expert')}, {counted(len(table.ids), 'round')}, {spent}.")
    print()
    _show_standing(search, table, settings)
    if best is not None:
        found = f"{names[best]} is {'indeed ' * (best == ours)}the best, with {truth[best]:.2%}"
        say(f"Backtest. By all the outcomes {found}{f', and {names[ours]} has {truth[ours]:.2%}' * (best != ours)}.")


def _show_standing(search: Search, table: Table, settings: SearchSettings, most: int | None = None) -> None:
    """Print the leader, what is certified or how far off that is, and the first `most` candidates."""
    name, ranked, tolerance = table.names[search.best], _ranked(search), settings.tolerance
    claim = f"within {100 * tolerance:g} points of the best accuracy" if tolerance else "the most accurate"
    confidence = f"{100 * settings.confidence:g}% confidence"
    if search.certified:
        status = f"Certified. With {confidence}, {name} is {claim} on this table."
        status += " The others listed can at best tie with it." if len(ranked) > 1 and not tolerance else ""
    else:
        status = f"Not certified yet. {name} leads by our estimate, and {len(ranked):,} may still be the best. "
        if (more := search.labels_to_go) is None:
            status += "Only the skipped rows could settle it: fill in their outcomes in the file."
        else:
            is_spent = settings.budget is not None and search.labels >= settings.budget
            status += f"As a rough estimate, {counted(more, 'more label')} would certify it with {confidence}"
            status += ": leave out --budget to go on." if is_spent else "."
    say(status, "A certificate is about the rows of this table, and not about other data.")
    shown = ranked[:most]
    show_table(["Candidate", "Estimated accuracy"], [[table.names[k], f"{search.accuracies[k]:.1%}"] for k in shown])
    say(
        f"Left out: {counted(len(ranked) - len(shown), 'more candidate')}." if len(shown) < len(ranked) else "",
        "The accuracies are estimates, whose differences are far better known than their level.",
        "An expert that gives chances scores the chance that it gave to the outcome." * kinds.gives_chances(table),
    )


def _ranked(search: Search) -> list[int]:
    accuracies = search.accuracies
    return sorted(np.flatnonzero(search.candidates).tolist(), key=lambda k: (k != search.best, -accuracies[k]))
