"""A `Scope` that knows every dialect: importing a family registers its ops."""

from eqsat.formats.mlir.linalg import (  # noqa: F401
    lift_scalars,
    lift_structured,
    lift_tensors,
)
from eqsat.formats.mlir.scope import LIFTS, Lifted, Scope
from eqsat.formats.mlir.tosa import lift_elementwise, lift_layout, lift_sums  # noqa: F401

__all__ = ["LIFTS", "Lifted", "Scope"]
