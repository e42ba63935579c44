"""The verdict on all forms of one rule: its tests, and then a proof."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import json
import multiprocessing
import sys
import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeVar

from eqsat import cores, files, prover
from eqsat import rules as catalogue
from eqsat.digests import own_code
from eqsat.egraph.rule import Rule
from eqsat.ir.value import Value
from eqsat.rulecheck import models, soundness
from eqsat.rulecheck.soundness import NEVER, Judgement
from eqsat.targets.profile import cache_folder

A = TypeVar("A")
B = TypeVar("B")
#: The default limits. Some built-in rules have many forms, each with many paths.
_SECONDS, _BUILT_IN_SECONDS = 60, 900
#: For fewer rules, starting a process on each core takes longer than it saves.
_FEW = 3


class Effort(NamedTuple):
    examples: int = 60
    seed: int = 0
    seconds: float | None = None  #: of CPU time
    proves: bool = True


class Verdict(NamedTuple):
    judgements: list[Judgement]
    wrong: Judgement | None  #: the one that fails the rule
    proof: prover.Proof | None


def _judged(
    forms: Sequence[Rule], terms: Sequence[Value], until: float, effort: Effort
) -> tuple[list[Judgement], Judgement | None]:
    found: list[Judgement] = []
    if missed := models.missed_example(forms):
        return found, missed
    for i, rule in enumerate(forms):
        share = (until - time.thread_time()) / (len(forms) - i)
        given = itertools.chain(models.examples_of(rule), models.cases_in(rule, terms))
        examples = max(effort.examples, 1)
        each = soundness.check(rule, examples, effort.seed, seconds=share, given=given)
        found.append(each)
        # Of the variants of `viewed`, some may not exist: a matrix has no more axes.
        if each.fault and not (rule.views and each.fault.startswith(NEVER)):
            return found, each
    tested = {each.rule.function for each in found if each.tested}
    return found, next((x for x in found if x.rule.function not in tested), None)


def _key_of(forms: Sequence[Rule]) -> str:
    """Of eqsat, of the rule's files, and of all other code that is loaded but libraries."""
    own = [rule for rule in forms if not catalogue.is_built_in(rule)]
    paths = {rule.function.__code__.co_filename for rule in own}
    loaded = (getattr(m, "__file__", None) for m in [*sys.modules.values()] if own)
    paths |= {
        p for p in loaded if p and not p.startswith((sys.prefix, sys.base_prefix))
    }
    digest = hashlib.sha256(repr([own_code(), *forms]).encode())
    for path in sorted(paths):
        with contextlib.suppress(OSError):
            digest.update(Path(path).read_bytes())
    return digest.hexdigest()


def _proof(forms: Sequence[Rule], seconds: float) -> prover.Proof:
    """An outcome is kept on disk, unless the time limit decided it."""
    path = cache_folder() / "proofs" / f"{_key_of(forms)}.json"
    with contextlib.suppress(OSError, ValueError, TypeError):
        return prover.Proof(*json.loads(path.read_bytes()))
    start, proof = time.thread_time(), prover.prove(forms, seconds)
    if time.thread_time() < start + seconds:
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            files.write_text(path, json.dumps(proof))
    return proof


def verdict_on(
    forms: Sequence[Rule], effort: Effort, terms: Sequence[Value] = ()
) -> Verdict:
    """It is also tested where it matches among the `terms`."""
    both_ways = [*forms, *(rule.reverse for rule in forms if rule.reverse)]
    start, seconds = (
        time.thread_time(),
        _SECONDS if effort.seconds is None else effort.seconds,
    )
    judgements, wrong = _judged(both_ways, terms, start + seconds * 2 / 3, effort)
    if effort.seconds is None and all(map(catalogue.is_built_in, forms)):
        seconds = _BUILT_IN_SECONDS
    if wrong or not effort.proves:
        return Verdict(judgements, wrong, None)
    return Verdict(
        judgements, None, _proof(forms, start + seconds - time.thread_time())
    )


def on_every_core(function: Callable[[A], B], items: Sequence[A]) -> Generator[B]:
    """The results in order. Rules cannot pass between processes, so each loads its own."""
    if (count := min(cores.usable(), len(items))) < 2 or len(items) < _FEW:
        yield from map(function, items)
        return
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))
    try:
        yield from pool.map(function, items)
    finally:
        for worker in [
            *pool._processes.values()
        ]:  # after Ctrl-C, one may be deep in a proof
            worker.kill()
        pool.shutdown(cancel_futures=True)
