"""Functions that NumPy lacks."""

import math

import numpy as np

from eqsat.kernels.arrays import Array


def erf(x: Array) -> Array:
    """The error function, from a series whose terms are all positive."""
    z = np.clip(x.astype(np.float64), -6, 6)
    total = np.ones_like(z)
    for n in range(120, 0, -1):
        total = 1 + total * z * z * (2 / (2 * n + 1))
    return np.asarray(total * z * np.exp(-z * z) * (2 / math.sqrt(math.pi)), x.dtype)
