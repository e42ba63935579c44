"""Terms as text, in the words that patterns are written in."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from eqsat import ops
from eqsat.ir.graph import Graph, Node
from eqsat.ir.value import Trait, Value
from eqsat.ir.walks import postorder
from eqsat.ops.constants import array_of, splat_of

#: A constant of up to this many elements is written out.
_SHOWN = 8


class Listing:
    """Gives each term a name and a line, once."""

    def __init__(self) -> None:
        self._names: dict[Value, str] = {}

    def name(self, term: Value) -> str:
        return self._names.setdefault(term, f"t{len(self._names)}")

    def _line(self, term: Value, text: str, place: str = "") -> str:
        return f"{self.name(term)} = {text}  # {term.type}{place and ', '}{place}"

    def inputs(self, terms: Sequence[Value]) -> Iterator[str]:
        return (self._line(x, f"input({i})") for i, x in enumerate(terms))

    def lines(self, roots: Iterable[Value], place: str = "") -> Iterator[str]:
        """The lines of the terms under `roots` that have none yet."""
        roots = list(roots)
        for term in postorder(roots, self._names, constants=False):
            operands = []
            for x in term.args:
                number = _as_number(term, x)
                yield from () if number else self._constant(x)
                operands.append(number or self.name(x))
            yield self._line(term, _call(term, operands), place)
        for root in roots:
            yield from self._constant(root)

    def _constant(self, term: Value) -> Iterator[str]:
        if term not in self._names:
            small = term.type.size <= _SHOWN
            values = array_of(term).tolist() if small else "..."
            yield self._line(term, f"constant({values})")

    def graph(self, graph: Graph) -> Iterator[str]:
        yield from self.inputs(graph.inputs)
        needed = set(postorder(graph.roots, constants=False))
        for node in graph.nodes:
            if node.is_opaque:
                yield from self._opaque(node)
            else:
                results = (r for r in node.results if r and r in needed)
                yield from self.lines(results, node.location)
        yield from self.lines(graph.results)
        yield f"return {', '.join(map(self.name, graph.results))}".rstrip()
        for branch in graph.branches:
            yield "# another block:"
            yield from self.graph(branch)

    def _opaque(self, node: Node) -> Iterator[str]:
        yield from self.lines(node.operands)
        call = f"{node.label}({', '.join(map(self.name, node.operands))})"
        results = ", ".join(self.name(r) for r in node.results if r)
        yield f"{results}{results and ' = '}{call}  # no rule sees it, {node.location}"
        for region in node.regions:
            yield from (f"    {line}" for line in self.graph(region))


def _as_number(user: Value, x: Value) -> str:
    """One number that an elementwise op takes, as a pattern would have it."""
    if Trait.ELEMENTWISE in user.op.traits and x.is_constant and x.type.size == 1:
        return repr(splat_of(x))
    return ""


def _call(term: Value, operands: Sequence[str]) -> str:
    if "key" in term.op.attr_names:
        return "outside()"
    given = [f"[{', '.join(operands)}]"] if term.op.variadic else operands
    text, name = term.op.format(given, term.attrs), term.op.name
    text = text if len(text) < 200 else f"{text[:190]} ...)"
    return f"{name}_{text[len(name) :]}" if hasattr(ops, f"{name}_") else text
