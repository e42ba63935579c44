"""Whether two modules compute the same."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from eqsat import rules
from eqsat.compare.functions import MlirFunction
from eqsat.compare.inputs import Trial
from eqsat.compare.margin import Margin
from eqsat.compare.reference import Difference, Reference
from eqsat.egraph.graph import EGraph
from eqsat.egraph.numerics import Numerics
from eqsat.egraph.rule import Rule
from eqsat.egraph.snapshot import Snapshot
from eqsat.errors import Declined, Error, Unsupported
from eqsat.formats.mlir.lift import Scope
from eqsat.formats.mlir.program import Operation
from eqsat.formats.mlir.unrolling import results_of
from eqsat.ir.exclusive import exclusive
from eqsat.ir.types import Array, Type
from eqsat.ir.value import Value
from eqsat.ir.walks import postorder, rebuild
from eqsat.module import Module
from eqsat.ops.constants import array_of, literal
from eqsat.prover.fingerprints import are_same
from eqsat.prover.scalars import refute
from eqsat.rulecheck.chains import Chains
from eqsat.search.settings import NODE_LIMIT, deadline_after, numerics_of

#: The estimated seconds for which the first function is run on one input after another.
_SECONDS = 3
_CHAIN_SECONDS = 60


@dataclass(frozen=True)
class Equivalence:
    """True where the two were seen to agree. Printing it says how that is known."""

    agree: bool
    proved: bool
    reason: str
    inputs: Sequence[Array] = ()  #: on which they differ

    def __bool__(self) -> bool:
        return self.agree

    def __str__(self) -> str:
        return self.reason


#: A function, and those that it may call.
_Function = tuple[Operation, Mapping[str, Operation]]


def _sides(functions: Sequence[_Function], numerics: Numerics) -> list[list[Value]]:
    """The first function's arguments, and the results of each function on those.

    Large constants are one term where their bits are the same, as small ones always are.
    """
    arguments = [*map(Scope().value, functions[0][0].body.arguments)]
    left, right = (
        results_of(function, arguments, others, numerics.exact)
        for function, others in functions
    )
    ours: dict[Type, list[Value]] = defaultdict(list)
    for term in (term for term in postorder(left) if term.op is literal):
        ours[term.type].append(term)

    def shared(term: Value) -> Value:
        twins = ours[term.type] if term.op is literal else []
        return next((x for x in twins if x is term or _has_bits_of(x, term)), term)

    built = rebuild(postorder([*left, *right]), {}, shared)
    return [arguments, *([built[term] for term in side] for side in (left, right))]


def _has_bits_of(a: Value, b: Value) -> bool:
    x, y = array_of(a), array_of(b)
    return x.flat[:8].tobytes() == y.flat[:8].tobytes() and x.tobytes() == y.tobytes()


class _Outcome(NamedTuple):
    is_proof: bool
    text: str  #: how it was proved, or why it was not
    hint: list[Array] | None = None  #: Z3's inputs, on which the two may differ


class _Pair:
    def __init__(
        self, modules: Sequence[Module], names: Sequence[str], numerics: Numerics
    ) -> None:
        programs = (module._program for module in modules)
        self._first, self._second = map(MlirFunction, programs, names)
        self._functions, self._numerics = _functions(modules, names), numerics

    def decide(self) -> Equivalence:
        name = f"@{self._first.name}"
        first, second = (
            [v.type.text for v in f.body.arguments] for f, _ in self._functions
        )
        if first != second:
            reason = f"{name}: the arguments differ: {first} and {second}"
            return Equivalence(False, False, reason)
        proof, how, hint = self._proof()
        proved = Equivalence(True, True, f"{name}: equivalent, proved {how}")
        try:
            reference = self._reference(hint)
            found = reference.against(self._second)
        except Unsupported:
            if proof:
                return proved
            raise
        if isinstance(found, Difference):
            return Equivalence(
                False, False, f"{name}: they differ\n{_shown(found)}", found.inputs
            )
        if proof:
            return proved
        if blind := reference.blind_spot(self._second):
            return Equivalence(False, False, f"{name}: not validated: {blind}")
        tested = f"only tested, on {len(reference)} sets of inputs (error {found:.1e})"
        return Equivalence(True, False, f"{name}: equivalent, {tested}; {how}")

    def _reference(self, hint: list[Array] | None) -> Reference:
        limit = max(f.limit(self._numerics) for f in (self._first, self._second))
        margin = Margin(self._numerics, limit, either_way=True)
        reference = Reference(self._first, margin)
        reference.generate(_SECONDS, self._second.outline.terms)
        if hint and (self._numerics.exact or not limit):
            with contextlib.suppress(Error):
                reference.add(Trial(hint, bold=True))
        return reference

    def _proof(self) -> _Outcome:
        hint = None
        try:
            arguments, left, right = _sides(self._functions, self._numerics)
            if [t.type for t in left] != [t.type for t in right]:
                raise Unsupported("the sizes of their results are not seen to be equal")
            if left == right:
                return _Outcome(True, "by lifting to the same terms")
            with contextlib.suppress(Unsupported, Declined):
                if (found := refute(left, right)) is None:
                    return _Outcome(True, "by Z3, bit for bit")
                hint = [
                    found.get(x, np.zeros(x.shape, x.element.dtype)) for x in arguments
                ]
            if self._are_joined(left, right):
                return _Outcome(True, "by exact rules")
            terms = postorder([*left, *right], constants=False)
            rounds = not all(term.element.is_integer for term in terms)
            if rounds and self._numerics.exact:
                raise Unsupported("no exact rules join them")
            if not are_same(left, right):
                raise Unsupported("they compute an element by different expressions")
            return _Outcome(True, f"{'in the reals, ' * rounds}by fingerprints", hint)
        except Unsupported as reason:
            return _Outcome(False, f"no proof, since {reason}", hint)

    def _are_joined(self, left: Sequence[Value], right: Sequence[Value]) -> bool:
        with contextlib.closing(EGraph([*left, *right])) as graph:
            exact = [r for r in rules.built_in() if r.error is None]
            graph.saturate(exact, self._numerics, NODE_LIMIT)
            classes = Snapshot(graph).classes
        return all(classes[a] == classes[b] for a, b in zip(left, right, strict=True))


def _functions(modules: Sequence[Module], names: Sequence[str]) -> list[_Function]:
    known = (module._program.functions for module in modules)
    return [(each[name], each) for each, name in zip(known, names, strict=True)]


def _shown(found: Difference) -> str:
    if not found.outputs:
        return f"only the second fails: {found.cause}"
    i, first, second = found.outputs
    shown = {f"input{j}": x for j, x in enumerate(found.inputs)}
    return shown_arrays(
        shown | {f"first's output{i}": first, f"second's output{i}": second}
    )


def shown_arrays(arrays: dict[str, Array]) -> str:
    with np.printoptions(threshold=32, edgeitems=2):
        return "\n".join(
            f"  {name} = {np.array2string(np.asarray(a), prefix=' ' * (5 + len(name)))}"
            for name, a in arrays.items()
        )


def _public(module: Module) -> list[str]:
    functions = module._program.functions.items()
    names = (
        n
        for n, f in functions
        if f.attributes.get("sym_visibility", "public") == "public"
    )
    return [*names] or [module._program.name_of(None)]


def _paired(first: Module, second: Module) -> list[tuple[str, str]]:
    ours, theirs = _public(first), _public(second)
    return [(ours[0], theirs[0])] if len(ours + theirs) == 2 else [(n, n) for n in ours]


def _chain(
    functions: Sequence[_Function], on: Sequence[Rule], numerics: Numerics
) -> Iterator[str]:
    try:
        _, left, right = _sides(functions, numerics)
    except Unsupported as reason:
        yield f"no chain of rules is sought, since {reason}"
        return
    with contextlib.closing(EGraph([*left, *right])) as graph:
        deadline = deadline_after(_CHAIN_SECONDS)
        graph.saturate([r for r in on if not r.late], numerics, NODE_LIMIT, deadline)
        snapshot = Snapshot(graph)
        if [*map(snapshot.classes.get, left)] != [*map(snapshot.classes.get, right)]:
            graph.saturate(on, numerics, NODE_LIMIT, deadline)
            snapshot = Snapshot(graph)
    steps = Chains(snapshot).between(left, right)
    if steps is None:
        yield "no chain of rules was found"
    elif not steps:
        yield "no rule is needed: both are the same terms"
    else:
        yield from map(str, steps)


@exclusive()
def chain_between(
    first: Module, second: Module, own: Sequence[Rule], numerics: Numerics
) -> list[str]:
    """For modules that agree, the steps that lead from each function to its twin."""
    lines, on = [], rules.select(["default", *own])
    for names in _paired(first, second):
        functions = _functions((first, second), names)
        lines += [
            f"@{names[0]}:",
            *(f"  {line}" for line in _chain(functions, on, numerics)),
        ]
    return lines


@exclusive()
def equivalent(
    first: Module,
    second: Module,
    *,
    numerics: str = "relaxed",
    tolerance: float | None = None,
) -> Equivalence:
    """Compare the public functions of two modules, by name; or their only ones."""
    ours, theirs = _public(first), _public(second)
    if len(ours + theirs) > 2 and (lone := sorted({*ours} ^ {*theirs})):
        return Equivalence(False, False, f"only one of them has @{lone[0]}")
    verdicts = []
    for names in _paired(first, second):
        pair = _Pair((first, second), names, numerics_of(numerics, tolerance))
        verdicts.append(pair.decide())
        if not verdicts[-1]:
            return verdicts[-1]
    return Equivalence(
        True, all(v.proved for v in verdicts), "\n".join(map(str, verdicts))
    )
