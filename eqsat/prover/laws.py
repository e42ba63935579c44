"""What holds for every element of a tensor, stated at the few positions that matter.

Z3 is given no quantifiers. "For some position" gets a variable of its own, a witness.
"For all positions" is stated at the witnesses that there are, once both sides are read.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import z3

from eqsat.prover.cases import Cases
from eqsat.prover.indices import ZERO, Poly, equal, every, implies, same, within
from eqsat.prover.tables import Index


class Part(NamedTuple):
    """The elements of one operand that a result is computed from."""

    extents: Index
    element: Callable[[Index], Any]
    of: Any  #: their type
    summed: int | None = None  #: the axis over whose pieces the result is a sum


class Application(NamedTuple):
    """A result that depends on nothing but its function, its parts and its position."""

    function: Hashable
    value: Any
    exists: Any  #: whether its index is in range
    parts: Sequence[Part]
    position: Index = ()


class Bound(NamedTuple):
    """Something that holds at each position in a range, such as "the maximum is no less"."""

    extents: Index
    holds: Callable[[Index], Any]
    witnesses: Sequence[Index]


@dataclass
class Laws:
    cases: Cases
    applications: list[Application] = field(default_factory=list)
    bounds: list[Bound] = field(default_factory=list)
    #: Of functions that never decrease: each argument, and the result.
    rising: list[tuple[Hashable, Any, Any]] = field(default_factory=list)
    #: What holds at any index of a tensor, given the compared one and its extents.
    throughout: list[Callable[[Index, Index], Any]] = field(default_factory=list)
    #: The elements whose laws are listed.
    known: set[Hashable] = field(default_factory=set)

    def forget(self) -> None:
        """For another reading, in which ops and types that were open are settled."""
        self.applications, self.bounds, self.rising, self.known = [], [], [], set()

    def witness(self, extents: Index) -> Index:
        return [Poly.variable(self.cases.path.name("w")) for _ in extents]

    def state(self, index: Index, extents: Index) -> None:
        """Stating a law reads more elements. Those get none, or it would never end."""
        assume = self.cases.path.assume
        assume(*[holds(index, extents) for holds in self.throughout])
        bounds, applications = [*self.bounds], [*self.applications]
        for bound, other in itertools.product(bounds, repeat=2):
            for at in (w for w in other.witnesses if len(w) == len(bound.extents)):
                assume(implies(within(at, bound.extents), bound.holds(at)))
        for a, b in itertools.combinations(applications, 2):
            if self._are_alike(a, b):
                assume(implies(self._agree(a, b), same(a.value, b.value)))
        if applications[2:] and applications[0].parts[0].summed is not None:
            assume(self._adds_up(applications[0], applications[1:]))
        for (f, x, fx), (g, y, gy) in itertools.permutations(self.rising, 2):
            if bounds and f is g:
                assume(implies(x <= y, fx <= gy))

    def _are_alike(self, a: Application, b: Application) -> bool:
        return a.function is b.function and all(
            len(p.extents) == len(q.extents) and self.cases.same(p.of, q.of) is True
            for p, q in zip(a.parts, b.parts, strict=True)
        )

    def _agree(self, a: Application, b: Application, start: Poly | None = None) -> Any:
        """Whether b reads what a does, or with `start`, a piece of that."""
        found = [a.exists, b.exists, *map(equal, a.position, b.position)]
        for whole, part in zip(a.parts, b.parts, strict=True):
            at = self.witness(part.extents)
            there = [*at]
            for axis, sizes in enumerate(zip(whole.extents, part.extents, strict=True)):
                if start is not None and axis == part.summed:
                    there[axis] += start
                else:
                    found.append(equal(*sizes))
            is_same = same(whole.element(there), part.element(at))
            found.append(implies(within(at, part.extents), is_same))
        return every(*found)

    def _adds_up(self, whole: Application, pieces: Sequence[Application]) -> Any:
        if not (
            z3.is_real(whole.value) and all(self._are_alike(whole, x) for x in pieces)
        ):
            return True
        firsts = (x.parts[0] for x in (whole, *pieces))
        length, *lengths = (part.extents[part.summed or 0] for part in firsts)
        *starts, end = itertools.accumulate(lengths, initial=ZERO)
        agree = (self._agree(whole, *x) for x in zip(pieces, starts, strict=True))
        total = z3.Sum([x.value for x in pieces])
        return implies(every(equal(end, length), *agree), whole.value == total)
