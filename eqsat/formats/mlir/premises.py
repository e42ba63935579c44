"""What an op takes for granted of its dynamic sizes, and MLIR leaves undefined otherwise."""

from __future__ import annotations

from collections.abc import Iterator

from eqsat.ir.graph import Node
from eqsat.ir.sizes import Dim, Shape, bounds
from eqsat.ir.types import I1
from eqsat.ir.value import Value
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops.constants import constant, extent

_ALWAYS = constant(True, I1)


def _at_least(a: Dim, b: Dim) -> Value:
    if bounds(a - b)[0] >= 0:
        return _ALWAYS
    return ew.greater_equal(extent(a), extent(b))


def _equal(a: Dim, b: Dim) -> Value:
    return _ALWAYS if a == b else ew.equal(extent(a), extent(b))


def _unless_empty(truth: Value, count: Dim) -> Value:
    if truth is _ALWAYS or count == 0:
        return _ALWAYS
    return truth if isinstance(count, int) else ew.or_(truth, _equal(count, 0))


def _within(whole: Shape, starts: Shape, sizes: Shape, steps: Shape) -> Iterator[Value]:
    for n, start, size, step in zip(whole, starts, sizes, steps, strict=True):
        for end in (start, start + (size - 1) * step):
            yield _unless_empty(_at_least(end, 0), size)
            yield _unless_empty(_at_least(n - 1, end), size)


def _of_view(v: Value) -> Iterator[Value]:
    for n, place in zip(v.args[0].shape, v.indexing.results, strict=True):
        steps = place.linear.items()
        low = sum(min(step, 0) * (v.shape[i] - 1) for i, step in steps) + place.offset
        high = sum(max(step, 0) * (v.shape[i] - 1) for i, step in steps) + place.offset
        yield _unless_empty(_at_least(low, 0), v.type.size)
        yield _unless_empty(_at_least(n, high + 1), v.type.size)


def _of_term(v: Value, is_cast: bool) -> Iterator[tuple[Value, str]]:
    x = v.args[0] if v.args else v
    for n in v.shape:
        yield _at_least(n, 0), "a size is negative"
    if v.op is mv.assume:
        for have, wanted in zip(x.shape, v.shape, strict=True):
            # To join two dynamic axes, torch-mlir casts one of them to size 1.
            compare = _at_least if is_cast and wanted == 1 else _equal
            yield compare(have, wanted), "the sizes of its operands do not agree"
    elif v.op is mv.reshape:
        yield _equal(x.type.size, v.type.size), "the number of elements changes"
    elif v.op in (mv.slice_, mv.insert):
        sizes = v.shape if v.op is mv.slice_ else v.args[1].shape
        for truth in _within(x.shape, v.starts, sizes, mv.steps_of(v)):
            yield truth, "the slice leaves its tensor"
    elif v.op is mv.view:
        yield from ((truth, "a window leaves its tensor") for truth in _of_view(v))
    elif v.op is mv.gather:
        truth = _unless_empty(_at_least(x.type.size, 1), v.type.size)
        yield truth, "it reads from a tensor of no elements"


def premises(node: Node) -> Iterator[tuple[Value, str]]:
    """Truths of rank 0 that depend on sizes alone, each with what is wrong otherwise."""
    for term in node.terms:
        pairs = _of_term(term, node.label == "tensor.cast")
        yield from (pair for pair in pairs if not pair[0].is_constant)
