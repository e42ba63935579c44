"""A random program while it is being drawn, and once it is."""

import math
from typing import NamedTuple

import numpy as np

import eqsat
from eqsat import ops
from eqsat.ops.sampling import ordinary


class Program(NamedTuple):
    text: str
    inputs: list
    #: Errors count against the largest result, or this if it is larger; and a finite
    #: result must stay finite. None is for terms that may cancel or overflow.
    scale: float | None = None
    kind: str = ""

    @property
    def dialect(self):
        return "TOSA" if "tosa." in self.text else "Linalg"


class Dynamic(NamedTuple):
    """A size that the program does not know, and what it is when the program runs."""

    size: int


def written(rng, write):
    """The text of `write(dialect)`: mostly TOSA, where that has the ops."""
    if rng.random() < 0.65:
        try:
            return str(write("tosa"))
        except eqsat.Error:
            pass
    return str(write("linalg"))


class Sketch:
    """A builder that draws an array for each input."""

    def __init__(self, rng, element="f32"):
        self.rng, self.element = rng, element
        self.values = np.random.default_rng(rng.getrandbits(32))
        self.builder, self.arrays = eqsat.Builder(), []
        self.sizes = {}  #: what each size of an input is when the program runs
        self._reciprocals = self.maybe(0.4)

    def maybe(self, chance=0.5):
        return self.rng.random() < chance

    def size(self, sizes, dynamic):
        """One of these sizes, which is dynamic with this chance."""
        n = self.rng.choice(sizes)
        return Dynamic(n) if self.maybe(dynamic) else n

    def input(self, shape, element=None, draw=None):
        """The next argument. `draw` makes its array, given the shape."""
        sizes = [
            n.size if isinstance(n, Dynamic) else self.sizes.get(n, n) for n in shape
        ]
        declared = [None if isinstance(n, Dynamic) else n for n in shape]
        x = self.builder.input(declared, element or self.element)
        self.sizes.update(zip(x.shape, sizes, strict=True))
        array = draw(sizes) if draw else ordinary(sizes, x.element, self.values)
        self.arrays.append(np.asarray(array).astype(x.element.dtype))
        return x

    def constant(self, values, element=None):
        return self.builder.constant(values, element or self.element)

    def weights(self, *shape, terms=None):
        """Normal numbers, so scaled that a sum of `terms` products stays near 1."""
        terms = terms or np.prod(shape[1:])
        return self.constant(self.values.standard_normal(shape) / np.sqrt(terms))

    def along(self, x, axis, centre=0.0):
        """A constant that varies along one axis of x."""
        shape = [1] * x.rank
        shape[axis] = x.shape[axis]
        return self.constant(centre + self.values.uniform(-0.5, 0.5, shape))

    def div(self, x, y):
        """x / y. Some programs multiply by reciprocals, as TOSA must."""
        if not self._reciprocals:
            return ops.div(x, y)
        return ops.mul(x, ops.div(1, y) if isinstance(y, eqsat.Value) else 1 / y)

    def mean(self, x, axes=(-1,)):
        axes = [axis % x.rank for axis in axes]
        return self.div(
            ops.reduce(x, ops.add, axes), math.prod(x.shape[i] for i in axes)
        )

    def linear(self, x, width, bias=None):
        """A matmul on the last axis."""
        *outer, depth = x.shape
        rows = ops.reshape(x, (1, x.type.size // depth, depth))
        y = ops.matmul(rows, self.weights(1, depth, width, terms=depth))
        y = ops.reshape(y, (*outer, width))
        return (
            ops.add(y, self.along(y, -1))
            if bias or (bias is None and self.maybe())
            else y
        )

    def program(self, *results, scale=1.0):
        text = written(self.rng, lambda d: self.builder.build(*results, dialect=d))
        return Program(text, self.arrays, scale)
