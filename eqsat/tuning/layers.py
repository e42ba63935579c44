"""A convolution in each of its forms, and how long each takes on a backend."""

from __future__ import annotations

import contextlib
import functools
import logging
import math
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from eqsat import cores, rules, scratch
from eqsat.builder import Builder
from eqsat.egraph.rule import Rule
from eqsat.errors import Declined, Error, Unsupported
from eqsat.extract.dialect import Dialect
from eqsat.formats import Document
from eqsat.ir.graph import Graph
from eqsat.ir.sizes import static
from eqsat.ir.types import F32
from eqsat.ir.value import Op, Value, Variable, expand
from eqsat.ir.walks import postorder, rebuild
from eqsat.ops import products as pr
from eqsat.ops.arithmetic import maximum
from eqsat.ops.constants import constant, leaf, scalar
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

    def forms(self, target: Target) -> dict[str, Value]:
        """The layer as it is and as each late rule writes it, in the target's own forms."""
        rng = np.random.default_rng(0)
        x = Builder().input(self.image)
        w, bias = (
            constant(rng.random(s, np.float32), F32)
            for s in (self.filters, (1, 1, 1, self.filters[0]))
        )
        direct = self.op(x, w, bias, self.window)
        late = [r for r in rules.built_in() if r.late and not rules.owners().get(r)]
        found = {"direct": direct} | _rewritten(direct, late)
        if (dialect := target.dialect) and dialect.priced_lowered:
            # Lowering needs no rule here, so the target's own are forms among the others.
            own = [r for r in rules.owned_by(target.base) if r.late]
            return _lowered(found | _rewritten(direct, own), dialect)
        if self.op is pr.conv_transpose:
            del found["direct"]  # only a rule lowers it
        return {name: _respelled(_relu(f), target) for name, f in found.items()}


def _relu(x: Value) -> Value:
    return maximum(x, scalar(0, x))


def _lowered(forms: dict[str, Value], dialect: Dialect) -> dict[str, Value]:
    """The forms that a dialect can write, in its ops."""
    found, done = {}, set[Value]()
    for name, form in forms.items():
        terms = postorder([root := _relu(form)], constants=False)
        with contextlib.suppress(Unsupported, Declined):
            found[name] = rebuild(terms, {}, lambda t: dialect.legalize(t, done))[root]
    return found


def _rewritten(term: Value, among: Iterable[Rule]) -> dict[str, Value]:
    """What each rule whose pattern is one op over variables makes of a term."""
    found = {}
    for rule in among:
        pattern, *others = rule.patterns
        parts = list(
            zip(
                (*pattern.args, *pattern.attrs), (*term.args, *term.attrs), strict=False
            )
        )
        fits = all(
            isinstance(wanted, Variable)
            or (not isinstance(given, Value) and wanted == given)
            for wanted, given in parts
        )
        if pattern.op is term.op and fits and not others:
            bound = {v.name: given for v, given in parts if isinstance(v, Variable)}
            with contextlib.suppress(Declined):
                [found[rule.name]] = rule.rewrite(bound, [term.type])
    return found


def estimate(form: Value, target: Target) -> float:
    return math.fsum(target.cost(t) or 0 for t in priced_terms(form, target.cost))


def _respelled(form: Value, target: Target) -> Value:
    """Each op of a form as the cheapest of the target's own rules has it."""
    own = rules.owned_by(target.base)

    def cheapest(term: Value) -> Value:
        options = [term, *_rewritten(term, own).values()]
        return min(options, key=lambda option: estimate(option, target))

    return rebuild(postorder([form], constants=False), {}, cheapest)[form]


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


def _document(target: Target, inputs: Sequence[Value], form: Value) -> Document:
    assert target.dialect
    if target.format == "onnx":
        from eqsat.formats.onnx.function import model_of

        return model_of(inputs, form, target.dialect)
    return target.document_of(Graph("main", (*inputs,), (), (form,)))


def _calls(target: Target, forms: Sequence[Value]) -> list[Callable[[], object] | None]:
    """Each form compiled for one thread, on random inputs; None where that fails."""
    backend, rng = target.backend, np.random.default_rng(0)
    assert backend
    inputs = [
        [t for t in postorder([f], constants=False) if t.op is leaf] for f in forms
    ]

    def written(i: int) -> Path | None:
        path = Path(folder, f"form{i}{backend.suffixes[0]}")
        try:
            backend.write(_document(target, inputs[i], forms[i]), path)
        except Error:
            return None
        return path

    def call(i: int, path: Path | None) -> Callable[[], object] | None:
        if path is None:
            return None
        try:
            backend.builds[0](path)
        except Error:
            return None
        arrays = [rng.random(static(x.shape), np.float32) for x in inputs[i]]
        return functools.partial(backend.load(path, "main", 1), arrays)

    with (
        scratch.folder() as folder,
        ThreadPoolExecutor(min(cores.usable(), 8)) as pool,
    ):
        numbers = range(len(forms))
        return list(pool.map(call, numbers, map(written, numbers)))


def measure(
    target: Target,
    layers: Sequence[Layer],
    keep: Callable[[Layer, dict[str, float]], None],
    forms_of: Callable[[Layer, Target], dict[str, Value]] = Layer.forms,
) -> None:
    """Time the forms of each layer on one thread, and hand the seconds to `keep`."""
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
            batch[layer] = forms_of(layer, target)
        names = [(layer, name) for layer, forms in batch.items() for name in forms]
        calls = dict(
            zip(
                names,
                _calls(target, [batch[layer][name] for layer, name in names]),
                strict=True,
            )
        )
        working = {key: call for key, call in calls.items() if call}
        # Other programs only ever add time, so a low quantile is the steadiest.
        times = in_turn(
            list(working.values()),
            0.05 * len(working),
            9,
            lambda t: np.quantile(t, 0.25, axis=1),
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
