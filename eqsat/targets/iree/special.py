"""Functions of `math` that IREE cannot compile, in those that it can."""

from __future__ import annotations

from eqsat.formats.mlir.linalg.form import structured
from eqsat.ir.types import F32
from eqsat.ir.value import Value, postorder, substitute
from eqsat.ops import arithmetic as ew

# A least-squares fit of erfc(z) * exp(z * z) / t, where t = 2 / (2 + z), in powers of
# 2 * t - 1 from the highest down. Up to z = 11 its relative error is below 5e-8.
_ERFC = (
    *(-0.000233952659, 0.00038182531, 0.00149114635, -0.00322226378, -0.0107418377),
    *(0.0182184434, 0.139734782, 0.343580436, 0.510791372),
)


def _erfc(x: Value) -> Value:
    """It keeps the tail that `1 - erf(x)` would lose."""
    wide = ew.cast(x, F32)
    z = ew.absolute(wide)
    t = ew.div(2, ew.add(z, 2))
    u = ew.sub(ew.add(t, t), 1)
    total = ew.mul(u, _ERFC[0])
    for coefficient in _ERFC[1:-1]:
        total = ew.mul(ew.add(total, coefficient), u)
    scale = ew.mul(t, ew.exp(ew.negate(ew.mul(z, z))))
    tail = ew.mul(ew.add(total, _ERFC[-1]), scale)
    return ew.cast(ew.select(ew.greater(0, wide), ew.sub(2, tail), tail), x.element)


def without_erfc(v: Value) -> Value:
    """A structured op with no `erfc` on f32 or narrower in its body. Others stay."""
    if v.op is not structured:
        return v
    body = v.form.body
    for term in postorder(body, constants=False)[::-1]:
        if term.op is ew.erfc and term.element.bits <= 32:
            body = tuple(substitute(b, {term: _erfc(term.args[0])}) for b in body)
    if body == v.form.body:
        return v
    return structured(v.args, v.form.generic._replace(body=body), v.type)
