"""StableHLO is read as the Linalg that torch-mlir makes of it."""

import numpy as np
import pytest
from helpers import assert_close, on_iree, random

import eqsat

LAYER = """module @jit_layer attributes {mhlo.num_replicas = 1 : i32} {
  func.func public @main(%x: tensor<4x2xf32>) -> (tensor<4x3xf32> {jax.result_info = "result"}) {
    %w = stablehlo.constant dense<[[1.0, 2.0, 3.0], [4.0, 5.0, -6.0]]> : tensor<2x3xf32>
    %c = stablehlo.constant dense<2.5> : tensor<4x3xf32>
    %0 = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0] : (tensor<4x2xf32>, tensor<2x3xf32>) -> tensor<4x3xf32>
    %1 = stablehlo.multiply %0, %c : tensor<4x3xf32>
    %2 = call @squash(%1) : (tensor<4x3xf32>) -> tensor<4x3xf32>
    return %2 : tensor<4x3xf32>
  }
  func.func private @squash(%x: tensor<4x3xf32>) -> tensor<4x3xf32> {
    %0 = stablehlo.tanh %x : tensor<4x3xf32>
    return %0 : tensor<4x3xf32>
  }
}"""
X = random((4, 2)) / 20
EXPECTED = np.tanh(X @ np.array([[1, 2, 3], [4, 5, -6]], "f") * 2.5)


@pytest.mark.parametrize("target", ["portable", "linalg", "numpy"])
def test_it_is_optimized_at_its_own_lines(target):
    result = eqsat.optimize(eqsat.parse(LAYER, "layer.mlir"), target=target)
    [place] = [r for r in result.rewrites if "fold-scale" in r.rules]
    assert result.validated and place.location[:13] in (
        "layer.mlir:5:",
        "layer.mlir:6:",
    )
    assert_close(result.module.run(X)[0], EXPECTED)


@pytest.mark.needs("iree")
def test_it_runs_on_iree_whatever_its_line_ends():
    text = "\ufeff" + LAYER.replace("\n", "\r\n")
    result = eqsat.optimize(eqsat.parse(text), target="iree")
    assert_close(on_iree(str(result.module), [X])[0], EXPECTED)


def test_a_misspelt_op_is_refused_with_its_line():
    with pytest.raises(eqsat.Error, match=r"bad\.mlir:6:.*stablehlo\.multiplie"):
        eqsat.parse(LAYER.replace("multiply", "multiplie"), "bad.mlir")


def test_an_op_that_has_no_linalg_passes_through():
    call = "stablehlo.custom_call @mine(%x) : (tensor<4x3xf32>) -> tensor<4x3xf32>"
    module = eqsat.parse(LAYER.replace("stablehlo.tanh %x : tensor<4x3xf32>", call))
    result = eqsat.optimize(module)
    assert "stablehlo.custom_call" in str(result.module) and result.rewrites
