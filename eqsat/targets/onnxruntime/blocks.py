"""The blocks of channels in which ONNX Runtime keeps an image (NCHWc)."""

from __future__ import annotations

from eqsat.errors import require
from eqsat.formats.onnx.emitter import SPELLINGS, Emitter
from eqsat.ir.types import Type
from eqsat.ir.value import Value, op
from eqsat.ops.movement import replaced, take
from eqsat.ops.sampling import along_an_axis

#: The channels in a block, and the columns that a matmul computes at once.
BLOCK = 16


def whole_blocks(n: int) -> int:
    return -(-n // BLOCK) * BLOCK


@op
def in_blocks(x: Value, axis: int) -> Type:
    """x, with the last position of an axis repeated up to the end of its block."""
    require(0 <= axis < x.rank and x.shape[axis] != 0, "it has no such position")
    return x.type.with_shape(replaced(x.shape, axis, whole_blocks(int(x.shape[axis]))))


def _positions(n: int) -> list[int]:
    return [min(i, n - 1) for i in range(whole_blocks(n))]


@in_blocks.define
def _(x: Value, axis: int) -> Value:
    return take(x, axis, _positions(int(x.shape[axis])))


@SPELLINGS.of(in_blocks)
def _gather(e: Emitter, v: Value) -> str:
    [x] = v.args
    return e("Gather", x, _positions(int(x.shape[v.axis])), axis=v.axis)


in_blocks.sample(along_an_axis)
