"""A program that was compiled for a dynamic size is right where that size is 0."""

import numpy as np
import pytest

import eqsat
from eqsat import ops

pytestmark = pytest.mark.needs("iree")

RNG = np.random.default_rng(0)
WEIGHTS, FILTER = (RNG.standard_normal(s, "f") for s in [(32, 32), (16, 3, 3, 32)])


def turned(x):
    return ops.transpose(x, (0, 2, 1))


def in_terms(b):
    few, x = b.input([2, 16, 32]), b.input([2, None, 32])
    y, image = b.input(x.shape), b.input([x.shape[1], 8, 8, 32])
    yield ops.matmul(ops.softmax(ops.matmul(few, turned(x)), 2), y)
    yield ops.matmul(ops.softmax(ops.matmul(x, turned(few)), 2), few)
    yield ops.matmul(turned(x), y) + 1
    yield ops.tanh(ops.matmul(x, b.constant([WEIGHTS] * 2)))
    yield ops.reduce(x * y, ops.add, [1])
    yield ops.reduce(turned(y), ops.maximum, [2])
    yield ops.softmax(x, 1)
    yield ops.concat([x, few], 1)
    yield ops.conv(
        image, b.constant(FILTER), b.constant(np.ones((1, 1, 1, 16))), ops.Window()
    )


def test_no_keys_no_queries_no_terms_and_no_batch():
    def inputs(n):
        shapes = (2, 16, 32), (2, n, 32), (2, n, 32), (n, 8, 8, 32)
        return [RNG.standard_normal(shape, "f") for shape in shapes]

    b, empty = eqsat.Builder(), inputs(0)
    fast = eqsat.compile(b.build(*in_terms(b)), *inputs(48), measure=False)
    assert "iree-attend" in str(fast)
    wanted = [
        np.zeros((2, 16, 32)),
        np.zeros((2, 0, 32)),
        np.ones((2, 32, 32)),
        np.zeros((2, 0, 32)),
        np.zeros((2, 1, 32)),
        np.full((2, 32, 1), -np.inf),
        np.zeros((2, 0, 32)),
        empty[0],
        np.zeros((0, 6, 6, 16)),
    ]
    for found, each in zip(fast(*empty), wanted, strict=True):
        np.testing.assert_array_equal(found, each.astype("f"), strict=True)
