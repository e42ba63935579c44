"""Work that goes row by row: elementwise ops, sums along a row, and rows joined end to end.

That is a norm, a softmax or a rotary embedding. A row is read once for each sum and
once more for the result, from the nearest cache. Nothing between is stored.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from eqsat.errors import require
from eqsat.extract.work import sizes
from eqsat.ir.sizes import Dim, is_static, product, static
from eqsat.ir.types import F32, I32
from eqsat.ir.value import Value
from eqsat.ir.walks import postorder
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops.reductions import reduce
from eqsat.targets.cpu.kernels.code import Buffer, Code, Vector
from eqsat.targets.cpu.kernels.conversions import FLOATS
from eqsat.targets.cpu.kernels.epilogue import Group, Operand, Output
from eqsat.targets.cpu.kernels.formats import Row
from eqsat.targets.cpu.kernels.functions import applied, is_supported
from eqsat.targets.cpu.kernels.loops import Number, covering, least
from eqsat.targets.cpu.kernels.prepared import Arrangement
from eqsat.targets.cpu.kernels.tiles import computed_rows
from eqsat.targets.cpu.machine import machine

#: The elements that a workgroup takes, about.
_SHARE = 1 << 13
#: The sums that go on side by side, since each must wait for its last step.
_CHAINS = 4
_LEAST_LANES = 4
_COMBINED = {
    ew.add: ("addf", "add", 0),
    ew.maximum: ("maximumf", "maximumf", -math.inf),
    ew.minimum: ("minimumf", "minimumf", math.inf),
}


def row_count(v: Value) -> Dim:
    return product(v.shape[:-1])


def goes_by_rows(v: Value) -> bool:
    """Whether each row of v follows from the same row of its operands."""
    if not all(x.rank and 0 not in x.shape for x in (v, *v.args)):
        return False
    if v.op is reduce:
        return v.element is F32 and v.combine in _COMBINED and v.axes == (v.rank - 1,)
    if v.op is mv.concat:
        widths = [x.shape[-1] for x in v.args]
        wide = is_static(widths) and min(static(widths)) >= _LEAST_LANES
        return v.element in FLOATS and v.axis == v.rank - 1 and wide
    if v.op is mv.reshape:
        return v.shape[-1] == v.args[0].shape[-1]
    return is_supported(v)


def lanes_of(terms: Collection[Value]) -> int:
    """The widest vector that fits in every row, but for rows of one element."""
    widths = {x.shape[-1] for v in terms for x in (v, *v.args)} - {1}
    lanes = min([machine().lanes, *(n for n in widths if isinstance(n, int))])
    require(widths and lanes >= _LEAST_LANES, "its rows are too short")
    return 1 << lanes.bit_length() - 1


class _Row:
    """One row of each of the terms."""

    def __init__(
        self,
        code: Code,
        terms: Sequence[Value],
        new: Mapping[Value, Value],
        row: Number,
    ) -> None:
        self._code, self._terms, self._new, self._row = code, set(terms), new, row
        #: The terms of one column, each in all lanes.
        self._single: dict[Value, Vector] = {}
        for v in terms:
            if v.shape[-1] == 1:
                self._single[v] = (
                    self._reduced(v) if v.op is reduce else self.vector(v, 0, 0)
                )

    def _joints(self, v: Value) -> list[int]:
        """The columns where v passes from one of the joined rows to the next."""
        joints: dict[Value, set[int]] = {}
        for term in postorder([v], _Outside(self._terms)):
            found, start = set[int](), 0
            for x in term.args if term.shape[-1] != 1 else ():
                found |= {start + n for n in (0, *joints.get(x, ()))}
                start += int(x.shape[-1]) if term.op is mv.concat else 0
            joints[term] = found
        return sorted({0, *joints.get(v, ())})

    def parts(self, v: Value) -> Iterator[tuple[int, Dim]]:
        """The start and the width of each stretch of v that one loop can take."""
        starts = self._joints(v)
        for start, end in zip(starts, [*starts[1:], v.shape[-1]], strict=True):
            fits = not isinstance(end, int) or end - start >= self._code.lanes
            require(fits, "a part is narrower than a vector")
            yield start, end - start

    def vectors(
        self, v: Value, carried: list[Vector] | None = None
    ) -> Iterator[tuple[Number, Vector]]:
        """The loops over a row: each vector with its column. The last may overlap."""
        code = self._code
        for start, width in self.parts(v):
            for i in code.range(code.size(width), step=code.lanes, carried=carried):
                [at] = code.spread(i, 1, width, code.lanes)
                yield start + at, self.vector(v, start, at)

    def vector(self, root: Value, start: int, i: Number) -> Vector:
        """The vector at column `start + i`, within the part that begins at `start`."""

        @functools.cache
        def computed(v: Value, start: int) -> Vector:
            if v in self._single:
                return self._single[v]
            if v not in self._terms:
                return read(v, v, start)
            if v.op is mv.concat:
                for x in v.args:
                    if start < int(x.shape[-1]):
                        return computed(x, start)
                    start -= int(x.shape[-1])
            if v.op is mv.reshape:
                return computed(v.args[0], start)
            operands = (
                computed(x, start) if x in self._terms else read(x, v, start)
                for x in v.args
            )
            return applied(self._code, v, [*operands])

        def read(x: Value, like: Value, start: int) -> Vector:
            flat = mv.broadcast(self._new.get(x, x), like.shape)
            operand = Operand(flat, self._code.lanes, rows=True)
            return operand.load(self._code, [self._row, start + i])

        return computed(root, start)

    def _reduced(self, v: Value) -> Vector:
        code, lanes, [x] = self._code, self._code.lanes, v.args
        name, kind, neutral = _COMBINED[v.combine]
        combine = functools.partial(code.apply, f"arith.{name}")
        if not isinstance(length := x.shape[-1], int):
            totals = [code.splat(neutral)]
            for i, found in self.vectors(x, totals):
                there = code.first(code.size(length) - i)
                totals[0] = combine(totals[0], code.select(there, found, neutral))
            return code.across(totals[0], kind)
        totals = [code.splat(neutral)] * min(_CHAINS, -(-length // lanes))
        for start, size in self.parts(x):
            width = int(size)
            whole = width - width % (len(totals) * lanes)
            for i in code.range(whole, step=len(totals) * lanes, carried=totals):
                totals[:] = [
                    combine(t, self.vector(x, start, i + j * lanes))
                    for j, t in enumerate(totals)
                ]
            for j, column in enumerate(range(whole, width, lanes)):
                found = self.vector(x, start, min(column, width - lanes))
                if (again := column + lanes - width) > 0:
                    found = code.select(code.first(again), neutral, found)
                totals[j] = combine(totals[j], found)
        return code.across(functools.reduce(combine, totals), kind)


class _Outside:
    def __init__(self, terms: Collection[Value]) -> None:
        self._terms = terms

    def __contains__(self, v: object) -> bool:
        return v not in self._terms


def _rows(
    code: Code, count: Dim, terms: Sequence[Value], needed: Number | None = None
) -> tuple[Iterator[Number], Dim]:
    """The loop over a workgroup's share of so many rows, and the number of workgroups."""
    each = max(_SHARE // max(sizes(x.shape[-1] for t in terms for x in t.args)), 1)
    first = code.workgroup * each
    loop = code.range(least(first + each, needed or code.size(count)), first)
    return loop, covering(count, each)


def by_rows(group: Group, terms: Sequence[Value], new: Mapping[Value, Value]) -> Value:
    """`terms` has operands first, and ends in the group's root."""
    out, v = Output(group, new, lanes_of(terms)), group.root
    numbers, workgroups = _rows(code := out.code, row_count(v), terms)
    for number in numbers:
        row, position = (
            _Row(code, terms, new, number),
            code.digits(number, v.shape[:-1]),
        )
        is_single = v.shape[-1] == 1
        for at, x in [(0, row.vector(v, 0, 0))] if is_single else row.vectors(v):
            out.store(x, [*position, at])
    return out.finished("rows", workgroups)


def _stores(
    code: Code, order: Arrangement, matrix: Number, row: Number, carried: list[Vector]
) -> Iterator[tuple[Number, Callable[[Vector], None]]]:
    for cut in code.range(int(covering(order.length, order.stretch)), carried=carried):
        first, start = cut * order.stretch, order.start(code, matrix, cut, row)
        for i in code.range(
            least(order.stretch, order.length - first), step=code.lanes, carried=carried
        ):
            at = start + i * order.tile.rows
            yield first + i, functools.partial(code.store, buffer=code.output, i=at)


def _butterflies(x: Vector) -> Vector:
    """Hadamard's transform of the lanes."""
    code, lanes = x.code, range(x.lanes)
    for half in (1 << n for n in range(x.lanes.bit_length() - 1)):
        signs = [x.lanes if i & half else 0 for i in lanes]
        signs_ = code.shuffled(code.splat(1), signs, code.splat(-1))
        x = code.fma(x, signs_, code.shuffled(x, [i ^ half for i in lanes]))
    return x


def _rotated(
    code: Code, row: _Row, x: Value, block: int, room: Buffer, carried: list[Vector]
) -> Iterator[tuple[Number, Vector]]:
    """The vectors of `hadamard(x, block)`, each with its column."""
    if block == 1:
        yield from row.vectors(x, carried)
        return
    for at, found in row.vectors(x):
        code.store(found, room, at)
    places = range(0, block, code.lanes)
    for first in code.range(int(x.shape[-1]), step=block, carried=carried):
        parts = [_butterflies(code.load(room, first + i)) for i in places]
        for half in (1 << n for n in range(len(parts).bit_length() - 1)):
            parts = [
                parts[i ^ half] - each if i & half else each + parts[i ^ half]
                for i, each in enumerate(parts)
            ]
        yield from zip((first + i for i in places), parts, strict=True)


def prepared_rows(terms: Sequence[Value], new: Mapping[Value, Value]) -> Value:
    """The same, where the last term puts each row into a product's format."""
    *before, v = terms
    [x], order, form = v.args, v.arrangement, v.arrangement.form
    code = Code(lanes := order.lanes, v.shape, v.element)
    elements = code.scratch(size := order.length * form.per_word)
    for i in range(int(x.shape[-1]) // lanes * lanes, size, lanes):
        code.store(code.splat(0), elements, i)
    count = v.shape[0] * order.height
    needed = code.size(count)
    needed = computed_rows(x.shape[-2], needed, code) if v.shape[0] == 1 else needed
    numbers, workgroups = _rows(code, count, terms, needed)
    for number in numbers:
        matrix, row = code.digits(number, [v.shape[0], order.height])
        height = code.size(x.shape[-2])
        source = _Row(code, before, new, matrix * height + least(row, height - 1))
        largest = [code.splat(0, I32)]
        for at, found in _rotated(code, source, x, order.rotation, elements, largest):
            code.store(found, elements, at)
            # As integers, magnitudes keep their order, and NaN is above all.
            largest[0] = code.apply("arith.maxsi", largest[0], abs(found).bits_as(I32))
        top = code.across(largest[0], "maxsi").bits_as(F32)
        stores = functools.partial(_stores, code, order, matrix, row)
        both = form.row(Row(code, elements, top, stores), form.instruction)
        for i, each in enumerate(both):
            at = order.scale(code, matrix, row) + i
            code.store_one(each.bits_as(v.element), code.output, at)
    return code.finished("prepare", workgroups)
