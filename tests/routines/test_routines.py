"""The NumPy kernels against loops that state their definitions."""

import math

import ml_dtypes
import numpy as np
import pytest

from eqsat import routines

BF16 = ml_dtypes.bfloat16
TOLERANCES = {
    np.float16: 2e-3,
    BF16: 1e-2,
    np.float32: 1e-5,
    np.float64: 1e-13,
    np.complex64: 1e-5,
}
FLOATS = [np.float16, BF16, np.float32, np.float64]
NUMBERS = [*TOLERANCES, np.int8, np.int16, np.int32, np.int64]
# F(2, 3), from Lavin and Gray's "Fast Algorithms for Convolutional Neural Networks".
BT = np.array([[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]], float)
G = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]])
AT = np.array([[1, 1, 1, 0], [0, 1, -1, -1]], float)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def draw(rng, shape, dtype):
    """Return a read-only array that is, at random, in C order, reversed or repeated."""
    if np.dtype(dtype).kind == "i":
        info = np.iinfo(dtype)
        x = rng.integers(info.min, info.max, shape, dtype, endpoint=True)
    elif np.dtype(dtype).kind == "c":
        x = (rng.normal(size=shape) + 1j * rng.normal(size=shape)).astype(dtype)
    else:
        x = rng.normal(size=shape).astype(dtype)
    views = [x, x, np.asfortranarray(x), np.flip(x), x[..., :1]]
    return np.broadcast_to(views[rng.integers(len(views))], shape)


def wide(x):
    return x.astype({"i": np.int64, "c": complex}.get(x.dtype.kind, float))


def check(actual, expected, dtype):
    assert (actual.dtype, actual.shape) == (dtype, expected.shape)
    assert actual.flags.writeable
    if dtype in TOLERANCES:
        limit = TOLERANCES[dtype] * np.abs(expected).max(initial=0)
        np.testing.assert_allclose(wide(actual), expected, rtol=0, atol=limit)
    else:
        np.testing.assert_array_equal(actual, expected.astype(dtype))


def convolve(spec, x, w, strides=(1, 1), dilations=(1, 1), padding=((0, 0), (0, 0))):
    """Sum an einsum over the taps of `w`, whose first two axes they are."""
    x = np.pad(x, [(0, 0), *padding, (0, 0)])
    rows, columns = (
        np.arange(0, n - (k - 1) * d, s)
        for n, k, s, d in zip(x.shape[1:3], w.shape, strides, dilations, strict=False)
    )
    dh, dw = dilations
    return sum(
        np.einsum(spec, x[:, rows + i * dh][:, :, columns + j * dw], w[i, j])
        for i, j in np.ndindex(w.shape[:2])
    )


def geometry(rng):
    """Return strides, dilations and padding."""
    steps = rng.choice([1, 1, 1, 2, 3], (2, 2)).tolist()
    return *steps, (rng.integers(0, 4, (2, 2)) * rng.integers(2)).tolist()


@pytest.mark.parametrize("dtype", NUMBERS)
@pytest.mark.parametrize("batch", [(), (3,)])
@pytest.mark.parametrize("m, k, n", [(5, 300, 7), (1, 1, 1), (2, 0, 3), (0, 2, 3)])
def test_matmul(rng, dtype, batch, m, k, n):
    a, b = draw(rng, (*batch, m, k), dtype), draw(rng, (*batch, k, n), dtype)
    check(routines.matmul(a, b, dtype), wide(a) @ wide(b), dtype)


def test_matmul_is_exact_where_f32_is_not():
    a = np.full((1, 2001), 127, np.int8)
    assert routines.matmul(a, a.T, np.int32).item() == 2001 * 127 * 127


def test_matmul_of_bits(rng):
    a, b = rng.random((2, 6, 6)) < 0.4
    check(routines.matmul(a, b, bool), (a[:, :, None] & b).any(1), bool)
    ones = np.ones((6, 1), np.int8)
    check(routines.matmul(a, ones, np.int32), -a.sum(1, keepdims=True), np.int32)


@pytest.mark.parametrize("dtype", NUMBERS)
def test_conv(rng, dtype):
    for _ in range(40):
        n, h, w, c, f = rng.integers(0, [3, 12, 12, 20, 20])
        x = draw(rng, (n, h, w, c), dtype)
        filters = draw(rng, (f, *rng.integers(1, 4, 2), c), dtype)
        where = geometry(rng)
        taps = wide(filters).transpose(1, 2, 3, 0)
        total = convolve("nhwc,cf->nhwf", wide(x), taps, *where)
        bias = draw(rng, np.where(rng.random(4) < 0.5, total.shape, 1), dtype)
        check(routines.conv(x, filters, bias, *where), total + wide(bias), dtype)


@pytest.mark.parametrize("dtype", NUMBERS)
def test_depthwise_conv(rng, dtype):
    for _ in range(40):
        n, h, w, c = rng.integers(0, [3, 12, 12, 20])
        x = draw(rng, (n, h, w, c), dtype)
        filters = draw(rng, (*rng.integers(1, 4, 2), c), dtype)
        where = geometry(rng)
        total = convolve("nhwc,c->nhwc", wide(x), wide(filters), *where)
        bias = draw(rng, np.where(rng.random(4) < 0.5, total.shape, 1), dtype)
        actual = routines.depthwise_conv(x, filters, bias, *where)
        check(actual, total + wide(bias), dtype)


def test_zero_points_leave_the_padding_out(rng):
    x, w = draw(rng, (1, 5, 5, 4), np.int8), draw(rng, (4, 3, 3, 4), np.int8)
    bias = draw(rng, (1, 1, 1, 4), np.int32)
    where = (1, 1), (1, 1), ((1, 2), (2, 1))
    taps = wide(w).transpose(1, 2, 3, 0) - 127
    total = convolve("nhwc,cf->nhwf", wide(x) + 128, taps, *where)
    check(routines.conv(x, w, bias, *where, (-128, 127)), total + bias, np.int32)
    total = convolve("nhwc,c->nhwc", wide(x) + 128, taps[..., 0], *where)
    actual = routines.depthwise_conv(x, w[0], bias, *where, (-128, 127))
    check(actual, total + bias, np.int32)


@pytest.mark.parametrize("dtype", NUMBERS)
def test_overlap_add(rng, dtype):
    for _ in range(30):
        n, h, w, kh, kw, f = shape = rng.integers([1, 3, 3, 1, 1, 1], 6)
        columns, (sh, sw) = draw(rng, shape, dtype), rng.integers(1, 4, 2).tolist()
        (top, bottom), (left, right) = padding = rng.integers(-1, 3, (2, 2)).tolist()
        height, width = (
            (h - 1) * sh + kh + top + bottom,
            (w - 1) * sw + kw + left + right,
        )
        total = wide(np.zeros((n, height, width, f), dtype))
        for y, x, i, j in np.ndindex(h, w, kh, kw):
            row, column = y * sh + i + top, x * sw + j + left
            if 0 <= row < height and 0 <= column < width:
                total[:, row, column] += wide(columns[:, y, x, i, j])
        check(routines.overlap_add(columns, (sh, sw), padding), total, dtype)


@pytest.mark.parametrize("dtype", [*FLOATS, np.int8])
@pytest.mark.parametrize("kind", [np.add, np.maximum, np.fmin])
def test_pool(rng, dtype, kind):
    for _ in range(20):
        x = draw(rng, rng.integers(4, 9, 3), dtype)
        window, strides, dilations = rng.integers(1, [[4], [4], [3]], (3, 3))
        spans = (window - 1) * dilations + 1
        total = wide(np.zeros((x.shape - spans) // strides + 1, dtype))
        for index in np.ndindex(total.shape):
            start = index * strides
            part = x[tuple(map(slice, start, start + spans, dilations))]
            total[index] = kind.reduce(wide(part), axis=None)
        check(routines.pool(x, kind, window, strides, dilations), total, dtype)


def test_pad():
    x = np.array([[1, 2], [3, 4]], np.int8)
    expected = np.array([[9, 9, 9, 9], [1, 9, 2, 9], [3, 9, 4, 9]])
    check(routines.pad(x, 9, (1, 0), (0, 1), (0, 1)), expected, np.int8)
    check(routines.pad(x[:0], 9, (1, 0), (0, 1), (2, 1)), expected[:1], np.int8)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kw", [1, 3])
def test_winograd_transforms(rng, dtype, kw):
    x, w = draw(rng, (2, 8, 6, 5), dtype), rng.normal(size=(3, kw, 5, 7))
    bt, g, at = (BT, G, AT) if kw == 3 else [np.ones((1, 1))] * 3
    tiles = routines.winograd_input(x, BT, bt, 2, len(at))
    products = np.einsum("abhwnc,ai,bj,ijcf->abhwnf", tiles, G, g, w).astype(dtype)
    actual = routines.winograd_output(products, AT, at)
    check(actual, convolve("nhwc,cf->nhwf", wide(x), w), dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("axis", range(3))
def test_interpolate(rng, dtype, axis):
    x, places = draw(rng, (26, 26, 26), dtype), np.linspace(0, 25, 77)
    low, high = np.floor(places).astype(int), np.ceil(places).astype(int)
    expected = np.apply_along_axis(
        lambda v: np.interp(places, range(26), v), axis, wide(x)
    )
    check(routines.interpolate(x, axis, low, high, places - low), expected, dtype)


@pytest.mark.parametrize("dtype", FLOATS)
def test_erf(dtype):
    sizes = np.concatenate(
        [np.linspace(0, 7, 20001), np.logspace(-30, 4, 999), [np.inf]]
    )
    x = np.concatenate([sizes, -sizes, [np.nan]]).astype(dtype)
    expected = np.array([math.erf(v) for v in wide(x)])
    actual, info = routines.erf(x), ml_dtypes.finfo(dtype)
    assert actual.dtype == dtype
    limits = {"rtol": 4 * float(info.eps), "atol": float(info.smallest_subnormal)}
    np.testing.assert_allclose(wide(actual), expected, **limits)
    assert np.signbit(routines.erf(np.array(-0.0, dtype)))


@pytest.fixture(params=[256, 1 << 20], ids=["many blocks", "one block"])
def block_size(request, monkeypatch):
    monkeypatch.setattr(routines.arrays, "BLOCK_BYTES", request.param)


@pytest.mark.usefixtures("block_size")
def test_conv_of_larger_images(rng):
    for _ in range(30):
        n, h, w, c, f = rng.integers([1, 13, 13, 1, 1], [6, 50, 50, 4, 12])
        x = draw(rng, (n, h, w, c), np.float32)
        filters = draw(rng, (f, *rng.integers(1, 6, 2), c), np.float32)
        where, taps = geometry(rng), wide(filters).transpose(1, 2, 3, 0)
        bias = draw(rng, (1, 1, 1, f), np.float32)
        total = convolve("nhwc,cf->nhwf", wide(x), taps, *where) + bias
        check(routines.conv(x, filters, bias, *where), total, np.float32)


@pytest.mark.usefixtures("block_size")
@pytest.mark.parametrize("kw", [1, 3])
def test_winograd_conv(rng, kw):
    bt, g, at = (BT, G, AT) if kw == 3 else [np.ones((1, 1))] * 3
    for _ in range(60):
        n, h, w, c, f = rng.integers([1, 3, 3, 1, 1], [3, 14, 14, 5, 5])
        x, taps = draw(rng, (n, h, w, c), np.float64), rng.normal(size=(3, kw, c, f))
        padding = rng.integers(0, 7, (2, 2)).tolist()
        u = np.einsum("ai,bj,ijcf->abcf", G, g, taps)
        expected = convolve("nhwc,cf->nhwf", x, taps, padding=padding)
        check(
            routines.winograd_conv(x, u[:, :, None], (BT, bt), (AT, at), padding),
            expected,
            np.float64,
        )


@pytest.mark.parametrize("shape", [(), (7,), (1, 1, 7), (1, 90, 1), (90, 7)])
def test_by_rows(rng, shape):
    for _ in range(8):
        x, y = draw(rng, (70, 90, 7), np.float32), rng.normal(size=shape).astype("f4")
        check(routines.by_rows(np.maximum, x, y), np.maximum(x, y), np.float32)
        out = np.array(x)
        routines.by_rows(np.subtract, out, y, out=out)
        check(out, x - y, np.float32)


@pytest.mark.parametrize("dtype", [*FLOATS, np.int8])
def test_select(rng, dtype):
    a, b, condition = (
        draw(rng, (9, 5), dtype),
        draw(rng, (5,), dtype),
        rng.random((9, 5)) < 0.5,
    )
    assert (
        routines.select(condition, a, b).tobytes()
        == np.where(condition, a, b).tobytes()
    )
