"""Lifting: what each of ATen's ops computes, as neutral terms. A file for each family.

A lift takes a `Call` and then the op's arguments in the order of its schema, less those
that only say where or how a tensor is stored. It declines what it does not cover, and
PyTorch then runs the op. Its result may have a wider type than the op's, and axes of
size 1 to spare. An op of several results gives None for each that it does not compute.
"""

from eqsat.formats.torch.aten import (  # noqa: F401
    arithmetic,
    images,
    indexing,
    movement,
    products,
    reductions,
)
from eqsat.formats.torch.aten.call import LIFTS, Call

__all__ = ["LIFTS", "Call"]
