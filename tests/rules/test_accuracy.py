"""Rules keep small constants, the range of f16, and TOSA's integers within bounds."""

import numpy as np
import oracle
import pytest
from helpers import assert_close, convolved, op_counts, optimized, random, run

import eqsat
from eqsat import ops


def built(function, *arrays, dialect="linalg"):
    b = eqsat.Builder()
    names = {"float16": "f16", "float32": "f32", "int32": "i32"}
    inputs = [b.input(a.shape, names[a.dtype.name]) for a in arrays]
    return b.build(function(*inputs), dialect=dialect)


def constant(array, like):
    return ops.constant(array, like.element)


@pytest.mark.parametrize(("centre", "shift"), [(1e7, 0.4), (1, 1e-8), (1000, 1e-3)])
@pytest.mark.parametrize("scale", [1, 0.03125])
def test_a_small_shift_survives_a_large_one(centre, shift, scale):
    x = np.full((64, 4), centre, "f")
    module = built(lambda x: ops.add(ops.mul(ops.sub(x, centre), scale), shift), x)
    assert_close(run(optimized(module), x), np.full(x.shape, shift, "f"))


def test_a_small_shift_survives_a_large_bias():
    def layer(x):
        w, bias = (constant(np.full((1,) * 4, n), x) for n in (1, -1e7))
        return ops.add(ops.conv(x, w, bias, ops.Window()), 0.4)

    x = np.full((1, 8, 8, 1), 1e7, "f")
    assert_close(run(optimized(built(layer, x)), x), np.full(x.shape, 0.4, "f"))


@pytest.mark.needs("llvm")
@pytest.mark.parametrize("centre", [0, 1e6, 1000020])
def test_a_variance_in_f32_is_accurate_far_from_zero(centre):
    def variance(x):
        wide = ops.cast(x, ops.element("f64"))
        centred = ops.sub(wide, ops.div(ops.reduce(wide, ops.add, [1]), 768))
        squares = ops.reduce(ops.mul(centred, centred), ops.add, [1])
        return ops.cast(ops.div(squares, 768), x.element)

    x = random((16, 768)) + np.float32(centre)
    text, expected = optimized(built(variance, x)), x.astype("d").var(1, keepdims=True)
    assert "f64" not in text
    assert_close(run(text, x), expected, 1e-5)
    assert_close(oracle.run_llvm(text, "main", [x])[0], expected, 2e-5)


@pytest.mark.parametrize("fixed", [False, True])
def test_f16_matmuls_are_not_regrouped_into_an_overflow(fixed):
    x = np.full((64, 8), 1e-4, "e")
    y, z = np.full((8, 256), 30, "e"), np.full((256, 8), 40, "e")

    def chain(x, *given):
        a, b = given or (constant(y, x), constant(z, x))
        return ops.matmul(ops.matmul(x, a), b)

    inputs = [x] if fixed else [x, y, z]
    found = run(optimized(built(chain, *inputs, dialect="tosa")), *inputs)
    assert_close(found, x.astype("d") @ y @ z, 5e-3)


@pytest.mark.parametrize("form", ["winograd-f2x3", "conv-to-matmul"])
def test_the_forms_of_an_f16_convolution_overflow_only_where_it_does(form):
    x, w = np.full((1, 6, 6, 2), 4e4, "e"), np.full((2, 3, 3, 2), 0.125, "e")

    def layer(x):
        bias = constant(np.full((1, 1, 1, 2), -6e4), x)
        return ops.conv(x, constant(w, x), bias, ops.Window())

    text = optimized(built(layer, x), apply=form, tolerance=0.02)
    assert "linalg.conv" not in text
    assert_close(run(text, x), convolved(x, w) - 6e4, 5e-3)


@pytest.mark.needs("tosa")
@pytest.mark.parametrize(
    ("start", "steps"),
    [
        (30_000, [("sub", 30_000), ("mul", 70_000), ("add", 5)]),
        (-2_000_000_000, [("add", 2_000_000_000), ("add", 2_000_000_000)]),
        (0, [("mul", 70_000), ("mul", 70_000)]),
        (-5, [("sub", -(2**31)), ("add", 1)]),
    ],
)
def test_merged_integers_do_not_overflow_in_tosa(start, steps):
    def chain(x):
        for name, number in steps:
            x = getattr(ops, name)(x, number)
        return x

    x, expected = np.full(4, start, np.int32), start
    for name, number in steps:
        expected = getattr(expected, f"__{name}__")(number)
    text = optimized(built(chain, x, dialect="tosa"))
    assert oracle.run_reference(text, "main", [x])[0].tolist() == [expected] * 4


@pytest.mark.parametrize("target", ["portable", "linalg", "iree", "numpy"])
def test_a_convolution_with_a_local_bound_stays_a_direct_sum(target):
    x, w = random((1, 16, 16, 48)), random((48, 3, 3, 48))
    x[0, 0, 0] = 1e6  # Winograd would spread its error over the tile

    def layer(x):
        bias = constant(np.zeros((1,) * 4), x)
        return ops.conv(x, constant(w, x), bias, ops.Window())

    plain = str(built(layer, x, dialect="tosa"))
    text = optimized(
        plain.replace("acc_type", "local_bound = true, acc_type"), target=target
    )
    assert ("local_bound = true" in text) == (target == "portable")
    assert sum(n for name, n in op_counts(text).items() if "conv" in name) == 1
    assert_close(run(text, x)[:, 1:], convolved(x, w)[:, 1:], 1e-5)
