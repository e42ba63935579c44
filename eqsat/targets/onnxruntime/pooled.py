"""A convolution and the pool after it as one op, so that no image lies between them."""

from __future__ import annotations

from eqsat.formats.onnx.emitter import SPELLINGS, Emitter
from eqsat.formats.onnx.winograd import output_transform
from eqsat.ir.types import Type
from eqsat.ir.value import Trait, Value, op
from eqsat.ops.arithmetic import maximum
from eqsat.ops.products import Window, conv
from eqsat.ops.reductions import pool
from eqsat.ops.winograd import Tiles, winograd_output

#: The attributes of a `pool` that takes the largest of each 2x2 pixels.
HALVING = maximum, (1, 2, 2, 1), (1, 2, 2, 1), (1, 1, 1, 1)


def halved(image: Value) -> Value:
    return pool(image, *HALVING)


@op
def halved_conv(x: Value, w: Value, bias: Value, window: Window) -> Type:
    """The largest of each 2x2 pixels of `conv`."""
    return halved(conv(x, w, bias, window)).type


halved_conv.declare(Trait.SUMS)
halved_conv.define(lambda x, w, bias, window: halved(conv(x, w, bias, window)))


def _pooled(y: Value, bias: Value, tiles: Tiles) -> Value:
    return halved(winograd_output(y, bias, tiles))


@op
def pooled_tiles(y: Value, bias: Value, tiles: Tiles) -> Type:
    """The largest of each 2x2 pixels of `winograd_output`, taken straight from its tiles."""
    return _pooled(y, bias, tiles).type


pooled_tiles.declare(Trait.SUMS)
pooled_tiles.define(_pooled)


@SPELLINGS.of(pooled_tiles)
def _spelled(e: Emitter, v: Value) -> str:
    return output_transform(e, v, is_pooled=True)
