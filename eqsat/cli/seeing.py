"""`terms`, and the file that `opt --egraph` writes."""

from __future__ import annotations

import json
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from eqsat import files
from eqsat.cli import options
from eqsat.cli.terminal import say
from eqsat.errors import Error
from eqsat.result import Result
from eqsat.rulecheck.listing import Listing
from eqsat.search.view import EGraphView

#: JSON has no infinity, which is what an op costs where the target lacks it.
_ILLEGAL = 1e30


def terms(args: Namespace) -> None:
    options.definitions(args)
    graphs = options.module_at(args.input)._document.read()
    if args.function and args.function not in graphs:
        raise Error(f"{args.input}: there is no function @{args.function}")
    for name, graph in graphs.items():
        if args.function in (None, name):
            say("\n".join([f"# @{name}", *Listing().graph(graph)]))


def check_egraph(args: Namespace) -> None:
    if Path(args.egraph).suffix not in (".json", ".dot"):
        raise Error(f"{args.egraph}: the name must end in .json or .dot")
    if args.apply is not None:
        raise Error("--apply saturates nothing, so it has no e-graph to write")
    files.check_writable(args.egraph)


def serialized(results: Sequence[Result]) -> dict[str, Any]:
    """Every block's e-graph as one, in the format of `egraph-serialize`."""
    nodes: dict[str, Any] = {}
    classes: dict[str, Any] = {}
    roots: list[str] = []
    searched = [b.extraction for r in results for b in r._blocks if b.extraction]
    for block, extraction in enumerate(searched):
        members = EGraphView(extraction).nodes
        # In this format an operand is any e-node of its e-class: here, the chosen one.
        ranked = sorted(enumerate(members), key=lambda item: item[1].chosen)
        delegates = {node.eclass: f"{block}.{node.eclass}.{i}" for i, node in ranked}
        for i, node in enumerate(members):
            classes[f"{block}.{node.eclass}"] = {"type": node.type}
            nodes[f"{block}.{node.eclass}.{i}"] = {
                "op": node.op,
                "children": [delegates[operand] for operand in node.operands],
                "eclass": f"{block}.{node.eclass}",
                "cost": min(node.cost, _ILLEGAL),
                "rule": node.rule,
                "chosen": node.chosen,
            }
        roots += (f"{block}.{c}" for c in dict.fromkeys(extraction.problem.roots))
    return {"nodes": nodes, "root_eclasses": roots, "class_data": classes}


def _quoted(*lines: str | None) -> str:
    escaped = (x.replace("\\", "\\\\").replace('"', '\\"') for x in lines if x)
    return '"' + "\\n".join(escaped) + '"'


def _dot(egraph: dict[str, Any]) -> Iterator[str]:
    """A box for each e-class. Chosen e-nodes are filled."""
    nodes, members = egraph["nodes"], dict[str, list[str]]()
    for name, node in nodes.items():
        members.setdefault(node["eclass"], []).append(name)
    yield from ("digraph egraph {", "  compound=true;", "  node [shape=box];")
    for eclass, names in members.items():
        style = "bold" if eclass in egraph["root_eclasses"] else "dashed"
        label = _quoted(egraph["class_data"][eclass]["type"])
        yield f'  subgraph "cluster_{eclass}" {{ label={label}; style={style};'
        for name in names:
            node = nodes[name]
            label = _quoted(node["op"], node["rule"], f"{node['cost']:.2g} s")
            yield f'    "{name}" [label={label}{", style=filled" * node["chosen"]}];'
        yield "  }"
    for name, node in nodes.items():
        for child in node["children"]:
            eclass = nodes[child]["eclass"]
            head = f' [lhead="cluster_{eclass}"]' * (eclass != node["eclass"])
            yield f'  "{name}" -> "{child}"{head};'
    yield "}"


def save_egraph(results: Sequence[Result], path: str) -> None:
    egraph = serialized(results)
    text = json.dumps(egraph) if path.endswith(".json") else "\n".join(_dot(egraph))
    files.write_text(path, text + "\n")
