"""Constants, sizes and the ops of the `tensor` dialect."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from eqsat.formats.mlir.edits import Register
from eqsat.formats.mlir.emitter import Emitter, number
from eqsat.formats.mlir.program import MlirType
from eqsat.ir.registry import Registry
from eqsat.ir.sizes import (
    Apply,
    Atom,
    Dim,
    Shape,
    Size,
    bounds,
    is_static,
    larger,
    product,
)
from eqsat.ir.types import I1, INDEX, Type
from eqsat.ir.value import Op, Value
from eqsat.ops import movement as mv
from eqsat.ops import winograd
from eqsat.ops.constants import array_of, constant, empty, extent

_INDEX = MlirType.scalar(INDEX)
Write = Callable[[Emitter, Value], Register]
WRITERS: Registry[Op[...], Write] = Registry()
writes = WRITERS.of


def write_constant(e: Emitter, v: Value, wanted: MlirType) -> Register:
    if wanted.kind != "scalar":
        return e.hoist(f"arith.constant {e.elements(v)}", MlirType.tensor(v.type))
    item, type_ = array_of(v).reshape(()), MlirType.scalar(v.element)
    if v.element.kind == "complex":
        part = v.element.part
        parts = ", ".join(f"{number(p, part)} : {part}" for p in (item.real, item.imag))
        return e.hoist(f"complex.constant [{parts}] : {type_}", type_)
    suffix = "" if v.element.kind == "bool" else f" : {type_}"
    return e.hoist(
        f"arith.constant {number(np.asarray(item), v.element)}{suffix}", type_
    )


def _divisor(e: Emitter, dim: Size) -> Register:
    """A size, or 1 in place of 0, which would kill the process."""
    if bounds(dim)[0] >= 0:
        return size(e, larger(dim, 1))
    given, truth = size(e, dim), MlirType.scalar(I1)
    is_zero = e.once(f"arith.cmpi eq, {given}, {size(e, 0)} : index", truth)
    return e.once(f"arith.select {is_zero}, {size(e, 1)}, {given} : index", _INDEX)


def _atom(e: Emitter, atom: Atom) -> Register:
    if isinstance(atom, Apply):
        op = "arith.maxsi" if atom.function == "max" else "arith.floordivsi"
        left, right = size(e, atom.left), size(e, atom.right)
        if atom.function != "max" and isinstance(atom.right, Size):
            right = _divisor(e, atom.right)
        return e.once(f"{op} {left}, {right} : index", _INDEX)
    number, axis = e.axes.get(atom, (atom.source, atom.axis))
    source = e.existing(number)
    if axis is None:
        return source
    dim = f"{source.type.kind}.dim {source}, {size(e, axis)} : {source.type}"
    return e.once(dim, _INDEX)


def size(e: Emitter, dim: Dim) -> Register:
    """An index that holds this size."""
    if not isinstance(dim, Size):
        return e.scalar(constant(dim, INDEX))

    def joined(op: str, parts: Sequence[Register]) -> Register:
        return functools.reduce(
            lambda a, b: e.once(f"arith.{op} {a}, {b} : index", _INDEX), parts
        )

    products = [
        [*(_atom(e, a) for a in atoms), *([size(e, n)] if n != 1 or not atoms else [])]
        for atoms, n in dim.terms
    ]
    return joined("addi", [joined("muli", factors) for factors in products])


def _mixed(e: Emitter, dims: Sequence[Dim]) -> str:
    listed = (str(size(e, n) if isinstance(n, Size) else n) for n in dims)
    return f"[{', '.join(listed)}]"


def new_empty(e: Emitter, type_: Type) -> Register:
    sizes = _mixed(e, [n for n in type_.shape if isinstance(n, Size)])[1:-1]
    made = MlirType.tensor(type_)
    return e.emit(f"tensor.empty({sizes}) : {made}", made)


@writes(empty)
def _empty(e: Emitter, v: Value) -> Register:
    return new_empty(e, v.type)


@writes(extent)
def _extent(e: Emitter, v: Value) -> Register:
    return size(e, v.size)


@writes(mv.assume)
def _assume(e: Emitter, v: Value) -> Register:
    return e.converted(e(v.args[0]), MlirType.tensor(v.type))


def reassociation(many: Shape, few: Shape) -> list[list[int]] | None:
    """The runs of axes in `many` that make up each axis of `few`, if there are any."""
    groups: list[list[int]] = []
    axis = 0
    for position, wanted in enumerate(few):
        group: list[int] = []
        while not group or product([many[i] for i in group]) != wanted:
            if axis == len(many):
                return None
            group.append(axis)
            axis += 1
        # An axis of size 1 could go either way. It joins a lone axis, as in Linalg.
        spare = many[axis : axis + 1] == (1,) and few[position + 1 :][:1] != (1,)
        if spare and len(group) == 1:
            group.append(axis)
            axis += 1
        groups.append(group)
    if any(n != 1 for n in many[axis:]):
        return None
    if groups:
        groups[-1] += range(axis, len(many))
    return groups


def _regrouped(e: Emitter, x: Register, have: Type, to: Shape) -> Register | None:
    """x in another shape, by one collapse or one expansion."""
    if have.shape == to:
        return x
    result = MlirType.tensor(have.with_shape(to))
    types = f"{x.type} into {result}"
    if len(to) < have.rank and (groups := reassociation(have.shape, to)) is not None:
        return e.emit(f"tensor.collapse_shape {x} {groups} : {types}", result)
    if len(to) > have.rank and (groups := reassociation(to, have.shape)) is not None:
        if any(sum(not is_static([to[i]]) for i in run) > 1 for run in groups):
            return None  # upstream crashes on such an expansion of a memref
        shape = f"output_shape {_mixed(e, to)}"
        return e.emit(f"tensor.expand_shape {x} {groups} {shape} : {types}", result)
    return None


@writes(mv.reshape)
def _reshape(e: Emitter, v: Value) -> Register:
    [source], result = v.args, MlirType.tensor(v.type)
    x = e.tensor(source)
    if direct := _regrouped(e, x, source.type, v.shape):
        return direct
    runs = mv.reshape_groups(source.shape, v.shape)
    sizes = [product([source.shape[i] for i in run]) for run, _ in runs]
    shared = source.type.with_shape([n for n in sizes if n != 1])
    if (flat := _regrouped(e, x, source.type, shared.shape)) and (
        whole := _regrouped(e, flat, shared, v.shape)
    ):
        return whole
    vector = MlirType.tensor(Type((v.rank,), INDEX))
    listed = ", ".join([str(size(e, n)) for n in v.shape])
    shape = e.emit(f"tensor.from_elements {listed} : {vector}", vector)
    types = f"({x.type}, {vector}) -> {result}"
    return e.emit(f"tensor.reshape {x}({shape}) : {types}", result)


def _place(e: Emitter, v: Value, sizes: Shape) -> str:
    return " ".join([_mixed(e, dims) for dims in (v.starts, sizes, mv.steps_of(v))])


@writes(mv.slice_)
def _slice(e: Emitter, v: Value) -> Register:
    x, result = e.tensor(v.args[0]), MlirType.tensor(v.type)
    place = _place(e, v, v.shape)
    return e.emit(f"tensor.extract_slice {x}{place} : {x.type} to {result}", result)


@writes(mv.insert)
def _insert(e: Emitter, v: Value) -> Register:
    x, part = map(e.tensor, v.args)
    place, types = _place(e, v, v.args[1].shape), f"{part.type} into {x.type}"
    return e.emit(f"tensor.insert_slice {part} into {x}{place} : {types}", x.type)


@writes(mv.pad)
def _pad(e: Emitter, v: Value) -> Register:
    x, value = e.tensor(v.args[0]), e.scalar(v.args[1])
    axes = zip(v.shape, v.args[0].shape, v.low, v.high, strict=True)
    # MLIR infers a dynamic size wherever one of its three parts is.
    shape = [next((n for n in axis if not is_static([n])), axis[0]) for axis in axes]
    result = MlirType.tensor(v.type.with_shape(shape))
    indices = ", ".join(f"%i{i}: index" for i in range(v.rank))
    return e.emit(
        f"tensor.pad {x} low{_mixed(e, v.low)} high{_mixed(e, v.high)} "
        f"{{ ^bb0({indices}): tensor.yield {value} : {value.type} }} "
        f": {x.type} to {result}",
        result,
    )


@writes(mv.concat)
def _concat(e: Emitter, v: Value) -> Register:
    return e.call(f"tensor.concat dim({v.axis})", [*map(e.tensor, v.args)], "", v.type)


@writes(winograd.winograd_filter, winograd.winograd_input, winograd.winograd_output)
def _transform(e: Emitter, v: Value) -> Register:
    x = e.tensor(v.args[0])
    out = e.tensor(v.args[1]) if v.args[1:] else new_empty(e, v.type)
    tile = max(v.tiles, key=lambda t: t.r)
    operands = f"ins({x} : {x.type}) outs({out} : {out.type}) -> {out.type}"
    return e.emit(f"linalg.{v.op.name}_transform fmr({tile}) {operands}", out.type)
