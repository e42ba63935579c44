import numpy as np
import oracle
import pytest
from helpers import assert_close, generic, op_counts, optimized, random, run, tensor

import eqsat
from eqsat import testing

SAME = "(i, j) -> (i, j)"


def unsigned(function):
    return lambda a, b: function(a.view("u4"), b.view("u4")).view("i4")


UNARY = {
    "exp": np.exp,
    "log": np.log,
    "absf": np.abs,
    "ceil": np.ceil,
    "floor": np.floor,
    "round": np.round,
}
UNARY |= {
    "sqrt": np.sqrt,
    "rsqrt": lambda a: a**-0.5,
    "tanh": np.tanh,
    "erf": np.vectorize(__import__("math").erf),
}
#: The body, its type, the named op, the category's kind, and the meaning.
KINDS = [
    (f"math.{op} %a", "f32", op.replace("absf", "abs"), op.replace("absf", "abs"), f)
    for op, f in UNARY.items()
]
KINDS += [
    ("arith.negf %a", "f32", "negf", "negf", np.negative),
    ("arith.mulf %a, %a", "f32", "square", "square", np.square),
    ("arith.divf %one, %a", "f32", "reciprocal", "reciprocal", np.reciprocal),
    ("arith.subf %b, %a", "f32", "sub", "sub", lambda a, b: b - a),
    ("math.powf %a, %b", "f32", "powf", "powf", np.power),
    ("arith.maximumf %a, %b", "f32", "max", "max_signed", np.maximum),
    ("arith.minimumf %a, %b", "f32", "min", "min_signed", np.minimum),
    ("arith.maxsi %a, %b", "i32", "max", "max_signed", np.maximum),
    ("arith.minsi %a, %b", "i32", "min", "min_signed", np.minimum),
    ("arith.maxui %a, %b", "i32", None, "max_unsigned", unsigned(np.maximum)),
    ("arith.minui %a, %b", "i32", None, "min_unsigned", unsigned(np.minimum)),
    ("arith.divsi %a, %b", "i32", "div", "div", lambda a, b: np.trunc(a / b)),
    (
        "arith.divui %a, %b",
        "i32",
        "div_unsigned",
        "div_unsigned",
        unsigned(np.floor_divide),
    ),
    ("arith.divf %a, %b", "f32", "div", "div", np.divide),
    ("complex.div %a, %b", "complex<f32>", "div", "div", np.divide),
    ("arith.ori %a, %b", "i1", "add", "add", np.logical_or),
    ("arith.andi %a, %b", "i1", "mul", "mul", np.logical_and),
]
KINDS += [
    (f"{scalar} %a, %b", element, name, name, function)
    for name, function in {
        "add": np.add,
        "sub": np.subtract,
        "mul": np.multiply,
    }.items()
    for scalar, element in (
        (f"arith.{name}f", "f32"),
        (f"arith.{name}i", "i32"),
        (f"complex.{name}", "complex<f32>"),
    )
]


@pytest.mark.parametrize(
    ("body", "element", "name", "kind", "function"), KINDS, ids=[k[0] for k in KINDS]
)
def test_each_elementwise_kind_there_and_back(body, element, name, kind, function):
    inputs = [random((3, 5), element, seed) for seed in range(1 + ("%b" in body))]
    inputs = [
        {"f32": abs(x), "i32": x | 1 if element == "i32" else x}.get(element, x)
        for x in inputs
    ]
    one = "%one = arith.constant 1.0 : f32\n" * ("%one" in body)
    text = generic(
        [SAME] * (len(inputs) + 1),
        [tensor((3, 5), element)] * (len(inputs) + 1),
        f"{one}%y = {body} : {element}",
    )
    named, category = (
        optimized(text, apply=f"specialize-{to}") for to in ("named", "category")
    )
    assert op_counts(named)[f"linalg.{name or 'generic'}"] == 1
    assert f"elementwise_kind<{kind}>" in category
    back = [optimized(form, apply="generalize") for form in (named, category)]
    assert all(body.split()[0] in form and "linalg.generic" in form for form in back)
    for form in (named, category, *back):
        assert_close(run(form, *inputs, inputs[0]), function(*inputs), 1e-6)


def test_permuted_broadcast_and_outer_operands_suit_only_the_category():
    a, b, out = random((5, 3)), random((5,)), random((3, 5))
    types = [tensor(x.shape) for x in (a, b, out)]
    mapped = generic(
        ["(i, j) -> (j, i)", "(i, j) -> (j)", SAME],
        types,
        "%y = arith.subf %a, %b : f32",
    )
    outer = generic(
        [SAME, SAME], types[2:] * 2, "%y = arith.subf %s, %a : f32", extra=", %s: f32"
    )
    for text, inputs, expected in (
        (mapped, (a, b, out), a.T - b),
        (outer, (out, out, 2.0), 2 - out),
    ):
        assert "linalg.generic" in optimized(text, apply="specialize-named")
        after = optimized(text, apply="specialize-category")
        assert "linalg.generic" not in after
        assert_close(run(after, *inputs), expected)


PRODUCT = "%p = arith.mulf %a, %b : f32\n%y = arith.addf %c, %p : f32"
SUMMED = ["parallel", "parallel", "reduction"]
MATMUL = ["(i, j, k) -> (i, k)", "(i, j, k) -> (k, j)", "(i, j, k) -> (i, j)"]
STRUCTURAL = {
    "copy": (generic([SAME] * 2, [tensor((2, 3))] * 2, ""), lambda a, _: a),
    "fill": (
        generic(["(i, j) -> ()", SAME], ["f32", tensor((2, 3))], ""),
        lambda a, out: np.full_like(out, a),
    ),
    "transpose": (
        generic(
            ["(i, j, k) -> (j, k, i)", "(i, j, k) -> (i, j, k)"],
            [tensor((3, 3, 3))] * 2,
            "",
        ),
        lambda a, _: a.transpose(2, 0, 1),
    ),
    "broadcast": (
        generic(["(i, j) -> (i)", SAME], [tensor((3,)), tensor((3, 3))], ""),
        lambda a, out: a[:, None] + 0 * out,
    ),
    "matmul": (
        generic(MATMUL, [tensor((3, 3))] * 3, PRODUCT, SUMMED),
        lambda a, b, c: a @ b + c,
    ),
    "conv_1d": (
        generic(
            ["(i, k) -> (i + k)", "(i, k) -> (k)", "(i, k) -> (i)"],
            [tensor([n]) for n in (6, 3, 4)],
            PRODUCT,
            SUMMED[1:],
        ),
        lambda a, b, c: np.correlate(a, b) + c,
    ),
}


def inputs_for(text):
    arguments = eqsat.parse(text)._program.entry(None).body.arguments
    return [random(v.type.shape, seed=i) for i, v in enumerate(arguments)]


@pytest.mark.parametrize("name", STRUCTURAL)
def test_movements_and_products(name):
    text, function = STRUCTURAL[name]
    after, inputs = optimized(text, apply="specialize-named"), inputs_for(text)
    assert op_counts(after)[f"linalg.{name}"] == 1
    assert_close(run(after, *inputs), function(*inputs))
    assert_close(run(optimized(after, apply="generalize"), *inputs), function(*inputs))


@pytest.mark.needs("llvm")
@pytest.mark.parametrize("name", STRUCTURAL)
def test_llvm_reads_the_named_op_alike(name):
    text, function = STRUCTURAL[name]
    after, inputs = optimized(text, apply="specialize-named"), inputs_for(text)
    assert_close(oracle.run_llvm(after, "main", inputs)[0], function(*inputs))


@pytest.mark.parametrize(
    "text",
    [
        generic([SAME] * 3, [tensor((3, 3))] * 3, "%y = arith.addf %a, %c : f32"),
        generic([SAME] * 3, [tensor((3, 3))] * 3, "%y = arith.addf %a, %a : f32"),
        generic([SAME] * 3, [tensor((3, 3))] * 3, "%y = arith.maxnumf %a, %b : f32"),
        generic(
            [SAME] * 2,
            [tensor((3, 3))] * 2,
            "%t = arith.constant 2.0 : f32\n%u = arith.divf %t, %a : f32\n%y = math.exp %u : f32",
        ),
        generic(MATMUL, [tensor((3, 3))] * 3, PRODUCT.replace("addf", "subf"), SUMMED),
        generic(
            MATMUL, [tensor((3, 3))] * 3, PRODUCT.replace("%a, %b", "%a, %a"), SUMMED
        ),
        generic(MATMUL, [tensor((3, 3))] * 3, "%y = arith.mulf %a, %b : f32", SUMMED),
    ],
)
def test_a_body_that_only_looks_like_one_is_left_alone(text):
    assert optimized(text, apply="specialize-named,specialize-category") == str(
        eqsat.parse(text)
    )


def test_the_three_forms_share_an_eclass():
    text = generic([SAME] * 3, [tensor((3, 3))] * 3, "%y = arith.addf %a, %b : f32")
    graph = eqsat.optimize(eqsat.parse(text)).egraph()
    assert {"linalg.generic", "linalg.add", "linalg.elementwise"} <= {
        n.op for n in graph.members(graph.results[0])
    }
    testing.assert_not_reached(text, "linalg.sub")
