"""Forms that the layout, algebra and matmul rules must reach, and must not."""

import functools
import itertools
import re

import numpy as np
import pytest
from helpers import (
    NETWORK,
    ROOT,
    assert_close,
    convolved,
    op_counts,
    optimized,
    random,
    run,
    tensor,
)

import eqsat
from eqsat import ops, testing
from eqsat.testing.harness import faults

SPECIAL = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.5, -2.0, 3e38], np.float32)


def function(build, *shapes, dtype="f32", dialect="linalg"):
    b = eqsat.Builder()
    return b.build(build(*(b.input(shape, dtype) for shape in shapes)), dialect=dialect)


def number(n, like):
    return ops.scalar(n, like)


@pytest.mark.parametrize(
    "case", sorted((ROOT / "tests" / "cases").glob("*.mlir")), ids=lambda p: p.stem
)
@pytest.mark.parametrize(
    "options",
    [{}, {"numerics": "exact"}, {"target": "numpy"}, {"target": "iree"}],
    ids=str,
)
def test_known_kinds_of_miscompilation(case, options):
    assert faults(case, options) == ([], [])


@pytest.mark.parametrize("dialect", ["tosa", "linalg"])
def test_transposes_cancel_across_other_ops(dialect):
    def build(x):
        y = ops.pad(
            ops.tanh(ops.transpose(x, (1, 2, 0))),
            ops.constant(0, x.element),
            (1, 0, 0),
            (0, 0, 2),
        )
        return ops.transpose(ops.reduce(ops.add(y, y), ops.add, [1]), (2, 0, 1))

    after, x = optimized(function(build, (3, 3, 3), dialect=dialect)), random((3, 3, 3))
    assert "transpose" not in after
    assert_close(
        run(after, x),
        np.pad(2 * np.tanh(x), [(0, 2), (1, 0), (0, 0)]).sum(2, keepdims=True),
    )


def test_batch_norm_folds_and_two_transposes_are_left():
    counts = op_counts(optimized(NETWORK.read_text(), rules="-winograd"))
    assert (counts["tosa.transpose"], counts["tosa.conv2d"], counts["tosa.add"]) == (
        2,
        4,
        2,
    )
    assert not counts["tosa.mul"] and not counts["tosa.sub"]


@pytest.mark.parametrize(
    ("scale", "folds"), [(-2, True), (np.inf, False), (1e38, False), (1e-40, False)]
)
def test_a_scale_folds_only_into_weights_that_hold_it(scale, folds):
    w = 10 * random((2, 3, 3, 2))

    def build(x):
        y = ops.conv(x, ops.constant(w, x.element), number(1, x), ops.Window())
        return ops.mul(y, number(scale, y))

    after, x = (
        optimized(function(build, (1, 4, 4, 2), dialect="tosa"), rules="scaling"),
        random((1, 4, 4, 2)),
    )
    assert ("tosa.mul" not in after) == folds
    if folds:
        assert_close(run(after, x), (convolved(x, w) + 1) * scale)


@pytest.mark.parametrize("numerics", ["exact", "relaxed"])
@pytest.mark.parametrize(
    ("build", "reference"),
    [
        (lambda x: ops.mul(x, number(0, x)), lambda x: x * np.float32(0)),
        (lambda x: ops.sub(x, x), lambda x: x - x),
        (lambda x: ops.div(x, x), lambda x: x / x),
        (
            lambda x: ops.clamp(x, number(0, x), number(3.4028235e38, x)),
            lambda x: np.clip(x, 0, np.finfo("f").max),
        ),
        (
            lambda x: ops.select(ops.greater(x, number(0, x)), x, number(0, x)),
            lambda x: np.where(x > 0, x, np.float32(0)),
        ),
        (
            lambda x: ops.sub(ops.add(x, number(2**23, x)), number(2**23, x)),
            lambda x: x + np.float32(2**23) - np.float32(2**23),
        ),
    ],
)
def test_special_values_survive(build, reference, numerics):
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(
            run(optimized(function(build, [8]), numerics=numerics), SPECIAL),
            reference(SPECIAL),
        )


def test_adding_zero_goes_only_under_relaxed_numerics():
    module = function(lambda x: ops.add(x, number(0, x)), [8])
    assert "linalg" not in optimized(module)
    assert not np.signbit(run(optimized(module, numerics="exact"), SPECIAL)[4])


def test_integer_identities_hold_under_exact_numerics():
    module = function(
        lambda x: ops.add(
            ops.sub(x, x), ops.mul(ops.mul(x, number(3, x)), number(-5, x))
        ),
        [4],
        dtype="i32",
        dialect="tosa",
    )
    after, x = (
        optimized(module, numerics="exact"),
        np.array([0, -1, 2**31 - 1, -(2**31)], np.int32),
    )
    assert [
        n for n in op_counts(after).elements() if n not in ("tosa.const", "func.func")
    ] == ["tosa.mul"]
    assert_close(run(after, x), x * np.int32(-15))


@pytest.mark.parametrize("element", ["f32", "i32"])
@pytest.mark.parametrize("seed", range(3))
def test_matrix_chains_reach_the_optimum(element, seed):
    sizes = np.random.default_rng(seed).integers(2, 60, 14).tolist()

    @functools.cache
    def fewest(i, j):
        return min(
            (
                fewest(i, k) + fewest(k, j) + sizes[i] * sizes[k] * sizes[j]
                for k in range(i + 1, j)
            ),
            default=0,
        )

    shapes = list(itertools.pairwise(sizes))
    after = optimized(
        function(lambda *xs: functools.reduce(ops.matmul, xs), *shapes, dtype=element)
    )
    found = re.findall(
        r"linalg.matmul.*? : tensor<(\d+)x(\d+)x\w+>, tensor<\d+x(\d+)x", after
    )
    assert len(found) == 12
    assert np.array(found, int).prod(1).sum() <= 1.05 * fewest(0, 13)
    inputs = [random(shape, element) for shape in shapes]
    assert_close(run(after, *inputs), functools.reduce(np.matmul, inputs))


def test_an_empty_outs_is_never_shared_with_a_zero_fill():
    t = tensor((4, 4))
    text = f"""func.func @main(%a: {t}) -> ({t}, {t}) {{
      %e = tensor.empty() : {t}
      %zero = arith.constant 0.0 : f32
      %p = linalg.matmul ins(%a, %a : {t}, {t}) outs(%e : {t}) -> {t}
      %f = linalg.fill ins(%zero : f32) outs(%e : {t}) -> {t}
      %q = linalg.matmul ins(%a, %a : {t}, {t}) outs(%f : {t}) -> {t}
      return %p, %q : {t}, {t}
    }}"""
    after = optimized(text)
    filled = re.findall(r"(%\w+) = linalg.fill", after)
    assert set(re.findall(r"linalg.matmul.*outs\((%\w+)", after)) <= set(filled)


def test_matmuls_of_one_input_merge():
    w, v = random((64, 80)), random((64, 96))
    b = eqsat.Builder()
    x = b.input([4, 64])
    module = b.build(ops.matmul(x, b.constant(w)), ops.matmul(x, b.constant(v)))
    after, a = optimized(module, apply="merge-siblings"), random((4, 64))
    assert op_counts(after)["linalg.matmul"] == 1
    for actual, weights in zip(eqsat.parse(after).run(a), (w, v), strict=True):
        assert_close(actual, a @ weights)


def test_softmax_and_an_f64_variance_are_recognised():
    def softmax(x):
        powers = ops.exp(ops.sub(x, ops.reduce(x, ops.maximum, [1])))
        return ops.div(powers, ops.reduce(powers, ops.add, [1]))

    def variance(x):
        wide = ops.cast(x, ops.element("f64"))
        centred = ops.sub(
            wide, ops.div(ops.reduce(wide, ops.add, [1]), number(32, wide))
        )
        return ops.cast(
            ops.div(
                ops.reduce(ops.mul(centred, centred), ops.add, [1]), number(32, wide)
            ),
            x.element,
        )

    testing.assert_reached(function(softmax, (4, 32)), "softmax")
    after, x = optimized(function(variance, (4, 32))), random((4, 32)) + 50
    assert "f64" not in after
    assert_close(run(after, x), x.astype(float).var(1, keepdims=True))


@pytest.mark.parametrize("dilations", [(2, 2), (1, 3), (4, 2)])
def test_a_dilated_convolution_becomes_a_plain_one(dilations):
    x, w, (dh, dw) = random([2, 13, 11, 3]), random([4, 3, 3, 3]), dilations
    b, padding = eqsat.Builder(), ((1, 2), (3, 0))
    window, zero = ops.Window((1, 1), dilations, padding), np.zeros([1, 1, 1, 4])
    y = ops.conv(b.input(x.shape), b.constant(w), b.constant(zero), window)
    text = optimized(b.build(y, dialect="tosa"), apply="dilation-to-batch")
    spread = np.zeros([4, 2 * dh + 1, 2 * dw + 1, 3])
    spread[:, ::dh, ::dw] = w
    assert_close(run(text, x), convolved(x, spread, padding=padding))
    assert "dilation = array<i64: 1, 1>" in text


def test_iree_gets_no_form_that_it_leaves_scalar():
    x, w, b = random([1, 9, 9, 5]), random([8, 1, 1, 5]), eqsat.Builder()
    zero, window = b.constant(np.zeros([1, 1, 1, 8])), ops.Window((2, 2))
    y = ops.reduce(
        ops.conv(b.input(x.shape), b.constant(w), zero, window), ops.add, [1, 2]
    )
    text = optimized(b.build(y), target="iree", rules="fuse-transposes")
    assert "strides = dense<2>" not in text and "dimensions = [1, 2]" not in text
    assert_close(run(text, x), convolved(x, w, (2, 2)).sum((1, 2), keepdims=True))


def test_a_pool_over_nothing_but_padding_gets_no_bound():
    def build(x):
        least = ops.constant(-np.inf, x.element)
        padded = ops.pad(ops.maximum(x, 0), least, (1,), (1,))
        return ops.pool(padded, ops.maximum, (2,), (1,), (1,))

    result = eqsat.optimize(
        function(build, (None,)), apply="pool-first", validate=False
    )
    found = run(str(result.module), np.zeros(0, np.float32))
    assert found.tolist() == [-np.inf]


def test_attention_over_no_keys_gives_zeros():
    def build(x):
        return ops.softmax(x, 2) @ ops.transpose(x, (0, 2, 1))

    after = optimized(function(build, (2, 3, None)), apply="divide-last")
    found = run(after, np.zeros((2, 3, 0), np.float32))
    assert np.array_equal(found, np.zeros((2, 3, 3)))


@pytest.mark.filterwarnings("ignore:.*encount")
@pytest.mark.parametrize(
    "build",
    [
        lambda x: x * 1e30 * 0.0,
        lambda x: (x + 1e38) * 0.0 + 1,
        lambda x: x * 4 + x * -4,
        lambda x: 2 / x - 2 / x,
        lambda x: x * x * (1 / x),
    ],
)
def test_a_nan_from_an_overflow_stays(build):
    x = np.array([3e38, 1e-45, 1], np.float32)
    result = eqsat.optimize(function(build, (3,)), validate=False)
    assert np.array_equal(run(str(result.module), x), build(x), equal_nan=True)
