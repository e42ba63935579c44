"""How a block is to change: what the dialects write, and a document carries out."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import dataclass, field

from eqsat.formats.mlir.program import Block, MlirType, Operation, Ssa
from eqsat.ir.data import Data


@dataclass(frozen=True, eq=False)
class Register:
    """An SSA value of the output: one of the input's, or a new op's result."""

    name: str
    type: MlirType
    ssa: Ssa | None = None

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False)
class NewOp:
    """One op in MLIR's syntax, which takes the location of an op, or a layer's name."""

    text: str
    results: tuple[Register, ...]
    place: Operation | str


@dataclass
class Edit:
    """A block's new contents. Ops that are not listed, or that nothing uses, are erased."""

    block: Block
    operations: list[Operation | NewOp]
    pinned: Set[Operation] = frozenset()  #: the ops that stay though nothing uses them
    #: The input's values that new ops use.
    inputs: list[Register] = field(default_factory=list)
    replacements: dict[Ssa, Register] = field(default_factory=dict)
    resources: dict[str, Data] = field(default_factory=dict)
    #: Text for the top of the module, by its symbol, in dialects that only a back end has.
    definitions: dict[str, str] = field(default_factory=dict)
