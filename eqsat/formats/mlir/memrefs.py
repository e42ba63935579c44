"""Reshapes of a memref. They are views, so rules see them as reshapes of a tensor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from eqsat.formats.mlir.emitter import Emitter
from eqsat.formats.mlir.linalg.write_tensors import reassociation
from eqsat.formats.mlir.program import MlirType, Operation, Ssa
from eqsat.formats.mlir.scope import DYNAMIC
from eqsat.ir.graph import Node

RESHAPES = ("memref.collapse_shape", "memref.expand_shape")


class Chain(NamedTuple):
    """Several reshapes as one."""

    source: Ssa
    groups: list[list[int]]


def on_tensors(op: Operation) -> Operation:
    return replace(op, name=op.name.replace("memref", "tensor"))


def composable(op: Operation, producers: Mapping[Ssa, Node]) -> Chain | None:
    """The longest run of reshapes that ends with `op`, and that one op can do."""
    chain = [op]
    while len(chain) < 64 and (node := producers.get(chain[0].operands[0])):
        if node.label not in RESHAPES:
            break
        chain.insert(0, node.tag)
    for start in range(len(chain) - 1):
        if (groups := _groups(chain[start:])) is not None:
            return Chain(chain[start].operands[0], groups)
    return None


def _is_dense(type_: MlirType) -> bool:
    return None not in (type_.shape or ()) and type_.text.endswith(
        f"{type_.element_text}>"
    )


def _groups(chain: Sequence[Operation]) -> list[list[int]] | None:
    """The axes of the longer shape that make up each of the shorter."""
    ends = chain[0].operands[0].type, chain[-1].results[0].type
    groupings = [op.attributes["reassociation"] for op in chain]
    if len({op.name for op in chain}) == 1:
        groups, *rest = groupings if "collapse" in chain[0].name else groupings[::-1]
        for outer in rest:
            groups = [[axis for i in group for axis in groups[i]] for group in outer]
        return [list(group) for group in groups]
    few, many = sorted((t.shape or () for t in ends), key=len)
    if (
        len(chain) == 2
        and ends[0].text == ends[1].text
        and groupings[0] == groupings[1]
    ):
        # An expansion may share out several dynamic sizes in another way.
        unknown = (
            max((sum(many[i] is None for i in g) for g in groupings[0]), default=0)
            if "collapse" in chain[0].name
            else 0
        )
        return [[i] for i in range(len(many))] if unknown <= 1 else None
    if all(map(_is_dense, ends)) and (len(few) < len(many) or few == many):
        return reassociation(tuple(n or 0 for n in many), tuple(n or 0 for n in few))
    return None


def write(e: Emitter, chain: Chain, op: Operation) -> None:
    """Replace `op`, the last of a chain, by one reshape or none."""
    source, [result] = e.existing(chain.source), op.results
    types, rank = f"{source.type} into {result.type}", len(result.type.shape or ())
    if len(source.type.shape or ()) > rank:
        source = e.emit(
            f"memref.collapse_shape {source} {chain.groups} : {types}", result.type
        )
    elif len(source.type.shape or ()) < rank:
        shape = _output_shape(e, op, result)
        source = e.emit(
            f"memref.expand_shape {source} {chain.groups} output_shape [{shape}] : {types}",
            result.type,
        )
    e.edit.replacements[result] = source


def _output_shape(e: Emitter, op: Operation, result: Ssa) -> str:
    sizes, dynamic = (
        op.attributes.get("static_output_shape", result.type.shape),
        iter(op.operands[1:]),
    )
    return ", ".join(
        str(e.existing(next(dynamic)) if n == DYNAMIC else n) for n in sizes
    )
