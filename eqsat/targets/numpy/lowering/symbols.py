"""A module's functions, globals and constants, and their names in Python."""

from __future__ import annotations

import builtins
import keyword
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from eqsat.errors import Unsupported
from eqsat.formats.mlir.program import Operation
from eqsat.ir.data import compact
from eqsat.ir.types import Array
from eqsat.targets.numpy.lowering import library

#: The names that the lowering gives to values, sizes, weights and the like.
_GENERATED = re.compile(r"(arg|[a-z]|block|kernel)\d+(_\d+)?|tick|state|weights")


def identifier(symbol: str) -> str:
    """The Python name nearest to a symbol."""
    name = re.sub(r"\W", "_", symbol, flags=re.ASCII)[:200]
    if not name or name[0].isdigit() or name.startswith("__"):
        name = f"function_{name}"
    return f"{name}_" if keyword.iskeyword(name) else name


class SymbolTable:
    """What the functions of one module share."""

    def __init__(self, root: Operation) -> None:
        #: Each function with a body. Nested ones that share a name go by `outer::name`.
        self.functions: dict[str, Operation] = {}
        self.weights: dict[str, Array] = {}
        self.kernels: dict[Callable[..., Any], str] = {}  #: of ops that users declare
        self.globals: dict[str, str] = {}  #: the source of each one's first contents
        self._tables: dict[Operation, dict[str, Operation]] = {}
        paths = [(root, "")]
        for module, path in paths:
            table: dict[str, Operation] = {}
            for op in (op for block in module.blocks for op in block.operations):
                symbol = op.attributes.get("sym_name", "")
                table[symbol], self._tables[op] = op, table
                if op.name == "builtin.module":
                    paths.append((op, f"{path}{symbol or op.id}::"))
                elif op.name == "func.func" and op.blocks:
                    self.functions[(symbol in self.functions) * path + symbol] = op
        #: What each function is called in a saved file, and in code that kernels share.
        self.exported: dict[Operation, str] = {}
        self.names: dict[Operation, str] = {}
        taken: set[str] = set()
        for symbol in sorted(self.functions, key=lambda s: identifier(s) != s):
            self.exported[self.functions[symbol]] = _unused(identifier(symbol), taken)
        for op, name in self.exported.items():
            self.names[op] = _unused(name, taken) if _is_reserved(name) else name

    def find(self, user: Operation, symbol: str) -> Operation:
        """The op that `symbol` names in the module that holds the function `user`."""
        if symbol not in self._tables[user]:
            raise Unsupported(f"@{symbol} is not in this module")
        return self._tables[user][symbol]

    def weight(self, array: Array) -> str:
        """Source for a constant. Only one of each repeated element is stored."""
        small, name = compact(array), f"w{len(self.weights)}"
        self.weights[name] = np.asarray(small, order="C").view()
        self.weights[name].flags.writeable = False
        if small.shape == array.shape:
            return name
        return f"np.broadcast_to({name}, {array.shape})"

    def kernel(self, function: Callable[..., Any]) -> str:
        return self.kernels.setdefault(function, f"kernel{len(self.kernels)}")


def _is_reserved(name: str) -> bool:
    known = name in library.names() or hasattr(builtins, name)
    return known or _GENERATED.fullmatch(name) is not None


def _unused(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    taken.add(name)
    return name
