"""`eqsat rules check`."""

from __future__ import annotations

import functools
import logging
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path

from eqsat import prover
from eqsat import rules as catalogue
from eqsat.cli import options
from eqsat.cli.terminal import say
from eqsat.egraph.rule import Rule
from eqsat.ir.value import Value
from eqsat.rulecheck import counterexamples, describe, models, soundness
from eqsat.rulecheck.soundness import Judgement
from eqsat.rulecheck.verdicts import Effort, on_every_core, verdict_on
from eqsat.search.settings import amount

_log = logging.getLogger(__name__)


def _failed(name: str, wrong: Judgement, folder: Path) -> Iterator[str]:
    yield f"FAILED  {name} ({wrong.rule.location}): {wrong.fault}"
    if wrong.failure:
        yield from counterexamples.shown_and_saved(wrong.rule, wrong.failure, folder)
    elif wrong.crash:
        yield from counterexamples.sides(left=wrong.crash.left)


def _passed(
    name: str, verdicts: Sequence[Judgement], proof: prover.Proof
) -> Iterator[str]:
    tested = sum(v.tested for v in verdicts)
    numerics = "; ".join(dict.fromkeys(describe.numerics(v.rule) for v in verdicts))
    tests = f"{tested} matches ({numerics})"
    if proof.holds:
        yield f"proved  {name}: {proof.text}; and tested on {tests}"
    else:
        yield f"tested  {name}: {tests}; no proof, since {proof.text}"
    if any(v.rule.approximate for v in verdicts):
        error = max(v.error for v in verdicts)
        yield f"its largest measured error, in f32 and f64, is {error:.1e}"
    if any(v.cut_short for v in verdicts):
        yield "the time limit cut its tests short"
    for verdict in verdicts:
        if not verdict.tested:
            yield f"it never matched as {', '.join(map(repr, verdict.rule.patterns))}"
    for (file, line, _, text), outcome in soundness.unreached(verdicts):
        yield f"{Path(file).name}:{line}: `{text}` was never {str(outcome).lower()}"


@functools.cache
def _loaded(names: Sequence[str], on: Sequence[str]) -> tuple[list[Rule], list[Value]]:
    terms = [t for path in on for t in models.terms_of(options.module_at(path))]
    return catalogue.select(names or catalogue.installed()), terms


def _checked(args: Namespace, name: str) -> tuple[bool, str]:
    """Whether a rule passes, and what is to be said of it."""
    rules, terms = _loaded((*args.names,), (*args.on,))
    effort = Effort(args.examples, args.seed, args.time_limit, not args.quiet)
    found, wrong, proof = verdict_on(
        [r for r in rules if r.name == name], effort, terms
    )
    if wrong:
        return False, "\n  ".join(_failed(name, wrong, Path(args.output)))
    return True, "\n  ".join(_passed(name, found, proof) if proof else ())


def check(args: Namespace) -> int:
    amount("the time limit", args.time_limit)
    _loaded.cache_clear()
    rules, _ = _loaded((*args.names,), (*args.on,))
    names, failed = list(dict.fromkeys(rule.name for rule in rules)), 0
    each = map if "-" in args.on else on_every_core  # standard input is read once
    outcomes = each(functools.partial(_checked, args), names)
    for number, name in enumerate(names, 1):
        _log.info("checking %s, %d of %d", name, number, len(names))
        passes, text = next(outcomes)
        failed += not passes
        if text:
            say(text)
    say(f"{len(names) - failed} passed, {failed} failed")
    return int(bool(failed))
