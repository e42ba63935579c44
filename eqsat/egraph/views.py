"""Patterns that see through the reshapes and broadcasts that exporters put between ops."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from eqsat.errors import Error
from eqsat.ir.sizes import Shape
from eqsat.ir.value import Pattern, Value, Variable, unwrapped
from eqsat.ops.movement import broadcast, reshape

_VIEWED = "viewed"


class View(NamedTuple):
    """What lay between a pattern and its user. Call it to do the same to another term."""

    reshaped: Shape | None  #: the shape after the reshape, if there was one
    broadcast: Shape | None

    def __call__(self, x: Value) -> Value:
        x = x if self.reshaped is None else reshape(x, self.reshaped)
        return x if self.broadcast is None else broadcast(x, self.broadcast)


def viewed(view: Variable, pattern: Any) -> Any:
    """`pattern` as it is, or behind a reshape, a broadcast, or both.

    The rule gets `view` as a function that does the same to a term of the pattern's shape.
    """
    if not isinstance(unwrapped(view), Variable):
        raise Error("viewed: write viewed(view, pattern), where `view` is a variable")
    return Pattern(unwrapped(view), _VIEWED, (unwrapped(pattern),), ())


def view_of(name: str, bound: Mapping[str, Any]) -> View:
    return View(bound.get(f"{name}.reshaped"), bound.get(f"{name}.broadcast"))


def _uses(item: Any, repeats: bool) -> Iterator[tuple[str, bool]]:
    """Each view, and whether a broadcast can be there: elementwise ops absorb theirs."""
    if isinstance(item, Pattern):
        if item.family == _VIEWED:
            yield item.op.name, repeats
        for arg in item.args:
            yield from _uses(arg, item.family != "elementwise")


def _spelled(item: Any, ways: Mapping[str, tuple[bool, bool]]) -> Any:
    if not isinstance(item, Pattern):
        return item
    args = tuple(_spelled(arg, ways) for arg in item.args)
    if item.family != _VIEWED:
        return replace(item, args=args)
    [inner], name = args, item.op.name
    for op, field, wanted in zip(
        (reshape, broadcast), View._fields, ways[name], strict=True
    ):
        inner = op(inner, Variable(f"{name}.{field}")) if wanted else inner  # type: ignore[arg-type]
    return inner


def variants(patterns: Sequence[Any]) -> tuple[tuple[str, ...], list[tuple[Any, ...]]]:
    """The names of the views in these patterns, and the plain patterns that they stand for."""
    repeats: dict[str, bool] = {}
    for name, allowed in (use for p in patterns for use in _uses(p, True)):
        repeats[name] = repeats.get(name, True) and allowed
    options = [
        list(itertools.product([False, True], [False, True][: 1 + allowed]))
        for allowed in repeats.values()
    ]
    ways = (dict(zip(repeats, way, strict=True)) for way in itertools.product(*options))
    found = [tuple(_spelled(p, way) for p in patterns) for way in ways]
    return tuple(repeats), found
