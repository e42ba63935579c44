"""Elementwise ops: one entry each, with every spelling and the NumPy meaning.

Operands have one rank, and axes of size 1 broadcast.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from eqsat.errors import require
from eqsat.ir.types import F32, I1, Element, Type, element
from eqsat.ir.value import OPERATORS, Op, Pattern, Trait, Value, Variable, unwrapped
from eqsat.ir.walks import postorder
from eqsat.ops.constants import dtype_source, scalar
from eqsat.ops.movement import broadcast, broadcast_shape, unbroadcast
from eqsat.ops.sampling import Arguments, Source


@dataclass(frozen=True)
class Kind:
    """What the rest of eqsat knows of an elementwise op.

    In `numpy`, {0}, {1}, ... are the operands, {u0}, {u1} the same read as unsigned,
    {bits} their width and {to} the result's dtype.
    """

    numpy: str
    #: The scalar op for each kind of operand (`int`, `float`, `complex`, `bool`).
    #: i1 goes by `int` where it has no entry. A predicate follows a space.
    scalar: Mapping[str, str]
    #: The TOSA op for each kind of operand; `IGNORE` after a space is its NaN mode.
    tosa: Mapping[str, str] = field(default_factory=dict)
    named: str = ""  #: the named Linalg op
    category: str = ""  #: the kind of `linalg.elementwise`
    work: float = 1  #: vector instructions for each element, roughly
    commutative: bool = False
    traps: bool = False  #: on integers, some operands (a divisor of 0) stop the program
    takes: Sequence[str] = ()  #: the kinds of operand, where there is no scalar op
    numpy_for: Mapping[str, str] = field(default_factory=dict)  #: exceptions to `numpy`


KINDS: dict[Op[...], Kind] = {}
#: A number stands for a constant with the type of the operands beside it.
Operand = Value | complex


def _as_value(number: complex, like: Value) -> Value:
    fits = not like.element.is_integer or number == int(number.real)
    require(fits, f"{number} is no {like.element}")
    return scalar(number, like)


def _declare(name: str, type_rule: Callable[..., Type], kind: Kind) -> Op[...]:
    declared: Op[...] = Op(type_rule, name)
    declared.family, declared.as_value = "elementwise", _as_value
    swaps = Trait.COMMUTATIVE if kind.commutative else Trait.NONE
    declared.declare(Trait.ELEMENTWISE | Trait.ANY_LAYOUT | swaps, roles="...->...")
    KINDS[declared] = kind

    @declared.simplify
    def _(*arguments: Any) -> Value | None:
        operands, attrs = arguments[: declared.arity], arguments[declared.arity :]
        small = tuple(map(unbroadcast, operands))
        if small == operands:
            return None
        shape = broadcast_shape([x.shape for x in operands])
        return broadcast(declared.build(small, attrs), shape)

    if kind.numpy:
        declared.numpy(_expression)
    return declared


def _expression(v: Value, *names: str) -> str:
    kind, operand = KINDS[v.op], v.args[-1].element
    template = kind.numpy_for.get(operand.kind, kind.numpy)
    unsigned = {f"u{i}": f"unsigned({n}, {operand.bits})" for i, n in enumerate(names)}
    to = dtype_source(v.element)
    source = template.format(*names, **unsigned, bits=operand.bits, to=to)
    narrow = v.element.bits < 8 * v.element.dtype.itemsize
    if v.element.kind == "int" and (narrow or "{u0}" in template):
        return f"wrap({source}, {v.element.bits})"
    return source


def _type(name: str, operands: list[Value], result: Element | None = None) -> Type:
    first = operands[0].element
    require(all(x.element is first for x in operands), f"{name}: the types differ")
    takes = KINDS[OPS[name]].takes or KINDS[OPS[name]].scalar
    defined = first.kind in takes or (first.kind == "bool" and "int" in takes)
    require(defined, f"{name} is not defined on {first}")
    return Type(broadcast_shape([x.shape for x in operands]), result or first)


OPS: dict[str, Op[...]] = {}


def _entry(name: str, rule: Callable[..., Type], numpy: str, **facts: Any) -> Op[...]:
    """Declare an op; `int=`, `float=`, `complex=` and `bool=` name its scalar ops."""
    scalar: dict[str, str] = {
        k: facts.pop(k) for k in ("bool", "int", "float", "complex") if k in facts
    }
    if isinstance(facts.get("tosa"), str):
        facts["tosa"] = {k: facts["tosa"] for k in ("int", "float") if k in scalar}
    OPS[name] = _declare(name, rule, Kind(numpy, scalar, **facts))
    return OPS[name]


def unary(name: str, numpy: str, **facts: Any) -> Op[[Value]]:
    def rule(x: Value) -> Type:
        return _type(name, [x])

    return _entry(name, rule, numpy, **facts)


def binary(name: str, numpy: str, **facts: Any) -> Op[[Operand, Operand]]:
    def rule(x: Value, y: Value) -> Type:
        return _type(name, [x, y])

    return _entry(name, rule, numpy, **facts)


def comparison(name: str, numpy: str, **facts: Any) -> Op[[Operand, Operand]]:
    def rule(x: Value, y: Value) -> Type:
        return _type(name, [x, y], I1)

    return _entry(name, rule, numpy, **facts)


def conversion(name: str, numpy: str, **facts: Any) -> Op[[Value, Element]]:
    """Its scalar op depends on both types: see `formats.mlir.linalg.write_scalars`."""

    def rule(x: Value, to: Element) -> Type:
        require(name != "bitcast" or x.element.bits == to.bits, "the widths differ")
        return x.type.with_element(to)

    declared = _entry(name, rule, numpy, **facts)
    declared.traits |= Trait.RETYPES
    return declared


def _math(name: str, numpy: str = "", **facts: Any) -> Op[[Value]]:
    numpy = numpy or f"np.{name}({{0}})"
    return unary(name, numpy, **{"float": f"math.{name}", "work": 12, **facts})


def _named(name: str) -> dict[str, Any]:
    return {"named": name, "category": name}


def _part(name: str, numpy: str, scalar: str) -> Op[[Value]]:
    """From a complex number to a real one."""

    def rule(x: Value) -> Type:
        return _type(name, [x], x.element.part)

    return _entry(name, rule, numpy, complex=scalar)


def _test(name: str) -> Op[[Value]]:
    def rule(x: Value) -> Type:
        return _type(name, [x], I1)

    return _entry(name, rule, f"np.{name}({{0}})", float=f"math.{name}")


def _select(condition: Value, x: Value, y: Value) -> Type:
    require(condition.element is I1 and x.element is y.element, "select: wrong types")
    return x.type.with_shape(broadcast_shape([condition.shape, x.shape, y.shape]))


def _clamp(x: Value, low: Value, high: Value) -> Type:
    return _type("maximum", [x, low, high])


def _fma(x: Value, y: Value, z: Value) -> Type:
    return _type("fma", [x, y, z])


def _complex(real: Value, imaginary: Value) -> Type:
    return _type("complex", [real, imaginary], element(f"complex<{real.element}>"))


# On i1, whose true is -1 when signed, arithmetic is logic.
_XOR, _AND, _OR = (f"np.bitwise_{name}({{0}}, {{1}})" for name in ("xor", "and", "or"))
_AND_NOT = "np.greater({0}, {1})"

# fmt: off
add = binary("add", "np.add({0}, {1})", int="arith.addi", float="arith.addf", complex="complex.add", tosa="add", **_named("add"), commutative=True, numpy_for={"bool": _XOR})
sub = binary("sub", "np.subtract({0}, {1})", int="arith.subi", float="arith.subf", complex="complex.sub", tosa="sub", **_named("sub"), numpy_for={"bool": _XOR})
mul = binary("mul", "np.multiply({0}, {1})", int="arith.muli", float="arith.mulf", complex="complex.mul", tosa="mul", **_named("mul"), commutative=True)
div = binary("div", "np.divide({0}, {1})", int="arith.divsi", float="arith.divf", complex="complex.div", tosa={"int": "intdiv"}, **_named("div"), work=5, traps=True, numpy_for={"int": "truncated_divide({0}, {1})", "bool": _AND})
div_unsigned = binary("div_unsigned", "np.floor_divide({u0}, {u1})", int="arith.divui", **_named("div_unsigned"), work=20, traps=True, numpy_for={"bool": _AND})
floor_div = binary("floor_div", "np.floor_divide({0}, {1})", int="arith.floordivsi", work=20, traps=True, numpy_for={"bool": _AND})
ceil_div = binary("ceil_div", "np.add({0} // {1}, {0} % {1} != 0)", int="arith.ceildivsi", work=20, traps=True, numpy_for={"bool": _AND})
ceil_div_unsigned = binary("ceil_div_unsigned", "np.add({u0} // {u1}, {u0} % {u1} != 0)", int="arith.ceildivui", work=20, traps=True, numpy_for={"bool": _AND})
rem = binary("rem", "np.fmod({0}, {1})", int="arith.remsi", float="arith.remf", work=20, traps=True, numpy_for={"bool": _AND_NOT})
rem_unsigned = binary("rem_unsigned", "np.fmod({u0}, {u1})", int="arith.remui", work=20, traps=True, numpy_for={"bool": _AND_NOT})
power = binary("power", "np.power({0}, {1})", int="math.ipowi", float="math.powf", complex="complex.pow", tosa={"float": "pow"}, **_named("powf"), work=30, traps=True, numpy_for={"int": "integer_power({0}, {1})", "bool": "np.greater_equal({0}, {1})"})
atan2 = binary("atan2", "np.arctan2({0}, {1})", float="math.atan2", work=30)
copysign = binary("copysign", "np.copysign({0}, {1})", float="math.copysign")

maximum = binary("maximum", "np.maximum({0}, {1})", int="arith.maxsi", float="arith.maximumf", tosa="maximum", named="max", category="max_signed", commutative=True, numpy_for={"bool": _AND, "float": "maximum({0}, {1})"})
minimum = binary("minimum", "np.minimum({0}, {1})", int="arith.minsi", float="arith.minimumf", tosa="minimum", named="min", category="min_signed", commutative=True, numpy_for={"bool": _OR, "float": "minimum({0}, {1})"})
max_unsigned = binary("max_unsigned", "np.maximum({u0}, {u1})", int="arith.maxui", category="max_unsigned", commutative=True, numpy_for={"bool": _OR})
min_unsigned = binary("min_unsigned", "np.minimum({u0}, {u1})", int="arith.minui", category="min_unsigned", commutative=True, numpy_for={"bool": _AND})
max_number = binary("max_number", "np.fmax({0}, {1})", float="arith.maxnumf", tosa="maximum IGNORE", commutative=True)
min_number = binary("min_number", "np.fmin({0}, {1})", float="arith.minnumf", tosa="minimum IGNORE", commutative=True)
for _extreme in (max_number, min_number):
    _extreme.traits |= Trait.IGNORES_NAN

and_ = binary("and", _AND, int="arith.andi", tosa={"int": "bitwise_and", "bool": "logical_and"}, commutative=True)
or_ = binary("or", _OR, int="arith.ori", tosa={"int": "bitwise_or", "bool": "logical_or"}, commutative=True)
xor = binary("xor", _XOR, int="arith.xori", tosa={"int": "bitwise_xor", "bool": "logical_xor"}, commutative=True)
shift_left = binary("shift_left", "np.left_shift({0}, {1})", int="arith.shli", tosa="logical_left_shift", numpy_for={"bool": _AND_NOT})
shift_right = binary("shift_right", "np.right_shift({0}, {1})", int="arith.shrsi", tosa="arithmetic_right_shift", numpy_for={"bool": _AND_NOT})
shift_right_unsigned = binary("shift_right_unsigned", "np.right_shift({u0}, {u1})", int="arith.shrui", tosa="logical_right_shift", numpy_for={"bool": _AND_NOT})
count_leading_zeros = unary("count_leading_zeros", "leading_zeros({u0}, {bits})", int="math.ctlz", tosa="clz", work=8, numpy_for={"bool": "np.invert({0})"})
count_trailing_zeros = unary("count_trailing_zeros", "np.bitwise_count(unsigned(~{0} & ({0} - 1), {bits})).astype({to})", int="math.cttz", work=8)
count_ones = unary("count_ones", "np.bitwise_count({u0})", int="math.ctpop", work=8, numpy_for={"bool": "np.abs({0})"})

# A comparison with NaN is false, but for `not_equal`. The others are `not_` of these.
equal = comparison("equal", "np.equal({0}, {1})", int="arith.cmpi eq", float="arith.cmpf oeq", complex="complex.eq", tosa="equal", commutative=True)
not_equal = comparison("not_equal", "np.not_equal({0}, {1})", int="arith.cmpi ne", float="arith.cmpf une", complex="complex.neq", commutative=True)
greater = comparison("greater", "np.greater({0}, {1})", int="arith.cmpi sgt", float="arith.cmpf ogt", tosa="greater", numpy_for={"bool": "np.less({0}, {1})"})
greater_equal = comparison("greater_equal", "np.greater_equal({0}, {1})", int="arith.cmpi sge", float="arith.cmpf oge", tosa="greater_equal", numpy_for={"bool": "np.less_equal({0}, {1})"})
greater_unsigned = comparison("greater_unsigned", "np.greater({u0}, {u1})", int="arith.cmpi ugt")
isnan, isinf, isfinite = map(_test, ("isnan", "isinf", "isfinite"))

negate = unary("negate", "np.negative({0})", float="arith.negf", complex="complex.neg", tosa="negate", **_named("negf"))
absolute = unary("absolute", "np.abs({0})", int="math.absi", float="math.absf", tosa="abs", **_named("abs"))
ceil = _math("ceil", tosa="ceil", **_named("ceil"), work=1)
floor = _math("floor", tosa="floor", **_named("floor"), work=1)
trunc = _math("trunc", work=1)
round_ = _math("round", "round_away({0})", **_named("round"), work=4)
round_even = _math("roundeven", "np.rint({0})", work=1)
for _rounding in (ceil, floor, trunc, round_, round_even):
    _rounding.traits |= Trait.ROUNDS
sqrt = _math("sqrt", complex="complex.sqrt", **_named("sqrt"), work=6)
rsqrt = _math("rsqrt", "np.reciprocal(np.sqrt({0}))", tosa="rsqrt", **_named("rsqrt"))
exp = _math("exp", complex="complex.exp", tosa="exp", **_named("exp"))
log = _math("log", complex="complex.log", tosa="log", **_named("log"))
tanh = _math("tanh", complex="complex.tanh", tosa="tanh", **_named("tanh"))
erf = _math("erf", "erf({0})", tosa="erf", **_named("erf"), work=24)
erfc = _math("erfc", "erfc({0})", work=24)
sigmoid = unary("sigmoid", "", tosa={"float": "sigmoid"}, work=20, takes=["float"])
sin = _math("sin", complex="complex.sin", tosa="sin")
cos = _math("cos", complex="complex.cos", tosa="cos")
tan, sinh, cosh, cbrt = map(_math, ("tan", "sinh", "cosh", "cbrt"))
exp2, expm1, log2, log10, log1p = map(_math, ("exp2", "expm1", "log2", "log10", "log1p"))
asin, acos, atan, asinh, acosh, atanh = map(_math, ("asin", "acos", "atan", "asinh", "acosh", "atanh"))

conjugate = unary("conjugate", "np.conj({0})", complex="complex.conj")
real, imaginary = _part("real", "np.real({0})", "complex.re"), _part("imaginary", "np.imag({0})", "complex.im")
modulus, angle = _part("modulus", "np.abs({0})", "complex.abs"), _part("angle", "np.angle({0})", "complex.angle")
complex_: Op[[Value, Value]] = _entry("complex", _complex, "make_complex({0}, {1})", float="complex.create")

#: Integers are read as signed (so true is -1), and floats become integers by truncation.
cast = conversion("cast", "convert({0}, {to})")
cast_unsigned = conversion("cast_unsigned", "convert({u0}, {to})", numpy_for={"float": "convert_to_unsigned({0}, {to})", "bool": "{0}.astype({to})"})
bitcast = conversion("bitcast", "np.asarray({0}).view({to})", work=0)

select: Op[[Value, Operand, Operand]] = _entry("select", _select, "np.where({0}, {1}, {2})", **dict.fromkeys(("int", "float", "complex"), "arith.select"), tosa=dict.fromkeys(("bool", "int", "float"), "select"), named="select", category="select")
fma: Op[[Value, Value, Value]] = _entry("fma", _fma, "fused_multiply_add({0}, {1}, {2})", float="math.fma")
clamp: Op[[Value, Operand, Operand]] = _entry("clamp", _clamp, "clamp({0}, {1}, {2})", work=2)
# fmt: on


def _minus(x: Value) -> Value:
    """`arith` negates no integers."""
    return sub(0, x) if isinstance(x, Value) and x.element.is_integer else negate(x)


for _linear in (add, sub, mul, negate):
    _linear.traits |= Trait.REVEALS_INFINITY
add.declare_linear((0, 1))
sub.declare_linear((0, 1))
mul.declare_linear(0, 1)
div.declare_linear(0)
negate.declare_linear(0)
add.monotone = maximum.monotone = minimum.monotone = (0, 1)
for _rising in (sub, clamp, exp, expm1, tanh, sigmoid, erf, atan, floor, ceil):
    _rising.monotone = (0,)
OPERATORS.update({"+": add, "-": sub, "*": mul, "/": div, "-x": _minus})


@select.sample
def _(s: Source, *given: Value | None) -> Arguments:
    like = next((x.element for x in given[1:] if x), s.element)
    operands, types = list(given), (I1, like, like)
    if not any(operands):
        first = s.below(3)
        operands[first] = s.input(like=types[first])
    shape = next(x.shape for x in operands if x)
    pairs = zip(operands, types, strict=True)
    return [x or s.operand(s.against(shape), type_) for x, type_ in pairs]


@clamp.define
def _(x: Value, low: Operand, high: Operand) -> Value:
    return minimum(maximum(x, low), high)


@sigmoid.define
def _(x: Value) -> Value:
    wide = cast(x, F32) if x.element.bits < 32 else x
    one = scalar(1, wide)
    return cast(div(one, add(one, exp(negate(wide)))), x.element)


def gelu(x: Value, by_tanh: bool) -> Value:
    if by_tanh:
        curve = tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi))
    else:
        curve = erf(x * math.sqrt(0.5))
    return x * 0.5 * (curve + 1)


#: So many elements are weights, and no mere table of a few numbers.
_MANY_WEIGHTS = 4096


def widens_weights(term: Value) -> bool:
    """Whether a constant is computed from many bytes that a cast has made floats of."""
    casts = (
        (t for t in postorder([term]) if t.op in (cast, cast_unsigned))
        if term.is_constant
        else ()
    )
    return any(
        t.element.is_float
        and x.element.is_integer
        and x.element.bits == 8
        and any(y.type.size >= _MANY_WEIGHTS for y in postorder([x]) if not y.args)
        for t in casts
        for x in t.args
    )


def is_step(term: Value) -> bool:
    """Whether it rounds floats to whole numbers, so that a last bit can make a whole 1."""
    traits = term.op.traits
    if Trait.ELEMENTWISE not in traits or not term.args[0].element.is_float:
        return False
    return Trait.ROUNDS in traits or term.element.kind == "int"


def nan_unless_finite(x: Value) -> Value:
    """x, with NaN for each infinity. Upstream would fold the shorter `x + x * 0` away."""
    return add(x, sub(x, x))


def elementwise(f: Variable, *operands: Any) -> Any:
    """A pattern for any elementwise op; the rule gets `f` as a function to call."""
    return Pattern(unwrapped(f), "elementwise", tuple(map(unwrapped, operands)), ())
