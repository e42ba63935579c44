"""A `Scope` that knows every dialect: importing a family registers its ops."""

from eqsat.dialects import tosa  # noqa: F401
from eqsat.dialects.linalg import lift_scalars, lift_structured, lift_tensors  # noqa: F401
from eqsat.dialects.scope import LIFTS, Lifted, Scope

__all__ = ["LIFTS", "Lifted", "Scope"]
