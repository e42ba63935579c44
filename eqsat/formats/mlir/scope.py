"""Lifting: what an MLIR op computes, as neutral terms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from eqsat.errors import Declined, Unsupported
from eqsat.formats.mlir.flags import require_known, stays_whole
from eqsat.formats.mlir.program import MlirType, Operation, Ssa
from eqsat.formats.mlir.shapes import as_size
from eqsat.ir.registry import Registry
from eqsat.ir.sizes import Dim, Size, Symbol
from eqsat.ir.types import OPAQUE, Element, Type
from eqsat.ir.value import Value
from eqsat.ops.constants import leaf
from eqsat.ops.movement import assume

#: What `static_offsets` and the like hold in place of a dynamic entry.
DYNAMIC = -(1 << 63)


@dataclass(frozen=True)
class Lifted:
    """The meaning of one op."""

    #: None for a result that no neutral term computes.
    results: Sequence[Value | None]
    #: Conditions that must be true in every element, each with its message.
    checks: Sequence[tuple[Value, str]] = ()
    #: False where the op fixes the order of a float sum and the terms do not.
    exact: bool = True
    #: Whether the terms give a meaning to what MLIR leaves undefined, such as the
    #: contents of a `tensor.empty`. Then the op itself is not their equal.
    repaired: bool = False
    #: Whether the op says more than its terms do, and so must stay where it can.
    whole: bool = False


Lift = Callable[..., Value | Sequence[Value] | Lifted]
F = TypeVar("F", bound=Lift)
LIFTS: Registry[str, Lift] = Registry()
STRUCTURED = "any structured op"
_KNOWN: dict[str, tuple[str, ...]] = {}


def lifts(*names: str, knows: str = "") -> Callable[[F], F]:
    """Register `function(scope, op, *operands)` as the meaning of these MLIR ops.

    `knows` names the attributes that it understands, and `unsigned` if it takes TOSA
    tensors of unsigned types.
    """
    _KNOWN.update(dict.fromkeys(names, (*knows.split(), "operandSegmentSizes")))
    return LIFTS.of(*names)


def type_of(ssa: Ssa) -> Type:
    """The type of an SSA value, with a symbol for each dynamic extent."""
    kind, shape, element = ssa.type.kind, ssa.type.shape, ssa.type.element
    if kind == "other" or shape is None or element is None:
        return OPAQUE
    sizes = (
        Size.of(Symbol(ssa.id, i)) if n is None else n for i, n in enumerate(shape)
    )
    return Type(tuple(sizes), element)


def result_element(op: Operation) -> Element:
    found = op.results[0].type.element
    assert found
    return found


def conform(value: Value, declared: MlirType) -> Value:
    """`value`, with whatever sizes its declared type adds."""
    if declared.shape is None:
        return value
    pairs = list(zip(declared.shape, value.shape, strict=False))
    if (declared.element, len(declared.shape)) != (value.element, value.rank) or any(
        isinstance(m, int) and n not in (None, m) for n, m in pairs
    ):
        raise Unsupported(f"it gives {value.type}, but is declared to give {declared}")
    return assume(value, [m if n is None else n for n, m in pairs])


class Scope:
    """The term for each SSA value. One without a term is a leaf, keyed by its `Ssa`."""

    def __init__(self, values: dict[Ssa, Value] | None = None) -> None:
        self.values = values or {}

    def value(self, ssa: Ssa) -> Value:
        if ssa not in self.values:
            self.values[ssa] = leaf(ssa, type_of(ssa))
        return self.values[ssa]

    def size(self, ssa: Ssa) -> Dim:
        size = as_size(self.value(ssa))
        return Size.of(Symbol(ssa.id, None)) if size is None else size

    def mixed(self, static: Sequence[Any], dynamic: Sequence[Ssa]) -> list[Dim]:
        """Sizes given partly by an attribute or a type, and partly by operands."""
        rest = iter(dynamic)
        return [self.size(next(rest)) if n in (DYNAMIC, None) else n for n in static]

    def lift(self, op: Operation) -> Lifted:
        """The meaning of `op`; the caller decides which results to put in `values`.

        A structured op on memrefs gives the new contents of its outputs.
        """
        key = STRUCTURED if op.indexing_maps is not None else op.name
        if key not in LIFTS:
            raise Unsupported(f"{op.name} is not known")
        operands = [self.value(v) for v in op.operands]
        types = [v.type for v in op.results]
        try:
            pairs = zip(op.operands, operands, strict=True)
            unknown = [v.type for v, term in pairs if term.type == OPAQUE]
            unknown += (t for t in types if t.kind == "other" or t.element is None)
            if unknown:
                raise Unsupported(f"eqsat cannot compute with {unknown[0].text[:200]}")
            require_known(op, _KNOWN[key])
            found = LIFTS[key](self, op, *operands)
            if not isinstance(found, Lifted):
                found = Lifted([found] if isinstance(found, Value) else found)
            if not types:
                return found
            results = [
                value and conform(value, type_)
                for value, type_ in zip(found.results, types, strict=True)
            ]
        except (Declined, Unsupported) as error:
            raise Unsupported(f"{op.name}: {error}") from None
        return replace(found, results=results, whole=found.whole or stays_whole(op))
