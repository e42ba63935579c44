"""The attributes that are part of an op's meaning, and the ops that stay whole.

A reader declares the attributes that it understands. Any other that MLIR defines for
the op makes it unknown, so an attribute that a later MLIR adds cannot go unnoticed.
"""

from __future__ import annotations

from collections.abc import Container

from eqsat.errors import Unsupported
from eqsat.formats.mlir.parser import is_inherent
from eqsat.formats.mlir.program import Operation
from eqsat.ops import arithmetic as ew

#: Each of these lets a compiler assume something of an op, or asks something of it.
#: The plain op gives a value that the flag allows, but terms have no place for flags.
_FLAGS = frozenset(
    {"fastmath", "overflowFlags", "isExact", "nonNeg"}
    | {"nofold", "local_bound", "library_call"}
)
_OFF = ("none", False)
#: Their regions run for only some elements.
_CONDITIONAL = ("scf.if", "tensor.pad")
_TRAPS = {kind.scalar["int"] for kind in ew.KINDS.values() if kind.traps}


def require_known(op: Operation, known: Container[str]) -> None:
    """Refuse an op that means more than a reader who knows these attributes sees."""
    for key in op.attributes:
        if key not in known and key not in _FLAGS and is_inherent(op.name, key):
            raise Unsupported(f"its attribute {key} is not known")
    # TOSA defines its ops on signed numbers, though MLIR lets other types through.
    unsigned = any(v.type.unsigned for v in (*op.operands, *op.results))
    if unsigned and op.dialect == "tosa" and "unsigned" not in known:
        raise Unsupported("it is not defined on unsigned types")


def may_trap(op: Operation) -> bool:
    """Whether some operands stop the program: a divisor of 0, an index too large."""
    indexed = op.operands[1:] and op.operands[0].type.kind != "scalar"
    return op.name in _TRAPS or bool(indexed)


def stays_whole(op: Operation) -> bool:
    """Whether an op, or one inside it, says more than the terms for its value do."""
    for each in op.walk():
        flags = (*_FLAGS.intersection(each.attributes), "roundingmode")
        if any(each.attributes.get(key, False) not in _OFF for key in flags):
            return True
        if each.name in _CONDITIONAL and any(map(may_trap, [*each.walk()][1:])):
            return True
    return False
