"""The shapes that a traced graph holds for."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import sympy
import torch

from eqsat.errors import Declined
from eqsat.formats.graph.conditions import Conditions
from eqsat.formats.torch import Mismatch
from eqsat.formats.torch.scalars import Scalars, expression_of
from eqsat.formats.torch.tracing import Trace, user_inputs
from eqsat.ir.types import Array
from eqsat.ops import arithmetic as ew

Shapes = tuple[tuple[int, ...], ...]
Sizes = dict[sympy.Symbol, int]
Symbols = frozenset[sympy.Symbol]
#: Of up to this many dynamic sizes, every choice is tried at 1.
_FEW = 3


def shapes_of(arrays: Sequence[Array]) -> Shapes:
    return tuple(x.shape for x in arrays)


class Domain:
    """Describes the tensors among a program's inputs, whose names are given."""

    def __init__(self, trace: Trace, names: Sequence[str]) -> None:
        traced = (node.meta.get("val") for node in user_inputs(trace.program))
        fakes = [x for x in traced if isinstance(x, torch.Tensor)]
        self.names = names
        self._shapes = [[*map(expression_of, x.shape)] for x in fakes]
        #: For messages, the first axis that has each symbol.
        self._places: dict[sympy.Symbol, str] = {}
        least: Sizes = {}
        for name, shape, stated in zip(names, self._shapes, trace.least, strict=True):
            for axis, size in enumerate(shape):
                for symbol in size.free_symbols:
                    self._places.setdefault(symbol, f"axis {axis} of {name}")
                if size.is_Symbol:
                    least[size] = max(least.get(size, 1), stated.get(axis, 1))
        self._facts: Any = fakes[0].fake_mode.shape_env if self._places else None  # type: ignore[attr-defined]
        self._least = least
        #: Sizes that may not all be 1, since the model then computes something else.
        self.not_all_one: list[Symbols] = []
        self.sizes = functools.lru_cache(1024)(self._sizes)

    @property
    def is_static(self) -> bool:
        return not self._places

    @property
    def shapes(self) -> list[list[int | None]]:
        """Those of the inputs, with None for each dynamic size."""
        return [[int(n) if n.is_Integer else None for n in s] for s in self._shapes]

    @property
    def _ranges(self) -> dict[sympy.Symbol, tuple[Any, Any]]:
        """Tracing takes a size to be 2 or more, and yet its graph mostly holds for 1."""
        return {
            s: (ends.lower if ends.lower > 2 else self._least.get(s, 1), ends.upper)
            for s in sorted(self._places, key=str)
            for ends in [self._facts.bound_sympy(s)]
        }

    @property
    def _guards(self) -> list[Any]:
        """What tracing took for granted. Decomposing the graph may add to it."""
        guards = self._facts.guards if self._places else []
        return [g.expr for g in guards if g.expr.free_symbols <= self._places.keys()]

    def _traced_for(self, guard: Any) -> str:
        names = {s: sympy.Symbol(f"({where})") for s, where in self._places.items()}
        return f"the model was traced for sizes where {guard.xreplace(names)}"

    def _not_traced_for(self, ones: Symbols) -> str:
        where = " and ".join(sorted(self._places[s] for s in ones))
        return (
            f"{where} may not be 1, since the model then takes another way than was traced;"
            " compile it for that size too"
        )

    def require(self, scalars: Scalars, conditions: Conditions) -> None:
        """Make the program itself check what `sizes` does."""
        for symbol, (low, high) in self._ranges.items():
            size, top = scalars.size(symbol), f"to {high}" if high.is_Integer else "up"
            message = f"{self._places[symbol]} may be from {low} {top}"
            conditions.at_least(size, int(low), message)
            if high.is_Integer:
                conditions.at_least(int(high), size, message)
        for ones in self.not_all_one:
            total = sum(map(scalars.size, ones))
            conditions.at_least(total, len(ones) + 1, self._not_traced_for(ones))
        for guard in self._guards:
            with contextlib.suppress(Declined):  # the terms check what they rely on
                ways = (each.term(guard) for each in (scalars, scalars.at_least_two()))
                conditions.add(ew.or_(*ways), self._traced_for(guard))

    def _axes(self, shapes: Shapes) -> Iterator[tuple[str, Any, int]]:
        for name, wanted, shape in zip(self.names, self._shapes, shapes, strict=True):
            fixed = zip(wanted, shape, strict=False)
            if len(wanted) != len(shape) or any(
                w.is_number and w != n for w, n in fixed
            ):
                text = ", ".join(str(w) if w.is_number else "any" for w in wanted)
                raise Mismatch(
                    f"{name} has shape {list(shape)}, but was compiled for [{text}];"
                    " see dynamic_shapes="
                )
            for axis, (size, n) in enumerate(zip(wanted, shape, strict=True)):
                if not size.is_number:
                    yield f"axis {axis} of {name}", size, n

    def _sizes(self, shapes: Shapes) -> Sizes:
        """The value of each dynamic size, or a `Mismatch` that names what does not fit."""
        sizes: Sizes = {}
        first: dict[sympy.Symbol, str] = {}
        ranges = self._ranges
        for where, size, n in sorted(
            self._axes(shapes), key=lambda a: not a[1].is_Symbol
        ):
            for symbol in size.free_symbols - sizes.keys():  # as in `2 * n`
                solved = [n] if size.is_Symbol else _whole(size - n, symbol)
                ends = [size.subs(symbol, end) for end in ranges[symbol]]
                if not solved or not ends[0] <= n <= ends[1]:
                    top = f"to {ends[1]}" if ends[1].is_Integer else "up"
                    form = "" if size.is_Symbol else f", as {size.subs(symbol, 'n')}"
                    raise Mismatch(
                        f"{where} is {n}, but may be from {ends[0]} {top}{form}"
                    )
                sizes[symbol], first[symbol] = int(solved[0]), where
            if (wanted := _at(size, sizes)) != n:
                other = " and ".join(sorted(first[s] for s in size.free_symbols))
                raise Mismatch(
                    f"{where} is {n}, but must be {wanted} to go with {other}"
                )
        for guard in self._guards:
            if not any(
                _at(guard, {s: max(n, least) for s, n in sizes.items()})
                for least in (1, 2)
            ):
                raise Mismatch(self._traced_for(guard))
        return sizes

    def _shaped(self, sizes: Sizes) -> Shapes | None:
        """The shapes for these sizes, if the program takes them."""
        shapes = tuple(tuple(int(_at(n, sizes)) for n in s) for s in self._shapes)
        try:
            self.sizes(shapes)
        except Mismatch:
            return None
        return shapes

    def _groups(self, given: Sizes) -> list[Symbols]:
        """Sizes that the example has equal. The model may need that, unknown to tracing."""
        groups = defaultdict(list)
        for symbol, n in given.items():
            groups[n].append(symbol)
        return [*map(frozenset, groups.values())]

    def other_shapes(self, example: Shapes) -> Iterator[Shapes]:
        """The least shapes, and some a little larger than the example's."""
        given, ranges = self.sizes(example), self._ranges
        places = {s: i for i, group in enumerate(self._groups(given)) for s in group}
        larger = (
            {s: n + step * (1 + places[s]) for s, n in given.items()}
            for step in (3, 2, 4, 8, 16, 32, -1, -2)
        )
        least = (
            {s: int(low) * factor for s, (low, _) in ranges.items()}
            for factor in (1, 2)
        )
        # Back ends work in tiles, and have gone wrong where the last is one short.
        ragged = [{s: n | 15 for s, n in given.items()}]
        for candidates in (least, larger, ragged) if given else ():
            for sizes in candidates:
                shapes = self._shaped(
                    {s: min(n, ranges[s][1]) for s, n in sizes.items()}
                )
                if shapes and shapes != example:
                    yield shapes
                    break

    def with_ones(self, example: Shapes) -> Iterator[tuple[Symbols, Shapes]]:
        """Shapes in which some dynamic sizes are 1, the fewest first."""
        given = self.sizes(example)
        units = [frozenset([s]) for s in given]
        units = units if len(units) <= _FEW else self._groups(given)
        counts = range(1, len(units) + 1) if len(units) <= _FEW else (1, len(units))
        for count in counts:
            for chosen in itertools.combinations(units, count):
                ones = frozenset().union(*chosen)
                shapes = self._shaped(given | dict.fromkeys(ones, 1))
                if shapes and not any(each <= ones for each in self.not_all_one):
                    yield ones, shapes


def _whole(expression: Any, symbol: sympy.Symbol) -> list[Any]:
    return [root for root in sympy.solve(expression, symbol) if root.is_Integer]


def _at(expression: Any, sizes: Mapping[sympy.Symbol, int]) -> Any:
    own = {s: sympy.Integer(sizes[s]) for s in expression.free_symbols & sizes.keys()}
    return expression.xreplace(own)
