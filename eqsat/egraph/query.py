"""A rule's left side as a join of e-node tables."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from eqsat.egraph.numerics import Numerics
from eqsat.egraph.rule import Function, Rule
from eqsat.egraph.symbols import Head, Table
from eqsat.errors import require
from eqsat.ir.value import Op, Pattern, Value, Variable
from eqsat.ops.arithmetic import KINDS
from eqsat.ops.constants import splat_of

#: `*xs` stands for at most this many operands.
MAX_OPERANDS = 64
Ops = Collection[Op[...]]


class Node(NamedTuple):
    """One op of a left side. Operands are `n<node>` or `v<variable>`."""

    pattern: Pattern
    table: Table
    operands: tuple[str, ...]


@dataclass(eq=False)
class Query:
    """One way to match a rule: with some operands swapped, and each `*xs` counted.

    A match's key is the head of each node, and then the info of each variable.
    """

    rule: Rule
    nodes: list[Node] = field(default_factory=list)
    roots: list[int] = field(default_factory=list)
    #: A name, `(name, position)` within `*name`, or a number or term to be equal to.
    variables: list[Any] = field(default_factory=list)
    lists: list[str] = field(default_factory=list)

    def add(self, item: Any) -> str:
        if isinstance(item, Pattern):
            operands = tuple(map(self.add, _flat(item.args)))
            self.lists += [a.name for a in item.args if isinstance(a, _Several)]
            self.nodes.append(Node(item, (item.family, len(operands)), operands))
            return f"n{len(self.nodes) - 1}"
        name = item.name if isinstance(item, Variable) else item
        if not isinstance(name, str | tuple) or name not in self.variables:
            self.variables.append(name)
            return f"v{len(self.variables) - 1}"
        return f"v{self.variables.index(name)}"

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
        for (pattern, _, _), head in zip(self.nodes, heads, strict=True):
            if isinstance(pattern.op, Variable):
                pairs: Any = [("op", pattern.op, Function(head.op, head.attrs))]
            else:
                pairs = zip(head.op.attr_names, pattern.attrs, head.attrs, strict=True)
            for name, wanted, given in pairs:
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
        return results, numerics.admit(
            self.rule.error, [*elements, *(r.element for r in results)]
        )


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


def _variants(item: Any, tables: Collection[Table], ops: Ops) -> list[Any]:
    """Each way to read a pattern whose tables and ops all exist."""
    if not isinstance(item, Pattern):
        return [item]
    if not isinstance(item.op, Variable) and item.op not in ops:
        return []
    orders = [item.args]
    many = [a for a in item.args if isinstance(a, Variable) and a.many]
    if many:
        fixed = len(item.args) - 1
        orders = [
            tuple(_Several(a.name, n - fixed) if a is many[0] else a for a in item.args)
            for family, n in tables
            if family == item.family and fixed <= n <= MAX_OPERANDS
        ]
    elif (item.family, len(item.args)) not in tables:
        return []
    elif item.op in KINDS and KINDS[item.op].commutative and len(set(item.args)) > 1:
        orders.append(item.args[::-1])
    return [
        replace(item, args=args)
        for order in orders
        for args in itertools.product(*(_variants(a, tables, ops) for a in order))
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
