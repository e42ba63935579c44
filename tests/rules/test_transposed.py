import random as randomness

import numpy as np
import pytest
from helpers import assert_close, op_counts, optimized, random, run, scattered, tensor

import eqsat
from eqsat import ops, testing

RULES = ["transpose-conv-to-conv", "transpose-conv-to-matmul"]


def case(seed):
    rng, element = randomness.Random(seed), ["f32", "i8"][seed % 2]
    wide, zeros = (
        ("i32", (rng.randint(-9, 9), rng.randint(-9, 9)))
        if seed % 2
        else ("f32", (0.0, 0.0))
    )
    x = random((2, rng.randint(3, 5), rng.randint(3, 5), 3), element, seed)
    w = random((2, rng.randint(1, 5), rng.randint(1, 5), 3), element, seed)
    bias, strides = (
        random((rng.choice([1, 2]),), wide, seed),
        [rng.randint(1, 3) for _ in range(2)],
    )
    pad = [rng.randint(max(1 - k, -1), 3) for k in w.shape[1:3] for _ in range(2)]
    expected = (
        scattered(x.astype(float) - zeros[0], w.astype(float) - zeros[1], strides, pad)
        + bias
    )
    batch = "?" if seed % 3 == 0 else 2
    types = (
        tensor((batch, *x.shape[1:]), element),
        tensor(w.shape, element),
        tensor(bias.shape, wide),
    )
    out, zero = tensor((batch, *expected.shape[1:]), wide), tensor([1], element)
    text = f"""func.func @main(%x: {types[0]}, %w: {types[1]}, %b: {types[2]}) -> {out} {{
  %p = "tosa.const"() <{{values = dense<{zeros[0]}> : {zero}}}> : () -> {zero}
  %q = "tosa.const"() <{{values = dense<{zeros[1]}> : {zero}}}> : () -> {zero}
  %r = tosa.transpose_conv2d %x, %w, %b, %p, %q {{acc_type = {wide}, out_pad = array<i64: {str(pad)[1:-1]}>, stride = array<i64: {str(strides)[1:-1]}>}} : ({", ".join(types)}, {zero}, {zero}) -> {out}
  return %r : {out}
}}"""
    return text, (x, w, bias), expected


@pytest.mark.parametrize(
    "options",
    [{"apply": RULES[0]}, {"apply": RULES[1]}, {"target": "iree"}, {"target": "numpy"}],
    ids=str,
)
@pytest.mark.parametrize("seed", range(16))
def test_any_stride_padding_and_zero_points(options, seed):
    text, inputs, expected = case(seed)
    after = optimized(text, **options)
    assert "transpose_conv2d" not in after
    assert_close(run(after, *inputs), expected)


def test_stride_1_is_a_reversed_filter_and_a_padded_convolution():
    b = eqsat.Builder()
    y = ops.conv_transpose(
        b.input([1, 4, 4, 2]),
        b.input([3, 2, 3, 2]),
        b.constant([[[[0]]]]),
        ops.Window(),
    )
    after = optimized(b.build(y, dialect="tosa"), apply=RULES[0])
    assert op_counts(after)["tosa.reverse"] == 2
    assert "pad = array<i64: 1, 1, 2, 2>" in after


def stuffed(w, fill=0):
    b = eqsat.Builder()
    x = ops.pad(
        b.input([1, 5, 5, 8]),
        b.constant(fill),
        (0, 2, 2, 0),
        (0, 2, 2, 0),
        (0, 1, 1, 0),
    )
    return b.build(
        ops.conv(x, b.constant(w[:, ::-1, ::-1]), b.constant([[[[0]]]]), ops.Window())
    )


def test_a_zero_stuffed_convolution_is_recognised():
    x, w = random((1, 5, 5, 8)), random((8, 4, 4, 8))
    after = optimized(stuffed(w), target="iree")
    assert "insert_slice" not in after
    assert_close(run(after, x), scattered(x, w, (2, 2), (-1, -1, -1, -1)))


def test_it_is_not_where_the_zeros_matter():
    w = random((8, 4, 4, 8))
    testing.assert_not_reached(stuffed(w, fill=1), "conv_transpose")
    w[0, 0, 0, 0] = np.inf
    testing.assert_not_reached(stuffed(w), "conv_transpose")


@pytest.mark.parametrize("name", RULES)
def test_a_crop_of_more_than_a_dynamic_image_has(name):
    b, x, w = eqsat.Builder(), random((1, 2, 1, 2)), random((2, 1, 1, 2), seed=1)
    window = ops.Window((1, 3), padding=((0, 0), (3, -2)))
    y = ops.conv_transpose(
        b.input([1, 2, None, 2]), b.constant(w), b.constant([[[[5]]]]), window
    )
    found = run(optimized(b.build(y, dialect="linalg"), apply=name), x)
    assert np.array_equal(found, np.full((1, 2, 2, 2), 5))


@pytest.mark.parametrize("name", RULES)
@pytest.mark.parametrize("bias", [False, True])
def test_bits_are_summed_by_or(name, bias):
    b, x, w = eqsat.Builder(), np.ones((1, 2, 2, 1), bool), np.ones((1, 3, 3, 1))
    constants = b.constant(w, "i1"), b.constant([[[[bias]]]], "i1")
    y = ops.conv_transpose(b.input(x.shape, "i1"), *constants, ops.Window((2, 2)))
    found = run(optimized(b.build(y, dialect="linalg"), apply=name), x)
    assert np.array_equal(found, np.ones((1, 5, 5, 1), bool))
