"""Prints a function's lines, and before each the terms that it needs."""

from __future__ import annotations

import collections
import heapq
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from eqsat.errors import Unsupported
from eqsat.formats.mlir.program import Operation, Ssa
from eqsat.ir.data import compact
from eqsat.ir.types import F32, F64, Array, Element
from eqsat.ir.value import Trait, Value
from eqsat.ir.walks import postorder
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops import reductions, resampling
from eqsat.ops.constants import array_of, dtype_source, leaf
from eqsat.targets.numpy.lowering.lines import Line, Lowerer
from eqsat.targets.numpy.lowering.selection import with_kernels
from eqsat.targets.numpy.ops import KERNELS


class Text(NamedTuple):
    """One line of source, and the op to blame if it fails."""

    source: str
    origin: Operation
    binds: str = ""


def number(array: Array, element: Element) -> str | None:
    """Source for an array's one element, if that gives it back bit for bit."""
    item = array.reshape(())[()]
    if element.kind == "complex" or item != item:
        return None
    if element.is_integer:
        return repr(item.item())
    return str(item if element.bits >= 32 else float(item)).replace("inf", "np.inf")


#: Like products, kernels and ufuncs, these give an array that nothing else refers to.
_FRESH = (reductions.pool, mv.concat, mv.take, resampling.interpolate, ew.erf)


def _takes_out(term: Value, source: str) -> bool:
    """Whether this source for a term is a call on floats that takes `out=`."""
    if Trait.ELEMENTWISE in term.op.traits and term.element in (F32, F64) and term.rank:
        function = source.partition("(")[0]
        return function[:3] == "np." and type(getattr(np, function[3:])) is np.ufunc
    return KERNELS.get(term.op, False)


class Printer:
    """Prints the fastest calls, and lets them write over arrays that are spent."""

    def __init__(self, lowerer: Lowerer) -> None:
        self._lowerer = lowerer
        self._constants: dict[Value, str] = {}
        self._free: list[int] = []
        self._numbers = itertools.count()
        self._text: list[Text] = []
        #: The terms whose array no other refers to, and that only one term reads.
        self._spare: set[Value] = set()

    def print(self) -> list[Text]:
        self._block(self._lowerer.lines, "")
        return self._needed()

    def _needed(self) -> list[Text]:
        """The lines, less those that define a size that nothing uses."""
        if not self._lowerer.has_sizes:
            return self._text
        words = (w for t in self._text for w in re.findall(r"\bn\d\w*", t.source))
        counts = collections.Counter(words)
        return [text for text in self._text if counts[text.binds] != 1]

    def _constant(self, term: Value, scalar: bool) -> str:
        """With `scalar`, a constant of one element may lose its axes."""
        array, dtype = array_of(term), dtype_source(term.element)
        item = (
            number(compact(array), term.element) if compact(array).size == 1 else None
        )
        if item is None:
            if term not in self._constants:
                self._constants[term] = self._weight(array)
            return self._constants[term]
        if array.size == 1 and (scalar or not term.rank):
            return f"{dtype}({item})"
        return f"np.broadcast_to({dtype}({item}), {term.shape})"

    def _weight(self, array: Array) -> str:
        dense = np.asarray(compact(array), order="C")
        return self._lowerer.symbols.weight(np.broadcast_to(dense, array.shape))

    def _operand(self, x: Value, held: dict[Value, int], scalar: bool = False) -> str:
        if x in held:
            return f"x{held[x]}"
        if x.op is leaf:
            return self._lowerer.name(x.key) if isinstance(x.key, Ssa) else x.key.text
        return self._constant(x, scalar)

    def _expression(self, term: Value, held: dict[Value, int], read_once: bool) -> str:
        op = term.op
        broadcasts = Trait.ELEMENTWISE in op.traits or KERNELS.get(op, False)
        scalar = broadcasts and not all(a.is_constant for a in term.args)
        names = [self._operand(a, held, scalar) for a in term.args]
        if op.expression:
            return self._in_place(term, op.expression(term, *names), names, read_once)
        if op.kernel is None:
            raise Unsupported(f"{op.name} has no meaning in NumPy")
        operands = [f"[{', '.join(names)}]"] if op.variadic else names
        arguments = ", ".join([*operands, *map(repr, term.attrs)])
        return f"{self._lowerer.symbols.kernel(op.kernel)}({arguments})"

    def _in_place(
        self, term: Value, source: str, names: Sequence[str], read_once: bool
    ) -> str:
        op, takes_out = term.op, _takes_out(term, source)
        fresh = op in KERNELS or op in _FRESH or Trait.PRODUCT in op.traits
        fresh |= takes_out or (op is mv.reshape and term.args[0] in self._spare)
        (self._spare.add if fresh and read_once else self._spare.discard)(term)
        for arg, name in zip(term.args, names, strict=True):
            if takes_out and arg in self._spare and arg.type == term.type:
                return f"{source[:-1]}, out={name})"
        return source

    def _chosen(self, roots: Sequence[Value]) -> dict[Value, Value]:
        return with_kernels(roots)

    def _block(self, lines: Sequence[Line], indent: str) -> None:
        roots = [v for line in lines for v in line.operands if isinstance(v, Value)]
        better = self._chosen(roots)
        origins = {
            new: self._lowerer.origins[old]
            for old, new in better.items()
            if old in self._lowerer.origins
        }
        roots = [better.get(root, root) for root in roots]
        order = [t for t in postorder(roots, constants=False) if t.op is not leaf]
        for term in reversed(order):
            for arg in term.args if term in origins else ():
                origins.setdefault(arg, origins[term])
        uses = collections.Counter([*roots, *(a for t in order for a in t.args)])
        position = {term: i for i, term in enumerate(order)}
        held: dict[Value, int] = {}
        done = 0
        for line in lines:
            operands = [
                better.get(v, v) if isinstance(v, Value) else v for v in line.operands
            ]
            terms = [v for v in operands if isinstance(v, Value)]
            stop = max([done, *(position.get(v, -1) + 1 for v in terms)])
            for term in order[done:stop]:
                origin = origins.get(term, line.origin)
                with self._lowerer.at(origin):
                    source = self._expression(term, held, uses[term] == 1)
                self._release(term.args, uses, held)
                free = self._free
                held[term] = heapq.heappop(free) if free else next(self._numbers)
                self._text.append(Text(f"{indent}x{held[term]} = {source}", origin))
            done = stop
            with self._lowerer.at(line.origin):
                names = [
                    v if isinstance(v, str) else self._operand(v, held)
                    for v in operands
                ]
            self._text.append(
                Text(indent + line.text.format(*names), line.origin, line.binds)
            )
            if line.body is not None:
                self._block(line.body, indent + "    ")
                if all(inner.binds for inner in line.body):
                    self._text.append(Text(f"{indent}    pass", line.origin))
            self._release(terms, uses, held)

    def _release(
        self, terms: Sequence[Value], uses: dict[Value, int], held: dict[Value, int]
    ) -> None:
        """Offer the variables of dead terms again: setting one frees its array."""
        for term in terms:
            uses[term] -= 1
            if not uses[term] and term in held:
                heapq.heappush(self._free, held.pop(term))


class PlainPrinter(Printer):
    """Chooses nothing: it hands each term, as it was lifted, to an evaluator."""

    def _chosen(self, roots: Sequence[Value]) -> dict[Value, Value]:
        return {term: term for term in postorder(roots, constants=False)}

    def _weight(self, array: Array) -> str:
        return self._lowerer.symbols.weight(array)

    def _expression(self, term: Value, held: dict[Value, int], read_once: bool) -> str:
        terms = self._lowerer.symbols.terms
        terms.append(term)
        names = ", ".join(self._operand(a, held) for a in term.args)
        sizes = "locals()" if self._lowerer.has_sizes else "{}"
        return f"evaluate(terms[{len(terms) - 1}], [{names}], {sizes})"

    def _needed(self) -> list[Text]:
        return self._text
