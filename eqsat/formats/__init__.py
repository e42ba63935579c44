"""A folder for each kind of file or model that eqsat reads or writes.

A format reads a file to graphs and writes from them. Its `document.py` has
`parse(data, name)`, which gives a `Document`.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Container, Iterable, Mapping
from pathlib import PurePath
from typing import Any, Protocol

from eqsat.errors import Error
from eqsat.extract.dialect import Dialect
from eqsat.formats.onnx import require_onnx
from eqsat.ir.graph import Graph

#: The folder for each ending of a file's name. Any other file is taken for the first.
_FOLDERS = {".mlir": "mlir", ".onnx": "onnx"}

#: Whether a target takes an op of the source, given by its node's tag, as it is.
Keeps = Callable[[Any], bool]


class Unwritable(Error):
    """A format cannot write a graph, or refuses what was written."""


class Document(Protocol):
    """An immutable program, as its format holds it."""

    name: str  #: stands for the file in messages
    format: str  #: the name of its folder

    @property
    def root(self) -> Any:
        """The program as a module of MLIR ops, which `run` and `lower` work on."""

    def read(self, keeps: Keeps | None = None, exact: bool = False) -> dict[str, Graph]:
        """Each function. With `exact`, an op stays whole if its terms round otherwise."""

    def dialect_of(self, function: str) -> Dialect:
        """The dialect that a function is written in."""

    def write(
        self, graphs: Mapping[str, Graph], dialect: Dialect | None, fuse: Container[str]
    ) -> tuple[Document, list[str]]:
        """A copy with these functions in place of its own, and those that differ.

        Ops are fused in the functions that `fuse` names. It raises `Unwritable`.
        """

    def lowered(
        self, keeps: Keeps, passes: Callable[[set[str]], list[str]]
    ) -> tuple[Document, set[str]]:
        """After the format's own passes for ops that are refused, and those still left."""

    def written(
        self, generic: bool = False, locations: bool = False, bytecode: bool = False
    ) -> Iterable[bytes | memoryview]:
        """The contents of its file, in pieces."""


def named_by(name: str) -> str | None:
    """The format that a file's name calls for, if it does for any."""
    return _FOLDERS.get(PurePath(name).suffix.lower())


def parse(data: bytes, name: str) -> Document:
    """A file's contents, in the format that its name calls for."""
    folder = named_by(name) or next(iter(_FOLDERS.values()))
    if folder == "onnx":
        require_onnx(f"{name}: reading it")
    found: Document = importlib.import_module(f"{__name__}.{folder}.document").parse(
        data, name
    )
    return found
