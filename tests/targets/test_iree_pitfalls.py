"""The smallest program for each form that IREE refuses or gets wrong."""

import numpy as np
import pytest
from helpers import assert_close, optimized, random

import eqsat
from eqsat import ops
from eqsat.targets.iree import runtime

pytestmark = pytest.mark.needs("iree")


def for_iree(builder, *results):
    return optimized(builder.build(*results), target="iree")


def on_iree(text, *inputs):
    results = runtime.load(runtime.compile_(text.encode()))("main", inputs)()
    return [np.array(x.to_host()) for x in results]


def weighted(x):
    """An op that IREE runs row by row, as it does a softmax."""
    return ops.mul(x, ops.reduce(x, ops.add, [2]))


@pytest.mark.parametrize(
    ("batch", "rows"), [(2, 6), (3, 31), (None, 6), (2, None), (None, None)]
)
def test_each_matrix_of_a_batch_is_padded_on_its_own(batch, rows):
    b = eqsat.Builder()
    x = b.input([batch, rows, 5])
    y, z = b.input([x.shape[0], 5, 20]), b.input([*x.shape[:2], 20])
    text = for_iree(b, ops.add(ops.matmul(weighted(x), y), weighted(z)))
    batch, rows = batch or 3, rows or 13
    x, y, z = map(random, [(batch, rows, 5), (batch, 5, 20), (batch, rows, 20)])
    expected = (x * x.sum(2, keepdims=True)) @ y + z * z.sum(2, keepdims=True)
    assert_close(on_iree(text, x, y, z)[0], expected)


def test_a_batch_that_needs_no_padding_is_left_to_fuse():
    b = eqsat.Builder()
    x, y = b.input([12, 128, 64]), b.input([12, 64, 128])
    assert "tensor.reshape" not in for_iree(b, ops.matmul(weighted(x), y))


def test_heads_of_a_long_sequence_compile_for_avx2():
    b = eqsat.Builder()
    x, w, keys = b.input([300, 384]), b.input([384, 384]), b.input([6, 64, 16])
    heads = ops.transpose(ops.reshape(ops.matmul(x, w), (300, 6, 64)), (1, 0, 2))
    text = for_iree(b, ops.matmul(heads, keys))
    x86 = ["--iree-llvmcpu-target-triple=x86_64", "--iree-llvmcpu-target-cpu=haswell"]
    assert runtime.compile_(text.encode(), [*runtime.TILING, *x86])
    x, w, keys = map(random, [(300, 384), (384, 384), (6, 64, 16)])
    expected = (x @ w).reshape(300, 6, 64).transpose(1, 0, 2) @ keys
    assert_close(on_iree(text, x, w, keys)[0], expected)


def test_indices_that_two_gathers_share_are_no_tensor_of_index():
    b = eqsat.Builder()
    ids, first, second = b.input([6], "i64"), b.input([16]), b.input([16])
    rows = ops.cast(ops.maximum(ids, 0), ops.element("index"))
    backwards = ops.reverse(ops.concat([rows, rows], 0), 0)
    picks = [(first, rows), (second, rows), (first, backwards)]
    text = for_iree(b, *(ops.gather(pick) for pick in picks))
    assert "xindex>" not in text
    ids, first, second = np.array([3, -2, 15, 0, 7, 3]), *random((2, 16))
    rows = ids.clip(0)
    expected = first[rows], second[rows], first[np.tile(rows, 2)[::-1]]
    for actual, wanted in zip(on_iree(text, ids, first, second), expected, strict=True):
        assert_close(actual, wanted, 0)
