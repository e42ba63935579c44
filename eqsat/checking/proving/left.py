"""The most general term that matches a pattern. What cannot be a symbol is a decision."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import z3

from eqsat.checking.proving import tensors
from eqsat.checking.proving.calls import Calls
from eqsat.checking.proving.paths import NoProof
from eqsat.checking.proving.symbols import Number
from eqsat.checking.proving.tensors import Tensor, World
from eqsat.egraph.query import is_many
from eqsat.egraph.rule import Function
from eqsat.errors import require
from eqsat.ir.types import I1, Element
from eqsat.ir.value import Op, Pattern, Trait, Variable
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops import products as pr
from eqsat.ops import reductions, resampling

_CONVOLUTIONS = (pr.conv, pr.depthwise_conv, pr.conv_transpose)
_KNOWN = (
    *(mv.transpose, mv.reshape, mv.broadcast, mv.slice_, mv.pad, mv.reverse, mv.concat),
    *(pr.matmul, reductions.reduce, reductions.softmax, resampling.resize),
    *_CONVOLUTIONS,
)


class Left:
    """The first operand with a free type gets `element`. Free ranks go up to `rank`."""

    def __init__(
        self,
        world: World,
        calls: Calls,
        elements: Sequence[Element],
        element: Element,
        rank: int,
    ) -> None:
        self._world, self._path, self._calls = world, world.path, calls
        self._elements, self._first, self._most = elements, [element], rank
        self._built: dict[Pattern, Tensor] = {}
        self.bound: dict[str, Any] = {}
        self.ranks: list[int] = []  #: those that were free

    def _rank(self) -> int:
        self.ranks.append(self._path.choose(range(self._most + 1)))
        return self.ranks[-1]

    def _element(self) -> Element:
        self._world.typed |= not self._first
        return self._first.pop() if self._first else self._path.choose(self._elements)

    def _wider(self, x: Tensor) -> list[Element]:
        self._world.typed = True
        return [e for e in self._elements if e.kind == x.of.kind and e.bits > x.of.bits]

    def build(
        self, item: Any, rank: int | None = None, element: Element | None = None
    ) -> Tensor:
        """`rank` and `element` are what the op above demands, if it does."""
        if is_many(item):
            raise NoProof("it takes any number of operands")
        if isinstance(item, Pattern):
            if item not in self._built:
                self._built[item] = self._term(item, rank, element)
            return self._built[item]
        if isinstance(item, Variable) and item.name in self.bound:
            return self.bound[item.name]  # type: ignore[no-any-return]
        rank = self._rank() if rank is None else rank
        made = tensors.operand(self._world, rank, element or self._element())
        if isinstance(item, Variable):
            self.bound[item.name] = made
            return made
        if not isinstance(item, int | float):
            raise NoProof("its pattern holds a term")
        self._world.typed = True
        require(not made.of.is_integer or item % 1 == 0, "no such integer")
        with np.errstate(all="ignore"):
            held = np.asarray(item).astype(made.of.dtype).item()
        require(held == item, "the type has no such number")
        made.splat = Number(self._path, self._world.literal(item, made.of), made.of)
        self._path.assume(made.fixed)
        return made

    def _op(self, pattern: Pattern) -> Op[...]:
        if isinstance(pattern.op, Op):
            if pattern.op not in ew.KINDS and pattern.op not in _KNOWN:
                raise NoProof(f"{pattern.op} is not modelled")
            return pattern.op
        if pattern.family != "elementwise" or any(map(is_many, pattern.args)):
            raise NoProof("it is for any op, or any number of operands")
        if pattern.op.name in self.bound:
            return self.bound[pattern.op.name].op  # type: ignore[no-any-return]
        return self._path.choose(
            [op for op in ew.KINDS if op.arity == len(pattern.args)]
        )

    def _term(
        self, pattern: Pattern, rank: int | None, element: Element | None
    ) -> Tensor:
        op = self._op(pattern)
        xs = self._operands(op, pattern.args, rank, element)
        require(xs[0].dims or op not in (mv.pad, mv.slice_), "it is no op at rank 0")
        if isinstance(pattern.op, Variable):
            if pattern.op.name not in self.bound:
                free = tuple(self._attribute(op, name, xs) for name in op.attr_names)
                self.bound[pattern.op.name] = Function(op, free)
            attrs = list(self.bound[pattern.op.name].attrs)
        else:
            attrs = list(pattern.attrs)
        for i, (name, wanted) in enumerate(zip(op.attr_names, attrs, strict=True)):
            if isinstance(wanted, Variable):
                if wanted.name not in self.bound:
                    self.bound[wanted.name] = self._attribute(op, name, xs)
                attrs[i] = self.bound[wanted.name]
        return self._calls.applied(op, *op.arguments(xs, attrs))

    def _operands(
        self,
        op: Op[...],
        args: Sequence[Any],
        rank: int | None,
        element: Element | None,
    ) -> list[Tensor]:
        if op in _CONVOLUTIONS:
            x = self.build(args[0], 4)
            w = self.build(args[1], 4 - (op is pr.depthwise_conv), x.of)
            wide = self._path.choose([x.of, *self._wider(x)])
            return [x, w, self.build(args[2], 4, wide)]
        if op is pr.matmul:
            a = self.build(args[0], self._path.choose([2, 3]) if rank is None else rank)
            return [a, self.build(args[1], len(a.dims), a.of)]
        if op is mv.pad:
            x = self.build(args[0], rank, element)
            return [x, self.build(args[1], 0, x.of)]
        if op is resampling.resize:
            return [self.build(args[0], 4)]
        keeps = Trait.REARRANGES in op.traits or op in (
            ew.add,
            ew.sub,
            ew.mul,
            ew.select,
        )
        rank, element = None if op is mv.reshape else rank, element if keeps else None
        xs: list[Tensor] = []
        for arg in args:
            is_condition = op is ew.select and not xs
            xs.append(self.build(arg, rank, I1 if is_condition else element))
            rank, element = len(xs[0].dims), element if is_condition else xs[-1].of
        return xs

    def _attribute(self, op: Op[...], name: str, xs: Sequence[Tensor]) -> Any:
        choose, size, axes = self._path.choose, self._world.size, range(len(xs[0].dims))

        def pair(least: int | None) -> Any:
            return size(least, dynamic=False), size(least, dynamic=False)

        if name == "perm":
            return choose(list(itertools.permutations(axes)))
        if name == "axis":
            return choose(axes)
        if name == "axes":
            subsets = (itertools.combinations(axes, n) for n in range(len(axes) + 1))
            return choose([*itertools.chain(*subsets)])
        if name == "combine":
            return choose(list(reductions.COMBINERS))
        if name == "to" and op in (mv.reshape, mv.broadcast):
            return tuple(
                size() for _ in (range(self._rank()) if op is mv.reshape else axes)
            )
        if name == "to":
            self._world.typed = True
            return choose(self._elements)
        if name in ("starts", "sizes", "low", "high"):
            return tuple(size(None) for _ in axes)
        if name in ("steps", "interior"):
            given = choose([(), axes])
            return tuple(
                size(None) if name == "steps" else size(0, False) for _ in given
            )
        if name == "widen":
            return choose([None, *self._wider(xs[0])])
        if name == "window" and op is pr.conv_transpose:
            return pr.Window(pair(1), (1, 1), (pair(None), pair(None)))
        if name == "window":
            return pr.Window(pair(1), pair(1), (pair(0), pair(0)))
        if name == "zero_points":
            if not xs[0].of.is_integer:
                return 0, 0
            points, top = pair(None), 1 << xs[0].of.bits - 1
            self._path.assume(*(z3.And(-top <= n.value, n.value < top) for n in points))
            return points
        if name in ("rows", "columns"):
            return resampling.Sampling(*pair(1), *pair(None))
        raise NoProof(f"the {name} of {op} is not modelled")
