"""`optimize` on one module with the user's options, less some rules."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import eqsat
from eqsat import rules as catalogue
from eqsat.compiling.subject import Reference, Subject
from eqsat.egraph.rule import Rule
from eqsat.formats import Document
from eqsat.ir.value import Value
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
        self.module = self._secured(is_final=False)
        self._key = "rules" if options.get("apply") is None else "apply"
        self._rules: Sequence[Rule] = options[self._key]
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

    def _secured(self, is_final: bool) -> eqsat.Module:
        target = self._target
        assert target.backend
        document = target.backend.secured(self._given._document, is_final)
        if is_final and target.dialect:
            document, _ = document.lowered(target.keeps, target.passes)
        is_same = document is self._given._document
        return self._given if is_same else eqsat.Module(document)

    @functools.cached_property
    def plain(self) -> Document:
        """The model with no rewrite, but for the ops that the back end would get wrong."""
        return self._secured(is_final=True)._document

    def _target_without(self, left_out: Collection[str]) -> Target:
        is_out = any(name in left_out for name in self._kernels)
        return (is_out and self._target.fallback) or self._target

    def written(self, result: eqsat.Result, left_out: Collection[str]) -> Document:
        """What the back end compiles for a result."""
        target = self._target_without(left_out)
        if target.backend and target.backend.dialect:
            return target.written(self.module._document, result._chosen)
        return result.module._document

    def _tuner(self, left_out: Collection[str]) -> Tuner:
        target = self._target_without(left_out)
        if (key := target is self._target) not in self._tuners:
            self._tuners[key] = Tuner(target, only_slow=True)
        return self._tuners[key]

    def __call__(
        self, left_out: Collection[str], tuned: bool = False, **overrides: Any
    ) -> eqsat.Result:
        """If `tuned`, layers that take far longer than their estimates are measured."""
        plain = self._target_without(left_out)

        def cost(term: Value) -> float | None:
            if term.op in TUNED_OPS:
                self._layers.append(term)
            return plain.cost(term)

        target = self._tuner(left_out).target if tuned else replace(plain, cost=cost)
        rules = [rule for rule in self._rules if rule.name not in left_out]
        # The target's own rules join any selection that does not leave them out.
        own = catalogue.owned_by(self._target.base) if rules else []
        off = [f"-{rule.name}" for rule in own if rule not in rules]
        options: dict[str, Any] = {
            self._key: [*rules, *off],
            "target": target,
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
        rules = sorted(
            self._rules,
            key=lambda r: (not catalogue.is_built_in(r), r.name in chosen, r.late),
            reverse=True,
        )
        names = dict.fromkeys(r.name for r in rules if r.name not in left_out)
        return [*reversed(names), *(n for n in self._kernels if n not in left_out)]
