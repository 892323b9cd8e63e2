"""A study's folder: `study.json`, a file in `games/` for each finished batch, and an empty `study.lock`.

Files appear whole or not at all, and one run at a time writes to it. docs/commands.md describes them.
"""

import contextlib
import errno
import io
import itertools
import json
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxminimax import _files
from jaxminimax.studies.fingerprint import digest

FORMAT, VERSION = "jaxminimax study", 2
AXES = ["table", "experts", "rounds", "forecaster", "adversary", "cost"]
# The parts of the manifest that its digest covers, in each version.
_CONTENT = {1: ("games", "settings", "rows"), VERSION: ("settings", "runs", "rows")}
_FOREIGN = "was made with other settings, or renamed: move it away, or use another folder."

Manifest = dict[str, Any]
Row = dict[str, Any]
# A batch's run, and the number of its first game.
Slot = tuple[int, int]


class Batch(NamedTuple):
    """Finished games. `bound` is their run's mean and standard error. `summary` holds the leaves by their paths."""

    regret: np.ndarray
    labels: np.ndarray
    bound: np.ndarray
    summary: dict[str, np.ndarray]


# The batches of each run, by their first games.
Finished = defaultdict[int, dict[int, Batch]]


class Folder:
    """Reads and writes the files of one study."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike):
            raise ValueError(f"folder is {path!r}: give a path.")
        self.path = Path(path).expanduser()
        self.manifest_file, self.games = self.path / "study.json", self.path / "games"

    def file(self, slot: Slot) -> Path:
        return self.games / f"run{slot[0]:04d}-from{slot[1]:08d}.npz"

    def slots(self) -> list[Slot]:
        """List the batches that have a file."""
        found = (re.fullmatch(r"run(\d{4,})-from(\d{8,})\.npz", file.name) for file in self.games.glob("run*.npz"))
        return sorted((int(match[1]), int(match[2])) for match in found if match)

    def batches(self, manifest: Manifest, slots: list[Slot], read: Any = Path.read_bytes) -> Finished:
        """Read the batches in these slots, which must belong to the manifest's runs."""
        stamps, finished = {run["run"]: run["stamp"] for run in manifest["runs"]}, Finished(dict)
        for run, first in slots:
            finished[run][first], stamp = self._decode((run, first), read)
            if stamp != stamps.get(run):
                raise ValueError(f"{self.file((run, first))} {_FOREIGN}")
        return finished

    def _decode(self, slot: Slot, read: Any = Path.read_bytes) -> tuple[Batch, str]:
        """Return a batch and the stamp of its run. The archive's checksums show any damage."""
        data = read(file := self.file(slot))
        try:
            with np.load(io.BytesIO(data), allow_pickle=False) as archive:
                whole = archive.zip.testzip() is None
                header = json.loads(str(archive["header"]))
                summary = {path: archive[f"summary_{i}"] for i, path in enumerate(header["summary"])}
                batch = Batch(archive["regret"], archive["labels"], archive["bound"], summary)
                version, stamp, place = header["version"], header["study"], (header["run"], header["first"])
        except MemoryError:
            raise
        except Exception:  # the zip and npy readers raise a dozen kinds between them
            whole = False
        if not whole:
            raise ValueError(f"{file} is cut off or damaged: delete it and run again, which plays only its games.")
        if version not in (1, VERSION) or place != slot:
            raise ValueError(f"{file} {_FOREIGN}")
        return batch, stamp

    def save_batch(self, slot: Slot, batch: Batch, stamp: str) -> None:
        header = {"version": VERSION, "study": stamp, "run": slot[0], "first": slot[1], "summary": list(batch.summary)}
        arrays: dict[str, Any] = {f"summary_{i}": leaf for i, leaf in enumerate(batch.summary.values())}
        with self._writing(self.file(slot)), _files.replacing(self.file(slot)) as draft:
            np.savez(
                draft, header=json.dumps(header), regret=batch.regret, labels=batch.labels, bound=batch.bound, **arrays
            )

    def manifest(self) -> Manifest | None:
        """Read `study.json` in today's form, if there is one."""
        if not (file := self.manifest_file).exists():
            return None
        damaged = f"{file} is cut off or damaged: delete it and run the study again, which keeps its games."
        try:
            found = json.loads(file.read_bytes())
        except ValueError:
            raise ValueError(damaged) from None
        if not isinstance(found, dict) or found.get("format") != FORMAT:
            raise ValueError(f"{file} belongs to no jaxminimax study: use another folder.")
        if found.get("version") not in list(_CONTENT):
            raise ValueError(f"{file} has format version {found.get('version')}: upgrade jaxminimax.")
        if found.get("digest") != _checksum(found, found["version"]):
            raise ValueError(damaged)
        return _upgraded(found) if found["version"] == 1 else found

    def save_manifest(self, manifest: Manifest) -> None:
        """Write the manifest if it has changed, and delete the drafts that a kill has left."""
        for left in (*self.path.glob(".study.json.*.draft"), *self.games.glob(".run*.draft")):
            left.unlink(missing_ok=True)
        if manifest != self.manifest():
            with self._writing(self.manifest_file), _files.replacing(self.manifest_file) as draft:
                draft.write(json.dumps(manifest, indent=1).encode())

    def locked(self) -> contextlib.AbstractContextManager[None]:
        """Keep other runs out."""
        in_use = f"{self.path} is in use by a running study: wait for it, or use another folder."
        with self._writing(self.path):
            self.path.mkdir(exist_ok=True)
        return _files.locked(self.path / "study.lock", in_use)

    @contextlib.contextmanager
    def _writing(self, target: Path) -> Iterator[None]:
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            yield
        except OSError as error:
            full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            hint = "finished batches are intact, so free some space and run again" if full else "use another folder"
            raise OSError(error.errno, f"{target} cannot be written ({error.strerror}): {hint}.") from error

    def conflict(self, difference: str, hint: str = "undo that, give a changed entry a new name") -> ValueError:
        """Make the error for a study that cannot join this folder."""
        return ValueError(
            f"{self.path} holds results made with other settings ({difference}): {hint}, or use another folder. "
            "The stored rows still open with studies.load, or `jaxminimax study FOLDER`."
        )

    def _check_same(self, old: dict[str, str], new: dict[str, str], *, is_code: bool = False) -> None:
        for title, text in new.items():
            if old.get(title, text) != text:
                change = "calls code that has changed" if is_code else f"was {old[title]} and is now {text}"
                raise self.conflict(f"{title} {change}")

    def joined(self, wanted: Manifest) -> tuple[Manifest, list[int]]:
        """Return the manifest with the wanted study in it, and the number there of each run. Nothing is written."""
        stored = self.manifest() or sealed(wanted["settings"], [], [])
        stamps = {slot[0]: self._decode(slot)[1] for slot in dict(reversed(self.slots())).items()}
        kept = {run["run"]: run for run in stored["runs"] if run["run"] in stamps}
        rows = [row for row in stored["rows"] if row["run"] in kept]
        by_stamp = {run["stamp"]: run for run in wanted["runs"]}
        for number in stamps.keys() - kept.keys():  # study.json was deleted
            if stamps[number] not in by_stamp:
                raise self.conflict(f"study.json does not list run {number}, and this study or release has no such run")
            kept[number] = by_stamp[stamps[number]] | {"run": number}
        if kept:
            self._check_same(stored["settings"], wanted["settings"])
        for field in ("parts", "code"):
            old = {title: text for run in kept.values() for title, text in run[field].items()}
            for run in wanted["runs"]:
                self._check_same(old, run[field], is_code=field == "code")

        by_place = {_place(row): row["run"] for row in rows}
        by_titles = {tuple(run["parts"]): number for number, run in kept.items()}
        numbers = [by_titles.get(tuple(run["parts"]), -1) for run in wanted["runs"]]
        for row in wanted["rows"]:
            if _place(row) in by_place:  # perhaps under other titles, as version 1 kept less
                number = numbers[row["run"]] = by_place[_place(row)]
                parts = wanted["runs"][row["run"]]["parts"]
                self._check_same(dict(zip(parts, kept[number]["parts"].values(), strict=True)), parts)
        free = (number for number in itertools.count() if number not in stamps)
        numbers = [next(free) if number < 0 else number for number in numbers]
        kept = {number: run | {"run": number} for number, run in zip(numbers, wanted["runs"], strict=True)} | kept
        new = [row | {"run": numbers[row["run"]]} for row in wanted["rows"]]
        if all(_place(row) in by_place for row in new):
            return stored, numbers
        return sealed(wanted["settings"], [kept[run] for run in sorted(kept)], new + _unlisted(rows, new)), numbers


def _checksum(manifest: Manifest, version: int) -> str:
    return digest(json.dumps({name: manifest.get(name) for name in _CONTENT[version]}, sort_keys=True))


def sealed(settings: dict[str, str], runs: list[dict[str, Any]], rows: list[Row]) -> Manifest:
    """Make a manifest, with its checksum."""
    content = {"settings": settings, "runs": runs, "rows": rows}
    return {"format": FORMAT, "version": VERSION, "digest": _checksum(content, VERSION), **content}


def _upgraded(old: Manifest) -> Manifest:
    """Convert a manifest of version 1. Its batches keep their stamp, which was the whole study's digest."""
    settings, costs, runs = old["settings"], defaultdict(list), []
    for row in old["rows"]:
        costs[row["run"]].append(row["cost"])
    # A forecaster that has several descriptions was tuned for each cost.
    variants = Counter(title.rpartition(" at cost ")[0] for title in settings)
    for number, row in {row["run"]: row for row in old["rows"]}.items():
        table, forecaster, adversary = (f"{role} {row[role]!r}" for role in ("table", "forecaster", "adversary"))
        place = f"{table} of {row['experts']} experts and {row['rounds']} rounds"
        titles = [place, f"{forecaster} at cost {', '.join(map(str, costs[number]))}", f"{adversary} on {place}"]
        names = [place, titles[1] if variants[forecaster] > 1 else forecaster, adversary]
        if len({text for title, text in settings.items() if title.startswith(f"{adversary} on ")}) > 1:
            names[2] = titles[2]
        parts = {name.replace(" #1'", "'"): settings[title] for name, title in zip(names, titles, strict=True)}
        release = settings["the release of jaxminimax"]
        runs.append({"run": number, "parts": parts, "code": {}, "release": release, "stamp": old["digest"]})
    shared = {name: settings[name] for name in ("key", "jax_threefry_partitionable", "summary")}
    return sealed(shared, runs, [row | {"sweep": {}, "table_per_game": False, "rules": ""} for row in old["rows"]])


def _place(row: Row) -> tuple[Any, ...]:
    """Return the values that tell a row from all others."""
    axes = (row[axis].removesuffix(" #1") if isinstance(row[axis], str) else row[axis] for axis in AXES)
    return *axes, frozenset(row["sweep"].items())


def _unlisted(old: list[Row], new: list[Row]) -> list[Row]:
    """Return the old rows that no new one stands for. A new one may have more axes."""
    places, listed = set(map(_place, new)), defaultdict(list)
    for row in new:
        listed[row["run"], row["cost"]].append(row["sweep"].items())
    return [
        row
        for row in old
        if _place(row) not in places and not any(row["sweep"].items() <= at for at in listed[row["run"], row["cost"]])
    ]
