"""Scatters as IREE's own op, which goes through the rows once. Linalg has none."""

from __future__ import annotations

from eqsat.formats.mlir.edits import Register
from eqsat.formats.mlir.emitter import Emitter
from eqsat.formats.mlir.linalg.write_tensors import writes
from eqsat.ir.types import I64, Type
from eqsat.ir.value import Op, Value, op
from eqsat.ops import arithmetic as ew
from eqsat.ops.scatters import scatter_rows


@op
def scatter_in_turn(x: Value, at: Value, rows: Value, combine: Op[...] | None) -> Type:
    """`scatter_rows`, for indices in i64."""
    return x.type


def lowered(v: Value) -> Value:
    x, at, rows = v.args
    return scatter_in_turn(x, ew.cast(at, I64), rows, v.combine)


scatter_in_turn.numpy(scatter_rows.expression)  # type: ignore[arg-type]


@writes(scatter_in_turn)
def _write(e: Emitter, v: Value) -> Register:
    (x, at, rows), element, result, work = map(e.tensor, v.args), v.element, "%new", ""
    if v.combine:
        name = ew.KINDS[v.combine].scalar["float" if element.is_float else "int"]
        result, work = "%both", f"%both = {name} %old, %new : {element}"
    return e.emit(
        f'"iree_linalg_ext.scatter"({rows}, {at}, {x})'
        " <{dimension_map = array<i64: 0>, unique_indices = false}>"
        f" ({{ ^bb0(%new: {element}, %old: {element}): {work}\n"
        f'"iree_linalg_ext.yield"({result}) : ({element}) -> () }})'
        f" : ({rows.type}, {at.type}, {x.type}) -> {x.type}",
        x.type,
    )
