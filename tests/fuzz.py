"""The differential fuzzer: `python tests/fuzz.py COUNT [SEED]`.

Each program runs before and after optimization, with validation off, on the TOSA
reference model if it is all TOSA and otherwise on LLVM. Every e-node is evaluated too.
"""

import gc
import itertools
import re
import sys
import traceback
from collections import Counter
from pathlib import Path

import numpy as np
import oracle
from programs import Generator

import eqsat
from eqsat import rules
from eqsat.egraph.numerics import Numerics
from eqsat.ir.sizes import is_static
from eqsat.ops.constants import array_of, computed, leaf
from eqsat.validation import limit_for
from eqsat.validation.compare import error_between

BATCH = 16
_TENSOR = re.compile(r"tensor<[^<>]*(?:<\w+>)?>")


def _function(text, name):
    """A module's aliases and its function, renamed, with its resources written inline."""
    blobs = dict(re.findall(r'(?m)^ *(\w+): "0x\w{8}(\w*)"', text))
    text = re.sub(r"dense_resource<(\w+)>", lambda m: f'dense<"0x{blobs[m[1]]}">', text)
    aliases, _, body = text.replace("#map", f"#{name}_map").partition("module {\n")
    return aliases, body[: body.index("\n}\n")].replace(
        "func.func @main", f"func.func private @{name}"
    )


def _together(texts):
    """One function that calls each of these modules', since starting an oracle is slow."""
    parts = [_function(text, f"f{i}") for i, text in enumerate(texts)]
    arguments, calls, results = [], [], []
    for i, (_, body) in enumerate(parts):
        given = _TENSOR.findall(body.partition("->")[0])
        returned = _TENSOR.findall(body.partition("\n")[0].partition("->")[2])
        names = ", ".join(f"%a{len(arguments) + j}" for j in range(len(given)))
        arguments += given
        calls.append(
            f"%r{i}:{len(returned)} = call @f{i}({names}) : ({', '.join(given)}) -> ({', '.join(returned)})"
        )
        results.append([(f"%r{i}#{j}", t) for j, t in enumerate(returned)])
    names, types = (
        ", ".join(column) for column in zip(*itertools.chain(*results), strict=True)
    )
    signature = ", ".join(f"%a{j}: {t}" for j, t in enumerate(arguments))
    lines = [
        *itertools.chain(*zip(*parts, strict=True)),
        f"func.func @main({signature}) -> ({types}) {{",
    ]
    return "\n".join([*lines, *calls, f"return {names} : {types} }}"]), [
        len(r) for r in results
    ]


def run_all(runner, cases):
    """The outputs of each (text, inputs), or the oracle's refusal."""
    if not cases:
        return []
    try:
        text, counts = _together([text for text, _ in cases])
        if runner is oracle.run_reference:
            text = oracle.mlir_opt(text, "--inline=default-pipeline=", "--symbol-dce")
        outputs = iter(runner(text, "main", [x for _, inputs in cases for x in inputs]))
        return [list(itertools.islice(outputs, count)) for count in counts]
    except oracle.OracleError as error:
        if len(cases) == 1:
            return [error]
        return run_all(runner, cases[: len(cases) // 2]) + run_all(
            runner, cases[len(cases) // 2 :]
        )


def _suits_reference(text, inputs):
    """The reference model takes static TOSA in f32, and refuses sums that overflow,
    powers of negative numbers and a result that is an input."""
    foreign = re.search(
        r"linalg\.|tensor\.|arith\.|\?|f64|i64|f16|pow|return %arg", text
    )
    return not foreign and all(
        x.dtype.kind != "i" or np.abs(x.astype(int)).max() < 200 for x in inputs
    )


def on_oracles(cases):
    first = [i for i, case in enumerate(cases) if _suits_reference(*case)]
    found = dict(
        zip(
            first, run_all(oracle.run_reference, [cases[i] for i in first]), strict=True
        )
    )
    rest = [i for i in range(len(cases)) if not isinstance(found.get(i), list)]
    names = ["LLVM" if i in rest else "the reference model" for i in range(len(cases))]
    found |= zip(rest, run_all(oracle.run_llvm, [cases[i] for i in rest]), strict=True)
    return [(found[i], names[i]) for i in range(len(cases))]


class Trial:
    def __init__(self, number, program, options):
        self.number, self.program, self.options = number, program, options
        self.limit = 4 * limit_for(program.module._program.entry(None), Numerics())
        self.exact = options["numerics"] == "exact"
        self.scale, self.finite = 0.0, all(np.isfinite(x).all() for x in program.inputs)

    def optimize(self):
        self.result = eqsat.optimize(
            self.program.module, validate=False, node_limit=5000, **self.options
        )
        self.texts = str(self.program.module), str(self.result.module)
        modules = self.program.module, eqsat.parse(self.texts[1])
        self.own = [module.run(*self.program.inputs) for module in modules]
        faults = [*self.result.notes, *{self.result.stop_reason} - {"saturated"}]
        faults += ["it costs more"] * (
            self.result.cost_after > self.result.cost_before * 1.001
            and self.options["target"] == "portable"
        )
        return faults + [
            f
            for b in self.result._blocks
            if b.extraction
            for f in self._members(b.extraction)
        ]

    def differs(self, actual, expected, spreads):
        # Terms that cancel leave their rounding behind, so the largest of them is the scale.
        return (
            error_between(
                actual, expected, False, spreads and not self.finite, self.scale
            )
            > self.limit
        )

    def _members(self, search):
        """Evaluate every e-node, and compare it with the first of its e-class."""
        snapshot, arguments = search.snapshot, [x.key for x in search.graph.inputs]
        if not all(is_static(head.type.shape) for head in snapshot.symbols.heads):
            self.scale = 10.0
            return
        given = dict(zip(arguments, self.program.inputs, strict=True))
        numbers = {node: i for i, node in enumerate(snapshot.nodes)}
        loaded = [numbers[snapshot.node_of(term)] for term in snapshot.classes]
        pending, values, found = (
            list(dict.fromkeys([*loaded, *numbers.values()])),
            {},
            [],
        )
        while pending:
            number = pending.pop(0)
            node = snapshot.nodes[number]
            head = snapshot.symbols.heads[node.head]
            if not all(child in values for child in node.children):
                pending.append(number)
                continue
            if head.op is leaf and head.atom.key not in given:
                return  # an op that stays as it is
            with np.errstate(all="ignore"):
                value = self._value(
                    head,
                    snapshot.operands(node),
                    [values[child] for child in node.children],
                    given,
                )
            found.append((node, value))
            values.setdefault(node.eclass, value)
            if number in loaded and value.dtype.kind == "f":
                self.finite &= bool(np.isfinite(value).all()) or head.op.name in (
                    "pad",
                    "literal",
                )
                self.scale = max(
                    self.scale, float(np.abs(value[np.isfinite(value)]).max(initial=0))
                )
        for node, value in found:
            first = values[node.eclass]
            if not self.finite and not self.exact:  # either may have spread
                value, first = (
                    np.where(np.isfinite(value) & np.isfinite(first), v, 0)
                    for v in (value, first)
                )
            if self.differs([value], [first], False):
                maker = snapshot.maker(node)
                yield f"an e-node of {maker.rule.name if maker else 'the input'} differs from its e-class"

    @staticmethod
    def _value(head, types, operands, given):
        if head.atom:
            atom = head.atom
            return (
                given[atom.key]
                if atom.op is leaf
                else array_of(atom)
                if atom.is_constant
                else computed(atom, [])
            )
        stand_ins = [
            eqsat.ops.constant(x, t.element)
            for x, t in zip(operands, types, strict=True)
        ]
        term = head.op.build(tuple(stand_ins), head.attrs)
        return array_of(term) if term.is_constant else computed(term, operands)

    def judge(self, before, after):
        (expected, first), (actual, second) = before, after
        if not isinstance(expected, list):
            differs = self.differs(self.own[1], self.own[0], not self.exact)
            return ["the output differs on eqsat"] * differs
        # Upstream lowers a transposed convolution with zeros that spread a NaN, and
        # both oracles blend an infinity with itself, at weight 0, along an axis of size 1.
        spread = first == "LLVM" and "transpose_conv2d" in self.texts[0]
        spread |= "BILINEAR" in self.texts[0]
        if self.differs(expected, self.own[0], spread):
            return [f"eqsat evaluates the input differently from {first}"]
        expected = self.own[0] if spread and not self.finite else expected
        if not isinstance(actual, list):
            return [f"{second} refuses the output: {actual}"]
        wrong = {second: actual, "eqsat": self.own[1]}
        if self.options["target"] == "numpy" and re.search(
            r"winograd.*\?", self.texts[1]
        ):
            del wrong[second]  # see `lower_for_numpy`
        return [
            f"the output differs on {name}"
            for name, found in wrong.items()
            if self.differs(
                found, expected, not self.exact or (spread and name != "eqsat")
            )
        ]


def fuzz(count, seed, report=print):
    """Give the faults, and counts of programs by oracle and by rule that fired."""
    generator, counts, faults = Generator(seed), Counter(), []

    def fail(trial, problems):
        faults.extend(
            f"seed {seed}, program {trial.number}, {trial.options}: {p}"
            for p in problems[:1]
        )
        if problems:
            report(faults[-1], trial)

    programs = enumerate(itertools.islice(generator, count))
    while batch := list(itertools.islice(programs, BATCH)):
        trials = []
        for number, program in batch:
            choice = generator.rng.choice
            options = {
                "target": choice(["portable", "portable", "linalg", "numpy", "iree"]),
                "numerics": choice(["relaxed"] * 3 + ["exact"]),
            }
            trial = Trial(number, program, options)
            try:
                fail(trial, trial.optimize())
            except Exception:
                fail(trial, [traceback.format_exc(limit=-3)])
                continue
            trials.append(trial)
            counts.update(
                {
                    f"rule {n}"
                    for b in trial.result._blocks
                    for n in b.statistics.answers
                }
            )
        outcomes = iter(
            on_oracles([(text, t.program.inputs) for t in trials for text in t.texts])
        )
        for trial, before, after in zip(trials, outcomes, outcomes, strict=True):
            judged = before[1] if isinstance(before[0], list) else "eqsat alone"
            counts[f"{trial.program.dialect} on {judged}"] += 1
            fail(trial, trial.judge(before, after))
    return faults, counts


def _save(fault, trial):
    stem = Path("build", "fuzz", re.sub(r"\W+", "-", fault.partition(", {")[0]))
    stem.parent.mkdir(parents=True, exist_ok=True)
    trial.program.module.save(stem.with_suffix(".mlir"))
    np.savez(
        stem.with_suffix(".npz"),
        **{f"input{i}": x for i, x in enumerate(trial.program.inputs)},
    )
    print(fault[:600], flush=True)


if __name__ == "__main__":
    gc.set_threshold(100_000)
    found, tally = fuzz(
        int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0, _save
    )
    silent = {rule.name for rule in rules.built_in() if not tally[f"rule {rule.name}"]}
    print(*(f"{n:6}  {name}" for name, n in sorted(tally.items())), sep="\n")
    print(
        f"{len(found)} faults, saved under build/fuzz; rules that never fired: {sorted(silent)}"
    )
    sys.exit(bool(found or silent))
