"""Work that goes row by row: elementwise ops, sums along a row, and rows joined end to end.

That is a norm, a softmax or a rotary embedding. A row is read once for each sum and
once more for the result, from the nearest cache. Nothing between is stored.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence

from eqsat.errors import require
from eqsat.ir.sizes import Dim, product
from eqsat.ir.types import F32
from eqsat.ir.value import Value
from eqsat.ir.walks import postorder
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops.reductions import reduce
from eqsat.targets.cpu.kernels.code import Number, Vector, covering, host, least
from eqsat.targets.cpu.kernels.epilogue import Group, Operand, Output
from eqsat.targets.cpu.kernels.functions import applied, is_supported
from eqsat.targets.cpu.kernels.tiles import spread

#: The elements that a workgroup takes, about.
_SHARE = 1 << 13
#: The sums that go on side by side, since each must wait for its last step.
_CHAINS = 4
_LEAST_LANES = 4
_COMBINED = {
    ew.add: ("addf", "add", 0),
    ew.maximum: ("maximumf", "maximumf", -math.inf),
}


def row_count(v: Value) -> Dim:
    return product(v.shape[:-1])


def goes_by_rows(v: Value) -> bool:
    """Whether each row of v follows from the same row of its operands."""
    if not all(
        x.rank and isinstance(x.shape[-1], int) and 0 not in x.shape
        for x in (v, *v.args)
    ):
        return False
    if v.op is reduce:
        return v.element is F32 and v.combine in _COMBINED and v.axes == (v.rank - 1,)
    if v.op is mv.concat:
        wide = all(int(x.shape[-1]) >= _LEAST_LANES for x in v.args)
        return v.element is F32 and v.axis == v.rank - 1 and wide
    if v.op is mv.reshape:
        return v.shape[-1] == v.args[0].shape[-1]
    return is_supported(v)


def lanes_of(terms: Collection[Value]) -> int:
    """The widest vector that fits in every row, but for rows of one element."""
    widths = {int(x.shape[-1]) for v in terms for x in (v, *v.args)} - {1}
    lanes = min([host().lanes, *widths])
    require(widths and lanes >= _LEAST_LANES, "its rows are too short")
    return 1 << lanes.bit_length() - 1


class _Row:
    """One row of each of the terms."""

    def __init__(
        self,
        out: Output,
        terms: Sequence[Value],
        new: Mapping[Value, Value],
        row: Number,
    ) -> None:
        self._code, self._terms, self._new, self._row = out.code, set(terms), new, row
        #: The terms of one column, each in all lanes.
        self._single: dict[Value, Vector] = {}
        for v in terms:
            if v.shape[-1] == 1:
                self._single[v] = (
                    self._reduced(v) if v.op is reduce else self.vector(v, 0, 0)
                )

    def _ends(self, v: Value) -> set[int]:
        """The columns where v passes from one of the joined rows to the next."""
        ends: dict[Value, set[int]] = {}
        for term in filter(
            self._terms.__contains__, postorder([v], _Outside(self._terms))
        ):
            found, start = set[int](), 0
            for x in term.args if term.shape[-1] != 1 else ():
                if x.shape[-1] != 1 or term.op is mv.concat:
                    found |= {start + n for n in (0, *ends.get(x, ()))}
                start += int(x.shape[-1]) * (term.op is mv.concat)
            ends[term] = found
        return {0, *ends.get(v, ()), int(v.shape[-1])}

    def parts(self, v: Value) -> Iterator[tuple[int, int]]:
        """The start and the width of each stretch of v that one loop can take."""
        for start, end in itertools.pairwise(sorted(self._ends(v))):
            require(end - start >= self._code.lanes, "a part is narrower than a vector")
            yield start, end - start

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
        totals = [code.splat(neutral)] * min(_CHAINS, -(-int(x.shape[-1]) // lanes))
        for start, width in self.parts(x):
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


def by_rows(group: Group, terms: Sequence[Value], new: Mapping[Value, Value]) -> Value:
    """`terms` has operands first, and ends in the group's root."""
    out, v = Output(group, new, lanes_of(terms)), group.root
    code, count = out.code, row_count(v)
    each = max(_SHARE // max(int(x.shape[-1]) for t in terms for x in t.args), 1)
    first = code.workgroup * each
    for number in code.range(least(first + each, code.size(count)), first):
        row, position = _Row(out, terms, new, number), code.digits(number, v.shape[:-1])
        if v.shape[-1] == 1:
            out.store(row.vector(v, 0, 0), [*position, 0])
            continue
        for start, width in row.parts(v):
            for i in code.range(width, step=code.lanes):
                [at] = spread(code, i, 1, width, code.lanes)
                out.store(row.vector(v, start, at), [*position, start + at])
    return out.finished("rows", covering(count, each))
