"""Scales, shifts and branches go into weights, and attention's scores get less work."""

import numpy as np
import pytest
from helpers import assert_close, convolved, random

import eqsat
from eqsat import ops

SAME = ops.Window(padding=((1, 1), (1, 1)))


def constant(array):
    return ops.constant(array, ops.element("f32"))


def rewritten(function, *arrays, target="iree"):
    """The optimized program's text, the rules that it took, and its result."""
    b = eqsat.Builder()
    module = b.build(function(*(b.input(a.shape) for a in arrays)), dialect="linalg")
    result = eqsat.optimize(module, target=target, validate=False)
    names = {name for rewrite in result.rewrites for name in rewrite.rules}
    return str(result.module), names, result.module.run(*arrays)[0]


def test_a_score_scale_goes_into_the_weights_of_the_queries():
    x, k, w, bias = map(random, [(32, 16), (2, 8, 32), (16, 16), (1, 16)])

    def scores(x, k):
        q = ops.reshape(ops.add(ops.matmul(x, constant(w)), constant(bias)), (32, 2, 8))
        return ops.mul(ops.matmul(ops.transpose(q, (1, 0, 2)), k), 0.25)

    text, _, found = rewritten(scores, x, k)
    assert "arith.mulf" not in text
    assert_close(found, (x @ w + bias).reshape(32, 2, 8).transpose(1, 0, 2) @ k / 4)


def test_the_weight_and_shift_of_a_norm_go_into_the_next_matmul():
    x, w, scale, shift = map(random, [(2, 16, 48), (48, 8), (1, 1, 48), (48,)])

    def linear(x):
        y = ops.add(ops.mul(x, constant(scale)), constant(shift[None, None]))
        return ops.matmul(ops.reshape(y, (32, 48)), constant(w))

    text, names, found = rewritten(linear, x)
    assert "fold-forward" in names and "arith.mulf" not in text
    assert_close(found, (x * scale + shift).reshape(32, 48) @ w)


@pytest.mark.parametrize("window", [ops.Window(), SAME])
def test_a_shift_goes_into_the_next_convolution_only_if_that_does_not_pad(window):
    x, w, scale, shift = map(
        random, [(1, 8, 9, 9), (4, 3, 3, 8), (1, 8, 1, 1), (8, 1, 1)]
    )

    def layer(x):
        y = ops.add(ops.mul(x, constant(scale)), constant(shift[None]))
        image, bias = ops.transpose(y, (0, 2, 3, 1)), constant(np.ones((1, 1, 1, 4)))
        return ops.conv(image, constant(w), bias, window)

    _, names, found = rewritten(layer, x, target="portable")
    assert ("fold-forward" in names) == (window != SAME)
    image = (x * scale + shift).transpose(0, 2, 3, 1)
    assert_close(found, convolved(image, w, padding=window.padding) + 1)


def test_a_shift_that_cancels_the_data_stays_before_the_matmul():
    x, w = random((64, 48)) + np.float32(1e5), random((48, 4)) / 1e5
    _, _, found = rewritten(lambda x: ops.matmul(ops.sub(x, 1e5), constant(w)), x)
    assert_close(found, (x.astype("d") - 1e5) @ w)


def test_summed_branches_are_one_convolution():
    x, wide, narrow = map(random, [(1, 12, 12, 16), (16, 3, 3, 16), (16, 1, 1, 16)])
    a, b, c = (random((1, 1, 1, 16), seed=i) for i in range(3))

    def block(x):
        first = ops.conv(x, constant(wide), constant(a), SAME)
        second = ops.conv(x, constant(narrow), constant(b), ops.Window())
        own = ops.add(ops.mul(x, constant(c)), constant(a))
        return ops.add(ops.add(ops.mul(first, constant(b)), second), own)

    _, names, found = rewritten(block, x)
    assert {"sum-convs", "absorb-residual"} <= names
    first = convolved(x, wide, padding=SAME.padding) + a
    assert_close(found, first * b + convolved(x, narrow) + b + x * c + a)


@pytest.mark.parametrize("target", ["iree", "numpy"])
def test_masked_rows_give_zeros_without_a_pass_over_the_scores(target):
    scores, values = random((1, 2, 64, 64)), random((2, 64, 4))
    scores[0, 0, 3], scores[0, 1, :, 9:] = -np.inf, -np.inf

    def attention(s, v):
        low = ops.equal(ops.cast(s, ops.element("f64")), -np.inf)
        weights = ops.select(ops.reduce(low, ops.and_, [3]), 0, ops.softmax(s, 3))
        return ops.matmul(ops.reshape(weights, (2, 64, 64)), v)

    text, names, found = rewritten(attention, scores, values, target=target)
    assert "divide-last" in names and "f64" not in text and "cmpf oeq" not in text
    powers = np.exp(scores[0].astype("d"))
    assert_close(found, powers @ values / powers.sum(2, keepdims=True).clip(1e-30))


@pytest.mark.parametrize("target", ["portable", "linalg", "numpy", "iree"])
@pytest.mark.parametrize(("growth", "folded"), [(None, False), (2, False), (5, True)])
def test_weights_of_int8_become_floats_only_if_the_size_is_allowed(
    target, growth, folded
):
    x, w = (
        random((1, 4, 64)),
        np.random.default_rng(0).integers(-99, 99, (1, 64, 64), np.int8),
    )
    text = f"""func.func @main(%x: tensor<1x4x64xf32>) -> tensor<1x4x64xf32> {{
      %q = "tosa.const"() <{{values = dense<"0x{w.tobytes().hex()}"> : tensor<1x64x64xi8>}}> : () -> tensor<1x64x64xi8>
      %0 = "tosa.const"() <{{values = dense<0.0> : tensor<1xf32>}}> : () -> tensor<1xf32>
      %w = tosa.cast %q : (tensor<1x64x64xi8>) -> tensor<1x64x64xf32>
      %y = tosa.matmul %x, %w, %0, %0 : (tensor<1x4x64xf32>, tensor<1x64x64xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x4x64xf32>
      return %y : tensor<1x4x64xf32>
    }}"""
    result = eqsat.optimize(eqsat.parse(text), target=target, max_growth=growth)
    assert result.validated and ("xi8>" not in str(result.module)) == folded
    assert_close(result.module.run(x)[0], x @ w)
