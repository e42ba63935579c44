"""The sizes and numbers that tracing left open, which PyTorch states in SymPy."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import sympy
import torch

from eqsat.errors import Declined, require
from eqsat.formats.graph.conditions import Conditions
from eqsat.ir.sizes import Dim, larger, smaller
from eqsat.ir.types import F64, I1, I64, Element
from eqsat.ir.value import Value
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops.constants import constant, extent, splat_of

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
#: By the name of SymPy's function. One of two operands is applied to any number in turn.
_ON_SIZES: dict[str, Callable[[Dim, Dim], Dim]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "Max": larger,
    "Min": smaller,
    **dict.fromkeys(["FloorDiv", "CleanDiv"], operator.floordiv),
    **dict.fromkeys(["Mod", "PythonMod"], operator.mod),
    "CeilDiv": lambda a, b: (a + b - 1) // b,
}
_ON_NUMBERS: dict[str, Callable[[Value, Value], Value]] = {
    "Add": ew.add,
    "Mul": ew.mul,
    "Max": ew.maximum,
    "Min": ew.minimum,
    "And": ew.and_,
    "Or": ew.or_,
    "Equality": ew.equal,
    "Unequality": ew.not_equal,
    "GreaterThan": ew.greater_equal,
    "StrictGreaterThan": ew.greater,
    "LessThan": lambda a, b: ew.greater_equal(b, a),
    "StrictLessThan": lambda a, b: ew.greater(b, a),
}
_ON_FLOATS: dict[str, Callable[..., Value]] = {
    **dict.fromkeys(["IntTrueDiv", "FloatTrueDiv"], ew.div),
    "ToFloat": lambda x: x,
    "FloatPow": lambda x, y: ew.sqrt(x) if splat_of(y) == 0.5 else ew.power(x, y),
    "OpaqueUnaryFn_sqrt": ew.sqrt,
}


def expression_of(number: Any) -> Any:
    return number.node.expr if isinstance(number, SYMBOLIC) else sympy.sympify(number)


class Scalars:
    """What each expression is: a size where it follows from shapes, and else a term."""

    def __init__(self) -> None:
        self._sizes: dict[Any, Dim] = {}
        self._data: dict[Any, Value] = {}

    def at_least_two(self) -> Scalars:
        """The same, were each size of 1 a size of 2, as tracing assumed."""
        other = Scalars()
        other._sizes = {e: larger(n, 2) for e, n in self._sizes.items() if e.is_Symbol}
        return other

    def unified(self, traced: Any, size: Dim, conditions: Conditions) -> Dim:
        """The one way to say a size that tracing has as `traced`, and a term as `size`."""
        expression = expression_of(traced)
        unknown = expression.free_symbols - self._sizes.keys() - self._data.keys()
        if len(unknown) == 1 and expression not in self._sizes:
            [symbol] = unknown
            offset, rest = expression.as_independent(symbol, as_Add=True)
            factor = rest.coeff(symbol)
            if factor.is_Integer and factor > 0 and rest == factor * symbol:
                self._sizes[symbol] = (size - self.size(offset)) // int(factor)
        try:
            found = self.size(expression)
        except Declined:
            return self._sizes.setdefault(expression, size)
        conditions.same(found, size)
        return found

    def hold(self, traced: Any, number: Value) -> None:
        """Note a number that was read from a tensor."""
        if isinstance(traced, SYMBOLIC):
            self._data.setdefault(expression_of(traced), number)

    def size(self, expression: Any) -> Dim:
        name, args = type(expression).__name__, expression.args
        if expression.is_Integer:
            return int(expression)
        if expression in self._sizes:
            return self._sizes[expression]
        if name in _ON_SIZES:
            return functools.reduce(_ON_SIZES[name], map(self.size, args))
        if name in ("Pow", "PowByNatural") and args[1].is_Integer and args[1] > 0:
            return functools.reduce(operator.mul, [self.size(args[0])] * int(args[1]))
        if name in ("TruncToInt", "FloorToInt"):
            return self._scaled(*args[0].as_coeff_Mul())
        raise Declined(f"{expression} is no size")

    def _scaled(self, factor: Any, rest: Any) -> Dim:
        """A size times a float, rounded down, as a resize has it."""
        ratio = Fraction(float(factor))
        is_exact = ratio > 0 and ratio.denominator <= 1024
        require(is_exact and type(rest).__name__ == "ToFloat", "it is rounded")
        return self.size(rest.args[0]) * ratio.numerator // ratio.denominator

    def number(self, expression: Any) -> Value | Dim:
        try:
            return self.size(expression)
        except Declined:
            return self.term(expression)

    def term(self, expression: Any) -> Value:
        """Of rank 0, in i1, i64 or f64."""
        return mv.reshape(self._term(expression), ())

    def _term(self, expression: Any) -> Value:
        name = type(expression).__name__
        if expression in self._data:
            return mv.reshape(self._data[expression], [1])
        if expression in (sympy.true, sympy.false):
            return constant(bool(expression), I1)
        if getattr(expression, "is_Number", False) and not expression.is_Integer:
            return constant(float(expression), F64)
        try:
            return ew.cast(extent(self.size(expression)), I64)
        except Declined:
            operands = [*map(self._term, expression.args)]
        if name == "Not":
            return ew.xor(operands[0], True)
        if name in _ON_FLOATS:
            return _ON_FLOATS[name](*_alike(operands, F64))
        require(name in _ON_NUMBERS, f"{expression} has no terms")
        widest = max((x.element for x in operands), key=[I1, I64, F64].index)
        return functools.reduce(_ON_NUMBERS[name], _alike(operands, widest))


def _alike(operands: list[Value], to: Element) -> list[Value]:
    """Floats get an axis, so that a back end computes them where it computes tensors."""
    rank = max(to.is_float, *(x.rank for x in operands))
    shaped = (mv.reshape(x, [1] * rank) for x in operands)
    return [(ew.cast_unsigned if x.element is I1 else ew.cast)(x, to) for x in shaped]
