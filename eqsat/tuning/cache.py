"""Measured times, kept in SQLite so that runs may be interrupted or concurrent."""

from __future__ import annotations

import contextlib
import json
import math
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from eqsat.errors import Error

VERSION = 1


def _times(stored: Any) -> dict[str, float] | None:
    """A row's seconds. A damaged row counts as missing, and so is measured again."""
    try:
        times: dict[str, float] = json.loads(stored)
        sound = all(
            type(t) in (int, float) and 0 < t < math.inf for t in times.values()
        )
    except (ValueError, TypeError, AttributeError):
        return None
    return times if sound else None


class Cache:
    def __init__(self, path: Path) -> None:
        self._path = path

    @contextlib.contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.closing(sqlite3.connect(self._path, timeout=60)) as db, db:
                [version] = db.execute("PRAGMA user_version").fetchone()
                if version > VERSION:
                    raise Error(f"{self._path}: a newer eqsat wrote this tuning cache")
                if not version:
                    db.execute(
                        "CREATE TABLE IF NOT EXISTS times (machine, layer, seconds, PRIMARY KEY (machine, layer))"
                    )
                    db.execute(f"PRAGMA user_version = {VERSION}")
                yield db
        except (sqlite3.Error, OSError) as error:
            raise Error(f"{self._path}: cannot use the tuning cache: {error}") from None

    def get(self, machine: str, layer: str) -> dict[str, float] | None:
        with self._opened() as db:
            query = "SELECT CAST(seconds AS BLOB) FROM times WHERE machine = ? AND layer = ?"
            row = db.execute(query, (machine, layer)).fetchone()
        return _times(row[0]) if row else None

    def put(self, machine: str, layer: str, seconds: dict[str, float]) -> None:
        with self._opened() as db:
            db.execute(
                "INSERT OR REPLACE INTO times VALUES (?, ?, ?)",
                (machine, layer, json.dumps(seconds)),
            )
