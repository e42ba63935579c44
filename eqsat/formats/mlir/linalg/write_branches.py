"""A choice at run time between two forms of a value, as `scf.if`."""

from __future__ import annotations

from eqsat.formats.mlir.edits import Register
from eqsat.formats.mlir.emitter import Emitter
from eqsat.formats.mlir.linalg.write_tensors import writes
from eqsat.ir.value import Value
from eqsat.ir.walks import in_build_order, postorder, rebuild
from eqsat.ops.constants import leaf
from eqsat.ops.containment import if_finite, is_number

#: Marks an `scf.if` whose second branch is too seldom taken to rewrite, or to price.
SELDOM = "eqsat.seldom_else"


def _written(e: Emitter, root: Value, given: set[Value]) -> Value:
    """Write a neutral term over operands that are there, and give its last form."""
    dialect, done = e.dialect, set(given)
    terms = in_build_order(postorder([root], given, constants=False))
    root = rebuild(terms, {}, lambda term: dialect.legalize(term, done))[root]
    root = dialect.finished([root], given, fuse=True)[root]
    for term in in_build_order(postorder([root], given, constants=False)):
        if term.op.name not in dialect.lazy:
            e(term)
    return root


def _stand_in(e: Emitter, x: Value) -> Value:
    """A leaf for an operand, so that no lowering looks into how that was made."""
    if x.is_constant:
        return x
    register = e.tensor(x)
    e.registers[made := leaf(register, x.type)] = register
    return made


@writes(if_finite)
def _if_finite(e: Emitter, v: Value) -> Register:
    fast = e.tensor(v.args[1])
    probe, x, w, bias = (_stand_in(e, v.args[i]) for i in (0, 2, 3, 4))
    holds = e.scalar(_written(e, is_number(probe), {probe}))
    with e.region() as lines:
        direct = e.tensor(_written(e, v.kind(x, w, bias, v.window), {x, w, bias}))
    return e.emit(
        "\n".join(
            [
                f"scf.if {holds} -> ({fast.type}) {{",
                f"scf.yield {fast} : {fast.type} }} else {{",
                *lines,
                f"scf.yield {direct} : {direct.type} }} {{{SELDOM}}}",
            ]
        ),
        fast.type,
    )
