"""Keeps a gather within its table, as the evaluator does. IREE would read past it."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from eqsat.formats.mlir.linalg.form import Loop, structured, with_body
from eqsat.formats.mlir.linalg.loops import extents
from eqsat.formats.mlir.shapes import as_size
from eqsat.ir.data import compact
from eqsat.ir.sizes import Dim, bounds
from eqsat.ir.value import Value
from eqsat.ir.walks import postorder
from eqsat.ops import arithmetic as ew
from eqsat.ops.constants import array_of, extent, leaf
from eqsat.ops.movement import gather

#: Sizes that a number is known to be at least, and sizes that it is known to be at most.
Range = tuple[Sequence[Dim], Sequence[Dim]]
_ANY: Range = ((), ())
#: Of each side's bounds, so many are followed.
_MOST_BOUNDS = 4


def clamped(at: Value, size: Dim) -> Value:
    return ew.maximum(ew.minimum(at, extent(size - 1)), 0)


def _of_leaf(v: Value, item: Value) -> Range:
    if isinstance(item.key, Loop):
        return [0], [extents(v.form, [x.shape for x in v.args])[item.key.loop] - 1]
    x = v.args[item.key.position]
    if item.key.position in v.form.outputs:
        return _ANY
    if x.is_constant and x.type.size:
        return [int(compact(array_of(x)).min())], [int(compact(array_of(x)).max())]
    return _ANY if (size := as_size(x)) is None else ([size], [size])


def _combined(term: Value, a: Range, b: Range, factor: Dim | None) -> Range:
    """Arithmetic counts only where it is bounded on both sides, so that it cannot wrap."""
    if term.op is ew.maximum:
        return [*a[0], *b[0]], _outer(a[1], b[1], 1)
    if term.op is ew.minimum:
        return _outer(a[0], b[0], -1), [*a[1], *b[1]]
    if not all((*a, *b)) or term.element.bits < 64:
        return _ANY
    if term.op in (ew.add, ew.sub):
        b = b if term.op is ew.add else ([-1 * n for n in b[1]], [-1 * n for n in b[0]])
        low, high = ([*map(sum, itertools.product(a[i], b[i]))] for i in (0, 1))
        return low, high
    if isinstance(factor, int) and factor > 0 and term.op is ew.mul:
        return [n * factor for n in a[0]], [n * factor for n in a[1]]
    return _ANY


def _outer(a: Sequence[Dim], b: Sequence[Dim], sign: int) -> list[Dim]:
    """The bounds of either that are known to lie as far out as one of the other's."""
    pairs = (*itertools.product(a, b), *itertools.product(b, a))
    return [m for m, n in pairs if bounds((m - n) * sign)[0] >= 0]


def _range(v: Value, root: Value) -> Range:
    """Of an integer in the body of a structured op."""
    known: dict[Value, Range] = {}
    for term in postorder([root]):
        found, parts = _ANY, [known[x] for x in term.args]
        if term.rank or term.element.kind != "int":
            pass
        elif term.op is leaf:
            found = _of_leaf(v, term)
        elif (size := as_size(term)) is not None:
            found = [size], [size]
        elif term.op is ew.cast and term.args[0].element.bits <= term.element.bits:
            found = parts[0]
        elif term.op is ew.clamp:
            found = _outer(parts[1][0], parts[2][0], -1), parts[2][1]
        elif term.op in ew.KINDS and len(parts) == 2:
            found = _combined(term, parts[0], parts[1], as_size(term.args[1]))
        known[term] = found[0][:_MOST_BOUNDS], found[1][:_MOST_BOUNDS]
    return known[root]


def _is_inside(v: Value, at: Value, size: Dim) -> bool:
    lows, highs = _range(v, at)
    return any(bounds(n)[0] >= 0 for n in lows) and any(
        bounds(size - n)[0] > 0 for n in highs
    )


def with_clamped_indices(v: Value) -> Value:
    """An index that is known to be inside stays, or IREE could not load its neighbours."""

    def inside(term: Value) -> Value:
        if term.op is not gather:
            return term
        table, *places = term.args
        axes = zip(places, v.args[table.key.position].shape, strict=True)
        return gather(
            [table, *(i if _is_inside(v, i, n) else clamped(i, n) for i, n in axes)]
        )

    if v.op is not structured or len(v.args) == len(v.form.maps):
        return v
    return with_body(v, inside)
