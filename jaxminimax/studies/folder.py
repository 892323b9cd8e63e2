"""A study's folder. Files appear whole or not at all, and one run at a time writes to it."""

import contextlib
import errno
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxminimax import _files
from jaxminimax.studies.batches import VERSION, Batch, Slot, decode
from jaxminimax.studies.fingerprint import digest

FORMAT = "jaxminimax study"
Manifest = dict[str, Any]


def new_manifest(settings: dict[str, str], rows: list[dict[str, Any]], games: int) -> Manifest:
    """What `study.json` holds. Each batch repeats its digest."""
    content = {"games": games, "settings": settings, "rows": rows}
    return {"format": FORMAT, "version": VERSION, "digest": _digest(content), **content}


def _digest(manifest: Manifest) -> str:
    return digest(json.dumps({name: manifest.get(name) for name in ("games", "settings", "rows")}, sort_keys=True))


class Folder:
    """`study.json`, a file in `games/` for each finished batch, and an empty `study.lock`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike):
            raise ValueError(f"folder is {path!r}: give a path.")
        self.path = Path(path).expanduser()
        self.manifest_file, self.games = self.path / "study.json", self.path / "games"

    def file(self, slot: Slot) -> Path:
        return self.games / f"run{slot.run:04d}-from{slot.first:08d}.npz"

    def slots(self) -> list[Slot]:
        """The batches that have a file."""
        found = (re.fullmatch(r"run(\d{4,})-from(\d{8,})\.npz", file.name) for file in self.games.glob("run*.npz"))
        return sorted(Slot(*map(int, match.groups())) for match in found if match)

    def batch(self, slot: Slot, manifest: Manifest) -> Batch:
        return decode(self.file(slot).read_bytes(), manifest["digest"], slot, self.file(slot))

    def manifest(self) -> Manifest | None:
        """The settings of the study that is here, if there is one."""
        if not self.manifest_file.exists():
            return None
        damaged = (
            f"{self.manifest_file} is cut off or damaged: delete it and run the study again, which keeps its games."
        )
        try:
            found = json.loads(self.manifest_file.read_bytes())
        except ValueError:
            raise ValueError(damaged) from None
        if not isinstance(found, dict) or found.get("format") != FORMAT:
            raise ValueError(f"{self.manifest_file} belongs to no jaxminimax study: use another folder.")
        if found.get("version") != VERSION:
            raise ValueError(f"{self.manifest_file} has format version {found.get('version')}: upgrade jaxminimax.")
        if found.get("digest") != _digest(found):
            raise ValueError(damaged)
        return found

    @contextlib.contextmanager
    def claimed(self, manifest: Manifest) -> Iterator[dict[Slot, Batch]]:
        """Hold the folder for this study, and give the batches that it has finished."""
        with self._explaining(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            lock = (self.path / "study.lock").open("ab")
        with lock:
            if not _files.lock(lock):
                raise ValueError(f"{self.path} is in use by a running study: wait for it, or use another folder.")
            found, slots = self.manifest(), self.slots()
            if found is not None and slots and found["digest"] != manifest["digest"]:
                raise ValueError(
                    f"{self.path} holds results made with other settings ({_difference(found, manifest)}): "
                    "restore those settings, or use another folder."
                )
            finished = {slot: self.batch(slot, manifest) for slot in slots}
            for draft in (*self.path.glob(".study.json.*.draft"), *self.games.glob(".run*.draft")):
                draft.unlink(missing_ok=True)
            if found is None or found["digest"] != manifest["digest"]:
                self.save(self.manifest_file, json.dumps(manifest, indent=1).encode())
            yield finished

    def save(self, file: Path, data: bytes) -> None:
        with self._explaining(file):
            file.parent.mkdir(exist_ok=True)
            with _files.replacing(file) as draft:
                draft.write(data)

    @contextlib.contextmanager
    def _explaining(self, target: Path) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            mend = "finished batches are intact, so free some space and run again" if full else "use another folder"
            raise OSError(error.errno, f"{target} cannot be written ({error.strerror}): {mend}.") from error


def _difference(old: Manifest, new: Manifest) -> str:
    before, now = ({"games": each["games"], **each["settings"]} for each in (old, new))
    for name in now:
        if before.get(name, now[name]) != now[name]:
            return f"{name} was {before[name]} and is now {now[name]}"
    changes = [f"{name} is new" for name in now if name not in before]
    changes += [f"{name} is gone" for name in before if name not in now]
    return changes[0] if changes else "the grid is in another order"
