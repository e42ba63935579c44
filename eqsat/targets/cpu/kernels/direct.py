"""One pixel of a convolution as a direct sum, for where a faster form is not to be trusted."""

from __future__ import annotations

from collections.abc import Sequence

from eqsat.ir.sizes import static
from eqsat.ir.value import Value
from eqsat.ops.constants import is_finite
from eqsat.ops.movement import transpose
from eqsat.ops.products import Padding
from eqsat.targets.cpu.kernels.code import Vector
from eqsat.targets.cpu.kernels.epilogue import Output
from eqsat.targets.cpu.kernels.layouts import placed
from eqsat.targets.cpu.kernels.loops import Number, least

#: The vectors of filters that are summed at once.
_VECTORS = 8


def store_pixel(
    out: Output, x: Value, w: Value, padding: Padding, at: Sequence[Number]
) -> None:
    """All channels at this image, row and column. There is no stride and no dilation."""
    code, (filters, *size, channels) = out.code, static(w.shape)
    image, weights = (
        placed(x),
        placed(transpose(w, (1, 2, 3, 0)), lambda at: at.runs(code.lanes)),
    )
    (batch, row, column), ((top, _), (left, _)) = at, padding
    # The taps that lie within the image, as the stop and the start of a loop.
    rows, columns = (
        (least(k, code.size(n) + before - i), before - least(i, before))
        for k, n, before, i in zip(size, x.shape[1:3], (top, left), at[1:], strict=True)
    )

    def pixel(i: Number, j: Number, c: Number) -> list[Number]:
        return [batch, row + i - top, column + j - left, c]

    def is_blank() -> Vector:
        """Windows of zeros are common beside a border, and quick to sum."""
        runs = [d.stride for d in image.layout.axes[-1]] == [1]
        step, total = code.lanes if runs else 1, [code.splat(0)]
        for i in code.range(*rows, carried=total):
            for j in code.range(*columns, carried=total):
                for c in code.range(channels, step=step, carried=total):
                    found = (
                        image.load(code, pixel(i, j, c), channels - c)
                        if runs
                        else item(i, j, c)
                    )
                    total[0] += abs(found)
        return code.compare("oeq", code.across(total[0], "add"), 0)

    def item(i: Number, j: Number, c: Number) -> Vector:
        address = image.layout.address(code, pixel(i, j, c))
        return code.load_one(code.operand(image.base), address)

    depth: Number = channels
    if is_finite(w):
        depth = code.whole(code.select(is_blank(), 0, channels))
    count = min(_VECTORS, -(-filters // code.lanes))
    waiting = code.scratch(count * code.lanes)
    for first in code.range(filters, step=count * code.lanes):
        starts = code.spread(first, count, filters, code.lanes)
        sums = [code.splat(0)] * count
        for i in code.range(*rows, carried=sums):
            for j in code.range(*columns, carried=sums):
                for c in code.range(depth, carried=sums):
                    for k, f in enumerate(starts):
                        weight = weights.load(code, [i, j, c, f])
                        sums[k] = code.fma(item(i, j, c), weight, sums[k])
        for k, total in enumerate(sums):
            code.store(total, waiting, k * code.lanes)
        # In a loop, so that the epilogue is written out once.
        for lane in code.range(count * code.lanes, step=code.lanes):
            f = least(starts[0] + lane, filters - code.lanes)
            out.store(code.load(waiting, lane), [*at, f])
