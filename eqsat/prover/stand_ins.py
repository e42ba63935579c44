"""What a rule calls in place of a function whose own source would not run on symbols.

A stand-in that gives `NotImplemented` leaves the call to the function.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from eqsat.errors import require
from eqsat.extract import detours, work
from eqsat.formats.mlir.linalg.form import operands_in
from eqsat.ir import sizes, types
from eqsat.ir.value import expand
from eqsat.ir.walks import postorder
from eqsat.ops import constants as given
from eqsat.ops import movement
from eqsat.prover import constants, meanings, tables, terms
from eqsat.prover.cases import Varying
from eqsat.prover.comparisons import Bag, is_plain
from eqsat.prover.indices import at_least, negation
from eqsat.prover.symbols import (
    Count,
    Number,
    Symbolic,
    Truth,
    Unknown,
    are_static,
)
from eqsat.prover.tables import Table
from eqsat.prover.tensors import World
from eqsat.targets.numpy.ops import lacks_negative_zero


def _require(world: World, condition: Any, reason: Any) -> None:
    if isinstance(condition, Count | Number):
        condition = (
            condition.static() if isinstance(condition, Count) else condition
        ) != 0
    if isinstance(condition, Truth):
        world.path.assume(condition.formula)
    elif not isinstance(condition, Unknown):
        world.cases.require(condition)


def _isinstance(world: World, item: Any, kind: Any) -> Any:
    if not isinstance(item, Symbolic) or isinstance(item, Varying):
        return world.cases.map(isinstance, item, kind)
    if isinstance(item, Count) and kind in (int, sizes.Size):
        static = are_static(item)
        return Truth(world.path, static if kind is int else negation(static))
    return Unknown(world.path)


def _extreme(world: World, sign: int, *args: Any, **kwargs: Any) -> Any:
    if kwargs or not (args[1:] or isinstance(args[0], tuple | list)):
        return Unknown(world.path) if isinstance(args[0], Unknown) else NotImplemented
    items = args if args[1:] else args[0]
    if any(isinstance(n, Unknown) for n in items):
        return Unknown(world.path)
    if (
        is_plain(items)
        or not all(isinstance(n, int | Count) for n in items)
        or not items[1:]
    ):
        return NotImplemented
    best = functools.reduce(
        lambda a, b: world.path.either(at_least(a * sign, b * sign), a, b),
        (n.static().value for n in world.sizes(items)),
    )
    return Count(world.path, best)


def _number(world: World, kind: type, n: Any) -> Any:
    if kind is int and isinstance(n, Count | Number):
        return n.static() if isinstance(n, Count) else int(n)
    if isinstance(n, Varying) or not isinstance(n, Symbolic):
        return world.cases.map(kind, n)
    return (
        n
        if kind is float and isinstance(n, Number) and n.of.is_float
        else Unknown(world.path)
    )


def _common_divisor(world: World, *numbers: Any) -> Any:
    """Of a size and a number: any one, which stands for the greatest."""
    [size, number] = numbers
    if not (isinstance(size, Count) and isinstance(number, int) and number > 0):
        return NotImplemented
    divisor = world.path.choose([n for n in range(1, number + 1) if number % n == 0])
    world.path.assume((size.static() % divisor).equals(0))
    return divisor


def _set(items: Any = ()) -> Any:
    if isinstance(items, Unknown):
        return items.another()
    return set(items) if is_plain(items := [*items]) else Bag(items)


def _of_a_table(change: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *xs: (
        change(*xs) if xs and isinstance(xs[0], Table) else NotImplemented
    )


def _sized(world: World, function: Any, make: Callable[..., Any]) -> Any:
    """It makes a table if a size or a number is a symbol."""

    def made(*args: Any) -> Any:
        if is_plain(args) or len(args) != make.__code__.co_argcount:
            return NotImplemented
        is_known = function is range and world.values(args)[0].constant is not None
        return NotImplemented if is_known else make(*args)

    return made


def _operands_in(world: World, items: Any) -> Any:
    keys = [x.key for x in items if x.is_plain and not x.made[1]]
    if len(keys) + sum(world.path.holds(x.fixed) for x in items) < len(items):
        return Unknown(world.path)
    return {key.position for key in keys}


def stand_ins(world: World) -> dict[Any, Callable[..., Any]]:
    path = world.path

    def unknown(*_: Any, **__: Any) -> Unknown:
        return Unknown(path)

    def elements(x: Any) -> Unknown:
        path.assume(x.fixed)
        return Unknown(path)

    def in_world(function: Callable[..., Any], *args: Any) -> Callable[..., Any]:
        return functools.partial(function, world, *args)

    return {
        require: in_world(_require),
        isinstance: in_world(_isinstance),
        int: in_world(_number, int),
        float: in_world(_number, float),
        max: in_world(_extreme, 1),
        min: in_world(_extreme, -1),
        math.gcd: in_world(_common_divisor),
        types.element: types.element,
        set: _set,
        len: _of_a_table(lambda table: table.shape[0]),
        list: _of_a_table(lambda table: table),
        tuple: _of_a_table(lambda table: table),
        np.array_equal: _of_a_table(Table.is_same),
        np.signbit: lambda n: n.signbit() if isinstance(n, Number) else NotImplemented,
        **{f: _sized(world, f, make) for f, make in tables.makers(path).items()},
        sizes.is_static: lambda dims: Truth(path, are_static(*world.sizes(dims))),
        movement.broadcast_shape: functools.partial(meanings.broadcast_shape, path),
        movement.pad_or_crop: meanings.MEANINGS[movement.pad_or_crop],
        movement.unrepeated: elements,
        movement.canonical: unknown,
        given.splat_of: constants.splat_of,
        given.is_zero: constants.is_zero,
        given.array_of: constants.array_of,
        given.is_finite: constants.is_finite,
        lacks_negative_zero: constants.lacks_negative_zero,
        given.constant: in_world(constants.constant),
        given.scalar: constants.scalar,
        expand: terms.expanded,
        operands_in: in_world(_operands_in),
        # Or else they decline.
        **dict.fromkeys((detours.near, detours.cheaper), lambda new, *_: new),
        **dict.fromkeys((given.magnitude, postorder, work.count), unknown),
    }
