"""Linalg in the forms that IREE compiles well for a CPU."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from eqsat.dialects.linalg import generics, named
from eqsat.dialects.linalg.form import GENERIC, structured
from eqsat.dialects.linalg.generics import Generic, Lower
from eqsat.dialects.linalg.write import dialect
from eqsat.errors import Unsupported, require
from eqsat.ir.affine import AffineMap
from eqsat.ir.sizes import Dim
from eqsat.ir.types import F32, Array
from eqsat.ir.value import Op, Value
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops import products as pr
from eqsat.ops import winograd
from eqsat.ops.constants import constant

_LOWERINGS: dict[Op[...], Lower] = {}


def _lowers(*ops: Op[...]) -> Callable[[Lower], Lower]:
    def register(function: Lower) -> Lower:
        _LOWERINGS.update(dict.fromkeys(ops, function))
        return function

    return register


def _lower(v: Value) -> Value:
    return _LOWERINGS.get(v.op, generics.lower)(v)


@_lowers(structured)
def _unnamed(v: Value) -> Value:
    """IREE's MLIR has no named elementwise op."""
    if v.origin is True and v.form.name != GENERIC:
        return structured(v.args, v.form.generic, v.type)
    return v


@_lowers(pr.conv)
def _conv(v: Value) -> Value:
    """Only HWCF filters are vectorized; FHWC is some forty times slower."""
    return generics.convolution(v, mv.transpose(v.args[1], (1, 2, 3, 0)), (4, 5, 6, 3))


def _mix(matrix: Array, parts: Sequence[Value], axis: int) -> Value:
    """`sum(matrix[:, i] * parts[i])`, with the matrix's rows along a new axis.

    IREE runs this all-parallel form about three times faster than a reduction.
    """
    shape: list[Dim] = [*parts[0].shape]
    shape.insert(axis, len(matrix))
    g, element = Generic(len(shape)), parts[0].element
    wide = F32 if element.bits < 32 else element
    others = AffineMap.select(len(shape), [i for i in range(len(shape)) if i != axis])
    terms = [
        ew.mul(ew.cast(g.read(part, others), wide), g.along(constant(column, wide), [axis]))
        for part, column in zip(parts, matrix.T, strict=True)
    ]
    return g.fill(ew.cast(functools.reduce(ew.add, terms), element), shape)


def _planes(x: Value, axis: int) -> list[Value]:
    shape = [n for i, n in enumerate(x.shape) if i != axis]
    return [mv.reshape(mv.slice_axis(x, axis, i, 1), shape) for i in range(int(x.shape[axis]))]


@_lowers(winograd.winograd_filter)
def _winograd_filter(v: Value) -> Value:
    raise Unsupported("IREE crashes on Linalg's Winograd ops")


@_lowers(winograd.winograd_input)
def _winograd_input(v: Value) -> Value:
    [x], (a, b), (rows, columns) = v.args, v.tiles, v.shape[2:4]
    x = mv.transpose(x, (1, 2, 0, 3))
    x = _mix(a.bt, [mv.slice_axis(x, 0, i, rows, a.m) for i in range(a.alpha)], 0)
    return _mix(b.bt, [mv.slice_axis(x, 2, i, columns, b.m) for i in range(b.alpha)], 1)


@_lowers(winograd.winograd_output)
def _winograd_output(v: Value) -> Value:
    (y, bias), (a, b) = v.args, v.tiles
    y = _mix(a.at, _planes(_mix(b.at, _planes(y, 1), 3), 0), 1)
    image = mv.transpose(y, (4, 0, 1, 2, 3, 5))
    return pr.plus_bias(mv.reshape(image, v.shape), bias)


IREE = dialect("Linalg for IREE", _lower, named.as_structural)
