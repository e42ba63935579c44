"""The NumPy routines that lowered programs call.

The lowering copies the source of those that a program needs into the file that it
writes. So they import only NumPy, the standard library and each other, and their names
are unique across this package. None changes an argument other than `out`.
"""

from eqsat.kernels.arrays import pad
from eqsat.kernels.elementwise import by_rows, leaky, select
from eqsat.kernels.indexing import gather, insert, reduce, view
from eqsat.kernels.numbers import (
    clamp,
    convert,
    convert_to_unsigned,
    fused_multiply_add,
    integer_power,
    leading_zeros,
    make_complex,
    maximum,
    minimum,
    round_away,
    truncated_divide,
    unsigned,
    wrap,
)
from eqsat.kernels.products import (
    biased,
    conv,
    depthwise_conv,
    grouped_conv,
    matmul,
    matmul_panels,
)
from eqsat.kernels.runtime import check, fresh, position, subview
from eqsat.kernels.spatial import interpolate, overlap_add, pool
from eqsat.kernels.special import erf, erfc
from eqsat.kernels.winograd import winograd_conv, winograd_input, winograd_output

__all__ = [
    "biased",
    "by_rows",
    "check",
    "clamp",
    "conv",
    "convert",
    "convert_to_unsigned",
    "depthwise_conv",
    "erf",
    "erfc",
    "fresh",
    "fused_multiply_add",
    "gather",
    "grouped_conv",
    "insert",
    "integer_power",
    "interpolate",
    "leading_zeros",
    "leaky",
    "make_complex",
    "matmul",
    "matmul_panels",
    "maximum",
    "minimum",
    "overlap_add",
    "pad",
    "pool",
    "position",
    "reduce",
    "round_away",
    "select",
    "subview",
    "truncated_divide",
    "unsigned",
    "view",
    "winograd_conv",
    "winograd_input",
    "winograd_output",
    "wrap",
]
