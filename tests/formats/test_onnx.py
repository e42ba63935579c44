"""ONNX in and out. ONNX Runtime, unoptimized, gives the expected values."""

import copy
import importlib.util
import itertools
import random

import numpy as np
import pytest
from helpers import ROOT

import eqsat
from eqsat.cli import main
from eqsat.ir.types import OPAQUE

pytestmark = pytest.mark.needs("onnx", "onnxruntime")
if importlib.util.find_spec("onnx") and importlib.util.find_spec("onnxruntime"):
    import fuzz_onnx
    import onnx
    import onnx_nodes
    from onnx import helper, numpy_helper
    from onnx_models import (
        assert_same,
        drawn,
        model_of,
        module_of,
        ops_of,
        proto_of,
        results,
    )

    from eqsat.formats.onnx.lift import LIFTS
    from eqsat.formats.onnx.read import Reader
    from eqsat.formats.onnx.storage import Stored

LAYER = """
g (float[N, 8, 9, 11] x) => (float[N, 8, 9, 11] y) {
  c = Conv <pads = [1, 1, 1, 1]> (x, w, b)
  y = Relu (c)
}"""
TWICE = "a = Transpose <perm = [1, 0]> (x)  t = Transpose <perm = [1, 0]> (a)"


def layer(opset=17):
    return model_of(LAYER, opset, w=(8, 8, 3, 3), b=(8,))


def optimized(model, **options):
    result = eqsat.optimize(module_of(model), **options)
    assert not [note for note in result.notes if "dropped" in note or "left" in note]
    return proto_of(result.module), result


@pytest.mark.parametrize("opset", [11, 13, 21])
@pytest.mark.parametrize("rule", ["winograd-f2x3", "winograd-f4x3"])
def test_winograd_is_right_for_every_batch(rule, opset):
    new, result = optimized(layer(opset), apply=rule)
    onnx.checker.check_model(new, full_check=True)
    assert "Conv" not in ops_of(new) and result.validated
    assert "w" not in {tensor.name for tensor in new.graph.initializer}
    assert new.opset_import == layer(opset).opset_import
    for batch in (1, 3):
        assert_same(new, layer(opset), x=drawn(batch, 8, 9, 11))


@pytest.mark.parametrize("rule", ["transpose-conv-to-conv", "transpose-conv-to-matmul"])
def test_the_forms_of_a_transposed_convolution(rule):
    text = """g (float[2, 3, 5, 4] x) => (float[2, 2, 10, 11] y) {
      y = ConvTranspose <strides = [2, 3], pads = [1, 0, 2, 1], output_padding = [1, 0]> (x, w, b)
    }"""
    model = model_of(text, w=(3, 2, 4, 3), b=(2,))
    new, _ = optimized(model, apply=rule)
    assert "ConvTranspose" not in ops_of(new)
    assert_same(new, model, x=drawn(2, 3, 5, 4))


def test_nothing_is_lost_around_a_rewrite():
    text = f"""g (float[rows, 3] x, bool flag, float[3] shift) => (float[rows, 3] y, float[rows, 3] t) {{
      {TWICE}
      f = own.Double (t)
      q = com.microsoft.QuickGelu <alpha = 1.5> (f)
      noise = RandomUniform <shape = [2]> ()
      y = If (flag) <
        then_branch = yes () => (float[rows, 3] u) {{ u = Add (t, shift) }},
        else_branch = no () => (float[rows, 3] v) {{ v = Mul (q, sparse) }}>
    }}
    <domain: "own", opset_import: ["" : 17]> Double (p) => (r) {{ r = Add (p, p) }}"""
    model = model_of(text, shift=(3,), unused=(2,))
    values, at = (
        numpy_helper.from_array(drawn(1), "sparse"),
        numpy_helper.from_array(np.array([1])),
    )
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, at, [3]))
    model.producer_name, model.doc_string, model.graph.doc_string = (
        "me",
        "about",
        "inner",
    )
    helper.set_model_props(model, {"labels": "a, b"})
    for i, node in enumerate(model.graph.node):
        node.name, node.doc_string = f"node {i}", "why"
    new, result = optimized(model)
    assert "Transpose" not in ops_of(new) and result.validated
    for flag in (True, False):
        assert_same(new, model, x=drawn(2, 3), flag=np.array(flag), shift=drawn(3))
    kept = {node.name: node for node in new.graph.node}
    assert all(kept[node.name] == node for node in model.graph.node[3:])
    for each in (new, model):
        del each.graph.node[:]
    assert new == model


def test_an_initializer_that_is_an_input_is_no_constant():
    text = """g (float[4] x, float[1] one) => (float[4] y) { a = Mul (x, one)  y = Neg (a) }"""
    model = model_of(text, one=np.ones(1, np.float32))
    assert optimized(model)[0] == model


def test_stale_shapes_and_shared_names_are_not_trusted():
    text = """g (float[N, 4] x, float[N, 4] z) => (float[N, 4] y) <float[1, 4] e> {
      e = Elu (x)  s = Add (e, z)  a = Mul (s, two)  r = Reshape (a, flat)
      b = Mul (r, two)  y = Reshape (b, rows)
    }"""
    model = model_of(text, two=np.float32(2), flat=[-1], rows=[-1, 4])
    new, _ = optimized(model)
    assert ops_of(new).count("Mul") == 1
    assert_same(new, model, x=drawn(1, 4), z=drawn(5, 4))


@pytest.mark.parametrize(
    "body",
    [
        "d = Div (x, k)  e = Erf (d)  s = Add (e, k)  m = Mul (x, s)  h = Mul (m, k)  y = MatMul (h, w)",
        "d = DequantizeLinear (q, k)  m = MatMul (x, d)  h = Mul (m, k)  i = Mul (h, k)"
        "  r = QuantizeLinear (i, k)  y = DequantizeLinear (r, k)",
    ],
    ids=["gelu", "quantized"],
)
def test_what_the_runtime_fuses_stays_as_it_came(body):
    text = f"g (float[4, 4] x) => (float[4, 4] y) {{ {body} }}"
    model = model_of(text, k=np.float32(0.5), w=(4, 4), q=np.ones((4, 4), np.uint8))
    assert optimized(model)[0] == model


def test_arithmetic_before_a_rounding_keeps_its_bits():
    text = """g (float[64] x) => (float[64] y) { a = Div (x, k)  b = Mul (a, j)  y = Floor (b) }"""
    model = model_of(text, k=np.float32(41), j=np.float32(3))
    assert optimized(model)[0] == model


def test_a_wrong_rule_is_caught_beside_random_and_unknown_ops():
    x = eqsat.variables("x")[0]
    wrong = eqsat.rule(eqsat.ops.negate(x), name="wrong")(lambda x: x)
    text = """g (float[N, 4] x) => (float[N, 4] y) {
      r = RandomNormalLike (x)  n = Neg (r)  y = Selu (n)
    }"""
    result = eqsat.optimize(module_of(model_of(text)), rules=[wrong])
    assert "dropped wrong" in result.notes[0]
    assert "Neg" in ops_of(proto_of(result.module))


def test_a_sample_of_the_node_tests():
    cases = random.Random(0).sample(onnx_nodes.cases(), 60)
    outcomes = [outcome for case in cases for outcome in onnx_nodes.tried(case)]
    assert {"passed", "evaluated", "changed"} <= set(outcomes)


def test_the_manual_names_every_op_that_is_read():
    page = (ROOT / "docs" / "onnx.md").read_text(encoding="utf-8")
    assert [name for name in LIFTS if f"`{name}`" not in page] == []


def test_random_models():
    assert any([fuzz_onnx.check(seed) for seed in range(40, 50)])  # noqa: C419


def save_apart(model, path):
    onnx.save(
        model,
        path,
        save_as_external_data=True,
        location="weights.bin",
        size_threshold=0,
    )


def test_external_data_in_and_out(tmp_path, capsys):
    source, out, x = (
        tmp_path / "m.onnx",
        tmp_path / "sub" / "fast.onnx",
        drawn(2, 8, 9, 11),
    )
    save_apart(layer(), source)
    out.parent.mkdir()
    assert main(["opt", str(source), "--apply", "winograd-f4x3", "-o", str(out)]) == 0
    summary = capsys.readouterr().err
    assert "cost for onnxruntime" in summary and "size: 2." in summary
    assert sorted(p.name for p in out.parent.iterdir()) == [
        "fast.onnx",
        "fast.onnx.data",
    ]
    assert_same(out, layer(), x=x)
    eqsat.load(out).save(out)  # over the data that it is reading
    np.testing.assert_allclose(eqsat.load(out).run(x), results(layer(), x=x), atol=1e-4)


def test_a_long_list_of_sizes_stays_where_the_runtime_reads_it(tmp_path):
    parts = ", ".join(f"p{i}" for i in range(200))
    text = f"""g (float[2, 16] x) => (float[2, 1] p7) {{
      wide = MatMul (x, w)  {parts} = Split <axis = 1> (wide, sizes)
    }}"""
    model, x = model_of(text, w=(16, 200), sizes=[1] * 200), drawn(2, 16)
    save_apart(copy.deepcopy(model), tmp_path / "m.onnx")
    eqsat.load(tmp_path / "m.onnx").save(tmp_path / "out.onnx")
    assert_same(tmp_path / "out.onnx", model, x=x)


def test_saving_spares_the_weights_of_a_renamed_input(tmp_path):
    onnx.save(
        layer(), tmp_path / "m.onnx", save_as_external_data=True, location="b.onnx.data"
    )
    with pytest.raises(eqsat.Error, match="holds the weights"):
        eqsat.load(tmp_path / "m.onnx").save(tmp_path / "b.onnx")


POINTER = (
    f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 9000\n"
)


def _relocated(location):
    def damage(path):
        save_apart(layer(), path)
        (path.parent / "weights.bin").rename(
            outside := path.parent.parent / "weights.bin"
        )
        (path.parent / "link.bin").symlink_to(outside)
        (path.parent / "short.bin").write_bytes(b"0000")
        (path.parent / "pointer.bin").write_text(POINTER)
        model = onnx.load(path, load_external_data=False)
        for tensor in model.graph.initializer:
            tensor.external_data[0].value = location or str(outside)
        path.write_bytes(model.SerializeToString())

    return damage


def _text(body):
    model = f"g (float[2] x) => (float[2] y) {{ {body} }}"
    return lambda path: onnx.save(model_of(model), path)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.write_bytes(layer().SerializeToString()[:900]), "cut short"),
        (lambda path: path.write_bytes(b""), "no ONNX model"),
        (lambda path: path.write_text("version https://git-lfs"), "no ONNX model"),
        (lambda path: path.write_text(POINTER), "is a Git LFS pointer"),
        (_relocated("pointer.bin"), "is a Git LFS pointer"),
        (_relocated("../weights.bin"), "outside the model's folder"),
        (_relocated(""), "outside the model's folder"),
        (_relocated("link.bin"), "outside the model's folder"),
        (_relocated("weights.bin"), "No such file"),
        (_relocated("short.bin"), "ends too soon"),
        (_text("y = Relu (z)"), "nothing defines"),
        (_text("y = Add (x)"), "is invalid"),
        (_text("y = Relu (x)  y = Neg (x)"), "defined twice"),
        (_text("z = Relu (y)  y = Neg (z)"), "its own result"),
    ],
)
def test_bad_input_gets_one_line(damage, cause, tmp_path, capsys):
    source, out = tmp_path / "model" / "m.onnx", tmp_path / "out.onnx"
    source.parent.mkdir()
    damage(source)
    out.write_text("before")
    assert main(["opt", str(source), "-o", str(out)]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith(f"eqsat: {source}: ") and cause in line
    assert out.read_text() == "before"


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises(eqsat.Error, match=r"eqsat\[onnx\]"):
        module_of(layer())


def test_a_name_may_not_promise_another_format(tmp_path):
    with pytest.raises(eqsat.Error, match="ONNX, not MLIR"):
        module_of(layer()).save(tmp_path / "m.mlir")
    with pytest.raises(eqsat.Error, match="MLIR cannot be written as ONNX"):
        eqsat.optimize(eqsat.parse("module {}"), target="onnxruntime")


def test_run_checks_its_inputs():
    with pytest.raises(eqsat.Error, match=r"'x' must have the shape \(\?, 8, 9, 11\)"):
        module_of(layer()).run(drawn(1, 8))


@pytest.mark.parametrize("target", ["linalg", "numpy"])
@pytest.mark.parametrize("last", ["Relu", "Hardmax"], ids=["direct", "by torch-mlir"])
def test_onnx_to_the_targets_of_mlir(target, last):
    model = model_of(LAYER.replace("Relu", last), w=(8, 8, 3, 3), b=(8,))
    module, x = (
        eqsat.optimize(module_of(model), target=target).module,
        drawn(2, 8, 9, 11),
    )
    assert "linalg." in str(module)
    np.testing.assert_allclose(module.run(x), results(model, x=x), atol=1e-4)


def test_an_import_that_cannot_be_checked_is_refused():
    text = """g (float[1, W] x) => (float[1, 37] y) {
      scaled = MatMul (x, c)
      y = Hardmax (scaled)
    }"""
    with pytest.raises(eqsat.Error, match="importer, which cannot be checked"):
        eqsat.optimize(module_of(model_of(text, c=(37, 37))), target="linalg")


@pytest.mark.parametrize(
    ("inputs", "node"),
    [
        ("float[1, 4, 3, 3] x", 'DepthToSpace <blocksize = 2, mode = "CRD"> (x)'),
        ("float[2, 8] x", "ReduceLogSumExp (x)"),
        ("uint8[1, 1, 4, 4] x", "MaxPool <kernel_shape = [2, 2]> (x)"),
        ("float[n] x, float[m] z", "Add (x, z)"),
        ("int64[4] x, int64[4] z", "Div (x, z)"),
        ("float[9, 4] x, int64[4] z", "Gather (x, z)"),
    ],
)
def test_what_the_importer_gets_wrong_is_refused(inputs, node):
    text = f"""g ({inputs}, float[2, 3] v) => (y, float[2, 3] top) {{
      y = {node}  top = Hardmax (v)
    }}"""
    cause = f"Hardmax in Linalg beside {node.split()[0]}"
    with pytest.raises(eqsat.Error, match=cause):
        eqsat.optimize(module_of(model_of(text)), target="linalg")


def test_an_op_that_linalg_lacks_is_named():
    model = model_of("g (float[2] x) => (float[2] y) { y = own.Mine (x) }")
    with pytest.raises(eqsat.Error, match="Mine in Linalg"):
        eqsat.optimize(module_of(model), target="linalg")


@pytest.mark.parametrize("opset", [19, 22])
@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
def test_the_size_of_a_pool_is_the_runtimes_or_unknown(op, opset):
    paddings = ["pads = [0, 0]", "pads = [1, 1]", 'auto_pad = "SAME_UPPER"']
    known = 0
    for ceil, padding, k, stride, gap in itertools.product(
        (0, 1), paddings, (2, 3), (2, 3), (1, 2)
    ):
        text = f"""g (float[1, 1, 6] x) => (float[?, ?, ?] y) {{
          t = {op} <kernel_shape = [{k}], strides = [{stride}], dilations = [{gap}],
            ceil_mode = {ceil}, {padding}> (x)
          y = Relu (t)
        }}"""
        model = model_of(text, opset)
        [y] = Reader(Stored(model, []), "m").graph().results
        is_refused = op == "MaxPool" and "SAME" in padding and k < stride
        if y.type != OPAQUE and not is_refused:
            known += 1
            assert y.shape == results(model, x=drawn(1, 1, 6))[0].shape, text
    assert known >= 20  # the usual pools keep their sizes


@pytest.mark.parametrize("axes", ["axis", "computed"])
def test_the_size_of_a_slice_is_the_runtimes_or_unknown(axes):
    """Inference passes over axes whose shape it does not know."""
    text = f"""g (float[4, 6] x) => (float[?, ?] y) <int64[1] axis> {{
      computed = own.Same (axis)
      t = Slice (x, start, end, {axes})
      y = Elu (t)
    }}"""
    model = model_of(text, start=[0], end=[2], axis=[1])
    [y] = Reader(Stored(model, []), "m").graph().results
    assert y.shape == (4, 2) if axes == "axis" else y.type == OPAQUE


def test_an_import_that_takes_a_size_for_fixed_is_refused():
    text = """g (float[N, 4, H, W] x) => (float[?, 4] y) {
      mean = ReduceMean <axes = [1]> (x)
      rows = Reshape (mean, to)
      y = Hardmax (rows)
    }"""
    model = model_of(text, to=np.array([-1, 4]))
    with pytest.raises(eqsat.Error, match="importer changes its results"):
        eqsat.optimize(module_of(model), target="linalg")


def test_an_old_opset_is_imported_too():
    text = """g (float[N, 4] x) => (float[N, 1, 4] y) {
      wide = Unsqueeze <axes = [1]> (x)
      y = Hardmax <axis = 2> (wide)
    }"""
    model, x = model_of(text, 11), drawn(3, 4)
    result = eqsat.optimize(module_of(model), target="linalg")
    np.testing.assert_allclose(result.module.run(x), results(model, x=x), atol=1e-6)


def test_a_model_that_crashes_the_importer_is_refused():
    text = """g (float[N, 5] x) => (float[?, 5] y) {
      rows = Slice (x, start, end, axis, step)
      same = Resize <mode = "nearest", nearest_mode = "round_prefer_ceil",
        coordinate_transformation_mode = "half_pixel"> (rows, , one)
      y = Hardmax (same)
    }"""
    cut = {"start": [1], "end": [9], "axis": [0], "step": [2]}
    model = model_of(text, one=np.ones(2, np.float32), **cut)
    with pytest.raises(eqsat.Error, match="in Linalg;"):
        eqsat.optimize(module_of(model), target="linalg")


@pytest.mark.parametrize("seed", [519, 781, 847, 1111, 1667])
def test_models_that_the_fuzzer_drew(seed):
    """With an `Identity` that stays, a size that ONNX infers wrongly, or a wrong import."""
    fuzz_onnx.check(seed)


@pytest.mark.parametrize("seed", [20024, 20421])
def test_models_that_the_fuzzer_drew_in_linalg(seed):
    assert fuzz_onnx.check(seed, {"target": "linalg"})
