"""`tensor.gather` and `tensor.scatter`, against NumPy's own indexing."""

import numpy as np
import pytest
from helpers import optimized, random, run, tensor

X = random((4, 3, 5))
PAIRS = np.int32([[[3, 4], [0, 1], [2, 2]], [[1, 0], [3, 3], [0, 4]]])
#: The indexed axes, their coordinates, what they select in X, and the shape of that.
CASES = [
    ([0, 2], PAIRS, np.s_[PAIRS[..., 0], :, PAIRS[..., 1]], (2, 3, 3)),
    ([0, 2], PAIRS, np.s_[PAIRS[..., 0], :, PAIRS[..., 1]], (2, 3, 1, 3, 1)),
    ([0], np.int64([[2], [0]]), np.s_[[2, 0]], (2, 3, 5)),
    ([0, 1], np.int32([3, 1]), np.s_[3, 1], (5,)),
    ([0, 1, 2], np.int64([[3, 1, 4], [0, 2, 0]]), np.s_[[3, 0], [1, 2], [4, 0]], (2,)),
]


def function(op, arrays, result):
    types = [tensor(x.shape, f"{x.dtype.kind}{8 * x.itemsize}") for x in arrays]
    arguments = ", ".join(f"%{n}: {t}" for n, t in zip("abc", types, strict=False))
    return f"""func.func @main({arguments}) -> {tensor(result)} {{
      %r = {op} : ({", ".join(types)}) -> {tensor(result)}
      return %r : {tensor(result)}
    }}"""


def check(text, inputs, expected):
    np.testing.assert_array_equal(run(text, *inputs), expected)
    for target in ("portable", "linalg", "numpy", "iree"):
        after = optimized(text, target=target)
        np.testing.assert_array_equal(run(after, *inputs), expected)


@pytest.mark.parametrize(("axes", "indices", "selection", "shape"), CASES)
def test_gather(axes, indices, selection, shape):
    text = function(f"tensor.gather %a[%b] gather_dims({axes})", [X, indices], shape)
    check(text, [X, indices], X[selection].reshape(shape))


@pytest.mark.parametrize(("axes", "indices", "selection", "shape"), CASES)
def test_scatter(axes, indices, selection, shape):
    part, expected = random(shape, seed=1), X.copy()
    expected[selection] = part.reshape(X[selection].shape)
    op = f"tensor.scatter %a into %b[%c] scatter_dims({axes}) unique"
    check(function(op, [part, X, indices], X.shape), [part, X, indices], expected)
