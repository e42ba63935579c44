"""`eqsat rules check`."""

from __future__ import annotations

import itertools
import logging
import time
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
from eqsat.rulecheck.soundness import NEVER, Judgement
from eqsat.search.settings import amount

_log = logging.getLogger(__name__)
#: The default limits. Some built-in rules have many forms, each with many paths.
_SECONDS, _BUILT_IN_SECONDS = 60, 300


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


def _judged(
    forms: Sequence[Rule], terms: Sequence[Value], until: float, args: Namespace
) -> tuple[list[Judgement], Judgement | None]:
    """The verdicts on a rule's forms, and the one that fails it."""
    verdicts: list[Judgement] = []
    if missed := models.missed_example(forms):
        return verdicts, missed
    for i, rule in enumerate(forms):
        share = (until - time.thread_time()) / (len(forms) - i)
        given = itertools.chain(models.examples_of(rule), models.cases_in(rule, terms))
        examples = max(args.examples, 1)
        verdict = soundness.check(rule, examples, args.seed, seconds=share, given=given)
        verdicts.append(verdict)
        # Of the variants of `viewed`, some may not exist: a matrix has no more axes.
        if verdict.fault and not (rule.views and verdict.fault.startswith(NEVER)):
            return verdicts, verdict
    tested = {v.rule.function for v in verdicts if v.tested}
    return verdicts, next((v for v in verdicts if v.rule.function not in tested), None)


def check(args: Namespace) -> int:
    limit = amount("the time limit", args.time_limit)
    rules, failed = catalogue.select(args.names or catalogue.installed()), 0
    terms = [t for path in args.on for t in models.terms_of(options.module_at(path))]
    names = list(dict.fromkeys(rule.name for rule in rules))
    for name in names:
        _log.info("checking %s", name)
        forms = [rule for rule in rules if rule.name == name]
        both_ways = [*forms, *(rule.reverse for rule in forms if rule.reverse)]
        start, seconds = time.thread_time(), _SECONDS if limit is None else limit
        verdicts, wrong = _judged(both_ways, terms, start + seconds * 2 / 3, args)
        if limit is None and all(map(catalogue.is_built_in, forms)):
            seconds = _BUILT_IN_SECONDS
        if wrong:
            failed += 1
            say("\n  ".join(_failed(name, wrong, Path(args.output))))
        elif not args.quiet:
            proof = prover.prove(forms, start + seconds - time.thread_time())
            say("\n  ".join(_passed(name, verdicts, proof)))
    say(f"{len(names) - failed} passed, {failed} failed")
    return int(bool(failed))
