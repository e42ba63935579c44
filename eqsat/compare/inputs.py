"""Seeded inputs that suit a program, and that bite."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from eqsat import routines
from eqsat.compare import families
from eqsat.compare.arrays import flattened
from eqsat.compare.domains import fitting_sizes, integer_domains
from eqsat.compare.families import Draw, Family
from eqsat.compare.probe import Probe
from eqsat.errors import Error, Unsupported
from eqsat.ir.sizes import is_static, resolve
from eqsat.ir.types import INDEX, OPAQUE, Array
from eqsat.ir.value import Value
from eqsat.ops.products import Pair

T = TypeVar("T")

#: A program with a larger tensor than this is not run.
MAX_ELEMENTS = 1 << 28
#: How many sizes are tried, where some are dynamic.
_SIZES = 3
_MAX_CONSTANTS = 48
#: A constant this large gets inputs of its own.
_LARGE = 1000
_MAX_ROWS = 1 << 20


class Menu(NamedTuple):
    """What is tried for ordinary inputs, in order, until some suit the program."""

    sizes: Sequence[Pair]  #: for a dynamic first axis, and for the others
    ranges: Sequence[
        Pair | None
    ]  #: for integers; None for the widest that suit their use
    most: int | None = (
        None  #: the elements that dynamic inputs may have, if not any tensor's
    )


#: For a program whose terms show what its integers are for.
SEEN = Menu(
    [(n, n) for n in (3, 8, 1, 2, 4, 5, 6, 12, 16, 32)],
    [None, (0, 8), (1, 8), (0, 2), (1, 2), (0, 1)],
)
#: For a whole model on a runtime. Its integers may be ids, masks, sizes or counts of
#: iterations, so they stay small.
UNSEEN = Menu(
    [(2, 32), (1, 7), (3, 64), (1, 16), (1, 224), (1, 256), (2, 2), (1, 1)],
    [(0, 8), (0, 2), (1, 2)],
    most=1 << 24,
)


class Trial(NamedTuple):
    """One set of inputs."""

    arrays: Sequence[Any]
    size: int = SEEN.sizes[0][1]  #: of each dynamic axis that nothing ties to another
    #: Whether it was made to find faults, and may be far from any real data.
    bold: bool = False

    @property
    def is_finite(self) -> bool:
        return all(np.isfinite(x).all() for x in flattened(self.arrays))


@dataclass(frozen=True)
class _Recipe:
    size: Pair
    floats: Sequence[Family] = (Draw.normal,)  #: each input takes one of them
    integers: Family | None = None  #: None for those that suit each input's use
    tame: Pair | None = None  #: or else this range for all
    turn: int = 0
    seed: int = 0


@dataclass
class Inputs:
    """Makes arrays for the leaves that some terms read."""

    leaves: Sequence[Value]
    terms: Sequence[Value]  #: operands first
    #: Whether integers may be sizes, or bounds of loops.
    steered: bool = False
    #: Whether the program is such that even floats at the ends of the range must agree.
    bitwise: bool = False
    given: Mapping[Value, Array] = field(default_factory=dict)
    also: Sequence[Value] = ()  #: more terms, whose constants are worth trying too
    menu: Menu = SEEN
    #: Of the leaves whose integers have no sign, which an element type does not tell.
    dtypes: Mapping[Value, np.dtype[Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._domains = integer_domains(self.terms)
        # One that reaches a call's parameter may come from any argument.
        self._elsewhere = [
            d
            for x, found in self._domains.items()
            if x not in self.leaves
            for d in found
        ]
        self._sizes = functools.cache(
            functools.partial(fitting_sizes, self.leaves, self.terms)
        )
        self._suited: list[_Recipe] = []
        self._errors: list[Error] = []
        self._speculates = False

    @property
    def is_dynamic(self) -> bool:
        return not all(is_static(x.shape) for x in self.leaves if x not in self.given)

    def ordinary(
        self, run: Callable[[Trial], T], probe: Probe
    ) -> Iterator[tuple[Trial, T]]:
        """Normal floats and the widest integers that `run` takes, at a few sizes.

        `run` raises an `Error` for inputs that do not suit it. If none does, so does this.
        """
        menu, sizes = self.menu, self.menu.sizes[:1]
        if self.is_dynamic:
            stated = (
                n for t in self.terms for n in t.shape if isinstance(n, int) and n
            )
            sizes = list(dict.fromkeys([*menu.sizes, *((n, n) for n in stated)]))[:24]
        for seed, size in enumerate(sizes):
            if self._dynamic_elements(size) > (menu.most or MAX_ELEMENTS):
                continue
            ranges = menu.ranges if self._has("int") else [None]
            ladder = [_Recipe(size, tame=tame, seed=seed) for tame in ranges]
            if found := self._first(ladder, run, probe, bold=False):
                self._suited.append(found[0])
                yield found[1:]
            if len(self._suited) == _SIZES:
                return
        if not (self._suited or self._errors):
            raise Unsupported("its inputs are too large to validate")
        if not self._suited:
            cause = self._errors[0]
            raise Error(f"no generated input suits it; give your own ({cause})")

    def bold(
        self, run: Callable[[Trial], T], probe: Probe
    ) -> Iterator[tuple[Trial, T]]:
        """Every family that `run` takes, the most telling first."""
        usual = next(iter(self._suited), _Recipe(self.menu.sizes[0]))
        for seed, recipe in enumerate(self._recipes(usual), len(self.menu.sizes)):
            if probe.is_spent:
                return
            # Where the integers do not suit, the floats may still tell something.
            tamer = (replace(recipe, integers=None, tame=t) for t in (None, usual.tame))
            ladder = [replace(r, seed=seed) for r in dict.fromkeys([recipe, *tamer])]
            ladder = ladder if self._has("float", "complex") else ladder[:1]
            found = self._first(ladder, run, probe, bold=True)
            yield from [found[1:]] if found else []

    def _first(
        self,
        ladder: Sequence[_Recipe],
        run: Callable[[Trial], T],
        probe: Probe,
        bold: bool,
    ) -> tuple[_Recipe, Trial, T] | None:
        """The first that runs within every op's domain; if not `bold`, or that runs."""
        fallback = None
        for recipe in ladder:
            if probe.is_spent and (bold or fallback):
                break
            trial = Trial(self._arrays(recipe), recipe.size[1], bold)
            probe.begin()
            try:
                found = recipe, trial, run(trial)
            except Error as error:
                if isinstance(error, Unsupported) and not bold:
                    raise
                self._errors.append(error)
                continue
            if probe.defined:
                return found
            fallback = found if bold else fallback or found
        # Such a program computes what it then throws away, as under a `select`.
        self._speculates |= not bold and bool(fallback)
        return fallback if self._speculates else None

    def _dynamic_elements(self, size: Pair) -> int:
        """Those of all inputs that grow with the size. A block may have hundreds."""
        dynamic = (
            x for x in self.leaves if not (x in self.given or is_static(x.shape))
        )
        return sum(resolve(x.type.size, self._sizes(size)) for x in dynamic)

    def _has(self, *kinds: str) -> bool:
        return any(x.element.kind in kinds for x in self.leaves if x not in self.given)

    def _recipes(self, usual: _Recipe) -> Iterator[_Recipe]:
        floats, integers = families.stated_numbers([*self.terms, *self.also])
        floats, integers = floats[:_MAX_CONSTANTS], integers[:_MAX_CONSTANTS]
        counts = [resolve(x.type.size, self._sizes(usual.size)) for x in self.leaves]
        fewest = max(min(counts, default=1), 1)
        groups = _by_magnitude(floats) if self._has("float", "complex") else []
        near = [(families.beside_floats(g), 5 * len(g)) for g in groups]
        wanted: list[tuple[Sequence[Family], int]] = []
        if self._has("float", "complex"):
            # Each with the number of elements that it takes to do its work.
            wanted = [((family,), 16) for family in families.FLOATS]
            wanted[1:1] = [((family,), count) for family, count in near]
            wanted += [((families.past(c),), 16) for c in floats if abs(c) >= _LARGE]
            wanted += [((families.special(self.bitwise),), 64)] * 3
            wanted += [(families.FLOATS, 16)] * 2 * (len(self.leaves) > 1)
        whole: list[tuple[Family | None, int]] = []
        if self._has("int", "bool"):
            whole = [(family, 32) for family in families.INTEGERS]
            whole.insert(1, (families.beside_integers(integers), 3 * len(integers) + 3))
        pairs = list(itertools.zip_longest(wanted, whole))
        for turn in range(5 * _MAX_CONSTANTS):
            for first, second in pairs:
                (chosen, m), (family, n) = (
                    first or (usual.floats, 0),
                    second or (None, 0),
                )
                if turn * fewest < max(m, n):
                    yield _Recipe(usual.size, chosen, family, turn=turn)
        turns = (
            -(-len(rows) // max(count, 1))
            for x, count in zip(self.leaves, counts, strict=True)
            if (rows := self._range(x, usual.size)) and rows.stop <= _MAX_ROWS
        )
        for turn in range(1, max(turns, default=0)):
            yield _Recipe(usual.size, turn=turn)

    def _range(self, x: Value, size: Pair) -> range | None:
        """The integers that suit an input's use as an index, a divisor or a shift."""
        found = self._domains.get(x) or self._elsewhere
        if not found or x.element.kind != "int":
            return None
        high = min(resolve(d.high, self._sizes(size)) for d in found)
        low = max(d.low for d in found)
        return range(low, max(min(high, 1 << x.element.bits - 1), low + 1))

    def _arrays(self, recipe: _Recipe) -> list[Array]:
        rng = np.random.default_rng(recipe.seed)
        with np.errstate(all="ignore"):
            return [
                self.given[x] if x in self.given else self._array(x, recipe, rng)
                for x in self.leaves
            ]

    def _array(self, x: Value, recipe: _Recipe, rng: np.random.Generator) -> Array:
        if x.type == OPAQUE:
            raise Unsupported("an input is not numbers")
        shape = [resolve(n, self._sizes(recipe.size)) for n in x.shape]
        if math.prod(shape) > MAX_ELEMENTS:
            raise Unsupported(f"{x.type} is too large to validate")
        draw, kind = Draw(rng, math.prod(shape), x.element, recipe.turn), x.element.kind
        if kind == "bool":
            share = rng.choice([0.5, 0.5, 0.02, 0.98]) if recipe.integers else 0.5
            values = rng.random(draw.length) < share
        elif kind == "int":
            values = self._integers(x, recipe, draw)
        else:
            family = recipe.floats[int(rng.integers(len(recipe.floats)))]
            values = family(draw)
            if kind == "complex":
                values = routines.make_complex(values, family(draw))
        array = families.fitted(values, x.element).reshape(shape)
        return array.view(self.dtypes.get(x, array.dtype))

    def _integers(self, x: Value, recipe: _Recipe, draw: Draw) -> Array:
        if recipe.tame:
            return draw.between(*recipe.tame)
        steers = self.steered and (draw.length <= families.FEW or x.element is INDEX)
        if recipe.integers:
            return recipe.integers(draw) % 16 if steers else recipe.integers(draw)
        rows = self._range(x, recipe.size)
        if rows and rows.stop <= _MAX_ROWS:
            # The last row comes first, and the order is the same in every turn.
            order = np.random.default_rng(self.leaves.index(x)).permutation(rows[:-1])
            return draw.each_of(np.append(rows[-1], order).astype(np.int64))
        if x.element is INDEX or steers:
            return draw.between(
                rows.start if rows else 0, 4 if x.element is INDEX else 8
            )
        if x.element.bits == 64 and self._domains and not rows:
            return draw.between(0, 2)  # beside token ids, it is most likely a mask
        top = min(draw.top, 1 << 15)
        return draw.between(1, min(top, 100)) if rows else draw.between(-top, top)


def _by_magnitude(constants: Sequence[float]) -> list[list[float]]:
    """Errors count against the largest value, so large numbers would hide the small."""
    groups: dict[float, list[float]] = {1: []}
    for c in constants:
        key = c if abs(c) >= _LARGE else 0 if 0 < abs(c) < 1e-2 else 1
        groups.setdefault(key, []).append(c)
    return [group for group in groups.values() if group]
