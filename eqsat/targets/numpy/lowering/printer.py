"""Prints a function's lines, and before each the terms that it needs."""

from __future__ import annotations

import collections
import heapq
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from eqsat.errors import Unsupported
from eqsat.formats.mlir.program import Operation, Ssa
from eqsat.ir.data import compact
from eqsat.ir.types import Array, Element
from eqsat.ir.value import Value, postorder
from eqsat.ops.constants import array_of, dtype_source, leaf
from eqsat.targets.numpy.lowering import peepholes
from eqsat.targets.numpy.lowering.lines import Line, Lowerer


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


class Printer:
    def __init__(self, lowerer: Lowerer) -> None:
        self._lowerer = lowerer
        self._constants: dict[Value, str] = {}
        self._free: list[int] = []
        self._numbers = itertools.count()
        self._text: list[Text] = []

    def print(self) -> list[Text]:
        self._block(self._lowerer.lines, "")
        if not any(text.binds for text in self._text):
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
                self._constants[term] = self._lowerer.symbols.weight(array)
            return self._constants[term]
        if array.size == 1 and (scalar or not term.rank):
            return f"{dtype}({item})"
        return f"np.broadcast_to({dtype}({item}), {term.shape})"

    def _operand(self, x: Value, held: dict[Value, int], scalar: bool = False) -> str:
        if x in held:
            return f"x{held[x]}"
        if x.op is leaf:
            return self._lowerer.name(x.key) if isinstance(x.key, Ssa) else x.key.text
        return self._constant(x, scalar)

    def _expression(self, term: Value, held: dict[Value, int]) -> str:
        broadcasts = term.op.family == "elementwise" or peepholes.overwrites(term)
        scalar = broadcasts and not all(a.is_constant for a in term.args)
        names = [self._operand(a, held, scalar) for a in term.args]
        if term.op.expression:
            return term.op.expression(term, *names)
        kernel = term.op.kernel
        if kernel is None:
            raise Unsupported(f"{term.op.name} has no meaning in NumPy")
        operands = [f"[{', '.join(names)}]"] if term.op.variadic else names
        arguments = ", ".join([*operands, *map(repr, term.attrs)])
        return f"{self._lowerer.symbols.kernel(kernel)}({arguments})"

    def _block(self, lines: Sequence[Line], indent: str) -> None:
        roots = [v for line in lines for v in line.operands if isinstance(v, Value)]
        better = peepholes.improve(roots)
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
                    source = self._expression(term, held)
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
