"""Terms that match a rule's left side, found by varying those that came nearest."""

from __future__ import annotations

import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from eqsat.checking.choices import Choices, Record, varied
from eqsat.egraph.matching import bindings, in_family, spreads
from eqsat.egraph.numerics import Numerics
from eqsat.egraph.query import is_many
from eqsat.egraph.rule import Function, Rule
from eqsat.errors import Declined, Unsupported, require
from eqsat.ir.types import Element
from eqsat.ir.value import WITH_ROLES, Op, Pattern, Value, Variable, postorder
from eqsat.ops.constants import leaf, scalar
from eqsat.ops.sampling import ELEMENTS, Source, sample

#: Larger terms are slow to test, and show nothing more.
MAX_ELEMENTS = 1 << 17


class Palette(NamedTuple):
    """What cases are made of: element types, and the ops that a variable may be."""

    elements: Sequence[Element]
    ops: Sequence[Op[...]]


class Case(NamedTuple):
    record: Record
    left: list[Value]
    right: list[Value]

    @property
    def inputs(self) -> list[Value]:
        return [t for t in postorder(self.left, constants=False) if t.op is leaf]


class Instance:
    """Builds a pattern's ops, operands first, and binds its variables."""

    def __init__(self, choices: Choices, palette: Palette) -> None:
        self._choices, self._ops = choices, palette.ops
        self._source = Source(choices, palette.elements)
        self._built: dict[Pattern, Value] = {}
        self.bound: dict[str, Any] = {}
        self.progress = 0

    def left_side(self, rule: Rule) -> list[Value]:
        if not rule.sampler:
            return [self.build(pattern) for pattern in rule.patterns]
        term = rule.sampler(self._source)
        ways = list(bindings(rule.patterns[0], term))
        require(ways, "it simplifies")
        self.bound = self._source.pick(ways)
        return [term]

    def build(self, pattern: Pattern) -> Value:
        if pattern not in self._built:
            self._built[pattern] = self._build(pattern)
        return self._built[pattern]

    def _build(self, pattern: Pattern) -> Value:
        source, bound = self._source, self.bound
        parts = [self.build(a) if isinstance(a, Pattern) else a for a in pattern.args]
        self._choices.topic = str(self.progress)
        op = self._op(pattern)
        total = op.arity
        if op.variadic:
            total = sum(source.pick([2, 1, 3, 4]) if is_many(p) else 1 for p in parts)
        options = list(spreads(replace(pattern, args=tuple(parts)), total))
        require(options, "the op takes another number of operands")
        wanted = source.pick(options) if options[1:] else options[0]
        given = [bound.get(w.name) if isinstance(w, Variable) else w for w in wanted]
        made = sample(source, op, [x if isinstance(x, Value) else None for x in given])
        count = len(made) - len(op.attr_names)
        # A sampler may choose how many operands there are.
        wanted = (wanted + wanted[-1:] * count)[:count]
        bound.update({p.name: [] for p in parts if is_many(p)})
        operands = [self._bind(w, x) for w, x in zip(wanted, made, strict=False)]
        attrs = made[count:]
        if isinstance(pattern.op, Variable):
            attrs = bound.get(pattern.op.name, Function(op, tuple(attrs))).attrs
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
        if isinstance(pattern.op, Variable):
            bound[pattern.op.name] = Function(op, term.attrs)
        self.progress += 1
        return term

    def _op(self, pattern: Pattern) -> Op[...]:
        if not isinstance(pattern.op, Variable):
            return pattern.op
        if pattern.op.name in self.bound:
            return self.bound[pattern.op.name].op  # type: ignore[no-any-return]
        ops = [op for op in self._ops if in_family(op, pattern)]
        if not any(map(is_many, pattern.args)):
            ops = [op for op in ops if op.arity == len(pattern.args)]
        require(ops, "there is no such op")
        # By family first, or the many elementwise ops would crowd the others out.
        family = self._source.pick(list(dict.fromkeys(op.family for op in ops)))
        return self._source.pick([op for op in ops if op.family == family])

    def _bind(self, wanted: Any, made: Value) -> Value:
        if is_many(wanted):
            self.bound[wanted.name].append(made)
            return made
        if isinstance(wanted, Variable):
            return self.bound.setdefault(wanted.name, made)  # type: ignore[no-any-return]
        if wanted is None or isinstance(wanted, Value):
            return made
        require(wanted % 1 == 0 or not made.element.is_integer, "no such integer")
        return scalar(wanted, made)


def attempt(rule: Rule, choices: Choices, palette: Palette) -> Case | tuple[int, str]:
    """A case, or else how many steps the attempt got through and why it ended."""
    instance = Instance(choices, palette)
    try:
        left = instance.left_side(rule)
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
        ops: Sequence[Op[...]] = (),
    ) -> None:
        """By default, an op variable is any of eqsat's own ops."""
        own = [op for op in WITH_ROLES if not op.mlir_name]
        self._rule, self._attempts = rule, attempts
        self.palette = Palette(elements, ops or own)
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
            found = attempt(self._rule, choices, self.palette)
            if not isinstance(found, Case):
                self.nearest[found] = choices.record
            elif tuple(found.left) not in seen:
                seen.add(tuple(found.left))
                hits.append(found.record)
                idle = 0
                yield found
