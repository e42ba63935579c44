"""The iteration space of a structured op: operands as tensors with an axis per loop."""

from __future__ import annotations

from collections.abc import Sequence

from eqsat.errors import Unsupported
from eqsat.formats.mlir.linalg.form import Form, Loop, instantiate, leaves
from eqsat.formats.mlir.linalg.lift_scalars import apply_map
from eqsat.ir.affine import AffineMap
from eqsat.ir.sizes import Dim, Shape, Size, is_polynomial
from eqsat.ir.value import Value
from eqsat.ops.constants import iota
from eqsat.ops.movement import (
    along,
    assume,
    broadcast,
    gather,
    reshape,
    slice_,
    transpose,
    unbroadcast,
    view,
)

Labels = Sequence[int | None]  #: the loop along each axis; None for an axis of size 1


def extents(form: Form, shapes: Sequence[Shape]) -> list[Dim]:
    """How far each loop runs."""
    found: dict[int, Dim] = {}
    for indexing, shape in zip(form.maps, shapes, strict=False):
        for result, size in zip(indexing.results, shape, strict=True):
            if (loop := result.single) is not None:
                found[loop] = _plainer(found.get(loop, size), size)
    if len(found) != form.loops:
        raise Unsupported("a loop has no extent")
    return [found[i] for i in range(form.loops)]


def _plainer(a: Dim, b: Dim) -> Dim:
    """Of two sizes that are equal at run time, the one that others likely use too."""
    return min(a, b, key=lambda n: (isinstance(n, Size), not is_polynomial(n)))


def arrange(x: Value, labels: Labels, wanted: Labels) -> Value:
    """x with its axes in the order of `wanted`. Axes on one side only have size 1."""
    sizes = dict(zip(labels, x.shape, strict=True))
    shape = [1 if loop is None else sizes.get(loop, 1) for loop in wanted]
    if len(labels) == len(wanted) and None not in labels and set(labels) == set(wanted):
        return transpose(x, [labels.index(loop) for loop in wanted])
    kept = [loop for loop in labels if loop is not None and loop in wanted]
    x = reshape(x, [sizes[loop] for loop in kept])
    return reshape(transpose(x, [kept.index(i) for i in wanted if i in kept]), shape)


class Space:
    """The operands of one structured op, seen along its loops."""

    def __init__(self, form: Form, operands: Sequence[Value]) -> None:
        self.form = form
        self.operands = operands
        self.extents = extents(form, [x.shape for x in operands])

    def labelled(self, position: int, x: Value | None = None) -> tuple[Value, Labels]:
        """An operand, or x in its place, with one loop along each axis."""
        x = x or self.operands[position]
        indexing = self.form.maps[position]
        labels = indexing.projection
        if labels is not None:
            pairs = list(zip(labels, x.shape, strict=True))
            x = slice_(x, [0] * x.rank, [1 if i is None else n for i, n in pairs])
            shape = [1 if i is None else self.extents[i] for i in labels]
            repeated = unbroadcast(x)
            if repeated is not x and repeated.type.size == 1:
                return broadcast(repeated, shape), labels
            return assume(x, shape), labels
        used = sorted({i for result in indexing.results for i in result.loops})
        fewer = [used.index(i) if i in used else None for i in range(indexing.rank)]
        indexing = indexing.after(AffineMap.select(len(used), fewer))
        shape = [self.extents[i] for i in used]
        if all(result.linear is not None for result in indexing.results):
            return view(x, indexing, shape), used
        grid = [along(iota(n), i, len(used)) for i, n in enumerate(shape)]
        return gather([x, *apply_map(indexing, grid, len(used))]), used

    def tensors(self, terms: Sequence[Value], order: Labels) -> list[Value]:
        """Terms of the body, each with an axis for every loop in `order`."""
        bound = {}
        for v in leaves(terms):
            if isinstance(v.key, Loop):
                bound[v] = arrange(iota(self.extents[v.key.loop]), [v.key.loop], order)
            elif v.key.position < len(self.form.maps):
                bound[v] = arrange(*self.labelled(v.key.position), order)
            else:
                captured = self.operands[v.key.position]
                bound[v] = captured if v.rank else reshape(captured, [1] * len(order))
        return instantiate(terms, bound, len(order))

    def whole(self, term: Value, order: Labels) -> Value:
        """One term, at every point of the loops in `order`."""
        [x] = self.tensors([term], order)
        return broadcast(x, [1 if i is None else self.extents[i] for i in order])

    @property
    def misfits(self) -> bool:
        """Whether an output only has the loops' extents where some size is 1."""
        return any(
            isinstance(n, Size) and n != whole and whole % n == 0
            for i in self.form.outputs
            for n, result in zip(
                self.operands[i].shape, self.form.maps[i].results, strict=True
            )
            if result.single is not None
            for whole in [self.extents[result.single]]
        )
