"""How each constant that a rule made came about, which tells when folding must stop.

n constants in a row could be joined in 2 ** n orders, each with its own result, so they
join one at a time. And once `x * 2 * 0.5` is found equal to x, or `x * 0 * 3` to `x * 0`,
the e-graph has a cycle, which a rule could go round for ever with newer constants.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from eqsat.egraph.rule import Rule
from eqsat.errors import require
from eqsat.ir.value import Trait, Value
from eqsat.ir.walks import postorder

_REMEMBERED = 24
#: A late rule makes this many joins in a row of constants, or any number from its start.
_RUN = 3


class Origin(NamedTuple):
    rules: tuple[str, ...] = ()
    #: The last steps that led here: a rule, and the head of a constant that it took.
    steps: tuple[tuple[str, int], ...] = ()
    #: The last rule on the way that joined several constants into one.
    joiner: Rule | None = None
    #: How many joins led here, and the head of the constant that they began with.
    run: tuple[int, int] = (0, -1)


class Origins(dict[int, Origin]):
    """By the head of each constant."""

    def __init__(self) -> None:
        self._joiners: set[Rule] = set()
        #: The heads of constants that have been joined to an earlier one.
        self._followers: set[int] = set()

    def after(self, rule: Rule, constants: Sequence[int]) -> Origin:
        """The origin of what `rule` makes of these, in the order of its parameters."""
        known = [self.get(head, Origin()) for head in constants]
        if len(known) > 1 and rule in self._joiners and (last := known[-1].joiner):
            # Early rules have settled what they join by the time that a late one runs.
            settled = not last.late and last.name != rule.name
            require(settled, "constants join one at a time")
        runs = (
            o.run if o.joiner else (0, head)
            for o, head in zip(known, constants, strict=True)
        )
        length, start = run = max(runs, key=lambda run: run[0], default=(0, -1))
        if len(known) > 1 and rule.late and rule in self._joiners and length >= _RUN:
            require(
                start not in self._followers, "a longer run of constants holds these"
            )
        taken = dict.fromkeys((rule.name, head) for head in constants)
        earlier = max((origin.steps for origin in known), key=len, default=())
        repeats = len(known) > 1 and any(earlier.count(step) > 1 for step in taken)
        require(not repeats, "it may be going round a cycle of constants")
        names = [name for origin in known for name in origin.rules]
        return Origin(
            tuple(dict.fromkeys([*names, rule.name])),
            (*earlier, *taken)[-_REMEMBERED:],
            next((origin.joiner for origin in known if origin.joiner), None),
            run,
        )

    def joined(
        self,
        origin: Origin,
        rule: Rule,
        taken: Mapping[int, Value],
        made: Iterable[Value],
    ) -> Origin:
        """`origin`, with `rule` as its joiner if a new constant holds several it took."""
        parts = {part for constant in taken.values() for part in _unwrapped(constant)}
        for constant in made:
            terms = postorder([constant], parts)
            if len({a for t in terms for a in t.args if a in parts}) > 1 or any(
                sum(a in parts for a in t.args) > 1 for t in terms
            ):
                self._joiners.add(rule)
                self._followers.update(list(taken)[1:] if rule.late else ())
                length, start = origin.run
                return origin._replace(joiner=rule, run=(length + 1, start))
        return origin


def _unwrapped(constant: Value) -> list[Value]:
    """A constant and what it only rearranges, which a simpler term may read instead."""
    found = [constant]
    while Trait.REARRANGES in found[-1].op.traits:
        found.append(found[-1].args[0])
    return found
