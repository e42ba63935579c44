"""The integer arithmetic that computes shapes, followed on sizes that may be dynamic.

Exporters spell out Python's rules, such as those for a size of -1 or a slice past the
end. Since no extent is negative, most of their comparisons have one answer.
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from eqsat.errors import Unsupported
from eqsat.formats.mlir.program import Ssa
from eqsat.ir.sizes import Dim, Size, Symbol, bounds, larger, smaller, symbols
from eqsat.ir.types import INDEX
from eqsat.ir.value import Op, Value
from eqsat.ir.walks import postorder
from eqsat.ops import arithmetic as ew
from eqsat.ops.constants import array_of, extent, leaf
from eqsat.ops.movement import broadcast, concat, reshape


def _at_least(a: Dim, b: Dim) -> int | None:
    low, high = bounds(a - b)
    return 1 if low >= 0 else 0 if high < 0 else None


def _equal(a: Dim, b: Dim) -> int | None:
    low, high = bounds(a - b)
    return 1 if low == high == 0 else None if low <= 0 <= high else 0


def _truncated(a: Dim, b: Dim) -> Dim | None:
    """Rounding towards zero is rounding down, for an exact or a positive quotient."""
    if b != 0 and (a % b == 0 or (_at_least(a, 0) and _at_least(b, 0))):
        return a // b
    return None


_ON_SIZES: dict[Op[...], Callable[..., Dim | None]] = {
    ew.add: operator.add,
    ew.sub: operator.sub,
    ew.mul: operator.mul,
    ew.floor_div: lambda a, b: None if b == 0 else a // b,
    ew.div: _truncated,
    ew.maximum: larger,
    ew.minimum: smaller,
    ew.cast: lambda a: a,
    ew.equal: _equal,
    ew.not_equal: lambda a, b: {0: 1, 1: 0, None: None}[_equal(a, b)],
    ew.greater_equal: _at_least,
    ew.greater: lambda a, b: _at_least(a, b + 1),
}
_ON_TRUTHS: dict[Op[...], Callable[..., Dim | None]] = {
    ew.and_: operator.and_,
    ew.or_: operator.or_,
    ew.xor: operator.xor,
    ew.cast_unsigned: lambda a: a,
}
#: How many ops deep a condition is followed into the two sides of its choice.
_DEPTH = 5
#: A truth is 0 or 1, and None stands for what only the data can tell.
_known: weakref.WeakKeyDictionary[Value, Dim | None] = weakref.WeakKeyDictionary()


def _given(
    value: Value, condition: Value, truth: int, depth: int = _DEPTH
) -> Dim | None:
    """What a value is where a condition has this truth."""
    if value is condition:
        return truth
    if not depth or value not in _known or _known[value] is not None:
        return _known.get(value)
    return _step(value, [_given(a, condition, truth, depth - 1) for a in value.args])


def _either_way(choice: Value) -> Dim | None:
    """A choice's size if both sides agree, as a size that is stated and one inferred do."""
    condition, then, otherwise = choice.args
    found = _given(then, condition, 1)
    return found if found == _given(otherwise, condition, 0) else None


def _step(value: Value, operands: Sequence[Dim | None]) -> Dim | None:
    if value.is_constant:
        return int(array_of(value).item())
    if value.op is extent:
        return value.size  # type: ignore[no-any-return]
    if value.op is leaf:
        scalar = isinstance(value.key, Ssa) and value.key.type.kind == "scalar"
        named = scalar and value.element.name == "index"
        return Size.of(Symbol(value.key.id, None)) if named else None
    if value.op is ew.select:
        condition, then, otherwise = operands
        if condition is None:
            return then if then == otherwise else None
        return then if condition else otherwise
    if None in operands or not operands:
        return None
    if value.op in (reshape, broadcast):
        return operands[0]
    if value.args[0].element.kind == "bool":
        function = _ON_TRUTHS.get(value.op)
    else:  # a narrower integer may wrap
        truth = value.element.kind == "bool" and value.op is not ew.cast
        wide = value.args[0].element.bits == 64 and (truth or value.element.bits == 64)
        function = _ON_SIZES.get(value.op) if wide else None
    return function(*operands) if function else None


class _Settled:
    def __contains__(self, value: Any) -> bool:
        return value in _known or value.type.size != 1 or not value.element.is_integer


def as_size(value: Value) -> Dim | None:
    """An integer of one element as a size, if it is built from sizes."""
    for term in postorder([value], _Settled()):
        _known[term] = _step(term, [_known.get(a) for a in term.args])
        if _known[term] is None and term.op is ew.select:
            _known[term] = _either_way(term)
    return _known.get(value)


def is_of_extents(value: Value) -> bool:
    """Whether an index is computed from the dynamic sizes of tensors, and constants."""
    size = as_size(value) if value.element is INDEX else None
    return isinstance(size, Size) and all(s.axis is not None for s in symbols(size))


def holds(condition: Value) -> bool:
    """Whether a condition is true in every element, whatever the sizes are."""
    while condition.op is broadcast:
        condition = condition.args[0]
    if condition.is_constant:
        return bool(array_of(condition).all())
    return as_size(condition) == 1


def as_sizes(vector: Value) -> list[Dim]:
    """The sizes that a shape tensor holds."""
    if vector.is_constant:
        return array_of(vector).ravel().tolist()
    if vector.op is concat:
        return [size for part in vector.args for size in as_sizes(part)]
    size = as_size(vector)
    if size is None:
        raise Unsupported("its shape is computed at run time")
    return [size]
