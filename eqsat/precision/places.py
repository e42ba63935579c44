"""The products of a graph that could be narrow, and the forms that each could take.

Products with the same weights are one place, so that one copy of those serves them all.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from eqsat.compare.graphs import evaluated
from eqsat.egraph.rule import Rule
from eqsat.errors import Declined
from eqsat.extract.costs import Costs
from eqsat.extract.work import multiplications
from eqsat.formats.graph.foreign import Foreign
from eqsat.ir.exclusive import exclusive
from eqsat.ir.graph import Check, Graph, kept
from eqsat.ir.types import F32, Array
from eqsat.ir.value import Value, expand
from eqsat.ir.walks import postorder, substitute
from eqsat.ops.arithmetic import add
from eqsat.ops.constants import constant, is_finite
from eqsat.ops.outliers import surveyed
from eqsat.ops.products import matmul
from eqsat.precision.measure import Measure
from eqsat.precision.surveys import Channels, Survey
from eqsat.precision.tape import Tape
from eqsat.rules.outliers import balance_channels, centre_rows, rotate_channels
from eqsat.targets.narrowing import Narrow, Narrowing

#: The exact rules that may come before a format, each in the order of its use.
_TAMINGS = (
    (),
    (balance_channels,),
    (centre_rows, balance_channels),
    (balance_channels, rotate_channels),
    (centre_rows, balance_channels, rotate_channels),
)
#: Samples are surveyed until so many multiplications are done, and within these counts.
_EFFORT, _LEAST_RUNS, _MOST_RUNS = 2e10, 4, 16
#: The exact rules seldom take a format's effect down by more than this factor.
_MOST_TAMING = 200


class Form(NamedTuple):
    """A place in a narrow format, after some exact rules."""

    format: Narrow
    rules: tuple[Rule, ...]
    channels: Channels
    saving: float = 0  #: estimated seconds
    effect: float = 0  #: the square of the error that it is expected to add


#: By each place's weights.
Plan = Mapping[Value, Form]


def _is_place(v: Value) -> bool:
    if v.op is not matmul or not v.args[1].is_constant or 0 in v.args[1].shape:
        return False
    return all(x.element is F32 for x in (v, *v.args))


def _is_outclassed(form: Form, others: Iterable[Form]) -> bool:
    least = form.effect / _MOST_TAMING
    return any(x.saving >= form.saving and x.effect < least for x in others)


def _in_form(product: Value, form: Form) -> Value:
    x, w = product.args
    shape = *w.shape[:-2], 1, w.shape[-2]
    centre, factors = (constant(each.reshape(shape), F32) for each in form.channels)
    whole = product = matmul(surveyed(x, centre, factors), w)
    for rule in form.rules:
        bound = dict(zip("xmsw", (*product.args[0].args, product.args[1]), strict=True))
        [equal] = rule.rewrite(bound, [product.type])
        whole = substitute(whole, {product: equal})
        [product] = filter(_is_place, postorder([equal], [x], constants=False))
    rows, w = product.args
    rows = rows.args[0] if rows.op is surveyed else rows
    return substitute(whole, {product: form.format.product(rows, w)})


def _with_one_bias(v: Value) -> Value:
    """What centring takes from the rows comes back with the product's own bias."""
    inner, bias = v.args
    if bias.is_constant and inner.op is add and inner.args[1].is_constant:
        return inner.args[0] + (inner.args[1] + bias)
    return v


def changes(plan: Plan) -> dict[Value, Callable[[Value, Value | None], Value]]:
    """By each place's weights: what the plan makes of a product and its bias."""

    def change(form: Form, product: Value, bias: Value | None) -> Value:
        narrow = _in_form(product, form)
        return _with_one_bias(add(narrow, bias)) if bias else narrow

    return {w: functools.partial(change, form) for w, form in plan.items()}


class Places:
    def __init__(
        self, graph: Graph, narrowing: Narrowing, only: Collection[Value] | None = None
    ) -> None:
        """With `only`, no product counts that has other weights than those."""
        whole = {t for t in postorder(graph.roots, constants=False) if t.op is kept}
        self._graph = graph.rebuilt(whole, lambda term: expand(term) or term)
        self._narrowing = narrowing
        #: By its weights: the terms of each place.
        self.terms: dict[Value, list[Value]] = {}
        for term in postorder(self._graph.roots, constants=False):
            for product in self._products(term)[1]:
                if only is None or product.args[1] in only:
                    self.terms.setdefault(product.args[1], []).append(term)
        self._layers = {t: n.layer for n in self._graph.nodes for t in n.terms}

    def layer_of(self, w: Value) -> str:
        return self._layers.get(self.terms[w][0], "")

    def obstacle(self) -> str:
        if not self._narrowing.formats():
            return "there is no narrow format for this target and CPU"
        if not self.terms:
            return "it has no product of f32 with constant weights"
        opaque = (node for node in self._graph.nodes if node.is_opaque)
        unknown = (n for n in opaque if not isinstance(n.tag, Check | Foreign))
        node = next(unknown, None)
        return f"no rounding can be followed through {node}" if node else ""

    def _products(self, term: Value) -> tuple[Value, list[Value]]:
        opened = self._narrowing.opened(term)
        within = postorder([opened], term.args, constants=False)
        return opened, [*filter(_is_place, within)]

    def _changed(self, term: Value, plan: Plan) -> Value:
        opened, products = self._products(term)
        new = {v: _in_form(v, plan[v.args[1]]) for v in products if v.args[1] in plan}
        return substitute(opened, new)

    @exclusive()
    def narrowed(self, plan: Plan) -> Graph:
        """The graph, with each of these places in its form."""
        terms = {term for w in plan for term in self.terms.get(w, ())}
        sums = {
            v
            for v in postorder(self._graph.roots, constants=False)
            if v.op is add and v.args[0] in terms and v not in terms
        }
        return self._graph.rebuilt(
            terms | sums,
            lambda v: _with_one_bias(v) if v.op is add else self._changed(v, plan),
        )

    @np.errstate(all="ignore")
    def _surveyed(
        self, samples: Sequence[Sequence[Array]], measure: Measure
    ) -> tuple[dict[Value, Survey], int]:
        terms = {term for each in self.terms.values() for term in each}
        graph = self._graph.rebuilt(terms, self._narrowing.opened)
        watched = {*filter(_is_place, postorder(graph.roots, constants=False))}
        runs = round(_EFFORT / (sum(map(multiplications, watched)) + 1))
        samples = samples[: min(max(runs, _LEAST_RUNS), _MOST_RUNS)]
        surveys, rng = dict[Value, Survey](), np.random.default_rng(0)
        for inputs in samples:
            results = evaluated(graph, inputs, tape := Tape(watched, rng))
            for passage in tape.backwards(measure.seeds(results, rng)):
                if (w := passage.term.args[1]) not in surveys:
                    surveys[w] = Survey(passage.w)
                surveys[w].add(passage)
        return surveys, len(samples)

    def _saving(self, w: Value, form: Form, costs: Costs) -> float:
        def seconds(v: Value, term: Value) -> float:
            return costs.total(postorder([v], term.args, constants=False))

        with contextlib.suppress(Declined):
            return math.fsum(
                seconds(term, term) - seconds(self._changed(term, {w: form}), term)
                for term in self.terms[w]
            )
        return 0

    def forms(
        self,
        samples: Sequence[Sequence[Array]],
        measure: Measure,
        costs: Costs,
        rules: Collection[Rule],
    ) -> dict[Value, list[Form]]:
        """For each place, those that save time. Of the exact rules, it uses only these."""
        formats = self._narrowing.formats()
        tamings = dict.fromkeys(tuple(r for r in t if r in rules) for t in _TAMINGS)
        surveys, runs = self._surveyed(samples, measure)

        def scored(
            w: Value, taming: tuple[Rule, ...], some: Iterable[Narrow]
        ) -> list[Form]:
            survey = surveys[w]
            forms = (Form(each, taming, survey.channels) for each in some)
            priced = (x._replace(saving=self._saving(w, x, costs)) for x in forms)
            faster = [form for form in priced if form.saving > 0]
            with np.errstate(all="ignore"):
                effects = survey.effects(taming, [x.format for x in faster], runs)
            pairs = zip(faster, effects, strict=True)
            return [form._replace(effect=e) for form, e in pairs if e < math.inf]

        def of(w: Value) -> list[Form]:
            plain = scored(w, (), formats)
            hopeful = [x.format for x in plain if not _is_outclassed(x, plain)]
            tamed = (scored(w, each, hopeful) for each in tamings if each and hopeful)
            return [*plain, *itertools.chain(*tamed)]

        finite = (w for w in self.terms if w in surveys and is_finite(w))
        return {w: of(w) for w in finite}
