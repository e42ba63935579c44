"""A tensor is its sizes and a function from indices to elements, in some arithmetic."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NoReturn

import numpy as np
import z3

from eqsat.checking import scalars
from eqsat.checking.proving.paths import NoProof, Path
from eqsat.checking.proving.symbols import (
    Count,
    Number,
    Symbolic,
    Truth,
    Unknown,
    count,
)
from eqsat.ir.types import Element, Type
from eqsat.ir.value import Op
from eqsat.ops import add, div, matmul, mul, negate, sub

Index = Sequence[Any]


@dataclass
class World:
    """The arithmetic of a path, and what its proof has come to depend on."""

    path: Path
    relaxed: bool
    #: With sums, integers are a ring. What holds in the rationals holds as they wrap.
    has_sums: bool
    typed: bool = False
    ranked: bool = False
    by_definition: bool = False
    operands: list[Tensor] = field(default_factory=list)  #: those of the pattern
    call: Any = None  #: builds an op on tensors

    def is_real(self, element: Element) -> bool:
        if element.kind == "complex":
            raise NoProof("it has complex numbers")
        return self.has_sums or (self.relaxed and element.is_float)

    def sort(self, element: Element) -> Any:
        return z3.RealSort() if self.is_real(element) else scalars.sort_of(element)

    def function(self, name: str, element: Element, arguments: Sequence[Any]) -> Any:
        """An element of which all that is known is that it depends on these alone."""
        sorts = [*(a.sort() for a in arguments), self.sort(element)]
        return z3.Function(name, *sorts)(*arguments)

    def literal(self, number: Any, element: Element) -> Any:
        if isinstance(number, Number) and number.of is element:
            return number.raw
        if isinstance(number, Count) and element.kind == "int" and self.has_sums:
            value, top = number.static().value, 1 << element.bits - 1
            if self.path.holds(z3.And(-top <= value, value < top)):
                return z3.ToReal(value)
        if isinstance(number, Symbolic):
            raise NoProof("it computes a constant from sizes or from other constants")
        with np.errstate(all="ignore"):
            item = np.asarray(number).astype(element.dtype).reshape(1)
        if not self.is_real(element):
            return scalars.literal(item, element)
        if not math.isfinite(value := item.item()):
            raise NoProof("an infinity is no real number")
        return z3.RealVal(Fraction(value))

    def size(self, least: int | None = 0, dynamic: bool = True) -> Count:
        name = self.path.name("n")
        self.path.assume(*[] if least is None else [z3.Int(name) >= least])
        return Count(self.path, z3.Int(name), z3.Bool(f"{name}?") if dynamic else False)

    def sizes(self, items: Sequence[Any]) -> list[Count]:
        return [count(self.path, item) for item in items]


def _text(item: Any) -> str:
    if isinstance(item, Tensor):
        return item.form
    if isinstance(item, Count):
        return str(item.value.sexpr())
    if isinstance(item, tuple | list):
        return f"({', '.join(map(_text, item))})"
    return str(item.sexpr()) if z3.is_expr(item) else repr(item)


def _operator(op: Op[...], swapped: bool = False) -> Callable[[Tensor, Any], Any]:
    return lambda a, b: a.world.call(op, *((b, a) if swapped else (a, b)))


class Tensor(Symbolic):
    """What a rule gets in place of a `Value`. Those of one `form` have the same elements."""

    def __init__(
        self,
        world: World,
        made_of: Sequence[Any],
        dims: Sequence[Any],
        element: Element,
        read: Callable[[Index], Any] | None = None,
        moves: bool = False,
    ) -> None:
        """Without `read`, nothing is known of its elements. One that `moves` computes none."""
        self.world, self.path = world, world.path
        self.dims, self.of = world.sizes(dims), element
        kind = "float" if world.relaxed and element.is_float else element
        self.form = hashlib.sha256(_text([*made_of, kind]).encode()).hexdigest()
        self.is_defined = False  #: whether its op means nothing but its definition
        self.read = read or self.opaque
        operands = [x for x in made_of if isinstance(x, Tensor)]
        #: Whether its integers are known not to have wrapped round.
        self.in_range: bool = moves and all(x.in_range for x in operands)
        #: Whether it is constant. One that is too large is not, whatever its operands are.
        folds = z3.Bool(f"constant {self.form}")
        self.fixed: Any = z3.And(folds, *(x.fixed for x in operands))
        #: What `splat_of` says. An operand of the pattern has False, until that is asked.
        self.splat: Any = Unknown(self.path)

    def opaque(self, index: Index) -> Any:
        return self.world.function(self.form, self.of, index)

    def broadcast(self, index: Index) -> list[Any]:
        pairs = zip(self.dims, index, strict=True) if self.world.ranked else ()
        return [z3.If(n.value == 1, 0, i) for n, i in pairs]

    @property
    def shape(self) -> tuple[Count, ...]:
        self.world.ranked = True
        return tuple(self.dims)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def element(self) -> Element:
        self.world.typed = True
        return self.of

    @property
    def type(self) -> Type:
        return Type(self.shape, self.element)  # type: ignore[arg-type]

    @property
    def is_constant(self) -> Truth:
        return Truth(self.path, self.fixed)

    def compared(self, kind: str, other: Any) -> Any:
        return Unknown(self.path)

    __add__, __radd__ = _operator(add), _operator(add, swapped=True)
    __sub__, __rsub__ = _operator(sub), _operator(sub, swapped=True)
    __mul__, __rmul__ = _operator(mul), _operator(mul, swapped=True)
    __truediv__, __rtruediv__ = _operator(div), _operator(div, swapped=True)
    __matmul__ = _operator(matmul)

    def __neg__(self) -> Any:
        return 0 - self if self.element.is_integer else self.world.call(negate, self)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):
            raise AttributeError(name)
        raise NoProof("it looks at how an operand was made")


def operand(world: World, rank: int, element: Element) -> Tensor:
    """Any tensor of this rank and type: an input or a constant."""
    dims = [world.size() for _ in range(rank)]

    def read(index: Index) -> Any:
        return made.splat.raw if isinstance(made.splat, Number) else made.opaque(index)

    made = Tensor(world, [world.path.name("x"), rank], dims, element, read, moves=True)
    made.splat = False
    world.operands.append(made)
    world.path.assume(*(z3.Not(z3.And(made.fixed, n.dynamic)) for n in dims))
    return made


def splat(world: World, dims: Sequence[Any], number: Any, element: Element) -> Tensor:
    raw = world.literal(number, element)
    made = Tensor(world, ["splat", raw, dims], dims, element, lambda _: raw, moves=True)
    made.fixed = z3.BoolVal(True)
    if all(type(n) is int and n for n in dims):
        made.splat = Number(world.path, raw, element)
    return made


def splat_of(x: Tensor) -> Any:
    x.world.typed = True
    if x.splat is False and x.path.choose([True, False]):
        x.path.assume(x.fixed)
        x.splat = Number(x.path, x.world.function(f"all {x.form}", x.of, ()), x.of)
    elif x.splat is False:
        x.path.assume(z3.Not(z3.And(x.fixed, *(n.value == 1 for n in x.dims))))
        x.splat = None
    return x.splat
