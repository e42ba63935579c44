"""Long chains of one kind of op make e-graphs that grow gently."""

import functools
import itertools
import math
import re

import numpy as np
import pytest
from helpers import assert_close, op_counts, random

import eqsat
from eqsat import ops


def searched(module, **options):
    result = eqsat.optimize(module, validate=False, **options)
    [block] = result._blocks
    assert block.statistics.stop == "saturated"
    return result.module, sum(block.statistics.matches.values())


def scales_and_shifts(count):
    b, x = eqsat.Builder(), random((8, 16))
    y, expected = b.input(x.shape), x.astype(np.float64)
    for i in range(count):
        scale, shift = (
            1 + random((1, 16), seed=i) / 50,
            random((1, 16), seed=99 + i) / 9,
        )
        y = ops.add(ops.mul(y, b.constant(scale)), b.constant(shift))
        expected = expected * scale + shift
    module, matches = searched(b.build(y, dialect="tosa"))
    assert [op_counts(module)[name] for name in ("tosa.mul", "tosa.add")] == [1, 1]
    assert_close(module.run(x)[0], expected)
    return matches


def test_scales_and_shifts_become_one_of_each_in_linear_work():
    assert scales_and_shifts(20) < 3 * scales_and_shifts(10)


def fewest_multiplications(sizes, constant):
    """By dynamic programming. With `constant`, only the first matrix is an input."""

    @functools.cache
    def fewest(i, j):
        splits = range(i + 1, j) if not (constant and i) else ()
        costs = (
            fewest(i, k) + fewest(k, j) + sizes[i] * sizes[k] * sizes[j] for k in splits
        )
        return min(costs, default=0)

    return fewest(0, len(sizes) - 1)


@pytest.mark.parametrize("constant", [False, True])
def test_the_best_grouping_of_a_long_chain_is_found(constant):
    sizes, b = np.random.default_rng(1).integers(2, 60, 19).tolist(), eqsat.Builder()
    arrays = [random(s) / math.sqrt(s[0]) for s in itertools.pairwise(sizes)]
    inputs = arrays[:1] if constant else arrays
    terms = [
        *(b.input(a.shape) for a in inputs),
        *map(b.constant, arrays[len(inputs) :]),
    ]
    module, matches = searched(b.build(functools.reduce(ops.matmul, terms)))
    found = re.findall(r"ins\(.*<(\d+)x(\d+)xf32>, tensor<\d+x(\d+)x", str(module))
    assert np.array(found, int).prod(1).sum() == fewest_multiplications(sizes, constant)
    assert matches < 8_000
    assert_close(module.run(*inputs)[0], functools.reduce(np.matmul, arrays))


def test_the_target_decides_which_regroupings_are_near():
    def by_rows(v):
        return 1.0 if v.shape[0] == 2 else 1e-3

    b = eqsat.Builder()
    x, y, z = (b.input(shape) for shape in ([2, 64], [64, 64], [64, 64]))
    target = eqsat.custom_target("wide", costs={ops.matmul: by_rows})
    module, _ = searched(b.build(ops.matmul(ops.matmul(x, y), z)), target=target)
    assert "-> tensor<64x64xf32>" in str(module)


def test_a_chain_of_square_matrices_is_not_tried_in_every_grouping():
    b = eqsat.Builder()
    xs = [b.input([8, 8]) for _ in range(30)]
    module, matches = searched(b.build(functools.reduce(ops.matmul, xs + xs[-2:])))
    assert matches < 2_000
    assert op_counts(module)["linalg.matmul"] == 30  # the last pair is shared
