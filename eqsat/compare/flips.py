"""How far results move where a last bit decides a step, as in a quantized network.

Back ends order a sum in their own ways. One element that then rounds the other way moves
its neighbours in the next layer, until all differ by about as much as a step does.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from eqsat.compare.arrays import errors_between
from eqsat.compare.evaluator import Evaluator
from eqsat.compare.noise import Noisy
from eqsat.compare.runnable import Runnable
from eqsat.ir.types import Array
from eqsat.ir.value import Trait, Value
from eqsat.ops import arithmetic as ew

#: The noise, as a share of a number, and how many times its effect it excuses.
_NOISE, _EXCUSED = 2.0**-19, 3
_DRAWS = 4
#: An elementwise op of so much work is approximated, and not by the same formula everywhere.
_APPROXIMATED = 12
_MOVES = Trait.REARRANGES | Trait.ASSEMBLES


def _open_before_steps(terms: Sequence[Value]) -> set[Value]:
    """The floats that lead into a step, and whose last bits a back end may choose."""
    above, of_sums = set[Value](), set[Value]()
    for term in reversed(terms):
        if ew.is_step(term) or term in above:
            above.update(term.args)
    for term in terms:  # a framework may take these sums of integers in floats
        whole = (x for x in term.args if x.element.is_integer)
        if Trait.PRODUCT in term.op.traits or not of_sums.isdisjoint(whole):
            of_sums.add(term)

    def is_open(term: Value) -> bool:
        if term.op in ew.KINDS:
            return term in of_sums or ew.KINDS[term.op].work >= _APPROXIMATED
        picks = getattr(term, "combine", ew.add) in (ew.maximum, ew.minimum)
        return bool(term.args) and not (picks or term.op.traits & _MOVES)

    return {t for t in above if t.element.is_float and not t.is_constant and is_open(t)}


def _distances(found: Sequence[Array], expected: Sequence[Array]) -> Array:
    """For each result, the largest error and the root of the mean square."""
    pairs = (
        (a.astype(float), b.astype(float)) for a, b in zip(found, expected, strict=True)
    )
    errors = [errors_between(*pair) for pair in pairs]
    return np.array([[x.max(), np.mean(x * x) ** 0.5] for x in errors if x.size])


class Flips:
    def __init__(self, function: Runnable) -> None:
        self._function = function
        #: With none of these, every step is the same on every back end.
        self.terms = _open_before_steps(function.outline.terms)
        self._moves: dict[str, list[Array]] = {}

    def _drawn(
        self, label: str, inputs: Sequence[Array], like: Sequence[Array]
    ) -> Iterator[Array]:
        """The largest moves so far, after each draw. `like` has the results' types."""

        def run(evaluator: Evaluator) -> list[Array]:
            found = self._function.run(self._function.accept(inputs), evaluator)
            return [x.astype(y.dtype) for x, y in zip(found, like, strict=True)]

        plain = functools.cache(lambda: run(Evaluator()))
        moves = self._moves.setdefault(label, [])
        for seed in range(_DRAWS):
            if seed == len(moves):
                noisy = run(Noisy(self.terms, _NOISE, seed))
                moves.append(np.nan_to_num(_distances(noisy, plain()), posinf=0))
            yield np.max(moves[: seed + 1], 0)

    def explain(
        self,
        label: str,
        inputs: Sequence[Array],
        found: Sequence[Array],
        expected: Sequence[Array],
        limit: float,
    ) -> bool:
        """Whether a little noise before the steps moves each result about as far."""
        types = ([(x.shape, x.dtype) for x in each] for each in (found, expected))
        is_complex = any(x.dtype.kind == "c" for x in expected)
        if is_complex or next(types) != next(types):
            return False
        errors = _distances(found, expected)
        return any(
            (errors <= np.maximum(_EXCUSED * moves, limit)).all()
            for moves in self._drawn(label, inputs, expected)
        )
