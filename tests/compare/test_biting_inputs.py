"""Differences that normal inputs hide are found, and sound rounding raises no alarm."""

from unittest import mock

import numpy as np
import pytest
from helpers import random

import eqsat
from eqsat import ops
from eqsat.compare import Validator
from eqsat.compare.inputs import Inputs
from eqsat.compare.probe import Probe
from eqsat.egraph.numerics import Numerics

I8, I16, I32, I64 = map(ops.element, ("i8", "i16", "i32", "i64"))
F32, INDEX = ops.element("f32"), ops.element("index")


def program(body, shape=(4, 16), dtype="f32"):
    b = eqsat.Builder()
    return b.build(body(b.input(shape, dtype)))


def total(x):
    return ops.reduce(x, ops.add, [1])


def normalized(x):
    return ops.div(x, total(x))


def softmax(x):
    return normalized(ops.exp(ops.sub(x, ops.reduce(x, ops.maximum, [1]))))


def rms_norm(epsilon):
    return lambda x: ops.mul(x, ops.rsqrt(ops.add(total(ops.mul(x, x)), epsilon)))


def centred(x):
    return ops.sub(x, ops.div(total(x), 16))


def variance_by_squares(x):
    mean = ops.div(total(x), 16)
    return ops.sub(ops.div(total(ops.mul(x, x)), 16), ops.mul(mean, mean))


def lookup(rows, changed=None):
    table = random([rows])
    table[changed or 0] += changed is not None
    return lambda i: ops.gather([ops.constant(table, F32), ops.cast(i, INDEX)])


def summed_in(element):
    return lambda x: ops.cast(total(ops.cast(x, element)), I64)


PAIRS = {
    "tie": (lambda x: ops.greater(x, 0.5), lambda x: ops.greater_equal(x, 0.5)),
    "odd tie": (lambda x: ops.greater(x, 0.37), lambda x: ops.greater_equal(x, 0.37)),
    "tie of a scalar": (
        lambda x: ops.greater(x, 123.4),
        lambda x: ops.greater_equal(x, 123.4),
        (1,),
    ),
    "tie behind a sigmoid": (
        lambda x: ops.greater(ops.sigmoid(x), 0.5),
        lambda x: ops.greater_equal(ops.sigmoid(x), 0.5),
    ),
    "tie of integers": (
        lambda x: ops.greater(x, 70_000),
        lambda x: ops.greater_equal(x, 70_000),
        (4,),
        "i32",
    ),
    "no maximum": (softmax, lambda x: normalized(ops.exp(x))),
    "no maximum in f16": (softmax, lambda x: normalized(ops.exp(x)), (4, 16), "f16"),
    "narrow sum": (summed_in(I32), summed_in(I64), (4, 16), "i32"),
    "narrow sum of bytes": (summed_in(I16), summed_in(I32), (2, 512), "i8"),
    "epsilon": (rms_norm(1e-5), rms_norm(1e-12)),
    "tiny epsilon": (rms_norm(1e-10), rms_norm(1e-12)),
    "ceiling": (lambda x: ops.clamp(x, 0, 6), lambda x: ops.maximum(x, 0)),
    "high ceiling": (lambda x: ops.clamp(x, 0, 1e7), lambda x: ops.maximum(x, 0)),
    "all NaN": (
        lambda x: ops.sin(total(ops.log(x))),
        lambda x: ops.exp(total(ops.log(x))),
    ),
    "one row": (lookup(1000), lookup(1000, 617), (16,), "i32"),
    "reciprocal under a floor": (
        lambda x: ops.floor(ops.div(x, 41)),
        lambda x: ops.floor(ops.mul(x, 1 / 41)),
        (64, 64),
    ),
    "lost shift": (
        lambda x: ops.add(ops.sub(x, 1e7), 0.4),
        lambda x: ops.add(x, 0.4 - 1e7),
    ),
    "cancelling variance": (
        lambda x: ops.div(total(ops.mul(centred(x), centred(x))), 16),
        variance_by_squares,
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_a_difference_is_found(name):
    first, second = (program(body, *PAIRS[name][2:]) for body in PAIRS[name][:2])
    verdict = eqsat.equivalent(first, second)
    assert not verdict and "they differ" in str(verdict)
    [ours], [theirs] = (module.run(*verdict.inputs) for module in (first, second))
    assert not np.array_equal(ours, theirs, equal_nan=ours.dtype.kind == "f")
    # The harness and the pytest plugin compare as validation does.
    assert Validator(first, Numerics()).compare("main", second).fault


@pytest.mark.parametrize("name", ["no maximum", "ceiling", "high ceiling", "epsilon"])
def test_equivalence_goes_both_ways(name):
    first, second = map(program, PAIRS[name])
    assert "they differ" in str(eqsat.equivalent(second, first))


def test_an_erased_nan_is_a_fault():
    first = program(lambda x: ops.add(ops.mul(x, 0), ops.tanh(x)))
    validator = Validator(first, Numerics())
    assert validator.compare("main", program(ops.tanh)).fault


def scaled_twice(x):
    return ops.mul(ops.mul(x, 0.3), 7.1)


def edges(x):
    """Each filter sums to 0, so that data far from zero cancels."""
    w = random([16, 3, 3, 16])
    w -= w.mean((1, 2, 3), keepdims=True)
    bias = ops.constant(np.zeros([1, 1, 1, 16]), F32)
    return ops.conv(x, ops.constant(w, F32), bias, ops.Window())


def quantized(x):
    first, second = (ops.constant(random([64, 64], seed=n), F32) for n in (1, 2))
    return ops.floor(ops.matmul(ops.matmul(x, first), second))


SOUND = {
    "sine": (lambda x: ops.sin(scaled_twice(x)), (64, 64)),
    "norm": (lambda x: rms_norm(1e-5)(centred(scaled_twice(x))),),
    "softmax": (lambda x: softmax(scaled_twice(x)),),
    "threshold": (lambda x: ops.greater(ops.mul(ops.mul(x, 0.1), 30), 3),),
    "overflow": (lambda x: ops.exp(ops.mul(ops.mul(x, 3), 0.7)), (64, 64), "f16"),
    "step": (quantized, (2048, 64)),
}


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_rule_is_kept_where_rounding_is_magnified(name):
    result = eqsat.optimize(program(*SOUND[name]))
    assert result.rewrites and result.validated and "dropped" not in str(result)


def test_winograd_is_kept_where_data_cancels():
    module = program(edges, (1, 14, 14, 16))
    result = eqsat.optimize(module, apply="winograd-f4x3")
    assert result.validated and result.error < 1e-4
    assert eqsat.equivalent(module, result.module)


def test_dynamic_sizes_that_depend_on_each_other():
    t = "tensor<?xf32>"
    text = f"""func.func @main(%cache: {t}, %new: tensor<5xf32>, %mask: {t}) -> {t} {{
      %all = tensor.concat dim(0) %cache, %new : ({t}, tensor<5xf32>) -> {t}
      %sum = linalg.add ins(%all, %mask : {t}, {t}) outs(%mask : {t}) -> {t}
      %b = arith.negf %sum : {t}
      %c = arith.negf %b : {t}
      return %c : {t}
    }}"""
    result = eqsat.optimize(eqsat.parse(text))
    assert result.validated and "negf" not in str(result.module)


def test_indices_and_divisors_stay_where_their_ops_are_defined():
    b = eqsat.Builder()
    index, divisor = b.input([64], "i32"), b.input([64], "i32")
    module = b.build(lookup(100)(index), ops.div(index, divisor))
    [((rows, divisors), _)] = module._runnable("main").samples()
    assert rows.min() >= 0 and rows.max() == 99 and len(set(rows)) == 64
    assert divisors.all()


def test_the_search_for_a_size_that_suits_spares_the_memory():
    """One of these inputs would be within the limit at size 8, but not all of them."""
    b, tried = eqsat.Builder(), []
    leaves = [b.input([None, None, None]) for _ in range(20)]

    def refuse(trial):
        tried.append(trial.size)
        raise eqsat.Error("it does not suit")

    limit = mock.patch("eqsat.compare.inputs.MAX_ELEMENTS", 20 * 7**3)
    with limit, pytest.raises(eqsat.Error, match="no generated input suits"):
        list(Inputs(leaves, leaves).ordinary(refuse, Probe(1)))
    assert max(tried) == 6
