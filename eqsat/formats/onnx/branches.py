"""A choice at run time between two forms of a value, as `If`."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from eqsat.formats.onnx.emitter import SPELLINGS, Emitter
from eqsat.ir.value import Value
from eqsat.ir.walks import postorder
from eqsat.ops.arithmetic import add
from eqsat.ops.containment import (
    choice,
    contained,
    if_finite,
    probe,
    sum_all,
    sum_squares,
)


@SPELLINGS.of(sum_all)
def _sum_all(e: Emitter, v: Value) -> str:
    return e("ReduceSum", *v.args, keepdims=0)


@SPELLINGS.of(sum_squares)
def _sum_squares(e: Emitter, v: Value) -> str:
    if e.opset >= 18:
        return e("ReduceSumSquare", *v.args, [v.rank - 1])
    return e("ReduceSumSquare", *v.args, axes=[v.rank - 1])


@SPELLINGS.of(if_finite)
def _if_finite(e: Emitter, v: Value) -> str:
    test, fast, *given = v.args
    return e(
        "If",
        e("Less", e("Abs", test), np.array(np.inf, np.float32)),
        then_branch=e.branch(fast, [fast]),
        else_branch=e.branch(v.otherwise.over(given), given),
    )


def _ends(terms: Sequence[Value], roots: Sequence[Value]) -> set[Value]:
    """The roots, and each term that leads to several ends with no other end between."""
    leads_to = {root: root for root in roots}
    for term in reversed(terms):
        for x in term.args:
            if leads_to.setdefault(x, leads_to[term]) is not leads_to[term]:
                leads_to[x] = x
    return {term for term in terms if leads_to[term] is term}


def deferred(roots: Sequence[Value]) -> dict[Value, Value]:
    """What to write for each term, with one choice for a whole run of layers.

    An `If` after each layer would copy its result, and keep the runtime from fusing it and
    from staying in its blocked layout. So the fast forms run on to an end, and if any
    probe on the way was not finite, all from the first of them is computed again directly.
    """
    terms = postorder(roots, constants=False)
    ends, fast, direct = _ends(terms, roots), dict[Value, Value](), dict[Value, Value]()
    #: The probes that a term's fast form waits on, if it has a direct form too.
    probes: dict[Value, dict[Value, None]] = {}
    for term in terms:
        args = tuple(fast.get(x, x) for x in term.args)
        again = tuple(direct.get(x, fast.get(x, x)) for x in term.args)
        waiting = {p: None for x in term.args for p in probes.get(x, ())}
        if term.op is contained:
            waiting[probe(args[1], args[2], term.window, term.tile)] = None
            fast[term], slow = args[0], term.kind(*again[1:], term.window)
        else:
            fast[term], slow = (term.op.build(xs, term.attrs) for xs in (args, again))
        if waiting and term in ends:
            there = {*fast.values()}
            read = (x for t in postorder([slow], there, False) for x in t.args)
            total = functools.reduce(add, waiting)
            fast[term] = choice(
                total, fast[term], slow, (x for x in read if x in there)
            )
        elif waiting:
            probes[term], direct[term] = waiting, slow
    return fast
