"""A rule's left side as a join of e-node tables."""

from __future__ import annotations

import functools
import itertools
import math
import numbers
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from eqsat.egraph.numerics import Numerics
from eqsat.egraph.rule import ANY_FAMILY, Function, Rule
from eqsat.egraph.symbols import RESULT, Head, Symbols, Table
from eqsat.errors import require
from eqsat.ir.sizes import Shape
from eqsat.ir.value import Op, Pattern, Trait, Value, Variable
from eqsat.ops.constants import splat_of
from eqsat.ops.movement import broadcast_shape

#: `*xs` stands for at most this many operands: egglog plans a join in cubic time.
MAX_OPERANDS = 64
#: In an op of more operands than this, `*before, x, *after` finds x only as the first.
_ANY_POSITION = 4
Ops = Collection[Op[...]]


class PatternNode(NamedTuple):
    """One op of a left side. Operands are `n<node>` or `v<variable>`."""

    pattern: Pattern
    table: Table
    operands: tuple[str, ...]

    @property
    def kind(self) -> Op[...] | Table:
        return self.pattern.op if isinstance(self.pattern.op, Op) else self.table


@dataclass(eq=False)
class Query:
    """One way to match a rule: with some operands swapped, and each `*xs` counted.

    A match's key is the head of each node, and then the info of each variable. For
    a rule with a reach, it ends with whether the e-class in question is marked.
    """

    rule: Rule
    nodes: list[PatternNode] = field(default_factory=list)
    roots: list[int] = field(default_factory=list)
    #: A name, `(name, position)` within `*name`, or a number or term to be equal to.
    variables: list[Any] = field(default_factory=list)
    lists: list[str] = field(default_factory=list)

    @functools.cached_property
    def slots(self) -> list[int]:
        """The variables' positions, in the order of the rule's parameters."""
        order = {name: i for i, name in enumerate(self.rule.parameters)}
        slots = range(len(self.variables))
        return sorted(slots, key=lambda slot: order.get(self.variables[slot], -1))

    def add(self, item: Any) -> str:
        if isinstance(item, Pattern):
            operands = tuple(map(self.add, _flat(item.args)))
            self.lists += [a.name for a in item.args if isinstance(a, _Several)]
            self.nodes.append(PatternNode(item, (item.family, len(operands)), operands))
            return f"n{len(self.nodes) - 1}"
        name = item.name if isinstance(item, Variable) else item
        if not isinstance(name, str | tuple) or name not in self.variables:
            self.variables.append(name)
            return f"v{len(self.variables) - 1}"
        return f"v{self.variables.index(name)}"

    @property
    def reached(self) -> str:
        """The e-class that the rule's reach asks about, if it has one."""
        if not self.rule.reach:
            return ""
        at, ops = self.rule.reach.at, [node.pattern.op for node in self.nodes]
        return f"n{ops.index(at)}" if at in ops else f"v{self.variables.index(at.name)}"

    def may_match(self, symbols: Symbols) -> bool:
        """Whether each op has been seen to give a type that the op above it takes."""
        seen = symbols.types_at
        return not any(
            seen[node.kind, i].isdisjoint(seen[self.nodes[int(name[1:])].kind, RESULT])
            for node in self.nodes
            for i, name in enumerate(node.operands)
            if name.startswith("n")
        )

    def bind(self, heads: Sequence[Head], operands: Sequence[Value]) -> dict[str, Any]:
        """The rule's variables; declines where the pattern asks for something else."""
        bound: dict[str, Any] = {name: [] for name in self.lists}
        for wanted, operand in zip(self.variables, operands, strict=True):
            if isinstance(wanted, str):
                bound[wanted] = operand
            elif isinstance(wanted, tuple):
                bound[wanted[0]].append(operand)
            else:
                require(_is(operand, wanted), f"an operand is not {wanted}")
        for i, (pattern, _, names) in enumerate(self.nodes):
            if i not in self.roots and any(map(is_number, pattern.args)):
                xs: list[Head | Value] = [
                    (heads if n[0] == "n" else operands)[int(n[1:])] for n in names
                ]
                grows = is_grown(
                    pattern, [*_flat(pattern.args)], [x.type.shape for x in xs]
                )
                require(not grows, "a number broadcasts the other operands")
        for (pattern, _, _), head in zip(self.nodes, heads, strict=True):
            if isinstance(pattern.op, Variable):
                pairs: Any = [("op", pattern.op, Function(head.op, head.attrs))]
            else:
                pairs = zip(head.op.attr_names, pattern.attrs, head.attrs, strict=True)
            for name, wanted, given in pairs:
                if is_many(wanted):
                    bound.setdefault(wanted.name, []).append(given)
                    continue
                if isinstance(wanted, Variable):
                    wanted = bound.setdefault(wanted.name, given)
                if wanted is not given:
                    require(wanted == given, f"{name} is {given}, not {wanted}")
        return bound

    def answer(
        self, heads: Sequence[Head], operands: Sequence[Value], numerics: Numerics
    ) -> tuple[list[Value], float]:
        """The right side of one match and its expected error, or `Declined`."""
        bound = self.bind(heads, operands)
        results = self.rule.rewrite(bound, [heads[i].type for i in self.roots])
        elements = [*(h.type.element for h in heads), *(x.element for x in operands)]
        elements += (r.element for r in results)
        return results, numerics.admit(self.rule.error, elements, self.rule.approximate)


def is_number(item: Any) -> bool:
    return isinstance(item, numbers.Number)


def is_grown(pattern: Pattern, wanted: Sequence[Any], shapes: Sequence[Shape]) -> bool:
    """Whether an op on operands of these shapes is larger for its pattern's numbers.

    A rule does not get those constants. Only its whole result can be broadcast for it.
    """
    pairs = zip(wanted, shapes, strict=True)
    others = [shape for arg, shape in pairs if not is_number(arg)]
    if pattern.family != "elementwise" or len(others) in (0, len(shapes)):
        return False
    return broadcast_shape(others) != broadcast_shape(shapes)


def _is(operand: Value, wanted: Any) -> bool:
    if isinstance(wanted, Value):
        return operand is wanted
    number = splat_of(operand)
    if number != wanted or not isinstance(number, float):
        return bool(number == wanted)
    return math.copysign(1, number) == math.copysign(1, wanted)


class _Several(NamedTuple):
    name: str
    size: int


def _flat(args: Sequence[Any]) -> Iterator[Any]:
    for arg in args:
        if isinstance(arg, _Several):
            yield from ((arg.name, i) for i in range(arg.size))
        else:
            yield arg


def is_many(item: Any) -> bool:
    return isinstance(item, Variable | Pattern) and item.many


def counts(args: Sequence[Any], total: int) -> Iterator[tuple[int, ...]]:
    """Each way to share `total` operands among a pattern's: how many each stands for."""
    many = [i for i, a in enumerate(args) if is_many(a)]
    spare = total - len(args) + len(many)
    # A query for each of many positions would cost the square of their number.
    early = range(spare + 1 if total <= _ANY_POSITION else 1)
    for first in itertools.product(early, repeat=max(len(many) - 1, 0)):
        shares = dict(zip(many, (*first, spare - sum(first)), strict=False))
        found = tuple(shares.get(i, 1) for i in range(len(args)))
        if sum(found) == total and min(found, default=0) >= 0:
            yield found


def _spread(args: Sequence[Any], total: int) -> Iterator[list[Any]]:
    for shares in counts(args, total):
        spread: list[Any] = []
        for arg, n in zip(args, shares, strict=True):
            several = isinstance(arg, Variable) and arg.many
            spread += [_Several(arg.name, n)] if several else [arg] * n
        yield spread


def _variants(item: Any, tables: Collection[Table], ops: Ops) -> list[Any]:
    """Each way to read a pattern whose tables and ops all exist."""
    if not isinstance(item, Pattern):
        return [item]
    if not isinstance(item.op, Variable) and item.op not in ops:
        return []
    families = {item.family}
    if item.family == ANY_FAMILY:
        families = {op.family for op in ops if op.axis_roles}
    orders = [item.args]
    swaps = isinstance(item.op, Op) and Trait.COMMUTATIVE in item.op.traits
    if swaps and item.swaps and len(set(item.args)) > 1:
        orders.append(item.args[::-1])
    return [
        replace(item, family=family, args=args)
        for family, total in tables
        if family in families and total <= MAX_OPERANDS
        for order in orders
        for spread in _spread(order, total)
        for args in itertools.product(*(_variants(a, tables, ops) for a in spread))
    ]


def queries(
    rule: Rule, tables: Collection[Table], ops: Ops
) -> Iterator[tuple[Any, Query]]:
    """The rule's queries over these tables, each with a key that tells it apart."""
    for patterns in itertools.product(
        *(_variants(p, tables, ops) for p in rule.patterns)
    ):
        query = Query(rule)
        query.roots = [int(query.add(pattern)[1:]) for pattern in patterns]
        yield (rule, patterns), query
