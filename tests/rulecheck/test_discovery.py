"""`rules discover` writes ordinary rule files, of what the known rules cannot derive."""

import numpy as np
import pytest
from helpers import assert_close, random

import eqsat
from eqsat import ops, rules
from eqsat.cli import main
from eqsat.targets.iree.ops import cleared_softmax

OWN = """
import numpy as np
from eqsat import Type, Value, custom_op

@custom_op("own.peak", numpy=lambda x: np.maximum.accumulate(x, -1))
def peak(x: Value) -> Type:
    from eqsat import require
    require(x.rank > 0, "it has no axis")
    return x.type
"""


def discovered(folder, *arguments):
    path = folder / "found.py"
    assert main(["rules", "discover", *map(str, arguments), "-o", str(path)]) == 0
    return path, {rule.function.__doc__.split("`")[1] for rule in rules.select(path)}


def test_from_nothing_and_then_nothing_more(tmp_path):
    options = "--ops", "transpose", "--size", 3, "--time-limit", 10
    path, equations = discovered(tmp_path, *options, "--rules", "")
    assert equations == {"transpose(transpose(a, (1, 0)), (1, 0)) = a"}
    assert "Exact." in path.read_text() and "proved bit for bit" in path.read_text()

    builder, x = eqsat.Builder(), random((3, 5))
    turned = ops.transpose(ops.transpose(builder.input([3, 5]), (1, 0)), (1, 0))
    module = eqsat.optimize(builder.build(ops.exp(turned)), apply=path).module
    assert "transpose" not in str(module)
    assert_close(module.run(x)[0], np.exp(x))

    assert discovered(tmp_path, *options)[1] == set()


def test_a_users_op(tmp_path):
    (own := tmp_path / "own.py").write_text(OWN)
    options = "--ops", "peak", "--size", 2, "--load-rules", own, "--time-limit", 10
    assert discovered(tmp_path, *options)[1] == {"peak(peak(a)) = peak(a)"}


@pytest.mark.long
def test_a_model_is_told_what_a_find_would_save(tmp_path):
    builder = eqsat.Builder()
    x, a, b = (builder.input([256, 256]) for _ in range(3))
    builder.build(x @ a + x @ b).save(model := tmp_path / "m.mlir")
    path, equations = discovered(tmp_path, model, "--rules", "", "--time-limit", 60)
    assert "a @ (b + c) = (a @ b) + (a @ c)" in equations
    assert "It would save" in path.read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--ops", "matmull"], "matmul"),
        (["--ops", "add", "--size", "9"], "from 1 to 6"),
        (["--ops", "reshape"], "no rules can be found for reshape"),
        ([], "either a model or --ops"),
    ],
)
def test_bad_input_gets_one_line(tmp_path, capsys, arguments, cause):
    (path := tmp_path / "found.py").write_text("before")
    assert main(["rules", "discover", *arguments, "-o", str(path)]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line and path.read_text() == "before"


def test_a_model_is_not_searched_over_its_targets_own_ops(tmp_path):
    builder = eqsat.Builder()
    scores, values = (builder.input([4, 64, 64]) for _ in range(2))
    model = tmp_path / "attention.mlir"
    model.write_text(str(builder.build(cleared_softmax(scores, 2) @ values + values)))
    path = tmp_path / "found.py"
    options = "--size", "2", "--time-limit", "10", "-o", str(path)
    assert main(["rules", "discover", str(model), *options]) == 0
    assert "found over add, of up to 2 ops" in path.read_text()
