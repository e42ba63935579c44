"""The ops that only kernels compute."""

from __future__ import annotations

from collections.abc import Sequence

from eqsat.ir.sizes import Shape
from eqsat.ir.types import F32, I32, Type
from eqsat.ir.value import Trait, Value, op
from eqsat.ops import movement as mv
from eqsat.ops import products as pr
from eqsat.ops import winograd
from eqsat.ops.arithmetic import cast, cast_unsigned
from eqsat.targets.cpu.kernels.formats import Format
from eqsat.targets.cpu.kernels.prepared import Arrangement


@op
def matmul_in(a: Value, b: Value, form: Format) -> Type:
    """A product with constant weights, whose operands are held in a format."""
    return pr.matmul(a, b).type


matmul_in.declare(Trait.SUMS | Trait.PRODUCT)


@matmul_in.define
def _(a: Value, b: Value, form: Format) -> Value:
    return pr.matmul(a, b)


@op
def prepared(a: Value, arrangement: Arrangement) -> Type:
    """The rows of a left operand, in a format."""
    return Type(arrangement.shape, arrangement.form.word)


@op
def multiplied(operands: Sequence[Value], arrangement: Arrangement) -> Type:
    """Prepared rows times weights. A third operand divides each row of the weights."""
    return Type((*arrangement.rows, operands[1].shape[-1]), F32)


prepared.foldable = False


@op
def integer_product(a: Value, b: Value, form: Format) -> Type:
    """Bytes or words times constant weights. The instruction says if a has a sign."""
    return pr.matmul(a, b, I32).type


@integer_product.define
def _(a: Value, b: Value, form: Format) -> Value:
    return pr.matmul((cast_unsigned if form.instruction.offset else cast)(a, I32), b)


def no_bias() -> Value:
    return mv.full([1] * 4, 0, F32)


@op
def cropped_output(y: Value, tiles: winograd.Tiles, to: Shape) -> Type:
    """Winograd's output transform, less the pixels that the last tiles have to spare."""
    return y.type.with_shape(to)


@cropped_output.define
def _(y: Value, tiles: winograd.Tiles, to: Shape) -> Value:
    return mv.slice_(winograd.winograd_output(y, no_bias(), tiles), [0] * 4, to)


@op
def checked_output(
    y: Value, x: Value, w: Value, tiles: winograd.Tiles, padding: pr.Padding
) -> Type:
    """The convolution of x and w, from Winograd's products y wherever those serve."""
    return _convolved(y, x, w, tiles, padding).type


def _convolved(
    y: Value, x: Value, w: Value, tiles: winograd.Tiles, padding: pr.Padding
) -> Value:
    return pr.conv(x, w, no_bias(), pr.Window(padding=padding))


checked_output.define(_convolved)
