"""Where an element of a reshape comes from, with as few divisions as possible.

An index that joins axes keeps its `digits`, one that was split off keeps its `whole`,
and the next reshape can often undo either. Every index is taken to be in range: what is
read out of range is never used.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from eqsat.prover.indices import (
    ZERO,
    Poly,
    at_least,
    equal,
    every,
    implies,
    product,
)
from eqsat.prover.paths import Path

#: Indices with their extents, the outermost first.
Digits = list[tuple[Poly, Poly]]


def loop(path: Path, extent: Poly) -> Poly:
    """The variable of a sum."""
    made = Poly.variable(name := path.name("k"))
    made.extent = path.loops[name] = extent
    return made


def joined(digits: Digits) -> Poly:
    if len(digits) == 1:
        return digits[0][0]
    flat = ZERO
    for digit, extent in digits:
        flat = flat * extent + digit
    flat = Poly(flat.terms)
    flat.digits = digits
    return flat


def _rejoined(path: Path, digits: Digits) -> Poly:
    whole, parts = (digits and digits[0][0].whole) or (ZERO, [])
    undoes = len(parts) == len(digits) and all(
        a is b and path.holds(equal(m, n))
        for (a, m), (b, n) in zip(digits, parts, strict=True)
    )
    return whole if undoes else joined(digits)


def _split(path: Path, flat: Poly, extents: Sequence[Poly]) -> list[Poly]:
    if len(extents) == 1:
        return [flat]
    is_loop = flat.extent is not None and not flat.digits
    if is_loop and path.holds(equal(product(extents), flat.extent or ZERO)):
        flat.digits = [(loop(path, n), n) for n in extents]
        parts = flat.digits
    else:
        parts, rest = [], flat
        for n in extents[:0:-1]:
            parts.insert(0, (Poly((rest % n).terms), n))
            rest //= n
        parts.insert(0, (Poly(rest.terms), extents[0]))
    for digit, _ in parts:
        digit.whole = flat, parts
    return [digit for digit, _ in parts]


def _finest(path: Path, digits: Digits) -> Iterator[tuple[Poly, Poly]]:
    for i, n in digits:
        if i.digits and path.holds(equal(product(m for _, m in i.digits), n)):
            yield from _finest(path, i.digits)
        elif (n := path.simple(n)).constant != 1:
            yield i, n


def _last_runs(path: Path, new: Sequence[Poly], old: Sequence[Poly]) -> tuple[int, int]:
    """The lengths of the shortest runs of last axes that hold the same elements."""
    filled = every(*(at_least(n, 1) for n in (*old, *new)))
    runs = itertools.product(range(1, len(new)), range(1, len(old)))
    for i, j in sorted(runs, key=sum):
        if path.holds(implies(filled, equal(product(new[-i:]), product(old[-j:])))):
            return i, j
    return len(new), len(old)


def source(
    path: Path, index: Sequence[Poly], new: Sequence[Poly], old: Sequence[Poly]
) -> list[Poly]:
    """The index in a tensor of the `old` extents, of this one in the `new`."""
    old = [*map(path.simple, old)]
    digits = [*_finest(path, [*zip(index, new, strict=True)])]
    rest, found = tuple(n for n in old if n.constant != 1), list[Poly]()
    while rest:
        i, j = path.once(_last_runs, tuple(n for _, n in digits), rest)
        found = _split(path, _rejoined(path, digits[-i:]), rest[-j:]) + found
        digits, rest = digits[:-i], rest[:-j]
    return [ZERO if n.constant == 1 else found.pop(0) for n in old]
