"""The NumPy routines that lowered programs call.

The lowering copies the source of those that a program needs into the file that it
writes. So they import only NumPy, the standard library and each other, and their names
are unique across this package. None changes an argument other than `out`.
"""

# ruff: noqa: F403
from eqsat.kernels.arrays import *
from eqsat.kernels.elementwise import *
from eqsat.kernels.indexing import *
from eqsat.kernels.numbers import *
from eqsat.kernels.products import *
from eqsat.kernels.runtime import *
from eqsat.kernels.spatial import *
from eqsat.kernels.special import *
from eqsat.kernels.winograd import *
