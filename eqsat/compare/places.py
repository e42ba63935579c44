"""Compares a block with its rewritten self at each place, where no later op can hide.

Both sides of a place start from the input's own values. So errors do not add up, a
fault shows where it arises, and the result of an unknown op is only one more input.
"""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from eqsat.compare.evaluator import Evaluator, Sizes, release
from eqsat.compare.inputs import MAX_ELEMENTS, Inputs, Trial
from eqsat.compare.margin import Margin, limit_of
from eqsat.compare.probe import Probe
from eqsat.egraph.numerics import Numerics
from eqsat.errors import Error, Unsupported
from eqsat.ir.graph import Graph, kept
from eqsat.ir.sizes import is_static, resolve
from eqsat.ir.types import Array
from eqsat.ir.value import Value, attrs_key, unsimplified
from eqsat.ir.walks import postorder
from eqsat.ops.constants import array_of, leaf


class Finding(NamedTuple):
    error: float
    fault: str = ""


class _Change(NamedTuple):
    old: Value
    new: Value
    steps: Sequence[Value]  #: the terms to compute, beyond those of earlier places
    own: Sequence[Value]  #: the input's terms that end here, operands first
    starts: Sequence[Value]  #: what those read

    @property
    def reads(self) -> Sequence[Value]:
        return self.old, self.new, *self.starts


class _Sizes(dict[str, int]):
    """One size for every dynamic axis but those of these arrays."""

    def __init__(self, size: int, arrays: Mapping[Value, Array]) -> None:
        self._size, self.is_guessed = size, False
        for x, array in arrays.items():
            self.update(zip(map(repr, x.shape), array.shape, strict=True))

    def __missing__(self, name: str) -> int:
        self.is_guessed = True
        return self._size

    def __contains__(self, name: object) -> bool:
        return str(name)[1:2].isdigit()


def _changed(
    terms: Sequence[Value], equal: Mapping[Value, Value]
) -> dict[Value, Value]:
    """Each term that changed, and its new form built over the terms of the input."""
    chosen = {old: _unkept(equal[old]) for old in terms if old in equal}
    again = {term: term for term in terms}
    stands_for = {new: old for old, new in reversed(chosen.items())} | again
    with unsimplified():
        for new in postorder(chosen.values(), again, constants=False):
            args = (
                stands_for.get(a) or again.get(a, a) for a in map(_unkept, new.args)
            )
            again[new] = new.op.build(tuple(args), new.attrs)
    forms = {old: again.get(new, new) for old, new in chosen.items()}
    return {old: new for old, new in forms.items() if _form(new) != _form(old)}


def _unkept(term: Value) -> Value:
    return term.node.results[term.result] if term.op is kept else term


def _form(term: Value) -> object:
    return term.op, term.args, attrs_key(term.attrs)


class Places:
    """`equal` gives the new term for each term of the block that has one."""

    def __init__(
        self, block: Graph, equal: Mapping[Value, Value], numerics: Numerics
    ) -> None:
        results = (x for node in block.nodes for x in node.results if x in equal)
        terms = postorder(filter(None, results), constants=False)
        self._old = set(terms)
        self._places: list[_Change] = []
        done: dict[Value, None] = {}
        for old, new in _changed(terms, equal).items():
            own = [*postorder(old.args, equal, constants=False), old]
            starts = [a for t in own for a in t.args if not (a in own or a.is_constant)]
            steps = postorder([old, new], done, constants=False)
            done |= dict.fromkeys(steps)
            self._places.append(_Change(old, new, steps, own, starts))
        self._terms = list(done)
        rest = postorder(block.roots, done, constants=False)
        read = {*block.roots, *(a for term in rest for a in term.args)}
        #: What the rest of the block reads, and its elements where all inputs were given.
        self._ends, self.known = read & done.keys(), dict[Value, Array]()
        self._leaves = [term for term in done if term.op is leaf]
        elements = {x.element for t in done for x in (t, *t.args)}
        self._margin = Margin(numerics, limit_of(elements, done, numerics), within=True)

    def __len__(self) -> int:
        return len(self._places)

    def compare(
        self, given: Mapping[Value, Array] | None, seconds: float, once: bool = False
    ) -> Finding:
        """The first fault, or else the error. Raises an `Error` if it cannot be run.

        With arrays `given` for the arguments, only the other leaves are made up. Where
        there is time for one run, and `once` says that ordinary inputs have had theirs,
        it goes to bold ones.
        """
        for term in self._terms:
            if resolve(term.type.size, lambda _: 1) > MAX_ELEMENTS:
                raise Unsupported(f"{term.type} is too large to validate")
        steered = not all(is_static(term.shape) for term in self._terms)
        bitwise, probe, worst = self._margin.bitwise, Probe(seconds), 0.0
        inputs = Inputs(self._leaves, self._terms, steered, bitwise, given or {})
        kinds = [inputs.ordinary, inputs.bold] if given is None else [inputs.ordinary]
        if once and not steered and all(x.element.is_float for x in self._leaves):
            kinds = kinds[-1:]
        for trials in kinds:
            for trial, found in trials(
                lambda trial: self._run(trial, probe, given or {}), probe
            ):
                if found.fault:
                    return found
                worst = worst if trial.bold else max(worst, found.error)
        return Finding(worst)

    @np.errstate(all="ignore")
    def _run(self, trial: Trial, probe: Probe, given: Mapping[Value, Array]) -> Finding:
        known = dict(zip(self._leaves, trial.arrays, strict=True))
        sizes, worst = _Sizes(trial.size, known), 0.0
        uses = collections.Counter(a for term in self._terms for a in term.args)
        uses.update(x for place in self._places for x in place.reads)
        is_real = bool(given) and all(x in given for x in self._leaves)
        uses.update(self._ends if is_real else ())
        for place in self._places:
            for term in (term for term in place.steps if term.op is not leaf):
                # Only the input decides whether a trial is within the ops' domains.
                evaluate = probe if term in self._old else probe.unwatched
                try:
                    known[term] = evaluate.checked(term, known, sizes)
                except Error as error:
                    if term in self._old or isinstance(error, Unsupported):
                        raise
                    return Finding(np.inf, str(error))
                release(term.args, uses, known)
            found = self._judge(place, known, sizes, trial)
            if found.fault:
                return found
            worst = max(worst, found.error)
            release(place.reads, uses, known)
        if is_real and not sizes.is_guessed:
            self.known = {x: known[x] for x in self._ends}
        return Finding(worst)

    def _judge(
        self, place: _Change, known: Mapping[Value, Array], sizes: Sizes, trial: Trial
    ) -> Finding:
        margin, expected = self._margin, known[place.old]
        actual = array_of(place.new) if place.new.is_constant else known[place.new]
        error = margin.error(actual, expected, trial)
        if error <= margin.limit:
            return Finding(error)

        def rerun(evaluator: Evaluator) -> Array:
            return evaluator.of(place.old, {x: known[x] for x in place.starts}, sizes)

        if margin.excuses(actual, expected, trial, place.own, rerun):
            return Finding(0.0)
        return Finding(
            error, f"{margin.fault(error)}, where {place.old.op} was rewritten"
        )
