"""The meaning of TOSA's constants, shapes and data movement."""

from __future__ import annotations

from eqsat.errors import Unsupported
from eqsat.formats.mlir.program import Operation
from eqsat.formats.mlir.scope import Scope, lifts, result_element
from eqsat.formats.mlir.shapes import as_sizes
from eqsat.ir.data import Data
from eqsat.ir.sizes import product
from eqsat.ir.types import INDEX
from eqsat.ir.value import Value
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops.constants import extent, iota
from eqsat.ops.resampling import Sampling, resize


@lifts("tosa.const", "tosa.const_shape", knows="values unsigned")
def _const(_: Scope, op: Operation) -> Value:
    data = op.attributes["values"]
    if not isinstance(data, Data):
        raise Unsupported("its elements are not in the file")
    if op.results[0].type.shape == (0,):  # the shape of a scalar
        return mv.full([0], 0, data.element)
    return mv.from_data(data)


@lifts("tosa.identity", knows="unsigned")
def _identity(_: Scope, op: Operation, x: Value) -> Value:
    return x


@lifts("tosa.dim", knows="axis unsigned")
def _dim(_: Scope, op: Operation, x: Value) -> Value:
    return mv.reshape(extent(x.shape[op.attributes["axis"]]), [1])


@lifts("tosa.concat", "tosa.concat_shape", knows="axis unsigned")
def _concat(_: Scope, op: Operation, *xs: Value) -> Value:
    return mv.joined(xs, op.attributes.get("axis", 0))


_SHAPE_ARITHMETIC = {
    "tosa.add_shape": ew.add,
    "tosa.sub_shape": ew.sub,
    "tosa.mul_shape": ew.mul,
    "tosa.div_floor_shape": ew.floor_div,
    "tosa.div_ceil_shape": ew.ceil_div,
    "tosa.mod_shape": ew.rem,
    "tosa.max_shape": ew.maximum,
    "tosa.min_shape": ew.minimum,
}


@lifts(*_SHAPE_ARITHMETIC)
def _shape_arithmetic(_: Scope, op: Operation, x: Value, y: Value) -> Value:
    return _SHAPE_ARITHMETIC[op.name](x, y)


@lifts("tosa.reshape", knows="unsigned")
def _reshape(_: Scope, op: Operation, x: Value, shape: Value) -> Value:
    sizes, declared = as_sizes(shape), op.results[0].type.shape
    if declared is not None:
        sizes = [m if n is None else n for n, m in zip(declared, sizes, strict=False)]
    known = product([n for n in sizes if n != -1])
    return mv.reshape(x, [x.type.size // known if n == -1 else n for n in sizes])


@lifts("tosa.transpose", knows="perms unsigned")
def _transpose(_: Scope, op: Operation, x: Value) -> Value:
    return mv.transpose(x, op.attributes["perms"])


@lifts("tosa.reverse", knows="axis unsigned")
def _reverse(_: Scope, op: Operation, x: Value) -> Value:
    return mv.reverse(x, op.attributes["axis"]) if x.rank else x


@lifts("tosa.slice", knows="unsigned")
def _slice(_: Scope, op: Operation, x: Value, start: Value, size: Value) -> Value:
    starts = as_sizes(start)
    axes = zip(x.shape, starts, as_sizes(size), strict=True)
    return mv.slice_(x, starts, [n - at if m == -1 else m for n, at, m in axes])


@lifts("tosa.pad", knows="unsigned")
def _pad(_: Scope, op: Operation, x: Value, padding: Value, value: Value) -> Value:
    sides = as_sizes(padding)
    return mv.pad(x, mv.reshape(value, ()), sides[::2], sides[1::2])


@lifts("tosa.tile", knows="unsigned")
def _tile(_: Scope, op: Operation, x: Value, multiples: Value) -> Value:
    axes = list(zip(as_sizes(multiples), x.shape, strict=True))
    if any(times == -1 for times, _ in axes):
        raise Unsupported("a multiple is unknown")
    shape = [times * n for times, n in axes]
    if all(1 in axis for axis in axes):
        return mv.broadcast(x, shape)
    x = mv.reshape(x, [m for _, n in axes for m in (1, n)])
    return mv.reshape(mv.broadcast(x, [m for axis in axes for m in axis]), shape)


@lifts("tosa.gather", knows="unsigned")
def _gather(_: Scope, op: Operation, x: Value, indices: Value) -> Value:
    n, c = x.shape[::2]
    rows = mv.reshape(ew.cast(indices, INDEX), (n, indices.shape[1], 1))
    return mv.gather([x, mv.along(iota(n), 0, 3), rows, mv.along(iota(c), 2, 3)])


@lifts("tosa.scatter", knows="unsigned")
def _scatter(_: Scope, op: Operation, *operands: Value) -> Value:
    return mv.scatter(*operands)


@lifts("tosa.resize", knows="mode unsigned")
def _resize(_: Scope, op: Operation, x: Value, *shapes: Value) -> Value:
    scale, offset, border = ([int(n) for n in as_sizes(s)] for s in shapes)
    rows, columns = (
        Sampling(scale[2 * i], scale[2 * i + 1], offset[i], border[i]) for i in (0, 1)
    )
    bilinear = op.attributes["mode"] == "BILINEAR"
    if bilinear and op.operands[0].type.unsigned:
        raise Unsupported("it is not defined on unsigned types")
    # Along an axis of size 1, MLIR lets the result's type say how far to repeat.
    declared = op.results[0].type.shape or (None,) * 4
    rows, columns = (
        s._replace(border=(m - 1) * s.denominator + s.offset) if n == 1 and m else s
        for s, n, m in zip((rows, columns), x.shape[1:], declared[1:], strict=False)
    )
    return resize(x, rows, columns, bilinear, result_element(op))
