"""Forms that IREE refuses or gets wrong, and the equal ones that are written instead.

`mend` sees each term as it is about to be written, operands first. These are not rules,
since they are no choice: no cost may prefer the form that goes wrong.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from eqsat.formats.mlir.linalg.form import (
    Form,
    Operand,
    argument,
    operands_in,
    structured,
    uses_index,
)
from eqsat.ir.affine import AffineMap
from eqsat.ir.graph import kept
from eqsat.ir.sizes import Dim, is_static, product
from eqsat.ir.types import I1, I64, INDEX, Element, Type
from eqsat.ir.value import Value
from eqsat.ir.walks import postorder
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops.constants import empty, leaf
from eqsat.targets.iree.fences import behind_fence, is_slice, makers, unshaped
from eqsat.targets.iree.indices import with_clamped_indices
from eqsat.targets.iree.reductions import may_reduce_constant, with_sound_reduction
from eqsat.targets.iree.special import with_sound_functions


def mend(term: Value) -> Value:
    """An equal term of the same type, which IREE compiles and gets right."""
    term = with_sound_functions(with_clamped_indices(term))
    values = (term, *term.args)
    if any(x.element is INDEX for x in values) and any(x.rank for x in values):
        return _without_index_tensors(term)
    return _fenced(term)


def _loops(v: Value, position: int) -> list[int]:
    """The loops that an operand follows, less those along an axis of size 1."""
    axes = zip(v.form.maps[position].projection, v.args[position].shape, strict=True)
    return [loop for loop, n in axes if loop is not None and n != 1]


def _projects(v: Value) -> bool:
    """Whether v is a structured op of one result, with no window."""
    return (
        v.op is structured
        and len(v.form.body) == 1
        and all(m.projection is not None for m in v.form.maps)
    )


def _is_product(v: Value) -> bool:
    """Whether v is a matmul that data tiling may pack: one of at most one batch axis."""
    if not (_projects(v) and v.form.inputs == 2 and len(v.form.reductions) == 1):
        return False
    left, right, out = (set(_loops(v, i)) for i in range(3))
    return v.form.body[0].op is ew.add and len(left & right & out) < 2 and left != right


def _fenced(v: Value) -> Value:
    if v.op is mv.slice_ and v.rank > 2 and _follows_product(v.args[0]):
        # IREE moves it up into a batch of matmuls, whose operand it packs on the stack.
        return v.op.build((behind_fence(v.args[0]),), v.attrs)
    if v.op is mv.insert and unshaped(v.args[1]).op in (mv.pad, mv.insert, mv.concat):
        # IREE would write both in one go, and cannot if the outer one leaves gaps.
        return v.op.build((v.args[0], behind_fence(v.args[1])), v.attrs)
    if v.op in (mv.pad, mv.concat):
        # It also writes these in one go with an insertion before them, and loses its gaps.
        operands = (behind_fence(x) if _has_gaps(unshaped(x)) else x for x in v.args)
        return v.op.build(tuple(operands), v.attrs)
    if v.op is not structured or len(v.form.body) != 1:
        return v
    v = with_sound_reduction(_reading_scalars(v))
    v = _fencing(v, range(len(v.form.maps), len(v.args)), _gathers_from_slice)
    inputs = range(v.form.inputs)
    if not _projects(v):
        return _fencing(v, inputs, _slides_over_transpose)
    if not _is_product(v):
        return _fencing(
            v,
            inputs,
            _splits_product,
            _cannot_pack_others,
            _fills_stack,
            _reduces_product,
            may_reduce_constant,
        )
    made = _fencing(v, inputs, _cannot_pack, _pads_batch_as_one)
    # IREE also packs the other operands of the elementwise ops that follow. And the
    # users of an op that stays whole do not see what it is.
    return behind_fence(made) if _pads_batch_as_one(v, 2) or v.origin is True else made


def _has_gaps(v: Value) -> bool:
    return v.op is mv.insert and any(step != 1 for step in v.steps)


def _fencing(v: Value, positions: range, *risks: Callable[[Value, int], bool]) -> Value:
    """v, with a fence before each of these operands that runs one of the risks."""
    operands = [
        behind_fence(x) if i in positions and any(risk(v, i) for risk in risks) else x
        for i, x in enumerate(v.args)
    ]
    return v if tuple(operands) == v.args else structured(operands, v.form, v.type)


def _reading_scalars(v: Value) -> Value:
    """IREE cannot make a tensor of a scalar i1, such as a comparison of two sizes."""
    operands, maps = list(v.args), list(v.form.maps)
    for i, x in enumerate(v.args[: v.form.inputs]):
        if x.rank and x.element is I1 and not unshaped(x).rank:
            operands[i], maps[i] = unshaped(x), AffineMap(v.form.loops, ())
    if tuple(operands) == v.args:
        return v
    return structured(operands, v.form.generic._replace(maps=tuple(maps)), v.type)


def _gathers_from_slice(v: Value, position: int) -> bool:
    """IREE gathers from the slice where it lies, and cannot if that has gaps."""
    return is_slice(unshaped(v.args[position]))


def _slides_over_transpose(v: Value, position: int) -> bool:
    """IREE folds the transpose into the convolution, which it then does not vectorize."""
    made = unshaped(v.args[position])
    if v.form.maps[position].projection is not None or not _projects(made):
        return False
    out = _loops(made, made.form.inputs)
    reads = (_loops(made, i) for i in range(made.form.inputs))
    permutes = any(loops != out and sorted(loops) == sorted(out) for loops in reads)
    return permutes and bool(v.form.reductions)


# Padding that is packed in the wrong place.
#
# Data tiling packs each matrix of a batch into tiles, and pads its rows to a whole tile.
# Where the op before works row by row, IREE first joins the batch and the rows into one
# axis, and then packs that: the padding lands after the last matrix, not after each. It
# only checks that the number of tiles is the same, and not even that if a size is dynamic.


def _packs_wrongly(batch: Dim, rows: Dim, bits: int) -> bool:
    if not isinstance(rows, int):
        return True
    tiles = (2, 4, 8, 16) if bits >= 32 else (2, 4, 8, 16, 32)
    matrices = batch if isinstance(batch, int) else 1
    return any(0 < matrices * (-rows % tile) < tile for tile in tiles)


def _pads_batch_as_one(v: Value, position: int) -> bool:
    left, right, out = loops = [_loops(v, i) for i in range(3)]
    batch = next((loop for loop in out if loop in left and loop in right), None)
    if batch is None:
        return False
    x, axes = v.args[position], v.form.maps[position].projection
    bits = min(y.element.bits for y in v.args[:2])
    others = [loop for loop in loops[position] if loop != batch]
    # What is summed over is padded only in narrow types.
    rows = [loop for loop in others if loop in out] or others * (bits < 32)
    return any(
        _packs_wrongly(x.shape[axes.index(batch)], x.shape[axes.index(loop)], bits)
        and not _stored_apart(x, axes.index(loop) - x.rank)
        for loop in rows
    )


def _stored_apart(x: Value, rows: int) -> bool:
    """Whether x is a transpose of a tensor whose rows do not follow its batch.

    `rows` counts from the last axis.
    """
    inner = unshaped(x)
    moves = _projects(inner) and inner.form.inputs == 1 and not inner.form.reductions
    if not (moves and inner.form.body[0] is argument(0, x.element)):
        return False
    if inner.shape[-2:] != x.shape[-2:] or 1 in x.shape[-2:] or x.rank != 3:
        return False
    stored, made = _loops(inner, 0), _loops(inner, 1)
    whole = len(stored) == len(made) > 2
    return whole and (made[-3], made[rows]) not in itertools.pairwise(stored)


# A matmul whose result is split into heads.
#
# IREE moves a reshape up into the matmul before it. If the next op then reorders the
# pieces of an axis, or treats them differently, they cannot be joined again, and a matmul
# with two axes of columns is not packed. It runs at half the speed, and if it feeds a
# packed matmul with rows to pad, IREE refuses the pair for "large vector sizes".


def _splits_product(v: Value, position: int) -> bool:
    x, made = v.args[position], unshaped(v.args[position])
    pointwise = (m for m in makers(made) if m.type.size == made.type.size)
    if x is made or not (_follows_product(made) or any(map(_is_pointwise, pointwise))):
        return False
    axes = v.form.maps[position].projection
    followed = [_loops(v, i) for i in range(len(v.form.maps))]
    for _, pieces in mv.reshape_groups(made.shape, x.shape):
        split = [axes[i] for i in pieces if x.shape[i] != 1]
        if (
            len(split) > 1
            and followed[position] != followed[-1]
            and not v.form.reductions
        ):
            return True
        for pair, loops in itertools.product(itertools.pairwise(split), followed):
            if set(pair) & set(loops) and pair not in itertools.pairwise(loops):
                return True
    return False


def _is_pointwise(v: Value) -> bool:
    """Whether v is a convolution with 1x1 filters, of which IREE makes a matmul."""
    slides = v.form.inputs == 2 and v.form.maps[0].projection is None
    if not slides or v.form.maps[1].projection is None:
        return False
    return len({*v.form.reductions} & {*_loops(v, 1)}) == 1


def _follows_product(x: Value) -> bool:
    """Whether x is a matmul, or elementwise ops on one, which IREE fuses into it."""
    sizes = x.type.size, unshaped(x).type.size  # a dynamic one may have two names
    return any(_is_product(v) and v.type.size in sizes for v in makers(x))


# Packing that IREE fuses into the op before, and then cannot compile.


def _cannot_pack(v: Value, position: int) -> bool:
    """Whether IREE would pack an operand as it is made, in a way that it then refuses."""
    x, made = v.args[position], unshaped(v.args[position])
    dynamic = not is_static(x.shape)
    before, after = ([n for n in y.shape if n != 1] for y in (made, x))
    if dynamic and ((made.op is structured and before != after) or is_slice(made)):
        return True
    # After a softmax or a norm, it may pack whole rows as one vector. An op that stays
    # whole does not see what makes its operands.
    reduced = any(m.form.reductions and not _is_product(m) for m in makers(x))
    return reduced or (v.origin is True and (dynamic or len(_loops(v, position)) < 2))


def _cannot_pack_others(v: Value, position: int) -> bool:
    """IREE also packs what a matmul's result is combined with.

    It refuses i1, and what is made from i1. Where any size of the matmul is dynamic, it
    may crash on what another op makes, and refuses a slice.
    """
    others = (x for i, x in enumerate(v.args[: v.form.inputs]) if i != position)
    factors = (x for m in makers(v.args[position]) if _is_product(m) for x in m.args)
    dynamic = not all(is_static(x.shape) for x in (v, *factors))
    refused = (
        any(y.element is I1 for y in (x, *(a for m in makers(x) for a in m.args)))
        or (dynamic and (unshaped(x).op is structured or is_slice(unshaped(x))))
        for x in others
        if x.rank
    )
    return any(refused) and _follows_product(v.args[position])


def _reduces_product(v: Value, position: int) -> bool:
    """A norm that unpacks its own input takes five times as long to run, and to compile."""
    return bool(v.form.reductions) and _follows_product(v.args[position])


# Long rows on the stack.
#
# IREE fuses the passes of a softmax or a norm with the op before them. If that op gathers
# or reads its position, as a causal mask does, or is the end of another softmax, IREE
# keeps 16 rows of its result on the stack. It refuses rows that are too long for that,
# or of a dynamic length.

_LONGEST_ROW = 1024


def _fills_stack(v: Value, position: int) -> bool:
    x, axes = v.args[position], v.form.maps[position].projection
    row = product(
        [n for n, i in zip(x.shape, axes, strict=True) if i in v.form.reductions]
    )
    if isinstance(row, int) and row <= _LONGEST_ROW:
        return False
    earlier = sum(bool(m.form.reductions) and not _is_product(m) for m in makers(x))
    unseen = unshaped(x).op in (leaf, kept)  # an op that stays whole may make it
    if unseen or earlier > (v.form.body[0].op is ew.add):
        return True
    forms = (m.form for m in makers(x) if not m.form.reductions)
    return any(uses_index(form.body) or _gathers(form) for form in forms)


def _gathers(form: Form) -> bool:
    return any(p >= len(form.maps) for p in operands_in(form.body))


# Tensors of `index`.
#
# IREE refuses one between two dispatches. So each is made as i64 and converted by one
# more op, which those that read it look through. That op is written only for a result.


def _converted(x: Value, to: Element) -> Value:
    if x.is_constant or x.element is to:
        return ew.cast(x, to)
    body, type_ = ew.cast(argument(0, x.element), to), Type(x.shape, to)
    form = Form((AffineMap.identity(x.rank),) * 2, 1, (), (body,))
    return structured([x, empty(type_)], form, type_)


def _as_integers(x: Value) -> Value:
    """x in i64, if it is a tensor of indices that is known in that type too."""
    if x.element is not INDEX or (x.is_constant and not x.rank):
        return x
    if x.op is empty:
        return empty(Type(x.shape, I64))
    if x.is_constant:
        return ew.cast(x, I64)
    known = x.op is structured and x.args[0].element is I64
    return x.args[0] if known and x is _converted(x.args[0], INDEX) else x


def _without_index_tensors(v: Value) -> Value:
    operands = [_as_integers(x) for x in v.args]
    if v.op is structured and len(v.form.body) == 1:
        if tuple(operands) == v.args:
            return _fenced(v)
        made = _fenced(_over_integers(v, operands))
    elif v.op in (kept, structured) or not operands or v.element is not INDEX:
        return v
    else:  # it moves elements, of which some may be sizes
        operands = [x if x.rank else _converted(x, I64) for x in operands]
        if any(x.element is not I64 for x in operands):
            return v
        made = v.op.build(tuple(operands), v.attrs)
    return made if made.element is v.element else _converted(made, INDEX)


def _over_integers(v: Value, operands: Sequence[Value]) -> Value:
    """A structured op that converts each index as it reads or writes it."""
    form: Form = v.form
    built: dict[Value, Value] = {}
    for term in postorder([*form.body, *(c for c, _ in form.checks)], constants=False):
        if term.op is leaf and isinstance(term.key, Operand):
            new = leaf(term.key, Type(term.shape, operands[term.key.position].element))
        else:
            new = term.op.build(tuple(built.get(a, a) for a in term.args), term.attrs)
        built[term] = new if new.rank else ew.cast(new, term.element)
    result = operands[form.inputs].element
    body = ew.cast(built.get(form.body[0], form.body[0]), result)
    checks = tuple((built.get(c, c), message) for c, message in form.checks)
    form = form.generic._replace(body=(body,), checks=checks)
    return structured(operands, form, Type(v.shape, result))
