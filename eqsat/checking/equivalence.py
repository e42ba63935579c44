"""Whether two modules compute the same."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from eqsat import rules
from eqsat.checking.prove import refute
from eqsat.checking.values import sprinkled
from eqsat.egraph.graph import EGraph
from eqsat.egraph.numerics import Numerics
from eqsat.egraph.snapshot import Snapshot
from eqsat.errors import Declined, Error, Unsupported
from eqsat.formats.mlir.lift import Scope
from eqsat.formats.mlir.program import Operation
from eqsat.ir.exclusive import exclusive
from eqsat.ir.types import Array
from eqsat.ir.value import Value
from eqsat.module import Module
from eqsat.pipeline.settings import NODE_LIMIT, numerics_of
from eqsat.targets.numpy.lowering import Program
from eqsat.validation import limit_for, outputs_of, samples
from eqsat.validation.compare import error_between


@dataclass(frozen=True)
class Equivalence:
    """True where the two agree. Printing it says how that is known."""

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


class _Pair:
    def __init__(
        self,
        programs: tuple[Program, Program],
        names: tuple[str, str],
        numerics: Numerics,
    ) -> None:
        self._sides = list(zip(programs, names, strict=True))
        self._functions = [program.functions[name] for program, name in self._sides]
        self._numerics, self._name = numerics, f"@{names[0]}"
        self._limit = max(limit_for(f, numerics) for f in self._functions)
        self._worst = 0.0

    def decide(self) -> Equivalence:
        first, second = (
            [v.type.text for v in f.body.arguments] for f in self._functions
        )
        if first != second:
            return Equivalence(
                False,
                False,
                f"{self._name}: the arguments differ: {first} and {second}",
            )
        proof, hint = self._proof()
        count = 0
        try:
            for inputs in self._trials(hint):
                if found := self._differs(inputs):
                    return Equivalence(
                        False, False, f"{self._name}: they differ\n{found}", inputs
                    )
                count += 1
        except Unsupported:
            if not proof:
                raise
        if proof:
            return Equivalence(True, True, f"{self._name}: equivalent, proved {proof}")
        tested = f"only tested, on {count} sets of inputs (error {self._worst:.1e})"
        return Equivalence(True, False, f"{self._name}: equivalent, {tested}")

    def _proof(self) -> tuple[str, list[Array] | None]:
        """How the two were proved equal; or else Z3's inputs, if it has any."""
        arguments = [*map(Scope().value, self._functions[0].body.arguments)]
        try:
            left, right = (
                results_of(f, arguments, self._numerics.exact) for f in self._functions
            )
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

    def _trials(self, hint: list[Array] | None) -> Iterator[Sequence[Array]]:
        plain = [sample.inputs for sample in samples(*self._sides[0])]
        yield from plain
        elements = [v.type.element for v in self._functions[0].body.arguments]
        rng = np.random.default_rng(0)
        for _ in range(8 if sum(x.size for x in plain[0]) < 1 << 16 else 0):
            # Special integers would index out of range and divide by zero.
            yield [
                sprinkled(x, e, rng, not self._limit) if e and e.is_float else x
                for x, e in zip(plain[0], elements, strict=True)
            ]
        if hint and (self._numerics.exact or not self._limit):
            yield hint

    def _differs(self, inputs: Sequence[Array]) -> str:
        outputs = []
        for side in self._sides:
            try:
                outputs.append(outputs_of(*side, inputs))
            except Unsupported:
                raise
            except Error as cause:
                return f"only the second fails: {cause}" if outputs else ""
        first, second = outputs
        if len(first) != len(second):
            return f"they give {len(first)} and {len(second)} results"
        spreads = not self._numerics.exact and not all(
            np.isfinite(x).all() for x in inputs
        )
        for i, (a, b) in enumerate(zip(first, second, strict=True)):
            error = error_between(
                [b], [a], self._numerics.exact and not self._limit, spreads
            )
            if spreads and np.isfinite(a).all() == np.isfinite(b).all():
                error = min(error, error_between([a], [b], spreads=True))
            if error > self._limit:
                shown = {f"input{j}": x for j, x in enumerate(inputs)}
                return shown_arrays(
                    shown | {f"first's output{i}": a, f"second's output{i}": b}
                )
            self._worst = max(self._worst, error)
        return ""


def shown_arrays(arrays: dict[str, Array]) -> str:
    with np.printoptions(threshold=32, edgeitems=2):
        return "\n".join(
            f"  {name} = {np.array2string(np.asarray(a), prefix=' ' * (5 + len(name)))}"
            for name, a in arrays.items()
        )


@exclusive()
def equivalent(
    first: Module,
    second: Module,
    *,
    numerics: str = "relaxed",
    tolerance: float | None = None,
) -> Equivalence:
    """Compare the public functions of two modules, by name; or their only ones."""
    programs = first._program.plain, second._program.plain
    public = [
        [
            n
            for n, f in p.functions.items()
            if f.attributes.get("sym_visibility", "public") == "public"
        ]
        or [p.name_of(None)]
        for p in programs
    ]
    pairs = [(name, name) for name in public[0]]
    if len(public[0]) == len(public[1]) == 1:
        pairs = [(public[0][0], public[1][0])]
    elif lone := sorted(set(public[0]) ^ set(public[1])):
        return Equivalence(False, False, f"only one of them has @{lone[0]}")
    verdicts = []
    for names in pairs:
        verdicts.append(
            _Pair(programs, names, numerics_of(numerics, tolerance)).decide()
        )
        if not verdicts[-1]:
            return verdicts[-1]
    return Equivalence(
        True, all(v.proved for v in verdicts), "\n".join(map(str, verdicts))
    )
