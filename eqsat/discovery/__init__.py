"""Finds rules: enumerate terms, keep the equalities that cannot be derived, and check those."""

from __future__ import annotations

import contextlib
import functools
import itertools
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from eqsat import rules as catalogue
from eqsat.discovery.candidates import Enumeration
from eqsat.discovery.deriving import underived
from eqsat.discovery.drafts import Draft, drafts_of, file_of
from eqsat.discovery.trees import Equation, Letter
from eqsat.egraph.rule import Rule
from eqsat.rulecheck import soundness
from eqsat.rulecheck.verdicts import Effort, on_every_core, verdict_on

#: So many equations are tried against the rules at once.
_BATCH = 150
#: The share of the time that the search may take. The rest is for checking its finds.
_SEARCHING = 0.65
#: The examples and the seconds of a first look at a draft, and the bounds on those of a check.
_GLANCE, _GLANCE_SECONDS, _CHECK_SECONDS = 12, 2, (1, 12)
_log = logging.getLogger(__name__)


def _checked(end: float, job: tuple[float, Sequence[Path]]) -> tuple[int, str] | None:
    """The first of these files whose rule passes `rules check`, and its verdict.

    The job has a share of the time that is left.
    """
    share, paths = job
    least, most = _CHECK_SECONDS
    effort = Effort(seconds=min(max(share * (end - time.monotonic()), least), most))
    for i, path in enumerate(paths):
        found, wrong, proof = verdict_on(catalogue.load_file(path), effort)
        if proof and not wrong:
            how = "and proved" if proof.holds else "with no proof, since"
            tested = sum(each.tested for each in found)
            return i, f"Tested on {tested} matches, {how} {proof.text}."
    return None


class Discovery:
    def __init__(self, known: Sequence[Rule], folder: Path, seconds: float) -> None:
        """Drafts are written to `folder`, since the checker reads a rule's source."""
        self._known, self._folder, self._numbers = known, folder, itertools.count()
        start = time.monotonic()
        self._searching, self._end = start + seconds * _SEARCHING, start + seconds
        #: For each find: its draft, and then those that claim less.
        self._found: list[list[Draft]] = []
        self._rules: dict[Draft, list[Rule]] = {}
        self.is_cut_short = False

    def _is_late(self) -> bool:
        self.is_cut_short |= time.monotonic() > self._searching
        return self.is_cut_short

    def _written(self, draft: Draft) -> Path:
        path = self._folder / f"draft{next(self._numbers)}.py"
        path.write_text(file_of([draft], "A draft.", self._folder), "utf-8")
        return path

    def _on(self, finds: Sequence[Sequence[Draft]]) -> list[Rule]:
        return [*self._known, *(r for drafts in finds for r in self._rules[drafts[0]])]

    def _seems_right(self, draft: Draft) -> bool:
        self._rules[draft] = catalogue.load_file(self._written(draft))
        return not any(
            soundness.check(rule, _GLANCE, seconds=_GLANCE_SECONDS, rare=False).fault
            for rule in self._rules[draft]
        )

    def _add(self, equation: Equation) -> None:
        taken = [
            *(r.name for r in catalogue.installed()),
            *(r.name for r in self._on(self._found)),
        ]
        drafts = drafts_of(equation, taken)
        if left := [*itertools.dropwhile(lambda x: not self._seems_right(x), drafts)]:
            self._found.append(left)

    def search(
        self,
        letters: Sequence[Letter],
        size: int,
        wanted: Callable[[Equation], object] = lambda _: True,
    ) -> None:
        enumeration = Enumeration(letters, self._is_late)
        for count in itertools.takewhile(
            lambda _: not self._is_late(), range(1, size + 1)
        ):
            _log.info(
                "enumerating terms of %d ops; %d rules so far", count, len(self._found)
            )
            grown = enumeration.grown()
            equations = [x for x in grown if not self._is_late() and wanted(x)]
            for first in range(0, len(equations), _BATCH):
                _log.info(
                    "%d ops: equation %d of %d; %d rules so far",
                    *(count, first + 1, len(equations), len(self._found)),
                )
                batch = equations[first : first + _BATCH]
                while not self._is_late() and (
                    batch := underived(batch, self._on(self._found))
                ):
                    # Among many, the limit on e-nodes may have been in its way.
                    for equation in underived([batch.pop(0)], self._on(self._found)):
                        self._add(equation)
            self._drop_the_derivable()

    def _drop_the_derivable(self) -> None:
        """A later find may have made an earlier one needless, which slows the search."""
        for find in reversed([*self._found]):
            others = [each for each in self._found if each is not find]
            if not underived([find[0].equation], self._on(others)):
                self._found = others

    def checked(self, cores: int) -> Iterator[Draft]:
        """Each find that passes, with the guards that it needs and its verdict."""
        jobs = [
            (cores / (len(self._found) - i + cores) / 2, [*map(self._written, drafts)])
            for i, drafts in enumerate(self._found)
        ]
        outcomes = on_every_core(functools.partial(_checked, self._end), jobs)
        with contextlib.closing(outcomes):
            for number, drafts in enumerate(self._found, 1):
                _log.info("checking %s, %d of %d", drafts[0].name, number, len(jobs))
                if outcome := next(outcomes):
                    yield drafts[outcome[0]]._replace(notes=(outcome[1],))
