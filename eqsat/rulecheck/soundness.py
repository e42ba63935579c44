"""Tests one rule: on plain cases, then on those that reach its rare conditions."""

from __future__ import annotations

import contextlib
import itertools
import math
import random
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from eqsat.egraph.rule import ANY_FAMILY, Rule
from eqsat.errors import Error, Unsupported
from eqsat.ir.sizes import is_static, static
from eqsat.ir.value import WITH_ROLES, Op, Pattern
from eqsat.ir.walks import postorder
from eqsat.ops.arithmetic import KINDS
from eqsat.ops.constants import splat_of
from eqsat.ops.sampling import ELEMENTS
from eqsat.prover.instrument import Site
from eqsat.prover.scalars import refute
from eqsat.rulecheck.cases import (
    Case,
    Crash,
    Finder,
    Palette,
    attempt,
    only_dynamic,
    with_dynamic_sizes,
)
from eqsat.rulecheck.choices import Choices, simpler
from eqsat.rulecheck.reach import Hints, Watcher
from eqsat.rulecheck.trials import (
    Failure,
    compare,
    first_failure,
    largest_error,
    rounding,
)

#: A rule that matches in none of this many attempts fails.
ATTEMPTS = 150_000
#: Z3 searches the inputs of this many distinct elementwise cases of a rule.
SEARCHES = 16
#: For each example asked for, this many rare ones are tested, out of this many attempts.
_RARE, _RARE_ATTEMPTS = 2, 150
#: All the cases of a search descend from its first match, and may share a trait that hides
#: a fault. So it starts afresh this many times, each for this share of the examples.
_RESTARTS, _RESTART_SHARE = 6, 0.4
_SHRINKING_SECONDS, _DYNAMIC_ATTEMPTS = 10, 500
DIFFER, NEVER = "the two sides differ", "it never matched"


@dataclass
class Judgement:
    rule: Rule
    tested: int = 0
    fault: str = ""
    failure: Failure | None = None
    crash: Crash | None = None  #: the smallest, where no values were seen to differ
    #: The ways that each condition in the rule's file went.
    outcomes: dict[Site, set[bool]] = field(default_factory=dict)
    error: float = 0  #: of an approximate rule: the largest that was seen
    cut_short: bool = False  #: whether the time limit ended the tests


def unreached(judgements: Sequence[Judgement]) -> list[tuple[Site, bool]]:
    """Each condition that only went one way in all of these, and the other way."""
    ways: dict[Site, set[bool]] = {}
    for site, seen in (item for j in judgements for item in j.outcomes.items()):
        ways.setdefault(site, set()).update(seen)
    return [(s, True not in ways[s]) for s in sorted(ways) if len(ways[s]) == 1]


def _size(case: Case) -> int:
    return sum(math.prod(case.shape_of(t)) for t in postorder(case.left))


def _bulk(crash: Crash) -> tuple[bool, int]:
    shapes = [term.shape for term in postorder(crash.left)]
    is_dynamic = not all(map(is_static, shapes))
    return is_dynamic, 0 if is_dynamic else sum(math.prod(static(s)) for s in shapes)


def _retest(rule: Rule, case: Case, earlier: Failure) -> Failure | None:
    """Test a smaller case, first on the numbers that failed, which may be rare ones."""
    arrays = {(x.key, x.element): array for x, array in earlier.inputs.items()}
    inputs = {
        x: np.resize(
            arrays.get((x.key, x.element), np.zeros(1, x.element.dtype)),
            case.shape_of(x),
        )
        for x in case.inputs
    }
    return compare(rule, case, inputs) or first_failure(rule, case, count=18)


def _shrunk(rule: Rule, failure: Failure) -> Failure:
    deadline = time.thread_time() + _SHRINKING_SECONDS

    def smaller(case: Case) -> Iterator[Case]:
        for record in simpler(case.record or {}):
            if case.palette and time.thread_time() < deadline:
                with contextlib.suppress(Crash):
                    choices = Choices(random.Random(0), record)
                    found = attempt(rule, choices, case.palette)
                    if isinstance(found, Case) and _size(found) < _size(case):
                        yield from (
                            with_dynamic_sizes(rule, found) if case.sizes else [found]
                        )

    with contextlib.suppress(Error):
        while found := next(
            filter(None, (_retest(rule, c, failure) for c in smaller(failure.case))),
            None,
        ):
            failure = found
    return failure


def _scalar_form(case: Case) -> tuple[object, ...] | None:
    """What Z3's answer on this case depends on; None if it is not elementwise."""
    terms = postorder(case.left, constants=False)
    numbers = [splat_of(a) for t in terms for a in t.args if a.is_constant]
    if None in numbers or not all(t.op in KINDS or not t.args for t in terms):
        return None
    return (*((t.op, t.element) for t in terms), *map(repr, numbers))


def _has_any_op(item: object) -> bool:
    return isinstance(item, Pattern) and (
        item.family == ANY_FAMILY or any(map(_has_any_op, item.args))
    )


class _Tester:
    def __init__(
        self,
        rule: Rule,
        examples: int,
        seed: int,
        ops: Sequence[Op[...]],
        until: float,
        searched: set[object],
    ) -> None:
        self._rule, self._examples, self._seed = rule, examples, seed
        self._ops, self._until = ops, until
        self._searched = searched
        self.watcher = Watcher(rule)
        self._count = 0
        self.crashes: list[Crash] = []
        self.finders: list[Finder] = []

    def _finder(
        self, attempts: int, ops: Sequence[Op[...]], hints: Hints | None = None
    ) -> Finder:
        rule, seed = self.watcher.rule, self._seed
        finder = Finder(rule, seed, attempts, ops=ops, hints=hints, until=self._until)
        finder.watcher, finder.crashes = self.watcher, self.crashes
        self.finders.append(finder)
        return finder

    def _plain(self) -> Iterator[Case]:
        # A rule that asks for rare sizes may have no plain case, so look briefly at first.
        yield from itertools.islice(
            self._finder(ATTEMPTS // 10, self._ops), self._examples
        )
        # A rule for any op gets more cases on each user's op, whose roles may be wrong.
        for op in self._ops if any(map(_has_any_op, self._rule.patterns)) else ():
            if op.kernel:
                finder = self._finder(ATTEMPTS // 50, [op])
                yield from itertools.islice(finder, self._examples)

    def _rare(self, wanted: bool, insists: bool) -> Iterator[Case]:
        if self._count and not wanted:
            return
        if not self._count:
            palette = Palette(ELEMENTS, self._ops)
            found = only_dynamic(
                self.watcher.rule, self._seed, palette, _DYNAMIC_ATTEMPTS
            )
            yield from itertools.islice(found, self._examples)
        hints = Hints.of(self._rule, self.watcher.thresholds())
        finder = self._finder(ATTEMPTS // 2, self._ops, hints)
        # Most of the cost is in running a case, so past the quota only news is run.
        quota = _RARE * self._examples
        for i, case in enumerate(finder.within(_RARE_ATTEMPTS * self._examples)):
            if i < quota or case.is_news:
                yield case
        for given in (
            (None, hints) if insists and not (self._count or self.crashes) else ()
        ):
            finder = self._finder(ATTEMPTS // 2, self._ops, given)
            yield from itertools.islice(finder, self._examples)

    def cases(self, rare: bool, insists: bool = True) -> Iterator[Case]:
        """With `insists`, it looks far longer for a first case, if there has been none."""
        for case in itertools.chain(self._plain(), self._rare(rare, insists)):
            self._count += 1
            yield case
            is_due = self._count % 4 == 1 or (case.is_news and self._count % 2)
            if is_due and not case.sizes:
                try:
                    yield from with_dynamic_sizes(self.watcher.rule, case)
                except Crash as crash:
                    self.crashes.append(crash)

    def failure(self, case: Case, turn: int) -> Failure | None:
        rule, size = self._rule, _size(case)
        count = 3 if case.sizes or size > 20_000 else 12 if case.is_news else 6
        if found := first_failure(rule, case, turn, count):
            return found
        form = None if case.sizes else _scalar_form(case)
        if form in self._searched or len(self._searched) > SEARCHES:
            return None
        self._searched.add(form)
        with contextlib.suppress(Unsupported):
            if rounding(rule, case) is None and (told := refute(case.left, case.right)):
                return compare(rule, case, told)
        return None

    def run(self, cases: Iterable[Case], judgement: Judgement) -> None:
        """Add what these cases show to a judgement."""
        rule = self._rule
        try:
            for case in cases:
                try:
                    failure = self.failure(case, judgement.tested)
                except Error as cause:
                    at = "".join(f", for {n} = {k}" for n, k in case.sizes.items())
                    raise Crash(f"{cause}{at}", case.left) from cause
                if failure:
                    judgement.failure, judgement.fault = _shrunk(rule, failure), DIFFER
                    return
                if rule.approximate:
                    error = largest_error(rule, case, judgement.tested)
                    judgement.error = max(judgement.error, error)
                judgement.tested += 1
                if time.thread_time() > self._until:
                    break
        except Crash as crash:
            self.crashes.append(crash)
        except Error as error:
            judgement.fault = str(error)
        if self.crashes:
            judgement.crash = min(self.crashes, key=_bulk)
            judgement.fault = str(judgement.crash)
        for site, seen in self.watcher.outcomes().items():
            judgement.outcomes.setdefault(site, set()).update(seen)

    def reasons(self) -> list[str]:
        found = (reason.strip() for f in self.finders for reason in f.reasons.values())
        return [reason for reason in dict.fromkeys(found) if reason][-3:]


def check(
    rule: Rule,
    examples: int = 60,
    seed: int = 0,
    ops: Sequence[Op[...]] = WITH_ROLES,
    seconds: float = math.inf,
    given: Iterable[Case] = (),
    rare: bool = True,
) -> Judgement:
    """Test the `given` cases, and then made-up ones: plain ones, and `rare` ones.

    `ops` are those that a variable may stand for: by default, the user's too.
    """
    start, judgement = time.thread_time(), Judgement(rule)
    searched: set[object] = {None}
    tester = _Tester(rule, examples, seed, ops, start + seconds, searched)
    tester.run(itertools.chain(given, tester.cases(rare)), judgement)
    judgement.cut_short = time.thread_time() > start + seconds
    if not (judgement.tested or judgement.fault):
        reasons = "".join(f"; declined: {reason}" for reason in tester.reasons())
        judgement.fault = NEVER + reasons
    # Restarts leave half of the time unused, for a proof.
    until, fewer = start + seconds / 2, math.ceil(examples * _RESTART_SHARE)
    for i in range(_RESTARTS if rare else 0):
        if not judgement.fault and time.thread_time() < until:
            other = random.Random(f"{seed} {i}").getrandbits(32)
            tester = _Tester(rule, fewer, other, ops, until, searched)
            tester.run(tester.cases(rare, insists=False), judgement)
        judgement.cut_short |= time.thread_time() >= until
    return judgement
