"""Every entry of the table of elementwise ops, against what LLVM makes of its scalar op."""

import numpy as np
import oracle
import pytest
from helpers import DTYPES, generic, random, tensor

import eqsat
from eqsat.ops.arithmetic import KINDS

ELEMENTS = {"float": "f32", "int": "i32", "complex": "complex<f32>"}
FLOATS = [0.0, -0.0, np.inf, -np.inf, np.nan, 0.5, 1.5, -2.5, 1, -1]
# A select mixes types, and LLVM 22 cannot lower `math.isinf`.
ENTRIES = [
    pytest.param(op, scalar, ELEMENTS[kind], id=scalar + f"-{kind}")
    for op, facts in KINDS.items()
    for kind, scalar in facts.scalar.items()
    if kind in ELEMENTS and scalar not in ("arith.select", "math.isinf")
]


def operands(op, element):
    found = [random([110], element, seed) for seed in range(op.arity)]
    if element == "f32":  # every pair of special values
        for x, grid in zip(found, np.meshgrid(FLOATS, FLOATS), strict=False):
            x[:100] = grid.ravel()
    elif element == "i32" and op.arity == 2:  # fit to divide or shift by
        found[1] = found[1] % 31 + 1
        if "div" in op.name or "rem" in op.name:
            found[1][::2] *= -1
    return found


@pytest.mark.needs("llvm")
@pytest.mark.parametrize(("op", "scalar", "element"), ENTRIES)
def test_an_entry_means_what_its_scalar_op_does(op, scalar, element):
    builder = eqsat.Builder()
    result = op(*(builder.input([1], element) for _ in range(op.arity))).element.name
    names = ", ".join(f"%{name}" for name in "abc"[: op.arity])
    type_ = result if scalar == "complex.create" else element
    text = generic(
        ["(i) -> (i)"] * (op.arity + 1),
        [tensor([110], element)] * op.arity + [tensor([110], result)],
        f"%y = {scalar}{',' * (' ' in scalar)} {names} : {type_}",
    )
    inputs = [*operands(op, element), np.zeros(110, DTYPES[result])]
    [expected] = oracle.run_llvm(text, "main", inputs)
    module = eqsat.parse(text)
    for each in (module, eqsat.optimize(module, target="iree", validate=False).module):
        [actual] = each.run(*inputs)
        if expected.dtype.kind in "fc":
            np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-6)
        else:
            np.testing.assert_array_equal(actual, expected)
