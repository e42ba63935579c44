"""All the blocks of one function, and what to give up when the result is wrong."""

from __future__ import annotations

from dataclasses import replace

from eqsat.egraph.graph import Answer
from eqsat.errors import Declined, Error, Unsupported
from eqsat.extract.costs import Costs
from eqsat.formats.mlir.edits import Edit
from eqsat.formats.mlir.emitter import Dialect
from eqsat.formats.mlir.linalg.write import LINALG
from eqsat.formats.mlir.program import Operation
from eqsat.formats.mlir.tosa.write import TOSA
from eqsat.pipeline.explain import Explanation, explain
from eqsat.pipeline.forced import Forced
from eqsat.pipeline.lifting import Role, liftings
from eqsat.pipeline.search import Search
from eqsat.pipeline.settings import Settings
from eqsat.pipeline.writer import write
from eqsat.rules import is_built_in


def _dialect_of(function: Operation) -> Dialect:
    used = {op.dialect for op in function.walk()}
    return TOSA if "tosa" in used and "linalg" not in used else LINALG


class FunctionRewrite:
    def __init__(self, name: str, function: Operation, settings: Settings) -> None:
        self.name, self._function, self._settings = name, function, settings
        self.edits: list[Edit] = []
        self.blocks: list[Explanation] = []
        self.notes: list[str] = []
        self._run()

    def _run(self) -> None:
        settings = self._settings
        costs = Costs(
            settings.target, settings.target.dialect or _dialect_of(self._function)
        )
        self.edits, self.blocks = [], []
        for lifting in liftings(self._function, settings):
            try:
                if settings.forced:
                    found: Forced | Search = Forced(lifting, costs, settings)
                elif any(
                    step.role in (Role.VALUE, Role.SEALED) for step in lifting.steps
                ):
                    found = Search(lifting, costs, settings)
                else:
                    continue
                if isinstance(found, Forced):
                    edit = found.edit()
                else:
                    edit = write(
                        lifting, found.plan(), costs.dialect, bool(settings.rules)
                    )
                    self.notes += [
                        f"{step.op.location}: {settings.target.name} forbids {step.op.name}, but no rule replaces it"
                        for step in found.forbidden()
                    ]
            except (Unsupported, Declined) as error:
                place = lifting.block.operations[0].location
                if settings.forced:
                    raise Error(f"{place}: cannot write the result: {error}") from None
                self.notes.append(f"{place}: this block was left as it is: {error}")
                continue
            self.edits += [edit] if edit else []
            self.blocks.append(explain(self.name, found))

    def retreat(self, fault: str) -> None:
        """Start again without the most suspect rule; with none left, keep the input."""
        if self._settings.forced:
            raise Error(f"{self._function.location}: @{self.name}: {fault}")
        answers = [a for block in self.blocks for a in block.answers()]
        rules = self._settings.rules
        if not rules:
            self.notes.append(f"@{self.name} was left as it is: {fault}")
            self.edits = []
            self.blocks = [block.undone() for block in self.blocks]
            return
        # A rule may do its harm by merging e-classes, and leave no e-node to blame.
        suspects = [r for r in rules if not is_built_in(r) and self._fired(r.name)]
        worst = max(answers, key=_suspicion, default=None)
        if worst and not is_built_in(worst.rule):
            suspects = [worst.rule]
        elif not suspects:
            suspects = [worst.rule] if worst and worst.error else list(rules)
        names = dict.fromkeys(rule.name for rule in suspects)
        dropped = (
            ", ".join(names)
            if len(suspects) < len(rules) or len(names) < 4
            else "all rules"
        )
        self.notes.append(f"@{self.name}: dropped {dropped}: {fault}")
        self._settings = replace(
            self._settings, rules=[r for r in rules if r.name not in names]
        )
        self._run()

    def _fired(self, name: str) -> bool:
        return any(block.statistics.answers[name] for block in self.blocks)


def _suspicion(answer: Answer) -> tuple[bool, float]:
    return not is_built_in(answer.rule), answer.error
