"""Comparisons of symbols and of what holds them, each as one formula where it can be."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import Any

import numpy as np

from eqsat.formats.mlir.linalg.form import Loop, Operand
from eqsat.ir.types import Element
from eqsat.ir.value import Op
from eqsat.ops.arithmetic import Kind
from eqsat.ops.winograd import Tile
from eqsat.prover.any_op import Traits
from eqsat.prover.cases import Cases, Varying
from eqsat.prover.indices import every, negation, some
from eqsat.prover.instrument import COMPARISONS
from eqsat.prover.origins import Origin
from eqsat.prover.symbols import Symbolic, Truth, Unknown
from eqsat.prover.tables import Table
from eqsat.prover.tensors import Tensor

_PLAIN = (
    *(int, float, complex, str, bytes, type(None), type, range, slice, enum.Enum),
    *(np.ndarray, np.generic, np.dtype, Element, Op, Kind, Tile, Operand, Loop),
)


class Bag(Symbolic):
    """A set of symbols, which can only be compared."""

    __bool__ = Symbolic._refuse

    def __init__(self, items: Sequence[Any]) -> None:
        self.items = items


def is_plain(item: Any) -> bool:
    """Whether it is known to hold no symbol."""
    if isinstance(item, dict):
        return is_plain([*item.items()])
    if isinstance(item, tuple | list | set | frozenset):
        return all(map(is_plain, item))
    return isinstance(item, _PLAIN)


def are_open(items: Sequence[Any]) -> bool:
    """Whether these are plain, once the open choices have been made."""
    return all(isinstance(x, Varying) or is_plain(x) for x in items)


def _equality(a: Any, b: Any) -> Any:
    if isinstance(a, Bag) or isinstance(b, Bag):
        if not all(isinstance(s, Bag | set | frozenset) for s in (a, b)):
            return False
        a, b = (s.items if isinstance(s, Bag) else [*s] for s in (a, b))
        return every(*(_among(n, s) for t, s in ((a, b), (b, a)) for n in t))
    if any(isinstance(a, kind) and isinstance(b, kind) for kind in (tuple, list)):
        return len(a) == len(b) and every(*map(_equality, a, b))
    same = a == b
    return same.formula if isinstance(same, Truth) else bool(same)


def _among(item: Any, items: Any) -> Any:
    return some(*(_equality(item, other) for other in items))


def compare(cases: Cases, kind: str, a: Any, b: Any) -> Any:
    path, is_negated = cases.path, "Not" in kind
    a, b = (bool(x) if isinstance(x, Truth) else x for x in (a, b))
    if isinstance(b, Traits) and "In" in kind:
        return b.has(a) != is_negated
    if are_open([a, b]):
        return cases.map(COMPARISONS[kind], a, b)
    if isinstance(a, Table) and isinstance(b, Table) and kind == "Eq" and a.is_list:
        return a.is_same(b)
    if isinstance(a, Unknown) or isinstance(b, Unknown):
        is_array = isinstance(a, Table) and b is None and kind.startswith("Is")
        return is_negated if is_array else Unknown(path)
    if kind in ("Is", "IsNot"):
        if isinstance(a, Origin | Tensor) or isinstance(b, Origin):
            return a != b if is_negated else a == b
        # Equal numbers may be one object.
        symbolic = any(isinstance(x, Symbolic) for x in (a, b))
        if symbolic and a is not None and b is not None:
            return Unknown(path)
    elif kind in ("In", "NotIn", "Eq", "NotEq"):
        if isinstance(b, range):
            return Unknown(path)
        items = b.items if isinstance(b, Bag) else b
        found = _among(a, items) if "In" in kind else _equality(a, b)
        return Truth(path, negation(found) if is_negated else found)
    return COMPARISONS[kind](a, b)
