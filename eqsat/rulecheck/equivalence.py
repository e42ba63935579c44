"""Whether two modules compute the same."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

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
from eqsat.ir.exclusive import exclusive
from eqsat.ir.types import Array
from eqsat.ir.value import Value
from eqsat.module import Module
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


def results_of(
    function: Operation, arguments: Sequence[Value], exact: bool = False
) -> list[Value]:
    """A function of one block, with no effects, as terms over these arguments."""
    block, *others = function.blocks
    if others or any(ssa.type.kind == "memref" for ssa in block.arguments):
        raise Unsupported("it has branches or effects")
    scope = Scope(dict(zip(block.arguments, arguments, strict=True)))
    for op in block.operations[:-1]:
        lifted = scope.lift(op)
        if any(not c.is_constant for c, _ in lifted.checks) or (
            exact and not lifted.exact
        ):
            raise Unsupported("it asserts, or fixes the order of a sum")
        scope.values.update(
            {v: t for v, t in zip(op.results, lifted.results, strict=True) if t}
        )
    return [scope.value(v) for v in block.operations[-1].operands]


def _sides(functions: Sequence[Operation], numerics: Numerics) -> list[list[Value]]:
    """The first function's arguments, and the results of each function on those."""
    arguments = [*map(Scope().value, functions[0].body.arguments)]
    return [arguments, *(results_of(f, arguments, numerics.exact) for f in functions)]


class _Pair:
    def __init__(
        self, first: MlirFunction, second: MlirFunction, numerics: Numerics
    ) -> None:
        self._first, self._second, self._numerics = first, second, numerics
        self._functions = first.op, second.op

    def decide(self) -> Equivalence:
        name = f"@{self._first.name}"
        first, second = (
            [v.type.text for v in f.body.arguments] for f in self._functions
        )
        if first != second:
            reason = f"{name}: the arguments differ: {first} and {second}"
            return Equivalence(False, False, reason)
        proof, hint = self._proof()
        proved = Equivalence(True, True, f"{name}: equivalent, proved {proof}")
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
        return Equivalence(True, False, f"{name}: equivalent, {tested}")

    def _reference(self, hint: list[Array] | None) -> Reference:
        limit = max(f.limit(self._numerics) for f in (self._first, self._second))
        margin = Margin(self._numerics, limit, either_way=True)
        reference = Reference(self._first, margin)
        reference.generate(_SECONDS, self._second.outline.terms)
        if hint and (self._numerics.exact or not limit):
            with contextlib.suppress(Error):
                reference.add(Trial(hint, bold=True))
        return reference

    def _proof(self) -> tuple[str, list[Array] | None]:
        """How the two were proved equal; or else Z3's inputs, if it has any."""
        try:
            arguments, left, right = _sides(self._functions, self._numerics)
        except Unsupported:
            return "", None
        if [t.type for t in left] != [t.type for t in right]:
            return "", None
        if left == right:
            return "by lifting to the same terms", None
        hint = None
        with contextlib.suppress(Unsupported, Declined):
            found = refute(left, right)
            if found is None:
                return "by Z3, bit for bit", None
            hint = [found.get(x, np.zeros(x.shape, x.element.dtype)) for x in arguments]
        with contextlib.closing(EGraph([*left, *right])) as graph:
            graph.saturate(
                [r for r in rules.built_in() if r.error is None],
                self._numerics,
                NODE_LIMIT,
            )
            classes = Snapshot(graph).classes
        same = all(classes[a] == classes[b] for a, b in zip(left, right, strict=True))
        return "by exact rules" * same, hint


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
    functions: Sequence[Operation], on: Sequence[Rule], numerics: Numerics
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
    for one, other in _paired(first, second):
        functions = first._program.functions[one], second._program.functions[other]
        lines += [
            f"@{one}:",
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
    programs = first._program, second._program
    ours, theirs = _public(first), _public(second)
    if len(ours + theirs) > 2 and (lone := sorted({*ours} ^ {*theirs})):
        return Equivalence(False, False, f"only one of them has @{lone[0]}")
    verdicts = []
    for names in _paired(first, second):
        one, other = map(MlirFunction, programs, names)
        verdicts.append(_Pair(one, other, numerics_of(numerics, tolerance)).decide())
        if not verdicts[-1]:
            return verdicts[-1]
    return Equivalence(
        True, all(v.proved for v in verdicts), "\n".join(map(str, verdicts))
    )
