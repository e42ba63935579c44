"""Builds an op on symbolic tensors, by its meaning or else by its definition."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from eqsat.formats.mlir.linalg.form import structured
from eqsat.ir.types import Element
from eqsat.ir.value import Op, Trait
from eqsat.ops.arithmetic import KINDS
from eqsat.ops.constants import extent, iota, leaf
from eqsat.prover import constants, forms, meanings
from eqsat.prover.cases import Varying
from eqsat.prover.meanings import resampling
from eqsat.prover.paths import NoProof
from eqsat.prover.symbols import Count
from eqsat.prover.tensors import Tensor, World
from eqsat.targets.numpy import ops as kernels

#: The ops whose operands, if they have any, are not plain tensors.
_FROM_NOTHING: dict[Op[...], Any] = {
    iota: resampling.positions,
    extent: resampling.extent,
    leaf: forms.scalar_leaf,
    structured: forms.structured,
}
#: Kernels that equal their definitions on all operands. The others count on a rule's guards.
_AS_DEFINED = (kernels.select_bits, kernels.matmul_panels, kernels.winograd_conv)


def _frozen(attr: Any) -> Any:
    return tuple(map(_frozen, attr)) if type(attr) in (list, tuple, range) else attr


def _is_modelled(attr: Any) -> bool:
    if isinstance(attr, tuple):
        return all(map(_is_modelled, attr))
    return isinstance(attr, Count | int | float | str | Element | Op | None)


def _tensors(op: Any, operands: Sequence[Any]) -> list[Tensor]:
    xs = [x for x in operands if isinstance(x, Tensor)]
    if len(xs) < len(operands) and not (
        xs and (isinstance(op, Varying) or op.as_value)
    ):
        raise NoProof(f"an operand of {op} is not modelled")
    return [
        x if isinstance(x, Tensor) else constants.scalar(x, xs[-1]) for x in operands
    ]


def _meant(world: World, op: Op[...], xs: list[Tensor], attrs: Any) -> Tensor:
    arguments = op.arguments(xs, attrs)
    if op in meanings.MEANINGS:
        return meanings.MEANINGS[op](*arguments)
    type_ = world.call(op.type_rule, *arguments)
    if op.definition and (op in _AS_DEFINED or not (op.expression or op.kernel)):
        inner = world.call(op.definition, *arguments)
        made = Tensor(
            world, [op, *xs, attrs], inner.dims, inner.of, lambda i: inner.read(i)
        )
        made.form, made.in_range = inner.form, inner.in_range
        return made
    if op in kernels.KERNELS:
        raise NoProof(f"the kernel {op} is not modelled")
    if Trait.REARRANGES in op.traits or not _is_modelled(attrs):
        raise NoProof(f"{op} is not modelled")
    # Of any other op, all that is known is its type, and that it is a function.
    return Tensor(world, [op, *xs, [x.of for x in xs], attrs], *type_)


def elementwise(op: Any, attrs: Sequence[Any], *operands: Any) -> Tensor:
    made = meanings.elementwise(op, xs := _tensors(op, operands), attrs)
    if made is not xs[0]:
        made.made = op, tuple(xs), tuple(attrs)
    return made


def applied(world: World, op: Op[...], *args: Any, **kwargs: Any) -> Tensor:
    bound = op.signature.bind(*args, **kwargs)
    bound.apply_defaults()
    if op in _FROM_NOTHING:
        return _FROM_NOTHING[op](world, *bound.args)  # type: ignore[no-any-return]
    operands, attrs = bound.args[: op.arity], _frozen(bound.args[op.arity :])
    if op in KINDS:
        return elementwise(op, attrs, *operands)
    world.ranked = True
    xs = _tensors(op, tuple(operands[0]) if op.variadic else operands)
    made = _meant(world, op, xs, attrs)
    made.made = op, tuple(xs), attrs
    return made


def expanded(x: Tensor) -> Any:
    if not x.made:
        raise NoProof("it expands an operand")
    op, args, attrs = x.op, x.args, x.attrs
    return op.definition and x.world.call(op.definition, *op.arguments(args, attrs))
