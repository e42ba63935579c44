"""Writing: a `Graph` as a block's new contents, in the order of its nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from eqsat.errors import Declined, Unsupported
from eqsat.formats.mlir import memrefs
from eqsat.formats.mlir.edits import Edit, Register
from eqsat.formats.mlir.emitter import Emitter, MlirDialect
from eqsat.formats.mlir.flags import stays_whole
from eqsat.formats.mlir.linalg.form import structured
from eqsat.formats.mlir.linalg.write import LINALG
from eqsat.formats.mlir.program import Operation, Ssa
from eqsat.formats.mlir.scope import type_of
from eqsat.formats.mlir.tosa.write import TOSA
from eqsat.ir.graph import Graph, Node, Status, kept
from eqsat.ir.value import Value
from eqsat.ir.walks import in_build_order, postorder, rebuild
from eqsat.ops.constants import leaf, literal

DIALECTS = {"linalg": LINALG, "tosa": TOSA}


def _shown(term: Value) -> Value:
    """A structured op that is kept shows its form, so that it may fuse."""
    node: Node = term.node
    if not (node.spelling and node.faithful):
        return term
    spelled = node.spelled(term.args)
    return structured(spelled.args, spelled.form, term.type, node.tag)


def _origin(term: Value) -> Ssa | None:
    """The value of the input that a term is, if its op is kept."""
    if term.op is kept:
        return term.node.tag.results[term.result]  # type: ignore[no-any-return]
    is_kept = term.op is structured and isinstance(term.origin, Operation)
    return term.origin.results[0] if is_kept else None


def _scheduled(graph: Graph, new: Mapping[Value, Value]) -> Graph:
    """With these terms for its own. No node lists them, so each is written when needed."""
    nodes = (
        replace(n, results=tuple(r and new.get(r, r) for r in n.results), terms=())
        if n.status is Status.OPEN
        else n
        for n in graph.nodes
    )
    return replace(graph, nodes=tuple(nodes))


class Writer:
    """Lists ops of the input and writes new ones, each after what it needs."""

    def __init__(self, graph: Graph, dialect: MlirDialect, mixes: bool) -> None:
        """With `mixes`, what `dialect` lacks is written in Linalg."""
        if dialect.schedule:
            graph = _scheduled(graph, dialect.schedule(graph.roots))
        self._graph, self._dialect, self._mixes = graph, dialect, mixes
        self._block, exports = graph.tag
        self._last = last = self._block.operations[-1]
        self._e = e = Emitter(self._block, dialect)
        e.given(graph.inputs)
        self._producers = {v: node for node in graph.nodes for v in node.tag.results}
        #: The term to write for each result of an open node.
        self._values = {
            ssa: term
            for node in graph.nodes
            for ssa, term in zip(node.tag.results, node.results, strict=True)
            if term and node.status is Status.OPEN
        }
        staying = (n.tag for n in graph.nodes if n.status is not Status.OPEN)
        read = (v for op in (*staying, last) for v in op.reads)
        self._needed = dict.fromkeys((*exports, *read))
        self._listed: set[Node] = set()
        self._legal: dict[Value, Value] = {}
        self._done: set[Value] = set()
        in_tosa = dialect is TOSA and last.name == "func.return"
        self._returned = [v for v in last.reads if in_tosa and v.type.kind == "tensor"]

    def edit(self, fuse: bool) -> Edit:
        nodes, e = self._graph.nodes, self._e
        dialects, given = [], set[Value]()
        for node in nodes:
            if node.status is not Status.OPEN:
                given.update(r for r in node.results if r and r.args)
            dialects.append(self._legalize_node(node))
        legal = self._legal
        tensors = [v for v in self._values if v.type.kind != "memref"]
        roots = [self._values[v] for v in tensors if v in self._needed]
        self._legalize(roots, self._dialect)
        final = self._dialect.finished([legal.get(r, r) for r in roots], given, fuse)

        def last_form(term: Value) -> Value:
            term = legal.get(term, term)
            return final.get(term, term)

        self._values.update({v: last_form(self._values[v]) for v in tensors})
        live = set(postorder(map(last_form, roots), given, constants=False))
        for node, e.dialect in zip(nodes, dialects, strict=True):
            e.place = node.tag
            if node.status is Status.OPEN:
                self._write([t for t in map(last_form, node.terms) if t in live])
            else:
                self._keep(node)
            for ssa in filter(self._needed.__contains__, node.tag.results):
                self._provide(ssa)
        e.edit.operations.append(self._last)
        pinned = (node.tag for node in nodes if node.status is Status.PINNED)
        return e.finish({*pinned, self._last})

    def _legalize_node(self, node: Node) -> MlirDialect:
        """Bring a node's terms into ops that can be written, and give their dialect."""
        asked = node.dialect or "linalg" * node.respelled
        dialect = DIALECTS[asked] if asked and self._mixes else self._dialect
        if node.status is not Status.OPEN or node.label in memrefs.RESHAPES:
            for term in filter(None, node.results):
                self._done.add(self._legal.setdefault(term, term))
            return dialect
        try:
            self._legalize(node.terms, dialect)
        except (Unsupported, Declined):
            if not self._mixes or dialect is LINALG:
                raise
            for term in node.terms:
                self._legal.pop(term, None)
            # Parts of the terms were legal in the other dialect alone.
            self._done &= {*postorder(self._legal.values(), constants=False)}
            self._legalize(node.terms, dialect := LINALG)
        return dialect

    def _legalize(self, roots: Sequence[Value], dialect: MlirDialect) -> None:
        def legal(term: Value) -> Value:
            if term.op is kept:
                self._done.add(term := _shown(term))
            return dialect.legalize(term, self._done)

        terms = postorder(roots, self._legal, constants=False)
        rebuild(in_build_order(terms), self._legal, legal)

    def _write(self, roots: Sequence[Value]) -> None:
        e = self._e
        for term in in_build_order(postorder(roots, e.registers, constants=False)):
            if ssa := _origin(term):
                self._keep(self._producers[ssa])
                e.registers[term] = e.existing(ssa)
            elif term.op is leaf:
                self._require_defined(term.key)
            elif term.op.name not in e.dialect.lazy:
                e(term)

    def _require_defined(self, ssa: Ssa) -> None:
        node = self._producers.get(ssa)
        if node and node not in self._listed and ssa not in self._e.edit.replacements:
            raise Unsupported(f"the result of {node} is needed before it is computed")

    def _keep(self, node: Node) -> None:
        if node in self._listed:
            return
        op, e = node.tag, self._e
        for ssa in op.reads:
            self._provide(ssa)
        self._listed.add(node)
        if term := self._respelled(node):
            self._respell(op, term)
        else:
            e.edit.operations.append(op)
        for ssa, term in zip(op.results, node.results, strict=True):
            if not term or node.status is Status.OPEN or ssa.type.kind == "shape":
                continue
            plain = (
                ssa.type.kind == "tensor" and ssa.type.element_text == term.element.name
            )
            if term.args and not term.is_constant:
                e.registers[term] = e.existing(ssa)
            elif term.op is literal and plain:
                e.registers.setdefault(term, e.existing(ssa))

    def _respelled(self, node: Node) -> Value | None:
        """What to write for an op that stays, where a rule or the back end changes it."""
        sealed = node.status is Status.SEALED and not stays_whole(node.tag)
        if not (node.spelling and (node.respelled or sealed)):
            return None
        term = node.spelled([leaf(ssa, type_of(ssa)) for ssa in node.tag.reads])
        mended = term if node.respelled else self._dialect.mend(term)
        return mended if node.respelled or mended is not term else None

    def _respell(self, op: Operation, term: Value) -> None:
        """Write a term in an op's place. On memrefs it has effects, and no result."""
        self._legalize([term], self._e.dialect)
        if op.results:
            self._replace(op.results[0], self._legal[term])
        else:
            self._write([self._legal[term]])
            del self._e.registers[self._legal[term]]

    def _provide(self, ssa: Ssa) -> None:
        """See that the users of a value of the input will find it, or its equal."""
        node, e = self._producers.get(ssa), self._e
        if node is None or ssa in e.edit.replacements:
            return
        if node.status is Status.KEPT:
            self._keep(node)
        elif node.status is not Status.OPEN:
            self._require_defined(ssa)
        elif ssa.type.kind != "memref":
            self._replace(ssa, self._values[ssa])
        elif node not in self._listed:
            self._view(node)

    def _view(self, node: Node) -> None:
        """A reshape of a memref: one op for several, where its term skips some."""
        op, [term] = node.tag, node.results
        operand = self._values.get(op.operands[0])
        stays = term and (term.op is kept or term.args == (operand,))
        if not stays and (chain := memrefs.composable(op, self._producers)):
            self._provide(chain.source)
            memrefs.write(self._e, chain, op)
        else:
            self._keep(node)

    def _replace(self, ssa: Ssa, term: Value) -> None:
        self._write([term])
        register = self._e.typed(term, ssa.type)
        if register.ssa is not ssa:
            if ssa in self._returned:
                register = self._distinct(ssa, register)
            self._e.edit.replacements[ssa] = register

    def _distinct(self, ssa: Ssa, register: Register) -> Register:
        """TOSA's tools lose a result that is also an argument, or another result."""
        e = self._e
        others = [e.edit.replacements.get(v) for v in self._returned if v is not ssa]
        taken = (*self._block.arguments, *self._returned)
        if register in others or register.ssa in taken:
            return e.emit(
                f"tosa.identity {register} : ({ssa.type}) -> {ssa.type}", ssa.type
            )
        return register
