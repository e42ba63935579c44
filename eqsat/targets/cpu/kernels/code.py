"""The text of one dispatch, written by running Python over indices and vectors."""

from __future__ import annotations

import functools
import hashlib
import itertools
import platform
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from eqsat.formats.mlir.emitter import number
from eqsat.ir.sizes import Atom, Dim, Shape, Size
from eqsat.ir.types import F32, Type
from eqsat.ir.value import Value
from eqsat.targets.cpu.kernels.call import Source, dispatch
from eqsat.targets.profile import host_features

_MEMORY = "memref<?xf32>"


class Machine(NamedTuple):
    lanes: int  #: the elements of f32 in a vector register
    registers: int


@functools.cache
def host() -> Machine:
    features = host_features().split()
    if "avx512f" in features:
        return Machine(16, 32)
    if platform.machine().lower() in ("aarch64", "arm64"):
        return Machine(4, 32)
    return Machine(8 if "avx" in features else 4, 16)


@dataclass(frozen=True)
class Index:
    """A number that is known at run time: a value plus a constant. None is negative."""

    code: Code
    name: str
    offset: int = 0

    def __add__(self, other: Number) -> Index:
        if isinstance(other, int):
            return Index(self.code, self.name, self.offset + other)
        name = self.code.once(f"arith.addi {self.name}, {other.name} : index")
        return Index(self.code, name, self.offset + other.offset)

    def __mul__(self, other: Number) -> Number:
        if not isinstance(other, int):
            return self.code.combined("muli", self, other)
        if other in (0, 1):
            return self if other else 0
        return (
            self.code.combined("muli", self + -self.offset, other) + self.offset * other
        )

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Number) -> Number:
        return self + other * -1

    def __rsub__(self, other: Number) -> Number:
        return self * -1 + other

    def __floordiv__(self, other: Number) -> Number:
        return self if other == 1 else self.code.combined("divui", self, other)

    def __rfloordiv__(self, other: Number) -> Number:
        return self.code.combined("divui", other, self)

    def __mod__(self, other: Number) -> Number:
        return 0 if other == 1 else self.code.combined("remui", self, other)

    def __rmod__(self, other: Number) -> Number:
        return self.code.combined("remui", other, self)


Number: TypeAlias = int | Index


def least(a: Number, b: Number) -> Number:
    if isinstance(a, Index):
        return a.code.combined("minsi", a, b)
    return least(b, a) if isinstance(b, Index) else min(a, b)


def covering(size: Dim, step: int) -> Dim:
    """How many steps cover a size."""
    return (size + (step - 1)) // step


@dataclass(frozen=True)
class Vector:
    code: Code
    name: str

    def _with(self, op: str, other: Vector | float) -> Vector:
        return self.code.apply(f"arith.{op}", self, other)

    def __add__(self, other: Vector | float) -> Vector:
        return self._with("addf", other)

    def __sub__(self, other: Vector | float) -> Vector:
        return self._with("subf", other)

    def __mul__(self, other: Vector | float) -> Vector:
        return self._with("mulf", other)

    def __truediv__(self, other: Vector | float) -> Vector:
        return self._with("divf", other)


class Memory(NamedTuple):
    """A flat buffer of f32."""

    name: str
    type: str = _MEMORY
    read_only: bool = False


class Code:
    """A dispatch that is being written. All its vectors have `lanes` elements."""

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        self.floats, self.bits = (f"vector<{lanes}x{t}>" for t in ("f32", "i1"))
        self.output = Memory("%output")
        self._names = (f"%v{i}" for i in itertools.count())
        self._head: dict[str, str] = {}
        self._scratch: list[str] = []
        self._lines: list[str] = []
        self._scopes: list[dict[str, str]] = [{}]
        self._operands: dict[Value, Memory] = {}
        self._atoms: dict[Atom, Index] = {}

    def emit(self, text: str) -> str:
        self._lines.append(f"{(name := next(self._names))} = {text}")
        return name

    def once(self, text: str) -> str:
        """An op without effects, unless it is in scope already."""
        for scope in self._scopes:
            if text in scope:
                return scope[text]
        return self._scopes[-1].setdefault(text, self.emit(text))

    def constant(self, text: str) -> str:
        return self._head.setdefault(text, f"%c{len(self._head)}")

    # Indices

    def name(self, n: Number) -> str:
        if isinstance(n, int):
            return self.constant(f"{n} : index")
        if not n.offset:
            return n.name
        return self.once(f"arith.addi {n.name}, {self.name(n.offset)} : index")

    def combined(self, op: str, a: Number, b: Number) -> Index:
        text = f"arith.{op} {self.name(a)}, {self.name(b)} : index"
        return Index(self, self.once(text))

    def size(self, dim: Dim) -> Number:
        if isinstance(dim, int):
            return dim
        total: Number = 0
        for atoms, factor in dim.terms:
            term: Number = factor
            for atom in atoms:
                new = Index(self, f"%size{len(self._atoms)}")
                term = term * self._atoms.setdefault(atom, new)
            total = total + term
        return total

    def digits(self, n: Number, sizes: Sequence[Dim]) -> list[Number]:
        """The position of element n in a tensor of this shape."""
        found: list[Number] = []
        for size in map(self.size, reversed(sizes[1:])):
            found.append(n % size)
            n = n // size
        return [0 if sizes[0] == 1 else n, *reversed(found)] if sizes else []

    @property
    def workgroup(self) -> Index:
        return Index(self, "%workgroup")

    # Control

    def _region(self, opening: str) -> Iterator[None]:
        self._lines.append(f"{opening} {{")
        self._scopes.append({})
        yield
        self._scopes.pop()
        self._lines.append("}")

    def range(
        self,
        stop: Number,
        start: Number = 0,
        step: int = 1,
        carried: list[Vector] | None = None,
    ) -> Iterator[Number]:
        """Write a loop by a `for` over this. Its body updates `carried` in place."""
        if isinstance(stop, int) and isinstance(start, int) and stop - start <= step:
            yield from range(start, stop, step)
            return
        i, loop = next(self._names), next(self._names)
        bounds = f"{i} = {self.name(start)} to {self.name(stop)} step {self.name(step)}"
        if not carried:
            for _ in self._region(f"scf.for {bounds}"):
                yield Index(self, i)
            return
        inner = [Vector(self, next(self._names)) for _ in carried]
        pairs = ", ".join(
            f"{a.name} = {b.name}" for a, b in zip(inner, carried, strict=True)
        )
        types = ", ".join([self.floats] * len(carried))
        opening = (
            f"{loop}:{len(inner)} = scf.for {bounds} iter_args({pairs}) -> ({types})"
        )
        for _ in self._region(opening):
            carried[:] = inner
            yield Index(self, i)
            self._lines.append(
                f"scf.yield {', '.join(v.name for v in carried)} : {types}"
            )
        carried[:] = [Vector(self, f"{loop}#{j}") for j in range(len(inner))]

    def if_below(self, a: Number, b: Number) -> Iterator[None]:
        """Write what is done only if a < b, by a `for` over this."""
        if isinstance(a, int) and isinstance(b, int):
            yield from [None] * (a < b)
            return
        holds = self.once(f"arith.cmpi slt, {self.name(a)}, {self.name(b)} : index")
        yield from self._region(f"scf.if {holds}")

    def if_none(self, condition: Vector) -> Iterator[None]:
        """Write what is done only if no lane is true, by a `for` over this."""
        some = self.once(
            f"vector.reduction <or>, {condition.name} : {self.bits} into i1"
        )
        yield from self._region(f"scf.if {some} {{ }} else")

    # Memory

    def operand(self, x: Value) -> Memory:
        new = Memory(f"%operand{len(self._operands)}", read_only=True)
        return self._operands.setdefault(x, new)

    def scratch(self, count: int) -> Memory:
        """A buffer on the stack."""
        made = Memory(next(self._names), f"memref<{count}xf32>")
        alloca = '"memref.alloca"() <{alignment = 64, operandSegmentSizes = array<i32: 0, 0>}>'
        self._scratch.append(f"{made.name} = {alloca} : () -> {made.type}")
        return made

    def _at(self, memory: Memory, i: Number) -> str:
        return f"{memory.name}[{self.name(i)}]"

    def _read(self, memory: Memory, text: str) -> str:
        return self.once(text) if memory.read_only else self.emit(text)

    def load(self, memory: Memory, i: Number, count: Number | None = None) -> Vector:
        """The elements from i on. With `count`, only so many are read, and 0 follows."""
        at, types = self._at(memory, i), f"{memory.type}, {self.floats}"
        if count is None:
            return Vector(self, self._read(memory, f"vector.load {at} : {types}"))
        operands = f"{at}, {self.first(count).name}, {self.splat(0).name}"
        types = f"{memory.type}, {self.bits}, {self.floats} into {self.floats}"
        return Vector(
            self, self._read(memory, f"vector.maskedload {operands} : {types}")
        )

    def load_one(self, memory: Memory, i: Number) -> Vector:
        """One element, in every lane."""
        text = f"memref.load {self._at(memory, i)} : {memory.type}"
        return self._spread(self._read(memory, text))

    def store(self, x: Vector, memory: Memory, i: Number) -> None:
        at = self._at(memory, i)
        self._lines.append(
            f"vector.store {x.name}, {at} : {memory.type}, {self.floats}"
        )

    def store_one(self, x: Vector, memory: Memory, i: Number, lane: int = 0) -> None:
        item = self.once(f"vector.extract {x.name}[{lane}] : f32 from {self.floats}")
        self._lines.append(
            f"memref.store {item}, {self._at(memory, i)} : {memory.type}"
        )

    def prefetch(self, memory: Memory, i: Number) -> None:
        """Ask for a line in the second cache. It may lie outside the buffer."""
        at = self._at(memory, i)
        self._lines.append(
            f"memref.prefetch {at}, read, locality<2>, data : {memory.type}"
        )

    # Vectors

    def splat(self, value: float) -> Vector:
        with np.errstate(over="ignore"):
            text = number(np.asarray(value, np.float32), F32)
        return Vector(self, self.constant(f"dense<{text}> : {self.floats}"))

    def _spread(self, item: str) -> Vector:
        return Vector(
            self, self.once(f"vector.broadcast {item} : f32 to {self.floats}")
        )

    def _listed(self, operands: Sequence[Vector | float]) -> str:
        return ", ".join(
            (x if isinstance(x, Vector) else self.splat(x)).name for x in operands
        )

    def apply(self, op: str, *operands: Vector | float, type_: str = "") -> Vector:
        return Vector(
            self, self.once(f"{op} {self._listed(operands)} : {type_ or self.floats}")
        )

    def fma(self, a: Vector, b: Vector | float, c: Vector | float) -> Vector:
        return self.apply("vector.fma", a, b, c)

    def select(self, condition: Vector, a: Vector | float, b: Vector | float) -> Vector:
        return self.apply(
            "arith.select", condition, a, b, type_=f"{self.bits}, {self.floats}"
        )

    def at_least(self, x: Vector, bound: Vector | float) -> Vector:
        """A maximum in one instruction. It keeps a NaN of x, and passes over the bound's."""
        return self.select(self.apply("arith.cmpf ogt,", bound, x), bound, x)

    def at_most(self, x: Vector, bound: Vector | float) -> Vector:
        return self.select(self.apply("arith.cmpf olt,", bound, x), bound, x)

    def first(self, count: Number) -> Vector:
        """True in the first `count` lanes. It may be negative, or more than there are."""
        return Vector(
            self, self.once(f"vector.create_mask {self.name(count)} : {self.bits}")
        )

    def shuffled(self, x: Vector, lanes: Sequence[int]) -> Vector:
        """These lanes of x, in turn."""
        text = f"vector.shuffle {x.name}, {x.name} {list(lanes)}"
        return Vector(self, self.once(f"{text} : {self.floats}, {self.floats}"))

    def whole(self, x: Vector) -> Index:
        """The whole number that is in every lane."""
        item = self.once(f"vector.extract {x.name}[0] : f32 from {self.floats}")
        word = self.once(f"arith.fptosi {item} : f32 to i32")
        return Index(self, self.once(f"arith.index_cast {word} : i32 to index"))

    def across(self, x: Vector, kind: str) -> Vector:
        """All lanes combined, in every lane."""
        text = f"vector.reduction <{kind}>, {x.name} fastmath<reassoc>"
        return self._spread(self.once(f"{text} : {self.floats} into f32"))

    # The whole

    def finished(self, kind: str, shape: Shape, workgroups: Dim) -> Value:
        """The term for what this code writes to `output`."""
        buffers = [*self._operands.values(), self.output]
        arguments = [f"{m.name}_binding: !stream.binding" for m in buffers]
        arguments[-1:-1] = [f"{n.name}: index" for n in self._atoms.values()]
        zero, endless = self.name(0), self.name(1 << 40)
        body = "\n".join(
            [
                f"func.func @{kind}({', '.join(arguments)}) {{",
                *(
                    f"{name} = arith.constant {text}"
                    for text, name in self._head.items()
                ),
                *(
                    f"{m.name} = stream.binding.subspan {m.name}_binding[{zero}]"
                    f" : !stream.binding -> {m.type}{{{endless}}}"
                    for m in buffers
                ),
                "%workgroup = stream.dispatch.workgroup.id[0] : index",
                *self._scratch,
                *self._lines,
                "return }",
            ]
        )
        name = f"{kind}_{hashlib.sha256(body.encode()).hexdigest()[:10]}"
        source = Source(name, body.replace(f"@{kind}(", f"@{name}(", 1))
        sizes = tuple(Size.of(atom) for atom in self._atoms)
        return dispatch([*self._operands], source, sizes, workgroups, Type(shape, F32))
