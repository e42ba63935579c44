"""Which keys a constant mask hides from whole blocks of queries, as a causal one does."""

from __future__ import annotations

import numpy as np

from eqsat.ir.data import compact
from eqsat.ir.sizes import is_static, static
from eqsat.ir.types import Array
from eqsat.ir.value import Value
from eqsat.ops import arithmetic as ew
from eqsat.ops import movement as mv
from eqsat.ops.constants import array_of, splat_of
from eqsat.targets.iree.dispatches.epilogue import Group

#: A score this low has a power of 0, beside any score that is not masked.
_HIDING = -1e30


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


def visible_keys(scores: Group, rows: int, step: int) -> Array | None:
    """For each block of `rows` queries, how many keys hold all that it sees.

    The counts are multiples of `step`, or all keys. None if that would save little.
    """
    last = next((v for v in scores.steps[::-1] if v.op is not mv.reshape), None)
    if last is None or not is_static([*last.shape, *scores.root.shape]):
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
