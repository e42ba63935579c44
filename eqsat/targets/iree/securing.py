"""Makes a module of MLIR safe to compile, where no reader of eqsat's has written its checks.

IREE checks no size and no index, and drops an assertion within a loop's body. So each op
gets assertions on the host for what it takes for granted. And an op that the writer would
leave as it is, though IREE may get it wrong, is written again from its terms.
"""

from __future__ import annotations

from collections.abc import Iterator

from eqsat.errors import Declined, Error, Unsupported
from eqsat.formats import Document
from eqsat.formats.mlir.document import MlirDocument
from eqsat.formats.mlir.edits import Edit
from eqsat.formats.mlir.emitter import Emitter, quoted
from eqsat.formats.mlir.lift import Lifted, Scope
from eqsat.formats.mlir.linalg.write import LINALG
from eqsat.formats.mlir.premises import premises
from eqsat.formats.mlir.program import Operation
from eqsat.formats.mlir.read import Reader
from eqsat.formats.mlir.shapes import as_size, holds
from eqsat.ir.exclusive import exclusive
from eqsat.ir.graph import Graph, Node, Status
from eqsat.ir.types import INDEX
from eqsat.ir.value import Value
from eqsat.ir.walks import postorder
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops.constants import empty, extent, leaf
from eqsat.ops.reductions import reduce, softmax
from eqsat.targets.iree import special
from eqsat.targets.iree.dialect import IREE
from eqsat.targets.iree.indices import clamped


@exclusive()
def secured(document: Document, is_final: bool) -> Document:
    """Unless it `is_final`, it is yet to be optimized, whose writer mends most ops."""
    if not isinstance(document, MlirDocument):
        return document
    graphs = document.read().values()
    return document.edited(
        [e for graph in graphs for e in _edits(graph, is_final, True)]
    )


def _edits(graph: Graph, is_final: bool, on_host: bool) -> Iterator[Edit]:
    """Those of a region's blocks that change, inner ones first."""
    for each in (graph, *graph.branches):
        block = _Block(each, is_final, on_host)
        for node in each.nodes:
            if not block.add(node):
                yield from _inner_edits(node, is_final, on_host)
        if edit := block.finished():
            yield edit


def _inner_edits(node: Node, is_final: bool, on_host: bool) -> Iterator[Edit]:
    for graph in node.regions:
        yield from _edits(graph, is_final, on_host)
    # The writer never looks into a body that has no terms.
    reader = Reader("", lambda _: True, False)
    for region in () if node.regions else filter(None, node.tag.regions):
        yield from _edits(reader.region(node.tag, region, {}), True, False)


def _is_risky(term: Value) -> bool:
    return term.op in (mv.gather, softmax) or special.replaced(term) is not term


def _writer_mends(op: Operation, lifted: Lifted) -> bool:
    nested = any(inner.regions for block in op.blocks for inner in block.operations)
    plain = len(op.results) == 1 and not (lifted.whole or nested)
    is_size = plain and all(x and as_size(x) is not None for x in lifted.results)
    return is_size or (plain and op.dialect in ("tosa", "linalg"))


def _require_no_assertion(op: Operation) -> None:
    """In an op whose body becomes a loop of IREE's."""
    is_loop = op.dialect in ("linalg", "tensor")
    if is_loop and any(inner.name == "cf.assert" for inner in op.walk()):
        raise Error(f"{op.location}: IREE would drop the assertion in this {op.name}")


def _all(truths: Value) -> Value:
    """A broadcast of no elements holds, whatever it repeats."""
    few = mv.unbroadcast(truths)
    found = mv.reshape(reduce(few, ew.and_, range(few.rank)) if few.rank else few, ())
    if few is truths:
        return found
    return ew.or_(found, ew.equal(extent(truths.type.size), 0))


class _Block:
    def __init__(self, graph: Graph, is_final: bool, on_host: bool) -> None:
        self._graph, self._is_final, self._on_host = graph, is_final, on_host
        self._e = Emitter(graph.tag.block, IREE)
        self._asserted: set[Value] = set()

    def add(self, node: Node) -> bool:
        """List an op, or what stands for it. False if it has no terms."""
        op, e = node.tag, self._e
        e.place, e.dialect = op, IREE if self._is_final else LINALG
        if self._on_host and node.faithful:
            for truth, message in premises(node):
                self._assert(truth, f"{op.location}: {op.name}: {message}")
        lifted = self._lifted(node)
        for truths, message in lifted.checks if lifted else ():
            self._assert(_all(truths), message)
        if not lifted:
            _require_no_assertion(op)
        has_terms = lifted is not None and all(lifted.results)
        if not (lifted and has_terms and self._replaces(op, lifted)):
            e.edit.operations.append(op)
        return has_terms

    def finished(self) -> Edit | None:
        old, e = self._graph.tag.block.operations, self._e
        e.edit.operations.append(old[-1])
        pinned = (n.tag for n in self._graph.nodes if n.status is Status.PINNED)
        edit = e.finish({*pinned, old[-1]})
        return None if tuple(edit.operations) == old else edit

    def _lifted(self, node: Node) -> Lifted | None:
        """An op's terms over leaves for its operands, but for constants and sizes."""
        op, scope = node.tag, Scope()
        if not op.results or any(v.type.kind == "memref" for v in op.reads):
            return None
        for ssa, x in zip(op.reads, node.operands, strict=True):
            is_size = ssa.type.kind == "scalar" and as_size(x) is not None
            known = x.is_constant or x.op is empty or (is_size and x.op is extent)
            scope.values[ssa] = (
                x if known or ssa.type.kind == "shape" else leaf(ssa, x.type)
            )
        try:
            return scope.lift(op)
        except Unsupported:
            return None

    def _replaces(self, op: Operation, lifted: Lifted) -> bool:
        e, results = self._e, [x for x in lifted.results if x]
        for term in postorder(results, constants=False):
            if term.op is mv.scatter:  # a pass of MLIR's will make a loop of it
                rows = ew.cast(term.args[1], INDEX)
                height = mv.reshape(extent(term.shape[1]), [1] * rows.rank)
                self._assert(
                    _all(ew.greater_unsigned(height, rows)),
                    f"{op.location}: {op.name}: an index is out of range",
                )
        if op.name == "tensor.extract":
            return self._extracts(op, results[0])
        if all(holds(truths) for truths, _ in lifted.checks):
            if not self._is_final and _writer_mends(op, lifted):
                return False
            if not any(map(_is_risky, postorder(results, constants=False))):
                return False
        if op.results[0].type.kind == "scalar":
            e.dialect = IREE  # it would only be the same op again
        try:
            made = e.written(results)
        except (Unsupported, Declined):
            return False
        for ssa, term in zip(op.results, made, strict=True):
            e.edit.replacements[ssa] = e.typed(term, ssa.type)
        return True

    def _extracts(self, op: Operation, term: Value) -> bool:
        """One element is read where it is needed, and by no loop of its own."""
        if term.op is not mv.gather or term.is_constant:
            return False
        e, (table, *places) = self._e, term.args
        inside = [*map(clamped, places, table.shape)]
        if all(x.is_constant for x in places) and [*map(as_size, inside)] == [
            *map(as_size, places)
        ]:
            return False
        names = ", ".join(str(e.scalar(x)) for x in e.written(inside))
        x, [ssa] = e.existing(op.operands[0]), op.results
        text = f"tensor.extract {x}[{names}] : {x.type}"
        e.edit.replacements[ssa] = e.emit(text, ssa.type)
        return True

    def _assert(self, truth: Value, message: str) -> None:
        if truth not in self._asserted and not holds(truth):
            self._asserted.add(truth)
            [made] = self._e.written([truth])
            self._e.emit_all(f"cf.assert {self._e.scalar(made)}, {quoted(message)}", [])
