"""A target's costs for any term: by its definition, or infinite where it is illegal."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable

from eqsat.errors import Declined, Error, Unsupported
from eqsat.extract.target import Target
from eqsat.formats.mlir.emitter import Dialect
from eqsat.formats.mlir.linalg.form import GENERIC, structured
from eqsat.formats.mlir.tosa.write import TOSA
from eqsat.ir.value import Value, expand, postorder
from eqsat.ops.constants import leaf

# An op that only stands for its definition loses a tie against it.
_INDIRECT = 1 + 1e-7


class Costs:
    def __init__(self, target: Target, dialect: Dialect) -> None:
        self.target, self.dialect = target, dialect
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
        if cost is not None and (self.target.dialect or self._is_native(term)):
            spelled = self._in_tosa(term) if cost < math.inf else term
            if spelled is term:
                return cost
            return self.total(postorder([spelled], term.args, False))
        try:
            definition = expand(term)
        except (Declined, Unsupported):
            definition = None
        if definition is None:
            return math.inf if cost is None else cost
        return self.total(postorder([definition], term.args, False)) * _INDIRECT

    def _in_tosa(self, term: Value) -> Value:
        """TOSA takes several ops for some terms, such as a slice with steps."""
        try:
            plain = self.dialect is not TOSA or term.op.mlir_name
            return term if plain else self.dialect.lower(term)
        except (Declined, Unsupported):
            return term

    def _is_native(self, term: Value) -> bool:
        try:
            return not term.op.definition or bool(
                term.op.mlir_name or self.dialect.lower(term)
            )
        except (Declined, Unsupported):
            return False

    def total(self, terms: Iterable[Value]) -> float:
        return math.fsum(map(self.estimate, terms))

    def can_write(self, term: Value) -> bool:
        if term.op is structured and term.form.name != GENERIC and not term.form.syntax:
            return False  # it was read with its name, but not with its attributes
        return self.dialect.can_write(term)

    def written(self, root: Value, operands: Container[Value]) -> float:
        """The seconds of new ops that compute `root` from `operands`."""
        terms = postorder([root], operands, constants=False)
        return self.total(terms) if all(map(self.can_write, terms)) else math.inf
