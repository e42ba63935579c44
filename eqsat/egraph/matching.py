"""Matches a pattern on plain terms, where there is no e-graph."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from eqsat.egraph.query import _is
from eqsat.egraph.rule import Function
from eqsat.ir.value import Pattern, Trait, Value, Variable

Bound = dict[str, Any]


def bindings(pattern: Any, found: Any, bound: Bound | None = None) -> Iterator[Bound]:
    """Each way to set the pattern's variables so that it stands for `found`."""
    bound = bound or {}
    if isinstance(pattern, Variable):
        if bound.get(pattern.name, found) == found:
            yield {**bound, pattern.name: found}
    elif not isinstance(pattern, Pattern):
        if _is(found, pattern) if isinstance(found, Value) else pattern == found:
            yield bound
    elif found.op.family != pattern.family or found.is_constant:
        return
    elif isinstance(pattern.op, Variable):
        parts = Function(found.op, found.attrs), *found.args
        yield from _each((pattern.op, *pattern.args), parts, bound)
    elif found.op is pattern.op:
        swaps = Trait.COMMUTATIVE in found.op.traits
        for args in (found.args, found.args[::-1])[: 1 + swaps]:
            wanted = *pattern.attrs, *pattern.args
            yield from _each(wanted, (*found.attrs, *args), bound)


def _each(wanted: Sequence[Any], found: Sequence[Any], bound: Bound) -> Iterator[Bound]:
    if not wanted or not found:
        yield from [bound] if len(wanted) == len(found) else []
        return
    many = isinstance(wanted[0], Variable) and wanted[0].many
    count = max(len(found) - len(wanted) + 1, 0) if many else 1
    for more in bindings(wanted[0], list(found[:count]) if many else found[0], bound):
        yield from _each(wanted[1:], found[count:], more)
