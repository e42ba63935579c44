"""Constants of f32 that are exact in 16 bits, as those of most checkpoints are."""

from __future__ import annotations

import weakref

import numpy as np

from eqsat.ir.data import compact
from eqsat.ir.types import BF16, F16, F32, I16, I32, Element
from eqsat.ir.value import Trait, Value
from eqsat.ops import arithmetic as ew
from eqsat.ops.constants import array_of, literal
from eqsat.ops.movement import concat, gather

_AT_ONCE = 1 << 16
#: A table with fewer elements is not worth a second type.
_LEAST_TABLE = 1 << 12
_fitting: weakref.WeakKeyDictionary[Value, set[Element]] = weakref.WeakKeyDictionary()


def _survives(w: Value, element: Element) -> bool:
    elements = compact(array_of(w)).ravel("K")
    parts = (elements[i : i + _AT_ONCE] for i in range(0, elements.size, _AT_ONCE))
    with np.errstate(over="ignore"):
        return all(
            (part.astype(element.dtype).astype(part.dtype) == part).all()
            for part in parts
        )


def _types_that_hold(w: Value) -> set[Element]:
    if Trait.REARRANGES in w.op.traits:
        return _types_that_hold(w.args[0])
    if w.op is concat:
        return set.intersection(*map(_types_that_hold, w.args))
    if w.op is not literal:
        return {w.args[0].element} & {BF16, F16} if w.op is ew.cast else set()
    if w not in _fitting:
        _fitting[w] = {each for each in (BF16, F16) if _survives(w, each)}
    return _fitting[w]


def half_for(w: Value) -> Element | None:
    """A type of 16 bits in which each element is exact. It folds no weights."""
    return next((each for each in (BF16, F16) if each in _types_that_hold(w)), None)


def from_half_table(v: Value) -> Value:
    """A `gather`, whose table is stored in half the bytes if it can be."""
    table, *places = v.args
    is_large = table.is_constant and int(table.type.size) >= _LEAST_TABLE
    if not (is_large and v.element is F32 and (half := half_for(table))):
        return v
    if half is F16:
        return ew.cast(gather([ew.cast(table, F16), *places]), F32)
    bits = gather([ew.bitcast(ew.cast(table, BF16), I16), *places])
    return ew.bitcast(ew.shift_left(ew.cast_unsigned(bits, I32), 16), F32)
