"""Carries out edits on a module that MLIR holds."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from torch_mlir import ir

from eqsat.errors import Unsupported
from eqsat.formats.mlir import blobs, mirror
from eqsat.formats.mlir.edits import Edit, NewOp, Register
from eqsat.formats.mlir.program import Operation


class Splicer:
    def __init__(
        self, module: Any, weights: list[blobs.Blob], resources: Mapping[str, int]
    ) -> None:
        """New constants join `weights`, where `resources` has the old ones' positions."""
        self._context, self._weights, self._resources = (
            module.context,
            weights,
            resources,
        )
        self._operations, values = mirror.number(module.operation)
        self._values = dict(enumerate(values))

    def apply(self, edit: Edit) -> bool:
        """Change a block, and say whether it differs. Give inner blocks before outer."""
        old, new = (
            edit.block.operations,
            [o for o in edit.operations if isinstance(o, NewOp)],
        )
        scratch, values = self._scratch(edit, new), self._values
        body = scratch.body.operations[0].regions[0].blocks[0]
        handles: dict[Operation | NewOp, Any] = {o: self._operations[o.id] for o in old}
        handles.update(zip(new, [op.operation for op in body.operations], strict=False))
        results: dict[Register, Any] = {}
        for op in edit.operations[:-1]:
            if isinstance(op, NewOp):
                results.update(zip(op.results, handles[op].results, strict=True))
                assert isinstance(op.place, Operation)
                _relocate(handles[op], handles[op.place].location)
            handles[op].move_before(handles[old[-1]])
        moved = {}
        for ssa, register in edit.replacements.items():
            moved[ssa.id] = (
                values[register.ssa.id] if register.ssa else results[register]
            )
            values[ssa.id].replace_all_uses_with(moved[ssa.id])
        for register, argument in zip(edit.inputs, body.arguments, strict=True):
            assert register.ssa
            argument.replace_all_uses_with(values[register.ssa.id])
        values.update(moved)  # for the blocks that are still to come
        return _swept(edit, handles) != list(old)

    def _scratch(self, edit: Edit, new: list[NewOp]) -> Any:
        """The new ops, parsed in a function of their own."""
        arguments = ", ".join(f"{r}: {r.type}" for r in edit.inputs)
        lines = [
            f"func.func @scratch({arguments}) {{",
            *(op.text for op in new),
            "return }",
        ]
        positions = {}
        for name, data in edit.resources.items():
            positions[name] = self._resources.get(
                data.resource or "", len(self._weights)
            )
            if positions[name] == len(self._weights):
                self._weights.append(data)
        text = "\n".join(lines) + blobs.section(positions)
        return ir.Module.parse(text, self._context)


def _swept(
    edit: Edit, handles: Mapping[Operation | NewOp, Any]
) -> list[Operation | NewOp]:
    """Erase the ops that nothing uses, and give those that are left."""
    listed = set(edit.operations)
    left = [*(op for op in edit.block.operations if op not in listed), *edit.operations]

    def erased(op: Operation | NewOp) -> bool:
        has_effects = op in listed and (op in edit.pinned or not op.results)
        if has_effects or any(True for r in handles[op].results for _ in r.uses):
            return False
        handles[op].erase()
        return True

    count = 0
    while count != len(left):  # an op that is replaced may be all that used a new one
        count, left = len(left), [op for op in reversed(left) if not erased(op)][::-1]
    if left[0] not in listed:
        raise Unsupported(f"{left[0]} is gone but still used")
    return left


def _relocate(root: Any, location: Any) -> None:
    for op in mirror.number(root)[0]:
        op.location = location
        for region in op.regions:
            for block in region.blocks:
                for argument in block.arguments:
                    argument.set_location(location)
