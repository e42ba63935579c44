"""The work that a neutral op does on any machine: arithmetic and memory traffic.

A cost model states a term as amounts of work by name. A profile has the seconds for
one unit of each, and the cost is the sum of their products.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar

from eqsat.ir.registry import Registry
from eqsat.ir.sizes import Dim, Symbol, resolve
from eqsat.ir.value import Op, Value
from eqsat.ops import constants, movement, products, reductions, resampling, winograd
from eqsat.ops.arithmetic import KINDS
from eqsat.ops.containment import if_finite

#: Costs take every size that is only known at run time to be this, by default.
ASSUMED_SIZE = 64
_CACHE = 4 << 20
_guess: ContextVar[Callable[[Symbol], int | None]] = ContextVar(
    "guess", default=lambda _: None
)

Work = Mapping[str, float]
#: None stands for the work of the op's definition.
Estimate = Callable[[Value], Work | None]


class Model:
    """A table of estimates by op, which falls back on another."""

    def __init__(self, base: Model | None = None) -> None:
        self._base = base
        self._estimates: Registry[Op[...], Estimate] = Registry()
        self.of = self._estimates.of

    def __call__(self, value: Value) -> Work | None:
        if value.op in self._estimates:
            return self._estimates[value.op](value)
        if self._base:
            return self._base(value)
        return None if value.op.definition else _moved(value)

    def priced(self, rates: Mapping[str, float]) -> Callable[[Value], float | None]:
        """The cost of a term in seconds, at these seconds for a unit of work."""

        def cost(value: Value) -> float | None:
            if value.op.cost:
                return value.op.cost(value)
            work = self(value)
            return None if work is None else seconds(work, rates)

        return cost


def seconds(work: Work, rates: Mapping[str, float]) -> float:
    return math.fsum(amount * rates[name] for name, amount in work.items())


@contextlib.contextmanager
def assuming(guess: Callable[[Symbol], int | None]) -> Iterator[None]:
    """Within this, costs take a size to be what `guess` gives, if it gives anything."""
    token = _guess.set(guess)
    try:
        yield
    finally:
        _guess.reset(token)


class Stepped(int):
    """A size that one call has, while `ASSUMED_SIZE` more have 1, as when a text is written."""


def usual_size(axis: int, example: int) -> int:
    """The example's batch. A short example says little of the lengths to come."""
    return max(example, ASSUMED_SIZE) if axis else example


def _assumed(symbol: Symbol) -> int:
    return _guess.get()(symbol) or ASSUMED_SIZE


def sizes(dims: Iterable[Dim]) -> tuple[int, ...]:
    """These sizes, with what is assumed for each unknown."""
    found = ((n, resolve(n, _assumed)) for n in dims)
    # Strides may leave nothing of an assumed size, where a real one is far larger.
    return tuple(k if k > 0 or isinstance(n, int) else ASSUMED_SIZE for n, k in found)


def when_stepping(size: Dim) -> int | None:
    """What a size is in those other calls, or None if it has no `Stepped` in it."""
    found = []

    def assumed(symbol: Symbol) -> int:
        found.append(is_stepped := isinstance(n := _assumed(symbol), Stepped))
        return 1 if is_stepped else n

    least = resolve(size, assumed)
    return least if any(found) else None


def count(value: Value) -> int:
    """The number of elements."""
    return math.prod(sizes(value.shape))


def nbytes(value: Value) -> int:
    """The bytes that hold a value. A broadcast holds only what it repeats."""
    stored = movement.unbroadcast(value)
    return count(stored) * stored.element.dtype.itemsize


def traffic(value: Value) -> int:
    """The bytes that an op reads and writes, if it touches each once."""
    return sum(map(nbytes, value.args)) + count(value) * value.element.dtype.itemsize


def beyond_cache(size: float) -> float:
    """The bytes of a pass this large that go to memory, and not to a cache."""
    return max(size - _CACHE, 0)


def passing(size: float) -> Work:
    """One op that reads and writes this many bytes."""
    return {"op": 1, "byte": size, "far byte": beyond_cache(size)}


def weights(value: Value) -> int:
    """The bytes of a constant, which in a whole model come from memory."""
    return nbytes(value) * value.is_constant


def multiplications(value: Value) -> int:
    """Those of a matrix product or of a convolution of any kind."""
    x, w = value.args[:2]
    if value.op is products.matmul:
        return count(value) * sizes(x.shape)[-1]
    if value.op is products.conv_transpose:
        return count(x) * math.prod(sizes(w.shape[:3]))
    taps = w.shape[:2] if value.op is products.depthwise_conv else w.shape[1:]
    return count(value) * math.prod(sizes(taps))


GENERIC = Model()

#: The seconds for each unit of `GENERIC`, on no CPU in particular.
GENERIC_RATES = {
    "op": 1e-11,  # only breaks ties towards fewer ops
    "multiply": 2.5e-11,
    "scalar": 1e-10,
    "byte": 4e-11,
}


@GENERIC.of(movement.assume, constants.empty, constants.extent)
def _free(_: Value) -> Work:
    return {}


@GENERIC.of(movement.reshape)
def _renamed(_: Value) -> Work:
    return {"op": 0.1}


def _moved(v: Value) -> Work:
    return {"op": 1, "byte": traffic(v)}


@GENERIC.of(movement.slice_, movement.take, movement.view, movement.reverse)
def _copied(v: Value) -> Work:
    return {"op": 1, "byte": 2 * nbytes(v)}


@GENERIC.of(movement.transpose)
def _transposed(v: Value) -> Work:
    return {"op": 1, "byte": 3 * nbytes(v)}


@GENERIC.of(movement.gather, movement.scatter)
def _indexed(v: Value) -> Work:
    return {"op": 1, "byte": 2 * nbytes(v), "scalar": 8 * len(v.args) * count(v)}


@GENERIC.of(*KINDS)
def _elementwise(v: Value) -> Work:
    return {**_moved(v), "scalar": KINDS[v.op].work * count(v)}


@GENERIC.of(reductions.reduce, reductions.argmax)
def _reduced(v: Value) -> Work:
    return {**_moved(v), "scalar": count(v.args[0])}


@GENERIC.of(reductions.pool)
def _pooled(v: Value) -> Work:
    return {**_moved(v), "scalar": count(v) * math.prod(v.window)}


@GENERIC.of(reductions.softmax)
def _softmax(v: Value) -> Work:
    return {"op": 1, "byte": 3 * traffic(v), "scalar": 20 * count(v)}


@GENERIC.of(resampling.interpolate)
def _interpolated(v: Value) -> Work:
    return {"op": 1, "byte": 4 * nbytes(v), "scalar": 3 * count(v)}


@GENERIC.of(resampling.resize)
def _resized(v: Value) -> Work:
    return {**_moved(v), "scalar": (12 if v.bilinear else 1) * count(v)}


@GENERIC.of(products.matmul)
def _matmul(v: Value) -> Work:
    # Chains are ordered by their multiplications alone. A batch of constants is a
    # transformed filter, whose size is what can make Winograd lose.
    batched = v.rank == 3 and v.args[1].is_constant
    weights = nbytes(v.args[1]) if batched else 0
    return {"op": 1, "multiply": multiplications(v), "byte": 2 * weights}


@GENERIC.of(products.conv, products.depthwise_conv, products.conv_transpose)
def _convolved(v: Value) -> Work:
    # A filter of one channel has no sum to vectorize over.
    slower = 4 if v.op is products.depthwise_conv else 1
    return {"op": 1, "multiply": slower * multiplications(v)}


@GENERIC.of(products.grouped_conv)
def _grouped(v: Value) -> Work:
    # Few compilers vectorize it, so its other forms are the safer choice.
    return {**_moved(v), "scalar": 4 * multiplications(v)}


@GENERIC.of(products.overlap_add)
def _overlapped(v: Value) -> Work:
    return {**_moved(v), "scalar": count(v.args[0])}


@GENERIC.of(if_finite)
def _branched(_: Value) -> Work:
    """The direct sum is taken too seldom to count."""
    return {"op": 4, "byte": 64}


@GENERIC.of(winograd.winograd_input, winograd.winograd_output)
def _transformed(v: Value) -> Work:
    tiled = v if v.op is winograd.winograd_input else v.args[0]
    passes = sum(tile.alpha for tile in v.tiles)
    return {"op": 1, "byte": 2 * traffic(v), "scalar": passes * count(tiled)}
