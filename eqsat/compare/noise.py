"""How far rounding alone can move a program's results: it is run with some added."""

from __future__ import annotations

from collections.abc import Hashable, Sequence, Set

import numpy as np

from eqsat.compare.evaluator import Evaluator, Sizes
from eqsat.ir.data import SMALL, compact
from eqsat.ir.types import Array, Element
from eqsat.ir.value import POINTWISE, Trait, Value, attrs_key
from eqsat.ops.arithmetic import is_step
from eqsat.ops.constants import array_of, leaf

_PLAIN = Trait.ELEMENTWISE | Trait.REARRANGES | Trait.RETYPES


def unshared(
    terms: Sequence[Value],
    others: Sequence[Value],
    twins: Sequence[tuple[Value, Value]] = (),
) -> list[Value]:
    """Those of `terms` that `others` do not compute in just the same way.

    Both come operands first. `twins` are pairs of leaves that hold the same.
    """
    forms: dict[Hashable, int] = {}
    numbers = {x: -1 - i for i, pair in enumerate(twins) for x in pair}

    def number(term: Value) -> int:
        if term not in numbers:
            form: Hashable = term
            if term.is_constant and (array := compact(array_of(term))).size <= SMALL:
                form = term.element, array.shape, array.tobytes()
            elif term.op is not leaf and not term.is_constant:
                form = term.op, attrs_key(term.attrs), *map(number, term.args)
            numbers[term] = forms.setdefault(form, len(forms))
        return numbers[term]

    theirs = set(map(number, others))
    return [term for term in terms if number(term) not in theirs]


def free_to_round(terms: Sequence[Value], exact: bool) -> set[Value]:
    """Those whose rounding a sound rule may change. What leads into a step is fixed."""
    fixed: set[Value] = set()
    for term in reversed(terms):
        if is_step(term) or (term in fixed and term.op.traits & POINTWISE):
            fixed.update([term, *term.args])
    elementwise = (t for t in terms if Trait.ELEMENTWISE in t.op.traits)
    return {
        *(t for t in elementwise if not (exact or t in fixed)),
        *(t for t in terms if Trait.SUMS in t.op.traits),
        *(t for t in terms if not (exact or t.op.traits & _PLAIN)),
    }


class Noisy(Evaluator):
    """Gets some terms wrong, by about this share of each number."""

    def __init__(self, terms: Set[Value], share: float, seed: int) -> None:
        super().__init__()
        self._terms, self._share = terms, share
        # Seeds come in pairs of opposite noise, so that one of them crosses any edge.
        self._rng, self._sign = np.random.default_rng(seed // 2), (-1) ** seed

    def __call__(self, term: Value, operands: Sequence[Array], sizes: Sizes) -> Array:
        if term not in self._terms:
            return super().__call__(term, operands, sizes)
        if Trait.ELEMENTWISE not in term.op.traits:
            # The error of a sum goes by its terms, however small the sum is.
            pairs = zip(operands, term.args, strict=True)
            noisy = [x if a.is_constant else self._off(x, a.element) for x, a in pairs]
            return super().__call__(term, noisy, sizes)
        found = super().__call__(term, operands, sizes)
        off = self._off(found, term.element)
        for x in operands:  # what only picks an operand rounds nothing
            if x.dtype == found.dtype:
                off = np.where(abs(found) == abs(x), found, off)
        return off

    def _off(self, x: Array, element: Element) -> Array:
        if element.is_integer:
            return x
        wide = x.astype(np.complex128 if element.kind == "complex" else np.float64)
        least = float(element.limits.smallest_subnormal) * (wide != 0)
        error = np.maximum(np.abs(wide) * max(self._share, element.epsilon), least)
        draw = self._rng.uniform(-1, 1, x.shape)
        off = wide + error * self._sign * (draw + np.sign(draw))
        return np.asarray(np.where(np.isfinite(wide), off, wide)).astype(x.dtype)
