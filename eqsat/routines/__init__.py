"""The NumPy routines that lowered programs call.

The lowering copies the source of those that a program needs into the file that it
writes. So they import only NumPy, the standard library and each other, and their names
are unique across this package. None changes an argument other than `out`.
"""

# ruff: noqa: F403
from eqsat.routines.arrays import *
from eqsat.routines.elementwise import *
from eqsat.routines.indexing import *
from eqsat.routines.numbers import *
from eqsat.routines.products import *
from eqsat.routines.runtime import *
from eqsat.routines.spatial import *
from eqsat.routines.special import *
from eqsat.routines.winograd import *
