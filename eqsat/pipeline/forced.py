"""`apply`: take rules' results wherever they match, and change nothing else."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Mapping, Sequence

from eqsat.egraph.graph import Answer, EGraph
from eqsat.egraph.snapshot import Match, Snapshot
from eqsat.errors import Declined
from eqsat.extract.costs import Costs
from eqsat.formats.mlir.edits import Edit
from eqsat.formats.mlir.legal import legalized
from eqsat.formats.mlir.linalg.form import structured
from eqsat.formats.mlir.linalg.write import LINALG
from eqsat.formats.mlir.scope import type_of
from eqsat.ir.value import Value, postorder
from eqsat.ops.constants import leaf
from eqsat.pipeline.lifting import Lifting, Role, Step
from eqsat.pipeline.settings import Settings
from eqsat.pipeline.writer import Writer

#: Rules are forced on their own results this many times at most.
MAX_ROUNDS = 12


def _matches(
    roots: Sequence[Value], settings: Settings
) -> dict[Value, list[tuple[Match, list[Value], list[Value]]]]:
    """For each term, the matches that start there, with their outputs and operands."""
    with contextlib.closing(EGraph(roots)) as graph:
        graph.match(settings.rules)
        snapshot = Snapshot(graph)
    terms = {eclass: term for term, eclass in reversed(snapshot.classes.items())}
    found = defaultdict(list)
    for match in snapshot.matches():
        if match.query.rule in settings.rules:  # not the way back of a two-way rule
            outputs, operands = (
                [terms[c] for c in cs] for cs in (match.roots, match.operands)
            )
            found[terms[min(match.roots)]].append((match, outputs, operands))
    return found


class Forced:
    """Rewrites terms from the operands up, and remembers which answers led to each."""

    def __init__(self, lifting: Lifting, costs: Costs, settings: Settings) -> None:
        self.lifting, self.costs, self._settings = lifting, costs, settings
        #: The answers taken in place of each op, and its terms afterwards.
        self.answers: dict[Step, list[Answer]] = defaultdict(list)
        self.results: dict[Step, list[Value | None]] = {}
        self.new_costs: dict[Step, float] = {}
        self._seen: set[Value] = set()
        self._owners: dict[Value, list[Step]] = defaultdict(list)
        self._forms: dict[Step, Value] = {}
        for step in lifting.steps:
            if step.role is Role.VALUE:
                self.results[step] = list(step.results)
                owned = step.own or [
                    r
                    for r in step.results
                    if r and r in self._owners and r.args and self._is_twin(step, r)
                ]
                for term in owned:
                    self._owners[term].append(step)
            if found := lifting.form(step.op):
                form, operands = found
                leaves = [leaf(ssa, type_of(ssa)) for ssa in operands]
                self._forms[step] = structured(
                    leaves, form, leaves[form.inputs].type, True
                )
                self._owners[self._forms[step]].append(step)
        self._original = dict(self._forms)
        for _ in range(MAX_ROUNDS):
            if not self._round():
                break

    def _is_twin(self, step: Step, result: Value) -> bool:
        """Whether an op computes again what an earlier one did, and is not an identity."""
        return all(self.lifting.value(v) is not result for v in step.operands)

    def _round(self) -> bool:
        roots = [r for results in self.results.values() for r in results if r]
        roots += self._forms.values()
        matches = _matches(roots, self._settings)
        better: dict[Value, Value] = {}
        fired = False
        for term in postorder(roots, constants=False):
            if term not in better:
                fired |= any(
                    self._take(*match, better) for match in matches.get(term, ())
                )
            if term not in better:
                args = tuple(better.get(a, a) for a in term.args)
                if args != term.args:
                    better[term] = term.op.build(args, term.attrs)
                    self._inherit(term, better[term], args)
        self.results = {
            step: [r and better.get(r, r) for r in results]
            for step, results in self.results.items()
        }
        self._forms = {step: better.get(f, f) for step, f in self._forms.items()}
        return fired

    def _take(
        self,
        match: Match,
        outputs: Sequence[Value],
        operands: Sequence[Value],
        better: dict[Value, Value],
    ) -> bool:
        operands = [better.get(x, x) for x in operands]
        try:
            results, error = match.query.answer(
                match.heads, operands, self._settings.numerics
            )
        except Declined:
            return False
        inside = postorder(results, operands, constants=False)
        if any(x in better or x in inside for x in outputs) or self._seen.intersection(
            results
        ):
            return False
        rule = match.query.rule
        for old, new in zip(outputs, results, strict=True):
            better[old] = new
            if new not in operands:
                self._seen.add(old)
            self._inherit(old, new, operands)
            for step in self._owners[old]:
                self.answers[step].append(Answer(rule, error, (rule.name,)))
        return True

    def _inherit(self, old: Value, new: Value, operands: Sequence[Value]) -> None:
        for term in postorder([new], operands, constants=False):
            self._owners[term] = list(
                dict.fromkeys(self._owners[term] + self._owners[old])
            )

    def edit(self) -> Edit | None:
        lifting = self.lifting
        writer = Writer(lifting, self.costs.dialect)
        e, done = writer.emitter, set[Value]()
        for step in lifting.steps:
            e.place = step.op
            results = self.results.get(step, [])
            if step in self.answers:
                self._replace(writer, step, done)
            else:
                writer.keep(step)
            for ssa, term in zip(step.op.results, results, strict=False):
                if (
                    term
                    and term.args
                    and not term.is_constant
                    and ssa.type.kind != "shape"
                ):
                    e.registers[term] = e.existing(ssa)
                    done.add(term)
        unused = {s.op for s in lifting.steps if lifting.used.isdisjoint(s.op.results)}
        pinned = {s.op for s in lifting.steps if s.role is Role.PINNED}
        return writer.finish(lambda op: op not in pinned and op not in unused)

    def _replace(self, writer: Writer, step: Step, done: set[Value]) -> None:
        e, form = writer.emitter, self._forms.get(step)
        as_form = form is not self._original.get(step)
        terms = [form] if as_form else self.results[step]
        roots = [term for term in terms if term]
        new, dialect = postorder(roots, done, constants=False), self.costs.dialect
        in_linalg = as_form or any(a.rule.linalg for a in self.answers[step])
        if not self.costs.target.dialect and (
            in_linalg or not all(map(dialect.can_write, new))
        ):
            dialect = LINALG
        e.dialect = dialect
        self.new_costs[step] = self.costs.total(step.own if as_form else new)
        legal: Mapping[Value, Value] = legalized(e.dialect, roots, done)
        if not step.op.results:  # on memrefs
            writer.write([legal[roots[0]]])
            del e.registers[legal[roots[0]]]
        for ssa, term in zip(step.op.results, terms, strict=False):
            if term:
                writer.replace(ssa, legal.get(term, term))
        writer.done.add(step)
