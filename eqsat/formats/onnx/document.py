"""An ONNX model: reading it to a graph, writing one to a copy, and saving it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ValueInfoProto, printer

from eqsat.errors import Declined, Error, Unsupported
from eqsat.extract.dialect import Dialect
from eqsat.formats import Document, Keeps, Unwritable
from eqsat.formats.onnx import checks, storage
from eqsat.formats.onnx.dialect import ONNX
from eqsat.formats.onnx.read import MAIN, Reader
from eqsat.formats.onnx.write import Writer
from eqsat.ir.exclusive import exclusive
from eqsat.ir.graph import Graph
from eqsat.ir.sizes import Symbol


class OnnxDocument:
    """An immutable model. Only its main graph is read, as the function `main`."""

    format = "onnx"

    def __init__(self, stored: storage.Stored, name: str) -> None:
        self.stored, self.name = stored, name

    @functools.cached_property
    @exclusive()
    def mlir(self) -> Document:
        from eqsat.formats.onnx.convert import as_mlir

        return as_mlir(self.stored, self.name)

    @property
    def root(self) -> Any:
        return self.mlir.root

    @property
    def inputs(self) -> list[ValueInfoProto]:
        """Those that must be given, since they have no default."""
        graph = self.stored.skeleton.graph
        defaults = {tensor.name for tensor in graph.initializer}
        return [x for x in graph.input if x.name not in defaults]

    @property
    def is_dynamic(self) -> bool:
        dims = (d for x in self.inputs for d in x.type.tensor_type.shape.dim)
        return any(not d.HasField("dim_value") or d.dim_value < 0 for d in dims)

    def name_of(self, function: str | None) -> str:
        if function not in (None, MAIN):
            raise Error(
                f"there is no {function!r}; an ONNX model is the function {MAIN}"
            )
        return MAIN

    def accept(self, given: Sequence[Any]) -> list[Any]:
        """The inputs, with an array of its type and shape for each tensor."""
        if len(given) != len(self.inputs):
            names = ", ".join(x.name for x in self.inputs) or "no input"
            raise Error(f"{self.name} takes {names}, but was given {len(given)}")
        try:
            return [*map(checks.accepted, self.inputs, given)]
        except Error as error:
            raise Error(f"{self.name}: {error}") from None

    def example(self, given: Any) -> list[Any] | None:
        """What `optimize` was given as `inputs`, accepted."""
        if isinstance(given, Mapping):
            given = {self.name_of(name): each for name, each in given.items()}.get(MAIN)
        if given is None:
            return None
        return self.accept([given] if isinstance(given, np.ndarray) else given)

    def usual_sizes(self, given: Any) -> Callable[[Symbol], int | None]:
        """The sizes to optimize for: those of the example, or else a batch of one."""
        known = {
            Symbol(i, axis): size
            for i, x in enumerate(self.example(given) or ())
            for axis, size in enumerate(getattr(x, "shape", ()))
        }
        return lambda symbol: known.get(symbol, 1 if symbol.axis == 0 else None)

    def text(self) -> str:
        """In ONNX's syntax, less the large weights."""
        return printer.to_text(self.stored.skeleton)

    def read(self, keeps: Keeps | None = None, exact: bool = False) -> dict[str, Graph]:
        return {MAIN: Reader(self.stored, self.name, exact).graph()}

    def dialect_of(self, function: str) -> Dialect:
        return ONNX

    def write(
        self, graphs: Mapping[str, Graph], dialect: Dialect | None, fuse: Container[str]
    ) -> tuple[OnnxDocument, list[str]]:
        try:
            stored = Writer(self.stored, graphs[MAIN], dialect or ONNX).model()
        except (Unsupported, Declined) as error:
            raise Unwritable(f"cannot write the result: {error}") from None
        if stored is self.stored:
            return self, []
        return OnnxDocument(stored, self.name), [MAIN]

    def lowered(
        self, keeps: Keeps, passes: Callable[[set[str]], list[str]]
    ) -> tuple[OnnxDocument, set[str]]:
        return self, set()

    def written(
        self, generic: bool = False, locations: bool = False, bytecode: bool = False
    ) -> Iterable[bytes | memoryview]:
        """The model as one file, with its weights inside."""
        if generic or locations or bytecode:
            raise Error(f"{self.name}: it is ONNX, and that way of printing is MLIR's")
        pieces = self.stored.whole()
        if sum(map(len, pieces)) > storage.MAX_BYTES:
            raise Error(f"{self.name}: a model of over 2 GB cannot be one file")
        return pieces


def parse(data: bytes, name: str) -> OnnxDocument:
    """External data is looked for beside the file that `name` names."""
    try:
        stored = storage.load(data, Path(name))
        checks.check(stored.skeleton)
    except Error as error:
        raise Error(f"{name}: {error}") from None
    return OnnxDocument(stored, name)
