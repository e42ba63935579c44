"""Ops that have no terms, and run on the framework that the model came from."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from eqsat.ir.sizes import Dim, Size, resolve
from eqsat.ir.value import Value
from eqsat.ops.constants import array_of

#: The shape of each value that has a number, once it is there.
Shapes = Mapping[int, Sequence[int]]


@dataclass(frozen=True)
class Slot:
    """Keys the leaf of an input, or of a foreign op's result. Its sizes have this source."""

    number: int


@dataclass(frozen=True, eq=False)
class Foreign:
    """Tags the node of such an op, whose operands are those that are not constant."""

    #: From an array for each operand and an integer for each size, to the results.
    #: A value of type `OPAQUE` is any object. It raises `Error` where the framework raises.
    call: Callable[[Sequence[Any]], Sequence[Any]]
    operands: Sequence[Value | Dim]

    def __call__(self, varying: Sequence[Any], shapes: Shapes) -> Sequence[Any]:
        rest = iter(varying)

        def given(x: Value | Dim) -> Any:
            if isinstance(x, int | Size):
                return resolve(
                    x, lambda symbol: shapes[symbol.source][symbol.axis or 0]
                )
            return array_of(x) if x.is_constant else next(rest)

        return self.call([*map(given, self.operands)])
