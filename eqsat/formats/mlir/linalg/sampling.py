"""The sampler of `structured`, which needs the writer that imports that op."""

from __future__ import annotations

from collections.abc import Sequence

from eqsat.errors import Declined, require
from eqsat.formats.mlir.linalg import generics, named
from eqsat.formats.mlir.linalg.form import structured
from eqsat.ir.sizes import static
from eqsat.ir.value import Op, Value
from eqsat.ir.walks import postorder
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops import products as pr
from eqsat.ops import reductions
from eqsat.ops.sampling import Arguments, Source, sample


@structured.sample
def _structured(s: Source, *given: Value | None) -> Arguments:
    """One of the structured ops that some neutral op is written as."""
    ops: list[Op[...]] = [pr.matmul, pr.conv, mv.transpose, mv.broadcast]
    ops += [reductions.pool, *ew.KINDS]
    op = s.pick(ops[: s.pick([5, 20, 99])])
    term = op(*sample(s, op, [None] * op.arity))
    require(not term.is_constant and term.args, "it is constant")
    terms = [
        t for t in postorder([generics.lower(term)], term.args) if t.op is structured
    ]
    require(terms, "it is no structured op")
    form = terms[-1].form
    operands: Sequence[Value] = terms[-1].args
    try:
        naming = s.pick([None, None, named.as_any_named, named.as_category])
        form, operands = naming(form, operands) if naming else (form, operands)
    except Declined:
        pass
    fresh = [
        x if x.is_constant or not x.args else s.input(static(x.shape), x.element)
        for x in operands
    ]
    return *fresh, form, terms[-1].type, True
