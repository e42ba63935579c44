"""`Resize`. Its sizes and coordinates are worked out in f32, as ONNX Runtime does."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from eqsat.errors import require
from eqsat.formats.graph.images import blended
from eqsat.formats.graph.lookups import counting, number, taken
from eqsat.formats.onnx.lift.call import LIFTS, Call, axes_of, require_wide
from eqsat.formats.onnx.ops import Pass, enlarged
from eqsat.formats.onnx.resizing import coordinates, linear_pass
from eqsat.formats.onnx.sizes import sizes_in
from eqsat.ir.sizes import Dim, is_static, larger
from eqsat.ir.types import F32, I64, INDEX, Array
from eqsat.ir.value import Value
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops.constants import array_of, constant
from eqsat.ops.resampling import MAX_POSITIONS

_NEAREST: dict[str, Callable[[Array], Array]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
}
#: With a scale of this denominator at most, f32 rounds the size of no real image.
_FINEST = 64
#: Versions of the runtime differ on a pixel that is this near to a tie, but not on it.
_NEAR = 1e-5


def _scaled(size: Dim, scale: float) -> Dim:
    require(0 < scale < np.inf, "a scale is out of range")
    if isinstance(size, int):
        return int(np.float32(size) * np.float32(scale))
    times, parts = scale.as_integer_ratio()
    require(parts <= _FINEST, "rounding decides a size")
    return size * times // parts


def _coordinates(transform: str, old: Dim, new: Dim, scale: Value) -> Value:
    """Where each output lies in the input."""
    at = ew.cast(counting(new, 0, 1), F32)
    if transform == "asymmetric":
        return at / scale
    if transform == "align_corners":
        return at * number(old - 1, 1, F32) / number(larger(new - 1, 1), 1, F32)
    centres = (at + 0.5) / scale - 0.5
    if transform == "pytorch_half_pixel":
        return ew.select(ew.greater(number(new, 1), 1), centres, 0)
    require(transform == "half_pixel", "its coordinates are unknown")
    return centres


def _nearest(
    x: Value, axis: int, new: Dim, scale: Value, transform: str, rounding: str
) -> Value:
    old, pick = x.shape[axis], _NEAREST[rounding]
    if is_static([old, new]):
        at = array_of(_coordinates(transform, old, new, scale)).astype(np.float64)
        is_tie = at * 2 == np.rint(at * 2)
        is_clear = pick(at - _NEAR) == pick(at + _NEAR)
        require(np.all(is_tie | is_clear), "rounding picks a pixel")
        return taken(x, axis, constant(np.clip(pick(at), 0, int(old) - 1), INDEX))
    times = int(new // old)
    require(new == old * times and transform != "align_corners", "it is no repeat")
    first = pick(coordinates(transform, 2, 2 * times, np.float32))
    shift = (
        times - int(np.sum(first == 0)) if first[0] == 0 else -int(np.sum(first < 0))
    )
    repeats = np.array_equal(first, (np.arange(2 * times) + shift) // times)
    require(repeats, "it is no repeat")
    if shift:
        picks = ew.clamp((counting(new, 0, 1) + shift) / times, 0, number(old - 1, 1))
        return taken(x, axis, ew.cast(picks, INDEX))
    once = mv.reshape(x, (*x.shape[: axis + 1], 1, *x.shape[axis + 1 :]))
    whole = mv.broadcast(once, mv.replaced(once.shape, axis + 1, times))
    return mv.reshape(whole, mv.replaced(x.shape, axis, new))


def _enlarging(
    axis: int, old: int, new: int, transform: str, rounding: str | None
) -> Pass:
    require(0 < old < new <= MAX_POSITIONS, "it shrinks an axis, or is too long")
    if not rounding:
        return linear_pass(transform, axis, old, new)
    picks, rough = (
        _NEAREST[rounding](coordinates(transform, old, new, dtype))
        for dtype in (np.float64, np.float32)
    )
    require(np.all(picks == rough), "rounding picks a pixel")
    return axis, tuple(np.clip(picks, 0, old - 1).astype(int)), (), ()


@LIFTS.of("Resize", "Upsample")
def _resize(
    n: Call,
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
) -> Value:
    require(n("keep_aspect_ratio_policy", "stretch") == "stretch", "it keeps the ratio")
    require(not (n("antialias", 0) or n("exclude_outside", 0)), "it filters")
    n.unread -= {"cubic_coeff_a", "extrapolation_value"}  # for modes that are declined
    mode, rounding = n("mode", "nearest"), n("nearest_mode", "round_prefer_floor")
    require(mode in ("nearest", "linear") and rounding in _NEAREST, "it is cubic")
    if mode == "linear" or not n.is_compiled:
        require_wide(x)
    transform = n("coordinate_transformation_mode", "half_pixel")
    require(transform != "tf_crop_and_resize", "it crops")
    if n.opset < 11:
        scales, transform = roi or constant(n("scales"), F32), "asymmetric"
        require(array_of(scales).min() >= 1, "it rounds up where it shrinks")
        rounding = "floor"
    axes, factors = axes_of(n("axes", range(x.rank)), x.rank), {}
    if sizes and sizes.type.size != 0:
        wanted = dict(zip(axes, sizes_in(sizes), strict=True))
    else:
        require(scales, "it has neither scales nor sizes")
        assert scales
        factors = dict(zip(axes, array_of(scales).tolist(), strict=True))
        wanted = {axis: _scaled(x.shape[axis], factors[axis]) for axis in axes}
    changed = {axis: new for axis, new in wanted.items() if new != x.shape[axis]}
    is_whole = all(factor.is_integer() for factor in factors.values())
    n.stays_if(not is_whole)
    unseen = (factors[axis] != 1 for axis in factors if axis not in changed)
    require(not any(unseen), "a scale moves the pixels, and keeps their number")
    if not n.is_compiled:
        picks = rounding if mode == "nearest" else None
        passes = [
            _enlarging(axis, int(x.shape[axis]), int(new), transform, picks)
            for axis, new in changed.items()
        ]
        return enlarged(x, n.op_type, passes) if passes else x
    for axis, new in changed.items():
        old = x.shape[axis]
        for size in (old, new):
            n.expects(size, 1)
        scale = number(new, 1, F32) / number(old, 1, F32)
        scale = constant([factors[axis]], F32) if factors else scale
        if mode == "nearest":
            x = _nearest(x, axis, new, scale, transform, rounding)
        else:
            at = _coordinates(transform, old, new, scale)
            at = ew.cast(ew.clamp(at, 0, number(old - 1, 1, F32)), x.element)
            x = blended(x, axis, at, ew.cast(at, I64))
    return x
