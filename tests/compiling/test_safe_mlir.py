"""No input makes a compiled module of MLIR crash, or read what is not its own.

Each case runs as eqsat's program and as the plain one, which `compile` may return too.
"""

import numpy as np
import pytest

import eqsat
from eqsat.compiling.contest import Contest

pytestmark = [pytest.mark.needs("iree"), pytest.mark.filterwarnings("error:eqsat")]

_ROWS = """{indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>],
    iterator_types = ["parallel", "parallel"]}"""
_EACH = "affine_map<(i) -> (i)>"
_CHECK = """%is_first = arith.cmpi eq, %column, %c0 : index
    scf.if %is_first { cf.assert %inside, "no such token" }"""


def lookup(check):
    return f"""
  %c0 = arith.constant 0 : index
  %n = tensor.dim %ids, %c0 : tensor<?xi64>
  %height = tensor.dim %table, %c0 : tensor<?x4xf32>
  %e = tensor.empty(%n) : tensor<?x4xf32>
  %rows = linalg.generic {_ROWS} ins(%ids : tensor<?xi64>) outs(%e : tensor<?x4xf32>) {{
  ^bb0(%id: i64, %out: f32):
    %row = arith.index_cast %id : i64 to index
    %column = linalg.index 1 : index
    %inside = arith.cmpi ult, %row, %height : index
    {check}
    %item = tensor.extract %table[%row, %column] : tensor<?x4xf32>
    linalg.yield %item : f32
  }} -> tensor<?x4xf32>"""


@pytest.fixture(params=["optimized", "plain"])
def compiled(request, monkeypatch):
    def keep_plain(self, entry):
        self._require_right_plain()
        self._outcome.is_plain = True
        return entry

    def compiled(text, *examples):
        is_plain = request.param == "plain"
        return eqsat.compile(eqsat.parse(text), *examples, measure=is_plain, threads=1)

    monkeypatch.setattr(Contest, "_fastest", keep_plain)
    return compiled


TABLE = np.arange(24, dtype="f").reshape(6, 4)


def test_an_assertion_in_a_body_raises(compiled):
    text = f"""func.func @main(%table: tensor<?x4xf32>, %ids: tensor<?xi64>) -> tensor<?x4xf32> {{
      {lookup(_CHECK)}
      return %rows : tensor<?x4xf32> }}"""
    fast = compiled(text, TABLE, np.int64([1, 5, 0]))
    for bad in (6, -1, 1 << 40):
        with pytest.raises(eqsat.Error, match="no such token"):
            fast(TABLE, np.int64([1, 2, bad, 3, 4]))
    np.testing.assert_array_equal(fast(TABLE, np.int64([5, 2])), TABLE[[5, 2]])


def test_indices_are_clamped_and_divisors_guarded(compiled):
    text = f"""func.func @main(%table: tensor<?x4xf32>, %ids: tensor<?xi64>)
        -> (tensor<?x4xf32>, tensor<f32>, tensor<?xi64>, tensor<i64>) {{
      {lookup("")}
      %first = tensor.extract %ids[%c0] : tensor<?xi64>
      %at = arith.index_cast %first : i64 to index
      %one = tensor.extract %table[%at, %at] : tensor<?x4xf32>
      %single = tensor.from_elements %one : tensor<f32>
      %quotients = arith.divsi %ids, %ids : tensor<?xi64>
      %c7 = arith.constant 7 : i64
      %rest = arith.remsi %c7, %first : i64
      %left = tensor.from_elements %rest : tensor<i64>
      return %rows, %single, %quotients, %left
        : tensor<?x4xf32>, tensor<f32>, tensor<?xi64>, tensor<i64> }}"""
    fast = compiled(text, TABLE, np.int64([1, 3, 2]))
    rows, single, quotients, left = fast(TABLE, np.int64([1 << 40, -(1 << 40), 0]))
    np.testing.assert_array_equal(rows, TABLE[[5, 0, 0]])
    assert (single, quotients[:2].tolist(), left) == (23, [1, 1], 7)
    assert fast(TABLE, np.int64([0]))[3] == 0
    for table, ids in ((TABLE[:0], [1]), (TABLE, [])):
        with pytest.raises(eqsat.Error, match="no elements"):
            fast(table, np.int64(ids))


def test_sizes_and_slices_are_checked(compiled):
    text = """func.func @main(%x: tensor<?xf32>, %y: tensor<?xf32>, %start: tensor<i64>)
        -> (tensor<?xf32>, tensor<2xf32>, tensor<i64>) {
      %sum = linalg.add ins(%x, %y : tensor<?xf32>, tensor<?xf32>)
        outs(%x : tensor<?xf32>) -> tensor<?xf32>
      %number = tensor.extract %start[] : tensor<i64>
      %at = arith.index_cast %number : i64 to index
      %part = tensor.extract_slice %sum[%at] [2] [1] : tensor<?xf32> to tensor<2xf32>
      %c0 = arith.constant 0 : index
      %c2 = arith.constant 2 : index
      %n = tensor.dim %x, %c0 : tensor<?xf32>
      %spare = arith.subi %n, %c2 : index
      %times = arith.floordivsi %n, %spare : index
      %word = arith.index_cast %times : index to i64
      %count = tensor.from_elements %word : tensor<i64>
      return %sum, %part, %count : tensor<?xf32>, tensor<2xf32>, tensor<i64> }"""
    x = np.arange(5, dtype="f")
    fast = compiled(text, x, x, np.int64(1))
    assert fast(x, x, np.int64(3))[1].tolist() == [6, 8]
    assert fast(x[:2], x[:2], np.int64(0))[1].tolist() == [0, 2]
    with pytest.raises(eqsat.Error, match="add: the sizes of its operands do not"):
        fast(np.resize(x, 100_000), x, np.int64(1))
    for start in (4, -1, 1 << 40):
        with pytest.raises(eqsat.Error, match="the slice leaves its tensor"):
            fast(x, x, np.int64(start))


def test_functions_are_accurate_in_any_op(compiled):
    """On tensors before a step, with a flag, and in a body that eqsat has no terms for."""
    text = f"""func.func @main(%x: tensor<8xf32>) -> (tensor<8xf32>, tensor<8xf32>, tensor<8xf32>) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %hundred = arith.constant dense<100.0> : tensor<8xf32>
      %sine = math.sin %x : tensor<8xf32>
      %scaled = arith.mulf %sine, %hundred : tensor<8xf32>
      %steps = math.floor %scaled : tensor<8xf32>
      %flagged = math.cos %x fastmath<nnan> : tensor<8xf32>
      %looped = linalg.generic {{indexing_maps = [{_EACH}], iterator_types = ["parallel"]}}
          outs(%x : tensor<8xf32>) {{
      ^bb0(%item: f32):
        %last = scf.for %i = %c0 to %c1 step %c1 iter_args(%so_far = %item) -> f32 {{
          %next = math.sin %so_far : f32
          scf.yield %next : f32
        }}
        linalg.yield %last : f32
      }} -> tensor<8xf32>
      return %steps, %flagged, %looped : tensor<8xf32>, tensor<8xf32>, tensor<8xf32> }}"""
    x = np.logspace(5, 30, 8, dtype="f")
    found = compiled(text, np.arange(8, dtype="f"))(x)
    wanted = np.floor(np.sin(x) * 100), np.cos(x), np.sin(x)
    np.testing.assert_allclose(found, wanted, 1e-6)


def test_a_scatter_of_tosa_is_checked(compiled):
    types = "tensor<1x6x4xf32>", "tensor<1x2xi32>", "tensor<1x2x4xf32>"
    text = f"""func.func @main(%x: {types[0]}, %at: {types[1]}, %rows: {types[2]}) -> {types[0]} {{
      %y = tosa.scatter %x, %at, %rows : ({", ".join(types)}) -> {types[0]}
      return %y : {types[0]} }}"""
    x, rows = TABLE[None], -TABLE[None, :2]
    fast = compiled(text, x, np.int32([[4, 1]]), rows)
    assert fast(x, np.int32([[5, 0]]), rows)[0, :, 1].tolist() == [-5, 5, 9, 13, 17, -1]
    with pytest.raises(eqsat.Error, match="out of range"):
        fast(x, np.int32([[1, 1 << 30]]), rows)


def test_a_size_that_is_divided_by_zero():
    text = """func.func @main(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
      %c0 = arith.constant 0 : index
      %n = tensor.dim %x, %c0 : tensor<?xf32>
      %m = tensor.dim %y, %c0 : tensor<?xf32>
      %share = arith.floordivsi %n, %m : index
      %part = tensor.extract_slice %x[0] [%share] [1] : tensor<?xf32> to tensor<?xf32>
      return %part : tensor<?xf32> }"""
    x = np.arange(5, dtype="f")
    fast = eqsat.compile(eqsat.parse(text), x, x, measure=False)
    assert fast(x, x[:2]).tolist() == [0, 1]
    assert set(fast(x, x[:0])) <= set(x)
