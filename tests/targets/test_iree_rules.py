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
