"""The lowering's fast paths give what plain NumPy does, special values included."""

import numpy as np
import pytest
from helpers import assert_close, convolved, random

import eqsat
from eqsat import ops

SPECIAL = np.float32([0.0, -0.0, np.inf, -np.inf, np.nan, -1e-45, 6, 7])


def lowered(build, x, tmp_path, **options):
    builder = eqsat.Builder()
    module = builder.build(build(builder, builder.input(x.shape)), dialect="linalg")
    module = eqsat.optimize(module, **options).module if options else module
    module.lower(tmp_path / "model.py")
    given = x.copy()
    [y] = module.run(given)
    assert given.tobytes() == x.tobytes()
    return y, (tmp_path / "model.py").read_text().partition("def main")[2]


def at_least_zero(x):
    return np.where(x <= 0, np.float32(0), x)


@pytest.mark.parametrize(
    ("build", "reference", "call"),
    [
        (
            lambda _, x: ops.clamp(x, 0, 6),
            lambda x: np.minimum(at_least_zero(x), 6),
            "np.maximum",
        ),
        (
            lambda _, x: ops.clamp(ops.add(x, 1), 0, 6),
            lambda x: np.minimum(at_least_zero(x + 1), 6),
            ".clip(",
        ),
        (
            lambda _, x: ops.add(ops.maximum(x, 0), ops.mul(ops.minimum(x, 0), 0.25)),
            lambda x: at_least_zero(x) + np.minimum(x, 0) * np.float32(0.25),
            "leaky(",
        ),
        (
            lambda _, x: ops.select(ops.greater(y := ops.add(x, 1), 0), y, 0),
            lambda x: np.where(x + 1 > 0, x + 1, np.float32(0)),
            "np.fmax",
        ),
        (
            lambda _, x: ops.select(ops.greater(x, 0), x, ops.mul(x, 0.25)),
            lambda x: np.where(x > 0, x, x * np.float32(0.25)),
            "leaky(",
        ),
    ],
)
def test_activations_keep_every_bit(build, reference, call, tmp_path):
    x = random([40, 1000])
    x[:, :8] = x[:, -8:] = SPECIAL
    actual, source = lowered(build, x, tmp_path)
    expected = reference(x)
    np.testing.assert_array_equal(actual, expected)
    assert (np.signbit(actual) == np.signbit(expected))[~np.isnan(x)].all()
    assert call in source


@pytest.mark.parametrize(("batch", "m", "k"), [(1, 2, 7), (3, 49, 30), (1, 191, 300)])
def test_weights_in_panels(batch, m, k, tmp_path):
    x, w = random([batch, m, k]), random([batch, k, 192])
    actual, source = lowered(lambda b, x: ops.matmul(x, b.constant(w)), x, tmp_path)
    assert_close(actual, x.astype(np.float64) @ w)
    assert "matmul_panels" in source


@pytest.mark.parametrize("filters", [5, 128])
def test_winograd(filters, tmp_path):
    x, w = random([2, 13, 10, 6]), random([filters, 3, 3, 6])

    def build(b, x):
        zero = b.constant(np.zeros([1, 1, 1, filters]))
        return ops.conv(x, b.constant(w), zero, ops.Window(padding=((1, 1), (1, 1))))

    actual, source = lowered(build, x, tmp_path, apply="winograd-f4x3")
    assert_close(actual, convolved(x, w, padding=((1, 1), (1, 1))))
    assert "winograd_conv(" in source
