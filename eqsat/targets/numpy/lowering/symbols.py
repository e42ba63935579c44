"""A module's functions, globals and constants, and their names in Python."""

from __future__ import annotations

import builtins
import keyword
import re
from collections.abc import Callable
from typing import Any

from eqsat.errors import Unsupported
from eqsat.formats.mlir.program import Operation
from eqsat.ir.data import compact
from eqsat.ir.types import Array
from eqsat.ir.value import Value
from eqsat.targets.numpy.lowering import library

#: The names that the lowering gives to values, sizes, weights and the like.
_GENERATED = re.compile(
    r"(arg|[a-z]|block|kernel)\d+(_\d+)?|tick|state|weights|evaluate|terms"
)


def identifier(symbol: str) -> str:
    """The Python name nearest to a symbol."""
    name = re.sub(r"\W", "_", symbol, flags=re.ASCII)[:200]
    if not name or name[0].isdigit() or name.startswith("__"):
        name = f"function_{name}"
    return f"{name}_" if keyword.iskeyword(name) else name


class SymbolTable:
    """What the functions of one module share."""

    def __init__(self, root: Operation) -> None:
        self.functions = root.functions()
        self.weights: dict[str, Array] = {}
        self.kernels: dict[Callable[..., Any], str] = {}  #: of ops that users declare
        self.globals: dict[str, str] = {}  #: the source of each one's first contents
        self.terms: list[Value] = []  #: those that plain code hands to its evaluator
        self._tables: dict[Operation, dict[str, Operation]] = {}
        modules = [root]
        for module in modules:
            ops = [op for block in module.blocks for op in block.operations]
            table = {op.attributes.get("sym_name", ""): op for op in ops}
            self._tables |= dict.fromkeys(ops, table)
            modules += (op for op in ops if op.name == "builtin.module")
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
        self.weights[name] = small.view()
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
