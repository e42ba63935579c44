"""Formats that round the operands of a product to fewer bits.

Each row is scaled by itself as it is computed, and each column of the weights ahead. So a
row's result depends on no other row, nothing is clipped, and no sum can overflow.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace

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


def _int16_steps(x: Array, how: Instruction, _: int = 0) -> Array:
    lengths = np.sqrt(np.einsum("...i,...i", x, x, dtype=np.float64))
    return np.asarray(np.maximum(lengths / LENGTH, _largest(x) / _most(2, how)), "f")


def _int16_columns(x: Array, how: Instruction, lanes: int) -> Columns:
    scales = _int16_steps(x, how)
    whole, starts = _rounded(x, scales, np.int16), np.zeros(scales.shape, np.int32)
    if how.pairs:
        starts -= np.einsum(
            "...i,...i", whole[..., ::2], whole[..., 1::2], dtype=np.int32
        )
    return Columns(_in_words(whole, lanes), starts, scales)


def _int8_steps(x: Array, how: Instruction, lanes: int) -> Array:
    scales = _largest(x) / 127
    if count := how.short_sums:
        # Those of one sign that meet in 16 bits stay within 128, and 255 times that fits.
        groups = x.reshape(*x.shape[:-1], -1, 2, 2, lanes // count, count)
        pairs = [groups[..., i, :, j] for i in range(2) for j in range(count)]
        sizes = sum(map(np.abs, pairs)) + np.abs(sum(pairs))
        scales = np.maximum(scales, sizes.max((-3, -2, -1)) / (2 * (128 - count)))
    return scales


def _int8_columns(x: Array, how: Instruction, lanes: int) -> Columns:
    whole = _rounded(x, scales := _int8_steps(x, how, lanes), np.int8)
    starts = whole.sum(-1, np.int32) * np.int32(-how.offset)
    return Columns(_in_words(whole, lanes), starts, scales)


def _byte_steps(x: Array, *_: object) -> Array:
    return _largest(x) / 127


def _byte_columns(x: Array, _: Instruction, lanes: int) -> Columns:
    whole = _rounded(x, scales := _byte_steps(x), np.int16)
    halves = _in_words(whole, lanes).view(np.int16).reshape(*scales.shape, -1, 2, 2)
    both = halves[..., 1, :] << 8 | halves[..., 0, :] & 255
    return Columns(
        both.view(np.int32)[..., 0], np.zeros(scales.shape, np.int32), scales
    )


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


def _noise_of(steps: Callable[..., Array]) -> Callable[..., Array]:
    return lambda *given: np.square(steps(*given), dtype=np.float64) / 12


def _bf16_noise(x: Array, *_: object) -> Array:
    """A step is between 2^-8 and 2^-7 of an element."""
    return np.asarray(np.square(x, dtype=np.float64).mean(-1) * (0.54 * 2.0**-14 / 12))


def _few_bits_steps(x: Array, how: Instruction, _: int = 0) -> Array:
    """Where levels are very few, it pays to give up the outermost weights."""
    half = 2 ** (32 // how.left - 1) - 1
    usual = np.sqrt(np.einsum("...i,...i", x, x, dtype=np.float64) / x.shape[-1])
    whole = _largest(x) / half
    return np.asarray(
        np.clip(usual / 2.8, 0.6 * whole, whole) if half < 8 else whole, "f"
    )


def _few_bits(x: Array, how: Instruction) -> tuple[Array, Array, Array]:
    """The words, their scales, and the weights that they stand for, less those scales.

    A weight is read with all the bits that lie below its own, so those are chosen first.
    """
    bits, scales = 32 // how.left, _few_bits_steps(x, how)
    x = (x / np.where(scales > 0, scales, 1)[..., None]).reshape(
        *scales.shape, -1, how.left
    )
    words, below = np.zeros(x.shape[:-1], np.uint32), np.zeros(x.shape[:-1], np.float32)
    for i in range(how.left):
        own = np.rint(x[..., i] - below).clip(-(1 << bits - 1), (1 << bits - 1) - 1)
        words |= (own.astype(np.int32).view(np.uint32) & (1 << bits) - 1) << bits * i
        x[..., i] = own + below
        below = (own % (1 << bits) + below) / (1 << bits)
    return words.view(np.int32), scales, x.reshape(*scales.shape, -1)


def _few_bits_columns(x: Array, how: Instruction, _: int) -> Columns:
    words, scales, _read = _few_bits(x, how)
    return Columns(words, np.zeros_like(scales), scales * 2.0 ** (32 // how.left - 32))


def _few_bits_noise(x: Array, how: Instruction, _: int) -> Array:
    _words, scales, read = _few_bits(x, how)
    return np.asarray(np.square(read * scales[:, None] - x, dtype=np.float64).mean(-1))


def _wide_row(row: Row, _: Instruction) -> tuple[Vector, Vector]:
    unit, inverse = _units(row)
    for i, store in row.vectors([]):
        store((row.code.load(row.elements, i) * inverse).bits_as(I32))
    return unit, row.code.splat(0)


INT16 = Format(
    "int16",
    instructions.for_int16,
    I32,
    _int16_columns,
    functools.partial(_integer_row, 2),
    2,
    _noise_of(_int16_steps),
    _noise_of(_int16_steps),
)
INT8 = Format(
    "int8",
    instructions.for_int8,
    I32,
    _int8_columns,
    functools.partial(_integer_row, 4),
    4,
    _noise_of(_byte_steps),
    _noise_of(_int8_steps),
)
#: As `INT8`, with weights so small that more of their products are summed in 16 bits.
INT7 = replace(INT8, name="int7", instruction_on=instructions.for_int7)
#: The rows of `INT16`, and weights that arrive in half the time.
INT16_BY_8 = replace(
    INT16,
    name="int16 by int8",
    instruction_on=instructions.for_byte_weights,
    columns=_byte_columns,
    column_noise=_noise_of(_byte_steps),
)
BFLOAT16 = Format(
    "bf16",
    instructions.for_bf16,
    I32,
    _bf16_columns,
    _bf16_row,
    2,
    _bf16_noise,
    _bf16_noise,
)
#: For products that wait on memory. The rows and the sums stay f32.
WEIGHTS = {
    bits: Format(
        f"int{bits} weights",
        functools.partial(instructions.for_weights, bits),
        I32,
        _few_bits_columns,
        _wide_row,
        column_noise=_few_bits_noise,
    )
    for bits in (8, 4)
}
#: Those with an instruction of their own.
PRODUCTS = INT16, BFLOAT16, INT8, INT7
FORMATS = *PRODUCTS, INT16_BY_8, *WEIGHTS.values()
