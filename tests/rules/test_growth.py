"""Long chains and wide ops make e-graphs that grow with the program, and keep their gain."""

import random

import numpy as np
import pytest
from helpers import assert_close, op_counts

import eqsat
from eqsat import ops


def chain(length, rank, kind):
    """A module, its inputs and NumPy's result: random transposes between other ops."""
    rng, values, b = random.Random(0), np.random.default_rng(0), eqsat.Builder()
    arrays = [values.standard_normal(range(2, 2 + rank), np.float32)]
    x, expected = b.input(arrays[0].shape), arrays[0]
    for _ in range(length):
        perm = rng.sample(range(rank), rank)
        x, expected = ops.transpose(x, perm), expected.transpose(perm)
        if kind == "tanh":
            x, expected = ops.tanh(x), np.tanh(expected)
        else:
            shape = [x.shape[perm.index(i)] for i in range(rank)]
            arrays.append(values.standard_normal(shape, np.float32))
            x = ops.add(x, ops.transpose(b.input(shape), perm))
            expected = expected + arrays[-1].transpose(perm)
    return b.build(x), arrays, expected


def saturated(module):
    result = eqsat.optimize(module, validate=False)
    assert result.stop_reason == "saturated"
    return result, result.report()["functions"][0]["saturation"][0]["nodes"][-1]


@pytest.mark.parametrize(
    ("length", "rank", "kind"),
    [(30, 4, "tanh"), (150, 4, "tanh"), (70, 6, "tanh"), (25, 5, "add")],
)
def test_a_chain_of_transposes_makes_few_nodes_for_each(length, rank, kind):
    module, arrays, expected = chain(length, rank, kind)
    result, nodes = saturated(module)
    assert nodes < length * {"tanh": 35, "add": 70}[kind]
    assert_close(result.module.run(*arrays)[0], expected)
    if kind == "tanh":
        assert op_counts(result.module)["linalg.transpose"] <= 1


@pytest.mark.parametrize("count", [65, 160])
def test_transposes_cancel_across_a_wide_concat(count):
    b = eqsat.Builder()
    arrays = list(np.random.default_rng(0).standard_normal((count, 2, 3), np.float32))
    parts = [ops.tanh(ops.transpose(b.input([2, 3]), (1, 0))) for _ in arrays]
    result, nodes = saturated(b.build(ops.transpose(ops.concat(parts, 1), (1, 0))))
    counts = op_counts(result.module)
    assert (counts["linalg.transpose"], counts["tensor.concat"]) == (0, 1)
    assert nodes < 15 * count
    assert_close(result.module.run(*arrays)[0], np.tanh(np.concatenate(arrays)))


def test_forms_of_a_value_share_an_e_class_in_every_shape():
    """Else a gate has one for each combination of its operands' forms, and 4,000 e-nodes."""
    b, rng = eqsat.Builder(), np.random.default_rng(0)
    scale, shift, bias = (b.constant(rng.standard_normal((1, 1, 12))) for _ in range(3))
    gate, up, down = (b.constant(rng.standard_normal((1, 12, 12))) for _ in range(3))
    x = b.input([1, 8, 12])
    y = x * scale + shift
    g = y @ gate + bias
    z = x + (g * (1 / (1 + ops.exp(-g))) * (y @ up)) @ down
    module = b.build(ops.slice_(z, (0, 0, 0), (1, 1, 12)))
    result = eqsat.optimize(module, target="iree", node_limit=1000)
    assert (result.stop_reason, result.notes) == ("saturated", [])
