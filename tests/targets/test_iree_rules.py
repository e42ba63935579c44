"""The forms that IREE's own rules choose, compiled there and held to plain NumPy."""

import numpy as np
import pytest
from helpers import assert_close, convolved, on_iree, random

import eqsat
from eqsat import ops
from eqsat.ops.products import grouped_conv

pytestmark = pytest.mark.needs("iree")


def compiled(module, inputs):
    result = eqsat.optimize(module, target="iree", profile="cautious", validate=False)
    [found] = on_iree(result.module, inputs)
    return found, {name for rewrite in result.rewrites for name in rewrite.rules}


def test_attention_over_a_ragged_length_is_padded():
    q, k, v = (
        random((3, 75, 16)),
        random((3, 16, 75), seed=1),
        random((3, 75, 16), seed=2),
    )
    mask = np.where(np.arange(75) < 60, 0, -np.inf).astype(np.float32).reshape(1, 1, 75)
    builder = eqsat.Builder()
    a, b, c, m = (builder.input(x.shape) for x in (q, k, v, mask))
    y = ops.matmul(ops.softmax(ops.add(ops.matmul(a, b), m), 2), c)
    found, rules = compiled(builder.build(y), [q, k, v, mask])
    powers = np.exp(q.astype(np.float64) @ k + mask)
    assert_close(found, powers / powers.sum(-1, keepdims=True) @ v)
    assert "iree-whole-rows" in rules


def test_a_grouped_convolution_runs_group_by_group():
    x, w, builder = random((2, 14, 14, 64)), random((64, 3, 3, 16)), eqsat.Builder()
    window = ops.Window(padding=((1, 1), (1, 1)))
    bias = builder.constant(np.ones((1, 1, 1, 64)))
    y = grouped_conv(builder.input(x.shape), builder.constant(w), bias, window)
    found, rules = compiled(builder.build(y), [x])
    pairs = zip(np.split(x, 4, -1), np.split(w, 4), strict=True)
    parts = [convolved(*pair, padding=window.padding) for pair in pairs]
    assert_close(found, np.concatenate(parts, -1) + 1)
    assert "iree-by-groups" in rules


def test_a_wide_norm_of_a_lookup_that_is_used_twice_is_not_packed_in_place():
    table, w, ids = random((50, 576)), random((576, 576)), np.arange(128) % 50
    builder, index = eqsat.Builder(), ops.element("index")
    rows = ops.cast(builder.input([128, 1], "i64"), index)
    columns = builder.constant([np.arange(576)], "index")
    x = ops.gather([builder.constant(table), rows, columns])
    normed = ops.mul(x, ops.rsqrt(ops.reduce(ops.mul(x, x), ops.add, [1])))
    y = ops.add(ops.matmul(normed, builder.constant(w)), x)
    found, _ = compiled(builder.build(y), [ids.reshape(128, 1)])
    looked_up = table[ids].astype(np.float64)
    unit = looked_up / np.linalg.norm(looked_up, axis=1, keepdims=True)
    assert_close(found, unit @ w + looked_up)
