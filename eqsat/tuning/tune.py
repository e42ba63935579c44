"""`--tune`: a target whose costs for convolutions are measured, and not estimated."""

from __future__ import annotations

import importlib.metadata
import math
from collections.abc import Hashable, Iterable
from dataclasses import replace

from eqsat.errors import Error
from eqsat.ir.sizes import is_static, static
from eqsat.ir.types import F32
from eqsat.ir.value import Value
from eqsat.ops import products as pr
from eqsat.targets import MODELS, profile
from eqsat.targets.iree import runtime as iree
from eqsat.targets.target import Target
from eqsat.tuning.cache import Cache
from eqsat.tuning.layers import Layer, measure, priced_terms

#: Another form must beat the one that the model chose by this factor, to outweigh noise.
MARGIN = 1.15


def _signature(term: Value) -> Hashable:
    """What a product's time depends on. How its input is padded is left out."""
    geometry = term.window[:2] if term.op is not pr.matmul else ()
    return term.op, term.type, term.args[1].type, geometry


class _Tuner:
    """Scales the product in each form, so that the whole form costs what it took."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._cache = Cache(profile.cache_folder() / "tuning.sqlite")
        package = "numpy" if target.name == "numpy" else "iree-base-compiler"
        self._machine = (
            f"{profile.host_name()}, {package} {importlib.metadata.version(package)}"
        )
        self._factors: dict[Hashable, float] = {}
        self._seen: set[Hashable] = set()

    def cost(self, term: Value) -> float | None:
        estimate = self._target.cost(term)
        if estimate is None or term.op not in (pr.conv, pr.matmul):
            return estimate
        return estimate * self._factors.get(_signature(term), 1)

    def prepare(self, terms: Iterable[Value]) -> None:
        missing = []
        for term in terms:
            if (
                term.op in (pr.conv, pr.conv_transpose)
                and _signature(term) not in self._seen
            ):
                x, w, _ = term.args
                self._seen.add(_signature(term))
                if (
                    w.is_constant
                    and x.element is term.element is F32
                    and is_static(x.shape)
                ):
                    layer = Layer(
                        term.op, static(x.shape), static(w.shape), term.window
                    )
                    times = self._cache.get(self._machine, _key(layer))
                    missing += [layer] if times is None else []
                    self._learn(layer, times or {})

        def keep(layer: Layer, times: dict[str, float]) -> None:
            self._cache.put(self._machine, _key(layer), times)
            self._learn(layer, times)

        measure(self._target, missing, keep)

    def _learn(self, layer: Layer, times: dict[str, float]) -> None:
        cost = self._target.cost
        forms = {
            name: priced_terms(form, cost)
            for name, form in layer.forms().items()
            if name in times
        }
        totals = {
            name: math.fsum(cost(t) or 0 for t in terms)
            for name, terms in forms.items()
        }
        if not totals:
            return
        usual = min(totals, key=totals.__getitem__)
        products = {
            name: next(t for t in terms if t.op in (pr.conv, pr.matmul))
            for name, terms in forms.items()
        }
        own = {name: cost(product) or 1 for name, product in products.items()}
        taken = {n: times[n] * (1 if n == usual else MARGIN) for n in forms}
        # In the model's units, so that layers stay comparable with the ops between, but
        # large enough that each form has something left for its product.
        unit = max(
            totals[usual] / taken[usual],
            *((totals[n] - 0.95 * own[n]) / taken[n] for n in forms),
        )
        for name, product in products.items():
            factor = 1 + (unit * taken[name] - totals[name]) / own[name]
            if layer.op is pr.conv or product.op is pr.matmul:
                self._factors.setdefault(_signature(product), factor)


def _key(layer: Layer) -> str:
    return f"{layer.op.name} {layer.image} {layer.filters} {tuple(layer.window)}"


def tuned(target: Target) -> Target:
    if target.name not in MODELS:
        raise Error(
            f"{target.name} has no backend to measure on; tune for {' or '.join(MODELS)}"
        )
    if target.name == "iree":
        iree.require_iree()
    tuner = _Tuner(target)
    return replace(target, cost=tuner.cost, prepare=tuner.prepare)
