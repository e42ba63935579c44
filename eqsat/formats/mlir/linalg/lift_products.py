"""Recognises matmuls, convolutions and pooling in a structured op's indexing maps."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from eqsat.errors import Declined, require
from eqsat.formats.mlir.linalg.form import (
    argument,
    instantiate,
    leaves,
    operands_in,
    uses_index,
)
from eqsat.formats.mlir.linalg.loops import Labels, Space, arrange
from eqsat.ir.sizes import Dim, product, static
from eqsat.ir.value import Op, Value
from eqsat.ops import arithmetic as ew
from eqsat.ops.constants import splat_of
from eqsat.ops.movement import assume, broadcast, reshape, slice_, unbroadcast
from eqsat.ops.products import (
    Window,
    conv,
    depthwise_conv,
    grouped_conv,
    matmul,
    plus_bias,
    widened,
)
from eqsat.ops.reductions import pool, window_count


class _Factor(NamedTuple):
    """One operand with the body's work on it done, but for widening and a zero point."""

    position: int
    value: Value
    zero_point: int


class _Slide(NamedTuple):
    """An axis read at `step * stride + tap * dilation`."""

    step: int
    tap: int
    stride: int
    dilation: int


def _own(space: Space, term: Value) -> tuple[int, Value]:
    """The one tensor that `term` reads, and `term` of each of its elements."""
    maps, used = space.form.maps, operands_in([term])
    tensors = [i for i in used if space.operands[i].rank]
    require(len(tensors) == 1 and tensors[0] < len(maps), "it is not of one operand")
    require(not uses_index([term]), "it reads a loop's index")
    rank = space.operands[tensors[0]].rank
    bound = {v: space.operands[v.key.position] for v in leaves([term])}
    bound = {v: x if x.rank else reshape(x, [1] * rank) for v, x in bound.items()}
    return tensors[0], instantiate([term], bound, rank)[0]


def _factor(space: Space, term: Value) -> _Factor:
    position, x = _own(space, term)
    operand = space.operands[position]
    zero_point, inner = 0, term
    if term.op is ew.sub and term.element.kind == "int" and x.op is ew.sub:
        number = splat_of(x.args[1])
        low = -(1 << operand.element.bits - 1)
        if number is not None and low <= number < -low:
            zero_point, inner = number, term.args[0]
    plain = argument(position, operand.element)
    widens = (
        inner.op is ew.cast
        and inner.args[0] is plain
        and (
            plain.element.kind == term.element.kind
            and plain.element.bits < term.element.bits
        )
    )
    if inner is plain or widens:
        return _Factor(position, operand, zero_point)
    return _Factor(position, x, 0)


def _slides(
    space: Space, position: int, x: Value, output: Labels
) -> tuple[Value, list[int], list[_Slide]]:
    """x cut to what is read, the loop that steps along each axis, and its windows."""
    labels, slides, sizes = [], [], []
    for result, size in zip(space.form.maps[position].results, x.shape, strict=True):
        terms = result.linear or {}
        steps = [i for i in terms if i in output]
        taps = [i for i in terms if i not in output]
        if result.single is not None:
            labels.append(result.single)
            sizes.append(size)
            continue
        plain = len(steps) == len(taps) == 1 and min(terms.values()) > 0
        require(plain and not result.offset, "an axis is no sliding window")
        slide = _Slide(steps[0], taps[0], terms[steps[0]], terms[taps[0]])
        count, window = space.extents[slide.step], space.extents[slide.tap]
        require(count != 0 and window != 0, "it is empty")
        if window_count(size, window, slide.stride, slide.dilation) != count:
            size = (count - 1) * slide.stride + (window - 1) * slide.dilation + 1
        labels.append(slide.step)
        sizes.append(size)
        slides.append(slide)
    loops = [*labels, *(s.tap for s in slides)]
    require(slides and len(set(loops)) == len(loops), "it has no separate windows")
    steps = [s.step for s in slides]
    shape = [
        n if i in steps else space.extents[i]
        for i, n in zip(labels, sizes, strict=True)
    ]
    return assume(slice_(x, [0] * x.rank, sizes), shape), labels, slides


def _joined(
    sizes: Mapping[Any, Dim], labels: Labels, groups: Sequence[Sequence[int]]
) -> tuple[list[int | None], list[Dim]]:
    """The labels and sizes of axes, once neighbours within a group are one axis.

    Joining these first undoes the reshape that split them, such as one into groups.
    """
    pairs = {pair for group in groups for pair in itertools.pairwise(group)}
    heads: list[int | None] = []
    shape: list[Dim] = []
    for before, label in itertools.pairwise([None, *labels]):
        if (before, label) in pairs:
            shape[-1] *= sizes[label]
        else:
            heads.append(label)
            shape.append(sizes.get(label, 1))
    return heads, shape


def _grouped(x: Value, labels: Labels, groups: Sequence[Sequence[int]]) -> Value:
    """x with one axis for each group of loops."""
    sizes = dict(zip(labels, x.shape, strict=True))
    heads, shape = _joined(sizes, labels, groups)
    order = [i for group in groups for i in group if i in heads]
    x = arrange(reshape(x, shape), heads, order)
    return reshape(x, [product([sizes.get(i, 1) for i in group]) for group in groups])


def _ungrouped(
    space: Space, x: Value, groups: Sequence[Sequence[int]], labels: Labels
) -> Value:
    sizes = {
        i: space.extents[i] if any(i in g for g in groups) else 1 for i in _real(labels)
    }
    heads, shape = _joined(sizes, labels, groups)
    order = [i for group in groups for i in group if i in heads]
    x = arrange(reshape(x, [shape[heads.index(i)] for i in order]), order, heads)
    return reshape(x, [1 if i is None else sizes[i] for i in labels])


def _real(labels: Labels) -> list[int]:
    return [i for i in labels if i is not None]


def _require_covered(space: Space, *labels: Labels) -> None:
    seen = {i for each in labels for i in each}
    missing = [n for i, n in enumerate(space.extents) if i not in seen]
    require(all(n == 1 for n in missing), "a loop only repeats the work")


def _convolution(
    space: Space, image: _Factor, filter_: _Factor, init: Value, output: Labels
) -> Value:
    x, xs, slides = _slides(space, image.position, image.value, output)
    require(space.form.maps[filter_.position].projection is not None, "no plain filter")
    w, ws = space.labelled(filter_.position, filter_.value)
    _require_covered(space, xs, ws)
    require(len(slides) <= 2, "it slides along more than two axes")
    require(all(s.tap in ws and s.step not in ws for s in slides), "no plain filter")
    blank: list[list[int]] = [[]] * (2 - len(slides))
    steps, taps = blank + [[s.step] for s in slides], blank + [[s.tap] for s in slides]
    strides = (1, *(s.stride for s in slides))[-2:]
    dilations = (1, *(s.dilation for s in slides))[-2:]
    window = Window((strides[0], strides[1]), (dilations[0], dilations[1]))
    batch = [i for i in xs if i not in ws and [i] not in steps]
    apart = [i for i in xs if i in ws and i in output]
    summed = [i for i in xs if i in ws and i not in output]
    filters = [i for i in _real(ws) if i not in xs and [i] not in taps]
    require(all(i in output for i in batch + filters), "an operand is summed alone")
    x = _grouped(x, xs, [batch, *steps, apart + summed])
    groups = [batch, *steps, apart + filters]
    if apart and all(space.extents[i] == 1 for i in summed + filters):
        kind, w = depthwise_conv, _grouped(w, ws, [*taps, apart + summed + filters])
    else:
        kind = grouped_conv if apart else conv
        w = _grouped(w, ws, [apart + filters, *taps, summed])
    bias = unbroadcast(_grouped(init, output, groups))
    zero_points = (image.zero_point, filter_.zero_point)
    return _ungrouped(space, kind(x, w, bias, window, zero_points), groups, output)


def _contraction(
    space: Space, left: _Factor, right: _Factor, init: Value, output: Labels
) -> Value:
    (a, rows), (b, columns) = (
        space.labelled(
            f.position,
            widened(f.value, f.zero_point, init.element) if f.zero_point else f.value,
        )
        for f in (left, right)
    )
    _require_covered(space, rows, columns, output)
    batch = [i for i in _real(output) if i in rows and i in columns]
    m = [i for i in _real(output) if i in rows and i not in columns]
    n = [i for i in _real(output) if i in columns and i not in rows]
    k = [i for i in _real(rows) if i in columns and i not in output]
    alone = {*_real(rows), *_real(columns)} - {*batch, *m, *n, *k}
    require(all(space.extents[i] == 1 for i in alone), "an operand is summed alone")
    lead = [batch] if batch else []
    a, b = _grouped(a, rows, [*lead, m, k]), _grouped(b, columns, [*lead, k, n])
    total = _ungrouped(space, matmul(a, b, init.element), [*lead, m, n], output)
    return plus_bias(broadcast(total, init.shape), init)


def as_product(space: Space, term: Value, init: Value, output: Labels) -> Value:
    """`init` plus the sums of `term`, a product; declines unless two operands meet."""
    left, right = (_factor(space, t) for t in term.args)
    for image, filter_ in ((left, right), (right, left)):
        try:
            return _convolution(space, image, filter_, init, output)
        except Declined:
            continue
    return _contraction(space, left, right, init, output)


def as_pool(space: Space, combine: Op[...], term: Value, output: Labels) -> Value:
    """`term` combined over sliding windows; declines if there are none."""
    x, labels, slides = _slides(space, *_own(space, term), output)
    _require_covered(space, labels, [s.tap for s in slides])
    require(all(i in output for i in labels), "an axis is reduced whole")
    windows = {s.step: (space.extents[s.tap], s.stride, s.dilation) for s in slides}
    geometry = zip(*(static(windows.get(i, (1, 1, 1))) for i in labels), strict=True)
    return arrange(pool(x, combine, *geometry), labels, output)
