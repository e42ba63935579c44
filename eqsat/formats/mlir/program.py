"""A read-only mirror of an MLIR module: its ops, blocks and SSA values."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from eqsat.ir.affine import AffineMap
from eqsat.ir.types import Element, Type


class MlirType(NamedTuple):
    """A type as MLIR has it.

    `element` is the signless storage type, so i8 for `ui8` and for a quantized
    type, whose own spelling is `element_text`. It is None where eqsat has no
    numbers for the type, as is `shape` where the rank is unknown. A dynamic extent
    is None. `!tosa.shape<n>` is n indices.
    """

    text: str
    kind: Literal["tensor", "memref", "scalar", "shape", "other"]
    shape: tuple[int | None, ...] | None
    element: Element | None
    element_text: str
    unsigned: bool = False

    @staticmethod
    def tensor(type_: Type, element_text: str = "") -> MlirType:
        shape = tuple(d if isinstance(d, int) else None for d in type_.shape)
        name = element_text or type_.element.name
        dims = "".join("?x" if d is None else f"{d}x" for d in shape)
        return MlirType(f"tensor<{dims}{name}>", "tensor", shape, type_.element, name)

    @staticmethod
    def scalar(element: Element) -> MlirType:
        return MlirType(element.name, "scalar", (), element, element.name)

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, eq=False, slots=True)
class Ssa:
    """A result or a block argument. `id` counts through the module."""

    id: int
    type: MlirType


@dataclass(frozen=True, eq=False)
class Block:
    arguments: tuple[Ssa, ...]
    operations: tuple[Operation, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Operation:
    """An op. `id` counts through the module, in the order of the text.

    Attributes are Python values: numbers, strings, tuples for arrays, `Data` for
    dense elements, `AffineMap`, `MlirType`, a symbol's name, an enum's case
    (`"PROPAGATE"`), and the printed text of anything else.
    """

    id: int
    name: str
    operands: tuple[Ssa, ...]
    results: tuple[Ssa, ...]
    attributes: Mapping[str, Any]
    regions: tuple[tuple[Block, ...], ...]
    location: str  #: `file:line:column`, or whatever else the op has
    indexing_maps: tuple[AffineMap, ...] | None = None  #: of a Linalg structured op
    successors: tuple[int, ...] = ()  #: positions of blocks in the enclosing region
    #: Attributes as printed, for an op that may be written again in another form.
    printed: Mapping[str, str] = field(default_factory=dict)
    layer: str = ""  #: the name in its location, which exporters take from the model

    @property
    def dialect(self) -> str:
        return self.name.partition(".")[0]

    @property
    def body(self) -> Block:
        return self.regions[0][0]

    @property
    def blocks(self) -> list[Block]:
        return [block for region in self.regions for block in region]

    @functools.cached_property
    def captures(self) -> tuple[Ssa, ...]:
        """The values from outside that its regions use."""
        inner = [op for block in self.blocks for op in block.operations]
        own = {a for block in self.blocks for a in block.arguments}
        own.update(r for op in inner for r in op.results)
        used = (v for op in inner for v in op.reads)
        return tuple(dict.fromkeys(v for v in used if v not in own))

    @property
    def reads(self) -> tuple[Ssa, ...]:
        return (*self.operands, *self.captures) if self.regions else self.operands

    def functions(self) -> dict[str, Operation]:
        """A module's functions with a body. Those that share a name go by `outer::name`."""
        found: dict[str, Operation] = {}
        paths = [(self, "")]
        for module, path in paths:
            for op in (op for block in module.blocks for op in block.operations):
                symbol = op.attributes.get("sym_name", "")
                if op.name == "builtin.module":
                    paths.append((op, f"{path}{symbol or op.id}::"))
                elif op.name == "func.func" and op.blocks:
                    found[(symbol in found) * path + symbol] = op
        return found

    def operand_groups(self) -> list[tuple[Ssa, ...]]:
        """The operands, split by `operandSegmentSizes`."""
        rest = iter(self.operands)
        sizes = self.attributes["operandSegmentSizes"]
        return [tuple(next(rest) for _ in range(n)) for n in sizes]

    def walk(self) -> Iterator[Operation]:
        """This op and all inside it, in the order of the text."""
        stack = [self]
        while stack:
            op = stack.pop()
            yield op
            if op.regions:
                stack += [o for b in op.blocks for o in b.operations][::-1]

    def __repr__(self) -> str:
        return f"{self.name} at {self.location}"
