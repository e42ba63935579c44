"""A target's costs for any term: by its definition, or infinite where it is illegal."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from eqsat.errors import Declined, Error, Unsupported
from eqsat.extract.dialect import Dialect
from eqsat.ir.value import Value, expand
from eqsat.ir.walks import postorder
from eqsat.ops.constants import leaf
from eqsat.ops.containment import if_finite


@dataclass(frozen=True)
class Pricing:
    """All that the search knows of a target."""

    name: str
    #: The seconds that a term's own op takes, its operands being there already.
    #: `math.inf` forbids it. None stands for the cost of the op's definition.
    #: Sizes may be dynamic. Leaves and constants cost nothing, and are not asked about.
    cost: Callable[[Value], float | None]
    #: How to write new ops; None keeps to the dialect of the input.
    dialect: Dialect | None = None
    #: What an op that is priced by its definition costs, as a share of that. By
    #: default it loses a tie against the definition.
    share: Callable[[Value], float] = lambda _: 1 + 1e-7
    #: A kept op costs its terms times this. Above 1, ops are written anew.
    keeping: float = 1 - 1e-6
    #: Sees a block's terms before they are priced, so that it can measure them.
    prepare: Callable[[Iterable[Value]], None] | None = None


class Costs:
    def __init__(self, target: Pricing, dialect: Dialect) -> None:
        """`dialect` is that of the input, and serves where the target has none."""
        self.target, self.dialect = target, target.dialect or dialect
        self._estimates: dict[Value, float] = {}

    def forget(self) -> None:
        """Drop the estimates so far, since the target has measured something."""
        self._estimates.clear()

    def estimate(self, term: Value) -> float:
        """The seconds of a term's own op, whether or not it can be written."""
        if term.is_constant or term.op is leaf:
            return 0.0
        if term not in self._estimates:
            self._estimates[term] = self._estimate(term)
        return self._estimates[term]

    def _estimate(self, term: Value) -> float:
        cost = self.target.cost(term)
        if cost is not None and not cost >= 0:
            raise Error(f"the target {self.target.name} prices {term.op} at {cost}")
        if (
            term.op is if_finite
        ):  # its branch is too seldom taken to count, unless forbidden
            branch = postorder([term.otherwise.term], constants=False)
            if self.total(branch) == math.inf:
                return math.inf
        if cost is not None and (self.target.dialect or self._is_native(term)):
            stepwise = self.dialect.priced_lowered and cost < math.inf
            lowered = (stepwise and self._lowered(term)) or term
            return cost if lowered is term else self._below(lowered, term)
        try:
            definition = expand(term)
        except (Declined, Unsupported):
            definition = None
        if definition is None:
            return math.inf if cost is None else cost
        return self._below(definition, term) * self.target.share(term)

    def _below(self, form: Value, term: Value) -> float:
        return self.total(postorder([form], term.args, constants=False))

    def _lowered(self, term: Value) -> Value | None:
        try:
            return term if term.op.mlir_name else self.dialect.lower(term)
        except (Declined, Unsupported):
            return None

    def _is_native(self, term: Value) -> bool:
        return not term.op.definition or self._lowered(term) is not None

    def total(self, terms: Iterable[Value]) -> float:
        return math.fsum(map(self.estimate, terms))
