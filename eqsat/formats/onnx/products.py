"""A model's products with constant weights, to be surveyed and then written anew."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from onnx import NodeProto

from eqsat.formats.onnx import protos
from eqsat.formats.onnx.dialect import ONNX
from eqsat.formats.onnx.read import MAIN
from eqsat.formats.onnx.record import Recording
from eqsat.formats.onnx.storage import Stored
from eqsat.formats.onnx.write import Writer
from eqsat.ir.graph import Graph, Node, Status
from eqsat.ir.sizes import Size, Symbol
from eqsat.ir.types import F32, Type
from eqsat.ir.value import Value
from eqsat.ops import movement as mv
from eqsat.ops.arithmetic import add
from eqsat.ops.constants import leaf
from eqsat.ops.products import matmul

#: What stands for all axes of an operand but its last.
_ROWS = Size.of(Symbol(0, 0))


class _Site(NamedTuple):
    """A `Gemm`, or a `MatMul` with the `Add` of its bias."""

    nodes: Sequence[int]
    product: Value
    bias: Value | None


def _with_bias(v: Value) -> tuple[Value, Value | None]:
    """A term less the constant row that it adds, if it adds one."""
    for x, row in (v.args, v.args[::-1]) if v.op is add else ():
        is_row = row.is_constant and row.type.size == row.shape[-1] == x.shape[-1]
        if is_row and x.shape == v.shape:
            return x, mv.reshape(row, (1, row.shape[-1]))
    return v, None


def _is_product(v: Value) -> bool:
    is_wide = all(x.element is F32 for x in (v, *v.args))
    return v.op is matmul and v.rank == 2 and v.args[1].is_constant and is_wide


def _sites(
    graph: Graph, nodes: Sequence[NodeProto], uses: Counter[str]
) -> Iterator[_Site]:
    positions = {node.name: i for i, node in enumerate(nodes)}
    results = {
        positions[node.layer]: node.results[0]
        for node in graph.nodes
        if node.status is Status.OPEN and node.layer in positions
    }
    adders = {x: i for i, n in enumerate(nodes) if n.op_type == "Add" for x in n.input}
    for i, result in results.items():
        node, is_turned = (
            nodes[i],
            any(a.name == "transA" for a in nodes[i].attribute if a.i),
        )
        if node.op_type not in ("MatMul", "Gemm") or is_turned or not result:
            continue
        bare, bias = _with_bias(result)
        product = bare.args[0] if bare.op is mv.reshape else bare
        if not (
            _is_product(product)
            and bare.rank > 1
            and bare.shape[-1] == product.shape[1]
        ):
            continue
        adder = adders.get(node.output[0], -1) if uses[node.output[0]] == 1 else -1
        rest, row = _with_bias(results.get(adder) or result)
        is_folded = row and not bias and rest is result
        yield (
            _Site((i, adder), product, row) if is_folded else _Site((i,), product, bias)
        )


def _named_apart(stored: Stored) -> Stored:
    model = stored.copy()
    counts = Counter(node.name for node in model.graph.node)
    for i, node in enumerate(model.graph.node):
        if not node.name or counts[node.name] > 1:
            node.name = f"{node.name or node.op_type} #{i}"
    return replace(stored, skeleton=model)


class Sites:
    def __init__(self, stored: Stored, name: str) -> None:
        self._stored, named = stored, _named_apart(stored)
        graph, source = Recording(named, name).graph(), named.skeleton.graph
        uses = Counter(x for node in source.node for x in protos.reads(node))
        uses.update(x.name for x in source.output)
        self._sites = [*_sites(graph, source.node, uses)]
        counts = Counter(site.product.args[1] for site in self._sites)
        siblings: dict[Value, list[Value]] = defaultdict(list)
        for x, w in (site.product.args for site in self._sites):
            siblings[x] += [w] if counts[w] == 1 else []
        #: Products of one operand count as one, so that they share what is done to it.
        self._joined: dict[Value, tuple[Value, int]] = {}
        for each in (each for each in siblings.values() if each[1:]):
            whole, start = mv.concat(each, 1), 0
            for w in each:
                self._joined[w], start = (whole, start), start + int(w.shape[1])
        parts = {s.product for s in self._sites if s.product.args[1] in self._joined}
        #: The whole model in terms.
        self.graph = graph.rebuilt(parts, self._as_part)

    def _as_part(self, product: Value) -> Value:
        (x, w), (whole, start) = product.args, self._joined[product.args[1]]
        return mv.slice_axis(matmul(x, whole), 1, start, w.shape[1])

    def _key(self, site: _Site) -> Value:
        w = site.product.args[1]
        return self._joined[w][0] if w in self._joined else w

    @property
    def weights(self) -> set[Value]:
        return {*map(self._key, self._sites)}

    def changed(
        self, changes: Mapping[Value, Callable[[Value, Value | None], Value]]
    ) -> Stored:
        """`changes` has, by its weights in `graph`, what to make of a product and its bias.

        That gets a matrix, but what it gives must be spelled alike for any rank.
        """
        source = self._stored.skeleton.graph.node
        nodes = [
            Node(i, Status.PINNED, (), (None,) * len(node.output), tag=node)
            for i, node in enumerate(source)
        ]
        given, made = dict[str, Value](), dict[str, Value]()
        for site in (site for site in self._sites if self._key(site) in changes):
            name, w = source[site.nodes[0]].input[0], site.product.args[1]
            rows = leaf(name, Type((_ROWS, w.shape[0]), F32))
            x = made.get(name) or given.setdefault(name, rows)
            term = changes[self._key(site)](matmul(x, w), site.bias)
            made[source[site.nodes[-1]].output[0]] = term
            for i in site.nodes:
                result = term if i == site.nodes[-1] else None
                nodes[i] = replace(nodes[i], status=Status.OPEN, results=(result,))
        graph = Graph(MAIN, (), tuple(nodes), (), tag=given)
        return Writer(self._stored, graph, ONNX).model()
