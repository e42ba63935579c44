"""A call leaves its inputs alone, gives new results, and survives a failed assertion."""

import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from helpers import assert_close, random

import eqsat
from eqsat.routines.runtime import aligned
from eqsat.targets import find_target

TYPES = {
    "bf16": ml_dtypes.bfloat16,
    "f16": np.float16,
    "f64": np.float64,
    "i1": bool,
    "ui8": np.uint8,
    "ui32": np.uint32,
    "i64": np.int64,
    "complex<f32>": np.complex64,
}
SQUARE, ROWS = "tensor<64x64xf32>", "tensor<?x64xf32>"
SOURCE = f"""
func.func @update(%x: {ROWS}, %row: tensor<1x64xf32>) -> {ROWS} {{
  %y = tensor.insert_slice %row into %x[2, 0] [1, 64] [1, 1] : tensor<1x64xf32> into {ROWS}
  return %y : {ROWS}
}}
func.func @accumulate(%x: {SQUARE}, %a: {SQUARE}) -> {SQUARE} {{
  %y = linalg.matmul ins(%a, %a : {SQUARE}, {SQUARE}) outs(%x : {SQUARE}) -> {SQUARE}
  return %y : {SQUARE}
}}
func.func @echo(%x: {ROWS}, %s: tensor<f32>) -> ({ROWS}, {ROWS}, tensor<?xf32>, tensor<f32>, tensor<2xf32>) {{
  %flat = tensor.collapse_shape %x [[0, 1]] : {ROWS} into tensor<?xf32>
  %weight = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
  return %x, %x, %flat, %s, %weight : {ROWS}, {ROWS}, tensor<?xf32>, tensor<f32>, tensor<2xf32>
}}
func.func @checked(%x: {SQUARE}, %ok: i32) -> {SQUARE} {{
  %zero = arith.constant dense<0.0> : {SQUARE}
  %y = linalg.matmul ins(%x, %x : {SQUARE}, {SQUARE}) outs(%zero : {SQUARE}) -> {SQUARE}
  %none = arith.constant 0 : i32
  %fine = arith.cmpi ne, %ok, %none : i32
  cf.assert %fine, "index 7; of 3 rows"
  %z = linalg.matmul ins(%y, %x : {SQUARE}, {SQUARE}) outs(%zero : {SQUARE}) -> {SQUARE}
  return %z : {SQUARE}
}}
""" + "".join(
    f"""func.func @copy{i}(%x: tensor<4x{t}>, %y: tensor<1x{t}>) -> tensor<4x{t}> {{
  %z = tensor.insert_slice %y into %x[1] [1] [1] : tensor<1x{t}> into tensor<4x{t}>
  return %z : tensor<4x{t}>
}}\n"""
    for i, t in enumerate(TYPES)
)


@pytest.fixture(
    scope="module",
    params=["numpy", pytest.param("iree", marks=pytest.mark.needs("iree"))],
)
def load(request, tmp_path_factory):
    backend = find_target(request.param).backend
    path = tmp_path_factory.mktemp("built") / f"program{backend.suffixes[0]}"
    backend.build(eqsat.parse(SOURCE)._document, path)
    return lambda name, threads=1: backend.load(path, name, threads)


def placed(x):
    """The same values, lying in memory in each way that a caller's may."""
    locked = aligned(x)
    locked.flags.writeable = False
    odd = np.ndarray(x.shape, x.dtype, bytearray(x.nbytes + 1), 1)
    odd[...] = x
    wide = np.repeat(x, 2, axis=-1)[..., ::2]
    return [aligned(x), locked, odd, wide, np.asfortranarray(x), x[::-1].copy()[::-1]]


def test_an_update_in_place_spares_the_input(load):
    update, accumulate = load("update"), load("accumulate")
    x, row, a = random((2048, 64)), random((1, 64)), random((64, 64))
    wanted = np.concatenate([x[:2], row, x[3:]])
    for _ in range(4):  # calls that would leave no trace teach nothing
        update([aligned(0 * x), 0 * row])
    for given in placed(x):
        np.testing.assert_array_equal(update([given, row])[0], wanted)
        np.testing.assert_array_equal(given, x)
    for given in placed(a):
        assert_close(accumulate([given, given])[0], a + a @ a)
        np.testing.assert_array_equal(given, a)


@pytest.mark.parametrize("rows", [0, 3, 2048])
def test_results_share_no_memory(load, rows):
    echo, x = load("echo"), aligned(random((rows, 64)))
    inputs = [x, aligned(np.array(5, np.float32))]
    arrays = [*inputs, *echo(inputs), *echo(inputs)]
    for i, result in enumerate(arrays[2:], 2):
        assert not any(np.shares_memory(result, other) for other in arrays[:i])
        result[...] = -1
    for found, wanted in zip(echo(inputs), [x, x, x.ravel(), 5, [1, 2]], strict=True):
        np.testing.assert_array_equal(found, np.float32(wanted), strict=True)


@pytest.mark.parametrize("number", range(len(TYPES)), ids=TYPES)
def test_each_type_goes_in_and_out(load, number):
    dtype = [*TYPES.values()][number]
    x, y = np.array([200, 0, 0, 3]).astype(dtype), np.array([129]).astype(dtype)
    for given in placed(x):
        [found] = load(f"copy{number}")([given, y])
        assert found.tobytes() == np.array([200, 129, 0, 3]).astype(dtype).tobytes()
        assert found.dtype.kind in "iu" or found.dtype == dtype
        assert given.tobytes() == x.tobytes()


@pytest.mark.parametrize("threads", [1, 2])
def test_a_failed_assertion_is_its_message_and_leaves_nothing(load, threads):
    checked, x = load("checked", threads), aligned(random((64, 64)))
    holders = sys.getrefcount(x.base)
    for _ in range(50):
        with pytest.raises(eqsat.Error, match=r"^index 7; of 3 rows$"):
            checked([x, np.int32(0)])
        now = sys.getrefcount(x.base)
        assert now == holders
    assert_close(checked([x, np.int32(1)])[0], x @ x @ x)
    with pytest.raises(eqsat.Error):
        checked([x, np.int32(0)])
    del checked
    gc.collect()


@pytest.mark.parametrize("threads", [1, 2])
def test_callers_at_once_get_their_own_results_and_errors(load, threads):
    checked, start = load("checked", threads), threading.Barrier(4)

    def work(seed):
        x = random((64, 64), seed=seed)
        start.wait()
        for _ in range(30):
            assert_close(checked([x, np.int32(1)])[0], x @ x @ x)
            with pytest.raises(eqsat.Error, match="index 7"):
                checked([x, np.int32(0)])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


@pytest.mark.needs("iree")
def test_a_saved_program_spares_its_input_without_eqsat(tmp_path):
    from iree import runtime

    x, row = random((64, 64)), random((1, 64))
    update = SOURCE[: SOURCE.index("func.func @accumulate")]
    module = eqsat.parse(update.replace(ROWS, SQUARE))
    eqsat.compile(module, x, row, threads=1, measure=False).save(tmp_path / "m.vmfb")
    data = (tmp_path / "m.vmfb").read_bytes()
    loaded = runtime.load_vm_flatbuffer(data, driver="local-sync")
    given = runtime.asdevicearray(loaded._context.config.device, x)
    np.testing.assert_array_equal(loaded.update(given, row).to_host()[2:3], row)
    np.testing.assert_array_equal(given.to_host(), x)


@pytest.mark.needs("onnx")
def test_results_of_onnx_runtime_share_no_memory(tmp_path):
    import onnx

    model = onnx.parser.parse_model("""<ir_version: 9, opset_import: ["": 18]>
    g (float[n, 64] x) => (float[n, 64] x, float[n, 64] a, float[m] b, float[n, 64] c,
                           float[n, 64] c, float[m] d, float[2] w, float[2] v)
    <float[2] w = {1, 2}, int64[1] flat = {-1}> {
        a = Identity (x)
        b = Reshape (x, flat)
        c = Neg (x)
        d = Reshape (c, flat)
        v = Identity (w)
    }""")
    onnx.save(model, tmp_path / "m.onnx")
    run = find_target("onnxruntime").backend.load(tmp_path / "m.onnx", "main", 1)
    x = random((5, 64))
    wanted = [x, x, x.ravel(), -x, -x, -x.ravel(), [1, 2], [1, 2]]
    for given in placed(x):
        arrays = [given, *run([given]), *run([given])]
        for i, result in enumerate(arrays[1:], 1):
            assert not any(np.shares_memory(result, other) for other in arrays[:i])
            np.testing.assert_array_equal(result, wanted[(i - 1) % 8])
            result[...] = 0
