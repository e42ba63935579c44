"""Formats of a product that lose nothing of its operands."""

from __future__ import annotations

import functools

import numpy as np

from eqsat.ir.types import BF16, F16, F32, I32, Array, Element
from eqsat.targets.cpu.kernels import instructions
from eqsat.targets.cpu.kernels.code import Vector
from eqsat.targets.cpu.kernels.formats import Columns, Format, Row
from eqsat.targets.cpu.kernels.instructions import Instruction

_EXPONENT = 0x7F800000
#: Squares of up to this, and down to its inverse, can be summed in f32.
_MODERATE = 2.0**50
#: A weight this far below its column's root mean square counts as none.
_NEGLIGIBLE = 2.0**-9
#: The columns that tell how large each row of the weights is, about.
_SAMPLED = 64


def _near_power(x: Array) -> Array:
    """The nearest power of two, by which scaling rounds nothing. 1 stands for 0."""
    return np.asarray(np.exp2(np.rint(np.log2(np.where(x > 0, x, 1)))), np.float32)


def _root_mean_square(x: Array) -> Array:
    return np.asarray(np.sqrt(np.einsum("...i,...i", x, x) / x.shape[-1]))


def balance(weights: Array) -> Array:
    """A factor for each element of a row on the left, by which its weights are divided.

    An element then counts by its size alone. The signs are drawn at random, so that the
    products of neighbours do not pile up in a sum.
    """
    some = weights[..., :: max(weights.shape[-1] // _SAMPLED, 1)]
    signs = np.random.default_rng(0).choice(
        np.array([-1, 1], np.float32), weights.shape[-2]
    )
    sizes = _root_mean_square(some)
    usual = np.median(sizes, -1, keepdims=True)
    # No factor is far from 1, so no element overflows or vanishes by it.
    ratios = np.clip(sizes / np.where(usual > 0, usual, 1), 2.0**-30, 2.0**30)
    return np.asarray(signs * _near_power(ratios))


def is_dense(weights: Array, factors: Array) -> bool:
    """Whether each column depends on nearly all of a row.

    A pair's rounding goes by the row's largest elements, even where their weights are 0.
    """
    *_, inner, count = weights.shape
    for first in range(0, count, 256):
        part = np.abs(weights[..., first : first + 256] / factors[..., None])
        sizes = part.mean(-2, keepdims=True)
        moderate = (sizes == 0) | ((sizes > 1 / _MODERATE) & (sizes < _MODERATE))
        small = np.count_nonzero(part < sizes * _NEGLIGIBLE, -2)
        if not moderate.all() or small.max() > 4 + inner / 16:
            return False
    return True


def _paired_columns(x: Array, instruction: Instruction, _: int) -> Columns:
    sizes, step = _root_mean_square(x), instruction.right
    x /= (scales := _near_power(sizes))[..., None]
    pairs = np.einsum("...i,...i", x[..., ::step], x[..., 1::step], dtype=np.float64)
    return Columns(x, -pairs.astype(np.float32), scales * (sizes > 0))


def _paired_row(row: Row, instruction: Instruction) -> tuple[Vector, Vector]:
    """It is scaled to the size of the weights, or the larger would drown the smaller.

    One that cannot be, as with an infinity, stays as it is and gets a scale of NaN.
    """
    code, length, lanes = row.code, int(row.elements.size), row.code.lanes
    sums, swapped = [code.splat(0)] * 2, [i ^ 1 for i in range(lanes)]
    for i in code.range(length, step=lanes, carried=sums):
        x = code.load(row.elements, i)
        sums[:] = (
            code.fma(x, x, sums[0]),
            code.fma(x, code.shuffled(x, swapped), sums[1]),
        )
    size = code.apply("math.sqrt", code.across(sums[0], "add") * (2 / length))
    scale = (size.bits_as(I32) & _EXPONENT).bits_as(F32)
    is_moderate = code.compare("ogt", row.largest, 1 / _MODERATE)
    is_moderate &= code.compare("olt", row.largest, _MODERATE)
    factor = code.select(is_moderate, code.splat(1) / scale, 1)
    for i, store in row.vectors([]):
        store(code.load(row.elements, i) * factor)
    firsts = [lanes if i % instruction.left else i for i in range(lanes)]
    pairs = code.across(code.shuffled(sums[1], firsts, code.splat(0)), "add")
    shift = code.select(is_moderate, pairs * factor * factor * -1, 0)
    otherwise = code.select(code.compare("oeq", row.largest, 0), 0, np.nan)
    return code.select(is_moderate, scale, otherwise), shift


def _halves(element: Element, x: Array, _: Instruction, lanes: int) -> Columns:
    halves = x.astype(element.dtype).view(np.uint16)
    if element is F16:  # a register holds one element of each column, and then the next
        runs = halves.reshape(-1, lanes, x.shape[-1] // 2, 2).transpose(0, 2, 3, 1)
        halves = runs.reshape(len(runs), -1, lanes, 2).transpose(0, 2, 1, 3)
    return Columns(np.ascontiguousarray(halves).reshape(x.shape).view(np.int32))


PAIRED = Format(
    "paired",
    instructions.for_pairs,
    columns=_paired_columns,
    row=_paired_row,
)
#: For weights that are exact in these types. They are widened in registers.
HALVES = {
    element: Format(
        f"{element} weights",
        lambda _, i=instruction: i,  # type: ignore[misc]
        I32,
        functools.partial(_halves, element),
    )
    for element, instruction in (
        (BF16, instructions.FROM_BF16),
        (F16, instructions.FROM_F16),
    )
}
