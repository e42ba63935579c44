"""Structured ops: any whose body is one op, and those that a rule builds."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import z3

from eqsat.formats.mlir.linalg import form as linalg
from eqsat.formats.mlir.linalg.form import GENERIC, Form
from eqsat.ir.affine import AffineMap, inverse
from eqsat.ir.types import I1, Type
from eqsat.ops import arithmetic as ew
from eqsat.ops.constants import leaf
from eqsat.prover.indices import Poly
from eqsat.prover.paths import NoProof
from eqsat.prover.symbols import Count, Symbolic, Unknown
from eqsat.prover.tables import Index
from eqsat.prover.tensors import Operand, Tensor, World

_MOST_LOOPS = 3


class AnyMap(Symbolic):
    """Any function of the loops. The operand that it reads stands for those of any rank."""

    def __init__(
        self, world: World, name: str, rank: int, inner: Sequence[AffineMap] = ()
    ) -> None:
        self._world, self.path, self._name, self._inner = world, world.path, name, inner
        self.rank, self.projection = rank, Unknown(self.path)

    def after(self, inner: AffineMap) -> AnyMap:
        return AnyMap(self._world, self._name, inner.rank, [inner, *self._inner])

    def place(self, loops: Index) -> Index:
        for indexing in self._inner:
            loops = _place(self._world, indexing, loops)
        at = z3.Function(
            f"{self._name} {len(loops)}", *[z3.IntSort()] * (len(loops) + 1)
        )
        return [Poly.atom(at(*(i.z3 for i in loops)))]


class _OtherMap(AnyMap):
    """That of an output which is no permutation of the loops."""

    permutation = None


def _place(world: World, indexing: Any, loops: Index) -> Index:
    if isinstance(indexing, AnyMap):
        return indexing.place(loops)
    given = [Count(world.path, i) for i in loops]
    return [n.value for n in world.sizes([r.evaluate(given) for r in indexing.results])]


class _Shapeless(Operand):
    @property
    def shape(self) -> Any:
        raise NoProof("it looks at the shape of a structured op's operand")


def scalar_leaf(world: World, key: Any, type_: Type) -> Tensor:
    """What stands for an operand in a body, which reads the elements of the moment."""
    if type_.shape:
        raise NoProof("a body that gathers is not modelled")
    made = Tensor(
        world, ["leaf", key], (), type_.element, lambda _: world.scalars[key]()
    )
    made.made, made.is_plain, made.fixed = (leaf, (), (key, type_)), True, False
    made.splat = None
    return made


class _Lazy(Symbolic):
    """It becomes what `make` gives once a rule looks into it."""

    def __init__(self, world: World, make: Any) -> None:
        self.path, self.make = world.path, make

    def __getitem__(self, key: Any) -> Any:
        return self.make()[key]

    def __len__(self) -> int:
        return len(self.make())

    def __iter__(self) -> Any:
        return iter(self.make())


class AnyForm(_Lazy):
    def __init__(self, world: World, make: Any, name: Any) -> None:
        super().__init__(world, make)
        self._world, self.name = world, name

    @property
    def generic(self) -> AnyForm:
        return AnyForm(self._world, self.make, GENERIC)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.make()._replace(name=self.name), name)


def _beyond(_: Index) -> NoReturn:
    raise NoProof("it takes bodies of several ops")


def _arrangements(arity: int) -> Iterator[tuple[int, tuple[Any, ...], bool]]:
    """A number of inputs, what each operand of the op is, and whether that is covered.

    An operand is a constant, or by its position an input, the output or a scalar from
    outside. The cases that are not covered show whether a rule goes beyond the proof.
    """
    for inputs in range(arity + 1):
        outside = range(inputs + 1, inputs + 1 + arity)
        options = [*range(inputs), *outside, "constant"]
        for kinds in itertools.product(options, repeat=arity):
            used = [k for k in dict.fromkeys(kinds) if k in outside]
            if {*kinds} >= {*range(inputs)} and used == [*outside[: len(used)]]:
                yield inputs, kinds, True
    for odd in ("term", arity - 1):
        yield arity - 1, (odd, *range(arity - 1)), False
    yield 2, (2, *["term"] * (arity - 1)), False


_ARRANGEMENTS = {arity: [*_arrangements(arity)] for arity in (1, 2, 3)}


def _one_op(world: World, left: Any) -> tuple[Form, list[Tensor]]:
    path, arity = world.path, world.path.choose([1, 2, 3])
    f, element = left.any_function(arity), left.any_element()
    types = [I1 if f.op is ew.select and not i else element for i in range(arity)]
    inputs, kinds, is_covered = path.choose(_ARRANGEMENTS[arity])
    operands: list[Tensor] = []
    for i in range(max([inputs, *(k for k in kinds if isinstance(k, int))]) + 1):
        of = types[kinds.index(i)] if i in kinds else left.any_element()
        operands.append(_Shapeless(world, int(i <= inputs), of))
    args = []
    for kind, of in zip(kinds, types, strict=True):
        if isinstance(kind, int):
            args.append(
                scalar_leaf(world, linalg.Operand(kind), Type((), operands[kind].of))
            )
        else:
            args.append(x := Operand(world, 0, of))
            path.assume(x.fixed if kind == "constant" else z3.Not(x.fixed))
            x.answers[leaf] = False
    body = world.call(f, *args)
    body.is_plain = True
    loops = path.choose(range(_MOST_LOOPS + 1)) if is_covered else 1
    body.read = body.read if is_covered else _beyond
    orders = [AffineMap.select(loops, p) for p in itertools.permutations(range(loops))]
    out = path.choose([*orders, _OtherMap(world, "out", loops)])
    maps = [AnyMap(world, f"map{i}", loops) for i in range(inputs)]
    reductions = Unknown(path) if isinstance(out, AnyMap) else ()
    return Form((*maps, out), inputs, reductions, (body,)), operands  # type: ignore[arg-type]


def any_structured(world: World, left: Any) -> tuple[Any, Any]:
    """The operands and the form of any structured op."""

    @functools.cache
    def both() -> tuple[Form, list[Tensor]]:
        world.limits[
            f"for a body of one op that reads each input, in up to {_MOST_LOOPS} loops"
        ] = None
        return _one_op(world, left)

    name = Unknown(world.path)
    return _Lazy(world, lambda: both()[1]), AnyForm(world, lambda: both()[0], name)


def structured(world: World, operands: Any, form: Any, result: Any, _: Any) -> Tensor:
    """Its value does not depend on its name, which is held to LLVM's by tests."""
    made_of = ["structured", operands, form.make if isinstance(form, AnyForm) else form]

    def read(index: Index) -> Any:
        if isinstance(form, AnyForm) and not world.limits:
            return made.opaque(index)
        order = form.maps[-1].permutation
        if order is None or form.reductions or len(form.body) != 1:
            raise NoProof("a structured op that sums is not modelled")
        loops = [Poly.variable(f"loop{i}") for i in range(len(order))]
        if made.dims:
            loops = [*index]
        loops = [loops[i] for i in inverse(order)]

        def element(i: int) -> Any:
            at = _place(world, form.maps[i], loops) if i < len(form.maps) else []
            return operands[i].read(at)

        outer, world.scalars = (
            world.scalars,
            {
                linalg.Operand(i): functools.partial(element, i)
                for i in range(len(operands))
            },
        )
        try:
            return form.body[0].read([])
        finally:
            world.scalars = outer

    made = Tensor(world, made_of, result.shape, result.element, read)
    return made
