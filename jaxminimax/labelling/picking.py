"""The search for the best expert, resumed from the answers in stamped files."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import jaxminimax as jm
from jaxminimax.kernels import coins
from jaxminimax.labelling.labels_file import LabelsFile, Line
from jaxminimax.selection.pool import as_pool
from jaxminimax.tables import Table, kinds
from jaxminimax.tables.answers import Answered
from jaxminimax.tables.stamps import Stamp, Terms


@dataclass(frozen=True)
class SearchSettings:
    """The flags of `pick` that its stamps remember."""

    budget: int | None = None
    confidence: float = 0.95
    tolerance: float = 0.0
    seed: int = 0
    loss: str = "zero-one"
    estimate: bool = False
    complete_rows: bool = False

    @classmethod
    def of(cls, known: Answered, **given: Any) -> "SearchSettings":
        """Take the settings given, and for the others the last that were used. Only estimates keep their budget."""
        stamps = [stamp for file in known.files for stamp in file.stamps if stamp and stamp.picked]
        stored: dict[str, Any] = {}
        if last := max(stamps, key=_turn, default=None):
            stored = {name: float(last.marks[name]) for name in ("confidence", "tolerance") if name in last.marks}
            stored |= {name: name in last.marks for name in ("estimate", "complete_rows")} | {"seed": last.terms.seed}
            stored["loss"] = "brier" if last.marks.get("loss") == "brier" else "zero-one"
            stored["budget"] = last.terms.budget if stored["estimate"] and given["estimate"] is not False else None
        return cls(**stored | {name: value for name, value in given.items() if value is not None})

    @property
    def marks(self) -> dict[str, Any]:
        """The settings for a stamp. The later ones are left out at their defaults."""
        later = {name: vars(self)[name] for name in ("loss", "estimate", "complete_rows")}
        later = {name: value for name, value in later.items() if value != getattr(SearchSettings, name)}
        return {"confidence": self.confidence, "tolerance": self.tolerance, **later}


class Contest:
    """A table as a search takes it. `rows` are those that the models are compared on, and `gaps` are theirs."""

    def __init__(self, known: Answered, settings: SearchSettings) -> None:
        table, self.settings = known.table, settings
        self.names, self.classes = table.names, _classes(table)
        gaps = np.zeros(table.experts.shape[:2], bool) if table.gaps is None else table.gaps
        self.rows = np.flatnonzero(~(gaps.any(axis=0) & settings.complete_rows))
        if not len(self.rows):
            raise ValueError("--complete-rows leaves no row, as each has a gap: keep fewer models with --experts.")
        experts = kinds.with_classes(table.experts, self.classes)[:, self.rows]
        self._experts: Any
        if experts.dtype.kind == "i":
            self.gaps, self._experts = experts < 0, jm.Game(experts, jm.losses.ZeroOne(self.classes))
        else:
            # The reader fills in a binary table's gaps unasked. Here they are wrong, unless --missing asked for that.
            experts[gaps[:, self.rows] & (known.keywords.get("missing") is None)] = np.nan
            self.gaps, self._experts = np.isnan(experts[..., 0] if experts.ndim == 3 else experts), experts
        self._keywords: dict[str, Any] = {"loss": jm.losses.Brier() if settings.loss == "brier" else None}
        self._keywords |= {name: vars(settings)[name] for name in ("budget", "confidence", "tolerance", "estimate")}
        self._keywords["key"] = coins.seeded(settings.seed)

    def labels(self, table: Table) -> np.ndarray:
        return np.minimum(table.outcomes, self.classes - 1)

    def resume(self, answers: Sequence[tuple[int, float, str]]) -> "jm.selection.Search":
        """Start a search from answers that go by the table's rows."""
        places = {row: place for place, row in enumerate(self.rows.tolist())}
        kept = [(places[row], label, draw) for row, label, draw in answers if row in places]
        return jm.selection.Search(self._experts, answers=kept, **self._keywords)

    def backtest(self, table: Table, batch: int | None) -> tuple["jm.selection.Search", np.ndarray]:
        """Answer a search from the table's outcomes. Also give the true accuracies."""
        labels = self.labels(table)[self.rows]
        truth = as_pool(self._experts, self._keywords["loss"]).scores_on(np.arange(len(labels)), labels).mean(axis=1)
        return jm.selection.run(self._experts, labels, batch=batch, **self._keywords), truth


class Picker:
    """A search that has been told every answer of a table, its stamped files and a labels file, if there is one."""

    def __init__(self, known: Answered, settings: SearchSettings, file: LabelsFile | None) -> None:
        self._known, self.settings, self._file = known, settings, file
        stamp = Stamp.of(known.table, Terms(budget=settings.budget, seed=settings.seed), known.keywords)
        self._stamp = stamp.marked(**settings.marks)
        self._others = [
            Line(answer.row, answer.text, answer.skipped, answer.stamp)
            for answer in known.answers
            if (answer.given or answer.skipped) and not (file and answer.file is known.files[-1])
        ]
        self.imported = self._import(file) if file else 0
        self._replay()

    def _replay(self) -> None:
        self.contest, self._lines = Contest(self.known, self.settings), self._all_lines()
        labels = self.contest.labels(self.known.table)
        told, self._brought = _in_order(self._lines, np.flatnonzero(~np.isnan(self.known.bare.outcomes)).tolist())
        self.search = self.contest.resume([(row, math.nan if skip else labels[row], draw) for row, skip, draw in told])

    @property
    def known(self) -> Answered:
        return self._file.known if self._file else self._known

    def ask(self, count: int | None) -> list[int]:
        """Give the table's rows that the search wants next."""
        return self.contest.rows[self.search.ask(count)].tolist()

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
        rows = self.contest.rows
        if rest == self._lines and new[0].row in rows[self.search.pending] and _classes(table) == self.contest.classes:
            self._lines = lines
            self.search.tell(rows.searchsorted(new[0].row), self.contest.labels(table)[new[0].row])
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
