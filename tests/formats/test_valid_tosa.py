"""What is written as TOSA passes MLIR's validation wherever the input does."""

import contextlib
import subprocess
from functools import partial

import numpy as np
import pytest
from helpers import ROOT, op_counts, optimized, random, run, tensor
from oracle import run_reference

import eqsat
from eqsat.ir.types import element as element_named
from eqsat.ops.arithmetic import KINDS
from eqsat.ops.resampling import Sampling

ELEMENTS = ["i1", "i8", "i16", "i32", "i48", "f8E4M3FN", "f16", "bf16", "f32"]
EXTENSIONS = "int16,int4,bf16,fp8e4m3,fp8e5m2,fft,doubleround,inexactround,dynamic"


def valid(texts):
    """For each module, whether it is valid TOSA 1.0 of the 8K level."""
    done = subprocess.run(
        [
            "mlir-opt-22",
            "--split-input-file",
            f"--tosa-attach-target=profiles=pro_int,pro_fp extensions={EXTENSIONS}",
            "--tosa-validate=strict-op-spec-alignment",
        ],
        input="\n// -----\n".join(texts),
        capture_output=True,
        text=True,
        check=False,
    )
    found = ["func.func" in part for part in done.stdout.split("// -----")]
    assert len(found) == len(texts)
    return found


def forms(x, builder):
    """Ways to apply each op that TOSA may have to an image."""
    ops, element = eqsat.ops, x.element.name
    kinds = [kind for kind, facts in KINDS.items() if facts.tosa]
    yield from (partial(kind, x, x) for kind in kinds if kind.arity == 2)
    yield from (partial(kind, x) for kind in kinds if kind.arity == 1)
    yield lambda: ops.select(builder.input(x.shape, "i1"), x, x)
    yield lambda: ops.clamp(x, 0, 1)
    for to in map(element_named, ELEMENTS):
        yield from (partial(kind, x, to) for kind in (ops.cast, ops.cast_unsigned))
        yield lambda to=to: ops.matmul(*[ops.reshape(x, (2, 4, 4))] * 2, to)
        for bilinear in (False, True):
            yield partial(ops.resize, x, *[Sampling(2, 1, 0, 1)] * 2, bilinear, to)
    for combine in (ops.add, ops.mul, ops.maximum, ops.or_):
        yield partial(ops.reduce, x, combine, [1])
    yield lambda: ops.pool(x, ops.maximum, (1, 2, 2, 1), (1,) * 4, (1,) * 4)
    yield lambda: ops.transpose(x, (0, 2, 1, 3))
    yield lambda: ops.reshape(x, [32])
    yield lambda: ops.concat([x] * 70, 0)
    yield lambda: ops.take(x, 1, [3, 0, 0])
    yield lambda: ops.slice_(x, [0] * 4, [1] * 4)
    yield lambda: ops.broadcast(x, (3, 4, 4, 2))
    # MLIR 22 takes the 8 sizes that pad 4 axes for a rank above the level's limit.
    zero = builder.constant(0, element)
    yield lambda: ops.pad(ops.reshape(x, (4, 4, 2)), zero, [1] * 3, [0] * 3)


@pytest.mark.needs("llvm")
@pytest.mark.parametrize("element", ["i1", "i8", "i32", "i48", "f8E4M3FN", "bf16"])
def test_every_op_is_written_only_in_the_types_that_tosa_gives_it(element):
    builder, texts = eqsat.Builder(), []
    for form in forms(builder.input([1, 4, 4, 2], element), builder):
        with contextlib.suppress(eqsat.Error):
            texts.append(str(builder.build(form(), dialect="tosa")))
    assert len(texts) > (0 if element == "i48" else 8)
    assert [t for t, ok in zip(texts, valid(texts), strict=True) if not ok] == []


@pytest.mark.needs("llvm")
def test_a_16_bit_convolution_is_not_split_into_a_sum():
    text = (ROOT / "tests/formats/int16_concat_conv.mlir").read_text()
    assert valid([text, optimized(text)]) == [True, True]


@pytest.mark.needs("llvm", "tosa")
@pytest.mark.parametrize("element", ["f32", "i8"])
def test_a_pool_that_is_written_again_keeps_its_own_padding(element):
    a, b, c = (tensor(s, element) for s in ((1, 5, 6, 2), (1, 6, 5, 2), (1, 3, 3, 2)))
    swap = "{perms = array<i32: 0, 2, 1, 3>}"
    text = f"""func.func @main(%x: {a}) -> {c} {{
      %t = tosa.transpose %x {swap} : ({a}) -> {b}
      %p = tosa.max_pool2d %t {{kernel = array<i64: 3, 3>, stride = array<i64: 2, 2>, pad = array<i64: 0, 1, 1, 1>}} : ({b}) -> {c}
      %r = tosa.transpose %p {swap} : ({c}) -> {c}
      return %r : {c}\n}}"""
    after, inputs = optimized(text), [random((1, 5, 6, 2), element)]
    assert set(op_counts(after)) == {"func.func", "tosa.max_pool2d"}
    assert valid([after]) == [True]
    before, found = (run_reference(t, "main", inputs) for t in (text, after))
    np.testing.assert_array_equal(found, before)


QUANTIZED = "!quant.uniform<i8:f32, 0.5>"


def there_and_back(given, declared, middle):
    """An op between two transposes, which cancel."""
    return f"""func.func @main(%x: tensor<{given}>) -> tensor<{declared}> {{
      %a = tosa.transpose %x {{perms = array<i32: 1, 0>}} : (tensor<{given}>) -> tensor<{given}>
      %b = {middle} : ({", ".join([f"tensor<{given}>"] * middle.count("%a"))}) -> tensor<{given}>
      %r = tosa.transpose %b {{perms = array<i32: 1, 0>}} : (tensor<{given}>) -> tensor<{declared}>
      return %r : tensor<{declared}>\n}}"""


@pytest.mark.parametrize(
    ("given", "declared", "middle"),
    [
        ("3x3xi32", "?x3xi32", "tosa.identity %a"),
        ("?x?xi32", "3x3xi32", "tosa.identity %a"),
        ("3x3xi32", "?x?xi32", "tosa.abs %a"),
        ("3x3xi32", "*xi32", "tosa.abs %a"),
        ("3x3xui8", "3x3xui8", "tosa.bitwise_xor %a, %a"),
        (
            *[f"3x3x{QUANTIZED}"] * 2,
            "tosa.clamp %a {min_val = -127 : i8, max_val = 127 : i8}",
        ),
    ],
)
def test_tosa_gains_no_op_of_another_dialect(given, declared, middle):
    text = there_and_back(given, declared, middle)
    after = optimized(text)
    assert "transpose" not in after
    assert {name.partition(".")[0] for name in op_counts(after)} <= {"func", "tosa"}
    dtype = np.int32 if "i32" in given else np.uint8 if "ui8" in given else np.int8
    x = (np.arange(9) * 30).astype(dtype).reshape(3, 3)
    np.testing.assert_array_equal(run(after, x), x ^ x if "xor" in middle else x)
