"""Any op, of which all that is known is what it may declare.

An element of its result is some function of the operands' elements at the same position
along the axes that it follows. A test holds each op to the roles that it declares.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Collection, Sequence
from typing import Any

from eqsat.errors import require
from eqsat.ir.affine import inverse
from eqsat.ir.roles import WHOLE, WINDOW, Roles, letters
from eqsat.ir.value import Trait
from eqsat.ops.movement import transpose
from eqsat.prover.indices import ZERO, equal, some, within
from eqsat.prover.laws import Application, Part
from eqsat.prover.meanings import broadcast_shape
from eqsat.prover.paths import NoProof
from eqsat.prover.symbols import Count, Symbolic, Unknown, identical
from eqsat.prover.tables import Index
from eqsat.prover.tensors import Tensor

MOST_OPERANDS = 2
_SUMMED = "z"


class Declared(Symbolic):
    """A part of such an op. A rule calls its methods as they are."""


class Traits(Declared):
    def __init__(self, op: AnyOp) -> None:
        self._op = op

    def has(self, trait: Any) -> Any:
        return self._op.any_layout if trait is Trait.ANY_LAYOUT else self._op.unknown


class _Roles(Declared):
    """Which axes are summed, or read through a window, stays open until a rule asks."""

    def __init__(self, op: AnyOp) -> None:
        self._op, self.follows, self.sources = op, op.roles.follows, op.roles.sources

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._op.in_full, name)


class AnyOp(Declared):
    """The op that the pattern matched on these operands, which have its result's rank."""

    axis_attr, per_axis_attrs = "axis", ("each",)

    def __init__(self, operands: Sequence[Tensor], element: Any) -> None:
        world, rank = operands[0].world, len(operands[0].dims)
        self.path, self.world, self.of = world.path, world, element
        self.matched, self.traits = operands, Traits(self)
        self.unknown = Unknown(self.path)
        world.ranked = world.has_any_op = True
        names = letters(rank)
        ways = dict.fromkeys(itertools.permutations(names + WHOLE * rank, rank))
        spelled = tuple("".join(self.path.choose([*ways])) for _ in operands)
        result = (n if n in "".join(spelled) else WHOLE for n in names)
        self.roles = Roles(spelled, "".join(result))
        self.shape_attr = "" if operands[1:] else self.path.choose(["", "to"])
        self.sizes = [world.size() for _ in names]
        #: By operand, the axis of a sum that can be taken in parts.
        self.summed: dict[int, int] = {}

    def compared(self, kind: str, other: Any) -> Any:
        return self.unknown

    @functools.cached_property
    def any_layout(self) -> bool:
        return self.path.choose([False, True])

    @functools.cached_property
    def in_full(self) -> Roles:
        marks: dict[Roles, None] = {}
        for mark in (WHOLE, WINDOW):
            options = [
                [own, *(own[:i] + _SUMMED + own[i + 1 :] for i in _places(own, mark))]
                for own in (x.replace(WHOLE, mark) for x in self.roles.operands)
            ]
            result = self.roles.result.replace(WHOLE, mark)
            marks |= {Roles(x, result): None for x in itertools.product(*options)}
        roles = self.path.choose([*marks])
        if len(summed := roles.named(_SUMMED)) == len(self.matched):
            self.summed = summed
            _common(self.matched, summed)
        return roles


def _places(names: str, mark: str) -> list[int]:
    return [i for i, name in enumerate(names) if name == mark]


def _common(xs: Sequence[Tensor], axes: dict[int, int]) -> Count:
    return broadcast_shape(xs[0].path, [[xs[i].dims[a]] for i, a in axes.items()])[0]


class AnyFunction(Declared):
    """What a rule gets in place of a `Function`."""

    def __init__(self, op: AnyOp, attrs: dict[str, Any] | None = None) -> None:
        self.op, self.path, axes = op, op.path, range(len(op.sizes))
        subsets = (itertools.combinations(axes, n + 1) for n in axes)
        #: For each axis, the one that it was. For each value of `axis`, what it has become.
        self._attrs = attrs or {
            "each": [*axes],
            "axis": {x: x for x in (*axes, *itertools.chain(*subsets))},
            "to": op.sizes,
        }
        for axis, n in enumerate(op.sizes if op.shape_attr and not attrs else ()):
            for source in op.roles.sources(axis).values():
                given = op.matched[0].dims[source]
                self.path.assume(some(given.equals(1), identical(given, n)))

    def changed(self, names: Collection[str], change: Callable[[Any], Any]) -> Any:
        attrs = dict(self._attrs)
        attrs |= {n: change(attrs[n]) for n in ("each", "to") if n in names}
        if "axis" in names:
            attrs["axis"] = {old: change(now) for old, now in attrs["axis"].items()}
        return AnyFunction(self.op, attrs)

    def giving(self, shape: Sequence[Any]) -> Any:
        return self.changed([self.op.shape_attr], lambda _: shape)

    def roles(self, operands: Sequence[Tensor]) -> Any:
        if self._order() != sorted(self._order()):
            raise NoProof("it asks for the roles of an op whose axes it has moved")
        return _Roles(self.op)

    def shape(self, operands: Sequence[Tensor]) -> tuple[Count, ...]:
        return self(*operands).shape

    def _order(self) -> list[int]:
        order = [*self._attrs["each"]]
        for old, now in self._attrs["axis"].items():
            if isinstance(old, int):
                is_right = now == order.index(old)
            else:
                is_right = [*now] == sorted(map(order.index, old))
            if not is_right:
                raise NoProof("Z3 did not show that the op works along the same axes")
        return order

    def __call__(self, *xs: Tensor) -> Tensor:
        op, order, to = self.op, self._order(), self._attrs["to"]
        moved = [axis for axis, old in enumerate(order) if axis != old]
        if moved and op.any_layout:
            back, call = inverse(order), op.world.call
            found = _applied(
                op, [call(transpose, x, back) for x in xs], [to[i] for i in back]
            )
            return call(transpose, found, order)  # type: ignore[no-any-return]
        if not all(map(op.roles.sources, moved)):
            raise NoProof("Z3 did not show that the op works along the same axes")
        return _applied(op, xs, to)


def _applied(op: AnyOp, xs: Sequence[Tensor], to: Sequence[Any]) -> Tensor:
    world, path, roles = op.world, op.path, op.roles
    for i, (x, first) in enumerate(zip(xs, op.matched, strict=True)):
        require(len(x.dims) == len(op.sizes), "the op has another rank")
        for axis in _places(roles.operands[i], WHOLE):
            if axis != op.summed.get(i):
                path.need(equal(x.extents[axis], first.extents[axis]))
    sources = [roles.sources(axis) for axis in range(len(op.sizes))]
    dims = [_common(xs, s) if s else n for s, n in zip(sources, op.sizes, strict=True)]
    if op.shape_attr:
        own, dims = dims, world.sizes(to)
        for source, m, n in zip(sources, own, dims, strict=True):
            path.need(some(equal(m.value, n.value), bool(source) and m.equals(1)))
    made_of = [op, *xs, dims]

    def part(i: int, index: Index) -> Part:
        x, axes = xs[i], _places(roles.operands[i], WHOLE)
        summed = axes.index(op.summed[i]) if op.summed else None
        extents = [x.extents[axis] for axis in axes]
        if summed is not None:
            extents[summed] = _common(xs, op.summed).value

        def element(at: Index) -> Any:
            place = [
                at[axes.index(a)] if a in axes else index[roles.follows(i, a) or 0]
                for a in range(len(x.dims))
            ]
            axis = zip(x.extents, place, strict=True)
            return x.term([path.either(equal(n, 1), ZERO, j) for n, j in axis])

        return Part(extents, element, x.of, summed)

    def read(index: Index) -> Any:
        parts = [part(i, index) for i in range(len(xs))]
        position = [i for i, source in zip(index, sources, strict=True) if not source]
        value, exists = made.as_term(index), within(index, made.extents)
        world.laws.applications.append(Application(op, value, exists, parts, position))
        return value

    made = Tensor(world, made_of, dims, op.of, read)
    made.splat = False
    return made
