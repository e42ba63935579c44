"""A choice at run time between two forms of a value, as `scf.if`."""

from __future__ import annotations

from eqsat.formats.mlir.edits import Register
from eqsat.formats.mlir.emitter import Emitter
from eqsat.formats.mlir.linalg.write_tensors import writes
from eqsat.ir.value import Value
from eqsat.ops.constants import leaf
from eqsat.ops.containment import if_finite, is_number

#: Marks an `scf.if` whose second branch is too seldom taken to rewrite, or to price.
SELDOM = "eqsat.seldom_else"


def _stand_in(e: Emitter, x: Value) -> Value:
    """A leaf for an operand, so that no lowering looks into how that was made."""
    register = e.tensor(x)
    e.registers[made := leaf(register, x.type)] = register
    return made


@writes(if_finite)
def _if_finite(e: Emitter, v: Value) -> Register:
    probe, *given = (_stand_in(e, x) for x in (v.args[0], *v.args[2:]))
    fast = e.tensor(v.args[1])
    holds = e.scalar(*e.written([is_number(probe)]))
    with e.region() as lines:
        direct = e.tensor(*e.written([v.otherwise.over(given)]))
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
