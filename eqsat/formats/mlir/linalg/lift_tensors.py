"""The meaning of `tensor` ops, and of the Linalg ops that have no indexing maps."""

from __future__ import annotations

from collections.abc import Sequence

from eqsat.errors import Unsupported, require
from eqsat.formats.mlir.linalg.form import Body, Form, index
from eqsat.formats.mlir.linalg.loops import Space
from eqsat.formats.mlir.program import Operation, Ssa
from eqsat.formats.mlir.scope import Lifted, Scope, lifts
from eqsat.formats.mlir.shapes import as_size, as_sizes
from eqsat.ir.affine import AffineMap, inverse
from eqsat.ir.sizes import Dim, is_static, product
from eqsat.ir.types import I1, INDEX, Type
from eqsat.ir.value import Value
from eqsat.ops import movement as mv
from eqsat.ops import winograd
from eqsat.ops.arithmetic import add, cast, greater, greater_equal, mul, or_
from eqsat.ops.constants import constant, empty, extent, iota, splat_of
from eqsat.ops.reductions import softmax


def _shape(scope: Scope, op: Operation, sizes: Sequence[Ssa]) -> list[Dim]:
    return scope.mixed(op.results[0].type.shape or (), sizes)


@lifts("tensor.empty")
def _empty(scope: Scope, op: Operation, *_: Value) -> Value:
    element = op.results[0].type.element
    assert element
    return empty(Type(tuple(_shape(scope, op, op.operands)), element))


@lifts("tensor.cast")
def _cast(_: Scope, op: Operation, x: Value) -> Value:
    return x


@lifts("tensor.dim", "memref.dim")
def _dim(_: Scope, op: Operation, x: Value, axis: Value) -> Value:
    position = as_size(axis)
    if isinstance(position, int):
        require(0 <= position < x.rank, f"there is no axis {position}")
        return extent(x.shape[position])
    sizes = mv.concat([mv.reshape(extent(n), [1]) for n in x.shape], 0)
    return mv.gather([sizes, axis])


@lifts("tensor.rank", "memref.rank")
def _rank(_: Scope, op: Operation, x: Value) -> Value:
    return extent(x.rank)


@lifts("tensor.collapse_shape", knows="reassociation")
def _collapse(_: Scope, op: Operation, x: Value) -> Value | Lifted:
    groups = op.attributes["reassociation"]
    shape = [product([x.shape[i] for i in group]) for group in groups]
    if x.op is mv.assume and sum(not is_static([n]) for n in shape) == 1:
        # To join two dynamic axes, torch-mlir casts one of them to size 1. Counting the
        # elements gives the same size where that is true, and the one meant elsewhere.
        [source] = x.args
        if any(n == 1 != m for n, m in zip(x.shape, source.shape, strict=True)):
            joined = mv.reshape(source, _inferred(shape, source.type.size))
            return Lifted([joined], repaired=True)
    return mv.reshape(x, shape)


def _inferred(shape: Sequence[Dim], count: Dim) -> list[Dim]:
    """Where one size is dynamic, it follows from the number of elements."""
    known: list[Dim] = [n for n in shape if isinstance(n, int)]
    if len(known) != len(shape) - 1 or 0 in known or count % product(known) != 0:
        return list(shape)
    return [n if isinstance(n, int) else count // product(known) for n in shape]


@lifts("tensor.expand_shape", knows="reassociation static_output_shape")
def _expand(scope: Scope, op: Operation, x: Value, *_: Value) -> Value:
    shape = scope.mixed(op.attributes["static_output_shape"], op.operands[1:])
    for size, group in zip(x.shape, op.attributes["reassociation"], strict=True):
        run = slice(group[0], group[-1] + 1)
        shape[run] = _inferred(shape[run], size)
    return mv.reshape(x, shape)


@lifts("tensor.reshape")
def _reshape(_: Scope, op: Operation, x: Value, shape: Value) -> Value:
    declared = op.results[0].type.shape
    if declared is not None and None not in declared:
        return mv.reshape(x, [n or 0 for n in declared])
    sizes = as_sizes(shape)
    stated = zip(declared or sizes, sizes, strict=True)
    return mv.reshape(
        x, _inferred([m if n is None else n for n, m in stated], x.type.size)
    )


def slice_geometry(
    scope: Scope, op: Operation
) -> tuple[list[Dim], list[Dim], list[Dim]]:
    """The offsets, sizes and strides of a slice or a subview."""
    offsets, sizes, strides = (
        scope.mixed(op.attributes[f"static_{name}"], group)
        for name, group in zip(
            ("offsets", "sizes", "strides"), op.operand_groups()[-3:], strict=True
        )
    )
    return offsets, sizes, strides


def reduced_shape(sizes: Sequence[Dim], op: Operation) -> list[Dim]:
    """The sizes of a slice, less the axes of size 1 that its result drops."""
    declared, shape = list(op.results[0].type.shape or ()), []
    for size, stated in zip(sizes, op.attributes["static_sizes"], strict=True):
        if stated != 1 or declared[:1] == [1]:
            shape.append(size)
            declared = declared[1:]
    return shape


@lifts("tensor.extract_slice", knows="static_offsets static_sizes static_strides")
def _extract_slice(scope: Scope, op: Operation, x: Value, *_: Value) -> Value:
    offsets, sizes, strides = slice_geometry(scope, op)
    return mv.reshape(mv.slice_(x, offsets, sizes, strides), reduced_shape(sizes, op))


@lifts("tensor.insert_slice", knows="static_offsets static_sizes static_strides")
def _insert_slice(
    scope: Scope, op: Operation, part: Value, x: Value, *_: Value
) -> Value:
    offsets, sizes, strides = slice_geometry(scope, op)
    part = mv.reshape(part, sizes)
    background = splat_of(x) if x.op is mv.broadcast else None
    axes = list(zip(x.shape, offsets, sizes, strides, strict=True))
    high = [n - (start + (size - 1) * step + 1) for n, start, size, step in axes]
    if background is None or not is_static([*offsets, *strides, *high]) or 0 in sizes:
        return mv.insert(x, part, offsets, strides)
    gaps = [int(step) - 1 for step in strides]
    return mv.pad(part, constant(background, x.element), offsets, high, gaps)


def _generated(
    scope: Scope, op: Operation, type_: Type, reached: Value | None = None
) -> Value:
    """The tensor whose elements the op's region computes, at the indices `reached`."""
    body = Body(scope, 1)
    body.values.update({ssa: index(i) for i, ssa in enumerate(op.body.arguments)})
    [term] = body.run(op.body, reached)
    if body.checks:
        raise Unsupported("its body asserts")
    form = Form((AffineMap.identity(type_.rank),), 0, (), (term,))
    space = Space(form, [empty(type_), *map(scope.value, body.captured)])
    return space.whole(term, list(range(type_.rank)))


@lifts("tensor.generate")
def _generate(scope: Scope, op: Operation, *_: Value) -> Value:
    return _generated(scope, op, _empty(scope, op).type)


@lifts("tensor.pad", knows="static_low static_high")
def _pad(scope: Scope, op: Operation, x: Value, *_: Value) -> Lifted:
    lows, highs = op.operand_groups()[1:]
    low = scope.mixed(op.attributes["static_low"], lows)
    high = scope.mixed(op.attributes["static_high"], highs)
    shape = [a + n + b for a, n, b in zip(low, x.shape, high, strict=True)]
    outside = constant(False, I1)
    for i, (start, n) in enumerate(zip(low, x.shape, strict=True)):
        past = greater_equal(index(i), extent(start + n))
        outside = or_(outside, or_(greater(extent(start), index(i)), past))
    border = _generated(scope, op, x.type.with_shape(shape), outside)
    # MLIR does not define negative padding, but torch-mlir writes it for a crop.
    before, after = (
        [max(-p, 0) if isinstance(p, int) else 0 for p in side] for side in (low, high)
    )
    kept = [n - a - b for n, a, b in zip(x.shape, before, after, strict=True)]
    if any(isinstance(n, int) and n < 0 for n in kept):
        return Lifted([border], repaired=True)
    x = mv.slice_(x, before, kept)
    low, high = (
        [p + cut for p, cut in zip(*side, strict=True)]
        for side in ((low, before), (high, after))
    )
    if mv.unbroadcast(border).type.size == 1:
        padded = mv.pad(x, mv.reshape(mv.unbroadcast(border), ()), low, high)
    else:
        padded = mv.insert(border, x, low)
    return Lifted([padded], repaired=any(before + after))


@lifts("tensor.concat", knows="dim")
def _concat(_: Scope, op: Operation, *xs: Value) -> Value:
    return mv.joined(xs, op.attributes["dim"])


@lifts("tensor.from_elements")
def _from_elements(scope: Scope, op: Operation, *xs: Value) -> Value:
    if not xs:
        return _empty(scope, op)
    return mv.reshape(
        mv.concat([mv.reshape(x, [1]) for x in xs], 0), _shape(scope, op, ())
    )


@lifts("tensor.extract")
def _extract(_: Scope, op: Operation, x: Value, *indices: Value) -> Value:
    return mv.gather([x, *indices]) if indices else x


@lifts("tensor.insert")
def _insert(scope: Scope, op: Operation, item: Value, x: Value, *_: Value) -> Value:
    starts = [scope.size(v) for v in op.operands[2:]]
    return mv.insert(x, mv.reshape(item, [1] * x.rank), starts)


def _coordinates(indices: Value) -> list[Value]:
    """The last axis of `indices` taken apart."""
    *batch, count = indices.shape
    parts = (mv.slice_axis(indices, len(batch), i, 1) for i in range(int(count)))
    return [mv.reshape(cast(part, INDEX), batch) for part in parts]


@lifts("tensor.gather", knows="gather_dims unique")
def _gather(_: Scope, op: Operation, x: Value, indices: Value) -> Value:
    given = dict(zip(op.attributes["gather_dims"], _coordinates(indices), strict=True))
    batch = indices.shape[:-1]
    found = mv.gather(
        [
            x,
            *(
                mv.reshape(given[i], (*batch, *[1] * x.rank))
                if i in given
                else mv.along(iota(n), len(batch) + i, len(batch) + x.rank)
                for i, n in enumerate(x.shape)
            ),
        ]
    )
    if len(op.results[0].type.shape or ()) == found.rank:
        return found
    rest = [n for i, n in enumerate(x.shape) if i not in given]
    return mv.reshape(found, (*batch, *rest))


@lifts("tensor.scatter", knows="scatter_dims unique")
def _scatter(_: Scope, op: Operation, part: Value, x: Value, indices: Value) -> Value:
    """The scattered axes go first and become one, as in TOSA's scatter."""
    axes, count = op.attributes["scatter_dims"], product(indices.shape[:-1])
    perm = [*axes, *(i for i in range(x.rank) if i not in axes)]
    x, (rows, *others) = mv.transpose(x, perm), _coordinates(indices)
    for size, index_ in zip(x.shape[1:], others, strict=False):
        rows = add(mul(rows, mv.reshape(extent(size), [1] * rows.rank)), index_)
    height, width = product(x.shape[: len(axes)]), product(x.shape[len(axes) :])
    done = mv.scatter(
        mv.reshape(x, (1, height, width)),
        mv.reshape(rows, (1, count)),
        mv.reshape(part, (1, count, width)),
    )
    return mv.transpose(mv.reshape(done, x.shape), inverse(perm))


def _packing(
    scope: Scope, op: Operation, rank: int
) -> tuple[dict[int, Dim], list[int]]:
    """Each tiled axis's tile, and the packed order of the axes once they are split."""
    stated = op.attributes["static_inner_tiles"]
    dynamic = op.operands[len(op.operands) - sum(n < 0 for n in stated) :]
    tiles = dict(
        zip(op.attributes["inner_dims_pos"], scope.mixed(stated, dynamic), strict=True)
    )
    position = [i + sum(j < i for j in tiles) for i in range(rank)]
    outer = op.attributes.get("outer_dims_perm") or range(rank)
    return tiles, [position[i] for i in outer] + [position[i] + 1 for i in tiles]


@lifts("linalg.pack", knows="inner_dims_pos outer_dims_perm static_inner_tiles")
def _pack(scope: Scope, op: Operation, x: Value, out: Value, *rest: Value) -> Value:
    tiles, perm = _packing(scope, op, x.rank)
    split = [out.shape[i] for i in inverse(perm)]
    sizes = iter(split)
    whole = [next(sizes) * (next(sizes) if i in tiles else 1) for i in range(x.rank)]
    if op.operand_groups()[2]:
        high = [m - n for m, n in zip(whole, x.shape, strict=True)]
        x = mv.pad(x, rest[0], [0] * x.rank, high)
    return mv.transpose(mv.reshape(x, split), perm)


@lifts("linalg.unpack", knows="inner_dims_pos outer_dims_perm static_inner_tiles")
def _unpack(scope: Scope, op: Operation, x: Value, out: Value, *_: Value) -> Value:
    tiles, perm = _packing(scope, op, out.rank)
    x = mv.transpose(x, inverse(perm))
    sizes = iter(x.shape)
    whole = [next(sizes) * (next(sizes) if i in tiles else 1) for i in range(out.rank)]
    return mv.slice_(mv.reshape(x, whole), [0] * out.rank, out.shape)


@lifts("linalg.softmax", knows="dimension")
def _softmax(_: Scope, op: Operation, x: Value, out: Value) -> Value:
    return softmax(x, op.attributes["dimension"])


def _tiles(op: Operation, sizes: Sequence[Dim]) -> winograd.Tiles:
    tile = winograd.TILES[op.attributes["fmr"]]
    rows, columns = (winograd.F_1_1 if n == 1 else tile for n in sizes)
    return rows, columns


@lifts("linalg.winograd_filter_transform", knows="fmr")
def _filter_transform(_: Scope, op: Operation, w: Value, out: Value) -> Value:
    return winograd.winograd_filter(w, _tiles(op, out.shape[:2]))


@lifts("linalg.winograd_input_transform", knows="fmr")
def _input_transform(_: Scope, op: Operation, x: Value, out: Value) -> Value:
    tiles = _tiles(op, out.shape[:2])
    used = [n * t.m + t.r - 1 for n, t in zip(out.shape[2:4], tiles, strict=True)]
    return winograd.winograd_input(
        mv.slice_(x, [0] * 4, (x.shape[0], *used, x.shape[3])), tiles
    )


@lifts("linalg.winograd_output_transform", knows="fmr")
def _output_transform(_: Scope, op: Operation, y: Value, out: Value) -> Lifted:
    tiles = _tiles(op, y.shape[:2])
    shape = winograd.winograd_output(y, mv.full([1] * 4, 0, y.element), tiles).shape
    init = mv.full(shape, 0, out.element) if out.op is empty else mv.assume(out, shape)
    result = winograd.winograd_output(y, mv.unbroadcast(init), tiles)
    return Lifted([result], exact=False, repaired=out.op is empty)
