"""Resizing: lowered from TOSA, recognised in gathers, and moved past convolutions."""

from __future__ import annotations

from eqsat.egraph.rule import rule, variables
from eqsat.ir.types import Element
from eqsat.ir.value import Value, expand
from eqsat.ops.resampling import Sampling, resize

x, rows, columns, to = variables("x rows columns to")


@rule(resize(x, rows, columns, False, to), name="resize-to-linalg", linalg=True)
def lower_nearest(x: Value, rows: Sampling, columns: Sampling, to: Element) -> Value | None:
    """A resize is one pass along each axis. An axis of size 1 is only repeated."""
    return expand(resize(x, rows, columns, False, to))


@rule(resize(x, rows, columns, True, to), name="resize-to-linalg", error=2, linalg=True)
def lower_bilinear(x: Value, rows: Sampling, columns: Sampling, to: Element) -> Value | None:
    return expand(resize(x, rows, columns, True, to))
