"""What ops mean on symbolic tensors. A meaning assumes only what the op's type rule checks."""

from eqsat.checking.proving.meanings import (  # noqa: F401
    movement,
    products,
    resampling,
    winograd,
)
from eqsat.checking.proving.meanings.elementwise import broadcast_shape, elementwise
from eqsat.checking.proving.meanings.registry import MEANINGS

__all__ = ["MEANINGS", "broadcast_shape", "elementwise"]
