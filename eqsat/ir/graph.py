"""The one form of a program between a format's reader and its writer."""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable, Iterator, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from eqsat.ir.types import Type
from eqsat.ir.value import Value, op
from eqsat.ir.walks import postorder, substitute


class Status(enum.Enum):
    """What may become of a node."""

    PINNED = enum.auto()  #: unknown, or with effects: it stays, in its order
    SEALED = enum.auto()  #: it stays if anything uses it, and no rule sees into it
    KEPT = enum.auto()  #: the same, but its results are terms, as a constant's is
    OPEN = enum.auto()  #: any equal terms may take its place


class Port(NamedTuple):
    """Keys the leaf that stands for an operand of a node."""

    position: int
    type: Hashable  #: as the format has it


class Check(NamedTuple):
    """Tags a node that stops the program unless its operand, a truth of rank 0, holds."""

    message: str


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """One op of the source. The results of one that has no terms are leaves."""

    position: int
    status: Status
    #: All that it reads, with what its regions take from outside.
    operands: tuple[Value, ...]
    results: tuple[Value | None, ...]  #: None for one that nothing needs
    #: The terms that it adds to earlier nodes' results, operands first.
    terms: tuple[Value, ...] = ()
    regions: tuple[Graph, ...] = ()
    callee: str = ""  #: the function that it calls
    #: The op as one term of its format, for that format's rules. The operands are
    #: leaves keyed by `Port`s, and the first attribute prints the op's name.
    spelling: Value | None = None
    respelled: bool = False  #: whether a forced rule has changed its spelling
    dialect: str = ""  #: the one that a forced rule asks for
    used: bool = True  #: whether the source reads any of its results
    legal: bool = True  #: whether the target takes the op as it is
    faithful: bool = True  #: False where its terms assume contents that are undefined
    #: For messages: the op's name, its place, and its results' types.
    label: str = ""
    location: str = ""
    types: tuple[str, ...] = ()
    layer: str = ""  #: what the user's model calls the layer that it is part of
    tag: Any = None  #: what only the format needs, to write the op back

    @property
    def is_opaque(self) -> bool:
        return self.status in (Status.PINNED, Status.SEALED)

    def spelled(self, operands: Sequence[Value]) -> Value:
        """The spelling, over these in place of `operands`."""
        assert self.spelling
        leaves = [t for t in postorder([self.spelling]) if "key" in t.op.attr_names]
        return substitute(self.spelling, {t: operands[t.key.position] for t in leaves})

    def __repr__(self) -> str:
        return f"{self.label} at {self.location}"


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """A block: nodes in the order of their effects, over inputs that are leaves.

    A term that no node lists is computed where it is first needed.
    """

    name: str  #: of the function that it is part of
    inputs: tuple[Value, ...]
    nodes: tuple[Node, ...]
    results: tuple[Value, ...]
    #: What other graphs read, and the values that dynamic sizes are named after.
    exports: tuple[Value, ...] = ()
    branches: tuple[Graph, ...] = ()  #: the other blocks of a region that begins here
    location: str = ""
    types: tuple[str, ...] = ()  #: of the inputs, for messages
    tag: Any = None

    @property
    def roots(self) -> list[Value]:
        """The values that must be there, whatever is chosen. All else is dead code."""
        staying = (node for node in self.nodes if node.status is not Status.OPEN)
        read = (x for node in staying for x in node.operands)
        return list(dict.fromkeys((*self.exports, *read, *self.results)))

    def walk(self) -> Iterator[Graph]:
        """Every graph within this one, inner ones first, and then itself."""
        for inner in (*self.branches, *(g for n in self.nodes for g in n.regions)):
            yield from inner.walk()
        yield self

    def mapped(self, change: Callable[[Graph], Graph]) -> Graph:
        """`change` applied to each graph, in the order of `walk`."""
        branches = tuple(graph.mapped(change) for graph in self.branches)
        nodes = tuple(
            replace(n, regions=tuple(g.mapped(change) for g in n.regions))
            if n.regions
            else n
            for n in self.nodes
        )
        return change(replace(self, branches=branches, nodes=nodes))

    def as_it_is(self) -> Graph:
        """The graph with every node to be written as the source had it."""
        nodes = (replace(n, status=Status.PINNED, spelling=None) for n in self.nodes)
        return replace(self, nodes=tuple(nodes))

    def rebuilt(self, terms: Set[Value], change: Callable[[Value], Value]) -> Graph:
        """The graph with `change(term)` for each of these terms, wherever it is read."""
        if not terms:
            return self
        new: dict[Value, Value] = {}
        listed = (t for n in self.nodes for t in (*n.terms, *n.results) if t)
        for term in postorder([*listed, *self.roots], constants=False):
            again = term.op.build(tuple(new.get(a, a) for a in term.args), term.attrs)
            new[term] = change(again) if term in terms else again

        def each(old: Sequence[Value]) -> tuple[Value, ...]:
            return tuple(new.get(term, term) for term in old)

        seen = {new.get(x, x) for x in self.inputs}

        def node(n: Node) -> Node:
            seen.update(each(n.operands))
            seen.update(own := postorder(each(n.terms), seen, constants=False))
            results = tuple(r and new.get(r, r) for r in n.results)
            return replace(n, operands=each(n.operands), results=results, terms=(*own,))

        nodes = tuple(map(node, self.nodes))
        return replace(
            self, nodes=nodes, results=each(self.results), exports=each(self.exports)
        )


@op
def kept(operands: Sequence[Value], node: Node, result: int, type_: Type) -> Type:
    """A result of an open node whose op is written as it was, on these operands."""
    return type_


kept.foldable = False


@kept.define
def _(operands: Sequence[Value], node: Node, result: int, type_: Type) -> Value:
    term = node.results[result]
    assert term
    return substitute(term, dict(zip(node.operands, operands, strict=True)))
