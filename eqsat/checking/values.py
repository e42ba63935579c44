"""Arrays to test with, and terms evaluated on them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from eqsat.ir.types import Array, Element
from eqsat.ir.value import Value, postorder
from eqsat.ops.constants import array_of, computed


def special_values(element: Element, extreme: bool = True) -> list[Any]:
    """Where rules go wrong. Only the `extreme` floats overflow and underflow."""
    if element.kind == "bool":
        return [False, True]
    if element.kind == "int":
        top = 1 << element.bits - 1
        return [0, 1, -1, -top, top - 1]
    info = element.limits
    ends = [float(n) for n in (info.max, info.min, info.smallest_subnormal)]
    return [0.0, -0.0, 1.0, -1.0, np.nan, np.inf, -np.inf, *ends * extreme]


def sprinkled(
    array: Array, element: Element, rng: np.random.Generator, extreme: bool = True
) -> Array:
    """`array`, with special values in a few places or in most."""
    options = np.array(special_values(element, extreme)).astype(array.dtype)
    chosen = rng.random(array.shape) < rng.choice([0.03, 0.3, 0.9])
    return np.where(
        chosen, options[rng.integers(len(options), size=array.shape)], array
    )


def evaluate(
    roots: Sequence[Value], leaves: Mapping[Value, Array]
) -> dict[Value, Array]:
    """The elements of each term under `roots`, exactly as the terms are written."""
    known = dict(leaves)
    with np.errstate(all="ignore"):
        for term in postorder(roots, known, constants=False):
            known[term] = computed(
                term, [array_of(a) if a.is_constant else known[a] for a in term.args]
            )
    return known | {root: array_of(root) for root in roots if root.is_constant}
