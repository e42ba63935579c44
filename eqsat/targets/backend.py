"""What a target needs so that its programs can be compiled, run and timed."""

from __future__ import annotations

import importlib.metadata
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from eqsat.errors import Error
from eqsat.files import PathLike
from eqsat.formats import Document
from eqsat.ir.types import Array

#: A compiled function. Its results are new arrays, and it leaves its inputs alone.
Runner = Callable[[Sequence[Array]], list[Array]]


class Writable(Protocol):
    """A module, as far as a back end needs it."""

    _document: Document

    def save(self, path: PathLike, *, generic: bool = False) -> None: ...

    def lower(self, path: PathLike) -> None: ...


#: Compiles a module to a path, given the types that its inputs and outputs hold.
#: It raises `Error` with the back end's refusal.
Build = Callable[[Writable, Path, Collection[np.dtype[Any]]], None]


@dataclass(frozen=True)
class Backend:
    name: str  #: as messages call it
    #: The endings of the files that hold a compiled program. The first is the main one.
    suffixes: tuple[str, ...]
    #: The distributions that it needs, and the extra of eqsat that installs them.
    packages: tuple[str, ...]
    extra: str
    #: The way to compile, and then slower ones for a plain program that it gets wrong.
    builds: tuple[Build, ...]
    #: Opens what was built, given the function's name and a number of threads.
    load: Callable[[Path, str, int], Runner]
    slower: str = ""  #: the other builds, as messages call them
    #: Whether builds may run on other threads. One that builds terms may not, since it
    #: would wait for ever for the lock that `optimize` holds while it tunes.
    builds_apart: bool = False
    #: Gives a model the checks that the back end lacks. With True, it is then compiled as
    #: it is, and so its ops must be in forms that the back end gets right.
    secured: Callable[[Document, bool], Document] = lambda document, _: document

    def versions(self) -> list[str]:
        """Those of its packages, on which its programs and times depend."""
        try:
            return [f"{p} {importlib.metadata.version(p)}" for p in self.packages]
        except importlib.metadata.PackageNotFoundError:
            raise Error(
                f"running on {self.name} needs the `{self.extra}` extra:"
                f" pip install 'eqsat[{self.extra}]'"
            ) from None
