"""The costly parts of a model, and what an equation would save there."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator

from eqsat import ops
from eqsat.discovery.trees import Equation, Letter, built, leaves_of, letters_of
from eqsat.egraph.matching import bindings
from eqsat.egraph.rule import variables
from eqsat.errors import Declined, Error, Unsupported
from eqsat.extract.costs import Costs
from eqsat.ir.graph import kept
from eqsat.ir.value import Op, Value, expand
from eqsat.ir.walks import postorder
from eqsat.ops.products import matmul
from eqsat.result import Result

#: The ops that are searched over: those of the costliest terms, and of their neighbours.
_MOST_OPS = 6


class Costly:
    def __init__(self, result: Result, costs: Costs) -> None:
        """It looks at the program that the known rules have made."""
        roots = []
        for graph in (
            g for function in result._chosen.values() for g in function.walk()
        ):
            terms = postorder(graph.roots, constants=False)
            whole = {t for t in terms if t.op is kept or _is_product(t)}
            roots += graph.rebuilt(whole, lambda term: expand(term) or term).roots
        self._terms, self._costs = postorder(roots, constants=False), costs
        self._uses = Counter(x for term in self._terms for x in term.args)
        self._uses.update(roots)
        self.seconds = costs.total(self._terms)

    def letters(self) -> list[Letter]:
        weights: dict[Op[...], float] = Counter()  # type: ignore[assignment]
        for term in self._terms:
            near = [x for x in (term, *term.args) if x.args and not x.is_constant]
            for x in near:
                weights[x.op] += self._costs.total(near)
        found = []
        neutral = [getattr(ops, name) for name in ops.__all__]
        # A rule file can name the neutral ops and the user's, but not a target's own.
        named = (x for x in weights if x.kernel or x in neutral)
        for op in sorted(named, key=weights.__getitem__, reverse=True):
            with contextlib.suppress(Error):
                found.append(letters_of(op))
        return [letter for each in found[:_MOST_OPS] for letter in each]

    def _saved(self, way: Equation) -> Iterator[float]:
        names = [f"x{i}" for i in range(max(leaves_of(way.left)) + 1)]
        pattern = built(way.left, variables(" ".join(names)))
        for term in self._terms:
            gains = [0.0]
            for bound in bindings(pattern, term):
                operands = [bound[name] for name in names]
                old = postorder([term], operands, constants=False)
                within = Counter(x for each in old for x in each.args)
                if all(within[x] == self._uses[x] for x in old[:-1]):
                    with contextlib.suppress(Declined, Unsupported):
                        new = postorder([built(way.right, operands)], operands, False)
                        gains.append(self._costs.total(old) - self._costs.total(new))
            yield max(gains)

    def saving(self, equation: Equation) -> tuple[float, int]:
        """The estimated seconds, and the places."""
        gains = [x for way in equation.ways for x in self._saved(way) if x > 0]
        return sum(gains), len(gains)


def _is_product(term: Value) -> bool:
    """Whether it is a target's own form of a matmul."""
    with contextlib.suppress(Declined, Unsupported):
        plain = term.op is not matmul and expand(term)
        return bool(plain and plain.op is matmul and plain.args == term.args)
    return False
