"""Linalg's ops and those that come with them, against LLVM: evaluated, and optimized."""

import re

import numpy as np
import oracle
import pytest
from helpers import ROOT, assert_close, on_iree, optimized, random, tensor

import eqsat
from eqsat import ops

pytestmark = pytest.mark.needs("llvm")
TARGETS = ["portable", "linalg", "numpy", "iree"]


def listed(dialect):
    """The ops that the manual says are rewritten."""
    page = (ROOT / "docs" / "ops.md").read_text()
    row = re.search(rf"\| `{dialect}` \| rewritten \|(.*)", page)[1]
    return re.findall(r"`(\w+)`", row)


class Function:
    """Many ops in one function, since starting LLVM is slow."""

    def __init__(self):
        self.arguments, self.inputs, self.lines, self.results = [], [], [], []

    def input(self, type_, values=None):
        """`type_` is as in a tensor type, such as `2x3xf32`."""
        *shape, element = re.split(r"(?<=\d)x", type_)
        made = random([*map(int, shape)], element, len(self.inputs))
        self.inputs.append(made if values is None else np.asarray(values, made.dtype))
        self.arguments.append(f"%x{len(self.inputs)}: tensor<{type_}>")
        return f"%x{len(self.inputs)}"

    def add(self, text, result):
        """Each `$type` in the text is a new input, and `%r` is the result."""
        text = re.sub(r"\$([\w<>]+)", lambda m: self.input(m[1]), text)
        suffix = f"_{len(self.results)}"
        self.lines.append(re.sub(r"%[a-w]\w*", lambda m: m[0] + suffix, text))
        self.results.append((f"%r{suffix}", f"tensor<{result}>"))

    def named(self, op, operands, attributes=""):
        """The last operand is the initial result; a bare `i32` is a zero point."""
        *ins, out = operands
        names = ["%p" if t == "i32" else f"${t}" for t in ins]
        types = [t if t == "i32" else f"tensor<{t}>" for t in ins]
        self.add(
            f"%p = arith.constant 7 : i32\n%r = linalg.{op} {attributes} "
            f"ins({', '.join(names)} : {', '.join(types)}) "
            f"outs(${out} : tensor<{out}>) -> tensor<{out}>",
            out,
        )

    def text(self):
        names, types = (", ".join(column) for column in zip(*self.results, strict=True))
        header = f"func.func @main({', '.join(self.arguments)}) -> ({types}) {{"
        return "\n".join([header, *self.lines, f"return {names} : {types} }}"])

    def check(self, expected=None):
        text = self.text()
        expected = expected or oracle.run_llvm(text, "main", self.inputs)
        for form in [text, *(optimized(text, target=t) for t in TARGETS)]:
            found = eqsat.parse(form).run(*self.inputs)
            for line, actual, wanted in zip(self.lines, found, expected, strict=True):
                close = 1e-4 * (wanted.dtype.kind in "fc")
                assert actual.dtype == wanted.dtype, line
                np.testing.assert_allclose(actual, wanted, close, close, err_msg=line)


def windowed(op):
    """The operands of a convolution or a pooling, from the layouts in its name."""
    words = op.removesuffix("_unsigned").removesuffix("_q").split("_")
    if len(words) == 2:
        axes = "dhw"[-int(words[1][0]) :]
        image = window = axes
    elif words[0] == "pooling":
        image, window = words[1], re.sub("[nc]", "", words[1])
    else:
        image, window = words[-2:]
    result = image.replace("c", "f") if "f" in window else image + "m" * ("m" in window)
    common = {"n": 2, "c": 3, "f": 4, "g": 2, "m": 2}
    plain = len(words) == 2  # these take no stride
    pixels = {"d": 3, "h": 4, "w": 6} if plain else {"d": 6, "h": 7, "w": 12}
    sizes = pixels, {"d": 2, "h": 2, "w": 3}, {"d": 2, "h": 3, "w": 4}
    elements = ("i8", "i8", "i32") if op.endswith("_q") else ["f32"] * 3
    elements = ["i32"] * 3 if op.endswith("_unsigned") else elements
    x, w, out = (
        tensor([(common | size)[letter] for letter in layout], element)[7:-1]
        for layout, size, element in zip(
            (image, window, result), sizes, elements, strict=True
        )
    )
    vector = f"dense<2> : tensor<{len(re.findall('[dhw]', image))}xi64>"
    attributes = "" if plain else f"{{strides = {vector}, dilations = {vector}}}"
    return [x, w, *["i32"] * 2 * op.endswith("_q"), out], attributes


@pytest.mark.parametrize("family", ["conv", "depthwise", "pooling"])
def test_every_windowed_op(family):
    f = Function()
    for op in listed("linalg"):
        if op.startswith(family):
            f.named(op, *windowed(op))
    assert len(f.results) > 10
    f.check()


def test_every_product():
    f, maps = (
        Function(),
        ["(i, j, k) -> (k, i)", "(i, j, k) -> (j, k)", "(i, j, k) -> (i, j)"],
    )
    flipped = f"indexing_maps = [{', '.join(f'affine_map<{m}>' for m in maps)}]"
    for op, shapes, *attributes in [
        ("dot", ["5x", "5x", ""]),
        ("matvec", ["3x5x", "5x", "3x"]),
        ("vecmat", ["5x", "5x3x", "3x"]),
        ("matmul", ["3x5x", "5x4x", "3x4x"]),
        ("matmul", ["5x3x", "4x5x", "3x4x"], flipped),
        ("contract", ["5x3x", "4x5x", "3x4x"], flipped),
        ("batch_matvec", ["2x3x5x", "2x5x", "2x3x"]),
        ("batch_vecmat", ["2x5x", "2x5x3x", "2x3x"]),
        ("batch_matmul", ["2x3x5x", "2x5x4x", "2x3x4x"]),
        ("batch_reduce_matmul", ["2x3x5x", "2x5x4x", "3x4x"]),
        ("mmt4d", ["2x3x4x5x", "3x3x2x5x", "2x3x4x2x"]),
        ("batch_mmt4d", ["2x2x3x4x5x", "2x3x3x2x5x", "2x2x3x4x2x"]),
    ]:
        for elements in (["f32"] * 3, ["i8", "i16", "i32"]):
            f.named(
                op, [s + e for s, e in zip(shapes, elements, strict=True)], *attributes
            )
    f.named("quantized_matmul", ["3x5xi8", "5x4xi8", "i32", "i32", "3x4xi32"])
    f.named(
        "quantized_batch_matmul", ["2x3x5xi8", "2x5x4xi8", "i32", "i32", "2x3x4xi32"]
    )
    f.check()


def test_every_named_elementwise_op():
    f = Function()
    unary = (
        "abs ceil copy erf exp floor log negf reciprocal round rsqrt sqrt square tanh"
    )
    for op in unary.split():
        f.named(op, ["9xf32"] * 2)
    for op in ["add", "sub", "mul", "div", "max", "min", "powf"]:
        f.named(op, ["9xf32"] * 3)
    f.named("select", ["9xi1", "9xf32", "9xf32", "9xf32"])
    f.named("copy", ["9xi8", "9xf32"], "{cast = #linalg.type_fn<cast_unsigned>}")
    f.named("elementwise", ["9xi32"] * 3, "kind=#linalg.elementwise_kind<max_unsigned>")
    f.check()


def scalar_op(f, text, operands, result):
    """`text` is an op on %a, %b and %c, up to its types."""
    ins = ", ".join(f.input(f"12x{t}", values) for t, values in operands)
    types = ", ".join(f"tensor<12x{t}>" for t, _ in operands)
    names = ", ".join(f"%{n}: {t}" for n, (t, _) in zip("abc", operands, strict=False))
    maps = ", ".join(["affine_map<(i) -> (i)>"] * (len(operands) + 1))
    f.add(
        f"""%e = tensor.empty() : tensor<12x{result}>
        %r = linalg.generic {{indexing_maps = [{maps}], iterator_types = ["parallel"]}}
          ins({ins} : {types}) outs(%e : tensor<12x{result}>) {{
        ^bb0({names}, %o: {result}): {text}
          linalg.yield %v : {result} }} -> tensor<12x{result}>""",
        f"12x{result}",
    )


REALS = "f32", [0, -0.0, 0.5, -0.5, 1.5, -2.5, 0.3, -0.9, 7, np.inf, -np.inf, np.nan]
OTHERS = "f32", [1, np.nan, 0.5, 3, -2, -2.5, np.inf, 2, 0, 1, -np.inf, 4]
INTEGERS = "i8", [0, 1, -1, 127, -127, 5, -5, 64, -64, 100, -100, 33]
DIVISORS = "i8", [3, -3, 1, 2, -2, 5, 7, -7, 127, -128, 9, -1]
SHIFTS = "i8", [0, 1, 2, 3, 4, 5, 6, 7, 1, 2, 3, 4]


def test_arithmetic():
    f = Function()
    for op in listed("arith"):
        if re.fullmatch(r"(add|sub|mul|div|rem|m..imum|m..num)f", op):
            scalar_op(f, f"%v = arith.{op} %a, %b : f32", [REALS, OTHERS], "f32")
        elif re.fullmatch(r"(add|sub|mul|and|x?or|sh.|.*div|rem|max|min)[su]?i", op):
            right = SHIFTS if op.startswith("sh") else DIVISORS
            scalar_op(f, f"%v = arith.{op} %a, %b : i8", [INTEGERS, right], "i8")
        elif op.startswith("mul") and op.endswith("extended"):
            scalar_op(f, f"%l, %v = arith.{op} %a, %b : i8", [INTEGERS, DIVISORS], "i8")
    scalar_op(
        f, "%l, %v = arith.addui_extended %a, %b : i8, i1", [INTEGERS, DIVISORS], "i1"
    )
    for p in ["eq", "gt", "ge", "lt", "le", "ne"]:
        for order in "ou":
            scalar_op(
                f, f"%v = arith.cmpf {order}{p}, %a, %b : f32", [REALS, OTHERS], "i1"
            )
        for sign in [""] if p in ("eq", "ne") else "su":
            scalar_op(
                f, f"%v = arith.cmpi {sign}{p}, %a, %b : i8", [INTEGERS, DIVISORS], "i1"
            )
    for op, x, to in [
        *((op, INTEGERS, "i32") for op in ("extsi", "extui")),
        *((op, INTEGERS, "f32") for op in ("sitofp", "uitofp")),
        *((op, ("f32", np.arange(12) * 9.7), "i8") for op in ("fptosi", "fptoui")),
        ("trunci", INTEGERS, "i1"),
        ("extf", REALS, "f64"),
        ("truncf", REALS, "f16"),
        ("bitcast", REALS, "i32"),
    ]:
        scalar_op(f, f"%v = arith.{op} %a : {x[0]} to {to}", [x], to)
    f.check()


def test_math():
    f, signatures = Function(), {"ipowi": [("i8", np.arange(12) - 6), SHIFTS]}
    signatures |= {op: [INTEGERS] for op in ("absi", "ctlz", "cttz", "ctpop")}
    signatures |= {op: [REALS, OTHERS] for op in ("atan2", "copysign", "powf")}
    signatures["fma"] = [REALS, OTHERS, OTHERS]
    for op in sorted(set(listed("math")) - {"isinf", "clampf"}):
        operands = signatures.get(op, [REALS])
        names, type_ = ", ".join(["%a", "%b", "%c"][: len(operands)]), operands[0][0]
        text = f"%v = math.{op} {names} : {type_}"
        if op == "fpowi":
            operands = [REALS, ("i32", np.arange(12) - 3)]
            text = "%v = math.fpowi %a, %b : f32, i32"
        scalar_op(f, text, operands, "i1" if op.startswith("is") else type_)
    f.check()


def test_math_that_llvm_lacks():
    """It does not lower `isinf`, and expands `clampf` with its bounds swapped."""
    f, bounds = Function(), [("f32", [n] * 12) for n in (-1, 1)]
    scalar_op(f, "%v = math.isinf %a : f32", [REALS], "i1")
    scalar_op(f, "%v = math.clampf %a to [%b, %c] : f32", [REALS, *bounds], "f32")
    f.check([np.isinf(f.inputs[0]), f.inputs[0].clip(-1, 1)])


def test_complex_numbers():
    f, z = Function(), ("complex<f32>", None)
    for op in sorted(set(listed("complex")) - {"constant", "create"}):
        count = 1 + (op in ("add", "sub", "mul", "div", "pow", "eq", "neq"))
        result = "f32" if op in ("abs", "angle", "re", "im") else z[0]
        text = f"%v = complex.{op} {', '.join(['%a', '%b'][:count])} : {z[0]}"
        scalar_op(f, text, [z] * count, "i1" if op.endswith("eq") else result)
    scalar_op(f, f"%v = complex.create %a, %b : {z[0]}", [("f32", None)] * 2, z[0])
    f.check()


INDICES = "\n".join(f"%c{i} = arith.constant {i} : index" for i in range(5))
# fmt: off
SHAPING = [
    ("%r = linalg.transpose ins($2x3x4xf32 : tensor<2x3x4xf32>) outs($4x2x3xf32 : tensor<4x2x3xf32>) permutation = [2, 0, 1]", "4x2x3xf32"),
    ("%r = linalg.broadcast ins($3xf32 : tensor<3xf32>) outs($2x3x4xf32 : tensor<2x3x4xf32>) dimensions = [0, 2]", "2x3x4xf32"),
    ("%r = linalg.reduce { arith.mulf } ins($2x3x4xf32 : tensor<2x3x4xf32>) outs($3xf32 : tensor<3xf32>) dimensions = [0, 2]", "3xf32"),
    ("%r = linalg.map { arith.subf } ins($3xf32, $3xf32 : tensor<3xf32>, tensor<3xf32>) outs($3xf32 : tensor<3xf32>)", "3xf32"),
    ("%r = linalg.softmax dimension(1) ins($2x3x4xf32 : tensor<2x3x4xf32>) outs($2x3x4xf32 : tensor<2x3x4xf32>) -> tensor<2x3x4xf32>", "2x3x4xf32"),
    ("%a = arith.constant -1.0 : f64\n%b = arith.constant 3.0 : f64\n%s = arith.constant 9 : i32\n%r = linalg.fill_rng_2d ins(%a, %b, %s : f64, f64, i32) outs($3x4xf32 : tensor<3x4xf32>) -> tensor<3x4xf32>", "3x4xf32"),
    ("%r = tensor.extract_slice $4x5x6xf32[1, %c2, 1] [2, 1, 3] [2, 1, 2] : tensor<4x5x6xf32> to tensor<2x3xf32>", "2x3xf32"),
    ("%r = tensor.insert_slice $2x3xf32 into $4x5x6xf32[1, %c2, 1] [2, 1, 3] [2, 1, 2] : tensor<2x3xf32> into tensor<4x5x6xf32>", "4x5x6xf32"),
    ("%a = tensor.extract $3x4xi32[%c2, %c1] : tensor<3x4xi32>\n%r = tensor.insert %a into $5xi32[%c3] : tensor<5xi32>", "5xi32"),
    ("%a = tensor.extract $3xi32[%c2] : tensor<3xi32>\n%b = arith.muli %a, %a : i32\n%r = tensor.from_elements %a, %b, %b, %a : tensor<2x2xi32>", "2x2xi32"),
    ("%a = tensor.extract $3xf32[%c1] : tensor<3xf32>\n%r = tensor.splat %a : tensor<2x3xf32>", "2x3xf32"),
    ("%r = tensor.generate { ^bb0(%i: index, %j: index): %s = arith.subi %i, %j : index\n%v = arith.index_cast %s : index to i32\ntensor.yield %v : i32 } : tensor<3x4xi32>", "3x4xi32"),
    ("%r = tensor.pad $2x3xi32 low[1, 0] high[2, 1] { ^bb0(%i: index, %j: index): %v = arith.index_cast %i : index to i32\ntensor.yield %v : i32 } : tensor<2x3xi32> to tensor<5x4xi32>", "5x4xi32"),
    ("%r = tensor.concat dim(1) $2x3xf32, $2x1xf32 : (tensor<2x3xf32>, tensor<2x1xf32>) -> tensor<2x4xf32>", "2x4xf32"),
    ("%s = tensor.from_elements %c4, %c3 : tensor<2xindex>\n%r = tensor.reshape $2x6xf32(%s) : (tensor<2x6xf32>, tensor<2xindex>) -> tensor<4x3xf32>", "4x3xf32"),
]
CONTROL = [
    ("%r = scf.for %i = %c1 to %c4 step %c2 iter_args(%a = $3xf32) -> tensor<3xf32> { %b = arith.mulf %a, %a : tensor<3xf32>\nscf.yield %b : tensor<3xf32> }", "3xf32"),
    ("%f = tensor.extract $2xi1[%c0] : tensor<2xi1>\n%r = scf.if %f -> tensor<3xf32> { scf.yield $3xf32 : tensor<3xf32> } else { scf.yield $3xf32 : tensor<3xf32> }", "3xf32"),
    ("%n, %r = scf.while (%i = %c0, %a = $3xi32) : (index, tensor<3xi32>) -> (index, tensor<3xi32>) { %g = arith.cmpi ult, %i, %c3 : index\nscf.condition(%g) %i, %a : index, tensor<3xi32> } do { ^bb0(%j: index, %b: tensor<3xi32>): %k = arith.addi %j, %c1 : index\n%d = arith.addi %b, %b : tensor<3xi32>\nscf.yield %k, %d : index, tensor<3xi32> }", "3xi32"),
    ("%r = scf.index_switch %c2 -> tensor<3xf32> case 2 { scf.yield $3xf32 : tensor<3xf32> } default { scf.yield $3xf32 : tensor<3xf32> }", "3xf32"),
    ("%r = scf.forall (%i) in (3) shared_outs(%o = $4x2xf32) -> tensor<4x2xf32> { %s = tensor.extract_slice $2x3xf32[0, %i] [2, 1] [1, 1] : tensor<2x3xf32> to tensor<2xf32>\nscf.forall.in_parallel { tensor.parallel_insert_slice %s into %o[%i, 0] [1, 2] [1, 1] : tensor<2xf32> into tensor<4x2xf32> } }", "4x2xf32"),
]
# fmt: on


@pytest.mark.parametrize("cases", [SHAPING, CONTROL], ids=["shaping", "control"])
def test_other_ops(cases):
    f = Function()
    for text, result in cases:
        f.add(f"{INDICES}\n{text}", result)
    f.check()


def test_pack_and_unpack():
    """LLVM lowers neither to loops, so the reference is their definition."""
    layout = "outer_dims_perm = [1, 0] inner_dims_pos = [1, 0] inner_tiles = [4, 2]"
    plain, packed = "tensor<5x7xf32>", "tensor<2x3x4x2xf32>"
    text = f"""func.func @main(%x: {plain}, %p: {packed}) -> ({packed}, {plain}) {{
      %nine = arith.constant 9.0 : f32
      %a = linalg.pack %x padding_value(%nine : f32) {layout} into %p : {plain} -> {packed}
      %b = linalg.unpack %p {layout} into %x : {packed} -> {plain}
      return %a, %b : {packed}, {plain}
    }}"""
    x, p = random((5, 7)), random((2, 3, 4, 2))
    a, b = np.full_like(p, 9), np.empty_like(x)
    for i, j in np.ndindex(5, 7):
        place = j // 4, i // 2, j % 4, i % 2
        a[place], b[i, j] = x[i, j], p[place]
    for form in [text, *(optimized(text, target=t) for t in TARGETS)]:
        np.testing.assert_equal(list(eqsat.parse(form).run(x, p)), [a, b])


MASK = np.tri(13, 11, dtype=bool)


@pytest.mark.parametrize("printer", [str, oracle.mlir_opt], ids=["list", "LLVM 22"])
@pytest.mark.parametrize("generic", [False, True])
def test_large_booleans_pass_between_versions_of_mlir(printer, generic, tmp_path):
    values = f"dense<{str(MASK.tolist()).lower()}>"
    text = f"""memref.global "private" constant @mask : memref<13x11xi1> = {values}
    func.func @main(%x: tensor<11x13xi1>) -> (tensor<11x13xi1>, tensor<13x11xi1>) {{
      %mask = arith.constant {values} : tensor<13x11xi1>
      %t = linalg.transpose ins(%mask : tensor<13x11xi1>) outs(%x : tensor<11x13xi1>) permutation = [1, 0]
      %r = arith.xori %t, %x : tensor<11x13xi1>
      %m = memref.get_global @mask : memref<13x11xi1>
      %g = bufferization.to_tensor %m restrict : memref<13x11xi1> to tensor<13x11xi1>
      return %r, %g : tensor<11x13xi1>, tensor<13x11xi1>
    }}"""
    module, x = (
        eqsat.optimize(eqsat.parse(printer(text))).module,
        random((11, 13), "i1"),
    )
    module.save(tmp_path / "out.mlir", generic=generic)
    after = (tmp_path / "out.mlir").read_text()
    assert "linalg.transpose" not in after
    for found in (eqsat.parse(after).run(x), oracle.run_llvm(after, "main", [x])):
        np.testing.assert_equal(list(found), [x ^ MASK.T, MASK])


@pytest.mark.needs("iree")
def test_iree_compiles_a_lone_window_with_pixels_left_over_and_f64_weights():
    f, stride = Function(), "{{strides = dense<2> : tensor<{}xi64>}}".format
    f.named(
        "conv_2d_nchw_fchw", ["1x5x4x4xf32", "6x5x3x3xf32", "1x6x1x1xf32"], stride(2)
    )
    f.named("pooling_nhwc_max", ["1x3x6x2xf32", "2x2xf32", "1x1x3x2xf32"], stride(2))
    f.named(
        "depthwise_conv_1d_nwc_wc", ["2x4x3xf32", "3x3xf32", "2x1x3xf32"], stride(1)
    )
    f.named(
        "conv_2d_ngchw_gfchw",
        ["1x2x3x4x4xf32", "2x2x3x3x3xf32", "1x2x2x1x1xf32"],
        stride(2),
    )
    wide = "tensor<300xf64>"
    f.add(
        f"""%w = arith.constant dense<{np.linspace(1, 2, 300).tolist()}> : {wide}
        %a = arith.extf $300xf32 : tensor<300xf32> to {wide}
        %b = arith.mulf %w, %w : {wide}
        %c = arith.mulf %a, %b : {wide}
        %r = arith.truncf %c : {wide} to tensor<300xf32>""",
        "300xf32",
    )
    found = on_iree(optimized(f.text(), target="iree"), f.inputs)
    expected = oracle.run_llvm(f.text(), "main", f.inputs)
    for actual, wanted in zip(found, expected, strict=True):
        assert_close(np.asarray(actual), wanted)


def test_products_of_bits_are_written_as_sums_by_or():
    b, ones = eqsat.Builder(), np.ones((2, 2, 2, 2), bool)
    x, m = b.input(ones.shape, "i1"), b.input((2, 2), "i1")
    y = ops.conv(x, x, b.constant([[[[False]]]], "i1"), ops.Window())
    found = b.build(y, ops.matmul(m, m)).run(ones, ones[0, 0])
    assert [each.all() for each in found] == [True, True]
