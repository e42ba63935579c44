"""A target: which ops are legal, how new ones are written, and what each costs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from eqsat.formats.mlir.emitter import Dialect
from eqsat.formats.mlir.program import Operation
from eqsat.ir.value import Value


@dataclass(frozen=True)
class Target:
    """What eqsat optimizes for."""

    name: str
    #: The seconds that a term's own op takes, its operands being there already.
    #: `math.inf` forbids it. None stands for the cost of the op's definition.
    #: Sizes may be dynamic. Leaves and constants cost nothing, and are not asked about.
    cost: Callable[[Value], float | None]
    #: How to write new ops; None keeps to the dialect of the input.
    dialect: Dialect | None = None
    #: Whether an op of the input may stay as it is.
    keeps: Callable[[Operation], bool] = lambda _: True
    #: MLIR passes for the ops, by name, that are left though `keeps` refuses them.
    passes: Callable[[set[str]], list[str]] = lambda _: []
    #: A kept op costs its terms times this. Above 1, ops are written anew.
    keeping: float = 1 - 1e-6
    #: Sees a block's terms before they are priced, so that it can measure them.
    prepare: Callable[[Iterable[Value]], None] | None = None
