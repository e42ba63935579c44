"""What an op does with each axis of its operands, written as an einsum signature.

In `"...mk,...kn->...mn"`, each operand has a character for each axis, as has the result:

- A letter that the result has too is *followed*. Position i of the result is computed
  from position i of the operand alone, and in the same way for every i. An operand of
  size 1 there is broadcast.
- A letter that the result lacks is *summed*. Where every operand has that letter, the
  op is the sum of its results on the parts of the axis.
- `*` is taken *whole*, and `~` is read through a sliding *window*. In the result, both
  mark an axis that follows no operand's.
- `...` stands for any number of followed axes, which line up from the right.
"""

from __future__ import annotations

import functools
import string
from collections.abc import Collection, Sequence
from typing import NamedTuple

from eqsat.errors import Error

WHOLE, WINDOW = "*", "~"
#: Where the names for the axes of `...` begin: past any letter of a signature.
_UNNAMED = 0x100


class Roles(NamedTuple):
    """A signature for operands of known ranks: one character for each axis."""

    operands: tuple[str, ...]
    result: str

    def follows(self, operand: int, axis: int) -> int | None:
        """The axis of the result that follows this one."""
        name = self.operands[operand][axis]
        return self.result.index(name) if self._is_followed(name) else None

    def sources(self, axis: int) -> dict[int, int]:
        """By operand, the axis that this axis of the result follows."""
        name = self.result[axis]
        return self.named(name) if self._is_followed(name) else {}

    def summed_with(self, operand: int, axis: int) -> dict[int, int]:
        """By operand, the axes of a sum that can be taken in parts. Else empty."""
        name = self.operands[operand][axis]
        found = {} if name in self.result + WHOLE + WINDOW else self.named(name)
        return found if len(found) == len(self.operands) else {}

    def named(self, name: str) -> dict[int, int]:
        return {i: a.index(name) for i, a in enumerate(self.operands) if name in a}

    def _is_followed(self, name: str) -> bool:
        return name not in WHOLE + WINDOW and name in self.result


def parts_of(signature: str) -> list[str]:
    """The operands' parts of a signature, and then the result's."""
    operands, arrow, result = signature.replace(" ", "").partition("->")
    parts = [*operands.split(","), result]
    for part in parts:
        letters = [c for c in part.replace("...", "", 1) if c not in WHOLE + WINDOW]
        if not arrow or len(letters) != len({*letters} & {*string.ascii_letters}):
            raise Error(f"the roles {signature!r} are not like '...mk,...kn->...mn'")
    return parts


@functools.cache
def parse(signature: str, ranks: tuple[int, ...]) -> Roles | None:
    """The roles for these ranks, of which the result's is last; None if they do not fit.

    A signature with one operand holds for each of any number.
    """
    parts = parts_of(signature)
    if len(parts) == 2:
        parts = [parts[0]] * (len(ranks) - 1) + parts[1:]
    spelled = []
    for part, rank in zip(parts, ranks, strict=False):
        count = rank - len(part) + len("...")
        names = "".join(chr(_UNNAMED + i) for i in reversed(range(count)))
        spelled.append(part.replace("...", names))
    fits = len(parts) == len(ranks) and tuple(map(len, spelled)) == ranks
    return Roles(tuple(spelled[:-1]), spelled[-1]) if fits else None


def letters(rank: int, axes: Collection[int] = (), mark: str = WHOLE) -> str:
    """An operand's or a result's part of a signature, with `mark` at some axes."""
    return "".join(mark if i in axes else string.ascii_letters[i] for i in range(rank))


def apart_from(rank: int, axes: Collection[int], mark: str = WHOLE) -> str:
    """The signature of an op that works along some axes, and follows the others."""
    return signature([letters(rank, axes, mark)], letters(rank, axes, mark))


def signature(operands: Sequence[str], result: str) -> str:
    return f"{','.join(operands)}->{result}"
