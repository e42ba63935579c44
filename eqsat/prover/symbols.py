"""What a rule gets in place of sizes and numbers. Any use that is not modelled ends the proof."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NoReturn

import z3

from eqsat.prover import indices
from eqsat.prover.indices import Poly, at_least, every, negation, some
from eqsat.prover.instrument import COMPARISONS
from eqsat.prover.paths import NoProof, Path

#: Every integer type fits, read as signed or not.
_WIDE = 66


class Symbolic:
    __array_ufunc__ = None
    path: Path

    def compared(self, kind: str, other: Any) -> Any:
        raise NoProof("it compares what is not modelled")

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise NoProof("it uses a size or a constant in a way that is not modelled")

    def __eq__(self, other: object) -> Any:
        return self.compared("Eq", other)

    def __ne__(self, other: object) -> Any:
        return self.compared("NotEq", other)

    def __lt__(self, other: Any) -> Any:
        return self.compared("Lt", other)

    def __le__(self, other: Any) -> Any:
        return self.compared("LtE", other)

    def __gt__(self, other: Any) -> Any:
        return self.compared("Gt", other)

    def __ge__(self, other: Any) -> Any:
        return self.compared("GtE", other)

    __hash__ = __repr__ = __format__ = __float__ = __array__ = __iter__ = _refuse


class Unknown(Symbolic):
    """Anything at all, such as a constant's elements. A branch on it goes both ways."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def another(self, *_: Any, **__: Any) -> Any:
        return Unknown(self.path)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self.another()

    def __bool__(self) -> bool:
        return self.path.choose([True, False])

    compared = __call__ = __getitem__ = __abs__ = __neg__ = __invert__ = another
    __add__ = __sub__ = __mul__ = __truediv__ = __and__ = __or__ = __pow__ = another
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rand__ = __ror__ = another


class Truth(Symbolic):
    def __init__(self, path: Path, formula: Any) -> None:
        self.path, self.formula = path, formula

    def __bool__(self) -> bool:
        return self.path.decide(self.formula)

    def __index__(self) -> int:
        return int(bool(self))

    def __radd__(self, other: Any) -> Any:
        return other + bool(self)

    def compared(self, kind: str, other: Any) -> Any:
        return COMPARISONS[kind](bool(self), other)


def _arithmetic(function: Callable[..., Any], swapped: bool = False) -> Any:
    def method(self: Count, other: Any) -> Any:
        if isinstance(other, float | Number | Unknown):
            return Unknown(self.path)
        if not hasattr(type(other), "__index__"):
            return NotImplemented
        a, b = self, count(self.path, other)
        a, b = (b, a) if swapped else (a, b)
        divides = function in (operator.floordiv, operator.mod)
        # Z3 and Python round alike only for these.
        if divides and not self.path.decide(at_least(b.value, 1)):
            raise NoProof("it divides by what may not be positive")
        value, dynamic = function(a.value, b.value), some(a.dynamic, b.dynamic)
        adds = function in (operator.add, operator.sub)
        if dynamic is False or (adds and (a.dynamic is False or b.dynamic is False)):
            return Count(self.path, value, dynamic)
        # Dynamic sizes may cancel, as in `n - n`, or vanish, as in `n * 0`.
        stays = z3.Bool(f"dynamic {function.__name__} {a.value} {b.value}")
        if adds:
            stays = some(stays, negation(every(a.dynamic, b.dynamic)))
        return Count(self.path, value, every(dynamic, stays))

    return method


class Count(Symbolic):
    """An integer, which behaves as a `Size` does where it is `dynamic`."""

    def __init__(self, path: Path, value: Poly, dynamic: Any = False) -> None:
        self.path, self.value, self.dynamic = path, value, dynamic

    def static(self) -> Count:
        """For a question that a dynamic size declines."""
        self.path.assume(negation(self.dynamic))
        self.dynamic = False
        return self

    def equals(self, other: Any) -> Any:
        """A dynamic size differs from 1, even where it is 1 at run time."""
        if other is self:
            return True
        difference = self - other
        return every(indices.equal(difference.value, 0), negation(difference.dynamic))

    def compared(self, kind: str, other: Any) -> Any:
        if isinstance(other, float | Number | Unknown):
            return Unknown(self.path)
        if kind in ("Eq", "NotEq"):
            same = False if other is None else self.equals(other)
            return Truth(self.path, same if kind == "Eq" else negation(same))
        a, b = self.static().value, count(self.path, other).static().value
        a, b = (a, b) if kind.startswith("G") else (b, a)
        return Truth(self.path, at_least(a, b + int(not kind.endswith("E"))))

    def __bool__(self) -> bool:
        return bool(self.static() != 0)

    def __index__(self) -> int:
        if (value := self.path.simple(self.static().value).constant) is None:
            raise NoProof("it loops over a size, or makes a table of one")
        return value

    def __neg__(self) -> Count:
        return Count(self.path, -self.value, self.dynamic)

    def __truediv__(self, other: Any) -> Unknown:
        return Unknown(self.path)

    def __divmod__(self, other: Any) -> tuple[Count, Count]:
        return self.static() // other, self % other

    __rtruediv__ = __truediv__
    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, True)
    __mul__, __rmul__ = _arithmetic(operator.mul), _arithmetic(operator.mul, True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, True)
    __floordiv__ = _arithmetic(operator.floordiv)
    __rfloordiv__ = _arithmetic(operator.floordiv, True)


def count(path: Path, item: Any) -> Count:
    if isinstance(item, Count):
        return item
    return Count(path, Poly.of(int(operator.index(item))))


def are_static(*sizes: Count) -> Any:
    return negation(some(*(n.dynamic for n in sizes)))


def agree(a: Count, b: Count) -> Any:
    """What a type rule knows once it has found two sizes equal."""
    if a is b:
        return True
    both = some(every(a.dynamic, b.dynamic), are_static(a, b))
    return every(indices.equal(a.value, b.value), both)


def identical(a: Count, b: Count) -> Any:
    """The same for a type rule that compares them with `==`."""
    return every(agree(a, b), a.equals(b), b.equals(a))


def infinity(sign: float) -> Any:
    """Among the reals, it can only be compared."""
    return z3.Real("infinity" if sign > 0 else "-infinity")


class Number(Symbolic):
    """What `splat_of` gives: a float or an integer as Python has it, or a real."""

    def __init__(self, path: Path, raw: Any, element: Any) -> None:
        self.path, self.raw, self.of = path, raw, element

    @property
    def wide(self) -> Any:
        if z3.is_bv(self.raw):
            extend = z3.ZeroExt if self.of.kind == "bool" else z3.SignExt
            return extend(_WIDE - self.of.bits, self.raw)
        is_float = z3.is_fp(self.raw)
        return z3.fpFPToFP(z3.RNE(), self.raw, z3.Float64()) if is_float else self.raw

    def _alike(self, other: Any) -> tuple[Any, Any] | None:
        """This number and `other` in one sort, if there is one that holds both exactly."""
        if isinstance(other, Number):
            if z3.is_fp(self.raw) and other.raw.sort() == self.raw.sort():
                return self.raw, other.raw
            fits = other.wide.sort() == self.wide.sort()
            return (self.wide, other.wide) if fits else None
        if isinstance(other, Count) and other.dynamic is False and z3.is_real(self.raw):
            return self.raw, z3.ToReal(other.value.z3)
        if type(other) not in (int, float, bool):
            return None
        if z3.is_fp(self.raw):
            fits = float(other) == other
            return (self.wide, z3.FPVal(float(other), z3.Float64())) if fits else None
        if not math.isfinite(other):
            return (self.raw, infinity(other)) if z3.is_real(self.raw) else None
        if z3.is_real(self.raw):
            return self.raw, z3.RealVal(Fraction(other))
        fits = other % 1 == 0 and abs(other) < 1 << _WIDE - 1
        return (self.wide, z3.BitVecVal(int(other), _WIDE)) if fits else None

    def _truth(self, formula: Any) -> Any:
        if z3.is_real(self.raw):
            return Truth(self.path, formula)
        return self.path.decide_bits(formula)

    def compared(self, kind: str, other: Any) -> Any:
        if hasattr(type(other), "settled"):
            other = other.settled()
        is_nan = isinstance(other, float) and math.isnan(other)
        if is_nan or (other is None and kind in ("Eq", "NotEq")):
            return kind == "NotEq"
        if (pair := self._alike(other)) is None:
            return Unknown(self.path)
        if z3.is_fp(self.raw) and kind in ("Eq", "NotEq"):
            return self._truth(z3.fpEQ(*pair)) == (kind == "Eq")
        return self._truth(COMPARISONS[kind](*pair))

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __int__(self) -> int:
        for n in range(9):
            if self == n:
                return n
        raise NoProof("it makes an integer of a constant")

    def signbit(self) -> Any:
        if z3.is_real(self.raw):
            return Unknown(self.path)
        if z3.is_bv(self.raw):
            return self < 0
        either = z3.And(z3.fpIsNaN(self.raw), z3.Bool(self.path.name("sign")))
        return self._truth(z3.Or(z3.fpIsNegative(self.raw), either))

    def _computed(self, *_: Any) -> Unknown:
        return Unknown(self.path)

    __add__ = __sub__ = __mul__ = __truediv__ = __abs__ = __neg__ = _computed
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = _computed
