"""One .mlir file as a test: its values, and its RUN and CHECK lines."""

from __future__ import annotations

import re
import shlex
import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from eqsat import files, rules, scratch
from eqsat.compare import Validator
from eqsat.compare.arrays import error_between
from eqsat.compare.functions import outputs_of
from eqsat.egraph.numerics import Numerics
from eqsat.errors import Error
from eqsat.module import Module, parts
from eqsat.optimizing import optimize
from eqsat.search.settings import numerics_of

_TOOLS = {
    "eqsat": [sys.executable, "-m", "eqsat"],
    "FileCheck": [sys.executable, "-m", "filecheck"],
    "filecheck": [sys.executable, "-m", "filecheck"],
}


def shown(program: object) -> str:
    """All of a program's text, but for the contents of large constants."""
    return re.sub(r"(?<=dense<)[^>]{200,}|(?<=\"0x)\w{200,}", "...", str(program))


class Outcome(NamedTuple):
    problems: list[str]
    notes: list[str]  #: what could not be checked
    excuse: str = ""  #: where it failed as expected: why that is expected


def outcome_of(case: Path, settings: Mapping[str, Any]) -> Outcome:
    """A case with an `XFAIL:` line must fail."""
    problems, notes = faults(case, settings)
    try:
        marked = re.search(rb"//\s*XFAIL:(.*)", files.read(case))
    except Error:
        marked = None
    if not marked:
        return Outcome(problems, notes)
    if not problems:
        return Outcome(["it passes, though it has an XFAIL line"], notes)
    reason = marked[1].decode(errors="replace").strip(" \t\r*")
    return Outcome([], notes, reason or "it has an XFAIL line")


def faults(case: Path, settings: Mapping[str, Any]) -> tuple[list[str], list[str]]:
    """What is wrong with a case, and what could not be checked.

    Validation is off, so that its fall-back cannot hide an unsound rule.
    """
    problems: list[str] = []
    notes: list[str] = []
    numerics = numerics_of(
        settings.get("numerics", "relaxed"), settings.get("tolerance")
    )
    try:
        data, printed = files.read(case), []
        on = rules.select(settings.get("rules"))
        numerics = numerics.allowing(rule.approximate for rule in on)
        for module in parts(data, str(case)):
            result = optimize(module, validate=False, **settings)
            printed.append(str(result.module))
            [written] = parts(printed[-1].encode(), f"{case}, optimized")
            if case.with_suffix(".npz").exists():
                problems += _against_arrays(
                    module, written, case.with_suffix(".npz"), numerics
                )
                continue
            validator = Validator(module, numerics)
            for name in module._program.functions:
                own = [
                    (b.graph, b.equal) for b in result._blocks if b.graph.name == name
                ]
                found = validator.compare(name, written, own)
                problems += [f"@{name}: {found.fault}"] * bool(found.fault)
                notes += filter(None, [found.note])
        problems += _lines(
            case, data.decode(errors="replace"), "// -----\n".join(printed)
        )
    except Error as error:
        problems.append(str(error))
    return problems, notes


def _against_arrays(
    before: Module, after: Module, path: Path, numerics: Numerics
) -> Iterator[str]:
    inputs, expected = (
        files.read_arrays(path, prefix) for prefix in ("input", "output")
    )
    name = before._program.name_of(None)
    # Another implementation made these, and it rounds in its own way.
    limit = 2 * before._runnable(name).limit(replace(numerics, exact=False))
    for label, module in (("as it stands", before), ("optimized", after)):
        actual = outputs_of(module._program, name, inputs)[: len(expected) or None]
        # An .npz file has no type for bf16, and integers are signless.
        pairs = zip(expected, actual, strict=False)
        wanted = [
            e.view(a.dtype) if e.dtype.kind in "Vu" and e.itemsize == a.itemsize else e
            for e, a in pairs
        ]
        special = any(x.dtype.kind == "f" and not np.isfinite(x).all() for x in inputs)
        spreads = special and module is after and not numerics.exact
        error = error_between(
            actual, [*wanted, *expected[len(wanted) :]], spreads=spreads
        )
        if error > limit:
            yield f"{label}, it differs from {path.name}: error {error:.1e} is above {limit:.1e}"


def _lines(case: Path, text: str, optimized: str) -> Iterator[str]:
    """Run the RUN lines. With none, CHECK lines are held to the optimized text."""
    lines = re.findall(r"//\s*RUN:(.*)", text)
    commands = re.sub(r"\\\s*\n", " ", "\n".join(lines)).splitlines()
    if not commands and re.search(r"//\s*CHECK[\w-]*:", text):
        yield from _pipeline("FileCheck %s", {"%s": str(case)}, optimized.encode())
    with scratch.folder() as folder:
        names = {
            "%s": str(case),
            "%S": str(case.parent),
            "%t": str(Path(folder, "t")),
            "%%": "%",
        }
        for command in commands:
            yield from _pipeline(command, names, b"")


def _pipeline(command: str, names: Mapping[str, str], data: bytes) -> Iterator[str]:
    """Commands joined by `|`, with `not` and `2>&1`. No shell sees a file's name."""
    lexer = shlex.shlex(command, posix=True, punctuation_chars="|")
    lexer.whitespace_split = True
    try:
        stages: list[list[str]] = [[]]
        for word in lexer:
            if word == "|":
                stages.append([])
            else:
                stages[-1].append(
                    re.sub("%[sSt%]", lambda found: names[found[0]], word)
                )
        for stage in stages:
            negated, joined = stage[:1] == ["not"], "2>&1" in stage
            tool, *arguments = (word for word in stage[negated:] if word != "2>&1")
            done = subprocess.run(
                [*_TOOLS.get(tool, [tool]), *arguments],
                input=data,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT if joined else subprocess.PIPE,
            )
            if bool(done.returncode) != negated:
                said = (done.stderr or done.stdout).decode(errors="replace")
                said += (
                    f"\nits input was:\n{shown(data.decode(errors='replace'))}"
                    * bool(data)
                )
                yield f"RUN: {command.strip()}: {tool} exited with {done.returncode}\n{said}"
                return
            data = done.stdout
    except (OSError, ValueError) as error:
        yield f"RUN: {command.strip()}: {error}"
