"""The NumPy routines that lowered programs call.

The lowering copies the source of those that a program needs into the file that it
writes. So they import only NumPy, the standard library and each other, and their names
are unique across this package. None changes its arguments, and each result is fresh.
"""

from eqsat.kernels.arrays import pad
from eqsat.kernels.elementwise import by_rows, select
from eqsat.kernels.products import conv, depthwise_conv, matmul
from eqsat.kernels.spatial import interpolate, overlap_add, pool
from eqsat.kernels.special import erf
from eqsat.kernels.winograd import winograd_conv, winograd_input, winograd_output

__all__ = [
    "by_rows",
    "conv",
    "depthwise_conv",
    "erf",
    "interpolate",
    "matmul",
    "overlap_add",
    "pad",
    "pool",
    "select",
    "winograd_conv",
    "winograd_input",
    "winograd_output",
]
