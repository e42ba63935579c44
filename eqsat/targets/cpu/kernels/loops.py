"""The indices and the loops of a kernel, written by running Python over them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, MutableSequence, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from eqsat.ir.sizes import Dim, Size


@dataclass(frozen=True)
class Index:
    """A number that is known at run time: a value plus a constant."""

    code: Loops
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

    # Nothing negative is divided.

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


class Loops:
    """The lines of a function's body, and what is in scope at the last."""

    def __init__(self) -> None:
        self._names = (f"%v{i}" for i in itertools.count())
        self._constants: dict[str, str] = {}
        self._lines: list[str] = []
        self._scopes: list[dict[str, str]] = [{}]
        self._sizes: dict[Dim, Index] = {}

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
        return self._constants.setdefault(text, f"%c{len(self._constants)}")

    def name(self, n: Number) -> str:
        if isinstance(n, int):
            return self.constant(f"{n} : index")
        if not n.offset:
            return n.name
        return self.once(f"arith.addi {n.name}, {self.name(n.offset)} : index")

    def combined(self, op: str, a: Number, b: Number) -> Index:
        text = f"arith.{op} {self.name(a)}, {self.name(b)} : index"
        return Index(self, self.once(text))

    def given(self, dim: Dim) -> Number:
        """A size that the caller works out, so that kernels which differ in it are one."""
        if isinstance(dim, int):
            return dim
        return self._sizes.setdefault(dim, Index(self, f"%size{len(self._sizes)}"))

    def size(self, dim: Dim) -> Number:
        if isinstance(dim, int):
            return dim
        total: Number = 0
        for atoms, factor in dim.terms:
            term: Number = factor
            for atom in atoms:
                term = term * self.given(Size.of(atom))
            total = total + term
        return total

    def digits(self, n: Number, sizes: Sequence[Dim]) -> list[Number]:
        """The position of element n in a tensor of this shape."""
        found: list[Number] = []
        for size in map(self.size, reversed(sizes[1:])):
            found.append(n % size)
            n = n // size
        return [0 if sizes[0] == 1 else n, *reversed(found)] if sizes else []

    def spread(
        self, first: Number, count: int, size: Dim, width: int = 1
    ) -> list[Number]:
        """`count` places from `first` on, each `width` wide, that stay within `size`.

        Those that would not are moved back, and repeat work that gives the same result.
        A vector along a dynamic size cannot move back, and is masked where it is used.
        """
        if isinstance(size, int) and size >= count * width:
            whole = count * width
            start = least(first, size - whole) if size % whole else first
            return [start + i * width for i in range(count)]
        if width > 1 and not isinstance(size, int):
            return [first + i * width for i in range(count)]
        return [least(first + i * width, self.size(size) - width) for i in range(count)]

    @property
    def workgroup(self) -> Index:
        return Index(self, "%workgroup")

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
        carried: MutableSequence[Any] | None = None,
    ) -> Iterator[Number]:
        """Write a loop by a `for` over this. Its body updates the `carried` vectors."""
        if isinstance(stop, int) and isinstance(start, int) and stop - start <= step:
            yield from range(start, stop, step)
            return
        i, loop = next(self._names), next(self._names)
        bounds = f"{i} = {self.name(start)} to {self.name(stop)} step {self.name(step)}"
        if not carried:
            for _ in self._region(f"scf.for {bounds}"):
                yield Index(self, i)
            return
        inner = [replace(x, name=next(self._names)) for x in carried]
        pairs = ", ".join(
            f"{a.name} = {b.name}" for a, b in zip(inner, carried, strict=True)
        )
        types = ", ".join(x.type for x in inner)
        opening = (
            f"{loop}:{len(inner)} = scf.for {bounds} iter_args({pairs}) -> ({types})"
        )
        for _ in self._region(opening):
            carried[:] = inner
            yield Index(self, i)
            names = ", ".join(x.name for x in carried)
            self._lines.append(f"scf.yield {names} : {types}")
        carried[:] = [replace(x, name=f"{loop}#{j}") for j, x in enumerate(inner)]

    def if_below(self, a: Number, b: Number) -> Iterator[None]:
        """Write what is done only if a < b, by a `for` over this."""
        if isinstance(a, int) and isinstance(b, int):
            yield from [None] if a < b else []
            return
        holds = self.once(f"arith.cmpi slt, {self.name(a)}, {self.name(b)} : index")
        yield from self._region(f"scf.if {holds}")
