"""`terms`, `--egraph`, and the operators and messages that authors of rules meet."""

import json

import numpy as np
import pytest
from helpers import command

import eqsat
from eqsat import ops, rule, variables

x, y, w = variables("x y w")


@pytest.fixture
def model(tmp_path):
    b = eqsat.Builder()
    twice = ops.transpose(ops.exp(ops.transpose(b.input([2, 3]), (1, 0))), (1, 0))
    b.build(twice * 0.5).save(tmp_path / "m.mlir")
    return tmp_path / "m.mlir"


def test_terms_are_written_as_patterns_are(model):
    lines = command("terms", model).stdout.splitlines()[1:]
    assert [line.partition("  #")[0] for line in lines] == [
        "t0 = input(0)",
        "t1 = transpose(t0, (1, 0))",
        "t2 = exp(t1)",
        "t3 = transpose(t2, (1, 0))",
        "t4 = mul(t3, 0.5)",
        "return t4",
    ]


def test_the_egraph_is_written(model):
    path = model.with_name("e.json")
    assert command("opt", model, "--egraph", path).returncode == 0
    egraph = json.loads(path.read_text())
    nodes = egraph["nodes"]
    assert all(child in nodes for node in nodes.values() for child in node["children"])
    [root] = egraph["root_eclasses"]
    assert {"mul", "transpose"} <= {
        n["op"] for n in nodes.values() if n["eclass"] == root
    }
    command("opt", model, "--egraph", path.with_suffix(".dot"))
    edges = sum(len(node["children"]) for node in nodes.values())
    assert path.with_suffix(".dot").read_text().count(" -> ") == edges
    refused = command("opt", model, "--egraph", path.with_suffix(".png"))
    assert refused.returncode == 1 and ".json or .dot" in refused.stderr


def test_operators_on_values():
    def formula(a, b):
        return (1 - a) @ (-b / 4) * 3 + 2 / (a * a + 1) - np.float32(2) * b

    builder = eqsat.Builder()
    module = builder.build(formula(builder.input([2, 2]), builder.input([2, 2])))
    a, b = np.float32([[1, 2], [3, 4]]), np.float32([[5, -6], [7, 8]])
    np.testing.assert_allclose(module.run(a, b)[0], formula(a, b), rtol=1e-6)
    builder = eqsat.Builder()
    negated = builder.build(-builder.input([2], "i32"))
    assert negated.run(np.int32([3, -4]))[0].tolist() == [-3, 4]


def test_operators_in_patterns():
    expected = ops.sub(ops.matmul(x, w), ops.div(ops.mul(2, ops.negate(y)), x))
    assert x @ w - 2 * -y / x == expected


def test_one_name_gives_what_works_as_a_variable():
    lone, [unpacked] = variables("xs"), variables("xs")
    assert ops.exp(lone) == ops.exp(unpacked) and 2 * lone + 1 == 2 * unpacked + 1
    assert ops.concat(lone, 0) == ops.concat([*unpacked], 0)


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: ops.concat([*variables("xs")], 0), r"\[xs\] = variables"),
        (lambda: ops.conv(x, w, y, ops.Window(strides=w)), "a part of `window`"),
        (lambda: x * np.ones(3), "array_of"),
        (lambda: np.ones(3) * eqsat.Builder().input([3]), r"write constant\("),
    ],
)
def test_a_mistake_says_what_to_write(mistake, advice):
    with pytest.raises(eqsat.Error, match=advice):
        mistake()


def test_a_forgotten_parameter_is_named(model):
    forgetful = rule(ops.transpose(x, w))(lambda x: ops.transpose(x, w))
    with pytest.raises(eqsat.Error, match="add `w` to the function's parameters"):
        eqsat.optimize(eqsat.load(model), rules=[forgetful])
