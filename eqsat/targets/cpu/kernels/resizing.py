"""Ops that read whole rows at constant positions along one axis, as a resize does."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from eqsat.errors import require
from eqsat.ir.sizes import product
from eqsat.ir.types import F32
from eqsat.ir.value import Value
from eqsat.ops.constants import constant
from eqsat.ops.movement import replaced
from eqsat.ops.resampling import interpolate
from eqsat.targets.cpu.kernels.code import Vector
from eqsat.targets.cpu.kernels.epilogue import Output
from eqsat.targets.cpu.kernels.layouts import placed
from eqsat.targets.cpu.kernels.loops import Number

#: Positions are stored as f32, which holds whole numbers up to this.
_LONGEST = 1 << 24


def picks_rows(v: Value) -> bool:
    [x] = v.args
    size = x.shape[v.axis]
    wide = v.axis < v.rank - 1 and int(v.shape[-1]) >= 4
    return wide and isinstance(size, int) and size <= _LONGEST


def picked(out: Output, x: Value) -> Value:
    """A `take` or an `interpolate`. A workgroup makes one matrix of the last two axes."""
    code, v = out.code, out.group.root
    require(picks_rows(v), "it moves elements within a row")
    source, (*outer, height, width) = placed(x, lambda at: at.runs(code.lanes)), v.shape
    matrix = code.digits(code.workgroup, outer)
    for row in code.range(code.size(height)):
        at = (*matrix, row)

        def entry(table: Sequence[float], i: Number = at[v.axis]) -> Vector:
            return code.load_one(code.operand(constant(np.array(table), F32)), i)

        blends = v.op is interpolate
        tables = [v.low, v.high] if blends else [v.indices]
        rows = [replaced(at, v.axis, code.whole(entry(table))) for table in tables]
        for vector in code.range(int(width), step=code.lanes):
            [column] = code.spread(vector, 1, width, code.lanes)
            found, *others = (source.load(code, [*each, column]) for each in rows)
            if blends:
                near = found * entry([1 - weight for weight in v.weight])
                found = code.fma(others[0], entry(v.weight), near)
            out.store(found, [*at, column])
    return out.finished("resize", product(outer))
