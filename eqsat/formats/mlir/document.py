"""A parsed MLIR module: reading it, editing a copy of it, and printing it."""

from __future__ import annotations

import codecs
import functools
import io
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from torch_mlir import ir
from torch_mlir.passmanager import PassManager

from eqsat.errors import Error
from eqsat.formats.mlir import blobs, booleans, parser, reader
from eqsat.formats.mlir.attributes import Converter
from eqsat.formats.mlir.edits import Edit, NewOp, Register
from eqsat.formats.mlir.emitter import quoted
from eqsat.formats.mlir.program import Operation


class InvalidEdit(Error):
    """An edit gave a module that MLIR refuses."""


class Document:
    """An immutable module. Its weights are held apart, in `blobs`."""

    def __init__(self, module: Any, name: str, weights: Sequence[blobs.Blob]) -> None:
        self._module = module
        self._blobs = weights
        self.name = name

    @staticmethod
    def parse(data: bytes, name: str, first_line: int = 1) -> Document:
        """Read text or bytecode, of this MLIR or a newer one."""
        if data.startswith(parser.BYTECODE):
            try:
                module = parser.parse(data, name)
                data = module.operation.get_asm(binary=True, enable_debug_info=True)
            except Error as refusal:
                data = parser.from_newer_mlir(data, refusal)
        text, weights = blobs.split(data.removeprefix(codecs.BOM_UTF8))
        parser.check_nesting(text, name, first_line)
        text = b"\n" * (first_line - 1) + booleans.with_bytes(text)
        try:
            module = parser.parse(text, name)
        except Error as refusal:
            module = parser.parse(parser.from_newer_mlir(text, refusal), name)
        return Document(module, name, weights)

    def _print(self, **flags: bool) -> bytes:
        printed: bytes = self._module.operation.get_asm(
            binary=True, assume_verified=True, **flags
        )
        return printed

    @functools.cached_property
    def _skeleton(self) -> bytes:
        """Everything but the weights, in the form that always reads back."""
        return self._print(enable_debug_info=True, print_generic_op_form=True)

    @functools.cached_property
    def _resources(self) -> dict[str, int]:
        if not self._blobs:
            return {}
        return blobs.names(self._skeleton)

    @functools.cached_property
    def root(self) -> Operation:
        resources = {name: self._blobs[i] for name, i in self._resources.items()}
        converter = Converter(self.name, resources)
        return reader.read(self._module.operation, self.name, converter)

    def chunks(
        self, generic: bool = False, locations: bool = False
    ) -> Iterator[bytes | memoryview]:
        """The module's text, in pieces."""
        text = self._print(print_generic_op_form=generic, enable_debug_info=locations)
        if locations:
            # The bindings parse from memory, under the name "-".
            text = text.replace(
                b'loc("-":', b"loc(" + quoted(self.name).encode() + b":"
            )
        return blobs.join(booleans.with_lists(text), self._blobs)

    def written(
        self, generic: bool, locations: bool, bytecode: bool
    ) -> Iterable[bytes | memoryview]:
        return [self.bytecode()] if bytecode else self.chunks(generic, locations)

    def bytecode(self) -> bytes:
        whole = parser.parse(b"".join(self.chunks(True, True)), self.name)
        file = io.BytesIO()
        whole.operation.write_bytecode(file)
        return file.getvalue()

    def after_passes(self, pipeline: str) -> Document:
        """A copy that has been through MLIR's own passes."""
        module = parser.parse(self._skeleton, self.name)
        try:
            with module.context:
                manager = PassManager.parse(f"builtin.module({pipeline})")
                manager.enable_verifier(False)
                manager.run(module.operation)
                _index_conditions(module.operation)
                module.operation.verify()
        except ir.MLIRError as error:
            raise Error(parser.describe(error, self.name)) from None
        return Document(module, self.name, self._blobs)

    def edited(self, edits: Sequence[Edit]) -> Document:
        """A copy with these blocks changed. Give inner blocks before outer ones."""
        module = parser.parse(self._skeleton, self.name)
        operations, values = reader.number(module.operation)
        weights = list(self._blobs)
        try:
            for edit in edits:
                entries = []
                for name, data in edit.resources.items():
                    index = self._resources.get(data.resource or "", len(weights))
                    if index == len(weights):
                        weights.append(data.array)
                    entries.append(f'{name}: "0x40000000{blobs.marker(index)}"')
                _splice(module.context, edit, entries, operations, values)
            module.operation.verify()
        except ir.MLIRError as error:
            raise InvalidEdit(parser.describe(error, self.name)) from None
        return Document(module, self.name, weights)


def _splice(
    context: Any,
    edit: Edit,
    resources: list[str],
    operations: list[Any],
    values: list[Any],
) -> None:
    """Parse the new ops in a scratch function, then move them into the block."""
    new = [op for op in edit.operations if isinstance(op, NewOp)]
    arguments = ", ".join(f"{r}: {r.type}" for r in edit.inputs)
    lines = [
        f"func.func @scratch({arguments}) {{",
        *(op.text for op in new),
        "return }",
    ]
    if resources:
        lines += [
            "{-# dialect_resources: { builtin: {",
            ",\n".join(resources),
            "}} #-}",
        ]
    scratch = ir.Module.parse("\n".join(lines), context)
    body = scratch.body.operations[0].regions[0].blocks[0]
    made = dict(zip(new, [op.operation for op in body.operations], strict=False))
    handles: dict[Register, Any] = {
        register: result
        for op in new
        for register, result in zip(op.results, made[op].results, strict=True)
    }

    *others, last = edit.block.operations
    end = operations[last.id]
    for op in edit.operations:
        if isinstance(op, NewOp):
            location = operations[op.place.id].location
            for inner in reader.number(made[op])[0]:
                _relocate(inner, location)
            made[op].move_before(end)
        elif op is not last:
            operations[op.id].move_before(end)
    for ssa, register in edit.replacements.items():
        target = values[register.ssa.id] if register.ssa else handles[register]
        values[ssa.id].replace_all_uses_with(target)
    for register, argument in zip(edit.inputs, body.arguments, strict=True):
        assert register.ssa
        argument.replace_all_uses_with(values[register.ssa.id])

    kept = set(edit.operations)
    for op in reversed(others):
        if op not in kept:
            handle = operations[op.id]
            if any(True for result in handle.results for _ in result.uses):
                raise InvalidEdit(f"{op.location}: {op.name} is gone but still used")
            handle.erase()


def _relocate(op: Any, location: Any) -> None:
    op.location = location
    for region in op.regions:
        for block in region.blocks:
            for argument in block.arguments:
                argument.set_location(location)


def _index_conditions(root: Any) -> None:
    """Mend `tosa-to-scf`, which reads a condition of any rank as if it had none."""
    for op in reader.number(root)[0]:
        if op.name == "tensor.extract" and len(op.operands) == 1:
            with ir.InsertionPoint(op), op.location:
                index = ir.IndexType.get()
                value = {"value": ir.IntegerAttr.get(index, 0)}
                rank = op.operands[0].type.rank
                if rank:
                    zero = ir.Operation.create("arith.constant", [index], [], value)
                    operands = [op.operands[0], *[zero.result] * rank]
                    new = ir.Operation.create(op.name, [op.result.type], operands)
                    op.result.replace_all_uses_with(new.result)
            if rank:
                op.erase()
