"""Whole programs of terms, brought into the ops that a dialect writes."""

from __future__ import annotations

from collections.abc import Sequence

from eqsat.formats.mlir.emitter import Dialect
from eqsat.formats.mlir.linalg.form import structured
from eqsat.formats.mlir.program import Operation
from eqsat.ir.types import Type
from eqsat.ir.value import Value, in_build_order, op, postorder


@op
def source(
    operands: Sequence[Value], origin: Operation, result: int, type_: Type
) -> Type:
    """A result of an op of the input, which stays as it is."""
    return type_


source.foldable = False


def origin_of(term: Value) -> Operation | None:
    found = term.origin if term.op in (source, structured) else None
    return found if isinstance(found, Operation) else None


def legalized(
    dialect: Dialect, roots: Sequence[Value], done: set[Value]
) -> dict[Value, Value]:
    """Each term under `roots` in ops that the dialect writes. `done` need no work."""
    legal: dict[Value, Value] = {}
    for term in in_build_order(postorder(roots, done, constants=False)):
        again = term.op.build(tuple(legal.get(a, a) for a in term.args), term.attrs)
        if origin_of(again):
            done.add(again)
        legal[term] = dialect.legalize(again, done)
    return legal


def fused(dialect: Dialect, roots: Sequence[Value], fuse: bool) -> dict[Value, Value]:
    """Legal terms once the dialect has fused them, if it may, and mended them."""
    terms = postorder(roots, constants=False)
    joined = dialect.fuse(terms, set(roots)) if fuse and dialect.fuse else {}
    final: dict[Value, Value] = {}
    for term in terms:
        new = joined.get(term, term)
        operands = tuple(final.get(a, a) for a in new.args)
        final[term] = dialect.mend(new.op.build(operands, new.attrs))
    return final
