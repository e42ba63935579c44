"""The forms of a grouped convolution, and of a depthwise one with a multiplier."""

from __future__ import annotations

import numpy as np

from eqsat.egraph.rule import Rule, rule, spreading, variables
from eqsat.errors import require
from eqsat.ir.affine import Affine, AffineMap
from eqsat.ir.sizes import product, static
from eqsat.ir.types import I1
from eqsat.ir.value import Value
from eqsat.ops.arithmetic import select
from eqsat.ops.constants import constant
from eqsat.ops.containment import containing
from eqsat.ops.movement import broadcast, reshape, transpose, view
from eqsat.ops.products import (
    Pair,
    Window,
    by_matmul,
    depthwise_conv,
    group_count,
    grouped_conv,
    pad_image,
    patches,
    planes,
)

x, w, bias, window, zero_points = variables("x w bias window zero_points")
_GROUPED = grouped_conv(x, w, bias, window, zero_points)


def _as_matmuls(v: Value) -> Value:
    (x, w, _), groups = v.args, group_count(*v.args[:2])
    require(0 not in (*v.shape, *w.shape), "it is empty")
    image = pad_image(x, v.window.padding, v.zero_points[0])
    # The same windows as for one group, with a loop over the groups before them.
    whole = patches(image, w.shape[1:3], v.window)
    *pixel, channel = whole.indexing.after(AffineMap.select(7, range(1, 7))).results
    channel = channel.plus(Affine.loop(0).times(int(w.shape[3])))
    shape = (groups, *whole.shape[:5], w.shape[3])
    columns, depth = (
        view(image, AffineMap(7, (*pixel, channel)), shape),
        product(shape[4:]),
    )
    a = reshape(columns, (groups, product(v.shape[:3]), depth))
    b = transpose(reshape(w, (groups, w.shape[0] // groups, depth)), (0, 2, 1))
    return by_matmul(v, a, b, lambda sums: reshape(transpose(sums, (1, 0, 2)), v.shape))


@rule(_GROUPED, error=2, late=True)
def groups_to_matmul(
    x: Value, w: Value, bias: Value, window: Window, zero_points: Pair
) -> Value:
    """A grouped convolution is a batch of matmuls, one for the patches of each group."""
    return _as_matmuls(grouped_conv(x, w, bias, window, zero_points))


def _merge_groups(width: int) -> Rule:
    @spreading(containing)
    @rule(_GROUPED, name="merge-groups", error=2, late=True)
    def merge_groups(
        x: Value, w: Value, bias: Value, window: Window, zero_points: Pair
    ) -> Value:
        """Narrow groups join into blocks that fill vectors, with block-diagonal filters."""
        require(w.is_constant, "the weights are not constant")
        groups, (filters, *size, run) = group_count(x, w), static(w.shape)
        share = filters // groups
        most = min(width // share, groups)
        count = max((n for n in range(1, most + 1) if groups % n == 0), default=1)
        require(count > 1, f"no groups join into at most {width} filters")
        require(
            2 * count * share > width or width == _WIDTHS[0],
            "a narrower block is the same",
        )
        own = constant(np.eye(count).reshape(1, count, 1, 1, 1, count, 1), I1)
        apart = reshape(w, (groups // count, count, share, *size, 1, run))
        blocks = select(own, apart, zero_points[1])
        w = reshape(blocks, (filters, *size, count * run))
        merged = grouped_conv(x, w, bias, window, zero_points)
        return merged if count == groups else _as_matmuls(merged)

    return merge_groups


#: The filters in a block: one, two and four of the widest vectors of f32.
_WIDTHS = (16, 32, 64)
merge_16, merge_32, merge_64 = map(_merge_groups, _WIDTHS)


@rule(_GROUPED, error=2, late=True)
def multiplier_to_depthwise(
    x: Value, w: Value, bias: Value, window: Window, zero_points: Pair
) -> Value:
    """With a multiplier, a depthwise convolution is a plain one of repeated channels."""
    require(w.shape[3] == 1, "a filter reads several channels")
    copies = broadcast(reshape(x, (*x.shape, 1)), (*x.shape, w.shape[0] // x.shape[3]))
    x = reshape(copies, (*x.shape[:3], w.shape[0]))
    return depthwise_conv(x, planes(w), bias, window, zero_points)
