"""Random ONNX models through eqsat, against ONNX Runtime: `fuzz_onnx.py COUNT [SEED]`.

Validation is off, so that it cannot mend a fault. Half of the runs price ops at random,
which makes extraction choose the forms that never win.
"""

import contextlib
import random
import re
import sys
from dataclasses import replace

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx_models import module_of, proto_of, results

import eqsat
from eqsat.targets import find_target

FORCED = ["winograd", "transposed", "layout", "algebra", "scaling", "slices", "matmuls"]
FORCED += ["onnxruntime-winograd", "onnxruntime-bands", "onnxruntime-blocks"]


class Maker:
    """Adds random nodes. The runtime says which are valid, and what shapes they give."""

    def __init__(self, seed):
        self.rng, self.numbers = random.Random(seed), np.random.default_rng(seed)
        rng = self.rng
        self.opset = rng.choice([11, 12, 13, 17, 18, 19, 21, 22])
        image = [rng.randint(2, 9) for _ in range(rng.choice([2, 2, 2, 1, 0]))]
        self.shape = [rng.choice([1, 2]), rng.choice([1, 3, 4, 8]), *image]
        self.dynamic = rng.choice([[], [], [0], [0], [0, *range(2, len(self.shape))]])
        self.nodes, self.weights, self.shapes = [], [], {"x": self.shape}

    def constant(self, array):
        name = f"c{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def floats(self, *shape, low=-1):
        return self.constant(self.numbers.uniform(low, 1, shape).astype(np.float32))

    def integers(self, values):
        return self.constant(np.array(values, np.int64))

    def inputs(self, more=0):
        shape = [n + more * (i in self.dynamic) for i, n in enumerate(self.shape)]
        return {"x": self.numbers.standard_normal(shape).astype(np.float32)}

    def model(self, outputs):
        shape = [f"n{i}" if i in self.dynamic else n for i, n in enumerate(self.shape)]
        ranks = {y: len(self.shapes[y]) for y in outputs if y in self.shapes}
        ends = [
            helper.make_tensor_value_info(
                y, TensorProto.FLOAT, [None] * ranks[y] if y in ranks else None
            )
            for y in outputs
        ]
        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)
        graph = helper.make_graph(self.nodes, "g", [x], ends, self.weights)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def grow(self):
        names, name = [*self.shapes], f"v{len(self.nodes)}"
        x = names[-1] if self.rng.random() < 0.75 else self.rng.choice(names)
        kind = self.rng.choice(KINDS)
        op_type, inputs, attributes = kind(self, x, self.shapes[x])
        self.nodes.append(helper.make_node(op_type, inputs, [name], **attributes))
        with contextlib.suppress(Exception):
            [y] = results(self.model([name]), **self.inputs())
            if y.ndim > 1 and 0 < y.size < 20_000 and np.abs(y).max() < 1e4:
                self.shapes[name] = list(y.shape)
                return
        self.nodes.pop()


def _window(m, rank, size):
    pick = m.rng.choice
    padding = {"pads": [m.rng.randrange(k) for k in size * 2]}
    if m.rng.random() < 0.2:
        padding = {"auto_pad": pick(["SAME_UPPER", "SAME_LOWER", "VALID"])}
    return {"strides": [pick([1, 1, 1, 2, 3]) for _ in range(rank)], **padding}


def _convolution(m, x, shape):
    pick, rank = m.rng.choice, max(len(shape) - 2, 1)
    size = pick(
        [[3] * rank, [3] * rank, [1] * rank, [m.rng.randint(1, 5) for _ in range(rank)]]
    )
    attributes, filters = _window(m, rank, size), pick([1, 2, 4])
    if m.rng.random() < 0.3:
        extra = [m.rng.randrange(s) for s in attributes["strides"]]
        inputs = [x, m.floats(shape[1], filters, *size), m.floats(filters)]
        return (
            "ConvTranspose",
            inputs[: pick([2, 3])],
            {**attributes, "output_padding": extra},
        )
    groups = pick([1, 1, 1, shape[1], 2 - shape[1] % 2])
    inputs = [
        x,
        m.floats(filters * groups, shape[1] // groups, *size),
        m.floats(filters * groups),
    ]
    dilations = [pick([1, 1, 1, 2]) for _ in range(rank)]
    return (
        "Conv",
        inputs[: pick([2, 3])],
        {**attributes, "group": groups, "dilations": dilations},
    )


def _pool(m, x, shape):
    size = [m.rng.randint(1, 3) for _ in range(max(len(shape) - 2, 1))]
    attributes = {"kernel_shape": size, **_window(m, len(size), size)}
    attributes["ceil_mode"] = int(m.rng.random() < 0.1)
    return m.rng.choice(["MaxPool", "MaxPool", "AveragePool"]), [x], attributes


def _binary(m, x, shape):
    op_type = m.rng.choice(
        ["Add", "Add", "Mul", "Mul", "Sub", "Div", "Max", "Min", "PRelu"]
    )
    alike = [name for name, other in m.shapes.items() if other == shape]
    if op_type not in ("Div", "PRelu") and m.rng.random() < 0.4:
        return op_type, [x, m.rng.choice(alike)], {}
    sizes = [m.rng.choice([1, 1, n]) for n in shape[m.rng.randint(1, len(shape)) :]]
    return op_type, [x, m.floats(*sizes, low=0.3 if op_type == "Div" else -1)], {}


def _unary(m, x, shape):
    op_type = m.rng.choice(
        ["Relu", "Relu", "Neg", "Abs", "Tanh", "Elu", "Identity", "LeakyRelu", "Clip"]
    )
    if op_type == "Clip":
        return op_type, [x, m.rng.choice(["", m.floats()]), m.floats()], {}
    return op_type, [x], {}


def _norm(m, x, shape):
    statistics = [m.floats(shape[1], low=low) for low in (-1, -1, -1, 0.2)]
    return "BatchNormalization", [x, *statistics], {}


def _product(m, x, shape):
    if len(shape) == 2 and m.rng.random() < 0.5:
        return (
            "Gemm",
            [x, m.floats(3, shape[1]), m.floats(3)],
            {"transB": 1, "alpha": 0.5},
        )
    batch = shape[m.rng.randint(1, len(shape)) : -2]
    return "MatMul", [x, m.floats(*batch, shape[-1], m.rng.choice([2, 5, 24]))], {}


def _transpose(m, x, shape):
    return "Transpose", [x], {"perm": m.rng.sample(range(len(shape)), len(shape))}


def _reshape(m, x, shape):
    forms = (
        [0, -1],
        [0, 0, -1],
        [-1, shape[-1]],
        [0, 0, 1, -1],
        [0, -1, *shape[2:]],
        [*shape, 1],
    )
    return "Reshape", [x, m.integers(m.rng.choice(forms))], {}


def _select(m, x, shape):
    axis = m.rng.randrange(-len(shape), len(shape))
    n, between = shape[axis], m.rng.randint
    if m.rng.random() < 0.3:
        return (
            "Gather",
            [x, m.integers([between(-n, n - 1) for _ in range(3)])],
            {"axis": axis},
        )
    parts = (
        between(-n - 1, n),
        between(-n - 2, n + 2),
        axis,
        m.rng.choice([1, 1, 2, -1, -2]),
    )
    return "Slice", [x, *(m.integers([part]) for part in parts)], {}


def _pad(m, x, shape):
    pads = [m.rng.choice([0, 1, 2]) * (i > 1) for i in [*range(len(shape))] * 2]
    return "Pad", [x, m.integers(pads), m.floats()][: m.rng.choice([2, 3])], {}


def _concat(m, x, shape):
    alike = [name for name, other in m.shapes.items() if other == shape]
    return "Concat", [x, m.rng.choice(alike)], {"axis": m.rng.randrange(len(shape))}


def _resize(m, x, shape):
    pick = m.rng.choice
    scales = np.array([1, 1, *(pick([1, 2, 2, 3]) for _ in shape[2:])], np.float32)
    attributes = {
        "mode": pick(["nearest", "linear"]),
        "nearest_mode": pick(
            ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]
        ),
        "coordinate_transformation_mode": pick(
            ["asymmetric", "half_pixel", "align_corners", "pytorch_half_pixel"]
        ),
    }
    return "Resize", [x, m.floats(0), m.constant(scales)], attributes


def _shuffle(m, x, shape):
    return "DepthToSpace", [x], {"blocksize": 2, "mode": m.rng.choice(["DCR", "CRD"])}


KINDS = [_convolution, _binary] * 3 + [_unary] * 2
KINDS += [
    _pool,
    _norm,
    _product,
    _transpose,
    _reshape,
    _select,
    _pad,
    _concat,
    _resize,
    _shuffle,
]


def _options(rng):
    if rng.random() < 0.5:
        return rng.choice(
            [
                {},
                {"target": "portable"},
                {"numerics": "exact"},
                {"apply": rng.choice(FORCED)},
                {"target": "linalg"},
            ]
        )
    target, prices = find_target("onnxruntime"), {}

    def cost(term):
        found = target.cost(term)
        return found and found * prices.setdefault(term.op, 100 ** rng.uniform(-1, 1))

    return {"target": replace(target, cost=cost, keeping=rng.choice([0.95, 3]))}


def check(seed, options=None):
    """Whether the model changed. It raises an exception for a fault."""
    maker = Maker(seed)
    for _ in range(maker.rng.randint(3, 12)):
        maker.grow()
    names = [*maker.shapes]
    model = maker.model([*dict.fromkeys([names[-1], maker.rng.choice(names)])])
    module, options = module_of(model), options or _options(maker.rng)
    try:
        result = eqsat.optimize(module, validate=False, node_limit=5000, **options)
    except eqsat.Error as error:
        # A forced form may have no spelling, and an op none in Linalg that is right.
        refusals = "cannot write the result: onnx has no|in Linalg|'s importer"
        if re.search(refusals, str(error)):
            return False
        raise
    assert not [n for n in result.notes if "dropped" in n or "left as" in n], (
        result.notes
    )
    new = result.module._document.runtime and proto_of(result.module)
    if new:
        onnx.checker.check_model(new)
    for more in (0, 1, 4) if maker.dynamic else (0,):
        inputs = maker.inputs(more)
        try:
            expected = results(model, **inputs)
        except Exception:  # it does not take this size
            continue
        found = results(new, **inputs) if new else result.module.run(inputs["x"])
        for got, want in zip(found, expected, strict=True):
            assert got.shape == want.shape
            np.testing.assert_allclose(
                got, want, 0, 2e-4 * max(np.abs(want).max(initial=0), 1)
            )
    return result.module._document is not module._document


def main(count, first=0):
    faults = changed = 0
    for seed in range(first, first + count):
        try:
            changed += check(seed)
        except Exception as error:
            faults += 1
            print(
                f"seed {seed}: {type(error).__name__}: {' '.join(str(error).split())[:300]}",
                flush=True,
            )
    print(f"{count} models, {changed} changed, {faults} faults")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
