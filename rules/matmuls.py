"""Convolutions as matmuls, chains reordered, and products of one input merged."""

from __future__ import annotations

import numpy as np

from eqsat.egraph.rule import rule, sampled_by, variables
from eqsat.egraph.symbols import Slot
from eqsat.errors import require
from eqsat.extract.detours import near
from eqsat.ir.data import SMALL
from eqsat.ir.sizes import Shape, product, static
from eqsat.ir.types import Element
from eqsat.ir.value import Value
from eqsat.ir.walks import postorder
from eqsat.ops.constants import array_of, constant, leaf
from eqsat.ops.movement import (
    Perm,
    broadcast,
    concat,
    reshape,
    slice_,
    slice_axis,
    transpose,
)
from eqsat.ops.products import (
    Pair,
    Window,
    by_matmul,
    conv,
    matmul,
    pad_image,
    patches,
    roomy,
)
from eqsat.ops.sampling import Source, sample
from eqsat.rules.algebra import require_range

x, y, z, w, v, bias, other = variables("x y z w v bias other")
window, zero_points, widen, perm, to = variables("window zero_points widen perm to")

#: At most this many products are merged into one, since every subset would be tried.
MAX_MERGED = 3


@rule(conv(x, w, bias, window, zero_points), error=2, late=True)
def conv_to_matmul(
    x: Value, w: Value, bias: Value, window: Window, zero_points: Pair
) -> Value:
    """A convolution is a matmul of its input's patches (im2col); 1x1, of its pixels."""
    whole = conv(x, w, bias, window, zero_points)
    shape, depth = whole.shape, product(w.shape[1:])
    require(0 not in (*shape, depth), "it is empty")
    image = pad_image(x, window.padding, zero_points[0])
    if w.shape[1:3] == (1, 1):
        columns = slice_(image, [0] * 4, (*shape[:3], depth), (1, *window.strides, 1))
    else:
        columns = patches(image, w.shape[1:3], window)
    a = reshape(columns, (product(shape[:3]), depth))
    b = transpose(reshape(w, (shape[3], depth)), (1, 0))
    return by_matmul(whole, a, b, lambda sums: reshape(sums, shape))


def _regrouped(new: Value, old: Value, part: Value, *operands: Value) -> Value:
    """`new` in place of `old`, whose operands it multiplies by way of `part`."""
    if roomy(part.element) is not part.element:
        require(part.is_constant, f"the new product might overflow {part.element}")
        require_range(part)
    # A product of constants costs nothing, and may be a step towards a longer one.
    if part.is_constant:
        return new
    # Matrices of one shape cost the same in any grouping, and one answer would serve a
    # whole chain. Only a product of two arguments is tried, in case it is shared.
    computed = any(v.op is leaf and isinstance(v.key, Slot) for v in part.args)
    require(not computed or len({v.type for v in operands}) > 1, "nothing would change")
    return near(new, old, *operands)


@rule(matmul(matmul(x, y), z), name="reorder-matmuls", error=4, sums_factors=True)
def group_right(x: Value, y: Value, z: Value) -> Value:
    """`(x y) z = x (y z)`."""
    part = matmul(y, z)
    return _regrouped(matmul(x, part), matmul(matmul(x, y), z), part, x, y, z)


@rule(matmul(x, matmul(y, z)), name="reorder-matmuls", error=4, sums_factors=True)
def group_left(x: Value, y: Value, z: Value) -> Value:
    part = matmul(x, y)
    return _regrouped(matmul(part, z), matmul(x, matmul(y, z)), part, x, y, z)


@rule(matmul(transpose(x, perm), transpose(y, perm), widen), error=1)
def matmul_of_transposes(
    x: Value, y: Value, perm: Perm, widen: Element | None
) -> Value:
    """The product of two transposes is the transpose of their product, reversed."""
    require(perm in ((1, 0), (0, 2, 1)), "it moves the batch")
    return transpose(matmul(y, x, widen), perm)


@rule(matmul(x, w, widen), name="flatten-batch")
def shared_constant(x: Value, w: Value, widen: Element | None) -> Value:
    """A batch of matmuls with one right operand is a single taller matmul."""
    require(x.rank == 3, "it has no batch")
    one = w.args[0] if w.op is broadcast else w
    require(one.shape[0] == 1, "the right operands differ")
    rows = reshape(x, (x.shape[0] * x.shape[1], x.shape[2]))
    right = reshape(broadcast(one, (1, *w.shape[1:])), w.shape[1:])
    return reshape(matmul(rows, right, widen), (*x.shape[:2], w.shape[2]))


@rule(matmul(x, broadcast(w, to), widen), name="flatten-batch")
def shared_operand(x: Value, w: Value, to: Shape, widen: Element | None) -> Value:
    return shared_constant.function(x, broadcast(w, to), widen)  # type: ignore[no-any-return]


def _sources(w: Value) -> set[Value]:
    return {v for v in postorder([w]) if not v.args and v.type.size > SMALL}


def _merged(w: Value, v: Value, axis: int) -> Value:
    """Two constants side by side. Each set of them is merged in one order only."""
    require(w.is_constant and v.is_constant, "the weights are not constant")
    # A small constant is kept as its bits, so its forms could not be told from others.
    require(min(w.type.size, v.type.size) > SMALL, "the weights are too small to trace")
    parts = [*(w.args if w.op is concat and w.axis == axis else [w]), v]
    require(len(parts) <= MAX_MERGED and v.op is not concat, "enough are merged")
    require(_sources(w).isdisjoint(_sources(v)), "they are forms of the same weights")
    last, new = (array_of(part).flat[:16].tobytes() for part in parts[-2:])
    require(last < new, "they are merged in the other order")
    return concat(parts, axis)


def _split(whole: Value, first: Value) -> tuple[Value, Value]:
    axis, size = whole.rank - 1, first.shape[-1]
    return slice_axis(whole, axis, 0, size), slice_axis(
        whole, axis, size, whole.shape[-1] - size
    )


@rule(
    matmul(x, w, widen), matmul(x, v, widen), name="merge-siblings", error=3, late=True
)
def merge_matmuls(
    x: Value, w: Value, v: Value, widen: Element | None
) -> tuple[Value, Value]:
    """Matmuls or convolutions of one input are slices of one with wider weights."""
    # Libraries take a dot product in many partial sums, which round less than a matmul's.
    require(1 not in (w.shape[-1], v.shape[-1]), "one is a product with a vector")
    return _split(matmul(x, _merged(w, v, w.rank - 1), widen), w)


def _siblings(s: Source) -> list[Value]:
    first = conv(*sample(s, conv, [None] * 3))
    (image, filters, shift), rng = first.args, np.random.default_rng(s.below(99))
    found = []
    for _ in range(2):
        count = SMALL // max(int(product(filters.shape[1:])), 1) + s.size()
        drawn = rng.integers(-9, 9, static([count, *filters.shape[1:]]))
        row = s.operand([1, 1, 1, s.pick([count, 1])], shift.element)
        found.append(conv(image, constant(drawn, filters.element), row, *first.attrs))
    return found


@sampled_by(_siblings)
@rule(
    conv(x, w, bias, window, zero_points),
    conv(x, v, other, window, zero_points),
    name="merge-siblings",
    error=3,
    late=True,
)
def merge_convs(
    x: Value,
    w: Value,
    bias: Value,
    other: Value,
    v: Value,
    window: Window,
    zero_points: Pair,
) -> tuple[Value, Value]:
    require(w.shape[1:] == v.shape[1:], "the filters differ in size")
    require(
        bias.shape[:3] == other.shape[:3] == (1, 1, 1), "a bias varies over the image"
    )
    biases = [broadcast(b, (1, 1, 1, u.shape[0])) for b, u in ((bias, w), (other, v))]
    return _split(
        conv(x, _merged(w, v, 0), concat(biases, 3), window, zero_points), biases[0]
    )
