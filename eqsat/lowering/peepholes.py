"""Rewrites terms into those that NumPy has an expression for."""

from __future__ import annotations

from collections.abc import Sequence

from eqsat.ir.value import Value, expand, postorder


def improve(roots: Sequence[Value]) -> dict[Value, Value]:
    """What to print in place of each term under `roots`."""
    better: dict[Value, Value] = {}
    _rebuild(roots, better)
    return better


def _rebuild(roots: Sequence[Value], better: dict[Value, Value]) -> None:
    for term in postorder(roots, better, constants=False):
        args = tuple([better.get(a, a) for a in term.args])
        new = term if args == term.args else term.op.build(args, term.attrs)
        spelled = new.op.expression or new.op.kernel
        other = new if new is not term else None if spelled else expand(new)
        if other is not None:
            _rebuild([other], better)
            new = better.get(other, other)
        better[term] = better[new] = new
