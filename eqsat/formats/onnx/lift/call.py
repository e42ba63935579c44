"""One node, as its lift sees it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper

from eqsat.errors import Declined, Unsupported, require
from eqsat.formats.graph.conditions import Assertions, Conditions
from eqsat.formats.onnx import protos
from eqsat.formats.onnx.checks import schema_of
from eqsat.formats.onnx.sizes import sizes_in
from eqsat.ir.registry import Registry
from eqsat.ir.sizes import Dim
from eqsat.ir.types import F32, F64, I64
from eqsat.ir.value import Value
from eqsat.ops import movement as mv
from eqsat.ops.constants import array_of, constant

#: The opsets whose definitions the lifts follow.
_OPSETS = range(7, 30)
OUT_OF_RANGE = "an index is out of range"
LIFTS: Registry[str, Callable[..., Value | Sequence[Value]]] = Registry()


def _name_of(node: NodeProto) -> str:
    is_standard = node.domain in protos.STANDARD
    return node.op_type if is_standard else f"{node.domain}.{node.op_type}"


def has_lift(node: NodeProto, opset: int) -> bool:
    if _name_of(node) not in LIFTS or opset < _OPSETS[0]:
        return False
    schema = schema_of(node, opset)
    is_standard = node.domain in protos.STANDARD
    return schema.since_version <= _OPSETS[-1] if schema else not is_standard


class Call:
    """It notes the attributes that are read."""

    def __init__(
        self,
        node: NodeProto,
        opset: int,
        conditions: Conditions,
        literal: Callable[[TensorProto], Value],
        result_type: int = TensorProto.UNDEFINED,
    ) -> None:
        """`result_type` is that of the first result, where the model is compiled."""
        self.node, self.op_type, self.opset = node, node.op_type, opset
        self.conditions, self.literal = conditions, literal
        self.result_type = result_type
        #: False where the model stays ONNX, and the terms are for rules to rewrite.
        self.is_compiled = isinstance(conditions, Assertions)
        self._attributes = {a.name: a for a in node.attribute}
        self.unread = set(self._attributes)

    def __call__(self, name: str, default: Any = None) -> Any:
        self.unread.discard(name)
        if name not in self._attributes:
            return default
        value = helper.get_attribute_value(self._attributes[name])
        return value.decode() if isinstance(value, bytes) else value

    def terms(self, operands: Sequence[Value | None]) -> Sequence[Value]:
        """Those of the first results. There are none unless the node is understood."""
        if not has_lift(self.node, self.opset):
            return ()
        try:
            found = LIFTS[_name_of(self.node)](self, *operands)
        # The last of these come of operands that do not suit the op.
        except (Declined, Unsupported, ArithmeticError, IndexError, ValueError):
            return ()
        return () if self.unread else [found] if isinstance(found, Value) else found

    def listed(self, name: str, operand: Value | None) -> Value | None:
        """Later opsets take as an operand what earlier ones had as an attribute."""
        given = self(name)
        return operand if given is None else constant(np.array(given), I64)

    def axes(self, operand: Value | None) -> list[int] | None:
        given = self.listed("axes", operand)
        return integers(given) if given else None

    def stays_if(self, condition: object) -> None:
        """Guard a form whose terms could not be written as ONNX again."""
        require(self.is_compiled or not condition, "it stays as it is")

    def expects(self, size: Dim, least: Dim) -> None:
        """A condition that the runtime sees to itself, where the model stays ONNX."""
        if self.is_compiled:
            self.conditions.at_least(size, least)

    def fault(self, cause: str) -> str:
        return f"{cause} in {self.op_type if self.node.name else protos.describe(self.node)}"

    def together(self, *xs: Value) -> list[Value]:
        """These in one rank, and in shapes that broadcast."""
        return self.conditions.together(of_one_rank(*xs))

    def within(self, x: Value, other: Value) -> Value:
        """An operand that broadcasts to x, and not x to it."""
        return self.conditions.stretched(ranked(other, x.rank), x.shape)


def integers(x: Value) -> list[int]:
    require(x.element.kind == "int", "an operand holds no integers")
    return [int(n) for n in array_of(x).ravel()]


def size_in(x: Value) -> Dim:
    require(x.type.size == 1, "it holds several sizes")
    return sizes_in(x)[0]


def axis_of(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"there is no axis {axis}")
    return axis % rank


def axes_of(axes: Sequence[int], rank: int) -> list[int]:
    found = [axis_of(axis, rank) for axis in axes]
    require(len(set(found)) == len(found), "an axis is named twice")
    return found


def ranked(x: Value, rank: int) -> Value:
    require(x.rank <= rank, "an operand has too many axes")
    return mv.reshape(x, (1,) * (rank - x.rank) + x.shape)


def of_one_rank(*xs: Value) -> list[Value]:
    return [ranked(x, max(y.rank for y in xs)) for x in xs]


def require_wide(x: Value) -> None:
    require(x.element in (F32, F64), "the precision of its steps is open")
