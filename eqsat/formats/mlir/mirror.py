"""Mirrors an MLIR module in `program.py`'s classes."""

from __future__ import annotations

import itertools
import re
from typing import Any

from torch_mlir import ir
from torch_mlir._mlir_libs._mlirDialectsLinalg import get_indexing_maps

from eqsat.formats.mlir.attributes import Converter
from eqsat.formats.mlir.program import Block, Operation, Ssa
from eqsat.ir.affine import AffineMap

_PLACE = re.compile(r'"((?:[^"\\]|\\.)*)":(\d+:\d+)')
_PROPERTIES = re.compile(r"[^(]*\([^)]*\) <(\{.*?\})> [(:{]")
#: IREE's own spelling of functions. The mirror is never printed, so the file keeps it.
_ALIASES = {f"util.{name}": f"func.{name}" for name in ("func", "call", "return")}


def number(root: Any) -> tuple[list[Any], list[Any]]:
    """The ops and SSA values under `root`; positions in these lists are their ids."""
    operations, values = [], []
    stack = [root]
    while stack:
        op = stack.pop()
        operations.append(op)
        values += op.results
        if len(op.regions):
            blocks = [block for region in op.regions for block in region.blocks]
            for block in blocks:
                values += block.arguments
            stack += [o.operation for block in blocks for o in block.operations][::-1]
    return operations, values


class _Mirror:
    def __init__(self, root: Any, name: str, converter: Converter) -> None:
        self._name = name
        self._convert = converter
        self._ids = itertools.count()
        self._values = {
            value: Ssa(i, converter.type(value.type))
            for i, value in enumerate(number(root)[1])
        }

    def operation(self, op: Any) -> Operation:
        id_, name = next(self._ids), _ALIASES.get(op.name, op.name)
        results = tuple([self._values[r] for r in op.results])
        maps, printed = None, {}
        if name.startswith("linalg.") and len(op.regions):
            found = get_indexing_maps(op)
            maps = None if found is None else self._convert.attribute(found)
            if not isinstance(maps, tuple) or not all(
                isinstance(m, AffineMap) for m in maps
            ):
                maps = None
            printed = {key: str(op.attributes[key]) for key in op.attributes}
        return Operation(
            id_,
            name,
            tuple([self._values[v] for v in op.operands]),
            results,
            {key: self._attribute(op, key, results) for key in op.attributes}
            | self._properties(op),
            tuple(tuple(map(self._block, region.blocks)) for region in op.regions),
            self._location(op),
            maps,
            tuple(list(b.region.blocks).index(b) for b in op.successors),
            printed,
            layer_at(op.location),
        )

    def _properties(self, op: Any) -> dict[str, Any]:
        """The bindings hide the `<{...}>` of an op from a dialect that is not loaded."""
        if op.context.is_registered_operation(op.name):
            return {}
        # Where an op stands, printing it numbers the values of its whole function.
        copy = op.clone(ip=False)
        printed = copy.operation.get_asm(
            use_local_scope=True, skip_regions=True, large_elements_limit=64
        )
        copy.erase()
        found = _PROPERTIES.match(printed)
        try:
            entries = ir.Attribute.parse(found[1], op.context) if found else ()
        except ir.MLIRError:
            return {"properties": printed}
        return {entry.name: self._convert.attribute(entry.attr) for entry in entries}

    def _block(self, block: Any) -> Block:
        return Block(
            tuple(self._values[a] for a in block.arguments),
            tuple([self.operation(op.operation) for op in block.operations]),
        )

    def _attribute(self, op: Any, key: str, results: tuple[Ssa, ...]) -> Any:
        try:
            attribute = op.attributes[key]
        except TypeError:  # the bindings have no class for complex dense elements
            printed = op.get_asm(use_local_scope=True, skip_regions=True)
            if len(results) != 1:
                return printed
            return self._convert.complex_elements(printed, results[0].type)
        return self._convert.attribute(attribute)

    def _location(self, op: Any) -> str:
        text = str(op.location)
        place = _PLACE.search(text)
        if not place:
            return text[len("loc(") : -1].strip('"')
        return f"{self._name if place[1] == '-' else place[1]}:{place[2]}"


def layer_at(location: Any) -> str:
    """The first name that a location holds."""
    if isinstance(location, ir.FusedLoc):
        return next(filter(None, map(layer_at, location.locations)), "")
    return location.name_str if isinstance(location, ir.NameLoc) else ""


def mirrored(root: Any, name: str, converter: Converter) -> Operation:
    return _Mirror(root, name, converter).operation(root)
