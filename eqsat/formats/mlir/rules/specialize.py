"""Between `linalg.generic`, Linalg's named ops and `linalg.elementwise`."""

from __future__ import annotations

from collections.abc import Sequence

from eqsat.egraph.rule import rule, variables
from eqsat.errors import require
from eqsat.formats.mlir.linalg import named, sampling  # noqa: F401
from eqsat.formats.mlir.linalg.form import GENERIC, Form, structured
from eqsat.ir.types import Type
from eqsat.ir.value import Value

operands, form, result, origin = variables("operands form result origin")
_STRUCTURED = structured(operands, form, result, origin)


def _as(found: named.Named, result: Type) -> Value:
    return structured(found[1], found[0], result, True)


@rule(_STRUCTURED, linalg=True)
def specialize_named(operands: Sequence[Value], form: Form, result: Type) -> Value:
    """A generic whose maps and body are those of a named op is that op."""
    require(form.name in (GENERIC, named.CATEGORY), "it has a name already")
    return _as(named.as_any_named(form, operands), result)


@rule(_STRUCTURED, name="specialize-named", error=2, linalg=True)
def specialize_reordered(operands: Sequence[Value], form: Form, result: Type) -> Value:
    require(form.name == GENERIC, "it has a name already")
    require(len(form.reductions) > 1, "its sum has only one order")
    return _as(named.as_sum(form, operands, reorder=True), result)


@rule(_STRUCTURED, linalg=True)
def specialize_category(operands: Sequence[Value], form: Form, result: Type) -> Value:
    """A body of one elementwise op is a `linalg.elementwise`, with any projections."""
    require(form.name != named.CATEGORY, "it is one already")
    return _as(named.as_category(form, operands), result)


@rule(_STRUCTURED, linalg=True)
def generalize(operands: Sequence[Value], form: Form, result: Type) -> Value:
    """Every structured op is a `linalg.generic`."""
    require(form.name != GENERIC, "it is one already")
    return structured(operands, form.generic, result, True)
