"""Neutral terms as TOSA ops."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from eqsat.formats.mlir.edits import Register
from eqsat.formats.mlir.emitter import Emitter, MlirDialect, number
from eqsat.formats.mlir.linalg import write_tensors
from eqsat.formats.mlir.program import MlirType
from eqsat.formats.mlir.tosa.legalize import (
    centered_matmul,
    lower,
    reduction_name,
    spelling,
)
from eqsat.ir.sizes import Dim, Shape
from eqsat.ir.types import F16, F32, I8, I32, Type
from eqsat.ir.value import Value
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops import products as pr
from eqsat.ops import reductions, resampling
from eqsat.ops.constants import array_of, constant, is_float_zero, splat_of


def _constant(e: Emitter, v: Value, wanted: MlirType) -> Register:
    if wanted.kind == "scalar" or v.element.name == "index":
        return write_tensors.write_constant(e, v, wanted)
    quantized = wanted.element_text if "!quant" in wanted.element_text else ""
    type_ = MlirType.tensor(v.type, quantized)
    return e.hoist(
        f'"tosa.const"() <{{values = {e.elements(v)}}}> : () -> {type_}', type_
    )


def _shape(e: Emitter, dims: Sequence[Dim | None]) -> Register:
    """A shape constant, in which -1 stands for a dynamic size."""
    sizes = [n if isinstance(n, int) else -1 for n in dims]
    type_ = MlirType(f"!tosa.shape<{len(sizes)}>", "shape", (len(sizes),), None, "")
    values = f"dense<{sizes or ''}> : tensor<{len(sizes)}xindex>"
    return e.hoist(f"tosa.const_shape {{values = {values}}} : () -> {type_}", type_)


def _array(values: Sequence[int], bits: int = 64) -> str:
    return f"array<i{bits}: {', '.join(map(str, values))}>"


def _stored(e: Emitter, x: Value) -> Register:
    """An operand that may keep its quantized type."""
    keeps = not x.is_constant and "!quant" in e(x).type.element_text
    return e.typed(x, MlirType.tensor(x.type, e(x).type.element_text if keeps else ""))


def _ordered(e: Emitter, x: Value) -> Register:
    """The same, for an op that compares its elements as signed."""
    stored = _stored(e, x)
    return e.tensor(x) if "<u" in stored.type.element_text else stored


def _alike(e: Emitter, xs: Sequence[Value]) -> list[Register]:
    """Operands of one element type: their quantized type, if they share it."""
    stored = [_stored(e, x) for x in xs]
    shared = len({x.type.element_text for x in stored}) == 1
    return stored if shared else [*map(e.tensor, xs)]


def _moved(
    e: Emitter,
    name: str,
    x: Register,
    rest: Sequence[Register],
    type_: Type,
    attributes: str = "",
) -> Register:
    return e.call(f"tosa.{name}", [x, *rest], attributes, type_, x.type.element_text)


def _reshaped(e: Emitter, x: Register, type_: Type, to: Shape) -> Register:
    return _moved(e, "reshape", x, [_shape(e, to)], type_.with_shape(to))


def _retyped(e: Emitter, x: Register, to: MlirType) -> Register:
    """A reshape is free, but it keeps the element type, and takes one dynamic size."""
    same = x.type.element_text == to.element_text
    if not same or to.shape is None or to.shape.count(None) > 1:
        return e.once(f"tosa.cast {x} : ({x.type}) -> {to}", to)
    shape = _shape(e, to.shape)
    return e.once(f"tosa.reshape {x}, {shape} : ({x.type}, {shape.type}) -> {to}", to)


def _transposed(e: Emitter, x: Register, type_: Type, perm: Sequence[int]) -> Register:
    return _moved(e, "transpose", x, [], type_, f"perms = {_array(perm, 32)}")


def _movement(e: Emitter, v: Value) -> Register:
    source = v.args[0]
    x = _stored(e, source)
    if v.op is mv.assume:
        return e.converted(x, MlirType.tensor(v.type, x.type.element_text))
    if v.op is mv.reshape:
        return _reshaped(e, x, v.type, v.shape)
    if v.op is mv.transpose:
        return _transposed(e, x, v.type, v.perm)
    if v.op is mv.reverse:
        return _moved(e, "reverse", x, [], v.type, f"axis = {v.axis} : i32")
    if v.op is mv.slice_:
        return _moved(e, "slice", x, [_shape(e, v.starts), _shape(e, v.sizes)], v.type)
    if v.op is mv.broadcast:
        times = [1 if n == m else m for n, m in zip(source.shape, v.shape, strict=True)]
        return _moved(e, "tile", x, [_shape(e, times)], v.type)
    if v.op is mv.pad:
        sides = [p for pair in zip(v.low, v.high, strict=True) for p in pair]
        item = mv.reshape(v.args[1], [1])
        value = e.typed(item, MlirType.tensor(item.type, x.type.element_text))
        return _moved(e, "pad", x, [_shape(e, sides), value], v.type)
    if v.op is mv.take:
        indices = constant([v.indices] * int(source.shape[0]), I32)
        return _moved(e, "gather", x, [e.tensor(indices)], v.type)
    n, h, w, sh, sw, f = source.shape
    x = _transposed(e, x, v.type.with_shape((n, h, sh, w, sw, f)), (0, 1, 3, 2, 4, 5))
    return _reshaped(e, x, v.type, v.shape)


def _zero_points(e: Emitter, v: Value, numbers: Sequence[int]) -> list[Register]:
    pairs = zip(numbers, v.args, strict=False)
    return [e.tensor(constant([number], x.element)) for number, x in pairs]


def _factor(e: Emitter, x: Value) -> Register:
    """Upstream folds a product with a constant 0 to 0, even for NaN, unless it is hidden."""
    register = e.tensor(x)
    if not is_float_zero(x):
        return register
    type_ = register.type
    return e.once(f"tosa.identity {register} : ({type_}) -> {type_}", type_)


def _elementwise(e: Emitter, v: Value) -> Register:
    name, _, nan_mode = spelling(v).partition(" ")
    if name == "clamp":
        low, high = (
            f"{number(np.asarray(array_of(x).flat[0]), v.element)} : {v.element}"
            for x in v.args[1:]
        )
        bounds = f"min_val = {low}, max_val = {high}"
        return _moved(e, name, _ordered(e, v.args[0]), [], v.type, bounds)
    shown = v.args[1:] if name == "reciprocal" else v.args
    operands = [_factor(e, x) if name == "mul" else e.tensor(x) for x in shown]
    attributes = f"nan_mode = {nan_mode}" if nan_mode else ""
    if name == "mul":
        operands.append(e.tensor(constant([0], I8)))
    elif name == "negate":
        operands += _zero_points(e, v, [0]) * 2
    elif name == "arithmetic_right_shift":
        attributes = "round = false"
    return e.call(f"tosa.{name}", operands, attributes, v.type)


def _conv(e: Emitter, v: Value) -> Register:
    x, w, bias = v.args
    strides, dilations, (rows, columns) = v.window
    depthwise = v.op in (pr.depthwise_conv, pr.grouped_conv)
    if depthwise:
        w = pr.planes(w) if v.op is pr.grouped_conv else w
        w = mv.reshape(w, (*w.shape[:2], x.shape[3], w.shape[2] // x.shape[3]))
    bias = mv.reshape(bias, bias.shape[3:])
    if bias.is_constant:
        bias = mv.broadcast(bias, v.shape[3:])
    zeros = _zero_points(e, v, v.zero_points)
    total = v.element if v.element.is_integer else F16 if x.element.bits == 8 else F32
    geometry = f"stride = {_array(strides)}, acc_type = {total}"
    if v.op is pr.conv_transpose:
        name = "transpose_conv"
        geometry += f", out_pad = {_array(rows + columns)}"
    else:
        name = "depthwise_conv" if depthwise else "conv"
        geometry += f", pad = {_array(rows + columns)}, dilation = {_array(dilations)}"
    operands = [_stored(e, x), _stored(e, w), e.tensor(bias), *zeros]
    return e.call(f"tosa.{name}2d", operands, geometry, v.type)


def _unpadded(v: Value) -> tuple[Value, Sequence[int]]:
    """A pool's operand without the padding that TOSA's op can add, and that padding."""
    [x], start = v.args, reductions.identity(v.combine, v.element)
    if x.op is mv.pad and repr(splat_of(x.args[1])) == repr(start):
        axes = zip(x.low, x.high, v.window, strict=True)
        if all(max(low, high) < size for low, high, size in axes):
            return x.args[0], (x.low[1], x.high[1], x.low[2], x.high[2])
    return x, (0,) * 4


def _write(e: Emitter, v: Value) -> Register:
    if v.is_constant and (v.op is not mv.broadcast or splat_of(v) is not None):
        return _constant(e, v, MlirType.tensor(v.type))
    if v.op in ew.KINDS:
        return _elementwise(e, v)
    if v.op in (*pr.CONVOLUTIONS, pr.conv_transpose):
        return _conv(e, v)
    if v.op in (pr.matmul, centered_matmul):
        zeros = _zero_points(e, v, (0, 0) if v.op is pr.matmul else v.zero_points)
        stored = [_stored(e, x) for x in v.args]
        alike = len({"!quant" in x.type.text for x in stored}) == 1
        operands = stored if alike else map(e.tensor, v.args)
        return e.call("tosa.matmul", [*operands, *zeros], "", v.type)
    if v.op is mv.concat:
        first, *rest = _alike(e, v.args)
        return _moved(e, "concat", first, rest, v.type, f"axis = {v.axis} : i32")
    if v.op in (reductions.reduce, reductions.pool):
        name, _, nan_mode = reduction_name(v).partition(" ")
        if v.op is reductions.reduce:
            x, attributes = v.args[0], f"axis = {v.axes[0]} : i32"
        else:
            x, sides = _unpadded(v)
            attributes = f"kernel = {_array(v.window[1:3])}, pad = {_array(sides)}"
            attributes += f", stride = {_array(v.strides[1:3])}"
        attributes += f", nan_mode = {nan_mode}" * bool(nan_mode)
        return _moved(e, name, _ordered(e, x), [], v.type, attributes)
    if v.op is resampling.resize:
        _, _, offset, border = zip(v.rows, v.columns, strict=True)
        shapes = [_shape(e, s) for s in ((*v.rows[:2], *v.columns[:2]), offset, border)]
        mode = f"mode = {'BILINEAR' if v.bilinear else 'NEAREST_NEIGHBOR'}"
        return e.call("tosa.resize", [e.tensor(v.args[0]), *shapes], mode, v.type)
    return _movement(e, v) if v.args else write_tensors.WRITERS[v.op](e, v)


# TOSA takes several ops for some terms, such as a slice with steps.
TOSA = MlirDialect(
    "TOSA",
    lower,
    _write,
    _constant,
    frozenset({"reshape", "pad"}),
    _retyped,
    priced_lowered=True,
)
