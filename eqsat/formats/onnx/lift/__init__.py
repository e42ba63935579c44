"""Lifting: what an ONNX node computes, as neutral terms.

Each function takes the node and its operands, with None for one that is left out. It
declines unless it understands all of the node, and so does leaving an attribute unread.
"""

from eqsat.formats.onnx.lift import (  # noqa: F401
    arithmetic,
    images,
    indexing,
    movement,
    products,
    quantized,
    reductions,
    resize,
)
from eqsat.formats.onnx.lift.call import LIFTS, Call, has_lift

__all__ = ["LIFTS", "Call", "has_lift"]
