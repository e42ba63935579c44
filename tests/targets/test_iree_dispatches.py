"""The loops that eqsat writes for IREE, held to PyTorch's results.

Sizes are odd on purpose, so that every tile has a remainder. Each test compiles many
cases as one program, since starting the compiler takes longer than any of them.
"""

import math
import re

import numpy as np
import pytest
from helpers import graph_of, runner_of, with_kernels

import eqsat
from eqsat.ops import arithmetic as ew
from eqsat.targets import find_target
from eqsat.targets.cpu.kernels import attention, masks, tiles
from eqsat.targets.cpu.machine import Machine, writing_for
from eqsat.targets.iree import backend

pytestmark = pytest.mark.needs("torch", "iree")


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    return torch


@pytest.fixture
def avx2():
    """Write for 16 registers of 8 lanes. Such code runs on any CPU."""
    with writing_for(Machine.having("avx")):
        yield


def compiled(torch, forward, parts, inputs, **options):
    model = type("Model", (torch.nn.Module,), {"forward": forward})()
    model.parts = torch.nn.ModuleList(parts)
    fast = eqsat.compile(
        model.eval(), *inputs, measure=False, validate=False, **options
    )
    assert "left out" not in str(fast)
    return model, fast


def kinds(fast):
    return set(
        re.findall(r"stream.executable private @(\w+)_", with_kernels(fast.result))
    )


def agree(model, fast, *inputs):
    for found, wanted in zip(fast(*inputs), model(*inputs), strict=True):
        scale = wanted.detach().nan_to_num().abs().max().item()
        np.testing.assert_allclose(found, wanted.detach(), rtol=0, atol=3e-5 * scale)


def convolutions(torch):
    nn, f = torch.nn, torch.nn.functional
    parts = [
        nn.Conv2d(3, 40, 5, 2, 2),
        nn.Conv2d(40, 40, 3, 1, 1),
        nn.Conv2d(40, 40, 5, 1, 4, dilation=2, groups=40),
        nn.Conv2d(80, 32, 3, 2, (0, 1), groups=2),
        nn.ConvTranspose2d(32, 5, 2, 2),
    ]

    def forward(self, x):
        first, same, depthwise, grouped, up = self.parts
        a = f.max_pool2d(first(x).relu(), 3, 2, 1)
        b = f.silu(same(a) + a)
        c = grouped(torch.cat([f.relu6(depthwise(b)), a], 1))
        return up(c * c.mean((2, 3), keepdim=True).sigmoid()), b

    return forward, parts


def transformer(torch):
    nn, f = torch.nn, torch.nn.functional
    parts = [
        nn.LayerNorm(72),
        nn.Linear(72, 216),
        nn.Linear(72, 131),
        nn.Linear(131, 72),
    ]

    def forward(self, x, mask):
        norm, project, wide, narrow = self.parts
        q, k, v = project(norm(x)).unflatten(2, (3, 3, 24)).permute(2, 0, 3, 1, 4)
        q = q * 0.5 + torch.cat([-q[..., 12:], q[..., :12]], -1)
        safe = f.scaled_dot_product_attention(q, k, v, mask[:, None, None, :])
        y = x + safe.transpose(1, 2).flatten(2)
        y = y * torch.rsqrt(y.pow(2).mean(-1, keepdim=True) + 1e-6)
        return narrow(f.gelu(wide(y))).softmax(-1), (q @ k.mT).softmax(-1) @ v

    return forward, parts


def sentences(torch, batch, length):
    mask = torch.rand(batch, length) < 0.8
    mask[0, 0], mask[1:2] = True, False  # one sentence is masked throughout
    return torch.randn(batch, length, 72), mask


def test_convolutions(torch):
    x = torch.randn(2, 3, 83, 101)
    model, fast = compiled(torch, *convolutions(torch), [x], threads=2)
    assert kinds(fast) >= {
        "matmul",
        "window",
        "winograd_input",
        "winograd_output",
        "rows",
    }
    agree(model, fast, x)


def test_convolutions_of_a_dynamic_batch_with_narrower_vectors(torch, avx2):
    batch = [{0: torch.export.Dim("batch", max=64)}]
    x = torch.randn(2, 3, 38, 51)
    model, fast = compiled(torch, *convolutions(torch), [x], dynamic_shapes=batch)
    assert "vector<8xf32>" in with_kernels(fast.result)
    for count in (1, 3):
        agree(model, fast, torch.randn(count, 3, 38, 51))


def test_winograd_on_a_dynamic_image(torch):
    def forward(self, x):
        y = self.parts[0](x).relu()
        return [self.parts[1](y) + y]

    parts = [torch.nn.Conv2d(40, 40, 3, 1, 1) for _ in range(2)]
    sizes = [dict.fromkeys((2, 3), torch.export.Dim.DYNAMIC)]
    x = torch.randn(1, 40, 38, 51)
    model, fast = compiled(torch, forward, parts, [x], dynamic_shapes=sizes)
    assert kinds(fast) >= {"winograd_input", "winograd_output"}
    for size in [(1, 1), (2, 7), (8, 4), (13, 22)]:
        agree(model, fast, torch.randn(1, 40, *size))
    x[0, 3, 37, 20] = math.nan
    agree(model, fast, x)


def test_attention_over_several_blocks_of_keys(torch):
    x, mask = sentences(torch, 2, 421)
    model, fast = compiled(torch, *transformer(torch), [x, mask], threads=2)
    assert kinds(fast) >= {"matmul", "attention", "pack", "rows"}
    agree(model, fast, x, mask)
    x[0, 7, 3] = math.nan
    agree(model, fast, x, mask)


def test_attention_of_a_dynamic_length(torch):
    length = {1: torch.export.Dim("length", max=1000)}
    inputs = sentences(torch, 2, 9)
    model, fast = compiled(
        torch, *transformer(torch), inputs, dynamic_shapes=[length] * 2
    )
    assert "attention" in kinds(fast)
    for count in (1, 5, 64, 385):
        agree(model, fast, *sentences(torch, 2, count))


def test_a_causal_mask_skips_keys_and_still_passes_on_their_nan(torch, monkeypatch):
    def forward(self, q, keys, values):
        attend = torch.nn.functional.scaled_dot_product_attention
        hidden = torch.ones(427, 427).triu(3) > 0
        scores = (keys @ q.mT).masked_fill(hidden, -math.inf)
        return attend(q, keys, values, is_causal=True), scores.softmax(-1) @ values

    def spy(*args):
        counts.append(masks.visible_keys(*args))
        return counts[-1]

    counts, inputs = [], [torch.randn(1, 2, 427, 20) for _ in range(3)]
    monkeypatch.setattr(attention, "visible_keys", spy)
    model, fast = compiled(torch, forward, [], inputs)
    assert [each.mean() < 0.6 * 427 for each in counts] == [True] * 2
    agree(model, fast, *inputs)
    for position in (1, 2):
        spoilt = [x.clone() for x in inputs]
        spoilt[position][0, 1, -1, -1] = math.nan
        found, wanted = fast(*spoilt)[0], model(*inputs)[0]
        assert found[0, 1, :, -1].isnan().all()
        np.testing.assert_allclose(found[0, 0], wanted[0, 0], atol=1e-5)


def test_an_attention_that_clears_nan_weights(torch):
    def forward(self, q, keys, values, mask):
        weights = (q @ keys.mT + mask).softmax(-1)
        return [torch.where(weights.isnan(), 0, weights) @ values]

    inputs = [*(torch.randn(2, n, 20) for n in (29, 401, 401)), torch.zeros(29, 401)]
    model, fast = compiled(torch, forward, [], inputs)
    assert "attention" in kinds(fast)
    mask = inputs[3]
    mask[1], mask[2, 3], mask[3, 400], mask[4, 5:] = (
        -math.inf,
        math.nan,
        math.inf,
        -math.inf,
    )
    inputs[2][1, 7, 19] = math.nan
    found, wanted = fast(*inputs)[0], model(*inputs)[0]
    assert not wanted[0, 1:4].any() and wanted[1, :, 19].isnan().all()
    np.testing.assert_allclose(found, wanted, atol=1e-4)


def test_strides_that_leave_nothing_of_a_short_signal(torch):
    def forward(self, x):
        return [self.parts[1](self.parts[0](x).relu())]

    parts = [torch.nn.Conv1d(1, 16, 40, 20), torch.nn.Conv1d(16, 32, 9, 4)]
    length = [{2: torch.export.Dim.AUTO}]
    model, fast = compiled(
        torch, forward, parts, [torch.randn(1, 1, 900)], dynamic_shapes=length
    )
    assert "matmul" in kinds(fast)
    agree(model, fast, torch.randn(1, 1, 1333))


def test_one_query_against_a_cache(torch):
    def forward(self, q, keys, values):
        return (q @ keys.mT).softmax(-1) @ values, q @ keys.mT

    inputs = torch.randn(2, 3, 32), torch.randn(2, 77, 32), torch.randn(2, 77, 20)
    model, fast = compiled(torch, forward, [], inputs)
    assert "pack" not in kinds(fast)
    agree(model, fast, *inputs)


def test_resizing_between_convolutions(torch):
    def forward(self, x):
        resized = torch.nn.functional.interpolate
        y = resized(self.parts[0](x), (19, 31), mode="bilinear").relu()
        return [self.parts[1](resized(y, (23, 37)).tanh())]

    parts, x = [torch.nn.Conv2d(21, 21, 2) for _ in "ab"], torch.randn(2, 21, 9, 12)
    model, fast = compiled(torch, forward, parts, [x])
    assert "resize" in kinds(fast)
    agree(model, fast, x)


def in_a_dispatch(op, values):
    x, cpu = eqsat.Builder().input(values.shape), find_target("cpu")
    graph = graph_of([x], [op(x)])
    assert "linalg" not in str(cpu.document_of(graph))
    return runner_of(cpu, graph)([values])[0]


def test_exp_is_accurate_and_keeps_special_values():
    ends = [0.0, 88.73, 1e30, math.inf, -200, -1e30, -math.inf, math.nan]
    values = np.r_[np.linspace(-86.9, 88.72, 4088), ends].astype(np.float32)
    found = in_a_dispatch(ew.exp, values)
    np.testing.assert_allclose(found[:-8], np.exp(values[:-8], dtype=float), rtol=4e-7)
    np.testing.assert_array_equal(found[-8:], [1, *[math.inf] * 3, 0, 0, 0, math.nan])


def test_erf_is_accurate_and_keeps_special_values():
    ends = [0.0, -0.0, 1e-30, 5.0, -1e30, math.inf, -math.inf, math.nan]
    values = np.r_[np.linspace(-4.5, 4.5, 4088), ends].astype(np.float32).reshape(1, -1)
    found = in_a_dispatch(ew.erf, values)
    wanted = np.vectorize(math.erf)(values.astype(float))
    np.testing.assert_allclose(found, wanted, rtol=4e-7)
    np.testing.assert_array_equal(found[0, -5:], [1, -1, 1, -1, math.nan])
    assert np.signbit(found[0, -7])


def test_a_wrong_dispatch_is_named_and_left_out(torch, monkeypatch):
    monkeypatch.setattr(tiles, "add_products", lambda *_: None)
    model, x = torch.nn.Linear(8, 8), torch.randn(4, 8)
    with pytest.warns(UserWarning, match="left out iree-dispatches"):
        fast = eqsat.compile(model, x, measure=False, rules="fold-scale")
    np.testing.assert_allclose(fast(x), model(x).detach(), atol=1e-5)


def test_a_slice_from_a_dynamic_position(torch):
    x = torch.randn(1, 7, 8)
    model, fast = compiled(
        torch,
        lambda self, x: self.parts[0](x).softmax(1)[:, -1:],
        [torch.nn.Linear(8, 8)],
        [x],
        dynamic_shapes=({1: torch.export.Dim.DYNAMIC},),
    )
    agree(model, fast, torch.randn(1, 12, 8))


@pytest.mark.parametrize("from_a_file", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"apply": "fold-scale"},
        {"rules": []},
        {"target": eqsat.custom_target("mine", base="iree", costs={ew.tanh: 1.0})},
    ],
    ids=["apply", "rules", "custom_target"],
)
def test_a_users_choices_keep_the_kernels(torch, monkeypatch, options, from_a_file):
    sources, compile_file = [], backend.compile_file

    def spy(source, *rest):
        sources.append(source.read_text())
        compile_file(source, *rest)

    monkeypatch.setattr(backend, "compile_file", spy)
    model, x = torch.nn.Linear(48, 40), torch.randn(24, 48)
    given = eqsat.from_torch(model, x) if from_a_file else model
    fast = eqsat.compile(given, x, measure=False, **options)
    [source] = sources
    assert "flow.dispatch" in source and "linalg." not in source
    assert "flow.dispatch" not in str(fast.result.module)
    np.testing.assert_allclose(fast(x), model(x).detach(), atol=1e-5)


def test_attention_reads_a_cache_where_it_lies(torch):
    count = 29

    def forward(self, q, k, v, old_k, old_v, mask):
        k, v = (torch.cat(x, 2) for x in ((old_k, k), (old_v, v)))
        attend = torch.nn.functional.scaled_dot_product_attention
        return [attend(q, k, v, mask, enable_gqa=True)]

    new, old = torch.randn(2, 2, 2, count, 48), torch.randn(2, 2, 2, 401, 48)
    inputs = torch.randn(2, 6, count, 48), *new, *old, torch.randn(count, 401 + count)
    model, fast = compiled(torch, forward, [], inputs)
    agree(model, fast, *inputs)
    assert kinds(fast) <= {"attention", "rows"}
    assert "concat" not in with_kernels(fast.result)
