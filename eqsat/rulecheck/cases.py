"""Terms that match a rule's left side, found by varying those that came nearest."""

from __future__ import annotations

import itertools
import math
import random
import re
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from eqsat.compare.evaluator import Evaluator, Sizes
from eqsat.egraph.matching import Bound, bindings, in_family, spreads
from eqsat.egraph.numerics import Numerics
from eqsat.egraph.query import is_many
from eqsat.egraph.rule import Function, Rule
from eqsat.errors import Declined, Error, Unsupported, require
from eqsat.ir.sizes import Dim, Size, Symbol, resolve, static
from eqsat.ir.types import Element
from eqsat.ir.value import WITH_ROLES, Op, Pattern, Value, Variable
from eqsat.ir.walks import postorder
from eqsat.ops.constants import leaf, scalar, splat_of
from eqsat.ops.movement import replaced, reshape
from eqsat.ops.sampling import ELEMENTS, Source, sample
from eqsat.rulecheck.choices import Choices, Record, neighbours, varied
from eqsat.rulecheck.reach import MAX_ELEMENTS, Hints, Reaching, Watcher, numbers_in

#: After so many crashes, a search is not likely to find more than that.
_CRASHES = 200
#: From these matches on, each decision in turn is drawn again so many times. Under narrow
#: guards, chance seldom changes the one thing that they forget and nothing else.
_SWEPT, _REDRAWS = (1, 200, 400), 12
_SPECIAL = ("0.0", "-0.0", "nan", "inf", "-inf")


class Palette(NamedTuple):
    """What cases are made of: element types, and the ops that a variable may be."""

    elements: Sequence[Element]
    ops: Sequence[Op[...]]
    hints: Hints | None = None  #: with these, sizes and numbers may be rare ones


class Case(NamedTuple):
    left: list[Value]
    right: list[Value]
    sizes: Sizes  #: the dynamic ones
    #: What a made-up case was made from, so that it can be shrunk.
    record: Record | None = None
    palette: Palette | None = None
    is_news: bool = False  #: whether it took a condition further, or has a new feature

    def shape_of(self, term: Value) -> tuple[int, ...]:
        return tuple(resolve(n, lambda s: self.sizes[repr(s)]) for n in term.shape)

    @property
    def inputs(self) -> list[Value]:
        return [t for t in postorder(self.left, constants=False) if t.op is leaf]


class Instance:
    """Builds a pattern's ops, operands first, and binds its variables."""

    def __init__(self, choices: Choices, palette: Palette) -> None:
        self._choices, self._ops = choices, palette.ops
        elements, hints = palette.elements, palette.hints
        self._source = (
            Reaching(choices, elements, hints) if hints else Source(choices, elements)
        )
        self._most = hints.most_elements if hints else MAX_ELEMENTS
        self._built: dict[Pattern, Value] = {}
        self.bound: dict[str, Any] = {}
        self.progress = 0

    def left_side(self, rule: Rule) -> list[Value]:
        if not rule.sampler:
            return [self.build(pattern) for pattern in rule.patterns]
        found = rule.sampler(self._source)
        terms = [found] if isinstance(found, Value) else [*found]
        ways: list[Any] = [{}]
        for pattern, term in zip(rule.patterns, terms, strict=True):
            ways = [way for some in ways for way in bindings(pattern, term, some)]
        require(ways, "it simplifies")
        self.bound = self._source.pick(ways)
        return terms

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
        require(0 < term.type.size <= self._most, "it is empty or too large")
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


class Crash(Error):
    """A rule raised an exception on these terms, or gave a term of another type."""

    def __init__(self, message: str, left: list[Value]) -> None:
        super().__init__(message)
        self.left = left


def _answered(rule: Rule, bound: Bound, left: list[Value]) -> list[Value]:
    try:
        right = rule.rewrite(bound, [term.type for term in left])
    except Declined:
        raise
    except Error as error:
        raise Crash(str(error), left) from error
    elements = [term.element for term in postorder([*left, *right])]
    Numerics(allowance=rule.approximate).admit(rule.error, elements, rule.approximate)
    return right


def attempt(rule: Rule, choices: Choices, palette: Palette) -> Case | tuple[int, str]:
    """A case, or else how many steps the attempt got through and why it ended."""
    instance = Instance(choices, palette)
    try:
        left = instance.left_side(rule)
        require(len(set(left)) == len(left), "two outputs are one")
    except (Declined, Unsupported, ValueError, IndexError):
        return instance.progress, ""
    try:
        right = _answered(rule, instance.bound, left)
    except Declined as reason:
        return instance.progress + 1, str(reason)
    return Case(left, right, {}, choices.record, palette)


def cases_of(rule: Rule, left: list[Value], sizes: Sizes) -> Iterator[Case]:
    """A case for each way in which these terms match the rule, and it does not decline."""
    ways: list[Bound] = [{}]
    for pattern, term in zip(rule.patterns, left, strict=True):
        ways = [more for bound in ways for more in bindings(pattern, term, bound)]
    for bound in ways:
        try:
            right = _answered(rule, bound, left)
        except Declined:
            continue
        yield Case(left, right, sizes)


def with_dynamic_sizes(rule: Rule, case: Case) -> Iterator[Case]:
    """The case again for each size of its inputs, with that size left to run time."""
    places: dict[Dim, list[tuple[Value, int]]] = defaultdict(list)
    for x in case.inputs:
        for axis, n in enumerate(x.shape):
            places[n].append((x, axis))
    choices = [*places.values(), *(axes[:1] for axes in places.values() if axes[1:])]
    for axes in choices:
        (first, axis), built = axes[0], dict[Value, Value]()
        symbol, n = Symbol(case.inputs.index(first), axis), first.shape[axis]
        for x, i in axes:
            shape = replaced(built.get(x, x).shape, i, Size.of(symbol))
            built[x] = leaf(x.key, x.type.with_shape(shape))
        sizes = {repr(symbol): n}
        try:
            for term in postorder(case.left, [*case.inputs], constants=False):
                built[term] = _over(term, built, {n: Size.of(symbol)})
                shape = Case([], [], sizes).shape_of(built[term])
                require(shape == term.shape, "it is another program")
        except (Declined, Unsupported, TypeError):
            continue
        for found in cases_of(rule, [built[term] for term in case.left], sizes):
            yield (found := found._replace(record=case.record, palette=case.palette))
            if _may_be_empty(emptied := found._replace(sizes=dict.fromkeys(sizes, 0))):
                yield emptied


def _may_be_empty(case: Case) -> bool:
    """Whether the left side has a value at these sizes."""
    inputs = {x: np.zeros(case.shape_of(x), x.element.dtype) for x in case.inputs}
    try:
        with np.errstate(all="ignore"):
            for term in case.left:
                Evaluator().of(term, inputs, case.sizes)
    except Error:
        return False
    return True


def only_dynamic(
    rule: Rule, seed: int, palette: Palette, attempts: int
) -> Iterator[Case]:
    """Cases of a rule that declines every fixed size."""
    rng = random.Random(seed)
    for _ in range(attempts):
        try:
            left = Instance(Choices(rng), palette).left_side(rule)
        except (Declined, Unsupported, ValueError, IndexError):
            continue
        yield from with_dynamic_sizes(rule, Case(left, [], {}))


def _over(term: Value, built: dict[Value, Value], renamed: dict[Dim, Dim]) -> Value:
    """A term on new operands. A shape that it states follows the axes that it follows."""
    args = [built.get(a, a) for a in term.args]
    made, roles = Function(term.op, term.attrs), term.op.roles(term.args, term.attrs)
    if term.op.shape_attr and roles:
        made = made.giving(
            [
                renamed[n]
                if any(args[i].shape[j] == renamed.get(n) for i, j in sources.items())
                else n
                for axis, n in enumerate(term.shape)
                for sources in [roles.sources(axis)]
            ]
        )
    require(term.op is not reshape or made.shape(args) != term.shape, "sizes merge")
    return made(*args)


def _features(case: Case, hints: Hints | None) -> Iterator[tuple[Any, ...]]:
    """A rule that forgets a condition has no branch for it, so these count as news too."""
    for i, term in enumerate(postorder(case.left, constants=False)):
        yield i, term.op, term.element
        yield i, term.rank
        for j, x in enumerate(term.args):
            yield i, j, x.is_constant
            if (number := x.is_constant and repr(splat_of(x))) in _SPECIAL:
                yield i, j, term.op, number
            sizes = (0 if n == 1 else 1 if n < 16 else 2 for n in x.shape)
            yield from ((i, j, "axis", *axis) for axis in enumerate(sizes))
            sides = map(hints.side_of, static(x.shape)) if hints else ()
            yield from ((i, j, "side", *axis) for axis in enumerate(sides))
        numbers = itertools.islice(numbers_in(term.attrs), 16)
        yield from ((i, "attr", j, min(n, 3) // 1) for j, n in enumerate(numbers))


class Finder:
    """Iterate for cases. Each new way to fail is a step on, and is varied in its turn.

    With a `watcher`, so is each attempt that takes a condition of the rule further.
    """

    def __init__(
        self,
        rule: Rule,
        seed: int,
        attempts: int,
        elements: Sequence[Element] = ELEMENTS,
        ops: Sequence[Op[...]] = (),
        hints: Hints | None = None,
        until: float = math.inf,
    ) -> None:
        """By default, an op variable is any of eqsat's own ops."""
        own = [op for op in WITH_ROLES if not op.mlir_name]
        self._rule, self._attempts, self._until = rule, attempts, until
        self.palette = Palette(elements, ops or own, hints)
        self._rng = random.Random(f"{seed} {rule.patterns}")
        self.nearest: dict[tuple[int, str], Record] = {}
        self.reasons: dict[tuple[int, str], str] = {}
        self._by_element: dict[tuple[Element, ...], list[Record]] = defaultdict(list)
        self.watcher: Watcher | None = None
        #: If this is a list, it takes the rule's crashes, and the search goes on.
        self.crashes: list[Crash] | None = None

    def __iter__(self) -> Iterator[Case]:
        return self.within(math.inf)

    def _start(self, hits: list[Record], news: list[Record]) -> Record | None:
        rng = self._rng
        # The element type that matched first would crowd the others out. It is the first
        # decision, so the first neighbour is the same case in another type.
        if self.watcher and self._by_element and rng.random() < 0.4:
            record = rng.choice(rng.choice([*self._by_element.values()]))
            retyped = next(neighbours(record))
            return varied(record, rng) if rng.random() < 0.5 else retyped
        if self.palette.hints and news and rng.random() < 0.4:
            return varied(rng.choice(news if rng.random() < 0.5 else news[-3:]), rng)
        share = 0.3 if self.palette.hints else 0.7
        pool = hits if hits and rng.random() < share else list(self.nearest.values())
        pool = pool if pool is hits or rng.random() < 0.4 else pool[-2:]
        return varied(rng.choice(pool), rng) if pool and rng.random() < 0.8 else None

    def within(self, total: float) -> Iterator[Case]:
        """The cases in so many attempts."""
        hits, news, sweep = list[Record](), list[Record](), list[Record]()
        seen: set[tuple[Value, ...]] = set()
        idle, features = 0, set[Any]()
        while (idle := idle + 1) < self._attempts // (5 if hits else 1):
            if (total := total - 1) < 0 or time.thread_time() > self._until:
                return
            start = sweep.pop() if sweep else self._start(hits, news)
            choices = Choices(self._rng, start)
            try:
                found = attempt(self._rule, choices, self.palette)
            except Crash as crash:
                if self.crashes is None:
                    raise
                self.crashes.append(crash)
                if len(self.crashes) > _CRASHES:
                    return
                found = 0, ""
            if is_news := bool(self.watcher and self.watcher.has_news()):
                news.append(choices.record)
            if not isinstance(found, Case):
                # Reasons that differ only in their numbers are one way to fail.
                way = found[0], re.sub(r"[-\d(), ]+", " ", found[1])
                self.nearest[way], self.reasons[way] = choices.record, found[1]
            elif tuple(found.left) not in seen:
                # A large case takes as long as many attempts, and is not kept in memory.
                size = sum(int(t.type.size) for t in postorder(found.left))
                total -= size // 1000
                seen.update([tuple(found.left)] * (size < 10_000))
                hits.append(choices.record)
                elements = tuple(x.element for x in found.inputs[:1])
                self._by_element[elements].append(choices.record)
                if self.palette.hints and len(hits) in _SWEPT and not sweep:
                    sweep = [*neighbours(choices.record)] * _REDRAWS
                own = set(_features(found, self.palette.hints) if self.watcher else ())
                if not features >= own:
                    is_news, features = True, features | own
                    news.append(choices.record)
                idle = 0
                yield found._replace(is_news=is_news)
