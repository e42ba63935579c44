"""A tensor is its sizes and a function from indices to elements, in some arithmetic."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any

import numpy as np
import z3

from eqsat.ir.types import INDEX, Element, Type
from eqsat.ir.value import Op
from eqsat.ops import add, clamp, div, matmul, maximum, minimum, mul, negate, pad, sub
from eqsat.prover import scalars
from eqsat.prover.cases import Cases, Varying
from eqsat.prover.indices import (
    ZERO,
    Poly,
    at_least,
    equal,
    every,
    negation,
)
from eqsat.prover.laws import Laws
from eqsat.prover.paths import NoProof, Path
from eqsat.prover.sums import Read, Sum
from eqsat.prover.symbols import (
    Count,
    Number,
    Symbolic,
    Truth,
    Unknown,
    agree,
    count,
    infinity,
)
from eqsat.prover.tables import Index

_ANY = z3.DeclareSort("Element")


@dataclass
class World:
    """The arithmetic of a path, and what its proof has come to depend on.

    An element type here is an `Element`, or a `Varying` one.
    """

    path: Path
    cases: Cases
    relaxed: bool
    #: With sums, integers are a ring. What holds in the rationals holds as they wrap.
    has_sums: bool
    computes: bool = False  #: whether any element is more than moved
    ranked: bool = False  #: whether anything has looked at a shape
    #: The ops and the types that were taken as mere functions and sets, being still open.
    unsettled: list[Any] = field(default_factory=list)
    limits: dict[str, None] = field(default_factory=dict)  #: for the proof to state
    #: What reads each operand of the structured op that is being read.
    scalars: dict[Any, Callable[[], Any]] = field(default_factory=dict)
    has_any_op: bool = False
    #: Whether an infinity is written out, and whether elements are more than ordered.
    has_infinity: bool = False
    has_arithmetic: bool = False
    #: Each element of an operand that has been read as a real, and its type.
    elements: list[tuple[Any, Any]] = field(default_factory=list)
    call: Any = None  #: builds an op on tensors
    look: Any = None  #: gives the op, the operands or an attribute of a tensor
    _forms: dict[Hashable, tuple[int, Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.laws = Laws(self.cases)

    def compute_with(self, *xs: Tensor) -> None:
        if any(x.is_infinite for x in xs):
            raise NoProof("an infinity is no real number")
        self.has_arithmetic |= any(self.is_real(x.of) for x in xs if self.has_infinity)

    def bound_elements(self) -> None:
        """Operands lie between the infinities, and where those meet arithmetic, within."""
        is_finite = self.has_infinity and self.has_arithmetic
        self.limits |= {"for finite operands": None} if is_finite else {}
        for found, element in self.elements if self.laws.bounds or is_finite else ():
            term = found.z3 if isinstance(found, Sum) else found
            low, high = infinity(-1), infinity(1)
            ends = self.cases.map(_range_of, element)
            # The range of integers matters only to a rule that has told their types apart.
            if is_finite or not (element.is_float or isinstance(ends, Varying)):
                ends = self.cases.split(ends)
                self.path.assume(low < ends[0], ends[1] < high)
                low, high = map(z3.RealVal, ends)
            self.path.assume(low <= term, term <= high)

    def is_real(self, element: Any) -> bool:
        if element is INDEX or not (self.has_sums or self.relaxed):
            return False
        kinds = ("float", "int") if self.has_sums else ("float",)
        return bool(self.cases.map(lambda e: e.kind in kinds, element))

    def sort(self, element: Any) -> Any:
        if not (self.computes or self.has_sums):
            return _ANY
        if self.is_real(element):
            return z3.RealSort()
        if isinstance(element := self.cases.narrowed(element), Varying):
            self.unsettled.append(element)
            return _ANY
        if element.kind == "complex":
            return _ANY
        return z3.IntSort() if element is INDEX else scalars.sort_of(element)

    def form(self, made_of: Any) -> int:
        """A number that is the same for terms that are built alike."""
        return self._forms.setdefault(_key(made_of), (len(self._forms), made_of))[0]

    def function(self, name: Any, element: Any, arguments: Sequence[Any]) -> Any:
        """An element of which all that is known is that it depends on these alone."""
        sorts = [*(a.sort() for a in arguments), self.sort(element)]
        return z3.Function(f"f{self.form(name)} {sorts[-1]}", *sorts)(*arguments)

    def literal(self, number: Any, element: Any) -> Any:
        self.computes, is_real = True, self.is_real(element)
        if isinstance(number, Number):
            same = self.cases.same(number.of, element)
            floats = same is not True and number.of.is_float and element.is_float
            if (is_real and floats) or same:
                return number.raw
            if floats:
                to = self.sort(self.cases.split(element))
                return z3.fpFPToFP(z3.RNE(), number.raw, to)
        elif isinstance(number, Count) and (is_real or element is INDEX):
            value = number.static().value
            if value.constant is None:
                return z3.ToReal(value.z3) if is_real else value.z3
            number = value.constant
        if isinstance(number := self.cases.split(number), Symbolic):
            raise NoProof("it computes a constant from sizes or from other constants")
        if element is INDEX:
            return z3.IntVal(int(number))
        if not is_real:
            element = self.cases.split(element)
            return scalars.literal(held(number, element), element)
        if not math.isfinite(number):
            if math.isnan(number):
                raise NoProof("NaN is no real number")
            self.has_infinity = True
            return infinity(number)
        # A float is the number that was written, however its type rounds that.
        value = self.cases.map(
            lambda e: str(
                Fraction(float(number) if e.is_float else held(number, e).item())
            ),
            element,
        )
        return z3.RealVal(self.cases.split(value))

    def size(self, least: int | None = 0, dynamic: bool = True) -> Count:
        value = Poly.variable(name := self.path.name("n"))
        self.path.assume(least is None or at_least(value, least))
        return Count(self.path, value, z3.Bool(f"{name}?") if dynamic else False)

    def sizes(self, items: Sequence[Any]) -> list[Count]:
        return [count(self.path, item) for item in items]

    def values(self, items: Sequence[Any]) -> list[Poly]:
        """For use in an index: each as a plain number, where it can only be one."""
        return [self.path.simple(n.value) for n in self.sizes(items)]


def _range_of(element: Element) -> tuple[int, int]:
    if element.is_float:
        return int(float(element.limits.min)), int(float(element.limits.max))
    return -1 << element.bits - 1, (1 << element.bits - 1) - 1


def held(number: Any, element: Any) -> Any:
    with np.errstate(all="ignore"):
        return np.asarray(number).astype(element.dtype).reshape(1)


def _key(item: Any) -> Hashable:
    if isinstance(item, tuple | list | range):
        return tuple(map(_key, item))
    if isinstance(item, Tensor):
        return "tensor", item.form
    if isinstance(item, Count):
        return item.value if item.value.constant is None else item.value.constant
    if z3.is_expr(item):
        return "term", item.get_id()
    if isinstance(item, float):
        return item.hex()
    return ("symbol", id(item)) if isinstance(item, Symbolic) else item


def _operator(op: Op[...], swapped: bool = False) -> Callable[[Tensor, Any], Any]:
    return lambda a, b: a.world.call(op, *((b, a) if swapped else (a, b)))


class Tensor(Symbolic):
    """What a rule gets in place of a `Value`. Those of one `form` have the same elements."""

    def __init__(
        self,
        world: World,
        made_of: Sequence[Any],
        dims: Sequence[Any],
        element: Any,
        read: Callable[[Index], Any] | None = None,
        moves: bool = False,
    ) -> None:
        """Without `read`, nothing is known of its elements. One that `moves` computes none.

        What `read` gives for an index out of range must not matter.
        """
        self.world, self.path = world, world.path
        self.dims, self.of = world.sizes(dims), element
        self.form = world.form(made_of)
        self.read = read or self.opaque
        self._operands = [x for x in made_of if isinstance(x, Tensor)]
        #: Whether its integers are known not to have wrapped round.
        self.in_range: bool = moves and all(x.in_range for x in self._operands)
        #: Whether an infinity that was written out may be among its elements.
        self.is_infinite: bool = any(x.is_infinite for x in self._operands)
        #: Its op, operands and attributes, as it was built.
        self.made: tuple[Any, tuple[Tensor, ...], tuple[Any, ...]] | None = None
        self.is_plain = False  #: whether no simplifier would have built another term
        self.keeps_values = False  #: of a cast: whether it changes no number
        #: What `splat_of` says. An operand of the pattern has False, until that is asked.
        self.splat: Any = Unknown(self.path)
        self.answers: dict[Any, bool] = {}  #: to questions that went either way
        self._fixed: Any = None

    @property
    def fixed(self) -> Any:
        """Whether it is constant. One that is too large is not, whatever its operands are."""
        if self._fixed is None:
            folds = z3.Bool(f"constant {self.form}")
            self._fixed = every(folds, *(x.fixed for x in self._operands))
        return self._fixed

    @fixed.setter
    def fixed(self, known: Any) -> None:
        self._fixed = known

    @property
    def extents(self) -> list[Poly]:
        return [n.value for n in self.dims]

    def opaque(self, index: Index) -> Any:
        if self.world.has_sums and self.world.is_real(self.of):
            return Sum.of(Read(f"t{self.form:04}", tuple(index)))
        return self.world.function(self, self.of, [i.z3 for i in index])

    @property
    def is_exact(self) -> bool:
        """Whether the reals that stand for its elements are in the same order as they."""
        if self.in_range or self.of.is_float:
            return True
        op, xs, _ = self.made or (None, (), ())
        picks = self.world.cases.split(op) in (maximum, minimum, clamp, pad)
        return picks and all(x.is_exact for x in xs)

    def as_term(self, index: Index) -> Any:
        """An element that is known only by its index."""
        return found.z3 if isinstance(found := self.opaque(index), Sum) else found

    def term(self, index: Index) -> Any:
        """An element as one term of Z3, for an op that knows no sums."""
        if not isinstance(found := self.read(index), Sum):
            return found
        return self.as_term(index) if (term := found.z3) is None else term

    def broadcast(self, index: Index, to: Sequence[Poly]) -> list[Poly]:
        """Its own index, for one in a tensor that it broadcasts to."""
        axes = zip(self.extents, to, index, strict=True) if self.world.ranked else ()
        return [
            i
            if self.path.holds(equal(n, m))
            else self.path.either(equal(n, 1), ZERO, i)
            for n, m, i in axes
        ]

    @property
    def shape(self) -> tuple[Count, ...]:
        self.world.ranked = True
        return tuple(self.dims)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def element(self) -> Any:
        return self.of

    @property
    def type(self) -> Type:
        return Type(self.shape, self.element)  # type: ignore[arg-type]

    @property
    def is_constant(self) -> Truth:
        return Truth(self.path, self.fixed)

    def compared(self, kind: str, other: Any) -> Any:
        """Equal terms are one object, and so may two variables be."""
        if kind in ("Eq", "NotEq") and isinstance(other, Tensor):
            leaves = [x for x in (self, other) if x.is_plain and not x.made[1]]  # type: ignore[index]
            if self is other or leaves:
                return (self.form == other.form) == (kind == "Eq")
        return kind == "NotEq" if other is None else Unknown(self.path)

    __add__, __radd__ = _operator(add), _operator(add, swapped=True)
    __sub__, __rsub__ = _operator(sub), _operator(sub, swapped=True)
    __mul__, __rmul__ = _operator(mul), _operator(mul, swapped=True)
    __truediv__, __rtruediv__ = _operator(div), _operator(div, swapped=True)
    __matmul__ = _operator(matmul)

    def __neg__(self) -> Any:
        return 0 - self if self.element.is_integer else self.world.call(negate, self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self.world.look(self, name)


class Operand(Tensor):
    """Any tensor of this rank and type: an input or a constant."""

    def __init__(self, world: World, rank: int, element: Any) -> None:
        dims, name = [world.size() for _ in range(rank)], world.path.name("x")
        super().__init__(world, [name], dims, element, self._read, moves=True)
        self.splat = False
        #: Any integers are others plus a zero point, which a convolution then takes off.
        self.zero_point: Any = None
        #: Makes any element one that a guard has let pass.
        self.admitted: Callable[[Any], Any] | None = None
        self.same_as: Tensor | None = None  #: the term that it has turned out to be
        world.path.assume(*(negation(every(self.fixed, n.dynamic)) for n in dims))

    def compared(self, kind: str, other: Any) -> Any:
        """Where two variables are one object, they have the same elements."""
        pair = [x for x in (self, other) if isinstance(x, Operand) and x._is_free]
        if kind not in ("Eq", "NotEq") or len(pair) < 2 or self is other:
            return super().compared(kind, other)
        if len(self.dims) != len(other.dims) or self.path.choose([True, False]):
            return kind == "NotEq"
        self.world.cases.require(self.world.cases.same(self.of, other.of))
        self.path.assume(*map(agree, self.dims, other.dims))
        other.same_as = self
        return kind == "Eq"

    @property
    def _is_free(self) -> bool:
        is_number = isinstance(self.splat, Number)
        limits = self.same_as, self.zero_point, self.admitted
        return not is_number and all(each is None for each in limits)

    def _read(self, index: Index) -> Any:
        if isinstance(self.splat, Number):
            found = self.admitted(self.splat.raw) if self.admitted else self.splat.raw
        elif self.same_as:
            return self.same_as.read(index)
        elif self.admitted:
            found = self.admitted(self.as_term(index))
        else:
            found = self.opaque(index)
            found = found if self.zero_point is None else found.plus(self.zero_point)
        if self.world.has_sums and self.world.is_real(self.of) and not self.is_infinite:
            self.world.elements.append((found, self.of))
        return found
