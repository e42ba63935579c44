"""`eqsat.compile` on PyTorch models, held to PyTorch's own results."""

import copy
import dataclasses
import runpy
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest
from helpers import assert_close

import eqsat

pytestmark = pytest.mark.needs("torch")
TARGETS = ["numpy", pytest.param("iree", marks=pytest.mark.needs("iree"))]
QUICK = {"target": "numpy", "measure": False}


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    return torch


def model_of(torch, forward, **parts):
    model = type("Model", (torch.nn.Module,), {"forward": forward})()
    for name, part in parts.items():
        setattr(model, name, part)
    return model.eval()


def same(actual, expected):
    assert type(actual) is type(expected) and actual.dtype == expected.dtype
    assert_close(actual.double().numpy(), expected.detach().double().numpy())


@dataclasses.dataclass
class Scores:
    best: object
    rest: dict
    missing: None = None


class Pair(NamedTuple):
    first: object
    second: object


@pytest.mark.parametrize("target", TARGETS)
def test_it_is_called_as_the_model_is(torch, target):
    def forward(self, x, extras, *, mask=None, twice=False, unused=None):
        y = self.linear(x + extras["shift"][0]) * self.scale * mask * (1 + twice)
        return Scores(y.argmax(-1), {"pair": Pair(y, y > 0), "list": [x, "text", 3]})

    model = model_of(torch, forward, linear=torch.nn.Linear(8, 4))
    model.register_buffer("scale", torch.rand(4), persistent=False)
    x, shift, mask = torch.randn(3, 8), torch.randn(8), torch.rand(3, 1) > 0.3
    before = copy.deepcopy(model.state_dict())
    fast = eqsat.compile(
        model,
        x,
        {"shift": [shift]},
        mask=mask,
        twice=True,
        target=target,
        measure=False,
    )
    assert model.state_dict().keys() == before.keys()
    assert all(map(torch.equal, model.state_dict().values(), before.values()))

    x = torch.randn(8, 3).T
    found = fast(twice=True, mask=mask, extras={"shift": [shift]}, x=x, unused=None)
    expected = model(x, {"shift": [shift]}, mask=mask, twice=True)
    later = fast(-x.numpy(), {"shift": [shift.numpy()]}, mask=mask.numpy(), twice=True)
    assert isinstance(later.best, np.ndarray) and isinstance(found.rest["pair"], Pair)
    assert found.missing is None and found.rest["list"][1:] == ["text", 3]
    same(found.best, expected.best)
    for actual, wanted in zip(found.rest["pair"], expected.rest["pair"], strict=True):
        same(actual, wanted)
    found.rest["list"][0].zero_()
    assert x.any() and fast.speedup is None and not fast.notes


def test_tensors_of_any_kind_may_be_passed_in_order_or_by_name(torch):
    model = model_of(torch, lambda _, x, y: x - 2 * y)
    fast = eqsat.compile(model, torch.randn(3, 4), torch.randn(3, 4), **QUICK)
    y, learnt = torch.randn(3, 4), torch.randn(3, 4, requires_grad=True)
    negated = torch.randn(3, 4, dtype=torch.complex64).conj().imag
    assert negated.is_neg()
    for x in (learnt, negated, torch.randn(4, 3).T):
        same(fast(x, y), model(x, y))
        same(fast(y=x, x=y), model(y, x))
    with pytest.raises(eqsat.Error, match="missing a required argument"):
        fast(y)


def test_a_wrong_call_is_named(torch):
    model = model_of(
        torch,
        lambda self, ids, gain=1: self.table(ids) * gain,
        table=torch.nn.Embedding(10, 4),
    )
    ids = torch.tensor([[1, 2, 3]])
    fast = eqsat.compile(model, ids, gain=2, **QUICK)
    for args, message in [
        ((ids[:, :2], 2), r"ids has shape \[1, 2\], but was compiled for \[1, 3\]"),
        ((ids[0], 2), r"ids has shape \[3\]"),
        ((ids.int(), 2), "ids holds int32, but was compiled for int64"),
        (([[1, 2, 3]], 2), "ids must be a tensor or an array, not list"),
        ((ids + 7, 2), "ids holds an index outside its table of 10 rows"),
        ((ids.to("meta"), 2), "ids must be a dense tensor on the CPU"),
        ((ids, 3), "gain was compiled as 2, but is 3"),
        ((ids,), "compiled for the arguments ids, gain, but was given ids"),
        ((ids, 2, 3), "too many positional arguments"),
    ]:
        with pytest.raises(eqsat.Error, match=message):
            fast(*args)


def test_what_cannot_be_compiled_is_refused_and_left_as_it_was(torch):
    nn, x = torch.nn, torch.randn(4, 3)
    norm, state = nn.BatchNorm1d(3), torch.random.get_rng_state()
    for model, message in [
        (norm, r"changes its own .* call \.eval\(\) first"),
        (nn.Dropout(), r"gives random results; call \.eval\(\) first"),
        (model_of(torch, lambda _, x: x.mul_(2) + 1), "writes to one of its arguments"),
        (model_of(torch, lambda _, x: x if x.sum() > 0 else -x), "cannot export Model"),
        (lambda x: x, "compile takes a torch.nn.Module"),
    ]:
        given = x.clone()
        with pytest.raises(eqsat.Error, match=message):
            eqsat.compile(model, given, **QUICK)
        assert torch.equal(given, x)
    assert not norm.running_mean.any() and norm.training
    assert torch.equal(torch.random.get_rng_state(), state)
    with pytest.raises(eqsat.Error, match="unexpected keyword argument 'thread'"):
        eqsat.compile(nn.Tanh(), x, thread=1)


@pytest.mark.parametrize("target", TARGETS)
def test_batch_and_length_may_both_be_dynamic(torch, target):
    def forward(self, x, mask):
        q, k, v = self.qkv(x).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        y = torch.nn.functional.scaled_dot_product_attention(
            q, k, v, mask[:, None, None]
        )
        return y.transpose(1, 2).flatten(2), x.shape[1]

    def inputs(batch, length):
        return torch.randn(batch, length, 16), (torch.arange(length) < 5).repeat(
            batch, 1
        )

    model = model_of(torch, forward, qkv=torch.nn.Linear(16, 48))
    axes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("length", max=64)}
    fast = eqsat.compile(
        model,
        *inputs(2, 7),
        dynamic_shapes={"x": axes, "mask": axes},
        target=target,
        measure=False,
    )
    assert not fast.notes and ("iree-attend" in str(fast)) == (target == "iree")
    for sizes in [(1, 1), (3, 31), (1, 64)]:
        given = inputs(*sizes)
        (actual, length), (expected, _) = fast(*given), model(*given)
        same(actual, expected)
        assert length == sizes[1] and type(length) is int
    with pytest.raises(eqsat.Error, match="axis 1 of x is 65, but may be from 1 to 64"):
        fast(*inputs(1, 65))
    with pytest.raises(eqsat.Error, match="axis 1 of mask is 4, but must be 3"):
        fast(inputs(1, 3)[0], inputs(1, 4)[1])


@pytest.mark.parametrize("target", TARGETS)
def test_an_exported_program_keeps_its_dynamic_image(torch, target):
    nn = torch.nn
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)
    ).eval()
    sizes = {
        axis: 2 * torch.export.Dim(f"half{axis}", min=2, max=40) for axis in (2, 3)
    }
    program = torch.export.export(
        model, (torch.randn(1, 3, 8, 12),), dynamic_shapes=[sizes]
    )
    fast = eqsat.compile(program, target=target, measure=False)
    image = torch.randn(1, 3, 30, 6)
    same(fast(image), model(image))
    assert not fast.notes


def test_a_crop_before_a_padded_convolution_stays(torch):
    nn = torch.nn
    model = nn.Sequential(nn.ZeroPad2d((-1, 2, 1, -2)), nn.Conv2d(2, 2, 3, padding=1))
    x = torch.randn(1, 2, 9, 9)
    [actual] = eqsat.from_torch(model, x).run(x.numpy())
    assert_close(actual, model(x).detach().numpy())


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", ["bfloat16", "float64", "uint8"])
def test_other_types_pass_in_and_out(torch, target, dtype):
    x = (torch.rand(5, 3) * 200).to(getattr(torch, dtype))
    model = model_of(torch, lambda _, x: x.flip(0) + x)
    same(eqsat.compile(model, x, target=target, measure=False)(x), model(x))


@pytest.mark.needs("iree")
def test_threads_may_share_it_and_it_may_use_threads(torch):
    model, x = torch.nn.Linear(64, 64), torch.randn(8, 128, 64)
    fast = eqsat.compile(model, x[0], threads=2, measure=False)
    with ThreadPoolExecutor(4) as pool:
        same(torch.stack(list(pool.map(fast, x))), model(x))


def test_it_saves_the_back_ends_own_file(torch, tmp_path):
    model, x = torch.nn.Linear(40, 40), torch.randn(2, 40)
    fast = eqsat.compile(model, x, **QUICK)
    fast.save(tmp_path / "linear.py")
    main = runpy.run_path(str(tmp_path / "linear.py"))["main"]
    assert_close(main(x.numpy()), model(x).detach().numpy())
    with pytest.raises(eqsat.Error, match=r"a program for NumPy ends in \.py"):
        fast.save(tmp_path / "linear.vmfb")


@pytest.mark.needs("iree")
def test_an_input_that_the_program_updates_is_not_written_to(torch):
    def forward(_, cache, row):
        return torch.slice_scatter(cache, row, 0, 7, 8), row + 1

    model, cache = model_of(torch, forward), torch.zeros(512, 256)
    fast = eqsat.compile(model, cache, cache[:1], threads=1, measure=False)
    for _ in range(5):
        row = torch.randn(1, 256)
        same(fast(cache, row)[0], model(cache, row)[0])
        assert not cache.any()


@pytest.mark.parametrize(
    "target", ["numpy", pytest.param("onnxruntime", marks=pytest.mark.needs("onnx"))]
)
def test_a_view_of_the_attention_of_a_batch(torch, target):
    def forward(self, x):
        heads = x.view(2, 5, 3, 4).transpose(1, 2)
        y = torch.nn.functional.scaled_dot_product_attention(heads, heads, heads)
        return y.transpose(1, 2).contiguous().view(-1, 12)

    model, x = model_of(torch, forward), torch.randn(2, 5, 12)
    same(eqsat.compile(model, x, target=target, measure=False)(x), model(x))


def test_a_table_of_indices_may_be_a_buffer(torch):
    model = model_of(torch, lambda self, x: x + self.table.weight[self.rows])
    model.table = torch.nn.Embedding(9, 4)
    model.register_buffer("rows", torch.tensor([8, 0, 3]))
    x = torch.randn(3, 4)
    [actual] = eqsat.from_torch(model, x).run(x.numpy())
    assert_close(actual, model(x).detach().numpy())


def test_a_window_far_larger_than_its_image_is_not_padded_for(torch):
    model, x = torch.nn.AvgPool2d(1280, ceil_mode=True), torch.randn(1, 3, 7, 5)
    module = eqsat.from_torch(model, x)
    assert "128" not in str(module)
    assert_close(module.run(x.numpy())[0], model(x).numpy())
