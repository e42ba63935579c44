"""Grouped convolutions, in each of their forms, against plain loops."""

import numpy as np
import oracle
import pytest
from helpers import assert_close, convolved, op_counts, optimized, random, run, tensor

import eqsat


def dense(array):
    return f'dense<"0x{array.tobytes().hex()}"> : {tensor(array.shape)}'


def layer(groups, run_, share, stride=1):
    """Padding, groups and a scale, as torch-mlir writes them; an input and its result."""
    c, f, n = groups * run_, groups * share, 4 // stride + 1
    x, w, scale = random((2, c, 5, 5)), random((f, run_, 3, 3)), random((1, f, 1, 1))
    padded, split = tensor((2, c, 7, 7)), [2, groups, run_, 7, 7]
    sums, result = tensor((2, groups, share, n, n)), tensor((2, f, n, n))
    filters = w.reshape(groups, share, run_, 3, 3)
    text = f"""func.func @main(%x: {tensor(x.shape)}) -> {result} {{
  %zero = arith.constant 0.0 : f32
  %w = arith.constant {dense(filters)}
  %s = arith.constant {dense(scale.ravel())}
  %b = arith.constant dense<0.5> : {sums}
  %p = tensor.pad %x low[0, 0, 1, 1] high[0, 0, 1, 1] {{
  ^bb0(%i: index, %j: index, %k: index, %l: index): tensor.yield %zero : f32
  }} : {tensor(x.shape)} to {padded}
  %g = tensor.expand_shape %p [[0], [1, 2], [3], [4]] output_shape {split} : {padded} into {tensor(split)}
  %y = linalg.conv_2d_ngchw_gfchw {{strides = dense<{stride}> : vector<2xi64>}}
    ins(%g, %w : {tensor(split)}, {tensor(filters.shape)}) outs(%b : {sums}) -> {sums}
  %z = tensor.collapse_shape %y [[0], [1, 2], [3], [4]] : {sums} into {result}
  %e = tensor.empty() : {result}
  %all = linalg.broadcast ins(%s : {tensor([f])}) outs(%e : {result}) dimensions = [0, 2, 3]
  %r = arith.mulf %z, %all : {result}
  return %r : {result}
}}"""
    images = np.split(x.transpose(0, 2, 3, 1), groups, 3)
    parts = [
        convolved(image, own.transpose(0, 2, 3, 1), (stride, stride), [(1, 1)] * 2)
        for image, own in zip(images, filters, strict=True)
    ]
    return text, x, (np.concatenate(parts, 3).transpose(0, 3, 1, 2) + 0.5) * scale


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("groups-to-matmul", (3, 2, 4, 2)),
        ("merge-groups", (2, 3, 2)),
        ("merge-groups", (6, 2, 8, 2)),
        ("multiplier-to-depthwise", (3, 1, 2)),
    ],
)
def test_each_form_gives_what_plain_loops_do(name, sizes):
    text, x, expected = layer(*sizes)
    written = optimized(text, apply=name)
    assert "linalg.conv_2d_ngchw_gfchw" not in op_counts(written)
    assert_close(run(text, x), expected)
    assert_close(run(written, x), expected)


@pytest.mark.parametrize("sizes", [(4, 8, 8), (4, 1, 4)])
def test_the_report_names_the_folds_and_the_form(sizes):
    text, x, expected = layer(*sizes)
    result = eqsat.optimize(eqsat.parse(text), target="iree", validate=False)
    [names] = [set(r.rules) for r in result.rewrites if "conv" in r.op]
    assert "fold-scale" in names
    assert names & {"groups-to-matmul", "merge-groups", "multiplier-to-depthwise"}
    assert_close(result.module.run(x)[0], expected)


@pytest.mark.needs("llvm")
def test_groups_that_stay_are_written_by_their_name():
    text, x, expected = layer(3, 2, 4)
    written = optimized(text, rules="-groups")
    assert op_counts(written)["linalg.conv_2d_nhwgc_gfhwc"] == 1
    assert_close(oracle.run_llvm(written, "main", [x])[0], expected)


@pytest.mark.needs("tosa")
def test_a_multiplier_stays_in_tosa_when_a_scale_folds_into_it():
    x, w, scale = random((1, 5, 5, 3)), random((3, 3, 3, 2)), random((1, 1, 1, 6))
    zero, out = "tensor<1xf32>", tensor((1, 3, 3, 6))

    def const(array):
        return f'"tosa.const"() <{{values = {dense(array)}}}> : () -> {tensor(array.shape)}'

    text = f"""func.func @main(%x: {tensor(x.shape)}) -> {out} {{
  %w = {const(w)}
  %b = {const(random((6,)))}
  %s = {const(scale)}
  %z = {const(np.zeros(1, np.float32))}
  %shift = "tosa.const"() <{{values = dense<0> : tensor<1xi8>}}> : () -> tensor<1xi8>
  %y = tosa.depthwise_conv2d %x, %w, %b, %z, %z {{acc_type = f32, dilation = array<i64: 1, 1>, pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 1, 1>}}
    : ({tensor(x.shape)}, {tensor(w.shape)}, tensor<6xf32>, {zero}, {zero}) -> {out}
  %r = tosa.mul %y, %s, %shift : ({out}, {tensor(scale.shape)}, tensor<1xi8>) -> {out}
  return %r : {out}
}}"""
    written = optimized(text, rules="-groups")
    assert op_counts(written)["tosa.depthwise_conv2d"] == 1
    assert not {"tosa.mul", "tosa.tile"} & set(op_counts(written))
    before, after = (oracle.run_reference(t, "main", [x])[0] for t in (text, written))
    assert_close(after, before)


@pytest.mark.needs("llvm")
@pytest.mark.parametrize(
    ("name", "image", "filters", "result"),
    [
        ("conv_2d_ngchw_fgchw", (1, 3, 2, 5, 5), (4, 3, 2, 3, 3), (1, 3, 4, 3, 3)),
        ("conv_2d_nhwgc_gfhwc", (2, 5, 5, 3, 2), (3, 4, 3, 3, 2), (2, 3, 3, 3, 4)),
        ("depthwise_conv_2d_nhwc_hwcm", (1, 5, 5, 3), (3, 3, 3, 2), (1, 3, 3, 3, 2)),
        ("depthwise_conv_1d_nwc_wcm", (2, 7, 3), (3, 3, 2), (2, 5, 3, 2)),
        ("conv_1d_ncw_fcw", (2, 3, 7), (4, 3, 3), (2, 4, 5)),
    ],
)
def test_every_layout_is_read_as_a_convolution(name, image, filters, result):
    x, w, out = map(tensor, (image, filters, result))
    text = f"""func.func @main(%x: {x}, %w: {w}, %b: {out}) -> {out} {{
  %y = linalg.{name} ins(%x, %w : {x}, {w}) outs(%b : {out}) -> {out}
  return %y : {out}
}}"""
    inputs = [random(shape) for shape in (image, filters, result)]
    written = optimized(text, apply="groups-to-matmul,conv-to-matmul")
    assert "conv" not in written
    assert_close(run(written, *inputs), oracle.run_llvm(text, "main", inputs)[0])
