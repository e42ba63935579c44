"""The most general term that matches a pattern. What cannot be a symbol is a decision."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import z3

from eqsat.egraph.matching import spreads
from eqsat.egraph.query import is_many, is_number
from eqsat.egraph.rule import ANY_FAMILY, Function
from eqsat.errors import require
from eqsat.formats.mlir.linalg.form import structured
from eqsat.ir.types import BF16, F16, F32, F64, I1, I8, I16, I32, I64, Element, Type
from eqsat.ir.value import Op, Pattern, Trait, Value, Variable
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops import products as pr
from eqsat.ops import reductions, resampling
from eqsat.ops import winograd as wg
from eqsat.ops.containment import contained
from eqsat.prover import any_op, constants, forms
from eqsat.prover.cases import Varying
from eqsat.prover.indices import at_least
from eqsat.prover.meanings import MEANINGS, broadcast_shape
from eqsat.prover.meanings.elementwise import fit
from eqsat.prover.paths import NoProof
from eqsat.prover.symbols import Number, Unknown, agree
from eqsat.prover.tables import any_list
from eqsat.prover.tensors import Operand, Tensor, World, held

ELEMENTS = (F32, F16, BF16, F64, I32, I8, I16, I64, I1)
MOST_OPERANDS = 3
_CONVOLUTIONS = (*pr.CONVOLUTIONS, pr.conv_transpose)
#: The ranks of operands that an op fixes.
_RANKS: dict[Op[...], list[int]] = {
    resampling.resize: [4],
    pr.overlap_add: [6],
    pr.depth_to_space: [6],
    wg.winograd_filter: [4],
    wg.winograd_input: [4],
    wg.winograd_output: [6, 4],
}
_PER_AXIS = ("perm", "starts", "sizes", "low", "high", "to", "dilations")
_TILES = (*wg.TILES, wg.F_1_1)


def _holds(element: Element, number: float) -> bool:
    whole = element.is_float or number % 1 == 0
    return whole and bool(held(number, element).item() == number)


def _is_as_wide(wide: Element, narrow: Element) -> bool:
    return wide is narrow or (wide.kind == narrow.kind and wide.bits > narrow.bits)


class Left:
    """Free ranks go up to `rank`."""

    def __init__(self, world: World, rank: int) -> None:
        self._world, self._path, self._most = world, world.path, rank
        self._built: dict[Pattern, Tensor] = {}
        self._depth = 0  #: of the pattern that is being built
        self.bound: dict[str, Any] = {}
        self.ranks: list[int] = []  #: those that were free
        self.forms: set[int] = set()  #: those of its terms
        #: Whether an operand's own operands are asked about.
        self.is_simplifying = False

    def any_rank(self) -> int:
        self.ranks.append(self._path.choose(range(self._most + 1)))
        return self.ranks[-1]

    def any_element(self) -> Any:
        # On i1 a product is summed by `or`, which is no ring.
        return self._world.cases.open(ELEMENTS[: -1 if self._world.has_sums else None])

    def _wider(self, x: Tensor) -> Any:
        wide, cases = self.any_element(), self._world.cases
        cases.require(cases.map(_is_as_wide, wide, x.of))
        return wide

    def any_function(self, arity: int) -> Function:
        """Any elementwise op. Those that take their types alike stay open."""
        ops = [op for op in ew.KINDS if op.arity == arity]
        rest = [op for op in ops if not op.attr_names and op is not ew.select]
        if not (odd := [op for op in ops if op not in rest]) or self._path.choose(
            [1, 0]
        ):
            return Function(self._world.cases.open(rest), ())
        if odd == [ew.select]:
            return Function(ew.select, ())
        return Function(self._world.cases.open(odd), (self.any_element(),))

    def build(self, item: Any, rank: int | None = None, element: Any = None) -> Tensor:
        """`rank` and `element` are what the op above demands, if it does."""
        if isinstance(item, Pattern):
            if item.many or item not in self._built:
                self._depth += 1
                self._built[item] = self._term(item, rank, element)
                self._depth -= 1
                self.forms.add(self._built[item].form)
            return self._built[item]
        if isinstance(item, Value):
            raise NoProof("its pattern holds a term")
        if isinstance(item, Variable) and item.name in self.bound and not item.many:
            return self.bound[item.name]  # type: ignore[no-any-return]
        rank = self.any_rank() if rank is None else rank
        made = Operand(
            self._world, rank, self.any_element() if element is None else element
        )
        if isinstance(item, Variable):
            self._bind(item, made)
            return made
        self._world.cases.require(self._world.cases.map(_holds, made.of, item))
        made.splat = Number(self._path, self._world.literal(item, made.of), made.of)
        made.is_infinite = constants.is_infinity(made.splat.raw)
        self._path.assume(made.fixed, *(at_least(n, 1) for n in made.extents))
        return made

    def _bind(self, variable: Variable, item: Any) -> Any:
        if variable.many:
            self.bound.setdefault(variable.name, []).append(item)
        else:
            self.bound[variable.name] = item
        return item

    def become(self, x: Operand, op: Op[...]) -> None:
        """Let an operand be the result of an op on any others."""
        args = [Variable(self._path.name("y"), op.variadic) for _ in range(op.arity)]
        attrs = (Variable(self._path.name("a")) for _ in op.attr_names)
        was, self._path.on_left, ranks = self._path.on_left, True, len(self.ranks)
        x.same_as = self.build(
            Pattern(op, op.family, (*args,), (*attrs,)), len(x.dims), x.of
        )
        self._path.on_left, x.same_as.is_plain = was, True
        if len(self.ranks) > ranks:
            raise NoProof("it looks at an operand of an operand, of any rank")
        require(len(x.dims) == len(x.same_as.dims), "the op has another rank")
        self._world.cases.require(self._world.cases.same(x.of, x.same_as.of))
        self._path.assume(
            *map(agree, x.dims, x.same_as.dims), x.fixed == x.same_as.fixed
        )

    def _spread(self, pattern: Pattern) -> Sequence[Any]:
        if not any(map(is_many, pattern.args)):
            return pattern.args
        for arg in pattern.args:
            if isinstance(arg, Variable) and arg.many:
                self.bound.setdefault(arg.name, [])
        totals = range(1, 4)
        if pattern.family == ANY_FAMILY:
            most = any_op.MOST_OPERANDS
            self._world.limits[f"for any op on up to {most} operands of its rank"] = (
                None
            )
            totals = range(1, most + 1)
        elif pattern.family != "elementwise":
            self._world.limits[f"up to {MOST_OPERANDS} operands"] = None
            totals = range(1 + (pattern.op is mv.concat), MOST_OPERANDS + 1)
        return self._path.choose([way for n in totals for way in spreads(pattern, n)])

    def _structured(self, pattern: Pattern) -> Tensor:
        operands, form = forms.any_structured(self._world, self)
        given = operands, form, Type((), self.any_element()), Unknown(self._path)
        for variable, item in zip((*pattern.args, *pattern.attrs), given, strict=True):
            self.bound[variable.name] = item
        return forms.structured(self._world, *given)

    def _any_op(
        self, f: Variable, args: Sequence[Any], rank: int | None, element: Any
    ) -> Tensor:
        rank = self.any_rank() if rank is None else rank
        xs = [self.build(arg, rank) for arg in args]
        require(all(len(x.dims) == rank for x in xs), "the ranks differ")
        op = any_op.AnyOp(xs, self.any_element() if element is None else element)
        return self._bind(f, any_op.AnyFunction(op))(*xs)  # type: ignore[no-any-return]

    def _term(self, pattern: Pattern, rank: int | None, element: Any) -> Tensor:
        op = pattern.op
        if op is structured:
            return self._structured(pattern)
        if isinstance(op, Variable):
            if pattern.family == ANY_FAMILY and op.name not in self.bound:
                return self._any_op(op, self._spread(pattern), rank, element)
            if pattern.family != "elementwise":
                raise NoProof("it matches one op twice, which may be any")
            args = self._spread(pattern)
            if op.name not in self.bound:
                self.bound[op.name] = self.any_function(len(args))
            f = self.bound[op.name]
            return self._world.call(f, *self._alike(f.op, args, rank, None))  # type: ignore[no-any-return]
        attrs = dict(zip(op.attr_names, pattern.attrs, strict=True))
        for name, attr in attrs.items():
            attr = self.bound.get(attr.name) if isinstance(attr, Variable) else attr
            rank = len(attr) if name in _PER_AXIS and type(attr) is tuple else rank
        xs = self._operands(op, self._spread(pattern), rank, element)
        require(xs[0].dims or op not in (mv.pad, mv.slice_), "it is no op at rank 0")
        if type(axis := attrs.get("axis")) is int:
            self._world.ranked = True
            require(axis < len(xs[0].dims), "it has no such axis")
        for name, wanted in attrs.items():
            if isinstance(wanted, Variable) and (
                wanted.many or wanted.name not in self.bound
            ):
                attrs[name] = self._bind(wanted, self._attribute(op, name, xs, rank))
            elif isinstance(wanted, Variable):
                attrs[name] = self.bound[wanted.name]
        return self._world.call(op, *op.arguments(xs, [*attrs.values()]))  # type: ignore[no-any-return]

    def _alike(
        self, op: Any, args: Sequence[Any], rank: int | None, element: Any
    ) -> list[Tensor]:
        """Operands of one rank and one type, but for a condition."""
        xs: list[Tensor] = []
        for arg in args:
            is_condition = op is ew.select and not xs
            xs.append(self.build(arg, rank, I1 if is_condition else element))
            rank, element = len(xs[0].dims), element if is_condition else xs[-1].of
        others = [x.dims for x, a in zip(xs, args, strict=True) if not is_number(a)]
        if others and self._depth > 1 and (isinstance(op, Varying) or op in ew.KINDS):
            for x in (x for x, a in zip(xs, args, strict=True) if is_number(a)):
                fit(x, broadcast_shape(self._path, others))
        return xs

    def _operands(
        self, op: Op[...], args: Sequence[Any], rank: int | None, element: Any
    ) -> list[Tensor]:
        if op in _CONVOLUTIONS:
            x = self.build(args[0], 4)
            w = self.build(args[1], 4 - (op is pr.depthwise_conv), x.of)
            return [x, w, self.build(args[2], 4, self._wider(x))]
        if op is contained:
            given = self._operands(pr.conv, args[1:], 4, element)
            return [self.build(args[0], 4, given[2].of), *given]
        if op is pr.matmul:
            a = self.build(args[0], self._path.choose([2, 3]) if rank is None else rank)
            return [a, self.build(args[1], len(a.dims), a.of)]
        if op is mv.pad:
            x = self.build(args[0], rank, element)
            return [x, self.build(args[1], 0, x.of)]
        if op in _RANKS:
            return [*map(self.build, args, _RANKS[op])]
        if op is mv.gather or op is mv.view:
            raise NoProof(f"{op} is not modelled in a pattern")
        if op not in (*ew.KINDS, *MEANINGS) and Trait.ANY_LAYOUT not in op.traits:
            return [self.build(arg) for arg in args]
        keeps = Trait.REARRANGES in op.traits or op in (
            ew.add,
            ew.sub,
            ew.mul,
            ew.select,
        )
        return self._alike(
            op, args, None if op is mv.reshape else rank, element if keeps else None
        )

    def _zero_points(self, xs: Sequence[Tensor]) -> Any:
        if not xs[0].of.is_integer:
            return 0, 0
        points = tuple(self._world.size(None, dynamic=False) for _ in range(2))
        for x, n in zip(xs, points, strict=False):
            self._path.assume(constants.holds_integer(self._world, n, x.of))
            if isinstance(x, Operand):
                x.zero_point = z3.ToReal(n.value.z3)
        return points

    def _attribute(
        self, op: Op[...], name: str, xs: Sequence[Tensor], rank: int | None
    ) -> Any:
        choose, size, axes = self._path.choose, self._world.size, range(len(xs[0].dims))

        def pair(least: int | None) -> Any:
            return size(least, dynamic=False), size(least, dynamic=False)

        if op is reductions.pool and name != "combine":
            return tuple(size(1, dynamic=False) for _ in axes)
        if name == "padding":
            return pair(None), pair(None)
        if name == "axis":
            return choose(axes)
        if op not in MEANINGS and op not in ew.KINDS:
            raise NoProof(f"the {name} of {op} is not modelled")
        if op in (mv.take, resampling.interpolate):
            return any_list(size(dynamic=False), xs[0].of if name == "weight" else None)
        if name == "perm":
            return choose(list(itertools.permutations(axes)))
        if name == "bilinear":
            return choose([False, True])
        if name == "axes":
            subsets = (itertools.combinations(axes, n) for n in range(len(axes) + 1))
            return choose([*itertools.chain(*subsets)])
        if name == "combine":
            return choose(list(reductions.COMBINERS))
        if name == "to" and op in (mv.reshape, mv.broadcast, mv.assume):
            rank = rank if op is mv.reshape else len(axes)
            return tuple(
                size() for _ in range(self.any_rank() if rank is None else rank)
            )
        if name == "to":
            return self._wider(xs[0]) if op is resampling.resize else self.any_element()
        if name in ("starts", "sizes", "low", "high"):
            return tuple(size(None) for _ in axes)
        if name in ("steps", "interior"):
            given = choose([(), axes])
            return tuple(size(1) if name == "steps" else size(0, False) for _ in given)
        if name == "widen":
            return self._wider(xs[0]) if choose([False, True]) else None
        if name == "window" and op is pr.conv_transpose:
            return pr.Window(pair(1), (1, 1), (pair(None), pair(None)))
        if name == "window" and op in (*_CONVOLUTIONS, contained):
            return pr.Window(pair(1), pair(1), (pair(0), pair(0)))
        if name == "zero_points":
            return self._zero_points(xs)
        if name in ("rows", "columns"):
            return resampling.Sampling(*pair(1), *pair(None))
        if name == "tiles":
            return choose(_TILES), choose(_TILES)
        if op is pr.overlap_add or name == "tile":
            return pair(1)
        raise NoProof(f"the {name} of {op} is not modelled")
