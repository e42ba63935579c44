"""A folder for each kind of file or model that eqsat reads or writes.

A format reads a file to graphs and writes from them. Its `document.py` has
`parse(data, name)`, which gives a `Document`. Where that needs one of eqsat's extras,
the folder itself has `check_installed(name)`.
"""

from __future__ import annotations

import importlib
from collections.abc import (
    Callable,
    Collection,
    Container,
    Iterable,
    Mapping,
    Sequence,
)
from contextlib import AbstractContextManager
from pathlib import PurePath
from typing import Any, NamedTuple, Protocol

from eqsat import files
from eqsat.errors import Error, Unsupported
from eqsat.extract.dialect import Dialect
from eqsat.ir.graph import Graph
from eqsat.ir.sizes import Symbol
from eqsat.ir.value import Value

#: The format of a file whose name tells nothing, and the one that most targets take.
USUAL = "mlir"
#: The folder for each ending of a file's name.
_FOLDERS = {".mlir": "mlir", ".onnx": "onnx"}

#: Whether a target takes an op of the source, given by its node's tag, as it is.
Keeps = Callable[[Any], bool]
#: A whole program, from its inputs to its results.
Run = Callable[[Sequence[Any]], list[Any]]


class Unwritable(Error):
    """A format cannot write a graph, or refuses what was written."""


class Step(NamedTuple):
    """A call within a `Plan`. It reads and writes values by their numbers."""

    #: The name of a function of the program, or the position of an op that is not compiled.
    callee: str | int
    reads: Sequence[int]
    #: A value and an axis for each size that a function takes as an axis of one more input.
    sizes: Sequence[Sequence[int]]
    writes: Sequence[int]


class Plan(NamedTuple):
    """How to run a program of several functions, between which a framework runs ops."""

    steps: Sequence[Step]
    results: Sequence[int]


class Products(NamedTuple):
    """A program's products with constant weights, where each can be written anew."""

    graph: Graph  #: the whole program, in terms
    weights: Collection[Value]  #: of those products
    #: The program with other terms, each made from a product and its bias.
    changed: Callable[
        [Mapping[Value, Callable[[Value, Value | None], Value]]], Document
    ]


class Runtime(Protocol):
    """A format's own way to run a program of one function, with ops that eqsat lacks."""

    name: str  #: as messages call it
    is_dynamic: bool  #: whether some size of an input is open

    def name_of(self, function: str | None) -> str:
        """The function's name. It is an `Error` to ask for another."""

    def require_numbers(self) -> None:
        """Raise an `Error` unless all inputs and results are tensors of numbers."""

    def shapes(self) -> list[Mapping[str, Sequence[int | None]]]:
        """Those of the inputs and of the results, by name. A dynamic size is None."""

    def in_order(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """The inputs of a call that names some of them."""

    def accept(self, given: Sequence[Any]) -> list[Any]:
        """The inputs, with an array of its type and shape for each tensor."""

    def opened(
        self, optimized: bool = False, threads: int = 1, strict: bool = False
    ) -> AbstractContextManager[Run]:
        """The program, whose random ops draw the same numbers in every run.

        If `strict`, it takes none of the runtime's shortcuts that change an op's result.
        """

    def leaves(self) -> Mapping[Value, Any]:
        """A term for each input, with its dtype. Raises `Unsupported` if one is no tensor."""

    def recorded(
        self, computes: Callable[[Value], bool], avoided: Collection[str], hopeful: bool
    ) -> Graph:
        """The program for a compiler. If `hopeful`, it takes only the usual sizes."""

    def in_place_of(self, error: Error, inputs: Sequence[Any]) -> list[Any]:
        """The results for a call that the compiled program refused, or else an `Error`."""


class Document(Protocol):
    """An immutable program, as its format holds it. Subclass it for the defaults."""

    name: str  #: stands for the file in messages
    format: str  #: the name of its folder
    function: str = ""  #: its only one, where it is a graph and no file
    is_binary: bool = False  #: whether its files are never text
    is_imported: bool = False  #: whether another tool converted it, perhaps wrongly

    @property
    def root(self) -> Any:
        """The program as a module of MLIR ops, which `run` and `lower` work on."""
        return self.converted(USUAL).root

    @property
    def runtime(self) -> Runtime | None:
        """What runs and validates it, if that is not to be done on `root`."""
        return None

    @property
    def size(self) -> int | None:
        """The bytes of its files, where those are a fair measure of its weights."""
        return None

    @property
    def plan(self) -> Plan | None:
        """None where one function of its file is the whole program."""
        return None

    def products(self) -> Products:
        """Only a format that has a `Runtime` gives these."""
        raise Unsupported(f"{self.name} is not changed product by product")

    def usual_sizes(self, inputs: Any) -> Callable[[Symbol], int | None]:
        """The dynamic sizes to optimize for, given the `inputs` of `optimize`."""
        return lambda _: None

    def converted(self, format_: str) -> Document:
        """The same program in another format."""
        own, other = self.format.upper(), format_.upper()
        raise Error(f"{self.name}: {own} cannot be written as {other}")

    def read(
        self, keeps: Keeps | None = None, exact: bool = False, compact: bool = False
    ) -> dict[str, Graph]:
        """Each function. With `exact`, an op stays whole if its terms round otherwise.

        With `compact`, so does one that turns weights of 8 bits into floats.
        """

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
        return self, set()

    def written(
        self, generic: bool = False, locations: bool = False, bytecode: bool = False
    ) -> Iterable[bytes | memoryview]:
        """The contents of its file, in pieces."""

    def fingerprint(self) -> Iterable[bytes | memoryview]:
        """Bytes that tell it from any other program."""
        return self.written()

    def save(self, path: files.PathLike, *flags: bool) -> None:
        """Write its file, and any that go beside it. The flags are those of `written`."""
        with files.replacing(path) as file:
            file.writelines(self.written(*flags))

    def __str__(self) -> str:
        return b"".join(self.written()).decode()


def named_by(name: str) -> str | None:
    """The format that a file's name calls for, if it does for any."""
    return _FOLDERS.get(PurePath(name).suffix.lower())


def parse(data: bytes, name: str) -> Document:
    """A file's contents, in the format that its name calls for."""
    files.refuse_pointer(data, f"{name}: it")
    folder = f"{__name__}.{named_by(name) or USUAL}"
    if check := getattr(importlib.import_module(folder), "check_installed", None):
        check(name)
    found: Document = importlib.import_module(f"{folder}.document").parse(data, name)
    return found
