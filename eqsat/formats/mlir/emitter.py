"""Writing neutral terms as MLIR ops, in whichever dialect."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass, replace

import numpy as np

from eqsat.errors import Unsupported
from eqsat.extract.dialect import Dialect
from eqsat.formats.mlir.edits import Edit, NewOp, Register
from eqsat.formats.mlir.program import Block, MlirType, Operation, Ssa
from eqsat.ir.data import Data, compact
from eqsat.ir.sizes import Symbol, lone_symbol
from eqsat.ir.types import F64, Array, Element, Type
from eqsat.ir.value import Value
from eqsat.ir.walks import in_build_order, postorder, rebuild
from eqsat.ops.constants import array_of, leaf, literal
from eqsat.ops.movement import canonical

#: Constants with more elements than this are written as resources.
INLINE = 256


@dataclass(frozen=True)
class MlirDialect(Dialect):
    """How to write neutral terms in one family of MLIR's dialects."""

    #: Writes one term that `lower` accepted, or a constant.
    write: Callable[[Emitter, Value], Register]
    #: Writes a constant, in the wanted type if it can.
    constant: Callable[[Emitter, Value, MlirType], Register]
    #: Ops, by name, that are written only where they are first used.
    lazy: frozenset[str] = frozenset()
    #: Gives a tensor another type for the same bits, where the dialect has ops for that.
    retype: Callable[[Emitter, Register, MlirType], Register] | None = None


def number(value: Array, element: Element) -> str:
    """One element as an MLIR literal that keeps every bit."""
    if element.kind == "bool":
        return "true" if value else "false"
    if element.kind == "int":
        return str(int(value))
    if element.kind == "complex":
        part = element.part
        return f"({number(value.real, part)}, {number(value.imag, part)})"
    if np.isfinite(value):
        return f"{float(value):.17e}"
    return "0x" + np.asarray(value).tobytes()[::-1].hex().upper()


def quoted(text: str) -> str:
    """An MLIR string literal."""
    plain = (
        chr(b) if 31 < b < 127 and b not in b'"\\%' else f"\\{b:02X}"
        for b in text.encode(errors="replace")
    )
    return f'"{"".join(plain)}"'


def _attribute(value: object) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_attribute, value))}]"
    if isinstance(value, float):
        return f"{number(np.asarray(value), F64)} : f64"
    if isinstance(value, str | int):
        return quoted(value) if isinstance(value, str) else str(value).lower()
    raise Unsupported(f"MLIR has no attribute for {value!r}")


def _nested(array: Array, element: Element) -> str:
    if not array.ndim:
        return number(array, element)
    return f"[{', '.join(_nested(array[i, ...], element) for i in range(len(array)))}]"


class Emitter:
    """Collects the new contents of one block."""

    def __init__(
        self, block: Block, dialect: MlirDialect, names: dict[Value, str] | None = None
    ) -> None:
        """`names` has those of the resources that other blocks have written."""
        self.dialect = dialect
        #: What new ops take for their location.
        self.place: Operation | str = next(iter(block.operations), "")
        self.edit = Edit(block, [])
        self.registers: dict[Value, Register] = {}
        #: The argument and the axis that a dynamic size is read from, where a graph says.
        self.axes: dict[Symbol, tuple[int, int]] = {}
        named = (v for op in block.operations for v in (*op.reads, *op.results))
        self._sources = {ssa.id: ssa for ssa in (*block.arguments, *named)}
        self._top: dict[str, NewOp] = {}
        self._inputs: dict[Ssa, Register] = {}
        self._written: dict[str, Register] = {}
        self._names: Iterator[str] = (f"%e{i}" for i in itertools.count())
        self._resources = {} if names is None else names

    def __call__(self, value: Value) -> Register:
        """Where `value` is, in whatever type it has there. Writes it if need be."""
        value = canonical(value)
        if value not in self.registers:
            if value.op is leaf:
                return self.existing(value.key)
            write = (
                Emitter._declared
                if value.op.mlir_name and not value.is_constant
                else self.dialect.write
            )
            self.registers[value] = write(self, value)
        return self.registers[value]

    def given(self, inputs: Sequence[Value]) -> list[Register]:
        """Take these leaves for the block's arguments, and give their registers."""
        for x, ssa in zip(inputs, self.edit.block.arguments, strict=True):
            self.registers[x] = self.existing(ssa)
            for axis, size in enumerate(x.shape):
                if symbol := lone_symbol(size):
                    self.axes.setdefault(symbol, (ssa.id, axis))
        return [*map(self.existing, self.edit.block.arguments)]

    def last_forms(self, roots: Sequence[Value], fuse: bool) -> dict[Value, Value]:
        """What to write for the roots and each term under them: lowered, fused and mended."""
        dialect, done = self.dialect, set[Value]()
        terms = in_build_order(postorder(roots, constants=False))
        legal = rebuild(terms, {}, lambda term: dialect.legalize(term, done))
        final = dialect.finished([legal.get(root, root) for root in roots], (), fuse)
        forms = {term: legal.get(term, term) for term in (*terms, *roots)}
        return {term: final.get(form, form) for term, form in forms.items()}

    def write(self, forms: Sequence[Value]) -> None:
        """Write last forms, each after what it needs."""
        for term in in_build_order(postorder(forms, self.registers, constants=False)):
            if term.op.name not in self.dialect.lazy:
                self(term)

    def written(self, roots: Sequence[Value]) -> list[Value]:
        """Write neutral terms over leaves and constants, and give their last forms."""
        final = self.last_forms(roots, fuse=True)
        self.write(found := [final[root] for root in roots])
        return found

    def _declared(self, value: Value) -> Register:
        """A user's op, in the generic form."""
        operands, result = [*map(self.tensor, value.args)], MlirType.tensor(value.type)
        pairs = zip(value.op.attr_names, value.attrs, strict=True)
        attributes = ", ".join(f"{quoted(name)} = {_attribute(a)}" for name, a in pairs)
        names, types = (
            ", ".join(map(str, operands)),
            ", ".join(r.type.text for r in operands),
        )
        text = f"{quoted(value.op.mlir_name)}({names}) {{{attributes}}} : ({types}) -> {result}"
        return self.emit(text, result)

    def existing(self, ssa: Ssa | int) -> Register:
        """A value of the input, or the one with this id."""
        ssa = self._sources[ssa] if isinstance(ssa, int) else ssa
        if ssa in self.edit.replacements:
            return self.edit.replacements[ssa]
        if ssa not in self._inputs:
            self._inputs[ssa] = Register(next(self._names), ssa.type, ssa)
        return self._inputs[ssa]

    def typed(self, value: Value, type_: MlirType) -> Register:
        """`value` in exactly this type."""
        if value.is_constant and (type_.kind == "scalar" or "!quant" in type_.text):
            return self.converted(self.dialect.constant(self, value, type_), type_)
        return self.converted(self(value), type_)

    def tensor(self, value: Value) -> Register:
        return self.typed(value, MlirType.tensor(value.type))

    def scalar(self, value: Value) -> Register:
        return self.typed(value, MlirType.scalar(value.element))

    def shaped(self, value: Value, scalar: bool = True) -> Register:
        """`value` in any type whose elements are plain: a memref too, or a scalar."""
        have = self(value).type
        plain = have.element_text == value.element.name and have.shape is not None
        return (
            self(value)
            if plain and (scalar or have.kind != "scalar")
            else self.tensor(value)
        )

    def call(
        self,
        name: str,
        operands: Sequence[Register],
        attributes: str,
        type_: Type,
        element_text: str = "",
    ) -> Register:
        """An op in the form `name operands {attributes} : (types) -> type`."""
        result = MlirType.tensor(type_, element_text)
        names = ", ".join(r.name for r in operands)
        types = ", ".join(r.type.text for r in operands)
        return self.emit(
            f"{name} {names} {{{attributes}}} : ({types}) -> {result}", result
        )

    def once(self, text: str, type_: MlirType) -> Register:
        """Like `emit`, unless the same op has been written before."""
        if text not in self._written:
            self._written[text] = self.emit(text, type_)
        return self._written[text]

    def emit_all(self, text: str, types: Sequence[MlirType]) -> tuple[Register, ...]:
        """Append the op `results = text`."""
        made = self._new(text, types)
        self.edit.operations.append(made)
        return made.results

    def emit(self, text: str, type_: MlirType) -> Register:
        return self.emit_all(text, [type_])[0]

    @contextlib.contextmanager
    def region(self) -> Iterator[list[str]]:
        """Give the text of the ops that are written within this. No later op reads them."""
        known = dict(self.registers), dict(self._written)
        start, lines = len(self.edit.operations), list[str]()
        yield lines
        lines += (
            op.text for op in self.edit.operations[start:] if isinstance(op, NewOp)
        )
        del self.edit.operations[start:]
        self.registers, self._written = known

    def hoist(self, text: str, type_: MlirType) -> Register:
        """A constant: written once, at the top of the block."""
        if text not in self._top:
            self._top[text] = self._new(text, [type_])
        return self._top[text].results[0]

    def _new(self, text: str, types: Sequence[MlirType]) -> NewOp:
        results = tuple(Register(next(self._names), t) for t in types)
        names = ", ".join(r.name for r in results)
        return NewOp(f"{names} = {text}" if names else text, results, self.place)

    def elements(self, value: Value) -> str:
        """The attribute for a constant: `dense<...> : tensor<...>`, or a resource."""
        element, type_ = value.element, value.type
        whole = element.bits == 8 * element.dtype.itemsize and element.name != "index"
        # A weight that nothing has read yet, such as a packed one, is not made here.
        pending = value.op is literal and value.data.is_pending and whole
        unchanged = value.op is literal and value.data.resource
        unchanged = unchanged or (pending and element is not F64)
        if not unchanged:
            array = array_of(value)
            if compact(array).size == 1:
                return f"dense<{number(np.asarray(array.flat[0]), element)}> : {type_}"
            if array.size <= INLINE or not whole:
                return (
                    f"dense<{_nested(array, element) if array.size else ''}> : {type_}"
                )
            if element.name == "f64":  # IREE narrows it to f32, but not in a resource
                return f'dense<"0x{array.tobytes().hex()}"> : {type_}'
        if value not in self._resources:
            name = self._resources[value] = f"eqsat_{len(self._resources)}"
            self.edit.resources[name] = (
                value.data if unchanged else Data.of(array, element)
            )
        return f"dense_resource<{self._resources[value]}> : {type_}"

    def converted(self, register: Register, to: MlirType) -> Register:
        """The same numbers in another type: of other static sizes, quantized, scalar."""
        while register.type.text != to.text:
            register = self._toward(register, to)
        return register

    def _toward(self, register: Register, to: MlirType) -> Register:
        have = register.type
        if have.element is None or have.element is not to.element:
            raise Unsupported(f"{have} cannot become {to}")
        if (have.kind, to.kind) == ("scalar", "tensor"):
            type_ = have._replace(text=f"tensor<{have}>", kind="tensor")
            return self.once(f"tensor.from_elements {register} : {type_}", type_)
        if (have.kind, to.kind) == ("tensor", "scalar"):
            type_ = have._replace(text=have.element_text, kind="scalar")
            return self.once(f"tensor.extract {register}[] : {have}", type_)
        if have.kind != to.kind or have.kind not in ("tensor", "scalar"):
            raise Unsupported(f"{have} cannot become {to}")
        if self.dialect.retype and to.kind == "tensor":
            return self.dialect.retype(self, register, to)
        if have.element_text == to.element_text:
            return self.once(f"tensor.cast {register} : {have} to {to}", to)
        name = (
            to.element_text
            if have.element_text == have.element.name
            else have.element.name
        )
        text = name.join(have.text.rsplit(have.element_text, 1))
        type_ = have._replace(text=text, element_text=name)
        quantized = "!quant" in have.text + text
        cast = "quant.scast" if quantized else "tensor.bitcast"
        return self.once(f"{cast} {register} : {have} to {type_}", type_)

    def finish(self, pinned: Set[Operation]) -> Edit:
        operations = [*self._top.values(), *self.edit.operations]
        inputs = list(self._inputs.values())
        return replace(self.edit, operations=operations, pinned=pinned, inputs=inputs)
