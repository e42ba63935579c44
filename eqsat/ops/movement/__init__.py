"""Ops that move elements and compute nothing, under one name for those who use them."""

from eqsat.ops.movement.indexing import *  # noqa: F403
from eqsat.ops.movement.parts import *  # noqa: F403
from eqsat.ops.movement.shapes import *  # noqa: F403
