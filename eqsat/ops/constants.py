"""The leaves of terms, and the evaluation of terms that are constant."""

from __future__ import annotations

import contextlib
import functools
import math
import weakref
from collections.abc import Hashable, Sequence
from types import CodeType
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from eqsat import routines
from eqsat.errors import Unsupported, require
from eqsat.ir.data import SMALL, Data, compact
from eqsat.ir.sizes import Dim, Size, static
from eqsat.ir.types import INDEX, Array, Element, Type, ml_dtypes
from eqsat.ir.value import OPERATORS, Trait, Value, op
from eqsat.ir.walks import postorder

#: What an op's NumPy expression may name.
NAMESPACE: dict[str, Any] = {**vars(routines), "np": np, "ml_dtypes": ml_dtypes}


@op
def leaf(key: Hashable, type_: Type) -> Type:
    """A tensor from elsewhere: an argument, or any match of a rule's variable."""
    return type_


leaf.foldable = False


@op
def literal(data: Data) -> Type:
    """A constant, given by its elements."""
    return Type(data.shape, data.element)


@op
def empty(type_: Type) -> Type:
    """A tensor of unspecified contents, which the evaluator fills with zeros."""
    return type_


empty.foldable = False


@empty.numpy
def _(v: Value) -> str:
    return f"np.broadcast_to(np.zeros((), {dtype_source(v.element)}), {v.shape})"


@op
def iota(size: Dim) -> Type:
    """The indices 0, 1, ..., size - 1."""
    return Type((size,), INDEX)


@iota.numpy
def _(v: Value) -> str:
    return f"np.arange({v.size}, dtype=np.int64)"


@op
def extent(size: Dim) -> Type:
    """A size, as an index of rank 0."""
    return Type((), INDEX)


extent.foldable = False


@extent.simplify
def _(size: Dim) -> Value | None:
    return None if isinstance(size, Size) else constant(size, INDEX)


@extent.numpy
def _(v: Value) -> str:
    return f"np.int64({v.size})"


def constant(values: ArrayLike, element: Element) -> Value:
    """A constant with the shape of `values`."""
    with np.errstate(all="ignore"):
        return literal(Data.of(np.asarray(values).astype(element.dtype), element))


def scalar(number: complex, like: Value) -> Value:
    """One number, with the element type and rank that broadcast against `like`."""
    return constant(np.full((1,) * like.rank, number), like.element)


@functools.cache
def dtype_source(element: Element) -> str:
    """How NumPy source names the storage of `element`."""
    name = element.dtype.name
    return f"np.{name}" if hasattr(np, name) else f"ml_dtypes.{name}"


@functools.lru_cache(maxsize=4096)
def expression_code(source: str) -> CodeType:
    return compile(source, "<term>", "eval")


_folded: weakref.WeakValueDictionary[int, Value] = weakref.WeakValueDictionary()


class _Known:
    def __contains__(self, value: Any) -> bool:
        return value.known is not None


def array_of(value: Value) -> Array:
    """The elements of a constant, read-only. Declines for any other value."""
    require(value.is_constant, "an operand is not constant")
    while (found := value.known) is None:  # another thread may have just forgotten it
        with np.errstate(all="ignore"):
            for term in postorder([value], _Known()):
                term.known = computed(term, [*map(array_of, term.args)])
                if term.args and term.known.size > SMALL:
                    _folded[id(term)] = term
    return found  # type: ignore[no-any-return]


def forget_folded() -> None:
    """Let go of the large constants that were computed from others, until next needed."""
    while _folded:
        with contextlib.suppress(KeyError):
            _folded.popitem()[1].known = None


def computed(term: Value, operands: Sequence[Array]) -> Array:
    """One op on the elements of its operands."""
    op_ = term.op
    if op_ is literal:
        return term.data.array  # type: ignore[no-any-return]
    if op_.kernel:
        found = op_.kernel(*op_.arguments(operands, term.attrs))
    elif op_.expression:
        if Trait.ELEMENTWISE in op_.traits:
            operands = [compact(array) for array in operands]
        names = {f"x{i}": array for i, array in enumerate(operands)}
        found = eval(expression_code(op_.expression(term, *names)), NAMESPACE, names)
    elif op_.definition:
        literals = (
            x if x.is_constant else literal(Data.of(a, x.element))
            for a, x in zip(operands, term.args, strict=True)
        )
        definition = op_.definition(*op_.arguments(list(literals), term.attrs))
        known: dict[Value, Array] = {}  # of its terms that never fold, such as `empty`
        for each in postorder([definition], constants=False):
            parts = [known[a] if a in known else array_of(a) for a in each.args]
            known[each] = computed(each, parts)
        found = known[definition] if known else array_of(definition)
    else:
        raise Unsupported(f"{op_.name} has no meaning in NumPy")
    return np.broadcast_to(found, static(term.shape))


def splat_of(value: Value) -> Any:
    """The number in every element of `value`, bit for bit, or None."""
    while Trait.REPEATS in value.op.traits:
        value = value.args[0]
    if not value.is_constant or 0 in value.shape:
        return None
    array = compact(array_of(value))
    first = array.flat[0]
    # Weights differ early, so look at their start before reading them all.
    for part in (array.flat[:8], array):
        if np.full_like(part, first).tobytes() != part.tobytes():
            return None
    return first.item() if hasattr(first, "item") else first


def is_zero(value: Value) -> bool:
    """Whether `value` is +0 throughout: what a sum starts from."""
    number = splat_of(value)
    return number == 0 and not any(np.signbit([number.real, number.imag]))


def is_float_zero(value: Value) -> bool:
    """Whether `value` is a float 0 throughout, of either sign."""
    return value.element.is_float and splat_of(value) == 0


_magnitudes: weakref.WeakKeyDictionary[Value, float] = weakref.WeakKeyDictionary()


def magnitude(value: Value) -> float:
    """A bound on a constant's absolute values; NaN if one is. It folds no weights."""
    if value not in _magnitudes:
        if Trait.REARRANGES in value.op.traits:
            _magnitudes[value] = magnitude(value.args[0])
        elif value.op is OPERATORS["*"] and value.element.is_float:
            _magnitudes[value] = math.prod(map(magnitude, value.args))
        else:
            array = compact(array_of(value))
            array = abs(array) if array.dtype.kind == "c" else array
            ends = np.array([array.min(initial=0), array.max(initial=0)], np.float64)
            _magnitudes[value] = float(abs(ends).max())
    return _magnitudes[value]


def is_finite(value: Value) -> bool:
    """Whether `value` has no NaN and no infinity: an integer, or such a constant."""
    if value.element.is_integer or not value.is_constant:
        return value.element.is_integer
    return magnitude(value) <= float(value.element.limits.max)
