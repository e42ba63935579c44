"""The typed vectors and buffers of a kernel, and the kernel as a whole."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from eqsat.formats.mlir.emitter import number
from eqsat.ir.sizes import Dim, Shape, product
from eqsat.ir.types import BF16, F32, I1, I16, I32, Element, Type
from eqsat.ir.value import Value
from eqsat.targets.cpu.kernels.call import Source, dispatch
from eqsat.targets.cpu.kernels.loops import Index, Loops, Number


@dataclass(frozen=True)
class Vector:
    """A number beside it stands for a vector of its type. Integers wrap around."""

    code: Code
    name: str
    element: Element
    lanes: int

    @property
    def type(self) -> str:
        return f"vector<{self.lanes}x{self.element}>"

    def _with(self, op: str, other: Vector | float) -> Vector:
        suffix = "f" if self.element.is_float else "i"
        return self.code.apply(f"arith.{op}{suffix}", self, other)

    def __add__(self, other: Vector | float) -> Vector:
        return self._with("add", other)

    def __sub__(self, other: Vector | float) -> Vector:
        return self._with("sub", other)

    def __mul__(self, other: Vector | float) -> Vector:
        return self._with("mul", other)

    def __truediv__(self, other: Vector | float) -> Vector:
        return self._with("div", other)

    def __and__(self, other: Vector | int) -> Vector:
        return self._with("and", other)

    def __or__(self, other: Vector | int) -> Vector:
        return self._with("or", other)

    def __lshift__(self, places: int) -> Vector:
        return self._with("shl", places)

    def __rshift__(self, places: int) -> Vector:
        return self._with("shrs", places)

    def __abs__(self) -> Vector:
        return self.code.apply("math.absf", self)

    def _becoming(self, op: str, element: Element, lanes: int) -> Vector:
        text = f"{op} {self.name} : {self.type} to vector<{lanes}x{element}>"
        return Vector(self.code, self.code.once(text), element, lanes)

    def cast(self, op: str, element: Element) -> Vector:
        """Each lane in another type, by an op of `arith` such as `sitofp`."""
        return self._becoming(f"arith.{op}", element, self.lanes)

    def bits_as(self, element: Element) -> Vector:
        """The same register, read in another type."""
        if element is self.element:
            return self
        lanes = self.lanes * self.element.bits // element.bits
        return self._becoming("vector.bitcast", element, lanes)


class Buffer(NamedTuple):
    """Flat memory: an operand, the result, or some of the stack."""

    name: str
    element: Element
    size: Dim
    read_only: bool = False
    is_cursor: bool = False  #: see `Code.cursor`

    @property
    def type(self) -> str:
        return (
            f"memref<{self.size if isinstance(self.size, int) else '?'}x{self.element}>"
        )


def _in_memory(element: Element) -> Element:
    """IREE would compute with a bf16 in ways of its own, so a kernel takes its bits."""
    return I16 if element is BF16 else element


def _same(*operands: Vector | Buffer) -> None:
    kinds = {x.element for x in operands}
    widths = {x.lanes for x in operands if isinstance(x, Vector)}
    if len(kinds) > 1 or len(widths) > 1:
        raise TypeError(f"a kernel mixes {' and '.join(x.type for x in operands)}")


class Code(Loops):
    """A kernel that is being written. It loads `lanes` elements at a time."""

    def __init__(self, lanes: int, shape: Shape, element: Element = F32) -> None:
        """`shape` and `element` are those of its result."""
        super().__init__()
        self.lanes, self._type = lanes, Type(shape, element)
        self.output = Buffer("%output", _in_memory(element), product(shape))
        self._scratch: list[Buffer] = []
        self._operands: dict[Value, Buffer] = {}

    # Memory

    def operand(self, x: Value) -> Buffer:
        name, element = f"%operand{len(self._operands)}", _in_memory(x.element)
        new = Buffer(name, element, x.type.size, True)
        return self._operands.setdefault(x, new)

    def scratch(self, count: int, element: Element = F32) -> Buffer:
        self._scratch.append(made := Buffer(next(self._names), element, count))
        return made

    def cursor(self, buffer: Buffer, i: Number) -> Buffer:
        """An operand from i on, with a register of its own, for loads at fixed places.

        LLVM would share one index among operands, and loads with an index are slower.
        """
        word = self._address(buffer, i)
        word = self.once(f'llvm.inline_asm "", "=r,0" {word} : (i64) -> i64')
        return self._pointing(buffer, word)

    def cursor_at_either(
        self,
        a: Number,
        b: Number,
        below: tuple[Buffer, Number],
        other: tuple[Buffer, Number],
    ) -> Buffer:
        """At a place in one operand if a < b, and else at a place in another."""
        _same(below[0], other[0])
        holds = self.once(f"arith.cmpi slt, {self.name(a)}, {self.name(b)} : index")
        words = f"{self._address(*below)}, {self._address(*other)}"
        return self._pointing(
            below[0], self.once(f"arith.select {holds}, {words} : i64")
        )

    def _address(self, buffer: Buffer, i: Number) -> str:
        base = f"memref.extract_aligned_pointer_as_index {buffer.name} : {buffer.type} -> index"
        address = Index(self, self.once(base)) + i * (buffer.element.bits // 8)
        return self.once(f"arith.index_cast {self.name(address)} : index to i64")

    def _pointing(self, buffer: Buffer, word: str) -> Buffer:
        name = self.once(f"llvm.inttoptr {word} : i64 to !llvm.ptr")
        return buffer._replace(name=name, is_cursor=True)

    def _through(self, cursor: Buffer, i: Number, type_: str) -> str:
        assert isinstance(i, int)
        types = f"(!llvm.ptr) -> !llvm.ptr, {cursor.element}"
        at = self.once(f"llvm.getelementptr {cursor.name}[{i}] : {types}")
        return self.once(
            f'"llvm.load"({at}) <{{alignment = 4 : i64}}> : (!llvm.ptr) -> {type_}'
        )

    def _at(self, buffer: Buffer, i: Number) -> str:
        return f"{buffer.name}[{self.name(i)}]"

    def _read(self, buffer: Buffer, text: str) -> str:
        return self.once(text) if buffer.read_only else self.emit(text)

    def load(self, buffer: Buffer, i: Number, count: Number | None = None) -> Vector:
        """The elements from i on. With `count`, only so many are read, and 0 follows."""
        zero = self.splat(0, buffer.element)
        if buffer.is_cursor:
            return replace(zero, name=self._through(buffer, i, zero.type))
        at = self._at(buffer, i)
        text = f"vector.load {at} : {buffer.type}, {zero.type}"
        if count is not None:
            mask = self.first(count)
            types = f"{buffer.type}, {mask.type}, {zero.type} into {zero.type}"
            text = f"vector.maskedload {at}, {mask.name}, {zero.name} : {types}"
        return Vector(self, self._read(buffer, text), buffer.element, self.lanes)

    def load_one(self, buffer: Buffer, i: Number) -> Vector:
        """One element, in every lane."""
        if buffer.is_cursor:
            item = self._through(buffer, i, buffer.element.name)
        else:
            text = f"memref.load {self._at(buffer, i)} : {buffer.type}"
            item = self._read(buffer, text)
        return self._in_every_lane(item, buffer.element)

    def load_word(self, buffer: Buffer, i: Number) -> Vector:
        """The 32 bits from element i on, in every lane."""
        if (count := 32 // buffer.element.bits) == 1:
            return self.load_one(buffer, i)
        type_ = f"vector<{count}x{buffer.element}>"
        text = f"vector.load {self._at(buffer, i)} : {buffer.type}, {type_}"
        word = Vector(self, self._read(buffer, text), buffer.element, count)
        return self._in_every_lane(self._lane(word.bits_as(I32)), I32)

    def store(
        self, x: Vector, buffer: Buffer, i: Number, count: Number | None = None
    ) -> None:
        """With `count`, no more than so many elements."""
        _same(x, buffer)
        at = self._at(buffer, i)
        # A masked store is slow, so only the last of a row is one.
        for _ in self.if_below(x.lanes - 1, x.lanes if count is None else count):
            self._lines.append(f"vector.store {x.name}, {at} : {buffer.type}, {x.type}")
        for _ in () if count is None else self.if_below(count, x.lanes):
            mask = self.first(count or 0)
            types = f"{buffer.type}, {mask.type}, {x.type}"
            self._lines.append(
                f"vector.maskedstore {at}, {mask.name}, {x.name} : {types}"
            )

    def store_one(self, x: Vector, buffer: Buffer, i: Number) -> None:
        _same(x, buffer)
        at = self._at(buffer, i)
        self._lines.append(f"memref.store {self._lane(x)}, {at} : {buffer.type}")

    def prefetch(self, buffer: Buffer, i: Number, nearest: bool = False) -> None:
        """Ask for a line in the second cache or the first. It may lie past the buffer."""
        at, level = self._at(buffer, i), 3 if nearest else 2
        self._lines.append(
            f"memref.prefetch {at}, read, locality<{level}>, data : {buffer.type}"
        )

    # Vectors

    def splat(self, value: float, element: Element = F32, lanes: int = 0) -> Vector:
        with np.errstate(over="ignore"):
            text = number(np.asarray(value).astype(element.dtype), element)
        lanes = lanes or self.lanes
        name = self.constant(f"dense<{text}> : vector<{lanes}x{element}>")
        return Vector(self, name, element, lanes)

    def _in_every_lane(self, item: str, element: Element) -> Vector:
        text = f"vector.broadcast {item} : {element} to vector<{self.lanes}x{element}>"
        return Vector(self, self.once(text), element, self.lanes)

    def _lane(self, x: Vector) -> str:
        return self.once(f"vector.extract {x.name}[0] : {x.element} from {x.type}")

    def _alike(self, operands: Sequence[Vector | float]) -> list[Vector]:
        like = next((x for x in operands if isinstance(x, Vector)), None)
        like = like or self.splat(0)
        found = [
            x if isinstance(x, Vector) else self.splat(x, like.element, like.lanes)
            for x in operands
        ]
        _same(*found)
        return found

    def apply(self, op: str, *operands: Vector | float) -> Vector:
        """An op whose operands and result have one type."""
        x, *_ = found = self._alike(operands)
        name = self.once(f"{op} {', '.join(x.name for x in found)} : {x.type}")
        return Vector(self, name, x.element, x.lanes)

    def intrinsic(self, name: str, element: Element, *operands: Vector) -> Vector:
        """One of LLVM's, whose result fills a register as its first operand does."""
        lanes = operands[0].lanes * operands[0].element.bits // element.bits
        names = ", ".join(x.name for x in operands)
        types = f"({', '.join(x.type for x in operands)}) -> vector<{lanes}x{element}>"
        text = f'llvm.call_intrinsic "llvm.{name}"({names}) : {types}'
        return Vector(self, self.once(text), element, lanes)

    def in_place(self, assembly: str, total: Vector, *operands: Vector) -> Vector:
        """An instruction of x86 that updates a register, just where it is written.

        `$0` is that, and the operands follow. With no register to spare, LLVM would move
        sums about and spill them.
        """
        names, types = zip(*((x.name, x.type) for x in (*operands, total)), strict=True)
        text = (
            f'llvm.inline_asm has_side_effects "{assembly}",'
            f' "=v,{"v," * len(operands)}0" {", ".join(names)}'
            f" : ({', '.join(types)}) -> {total.type}"
        )
        return replace(total, name=self.emit(text))

    def rounded(self, x: Vector) -> Vector:
        """To whole numbers, in one instruction, where IREE would take some thirty."""
        text = f"llvm.intr.roundeven({x.name}) : ({x.type}) -> {x.type}"
        return replace(x, name=self.once(text))

    def fma(self, a: Vector, b: Vector | float, c: Vector | float) -> Vector:
        return self.apply("vector.fma", a, b, c)

    def compare(self, predicate: str, a: Vector, b: Vector | float) -> Vector:
        """By a predicate of `arith`, such as `olt`."""
        op = "cmpf" if a.element.is_float else "cmpi"
        return Vector(
            self, self.apply(f"arith.{op} {predicate},", a, b).name, I1, a.lanes
        )

    def select(self, condition: Vector, a: Vector | float, b: Vector | float) -> Vector:
        x, y = self._alike([a, b])
        names = f"{condition.name}, {x.name}, {y.name}"
        name = self.once(f"arith.select {names} : {condition.type}, {x.type}")
        return Vector(self, name, x.element, x.lanes)

    def at_least(self, x: Vector, bound: Vector | float) -> Vector:
        """A maximum in one instruction. It keeps a NaN of x, and passes over the bound's."""
        return self.select(self.compare("olt", x, bound), bound, x)

    def at_most(self, x: Vector, bound: Vector | float) -> Vector:
        return self.select(self.compare("ogt", x, bound), bound, x)

    def first(self, count: Number) -> Vector:
        """True in the first `count` lanes. It may be negative, or more than there are."""
        text = f"vector.create_mask {self.name(count)} : vector<{self.lanes}xi1>"
        return Vector(self, self.once(text), I1, self.lanes)

    def shuffled(
        self, x: Vector, lanes: Sequence[int], y: Vector | None = None
    ) -> Vector:
        """These lanes, in turn, of x followed by y."""
        _same(x, y := y or x)
        text = f"vector.shuffle {x.name}, {y.name} {list(lanes)} : {x.type}, {y.type}"
        return Vector(self, self.once(text), x.element, len(lanes))

    def across(self, x: Vector, kind: str) -> Vector:
        """All lanes combined, in every lane."""
        flags = " fastmath<reassoc>" if x.element.is_float else ""
        text = f"vector.reduction <{kind}>, {x.name}{flags} : {x.type} into {x.element}"
        return self._in_every_lane(self.once(text), x.element)

    def _halves_swapped(self, x: Vector, y: Vector, half: int) -> tuple[Vector, Vector]:
        """In each run of two halves, the second of x changes places with the first of y."""
        lanes, n = range(self.lanes), self.lanes
        low = [n + i - half if i & half else i for i in lanes]
        high = [n + i if i & half else i + half for i in lanes]
        return self.shuffled(x, low, y), self.shuffled(x, high, y)

    def transposed(self, rows: Sequence[Vector]) -> list[Vector]:
        """The columns of a square whose side is a power of two."""
        found = list(rows)
        for half in (1 << n for n in range(self.lanes.bit_length() - 1)):
            for i in (i for i in range(self.lanes) if not i & half):
                found[i], found[i + half] = self._halves_swapped(
                    found[i], found[i + half], half
                )
        return found

    def each_across(self, rows: Sequence[Vector]) -> Vector:
        """The sum of each row of such a square, in its own lane."""
        for half in (1 << n for n in range(self.lanes.bit_length() - 1)):
            pairs = zip(rows[::2], rows[1::2], strict=True)
            rows = [x + y for x, y in (self._halves_swapped(*p, half) for p in pairs)]
        return rows[0]

    def whole(self, x: Vector) -> Index:
        """The whole number that is in every lane."""
        word = self.once(f"arith.fptosi {self._lane(x)} : {x.element} to i32")
        return Index(self, self.once(f"arith.index_cast {word} : i32 to index"))

    def if_none(self, condition: Vector) -> Iterator[None]:
        """Write what is done only if no lane is true, by a `for` over this."""
        text = f"vector.reduction <or>, {condition.name} : {condition.type} into i1"
        yield from self._region(f"scf.if {self.once(text)} {{ }} else")

    # The whole

    def _opening(self, buffers: Sequence[Buffer]) -> list[str]:
        self._lines, self._scopes = [], [{}]
        for x in buffers:
            size = (
                "" if isinstance(x.size, int) else f"{{{self.name(self.size(x.size))}}}"
            )
            self._lines.append(
                f"{x.name} = stream.binding.subspan {x.name}_binding[{self.name(0)}]"
                f" : !stream.binding -> {x.type}{size}"
            )
        alloca = '"memref.alloca"() <{alignment = 64, operandSegmentSizes = array<i32: 0, 0>}>'
        return [
            *(
                f"{name} = arith.constant {text}"
                for text, name in self._constants.items()
            ),
            *self._lines,
            "%workgroup = stream.dispatch.workgroup.id[0] : index",
            *(f"{x.name} = {alloca} : () -> {x.type}" for x in self._scratch),
        ]

    def finished(
        self, kind: str, workgroups: Dim, work: Sequence[tuple[str, float]] = ()
    ) -> Value:
        """The term for what this code writes to `output`."""
        buffers, lines = [*self._operands.values(), self.output], self._lines
        body = "\n".join([*self._opening(buffers), *lines, "return"])
        arguments = [f"{x.name}_binding: !stream.binding" for x in buffers]
        arguments[-1:-1] = [f"{n.name}: index" for n in self._sizes.values()]
        rest = f"({', '.join(arguments)}) {{\n{body} }}"
        name = f"{kind}_{hashlib.sha256(rest.encode()).hexdigest()[:10]}"
        source = Source(kind, name, f"func.func @{name}{rest}")
        sizes = tuple(self._sizes)
        return dispatch([*self._operands], source, sizes, workgroups, self._type, work)
