"""Programs that grow around a match of one rule."""

import itertools

import numpy as np

import eqsat
from eqsat import ops, rules
from eqsat.builder import module_of
from eqsat.compare.families import sprinkled
from eqsat.formats.mlir.linalg.form import structured
from eqsat.formats.mlir.linalg.write import LINALG
from eqsat.formats.mlir.tosa.write import TOSA
from eqsat.ir.walks import postorder
from eqsat.ops import arithmetic as ew
from eqsat.ops.constants import leaf
from eqsat.ops.sampling import Source, ordinary, sample
from eqsat.rulecheck.cases import Finder
from fuzzing.sketch import Program, written

ELEMENTS = [
    ops.element(name)
    for name in ["f32", "i32", "f32", "f32", "i8", "f16", "f32", "i1", "f64"]
]
# These magnify no error, so that a tolerance holds through any number of them.
SMOOTH = [
    ops.add,
    ops.sub,
    ops.mul,
    ops.maximum,
    ops.negate,
    ops.absolute,
    ops.transpose,
]
SMOOTH += [
    ops.transpose,
    ops.reshape,
    ops.pad,
    ops.slice_,
    ops.reverse,
    ops.take,
    ops.matmul,
]
SMOOTH += [
    ops.conv,
    ops.depthwise_conv,
    ops.conv_transpose,
    ops.reduce,
    ops.pool,
    ops.resize,
]
UNDEFINED_ON_INTEGERS = ("div", "rem", "shift", "power")


def is_defined(results):
    """Whether every implementation must give one result, on any input."""
    terms = postorder(results)
    terms += postorder([b for t in terms if t.op is structured for b in t.form.body])
    for term in terms:
        source = term.args[-1].element if term.args else term.element
        if source.is_integer and any(
            word in term.op.name for word in UNDEFINED_ON_INTEGERS
        ):
            return False
        converts = term.op in (ew.cast, ew.cast_unsigned, ew.bitcast)
        if converts and source.is_float and term.element.is_integer:
            return False
        if (
            term.op is ops.resize
            and term.bilinear
            and term.element.name in ("i8", "i16")
        ):
            return False  # TOSA's bilinear integers are wider
        # These leave the sign of a zero or of a NaN open, or have no finite error.
        if term.op in (ew.copysign, ew.atan2, ew.rem, ew.tan):
            return False
    return True


class Matches:
    """Call it for a program, or None. The rules take turns."""

    def __init__(self, rng):
        self.rng, self._cases = rng, {}
        self._rules = itertools.cycle(
            rng.sample(rules.built_in(), len(rules.built_in()))
        )

    def _match(self):
        rule = next(self._rules)
        while (case := next(self._cases.get(rule, iter(())), None)) is None:
            finder = Finder(rule, self.rng.getrandbits(32), 150_000, ELEMENTS)
            self._cases[rule] = itertools.islice(finder, 40)
        return list(case.left)

    def _grown(self, results):
        source = Source(self.rng.randrange, ELEMENTS)
        source.inputs = [None] * 100  # so that new inputs are told from the match's
        for _ in range(self.rng.choice([0, 0, 1, 2, 4])):
            op = self.rng.choice(SMOOTH)
            try:
                term = op(*sample(source, op, [results[-1], *[None] * (op.arity - 1)]))
            except (eqsat.Error, ValueError):
                continue
            if 0 < term.type.size < 20_000 and term.rank:
                results = [*results[: len(results) - (self.rng.random() < 0.8)], term]
        return results

    def __call__(self, rng):
        results = self._grown(self._match())
        if not is_defined(results):
            return None
        inputs = [t for t in postorder(results, constants=False) if t.op is leaf]
        values = np.random.default_rng(rng.getrandbits(32))
        arrays = [ordinary(x.shape, x.element, values) for x in inputs]
        if rng.random() < 0.3:
            arrays = [
                sprinkled(a, x.element, values, False)
                for a, x in zip(arrays, inputs, strict=True)
            ]
        dialects, fuse = {"tosa": TOSA, "linalg": LINALG}, rng.random() < 0.2
        text = written(
            rng, lambda d: module_of(inputs, results, dialects[d], fuse=fuse)
        )
        return Program(text, arrays)
