"""Which keys a constant mask hides from whole blocks of queries, as a causal one does.

A hidden key still counts where the others' scores are as low, as in a row of padding, or
where its own is huge or NaN. So a block skips such keys only if it finds none of that.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence

import numpy as np

from eqsat.ir.data import compact
from eqsat.ir.sizes import Dim, is_static, static
from eqsat.ir.types import Array
from eqsat.ir.value import Value
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops.constants import array_of, splat_of
from eqsat.targets.cpu.kernels.code import Code, Vector
from eqsat.targets.cpu.kernels.epilogue import Group
from eqsat.targets.cpu.kernels.layouts import Placed
from eqsat.targets.cpu.kernels.loops import Number

#: A mask hides a key by a score this low, or by adding so much.
_HIDING = -1e30
#: A hidden score that was below this has a power of 0, beside any above its negative.
ORDINARY = -_HIDING / 10
#: Each only rises or only falls with an operand, while the others stay.
_MONOTONE = (
    *(ew.add, ew.sub, ew.mul, ew.negate, ew.maximum, ew.minimum, ew.clamp),
    *(ew.tanh, ew.sigmoid, mv.reshape),
)


def _visible(step: Value) -> Array | None:
    """Which scores a step leaves in play, if it is a constant mask."""
    if step.op is ew.add:
        mask = next((x for x in step.args if x.is_constant), None)
        return ~(compact(array_of(mask)) <= _HIDING) if mask else None
    if step.op is ew.select and step.args[0].is_constant:
        for side, shown in ((2, True), (1, False)):
            if (number := splat_of(step.args[side])) is not None and number <= _HIDING:
                return np.asarray(compact(array_of(step.args[0])) == shown)
    return None


def _is_monotone(scores: Group) -> bool:
    """Whether the highest score comes from the highest product, or from the lowest."""
    for before, step in itertools.pairwise((scores.root, *scores.steps)):
        own = [i for i, x in enumerate(step.args) if x in (scores.root, *scores.steps)]
        allowed = {ew.div: (0,), ew.select: (1, 2)}.get(step.op, ())
        if len(own) != 1 or step.args[own[0]] is not before:
            return False
        if step.op not in _MONOTONE and own[0] not in allowed:
            return False
    return True


def unmasked(scores: Group) -> Value:
    """The scores before the mask that `visible_keys` found."""
    terms = (scores.root, *scores.steps)
    return [x for x, v in itertools.pairwise(terms) if v.op is not mv.reshape][-1]


def magnitudes(
    code: Code,
    place: Placed,
    matrix: Sequence[Number],
    rows: tuple[Number, Number],
    width: Dim,
) -> Vector:
    """The sum of the absolute values in a range of rows of a matrix, or more."""
    start, stop = rows
    whole = isinstance(width, int) and width >= code.lanes
    whole = whole and place.layout.runs(code.lanes)
    step, total = code.lanes if whole else 1, [code.splat(0)]
    # Several sums go on side by side, since each must wait for its last step.
    total *= -(-int(width) // step) if whole else 1
    for row in code.range(stop, start, carried=total):
        if whole:
            for i, column in enumerate(code.spread(0, len(total), width, step)):
                found = place.load(code, [*matrix, row, column])
                total[i] += abs(found)
            continue
        for column in code.range(code.size(width), carried=total):
            at = place.layout.address(code, [*matrix, row, column])
            found = code.load_one(code.operand(place.base), at)
            total[0] += abs(found)
    return code.across(functools.reduce(operator.add, total), "add")


def visible_keys(scores: Group, rows: int, step: int) -> Array | None:
    """For each block of `rows` queries, how many keys hold all that it sees.

    The counts are multiples of `step`, or all keys. None if that would save little.
    """
    last = next((v for v in scores.steps[::-1] if v.op is not mv.reshape), None)
    if last is None or not is_static([*last.shape, *scores.root.shape]):
        return None
    if not _is_monotone(scores):
        return None
    *_, height, length = static(scores.root.shape)
    visible = _visible(last)
    if visible is None or not visible.shape[-1] == last.shape[-1] == length:
        return None
    # In a row that is masked throughout, argmax gives 0, and so all keys count.
    ends = length - visible[..., ::-1].argmax(-1)
    ends = np.broadcast_to(ends, static(last.shape[:-1])).reshape(-1, height)
    blocks = np.maximum.reduceat(ends, range(0, height, rows), 1).ravel()
    counts: Array = np.minimum(-(-blocks // step) * step, length)
    return counts if counts.mean() < 0.9 * length else None
