"""An evaluator that notes what a run costs, and whether it stays within every domain."""

from __future__ import annotations

from collections.abc import Sequence

from eqsat.compare.domains import Domain, domains, holds
from eqsat.compare.evaluator import Evaluator, Sizes
from eqsat.ir.types import Array
from eqsat.ir.value import Trait, Value

# Seconds are estimated and not measured, so that every machine tries the same inputs.
_RUN, _OP, _ELEMENT, _MULTIPLICATION = 5e-4, 2e-5, 1.5e-9, 3e-11
#: The estimated seconds for which a function is run on one input after another.
SECONDS = 0.1


class Probe(Evaluator):
    def __init__(self, seconds: float = SECONDS) -> None:
        """`seconds` is what all the runs together may take."""
        super().__init__()
        self.allowed, self.spent, self._start = seconds, 0.0, 0.0
        self.defined = True  #: of the last run
        self.unwatched = Evaluator()
        self._domains: dict[Value, list[Domain]] = {}

    @property
    def is_spent(self) -> bool:
        """Whether another run like the last would take too long."""
        return self.spent + (self.spent - self._start) > self.allowed

    def begin(self) -> None:
        self.defined, self._start = True, self.spent
        self.spent += _RUN

    def __call__(self, term: Value, operands: Sequence[Array], sizes: Sizes) -> Array:
        if term not in self._domains:
            self._domains[term] = list(domains(term))
        for domain in self._domains[term]:
            x = operands[domain.operand]
            self.defined &= holds(domain, x, lambda symbol: sizes[repr(symbol)])
        found, traits = super().__call__(term, operands, sizes), term.op.traits
        is_view = Trait.REARRANGES in traits and found.base is not None
        read = operands[0].size if Trait.SUMS in traits else 0
        self.spent += _OP + (0 if is_view else (found.size + read) * _ELEMENT)
        if Trait.PRODUCT in traits and found.size:
            columns = found.shape[-1] * (len(found) if found.ndim == 3 else 1)
            self.spent += found.size * operands[1].size / columns * _MULTIPLICATION
        return found
