"""Textbook identities: the search must bring a costly form down to the cheap one's cost.

Each form is written once, for a module `m` of functions: NumPy's give the expected
values, and eqsat's the terms. A capital names a constant, and any other letter an input.
"""

# ruff: noqa: C408

from types import SimpleNamespace

import numpy as np
import pytest
from helpers import assert_close, convolved, op_counts, random

import eqsat
from eqsat import ops

WINDOW = (1, 2, 2, 1)


def _tiles(x):
    n, h, w, c = x.shape
    return x.reshape(n, h // 2, 2, w // 2, 2, c)


NUMPY = SimpleNamespace(
    sum=lambda x, *axes: x.sum(axes, keepdims=True),
    max=lambda x, *axes: x.max(axes, keepdims=True),
    pool=lambda x: _tiles(x).sum((2, 4)),
    max_pool=lambda x: _tiles(x).max((2, 4)),
    conv=lambda x, w, b=0: convolved(x, w) + b,
    pad=lambda x, n: np.pad(x, [(0, 0), (n, n)]),
    cat=np.concatenate,
    reshape=np.reshape,
    broadcast=np.broadcast_to,
    reverse=np.flip,
    take=lambda x, axis, at: np.take(x, at, axis),
    tanh=np.tanh,
)
TERMS = SimpleNamespace(
    sum=lambda x, *axes: ops.reduce(x, ops.add, axes),
    max=lambda x, *axes: ops.reduce(x, ops.maximum, axes),
    pool=lambda x: ops.pool(x, ops.add, WINDOW, WINDOW, [1] * 4),
    max_pool=lambda x: ops.pool(x, ops.maximum, WINDOW, WINDOW, [1] * 4),
    conv=lambda x, w, b=None: ops.conv(x, w, b or ops.scalar(0, x), ops.Window()),
    pad=lambda x, n: ops.pad(x, ops.constant(0, x.element), (0, n), (0, n)),
    cat=ops.concat,
    **{n: getattr(ops, n) for n in ("reshape", "broadcast", "reverse", "take", "tanh")},
)
M, ROW, IMAGE, POINTS = (128, 128), (1, 128), (1, 16, 16, 32), (32, 1, 1, 32)
THIN, FLAT, TWICE = (128, 16), (16, 128), [i // 2 for i in range(256)]
# fmt: off
CASES = {
    "left factor": (dict(x=M, a=M, b=M), "x @ a + x @ b", "x @ (a + b)"),
    "right factor": (dict(x=M, a=M, b=M), "a @ x - b @ x", "(a - b) @ x"),
    "biases": (dict(x=M, A=M, B=M, C=ROW, D=ROW), "(x @ A + C) + (x @ B + D)", "x @ (A + B) + (C + D)"),
    "scales": (dict(x=M, a=M, b=M), "x @ a * 3 + x @ b", "x @ (a * 3 + b)"),
    "adapter": (
        dict(x=M, W=M, C=ROW, A=THIN, B=FLAT),
        "m.reshape(x @ W + C, (2, 64, 128)) + m.reshape(x @ A @ B, (2, 64, 128)) * 2",
        "m.reshape(x @ (W + A @ B * 2) + C, (2, 64, 128))",
    ),
    "update": (dict(x=ROW, w=M, a=THIN, b=FLAT), "x @ (w + a @ b)", "x @ w + x @ a @ b"),
    "product": (dict(x=M, a=ROW, b=ROW), "x * a + x * b", "x * (a + b)"),
    "quotient": (dict(x=M, a=M, b=M), "a / x + b / x", "(a + b) / x"),
    "upsampling": (dict(a=M, b=M), "m.take(a, 0, TWICE) + m.take(b, 0, TWICE)", "m.take(a + b, 0, TWICE)"),
    "one filter": (dict(x=IMAGE, y=IMAGE, W=POINTS), "m.conv(x, W) + m.conv(y, W)", "m.conv(x + y, W)"),
    "one image": (dict(x=IMAGE, a=POINTS, b=POINTS), "m.conv(x, a) - m.conv(x, b)", "m.conv(x, a - b)"),
    "columns": (dict(x=THIN, A=FLAT, B=FLAT), "m.cat([x @ A, x @ B], 1)", "x @ m.cat([A, B], 1)"),
    "rows": (dict(x=FLAT, a=THIN, b=THIN), "m.cat([a @ x, b @ x], 0)", "m.cat([a, b], 0) @ x"),
    "two convs": (
        dict(x=IMAGE, W=POINTS, V=POINTS), "m.conv(m.conv(x, W), V)",
        "m.conv(x, m.reshape(m.reshape(V, (32, 32)) @ m.reshape(W, (32, 32)), POINTS))",
    ),
    "sum of rows": (dict(a=M, b=M), "m.sum(a @ b, 0)", "m.sum(a, 0) @ b"),
    "sum of all": (dict(a=M, b=M), "m.sum(a @ b, 0, 1)", "m.sum(a, 0) @ m.sum(b, 1)"),
    "sum of tokens": (
        dict(x=M, W=M, C=ROW), "m.sum(m.reshape(x @ W + C, (2, 64, 128)), 1)",
        "m.reshape(m.reshape(m.sum(m.reshape(x, (2, 64, 128)), 1), (2, 128)) @ W + C * 64, (2, 1, 128))",
    ),
    "contraction": (
        dict(a=M, b=M), "m.sum(m.reshape(a, (128, 128, 1)) * m.reshape(b, (1, 128, 128)), 1)",
        "m.reshape(a @ b, (128, 1, 128))",
    ),
    "sum of copies": (dict(v=ROW), "m.sum(m.broadcast(v, M), 0)", "v * 128"),
    "most of copies": (dict(v=ROW), "m.max(m.broadcast(v, M), 0)", "v"),
    "sum of scaled": (dict(x=M, s=ROW), "m.sum(x * s, 0)", "m.sum(x, 0) * s"),
    "outer sum": (dict(a=(128, 1), b=ROW), "m.sum(a + b, 0, 1)", "m.sum(a, 0) * 128 + m.sum(b, 1) * 128"),
    "sum of padded": (dict(x=M), "m.sum(m.pad(x, 64), 1)", "m.sum(x, 1)"),
    "sum of reversed": (dict(x=M), "m.sum(m.reverse(x, 1), 1)", "m.sum(x, 1)"),
    "pooled conv": (dict(x=IMAGE, W=POINTS, C=(1, 1, 1, 32)), "m.pool(m.conv(x, W, C)) / 4", "m.conv(m.pool(x), W / 4, C)"),
    "mean of conv": (dict(x=IMAGE, W=POINTS), "m.sum(m.conv(x, W), 1, 2)", "m.conv(m.sum(x, 1, 2), W)"),
    "mean of means": (dict(x=IMAGE), "m.sum(m.pool(x) / 4, 1, 2)", "m.sum(x, 1, 2) / 4"),
    "most of pools": (dict(x=IMAGE), "m.max(m.max_pool(m.max_pool(x)), 1, 2)", "m.max(x, 1, 2)"),
    "most of tanh": (dict(x=M), "m.max(m.tanh(x), 1)", "m.tanh(m.max(x, 1))"),
}
# fmt: on


def searched(shapes, form, element="f32", **options):
    """The result, and the values that it and NumPy give."""
    arrays = {n: random(shape, element, ord(n)) for n, shape in shapes.items()}
    b = eqsat.Builder()
    terms = {
        n: b.constant(x) if n.isupper() else b.input(x.shape, element)
        for n, x in arrays.items()
    }
    module = b.build(eval(form, {**globals(), "m": TERMS, **terms}), dialect="linalg")
    result = eqsat.optimize(module, target="iree", validate=False, **options)
    [got] = result.module.run(*(x for n, x in arrays.items() if n.islower()))
    return result, got, eval(form, {**globals(), "m": NUMPY, **arrays})


@pytest.mark.parametrize("name", CASES)
def test_the_costly_form_becomes_the_cheap_one(name):
    shapes, costly, cheap = CASES[name]
    result, got, expected = searched(shapes, costly)
    assert_close(got, expected)
    goal, _, same = searched(shapes, cheap)
    assert_close(same, expected)
    assert result.cost_after <= 1.05 * goal.cost_after


@pytest.mark.parametrize("element", ["f16", "i32"])
def test_no_new_sum_where_it_could_overflow(element):
    result, *_ = searched(dict(x=(8, 8), a=(8, 8), b=(8, 8)), "x @ a + x @ b", element)
    assert op_counts(result.module)["linalg.matmul"] == 2


def test_a_mean_is_not_taken_out_of_the_sum_that_it_would_cancel():
    result, *_ = searched(dict(x=M, y=ROW), "m.sum(x - y, 0)")
    assert not result.rewrites


def test_a_long_sum_of_products_does_not_explode():
    shapes = {"x": (16, 16), **dict.fromkeys("abcdefghijkl", (16, 16))}
    result, got, expected = searched(
        shapes, " + ".join(f"x @ {n}" for n in "abcdefghijkl")
    )
    assert_close(got, expected)
    assert op_counts(result.module)["linalg.matmul"] == 1
    assert result._blocks[0].extraction.snapshot.statistics.nodes[-1] < 200
