"""A case on which a rule is wrong: shown in terms, and saved as a test."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from eqsat import files, rules
from eqsat.builder import module_of
from eqsat.egraph.rule import Rule
from eqsat.errors import Error
from eqsat.formats.mlir.linalg.write import LINALG
from eqsat.ir.value import Value
from eqsat.ir.walks import postorder
from eqsat.ops.constants import leaf
from eqsat.rulecheck import describe
from eqsat.rulecheck.equivalence import shown_arrays
from eqsat.rulecheck.listing import Listing
from eqsat.rulecheck.trials import Failure, rounding

#: A rule with a loop can have thousands of terms on its right.
_LINES = 24
_TEST = '''"""`eqsat rules check` found this case. The test fails until the rule is mended."""

import subprocess
import sys
from pathlib import Path


def test_the_rule_keeps_the_values():
    arguments = {arguments!r}
    done = subprocess.run(
        [sys.executable, "-m", "eqsat", *arguments],
        cwd=Path(__file__).parent,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
'''


def sides(**named: Sequence[Value]) -> Iterator[str]:
    listing, terms = Listing(), postorder(named["left"], constants=False)
    yield from listing.inputs([term for term in terms if term.op is leaf])
    for side, roots in named.items():
        lines = list(listing.lines(roots))
        yield from lines if len(lines) <= _LINES else [*lines[:_LINES], "..."]
        yield f"{side}: {', '.join(map(listing.name, roots))}"


def _command(rule: Rule, failure: Failure, stem: Path, start: Path) -> list[str]:
    """The arguments that apply the rule to a saved case, from the folder `start`."""
    source = rule.location.rpartition(":")[0]
    mlir, npz, source = (
        os.path.relpath(path, start) for path in (f"{stem}.mlir", f"{stem}.npz", source)
    )
    own = [] if rule in rules.installed() else ["--load-rules", source]
    limit = rounding(rule, failure.case)
    held = ["--numerics", "exact"] if limit is None else ["--tolerance", f"{limit:.3g}"]
    return ["opt", mlir, *own, "--apply", rule.name, "--inputs", npz, *held]


def _saved(rule: Rule, failure: Failure, folder: Path) -> Iterator[str]:
    inputs = failure.case.inputs
    stem = folder / (re.sub(r"[^\w-]", "_", rule.name) + "-counterexample")
    try:
        module = module_of(inputs, failure.case.left, LINALG)
    except Error as error:
        yield f"it cannot be saved as MLIR: {error}"
        return
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Error(f"{folder}: {error.strerror}") from None
    module.save(f"{stem}.mlir")
    arrays = [failure.inputs[x] for x in inputs]
    files.write_arrays(f"{stem}.npz", input=arrays, output=failure.left)
    test = folder / f"test_{stem.name.replace('-', '_')}.py"
    files.write_text(
        test, _TEST.format(arguments=_command(rule, failure, stem, folder))
    )
    again = shlex.join(["eqsat", *_command(rule, failure, stem, Path())])
    yield f"saved as {stem}.mlir and .npz; to see it again: {again}"
    yield f"as a test, which fails until the rule is mended: pytest {shlex.quote(str(test))}"


def shown_and_saved(rule: Rule, failure: Failure, folder: Path) -> Iterator[str]:
    case = failure.case
    yield from sides(left=case.left, right=case.right)
    shown = {f"input{i}": failure.inputs[x] for i, x in enumerate(case.inputs)}
    for i, pair in enumerate(zip(failure.left, failure.right, strict=True)):
        number = str(i) * (len(case.left) > 1)
        shown |= dict(zip((f"left{number}", f"right{number}"), pair, strict=True))
    yield from (line[2:] for line in shown_arrays(shown).splitlines())
    if failure.epsilons is not None:
        declared = describe.numerics(rule)
        yield f"that is {failure.epsilons:.3g} epsilons, and the rule is {declared}"
    yield from _saved(rule, failure, folder)
