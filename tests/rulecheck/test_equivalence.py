"""What upstream's passes make of a program is proved equal to it, and a slip in that is not."""

import numpy as np
import pytest
from oracle import mlir_opt

import eqsat
from eqsat import ops
from eqsat.ir.types import F32, I8, I32, INDEX, Type
from eqsat.ops.constants import constant, leaf
from eqsat.prover.fingerprints import are_same

IDENTITY = "affine_map<(i, j) -> (i, j)>"
PROGRAMS = {
    "linalg.matmul": """
func.func @f(%a: tensor<10x12xf32>, %b: tensor<12x7xf32>, %c: tensor<10x7xf32>) -> tensor<10x7xf32> {
  %r = linalg.matmul ins(%a, %b : tensor<10x12xf32>, tensor<12x7xf32>) outs(%c : tensor<10x7xf32>) -> tensor<10x7xf32>
  return %r : tensor<10x7xf32>
}""",
    "linalg.conv_2d_nhwc_hwcf": """
func.func @f(%x: tensor<1x9x9x3xf32>, %w: tensor<3x3x3x4xf32>, %c: tensor<1x7x7x4xf32>) -> tensor<1x7x7x4xf32> {
  %r = linalg.conv_2d_nhwc_hwcf {dilations = dense<1> : tensor<2xi64>, strides = dense<1> : tensor<2xi64>}
    ins(%x, %w : tensor<1x9x9x3xf32>, tensor<3x3x3x4xf32>) outs(%c : tensor<1x7x7x4xf32>) -> tensor<1x7x7x4xf32>
  return %r : tensor<1x7x7x4xf32>
}""",
    "linalg.pooling_nhwc_max": """
func.func @f(%x: tensor<1x9x9x3xf32>, %c: tensor<1x4x4x3xf32>) -> tensor<1x4x4x3xf32> {
  %w = tensor.empty() : tensor<3x3xf32>
  %r = linalg.pooling_nhwc_max {dilations = dense<1> : tensor<2xi64>, strides = dense<2> : tensor<2xi64>}
    ins(%x, %w : tensor<1x9x9x3xf32>, tensor<3x3xf32>) outs(%c : tensor<1x4x4x3xf32>) -> tensor<1x4x4x3xf32>
  return %r : tensor<1x4x4x3xf32>
}""",
    "linalg.generic": f"""
func.func @f(%table: tensor<16x6xf32>, %rows: tensor<5xi32>) -> tensor<5x6xf32> {{
  %e = tensor.empty() : tensor<5x6xf32>
  %last = arith.constant 15 : i32
  %r = linalg.generic {{indexing_maps = [affine_map<(i, j) -> (i)>, {IDENTITY}], iterator_types = ["parallel", "parallel"]}}
    ins(%rows : tensor<5xi32>) outs(%e : tensor<5x6xf32>) {{
  ^bb0(%row: i32, %o: f32):
    %low = arith.andi %row, %last : i32
    %i = arith.index_cast %low : i32 to index
    %j = linalg.index 1 : index
    %v = tensor.extract %table[%i, %j] : tensor<16x6xf32>
    linalg.yield %v : f32
  }} -> tensor<5x6xf32>
  return %r : tensor<5x6xf32>
}}""",
}
TOSA = {
    "argmax": (
        "4x9xf32",
        "4xi32",
        "tosa.argmax %x {axis = 1 : i32}",
    ),
    "integer argmax": ("9x4xi8", "4xi32", "tosa.argmax %x {axis = 0 : i32}"),
    "max_pool2d": (
        "1x8x8x2xf32",
        "1x4x4x2xf32",
        "tosa.max_pool2d %x {kernel = array<i64: 3, 3>, pad = array<i64: 1, 0, 1, 0>, stride = array<i64: 2, 2>}",
    ),
    "reduce_max": ("4x9xf32", "4x1xf32", "tosa.reduce_max %x {axis = 1 : i32}"),
}


def transformed(name, step):
    script = f"""
module attributes {{transform.with_named_sequence}} {{
  transform.named_sequence @__transform_main(%all: !transform.any_op {{transform.readonly}}) {{
    %op = transform.structured.match ops{{["{name}"]}} in %all : (!transform.any_op) -> !transform.any_op
    {step}
    transform.yield
  }}
}}"""
    text = mlir_opt(PROGRAMS[name] + script, "--transform-interpreter", "--cse")
    return text[: text.index("  module attributes")] + "}"


def tiled(name, sizes, loop="for"):
    count = 1 + (sum(map(bool, sizes)) if loop == "for" else 1)
    types = ", ".join(["!transform.any_op"] * count)
    step = f"transform.structured.tile_using_{loop} %op tile_sizes {sizes}"
    return transformed(name, f"%t:{count} = {step} : (!transform.any_op) -> ({types})")


def verdict(first, second, **options):
    return eqsat.equivalent(eqsat.parse(first), eqsat.parse(second), **options)


@pytest.mark.needs("llvm")
@pytest.mark.parametrize(
    ("name", "sizes", "loop"),
    [
        ("linalg.matmul", [4, 3, 5], "for"),
        ("linalg.matmul", [4, 3], "forall"),
        ("linalg.conv_2d_nhwc_hwcf", [0, 4, 3, 2, 1], "for"),
        ("linalg.pooling_nhwc_max", [0, 3, 2, 0, 1], "for"),
        ("linalg.generic", [2, 4], "for"),
    ],
)
def test_tiled_loops_are_proved(name, sizes, loop):
    found = verdict(PROGRAMS[name], tiled(name, sizes, loop))
    assert found.proved, found


@pytest.mark.needs("llvm")
@pytest.mark.parametrize("name", TOSA)
def test_what_tosa_lowers_to_is_proved(name):
    given, result, op = TOSA[name]
    text = f"""func.func @f(%x: tensor<{given}>) -> tensor<{result}> {{
      %r = {op} : (tensor<{given}>) -> tensor<{result}>
      return %r : tensor<{result}> }}"""
    passes = "tosa-to-linalg-named, tosa-to-linalg, tosa-to-arith, tosa-to-tensor"
    lowered = mlir_opt(text, f"--pass-pipeline=builtin.module(func.func({passes}))")
    assert "tosa." not in lowered
    found = verdict(text, lowered)
    assert found.proved, found


@pytest.mark.needs("llvm")
def test_a_loop_that_stops_short_differs():
    text = tiled("linalg.matmul", [0, 0, 4])
    assert "arith.constant 12 : index" in text
    short = text.replace("arith.constant 12 : index", "arith.constant 8 : index")
    assert not verdict(PROGRAMS["linalg.matmul"], short)


@pytest.mark.needs("llvm")
def test_it_says_why_there_is_no_proof():
    text = tiled("linalg.matmul", [4, 0, 0])
    found = verdict(PROGRAMS["linalg.matmul"], text, numerics="exact")
    assert found and not found.proved
    assert "no proof, since it fixes the order of a sum" in str(found)


def test_two_copies_of_large_weights_are_the_same():
    weights = np.random.default_rng(0).random((80, 80), np.float32).tobytes().hex()
    text = f"""func.func @f(%x: tensor<?x80x80xf32>) -> tensor<?x80x80xf32> {{
      %w = "tosa.const"() {{values = dense<"0x{weights}"> : tensor<1x80x80xf32>}} : () -> tensor<1x80x80xf32>
      %r = tosa.add %x, %w : (tensor<?x80x80xf32>, tensor<1x80x80xf32>) -> tensor<?x80x80xf32>
      return %r : tensor<?x80x80xf32> }}"""
    assert verdict(text, text).proved
    other = text.replace(f'{weights[-8:]}"', '00000000"')
    assert not verdict(text, other).proved


x, y, z = (leaf(name, Type((4, 4), F32)) for name in "xyz")
small, rows = leaf("small", Type((4, 4), I8)), leaf("rows", Type((4, 4), INDEX))
third = constant([[1 / 3]], F32)


@pytest.mark.parametrize(
    ("left", "right", "same"),
    [
        (x @ (y + z), x @ y + x @ z, True),
        (x * 2, x + x, True),
        (ops.maximum(x, ops.maximum(y, z)), ops.maximum(ops.maximum(z, x), y), True),
        (x @ y, y @ x, False),
        (x * 65521, x * 0, False),
        (x * third * 3, x, False),
        (ops.maximum(x, y), ops.minimum(x, y), False),
        (ops.exp(x) * y, ops.exp(y) * x, False),
        (ops.argmax(x, 1), ops.argmax(ops.reverse(x, 1), 1), False),
        (ops.gather([x, rows, rows]), ops.gather([y, rows, rows]), False),
        # The sum of the narrow numbers wraps.
        (ops.cast(small + small, I32), ops.cast(small, I32) * 2, False),
    ],
)
def test_fingerprints(left, right, same):
    assert are_same([left], [right]) == same
