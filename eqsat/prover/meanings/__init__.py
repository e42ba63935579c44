"""What ops mean on symbolic tensors. A meaning assumes only what the op's type rule checks."""

from eqsat.prover.meanings import (  # noqa: F401
    kernels,
    movement,
    products,
    reductions,
    resampling,
    winograd,
)
from eqsat.prover.meanings.elementwise import broadcast_shape, elementwise
from eqsat.prover.meanings.registry import MEANINGS

__all__ = ["MEANINGS", "broadcast_shape", "elementwise"]
