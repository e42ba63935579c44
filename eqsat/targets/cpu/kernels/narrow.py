"""Formats that round both operands of a product to 16 or 8 bits.

Each row is scaled by itself as it is computed, and each column of the weights ahead. So a
row's result depends on no other row, nothing is clipped, and no sum can overflow.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator

import numpy as np

from eqsat.ir.types import BF16, F32, I32, Array
from eqsat.targets.cpu.kernels import instructions
from eqsat.targets.cpu.kernels.code import Vector
from eqsat.targets.cpu.kernels.formats import Columns, Format, Row
from eqsat.targets.cpu.kernels.instructions import Instruction

#: Two rows of this length have a product below 2^31, with room for their rounding.
LENGTH = 46_000
#: Adding this rounds to a whole number, and leaves that in the last bits.
_ROUNDING = 1.5 * 2**23
_ONE = 1 << 23  #: in the exponent of an f32


def _in_words(x: Array, lanes: int) -> Array:
    """A word holds one lane of neighbouring vectors, so that a row needs no shuffle."""
    vectors = x.reshape(*x.shape[:-1], -1, 4 // x.itemsize, lanes).swapaxes(-1, -2)
    return np.ascontiguousarray(vectors).reshape(x.shape).view(np.int32)


def _largest(x: Array) -> Array:
    return np.asarray(np.maximum(x.max(-1), -x.min(-1)))


def _rounded(x: Array, scales: Array, dtype: type) -> Array:
    x /= np.where(scales > 0, scales, 1)[..., None]
    return np.asarray(np.rint(x, out=x).astype(dtype))


def _most(per_word: int, how: Instruction) -> int:
    """The largest whole number of an element. Two that are added must still fit."""
    return (1 << 32 // per_word - 1 - how.pairs) - 1


def _int16_columns(x: Array, how: Instruction, lanes: int) -> Columns:
    lengths = np.sqrt(np.einsum("...i,...i", x, x, dtype=np.float64))
    scales = np.maximum(lengths / LENGTH, _largest(x) / _most(2, how)).astype(
        np.float32
    )
    whole, starts = _rounded(x, scales, np.int16), np.zeros(scales.shape, np.int32)
    if how.pairs:
        starts -= np.einsum(
            "...i,...i", whole[..., ::2], whole[..., 1::2], dtype=np.int32
        )
    return Columns(_in_words(whole, lanes), starts, scales)


def _int8_columns(x: Array, how: Instruction, lanes: int) -> Columns:
    scales = _largest(x) / 127
    if count := how.short_sums:
        # Those of one sign that meet in 16 bits stay within 128, and 255 times that fits.
        groups = x.reshape(*x.shape[:-1], -1, 2, 2, lanes // count, count)
        pairs = [groups[..., i, :, j] for i in range(2) for j in range(count)]
        sizes = sum(map(np.abs, pairs)) + np.abs(sum(pairs))
        scales = np.maximum(scales, sizes.max((-3, -2, -1)) / (2 * (128 - count)))
    whole = _rounded(x, scales, np.int8)
    starts = whole.sum(-1, np.int32) * np.int32(-how.offset)
    return Columns(_in_words(whole, lanes), starts, scales)


def _bf16_columns(x: Array, _: Instruction, lanes: int) -> Columns:
    scales = np.exp2(np.frexp(_largest(x))[1]).astype(np.float32)
    x /= scales[..., None]
    return Columns(
        _in_words(x.astype(BF16.dtype), lanes), np.zeros_like(scales), scales
    )


def _units(row: Row) -> tuple[Vector, Vector]:
    """A power of two near the row's largest element, or NaN, and its inverse."""
    code, bits = row.code, row.largest.bits_as(I32) & (255 * _ONE)
    bits = code.apply("arith.minsi", code.apply("arith.maxsi", bits, _ONE), 253 * _ONE)
    inverse = code.splat(254 * _ONE, I32) - bits
    return bits.bits_as(F32) + (row.largest - row.largest), inverse.bits_as(F32)


def _words(
    row: Row, per_word: int, rounded: Callable[[Vector], Vector], carried: list[Vector]
) -> Iterator[Vector]:
    """Store each vector of words. `rounded` leaves an element in the last bits of its lane."""
    code, bits = row.code, 32 // per_word
    for i, store in row.vectors(carried):
        *parts, word = (
            rounded(code.load(row.elements, i * per_word + j * code.lanes))
            for j in range(per_word)
        )
        for part in reversed(parts):
            word = (word << bits) | (part & ((1 << bits) - 1))
        store(word)
        yield word


def _integer_row(per_word: int, row: Row, how: Instruction) -> tuple[Vector, Vector]:
    code, (unit, inverse) = row.code, _units(row)
    step = row.largest * inverse * (1 / _most(per_word, how))
    if per_word == 2:
        sums = [code.splat(0)] * 2
        for i in code.range(int(row.elements.size), step=2 * code.lanes, carried=sums):
            for j in range(2):
                x = code.load(row.elements, i + j * code.lanes) * inverse
                sums[j] = code.fma(x, x, sums[j])
        length = code.apply("math.sqrt", code.across(sums[0] + sums[1], "add"))
        step = code.at_least(step, length * (1 / LENGTH))
    factor = code.splat(1) / code.at_least(step, 2.0**-60)
    shift, lanes = [zero := code.splat(0, I32)], range(code.lanes)

    def rounded(x: Vector) -> Vector:
        return code.fma(x * inverse, factor, _ROUNDING + how.offset).bits_as(I32)

    for word in _words(row, per_word, rounded, shift):
        if how.pairs:
            seconds = [code.lanes if i % 2 else i + 1 for i in lanes]
            shift[0] -= instructions.word_products(
                word, code.shuffled(word, seconds, zero)
            )
    return step * unit, code.across(shift[0], "add")


def _bf16_row(row: Row, _: Instruction) -> tuple[Vector, Vector]:
    unit, inverse = _units(row)
    half = 1 << 15
    for _word in _words(row, 2, lambda x: (x * inverse).bits_as(I32) + half >> 16, []):
        continue
    return unit, row.code.splat(0)


INT16 = Format(
    "int16",
    instructions.for_int16,
    I32,
    _int16_columns,
    functools.partial(_integer_row, 2),
    per_word=2,
)
INT8 = Format(
    "int8",
    instructions.for_int8,
    I32,
    _int8_columns,
    functools.partial(_integer_row, 4),
    per_word=4,
)
#: As `INT8`, with weights so small that more of their products are summed in 16 bits.
INT7 = Format("int7", instructions.for_int7, I32, _int8_columns, INT8.row, per_word=4)
BFLOAT16 = Format(
    "bf16", instructions.for_bf16, I32, _bf16_columns, _bf16_row, per_word=2
)
FORMATS = INT16, BFLOAT16, INT8, INT7
