# UNSOUND in f16 at modest sizes: sqrt(x)*sqrt(y) -> sqrt(x*y) overflows. x=y=300: 300 becomes inf. (Guarded by abs, so no NaN.)
from eqsat import rule, variables
from eqsat.ops import *

x, y = variables("x y")


@rule(mul(sqrt(absolute(x)), sqrt(absolute(y))), error=2)
def f16_square(x, y):
    return sqrt(absolute(mul(x, y)))
