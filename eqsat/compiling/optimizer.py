"""`optimize` on one module with the user's options, less some rules."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import eqsat
from eqsat import rules as catalogue
from eqsat.compiling.kernels import Listing
from eqsat.compiling.subject import Reference, Subject
from eqsat.egraph.rule import Rule
from eqsat.extract.work import assuming
from eqsat.formats import Document
from eqsat.ir.graph import Graph
from eqsat.ir.value import Value
from eqsat.optimizing import by_suspicion
from eqsat.targets.target import Target
from eqsat.tuning.tune import TUNED_OPS, Tuner


def selected(target: Target, options: Mapping[str, Any]) -> list[Rule]:
    """The rules that the options put to work."""
    rules = catalogue.select(options.get("rules"), target=target.base)
    forced = options.get("apply")
    return rules if forced is None else catalogue.select(forced, also=rules)


class Optimizer:
    def __init__(
        self,
        subject: Subject,
        target: Target,
        options: Mapping[str, Any],
        example: Reference,
        avoided: Collection[str],
    ) -> None:
        self._given, self._target = subject.module(target, avoided), target
        self._function = subject.function
        self.module = self._given._changed(self._secured(is_final=False))
        self._source = self.module._document
        self._key = "rules" if options.get("apply") is None else "apply"
        self.rules: Sequence[Rule] = options[self._key]
        self._options: dict[str, Any] = {
            **options,
            "inputs": {subject.function: example.inputs},
        }
        tunable = self._key == "rules" and target.format != "onnx"
        self.can_tune = tunable and not options.get("tune")
        self._tuners: dict[bool, Tuner] = {}
        self._layers: list[Value] = []
        assert target.backend
        own = target.backend.dialect
        #: The back end's own ops are left out by this name, as a rule is.
        self._kernels = [own.name] if own and target.fallback else []

    def _secured(self, is_final: bool) -> Document:
        assert self._target.backend
        return self._target.backend.secured(self._given._document, is_final)

    @functools.cached_property
    def plain(self) -> Document:
        """The model with no rewrite, but for the ops that the back end would get wrong."""
        target, document = self._target, self._secured(is_final=True)
        if not target.dialect:
            return document
        return document.lowered(target.keeps, target.passes)[0]

    @property
    def recorded(self) -> Graph | None:
        """The model's graph, where its framework can run some of the ops."""
        return self._source.read()[self._function] if self._source.function else None

    def target_without(self, left_out: Collection[str]) -> Target:
        is_out = any(name in left_out for name in self._kernels)
        return (is_out and self._target.fallback) or self._target

    def written(
        self, graphs: Mapping[str, Graph], left_out: Collection[str], listing: Listing
    ) -> Document:
        """What the back end compiles for chosen graphs, where it has ops of its own."""
        sizes = self._source.usual_sizes(self._options["inputs"])
        target = listing.watching(self.target_without(left_out), graphs, sizes)
        with assuming(sizes):
            return target.written(self._source, graphs)

    def usual_sizes(self) -> AbstractContextManager[None]:
        """Within this, costs assume the sizes that the search did."""
        return assuming(self._source.usual_sizes(self._options["inputs"]))

    def has_kernels(self, left_out: Collection[str]) -> bool:
        backend = self.target_without(left_out).backend
        return bool(backend and backend.dialect)

    def _tuner(self, left_out: Collection[str]) -> Tuner:
        target = self.target_without(left_out)
        if (key := target is self._target) not in self._tuners:
            self._tuners[key] = Tuner(target, only_slow=True)
        return self._tuners[key]

    def __call__(
        self,
        left_out: Collection[str],
        tuned: bool = False,
        previews: Callable[[Mapping[str, Graph]], object] | None = None,
        **overrides: Any,
    ) -> eqsat.Result:
        """If `tuned`, layers that take far longer than their estimates are measured."""
        plain = self.target_without(left_out)

        def cost(term: Value) -> float | None:
            if term.op in TUNED_OPS:
                self._layers.append(term)
            return plain.cost(term)

        target = self._tuner(left_out).target if tuned else replace(plain, cost=cost)
        rules = [rule for rule in self.rules if rule.name not in left_out]
        # The target's own rules join any selection that does not leave them out.
        own = catalogue.owned_by(self._target.base) if rules else []
        off = [f"-{rule.name}" for rule in own if rule not in rules]
        options: dict[str, Any] = {
            self._key: [*rules, *off],
            "target": replace(target, previews=previews),
            **overrides,
        }
        return eqsat.optimize(self.module, **self._options | options)

    def with_measured_layers(self, left_out: Collection[str]) -> eqsat.Result | None:
        """None where each layer of the earlier runs takes about what was estimated."""
        (tuner := self._tuner(left_out)).prepare(self._layers)
        return self(left_out, tuned=True) if tuner.factors else None

    def suspects(
        self, result: eqsat.Result, left_out: Collection[str]
    ) -> Sequence[str]:
        """The rules still in use, with those that a fault most likely lies in last."""
        chosen = {name for rewrite in result.rewrites for name in rewrite.rules}
        names = *by_suspicion(self.rules, chosen), *self._kernels
        return [name for name in names if name not in left_out]
