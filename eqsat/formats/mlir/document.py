"""A parsed MLIR module: reading it to graphs, writing them to a copy, and printing it."""

from __future__ import annotations

import functools
import io
import math
import re
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from torch_mlir import ir
from torch_mlir.passmanager import PassManager

from eqsat.errors import Declined, Error, Unsupported
from eqsat.extract.dialect import Dialect
from eqsat.extract.work import usual_size
from eqsat.formats import Document, Keeps, Unwritable
from eqsat.formats.mlir import blobs, booleans, mirror, parser
from eqsat.formats.mlir.attributes import Converter
from eqsat.formats.mlir.edits import Edit
from eqsat.formats.mlir.emitter import MlirDialect, quoted
from eqsat.formats.mlir.program import Operation
from eqsat.formats.mlir.read import Reader
from eqsat.formats.mlir.splice import Splicer
from eqsat.formats.mlir.write import DIALECTS, Writer
from eqsat.ir.data import SMALL, Data
from eqsat.ir.graph import Graph
from eqsat.ir.sizes import Symbol

_OPENING = re.compile(rb'^(?:module|"builtin.module").*\{\n', re.MULTILINE)
_WEIGHT = re.compile(
    rb'"arith.constant"\(\) <\{value = dense_resource<(?P<name>[^>]+)> : '
    rb"(?P<type>tensor<(?P<shape>(?:\d+x)+)(?:b?f|i)(?P<bits>8|16|32|64)>)\}>"
)


class MlirDocument(Document):
    """An immutable module. Its weights are held apart, in `blobs`."""

    format = "mlir"

    def __init__(
        self,
        module: Any,
        name: str,
        weights: Sequence[blobs.Blob],
        definitions: str = "",
    ) -> None:
        """`definitions` is text for a back end, which is printed at the module's top."""
        self._module, self._definitions = module, definitions
        self._blobs = weights
        self.name = name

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
        return mirror.mirrored(self._module.operation, self.name, converter)

    @functools.cached_property
    def _functions(self) -> dict[str, Operation]:
        return self.root.functions()

    def usual_sizes(self, inputs: Any) -> Callable[[Symbol], int | None]:
        if not isinstance(inputs, Mapping):
            inputs = dict.fromkeys(self._functions, inputs)
        known = {
            Symbol(ssa.id, axis): usual_size(axis, size)
            for name, function in self._functions.items()
            if isinstance(given := inputs.get(name), list | tuple)
            for ssa, x in zip(function.body.arguments, given, strict=False)
            for axis, size in enumerate(getattr(x, "shape", ()))
        }
        return known.get

    def written(
        self, generic: bool = False, locations: bool = False, bytecode: bool = False
    ) -> Iterable[bytes | memoryview]:
        if bytecode:
            file, text = io.BytesIO(), b"".join(self.written(True, True))
            parser.parse(text, self.name).operation.write_bytecode(file)
            return [file.getvalue()]
        text = self._print(print_generic_op_form=generic, enable_debug_info=locations)
        if locations:  # the bindings parse from memory, under the name "-"
            text = text.replace(b'loc("-":', f"loc({quoted(self.name)}:".encode())
        return self._completed(text, self._definitions)

    def _completed(self, text: bytes, definitions: str) -> Iterable[bytes | memoryview]:
        """Printed text, with its weights and these definitions."""
        text = booleans.with_lists(text)
        if definitions:
            top = _OPENING.search(text)
            assert top
            text = text[: top.end()] + definitions.encode() + text[top.end() :]
        return blobs.join(text, self._blobs)

    def without_weights(
        self, load: Callable[[str, str], tuple[str, str]]
    ) -> tuple[Iterable[bytes | memoryview], dict[str, blobs.Blob]]:
        """The text in the generic form, and by name the weights that were taken out of it.

        Given a weight's name and type, `load` gives the op that stands for its constant,
        up to the colon, and the definition that this op needs.
        """
        text = self._print(print_generic_op_form=True)
        positions, names = blobs.names(text), dict[tuple[int, str], str]()
        definitions = dict[str, None]()

        def loaded(found: re.Match[bytes]) -> bytes:
            position, type_ = (
                positions.get(found["name"].decode()),
                found["type"].decode(),
            )
            count = math.prod(map(int, found["shape"].split(b"x")[:-1]))
            size = count * int(found["bits"]) // 8
            blob = None if position is None else self._blobs[position]
            # A damaged one stays, for the back end to refuse.
            if position is None or blob is None or isinstance(blob, memoryview):
                return found[0]
            if count <= SMALL or blobs.size_of(blob) != size:
                return found[0]
            name = names.setdefault((position, type_), f"eqsat_weight{len(names)}")
            op, definition = load(name, type_)
            definitions[definition] = None
            return op.encode()

        if text.count(b'"builtin.module"') == 1:  # an inner one would see no definition
            text = blobs.without_unused(_WEIGHT.sub(loaded, text))
        pieces = self._completed(text, "".join([*definitions, self._definitions]))
        return pieces, {name: self._blobs[i] for (i, _), name in names.items()}

    def fingerprint(self) -> Iterable[bytes | memoryview]:
        yield from (self._skeleton, self._definitions.encode())
        for blob in (self._blobs[i] for i in self._resources.values()):
            yield blob if isinstance(blob, memoryview) else blobs.decode(blob).data

    def detached(self) -> MlirDocument:
        """A copy with weights of its own, which no change to a model's can reach."""
        weights = [
            Data.of(np.array(blob.once()), blob.element)
            if isinstance(blob, Data)
            else blob
            for blob in self._blobs
        ]
        return MlirDocument(self._module, self.name, weights, self._definitions)

    def _after_passes(self, pipeline: str) -> MlirDocument:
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
        return MlirDocument(module, self.name, self._blobs, self._definitions)

    def numbered(self) -> MlirDocument:
        """A copy in which each op's location is its line in the text, under its layer's name."""
        module = parser.parse(self._print(), self.name)
        for old, new in zip(*map(_outer_ops, (self._module, module)), strict=True):
            if layer := mirror.layer_at(old.location):
                new.location = ir.Location.name(layer, new.location, module.context)
        return MlirDocument(module, self.name, self._blobs, self._definitions)

    def with_last_use(
        self, op_name: str, attributes: Mapping[str, str]
    ) -> MlirDocument:
        """A copy whose public functions end by passing their tensor arguments to an op.

        They also get those `attributes` that they lack, which are given as text.
        """
        module = self._module.operation.clone(ip=False)
        with module.context:
            for view in module.body.operations:
                if _is_public_function(function := view.operation):
                    _use_arguments(function, op_name)
                    for name, text in attributes.items():
                        if name not in function.attributes:
                            function.attributes[name] = ir.Attribute.parse(text)
        return MlirDocument(module, self.name, self._blobs, self._definitions)

    def edited(self, edits: Sequence[Edit]) -> MlirDocument:
        """A copy with these changes, of which those of inner blocks come first."""
        if not edits:
            return self
        module, weights = parser.parse(self._skeleton, self.name), list(self._blobs)
        splicer = Splicer(module, weights, self._resources)
        try:
            for edit in edits:
                splicer.apply(edit)
            module.operation.verify()
        except ir.MLIRError as error:
            raise Error(parser.describe(error, self.name)) from None
        return MlirDocument(module, self.name, weights, self._definitions)

    def lowered(
        self, keeps: Keeps, passes: Callable[[set[str]], list[str]]
    ) -> tuple[MlirDocument, set[str]]:
        def refused(document: MlirDocument) -> set[str]:
            return {op.name for op in document.root.walk() if not keeps(op)}

        names = refused(self)
        if not (pipeline := passes(names)):
            return self, names
        after = self._after_passes(",".join(pipeline))
        return after, refused(after)

    def read(
        self, keeps: Keeps | None = None, exact: bool = False, compact: bool = False
    ) -> dict[str, Graph]:
        return {
            name: Reader(name, keeps or (lambda _: True), exact, compact).region(
                op, op.blocks, {}
            )
            for name, op in self._functions.items()
        }

    def dialect_of(self, function: str) -> MlirDialect:
        used = {op.dialect for op in self._functions[function].walk()}
        return DIALECTS["tosa" if "tosa" in used and "linalg" not in used else "linalg"]

    def write(
        self, graphs: Mapping[str, Graph], dialect: Dialect | None, fuse: Container[str]
    ) -> tuple[MlirDocument, list[str]]:
        if not isinstance(dialect, MlirDialect | None):
            raise Error(f"{self.name}: MLIR cannot be written as {dialect.name}")
        # A context of its own keeps the names of resources the same on every run.
        module, weights = parser.parse(self._skeleton, self.name), list(self._blobs)
        splicer, changed = Splicer(module, weights, self._resources), {}
        definitions: dict[str, str] = {}
        try:
            for name, graph in graphs.items():
                own = dialect or self.dialect_of(name)
                for block in graph.walk():
                    edit = Writer(block, own, not dialect).edit(name in fuse)
                    definitions |= edit.definitions
                    if splicer.apply(edit):
                        changed[name] = True
            module.operation.verify()
        except (Unsupported, Declined) as error:
            raise Unwritable(f"cannot write the result: {error}") from None
        except ir.MLIRError as error:
            reason = parser.describe(error, self.name)
            raise Unwritable(f"MLIR refuses the result: {reason}") from None
        written = MlirDocument(
            module, self.name, weights, "".join(definitions.values())
        )
        return written if changed else self, [*changed]


def parse(data: bytes, name: str) -> MlirDocument:
    """Read text or bytecode, of this MLIR or another."""
    module, weights = parser.read(data, name)
    return MlirDocument(module, name, weights)


def _outer_ops(module: Any) -> list[Any]:
    regions = (region for op in module.body for region in op.regions)
    return [op.operation for region in regions for block in region for op in block]


def _is_public_function(op: Any) -> bool:
    if op.name not in ("func.func", "util.func") or not len(op.regions[0].blocks):
        return False
    key = "sym_visibility"
    return key not in op.attributes or op.attributes[key].value == "public"


def _use_arguments(function: Any, op_name: str) -> None:
    blocks = function.regions[0].blocks
    tensors = [
        x for x in blocks[0].arguments if isinstance(x.type, ir.RankedTensorType)
    ]
    for block in blocks if tensors else ():
        last = block.operations[len(block.operations) - 1].operation
        if last.name in ("func.return", "util.return"):
            with ir.InsertionPoint(last), last.location:
                ir.Operation.create(op_name, [x.type for x in tensors], tensors)


def _index_conditions(root: Any) -> None:
    """Mend `tosa-to-scf`, which reads a condition of any rank as if it had none."""
    for op in mirror.number(root)[0]:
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
