"""The contents of constants."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable

import numpy as np

from eqsat.ir.types import Array, Element

#: Up to this many elements, constants are equal when their bits are. Larger ones
#: are only equal to themselves, so that weights are never hashed or copied.
SMALL = 4096


class Data:
    """An immutable array that is decoded when first read.

    A splat is a broadcast view of one element, so its size costs nothing.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        element: Element,
        load: Callable[[], Array],
        resource: str | None = None,
    ) -> None:
        self.shape = shape
        self.element = element
        self.resource = resource  #: its `dense_resource` name in the input, if any
        self._load = load

    @staticmethod
    def of(array: Array, element: Element) -> Data:
        array = np.asarray(array, element.dtype)
        data = Data(array.shape, element, lambda: array)
        data.array = np.broadcast_to(array, array.shape)
        return data

    @functools.cached_property
    def array(self) -> Array:
        return np.broadcast_to(self._load(), self.shape)

    @property
    def is_pending(self) -> bool:
        """Whether it is large, and has not been decoded yet."""
        return "array" not in vars(self) and math.prod(self.shape) > SMALL

    def once(self) -> Array:
        """The elements, for a reader that needs them once: a pending array is not kept."""
        return (
            np.broadcast_to(self._load(), self.shape) if self.is_pending else self.array
        )

    @functools.cached_property
    def _key(self) -> Hashable:
        if self.resource or math.prod(self.shape) > SMALL:
            return id(self)
        return self.shape, self.element, self.array.tobytes()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Data) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return str(self.array.item()) if set(self.shape) <= {1} else "..."


def compact(array: Array) -> Array:
    """`array` with each axis that is only a broadcast cut to length 1."""
    index = tuple(slice(None) if step else slice(1) for step in array.strides)
    return array[(*index, ...)]
