"""Reading: each block as a `Graph`, and what may become of each of its ops."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from eqsat.errors import Unsupported
from eqsat.formats import Keeps
from eqsat.formats.mlir import memrefs
from eqsat.formats.mlir.lift import Lifted, Scope
from eqsat.formats.mlir.linalg.form import read_form, structured
from eqsat.formats.mlir.linalg.write_branches import SELDOM
from eqsat.formats.mlir.program import Block, Operation, Ssa
from eqsat.formats.mlir.scope import type_of
from eqsat.formats.mlir.shapes import as_size, holds, is_of_extents
from eqsat.ir.graph import Graph, Node, Port, Status
from eqsat.ir.sizes import Dim
from eqsat.ir.value import Value
from eqsat.ir.walks import postorder
from eqsat.ops.arithmetic import widens_weights
from eqsat.ops.constants import empty, is_float_zero, leaf, literal
from eqsat.ops.movement import broadcast, reshape

#: Ops whose regions run in order, as a function's do.
_ENTERED = (
    "scf.",
    "affine.for",
    "affine.if",
    "memref.alloca_scope",
    "tosa.cond_if",
    "tosa.while_loop",
)


class BlockTag(NamedTuple):
    """A graph's tag. A node's is its `Operation`."""

    block: Block
    exports: Sequence[Ssa]


class Reader(NamedTuple):
    function: str
    keeps: Keeps
    exact: bool
    compact: bool = False

    def region(
        self, op: Operation, blocks: Sequence[Block], outer: Mapping[Ssa, Value]
    ) -> Graph:
        """A region of `op`. `outer` has the constants around it."""
        used = {v for b in blocks for o in b.operations for v in o.reads}
        graphs = []
        for block in blocks:
            others = (o for b in blocks if b is not block for o in b.operations)
            elsewhere = {v for o in others for v in o.reads}
            scope = _BlockReader(self, used, {v: outer[v] for v in used if v in outer})
            graphs.append(scope.graph(block, elsewhere))
        return replace(graphs[0], branches=tuple(graphs[1:]), location=op.location)


class _BlockReader(Scope):
    def __init__(self, reader: Reader, used: set[Ssa], outer: dict[Ssa, Value]) -> None:
        super().__init__(outer)
        self._reader, self._used = reader, used
        self._exports: list[Ssa] = []
        self._results: set[Value] = set()

    def graph(self, block: Block, elsewhere: set[Ssa]) -> Graph:
        *inner, last = block.operations
        self._exports += (v for op in inner for v in op.results if v in elsewhere)
        nodes = tuple(self._node(i, op) for i, op in enumerate(inner))
        returns = last.name == "func.return"
        self._exports += () if returns else last.reads
        return Graph(
            self._reader.function,
            tuple(map(self.value, block.arguments)),
            nodes,
            tuple(map(self.value, last.operands)),
            tuple(map(self.value, self._exports)),
            location=block.operations[0].location,
            types=tuple(v.type.text for v in block.arguments),
            tag=BlockTag(block, self._exports),
        )

    def size(self, ssa: Ssa) -> Dim:
        if as_size(self.value(ssa)) is None:  # new ops will name this very value
            self._exports.append(ssa)
        return super().size(ssa)

    def _node(self, position: int, op: Operation) -> Node:
        operands, legal = tuple(map(self.value, op.reads)), self._reader.keeps(op)
        lifted = self._lifted(op)
        status = self._status(op, lifted, legal)
        found = [term for term in lifted.results if term] if lifted else []
        self._results.update(operands)
        terms = postorder(found, self._results, constants=False)
        results = tuple(lifted.results) if lifted else ()
        pairs = [(v, t) for v, t in zip(op.results, results, strict=False) if t]
        if status in (Status.KEPT, Status.OPEN):
            self._results.update(found)
            self.values.update(pairs)
        else:  # it stays as it is, but its sizes may be known
            self.values.update({ssa: leaf(ssa, term.type) for ssa, term in pairs})
            results = tuple(map(self.value, op.results))
        return Node(
            position,
            status,
            operands,
            results,
            tuple(terms),
            self._regions(op),
            str(op.attributes.get("callee", "")),
            self._spelling(op, results),
            used=not self._used.isdisjoint(op.results),
            legal=legal,
            faithful=not (lifted and lifted.repaired),
            label=op.name,
            location=op.location,
            types=tuple(v.type.text for v in op.results),
            layer=op.layer,
            tag=op,
        )

    def _lifted(self, op: Operation) -> Lifted | None:
        """None for an op that is unknown, or touches memory."""
        if op.name in memrefs.RESHAPES:
            op = memrefs.on_tensors(op)
        elif op.name != "memref.dim" and any(
            v.type.kind == "memref" for v in (*op.reads, *op.results)
        ):
            return None
        try:
            return self.lift(op)
        except Unsupported:
            return None

    def _status(self, op: Operation, lifted: Lifted | None, legal: bool) -> Status:
        if lifted is None or not all(holds(test) for test, _ in lifted.checks):
            return Status.SEALED if op.name in memrefs.RESHAPES else Status.PINNED
        pairs = zip(op.results, lifted.results, strict=True)
        if any(term is None and ssa in self._used for ssa, term in pairs):
            return Status.SEALED
        terms = [term for term in lifted.results if term]
        # MLIR marks products of sizes as not wrapping. Sealed, they would equal no other.
        whole = lifted.whole and not (terms and all(map(is_of_extents, terms)))
        if legal and (whole or (self._reader.exact and not lifted.exact)):
            return Status.SEALED
        if self._reader.compact and any(map(widens_weights, terms)):
            return Status.SEALED
        if len(terms) == 1 and op.results[0].type.kind == "shape":
            return Status.KEPT
        free = len(terms) == 1 and legal and self._is_free(op, terms[0])
        return Status.KEPT if free else Status.OPEN

    def _is_free(self, op: Operation, term: Value) -> bool:
        """Whether an op only gives a constant or an empty tensor, and says it best."""
        if op.name == "tensor.empty" or not (op.operands or op.regions):
            return term.op is empty or term.is_constant
        if op.name == "tosa.identity":
            return is_float_zero(term)  # it hides a factor from upstream's folder
        read = [v for v in map(self.value, op.reads) if v.op is not empty]
        if term.op is not broadcast or not all(v.is_constant for v in (term, *read)):
            return False
        # A fill or a broadcast says in a few bytes what a constant would spell out.
        return any(
            _repeated(v) is _repeated(term) and v.type.size < term.type.size
            for v in read
        )

    def _regions(self, op: Operation) -> tuple[Graph, ...]:
        if not op.name.startswith(_ENTERED) or op.name.endswith(
            (".in_parallel", ".reduce")
        ):
            return ()
        outer = {v: self.value(v) for v in op.captures if self.value(v).is_constant}
        regions = op.regions[:1] if SELDOM in op.attributes else op.regions
        return tuple(self._reader.region(op, r, outer) for r in regions if r)

    def _spelling(self, op: Operation, results: Sequence[Value | None]) -> Value | None:
        """A structured op that can be written again from its form."""
        if op.indexing_maps is None or any(o.regions for o in op.body.operations):
            return None
        types = [v.type for v in op.operands]
        if not all(t.element and t.element_text == t.element.name for t in types):
            return None
        try:
            form, operands = read_form(self, op)
        except Unsupported:
            return None
        if len(form.body) != 1:
            return None
        captured = (op.reads.index(v) for v in operands[len(op.operands) :])
        positions = [*range(len(op.operands)), *captured]
        leaves = [
            leaf(Port(i, v.type), type_of(v))
            for i, v in zip(positions, operands, strict=True)
        ]
        result = results[0] if results and results[0] else leaves[form.inputs]
        return structured(leaves, form, result.type, True)


def _repeated(term: Value) -> Value:
    """What a term only repeats and reshapes."""
    while term.op in (broadcast, reshape):
        term = term.args[0]
    return reshape(term, ()) if term.op is literal and term.type.size == 1 else term
