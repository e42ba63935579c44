"""`eqsat rules check`."""

from __future__ import annotations

import logging
import re
import shlex
import time
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path

from eqsat import files
from eqsat import rules as catalogue
from eqsat.builder import module_of
from eqsat.checking import describe, models, proving, soundness
from eqsat.checking.equivalence import shown_arrays
from eqsat.checking.listing import Listing
from eqsat.checking.trials import Failure
from eqsat.cli import options
from eqsat.cli.terminal import say
from eqsat.egraph.rule import Rule
from eqsat.errors import Error
from eqsat.formats.mlir.linalg.write import LINALG
from eqsat.ir.value import Value, postorder
from eqsat.ops.constants import leaf
from eqsat.pipeline.settings import amount

_log = logging.getLogger(__name__)
#: A rule with a loop can have thousands of terms on its right.
_LINES = 24


def _sides(**sides: Sequence[Value]) -> Iterator[str]:
    listing, terms = Listing(), postorder(sides["left"], constants=False)
    yield from listing.inputs([term for term in terms if term.op is leaf])
    for side, roots in sides.items():
        lines = list(listing.lines(roots))
        yield from lines if len(lines) <= _LINES else [*lines[:_LINES], "..."]
        yield f"{side}: {', '.join(map(listing.name, roots))}"


def _saved(rule: Rule, failure: Failure, folder: Path) -> str:
    """Save the left side as a case for `eqsat test`, and say how to run the rule on it."""
    inputs = failure.case.inputs
    stem = folder / (re.sub(r"[^\w-]", "_", rule.name) + "-counterexample")
    mlir, npz = stem.with_suffix(".mlir"), stem.with_suffix(".npz")
    try:
        module = module_of(inputs, failure.case.left, LINALG)
    except Error as error:
        return f"it cannot be saved as MLIR: {error}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Error(f"{folder}: {error.strerror}") from None
    module.save(mlir)
    arrays = [failure.inputs[x] for x in inputs]
    files.write_arrays(npz, input=arrays, output=failure.left)
    source = rule.location.rpartition(":")[0]
    own = [] if rule in catalogue.installed() else ["--load-rules", source]
    again = ["eqsat", "opt", mlir, *own, "--apply", rule.name, "--inputs", npz]
    return f"saved as {mlir} and .npz; to see it again: {shlex.join(map(str, again))}"


def _counterexample(rule: Rule, failure: Failure, folder: Path) -> Iterator[str]:
    case = failure.case
    yield from _sides(left=case.left, right=case.right)
    shown = {f"input{i}": failure.inputs[x] for i, x in enumerate(case.inputs)}
    for i, sides in enumerate(zip(failure.left, failure.right, strict=True)):
        number = str(i) * (len(case.left) > 1)
        shown |= dict(zip((f"left{number}", f"right{number}"), sides, strict=True))
    yield from (line[2:] for line in shown_arrays(shown).splitlines())
    if failure.epsilons is not None:
        declared = describe.numerics(rule)
        yield f"that is {failure.epsilons:.3g} epsilons, and the rule is {declared}"
    yield _saved(rule, failure, folder)


def _failed(name: str, wrong: soundness.Judgement, folder: Path) -> Iterator[str]:
    yield f"FAILED  {name} ({wrong.rule.location}): {wrong.fault}"
    if wrong.failure:
        yield from _counterexample(wrong.rule, wrong.failure, folder)
    elif wrong.crash:
        yield from _sides(left=wrong.crash.left)


def _passed(
    name: str, verdicts: Sequence[soundness.Judgement], proof: proving.Proof
) -> Iterator[str]:
    tested = sum(v.tested for v in verdicts)
    numerics = "; ".join(dict.fromkeys(describe.numerics(v.rule) for v in verdicts))
    tests = f"{tested} matches ({numerics})"
    if proof.holds:
        yield f"proved  {name}: {proof.text}; and tested on {tests}"
    else:
        yield f"tested  {name}: {tests}; no proof, since {proof.text}"
    if any(v.cut_short for v in verdicts):
        yield "the time limit cut its tests short"
    for (file, line, _, text), outcome in soundness.unreached(verdicts):
        yield f"{Path(file).name}:{line}: `{text}` was never {str(outcome).lower()}"


def check(args: Namespace) -> int:
    seconds = amount("the time limit", args.time_limit)
    rules, failed = catalogue.select(args.names or catalogue.installed()), 0
    terms = [t for path in args.on for t in models.terms_of(options.module_at(path))]
    names = list(dict.fromkeys(rule.name for rule in rules))
    for name in names:
        _log.info("checking %s", name)
        forms = [rule for rule in rules if rule.name == name]
        forms += [rule.reverse for rule in forms if rule.reverse]
        verdicts: list[soundness.Judgement] = []
        until = time.monotonic() + (seconds or 0)
        for i, rule in enumerate(forms):
            share = (until - time.monotonic()) / (len(forms) - i)
            given = models.cases_in(rule, terms)
            examples = max(args.examples, 1)
            verdicts.append(
                soundness.check(rule, examples, args.seed, seconds=share, given=given)
            )
            if verdicts[-1].fault:
                failed += 1
                say("\n  ".join(_failed(name, verdicts[-1], Path(args.output))))
                break
        else:
            if not args.quiet:
                left = min(until - time.monotonic(), (seconds or 0) / 2)
                proof = proving.prove([r for r in rules if r.name == name], left)
                say("\n  ".join(_passed(name, verdicts, proof)))
    say(f"{len(names) - failed} passed, {failed} failed")
    return int(bool(failed))
