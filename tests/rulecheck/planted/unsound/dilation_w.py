# UNSOUND for any dilation > 1 along the WIDTH (guard looks at dilations[0] only; flips to undilated). x 1x6x6x2, 3x3, dilations (1,2).
import numpy as np
from eqsat import require, rule, variables
from eqsat.ops import *

x, w, b, win, zp = variables("x w b win zp")


@rule(conv(x, w, b, win, zp), error=2)
def dilation_w(x, w, b, win, zp):
    require(
        win.dilations[0] == 1
        and win.strides == (1, 1)
        and win.padding == ((0, 0), (0, 0)),
        "dilated, strided or padded",
    )
    require(
        w.shape[1:3] != (1, 1) and x.element.name == "f32" and b.shape[1:3] == (1, 1),
        "1x1 or not f32",
    )
    n, h, k, _ = conv(x, w, b, win, zp).shape
    total = b
    for i in range(w.shape[1]):
        for j in range(w.shape[2]):
            part = slice_(x, [0, i, j, 0], [n, h, k, x.shape[3]])
            tap = slice_(w, [0, i, j, 0], [w.shape[0], 1, 1, w.shape[3]])
            total = add(
                total,
                conv(part, tap, constant(np.zeros((1, 1, 1, 1)), x.element), Window()),
            )
    return total
