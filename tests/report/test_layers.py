"""A report names layers as the model does, folds those alike, and keeps each one's own."""

import re

import numpy as np
import pytest

import eqsat
from eqsat import report
from eqsat.report.layers import folded, rows_of


def places_of(result):
    return result.report()["functions"][0]["places"]


def network():
    import torch
    from torch import nn

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.norm = nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16)
            self.norm.running_var.uniform_(0.5, 1.5)

        def forward(self, x):
            return torch.relu(self.norm(self.conv(x)))

    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.up = nn.Sequential(nn.ConvTranspose2d(32, 16, 4, 2, 1), nn.ReLU())
            self.blocks = nn.Sequential(*(Block() for _ in range(5)))
            self.head = nn.Conv2d(16, 8, 1)

        def forward(self, x):
            return torch.tanh(self.head(self.blocks(self.up(x))))

    torch.manual_seed(0)
    return Network().eval(), torch.randn(1, 32, 8, 8)


@pytest.fixture(scope="module", params=["linalg", "tosa"])
def optimized(request):
    module = eqsat.from_torch(*network(), dialect=request.param)
    options = {"target": "iree", "profile": "cautious", "validate": False}
    return module, eqsat.optimize(module, **options)


@pytest.mark.needs("torch")
def test_layers_have_their_module_paths_and_keep_their_lines(optimized):
    module, result = optimized
    lines = str(module).splitlines()
    convolutions = [p for p in places_of(result) if "conv" in p["op"]]
    blocks = [f"blocks.{i}.conv" for i in range(5)]
    assert [p["layer"] for p in convolutions][:6] == ["up.0", *blocks]
    assert "blocks.2.norm" in convolutions[3]["layers"]
    assert set(blocks) <= {rewrite.layer for rewrite in result.rewrites}
    for place in convolutions:
        assert place["op"] in lines[int(place["location"].split(":")[-2]) - 1]


@pytest.mark.needs("torch")
def test_blocks_that_are_alike_share_a_row(optimized, tmp_path):
    result = optimized[1]
    rows = rows_of(places_of(result))
    assert any({"blocks.2.conv", "blocks.3.conv"} <= set(row.names) for row in rows)
    for key in ("cost_before", "cost_after"):
        total = sum(row.seconds(key) for row in rows)
        assert total == pytest.approx(getattr(result, key))
    [function] = result.report(tmp_path / "r.html")["functions"]
    assert re.search(r"blocks\.\{\d-\d\}\.conv", (tmp_path / "r.html").read_text())
    assert sum(function["work_before"].values()) == pytest.approx(result.cost_before)
    assert sum(function["work_after"].values()) == pytest.approx(result.cost_after)


@pytest.mark.needs("torch")
def test_a_form_is_listed_only_at_a_layer_that_can_take_it(optimized):
    seen = set()
    for place in places_of(optimized[1]):
        for rule in {a["rule"] for a in place["alternatives"]} - {"input"}:
            assert "conv" in place["op"] or "matmul" in place["op"], (rule, place)
            if rule.startswith("transpose-conv"):
                assert place["layer"] == "up.0"
            elif rule.endswith("x3"):  # Winograd on a 3x3 filter
                assert place["layer"].startswith("blocks.")
            seen.add(rule)
    assert "winograd-f2x3" in seen


def test_a_name_in_an_mlir_location_names_the_layer():
    module = eqsat.parse("""func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
      %0 = math.exp %x : tensor<4xf32> loc("net/first")
      %1 = math.sin %0 : tensor<4xf32> loc(fused["m.py":3:1, "net/second"("m.py":4:1)])
      %2 = math.cos %1 : tensor<4xf32> loc("m.py":5:1)
      return %2 : tensor<4xf32> }""")
    names = [place["layer"] for place in places_of(eqsat.optimize(module))]
    assert names == ["net/first", "net/second", ""]


@pytest.mark.needs("onnx", "onnxruntime")
def test_onnx_nodes_keep_their_names_and_those_unseen_are_counted(tmp_path):
    from onnx_models import model_of, module_of

    text = """g (float[1, 4, 8, 8] x) => (float[1, 4, 6, 6] y) {
        a = Conv (x, w)  b = Softmax (a)  c = Softsign (b)  y = Softsign (c) }"""
    model = model_of(text, w=(4, 4, 3, 3))
    model.graph.node[0].name = "/stem/Conv"
    data = eqsat.optimize(module_of(model)).report(tmp_path / "r.html")
    [function] = data["functions"]
    assert [place["layer"] for place in function["places"]] == ["/stem/Conv"]
    assert function["unseen"] == [
        {"op": "Softsign", "count": 2, "known": False},
        {"op": "Softmax", "count": 1, "known": True},
    ]
    assert "Softsign ×2" in (tmp_path / "r.html").read_text(encoding="utf-8")  # noqa: RUF001


@pytest.mark.parametrize(
    ("names", "title"),
    [
        (["fc1"], "fc1"),
        ([f"h.{i}.fc1" for i in range(30)], "h.{0-29}.fc1"),
        ([f"h.{i}.fc{j}" for i in (0, 2, 3, 4) for j in (1, 2)], "h.{0,2-4}.fc{1,2}"),
        (["a.0.b.1", "a.1.b.0"], "a.*.b.*"),
        ([f"MatMul_{i}" for i in (3, 17, 31, 45)], "MatMul_*"),
    ],
)
def test_a_title_in_braces_lists_exactly_its_names(names, title):
    assert folded(names) == title


@pytest.mark.parametrize("is_plain", [False, True])
def test_measured_times_come_before_any_estimate(is_plain, tmp_path):
    builder = eqsat.Builder()
    module = builder.build(builder.input([4, 8]) @ builder.constant(np.ones((8, 8))))
    data = eqsat.compile(module, target="numpy", measure=False).result.report()
    assert data["times"]["backend"] == "NumPy" and data["times"]["after"] is None
    data["times"] |= {"before": 0.008, "after": 0.005, "is_plain": is_plain}
    report.save(data, tmp_path / "r.html")
    body = (tmp_path / "r.html").read_text(encoding="utf-8").partition("<body>")[2]
    assert body.index("8 ms → 5 ms, 1.60") < body.index("estimated")
    assert ("none of the rewrites below is in use" in body) == is_plain
