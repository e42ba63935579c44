"""The public handle on a program."""

from __future__ import annotations

import contextlib
import functools
import re
from typing import TYPE_CHECKING, Any, cast

from eqsat import files, formats
from eqsat.errors import Error
from eqsat.formats import Document
from eqsat.ir.exclusive import exclusive
from eqsat.ir.types import Array
from eqsat.targets.numpy import lowering
from eqsat.targets.onnxruntime.runtime import Repeatable

if TYPE_CHECKING:
    from eqsat.formats.onnx.document import OnnxDocument


class Module:
    """An immutable program. Get one from `load`, `parse` or a result."""

    def __init__(self, document: Document) -> None:
        self._document = document

    @functools.cached_property
    @exclusive()
    def _program(self) -> lowering.Program:
        return lowering.Program(self._document.root)

    @property
    def _onnx(self) -> OnnxDocument | None:
        is_onnx = self._document.format == "onnx"
        return cast("OnnxDocument", self._document) if is_onnx else None

    def _in_format(self, format_: str) -> Module:
        """The module in the format that a target takes; "" for any."""
        if format_ in ("", self._document.format):
            return self
        if not self._onnx:
            raise Error(f"{self._document.name}: MLIR cannot be written as ONNX")
        return Module(self._onnx.mlir)

    def _name_of(self, function: str | None) -> str:
        return (self._onnx or self._program).name_of(function)

    def run(self, *inputs: Any, function: str | None = None) -> list[Array]:
        """Evaluate a function in NumPy. Memref arguments are updated in place.

        `function` may be left out where there is one public function, or a `main`.
        An ONNX model is evaluated by ONNX Runtime, with its optimizations off.
        """
        if model := self._onnx:
            model.name_of(function)
            arrays = model.accept(inputs)
            try:
                with contextlib.closing(Repeatable(model.stored, False)) as run:
                    return run(arrays)
            except Error as error:
                raise type(error)(f"{model.name}: {error}") from None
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
        if self._onnx and not (generic or locations or bytecode):
            self._onnx.stored.save(path)
            return
        with files.replacing(path) as file:
            file.writelines(self._document.written(generic, locations, bytecode))

    def lower(self, path: files.PathLike) -> None:
        """Write NumPy source to `path`, and its weights to `NAME.weights.npz` beside it."""
        self._program.save(path)

    def __str__(self) -> str:
        if self._onnx:
            return self._onnx.text()
        return b"".join(self._document.written()).decode()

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
