"""A search for the best expert as JSON fields, and in plain words."""

from typing import TYPE_CHECKING, Any

import numpy as np

from jaxminimax.cli.terminal import note, say, show_json, show_table
from jaxminimax.labelling.picking import Goal
from jaxminimax.tables import Table, kinds
from jaxminimax.tables.sheet import counted

if TYPE_CHECKING:
    from jaxminimax.selection import Search


def show(search: "Search", table: Table, goal: Goal, *, as_json: bool, is_backtest: bool) -> None:
    truth = kinds.accuracies(table) if is_backtest else None
    if as_json:
        show_json(_fields(search, table, goal, truth))
        return
    spent = counted(search.labels, "label") + (f" and {counted(search.skipped, 'skip')}" if search.skipped else "")
    say(f"{counted(len(table.names), 'expert')}, {counted(len(table.ids), 'round')}, {spent}.")
    print()
    show_standing(search, table, goal)
    if truth is not None:
        best, ours = _true_best(truth, search.best), search.best
        if best == ours:
            say(f"Backtest. By all the outcomes {table.names[ours]} is indeed the best, with {truth[ours]:.2%}.")
        else:
            say(
                f"Backtest. By all the outcomes {table.names[best]} is the best, with {truth[best]:.2%},",
                f"and {table.names[ours]} has {truth[ours]:.2%}.",
            )


def show_standing(search: "Search", table: Table, goal: Goal, most: int | None = None) -> None:
    """The leader, what is certified or how far off that is, and the first `most` candidates."""
    name, ranked = table.names[search.best], _ranked(search)
    claim = f"within {100 * goal.tolerance:g} points of the best accuracy" if goal.tolerance else "the most accurate"
    confidence = f"{100 * goal.confidence:g}% confidence"
    if search.certified:
        status = f"Certified. With {confidence}, {name} is {claim} on this table."
        status += " The others listed can at best tie with it." if len(ranked) > 1 and not goal.tolerance else ""
    else:
        status = f"Not certified yet. {name} leads by our estimate, and {len(ranked):,} may still be the best. "
        if (more := search.labels_to_go) is None:
            status += "Only the skipped rows could settle it: fill in their outcomes in the file."
        else:
            status += f"As a rough estimate, {counted(more, 'more label')} would certify it with {confidence}"
            status += (
                ": leave out --budget to go on." if goal.budget is not None and search.labels >= goal.budget else "."
            )
    say(status, "A certificate is about the rows of this table, and not about other data.")
    shown = ranked[:most]
    show_table(["Candidate", "Estimated accuracy"], [[table.names[k], f"{search.accuracies[k]:.1%}"] for k in shown])
    say(
        f"Left out: {counted(len(ranked) - len(shown), 'more candidate')}." if len(shown) < len(ranked) else "",
        "The accuracies are estimates, whose differences are far better known than their level.",
        "An expert that gives chances scores the chance that it gave to the outcome." * kinds.gives_chances(table),
    )


def note_history(search: "Search", table: Table) -> None:
    """A line for each batch after which the leader or the number of candidates had changed."""
    last = None
    for labels, best, _, candidates in search.history[1:]:
        if last != (last := (best, int(candidates.sum()))):
            note(f"After {counted(labels, 'label')}: {table.names[best]} leads, of {counted(last[1], 'candidate')}.")


def _ranked(search: "Search") -> list[int]:
    """The candidates, from the leader down."""
    accuracies = search.accuracies
    return sorted(np.flatnonzero(search.candidates).tolist(), key=lambda k: (k != search.best, -accuracies[k]))


def _fields(search: "Search", table: Table, goal: Goal, truth: np.ndarray | None) -> dict[str, Any]:
    return {
        "experts": len(table.names),
        "rounds": len(table.ids),
        **vars(goal),
        "best": table.names[search.best],
        "candidates": [table.names[k] for k in _ranked(search)],
        "certified": search.certified,
        "labels": search.labels,
        "skipped": search.skipped,
        "labels_to_go": search.labels_to_go,
        "accuracies": dict(zip(table.names, search.accuracies.astype(float).round(6).tolist(), strict=True)),
        "best_in_hindsight": None if truth is None else table.names[_true_best(truth, search.best)],
        "notes": list(table.notes),
    }


def _true_best(truth: np.ndarray, ours: int) -> int:
    """The expert with the best true accuracy, which is ours if that ties for it."""
    return ours if truth.max() - truth[ours] < 1e-9 else int(truth.argmax())
