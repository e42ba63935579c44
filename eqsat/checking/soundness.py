"""Checks one rule: both sides on generated cases, then a proof where there can be one."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from eqsat.checking.cases import Case, Finder, Palette, attempt
from eqsat.checking.choices import Choices, simpler
from eqsat.checking.prove import refute
from eqsat.egraph.numerics import narrowest
from eqsat.egraph.rule import ANY_FAMILY, Rule
from eqsat.errors import Error, Unsupported
from eqsat.ir.sizes import static
from eqsat.ir.types import Array
from eqsat.ir.value import WITH_ROLES, Op, Pattern, Trait, Value, expand, postorder
from eqsat.ops.arithmetic import KINDS
from eqsat.ops.constants import array_of, splat_of
from eqsat.ops.sampling import ordinary
from eqsat.validation.compare import error_between
from eqsat.validation.evaluator import Evaluator
from eqsat.validation.families import sprinkled

#: A rule that matches in none of this many attempts fails.
ATTEMPTS = 150_000
#: Z3 is asked about this many distinct cases of a rule.
PROOFS = 16
Inputs = Mapping[Value, Array]


class Failure(NamedTuple):
    case: Case
    inputs: Inputs
    left: list[Array]
    right: list[Array]


@dataclass
class Judgement:
    rule: Rule
    tested: int = 0
    proved: int = 0
    unproved: int = 0  #: cases that could have had a proof, and have none
    fault: str = ""
    failure: Failure | None = None


def _rounding(rule: Rule, case: Case) -> float | None:
    """The error that a case may show; None if it must keep every bit."""
    terms = postorder([*case.left, *case.right])
    element = narrowest(t.element for t in terms)
    if element and rule.error is not None:
        return (4 * rule.error + 16) * element.epsilon
    # The order of a sum is free, and NumPy takes it from the memory layout.
    defined = [expand(t) for t in terms if not (t.op.expression or t.is_constant)]
    sums = any(
        Trait.SUMS in t.op.traits for t in postorder([*terms, *filter(None, defined)])
    )
    return 16 * element.epsilon if element and sums else None


def evaluate(roots: Sequence[Value], inputs: Inputs) -> dict[Value, Array]:
    """The elements of each term under `roots`, exactly as the terms are written."""
    known, evaluator = dict(inputs), Evaluator()
    with np.errstate(all="ignore"):
        for term in postorder(roots, known, constants=False):
            known[term] = evaluator.of(term, known, {})
    return known | {root: array_of(root) for root in roots if root.is_constant}


def compare(rule: Rule, case: Case, inputs: Inputs) -> Failure | None:
    before = evaluate(case.left, inputs)
    after = evaluate(case.right, inputs)
    left, right = [before[t] for t in case.left], [after[t] for t in case.right]
    limit, scale, finite = _rounding(rule, case), 0.0, True
    for term in postorder(case.left) if limit else ():
        if not term.element.is_integer:
            sizes = abs(np.asarray(before.get(term, term.known), np.complex128))
            scale = max(scale, sizes[np.isfinite(sizes)].max(initial=0))
            finite &= bool(np.isfinite(sizes).all())
    # Terms that cancel leave their rounding behind, so the largest of them is the scale.
    error = error_between(
        right, left, limit is None, not finite and rule.error is not None, scale
    )
    return Failure(case, inputs, left, right) if error > (limit or 0) else None


def _trials(rule: Rule, case: Case) -> Iterator[Inputs]:
    rng, extreme = np.random.default_rng(0), _rounding(rule, case) is None
    for special in (False, True, True, True):
        plain = {x: ordinary(static(x.shape), x.element, rng) for x in case.inputs}
        yield (
            {x: sprinkled(a, x.element, rng, extreme) for x, a in plain.items()}
            if special
            else plain
        )


def _test(rule: Rule, case: Case) -> Failure | None:
    return next(
        filter(None, (compare(rule, case, inputs) for inputs in _trials(rule, case))),
        None,
    )


def _size(case: Case) -> int:
    return sum(int(t.type.size) for t in postorder(case.left))


def _retest(rule: Rule, case: Case, earlier: Failure) -> Failure | None:
    """Test a smaller case, also on the first numbers that failed: Z3 may have found them."""
    numbers = {(x.key, x.element): array.flat[0] for x, array in earlier.inputs.items()}
    inputs = {
        x: np.full(static(x.shape), numbers.get((x.key, x.element), 0), x.element.dtype)
        for x in case.inputs
    }
    return _test(rule, case) or compare(rule, case, inputs)


def _shrunk(rule: Rule, failure: Failure, palette: Palette) -> Failure:
    for _ in range(200):
        cases = (
            attempt(rule, Choices(random.Random(0), r), palette)
            for r in simpler(failure.case.record)
        )
        smaller = (
            c for c in cases if isinstance(c, Case) and _size(c) < _size(failure.case)
        )
        found = next(filter(None, (_retest(rule, c, failure) for c in smaller)), None)
        if found is None:
            break
        failure = found
    return failure


def _scalar_form(case: Case) -> tuple[object, ...] | None:
    """What a proof of this case depends on; None if it is not elementwise."""
    terms = postorder(case.left, constants=False)
    numbers = [splat_of(a) for t in terms for a in t.args if a.is_constant]
    if None in numbers or not all(t.op in KINDS or not t.args for t in terms):
        return None
    return (*((t.op, t.element) for t in terms), *map(repr, numbers))


def _prove(judgement: Judgement, case: Case) -> None:
    try:
        if _rounding(judgement.rule, case) is not None:
            raise Unsupported("it may round")
        inputs = refute(case.left, case.right)
    except Unsupported:
        judgement.unproved += 1
        return
    judgement.proved += inputs is None
    judgement.unproved += inputs is not None
    judgement.failure = (inputs and compare(judgement.rule, case, inputs)) or None


def _cases(
    rule: Rule, finder: Finder, examples: int, seed: int
) -> Iterator[tuple[Case, Palette]]:
    """A rule for any op gets more cases on each user's op, whose roles may be wrong."""
    finders, ops = [finder], finder.palette.ops
    if any(map(_has_any_op, rule.patterns)):
        # The roles may rightly allow no match, so do not look for long.
        finders += [
            Finder(rule, seed, ATTEMPTS // 50, ops=[op]) for op in ops if op.kernel
        ]
    for each in finders:
        yield from ((case, each.palette) for case in itertools.islice(each, examples))


def _has_any_op(item: object) -> bool:
    return isinstance(item, Pattern) and (
        item.family == ANY_FAMILY or any(map(_has_any_op, item.args))
    )


def check(
    rule: Rule, examples: int = 60, seed: int = 0, ops: Sequence[Op[...]] = WITH_ROLES
) -> Judgement:
    """`ops` are those that a variable may stand for: by default, the user's too."""
    judgement, finder = Judgement(rule), Finder(rule, seed, ATTEMPTS, ops=ops)
    asked: set[object] = {None}
    try:
        for case, palette in _cases(rule, finder, examples, seed):
            if failure := _test(rule, case):
                judgement.failure = failure
            elif (form := _scalar_form(case)) not in asked and len(asked) <= PROOFS:
                asked.add(form)
                _prove(judgement, case)
            if judgement.failure:
                judgement.failure = _shrunk(rule, judgement.failure, palette)
                judgement.fault = "the two sides differ"
                return judgement
            judgement.tested += 1
    except Error as error:
        judgement.fault = str(error)
    if not (judgement.tested or judgement.fault):
        reasons = [reason.strip() for _, reason in finder.nearest if reason][-3:]
        judgement.fault = "it never matched" + "".join(
            f"; declined: {r}" for r in reasons
        )
    return judgement
