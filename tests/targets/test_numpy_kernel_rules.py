"""The NumPy kernels are chosen by rules: in the e-graph, and again by the lowering."""

import numpy as np
import pytest
from helpers import assert_close, convolved, random

import eqsat
from eqsat import ops

W, FILTERS = random([32, 128]), random([64, 3, 3, 64])
PADDING = ((1, 1), (1, 1))


def constant(values):
    return ops.constant(values, ops.element("f32"))


def convolution(x):
    zero = constant(np.zeros([1, 1, 1, 64]))
    return ops.conv(x, constant(FILTERS), zero, ops.Window(padding=PADDING))


CASES = {
    "numpy-panels": (
        [8, 32],
        lambda x: ops.matmul(x, constant(W)),
        lambda x: x @ W,
        "matmul_panels(",
    ),
    "numpy-leaky": (
        [64, 64],
        lambda x: ops.select(ops.greater(x, 0), x, ops.mul(x, 0.25)),
        lambda x: np.where(x > 0, x, x / 4),
        "leaky(",
    ),
    "numpy-clip": (
        [64, 64],
        lambda x: ops.clamp(x, -1, 1),
        lambda x: x.clip(-1, 1),
        ".clip(",
    ),
    "numpy-by-rows": (
        [64, 128],
        lambda x: ops.add(x, constant(W[:1])),
        lambda x: x + W[:1],
        "by_rows(np.add",
    ),
    "numpy-winograd": (
        [1, 54, 54, 64],
        convolution,
        lambda x: convolved(x, FILTERS, padding=PADDING),
        "winograd_conv(arg0",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_kernel_is_reported_and_then_lowered(name):
    shape, body, reference, call = CASES[name]
    b = eqsat.Builder()
    module = b.build(body(b.input(shape)))
    result = eqsat.optimize(module, target="numpy", profile="cautious")
    assert any(name in rewrite.rules for rewrite in result.rewrites)
    source = eqsat.parse(str(result.module))._program.source()
    assert call in source.partition("def main")[2]
    exec(source, saved := {})
    assert_close(saved["main"](random(shape)), reference(random(shape)))


def test_a_small_tensor_gets_the_plain_call():
    b = eqsat.Builder()
    module = b.build(ops.add(b.input([2, 128]), constant(W[:1])))
    assert not eqsat.optimize(module, target="numpy", profile="cautious").rewrites
    assert "by_rows" not in module._program.source()
