"""The smallest program for each form that IREE refuses or gets wrong."""

import numpy as np
import pytest
from helpers import assert_close, convolved, on_iree, optimized, random

import eqsat
from eqsat import ops
from eqsat.ir.types import F32
from eqsat.ops import arithmetic as ew
from eqsat.ops.constants import extent, iota
from eqsat.targets.iree import backend

pytestmark = pytest.mark.needs("iree")


def for_iree(builder, *results, **options):
    return optimized(builder.build(*results), target="iree", **options)


def weighted(x):
    """An op that IREE runs row by row, as it does a softmax."""
    return ops.mul(x, ops.reduce(x, ops.add, [2]))


@pytest.mark.parametrize(
    ("batch", "rows", "numerics"),
    [(2, 6, "relaxed"), (3, 31, "exact"), (None, 6, "relaxed"), (2, None, "relaxed")],
)
def test_each_matrix_of_a_batch_is_padded_on_its_own(batch, rows, numerics):
    b = eqsat.Builder()
    x = b.input([batch, rows, 5])
    y, z = b.input([x.shape[0], 5, 20]), b.input([*x.shape[:2], 20])
    text = for_iree(
        b, ops.add(ops.matmul(weighted(x), y), weighted(z)), numerics=numerics
    )
    batch, rows = batch or 3, rows or 13
    x, y, z = map(random, [(batch, rows, 5), (batch, 5, 20), (batch, rows, 20)])
    expected = (x * x.sum(2, keepdims=True)) @ y + z * z.sum(2, keepdims=True)
    assert_close(on_iree(text, [x, y, z])[0], expected)


def test_a_batch_that_needs_no_padding_is_left_to_fuse():
    b = eqsat.Builder()
    x, y = b.input([12, 128, 64]), b.input([12, 64, 128])
    assert "tensor.reshape" not in for_iree(b, ops.matmul(ops.tanh(x), y))
    x = b.input([12, 127, 64])
    assert "tensor.reshape" in for_iree(b, ops.matmul(ops.tanh(x), y))


def test_heads_of_a_long_sequence_compile_for_avx2(tmp_path):
    b = eqsat.Builder()
    x, w, keys = b.input([300, 384]), b.input([384, 384]), b.input([6, 64, 16])
    heads = ops.transpose(ops.reshape(ops.matmul(x, w), (300, 6, 64)), (1, 0, 2))
    text = for_iree(b, ops.matmul(heads, keys))
    x86 = ["--iree-llvmcpu-target-triple=x86_64", "--iree-llvmcpu-target-cpu=haswell"]
    (source := tmp_path / "heads.mlir").write_text(text)
    backend.compile_file(source, tmp_path / "heads.vmfb", [*backend.TILING, *x86])
    x, w, keys = map(random, [(300, 384), (384, 384), (6, 64, 16)])
    expected = (x @ w).reshape(300, 6, 64).transpose(1, 0, 2) @ keys
    assert_close(on_iree(text, [x, w, keys])[0], expected)


def test_heads_of_a_dynamic_length_that_are_scaled_and_joined():
    b = eqsat.Builder()
    x, w = b.input([2, None, 16]), b.input([32, 9])
    z = b.input([2, x.shape[1], x.shape[1]])
    heads = ops.transpose(ops.mul(x, ops.reduce(z, ops.add, [2])), (1, 0, 2))
    text = for_iree(b, ops.matmul(ops.reshape(heads, (x.shape[1], 32)), w))
    x, w, z = map(random, [(2, 19, 16), (32, 9), (2, 19, 19)])
    heads = (x * z.sum(2, keepdims=True)).transpose(1, 0, 2)
    assert_close(on_iree(text, [x, w, z])[0], heads.reshape(19, 32) @ w)


@pytest.mark.parametrize("shape", [(17, None), (1, 6)])
def test_a_matmul_of_rows_that_were_normalized(shape):
    b = eqsat.Builder()
    x = b.input([1, *shape])
    w, y = b.input([1, x.shape[2], x.shape[2]]), ops.tanh(x)
    text = for_iree(b, ops.add(ops.matmul(weighted(y), w), y))
    x, w = random((1, shape[0], 6)), random((1, 6, 6))
    y = np.tanh(x)
    assert_close(on_iree(text, [x, w])[0], y * y.sum(2, keepdims=True) @ w + y)


def test_a_batch_of_heads_of_a_dynamic_length():
    b = eqsat.Builder()
    x = b.input([2, None, 2, 8])
    heads = ops.reshape(ops.transpose(x, (0, 2, 1, 3)), (4, x.shape[1], 8))
    text = for_iree(b, ops.matmul(b.input([4, 3, x.shape[1]]), heads))
    x, w = random((2, 5, 2, 8)), random((4, 3, 5))
    expected = w @ x.transpose(0, 2, 1, 3).reshape(4, 5, 8)
    assert_close(on_iree(text, [x, w])[0], expected)


def test_a_choice_by_a_size():
    b = eqsat.Builder()
    x = b.input([None, None])
    single = [ops.reshape(ops.equal(extent(n), 1), (1, 1)) for n in x.shape]
    text = for_iree(b, *(ops.select(is_one, x, ops.negate(x)) for is_one in single))
    x = random((1, 5))
    assert np.array_equal(on_iree(text, [x]), [x, -x])


def test_a_padded_tensor_that_is_spread_out():
    b = eqsat.Builder()
    x, zero = ops.transpose(b.input([3, 6]), (1, 0)), b.constant(0)
    padded = ops.pad(x, b.constant(1), (0, 2), (2, 1))
    text = for_iree(b, ops.pad(padded, zero, (0, 0), (0, 0), (2, 0)))
    x, expected = random((3, 6)), np.zeros((22, 6), "f")
    expected[::3] = np.pad(x.T, [(0, 2), (2, 1)], constant_values=1)
    assert_close(on_iree(text, [x])[0], expected, 0)


def test_a_gather_from_every_other_element():
    b = eqsat.Builder()
    x, ids = b.input([6, 6]), b.input([36], "i64")
    at = ops.cast(ids, ops.element("index"))
    text = for_iree(b, ops.gather([ops.slice_(x, (0, 0), (3, 3), (2, 2)), at, at]))
    x, ids = random((6, 6)), np.arange(36) % 3
    assert_close(on_iree(text, [x, ids])[0], x[2 * ids, 2 * ids], 0)


def test_the_image_of_a_convolution_is_transposed_apart_from_it():
    b = eqsat.Builder()
    x, w = b.input([1, 3, 16, 16]), b.input([16, 3, 3, 3])
    image, bias = ops.transpose(x, (0, 2, 3, 1)), b.constant(np.zeros((1, 1, 1, 16)))
    y = ops.conv(image, w, bias, ops.Window((2, 2)))
    text = for_iree(b, y, rules="fuse-transposes")
    assert "tensor.reshape" in text
    x, w = random((1, 3, 16, 16)), random((16, 3, 3, 3))
    assert_close(
        on_iree(text, [x, w])[0], convolved(x.transpose(0, 2, 3, 1), w, (2, 2))
    )


def test_the_pixels_of_a_pointwise_convolution_are_shuffled_apart_from_it():
    b = eqsat.Builder()
    x, w = b.input([1, 4, 4, 16]), b.input([32, 1, 1, 16])
    sums = ops.conv(x, w, b.constant(np.zeros((1, 1, 1, 32))), ops.Window())
    y = ops.transpose(ops.reshape(sums, (1, 4, 4, 2, 2, 8)), (0, 1, 3, 2, 4, 5))
    text = for_iree(b, y, rules="fuse-transposes")
    assert "tensor.reshape" in text
    x, w = random((1, 4, 4, 16)), random((32, 1, 1, 16))
    phases = (x @ w[:, 0, 0].T).reshape(1, 4, 4, 2, 2, 8)
    assert_close(on_iree(text, [x, w])[0], phases.swapaxes(2, 3))


def test_a_mask_of_booleans_on_a_matmul():
    b = eqsat.Builder()
    x, y, mask = b.input([8, 20]), b.input([20, 8]), b.input([8, 8], "i1")
    scores = ops.matmul(x, y)
    text = for_iree(b, ops.select(mask, scores, ops.scalar(-9, scores)))
    x, y, mask = random((8, 20)), random((20, 8)), np.tri(8, dtype=bool)
    assert_close(on_iree(text, [x, y, mask])[0], np.where(mask, x @ y, -9))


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
    for actual, wanted in zip(
        on_iree(text, [ids, first, second]), expected, strict=True
    ):
        assert_close(actual, wanted, 0)


def test_a_size_that_is_computed_with_is_no_tensor_of_index():
    b = eqsat.Builder()
    x = b.input([None])
    from_end = ops.sub(ops.reshape(extent(x.shape[0] - 1), [1]), iota(x.shape[0]))
    text = for_iree(b, ops.gather([x, from_end]), ops.cast(from_end, x.element))
    backwards, counts = on_iree(text, [x := random([5])])
    assert (backwards.tolist(), counts.tolist()) == (x[::-1].tolist(), [4, 3, 2, 1, 0])


@pytest.mark.parametrize("length", [None, 2500])
def test_a_softmax_of_long_rows_that_were_gathered(length):
    b = eqsat.Builder()
    table, ids = b.input([50]), b.input([2, 16, length], "i64")
    x = ops.gather([table, ops.cast(ids, ops.element("index"))])
    powers = ops.exp(ops.sub(x, ops.reduce(x, ops.maximum, [2])))
    text = for_iree(b, ops.div(powers, ops.reduce(powers, ops.add, [2])))
    table, ids = random([50]), random((2, 16, length or 7), "i64") % 50
    powers = np.exp(table[ids])
    assert_close(on_iree(text, [table, ids])[0], powers / powers.sum(2, keepdims=True))


@pytest.mark.parametrize("length", [3, None])
def test_a_sum_of_what_folds_to_one_number(length):
    b = eqsat.Builder()
    x = b.input([2, length])
    never = ew.and_(ops.greater(x, 0), 0)
    text = for_iree(b, ops.reduce(ops.select(never, x, 0.5), ops.add, [1]))
    assert on_iree(text, [random((2, 3))])[0].tolist() == [[1.5], [1.5]]


def test_a_product_over_a_dynamic_length_that_is_scaled_by_its_row_sums():
    b = eqsat.Builder()
    x = b.input([3, 2, 17, None])
    y, rows = b.input([6, x.shape[3], 8]), ops.reshape(x, (6, 17, x.shape[3]))
    text = for_iree(b, ops.matmul(ops.softmax(rows, 2), y))
    x, y = random((3, 2, 17, 5)), random((6, 5, 8))
    powers = np.exp(x.reshape(6, 17, 5))
    assert_close(on_iree(text, [x, y])[0], powers / powers.sum(2, keepdims=True) @ y)


def test_a_softmax_of_long_rows_less_another_rows_maximum():
    b = eqsat.Builder()
    x = b.input([3, None, None])
    y = b.input(x.shape)
    scores = ops.add(y, ops.sub(x, ops.reduce(x, ops.maximum, [2])))
    text = for_iree(b, ops.softmax(scores, 2))
    x, y = random((3, 4, 5)), random((3, 4, 5)) ** 2
    powers = np.exp(x + y)
    assert_close(on_iree(text, [x, y])[0], powers / powers.sum(2, keepdims=True))


def test_a_convolution_onto_a_small_constant():
    b = eqsat.Builder()
    x, w, bias = random((1, 4, 4, 4)), random((4, 2, 2, 4)), random((1, 2, 2, 4))
    weights = (ops.constant(c, F32) for c in (w, bias))
    conv = ops.conv(b.input(x.shape), *weights, ops.Window((2, 2)))
    expected = np.einsum("nhawbc,fabc->nhwf", x.reshape(1, 2, 2, 2, 2, 4), w) + bias
    assert_close(on_iree(for_iree(b, conv, numerics="exact"), [x])[0], expected)


def test_a_slice_that_is_added_to_a_matmul_of_a_dynamic_batch():
    b = eqsat.Builder()
    x, w = b.input([None, 16, 24]), random((1, 16, 24))
    y, rows = b.input([1, x.shape[0], 16]), (x.shape[0], 1, 24)
    product = ops.reshape(ops.matmul(y, ops.constant(w, F32)), rows)
    text = for_iree(b, ops.slice_(x, (0, 0, 0), rows) + product)
    x, y = random((3, 16, 24)), random((1, 3, 16))
    assert_close(on_iree(text, [x, y])[0], x[:, :1] + (y @ w).reshape(3, 1, 24))
