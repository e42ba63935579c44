"""Kernels that differ from their definitions on some operands, which a rule must rule out."""

from __future__ import annotations

from typing import Any

from eqsat.errors import require
from eqsat.ir.types import I1
from eqsat.ir.value import Op
from eqsat.ops import arithmetic as ew
from eqsat.ops.containment import contained
from eqsat.prover.meanings.elementwise import elementwise
from eqsat.prover.meanings.registry import means
from eqsat.prover.symbols import agree
from eqsat.prover.tensors import Tensor
from eqsat.targets.numpy import ops as kernels


def _of(op: Op[...], *xs: Tensor) -> Tensor:
    return elementwise(op, xs, ())


def _kept(x: Tensor, y: Tensor, combine: Op[...], if_nan: Tensor) -> Tensor:
    """Whether x is taken, by NumPy's maximum or minimum, unless the two are equal."""
    wins = _of(ew.greater, x, y) if combine is ew.maximum else _of(ew.greater, y, x)
    return _of(ew.or_, wins, _of(ew.isnan, if_nan))


def _with_any_tie(x: Tensor, y: Tensor, combine: Op[...], if_nan: Tensor) -> Tensor:
    ties = _of(ew.equal, x, y)
    luck = Tensor(x.world, [x.path.name("tie")], ties.dims, I1)
    stays = _of(ew.or_, _kept(x, y, combine, if_nan), _of(ew.and_, ties, luck))
    return _of(ew.select, stays, x, y)


@means(kernels.by_rows)
def _(x: Tensor, y: Tensor, combine: Any) -> Tensor:
    """Of two equals, NumPy's maximum and minimum give the second."""
    combine = x.world.cases.split(combine)
    if combine not in (ew.maximum, ew.minimum):
        return _of(combine, x, y)
    return _of(ew.select, _kept(x, y, combine, x), x, y)


@means(kernels.above)
def _(x: Tensor, bound: Tensor) -> Tensor:
    return _with_any_tie(x, bound, ew.maximum, bound)


@means(kernels.clip)
def _(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    raised = _with_any_tie(x, low, ew.maximum, x)
    return _with_any_tie(raised, high, ew.minimum, raised)


@means(contained)
def _(
    fast: Tensor,
    x: Tensor,
    w: Tensor,
    bias: Tensor,
    kind: Op[...],
    window: Any,
    tile: Any,
) -> Tensor:
    """Which of the two forms it takes is some function of what its probe is given."""
    world = x.world
    direct = world.call(kind, x, w, bias, window)
    require(len(fast.dims) == len(direct.dims), "the forms differ")
    x.path.assume(*map(agree, fast.dims, direct.dims))
    serves = Tensor(world, ["probe", x, w, window, tile], [1] * len(fast.dims), I1)
    return _of(ew.select, serves, fast, direct)
