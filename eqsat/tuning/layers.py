"""A convolution in each of its forms, and how long each takes on a backend."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from eqsat import rules
from eqsat.builder import Builder, module_of
from eqsat.errors import Declined, Error
from eqsat.ir.sizes import static
from eqsat.ir.types import F32
from eqsat.ir.value import Op, Pattern, Value, expand, postorder
from eqsat.ops import products as pr
from eqsat.ops.arithmetic import maximum
from eqsat.ops.constants import constant, leaf, scalar
from eqsat.targets.iree import runtime as iree
from eqsat.targets.target import Target
from eqsat.tuning.timing import in_turn

#: The forms that are timed in one round. Their weights together outgrow the caches,
#: as those of a whole model do.
BATCH_BYTES = 150 << 20
_log = logging.getLogger(__name__)


class Layer(NamedTuple):
    """A `conv` or a `conv_transpose` of f32, with constant weights and a ReLU."""

    op: Op[...]
    image: tuple[int, ...]
    filters: tuple[int, ...]
    window: pr.Window

    def forms(self) -> dict[str, Value]:
        """The layer as it is, and as each late rule writes it."""
        rng = np.random.default_rng(0)
        x = Builder().input(self.image)
        w, bias = (
            constant(rng.random(s, np.float32), F32)
            for s in (self.filters, (1, 1, 1, self.filters[0]))
        )
        direct = self.op(x, w, bias, self.window)
        found = {"direct": direct} if self.op is pr.conv else {}
        for rule in rules.built_in():
            pattern = rule.patterns[0]
            plain = len(rule.patterns) == 1 and not any(
                isinstance(a, Pattern) for a in pattern.args
            )
            if rule.late and plain and pattern.op is self.op:
                names = [variable.name for variable in (*pattern.args, *pattern.attrs)]
                bound = dict(zip(names, (*direct.args, *direct.attrs), strict=True))
                with contextlib.suppress(Declined):
                    [found[rule.name]] = rule.rewrite(bound, [direct.type])
        return {name: maximum(form, scalar(0, form)) for name, form in found.items()}


def priced_terms(form: Value, cost: Callable[[Value], object]) -> list[Value]:
    """The terms that a form's cost is the sum of, with definitions opened."""
    terms = [t for t in postorder([form], constants=False) if t.op is not leaf]
    found = []
    for term in terms:
        definition = expand(term) if cost(term) is None else None
        if definition is None:
            found.append(term)
        else:
            terms += postorder([definition], term.args, constants=False)
    return found


def _calls(target: Target, forms: Sequence[Value]) -> list[Callable[[], object] | None]:
    assert target.dialect
    leaves = [
        [t for t in postorder([form], constants=False) if t.op is leaf]
        for form in forms
    ]
    inputs = [
        [np.random.default_rng(0).random(static(x.shape), np.float32) for x in xs]
        for xs in leaves
    ]
    modules = [
        module_of(xs, [form], target.dialect, fuse=True)
        for xs, form in zip(leaves, forms, strict=True)
    ]
    if target.name == "numpy":
        return [
            functools.partial(m._program.callable(None), *xs)
            for m, xs in zip(modules, inputs, strict=True)
        ]
    iree.require_iree()

    def compiled(text: bytes) -> bytes | None:
        with contextlib.suppress(Error):
            return iree.compile_(text)
        return None

    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        binaries = list(
            pool.map(compiled, [b"".join(m._document.written()) for m in modules])
        )
    return [
        iree.load(b)("main", xs) if b else None
        for b, xs in zip(binaries, inputs, strict=True)
    ]


def measure(
    target: Target,
    layers: Sequence[Layer],
    keep: Callable[[Layer, dict[str, float]], None],
) -> None:
    """Time every form of each layer on one thread, and hand the seconds to `keep`."""
    # Having freed this, glibc reuses buffers as it does within a whole model.
    np.empty(31 << 20, np.uint8)
    pending = list(layers)
    while pending:
        _log.info("measuring for %s: %d layers to go", target.name, len(pending))
        batch: dict[Layer, dict[str, Value]] = {}
        while (
            pending
            and sum(32 * np.prod(layer.filters) + (4 << 20) for layer in batch)
            < BATCH_BYTES
        ):
            layer = pending.pop(0)
            batch[layer] = layer.forms()
        names = [(layer, name) for layer, forms in batch.items() for name in forms]
        calls = dict(
            zip(
                names,
                _calls(target, [batch[layer][name] for layer, name in names]),
                strict=True,
            )
        )
        working = {key: call for key, call in calls.items() if call}
        with threadpool_limits(1):
            # Other programs only ever add time, so a low quantile is the steadiest.
            times = in_turn(
                list(working.values()),
                0.05 * len(working),
                9,
                lambda t: float(np.quantile(t, 0.25)),
            )
        for layer in batch:
            keep(
                layer,
                {
                    name: t
                    for (each, name), t in zip(working, times, strict=True)
                    if each is layer
                },
            )
