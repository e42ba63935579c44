"""The operands and sizes on which ops are defined. Elsewhere, equal programs may differ."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from eqsat.ir.sizes import Dim, Size, Symbol, resolve, symbols
from eqsat.ir.types import Array
from eqsat.ir.value import Trait, Value
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops.constants import leaf

_SHIFTS = ew.shift_left, ew.shift_right, ew.shift_right_unsigned
#: How far one assumed size may depend on others that come later.
_ROUNDS = 3


class Domain(NamedTuple):
    """The elements of one operand must lie in `low <= x < high`."""

    operand: int
    low: int
    high: Dim
    either_sign: bool = False  #: whether that is said of their sizes


def domains(term: Value) -> Iterator[Domain]:
    op, integers = term.op, term.element.kind == "int"
    if op is mv.gather:
        yield from (Domain(i, 0, n) for i, n in enumerate(term.args[0].shape, 1))
    elif op is mv.scatter:
        yield Domain(1, 0, term.shape[1])
    elif integers and op in ew.KINDS:
        top = 1 << term.element.bits - 1
        if op in _SHIFTS:
            yield Domain(1, 0, term.element.bits)
        elif ew.KINDS[op].traps and op is not ew.power:
            yield Domain(1, 1, top + 1, either_sign=True)
        elif op is ew.cast and term.args[0].element.is_float:
            yield Domain(0, -top, top)
        elif op is ew.cast_unsigned and term.args[0].element.is_float:
            yield Domain(0, 0, 2 * top)


def holds(domain: Domain, x: Array, size: Callable[[Symbol], int]) -> bool:
    numbers = x.astype(np.float64)
    numbers = abs(numbers) if domain.either_sign else np.trunc(numbers)
    high = float(resolve(domain.high, size))
    return bool(np.all((numbers >= float(domain.low)) & (numbers < high)))


def fitting_sizes(
    leaves: Sequence[Value], terms: Sequence[Value], sizes: tuple[int, int]
) -> Callable[[Symbol], int]:
    """One size for a dynamic first axis and one for the others, unless terms tie them.

    So a mask is as long as the cache and the new tokens together.
    """
    axes = (each for x in leaves for each in enumerate(x.shape))
    found = {s: sizes[axis > 0] for axis, n in axes for s in symbols(n)}
    assumed = (term for term in terms if term.op is mv.assume)
    pairs = dict.fromkeys(
        pair
        for term in assumed
        for pair in zip(term.args[0].shape, term.shape, strict=True)
        if found.keys() >= {*symbols(pair[0]), *symbols(pair[1])}
    )

    def value(n: Dim) -> int:
        return resolve(n, found.__getitem__)

    for _ in range(_ROUNDS):
        for pair in pairs:
            small, large = sorted(pair, key=value)
            for own, other in ((small, large), (large, small)):
                symbol = next(symbols(own), None)
                if symbol and own == Size.of(symbol) and symbol not in symbols(other):
                    found[symbol] = max(value(other), 0)
                    break
    solved = found if all(value(a) == value(b) for a, b in pairs) else {}
    return lambda symbol: solved.get(symbol, sizes[1])


def integer_domains(terms: Sequence[Value]) -> dict[Value, list[Domain]]:
    """For each leaf, those of the operands that it reaches: a token's is its table's.

    That is a guess, since the ops on the way may change the numbers.
    """
    reaching: dict[Value, set[Domain]] = {}
    for term in reversed(terms):
        for domain in domains(term):
            reaching.setdefault(term.args[domain.operand], set()).add(domain)
        traits = term.op.traits
        if term in reaching and term.element.kind == "int" and Trait.SUMS not in traits:
            for arg in term.args[:1] if Trait.REARRANGES in traits else term.args:
                reaching.setdefault(arg, set()).update(reaching[term])
    leaves = (x for x in reaching if x.op is leaf and x.element.kind == "int")
    return {x: list(reaching[x]) for x in leaves}
