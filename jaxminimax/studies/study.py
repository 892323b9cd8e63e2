"""A study: a grid of simulations, saved a batch at a time, which can resume and grow."""

import contextlib
import functools
import importlib.metadata
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import PRNGKeyArray
from rich.console import Console
from rich.progress import Progress

from jaxminimax import _checks as checks
from jaxminimax.simulation.match import Summary, check_summary
from jaxminimax.simulation.simulate import check_devices
from jaxminimax.studies import grid
from jaxminimax.studies.fingerprint import describe, digest
from jaxminimax.studies.folder import Batch, Finished, Folder, Manifest, sealed
from jaxminimax.studies.generated import distinct
from jaxminimax.studies.results import Results, collect
from jaxminimax.studies.runs import Hosts, Job, Run, Runner

# By default a batch holds about this many rounds, which is seconds of work, and at least a few games.
_BATCH_ROUNDS = 2**22
_LEAST_BATCH = 16
_MOST_REPLAYS = 4


class Study:
    """Every forecaster against every adversary on every table, at every cost and every swept setting.

    Each axis takes one entry, a list, or a dict from names to entries. Each combination plays the games that
    `simulate` would with the same key. The limits are 100,000 rows, and 10⁸ games in all.

    Args:
        tables: (N, T) arrays, games, classes, what `tables.read` returns, or `Generated` families.
        forecasters: forecasters, or functions from a cost to one, which are tuned afresh for each cost.
        adversaries: adversaries, or functions from a table, as it was given, to one.
        games: how many games each combination plays.
        key: a random key.
        costs: prices of a label, each charged to every forecaster. By default each pays its own `label_cost`.
        summary: as for `simulate`. It is saved with the games.
        batch: how many games are saved together. The default is 2^22 rounds' worth, and at least 16.
        sweep: further axes, as a dict from names to numbers. An entry that is a function gets the value of each
            parameter that has such a name, and the results get a column of that name.

    Example:
        >>> study = jm.studies.Study(
        ...     tables=[[0, 0], [1, 1]],
        ...     forecasters=jm.baselines.FollowTheLeader(),
        ...     adversaries=lambda p: jm.adversaries.Coin(p),
        ...     sweep={"p": [0.0, 1.0]},
        ...     games=1,
        ...     key=jax.random.key(0),
        ... )
        >>> study.run().table[["p", "regret_mean"]].to_numpy().tolist()
        [[0.0, 0.5], [1.0, 0.5]]
    """

    def __init__(
        self,
        tables: Any,
        forecasters: Any,
        adversaries: Any,
        *,
        games: int,
        key: PRNGKeyArray,
        costs: Any = None,
        summary: Summary | None = None,
        batch: int | None = None,
        sweep: Mapping[str, Any] | None = None,
    ) -> None:
        check_summary(summary)
        self._games, self._key = checks.as_count("games", games), checks.need_key(key, "a study")
        self._summary = summary
        self._batch = None if batch is None else checks.as_count("batch", batch)
        given = {"tables": tables, "forecasters": forecasters, "adversaries": adversaries}
        priced = {} if costs is None else {"cost": distinct("costs", costs, checks.as_nonnegative)}
        self._runs, self._rows = grid.expand(given, grid.as_sweep(sweep), priced, self._games, self._key)

    def __repr__(self) -> str:
        return f"Study(rows={len(self._rows)}, games={self._games})"

    def run(
        self,
        folder: str | os.PathLike[str] | None = None,
        *,
        mesh: Mesh | None = None,
        memory: int | None = None,
        progress: bool | None = None,
        replay: bool = True,
    ) -> Results:
        """Play the games that `folder` does not hold yet.

        Args:
            folder: where each batch is saved as it finishes. It may hold an earlier study with the same key and
                summary, whose games are used and kept. Without one, nothing is saved.
            mesh: as for `simulate`. It may change when a study resumes.
            memory: likewise.
            progress: show a bar on standard error. By default there is one on a terminal.
            replay: before adding games, play a few stored ones again, and stop if they come out otherwise.

        Returns:
            The results of this study's rows and games. `load` gives all that the folder holds.
        """
        check_devices(mesh, memory)
        shown = sys.stderr.isatty() if progress is None else checks.as_flag("progress", progress)
        replay = checks.as_flag("replay", replay)
        runner = Runner(self._key, self._summary, mesh, memory and int(memory))
        hosts, store = runner.hosts, None if folder is None else Folder(folder)
        manifest = self._manifest(release := importlib.metadata.version("jaxminimax"))
        hosts.check_agreed(digest(repr((manifest["digest"], self._games, self._batch, store is None, replay))))
        with contextlib.ExitStack() as stack:
            numbers, finished = list(range(len(self._runs))), Finished(dict)
            if store is not None:
                manifest, numbers, finished = _resume(store, manifest, hosts, stack)
            records = {run["run"]: run for run in manifest["runs"]}
            jobs = [self._job(run, number, finished[number]) for number, run in zip(numbers, self._runs, strict=True)]
            unfinished = [job for job in jobs if job.batches]
            total = sum(self._games * run.table.rounds for run in self._runs)
            left = sum(len(games) * job.run.table.rounds for job in jobs for games in job.batches)
            advance = stack.enter_context(_bar(total - left, total, shown and hosts.is_first))
            if store is not None:
                for began in {records[job.number]["release"] for job in unfinished} - {release}:
                    change = f"the release of jaxminimax was {began} and is now {release}"
                    raise store.conflict(change, "two releases' games must not mix, so use that release")
                replays = _games_to_replay(jobs, finished, self._summary) if replay and unfinished else []
                for job, games, again in runner.batches(replays):
                    if change := _difference(job, finished[job.number][games.start], again):
                        hint = "undo the change; if only the hardware has changed, pass replay=False or --no-replay"
                        raise store.conflict(f"{job.run}: {change}", hint)
                hosts.from_first(store.save_manifest, manifest)
            for job, games, batch in stack.enter_context(contextlib.closing(runner.batches(unfinished))):
                if store is not None:
                    hosts.from_first(store.save_batch, (job.number, games.start), batch, records[job.number]["stamp"])
                finished[job.number][games.start] = batch
                advance(len(games) * job.run.table.rounds)
        return collect([row | {"run": numbers[row["run"]]} for row in self._rows], finished, self._games)

    def _manifest(self, release: str) -> Manifest:
        """Describe this study as in a folder of its own, with a user's code as it is now."""
        parts = [run.parts | {"summary": self._summary} for run in self._runs]
        distinct_parts = {id(part): part for named in parts for part in named.values()}
        texts = {at: (describe(part), digest(describe(part, deep=True))) for at, part in distinct_parts.items()}
        # The flag changes the games that a key stands for.
        flag = describe(jax.config.values.get("jax_threefry_partitionable", True))
        settings = {"key": describe(self._key), "jax_threefry_partitionable": flag, "summary": describe(self._summary)}
        runs = []
        for number, (run, named) in enumerate(zip(self._runs, parts, strict=True)):
            table, described = run.table, {title: texts[id(part)][0] for title, part in run.parts.items()}
            described[table.title] = table.text + (f" and others of {described[table.title]}" if table.family else "")
            code = {title: texts[id(part)][1] for title, part in named.items()}
            record = {"parts": described, "code": code, "release": release}
            runs.append({"run": number, **record, "stamp": digest(json.dumps([settings, record], sort_keys=True))})
        return sealed(settings, runs, self._rows)

    def _job(self, run: Run, number: int, stored: dict[int, Batch]) -> Job:
        """Cut the games that are not stored into batches."""
        games, gaps, start = self._games, [], 0
        for first in sorted(stored):
            gaps.append(range(start, min(first, games)))
            start = max(start, first + len(stored[first].regret))
        gaps.append(range(start, games))
        count, most = sum(map(len, gaps)), self._batch or max(_BATCH_ROUNDS // run.table.rounds, _LEAST_BATCH)
        size = min(most, games) if self._batch else _evenly(games, most)
        # An interrupted run keeps its size, and so its rounding. One that grows must not play its old games to spare.
        if -count % size > -games % size:
            size = _evenly(count, most)
        batches = [gap[at : at + size] for gap in gaps for at in range(0, len(gap), size)]
        return Job(run, number, batches, size, stored[min(stored)].bound if stored else None)


def _evenly(games: int, most: int) -> int:
    return -(-games // -(-games // most))


def _resume(
    store: Folder, wanted: Manifest, hosts: Hosts, stack: contextlib.ExitStack
) -> tuple[Manifest, list[int], Finished]:
    """Lock the folder until the stack closes. Every host gets its next manifest, and the wanted runs and batches."""

    def claim() -> bytes:
        stack.enter_context(store.locked())
        return json.dumps([*store.joined(wanted), store.slots()]).encode()

    manifest, numbers, slots = json.loads(hosts.from_first(claim))
    needed, read = set(numbers), functools.partial(hosts.from_first, Path.read_bytes)
    return manifest, numbers, store.batches(manifest, [slot for slot in slots if slot[0] in needed], read)


def _games_to_replay(jobs: list[Job], finished: Finished, summary: Summary | None) -> list[Job]:
    """Choose stored games to play again before any is added.

    They come from each run of a user's code that gains games, and from one run of each forecaster and adversary that
    gains games or is a user's. The shortest games stand in for the others.
    """

    def names(job: Job) -> set[tuple[str, str]]:
        return {("forecaster", job.run.forecaster.name), ("adversary", job.run.adversary.name)}

    gaining, chosen = {name for job in jobs if job.batches for name in names(job)}, []
    covered: set[tuple[str, str]] = set()
    for job in sorted(jobs, key=lambda job: (not job.batches, job.run.table.rounds, job.run.table.count or 0)):
        own, uncovered, stored = not job.run.is_built_in(summary), names(job) - covered, finished[job.number]
        if stored and ((own and (job.batches or uncovered)) or uncovered & gaining):
            covered |= uncovered
            first, count = min(stored), sum(len(batch.regret) for batch in stored.values())
            count = min(max(count // 4, 1), _MOST_REPLAYS, len(stored[first].regret))
            chosen.append(job._replace(batches=[range(first, first + count)], size=count))
    return chosen


def _difference(job: Job, stored: Batch, again: Batch) -> str:
    """Say how replayed games differ from the stored ones, if by more than another batch's rounding."""
    first, rounds = job.batches[0].start, job.run.table.rounds
    old, new = (
        {"regret": batch.regret, "count of labels": batch.labels}
        | {f"summary {path}".strip(): leaf for path, leaf in batch.summary.items()}
        for batch in (stored, again)
    )
    for name in old | new:
        if name not in old or name not in new or old[name].shape[1:] != new[name].shape[1:]:
            return f"game {first} has a summary of another shape"
        was, now = old[name][: len(new[name])], new[name]
        differs = was != now
        if was.dtype.kind == "f":
            scale = np.abs(was[np.isfinite(was)]).max(initial=0)
            differs = ~np.isclose(now, was, rtol=0, atol=1e-5 * rounds**0.5 + 1e-4 * scale, equal_nan=True)
        if differs.any():
            at = np.unravel_index(differs.argmax(), differs.shape)
            return f"game {first + at[0]} had a {name} of {was[at]:.7g}, and played again has {now[at]:.7g}"
    return ""


@contextlib.contextmanager
def _bar(done: int, total: int, shown: bool) -> Iterator[Callable[[int], None]]:
    """Show a bar that counts rounds, as a long game takes longer."""
    console = Console(stderr=True, quiet=not shown)
    with Progress(console=console, disable=not shown, speed_estimate_period=3600, redirect_stdout=False) as progress:
        yield functools.partial(progress.advance, progress.add_task("Playing", total=total, completed=done))
