"""Opens the files of a program that IREE has compiled."""

from __future__ import annotations

import json
import threading
import weakref
from pathlib import Path

from eqsat import files, forks
from eqsat.ir.types import Array
from eqsat.loader.running import Binary, Function, Loaded, room

#: The ending of the file of weights that a program takes as parameters.
WEIGHTS = ".weights.safetensors"
#: In that file, what fills the room after a weight has its name and this ending.
GAP = "_gap"
_PAGE = 4096
_loading = threading.RLock()
_contents: weakref.WeakValueDictionary[object, Array] = weakref.WeakValueDictionary()
_programs: weakref.WeakValueDictionary[object, Loaded] = weakref.WeakValueDictionary()


def contents(path: Path) -> Array:
    """A file's bytes, of which all programs in the process share one copy.

    NumPy asks for huge pages, from which weights stream faster than from a mapped file.
    """
    key = files.identity(path)
    with _loading:
        if (found := _contents.get(key)) is None:
            found = room(path.stat().st_size, _PAGE)
            with path.open("rb") as file:
                file.readinto(found.data)
            _contents[key] = found
        return found


def _binary(path: Path) -> Binary:
    if not (beside := path.with_suffix(WEIGHTS)).exists():
        return Binary(contents(path), room(0), {})
    weights = contents(beside)
    first = 8 + int.from_bytes(weights[:8].tobytes(), "little")
    spans = {
        name: (first + entry["data_offsets"][0], entry["shape"][0])
        for name, entry in json.loads(weights[8:first].tobytes()).items()
        if not name.endswith(GAP)
    }
    return Binary(contents(path), weights, spans)


def load(path: Path, name: str, threads: int) -> Function:
    """All functions of a file share one program."""
    key = files.identity(path), threads
    with forks.postponed(), _loading:
        if (program := _programs.get(key)) is None:
            program = _programs[key] = _binary(path).on(threads)
    return Function(program, name)
