"""The work of each op, where kernels compute it. What they leave is IREE's.

An op that a kernel takes in another form is priced as that form. So the search adds up
the same work that the kernels of its choice will then list.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable

from eqsat.errors import Declined
from eqsat.extract.work import (
    ASSUMED_SIZE,
    Estimate,
    Model,
    Work,
    beyond_cache,
    count,
    multiplications,
    nbytes,
    passing,
    sizes,
    traffic,
    weights,
    when_stepping,
)
from eqsat.ir.types import F32
from eqsat.ir.value import Op, Value, expand
from eqsat.ir.walks import postorder
from eqsat.ops import movement as mv
from eqsat.ops import products as pr
from eqsat.ops import reductions, resampling, winograd
from eqsat.ops.containment import NO_TILE, contained
from eqsat.ops.outliers import hadamard
from eqsat.targets.cpu import forms, ops
from eqsat.targets.cpu.forms import fits
from eqsat.targets.cpu.kernels.attention import takes_values
from eqsat.targets.cpu.kernels.call import dispatch
from eqsat.targets.cpu.kernels.epilogue import lanes_for
from eqsat.targets.cpu.kernels.formats import PLAIN, Format
from eqsat.targets.cpu.kernels.products import has_few_rows, tile_for
from eqsat.targets.cpu.kernels.resizing import picks_rows
from eqsat.targets.cpu.kernels.rows import goes_by_rows
from eqsat.targets.cpu.kernels.tiles import Tile
from eqsat.targets.cpu.kernels.windows import has_narrow_groups
from eqsat.targets.cpu.machine import machine
from eqsat.targets.iree import ops as irees
from eqsat.targets.iree.costs import IREE

KERNELS = Model(IREE)
#: With so many rows, half the time that weights take to arrive is hidden by the products.
_HIDING_ROWS = 12
#: Starting a tile and storing it take as long as this many of its steps.
_TILE_STEPS = 6
#: The op before a `pad` mostly writes into it, so few of its bytes are copied.
_PAD_SHARE = 0.25
_FORBIDDEN: Work = {"op": math.inf}


def work_of(terms: Iterable[Value]) -> Work:
    """The work of all these together."""
    total = defaultdict[str, float](float)
    for term in terms:
        work = KERNELS(term)
        if work is None and (definition := expand(term)):
            work = _within(definition, term)
        for unit, amount in (work or {}).items():
            total[unit] += amount
    return total


def _within(form: Value, v: Value) -> Work:
    return work_of(postorder([form], v.args, constants=False))


def _of(*kinds: Op[...]) -> Callable[[Estimate], Estimate]:
    """Declare the work of the terms that a kernel can compute, as they are or in a form."""

    def declare(estimate: Estimate) -> Estimate:
        KERNELS.of(*kinds)(lambda v: estimate(v) if fits(v) else _by_form(v))
        return estimate

    return declare


@KERNELS.of(dispatch)
def _listed(v: Value) -> Work:
    return dict(v.work)


@_of(irees.unpacked_matmul, irees.padded_conv, irees.conv_by_groups)
@_of(irees.lengthened, irees.unrolled_input, irees.unrolled_output)
def _for_irees_own_loops(_: Value) -> Work:
    return _FORBIDDEN


@KERNELS.of(pr.depth_to_space)
def _by_definition(_: Value) -> None:
    return None


@KERNELS.of(pr.conv)
def _by_form(v: Value) -> Work | None:
    form = forms.form_of(v)
    return IREE(v) if form is v else _within(form, v)


def _tiles(v: Value, inner: int, tile: Tile, form: Format) -> Work:
    """The multiplications that would take as long, were every tile whole and large."""
    (*batch, m, n), lanes, how = sizes(v.shape), machine().lanes, form.instruction
    tiles = math.prod(batch) * -(-m // tile.rows) * -(-n // (lanes * tile.vectors))
    steps = inner + _TILE_STEPS * form.per_word
    return {f"{how.name} multiply": tiles * steps * tile.slots(how) * lanes}


def _product(v: Value, tile: Tile, form: Format) -> Work:
    right, how = v.args[1], form.instruction
    (inner, _), (m, _) = sizes(right.shape[-2:]), sizes(v.shape[-2:])
    stored = weights(right) * how.right / (how.left * form.per_word)
    steps = ASSUMED_SIZE if when_stepping(v.shape[-2]) else 0
    return {
        **passing(nbytes(v) + (0 if right.is_constant else nbytes(right))),
        **_tiles(v, inner, tile, form),
        "weight": stored * (_HIDING_ROWS / (_HIDING_ROWS + m - 1) + steps),
    }


def _matmul(v: Value, form: Format = PLAIN) -> Work:
    columns = v.shape[-1]
    return _product(v, tile_for(v.args[0], columns, lanes_for(columns), form), form)


_of(pr.matmul)(_matmul)


@KERNELS.of(ops.integer_product)
def _of_integers(v: Value) -> Work:
    return _matmul(v, v.form)


@KERNELS.of(ops.matmul_in)
def _in_format(v: Value) -> Work:
    try:
        form = forms.in_format(v)
    except Declined:
        return _FORBIDDEN
    if form is v:
        return _matmul(v, v.form)
    given = *v.args, *(v.args[0].args if v.args[0].op is hadamard else ())
    return work_of(postorder([form], given, constants=False))


@KERNELS.of(ops.prepared)
def _prepared(v: Value) -> Work:
    [a] = v.args
    rows = math.prod(sizes(a.shape[:-1]))
    each = 6 + 3 * (v.arrangement.rotation > 1)
    return {**passing(nbytes(v)), "vector": each * count(a) + 1000 * rows}


@KERNELS.of(hadamard)
def _rotation(_: Value) -> Work:
    """It is part of preparing a row."""
    return {}


@KERNELS.of(ops.multiplied)
def _multiplied(v: Value) -> Work:
    order = v.arrangement
    return {**_product(v, order.tile, order.form), "vector": 4 * count(v)}


@KERNELS.of(irees.dot_rows)
def _dots(v: Value) -> Work | None:
    a, b = v.args
    if a.element is not F32 or not has_few_rows(a, machine().lanes):
        return None
    return {
        **passing(nbytes(b)),
        "vector": count(a) * sizes(b.shape)[1] + 4 * count(v),
    }


def _padding(v: Value) -> float:
    return 0 if v.window.padding == pr.NO_PADDING else _PAD_SHARE * nbytes(v.args[0])


@_of(mv.pad)
def _pad(v: Value) -> Work | None:
    images = v.rank == 4 and v.shape[::3] == v.args[0].shape[::3] and not v.interior
    return {"byte": _PAD_SHARE * nbytes(v.args[0])} if images else IREE(v)


@_of(mv.view)
def _read_in_place(_: Value) -> Work:
    return {"op": 0.1}


@_of(mv.transpose)
def _transpose(v: Value) -> Work | None:
    """One that keeps rows whole only changes where a kernel reads or writes them."""
    in_place = v.perm[-1] == v.rank - 1 and int(v.shape[-1]) >= machine().lanes // 2
    return {"op": 0.2, "byte": nbytes(v) / 4} if in_place else IREE(v)


@_of(pr.depthwise_conv)
def _depthwise(v: Value) -> Work:
    return {
        **passing(traffic(v) + _padding(v)),
        "tile multiply": 1.5 * multiplications(v),
    }


@_of(pr.grouped_conv)
def _grouped(v: Value) -> Work | None:
    if not has_narrow_groups(v):
        return IREE(v)
    # With a stride, fewer taps share each shuffle of a pixel.
    shuffles = min(v.window.strides[1] / sizes(v.args[1].shape)[2], 1)
    return {
        **passing(traffic(v) + _padding(v)),
        "tile multiply": (1 + shuffles) * multiplications(v),
    }


@_of(winograd.winograd_input, winograd.winograd_output, ops.cropped_output)
def _transform(v: Value) -> Work:
    size = nbytes(v) + nbytes(v.args[0])
    return {"op": 1, "byte": size, "far byte": beyond_cache(size)}


@KERNELS.of(ops.checked_output)
def _checked(v: Value) -> Work:
    return {**(_transform(v) or {}), "vector": 2 * count(v)}


@KERNELS.of(contained)
def _contained(v: Value) -> Work | None:
    """Winograd's check rides on its output transform."""
    return {"vector": 2 * count(v)} if fits(v) and v.tile != NO_TILE else None


@_of(mv.take, resampling.interpolate)
def _picked(v: Value) -> Work | None:
    if not picks_rows(v):
        return IREE(v)
    return passing(nbytes(v) + min(nbytes(v), traffic(v) - nbytes(v)))


@_of(reductions.reduce)
def _reduced(v: Value) -> Work | None:
    if goes_by_rows(v) or v.axes[-1:] < (v.rank - 1,):
        return {"op": 0.5, "vector": 2 * count(v.args[0])}
    return IREE(v)


@KERNELS.of(*irees.ATTENTIONS)
def _attend(v: Value) -> Work | None:
    scores, values = v.args
    if not (fits(v) and takes_values(values)):
        return None
    tile = tile_for(v, v.shape[-1], lanes_for(v.shape[-1]))
    return {
        **passing(nbytes(values) + nbytes(v)),
        **_tiles(v, sizes(scores.shape)[-1], tile, PLAIN),
        "vector": 16 * count(scores),
    }
