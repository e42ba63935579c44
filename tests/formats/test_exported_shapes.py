"""Dynamic sizes, crops and arg-maxima, spelled as torch-mlir spells them."""

import numpy as np
import oracle
import pytest
from helpers import assert_close, op_counts, optimized, random, run
from hypothesis import given, settings
from hypothesis import strategies as st

from eqsat.ir.sizes import Size, Symbol, bounds, larger, resolve, smaller

HEADS = """
func.func @main(%x: tensor<?x?x8xf32>) -> tensor<?x?x2x4xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %four = arith.constant 4 : i64
  %eight = arith.constant 8 : i64
  %d0 = tensor.dim %x, %c0 : tensor<?x?x8xf32>
  %d1 = tensor.dim %x, %c1 : tensor<?x?x8xf32>
  %b = arith.index_cast %d0 : index to i64
  %s = arith.index_cast %d1 : index to i64
  %negative = arith.cmpi slt, %s, %zero : i64
  %count = arith.extui %negative : i1 to i64
  %ok = arith.cmpi sle, %count, %one : i64
  cf.assert %ok, "at most one size is inferred"
  %rows = arith.muli %b, %s : i64
  %given = arith.select %negative, %b, %rows : i64
  %all = arith.muli %rows, %eight : i64
  %known = arith.muli %given, %four : i64
  %heads = arith.divsi %all, %known : i64
  %length = arith.select %negative, %heads, %s : i64
  %shape = tensor.from_elements %b, %length, %heads, %four : tensor<4xi64>
  %y = tensor.reshape %x(%shape) : (tensor<?x?x8xf32>, tensor<4xi64>) -> tensor<?x?x2x4xf32>
  %e = tensor.empty(%d0, %d1) : tensor<?x?x2x4xf32>
  %z = linalg.generic {indexing_maps = [affine_map<(a, b, c, d) -> (a, b, c, d)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]} outs(%e : tensor<?x?x2x4xf32>) {
  ^bb0(%out: f32):
    %i = linalg.index 0 : index
    %j = linalg.index 1 : index
    %k = linalg.index 2 : index
    %l = linalg.index 3 : index
    %lone = arith.cmpi eq, %d1, %c1 : index
    %at = arith.select %lone, %c0, %j : index
    %v = tensor.extract %y[%i, %at, %k, %l] : tensor<?x?x2x4xf32>
    linalg.yield %v : f32
  } -> tensor<?x?x2x4xf32>
  return %z : tensor<?x?x2x4xf32>
}"""


@pytest.mark.parametrize("shape", [(1, 1, 8), (3, 5, 8)])
def test_a_dynamic_view_and_an_expansion_are_one_reshape(shape):
    text, x = optimized(HEADS, target="iree"), random(shape)
    assert not {"cf.assert", "arith.select", "linalg.generic"} & set(op_counts(text))
    np.testing.assert_array_equal(run(text, x), x.reshape(*shape[:2], 2, 4))


def test_a_product_of_sizes_is_followed_though_it_is_marked_as_not_wrapping():
    twice = """%c2 = arith.constant 2 : index
      %twice = arith.muli %d1, %c2 overflow<nsw> : index
      %same = arith.divsi %twice, %c2 : index
      %e ="""
    text = HEADS.replace("%e =", twice).replace("eq, %d1", "eq, %same")
    output, x = optimized(text, target="iree"), random((3, 5, 8))
    assert "linalg.generic" not in op_counts(output)
    np.testing.assert_array_equal(run(output, x), x.reshape(3, 5, 2, 4))


def test_a_size_that_may_be_negative_is_the_same_stated_or_inferred():
    text = """
    func.func @main(%x: tensor<?xf32>) -> tensor<2x?xf32> {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c2 = arith.constant 2 : index
      %n = tensor.dim %x, %c0 : tensor<?xf32>
      %m = arith.subi %n, %c2 : index
      %part = tensor.extract_slice %x[1] [%m] [1] : tensor<?xf32> to tensor<?xf32>
      %both = tensor.concat dim(0) %part, %part : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
      %open = arith.cmpi slt, %m, %c0 : index
      %all = arith.muli %m, %c2 : index
      %given = arith.select %open, %c2, %all : index
      %rest = arith.divsi %all, %given : index
      %rows = arith.select %open, %c2, %c2 : index
      %columns = arith.select %open, %rest, %m : index
      %shape = tensor.from_elements %rows, %columns : tensor<2xindex>
      %y = tensor.reshape %both(%shape) : (tensor<?xf32>, tensor<2xindex>) -> tensor<2x?xf32>
      return %y : tensor<2x?xf32>
    }"""
    x = random((7,))
    np.testing.assert_array_equal(run(text, x), [x[1:-1]] * 2)


def test_an_assertion_that_sizes_may_break_stays():
    text = HEADS.replace("sle, %count, %one", "sle, %s, %four")
    assert op_counts(optimized(text))["cf.assert"] == 1


def test_two_dynamic_axes_are_joined_though_one_is_cast_to_1():
    text = """func.func @main(%x: tensor<?x?x4xf32>) -> tensor<?x4xf32> {
      %c = tensor.cast %x : tensor<?x?x4xf32> to tensor<?x1x4xf32>
      %y = tensor.collapse_shape %c [[0], [1, 2]] : tensor<?x1x4xf32> into tensor<?x4xf32>
      return %y : tensor<?x4xf32>
    }"""
    x, written = random((3, 5, 4)), optimized(text)
    assert "tensor.cast" not in written
    np.testing.assert_array_equal(run(written, x), x.reshape(15, 4))


@pytest.mark.parametrize(("low", "high"), [(2, -1), (-2, 3), (-1, -2), (-7, 4)])
def test_negative_padding_crops(low, high):
    size = 5 + low + high
    text = f"""func.func @main(%x: tensor<5xf32>, %v: f32) -> tensor<{size}xf32> {{
      %y = tensor.pad %x low[{low}] high[{high}] {{
      ^bb0(%i: index): tensor.yield %v : f32
      }} : tensor<5xf32> to tensor<{size}xf32>
      return %y : tensor<{size}xf32>
    }}"""
    x, written = random((5,)), optimized(text)
    expected = [x[i - low] if 0 <= i - low < 5 else 9 for i in range(size)]
    assert "[-" not in written
    assert_close(run(written, x, np.float32(9)), np.float32(expected), 0)


def extreme(combine, predicate, returned):
    types = {"0": "tensor<6xf32>", "1": "tensor<6xi64>"}
    return f"""
func.func @main(%x: tensor<6x4xf32>, %a: tensor<6xf32>, %b: tensor<6xi64>) -> {types[returned]} {{
  %r:2 = linalg.generic {{indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i)>], iterator_types = ["parallel", "reduction"]}}
      ins(%x : tensor<6x4xf32>) outs(%a, %b : tensor<6xf32>, tensor<6xi64>) {{
  ^bb0(%in: f32, %best: f32, %at: i64):
    %j = linalg.index 1 : index
    %here = arith.index_cast %j : index to i64
    %new = arith.{combine} %in, %best : f32
    %beats = arith.cmpf {predicate}, %in, %best : f32
    %where = arith.select %beats, %here, %at : i64
    linalg.yield %new, %where : f32, i64
  }} -> (tensor<6xf32>, tensor<6xi64>)
  return %r#{returned} : {types[returned]}
}}"""


def test_an_unused_argmax_is_not_computed():
    assert "linalg.index" not in optimized(extreme("maximumf", "ogt", "0"))


@pytest.mark.needs("llvm")
@pytest.mark.parametrize("kind", [("maximumf", "ogt"), ("minimumf", "olt")])
def test_the_position_of_an_extreme_agrees_with_llvm(kind):
    nan, text = np.nan, extreme(*kind, "1")
    rows = [[1, 3, 3, 1], [2, 1, nan, 5], [nan, 1, 2, 3], *[[1, 2, 0, 2]] * 3]
    start = np.float32([2, 1.5, 0, nan, 2, 0])
    inputs = [np.float32(rows), start, np.full(6, -1)]
    [expected] = oracle.run_llvm(text, "main", inputs)
    assert_close(run(text, *inputs), expected)
    assert_close(run(optimized(text), *inputs), expected)


SIZES = st.recursive(
    st.integers(-3, 4) | st.sampled_from([Size.of(Symbol(0, i)) for i in (0, 1)]),
    lambda inner: st.builds(
        lambda f, a, b: f(a, b),
        st.sampled_from(
            [
                lambda a, b: a + b,
                lambda a, b: a * b,
                lambda a, _: a // 2,
                larger,
                smaller,
            ]
        ),
        inner,
        inner,
    ),
    max_leaves=5,
)


@settings(max_examples=150, derandomize=True, database=None, deadline=None)
@given(SIZES, SIZES, st.tuples(st.integers(0, 9), st.integers(0, 9)))
def test_bounds_and_quotients_of_sizes_hold(a, b, extents):
    def value(size):
        return resolve(size, lambda symbol: extents[symbol.axis])

    low, high = bounds(a)
    assert low <= value(a) <= high
    assert value(smaller(a, b)) == min(value(a), value(b))
    if value(b):
        assert a * b // b == a


@pytest.mark.needs("llvm")
def test_rows_that_are_split_into_two_dynamic_axes_run_on_llvm():
    text = """func.func @main(%x: tensor<?x?x4xf32>) -> tensor<?x?x4xf32> {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c4 = arith.constant 4 : index
      %b = tensor.dim %x, %c0 : tensor<?x?x4xf32>
      %s = tensor.dim %x, %c1 : tensor<?x?x4xf32>
      %c = tensor.cast %x : tensor<?x?x4xf32> to tensor<?x1x4xf32>
      %rows = tensor.collapse_shape %c [[0], [1, 2]] : tensor<?x1x4xf32> into tensor<?x4xf32>
      %w = arith.constant dense<0.5> : tensor<4x4xf32>
      %zero = arith.constant 0.0 : f32
      %e = tensor.empty(%b) : tensor<?x4xf32>
      %z = linalg.fill ins(%zero : f32) outs(%e : tensor<?x4xf32>) -> tensor<?x4xf32>
      %y = linalg.matmul ins(%rows, %w : tensor<?x4xf32>, tensor<4x4xf32>) outs(%z : tensor<?x4xf32>) -> tensor<?x4xf32>
      %shape = tensor.from_elements %b, %s, %c4 : tensor<3xindex>
      %t = tensor.reshape %y(%shape) : (tensor<?x4xf32>, tensor<3xindex>) -> tensor<?x?x4xf32>
      %r = math.tanh %t : tensor<?x?x4xf32>
      return %r : tensor<?x?x4xf32>
    }"""
    x = random((3, 5, 4))
    [found] = oracle.run_llvm(optimized(text), "main", [x])
    assert_close(found, np.tanh(x @ np.full((4, 4), 0.5, "f")))
