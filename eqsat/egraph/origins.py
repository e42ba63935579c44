"""How each constant that a rule made came about, which tells when folding must stop.

Once `x * 2 * 0.5` is found equal to x, or `x * 0 * 3` to `x * 0`, the e-graph has a cycle,
and a rule could go round it for ever, with newer constants each time.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from eqsat.errors import require

_REMEMBERED = 24


class Origin(NamedTuple):
    rules: tuple[str, ...] = ()
    #: The last steps that led here: a rule, and the head of a constant that it took.
    steps: tuple[tuple[str, int], ...] = ()


class Origins(dict[int, Origin]):
    """By the head of each constant."""

    def after(self, rule: str, constants: Sequence[int]) -> Origin:
        """The origin of what `rule` makes of these; declines on a cycle."""
        known = [self.get(head, Origin()) for head in constants]
        taken = dict.fromkeys((rule, head) for head in constants)
        earlier = max((origin.steps for origin in known), key=len, default=())
        # Constants join one at a time, and each at most twice.
        doubles = len(known) == 2 and all(rule in origin.rules for origin in known)
        repeats = len(known) > 1 and any(earlier.count(step) > 1 for step in taken)
        require(
            not doubles and not repeats, "it may be going round a cycle of constants"
        )
        names = [name for origin in known for name in origin.rules]
        steps = (*earlier, *taken)[-_REMEMBERED:]
        return Origin(tuple(dict.fromkeys([*names, rule])), steps)
