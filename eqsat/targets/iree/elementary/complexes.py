"""Functions of complex numbers, in those of their parts."""

from __future__ import annotations

import math

from eqsat.ir.value import Value
from eqsat.ops import arithmetic as ew
from eqsat.targets.iree.elementary import angles, exponentials


def modulus(z: Value) -> Value:
    """No square overflows or vanishes, since the larger part is taken out."""
    x, y = ew.absolute(ew.real(z)), ew.absolute(ew.imaginary(z))
    large = ew.maximum(x, y)
    ratio = ew.select(ew.equal(large, 0), 0, ew.minimum(x, y) / large)
    endless = ew.or_(ew.equal(x, math.inf), ew.equal(y, math.inf))
    return ew.select(endless, math.inf, large * ew.sqrt(ratio * ratio + 1))


def angle(z: Value) -> Value:
    return angles.atan2(ew.imaginary(z), ew.real(z))


def exp(z: Value) -> Value:
    root, y = exponentials.exp(ew.real(z) * 0.5), ew.imaginary(z)
    across = ew.select(ew.equal(y, 0), y, root * angles.sin(y) * root)
    return ew.complex_(root * angles.cos(y) * root, across)
