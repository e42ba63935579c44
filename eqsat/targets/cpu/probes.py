"""Measures what a unit of a kernel's work takes on this CPU, in a few seconds.

Each probe is a small program whose time goes mostly into one unit.
"""

from __future__ import annotations

import functools
import logging
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np

from eqsat import scratch
from eqsat.extract.work import seconds
from eqsat.formats.mlir.functions import document_of
from eqsat.ir.exclusive import exclusive
from eqsat.ir.graph import Graph
from eqsat.ir.sizes import static
from eqsat.ir.types import F32, Type
from eqsat.ir.value import Value
from eqsat.ir.walks import postorder
from eqsat.ops import arithmetic as ew
from eqsat.ops.constants import constant, leaf
from eqsat.ops.products import matmul
from eqsat.ops.reductions import reduce
from eqsat.targets.cpu.costs import work_of
from eqsat.targets.cpu.kernels import exact, narrow
from eqsat.targets.cpu.kernels.formats import PLAIN, Format
from eqsat.targets.cpu.machine import host, writing_for
from eqsat.targets.cpu.ops import matmul_in
from eqsat.targets.cpu.schedule import schedule
from eqsat.targets.iree.backend import BACKEND
from eqsat.targets.iree.dialect import IREE
from eqsat.targets.profile import Rates

_ROUNDS = 25
_log = logging.getLogger(__name__)


def _input(*shape: int) -> Value:
    return leaf("probe", Type(shape, F32))


def _product(
    form: Format, rows: int = 96, inner: int = 2048, columns: int = 768
) -> Value:
    x, rng = _input(rows, inner), np.random.default_rng(0)
    weights = constant(rng.random((inner, columns), np.float32) - 0.5, F32)
    return matmul(x, weights) if form is PLAIN else matmul_in(x, weights, form)


def _streamed() -> Value:
    """Its weights outgrow the caches, as those of a whole model do."""
    return _product(PLAIN, 1, 1024, 20 << 10)


def _arithmetic() -> Value:
    x = _input(128, 1024)
    for _ in range(4):
        x = x * (ew.erf(x) + 1) * 0.5
    return reduce(x, ew.add, [1])


class _Probe(NamedTuple):
    term: Callable[[], Value]
    form: Format = PLAIN


#: Each relies on the rates before it, for the little of their work that it does.
PROBES = {
    "vector": _Probe(_arithmetic),
    "tile multiply": _Probe(functools.partial(_product, PLAIN)),
    "weight": _Probe(_streamed),
} | {
    f"{form} multiply": _Probe(functools.partial(_product, form), form)
    for form in (exact.PAIRED, *narrow.PRODUCTS)
}


def units() -> list[str]:
    """Those that this CPU has instructions for."""
    return [unit for unit, probe in PROBES.items() if probe.form.instruction_on(host())]


def _fastest(calls: dict[str, Callable[[], object]]) -> Rates:
    """By this thread's own clock, which stops while other programs have the core."""
    times: dict[str, list[float]] = {unit: [] for unit in calls}
    for _ in range(_ROUNDS):
        for unit, call in calls.items():
            start = time.thread_time()
            call()
            times[unit].append(time.thread_time() - start)
    return {unit: min(each) for unit, each in times.items()}


@writing_for(host())
def measured(wanted: Collection[str], known: Rates) -> Rates:
    """The seconds for each of these units. `known` has a guess or better for all."""
    probes = {u: p for u, p in PROBES.items() if u in (*wanted, "tile multiply")}
    _log.info("measuring this CPU's rates, once")
    graphs, rates = dict[str, Graph](), dict(known)
    with exclusive():
        for i, (unit, probe) in enumerate(probes.items()):
            term = probe.term()
            inputs = [x for x in postorder([term], constants=False) if x.op is leaf]
            graphs[unit] = Graph(f"probe{i}", (*inputs,), (), (schedule([term])[term],))
        document = document_of([*graphs.values()], IREE, "<probes>")
    with scratch.folder() as folder:
        BACKEND.build(document, path := Path(folder, "probes.vmfb"))
        calls: dict[str, Callable[[], object]] = {}
        for unit, graph in graphs.items():
            x = np.random.default_rng(0).random(
                static(graph.inputs[0].shape), np.float32
            )
            calls[unit] = functools.partial(BACKEND.load(path, graph.name, 1), [x])
    for unit, taken in _fastest(calls).items():
        terms = postorder(graphs[unit].results, constants=False)
        work = dict(work_of(term for term in terms if term.op is not leaf))
        amount = work.pop(unit)
        rates[unit] = max(taken - seconds(work, rates), taken / 2) / amount
    # What counts is how an instruction compares with the plain one.
    is_known = "tile multiply" not in wanted
    scale = known["tile multiply"] / rates["tile multiply"] if is_known else 1
    return {unit: float(f"{rates[unit] * scale:.3g}") for unit in wanted}
