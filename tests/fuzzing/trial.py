"""One program, optimized with validation off, and judged by what others make of it."""

import re

import numpy as np
from helpers import with_kernels

import eqsat
from eqsat import ops
from eqsat.compare.arrays import error_between
from eqsat.ops.constants import literal
from fuzzing import hazards
from fuzzing.members import members
from fuzzing.runners import LLVM, REFERENCE

#: The manual's tolerances, narrowest type first.
TOLERANCES = {"bf16": 2.5e-2, "f16": 5e-3, "f32": 1e-4, "f64": 1e-12}


def _verdict(outcomes):
    """The last oracle that was asked, and its arrays or its refusal."""
    return list(outcomes.items())[-1]


class Trial:
    def __init__(self, number, program, options, dispatches=False):
        self.number, self.program, self.options = number, program, options
        self.dispatches = dispatches
        # Several rewrites may each use up the tolerance, and the oracle rounds too.
        self.limit = 4 * next(
            (t for e, t in TOLERANCES.items() if e in program.text), 0
        )
        self.exact = options["numerics"] == "exact"
        self.scale = program.scale or 0.0
        self.finite = all(np.isfinite(x).all() for x in program.inputs)

    def optimize(self):
        """The faults that show with no oracle."""
        program, options = self.program, dict(self.options)
        if self.dispatches:
            options["target"] = "cpu"
        self.result = result = eqsat.optimize(
            eqsat.parse(program.text), validate=False, node_limit=5000, **options
        )
        self.output = str(result.module)
        self.for_iree = with_kernels(result) if self.dispatches else self.output
        self.texts = hazards.exposed(program.text), hazards.exposed(self.output)
        self.own = [eqsat.parse(text).run(*program.inputs) for text in self.texts]
        # That is no fault, and it excuses no difference here.
        notes = [note for note in result.notes if "by one step" not in note]
        faults = [*notes, *{result.stop_reason} - {"saturated"}]
        if self.options["target"] == "portable":
            faults += ["it costs more"] * (
                result.cost_after > result.cost_before * 1.001
            )
            foreign = re.compile(r"\b(linalg|tensor|arith|math)\.")
            if not foreign.search(program.text) and foreign.search(self.output):
                faults.append("TOSA gains an op of another dialect")
        rules = [rule for rewrite in result.rewrites for rule in rewrite.rules]
        faults += hazards.lost_flags(program.text, self.output, rules)
        return [*faults, *self._members()]

    def differs(self, actual, expected, spreads):
        spreads = spreads and not self.finite
        return error_between(actual, expected, False, spreads, self.scale) > self.limit

    def _members(self):
        """Compare each e-node with the first of its e-class."""
        if self.program.scale is not None:
            return
        found = members(self.result, self.program.inputs)
        if found is None:
            self.scale = 10.0
            return
        # Terms that cancel leave their rounding behind, so the largest of them is the scale.
        for op, rule, value, _ in found:
            if rule is None and value.dtype.kind == "f":
                finite = np.isfinite(value)
                self.finite &= bool(finite.all()) or op in (ops.pad, literal)
                self.scale = max(
                    self.scale, float(np.abs(value[finite]).max(initial=0))
                )
        for _, rule, *pair in found:
            if not self.finite and not self.exact:  # either may have spread
                both = np.isfinite(pair[0]) & np.isfinite(pair[1])
                pair = [np.where(both, value, 0) for value in pair]
            if self.differs(pair[:1], pair[1:], False):
                yield f"an e-node of {rule or 'the input'} differs from its e-class"

    def judge(self, before, after):
        """The faults, given the outcomes of the input and of the output by oracle."""
        (first, expected), (second, actual) = _verdict(before), _verdict(after)
        if not isinstance(expected, list):
            differs = self.differs(self.own[1], self.own[0], not self.exact)
            return ["the output differs on eqsat"] * differs
        # Upstream lowers a transposed convolution with zeros that spread a NaN, and
        # both oracles blend an infinity with itself, at weight 0, along an axis of size 1.
        spread = first == LLVM and "transpose_conv2d" in self.texts[0]
        spread |= "BILINEAR" in self.texts[0]
        # Where a window is all NaN and NaN is ignored, upstream gives -inf.
        spread |= first == LLVM and bool(re.search("max_pool.*IGNORE", self.texts[0]))
        if self.differs(expected, self.own[0], spread):
            return [f"eqsat evaluates the input differently from {first}"]
        expected = self.own[0] if spread and not self.finite else expected
        if first == REFERENCE and isinstance(after.get(first), Exception):
            return [f"{first} refuses the output: {after[first]}"]
        if not isinstance(actual, list):
            return [f"{second} refuses the output: {actual}"]
        wrong = {second: actual, "eqsat": self.own[1]}
        if "linalg.winograd" in self.texts[0] and not self.finite:
            # A transform may skip its zeros, and so spread a NaN over less of a tile.
            wrong[second] = [
                np.where(np.isfinite(b), a, b)
                for a, b in zip(actual, expected, strict=True)
            ]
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
