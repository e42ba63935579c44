"""The pipeline: lift, saturate, extract, write, and check against the input."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from eqsat import files
from eqsat import rules as catalogue
from eqsat.errors import Error
from eqsat.formats.mlir.document import Document, InvalidEdit
from eqsat.module import Module
from eqsat.pipeline.function import FunctionRewrite
from eqsat.pipeline.settings import Settings, amount, deadline_after, numerics_of
from eqsat.result import Result
from eqsat.targets import find_target
from eqsat.targets.target import Target
from eqsat.tuning.tune import tuned
from eqsat.validation import Validator, Verdict


def optimize(
    module: Module,
    *,
    target: str | Target = "portable",
    numerics: str = "relaxed",
    tolerance: float | None = None,
    rules: catalogue.Selection | None = None,
    apply: catalogue.Selection | None = None,
    validate: bool = True,
    inputs: Sequence[Any] | Mapping[str, Sequence[Any]] | None = None,
    tune: bool = False,
    profile: files.PathLike | None = None,
    node_limit: int | None = None,
    time_limit: float | None = None,
) -> Result:
    """The cheapest program for `target` that the rules find equal to `module`."""
    if not isinstance(module, Module):
        raise Error(
            f"optimize takes a Module, not {type(module).__name__}; see eqsat.load"
        )
    chosen = target if isinstance(target, Target) else find_target(target, profile)
    selected = catalogue.select(rules, target=chosen.base)
    settings = Settings(
        tuned(chosen) if tune else chosen,
        selected if apply is None else catalogue.select(apply, also=selected),
        numerics_of(numerics, tolerance),
        apply is not None,
        amount("the node limit", node_limit),
        deadline_after(time_limit),
    )
    validator = (
        Validator(module._program, settings.numerics, inputs) if validate else None
    )
    functions = module._program.functions
    rewrites = [FunctionRewrite(name, op, settings) for name, op in functions.items()]

    while True:
        output = Module(_lowered(_edited(module._document, rewrites), settings))
        changed = [r for r in rewrites if r.edits]
        verdicts: list[Verdict] = [
            validator.compare(r.name, output._program) for r in changed if validator
        ]
        faults = [
            (r, v.fault) for r, v in zip(changed, verdicts, strict=False) if v.fault
        ]
        if not faults:
            break
        # A caller fails with its callee, so one function retreats at a time.
        rewrite, fault = min(faults, key=lambda f: _calls(functions[f[0].name]))
        rewrite.retreat(fault)

    notes = [note for rewrite in rewrites for note in rewrite.notes]
    if refused := _refused(output._document, settings):
        notes.append(
            f"left in, though {settings.target.name} lacks them: {', '.join(sorted(refused))}"
        )
    blocks = [block for rewrite in rewrites for block in rewrite.blocks]
    return Result(
        module,
        output,
        settings.target.name,
        blocks,
        verdicts if validate else None,
        notes,
    )


def _calls(function: Any) -> int:
    return sum(op.name == "func.call" for op in function.walk())


def _edited(document: Document, rewrites: Iterable[FunctionRewrite]) -> Document:
    """The document with every edit. A function whose edits MLIR refuses retreats."""
    while edits := [edit for rewrite in rewrites for edit in rewrite.edits]:
        try:
            return document.edited(edits)
        except InvalidEdit:
            for rewrite in rewrites:
                try:
                    document.edited(rewrite.edits)
                except InvalidEdit as error:
                    rewrite.retreat(f"MLIR refuses the result: {error}")
    return document


def _refused(document: Document, settings: Settings) -> set[str]:
    if settings.forced or not settings.target.dialect:
        return set()
    return {op.name for op in document.root.walk() if not settings.target.keeps(op)}


def _lowered(document: Document, settings: Settings) -> Document:
    """The document after MLIR's own passes, for illegal ops that have no neutral term."""
    passes = settings.target.passes(_refused(document, settings))
    return document.after_passes(",".join(passes)) if passes else document
