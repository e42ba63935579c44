"""The public handle on a program."""

from __future__ import annotations

import functools
import re
from typing import Any

from eqsat import files, formats
from eqsat.errors import Error
from eqsat.formats import Document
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
        return lowering.Program(self._document.root)

    def run(self, *inputs: Any, function: str | None = None) -> list[Array]:
        """Evaluate a function in NumPy. Memref arguments are updated in place.

        `function` may be left out where there is one public function, or a `main`.
        """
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
        with files.replacing(path) as file:
            file.writelines(self._document.written(generic, locations, bytecode))

    def lower(self, path: files.PathLike) -> None:
        """Write NumPy source to `path`, and its weights to `NAME.weights.npz` beside it."""
        self._program.save(path)

    def __str__(self) -> str:
        return b"".join(self._document.written()).decode()

    def __repr__(self) -> str:
        return f"<eqsat.Module {self._document.name!r}>"


def load(path: files.PathLike) -> Module:
    """Read a file of MLIR text or bytecode."""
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
