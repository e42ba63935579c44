"""Gathers to check rules on. Their indices take arithmetic, which builds on the op's file."""

from __future__ import annotations

from eqsat.errors import require
from eqsat.ir.sizes import static
from eqsat.ir.types import I32, INDEX
from eqsat.ir.value import Value
from eqsat.ops import arithmetic as ew
from eqsat.ops.constants import constant
from eqsat.ops.movement import along, gather
from eqsat.ops.sampling import Arguments, Source


@gather.sample
def _(s: Source, x: Value | None, *indices: Value | None) -> Arguments:
    x = x or s.operand(s.shape(len(indices)), s.element)
    require(x.rank == len(indices), "it needs an index for each axis")
    lines = [
        along(constant(s.positions(n, s.pick([n, 2 * n, 3])), INDEX), i, x.rank)
        for i, n in enumerate(static(x.shape))
    ]
    if x.is_constant and x.rank:  # a table, in which an input is looked up
        ids = s.input(static(lines[0].shape), I32)
        lines[0] = ew.cast(ew.clamp(ids, 0, int(x.shape[0]) - 1), INDEX)
    return x, *(given or line for given, line in zip(indices, lines, strict=True))
