"""An ONNX model: reading it to a graph, writing one to a copy, and saving it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Iterable, Mapping
from pathlib import Path
from typing import Any

from onnx import printer

from eqsat import files
from eqsat.errors import Declined, Error, Unsupported
from eqsat.extract.dialect import Dialect
from eqsat.formats import Document, Keeps, Products, Unwritable
from eqsat.formats.onnx import checks, products, storage
from eqsat.formats.onnx.dialect import ONNX
from eqsat.formats.onnx.read import MAIN, Reader
from eqsat.formats.onnx.runtime import OnnxRuntime
from eqsat.formats.onnx.write import Writer
from eqsat.ir.exclusive import exclusive
from eqsat.ir.graph import Graph
from eqsat.ir.sizes import Symbol


class OnnxDocument(Document):
    """An immutable model. Only its main graph is read, as the function `main`."""

    format, is_binary = "onnx", True

    def __init__(self, stored: storage.Stored, name: str) -> None:
        self.stored, self.name = stored, name

    @functools.cached_property
    @exclusive()
    def _mlir(self) -> Document:
        from eqsat.formats.onnx.convert import as_mlir

        return as_mlir(self.stored, self.name)

    def converted(self, format_: str) -> Document:
        return self._mlir if format_ == "mlir" else super().converted(format_)

    @functools.cached_property
    def runtime(self) -> OnnxRuntime:
        return OnnxRuntime(self.stored, self.name)

    @property
    def size(self) -> int:
        return self.stored.size

    @exclusive()
    def products(self) -> Products:
        own = products.Sites(self.stored, self.name)
        changed = exclusive()(own.changed)
        return Products(
            own.graph, own.weights, lambda new: OnnxDocument(changed(new), self.name)
        )

    def usual_sizes(self, inputs: Any) -> Callable[[Symbol], int | None]:
        """Those of the example, or else a batch of one."""
        known = {
            Symbol(i, axis): size
            for i, x in enumerate(self.runtime.example(inputs) or ())
            for axis, size in enumerate(getattr(x, "shape", ()))
        }
        return lambda symbol: known.get(symbol, 1 if symbol.axis == 0 else None)

    def read(
        self, keeps: Keeps | None = None, exact: bool = False, compact: bool = False
    ) -> dict[str, Graph]:
        return {MAIN: Reader(self.stored, self.name, exact, compact=compact).graph()}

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

    def save(self, path: files.PathLike, *flags: bool) -> None:
        if any(flags):
            self.written(*flags)  # which refuses them
        self.stored.save(path)

    def __str__(self) -> str:
        """In ONNX's syntax, less the large weights."""
        return printer.to_text(self.stored.skeleton)


def parse(data: bytes, name: str) -> OnnxDocument:
    """External data is looked for beside the file that `name` names."""
    try:
        stored = storage.load(data, Path(name))
        checks.check(stored.skeleton)
    except Error as error:
        raise Error(f"{name}: {error}") from None
    return OnnxDocument(stored, name)
