"""Reshapes that keep IREE from fusing two ops, and a view of what it would fuse."""

from __future__ import annotations

from collections.abc import Sequence

from eqsat.formats.mlir.edits import Register
from eqsat.formats.mlir.emitter import Emitter
from eqsat.formats.mlir.linalg.form import structured
from eqsat.formats.mlir.linalg.write_tensors import size, writes
from eqsat.formats.mlir.program import MlirType
from eqsat.ir.graph import kept
from eqsat.ir.sizes import Dim, is_static, product
from eqsat.ir.types import INDEX, Type
from eqsat.ir.value import Value, op
from eqsat.ops import movement as mv

_RESHAPES = ("tensor.collapse_shape", "tensor.expand_shape")
#: How far up a chain of elementwise ops to look.
_MOST_FUSED = 16


@op
def fence(x: Value, to: Sequence[Dim]) -> Type:
    """A reshape that IREE moves and fuses nothing across. It copies nothing."""
    return x.type.with_shape(to)


@writes(fence)
def _write_fence(e: Emitter, v: Value) -> Register:
    x, result = e.tensor(v.args[0]), MlirType.tensor(v.type)
    vector = MlirType.tensor(Type((v.rank,), INDEX))
    listed = ", ".join([str(size(e, n)) for n in v.shape])
    shape = e.once(f"tensor.from_elements {listed} : {vector}", vector)
    types = f"({x.type}, {vector}) -> {result}"
    return e.emit(f"tensor.reshape {x}({shape}) : {types}", result)


def _is_reshape(x: Value) -> bool:
    return x.op in (mv.reshape, mv.assume) or (
        x.op is kept and x.node.label in _RESHAPES
    )


def is_slice(x: Value) -> bool:
    return x.op is mv.slice_ or (
        x.op is kept and x.node.label == "tensor.extract_slice"
    )


def unshaped(x: Value) -> Value:
    """What x is a reshape of, or x."""
    while _is_reshape(x):
        x = x.args[0]
    return x


def behind_fence(x: Value) -> Value:
    inner = unshaped(x)
    if inner.is_constant or inner.op is fence or not x.rank:
        return x
    if x.rank == 1 and not is_static(x.shape):  # IREE refuses a shape of one such size
        return mv.reshape(fence(mv.reshape(inner, x.shape), (1, *x.shape)), x.shape)
    if inner.rank == x.rank:  # MLIR drops a reshape that changes nothing
        inner = mv.reshape(x, (product(x.shape[:-1]), x.shape[-1]))
        inner = mv.reshape(x, (x.type.size,)) if inner is x else inner
    return fence(inner, x.shape)


def makers(x: Value) -> list[Value]:
    """The ops that IREE may fuse with x: elementwise ones, and the sums that they read."""
    pending, found = [unshaped(x)], list[Value]()
    while pending and len(found) < _MOST_FUSED:
        v = pending.pop(0)
        if v.op is structured and v not in found:
            found.append(v)
            inputs = () if v.form.reductions else v.args[: v.form.inputs]
            pending += map(unshaped, inputs)
    return found
