"""Turns chosen terms into a block's new contents, in the order of the input."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from eqsat.errors import Unsupported
from eqsat.formats.mlir.edits import Edit, Register
from eqsat.formats.mlir.emitter import Dialect, Emitter
from eqsat.formats.mlir.legal import fused, legalized, origin_of, source
from eqsat.formats.mlir.linalg.form import structured
from eqsat.formats.mlir.program import Operation, Ssa
from eqsat.formats.mlir.tosa.write import TOSA
from eqsat.ir.value import Value, in_build_order, postorder
from eqsat.ops.constants import leaf, literal
from eqsat.pipeline import views
from eqsat.pipeline.lifting import Lifting, Role, Step


class Plan(NamedTuple):
    values: Mapping[Ssa, Value]  #: the term for each value of the input that is needed
    positions: Mapping[Value, int]  #: the op in whose place a term is written


def kept(
    lifting: Lifting, step: Step, result: int, operands: Mapping[Ssa, Value]
) -> Value:
    """An op of the input as a term; a structured one shows its form, so that it may fuse."""
    type_ = lifting.value(step.op.results[result]).type
    if step.faithful and (found := lifting.form(step.op)):
        return structured([operands[v] for v in found[1]], found[0], type_, step.op)
    return source(list(operands.values()), step.op, result, type_)


class Writer:
    """Lists ops of the input and writes new ones, each after what it needs."""

    def __init__(self, lifting: Lifting, dialect: Dialect) -> None:
        self.lifting = lifting
        sources = {ssa.id: ssa for ssa in lifting.values}
        self.emitter = Emitter(lifting.block, dialect, sources)
        self._composes = any(rule.name == views.RULE for rule in lifting.settings.rules)
        self.values: Mapping[Ssa, Value] = {}
        #: The ops that have been listed, or that others stand in for.
        self.done: set[Step] = set()
        last = lifting.block.operations[-1]
        in_tosa = dialect is TOSA and last.name == "func.return"
        self._returned = [
            v for v in last.operands if in_tosa and v.type.kind == "tensor"
        ]

    def write(self, roots: Sequence[Value]) -> None:
        e = self.emitter
        for term in in_build_order(postorder(roots, e.registers, constants=False)):
            if origin := origin_of(term):
                ssa = origin.results[term.result if term.op is source else 0]
                self.keep(self.lifting.producers[ssa])
                e.registers[term] = e.existing(ssa)
            elif term.op is leaf:
                self._require_defined(term.key)
            elif term.op.name not in e.dialect.lazy:
                e(term)

    def _require_defined(self, ssa: Ssa) -> None:
        step = self.lifting.producers.get(ssa)
        if step and step not in self.done:
            raise Unsupported(
                f"the result of {step.op} is needed before it is computed"
            )

    def keep(self, step: Step) -> None:
        if step in self.done:
            return
        for ssa in step.operands:
            self.provide(ssa)
        self.done.add(step)
        e = self.emitter
        if not (self._composes and views.compose(e, self.lifting, step.op)):
            e.edit.operations.append(step.op)
        if step.role is Role.FREE and (term := step.results[0]) and term.op is literal:
            [ssa] = step.op.results
            if ssa.type.kind == "tensor" and ssa.type.element_text == term.element.name:
                e.registers.setdefault(term, e.existing(ssa))

    def provide(self, ssa: Ssa) -> None:
        """See that the users of a value of the input will find it, or its equal."""
        step, e = self.lifting.producers.get(ssa), self.emitter
        if step is None or step in self.done or ssa in e.edit.replacements:
            return
        if step.role is Role.FREE:
            self.keep(step)
        elif step.role is Role.VALUE:
            self.replace(ssa, self.values[ssa])
        else:
            self._require_defined(ssa)

    def replace(self, ssa: Ssa, term: Value) -> None:
        self.write([term])
        register = self.emitter.typed(term, ssa.type)
        if register.ssa is not ssa:
            register = (
                self._distinct(ssa, register) if ssa in self._returned else register
            )
            self.emitter.edit.replacements[ssa] = register

    def _distinct(self, ssa: Ssa, register: Register) -> Register:
        """TOSA's tools lose a result that is also an argument, or another result."""
        e = self.emitter
        others = [e.edit.replacements.get(v) for v in self._returned if v is not ssa]
        taken = (*self.lifting.block.arguments, *self._returned)
        if register in others or register.ssa in taken:
            return e.emit(
                f"tosa.identity {register} : ({ssa.type}) -> {ssa.type}", ssa.type
            )
        return register

    def finish(self, removable: Callable[[Operation], bool]) -> Edit | None:
        """The edit, or None if the block is as it was."""
        edit = self.emitter.finish(removable, self.lifting.escaping)
        same = edit.operations == list(edit.block.operations) and not edit.replacements
        return None if same else edit


def _schedule(
    lifting: Lifting, roots: Sequence[Value], wanted: Mapping[Value, int]
) -> dict[int, list[Value]]:
    """The terms to write at each position: no earlier than their operands."""
    earliest: dict[Value, int] = {}
    schedule = defaultdict(list)
    for term in postorder(roots, constants=False):
        step = lifting.producers.get(term.key) if term.op is leaf else None
        after = [earliest.get(a, 0) for a in term.args] + [
            step.position + 1 if step else 0
        ]
        earliest[term] = max(*after, wanted.get(term, 0) if term.args else 0)
        if term in wanted and term.args:
            schedule[earliest[term]].append(term)
    return schedule


def write(lifting: Lifting, plan: Plan, dialect: Dialect, fuse: bool) -> Edit | None:
    roots = [plan.values[ssa] for ssa in lifting.roots]
    legal = legalized(dialect, roots, set())
    roots = [legal.get(root, root) for root in roots]
    joined = fused(dialect, roots, fuse)

    def final(term: Value) -> Value:
        term = legal.get(term, term)
        return joined.get(term, term)

    writer = Writer(lifting, dialect)
    writer.values = {ssa: final(term) for ssa, term in plan.values.items()}
    wanted = {final(term): position for term, position in plan.positions.items()}
    schedule = _schedule(lifting, [joined.get(r, r) for r in roots], wanted)
    needed = set(lifting.roots)
    for step in lifting.steps:
        writer.emitter.place = step.op
        writer.write(schedule.get(step.position, ()))
        if step.role is not Role.VALUE:
            writer.keep(step)
        for ssa in filter(needed.__contains__, step.op.results):
            writer.provide(ssa)
    pinned = {step.op for step in lifting.steps if step.role is Role.PINNED}
    return writer.finish(lambda op: op not in pinned)
