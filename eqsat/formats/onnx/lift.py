"""Lifting: what an ONNX node computes, as a neutral term.

Each function takes the node and its operands, with None for one that is left out. It
declines unless it understands all of the node, and so does leaving an attribute unread.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper

from eqsat.errors import require
from eqsat.formats.graph.conditions import Conditions
from eqsat.formats.onnx.dialect import PLAIN
from eqsat.formats.onnx.ops import prelu
from eqsat.formats.onnx.sizes import sizes_in
from eqsat.ir.registry import Registry
from eqsat.ir.sizes import product, static
from eqsat.ir.types import F16, F32, F64, I1, I32, I64, Element
from eqsat.ir.value import Op, Value
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops.constants import array_of, constant, scalar
from eqsat.ops.products import matmul
from eqsat.ops.reductions import reduce, softmax
from eqsat.ops.resampling import MAX_POSITIONS

#: The opsets whose definitions these functions follow.
OPSETS = range(11, 30)
#: The types that terms may have. Any other is carried along unread.
ELEMENTS: dict[int, Element] = {
    TensorProto.FLOAT: F32,
    TensorProto.DOUBLE: F64,
    TensorProto.FLOAT16: F16,
    TensorProto.INT32: I32,
    TensorProto.INT64: I64,
    TensorProto.BOOL: I1,
}


class Attributes:
    """A node, which notes the attributes that are read."""

    def __init__(self, node: NodeProto, opset: int, conditions: Conditions) -> None:
        self.op_type, self.opset, self.outputs = node.op_type, opset, len(node.output)
        self.conditions = conditions
        self._attributes = {a.name: a for a in node.attribute}
        self.unread = set(self._attributes)

    def __call__(self, name: str, default: Any = None) -> Any:
        self.unread.discard(name)
        if name not in self._attributes:
            return default
        value = helper.get_attribute_value(self._attributes[name])
        return value.decode() if isinstance(value, bytes) else value

    def axes(self, operand: Value | None) -> list[int] | None:
        """Later opsets take as an operand what earlier ones had as an attribute."""
        return integers(operand) if operand else self("axes")


LIFTS: Registry[str, Callable[..., Value]] = Registry()


def integers(x: Value) -> list[int]:
    require(x.element.kind == "int", "an operand holds no integers")
    return [int(n) for n in array_of(x).ravel()]


def axis_of(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"there is no axis {axis}")
    return axis % rank


def _axes_of(axes: Sequence[int], rank: int) -> list[int]:
    found = [axis_of(axis, rank) for axis in axes]
    require(len(set(found)) == len(found), "an axis is named twice")
    return found


def ranked(x: Value, rank: int) -> Value:
    require(x.rank <= rank, "an operand has too many axes")
    return mv.reshape(x, (1,) * (rank - x.rank) + x.shape)


def _of_one_rank(*xs: Value) -> list[Value]:
    return [ranked(x, max(y.rank for y in xs)) for x in xs]


def _aligned(n: Attributes, *xs: Value) -> list[Value]:
    return n.conditions.together(_of_one_rank(*xs))


def _within(x: Value, other: Value) -> Value:
    """An operand that broadcasts to x, and not x to it."""
    other = ranked(other, x.rank)
    require(mv.broadcast_shape([x.shape, other.shape]) == x.shape, "it broadcasts")
    return other


def require_wide(x: Value) -> None:
    require(x.element in (F32, F64), "the precision of its steps is open")


_ELEMENTWISE: dict[str, Op[...]] = {
    **{name: op for op, name in PLAIN.items() if op in ew.KINDS},
    "Sum": ew.add,
    "Sin": ew.sin,
    "Cos": ew.cos,
    "And": ew.and_,
    "Or": ew.or_,
    "Equal": ew.equal,
    "Greater": ew.greater,
    "GreaterOrEqual": ew.greater_equal,
    "Where": ew.select,
}


@LIFTS.of(*_ELEMENTWISE)
def _elementwise(n: Attributes, *xs: Value) -> Value:
    op, operands = _ELEMENTWISE[n.op_type], _aligned(n, *xs)
    return functools.reduce(op, operands) if op.arity == 2 else op(*operands)


@LIFTS.of("Less", "LessOrEqual")
def _less(n: Attributes, x: Value, y: Value) -> Value:
    return (ew.greater if n.op_type == "Less" else ew.greater_equal)(*_aligned(n, y, x))


@LIFTS.of("Not")
def _not(n: Attributes, x: Value) -> Value:
    return ew.xor(x, True)


@LIFTS.of("Identity")
def _identity(n: Attributes, x: Value) -> Value:
    return x


@LIFTS.of("Pow")
def _power(n: Attributes, x: Value, y: Value) -> Value:
    require(x.element.is_float, "it is not on floats")
    return ew.power(*_aligned(n, x, y))


@LIFTS.of("Relu")
def _relu(n: Attributes, x: Value) -> Value:
    return ew.maximum(x, 0)


@LIFTS.of("LeakyRelu", "PRelu")
def _leaky(n: Attributes, x: Value, slope: Value | None = None) -> Value:
    return prelu(x, _within(x, slope or scalar(n("alpha", np.float32(0.01)), x)))


@LIFTS.of("Clip")
def _clip(
    n: Attributes, x: Value, low: Value | None = None, high: Value | None = None
) -> Value:
    # A bound that is left out is the largest finite number, which an infinity exceeds.
    limits: Any = x.element.limits if x.element.is_float else np.iinfo(x.element.dtype)
    bounds = low or scalar(limits.min, x), high or scalar(limits.max, x)
    return ew.clamp(x, *(_within(x, mv.reshape(bound, ())) for bound in bounds))


@LIFTS.of("Gelu")
def _gelu(n: Attributes, x: Value) -> Value:
    require_wide(x)
    if n("approximate", "none") == "none":
        curve = ew.erf(ew.mul(x, math.sqrt(0.5)))
    else:
        require(n("approximate") == "tanh", "its approximation is unknown")
        cubic = ew.add(x, ew.mul(ew.mul(ew.mul(x, x), x), 0.044715))
        curve = ew.tanh(ew.mul(cubic, math.sqrt(2 / math.pi)))
    return ew.mul(ew.mul(x, 0.5), ew.add(curve, 1))


@LIFTS.of("Cast")
def _cast(n: Attributes, x: Value) -> Value:
    require(n("to") in ELEMENTS, "the type is not read")
    n.unread -= {"saturate", "round_mode"}  # these are for floats of 8 bits
    to = ELEMENTS[n("to")]
    if to is I1:
        return x if x.element is I1 else ew.not_equal(x, 0)
    return (ew.cast_unsigned if x.element is I1 else ew.cast)(x, to)


@LIFTS.of("Shape")
def _shape(n: Attributes, x: Value) -> Value:
    return constant(static(x.shape[n("start", 0) : n("end")]), I64)


@LIFTS.of("Reshape")
def _reshape(n: Attributes, x: Value, shape: Value) -> Value:
    copies, sizes = not n("allowzero", 0), sizes_in(shape)
    for i, size in enumerate(sizes):
        if size == 0 and copies:
            sizes[i] = x.shape[i]
        elif size != -1 and (size,) != x.shape[i : i + 1]:
            n.conditions.at_least(size, int(copies))
    if -1 in sizes:
        known = -product(sizes)
        require(sizes.count(-1) == 1 and known != 0, "a size cannot be inferred")
        rest = sizes[sizes.index(-1)] = x.type.size // known
        if rest * known != x.type.size:
            n.conditions.at_least(known, 1)
    n.conditions.same(product(sizes), x.type.size)
    return mv.reshape(x, sizes)


@LIFTS.of("Flatten")
def _flatten(n: Attributes, x: Value) -> Value:
    axis = n("axis", 1)
    require(abs(axis) <= x.rank, f"there is no axis {axis}")
    return mv.reshape(x, (product(x.shape[:axis]), product(x.shape[axis:])))


@LIFTS.of("Squeeze")
def _squeeze(n: Attributes, x: Value, given: Value | None = None) -> Value:
    if (axes := n.axes(given)) is None:
        return mv.reshape(x, [size for size in static(x.shape) if size != 1])
    axes = _axes_of(axes, x.rank)
    require(axes and all(x.shape[i] == 1 for i in axes), "an axis may not be 1")
    return mv.reshape(x, [size for i, size in enumerate(x.shape) if i not in axes])


@LIFTS.of("Unsqueeze")
def _unsqueeze(n: Attributes, x: Value, given: Value | None = None) -> Value:
    axes = n.axes(given) or []
    rank, sizes = x.rank + len(axes), iter(x.shape)
    axes = _axes_of(axes, rank)
    return mv.reshape(x, [1 if i in axes else next(sizes) for i in range(rank)])


@LIFTS.of("Transpose")
def _transpose(n: Attributes, x: Value) -> Value:
    return mv.transpose(x, n("perm", range(x.rank)[::-1]))


@LIFTS.of("Expand")
def _expand(n: Attributes, x: Value, shape: Value) -> Value:
    for size in (sizes := sizes_in(shape)):
        n.conditions.at_least(size, 0)
    x = ranked(x, max(x.rank, len(sizes)))
    shapes = n.conditions.broadcasting([x.shape, [1] * (x.rank - len(sizes)) + sizes])
    whole = mv.broadcast_shape([*map(tuple, shapes)])
    return mv.broadcast(mv.assume(x, shapes[0]), whole)


@LIFTS.of("Concat")
def _concat(n: Attributes, *xs: Value) -> Value:
    axis = axis_of(n("axis"), xs[0].rank)
    others = zip(*(mv.replaced(x.shape, axis, 0) for x in xs), strict=True)
    shape = [functools.reduce(n.conditions.same, sizes) for sizes in others]
    parts = [mv.assume(x, mv.replaced(shape, axis, x.shape[axis])) for x in xs]
    return mv.concat(parts, axis)


@LIFTS.of("Slice")
def _slice(
    n: Attributes,
    x: Value,
    starts: Value,
    ends: Value,
    axes: Value | None = None,
    steps: Value | None = None,
) -> Value:
    count = len(integers(starts))
    chosen = _axes_of(integers(axes) if axes else range(count), x.rank)
    strides = integers(steps) if steps else [1] * count
    for axis, *span in zip(
        chosen, integers(starts), integers(ends), strides, strict=True
    ):
        size = int(x.shape[axis])
        # Going backwards from before the start, ONNX takes one element and Python none.
        require(span[2] > 0 or span[0] >= -size, "it starts before the axis")
        require(span[2] > 0 or span[1] < (1 << 31) - 1, "runtimes differ on this end")
        taken = range(size)[slice(*span)]
        require(taken, "it is empty")
        x = mv.slice_axis(x, axis, min(taken[0], taken[-1]), len(taken), abs(span[2]))
        x = mv.reverse(x, axis) if span[2] < 0 else x
    return x


@LIFTS.of("Gather")
def _gather(n: Attributes, x: Value, indices: Value) -> Value:
    axis = axis_of(n("axis", 0), x.rank)
    require(0 < indices.type.size <= MAX_POSITIONS, "it has too many indices, or none")
    size = int(x.shape[axis])
    taken = mv.take(x, axis, [i + size * (i < 0) for i in integers(indices)])
    return mv.reshape(taken, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


@LIFTS.of("Pad")
def _pad(
    n: Attributes,
    x: Value,
    pads: Value,
    value: Value | None = None,
    axes: Value | None = None,
) -> Value:
    require(n("mode", "constant") == "constant", "it pads with its own elements")
    chosen = _axes_of(integers(axes) if axes else range(x.rank), x.rank)
    sides = np.zeros((2, x.rank), np.int64)
    sides[:, chosen] = np.reshape(integers(pads), (2, len(chosen)))
    fill = mv.reshape(value, ()) if value else constant(0, x.element)
    return mv.pad(x, fill, *sides.tolist())


@LIFTS.of("MatMul")
def _matmul(n: Attributes, a: Value, b: Value) -> Value:
    require(a.rank > 1 and b.rank > 1, "an operand is a vector")
    m, k, columns = (
        a.shape[-2],
        n.conditions.same(a.shape[-1], b.shape[-2]),
        b.shape[-1],
    )
    if b.rank == 2:
        rows = mv.reshape(a, (product(a.shape[:-1]), k))
        found = matmul(rows, mv.assume(b, (k, columns)))
        return mv.reshape(found, (*a.shape[:-1], columns))
    a, b = _of_one_rank(a, b)
    batches = n.conditions.broadcasting([a.shape[:-2], b.shape[:-2]])
    batch = mv.broadcast_shape([*map(tuple, batches)])
    left, right = (
        mv.reshape(
            mv.broadcast(mv.assume(x, (*own, *sizes)), (*batch, *sizes)),
            (product(batch), *sizes),
        )
        for x, own, sizes in zip((a, b), batches, ((m, k), (k, columns)), strict=True)
    )
    return mv.reshape(matmul(left, right), (*batch, m, columns))


@LIFTS.of("Gemm")
def _gemm(n: Attributes, a: Value, b: Value, c: Value | None = None) -> Value:
    require_wide(a)
    a, b = (
        mv.transpose(x, (1, 0) if n(flag, 0) else (0, 1))
        for x, flag in ((a, "transA"), (b, "transB"))
    )
    found, alpha, beta = matmul(a, b), n("alpha", 1), n("beta", 1)
    found = found if alpha == 1 else ew.mul(found, alpha)
    if c is None or beta == 0:
        return found
    return ew.add(found, _within(found, c if beta == 1 else ew.mul(c, beta)))


@LIFTS.of("Softmax")
def _softmax(n: Attributes, x: Value) -> Value:
    require_wide(x)
    axis = axis_of(n("axis", -1 if n.opset >= 13 else 1), x.rank)
    if n.opset >= 13 or axis == x.rank - 1:
        return softmax(x, axis)
    rows = mv.reshape(x, (*x.shape[:axis], product(x.shape[axis:])))
    return mv.reshape(softmax(rows, axis), x.shape)


def mean(x: Value, axes: Sequence[int]) -> Value:
    require_wide(x)
    count = math.prod(static([x.shape[i] for i in axes]))
    require(count, "it is empty")
    return ew.div(reduce(x, ew.add, sorted(axes)), count)


@LIFTS.of("ReduceSum", "ReduceMean")
def _reduce(n: Attributes, x: Value, given: Value | None = None) -> Value:
    require_wide(x)
    default = () if n("noop_with_empty_axes", 0) else range(x.rank)
    axes, keeps = sorted(_axes_of(n.axes(given) or default, x.rank)), n("keepdims", 1)
    if not axes:
        return x
    found = mean(x, axes) if n.op_type == "ReduceMean" else reduce(x, ew.add, axes)
    rest = [size for i, size in enumerate(x.shape) if i not in axes]
    return found if keeps else mv.reshape(found, rest)


@LIFTS.of("LayerNormalization")
def _layer_norm(
    n: Attributes, x: Value, scale: Value, bias: Value | None = None
) -> Value:
    require(x.element is F32 and n("stash_type", 1) == 1, "it changes its precision")
    axes = range(axis_of(n("axis", -1), x.rank), x.rank)
    centred = ew.sub(x, mean(x, axes))
    spread = ew.add(mean(ew.mul(centred, centred), axes), n("epsilon", 1e-5))
    found = ew.mul(ew.mul(centred, ew.rsqrt(spread)), _within(x, scale))
    return ew.add(found, _within(x, bias)) if bias else found
