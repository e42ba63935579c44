"""Compiled programs on disk: a folder for each, which appears whole or not at all."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import json
import os
import shutil
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from eqsat import scratch
from eqsat.compiling.outcome import Outcome
from eqsat.digests import own_code
from eqsat.errors import Error
from eqsat.targets.profile import cache_folder

VERSION = 1
_GIGABYTES = 8
#: A draft this many seconds old was left by a run that was killed.
_ABANDONED = 3600
_ENTRY = "entry.json"


def key_of(facts: object, program: Iterable[bytes | memoryview]) -> str:
    digest = hashlib.sha256(repr((own_code(), facts)).encode())
    for part in program:
        digest.update(part)
    return digest.hexdigest()


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class ProgramCache:
    """It never makes a compile fail: what cannot be read or stored is compiled again."""

    def __init__(self, suffixes: Sequence[str]) -> None:
        self._folder, self._suffixes = cache_folder() / "compiled", suffixes
        given = os.environ.get("EQSAT_CACHE_GB") or _GIGABYTES
        try:
            self._limit = float(given) * 1e9
        except ValueError:
            raise Error(f"EQSAT_CACHE_GB must be a number, but is {given!r}") from None

    def get(self, key: str, path: Path) -> Outcome | None:
        """Copy a program's files to `path`, where no other process will remove them."""
        entry = self._folder / key
        if not self._limit > 0:
            return None
        try:
            data = json.loads((entry / _ENTRY).read_bytes())
            if data["version"] != VERSION:
                return None
            for suffix in self._suffixes:
                copy = shutil.copyfile(
                    entry / f"program{suffix}", path.with_suffix(suffix)
                )
                if _digest(copy) != data["files"][suffix]:
                    return None
            outcome = Outcome(**data["outcome"])
        except (OSError, ValueError, KeyError, TypeError):
            return None
        with contextlib.suppress(OSError):
            os.utime(entry)
        return outcome

    def put(self, key: str, path: Path, outcome: Outcome) -> None:
        files = {suffix: path.with_suffix(suffix) for suffix in self._suffixes}
        size = sum(file.stat().st_size for file in files.values())
        if not size < self._limit:
            return
        data = {
            "version": VERSION,
            "files": {suffix: _digest(file) for suffix, file in files.items()},
            "outcome": dataclasses.asdict(outcome),
        }
        with contextlib.suppress(OSError):
            self._folder.mkdir(parents=True, exist_ok=True)
            with scratch.folder(self._folder, "draft-") as outer:
                draft = Path(outer, key)
                draft.mkdir()
                for suffix, file in files.items():
                    shutil.copyfile(file, draft / f"program{suffix}")
                (draft / _ENTRY).write_text(json.dumps(data, indent=1))
                shutil.rmtree(self._folder / key, ignore_errors=True)  # a damaged one
                draft.rename(self._folder / key)
            self._trim()

    def _trim(self) -> None:
        """Remove abandoned drafts, and the least recently used entries past the limit."""
        entries = []
        for entry in self._folder.iterdir():
            with contextlib.suppress(OSError):  # another process has just removed it
                size = sum(file.stat().st_size for file in entry.iterdir())
                entries.append((entry.stat().st_mtime, size, entry))
        total = 0
        for used, size, entry in sorted(entries, reverse=True):
            is_draft = entry.name.startswith("draft-")
            total += 0 if is_draft else size
            if used < time.time() - _ABANDONED if is_draft else total > self._limit:
                shutil.rmtree(entry, ignore_errors=True)
