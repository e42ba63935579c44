"""The ways in which a CPU adds products to a sum, each as a record.

Operands come in words of 32 bits, which hold one element or several. A word of the left
operand is repeated in every lane, and each lane of the right one is of another column.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from eqsat.ir.types import F16, F32, I8, I16, I32, Element
from eqsat.targets.cpu.kernels.code import Vector
from eqsat.targets.cpu.machine import Machine

Words = Sequence[Vector]


class Step(NamedTuple):
    left: int  #: the words that it takes of each row
    right: int  #: and of each column
    #: The new sum, from a row's words, a column's, and the sum so far.
    add: Callable[[Words, Words, Vector], Vector]
    #: What is done to a column's words, once for all rows.
    widen: Callable[[Words], Words] = list
    stays: bool = False  #: whether the next step takes the same words of each column


class Instruction(NamedTuple):
    name: str  #: a profile has its seconds for each multiplication, as `NAME multiply`
    steps: tuple[Step, ...]
    sums: Element = F32
    spare: int = 1  #: the registers that it needs beside the sums and the columns
    load: float = 0.1  #: the time that a load takes from the products, in products
    widening: float = 0  #: the same for what is done to a column's vector at each step
    #: Added to each element on the left, where the CPU takes those without a sign.
    offset: int = 0
    #: So many neighbouring words are summed in 16 bits, which the weights must allow.
    short_sums: int = 0
    #: Whether it also adds the product of its first two words on each side.
    pairs: bool = False

    @property
    def left(self) -> int:
        return sum(step.left for step in self.steps)

    @property
    def right(self) -> int:
        return sum(step.right for step in self.steps if not step.stays)


def _fused(a: Words, b: Words, total: Vector) -> Vector:
    for item, column in zip(a, b, strict=True):
        total = total.code.fma(item, column, total)
    return total


def _fused_in_place(a: Words, b: Words, total: Vector) -> Vector:
    return total.code.in_place("vfmadd231ps $2, $1, $0", total, *a, *b)


def _paired(a: Words, b: Words, total: Vector) -> Vector:
    """Winograd's inner product of 1968: two terms for one multiplication.

    It also adds `a[0] * a[1]` and `b[0] * b[1]`, whose sums are known ahead.
    """
    return _fused_in_place([a[0] + b[1]], [a[1] + b[0]], total)


def _of_bf16(words: Words) -> Words:
    return [x.bits_as(F32) for x in (words[0] << 16, words[0] & -(1 << 16))]


def _of_f16(words: Words) -> Words:
    x, lanes = words[0].bits_as(F16), words[0].lanes
    halves = (x.code.shuffled(x, range(i, i + lanes)) for i in (0, lanes))
    return [half.cast("extf", F32) for half in halves]


MULTIPLY_ADD = Instruction("tile", (Step(1, 1, _fused),))
#: Where adders stand beside the multipliers, this mix keeps both busy.
PAIRED = Instruction(
    "paired",
    (Step(2, 2, _paired), *[Step(1, 1, _fused_in_place)] * 2),
    spare=4,
    load=0.6,
    pairs=True,
)
FROM_BF16 = Instruction("tile", (Step(2, 1, _fused, _of_bf16),))
FROM_F16 = Instruction("tile", (Step(2, 1, _fused, _of_f16),))


def _from_top(shift: int, words: Words) -> Words:
    return [(words[0] << shift).cast("sitofp", F32)]


def _fused_words(a: Words, b: Words, total: Vector) -> Vector:
    return _fused([a[0].bits_as(F32)], b, total)


@functools.cache
def for_weights(bits: int, machine: Machine) -> Instruction | None:
    """Each weight of a word is shifted to its top, and all of that is read as a number."""
    steps = (
        Step(1, 1, _fused_words, functools.partial(_from_top, shift), shift > 0)
        for shift in range(32 - bits, -1, -bits)
    )
    how = Instruction("tile", (*steps,), spare=5, widening=0.8)
    return how if how.left <= machine.lanes else None


def _dot(name: str, assembly: str, sums: Element = I32, offset: int = 0) -> Instruction:
    """One instruction of x86 multiplies the elements of a word, and adds them to the sum."""

    def add(a: Words, b: Words, total: Vector) -> Vector:
        return total.code.in_place(f"{assembly} $2, $1, $0", total, *a, *b)

    return Instruction(name, (Step(1, 1, add),), sums, load=0.2, offset=offset)


def _x86(name: str, element: Element, a: Vector, b: Vector) -> Vector:
    """Neighbouring products, summed in pairs into elements of this type."""
    name = f"avx512.{name}.512" if a.lanes * a.element.bits == 512 else f"avx2.{name}"
    return a.code.intrinsic(f"x86.{name}", element, a, b)


def word_products(a: Vector, b: Vector) -> Vector:
    """For each word, the sum of the products of its two halves."""
    name = "pmaddw.d" if a.type in ("vector<16xi32>", "vector<32xi16>") else "pmadd.wd"
    return _x86(name, I32, a.bits_as(I16), b.bits_as(I16))


def _add_words(a: Vector, b: Vector, total: Vector) -> Vector:
    return total.code.in_place("vpaddd $1, $0, $0", total, word_products(a, b))


def _paired_words(a: Words, b: Words, total: Vector) -> Vector:
    """As `_paired`. It is exact, since the sums wrap around and come back."""
    x, y = (a[i].bits_as(I16) + b[1 - i].bits_as(I16) for i in range(2))
    return _add_words(x, y, total)


def _add_bytes(a: Words, b: Words, total: Vector) -> Vector:
    name, code = "pmaddubs.w" if total.lanes == 16 else "pmadd.ub.sw", total.code
    short, *others = (
        _x86(name, I16, item.bits_as(I8), column.bits_as(I8))
        for item, column in zip(a, b, strict=True)
    )
    short = functools.reduce(operator.add, others, short)
    return _add_words(short, code.splat(1, I16, short.lanes), total)


def _in_short_sums(name: str, count: int) -> Instruction:
    step = Step(count, count, _add_bytes)
    return Instruction(
        name, (step,), I32, count // 2 + 4, 0.3, offset=128, short_sums=count
    )


def _signed_dot(a: Words, b: Words, total: Vector) -> Vector:
    operands = total, a[0].bits_as(I8), b[0].bits_as(I8)
    return total.code.intrinsic("aarch64.neon.sdot.v4i32.v16i8", I32, *operands)


def _first(machine: Machine, *choices: tuple[str, Instruction]) -> Instruction | None:
    """The first whose feature a CPU has."""
    return next((x for feature, x in choices if feature in machine.features), None)


_PAIRS = Instruction("int16", (Step(2, 2, _paired_words),), I32, 4, 0.3, pairs=True)
_WORDS = [_dot("int16", f"{prefix}vpdpwssd") for prefix in ("", "{vex} ")]
_BYTES = [_dot("int8", f"{prefix}vpdpbusd", offset=128) for prefix in ("", "{vex} ")]
_SHORT_SUMS = _in_short_sums("int8", 2), _in_short_sums("int7", 4)
_ONE_SHORT_SUM = _in_short_sums("int8", 1)
_ONE_WORD = Step(1, 1, lambda a, b, total: _add_words(a[0], b[0], total))
_UNPAIRED = Instruction("int16", (_ONE_WORD,), I32, 2, 0.2)
_SDOT = Instruction("int8", (Step(1, 1, _signed_dot),), I32, load=0.3)
_BF16 = _dot("bf16", "vdpbf16ps", F32)
_VNNI = "avx512_vnni", "avx_vnni"


def for_pairs(machine: Machine) -> Instruction | None:
    return _first(machine, ("fma", PAIRED))


def for_int16(machine: Machine) -> Instruction | None:
    return _first(machine, *zip(_VNNI, _WORDS, strict=True), ("avx2", _PAIRS))


def for_int8(machine: Machine) -> Instruction | None:
    others = ("asimddp", _SDOT), ("avx2", _SHORT_SUMS[0])
    return _first(machine, *zip(_VNNI, _BYTES, strict=True), *others)


def for_int7(machine: Machine) -> Instruction | None:
    return _SHORT_SUMS[1] if for_int8(machine) is _SHORT_SUMS[0] else None


def for_whole_bytes(machine: Machine) -> Instruction | None:
    found = for_int8(machine)
    return _ONE_SHORT_SUM if found and found.short_sums else found


def for_whole_words(machine: Machine) -> Instruction | None:
    found = for_int16(machine)
    return _UNPAIRED if found and found.pairs else found


def _byte_of_each(shift: int, words: Words) -> Words:
    return [(words[0].bits_as(I16) << shift >> 8).bits_as(I32)]


@functools.cache
def for_byte_weights(machine: Machine) -> Instruction | None:
    """Each half of a word holds two weights, which are widened to 16 bits in turn."""
    if not (how := for_whole_words(machine)):
        return None
    steps = (
        how.steps[0]._replace(widen=functools.partial(_byte_of_each, n), stays=n > 0)
        for n in (8, 0)
    )
    return how._replace(steps=(*steps,), spare=how.spare + 1, widening=0.7)


def for_bf16(machine: Machine) -> Instruction | None:
    return _first(machine, ("avx512_bf16", _BF16))
