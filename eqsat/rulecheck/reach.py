"""Cases on each side of a rule's conditions, from the numbers that its code holds."""

from __future__ import annotations

import contextlib
import functools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any

import numpy as np

from eqsat.egraph.rule import Rule
from eqsat.errors import Unsupported, require
from eqsat.ir.sizes import Shape
from eqsat.ir.types import Element, element
from eqsat.ir.value import Pattern, Value
from eqsat.ops.constants import constant
from eqsat.ops.sampling import Source, ordinary
from eqsat.prover.instrument import Hooks, Site, codes_in

#: Larger terms are slow to test, and show nothing more unless a rule asks for them.
MAX_ELEMENTS = 1 << 17
MOST_ASKED_FOR = 1 << 22
#: Sizes at which tiles, vectors and narrow counters tend to go wrong.
_SIZES = [1, 7, 8, 9, 12, 16, 17, 32, 33, 64, 65, 100, 128, 130, 257, 300, 1025, 4099]
_NUMBERS = [4, 5, 7, -2, -8, 10, 100, 127, -128, 255, 256, 1000, -1000, 65536, 1 << 30]
_FRACTIONS = [0.1, 1 / 3, -0.5, 1.5, 1e-3, 1e-7, 1e-20, 1e7, -1e9, -math.inf]
_RANKS = [2, 0, 1, 3, 4, 4, 5, 6]
_MAX_RANK = 12
_PATCHES, _MOST_PATCH = (2, 4, 7, 16), 32
#: Plain cases have sizes on both sides of any number up to this.
_MOST_USUAL = 5


def _is_own(function: Any, rule: Rule) -> bool:
    """Whether a function is part of the rule, and not of eqsat's ops or of a library."""
    return isinstance(function, FunctionType) and (
        function.__code__.co_filename == rule.function.__code__.co_filename
        or ".rules." in (function.__module__ or "")
    )


class Watcher(Hooks):
    """Runs a rule, and notes which way each condition went and how close it came."""

    def __init__(self, rule: Rule) -> None:
        self._given = rule
        self._copies: dict[Any, Any] = {}
        self.rule = replace(rule, function=self.callee(rule.function))
        self._branches: dict[Site, set[bool]] = defaultdict(set)
        self._outcomes: dict[Site, set[bool]] = defaultdict(set)
        self._gaps: dict[Site, float] = {}
        self._operands: dict[tuple[Site, int], set[float]] = defaultdict(set)
        self._news = False

    def has_news(self) -> bool:
        """Whether a condition went a new way or came closer to it, since last asked."""
        news, self._news = self._news, False
        return news

    def callee(self, function: Any) -> Any:
        if not _is_own(function, self._given):
            return function
        if function not in self._copies:
            if len(self._copies) > 1000:  # a rule's inner functions are new each time
                self._copies.clear()
            self._copies[function] = self.copy(function) or function
        return self._copies[function]

    def _note(self, seen: set[bool], outcome: bool) -> None:
        self._news |= outcome not in seen
        seen.add(outcome)

    def branch(self, site: Site, condition: Any) -> Any:
        self._note(self._branches[site], bool(condition))
        return condition

    def compare(self, site: Site, kind: str, a: Any, b: Any) -> Any:
        outcome = super().compare(site, kind, a, b)
        if isinstance(outcome, bool | np.bool_):
            self._note(self._outcomes[site], bool(outcome))
            for side, operand in enumerate((a, b)):
                if len(self._operands[site, side]) < 16:
                    self._operands[site, side].update(numbers_in(operand))
            first, second = [*numbers_in(a)], [*numbers_in(b)]
            if len(self._outcomes[site]) == 1 and len(first) == len(second):
                gap = sum(abs(x - y) for x, y in zip(first, second, strict=True))
                self._news |= (closer := gap < self._gaps.get(site, math.inf))
                self._gaps.update({site: gap} if closer else {})
        return outcome

    def thresholds(self) -> list[float]:
        """The numbers that were compared with again and again, computed ones too."""
        return [n for seen in self._operands.values() if len(seen) < 3 for n in seen]

    def outcomes(self) -> dict[Site, set[bool]]:
        """The ways that each condition in the rule's own file went."""
        file = self._given.location.rpartition(":")[0]
        sites = {**self._outcomes, **self._branches}
        return {site: seen for site, seen in sites.items() if site[0] == file}


def numbers_in(item: Any) -> Iterator[Any]:
    if isinstance(item, int | float | np.integer | np.floating):
        if item == item and not isinstance(item, bool):
            yield item.item() if isinstance(item, np.generic) else item
    elif isinstance(item, tuple | list | set | frozenset | dict) and len(item) <= 64:
        for part in item:
            yield from numbers_in(part)
    elif isinstance(item, range):
        yield from (item.start, item.stop)
    elif isinstance(item, Pattern):
        yield from numbers_in((*item.args, *item.attrs))


def _mentioned(function: Any, rule: Rule, seen: set[Any]) -> Iterator[Any]:
    """What a function's code holds or names, and the same of its helpers."""
    seen.add(function)
    named = [cell.cell_contents for cell in function.__closure__ or ()]
    for code in codes_in(function.__code__):
        yield from code.co_consts
        named += [function.__globals__.get(name) for name in code.co_names]
    for item in (*named, *(function.__defaults__ or ())):
        if not _is_own(item, rule):
            yield item
        elif item not in seen:
            yield from _mentioned(item, rule, seen)


@dataclass(frozen=True)
class Hints:
    """What a rule's conditions may turn on."""

    numbers: Sequence[float]
    elements: Sequence[Element]

    @staticmethod
    def of(rule: Rule, thresholds: Sequence[float] = ()) -> Hints:
        items = [*_mentioned(rule.function, rule, set()), *rule.patterns, *thresholds]
        numbers = {n for item in items for n in numbers_in(item)}
        elements = {item for item in items if isinstance(item, Element)}
        for item in items:
            for word in item if isinstance(item, tuple | frozenset) else [item]:
                with contextlib.suppress(Unsupported):
                    if isinstance(word, str) and word.isascii():
                        name = "complex<f32>" if word == "complex" else word
                        elements.add(element(name))
        return Hints(sorted(numbers), sorted(elements, key=repr))

    @functools.cached_property
    def sizes(self) -> list[int]:
        whole = [int(n) for n in self.numbers if 2 < n <= MOST_ASKED_FOR and n % 1 == 0]
        near = (m for n in whole for m in (n, n, n + 1, n - 1, 2 * n, 3 * n, 2 * n + 3))
        return [*near, *(math.isqrt(n) + 1 for n in whole if n > 256)]

    def side_of(self, size: int) -> tuple[float, bool]:
        """The largest number that a size is past, if any, and whether that divides it."""
        passed = max((n for n in self.numbers if _MOST_USUAL < n < size), default=1)
        return passed, size % passed == 0

    @functools.cached_property
    def most_elements(self) -> int:
        return min(
            max(MAX_ELEMENTS, 16 * max(self.sizes, default=0)), MOST_ASKED_FOR * 2
        )


class Reaching(Source):
    """Makes cases as `Source` does, with some sizes, ranks and numbers that are rare."""

    def __init__(
        self, below: Callable[[int], int], elements: Sequence[Element], hints: Hints
    ) -> None:
        super().__init__(below, [*elements, *hints.elements])
        self._hints, self._most, asked = hints, hints.most_elements, hints.sizes
        ranks = [n for n in asked if 4 < n <= _MAX_RANK]
        self.rank = self.pick([*_RANKS, *sorted(set(ranks))[:4]])
        if self.rank > 4:
            self._sizes = [2, self.pick([2, 1]), self.pick([2, 3])]
        self._rare = [
            self.pick(asked if asked and not self.one_in(3) else _SIZES)
            for _ in range(2)
        ]
        self._rarity = self.pick([1000, 4, 4, 2, 8])

    def size(self) -> int:
        rare, usual = self.pick(self._rare), super().size()
        return rare if self.one_in(self._rarity) else usual

    def amount(self, usual: int) -> int:
        rare = self.pick([usual + 1, usual + 2, usual + 3, 7, min(self._rare[0], 40)])
        return max(usual, rare) if self.one_in(5) else usual

    def patch(self) -> int:
        asked = [n for n in self._hints.sizes[::7] if n <= _MOST_PATCH]
        return self.pick([*asked, *_PATCHES]) if self.one_in(5) else 0

    def against(self, shape: Shape) -> list[int]:
        """Either operand may be the one that is broadcast."""
        grows = self.one_in(3)
        sizes = zip(super().against(shape), shape, strict=True)
        return [self.size() if grows and whole == 1 else n for n, whole in sizes]

    def input(
        self, shape: Sequence[int] | None = None, like: Element | None = None
    ) -> Value:
        if shape is None:
            shape = self.shape()
            shape = self.against(tuple(shape)) if self.one_in(4) else shape
        require(math.prod(shape) <= self._most, "it is too large")
        return super().input(shape, like)

    def number(
        self, shape: Sequence[int], like: Element, number: float | None = None
    ) -> Value:
        require(math.prod(shape) <= self._most, "it is too large")
        if number is not None or self.one_in(4):
            return super().number(shape, like, number)
        return constant(np.full(shape, self._rare_number(like)), like)

    def _rare_number(self, like: Element) -> float:
        top = 1 << like.bits - 1
        # A forgotten guard leaves no hint of these.
        if like.is_float and self.one_in(4):
            return self.pick([0.0, -0.0, 0.0, -0.0, math.nan, math.inf])
        if self._hints.numbers and not self.one_in(3):
            n = self.pick(self._hints.numbers)
            n = self.pick([n, n, n, n + 1, n - 1, 2 * n, -n, n / 2, n * 1.001, 10 * n])
        elif like.is_integer:
            n = self.pick([*_NUMBERS, top - 1, -top, like.bits - 1])
        else:
            n = self.pick([*_FRACTIONS, *_NUMBERS])
        if not like.is_integer:
            return float(n)
        require(-top <= n < top, "no such integer")
        return int(n)

    def operand(self, shape: Sequence[int], like: Element) -> Value:
        require(math.prod(shape) <= self._most, "it is too large")
        kind = self.below(12)
        if kind < 3:
            return self.number(shape, like) if kind else self.input(shape, like)
        if kind > 6 or not math.prod(shape):
            return super().operand(shape, like)
        array = ordinary(shape, like, np.random.default_rng(self.below(1000)))
        number = self._rare_number(like)
        if kind == 3:  # a guard may look at the first element alone
            array = np.full(shape, self.pick([number, 0, 1]), float)
            array.flat[-1] = self._rare_number(like)
        elif kind == 4:
            array = array.astype(complex if like.kind == "complex" else float)
            array.flat[self.below(array.size)] = number
        elif kind == 5 and len(shape) > 1:
            array = np.broadcast_to(np.eye(shape[-2], shape[-1]), shape)
        elif like.is_float:
            array = np.abs(array.astype(float)) * self.pick([1, 1e-3, 100, -1])
        return constant(array, like)
