"""`--tune`: a target whose costs for convolutions are measured, and not estimated."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from eqsat.errors import Error
from eqsat.ir.sizes import is_static, static
from eqsat.ir.types import F32
from eqsat.ir.value import Trait, Value
from eqsat.ops import products as pr
from eqsat.targets import MODELS, TARGETS, profile
from eqsat.targets.target import Target
from eqsat.tuning.cache import Cache
from eqsat.tuning.layers import Layer, estimate, measure, priced_terms

#: Another form must beat the one that the model chose by this factor, to outweigh noise.
MARGIN = 1.15
TUNED_OPS = (pr.conv, pr.conv_transpose)
#: A layer is slow if it takes this many times its estimate, and the seconds of a call.
_FAR, _CALL = 2, 2e-4


def _signature(term: Value) -> Hashable:
    """What a product's time depends on. How its input is padded is left out."""
    geometry = getattr(term, "window", ())[:2]
    return term.op, term.type, term.args[1].type, geometry


class Tuner:
    """Scales the product in each form, so that the whole form costs what it took.

    With `only_slow`, it times the form that the model would choose for each layer, and
    the others only where that takes far longer than its estimate.
    """

    def __init__(self, target: Target, only_slow: bool = False) -> None:
        if target.backend is None:
            tunable = " or ".join(n for n in MODELS if TARGETS[n].format != "onnx")
            raise Error(
                f"{target.name} has no backend to measure on; tune for {tunable}"
            )
        if target.format == "onnx":
            raise Error(
                f"{target.name} cannot be tuned; `compile` measures a whole model"
            )
        self._target, self._only_slow = target, only_slow
        self._cache = Cache(profile.cache_folder() / "tuning.sqlite")
        self._machine = f"{profile.host_name()}, {target.backend.versions()[0]}"
        if target.backend.dialect:
            self._machine += f", {target.backend.dialect.name}"
        #: For each product that was measured, its time over its estimate.
        self.factors: dict[Hashable, float] = {}
        self._seen: set[Hashable] = set()
        self.target = replace(target, cost=self.cost, prepare=self.prepare)

    def cost(self, term: Value) -> float | None:
        estimate = self._target.cost(term)
        if estimate is None or Trait.PRODUCT not in term.op.traits:
            return estimate
        return estimate * self.factors.get(_signature(term), 1)

    def prepare(self, terms: Iterable[Value]) -> None:
        layers = list(self._new_layers(terms))
        if self._only_slow:
            usual = self._times(layers, "usual form of ", _usual)
            layers = [layer for layer in layers if self._is_slow(layer, usual[layer])]
        for layer, times in self._times(layers, "", Layer.forms).items():
            self._learn(layer, times)

    def _new_layers(self, terms: Iterable[Value]) -> Iterator[Layer]:
        for term in terms:
            if term.op in TUNED_OPS and _signature(term) not in self._seen:
                x, w, _ = term.args
                self._seen.add(_signature(term))
                if (
                    w.is_constant
                    and x.element is term.element is F32
                    and is_static(x.shape)
                ):
                    yield Layer(term.op, static(x.shape), static(w.shape), term.window)

    def _times(
        self,
        layers: Sequence[Layer],
        prefix: str,
        forms_of: Callable[[Layer, Target], dict[str, Value]],
    ) -> dict[Layer, dict[str, float]]:
        known = {x: self._cache.get(self._machine, prefix + _key(x)) for x in layers}

        def keep(layer: Layer, times: dict[str, float]) -> None:
            self._cache.put(self._machine, prefix + _key(layer), times)
            known[layer] = times

        missing = [layer for layer in layers if known[layer] is None]
        measure(self._target, missing, keep, forms_of)
        return {layer: times or {} for layer, times in known.items()}

    def _is_slow(self, layer: Layer, times: dict[str, float]) -> bool:
        [(name, form)] = _usual(layer, self._target).items()
        return times.get(name, math.inf) > _FAR * estimate(form, self._target) + _CALL

    def _learn(self, layer: Layer, times: dict[str, float]) -> None:
        cost = self._target.cost
        forms = {
            name: priced_terms(form, cost)
            for name, form in layer.forms(self._target).items()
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
            name: next(t for t in terms if Trait.PRODUCT in t.op.traits)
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
            if layer.op is pr.conv or product.op is not pr.conv:
                self.factors.setdefault(_signature(product), factor)


def _usual(layer: Layer, target: Target) -> dict[str, Value]:
    """The form that the cost model would choose."""
    return dict(
        [min(layer.forms(target).items(), key=lambda f: estimate(f[1], target))]
    )


def _key(layer: Layer) -> str:
    return f"{layer.op.name} {layer.image} {layer.filters} {tuple(layer.window)}"


def tuned(target: Target) -> Target:
    return Tuner(target).target
