# UNSOUND for an inner size above 64: split-K by 64 drops the tail. x 4x100 times 100x4 loses 36 terms.
from eqsat import require, rule, variables
from eqsat.ops import *

x, w = variables("x w")


@rule(matmul(x, w), error=4)
def channels64(x, w):
    require(x.rank == 2 and x.element.name == "f32", "not an f32 matrix")
    (m, k), n = x.shape, w.shape[1]
    tile = min(k, 64)
    parts = [
        matmul(slice_(x, [0, i * tile], [m, tile]), slice_(w, [i * tile, 0], [tile, n]))
        for i in range(k // tile)
    ]
    return __import__("functools").reduce(add, parts)
