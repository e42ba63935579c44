"""The ops by which a product's operands are readied for few bits."""

from __future__ import annotations

import functools

import numpy as np

from eqsat.errors import require
from eqsat.ir.types import Array, Type
from eqsat.ir.value import Trait, Value, op
from eqsat.ops.constants import constant
from eqsat.ops.movement import reshape
from eqsat.ops.products import matmul

#: The elements that a rotation mixes: as many as divide a row, within these bounds.
_LEAST_BLOCK, _MOST_BLOCK = 16, 64


@op
def surveyed(x: Value, centre: Value, factors: Value) -> Type:
    """x, with what samples showed: its usual row, and factors that even out its channels."""
    require(x.rank > 1 and x.element.is_float, "it has no rows of floats")
    row = x.type.with_shape((*x.shape[:-2], 1, x.shape[-1]))
    require(centre.type == factors.type == row, "they are no rows of x")
    require(centre.is_constant and factors.is_constant, "they are not constant")
    return x.type


@surveyed.define
def _(x: Value, centre: Value, factors: Value) -> Value:
    return x


def block_for(length: int) -> int:
    """The size of the rotation for a row of this length, or 1 if none fits."""
    block = min(length & -length, _MOST_BLOCK)
    return block if block >= _LEAST_BLOCK else 1


@functools.cache
def sylvester(size: int) -> Array:
    """Hadamard's matrix of 1 and -1. It is symmetric, and its square is `size` times 1."""
    half = np.ones((1, 1), np.float32) if size <= 2 else sylvester(size // 2)
    return half if size == 1 else np.block([[half, half], [half, -half]])


@op
def hadamard(x: Value, block: int) -> Type:
    """Each run of `block` elements along the last axis, times `sylvester(block)`."""
    require(x.element.is_float and block.bit_count() == 1, "no such rotation")
    require(not int(x.shape[-1]) % block, "a row is not whole blocks")
    return x.type


hadamard.declare(Trait.SUMS)


@hadamard.define
def _(x: Value, block: int) -> Value:
    runs = reshape(x, (x.type.size // block, block))
    return reshape(matmul(runs, constant(sylvester(block), x.element)), x.shape)
