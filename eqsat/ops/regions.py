"""Regions of tensors: which elements a slice keeps, and which it needs of an operand."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from eqsat.ir.roles import Roles
from eqsat.ir.sizes import Dim, Shape, is_static, product, static
from eqsat.ir.value import Value
from eqsat.ops.movement import reshape_groups, slice_


class Span(NamedTuple):
    """The positions that a slice keeps of one axis."""

    start: Dim
    size: Dim
    step: Dim = 1

    def within(self, outer: Span) -> Span:
        """This span of another, as a span of that one's axis."""
        start = outer.start + self.start * outer.step
        return Span(start, self.size, 1 if self.size == 1 else self.step * outer.step)


Region = tuple[Span, ...]


def region_of(starts: Shape, sizes: Shape, steps: Shape = ()) -> Region:
    axes = zip(starts, sizes, steps or (1,) * len(sizes), strict=True)
    return tuple(Span(start, n, 1 if n == 1 else step) for start, n, step in axes)


def all_of(shape: Shape) -> Region:
    return tuple(Span(0, n) for n in shape)


def shape_of(region: Region) -> Shape:
    return tuple(span.size for span in region)


def cut(x: Value, region: Region) -> Value:
    return slice_(x, *zip(*region, strict=True)) if region else x


class Needs(NamedTuple):
    """How to compute a region of an op's result from less than its whole operands."""

    operands: list[Region]
    result: Region  #: what the op gives on those, which holds the region


def needs(roles: Roles, shapes: Sequence[Shape], shape: Shape, region: Region) -> Needs:
    """For an op with these roles, from operands of `shapes` to a result of `shape`."""
    operands, result = [list(all_of(s)) for s in shapes], list(all_of(shape))
    for axis, span in enumerate(region):
        for operand, source in roles.sources(axis).items():
            result[axis] = span
            if shapes[operand][source] != 1:
                operands[operand][source] = span
    return Needs([*map(tuple, operands)], tuple(result))


def reshape_needs(before: Shape, after: Shape, region: Region) -> Needs:
    """For a reshape, where a region may also be one of the axes that it splits or joins."""
    operand, result = list(all_of(before)), list(all_of(after))
    for old, new in reshape_groups(before, after):
        sizes, spans = tuple(before[i] for i in old), tuple(region[j] for j in new)
        wanted = _flat(tuple(after[j] for j in new), spans)
        found = (g for g in _guesses(sizes, *wanted) if _flat(sizes, g) == wanted)
        if old and new and (same := next(found, None)):
            operand[old[0] : old[-1] + 1], result[new[0] : new[-1] + 1] = same, spans
    return Needs([tuple(operand)], tuple(result))


#: Counts, each with the distance between the elements counted, outermost first.
Runs = list[tuple[Dim, Dim]]


def _strides(shape: Shape) -> list[Dim]:
    return [product(shape[i + 1 :]) for i in range(len(shape))]


def _flat(shape: Shape, region: Region) -> tuple[Dim, Runs]:
    """A region's row-major positions in a normal form: the first, and the fewest runs."""
    first: Dim = 0
    runs: Runs = []
    for (start, size, step), stride in zip(region, _strides(shape), strict=True):
        first += start * stride
        if size != 1:
            joins = runs and runs[-1][1] == size * step * stride
            runs.append((runs.pop()[0] * size if joins else size, step * stride))
    return first, runs


def _guesses(shape: Shape, first: Dim, runs: Runs) -> Iterator[Region]:
    """The regions of `shape` that may have these positions."""
    if len(runs) < 2 and sum(n != 1 for n in shape) == 1:
        span = Span(first, *(runs[0] if runs else (1, 1)))
        yield tuple(Span(0, 1) if n == 1 else span for n in shape)
    last = first + sum((count - 1) * gap for count, gap in runs)
    if not is_static([*shape, first, last]):
        # Dynamic sizes cannot be divided, but the usual regions are few.
        ends = (dict.fromkeys([Span(0, n), Span(0, 1), Span(n - 1, 1)]) for n in shape)
        yield from itertools.product(*ends)
    elif 0 <= int(first) <= int(last) < int(product(shape)) and shape:
        lows, highs = (np.unravel_index(int(n), static(shape)) for n in (first, last))
        region = []
        for low, high, stride in zip(lows, highs, static(_strides(shape)), strict=True):
            length = max(int(high - low), 0)
            # The axis counts in the last run that reaches its stride.
            gaps = [int(gap) for count, gap in runs if (count - 1) * gap >= stride]
            step = max(min(gaps) // stride, 1) if gaps and length else 1
            region.append(Span(int(low), length // step + 1, step))
        yield tuple(region)
