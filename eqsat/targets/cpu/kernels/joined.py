"""Keys or values that are a cache and what follows it, read where both parts lie."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

from eqsat.errors import Declined, require
from eqsat.ir.sizes import Dim
from eqsat.ir.value import Value
from eqsat.ops import movement as mv
from eqsat.targets.cpu.kernels.code import Buffer, Code
from eqsat.targets.cpu.kernels.layouts import (
    VIEWS,
    Digit,
    Layout,
    Placed,
    placed,
    stride_of,
)
from eqsat.targets.cpu.kernels.loops import Number


class Joined(NamedTuple):
    """Matrices whose first rows lie in one place, and the others in another."""

    before: Placed
    after: Placed
    split: Dim  #: the first row that lies in the second

    def row(self, code: Code, position: Sequence[Number]) -> Buffer:
        """A cursor at this element."""
        first, second = (
            (code.operand(base), layout.address(code, position))
            for base, layout in (self.before, self.after)
        )
        return code.cursor_at_either(position[-2], code.size(self.split), first, second)


def views_under(x: Value) -> list[Value]:
    """x and its operands in turn, down to the first that is no view."""
    found = [x]
    while found[-1].op in (*VIEWS, mv.take) and not found[-1].is_constant:
        found.append(found[-1].args[0])
    return found


def _cut(v: Value) -> tuple[int, Dim]:
    """The axis along which v passes from its first operand to its second, and where."""
    require(v.op in (mv.concat, mv.insert) and len(v.args) == 2, "it joins nothing")
    if v.op is mv.concat:
        return v.axis, v.args[0].shape[v.axis]
    ends = [a + n for a, n in zip(v.starts, v.args[1].shape, strict=True)]
    axes = [i for i, start in enumerate(v.starts) if start != 0]
    require(len(axes) == 1 and not v.steps and (*ends,) == v.shape, "it is no ending")
    return axes[0], v.starts[axes[0]]


def _extended(x: Value, axis: int, start: Dim, size: Dim) -> Placed:
    """x as if it went on to both sides, and began at `start` of so many."""
    base, layout = placed(x, lambda at: len(at.axes[axis]) < 2)
    stride = stride_of(layout.axes[axis])
    axes = mv.replaced(layout.axes, axis, (Digit(size, stride),))
    return Placed(base, Layout(axes, layout.offset - start * stride))


def _joined(x: Value, lanes: int, is_turned: bool) -> Joined:
    *views, v = views_under(x)
    axis, split = _cut(v)
    size, turn = v.shape[axis], (*range(x.rank - 2), x.rank - 1, x.rank - 2)

    def seen(layout: Layout) -> Layout:
        for view in reversed(views):
            layout = layout.through(view)
        return layout.transposed(turn) if is_turned else layout

    # In this layout, an element's address is its place along the axis.
    places = (
        (Digit(n, int(i == axis)),) if n != 1 else () for i, n in enumerate(v.shape)
    )
    axes, offset = seen(Layout((*places,)))
    others = (digit for each in (*axes[:-2], axes[-1]) for digit in each)
    is_by_rows = axes[-2] == (Digit(size, 1),) and all(d.stride == 0 for d in others)
    require(is_by_rows and offset == 0, "its rows do not follow the axis")
    parts = (
        _extended(part, axis, at, size)
        for part, at in zip(v.args, (0, split), strict=True)
    )
    before, after = (Placed(base, seen(layout)) for base, layout in parts)
    width = x.shape[-1 - is_turned]
    is_whole = isinstance(width, int) and not width % lanes and lanes.bit_count() == 1
    lie_flat = all(p.layout.axes[-1] == (Digit(width, 1),) for p in (before, after))
    require(is_whole and lie_flat, "a row is not whole vectors")
    return Joined(before, after, split)


def joined(x: Value, lanes: int, is_turned: bool = False) -> Joined | None:
    """x, or its transpose, if it is two parts whose rows are whole vectors."""
    with contextlib.suppress(Declined):
        return _joined(x, lanes, is_turned)
    return None
