"""Users' own ops and targets."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ParamSpec

from eqsat.errors import Error, Unsupported
from eqsat.formats.mlir.program import Operation
from eqsat.formats.mlir.scope import LIFTS, Scope, lifts
from eqsat.ir.types import Type
from eqsat.ir.value import Op, Trait, Value
from eqsat.targets import find_target
from eqsat.targets.target import Target

P = ParamSpec("P")
Cost = Callable[[Value], float]


def _source_of(function: Any) -> object:
    return function.__code__, os.path.realpath(function.__code__.co_filename)


def custom_op(
    name: str,
    *,
    numpy: Callable[..., Any],
    cost: Cost | None = None,
    roles: str | Callable[..., str] = "",
) -> Callable[[Callable[P, Type]], Op[P]]:
    """Declare the MLIR op `name` by the function that gives its result's type.

    That function's parameters annotated `Value` are operands, and come first. The rest
    are attributes: numbers, strings and tuples of them. `numpy` takes the same, with
    arrays for operands. `cost` gives a term's seconds, where a target does not.

    `roles` is an einsum signature such as `"...mk,...kn->...mn"`, in which `*` takes an
    axis whole, or a function from the op's arguments to one. Slices, transposes and the
    like then move through the op.
    """
    if name.count(".") < 1 or (name in LIFTS and not hasattr(LIFTS[name], "declared")):
        raise Error(f"{name!r} must be `dialect.op`, and no op that eqsat knows")

    def declare(type_rule: Callable[P, Type]) -> Op[P]:
        # A file that is loaded again, as by one that builds on it, gives the same op.
        earlier: Op[P] | None = getattr(LIFTS.get(name), "declared", None)
        is_same = earlier and _source_of(earlier.type_rule) == _source_of(type_rule)
        declared = earlier if earlier and is_same else Op(type_rule)
        declared.type_rule = type_rule
        if not declared.arity:
            raise Error(f"{declared.name}: annotate its operands as `Value`")
        declared.family, declared.mlir_name = name, name
        declared.kernel, declared.cost = numpy, cost
        # On other shapes and layouts, its NumPy function may sum in another order.
        declared.declare(Trait.SUMS if roles else Trait.NONE, roles=roles)

        @lifts(name, knows=" ".join(declared.attr_names))
        def lift(_: Scope, op: Operation, *operands: Value) -> Value:
            attrs = [op.attributes.get(key) for key in declared.attr_names]
            if None in attrs or not (
                declared.variadic or len(operands) == declared.arity
            ):
                raise Unsupported("its operands or attributes are not as declared")
            return declared.build(operands, tuple(attrs))

        vars(lift)["declared"] = declared
        return declared

    return declare


def custom_target(
    name: str,
    *,
    base: str = "linalg",
    costs: Mapping[Op[...], Cost | float] | None = None,
) -> Target:
    """A target like `base`, with other seconds for some ops. `math.inf` forbids one."""
    known, table = find_target(base), dict(costs or {})
    if strays := [key for key in table if not isinstance(key, Op)]:
        raise Error(
            f"{name}: costs are keyed by ops, such as eqsat.ops.conv, not by {strays[0]!r}"
        )

    def customized(target: Target) -> Target:
        def cost(term: Value) -> float | None:
            own = table.get(term.op)
            if own is None:
                return target.cost(term)
            return own(term) if callable(own) else own

        return replace(target, name=name, cost=cost)

    return known.mapped(customized)
