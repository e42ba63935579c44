"""The meaning of `arith`, `math` and `complex` ops, on scalars and tensors alike."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from eqsat.errors import Unsupported
from eqsat.formats.mlir.linalg.rounding import rounded
from eqsat.formats.mlir.program import Operation
from eqsat.formats.mlir.scope import Lifted, Scope, lifts, result_element
from eqsat.ir.affine import Affine, AffineMap
from eqsat.ir.data import Data
from eqsat.ir.types import F32, I1, I64, element
from eqsat.ir.value import Op, Value
from eqsat.ops import arithmetic as ew
from eqsat.ops.constants import constant, extent, scalar, splat_of
from eqsat.ops.movement import assume, broadcast, common_shape, from_data, full, reshape

Binary = Callable[[Value, Value], Value]
#: Up to this exponent a power is products, whose error grows with the exponent.
_MAX_SQUARED = 32


def alike(*operands: Value) -> list[Value]:
    """Operands that the op requires to have one shape; a scalar one broadcasts."""
    rank = max(x.rank for x in operands)
    shape = common_shape([x for x in operands if x.rank == rank])
    return [
        assume(x, shape) if x.rank == rank else reshape(x, [1] * rank) for x in operands
    ]


def _plain(kind: Op[...], _: Scope, op: Operation, *operands: Value) -> Value:
    if mode := op.attributes.get("roundingmode"):
        return rounded(kind, alike(*operands), result_element(op), mode)
    return kind(*alike(*operands))


for _kind, _facts in ew.KINDS.items():
    # A name with a predicate is a comparison, which is lifted below.
    _names = [name for name in _facts.scalar.values() if " " not in name]
    lifts(*_names, knows="roundingmode")(functools.partial(_plain, _kind))


@lifts("arith.constant", "complex.constant", "index.constant", knows="value")
def _constant(_: Scope, op: Operation) -> Value:
    value = op.attributes["value"]
    if isinstance(value, Data):
        return from_data(value)
    if isinstance(value, str):
        raise Unsupported("its elements are not in the file")
    return constant(
        complex(*value) if isinstance(value, tuple) else value, result_element(op)
    )


def not_(x: Value) -> Value:
    return ew.xor(x, scalar(-1, x))


def _swapped(compare: Binary) -> Binary:
    return lambda x, y: compare(y, x)


def _negated(compare: Binary) -> Binary:
    return lambda x, y: not_(compare(x, y))


def _differ(x: Value, y: Value) -> Value:
    return ew.or_(ew.greater(x, y), ew.greater(y, x))


def _unordered(x: Value, y: Value) -> Value:
    return ew.or_(ew.not_equal(x, x), ew.not_equal(y, y))


_less, _less_equal = _swapped(ew.greater), _swapped(ew.greater_equal)
_below = _swapped(ew.greater_unsigned)
# In the order of MLIR's enums.
_PREDICATES: dict[str, list[Binary]] = {
    "arith.cmpi": [
        *(ew.equal, ew.not_equal, _less, _less_equal, ew.greater, ew.greater_equal),
        *(_below, _negated(ew.greater_unsigned), ew.greater_unsigned, _negated(_below)),
    ],
    "arith.cmpf": [
        lambda x, _: full(x.shape, False, I1),
        *(ew.equal, ew.greater, ew.greater_equal, _less, _less_equal, _differ),
        *map(_negated, (_unordered, _differ, _less_equal, _less)),
        *map(_negated, (ew.greater_equal, ew.greater)),
        *(ew.not_equal, _unordered),
        lambda x, _: full(x.shape, True, I1),
    ],
}


@lifts(*_PREDICATES, knows="predicate")
def _compare(_: Scope, op: Operation, x: Value, y: Value) -> Value:
    found: Value = _PREDICATES[op.name][op.attributes["predicate"]](*alike(x, y))
    return found


@lifts("arith.extf", "arith.extsi", "arith.trunci", "arith.sitofp", "arith.fptosi")
@lifts("arith.index_cast", "arith.truncf", knows="roundingmode")
def _cast(_: Scope, op: Operation, x: Value) -> Value:
    if mode := op.attributes.get("roundingmode"):
        return rounded(ew.cast, [x], result_element(op), mode)
    return ew.cast(x, result_element(op))


@lifts("arith.extui", "arith.uitofp", "arith.fptoui", "arith.index_castui")
def _cast_unsigned(_: Scope, op: Operation, x: Value) -> Value:
    return ew.cast_unsigned(x, result_element(op))


@lifts("arith.bitcast", "tensor.bitcast", "quant.scast")
@lifts("builtin.unrealized_conversion_cast")
def _bitcast(_: Scope, op: Operation, *operands: Value) -> Value:
    kinds = {v.type.kind for v in (*op.operands, *op.results)}
    if (len(operands), len(op.results), len(kinds)) != (1, 1, 1) or "memref" in kinds:
        raise Unsupported("it is no cast between numbers")
    [x], to = operands, result_element(op)
    if x.element.bits != to.bits or (op.dialect == "builtin" and x.element is not to):
        raise Unsupported("it changes the storage type")
    return ew.bitcast(x, to)


def by_squaring(x: Value, count: int) -> Value:
    if count == 1:
        return x
    half = by_squaring(x, count // 2)
    return ew.mul(ew.mul(half, half), x) if count % 2 else ew.mul(half, half)


@lifts("math.fpowi")
def _integer_power(_: Scope, op: Operation, x: Value, y: Value) -> Value:
    """No `power` sees a negative base: a back end may compute it through a logarithm."""
    x, y = alike(x, y)
    count = splat_of(ew.cast(y, I64))
    if count == 0:
        return full(x.shape, 1, x.element)
    wide = ew.cast(x, F32) if x.element.bits < 32 and count not in (1, 2) else x
    if count is not None and abs(count) <= _MAX_SQUARED:
        found = by_squaring(wide, abs(count))
        return ew.cast(found if count > 0 else ew.div(1, found), x.element)
    size = ew.power(ew.absolute(wide), ew.cast(y, wide.element))
    signed = ew.select(ew.cast(y, I1), ew.copysign(size, wide), size)
    return ew.cast(ew.select(ew.equal(y, 0), 1, signed), x.element)


@lifts("math.clampf")
def _clamp(_: Scope, op: Operation, *operands: Value) -> Value:
    return ew.clamp(*alike(*operands))


@lifts("arith.mulsi_extended", "arith.mului_extended")
def _full_product(_: Scope, op: Operation, x: Value, y: Value) -> list[Value]:
    widen = ew.cast if op.name == "arith.mulsi_extended" else ew.cast_unsigned
    wide = element(f"i{2 * x.element.bits}")
    product = ew.mul(*(widen(v, wide) for v in alike(x, y)))
    high = ew.shift_right(product, scalar(x.element.bits, product))
    return [ew.cast(product, x.element), ew.cast(high, x.element)]


@lifts("arith.addui_extended")
def _sum_and_carry(_: Scope, op: Operation, x: Value, y: Value) -> list[Value]:
    x, y = alike(x, y)
    return [ew.add(x, y), ew.greater_unsigned(x, ew.add(x, y))]


@lifts("cf.assert", knows="msg")
def _assert(_: Scope, op: Operation, condition: Value) -> Lifted:
    return Lifted([], [(condition, op.attributes["msg"])])


def _affine_term(index: Affine, loops: Sequence[Value], rank: int) -> Value:
    parts = []
    for term, factor in index.terms:
        if isinstance(term, int):
            part = loops[term]
        else:
            left, by = _affine_term(term.left, loops, rank), term.right
            if term.function == "ceildiv":
                part = ew.floor_div(left * -1, by) * -1
            else:
                part = ew.floor_div(left, by)
                part = left + part * -by if term.function == "mod" else part
        parts.append(part if factor == 1 else part * factor)
    if not parts:
        return reshape(extent(index.offset), [1] * rank)
    first = parts[0] + index.offset if index.offset else parts[0]
    return functools.reduce(ew.add, parts[1:], first)


def apply_map(
    indexing: AffineMap | str, indices: list[Value], rank: int
) -> list[Value]:
    """Each result of an affine map, on index tensors of this rank."""
    if isinstance(indexing, str):
        raise Unsupported("its map is only semi-affine")
    return [_affine_term(result, indices, rank) for result in indexing.results]


@lifts("affine.apply", "affine.min", "affine.max", knows="map")
def _affine(_: Scope, op: Operation, *indices: Value) -> Value:
    combine = ew.minimum if op.name == "affine.min" else ew.maximum
    return functools.reduce(combine, apply_map(op.attributes["map"], list(indices), 0))


@lifts("tensor.splat")
def _splat(scope: Scope, op: Operation, x: Value, *_: Value) -> Value:
    shape = scope.mixed(op.results[0].type.shape or (), op.operands[1:])
    return broadcast(reshape(x, [1] * len(shape)), shape)
