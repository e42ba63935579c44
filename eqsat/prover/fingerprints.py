"""Whether two programs of fixed sizes give the same expression for every element.

Each element is a residue modulo a prime. Sums and products are the field's, so they may be
tiled, packed and reordered at will. Any other op is a random function of its operands. Two
different expressions agree by a chance of about their depth over the prime, for each prime.
"""

from __future__ import annotations

import collections
import functools
import math
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from eqsat.compare.evaluator import Evaluator, release
from eqsat.errors import Declined, Error, Unsupported
from eqsat.ir.data import compact
from eqsat.ir.sizes import is_static, static
from eqsat.ir.types import F64, Array, Element, Type
from eqsat.ir.value import Op, Trait, Value, unsimplified
from eqsat.ir.walks import postorder
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops import products
from eqsat.ops.constants import array_of, computed, constant, empty, leaf
from eqsat.ops.reductions import COMBINERS, identity, pool, reduce

#: They are so small that f64 holds a sum of two million products exactly.
_PRIMES = (65521, 65519, 65497, 65479, 65449, 65447)
_MOST_ELEMENTS = 200_000_000
_RING: dict[Op[...], Any] = {
    ew.add: np.add,
    ew.sub: np.subtract,
    ew.mul: np.multiply,
    ew.negate: np.negative,
    ew.fma: lambda a, b, c: a * b + c,
}
_MOVES = Trait.REARRANGES | Trait.ASSEMBLES
#: These take positions after their first operand, and a scatter has its values last.
_POSITIONS = {mv.gather: slice(1, None), mv.scatter: slice(1, 2)}


def _mixed(x: Array) -> Array:
    """The finalizer of SplitMix64."""
    x = (x ^ x >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ x >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(x ^ x >> np.uint64(31))


def _positions(shape: Sequence[int]) -> Array:
    return np.arange(math.prod(shape)).reshape(shape)


def _digest(x: Array) -> Array:
    """One number for all the elements, in their order."""
    return np.asarray(_mixed((x + (_positions(x.shape) << 17)).astype("u8")).sum())


def _in_one_type(term: Value) -> Value | None:
    """A product that widens or shifts its operands, as one that does not."""
    if term.op is not products.matmul and term.op not in products.CONVOLUTIONS:
        return None
    points = (0, 0) if term.op is products.matmul else term.zero_points
    pairs = zip(term.args, points, strict=False)
    xs = [products.widened(x, point, term.element) for x, point in pairs]
    if xs == [*term.args[:2]]:
        return None
    rest = (term.args[2], term.window) if term.args[2:] else ()
    return term.op(*xs, *rest)


class _Field:
    def __init__(self, prime: int) -> None:
        self._prime, self._evaluate = prime, Evaluator()
        self._leaves: dict[Value, int] = {}
        self._groups = functools.cache(self._group)

    def _random(self, name: object, *operands: Array) -> Array:
        """A function of which all that is known is its name."""
        state = np.asarray(zlib.crc32(repr(name).encode()) << 16 | self._prime, "u8")
        for x in operands:
            state = _mixed(_mixed(state) + x.astype("u8"))
        return np.asarray(_mixed(state) % np.uint64(self._prime), np.int64)

    def _of_numbers(self, x: Array, element: Element) -> Array:
        """A float is a whole number times a power of 2, and so has a residue.

        That of the least finite one is past the prime, where a maximum can tell it.
        """
        if element.is_integer:
            return np.asarray(compact(x).astype(np.int64) % self._prime)
        x = compact(x).astype(np.float64)
        fractions, powers = np.frexp(np.where(finite := np.isfinite(x), x, 0))
        known, at = np.unique(powers, return_inverse=True)
        scales = np.array([pow(2, int(n) - 53, self._prime) for n in known], np.int64)
        whole = np.ldexp(fractions, 53).astype(np.int64) % self._prime
        others = self._random("no number", np.isnan(x) + 2 * (x > 0))
        found = np.where(finite, whole * scales[at].reshape(x.shape), others)
        is_least = x == -float(element.limits.max)
        return np.asarray(found % self._prime + self._prime * is_least)

    def _group(self, combine: Op[...], element: Element) -> tuple[Array, Array]:
        """A map under which an op that takes any order and grouping is +, and its inverse."""
        order = np.argsort(self._random(combine.name, np.arange(self._prime)))
        neutral = array_of(constant(identity(combine, element), element))
        start = order[self._of_numbers(neutral, element)]
        there = (order - start) % self._prime
        least = there * (combine is not ew.maximum)
        return np.concatenate([there, least]), np.argsort(there)

    def _exactly(self, term: Value, operands: Sequence[Array], *attrs: Any) -> Array:
        """The op's own meaning, in f64. Positions stay as they are."""
        kept = range(len(operands))[_POSITIONS.get(term.op, slice(0))]
        xs = [
            x if i in kept else leaf(i, Type(x.shape, F64))
            for i, x in enumerate(term.args)
        ]
        pairs = zip(xs, operands, strict=True)
        known = {x: a.astype(np.float64) for x, a in pairs if not x.is_constant}
        found = self._evaluate.of(term.op.build((*xs,), attrs or term.attrs), known, {})
        if found.max(initial=0) >= 2**53:
            raise Unsupported("a sum is too long")
        return found.astype(np.int64)

    def _elementwise(self, term: Value, operands: Sequence[Array]) -> Array:
        op, given = term.op, term.args[-1].element
        if op in _RING and given.kind != "bool":
            return np.asarray(_RING[op](*operands))
        if op in COMBINERS:
            there, back = self._groups(op, given)
            return np.asarray(back[sum(there[x] for x in operands) % self._prime])
        if op is ew.select and term.args[0].is_constant:
            return np.where(*operands)
        name = op.name, given.name, term.element.name
        if op is ew.cast:
            widens = given.is_float and term.element.is_float
            if widens and term.element.bits > given.bits:
                return operands[0]
            return self._random(name, *operands) - self._random(name, np.asarray(0))
        if Trait.COMMUTATIVE in op.traits:
            operands = np.minimum(*operands), np.maximum(*operands)
        return self._random(name, *operands)

    def _step(self, term: Value, operands: Sequence[Array]) -> Array:
        op, shape = term.op, static(term.shape)
        if term.element.kind == "complex":
            raise Unsupported("it has complex numbers")
        if op is leaf:
            number = self._leaves.setdefault(term, len(self._leaves))
            return self._random(number, _positions(shape))
        if op is empty:
            return self._random("empty")
        if term.is_constant or not term.args:
            known = array_of(term) if term.is_constant else computed(term, [])
            return self._of_numbers(known, term.element)
        simpler = _in_one_type(term)
        if op.definition and not simpler:
            simpler = op.definition(*op.arguments(term.args, term.attrs))
        if simpler:
            return self.of([simpler], dict(zip(term.args, operands, strict=True)))[0]
        if op in ew.KINDS:
            return self._elementwise(term, operands)
        if op in (reduce, pool) and term.combine is not ew.add:
            there, back = self._groups(term.combine, term.element)
            total = self._exactly(term, [there[operands[0]]], ew.add, *term.attrs[1:])
            return np.asarray(back[total % self._prime])
        is_fixed = all(x.is_constant for x in term.args[_POSITIONS.get(op, slice(0))])
        sums = op.linear and not op.kernel and term.element.kind != "bool"
        if is_fixed and (op.traits & _MOVES or op is mv.view or sums):
            return self._exactly(term, operands)
        name = op.name, term.attrs, [x.type for x in term.args]
        if op is mv.gather:
            return self._random(name[2][0], _digest(operands[0]), *operands[1:])
        return self._random(name, *map(_digest, operands), _positions(shape))

    def of(self, roots: Sequence[Value], known: dict[Value, Array]) -> list[Array]:
        def residues(term: Value) -> Array:
            if term not in known:
                operands = [] if term.is_constant else [*map(residues, term.args)]
                found = self._step(term, operands)
                is_kept = term.is_constant or term.op.traits & _MOVES
                found = found if is_kept else found % self._prime
                known[term] = np.broadcast_to(found, static(term.shape))
            return known[term]

        terms = postorder(roots, known, constants=False)
        uses = collections.Counter([*roots, *(x for term in terms for x in term.args)])
        for term in terms:
            residues(term)
            release(term.args, uses, known)
        return [*map(residues, roots)]


def are_same(left: Sequence[Value], right: Sequence[Value]) -> bool:
    """Whether they are equal in the reals. Raises `Unsupported` where that cannot be told."""
    terms = postorder([*left, *right], constants=False)
    if not all(is_static(term.shape) for term in terms):
        raise Unsupported("a size is dynamic")
    if sum(int(term.type.size) for term in terms) > _MOST_ELEMENTS:
        raise Unsupported(f"they compute more than {_MOST_ELEMENTS:,} elements")
    try:
        with unsimplified(), np.errstate(all="ignore"):
            for prime in _PRIMES:
                both = [x % prime for x in _Field(prime).of([*left, *right], {})]
                if not all(map(np.array_equal, both[: len(left)], both[len(left) :])):
                    return False
    except (Declined, Error) as reason:
        raise Unsupported(str(reason)) from None
    return True
