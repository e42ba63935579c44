"""A new module, from graphs that no file stands behind."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from eqsat.extract.dialect import Dialect
from eqsat.formats.mlir.document import MlirDocument, parse
from eqsat.formats.mlir.emitter import quoted
from eqsat.formats.mlir.program import MlirType
from eqsat.ir.graph import Check, Graph, Node, Status
from eqsat.ir.types import I32
from eqsat.ir.value import Value
from eqsat.ir.walks import postorder
from eqsat.ops import arithmetic as ew
from eqsat.ops.constants import constant, leaf

#: The text of an op, and the fields of its node. The writer replaces those that are open.
_StandIn = tuple[str, dict[str, Any]]
_PINNED: dict[str, Any] = {"status": Status.PINNED, "operands": ()}


def _giving(names: str, types: str, terms: Sequence[Value], at: str = "") -> _StandIn:
    text = f'{names} = "eqsat.results"() : () -> ({types}) {at}'
    return text, {"status": Status.OPEN, "results": tuple(terms)}


def _at(node: Node) -> str:
    return f"loc({quoted(node.layer)})" if node.layer else ""


def _is_on_sizes(check: Node) -> bool:
    terms = postorder(check.operands, constants=False)
    return not any(term.rank or term.op is leaf for term in terms)


def _on_sizes(checks: Sequence[Node]) -> Iterator[_StandIn]:
    """These come first, since the work after them relies on the sizes."""
    for i, check in enumerate(checks):
        yield _giving(f"%fits{i}", "i1", check.operands, _at(check))
        asserted = f"cf.assert %fits{i}, {quoted(check.tag.message)} {_at(check)}"
        yield asserted, {**_PINNED, "operands": check.operands}


def _on_data(checks: Sequence[Node]) -> Iterator[_StandIn]:
    """These come last and share one status, so that a call waits for its work once."""
    if not checks:
        return
    status = constant(len(checks), I32)
    for i, check in reversed([*enumerate(checks)]):
        status = ew.select(check.operands[0], status, i)
    yield _giving("%status", "i32", [status], _at(checks[0]))
    for i, check in enumerate(checks):
        yield f"%number{i} = arith.constant {i} : i32", _PINNED
        compared = f"%passed{i} = arith.cmpi ne, %status, %number{i} : i32 {_at(check)}"
        yield compared, {**_PINNED, "operands": (status,)}
        yield f"cf.assert %passed{i}, {quoted(check.tag.message)} {_at(check)}", _PINNED


def _stand_ins(graph: Graph, names: Sequence[str]) -> Iterator[_StandIn]:
    checks = [node for node in graph.nodes if isinstance(node.tag, Check)]
    early = [*filter(_is_on_sizes, checks)]
    yield from _on_sizes(early)
    for node in (node for node in graph.nodes if node.terms):
        fields = {"status": Status.OPEN, "terms": node.terms}
        yield f'"eqsat.results"() : () -> () {_at(node)}', fields
    if names:
        yield _giving(", ".join(names), ", ".join(_types(graph.results)), graph.results)
    yield from _on_data([node for node in checks if node not in early])


def _types(values: Sequence[Value]) -> list[str]:
    return [str(MlirType.tensor(x.type)) for x in values]


def document_of(
    graphs: Sequence[Graph], dialect: Dialect, file: str, fuse: bool = False
) -> MlirDocument:
    """A function for each graph, whose nodes are terms and checks.

    Each dynamic size must be that of an axis of an input.
    """
    lines, ops = [], {}
    for graph in graphs:
        arguments = ", ".join(f"%a{i}: {t}" for i, t in enumerate(_types(graph.inputs)))
        names = [f"%r{i}" for i in range(len(graph.results))]
        types = ", ".join(_types(graph.results))
        ops[graph.name] = [*_stand_ins(graph, names)]
        lines += [
            f"func.func @{quoted(graph.name)}({arguments}) -> ({types}) {{",
            *(text for text, _ in ops[graph.name]),
            f"return {', '.join(names)} : {types} }}" if names else "return }",
        ]
    document = parse("\n".join(lines).encode(), file)
    read = document.read()
    for graph in graphs:
        pairs = zip(read[graph.name].nodes, ops[graph.name], strict=True)
        nodes = tuple(replace(node, **fields) for node, (_, fields) in pairs)
        read[graph.name] = replace(
            read[graph.name], inputs=graph.inputs, nodes=nodes, results=graph.results
        )
    return document.write(read, dialect, read if fuse else ())[0]
