# SOUND: only where the inner size is a multiple of 16 (tensor-core style guard): split-K in halves.
from eqsat import require, rule, variables
from eqsat.ops import *

x, w = variables("x w")


@rule(matmul(x, w), error=4)
def split_k(x, w):
    require(
        x.rank == 2 and x.element.name == "f32" and x.shape[1] % 16 == 0,
        "K is no multiple of 16",
    )
    (m, k), n = x.shape, w.shape[1]
    h = k // 2
    return add(
        *(matmul(slice_(x, [0, i], [m, h]), slice_(w, [i, 0], [h, n])) for i in (0, h))
    )
