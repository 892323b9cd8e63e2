"""The search for the best expert, resumed from the answers in stamped files."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import jaxminimax as jm
from jaxminimax.kernels import coins
from jaxminimax.labelling.labels_file import LabelsFile, Line
from jaxminimax.tables import Table, kinds
from jaxminimax.tables.answers import Answered
from jaxminimax.tables.stamps import Stamp, Terms


@dataclass(frozen=True)
class SearchSettings:
    """The keywords of a search, with a seed in place of its key."""

    budget: int | None = None
    confidence: float = 0.95
    tolerance: float = 0.0
    seed: int = 0

    @classmethod
    def of(cls, known: Answered, budget: int | None, **given: Any) -> "SearchSettings":
        """Take the settings given, and for the others the last that were used. A budget holds only for one run."""
        stamps = [stamp for file in known.files for stamp in file.stamps if stamp and stamp.picked]
        stored: dict[str, Any] = {}
        if last := max(stamps, key=_turn, default=None):
            stored = {name: float(last.marks[name]) for name in ("confidence", "tolerance") if name in last.marks}
            stored["seed"] = last.terms.seed
        return cls(budget, **stored | {name: value for name, value in given.items() if value is not None})

    @property
    def keywords(self) -> dict[str, Any]:
        given = dict(vars(self))
        return {"key": coins.seeded(given.pop("seed")), **given}


def backtest(table: Table, settings: SearchSettings, batch: int | None) -> "jm.selection.Search":
    """Answer a search from the table's outcomes."""
    return jm.selection.run(_pool(table), _labels(table), batch=batch, **settings.keywords)


class Picker:
    """A search that has been told every answer of a table, its stamped files and a labels file, if there is one."""

    def __init__(self, known: Answered, settings: SearchSettings, file: LabelsFile | None) -> None:
        self._known, self.settings, self._file = known, settings, file
        stamp = Stamp.of(known.table, Terms(budget=settings.budget, seed=settings.seed), known.keywords)
        self._stamp = stamp.marked(confidence=settings.confidence, tolerance=settings.tolerance)
        self._others = [
            Line(answer.row, answer.text, answer.skipped, answer.stamp)
            for answer in known.answers
            if (answer.given or answer.skipped) and not (file and answer.file is known.files[-1])
        ]
        self.imported = self._import(file) if file else 0
        self._replay()

    def _replay(self) -> None:
        table, self._lines = self.known.table, self._all_lines()
        labels, self._classes = _labels(table), _classes(table)
        told, self._brought = _in_order(self._lines, np.flatnonzero(~np.isnan(self.known.bare.outcomes)).tolist())
        answers = [(row, math.nan if skipped else labels[row], draw) for row, skipped, draw in told]
        self.search = jm.selection.Search(_pool(table), answers=answers, **self.settings.keywords)

    @property
    def known(self) -> Answered:
        return self._file.known if self._file else self._known

    def stamp(self) -> Stamp:
        """Stamp the rows that are asked for now with their draw, and where their answers stand among all."""
        turn = 1 + max((_turn(line.stamp) for line in self._lines), default=0)
        return self._stamp.marked(draw=self.search.draw, turn=turn, brought=self._brought)

    def catch_up(self) -> None:
        """Tell the search of the labels file's new answer, or replay it after any other change."""
        lines, table = self._all_lines(), self.known.table
        new = self._file.lines[-1:] if self._file else []
        if lines == self._lines:
            return
        rest = [line for line in lines if not any(line is last for last in new)]
        if rest == self._lines and new[0].row in self.search.pending and _classes(table) == self._classes:
            self._lines = lines
            self.search.tell([new[0].row], _labels(table)[[new[0].row]])
        else:
            self._replay()

    def _all_lines(self) -> list[Line]:
        return [*(self._file.lines if self._file else ()), *self._others]

    def _import(self, file: LabelsFile) -> int:
        """Copy the answers of this search's batches, so that the labels file alone can resume it."""
        there, fresh = {(line.row, line.skipped) for line in file.lines}, []
        for line in self._others:
            if line.stamp and line.stamp.picked and not {(line.row, False), (line.row, line.skipped)} & there:
                marks = {name: value for name, value in line.stamp.marks.items() if name != "width"}
                fresh.append(line._replace(stamp=Stamp(line.stamp.terms, self._stamp.table, self._stamp.flags, marks)))
                there.add((line.row, line.skipped))
        file.copy(fresh)
        return len(fresh)


def _in_order(lines: Sequence[Line], given: Sequence[int]) -> tuple[list[tuple[int, bool, str]], int]:
    """List each answer's row, whether it is a skip, and its draw, in the order told. Count those without a draw.

    A spreadsheet may have sorted the file, so the order comes from the stamps.
    """
    drawn: dict[int, tuple[bool, Stamp]] = {}
    for line in lines:
        if line.stamp and line.stamp.picked:
            drawn.setdefault(line.row, (line.skipped, line.stamp))
    answered = dict.fromkeys([*given, *(line.row for line in lines if not line.skipped)])
    skipped = dict.fromkeys(line.row for line in lines if line.row not in answered and line.row not in drawn)
    # A row that was drawn and skipped, and then answered, is told twice.
    brought = [(row, row in skipped, "") for row in (*answered, *skipped) if row not in drawn or drawn[row][0]]
    told, done = [], 0
    for row, (skip, stamp) in sorted(drawn.items(), key=lambda item: _turn(item[1][1])):
        before = max(done, int(stamp.marks.get("brought", 0)))
        told += [*brought[done:before], (row, skip, stamp.marks.get("draw", ""))]
        done = before
    return told + brought[done:], len(brought)


def _turn(stamp: Stamp | None) -> int:
    return int(stamp.marks.get("turn", 0)) if stamp else 0


def _classes(table: Table) -> int:
    """Count the search's classes. Those that no expert names are one, so that an answer seldom changes them."""
    named = kinds.named_classes(table)
    return named + 1 if table.experts.ndim == 2 and named > 2 else min(named + 1, len(table.class_names))


def _pool(table: Table) -> Any:
    if not kinds.has_classes(table):
        return table.experts
    return jm.Game(kinds.with_classes(table.experts, _classes(table)), jm.losses.ZeroOne(_classes(table)))


def _labels(table: Table) -> np.ndarray:
    return np.minimum(table.outcomes, _classes(table) - 1)
