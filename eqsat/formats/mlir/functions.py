"""A new module, written straight from graphs that no file stands behind."""

from __future__ import annotations

import re
from collections.abc import Sequence

from eqsat.errors import Declined, Error, Unsupported
from eqsat.extract.dialect import Dialect
from eqsat.formats import Unwritable
from eqsat.formats.mlir import blobs, parser
from eqsat.formats.mlir.document import MlirDocument
from eqsat.formats.mlir.edits import NewOp, Register
from eqsat.formats.mlir.emitter import Emitter, MlirDialect, quoted
from eqsat.formats.mlir.program import Block, MlirType, Ssa
from eqsat.formats.mlir.tosa.write import TOSA
from eqsat.ir.data import Data
from eqsat.ir.graph import Check, Graph, Node
from eqsat.ir.types import I1, I32
from eqsat.ir.value import Value
from eqsat.ir.walks import postorder
from eqsat.ops import arithmetic as ew
from eqsat.ops.constants import constant, leaf

_REGISTER = re.compile(r"%e\d+")


def _is_on_sizes(check: Node) -> bool:
    terms = postorder(check.operands, constants=False)
    return not any(term.rank or term.op is leaf for term in terms)


def _status(checks: Sequence[Node]) -> Value:
    """The position of the first check that fails, or their number."""
    status = constant(len(checks), I32)
    for i, check in reversed([*enumerate(checks)]):
        status = ew.select(check.operands[0], status, i)
    return status


def _listed(registers: Sequence[Register]) -> tuple[str, str]:
    """Their names, and their types."""
    return ", ".join(map(str, registers)), ", ".join(r.type.text for r in registers)


class _Function:
    """A graph's text. Each op has the name of its node's layer for a location."""

    def __init__(
        self, graph: Graph, dialect: MlirDialect, fuse: bool, names: dict[Value, str]
    ) -> None:
        self._graph = graph
        types = (MlirType.tensor(x.type) for x in graph.inputs)
        block = Block(tuple(Ssa(i, type_) for i, type_ in enumerate(types)), ())
        self._e = e = Emitter(block, dialect, names)
        self._arguments = e.given(graph.inputs)
        checks = [node for node in graph.nodes if isinstance(node.tag, Check)]
        early = [*filter(_is_on_sizes, checks)]
        late = [check for check in checks if check not in early]
        status = [_status(late)] if late else []
        roots = [*(check.operands[0] for check in early), *graph.results, *status]
        self._final = final = self._last_forms(roots, fuse)
        # The work after these checks relies on the sizes.
        for check in early:
            e.place = check.layer
            self._assert(e.scalar(self._written(check.operands[0])), check)
        live = set(postorder(map(final.__getitem__, roots), constants=False))
        # A schedule has terms of its own, each of which is written when it is needed.
        for node in () if dialect.schedule else graph.nodes:
            e.place = node.layer
            e.write([final[t] for t in node.terms if final.get(t) in live])
        e.place, self._results = "", list[Register]()
        for result in graph.results:
            self._return(e.typed(self._written(result), MlirType.tensor(result.type)))
        if late:
            self._assert_all(status[0], late)
        self.edit = e.finish(frozenset())

    def _last_forms(self, roots: Sequence[Value], fuse: bool) -> dict[Value, Value]:
        if not (schedule := self._e.dialect.schedule):
            return self._e.last_forms(roots, fuse)
        new = schedule(roots)
        final = self._e.last_forms([new.get(root, root) for root in roots], fuse)
        return {root: final[new.get(root, root)] for root in roots}

    def _written(self, root: Value) -> Value:
        self._e.write([self._final[root]])
        return self._final[root]

    def _assert(self, truth: Register, check: Node) -> None:
        self._e.emit_all(f"cf.assert {truth}, {quoted(check.tag.message)}", [])

    def _assert_all(self, status: Value, checks: Sequence[Node]) -> None:
        """Checks on data come last and share a status, so that a call waits for its work once."""
        e = self._e
        e.place = checks[0].layer
        failed = e.scalar(self._written(status))
        for i, check in enumerate(checks):
            e.place = check.layer
            text = f"arith.cmpi ne, {failed}, {e.scalar(constant(i, I32))} : i32"
            self._assert(e.emit(text, MlirType.scalar(I1)), check)

    def _return(self, x: Register) -> None:
        # TOSA's tools lose a result that is also an argument, or another result.
        if self._e.dialect is TOSA and x in (*self._arguments, *self._results):
            x = self._e.emit(f"tosa.identity {x} : ({x.type}) -> {x.type}", x.type)
        self._results.append(x)

    def __str__(self) -> str:
        names, types = _listed(self._results)
        lines = [f"return {names} : {types} }}" if names else "return }"]
        used = {x.name for x in self._results}
        for op in reversed(self.edit.operations):
            assert isinstance(op, NewOp)
            if not op.results or any(x.name in used for x in op.results):
                used.update(_REGISTER.findall(op.text))
                at = f" loc({quoted(str(op.place))})" if op.place else ""
                lines.append(op.text + at)
        arguments = ", ".join(f"{x}: {x.type}" for x in self._arguments)
        first = f"func.func @{quoted(self._graph.name)}({arguments}) -> ({types}) {{"
        return "\n".join([first, *reversed(lines)])


def document_of(
    graphs: Sequence[Graph], dialect: Dialect, file: str, fuse: bool = False
) -> MlirDocument:
    """A function for each graph, whose nodes are terms and checks.

    Each dynamic size must be that of an axis of an input.
    """
    if not isinstance(dialect, MlirDialect):
        raise Error(f"{file}: MLIR cannot be written as {dialect.name}")
    names, resources = dict[Value, str](), dict[str, Data]()
    definitions = dict[str, str]()
    try:
        functions = [_Function(graph, dialect, fuse, names) for graph in graphs]
    except (Unsupported, Declined) as error:
        raise Unwritable(f"cannot write the result: {error}") from None
    for function in functions:
        resources |= function.edit.resources
        definitions |= function.edit.definitions
    text, weights = blobs.split("\n".join(map(str, functions)).encode())
    section = blobs.section(
        {name: len(weights) + i for i, name in enumerate(resources)}
    )
    try:
        module = parser.parse(text + section.encode(), file)
    except Error as error:
        raise Unwritable(f"MLIR refuses the result: {error}") from None
    weights += resources.values()
    return MlirDocument(module, file, weights, "".join(definitions.values()))
