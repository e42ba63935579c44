"""A new module of one function, from terms."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from eqsat.extract.dialect import Dialect
from eqsat.formats.mlir.document import MlirDocument, parse
from eqsat.formats.mlir.emitter import quoted
from eqsat.formats.mlir.program import MlirType
from eqsat.ir.graph import Status
from eqsat.ir.value import Value


class Step(NamedTuple):
    """The work of one op of another format. What no result needs is left out."""

    layer: str  #: becomes the location of its ops
    #: Truths of rank 0 that its terms rely on, each with a message.
    assertions: Mapping[Value, str]
    terms: Sequence[Value]


def _stand_ins(steps: Sequence[Step]) -> Iterator[tuple[str, dict[str, Any]]]:
    """The text of an op for the writer to replace, and the fields of its node."""
    for i, step in enumerate(steps):
        at = f"loc({quoted(step.layer)})" if step.layer else ""
        for j, (truth, message) in enumerate(step.assertions.items()):
            computing = {"status": Status.OPEN, "results": (truth,)}
            yield f'%c{i}_{j} = "eqsat.results"() : () -> i1 {at}', computing
            yield f"cf.assert %c{i}_{j}, {quoted(message)} {at}", {"operands": (truth,)}
        working = {"status": Status.OPEN, "terms": tuple(step.terms)}
        yield f'"eqsat.results"() : () -> () {at}', working


def function_of(
    inputs: Sequence[Value],
    results: Sequence[Value],
    dialect: Dialect,
    name: str,
    file: str,
    fuse: bool = False,
    steps: Sequence[Step] = (),
) -> MlirDocument:
    """A function of these leaves. The sizes of input i have symbols of source i."""
    arguments = ", ".join(
        f"%a{i}: {MlirType.tensor(x.type)}" for i, x in enumerate(inputs)
    )
    names = ", ".join(f"%r{i}" for i in range(len(results)))
    types = ", ".join(str(MlirType.tensor(r.type)) for r in results)
    last = {"status": Status.OPEN, "results": tuple(results)}
    ops = [*_stand_ins(steps), (f'{names} = "eqsat.results"() : () -> ({types})', last)]
    lines = [
        f"func.func @{quoted(name)}({arguments}) -> ({types}) {{",
        *(text for text, _ in ops),
        f"return {names} : {types} }}",
    ]
    document = parse("\n".join(lines).encode(), file)
    [graph] = document.read().values()
    nodes = (
        replace(n, **fields) for n, (_, fields) in zip(graph.nodes, ops, strict=True)
    )
    graph = replace(graph, inputs=(*inputs,), nodes=(*nodes,), results=(*results,))
    return document.write({name: graph}, dialect, [name] * fuse)[0]
