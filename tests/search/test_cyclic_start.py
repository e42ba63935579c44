"""The input, as a choice of e-nodes, is where extraction starts. It may be no program."""

import numpy as np
import pytest
from helpers import assert_close, convolved, optimized, random, run

import eqsat
from eqsat import ops
from eqsat.ops.products import grouped_conv


@pytest.mark.parametrize("numerics", ["exact", "relaxed"])
def test_a_reshape_that_undoes_part_of_an_op_that_cannot_stay(numerics):
    # IREE does not take a lone window with pixels left over.
    b, w = eqsat.Builder(), random((15, 3, 2, 1))
    x, bias = b.input([4, 4, 4, 5]), b.constant(np.zeros((1, 1, 1, 15)))
    y = grouped_conv(x, b.constant(w), bias, ops.Window((3, 2)))
    after = optimized(b.build(y), target="iree", numerics=numerics)
    x = random((4, 4, 4, 5))
    groups = [convolved(x[..., [i]], w[3 * i : 3 * i + 3], (3, 2)) for i in range(5)]
    assert_close(run(after, x), np.concatenate(groups, 3))
