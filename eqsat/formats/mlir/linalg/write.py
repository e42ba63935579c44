"""The Linalg dialect, and the text of a structured op."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

from eqsat.errors import Declined
from eqsat.formats.mlir.edits import Register
from eqsat.formats.mlir.emitter import Emitter, MlirDialect, quoted
from eqsat.formats.mlir.linalg import generics, named, write_branches  # noqa: F401
from eqsat.formats.mlir.linalg.form import GENERIC, Form, Loop, structured
from eqsat.formats.mlir.linalg.fuse import fuse
from eqsat.formats.mlir.linalg.write_scalars import in_scalar_ops, scalar_op
from eqsat.formats.mlir.linalg.write_tensors import (
    WRITERS,
    new_empty,
    size,
    write_constant,
)
from eqsat.formats.mlir.program import MlirType
from eqsat.ir.types import INDEX
from eqsat.ir.value import Value
from eqsat.ir.walks import postorder
from eqsat.ops.constants import empty, extent, leaf, splat_of
from eqsat.ops.movement import broadcast, gather, reshape

#: Gives a form its name, with its operands in the named op's order; or declines.
Naming = Callable[[Form, Sequence[Value]], tuple[Form, Sequence[Value]]]


class _BodyWriter:
    """Writes scalar terms, given what emits one op and names its result."""

    def __init__(
        self,
        e: Emitter,
        operands: Sequence[Value],
        names: dict[int, str],
        emit: Callable[[str, Value], str],
    ) -> None:
        self._e, self._operands, self._arguments, self._emit = e, operands, names, emit
        self._names: dict[Value, str] = {}

    def __call__(self, root: Value) -> str:
        for term in postorder([root], self._names, constants=False):
            if not term.rank:
                self._names[term] = self._write(term)
        return self._names.get(root) or str(self._e.scalar(root))

    def _write(self, v: Value) -> str:
        if v.op is extent:
            return str(size(self._e, v.size))
        if v.op is leaf and isinstance(v.key, Loop):
            return self._emit(f"linalg.index {v.key.loop} : index", v)
        if v.op is leaf:
            own = self._arguments.get(v.key.position)
            return own or str(self._e.scalar(self._operands[v.key.position]))
        if v.op in (gather, reshape):
            x = self._e.shaped(self._operands[v.args[0].key.position])
            indices = [*map(self, v.args[1:])] or [str(size(self._e, 0))] * v.args[
                0
            ].rank
            read = "memref.load" if x.type.kind == "memref" else "tensor.extract"
            return self._emit(f"{read} {x}[{', '.join(indices)}] : {x.type}", v)
        other = in_scalar_ops(v)
        return self(other) if other else self._emit(scalar_op(v, self), v)


def _region(e: Emitter, form: Form, operands: Sequence[Value]) -> str:
    lines: list[str] = []

    def emit(text: str, _: Value) -> str:
        lines.append(f"%b{len(lines)} = {text}")
        return f"%b{len(lines) - 1}"

    arguments = {i: f"%a{i}" for i in range(len(form.maps))}
    body = _BodyWriter(e, operands, arguments, emit)
    for condition, message in form.checks:
        name = body(condition)
        lines.append(f"cf.assert {name}, {quoted(message)}")
    names = ", ".join([body(term) for term in form.body])
    types = ", ".join(str(term.element) for term in form.body)
    header = ", ".join(
        f"{name}: {operands[i].element}" for i, name in arguments.items()
    )
    return "\n".join(
        [f"{{ ^bb0({header}):", *lines, f"linalg.yield {names} : {types} }}"]
    )


def _inline(e: Emitter, form: Form, operands: Sequence[Value]) -> Register:
    """A form without loops, on scalars, as the ops of its body."""
    made: dict[str, Register] = {}

    def emit(text: str, v: Value) -> str:
        register = e.emit(text, MlirType.scalar(v.element))
        made[register.name] = register
        return register.name

    return made[_BodyWriter(e, operands, {}, emit)(form.body[0])]


def _group(keyword: str, registers: Sequence[Register]) -> str:
    names, types = zip(*((r.name, r.type.text) for r in registers), strict=True)
    return f"{keyword}({', '.join(names)} : {', '.join(types)})"


def _structured(e: Emitter, v: Value, naming: Naming) -> Register:
    form = v.form
    operands: Sequence[Value] = v.args
    if not v.origin:
        on_scalars = operands[1:] and not form.loops and form.body[0].args
        # One index is meant for a slice or a size, and IREE has no tensor for it.
        if on_scalars and (
            v.element is INDEX
            or all(
                x.op is empty or x.is_constant or e(x).type.kind == "scalar"
                for x in operands
            )
        ):
            return _inline(e, form, operands)
        try:
            form, operands = naming(form, operands)
        except Declined:
            form = form.generic
    inputs = [
        e.scalar(x) if x.is_constant and not x.rank else e.shaped(x)
        for x in operands[: form.inputs]
    ]
    region = _region(e, form, operands) if form.name == GENERIC else ""
    outputs = [
        new_empty(e, x.type) if x.op is empty else e.shaped(x, scalar=False)
        for x in operands[form.inputs : len(form.maps)]
    ]
    groups = (_group("ins", inputs) if inputs else "") + _group(" outs", outputs)
    extra = ", ".join(f"{quoted(key)} = {value}" for key, value in form.extra)
    results = [r.type for r in outputs if r.type.kind == "tensor"]
    arrow = f" -> {results[0]}" if results else ""
    if form.name == GENERIC:
        kinds = ", ".join(
            '"reduction"' if i in form.reductions else '"parallel"'
            for i in range(form.loops)
        )
        traits = f"indexing_maps = {list(form.maps)}, iterator_types = [{kinds}]"
        text = f"{{{traits}}} {groups} {f'attrs = {{{extra}}} ' * bool(extra)}{region}{arrow}"
    else:
        text = named.printed(form, groups, extra, arrow)
    return (*e.emit_all(f"{form.name} {text}", results), outputs[0])[0]


def _write(naming: Naming, e: Emitter, v: Value) -> Register:
    if v.op is structured:
        return _structured(e, v, naming)
    if v.op is broadcast and splat_of(v) is None:
        return e(generics.spread(v.args[0], v.shape))
    if v.is_constant:
        return write_constant(e, v, MlirType.tensor(v.type))
    return WRITERS[v.op](e, v)


class _Linalg(MlirDialect):
    def can_write(self, value: Value) -> bool:
        # An op that was read with its name, but not with its attributes, has no syntax.
        is_named = value.op is structured and value.form.name != GENERIC
        return (not is_named or bool(value.form.syntax)) and super().can_write(value)


def dialect(name: str, lower: Callable[[Value], Value], naming: Naming) -> MlirDialect:
    write = functools.partial(_write, naming)
    lazy = frozenset({"empty"})
    return _Linalg(name, lower, write, write_constant, lazy, fuse=fuse)


LINALG = dialect("Linalg", generics.lower, named.as_any_named)
#: Without named elementwise ops, so that IREE also takes the program as it is.
PLAIN = dialect("Linalg", generics.lower_as_exporters_do, named.as_structural)
# The lowering takes a generic apart again, so fusing would only hide its terms.
NUMPY = replace(LINALG, lower=generics.lower_for_numpy, fuse=None)
