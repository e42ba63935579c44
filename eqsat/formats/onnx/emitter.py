"""What the spelling of a term adds its nodes to."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from eqsat.errors import require
from eqsat.ir.registry import Registry
from eqsat.ir.sizes import Dim
from eqsat.ir.types import Array
from eqsat.ir.value import Op, Value

#: An operand of a new node: a value's name, a term, or the elements of a constant.
Operand = str | Value | Array | Sequence[int]


class Emitter:
    """Adds nodes to a graph. This one adds none, and so tries whether a term can be."""

    opset = 11

    @property
    def is_trial(self) -> bool:
        return type(self) is Emitter

    def __call__(self, op_type: str, *operands: Operand, **attributes: Any) -> str:
        """Add a node, and give the name of its result."""
        return ""

    def branch(self, result: Value, given: Sequence[Value]) -> Any:
        """A subgraph that computes a neutral term. It reads `given` from outside."""
        return None

    def reshaped(self, x: Operand, shape: Sequence[Dim]) -> str:
        require(0 not in shape, "a size of 0 would stand for the operand's")
        sizes = [n if isinstance(n, int) else -1 for n in shape]
        require(sizes.count(-1) < 2, "it has several dynamic sizes")
        return self("Reshape", x, sizes)


#: Each gives the name of its result, which is that of the last node that it adds.
SPELLINGS: Registry[Op[...], Callable[[Emitter, Value], str]] = Registry()
