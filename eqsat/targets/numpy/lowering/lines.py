"""Turns a function's ops into lines of Python whose operands are neutral terms.

An op that is only a value adds no line: it is lifted, and its term is printed where a
line first needs it. So dead terms vanish, and rules see across ops.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from eqsat.errors import Declined, Unsupported
from eqsat.formats.mlir.lift import Lifted, Scope
from eqsat.formats.mlir.program import Block, Operation, Ssa
from eqsat.formats.mlir.scope import STRUCTURED
from eqsat.formats.mlir.shapes import as_size
from eqsat.ir.registry import Registry
from eqsat.ir.sizes import Dim, Size, Symbol
from eqsat.ir.types import INDEX, Type
from eqsat.ir.value import Value
from eqsat.ops.constants import array_of, empty, leaf
from eqsat.ops.movement import unbroadcast
from eqsat.targets.numpy.lowering.symbols import SymbolTable

#: The line that counts a step against `max_steps`. A saved file has none.
TICK = "tick()"


@dataclass
class Line:
    """A statement. `{0}`, `{1}`, ... in its text stand for its operands."""

    text: str
    operands: Sequence[Value | str]
    origin: Operation
    body: list[Line] | None = None
    binds: str = ""  #: a size that it defines, without whose use it is dropped


@dataclass(frozen=True, eq=False)
class Name:
    """Keys a leaf that is a Python expression, as it is at one moment."""

    text: str


def named(text: str, type_: Type) -> Value:
    return leaf(Name(text), type_)


def slots(count: int, start: int = 0) -> str:
    return ", ".join(f"{{{i}}}" for i in range(start, start + count))


class Located(Unsupported):
    """An `Unsupported` that already says where."""


Statement = Callable[["Lowerer", Operation], None]
STATEMENTS: Registry[str, Statement] = Registry()
#: Register `function(lowerer, op)` as the way to run these MLIR ops.
statement = STATEMENTS.of


@dataclass(eq=False)
class Lowerer(Scope):
    """Collects the lines of one function."""

    symbols: SymbolTable
    function: Operation
    op: Operation  #: the one being lowered
    values: dict[Ssa, Value] = field(default_factory=dict)
    lines: list[Line] = field(default_factory=list)
    names: dict[Ssa, str] = field(default_factory=dict)
    origins: dict[Value, Operation] = field(default_factory=dict)
    callees: list[Operation] = field(default_factory=list)
    loops: list[str] = field(default_factory=list)  #: what `linalg.index` reads
    has_sizes: bool = False  #: whether a line defines a dynamic size

    @functools.cached_property
    def used(self) -> set[Ssa]:
        return {ssa for op in self.function.walk() for ssa in op.operands}

    def name(self, ssa: Ssa) -> str:
        """The variable of a value that statements set."""
        return self.names.get(ssa) or f"v{ssa.id}"

    def value(self, ssa: Ssa) -> Value:
        found = super().value(ssa)
        if ssa.type.kind == "memref":  # its contents change, so no term is shared
            return named(self.name(ssa), found.type)
        return found

    def size(self, ssa: Ssa) -> Dim:
        if as_size(self.value(ssa)) is None:
            self._bind(Symbol(ssa.id, None), "int({0})", self.value(ssa))
        return super().size(ssa)

    def emit(self, text: str, *operands: Value | Ssa | str) -> None:
        terms = [self.value(v) if isinstance(v, Ssa) else v for v in operands]
        self.lines.append(Line(text, terms, self.op))

    @contextlib.contextmanager
    def nested(self, header: str, *operands: Value | Ssa | str) -> Iterator[None]:
        """Put the lines that follow under `header`."""
        self.emit(header, *operands)
        outer, op = self.lines, self.op
        self.lines = outer[-1].body = []
        try:
            yield
        finally:
            self.lines, self.op = outer, op

    def _bind(self, symbol: Symbol, text: str, operand: Value | str) -> None:
        line = Line(f"{symbol} = {text}", [operand], self.op, binds=repr(symbol))
        self.lines.append(line)
        self.has_sizes = True

    def declare(self, variables: Sequence[Ssa]) -> None:
        """Note that these variables have just been set, and read their sizes."""
        for ssa in variables:
            self.values.pop(ssa, None)
            type_, name = self.value(ssa).type, self.name(ssa)
            for axis, size in enumerate(type_.shape):
                if isinstance(size, Size):
                    self._bind(Symbol(ssa.id, axis), f"{{0}}.shape[{axis}]", name)
            if ssa.type.kind == "scalar" and type_.element is INDEX:
                self._bind(Symbol(ssa.id, None), "int({0})", name)

    def define(self, ssa: Ssa, text: str, *operands: Value | Ssa | str) -> None:
        """Set a value's variable to an expression, here and now."""
        self.emit(f"{self.name(ssa)} = {text}", *operands)
        self.declare([ssa])

    def assign(self, variables: Sequence[Ssa], values: Sequence[Value | Ssa]) -> None:
        """Set several variables at once."""
        if variables:
            targets = ", ".join(map(self.name, variables))
            self.emit(f"{targets} = {slots(len(values))}", *values)

    def pin(self, used: Sequence[Ssa]) -> None:
        """Compute values now, so that other blocks do not each compute them again."""
        for ssa in used:
            term = self.value(ssa)
            free = term.op in (leaf, empty) or unbroadcast(term).is_constant
            is_size = ssa.type.text == "index" and as_size(term) is not None
            if not (free or is_size or ssa.type.kind == "shape"):
                self.assign([ssa], [term])
                self.values[ssa] = named(self.name(ssa), term.type)

    def check(self, lifted: Lifted) -> None:
        for condition, message in lifted.checks:
            if not (condition.is_constant and array_of(condition).all()):
                self.emit("check({0}, {1})", condition, repr(message))

    def accept(self, op: Operation, lifted: Lifted) -> None:
        """Take lifted terms as the op's results."""
        self.check(lifted)
        for ssa, term in zip(op.results, lifted.results, strict=True):
            if term is not None:
                self.values[ssa] = term
                self.origins.setdefault(term, op)

    @contextlib.contextmanager
    def at(self, op: Operation) -> Iterator[None]:
        """Make `op` the origin of lines and of errors."""
        outer, self.op = self.op, op
        try:
            yield
        except Located:
            raise
        except (Unsupported, Declined) as error:
            reason = str(error).removeprefix(f"{op.name}: ")
            reason = reason.replace(f"{op.name} is", "it is")
            message = f"{op.location}: cannot evaluate {op.name}: {reason}"
            raise Located(message) from None
        self.op = outer

    def run(self, block: Block) -> Operation:
        """Lower all of a block but its terminator, which is returned."""
        *inner, last = block.operations
        for op in inner:
            with self.at(op):
                key = STRUCTURED if op.indexing_maps is not None else op.name
                if key in STATEMENTS:
                    STATEMENTS[key](self, op)
                else:
                    self.accept(op, self.lift(op))
        return last
