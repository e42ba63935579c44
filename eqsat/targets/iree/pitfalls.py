"""Forms that IREE refuses or gets wrong, and the equal ones that are written instead.

`mend` sees each term as it is about to be written, operands first. These are not rules,
since they are no choice: no cost may prefer the form that goes wrong.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from eqsat.formats.mlir.edits import Register
from eqsat.formats.mlir.emitter import Emitter
from eqsat.formats.mlir.linalg.form import (
    Form,
    Operand,
    argument,
    structured,
    uses_index,
)
from eqsat.formats.mlir.linalg.write_tensors import size, writes
from eqsat.formats.mlir.program import MlirType
from eqsat.ir.affine import AffineMap
from eqsat.ir.graph import kept
from eqsat.ir.sizes import Dim, is_static, product
from eqsat.ir.types import I1, I64, INDEX, Element, Type
from eqsat.ir.value import Value, op, postorder
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops.constants import empty, leaf
from eqsat.targets.iree.special import with_sound_functions

_RESHAPES = ("tensor.collapse_shape", "tensor.expand_shape")


def mend(term: Value) -> Value:
    """An equal term of the same type, which IREE compiles and gets right."""
    term = with_sound_functions(term)
    values = (term, *term.args)
    if any(x.element is INDEX for x in values) and any(x.rank for x in values):
        return _without_index_tensors(term)
    return _fenced(term)


@op
def fence(x: Value, to: Sequence[Dim]) -> Type:
    """A reshape that IREE moves and fuses nothing across. It copies nothing."""
    return x.type.with_shape(to)


@writes(fence)
def _write_fence(e: Emitter, v: Value) -> Register:
    x, result = e.tensor(v.args[0]), MlirType.tensor(v.type)
    vector = MlirType.tensor(Type((v.rank,), INDEX))
    listed = ", ".join([str(size(e, n)) for n in v.shape])
    shape = e.once(f"tensor.from_elements {listed} : {vector}", vector)
    types = f"({x.type}, {vector}) -> {result}"
    return e.emit(f"tensor.reshape {x}({shape}) : {types}", result)


def _is_reshape(x: Value) -> bool:
    return x.op in (mv.reshape, mv.assume) or (
        x.op is kept and x.node.label in _RESHAPES
    )


def _unshaped(x: Value) -> Value:
    """What x is a reshape of, or x."""
    while _is_reshape(x):
        x = x.args[0]
    return x


def _behind_fence(x: Value) -> Value:
    inner = _unshaped(x)
    if inner.is_constant or inner.op is fence or not x.rank:
        return x
    if inner.rank == x.rank:  # MLIR drops a reshape that changes nothing
        inner = mv.reshape(x, (product(x.shape[:-1]), x.shape[-1]))
        inner = mv.reshape(x, (x.type.size,)) if inner is x else inner
    return fence(inner, x.shape)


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
    if _is_product(v):
        made = _packed_rightly(_fencing(v, [i for i in (0, 1) if _joins_heads(v, i)]))
        # The users of an op that stays whole do not see what it is.
        return _behind_fence(made) if v.origin is True else made
    if not _projects(v):
        return v
    inputs = range(v.form.inputs)
    risks = (_splits_product, _masks_product, _fills_stack)
    return _fencing(v, [i for i in inputs if any(risk(v, i) for risk in risks)])


def _fencing(v: Value, positions: Sequence[int]) -> Value:
    operands = [_behind_fence(x) if i in positions else x for i, x in enumerate(v.args)]
    return v if tuple(operands) == v.args else structured(operands, v.form, v.type)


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


def _packed_rightly(v: Value) -> Value:
    """A batch of matmuls, with fences between it and the ops that IREE would pack in."""
    left, right, out = loops = [_loops(v, i) for i in range(3)]
    batch = next((loop for loop in out if loop in left and loop in right), None)
    if batch is None:
        return v
    bits = min(x.element.bits for x in v.args[:2])

    def at_risk(position: int) -> bool:
        x, axes = v.args[position], v.form.maps[position].projection
        others = [loop for loop in loops[position] if loop != batch]
        # What is summed over is padded only in narrow types.
        rows = [loop for loop in others if loop in out] or others * (bits < 32)
        return any(
            _packs_wrongly(x.shape[axes.index(batch)], x.shape[axes.index(loop)], bits)
            and not _stored_apart(x, axes.index(loop) - x.rank)
            for loop in rows
        )

    mended = _fencing(v, [i for i in (0, 1) if at_risk(i)])
    # IREE also packs the other operands of the elementwise ops that follow.
    return _behind_fence(mended) if at_risk(2) else mended


def _stored_apart(x: Value, rows: int) -> bool:
    """Whether x is a transpose of a tensor whose rows do not follow its batch.

    `rows` counts from the last axis.
    """
    inner = _unshaped(x)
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
    x, made = v.args[position], _unshaped(v.args[position])
    if x is made or not _follows_product(made):
        return False
    axes = v.form.maps[position].projection
    followed = [_loops(v, i) for i in range(len(v.form.maps))]
    for _, pieces in mv.reshape_groups(made.shape, x.shape):
        split = [axes[i] for i in pieces if x.shape[i] != 1]
        for pair, loops in itertools.product(itertools.pairwise(split), followed):
            if set(pair) & set(loops) and pair not in itertools.pairwise(loops):
                return True
    return False


def _follows_product(x: Value, depth: int = 3) -> bool:
    """Whether x is a matmul, or elementwise ops on one, which IREE fuses into it."""
    if _is_product(x):
        return True
    if not (depth and _projects(x)) or x.form.reductions:
        return False
    inputs = (y for y in x.args[: x.form.inputs] if y.type.size == x.type.size)
    return any(_follows_product(_unshaped(y), depth - 1) for y in inputs)


def _joins_heads(v: Value, position: int) -> bool:
    """IREE would pack as it joins them, in a buffer that it cannot place if it is dynamic."""
    x, made = v.args[position], _unshaped(v.args[position])
    joined = made.op is structured and made.shape[-1:] != x.shape[-1:]
    return joined and not is_static(x.shape)


def _masks_product(v: Value, position: int) -> bool:
    """IREE would pack the mask like the matmul's result, and cannot pack i1."""
    masks = (x for x in v.args[: v.form.inputs] if x.element is I1 and x.rank)
    return any(masks) and _follows_product(_unshaped(v.args[position]))


# Long rows on the stack.
#
# IREE fuses the passes of a softmax or a norm with the op before them. If that op gathers
# or reads its position, as a causal mask does, IREE keeps 16 rows of its result on the
# stack. It refuses rows that are too long for that, or of a dynamic length.

_LONGEST_ROW = 1024


def _fills_stack(v: Value, position: int) -> bool:
    x, axes = v.args[position], v.form.maps[position].projection
    row = product(
        [n for n, i in zip(x.shape, axes, strict=True) if i in v.form.reductions]
    )
    return (not isinstance(row, int) or row > _LONGEST_ROW) and _reads_position(x)


def _reads_position(x: Value) -> bool:
    """Whether one of the elementwise ops that make x gathers, or reads a position."""
    pending, seen = [_unshaped(x)], set[Value]()
    while pending and len(seen) < 32:
        v = pending.pop(0)
        if v in seen or v.op is not structured or v.form.reductions:
            continue
        seen.add(v)
        if uses_index(v.form.body) or len(v.args) > len(v.form.maps):
            return True
        pending += map(_unshaped, v.args[: v.form.inputs])
    return False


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
