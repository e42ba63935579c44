"""What egglog's integers stand for. It sees no attribute, type or weight itself."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

from eqsat.ir.types import Type
from eqsat.ir.value import Op, Value, attrs_key
from eqsat.ops.constants import leaf
from eqsat.ops.movement import canonical

#: A table of e-nodes: a family of ops, and a number of operands.
Table = tuple[str, int]
ATOMS: Table = ("", 0)
RESULT = -1


class Head(NamedTuple):
    """An e-node less its operands."""

    op: Op[...]
    attrs: tuple[Any, ...]
    type: Type
    atom: Value | None  #: the whole term, of a constant or of an op without operands


@dataclass(frozen=True)
class Slot:
    """Keys the leaf that stands for any e-class of some type."""

    slot: int


def is_atom(term: Value) -> bool:
    return term.is_constant or not term.args


def table_of(term: Value) -> Table:
    return ATOMS if is_atom(term) else (term.op.family, len(term.args))


class Symbols:
    """Numbers heads, ops and types.

    What is known of an e-class is its `info`: the head of its atom if it has one, and
    else its type, numbered below zero so that a union can keep the larger.
    """

    def __init__(self) -> None:
        self.heads: list[Head] = []
        self._heads: dict[Hashable, int] = {}
        self.ops: dict[Op[...], int] = {}
        self._types: list[Type] = []
        self._type_ids: dict[Type, int] = {}
        self._operands: dict[tuple[int, int], Value] = {}
        #: By op or table, and operand position or `RESULT`: the types seen there.
        self.types_at: dict[tuple[Op[...] | Table, int], set[Type]] = defaultdict(set)

    def op(self, op: Op[...]) -> int:
        return self.ops.setdefault(op, len(self.ops))

    def columns(self, term: Value) -> tuple[int, int, int]:
        """The op, the head and the info of a term."""
        if is_atom(term):
            if term not in self._heads:
                atom = canonical(term)
                head = Head(atom.op, atom.attrs, atom.type, atom)
                self._heads[term] = self._head(atom, head)
            return -1, self._heads[term], self._heads[term]
        for position, value in enumerate((term, *term.args), RESULT):
            for kind in (term.op, table_of(term)):
                self.types_at[kind, position].add(value.type)
        key = term.op, attrs_key(term.attrs), term.type
        number = self._head(key, Head(term.op, term.attrs, term.type, None))
        if term.type not in self._type_ids:
            self._types.append(term.type)
            self._type_ids[term.type] = -len(self._types)
        return self.op(term.op), number, self._type_ids[term.type]

    def _head(self, key: Hashable, head: Head) -> int:
        number = self._heads.setdefault(key, len(self.heads))
        if number == len(self.heads):
            self.heads.append(head)
        return number

    def operand(self, slot: int, info: int) -> Value:
        """The atom of an e-class, or else a stand-in of its type."""
        if info >= 0:
            atom = self.heads[info].atom
            assert atom
            return atom
        if (slot, info) not in self._operands:
            self._operands[slot, info] = leaf(Slot(slot), self._types[-info - 1])
        return self._operands[slot, info]
