"""One op of a traced graph, as its lift sees it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.fx import Node

from eqsat.errors import require
from eqsat.formats.graph.conditions import Assertions
from eqsat.formats.graph.lookups import number
from eqsat.formats.torch.elements import converted, widened
from eqsat.formats.torch.scalars import Scalars, expression_of
from eqsat.ir.registry import Registry
from eqsat.ir.sizes import Dim, Shape, Size
from eqsat.ir.types import F32, F64, I1, I64
from eqsat.ir.value import Value
from eqsat.ops import movement as mv
from eqsat.ops.constants import constant

#: What PyTorch takes for a tensor or a number.
Operand = Value | Dim | float
Lift = Callable[..., Value | Sequence[Value | None]]
#: By an op's name and overload, as in `add.Tensor`.
LIFTS: Registry[str, Lift] = Registry()


def lifts(names: str) -> Callable[[Any], Any]:
    """Decorate the lift of these ops. A name with no overload stands for the default."""
    return LIFTS.of(*(n if "." in n else f"{n}.default" for n in names.split()))


class Call:
    def __init__(
        self,
        node: Node,
        scalars: Scalars,
        value_of: Callable[[Node], Any],
        names: Mapping[Value, str],
    ) -> None:
        self.names = names  #: of the model's arguments
        self.node, self.scalars, self.value_of = node, scalars, value_of
        self.name: str = node.target.overloadpacket.__name__  # type: ignore[union-attr]
        self.conditions = Assertions()
        traced = node.meta.get("val")
        #: The first result, as a fake tensor.
        self.traced: Any = traced[0] if isinstance(traced, list | tuple) else traced

    @property
    def dtype(self) -> torch.dtype:
        found: torch.dtype = self.traced.dtype
        return found

    @property
    def shape(self) -> Shape:
        return self.sizes(self.traced.shape)

    def sizes(self, traced: Sequence[Any]) -> Shape:
        return tuple(self.scalars.size(expression_of(size)) for size in traced)

    def argument(self, position: int) -> Any:
        """An argument as tracing saw it."""
        return torch.fx.map_arg(self.node.args[position], lambda x: x.meta["val"])

    def tensor(self, x: Operand, dtype: torch.dtype | None = None) -> Value:
        """An operand in this type, or else in the result's."""
        return converted(as_term(x), dtype or self.dtype)

    def wide(self, x: Operand, dtype: torch.dtype | None = None) -> Value:
        """The same, as PyTorch computes with it. A number keeps its precision."""
        dtype = dtype or self.dtype
        if dtype in (torch.float16, torch.bfloat16) and not isinstance(x, Value):
            dtype = torch.float32
        return widened(self.tensor(x, dtype))

    def together(self, *xs: Value) -> list[Value]:
        """These in one rank, and in shapes that broadcast."""
        return self.conditions.together(
            [ranked(x, max(y.rank for y in xs)) for x in xs]
        )

    def operands(self, *xs: Operand) -> list[Value]:
        """Those of an elementwise op, ready to compute with."""
        return self.together(*map(self.wide, xs))

    def expanded(self, x: Value, shape: Sequence[Dim]) -> Value:
        x = self.conditions.stretched(ranked(x, len(shape)), shape)
        return mv.broadcast(x, shape)

    def floats(self, x: Value) -> Value:
        require(x.element.is_float, "it is not on floats")
        return widened(x)


def as_term(x: Operand) -> Value:
    """A number as a tensor of rank 0."""
    if isinstance(x, Value):
        return x
    if isinstance(x, Size):
        return number(x, 0)
    require(isinstance(x, float) or x in range(-(1 << 63), 1 << 63), "it does not fit")
    return constant(np.array(x), {bool: I1, int: I64}.get(type(x), F64))


def count(size: Dim, like: Value) -> Value:
    """A size, to compute with a tensor of floats."""
    return number(size, like.rank, F64 if like.element is F64 else F32)


def ranked(x: Value, rank: int) -> Value:
    extra = max(x.rank - rank, 0)
    require(set(x.shape[:extra]) <= {1}, "it has too many axes")
    return mv.reshape(x, (1,) * (rank - x.rank) + x.shape[extra:])


def along(x: Value, axis: int) -> tuple[Value, int]:
    """PyTorch takes a tensor of rank 0 to have one axis."""
    return ranked(x, max(x.rank, 1)), axis % max(x.rank, 1)
