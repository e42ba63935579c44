"""Runs both sides of one case on values that bite, and holds them to the rule's error."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from eqsat.compare import families
from eqsat.compare.arrays import error_between
from eqsat.compare.evaluator import Evaluator, Sizes
from eqsat.egraph.numerics import narrowest
from eqsat.egraph.rule import Rule
from eqsat.ir.types import Array, Element
from eqsat.ir.value import Trait, Value, expand
from eqsat.ir.walks import postorder
from eqsat.ops.arithmetic import KINDS
from eqsat.ops.constants import array_of
from eqsat.ops.reductions import reduce
from eqsat.ops.sampling import ordinary
from eqsat.rulecheck.cases import Case

Inputs = Mapping[Value, Array]
#: The runs over which the effect of the left side's own rounding is measured.
_SHAKES = 8
#: Products of these leave the range of f16, though the numbers are well within it.
_LARGE_FOR_F16: Sequence[families.Family] = [
    lambda d: d.normal(1e3, in_f16=300),
    lambda d: np.abs(d.normal(1e3, in_f16=10000)),
]


class Failure(NamedTuple):
    case: Case
    inputs: Inputs
    left: list[Array]
    right: list[Array]
    #: Where the sides differ by a finite amount: that, in epsilons of the type.
    epsilons: float | None = None


def rounding(rule: Rule, case: Case) -> float | None:
    """The error that a case may show; None if it must keep every bit."""
    terms = postorder([*case.left, *case.right])
    element = narrowest(t.element for t in terms)
    if element and rule.error is not None:
        # NumPy adds the rows of a matrix one by one, and each may round the same way.
        rows = (
            math.prod(case.shape_of(t.args[0])[i] for i in t.axes)
            for t in terms
            if t.op is reduce
        )
        epsilons = 4 * rule.error + 16 + max(rows, default=0) // 8
        if all(t.op in KINDS or t.is_constant or not t.args for t in terms):
            epsilons = 2 * rule.error + 4
        return epsilons * element.epsilon + rule.approximate
    # The order of a sum is free, and NumPy takes it from the memory layout.
    defined = [expand(t) for t in terms if not (t.op.expression or t.is_constant)]
    sums = any(
        Trait.SUMS in t.op.traits for t in postorder([*terms, *filter(None, defined)])
    )
    return 16 * element.epsilon if element and sums else None


def evaluate(
    roots: Sequence[Value],
    inputs: Inputs,
    sizes: Sizes | None = None,
    change: Callable[[Value, Array], Array] = lambda _, array: array,
    flagged: Callable[[str, int], None] = lambda *_: None,
) -> dict[Value, Array]:
    """The elements of each term under `roots`, exactly as the terms are written.

    `flagged` is told of each "overflow" and "underflow".
    """
    terms, evaluator = postorder(roots, inputs, constants=False), Evaluator()
    constants = [
        t for t in (*roots, *(a for t in terms for a in t.args)) if t.is_constant
    ]
    given = {**inputs, **{c: array_of(c) for c in constants}}
    with np.errstate(all="ignore", over="call", under="call", call=flagged):
        known = {term: change(term, array) for term, array in given.items()}
        for term in terms:
            known[term] = change(term, evaluator.checked(term, known, sizes or {}))
    return known


def _largest(array: Array) -> float:
    sizes = abs(np.asarray(array, np.complex128 if array.dtype.kind == "c" else float))
    return float(sizes.max(initial=0, where=np.isfinite(sizes)))


def _noise(case: Case, inputs: Inputs, left: list[Array], epsilon: float) -> float:
    """How far the left side moves, in epsilons, when every value in it moves by one.

    Terms that cancel leave their rounding behind, and no rule is blamed for that.
    """
    rng, most = np.random.default_rng(0), 0.0

    def shaken(term: Value, array: Array) -> Array:
        if term.element.is_integer:
            return array
        wide = np.asarray(array, complex if array.dtype.kind == "c" else float)
        least = float(term.element.limits.smallest_subnormal)
        step = np.maximum(abs(wide) * epsilon, least) * rng.choice([-1, 1], wide.shape)
        return np.where(np.isfinite(wide), wide + step, wide).astype(array.dtype)

    for _ in range(_SHAKES):
        moved = evaluate(case.left, inputs, case.sizes, shaken)
        for term, array in zip(case.left, left, strict=True):
            most = max(
                most, _largest(moved[term].astype(complex) - array.astype(complex))
            )
    return most / epsilon


def _is_spoiled(before: Inputs, found: Failure) -> bool:
    """A rule may avoid an overflow. But a NaN must stay, and so must what survived it."""
    given = (before[t] for t in before if t.is_constant or not t.args)
    is_plain = all(np.isfinite(x).all() for x in given)
    return any(
        np.any((a != a) & np.isfinite(b))
        or (is_plain and np.any(np.isfinite(a) & ~np.isfinite(b)))
        for a, b in zip(found.left, found.right, strict=True)
    )


@np.errstate(all="ignore")
def compare(rule: Rule, case: Case, inputs: Inputs) -> Failure | None:
    flags: set[str] = set()
    before = evaluate(
        case.left, inputs, case.sizes, flagged=lambda kind, _: flags.add(kind)
    )
    after = evaluate(case.right, inputs, case.sizes)
    left, right = [before[t] for t in case.left], [after[t] for t in case.right]
    failure, limit = Failure(case, inputs, left, right), rounding(rule, case)
    if limit is None:
        return failure if error_between(right, left, bitwise=True) else None
    if not error_between(right, left) > limit:
        return None
    if "overflow" in flags:
        return (
            failure if _is_elementwise(case) and _is_spoiled(before, failure) else None
        )
    if "underflow" in flags:  # the logarithm or the inverse of its 0 may be avoided
        left = [np.where(np.isinf(a), b, a) for a, b in zip(left, right, strict=True)]
    floats = [before[t] for t in before if not t.element.is_integer]
    spreads = rule.error is not None and not all(np.isfinite(a).all() for a in floats)
    element = narrowest(t.element for t in postorder([*case.left, *case.right]))
    assert element
    # The largest value anywhere on the left bounds what cancellation can excuse.
    most, tiny = max(map(_largest, floats), default=0), element.limits.smallest_normal

    def error(scale: float) -> float:
        return error_between(right, left, False, spreads, max(scale, float(tiny)))

    found = error(min(most, 1))
    if limit < found < math.inf:
        noise = _noise(case, inputs, left, element.epsilon)
        found = error(max(min(most, 1), noise))
    finite = found / element.epsilon if found < math.inf else None
    return failure._replace(epsilons=finite) if found > limit else None


@np.errstate(all="ignore")
def largest_error(rule: Rule, case: Case, turn: int) -> float:
    """What an approximation loses on finite inputs; 0 in types where rounding hides it."""
    element = narrowest(t.element for t in postorder([*case.left, *case.right]))
    most = 0.0
    for inputs in trials(rule, case, turn) if element and element.bits >= 32 else ():
        before, after = (evaluate(side, inputs, case.sizes) for side in case[:2])
        left, right = [before[t] for t in case.left], [after[t] for t in case.right]
        floats = [a for t, a in before.items() if not t.element.is_integer]
        if all(np.isfinite(a).all() for a in floats):
            scale = min(max(map(_largest, floats), default=0), 1)
            most = max(most, error_between(right, left, False, False, scale or 1))
    return most


def _is_elementwise(case: Case) -> bool:
    """Whether a sum overflows depends on its order, which is open."""
    return not any(Trait.SUMS in t.op.traits for t in postorder(case.left))


def _families(
    element: Element, numbers: Sequence[float], extreme: bool
) -> list[families.Family]:
    """The first is at and beside the numbers."""
    if element.is_integer:
        whole = [int(n) for n in numbers if abs(n) < (1 << 63) - 1]
        return [families.beside_integers(whole), *families.INTEGERS]
    far = [families.past(n) for n in sorted(numbers, key=abs)[-2:] if abs(n) > 16]
    plain = [*families.FLOATS, *_LARGE_FOR_F16, *far, families.special(extreme)]
    return [families.beside_floats(numbers), *plain]


def _neighbours(
    shapes: Mapping[Value, Sequence[int]], rng: np.random.Generator
) -> Inputs:
    """Floats that are equal or next to each other, which rounding may make equal."""
    common, found = rng.standard_normal(64) * rng.choice([0.1, 1, 30]), {}
    for x, shape in shapes.items():
        found[x] = ordinary(shape, x.element, rng)
        if x.element.is_float:
            base = np.resize(common, shape).astype(x.element.dtype)
            ends = rng.choice([-np.inf, np.inf], shape).astype(base.dtype)
            found[x] = np.where(rng.random(shape) < 0.5, base, np.nextafter(base, ends))
    return found


def trials(rule: Rule, case: Case, turn: int = 0, count: int = 6) -> Iterator[Inputs]:
    """Plain and special values, and then `count` families, from the one of this turn."""
    rng, extreme = np.random.default_rng(turn), rounding(rule, case) is None
    shapes = {x: case.shape_of(x) for x in case.inputs}
    for special in (False, True, True, True):
        plain = {x: ordinary(shape, x.element, rng) for x, shape in shapes.items()}
        yield {
            x: families.sprinkled(a, x.element, rng, extreme) if special else a
            for x, a in plain.items()
        }
    if any(term.element.kind == "bool" for term in postorder(case.left)):
        yield _neighbours(shapes, rng)
    stated = families.stated_numbers(
        postorder([*case.left, *case.right], constants=False)
    )
    numbers = list(dict.fromkeys([*stated[0], *stated[1]]))
    for step in range(count):
        inputs = {}
        for x, shape in shapes.items():
            options = _families(x.element, numbers, extreme)
            # Inputs are of one family, or each of its own, or one is at the constants.
            which = turn * count + step if step % 3 == 0 else rng.integers(1 << 16)
            which = 0 if step % 3 == 1 and rng.random() < 0.6 else which
            draw = families.Draw(rng, math.prod(shape), x.element, turn + step)
            with np.errstate(all="ignore"):
                drawn = options[which % len(options)](draw)
                inputs[x] = families.fitted(drawn, x.element).reshape(shape)
        yield inputs


def first_failure(
    rule: Rule, case: Case, turn: int = 0, count: int = 6
) -> Failure | None:
    found = (compare(rule, case, inputs) for inputs in trials(rule, case, turn, count))
    return next(filter(None, found), None)
