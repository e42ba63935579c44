"""`tm_tensor.scan`, which is how `cumsum` and `cumprod` arrive from PyTorch."""

import itertools
import operator
from dataclasses import replace

import numpy as np
import oracle
import pytest
from helpers import assert_close, op_counts, optimized, random, run

from eqsat.targets import find_target

pytestmark = pytest.mark.needs("iree")  # whose MLIR parses the op
TOTAL = {"arith.addf": operator.add, "arith.mulf": operator.mul, "arith.maximumf": max}


def program(combine, size=7, source="%x"):
    whole = f"tensor<3x{size}xf32>"
    return f"""func.func @main(%x: {whole}) -> {whole} {{
  %c = arith.constant dense<2.0> : tensor<3x7xf32>
  %room = arith.constant dense<0.0> : tensor<3xf32>
  %r:2 = tm_tensor.scan dimension(1) inclusive(true) ins({source} : {whole}) outs(%x, %room : {whole}, tensor<3xf32>) {{
  ^bb0(%a: f32, %b: f32):
    %s = {combine} %a, %b : f32
    tm_tensor.yield %s : f32
  }} -> {whole}, tensor<3xf32>
  return %r#0 : {whole}
}}"""


def running(x, combine):
    return np.float32([list(itertools.accumulate(row, TOTAL[combine])) for row in x])


@pytest.mark.parametrize("combine", TOTAL)
def test_a_scan_is_evaluated(combine):
    x = random((3, 7))
    assert_close(run(program(combine), x), running(x, combine))


def test_a_scan_of_a_constant_folds_away():
    written = optimized(program("arith.addf", source="%c"))
    assert "tm_tensor.scan" not in written
    assert_close(run(written, random((3, 7))), running([[2] * 7] * 3, "arith.addf"))


@pytest.mark.needs("llvm")
@pytest.mark.parametrize("size", [7, "?"])
def test_a_scan_is_written_in_upstream_ops_where_its_own_is_not_kept(size):
    target = replace(find_target("linalg"), keeps=lambda op: "scan" not in op.name)
    written, x = optimized(program("arith.addf", size), target=target), random((3, 7))
    assert "tm_tensor.scan" not in op_counts(written)
    assert_close(oracle.run_llvm(written, "main", [x])[0], running(x, "arith.addf"))
