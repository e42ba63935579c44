"""Kinds of work, by which a report says where a program's time goes."""

from __future__ import annotations

from collections.abc import Iterable

from eqsat.ir.value import Op, Trait

#: An op that does several kinds of work counts as the first of them.
_KINDS = {
    "products": Trait.PRODUCT,
    "sums": Trait.SUMS,
    "elementwise": Trait.ELEMENTWISE,
}


def work_of(ops: Iterable[Op[...]]) -> str:
    """The main work of ops that run as one. What computes nothing is "other"."""
    traits = Trait.NONE
    for op in ops:
        traits |= op.traits
    return next((kind for kind, trait in _KINDS.items() if trait in traits), "other")
