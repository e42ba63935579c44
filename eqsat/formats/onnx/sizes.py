"""The arithmetic that exporters do on shapes, followed on sizes that may be dynamic."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from eqsat.errors import Declined, require
from eqsat.formats.mlir.shapes import as_size
from eqsat.ir.sizes import Dim, is_static, static
from eqsat.ir.types import I64, Array
from eqsat.ir.value import Trait, Value
from eqsat.ir.walks import postorder
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops.constants import array_of, computed, constant, extent

#: A tensor with more elements holds data, and no shape.
_MOST_SIZES = 64
_MOVES = (mv.reshape, mv.broadcast, mv.transpose, mv.take, mv.reverse, mv.concat)


def holding(sizes: Sequence[Dim]) -> Value:
    """A vector of these sizes, in i64."""
    if is_static([*sizes]):
        return constant(static([*sizes]), I64)
    return mv.concat([mv.reshape(ew.cast(extent(n), I64), [1]) for n in sizes], 0)


def _require_short(x: Value) -> None:
    is_short = x.element.is_integer and int(x.type.size) <= _MOST_SIZES
    require(is_short, "it holds no sizes")


def _scalars(v: Value, known: dict[Value, Array]) -> Array:
    """A term of rank 0 for each element of v, given those of its operands."""
    _require_short(v)
    if v.is_constant:
        each = np.frompyfunc(functools.partial(constant, element=v.element), 1, 1)
        return np.array(each(array_of(v)), object)
    if v.op is extent:
        return np.array(v, object)
    operands = [known[x] if x in known else _scalars(x, known) for x in v.args]
    if Trait.ELEMENTWISE in v.op.traits:
        each = np.frompyfunc(lambda *xs: v.op.build(xs, v.attrs), len(operands), 1)
        return np.array(each(*operands), object)
    moves = v.op in _MOVES or (v.op is mv.slice_ and is_static(v.starts))
    require(moves, "it is computed from data")
    return computed(v, operands)


def sizes_in(x: Value) -> list[Dim]:
    """The elements of a tensor of integers. Declines unless they follow from sizes."""
    if x.is_constant and x.element.is_integer:
        return [int(n) for n in array_of(x).ravel()]
    _require_short(x)
    known: dict[Value, Array] = {}
    for term in postorder([x], constants=False):
        known[term] = _scalars(term, known)
    found = [as_size(scalar) for scalar in known[x].ravel()]
    require(None not in found, "it is computed from data")
    return [n for n in found if n is not None]


def settled(x: Value) -> Value:
    """x without its arithmetic, if it only holds sizes. Fixed ones become a constant."""
    if x.is_constant:
        return x
    try:
        sizes = sizes_in(x)
    except Declined:
        return x
    if is_static(sizes):
        return constant(np.reshape(static(sizes), static(x.shape)), x.element)
    return mv.reshape(holding(sizes), x.shape) if x.element is I64 else x
