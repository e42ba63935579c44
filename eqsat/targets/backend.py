"""What a target needs so that its programs can be compiled, run and timed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from eqsat.files import PathLike
from eqsat.ir.types import Array

#: A compiled function. Its results are new arrays, and it leaves its inputs alone.
Runner = Callable[[Sequence[Array]], list[Array]]


class Writable(Protocol):
    """A module, as far as a back end needs it."""

    def save(self, path: PathLike, *, generic: bool = False) -> None: ...

    def lower(self, path: PathLike) -> None: ...


@dataclass(frozen=True)
class Backend:
    name: str  #: as messages call it
    #: The endings of the files that hold a compiled program. The first is the main one.
    suffixes: tuple[str, ...]
    #: The distributions that it needs, on whose versions a compiled program depends.
    packages: tuple[str, ...]
    #: Compiles a module to a path, or raises `Error` with the back end's refusal.
    build: Callable[[Writable, Path], None]
    #: Opens what `build` wrote, given the function's name and a number of threads.
    load: Callable[[Path, str, int], Runner]
