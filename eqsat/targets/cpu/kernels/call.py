"""A dispatch as a term, and as IREE's ops: an executable, and a call of it."""

from __future__ import annotations

from collections.abc import Sequence
from textwrap import indent
from typing import NamedTuple

from eqsat.formats.mlir.edits import Register
from eqsat.formats.mlir.emitter import Emitter
from eqsat.formats.mlir.linalg.write_tensors import size, writes
from eqsat.formats.mlir.program import MlirType
from eqsat.ir.sizes import Dim, Shape, Size
from eqsat.ir.types import Type
from eqsat.ir.value import Value, op


class Source(NamedTuple):
    kind: str
    name: str  #: its kind and a digest, so that equal layers share one
    function: str

    @property
    def executable(self) -> str:
        body = f"""stream.executable.export public @{self.name} workgroups(%count: index) -> (index, index, index) {{
%one = arith.constant 1 : index
stream.return %count, %one, %one : index, index, index }}
builtin.module {{ {self.function} }}"""
        return f"stream.executable private @{self.name} {{\n{indent(body, '  ')} }}\n"


@op
def dispatch(
    operands: Sequence[Value],
    source: Source,
    sizes: Shape,
    workgroups: Dim,
    type_: Type,
    work: Sequence[tuple[str, float]],
) -> Type:
    """What the workgroups write, each running `source` on the operands and the sizes.

    `work` has the units that its price is made of, each with its amount.
    """
    return type_


dispatch.foldable = False


@writes(dispatch)
def _write(e: Emitter, v: Value) -> Register:
    def dynamic(*values: Value) -> list[Register]:
        return [size(e, n) for x in values for n in x.shape if isinstance(n, Size)]

    groups = [
        [size(e, v.workgroups)],
        [*map(e.tensor, v.args), *(size(e, n) for n in v.sizes)],
        dynamic(*v.args),
        dynamic(v),
    ]
    names = ", ".join(x.name for group in groups for x in group)
    types = ", ".join(x.type.text for group in groups for x in group)
    counts = ", ".join(str(len(group)) for group in groups)
    properties = (
        f"entry_points = [@{v.source.name}::@{v.source.name}],"
        f" operandSegmentSizes = array<i32: {counts}>, tied_operands = [-1 : index]"
    )
    result = MlirType.tensor(v.type)
    e.edit.definitions[v.source.name] = v.source.executable
    return e.emit(
        f'"flow.dispatch"({names}) <{{{properties}}}> : ({types}) -> {result}', result
    )
