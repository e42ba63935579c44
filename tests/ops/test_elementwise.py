"""Every entry of the table of elementwise ops, against what LLVM makes of its scalar op."""

import itertools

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
INTEGER_ENTRIES = [
    pytest.param(*e.values[:2], id=e.id) for e in ENTRIES if e.values[2] == "i32"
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


def defined_operands(op, bits):
    """Every tuple of telling integers of this width on which the op has a value."""
    low, high = -(1 << bits - 1), (1 << bits - 1) - 1
    numbers = [n for n in {low, -3, -1, 0, 1, 2, 5, high} if low <= n <= high]
    for row in itertools.product(sorted(numbers), repeat=op.arity):
        divides = "div" in op.name or "rem" in op.name
        overflows = row == (low, -1) and "unsigned" not in op.name
        if not (
            (divides and (row[1] == 0 or overflows))
            or ("shift" in op.name and not 0 <= row[1] < bits)
            or (op.name == "power" and row[0] == 0 and row[1] < 0)
        ):
            yield row


@pytest.mark.needs("llvm")
@pytest.mark.parametrize("bits", [1, 4, 8, 16, 48, 64])
@pytest.mark.parametrize(("op", "scalar"), INTEGER_ENTRIES)
def test_an_integer_entry_holds_at_every_width(op, scalar, bits):
    """The result is sign-extended, which shows one that is held in the wrong type."""
    inputs = list(np.int64(list(defined_operands(op, bits))).T.copy())
    narrow, names = f"i{bits}", "ab"[: op.arity]
    result = "i1" if "cmpi" in scalar else narrow
    cut = (
        "arith.trunci {} : i64 to " + narrow
        if bits < 64
        else "arith.ori {0}, {0} : i64"
    )
    lines = [f"%n{name} = {cut.format('%' + name)}" for name in names]
    given = ", ".join(f"%n{name}" for name in names)
    lines.append(f"%v = {scalar}{',' * (' ' in scalar)} {given} : {narrow}")
    widen = f"extsi %v : {result} to i64" if result != "i64" else "ori %v, %v : i64"
    text = generic(
        ["(i) -> (i)"] * (op.arity + 1),
        [tensor(inputs[0].shape, "i64")] * (op.arity + 1),
        "\n".join([*lines, f"%y = arith.{widen}"]),
    )
    inputs.append(np.zeros_like(inputs[0]))
    [expected] = oracle.run_llvm(text, "main", inputs)
    np.testing.assert_array_equal(eqsat.parse(text).run(*inputs)[0], expected)


@pytest.mark.parametrize(("op", "scalar"), INTEGER_ENTRIES)
def test_an_integer_entry_gives_booleans_on_i1(op, scalar):
    builder = eqsat.Builder()
    y = op(*(builder.input([2], "i1") for _ in range(op.arity)))
    [found] = builder.build(y, dialect="linalg").run(*[np.ones(2, bool)] * op.arity)
    assert found.dtype == bool


@pytest.mark.needs("llvm")
@pytest.mark.parametrize("bits", [1, 4, 16, 48])
@pytest.mark.parametrize(
    "steps",
    [
        "trunci N extui i64",
        "trunci N sitofp f64 fptosi i64",
        "trunci N uitofp f64 fptosi i64",
        "trunci N sitofp f64 fptosi N extsi i64",
        "trunci N uitofp f64 fptoui N extsi i64",
        "trunci N index_cast index index_cast i64",
        "trunci N index_castui index index_cast i64",
        "index_cast index index_castui N extsi i64",
    ],
)
def test_a_conversion_holds_at_every_width(steps, bits):
    words = steps.replace("N", f"i{bits}").split()
    types = ["i64", *words[1::2]]
    names = ["%a", *(f"%v{i}" for i in range(len(types) - 2)), "%y"]
    body = "\n".join(
        f"{names[i + 1]} = arith.{op} {names[i]} : {types[i]} to {types[i + 1]}"
        for i, op in enumerate(words[::2])
    )
    x = np.int64([0, 1, 2, 7, 8, -1, -8, 1 << 15, 1 << 47, (1 << 47) - 1, -(1 << 62)])
    text = generic(["(i) -> (i)"] * 2, [tensor(x.shape, "i64")] * 2, body)
    [expected] = oracle.run_llvm(text, "main", [x, x])
    module = eqsat.parse(text)
    for each in (module, eqsat.optimize(module, validate=False).module):
        np.testing.assert_array_equal(each.run(x, x)[0], expected)
