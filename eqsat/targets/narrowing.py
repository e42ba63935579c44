"""What a target offers to a budget of error: products in fewer bits."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from eqsat.ir.types import Array
from eqsat.ir.value import Value


class Narrow(NamedTuple):
    """A format for a product with constant weights. It is not equal to the wide one."""

    name: str
    #: `x @ w` in this format. It may decline, or be priced at infinity.
    product: Callable[[Value, Value], Value]
    #: For some rows of x: the mean square of the rounding of each one's elements.
    row_noise: Callable[[Array], Array]
    #: The same for some columns of w, given as rows.
    column_noise: Callable[[Array], Array]


class Narrowing(NamedTuple):
    formats: Callable[[], Sequence[Narrow]]
    #: An equal term over the same operands, in which a product is a plain `matmul`.
    opened: Callable[[Value], Value] = lambda term: term
