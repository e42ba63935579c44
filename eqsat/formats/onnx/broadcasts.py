"""Dynamic sizes that meet in one op. ONNX repeats an operand along one that is 1.

Such a repeat is a lookup, which no rule sees through. So sizes that the file names
alike are taken to be equal, and the program checks that.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

from eqsat.errors import require
from eqsat.formats.graph.conditions import MISFIT, Assertions
from eqsat.ir.sizes import Dim, Symbol, bounds, larger, smaller, symbols
from eqsat.ir.value import Value
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops.constants import extent


class Meetings:
    """What is known of the sizes in one model."""

    def __init__(self, all_equal: bool) -> None:
        """With `all_equal`, their names do not count."""
        self._all_equal = all_equal
        self.names: dict[Symbol, str] = {}
        #: For each size that a broadcast gave, those that went into it.
        self._members: dict[Dim, frozenset[Dim]] = {}

    def are_equal(self, sizes: Iterable[Dim]) -> bool:
        """Whether to take them for equal."""
        sizes = set(sizes)
        if any(bounds(size)[1] == 1 for size in sizes) and len(sizes) > 1:
            return False
        names = {frozenset(self.names.get(s, s) for s in symbols(n)) for n in sizes}
        is_alike = bool(self.names) and len(names) == 1
        return self._all_equal or (is_alike and sizes.isdisjoint(self._members))

    def joined(self, sizes: Iterable[Dim]) -> Dim:
        """The one that is not 1, if any."""
        members = frozenset(m for n in sizes for m in self._members.get(n, [n]))
        ordered = sorted(members, key=repr)
        if fixed := [n for n in ordered if isinstance(n, int)]:
            return fixed[0]
        size = functools.reduce(larger, ordered) * functools.reduce(
            smaller, [1, *ordered]
        )
        self._members[size] = members
        return size


class Broadcasts(Assertions):
    """The conditions of one node."""

    def __init__(self, meetings: Meetings) -> None:
        super().__init__()
        self._meetings = meetings
        self._repeats: set[tuple[Dim, Dim]] = set()

    def _met(self, sizes: set[Dim]) -> Dim:
        if len(sizes) == 1 or self._meetings.are_equal(sizes):
            return super()._met(sizes)
        whole = self._meetings.joined(sizes)
        for size in sorted(sizes - {whole}, key=repr):
            self._repeat(size, whole)
        return whole

    def _repeat(self, size: Dim, whole: Dim) -> None:
        require(not isinstance(size, int), "the sizes differ")
        self._repeats.add((size, whole))
        self.add(
            ew.or_(*(ew.equal(extent(size), extent(n)) for n in (whole, 1))), MISFIT
        )

    def stretched(self, x: Value, shape: Sequence[Dim]) -> Value:
        equal, whole = [], []
        for size, wanted in zip(x.shape, shape, strict=True):
            repeats = (size, wanted) in self._repeats
            if not (repeats or size in (1, wanted) or isinstance(size, int)):
                repeats = not self._meetings.are_equal([size, wanted])
            if repeats:
                self._repeat(size, wanted)
            equal.append(size if repeats else wanted)
            whole.append(1 if size == 1 else wanted)
        return mv.broadcast(super().stretched(x, equal), whole)
