"""Each kind of affine map is read, evaluated, kept and simplified."""

import numpy as np
import pytest
from helpers import assert_close, generic, op_counts, optimized, random, run, tensor

import eqsat

STRIDED = "memref<?x?xf32, strided<[?, 1], offset: ?>>"
MAPPED = "memref<?x?xf32, affine_map<(d0, d1)[s0, s1] -> (d0 * s1 + s0 + d1)>>"


@pytest.mark.parametrize("type_", [STRIDED, MAPPED])
def test_memref_ops_are_replaced_in_place_and_arguments_may_alias(type_):
    text = generic(
        ["(i, j) -> (i, j)"] * 3, [type_] * 3, "%y = arith.subf %b, %a : f32"
    )
    after = optimized(text, apply="specialize-named")
    assert op_counts(after)["linalg.sub"] == 1 and (
        "strided<" in after or "affine_map" in after
    )
    whole, b = random((4, 6)), random((4, 3), seed=1)
    expected = np.concatenate([b - whole[:, :3], whole[:, 3:]], 1)
    eqsat.parse(after).run(whole[:, :3], b, whole[:, :3])
    assert_close(whole, expected)


def test_a_permuted_copy_of_memrefs():
    text = generic(
        ["(i, j, k) -> (i, k, j)", "(i, j, k) -> (k, j, i)"],
        ["memref<2x3x4xf32>", "memref<3x4x2xf32>"],
        "",
    )
    after, x, out = (
        optimized(text, apply="specialize-named"),
        random((2, 3, 4)),
        np.zeros((3, 4, 2), "f"),
    )
    assert "linalg.transpose" in after
    eqsat.parse(after).run(x, out)
    assert_close(out, np.einsum("ikj->kji", x))


@pytest.mark.parametrize("target", ["portable", "iree"])
def test_sums_of_loops_and_scalar_maps(target):
    maps = ["(i, j) -> (i + j)", "(i, j) -> ()", "(i, j) -> (j, i)"]
    text = generic(
        maps, [tensor([6]), "f32", tensor((4, 3))], "%y = arith.mulf %a, %b : f32"
    )
    x = random((6,))
    expected = np.array([[3 * x[i + j] for i in range(3)] for j in range(4)])
    assert_close(run(optimized(text, target=target), x, 3.0, expected * 0), expected)


def test_transposes_and_broadcasts_fold_into_indexing_maps():
    text = """func.func @main(%x: tensor<4x3xf32>, %v: tensor<3xf32>) -> tensor<3x4xf32> {
      %e = tensor.empty() : tensor<3x4xf32>
      %t = linalg.transpose ins(%x : tensor<4x3xf32>) outs(%e : tensor<3x4xf32>) permutation = [1, 0]
      %b = linalg.broadcast ins(%v : tensor<3xf32>) outs(%e : tensor<3x4xf32>) dimensions = [1]
      %r = linalg.sub ins(%t, %b : tensor<3x4xf32>, tensor<3x4xf32>) outs(%e : tensor<3x4xf32>) -> tensor<3x4xf32>
      return %r : tensor<3x4xf32>
    }"""
    after, x, v = optimized(text), random((4, 3)), random((3,))
    assert [
        n
        for n in op_counts(after).elements()
        if n.startswith("linalg") and "yield" not in n
    ] == ["linalg.generic"]
    assert_close(run(after, x, v), x.T - v[:, None])


@pytest.mark.parametrize("kind", ["tensor", "memref"])
@pytest.mark.parametrize(
    ("second", "shape", "left"),
    [
        ("collapse_shape %a [[0, 1]]", (24,), 1),
        ("expand_shape %a [[0, 1], [2]] output_shape [2, 3, 4]", (2, 3, 4), 0),
        ("expand_shape %a [[0, 1], [2, 3]] output_shape [2, 3, 2, 2]", (2, 3, 2, 2), 1),
        ("expand_shape %a [[0, 1], [2]] output_shape [3, 2, 4]", (3, 2, 4), 2),
    ],
)
def test_consecutive_reshapes_compose(kind, second, shape, left):
    text = f"""func.func @main(%x: tensor<2x3x4xf32>) -> {tensor(shape)} {{
      %a = tensor.collapse_shape %x [[0, 1], [2]] : tensor<2x3x4xf32> into tensor<6x4xf32>
      %b = tensor.{second} : tensor<6x4xf32> into {tensor(shape)}
      return %b : {tensor(shape)}
    }}""".replace("tensor", kind)
    after, x = optimized(text), random((2, 3, 4))
    assert after.count(f"= {kind}.") == left
    assert_close(run(after, x), x.reshape(shape))
