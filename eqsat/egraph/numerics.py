"""How much a rewrite may change float results."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from eqsat.errors import require
from eqsat.ir.types import Element

_TOLERANCES = {"f64": 1e-12, "f32": 1e-4, "f16": 5e-3, "bf16": 2.5e-2}


def narrowest(elements: Iterable[Element]) -> Element | None:
    """The float type that rounds most, if there is any."""
    floats = [
        e.part if e.kind == "complex" else e for e in elements if not e.is_integer
    ]
    return max(floats, key=lambda e: e.epsilon, default=None)


@dataclass(frozen=True)
class Numerics:
    exact: bool = False
    tolerance: float | None = None
    #: What the approximate rules that are on add to the default tolerance.
    allowance: float = 0

    def limit(self, element: Element | None) -> float:
        """The largest error over the largest value, where this float type rounds."""
        if self.exact or element is None:
            return 0.0
        if self.tolerance is not None:
            return self.tolerance
        return _TOLERANCES.get(element.name, 2 * element.epsilon) + self.allowance

    def allowing(self, errors: Iterable[float]) -> Numerics:
        """With room for approximate rules of these errors, unless a tolerance is set."""
        allowance = max(errors, default=0) if self.tolerance is None else 0
        return Numerics(self.exact, self.tolerance, allowance)

    def admit(
        self,
        epsilons: float | None,
        elements: Iterable[Element],
        approximate: float = 0,
    ) -> float:
        """The error to expect of a rule on these types; declines if it is too much."""
        element = narrowest(elements)
        if epsilons is None or element is None:
            return 0.0
        require(not self.exact, "it changes rounding, and numerics are exact")
        error = epsilons * element.epsilon + approximate
        limit = self.limit(element) - (0 if approximate else self.allowance)
        require(
            error <= limit,
            f"its error in {element}, {error:.1e}, is above the tolerance of {limit:.1e}",
        )
        return error
