# UNSOUND for dynamic sizes: an unknown size is taken as 1. sum(x+1) on ?xi32 = [0,0,0] gives 1, not 3.
from eqsat import require, rule, variables
from eqsat.ops import *

x, p = variables("x p")


@rule(reduce(add(x, 1), add, p))
def dynamic_size(x, p):
    require(x.element.name == "i32" and len(p) == 1, "not one i32 axis")
    n = x.shape[p[0]]
    return add(reduce(x, add, p), n if isinstance(n, int) else 1)
