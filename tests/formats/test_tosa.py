"""TOSA's ops against the reference model: evaluated, and lowered to Linalg on LLVM."""

import re

import numpy as np
import oracle
import pytest
from helpers import assert_close, optimized, random, run, tensor

TABLE_8, TABLE_16 = (7 * np.arange(256)) % 255 - 127, 127 * np.arange(513) - 32000
POOL = (
    "kernel = array<i64: 3, 2>, stride = array<i64: 2, 1>, pad = array<i64: 1, 1, 0, 1>"
)
CONV = "stride = array<i64: 2, 1>, dilation = array<i64: 1, 2>, pad = array<i64: 1, 1, 2, 0>"
CONV_3D = "stride = array<i64: 1, 1, 2>, dilation = array<i64: 1, 1, 1>, pad = array<i64: 0, 1, 1, 0, 0, 0>"


def rescale(mode, source="4x3xi32", to="4x3xi8", zero="0:1xi32", unsigned="false"):
    flags = f"scale32 = true, per_channel = true, input_unsigned = {unsigned}, output_unsigned = false"
    constants = "[1073741824,1518500250,2000000000]:3xi32 [31,32,34]:3xi8"
    output_zero = "-7:1xi8" if to.endswith("i8") else "0:1xi32"
    attributes = f"{flags}, rounding_mode = #tosa.rounding_mode<{mode}>"
    return "rescale", f"{source} {constants} {zero} {output_zero}", attributes, to


def nan(mode):
    return f"nan_mode = #tosa.nan_mode<{mode}>"


# An operand is a type, or `values:type` for a constant, or `values:shape`.
# fmt: off
CASES = [
    rescale("SINGLE_ROUND"), rescale("DOUBLE_ROUND"),
    rescale("DOUBLE_ROUND", "4x3xi8", "4x3xi32", "5:1xi8"),
    rescale("SINGLE_ROUND", "4x3xi8", "4x3xi8", "-128:1xi8", "true"),
    ("table", f"9xi8 {str(TABLE_8.tolist()).replace(' ', '')}:256xi8", "", "9xi8"),
    ("table", f"9xi16 {str(TABLE_16.tolist()).replace(' ', '')}:513xi16", "", "9xi32"),
    ("arithmetic_right_shift", "2x3xi32 [[0,1,4]]:1x3xi32", "round = true", "2x3xi32"),
    ("logical_right_shift", "2x3xi8 [[0,1,7]]:1x3xi8", "", "2x3xi8"),
    ("mul", "2x3xi32 2x1xi32 3:1xi8", "", "2x3xi32"),
    ("mul", "2x3xi8 1x3xi8 0:1xi8", "", "2x3xi32"),
    ("intdiv", "2x3xi32 [[-7,3,1]]:1x3xi32", "", "2x3xi32"),
    ("negate", "9xi8 -100:1xi8 90:1xi8", "", "9xi8"),
    ("clz", "9xi32", "", "9xi32"),
    ("cast", "[0.5,1.5,-2.5,300.0,-300.0]:5xf32", "", "5xi8"),
    ("cast", "9xi32", "", "9xi1"),
    *(("maximum", "[0x7FC00000,1.0,-3.0]:3xf32 3xf32", nan(m), "3xf32") for m in ("PROPAGATE", "IGNORE")),
    *(("reduce_min", "[[0x7FC00000,1.0],[2.0,3.0]]:2x2xf32", f"axis = 1 : i32, {nan(m)}", "2x1xf32") for m in ("PROPAGATE", "IGNORE")),
    *(("argmax", "[[1.0,0x7FC00000,5.0],[2.0,7.0,7.0]]:2x3xf32", f"axis = 1 : i32, {nan(m)}", "2xi32") for m in ("PROPAGATE", "IGNORE")),
    ("reduce_product", "3x4xf32", "axis = 0 : i32", "1x4xf32"),
    ("reduce_any", "3x4xi1", "axis = 1 : i32", "3x1xi1"),
    ("avg_pool2d", "1x5x4x2xi8 9:1xi8 -4:1xi8", f"{POOL}, acc_type = i32", "1x3x4x2xi8"),
    ("avg_pool2d", "1x5x4x2xf32 0.0:1xf32 0.0:1xf32", f"{POOL}, acc_type = f32", "1x3x4x2xf32"),
    ("max_pool2d", "1x5x4x2xi8", POOL, "1x3x4x2xi8"),
    ("conv2d", "1x5x6x3xi8 4x3x3x3xi8 4xi32 -9:1xi8 3:1xi8", f"{CONV}, acc_type = i32", "1x3x4x4xi32"),
    ("conv2d", "1x5x6x3xi16 4x3x3x3xi8 0:1xi48 0:1xi16 0:1xi8", f"{CONV}, acc_type = i48", "1x3x4x4xi48"),
    ("depthwise_conv2d", "1x5x6x3xi8 3x3x3x2xi8 6xi32 -9:1xi8 3:1xi8", f"{CONV}, acc_type = i32", "1x3x4x6xi32"),
    ("conv3d", "1x3x3x4x2xf32 3x2x2x2x2xf32 3xf32 0.0:1xf32 0.0:1xf32", f"{CONV_3D}, acc_type = f32", "1x3x3x2x3xf32"),
    ("matmul", "2x3x4xi8 2x4x5xi8 7:1xi8 -2:1xi8", "", "2x3x5xi32"),
    ("gather", "1x4x3xf32 [[3,0,3]]:1x3xi32", "", "1x3x3xf32"),
    ("tile", "2x3xi16 [2,3]:shape", "", "4x9xi16"),
    ("pad", "2x3xi8 [1,0,2,1]:shape 5:1xi8", "", "3x6xi8"),
    ("slice", "4x5xf32 [1,2]:shape [2,3]:shape", "", "2x3xf32"),
    ("reverse", "2x3xi32", "axis = 1 : i32", "2x3xi32"),
]
# fmt: on


def program(op, operands, attributes, result):
    arguments, lines, types, inputs = [], [], [], []
    for i, operand in enumerate(operands.split()):
        values, _, type_ = operand.rpartition(":")
        types.append(f"tensor<{type_}>")
        if type_ == "shape":
            rank = values.count(",") + 1
            types[-1] = f"!tosa.shape<{rank}>"
            constant = f"dense<{values}> : {tensor([rank], 'index')}"
            lines.append(
                f"%v{i} = tosa.const_shape {{values = {constant}}} : () -> {types[-1]}"
            )
        elif values:
            lines.append(
                f'%v{i} = "tosa.const"() {{values = dense<{values}> : {types[-1]}}} : () -> {types[-1]}'
            )
        else:
            *shape, element = type_.split("x")
            arguments.append(f"%v{i}: {types[-1]}")
            inputs.append(random([*map(int, shape)], element, i))
    names = ", ".join(f"%v{i}" for i in range(len(types)))
    lines.append(
        f'%r = "tosa.{op}"({names}) {{{attributes}}} : ({", ".join(types)}) -> tensor<{result}>'
    )
    header = f"func.func @main({', '.join(arguments)}) -> tensor<{result}> {{"
    return "\n".join([header, *lines, f"return %r : tensor<{result}> }}"]), inputs


@pytest.mark.needs("llvm", "tosa")
@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[0]}-{case[3]}")
def test_an_op_gives_what_the_reference_model_does(case):
    text, inputs = program(*case)
    [expected] = oracle.run_reference(text, "main", inputs)
    lowered = optimized(text, target="linalg")
    assert not re.search(r"tosa\.", lowered)
    for actual in (run(text, *inputs), oracle.run_llvm(lowered, "main", inputs)[0]):
        if expected.dtype.kind == "f":
            assert (np.isnan(actual) == np.isnan(expected)).all()
        assert_close(np.nan_to_num(actual), np.nan_to_num(expected))


@pytest.mark.needs("llvm", "tosa")
@pytest.mark.parametrize(
    ("op", "attributes", "result", "value"),
    [
        ("reduce_max", "axis = 3 : i32", "1x5x4x1", -np.inf),
        ("reduce_min", "axis = 3 : i32", "1x5x4x1", np.inf),
        ("max_pool2d", POOL, "1x3x4x2", -np.inf),
    ],
)
def test_an_extreme_of_infinities_is_infinite(op, attributes, result, value):
    text, [x] = program(op, "1x5x4x2xf32", attributes, f"{result}xf32")
    inputs = [np.full_like(x, value)]
    assert (oracle.run_reference(text, "main", inputs)[0] == value).all()
    for form in (text, optimized(text, target="linalg")):
        assert (run(form, *inputs) == value).all()
        assert (oracle.run_llvm(form, "main", inputs)[0] == value).all()
