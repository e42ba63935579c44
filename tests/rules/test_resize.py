import random as randomness

import numpy as np
import pytest
from helpers import assert_close, op_counts, optimized, random, run, tensor

import eqsat
from eqsat import ops, testing


def resized(x, scale, offset, border, bilinear):
    """The TOSA specification's loops."""
    for axis in (1, 2):
        (n, d), size, rows = scale[2 * axis - 2 : 2 * axis], x.shape[axis], []
        for i in range(((size - 1) * n - offset[axis - 1] + border[axis - 1]) // d + 1):
            pixel, rest = divmod(i * d + offset[axis - 1], n)
            low, high = (
                x.take(min(max(p, 0), size - 1), axis) for p in (pixel, pixel + 1)
            )
            blend = (low * (n - rest) + high * rest) / (n if x.dtype.kind == "f" else 1)
            rows.append(
                blend.astype(x.dtype) if bilinear else high if 2 * rest >= n else low
            )
        x = np.stack(rows, axis)
    return x


def program(shape, element, scale, offset, border, bilinear, dynamic=False):
    x = random(shape, element)
    expected = resized(
        x.astype(np.float64 if "f" in element else np.int64),
        scale,
        offset,
        border,
        bilinear,
    )
    wide = {"i8": "i32", "i16": "i48"}.get(element, element) if bilinear else element
    a, b = (
        tensor(("?" if dynamic else s[0], *s[1:]), e)
        for s, e in ((shape, element), (expected.shape, wide))
    )
    shapes = "".join(
        f"  %{name} = tosa.const_shape {{values = dense<{list(v)}> : tensor<{len(v)}xindex>}} : () -> !tosa.shape<{len(v)}>\n"
        for name, v in zip("sob", (scale, offset, border), strict=True)
    )
    mode = "BILINEAR" if bilinear else "NEAREST_NEIGHBOR"
    return (
        f"""func.func @main(%x: {a}) -> {b} {{
{shapes}  %r = tosa.resize %x, %s, %o, %b {{mode = {mode}}} : ({a}, !tosa.shape<4>, !tosa.shape<2>, !tosa.shape<2>) -> {b}
  return %r : {b}
}}""",
        x,
        expected,
    )


@pytest.mark.parametrize("element", ["f32", "f16", "i8", "i16"])
@pytest.mark.parametrize("seed", range(8))
def test_any_scale_offset_and_border(element, seed):
    rng = randomness.Random(seed)
    shape, scale = (
        (2, rng.randint(2, 6), rng.randint(2, 6), 3),
        [rng.randint(1, k) for k in (6, 3, 6, 3)],
    )
    offset = [rng.randint(-n + 1, n - 1) for n in scale[::2]]
    border = [
        (o - (size - 1) * n) % d
        for o, size, n, d in zip(
            offset, shape[1:], scale[::2], scale[1::2], strict=False
        )
    ]
    text, x, expected = program(
        shape, element, scale, offset, border, seed % 2, dynamic=seed % 4 > 1
    )
    for options in ({"apply": "resize-to-linalg"}, {"target": "iree"}):
        after = optimized(text, **options)
        assert "tosa.resize" not in after
        assert_close(run(after, x), expected, 2e-3 if element == "f16" else 1e-6)


@pytest.mark.parametrize("border", [(0, 0), (2, 3)])
def test_one_pixel_is_scaled_and_repeated_but_not_gathered(border):
    text, x, expected = program((1, 1, 1, 4), "i8", (2, 1, 3, 1), (0, 0), border, True)
    after = optimized(text, apply="resize-to-linalg")
    assert "tensor.extract " not in after
    assert_close(run(after, x), expected)


def test_an_axis_of_size_1_is_not_interpolated():
    text, x, expected = program(
        (1, 1, 4, 2), "f32", (2, 1, 4, 2), (0, -1), (2, 1), True
    )
    after = optimized(text, apply="resize-to-linalg")
    assert op_counts(after)["tensor.extract"] == 2
    assert_close(run(after, x), expected)


def test_gathers_and_steps_are_recognised_as_blends():
    b, low, far = (
        eqsat.Builder(),
        np.array([0, 0, 1, 1, 2]),
        np.array([0, 0.25, 0, 0.75, 0.5], "f"),
    )
    x = b.input([3, 4])
    near, other = (
        ops.gather([x, b.constant([[0], [1], [2]], "index"), b.constant([p], "index")])
        for p in (low, low + 1)
    )
    module = b.build(ops.add(near, ops.mul(ops.sub(other, near), b.constant([far]))))
    testing.assert_reached(module, "interpolate")
    a = random((3, 4))
    assert_close(
        run(optimized(module, target="numpy"), a),
        a[:, low] * (1 - far) + a[:, low + 1] * far,
    )


def test_a_gather_that_mixes_axes_is_not():
    b = eqsat.Builder()
    module = b.build(
        ops.gather(
            [
                b.input([3, 3]),
                b.constant([[0, 1], [2, 0]], "index"),
                b.constant([[0, 2]], "index"),
            ]
        )
    )
    testing.assert_not_reached(module, "recognise-resize")
