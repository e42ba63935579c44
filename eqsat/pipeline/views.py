"""Consecutive reshapes of a memref compose. They are views, so no term stands for them."""

from __future__ import annotations

from collections.abc import Sequence

from eqsat.formats.mlir.emitter import Emitter
from eqsat.formats.mlir.linalg.write_tensors import reassociation
from eqsat.formats.mlir.program import MlirType, Operation, Ssa
from eqsat.formats.mlir.scope import DYNAMIC
from eqsat.pipeline.lifting import MEMREF_RESHAPES, Lifting

#: The rule that this is part of.
RULE = "fuse-reshapes"


def chain_to(lifting: Lifting, op: Operation) -> list[Operation]:
    """The reshapes that end with `op`, first one first."""
    chain: list[Operation] = []
    step = lifting.producers.get(op.results[0]) if op.results else None
    while step and step.op.name in MEMREF_RESHAPES and len(chain) < 64:
        chain.insert(0, step.op)
        step = lifting.producers.get(step.op.operands[0])
    return chain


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


def compose(e: Emitter, lifting: Lifting, op: Operation) -> bool:
    """Replace a reshape of a reshape by one or none, if that can be done."""
    chain = chain_to(lifting, op)
    tails = (chain[start:] for start in range(len(chain) - 1))
    found = next(((t, g) for t in tails if (g := _groups(t)) is not None), None)
    if found is None:
        return False
    source, [result] = e.existing(found[0][0].operands[0]), op.results
    types, rank = f"{source.type} into {result.type}", len(result.type.shape or ())
    if len(source.type.shape or ()) > rank:
        source = e.emit(
            f"memref.collapse_shape {source} {found[1]} : {types}", result.type
        )
    elif len(source.type.shape or ()) < rank:
        shape = _output_shape(e, op, result)
        source = e.emit(
            f"memref.expand_shape {source} {found[1]} output_shape [{shape}] : {types}",
            result.type,
        )
    e.edit.replacements[result] = source
    return True


def _output_shape(e: Emitter, op: Operation, result: Ssa) -> str:
    sizes, dynamic = (
        op.attributes.get("static_output_shape", result.type.shape),
        iter(op.operands[1:]),
    )
    return ", ".join(
        str(e.existing(next(dynamic)) if n == DYNAMIC else n) for n in sizes
    )
