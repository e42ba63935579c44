"""Which pixels a `Resize` reads, and the `Resize` that reads given ones."""

from __future__ import annotations

from typing import Any

import numpy as np

from eqsat.errors import require
from eqsat.formats.onnx.emitter import SPELLINGS, Emitter
from eqsat.formats.onnx.ops import Pass, enlarged
from eqsat.ir.sizes import static
from eqsat.ir.types import Array
from eqsat.ir.value import Value


def coordinates(mode: str, old: int, new: int, dtype: Any) -> Array:
    """Where each output of an enlarged axis lies in the input."""
    at, scale = np.arange(new, dtype=dtype), dtype(new) / dtype(old)
    if mode == "asymmetric":
        return np.asarray(at / scale)
    if mode == "align_corners":
        return np.asarray(at * (old - 1) / (new - 1))
    require(mode in ("half_pixel", "pytorch_half_pixel"), "its coordinates are unknown")
    return np.asarray((at + 0.5) / scale - 0.5)


def linear_pass(mode: str, axis: int, old: int, new: int) -> Pass:
    at = np.clip(coordinates(mode, old, new, np.float64), 0, old - 1)
    low = at.astype(int)
    return axis, tuple(low), tuple(np.minimum(low + 1, old - 1)), tuple(at - low)


@SPELLINGS.of(enlarged)
def _bilinear(e: Emitter, v: Value) -> str:
    [x] = v.args
    require(x.rank == 4 and [p[0] for p in v.passes] == [2, 3], "it is not on an image")
    axes = list(zip((2, 3), static(x.shape[2:]), static(v.shape[2:]), strict=True))
    require(all(0 < a < b and b % a == 0 for _, a, b in axes), "a scale is not whole")
    modes = [
        mode
        for mode in ("half_pixel", "align_corners", "asymmetric")
        if v.passes == tuple(linear_pass(mode, *each) for each in axes)
    ]
    require(modes, "no Resize reads those pixels")
    scales = np.array([1, 1, *(new // old for _, old, new in axes)], np.float32)
    return e(
        "Resize",
        x,
        np.zeros(0, np.float32),  # opset 11 wants a region, even an empty one
        scales,
        mode="linear",
        coordinate_transformation_mode=modes[0],
    )
