"""Terms that match a rule's left side, found by varying those that came nearest."""

from __future__ import annotations

import random
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from eqsat.checking.choices import Choices, Record, varied
from eqsat.checking.samplers import ELEMENTS, Source, sample
from eqsat.egraph.numerics import Numerics
from eqsat.egraph.rule import Function, Rule
from eqsat.errors import Declined, Unsupported, require
from eqsat.ir.types import Element
from eqsat.ir.value import Op, Pattern, Value, Variable, postorder
from eqsat.ops.arithmetic import KINDS
from eqsat.ops.constants import leaf, scalar

#: Larger terms are slow to test, and show nothing more.
MAX_ELEMENTS = 1 << 17


class Case(NamedTuple):
    record: Record
    left: list[Value]
    right: list[Value]

    @property
    def inputs(self) -> list[Value]:
        return [t for t in postorder(self.left, constants=False) if t.op is leaf]


class Instance:
    """Builds a pattern's ops, operands first, and binds its variables."""

    def __init__(self, choices: Choices, elements: Sequence[Element]) -> None:
        self._choices, self._source = choices, Source(choices, elements)
        self._built: dict[Pattern, Value] = {}
        self.bound: dict[str, Any] = {}
        self.progress = 0

    def build(self, pattern: Pattern) -> Value:
        if pattern not in self._built:
            self._built[pattern] = self._build(pattern)
        return self._built[pattern]

    def _build(self, pattern: Pattern) -> Value:
        source, bound = self._source, self.bound
        parts = [self.build(a) if isinstance(a, Pattern) else a for a in pattern.args]
        self._choices.topic = str(self.progress)
        op = self._op(pattern)
        wanted = [item for part in parts for item in self._spread(part)]
        given = [bound.get(w.name) if isinstance(w, Variable) else w for w in wanted]
        made = list(
            sample(source, op, [x if isinstance(x, Value) else None for x in given])
        )
        count = len(made) - len(op.attr_names)
        operands, attrs = made[:count], made[count:]
        if many := next((p for p in parts if isinstance(p, Variable) and p.many), None):
            start = parts.index(many)
            bound[many.name] = operands[start : start + count - len(parts) + 1]
        else:
            operands = [self._bind(w, x) for w, x in zip(wanted, operands, strict=True)]
        for w, x in zip(wanted, operands, strict=False):
            self._bind(w, x)
        if isinstance(pattern.op, Variable):
            attrs = list(
                bound.setdefault(pattern.op.name, Function(op, tuple(attrs))).attrs
            )
        else:
            attrs = [
                bound.get(w.name, a) if isinstance(w, Variable) else w
                for w, a in zip(pattern.attrs, attrs, strict=True)
            ]
        term = op(*op.arguments(operands, attrs))
        require(
            term.op is op and list(term.args) == operands and not term.is_constant,
            "it simplifies",
        )
        require(0 < term.type.size <= MAX_ELEMENTS, "it is empty or too large")
        for w, found in zip(pattern.attrs, term.attrs, strict=False):
            require(
                bound.setdefault(w.name, found) == found
                if isinstance(w, Variable)
                else w == found,
                "it simplifies",
            )
        self.progress += 1
        return term

    def _op(self, pattern: Pattern) -> Op[...]:
        if not isinstance(pattern.op, Variable):
            return pattern.op
        if pattern.op.name in self.bound:
            return self.bound[pattern.op.name].op  # type: ignore[no-any-return]
        return self._source.pick([op for op in KINDS if op.arity == len(pattern.args)])

    def _spread(self, part: Any) -> list[Any]:
        if isinstance(part, Variable) and part.many:
            return [None] * self._source.pick([2, 1, 3, 4])
        return [part]

    def _bind(self, wanted: Any, made: Value) -> Value:
        if isinstance(wanted, Variable):
            return self.bound.setdefault(wanted.name, made)  # type: ignore[no-any-return]
        if wanted is None or isinstance(wanted, Value):
            return made
        require(wanted == int(wanted) or not made.element.is_integer, "no such integer")
        return scalar(wanted, made)


def attempt(
    rule: Rule, choices: Choices, elements: Sequence[Element] = ELEMENTS
) -> Case | tuple[int, str]:
    """A case, or else how many steps the attempt got through and why it ended."""
    instance = Instance(choices, elements)
    try:
        left = [instance.build(pattern) for pattern in rule.patterns]
        require(len(set(left)) == len(left), "two outputs are one")
    except (Declined, Unsupported, ValueError, IndexError):
        return instance.progress, ""
    try:
        right = rule.rewrite(instance.bound, [term.type for term in left])
        Numerics().admit(rule.error, [t.element for t in postorder([*left, *right])])
    except Declined as reason:
        return instance.progress + 1, re.sub(r"[-\d(), ]+", " ", str(reason))
    return Case(choices.record, left, right)


class Finder:
    """Iterate for cases. Each new way to fail is a step on, and is varied in its turn."""

    def __init__(
        self,
        rule: Rule,
        seed: int,
        attempts: int,
        elements: Sequence[Element] = ELEMENTS,
    ) -> None:
        self._rule, self._attempts, self._elements = rule, attempts, elements
        self._rng = random.Random(f"{seed} {rule.patterns}")
        self.nearest: dict[tuple[int, str], Record] = {}

    def __iter__(self) -> Iterator[Case]:
        rng, hits = self._rng, list[Record]()
        seen: set[tuple[Value, ...]] = set()
        idle = 0
        while (idle := idle + 1) < self._attempts // (20 if hits else 1):
            pool = hits if hits and rng.random() < 0.7 else list(self.nearest.values())
            pool = pool if pool is hits or rng.random() < 0.4 else pool[-2:]
            start = (
                varied(rng.choice(pool), rng) if pool and rng.random() < 0.8 else None
            )
            choices = Choices(rng, start)
            found = attempt(self._rule, choices, self._elements)
            if not isinstance(found, Case):
                self.nearest[found] = choices.record
            elif tuple(found.left) not in seen:
                seen.add(tuple(found.left))
                hits.append(found.record)
                idle = 0
                yield found
