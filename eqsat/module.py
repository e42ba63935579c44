"""The public handle on a program."""

from __future__ import annotations

import functools
import re
from typing import Any

from eqsat import files, formats
from eqsat.compare.functions import MlirFunction
from eqsat.compare.graphs import RecordedGraph
from eqsat.compare.runnable import Runnable
from eqsat.compare.runtimes import RuntimeModel, import_fault
from eqsat.errors import Error
from eqsat.formats import Document
from eqsat.formats.graph.document import GraphDocument
from eqsat.ir.exclusive import exclusive
from eqsat.ir.types import Array
from eqsat.targets.numpy import lowering


class Module:
    """An immutable program. Get one from `load`, `parse` or a result."""

    def __init__(self, document: Document) -> None:
        self._document = document

    @functools.cached_property
    @exclusive()
    def _program(self) -> lowering.Program:
        return lowering.Program(self._in_format(formats.USUAL)._document.root)

    def _in_format(self, format_: str) -> Module:
        """The module in the format that a target takes; "" for any."""
        if format_ in ("", self._document.format):
            return self
        converted = Module(self._document.converted(format_))
        if converted._document.is_imported and (
            fault := import_fault(self._runnable(None), converted._program)
        ):
            raise Error(
                f"{self._document.name}: {fault}; `compile` takes any model, and so does"
                " the target onnxruntime"
            )
        return converted

    def _changed(self, document: Document) -> Module:
        """Itself, with all that it has worked out, if the document is its own."""
        return self if document is self._document else Module(document)

    def _as_file(self) -> Module:
        """The module as it is saved, where it is a graph with no file behind it."""
        if isinstance(document := self._document, GraphDocument):
            return Module(document.mlir.detached())
        return self

    def _runnable(self, function: str | None) -> Runnable:
        """A function as validation runs it."""
        document, name = self._document, self._name_of(function)
        if document.function:
            return RecordedGraph(document.read()[name])
        if document.runtime:
            return RuntimeModel(document, name)
        return MlirFunction(self._program, name)

    def _name_of(self, function: str | None) -> str:
        if (only := self._document.function) and function in (None, only):
            return only
        return (self._document.runtime or self._program).name_of(function)

    def run(self, *inputs: Any, function: str | None = None) -> list[Array]:
        """Evaluate a function in NumPy. Memref arguments are updated in place.

        `function` may be left out where there is one public function, or a `main`.
        An ONNX model is evaluated by ONNX Runtime, with its optimizations off.
        """
        if runtime := self._document.runtime:
            runtime.name_of(function)
            arrays = runtime.accept(inputs)
            try:
                with runtime.opened() as run:
                    return run(arrays)
            except Error as error:
                raise type(error)(f"{self._document.name}: {error}") from None
        return self._program.run(function, inputs)

    def save(
        self,
        path: files.PathLike,
        *,
        generic: bool = False,
        locations: bool = False,
        bytecode: bool = False,
    ) -> None:
        """Write the module; `path` is replaced only once the new file is whole."""
        check_name(path, self._document.format)
        self._document.save(path, generic, locations, bytecode)

    def lower(self, path: files.PathLike) -> None:
        """Write NumPy source to `path`, and its weights to `NAME.weights.npz` beside it."""
        self._program.save(path)

    def __str__(self) -> str:
        return str(self._document)

    def __repr__(self) -> str:
        return f"<eqsat.Module {self._document.name!r}>"


def check_name(path: files.PathLike, format_: str) -> None:
    """Refuse to write a program under a name that promises another format."""
    if (named := formats.named_by(str(path))) not in (None, format_):
        hint = "; the target linalg gives that" * (named == "mlir")
        raise Error(
            f"{path}: the program is {format_.upper()}, not {str(named).upper()}{hint}"
        )


def load(path: files.PathLike) -> Module:
    """Read a file of MLIR text or bytecode, or an ONNX model if it ends in .onnx."""
    return Module(formats.parse(files.read(path), str(path)))


def parse(text: str | bytes, name: str = "<string>") -> Module:
    """Read MLIR text; `name` stands for the file in messages and locations."""
    if not isinstance(text, str | bytes):
        raise Error(f"parse takes MLIR text, not {type(text).__name__}; see eqsat.load")
    data = text.encode(errors="replace") if isinstance(text, str) else text
    return Module(formats.parse(data, name))


def parts(text: bytes, name: str) -> list[Module]:
    """The modules between a file's `// -----` lines."""
    found, line = [], 0
    for part in re.split(rb"(?m)^[ \t]*// -----[ \t\r]*$", text):
        found.append(Module(formats.parse(b"\n" * line + part, name)))
        line += part.count(b"\n")
    return found
