"""Gather the labels of `jaxminimax pick`, and give its verdict."""

import contextlib
import sys
from collections.abc import Sequence

import numpy as np

from jaxminimax.cli import files, interview
from jaxminimax.cli.terminal import note, progress, say, show_json, show_table
from jaxminimax.labelling import batches
from jaxminimax.labelling.labels_file import LabelsFile
from jaxminimax.labelling.picking import Contest, Picker, SearchSettings
from jaxminimax.selection import Search
from jaxminimax.tables import Table
from jaxminimax.tables.answers import Answered
from jaxminimax.tables.sheet import counted

# Every batch in a spreadsheet is a round trip, so it is larger than one at the terminal.
_SPREADSHEET_BATCH = 50
_SHOWN, _MOST_CAUTIONS = 10, 3


def backtest(contest: Contest, table: Table, batch: int | None) -> tuple[Search, np.ndarray]:
    """Answer a search from the table, and note each change of the leader or of the number of candidates."""
    with progress("Compiling and searching"):
        (search, truth), last = contest.backtest(table, batch), None
    for labels, best, _, candidates, _ in search.history[1:]:
        if last != (last := (best, int(candidates.sum()))):
            note(f"After {counted(labels, 'label')}: {table.names[best]} leads, of {counted(last[1], 'candidate')}.")
    return search, truth


def resume(
    known: Answered, settings: SearchSettings, file: LabelsFile | None, batch: int | None, output: str | None
) -> Picker:
    """Replay the stored answers, and ask for more in a spreadsheet or at the terminal."""
    with progress("Compiling and replaying"):
        picker = Picker(known, settings, file)
    if file and picker.imported:
        note(f"Copied {counted(picker.imported, 'row')} into {file.name}, so later runs need no other file.")
    if picker.search.restarted:
        note(
            "The stored rows are not those that this run draws, as after a corrected answer, other settings or another "
            "release. Every answer still counts, and the evidence for a certificate or an interval is gathered afresh."
        )
    if output is not None:
        _write_batch(picker, batch or _SPREADSHEET_BATCH, output, keeps_labels=file is not None)
    elif file:
        _ask(picker, file, batch)
    elif not picker.search.certified:
        note("This is by the outcomes given. To label more rows, pass --labels FILE.")
    return picker


def _write_batch(picker: Picker, size: int, output: str, *, keeps_labels: bool) -> None:
    waiting = len(picker.search.pending)
    if not (rows := picker.ask(size)):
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
    skipping += " It also widens the intervals." * picker.settings.estimate

    def show(most: int | None = None) -> None:
        _show_standing(picker.search, picker.contest, most)

    with interview.sitting(file):
        while rows := picker.ask(batch):
            row, answered = rows[0], picker.search.labels
            heading = f"Round {row + 1:,} ({answered:,} answered, {len(picker.search.pending):,} left in this batch)"
            if not interview.ask(file, row, heading, picker.stamp(), show, skipping):
                break
            with progress("Weighing the candidates"):
                picker.catch_up()
            if not len(picker.search.pending) and picker.ask(batch):
                note("")
                with contextlib.redirect_stdout(sys.stderr):
                    show(_SHOWN)
    interview.take_leave(file, finished=not rows)
    picker.catch_up()


def show(search: Search, contest: Contest, truth: np.ndarray | None, notes: Sequence[str], *, as_json: bool) -> None:
    """Print the verdict, as JSON or in plain words. A backtest has the `truth`, each model's accuracy."""
    names, settings, ours = contest.names, contest.settings, search.best
    best = ours if truth is None or truth.max() - truth[ours] < 1e-7 else int(truth.argmax())
    if as_json:
        fields = {"experts": len(names), "rounds": len(contest.rows), **vars(settings), "best": names[ours]}
        fields["candidates"] = [names[k] for k in _ranked(search) if search.candidates[k]]
        fields |= {name: getattr(search, name) for name in ("certified", "labels", "skipped", "labels_to_go")}
        for name in "behind", "accuracies", "intervals", "behind_intervals":
            by_model = dict(zip(names, getattr(search, name).round(6).tolist(), strict=True))
            fields[name] = by_model if settings.estimate or name == "behind" else None
        fields["best_in_hindsight"] = None if truth is None else names[best]
        show_json(fields | {"notes": [*notes, *_cautions(search, contest)]})
        return
    spent = counted(search.labels, "label") + (f" and {counted(search.skipped, 'skip')}" if search.skipped else "")
    rounds = counted(len(contest.rows), "round") + " that all of them answered" * settings.complete_rows
    say(f"{counted(len(names), 'expert')}, {rounds}, {spent}.")
    print()
    _show_standing(search, contest)
    if truth is not None:
        scores = [f"a Brier loss of {1 - score:.4f}" if search.loss else f"{score:.2%}" for score in truth]
        found = f"{names[best]} is {'indeed ' * (best == ours)}the best, with {scores[best]}"
        say(f"Backtest. By all the outcomes {found}{f', and {names[ours]} has {scores[ours]}' * (best != ours)}.")


def _show_standing(search: Search, contest: Contest, most: int | None = None) -> None:
    """Print the leader, what is certified or how far off that is, and the first `most` models."""
    settings, name, candidates = contest.settings, contest.names[search.best], search.candidates
    tolerance, confidence = settings.tolerance, f"{100 * settings.confidence:g}% confidence"
    claim = (
        f"within {100 * tolerance:g} point{'s' * (tolerance != 0.01)} of the best accuracy"
        if tolerance
        else "the most accurate"
    )
    if search.loss:
        claim = f"within {tolerance:g} of the least Brier loss" if tolerance else "the model with the least Brier loss"
    if not (search.labels or search.skipped or search.certified):
        say(f"There are no labels yet, so any of {counted(int(candidates.sum()), 'model')} may be the best.")
        return
    if search.certified:
        status = f"Certified. With {confidence}, {name} is {claim} on this table."
        status += " The other candidates can at best tie with it." if candidates.sum() > 1 and not tolerance else ""
    else:
        status = f"Not certified yet. {name} leads by our estimate, and "
        status += f"{counted(int(candidates.sum()), 'model')} may still be the best. "
        if (more := search.labels_to_go) is None:
            status += "Only the skipped rows could settle it: fill in their outcomes in the file."
        else:
            is_spent = settings.budget is not None and search.labels >= settings.budget
            status += f"As a rough estimate, {counted(more, 'more label')} would certify it with {confidence}"
            status += f": {'raise' if settings.estimate else 'leave out'} --budget to go on." if is_spent else "."
    say(status, "A certificate is about the rows of this table, and not about other data.")
    columns, shown = _columns(search), _ranked(search)[:most]
    rows = [[contest.names[k], "yes" if candidates[k] else "no", *(each[k] for _, each in columns)] for k in shown]
    show_table(["Model", "Candidate", *(title for title, _ in columns)], rows, 2)
    say(
        f"Left out: {counted(len(candidates) - len(shown), 'model')}." * (len(shown) < len(candidates)),
        *_legend(search, settings),
    )
    for caution in _cautions(search, contest):
        say(caution)


def _columns(search: Search) -> list[tuple[str, list[str]]]:
    """Write the numbers for each model, under their titles."""
    is_brier = search.loss is not None

    def texts(values: np.ndarray, unit: str = "") -> list[str]:
        ends = np.sort(values.reshape(len(values), -1))
        return [" to ".join(f"{x:z.4f}" if is_brier else f"{100 * x:z.1f}{unit}" for x in row) for row in ends]

    gaps = [("Behind by" if is_brier else "Points behind", texts(search.behind))]
    if np.isnan(accuracies := search.accuracies).any():
        return gaps
    levels, bounds = (1 - values if is_brier else values for values in (accuracies, search.intervals))
    columns = [("Brier loss" if is_brier else "Accuracy", texts(levels, "%")), ("Interval", texts(bounds, "%"))]
    return [*columns, *gaps, ("Interval", texts(search.behind_intervals))]


def _legend(search: Search, settings: SearchSettings) -> list[str]:
    if not settings.estimate:
        return [
            "The gaps are estimates. Rows that are chosen to tell models apart cannot say how good any of them is:",
            "for that, with intervals, pass --estimate --budget M.",
        ]
    if np.isnan(search.accuracies).any():
        return ["There are no accuracies yet: they need answers for rows that pick draws under --estimate."]
    return [
        f"With {100 * settings.confidence:g}% confidence, all the intervals of a column hold together.",
        "Those of the levels are much narrower at the end of a --budget that was set 40 or more labels before."
        * (not search.fixed_budget),
        "They allow for any label on the skipped rows." * bool(search.skipped),
        "The leader is chosen by a steadier guess than these unbiased estimates." * bool(search.behind.min() < 0),
    ]


def _cautions(search: Search, contest: Contest) -> list[str]:
    """Name the models that could have caught up with the leader on the rows that they did not answer."""
    gaps, behind = contest.gaps, search.behind
    worst = 2 if search.loss and contest.classes > 2 else 1
    hidden = worst * (gaps & ~gaps[search.best]).mean(axis=1)
    doubtful = [k for k in np.argsort(behind - hidden) if hidden[k] and hidden[k] >= behind[k]]
    listed = [f"{contest.names[k]} has no answer on {counted(int(gaps[k].sum()), 'row')}" for k in doubtful]
    listed[_MOST_CAUTIONS:] = [f"{len(listed) - _MOST_CAUTIONS:,} more have such gaps"] * (len(listed) > _MOST_CAUTIONS)
    advice = "To compare on the rows that every model answered, pass --complete-rows."
    return [f"A missing answer counts as wrong, which may have decided this: {', '.join(listed)}. {advice}"] * bool(
        listed
    )


def _ranked(search: Search) -> list[int]:
    return np.lexsort((search.behind, ~search.candidates, np.arange(len(search.behind)) != search.best)).tolist()
