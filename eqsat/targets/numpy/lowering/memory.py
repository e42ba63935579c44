"""Memrefs and variables. A memref is an array, and a view of one is a NumPy view."""

from __future__ import annotations

from eqsat.errors import Unsupported
from eqsat.formats.mlir.linalg.lift_tensors import reduced_shape, slice_geometry
from eqsat.formats.mlir.program import Operation
from eqsat.formats.mlir.scope import LIFTS
from eqsat.ir.data import Data
from eqsat.ops.constants import dtype_source
from eqsat.targets.numpy.lowering.lines import Lowerer, slots, statement


@statement("memref.alloc", "memref.alloca", "bufferization.alloc_tensor")
def _allocate(b: Lowerer, op: Operation) -> None:
    [result], (sizes, source, *_) = op.results, op.operand_groups()
    if source and result.type.kind == "tensor":
        b.define(result, "{0}", source[0])
    elif result.type.element is None or result.type.shape is None:
        raise Unsupported(f"its type is {result.type}")
    else:
        shape = b.mixed(result.type.shape, sizes)
        b.define(result, f"np.zeros({shape}, {dtype_source(result.type.element)})")


@statement("memref.dealloc", "bufferization.dealloc_tensor")
def _free(b: Lowerer, op: Operation) -> None:
    """Python frees the array."""


@statement("memref.load")
def _load(b: Lowerer, op: Operation) -> None:
    place = f"{{0}}[position({slots(len(op.operands) - 1, 1)})]"
    b.define(op.results[0], place, *op.operands)


@statement("memref.store")
def _store(b: Lowerer, op: Operation) -> None:
    b.emit(f"{{1}}[position({slots(len(op.operands) - 2, 2)})] = {{0}}", *op.operands)


@statement("memref.copy")
def _copy(b: Lowerer, op: Operation) -> None:
    b.emit("{1}[...] = {0}", *op.operands)


@statement("bufferization.materialize_in_destination")
def _materialize(b: Lowerer, op: Operation) -> None:
    if op.results:
        b.define(op.results[0], "{0}", op.operands[0])
    else:
        _copy(b, op)


@statement("memref.cast", "memref.memory_space_cast", "memref.assume_alignment")
def _same(b: Lowerer, op: Operation) -> None:
    b.define(op.results[0], "{0}", op.operands[0])


@statement("bufferization.to_tensor", "bufferization.to_buffer", "bufferization.clone")
def _snapshot(b: Lowerer, op: Operation) -> None:
    b.define(op.results[0], "fresh({0})", op.operands[0])


@statement("memref.subview")
def _subview(b: Lowerer, op: Operation) -> None:
    starts, sizes, steps = slice_geometry(b, op)
    view = f"subview({{0}}, {starts}, {sizes}, {steps})"
    shape = reduced_shape(sizes, op)
    b.define(op.results[0], f"{view}.reshape({shape}, copy=False)", op.operands[0])


@statement("memref.transpose")
def _transpose(b: Lowerer, op: Operation) -> None:
    perm = op.attributes["permutation"].permutation
    b.define(op.results[0], f"{{0}}.transpose({perm})", op.operands[0])


@statement("memref.collapse_shape", "memref.expand_shape")
def _reassociate(b: Lowerer, op: Operation) -> None:
    lift = LIFTS[op.name.replace("memref", "tensor")]
    shape = lift(b, op, *map(b.value, op.operands)).shape  # type: ignore[union-attr]
    b.define(op.results[0], f"{{0}}.reshape({shape}, copy=False)", op.operands[0])


def _global(b: Lowerer, symbol: str, type_of: Operation) -> str:
    """The name of a global's array."""
    declared = b.symbols.find(b.function, symbol)
    name, first = f"g{declared.id}", declared.attributes.get("initial_value")
    if name not in b.symbols.globals:
        type_ = b.value((*type_of.results, *type_of.operands)[0]).type
        if isinstance(first, Data):
            source = f"fresh({b.symbols.weight(first.array)})"
        elif first in (None, "unit") and (first or declared.dialect == "tosa"):
            source = f"np.zeros({type_.shape}, {dtype_source(type_.element)})"
        else:
            raise Unsupported(f"the contents of @{symbol} are not in the file")
        b.symbols.globals[name] = source
    return name


@statement("memref.get_global")
def _get_global(b: Lowerer, op: Operation) -> None:
    b.define(op.results[0], _global(b, op.attributes["name"], op))


@statement("tosa.variable_read")
def _read(b: Lowerer, op: Operation) -> None:
    b.define(op.results[0], f"fresh({_global(b, op.attributes['name'], op)})")


@statement("tosa.variable_write")
def _write(b: Lowerer, op: Operation) -> None:
    b.emit(f"{_global(b, op.attributes['name'], op)}[...] = {{0}}", op.operands[0])
