"""Seeded random programs of both dialects, for the fuzzer."""

import itertools
import random
from typing import NamedTuple

import numpy as np

import eqsat
from eqsat import ops, rules
from eqsat.builder import module_of
from eqsat.checking.cases import Finder
from eqsat.checking.choices import Choices
from eqsat.checking.samplers import Source, sample
from eqsat.checking.values import ordinary, sprinkled
from eqsat.formats.mlir.linalg.form import structured
from eqsat.formats.mlir.linalg.write import LINALG
from eqsat.formats.mlir.tosa.write import TOSA
from eqsat.ir.value import postorder
from eqsat.ops import arithmetic as ew
from eqsat.ops.constants import leaf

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


class Program(NamedTuple):
    module: eqsat.Module
    inputs: list
    dialect: str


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


def network(rng, dynamic):
    """Layers as an exporter writes them: NCHW, with BatchNorm spelled out."""
    builder, values = eqsat.Builder(), np.random.default_rng(rng.getrandbits(32))
    size = rng.randint(3, 9)
    x = first = builder.input(
        [
            None if dynamic else rng.randint(1, 2),
            rng.randint(1, 8),
            size,
            size + rng.randint(0, 2),
        ]
    )

    def weights(*shape):
        return builder.constant(
            values.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))
        )

    for _ in range(rng.randint(1, 3)):
        c, k, stride = (
            x.shape[1],
            rng.choice([1, 2, 3, 3, 3, 5]),
            rng.choice([1, 1, 1, 2]),
        )
        f, kind = (
            rng.choice([c, rng.randint(1, 8)]),
            rng.choice([ops.conv] * 3 + [ops.conv_transpose]),
        )
        side = k // 2 if kind is ops.conv else -((k - 1) // 2)
        window = ops.Window((stride, stride), padding=((side, side), (side, side)))
        y = kind(
            ops.transpose(x, (0, 2, 3, 1)),
            weights(f, k, k, c),
            weights(1, 1, 1, f),
            window,
        )
        y = ops.transpose(y, (0, 3, 1, 2))
        for step in rng.choices([ops.sub, ops.mul, ops.add], k=rng.randint(0, 4)):
            y = step(y, weights(1, f, 1, 1))
        y = ops.add(y, x) if y.shape == x.shape and rng.random() < 0.5 else y
        x = rng.choice([y, ops.tanh(y), ops.maximum(y, ops.scalar(0, y))])
    return [first], [x]


class Generator:
    """Each program grows around a match of one rule, and the rules take turns."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self._rules = itertools.cycle(
            self.rng.sample(rules.built_in(), len(rules.built_in()))
        )
        self._cases = {}

    def _match(self):
        rule = next(self._rules)
        while (case := next(self._cases.get(rule, iter(())), None)) is None:
            finder = Finder(rule, self.rng.getrandbits(32), 150_000, ELEMENTS)
            self._cases[rule] = itertools.islice(finder, 40)
        return list(case.left)

    def _grown(self, results):
        source = Source(Choices(self.rng), ELEMENTS)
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

    def _attempt(self):
        rng = self.rng
        if rng.random() < 0.15:
            inputs, results = network(rng, dynamic=rng.random() < 0.4)
        else:
            results = self._grown(self._match())
            inputs = [t for t in postorder(results, constants=False) if t.op is leaf]
        if not is_defined(results):
            return None
        values, batch = np.random.default_rng(rng.getrandbits(32)), rng.randint(1, 3)
        shapes = [[n if isinstance(n, int) else batch for n in x.shape] for x in inputs]
        arrays = [
            ordinary(s, x.element, values) for s, x in zip(shapes, inputs, strict=True)
        ]
        if rng.random() < 0.3:
            arrays = [
                sprinkled(a, x.element, values, False)
                for a, x in zip(arrays, inputs, strict=True)
            ]
        for dialect in (TOSA, LINALG)[rng.random() < 0.35 :]:
            try:
                return Program(
                    module_of(inputs, results, dialect, fuse=rng.random() < 0.2),
                    arrays,
                    dialect.name,
                )
            except eqsat.Error:
                if dialect is LINALG:
                    raise
        return None

    def __iter__(self):
        return filter(None, (self._attempt() for _ in itertools.count()))
