"""A whole function as terms: calls are followed, and loops of fixed lengths unrolled."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

from eqsat.errors import Unsupported
from eqsat.formats.mlir.lift import Scope
from eqsat.formats.mlir.linalg.lift_tensors import slice_geometry
from eqsat.formats.mlir.program import Block, Operation
from eqsat.ir.sizes import Dim, Shape, is_static, static
from eqsat.ir.types import INDEX
from eqsat.ir.value import Value
from eqsat.ops import movement as mv
from eqsat.ops.constants import constant, splat_of

_MOST_OPS, _MOST_DEPTH = 50_000, 50


def _range(bounds: Shape | list[Dim]) -> range:
    if not is_static(bounds) or int(bounds[2]) < 1:
        raise Unsupported("a loop's length is not fixed")
    return range(*static(bounds))


class _Run:
    def __init__(self, functions: Mapping[str, Operation], exact: bool) -> None:
        self._functions, self._exact, self._scope = functions, exact, Scope()
        self._count = self._depth = 0

    def _through(self, block: Block, arguments: Sequence[Value]) -> Operation:
        """Runs a block up to its last op, and gives that."""
        self._count += len(block.operations)
        if self._count > _MOST_OPS:
            raise Unsupported(f"it runs more than {_MOST_OPS:,} ops")
        if any(ssa.type.kind == "memref" for ssa in block.arguments):
            raise Unsupported("it has effects")
        values = self._scope.values
        values.update(zip(block.arguments, arguments, strict=True))
        for op in block.operations:
            for ssa in (ssa for ssa in op.reads if ssa not in values):
                raise Unsupported(f"no terms say what a {ssa.type.text} in it holds")
            if op is not block.operations[-1]:
                found = zip(op.results, self._results(op), strict=True)
                values.update({ssa: term for ssa, term in found if term})
        return block.operations[-1]

    def region(self, blocks: Sequence[Block], given: Sequence[Value]) -> list[Value]:
        if blocks[1:]:
            raise Unsupported("it has branches")
        last = blocks and self._through(blocks[0], given)
        return [*map(self._scope.value, last.operands)] if last else []

    def _for(self, op: Operation, operands: list[Value]) -> list[Value]:
        if "unsignedCmp" in op.attributes:
            raise Unsupported("a loop's counter is unsigned")
        carried = operands[3:]
        for i in _range([*map(self._scope.size, op.operands[:3])]):
            counter = constant(i, operands[0].element)
            carried = self.region(op.regions[0], [counter, *carried])
        return carried

    def _forall(self, op: Operation) -> list[Value]:
        scope, (*groups, initial) = self._scope, op.operand_groups()
        keys = "staticLowerBound", "staticUpperBound", "staticStep"
        bounds = map(scope.mixed, (op.attributes[key] for key in keys), groups)
        ranges = [*map(_range, zip(*bounds, strict=True))]
        shared, given = op.body.arguments[len(ranges) :], [*map(scope.value, initial)]
        found = [*given]
        for point in itertools.product(*ranges):
            counters = [constant(i, INDEX) for i in point]
            for write in self._through(op.body, [*counters, *given]).body.operations:
                if write.name != "tensor.parallel_insert_slice":
                    raise Unsupported(f"{write.name} is not known")
                starts, sizes, steps = slice_geometry(scope, write)
                part = mv.reshape(scope.value(write.operands[0]), sizes)
                at = shared.index(write.operands[1])
                found[at] = mv.insert(found[at], part, starts, steps)
        return found

    def _call(self, op: Operation, operands: list[Value]) -> list[Value]:
        callee = self._functions.get(op.attributes["callee"])
        if not (callee and callee.blocks) or self._depth > _MOST_DEPTH:
            raise Unsupported("it calls itself, or a function from elsewhere")
        outer, self._scope, self._depth = self._scope, Scope(), self._depth + 1
        found = self.region(callee.blocks, operands)
        self._scope, self._depth = outer, self._depth - 1
        return found

    def _results(self, op: Operation) -> Sequence[Value | None]:
        operands = [*map(self._scope.value, op.operands)]
        if op.name == "scf.for":
            return self._for(op, operands)
        if op.name == "scf.forall":
            return self._forall(op)
        if op.name == "func.call":
            return self._call(op, operands)
        if op.name == "scf.if":
            if (holds := splat_of(operands[0])) is None:
                raise Unsupported("it branches on its data")
            return self.region(op.regions[not holds], [])
        lifted = self._scope.lift(op)
        if any(not condition.is_constant for condition, _ in lifted.checks):
            raise Unsupported("it asserts")
        if self._exact and not lifted.exact:
            raise Unsupported("it fixes the order of a sum")
        return lifted.results


def results_of(
    function: Operation,
    arguments: Sequence[Value],
    functions: Mapping[str, Operation],
    exact: bool = False,
) -> list[Value]:
    """The results of a function with no effects, over these arguments.

    `functions` are those that it may call. With `exact`, no sum may lose its order.
    """
    return _Run(functions, exact).region(function.blocks, arguments)
