"""A `Scope` that knows every dialect: importing a family registers its ops."""

from eqsat.dialects.linalg import (  # noqa: F401
    lift_scalars,
    lift_structured,
    lift_tensors,
)
from eqsat.dialects.scope import LIFTS, Lifted, Scope
from eqsat.dialects.tosa import lift_elementwise, lift_layout, lift_sums  # noqa: F401

__all__ = ["LIFTS", "Lifted", "Scope"]
