"""An op is rewritten only where all that it says is understood."""

import importlib
import math
import re
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from helpers import DTYPES, on_iree, op_counts, optimized, run, tensor
from oracle import run_llvm

import eqsat
from eqsat.formats.mlir.flags import _FLAGS
from eqsat.formats.mlir.lift import LIFTS
from eqsat.formats.mlir.parser import is_inherent
from eqsat.formats.mlir.scope import _KNOWN

TARGETS = ["portable", "linalg", "numpy", "iree"]


def between_transposes(body, *elements, extra=""):
    """A generic from %a, %b, ... to %y, which is cheaper without its transposes."""
    types = [tensor((4, 4), e) for e in elements]
    out, count = types[0], len(types)
    arguments = ", ".join(f"%x{i}: {t}" for i, t in enumerate(types))
    transposes = "\n".join(
        f"%e{i} = tensor.empty() : {t}\n%t{i} = linalg.transpose ins(%x{i} : {t})"
        f" outs(%e{i} : {t}) permutation = [1, 0]"
        for i, t in enumerate(types)
    )
    items = ", ".join(f"%{n}: {e}" for n, e in zip("abc", elements, strict=False))
    return f"""#m = affine_map<(i, j) -> (i, j)>
func.func @main({arguments}{extra}) -> {out} {{
  {transposes}
  %g = linalg.generic {{indexing_maps = [{", ".join(["#m"] * (count + 1))}], iterator_types = ["parallel", "parallel"]}}
      ins({", ".join(f"%t{i}" for i in range(count))} : {", ".join(types)}) outs(%e0 : {out}) {{
  ^bb0({items}, %o: {elements[0]}):
    {body}
    linalg.yield %y : {elements[0]}
  }} -> {out}
  %r = linalg.transpose ins(%g : {out}) outs(%e0 : {out}) permutation = [1, 0]
  return %r : {out}
}}"""


BASES = np.float32([-2, -1.5, -1, -0.5, -0.0, 0, 0.5, 3] * 2).reshape(4, 4)
EXPONENTS = np.int32([5, 2, -3, 40, 3, 0, -1, 1, 0, 41, 4, -2, 2, 7, 33, -4])


@pytest.mark.parametrize("element", ["f16", "f32", "f64"])
@pytest.mark.parametrize("n", [-3, -1, 0, 1, 2, 3, 5, 12, 41])
def test_a_constant_integer_power(element, n):
    body = f"%n = arith.constant {n} : i64\n%y = math.fpowi %a, %n : {element}, i64"
    after = optimized(between_transposes(body, element), target="iree")
    assert "math.powf" not in after
    with np.errstate(all="ignore"):
        expected = (BASES.astype(np.float64) ** n).astype(DTYPES[element])
    found = run(after, BASES.astype(DTYPES[element]))
    np.testing.assert_allclose(found, expected, rtol=8 * np.finfo(found.dtype).eps)
    np.testing.assert_array_equal(np.signbit(found), np.signbit(expected))


@pytest.mark.needs("iree")
def test_iree_raises_a_negative_base_to_any_integer_power():
    text = between_transposes("%y = math.fpowi %a, %b : f32, i32", "f32", "i32")
    after = optimized(text, target="iree")
    [found] = on_iree(after, [BASES, EXPONENTS.reshape(4, 4)])
    expected = BASES.astype(np.float64) ** EXPONENTS.reshape(4, 4)
    np.testing.assert_allclose(np.asarray(found), expected, rtol=1e-4, atol=1e-30)


@pytest.mark.parametrize("target", TARGETS)
def test_erfc_keeps_its_tail(target):
    after = optimized(
        between_transposes("%y = math.erfc %a : f32", "f32"), target=target
    )
    assert ("math.erfc" in after) == (target != "iree")
    assert "linalg.transpose" not in after
    x = np.linspace(-3, 9, 16, dtype=np.float32).reshape(4, 4)
    np.testing.assert_allclose(run(after, x), np.vectorize(math.erfc)(x), rtol=1e-5)


@pytest.mark.needs("iree")
def test_iree_which_lacks_erfc_keeps_its_tail_too():
    text = between_transposes("%y = math.erfc %a : f32", "f32")
    after = optimized(text, target="iree", validate=True)
    x = np.float32([-np.inf, np.inf, np.nan, 0, *np.linspace(-3, 8.9, 12)]).reshape(
        4, 4
    )
    [found] = on_iree(after, [x])
    np.testing.assert_allclose(np.asarray(found), np.vectorize(math.erfc)(x), rtol=1e-5)


def guarded(operation, arm):
    arms = [f"{{ {operation}\nscf.yield %q : i32 }}", "{ scf.yield %a : i32 }"]
    return f"""%low = arith.constant 0 : i32
    %high = arith.constant 4 : i32
    %above = arith.cmpi sgt, %b, %low : i32
    %outside = arith.cmpi {("slt", "sge")[arm]}, %b, %high : i32
    %y = scf.if %above -> i32 {{
      %z = scf.if %outside -> i32 {arms[arm]} else {arms[1 - arm]}
      scf.yield %z : i32
    }} else {{ scf.yield %low : i32 }}"""


TRAPPING = [
    *(f"%q = arith.{n} %a, %b : i32" for n in ("divsi", "remui", "floordivsi")),
    "%i = arith.index_cast %b : i32 to index\n%q = tensor.extract %w[%i] : tensor<4xi32>",
]


@pytest.mark.parametrize("arm", [0, 1])
@pytest.mark.parametrize("operation", TRAPPING)
def test_what_may_trap_stays_under_its_condition(operation, arm):
    body = guarded(operation, arm)
    text = between_transposes(body, "i32", "i32", extra=", %w: tensor<4xi32>")
    for target in TARGETS:
        assert op_counts(optimized(text, target=target))["scf.if"] == 2


@pytest.mark.needs("llvm")
@pytest.mark.parametrize(("operation", "arm"), [(TRAPPING[0], 0), (TRAPPING[3], 1)])
def test_what_may_trap_is_evaluated_under_its_condition(operation, arm):
    body = guarded(operation, arm)
    text = between_transposes(body, "i32", "i32", extra=", %w: tensor<4xi32>")
    divisors = np.int32([0, 1, 2, 3, -1, 10**9, -(10**9), 4] * 2).reshape(4, 4)
    inputs = [EXPONENTS.reshape(4, 4), divisors, np.int32([9, 8, 7, 6])]
    [expected] = run_llvm(optimized(text), "main", inputs)
    np.testing.assert_array_equal(run(text, *inputs), expected)


def test_a_pads_region_is_not_run_for_the_interior():
    text = """func.func @main(%x: tensor<3xf32>, %edge: tensor<2xf32>) -> tensor<5xf32> {
      %r = tensor.pad %x low[2] high[0] {
      ^bb0(%i: index):
        %v = tensor.extract %edge[%i] : tensor<2xf32>
        tensor.yield %v : f32 } : tensor<3xf32> to tensor<5xf32>
      return %r : tensor<5xf32>\n}"""
    for target in TARGETS:
        assert optimized(text, target=target) == str(eqsat.parse(text))
    assert run(text, np.float32([3, 4, 5]), np.float32([1, 2])).tolist() == [
        1,
        2,
        3,
        4,
        5,
    ]


def test_a_harmless_branch_is_still_rewritten():
    text = between_transposes(guarded("%q = arith.muli %a, %b : i32", 0), "i32", "i32")
    assert "linalg.transpose" not in optimized(text)


FLAGGED = [
    ("arith.addi %a, %b", "overflow<nsw>", "i32"),
    ("arith.muli %a, %b", "overflow<nsw, nuw>", "i32"),
    ("arith.shli %a, %b", "overflow<nuw>", "i32"),
    ("arith.divsi %a, %b", "exact", "i32"),
    ("arith.shrui %a, %b", "exact", "i32"),
    ("arith.mulf %a, %b", "fastmath<nnan,ninf>", "f32"),
    ("math.exp %a", "fastmath<afn>", "f32"),
    ("complex.mul %a, %b", "fastmath<fast>", "complex<f32>"),
    ("arith.addf %a, %b", "upward", "f32"),
    ("arith.divf %a, %b", "toward_zero", "f64"),
]


@pytest.mark.parametrize(("operation", "flag", "element"), FLAGGED)
@pytest.mark.parametrize("first", [0, 1])
def test_a_flagged_op_never_stands_in_for_its_plain_twin(
    operation, flag, element, first
):
    lines = [f"%p = {operation} : {element}", f"%f = {operation} {flag} : {element}"]
    text = f"""func.func @main(%a: {element}, %b: {element}) -> ({element}, {element}) {{
      {lines[first]}\n{lines[1 - first]}
      return %p, %f : {element}, {element}\n}}"""
    assert optimized(text) == str(eqsat.parse(text))


@pytest.mark.parametrize(("operation", "flag", "element"), FLAGGED)
def test_a_flag_in_a_body_survives(operation, flag, element):
    text = between_transposes(f"%y = {operation} {flag} : {element}", element, element)
    assert flag in optimized(text, target="iree")


def rounded(exact, dtype, mode):
    """By the definition: one of the two floats around an exact fraction."""
    near = dtype(float(exact))
    floats = [
        np.nextafter(near, dtype(-np.inf)),
        near,
        np.nextafter(near, dtype(np.inf)),
    ]
    below = max(f for f in floats if Fraction(float(f)) <= exact)
    above = min(f for f in floats if Fraction(float(f)) >= exact)
    if mode == "to_nearest_away":
        return min(
            below, above, key=lambda f: (abs(Fraction(float(f)) - exact), -abs(f))
        )
    upward = mode == "upward" or (mode == "toward_zero" and exact < 0)
    return above if upward else below


@pytest.mark.parametrize(
    "mode", ["upward", "downward", "toward_zero", "to_nearest_away"]
)
@pytest.mark.parametrize("element", ["f16", "f32"])
@pytest.mark.parametrize("name", ["add", "sub", "mul", "truediv"])
def test_rounding_modes_are_evaluated(name, element, mode):
    dtype, type_ = DTYPES[element], tensor([44], element)
    x, y = np.random.default_rng(0).uniform(0.1, 8, (2, 44)).astype(dtype)
    limits = np.finfo(dtype)
    x[:4], y[:4] = 1, [limits.eps / 2, 1, 2, limits.eps**2 if element == "f32" else 3]
    x[4], y[4] = 1, limits.tiny
    x[::3] *= -1
    text = f"""func.func @main(%x: {type_}, %y: {type_}) -> {type_} {{
      %r = arith.{name[-3:]}f %x, %y {mode} : {type_}
      return %r : {type_}\n}}"""
    exact = [
        getattr(Fraction(float(a)), f"__{name}__")(Fraction(float(b)))
        for a, b in zip(x, y, strict=True)
    ]
    assert run(text, x, y).tolist() == [rounded(e, dtype, mode) for e in exact]


def test_a_directed_truncation_stops_short_of_infinity():
    text = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf16> {
      %r = arith.truncf %x downward : tensor<4xf32> to tensor<4xf16>
      return %r : tensor<4xf16>\n}"""
    found = run(text, np.float32([1e6, -1e6, -1e-20, np.inf]))
    assert found.tolist() == [65504, -math.inf, -(2.0**-24), math.inf]


@pytest.mark.parametrize("target", TARGETS)
def test_a_pad_that_must_not_fold_stays(target):
    text = """func.func @main(%x: tensor<4xf32>, %v: f32) -> tensor<4xf32> {
      %r = tensor.pad %x nofold low[0] high[0] {
      ^bb0(%i: index): tensor.yield %v : f32 } : tensor<4xf32> to tensor<4xf32>
      return %r : tensor<4xf32>\n}"""
    assert "nofold" in optimized(text, target=target)
    assert "tensor.pad" not in optimized(text.replace("nofold", ""), target=target)


def test_only_an_attribute_of_the_op_itself_counts():
    assert is_inherent("arith.addi", "overflowFlags")
    assert is_inherent("tosa.conv2d", "acc_type")
    assert not is_inherent("tosa.conv2d", "onnx_node_name")
    assert not is_inherent("arith.addi", "acc_type")


@pytest.mark.parametrize("attribute", ["{saturate}", "<{saturate}>"])
def test_an_attribute_that_its_reader_does_not_know_keeps_an_op(attribute):
    @eqsat.custom_op("sample.twice", numpy=lambda x: 2 * x)
    def twice(x: eqsat.Value):
        return x.type

    text = """func.func @main(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
      %a = "sample.twice"(%x) : (tensor<4xf32>) -> tensor<4xf32>
      %b = "sample.twice"(%x) {saturate} : (tensor<4xf32>) -> tensor<4xf32>
      return %a, %b : tensor<4xf32>, tensor<4xf32>\n}"""
    text = text.replace("{saturate}", attribute)
    assert optimized(text) == str(eqsat.parse(text))
    with pytest.raises(eqsat.Error, match="its attribute saturate is not known"):
        run(text, np.ones(4, np.float32))


def test_tosa_does_not_order_unsigned_numbers_as_signed():
    text = """func.func @main(%x: tensor<2xui8>) -> tensor<1xui8> {
      %r = tosa.reduce_max %x {axis = 0 : i32} : (tensor<2xui8>) -> tensor<1xui8>
      return %r : tensor<1xui8>\n}"""
    with pytest.raises(eqsat.Error, match="not defined on unsigned types"):
        run(text, np.uint8([1, 200]))


def test_a_cast_may_say_that_its_input_is_unsigned():
    text = """func.func @main(%x: tensor<2xi8>) -> tensor<2xi32> {
      %r = tosa.cast %x {input_unsigned = true} : (tensor<2xi8>) -> tensor<2xi32>
      return %r : tensor<2xi32>\n}"""
    assert run(text, np.int8([1, -56])).tolist() == [1, 200]


def test_every_attribute_in_mlirs_definitions_is_read_or_is_a_flag():
    """So a reader that forgets one, or a newer MLIR, is noticed before a user's op stays."""
    checked = 0
    for dialect in ("arith", "math", "complex", "tensor", "linalg", "tosa", "affine"):
        module = importlib.import_module(f"torch_mlir.dialects._{dialect}_ops_gen")
        for text in Path(module.__file__).read_text().split("\nclass "):
            name = re.search(r'OPERATION_NAME = "(.*)"', text)
            if name and name[1] in LIFTS:
                defined = set(re.findall(r'attributes\["(\w+)"\]', text))
                assert defined <= {*_KNOWN[name[1]], *_FLAGS}, name[1]
                checked += 1
    assert checked > 200
