"""Matches a pattern on plain terms, where there is no e-graph."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from eqsat.egraph.query import _is, counts, is_grown
from eqsat.egraph.rule import ANY_FAMILY, Function
from eqsat.ir.value import Op, Pattern, Trait, Value, Variable

Bound = dict[str, Any]


def in_family(op: Op[...], pattern: Pattern) -> bool:
    return (
        bool(op.axis_roles)
        if pattern.family == ANY_FAMILY
        else op.family == pattern.family
    )


def bindings(
    pattern: Any, found: Any, bound: Bound | None = None, is_root: bool = True
) -> Iterator[Bound]:
    """Each way to set the pattern's variables so that it stands for `found`."""
    bound = bound or {}
    if isinstance(pattern, Variable):
        if pattern.many:
            yield {**bound, pattern.name: [*bound.get(pattern.name, ()), found]}
        elif bound.get(pattern.name, found) == found:
            yield {**bound, pattern.name: found}
    elif not isinstance(pattern, Pattern):
        if _is(found, pattern) if isinstance(found, Value) else pattern == found:
            yield bound
    elif found.is_constant or not in_family(found.op, pattern):
        return
    elif isinstance(pattern.op, Variable):
        for more in bindings(pattern.op, Function(found.op, found.attrs), bound):
            yield from _operands(pattern, found.args, more, is_root)
    elif found.op is pattern.op:
        swaps = Trait.COMMUTATIVE in found.op.traits
        for args in (found.args, found.args[::-1])[: 1 + swaps]:
            for more in _each(pattern.attrs, found.attrs, bound):
                yield from _operands(pattern, args, more, is_root)


def spreads(pattern: Pattern, total: int) -> Iterator[list[Any]]:
    """Each way to give every one of `total` operands its part of the pattern."""
    for shares in counts(pattern.args, total):
        yield [a for a, n in zip(pattern.args, shares, strict=True) for _ in range(n)]


def _operands(
    pattern: Pattern, args: Sequence[Value], bound: Bound, is_root: bool
) -> Iterator[Bound]:
    lists = {a.name: [] for a in pattern.args if isinstance(a, Variable) and a.many}  # type: ignore[var-annotated]
    for wanted in spreads(pattern, len(args)):
        if is_root or not is_grown(pattern, wanted, [x.shape for x in args]):
            yield from _each(wanted, args, bound | lists)


def _each(wanted: Sequence[Any], found: Sequence[Any], bound: Bound) -> Iterator[Bound]:
    found_so_far = [bound]
    for part, item in zip(wanted, found, strict=True):
        found_so_far = [
            b for some in found_so_far for b in bindings(part, item, some, False)
        ]
    return iter(found_so_far)
