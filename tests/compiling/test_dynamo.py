"""`torch.compile(backend="eqsat")`, held to PyTorch eager."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import assert_close

import eqsat

pytestmark = pytest.mark.needs("torch")


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield torch


@pytest.fixture
def compiles(monkeypatch):
    """The programs that eqsat compiles."""
    found, real = [], eqsat.compile

    def counted(*args, **kwargs):
        found.append(real(*args, **kwargs))
        return found[-1]

    monkeypatch.setattr(eqsat, "compile", counted, raising=False)
    return found


def on_numpy(torch, model):
    return torch.compile(
        model, backend="eqsat", options={"target": "numpy", "measure": False}
    )


def agree(fast, model, x):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "eqsat")
        assert_close(fast(x).numpy(), model(x).numpy())


@pytest.mark.needs("iree")
def test_the_default_back_end(torch, compiles):
    nn = torch.nn
    model = nn.Sequential(nn.Conv2d(4, 8, 3), nn.BatchNorm2d(8), nn.ReLU()).eval()
    agree(torch.compile(model, backend="eqsat"), model, torch.randn(1, 4, 9, 9))
    assert len(compiles) == 1 and compiles[0].speedup >= 1


def test_graph_breaks_and_new_shapes(torch, compiles):
    class Branching(torch.nn.Sequential):
        def forward(self, x):
            y = self[0](x).view(x.shape[0] * 2, 2)
            return self[1](y) / x.shape[0] if y.sum() > -1e9 else y

    model = Branching(torch.nn.Linear(3, 4), torch.nn.Linear(2, 5))
    fast = on_numpy(torch, model)
    for rows in (2, 3, 7, 40, 2):
        agree(fast, model, torch.randn(rows, 3))
    assert len(compiles) == 4  # two graphs, for two rows and then for any number


def test_changed_weights_are_noticed(torch, compiles):
    nn = torch.nn
    model = nn.Sequential(nn.Linear(300, 400), nn.BatchNorm1d(400)).eval()
    fast, x = on_numpy(torch, model), torch.randn(2, 300)
    changes = [
        lambda: model[0].weight.mul_(2),
        lambda: model[0].weight.data[123].fill_(1),
        lambda: model[1].running_mean.data[7].fill_(9),
        lambda: setattr(model[0], "bias", nn.Parameter(torch.randn(400))),
        lambda: setattr(model[0].weight, "data", torch.randn(400, 300)),
    ]
    for count, change in enumerate([lambda: None, *changes], 1):
        change()
        agree(fast, model, x)
        agree(fast, model, -x)
        assert len(compiles) == count


def test_layers_of_one_class_keep_their_own_weights(torch, compiles):
    class Layer(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x).tanh()

    layers, x = [Layer(3, 3) for _ in range(2)], torch.randn(2, 3)
    for layer in layers * 2:
        agree(on_numpy(torch, layer), layer, x)
    assert len(compiles) == 2


def test_threads_may_make_the_first_call_at_once(torch):
    model, x = torch.nn.Linear(3, 3).requires_grad_(False), torch.randn(2, 3)
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(on_numpy(torch, model), [x] * 6))
    for found in results:
        assert_close(found.numpy(), model(x).numpy())


def test_a_graph_that_needs_gradients_runs_in_pytorch(torch, compiles):
    model, x = torch.nn.Linear(3, 1), torch.randn(4, 3)
    fast = on_numpy(torch, model)
    with torch.enable_grad(), pytest.warns(UserWarning, match="gradients") as caught:
        for _ in range(3):
            fast(x).sum().backward()
    assert sum("eqsat" in str(w.message) for w in caught) == 1 and not compiles
    assert_close(model.weight.grad.numpy(), 3 * x.sum(0, keepdim=True).numpy())


def test_a_graph_that_eqsat_refuses_runs_in_pytorch(torch, compiles):
    torch.manual_seed(1)
    wanted = torch.rand(3) + 1
    fast = on_numpy(torch, lambda x: torch.rand(3) + x)
    torch.manual_seed(1)
    with pytest.warns(UserWarning, match="random"):
        assert torch.equal(fast(torch.ones(3)), wanted)


def alike(torch, function, make, sizes=(4,)):
    """The same values, layouts and shared memory, in the results and in the inputs."""

    def facts(tensors):
        storages = [x.untyped_storage()._cdata for x in tensors]
        return [
            (
                (x.stride(), x.storage_offset(), x.requires_grad),
                storages.index(storage),
                [x is other for other in tensors],
            )
            for x, storage in zip(tensors, storages, strict=True)
        ]

    fast = on_numpy(torch, function)
    for size in sizes:
        both = []
        for run in (fast, function):
            torch.manual_seed(size)
            args = make(size)
            both.append([*args, *run(*args)])
        torch.testing.assert_close(*both)
        assert facts(both[0]) == facts(both[1])


@pytest.mark.filterwarnings("error:eqsat")
def test_results_keep_their_views_and_strides(torch, compiles):
    def function(x, image):
        y = x * 2
        left, right = (x + 1).chunk(2, 1)
        wide = x.sum(0).expand(3, -1)
        views = x[1:, 2], x.t(), x.contiguous()
        return y[1], y, y.t(), y, left, right, wide, (x - 1)[-1], image.relu(), *views

    def make(n):
        image = torch.randn(2, n, 3, 5).permute(0, 3, 1, 2)
        return torch.randn(n * 9)[n:].view(n, 8), image

    alike(torch, function, make, sizes=(4, 6, 7))
    assert len(compiles) == 2


@pytest.mark.filterwarnings("error:eqsat")
@pytest.mark.parametrize("mode", ["no_grad", "inference_mode"])
def test_writes_reach_inputs_and_views_across_a_break(torch, compiles, mode):
    def function(x, count):
        y = x * 2
        row = y[0]
        y.contiguous().add_(5)  # a copy, as x is transposed
        count[1:] += 1
        torch._dynamo.graph_break()
        row.add_(count)
        return y, row, count[2:]

    def make(n):
        return torch.randn(n, 1 + n).t()[1:], torch.randn(n)

    with getattr(torch, mode)(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*writes to a part")
        alike(torch, function, make, sizes=(4, 4))
    assert compiles


def test_inputs_that_overlap_see_each_others_writes(torch, compiles):
    def function(a, b):
        a.mul_(2)
        return [b + 1]

    fast, x = on_numpy(torch, function), torch.ones(3)
    assert fast(x, torch.ones(3))[0].tolist() == [2] * 3 and len(compiles) == 1
    with pytest.warns(UserWarning, match="writes to a part"):
        assert fast(x, x[:])[0].tolist() == [5] * 3


@pytest.mark.filterwarnings("error:eqsat")
def test_a_buffer_that_the_model_writes_is_no_constant(torch, compiles):
    class Total(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(2))

        @torch.no_grad()
        def forward(self, x):
            return self.total.add_(x) * 2

    model = Total()
    fast = on_numpy(torch, model)
    with torch.enable_grad():
        found = [fast(torch.ones(2, requires_grad=True)).tolist() for _ in range(3)]
        assert torch.is_grad_enabled()
    assert found == [[2, 2], [4, 4], [6, 6]] and model.total.tolist() == [3, 3]
    assert len(compiles) == 1


def test_a_graph_may_switch_gradients_on(torch):
    layer, x = torch.nn.Linear(3, 1), torch.randn(4, 3)

    def within(x):
        with torch.enable_grad():
            return layer(x).sum()

    def for_good(x):
        y = x + 1
        torch.set_grad_enabled(True)
        return y

    with pytest.warns(UserWarning, match="gradients"):
        on_numpy(torch, within)(x).backward()
    assert_close(layer.weight.grad.numpy(), x.sum(0, keepdim=True).numpy())
    with pytest.warns(UserWarning, match="gradients"):
        on_numpy(torch, for_good)(x)
    assert torch.is_grad_enabled()


@pytest.mark.filterwarnings("error:eqsat")
def test_bad_data_raises_and_changes_nothing(torch, compiles):
    model = torch.nn.Embedding(5, 2)
    fast, good, bad = on_numpy(torch, model), torch.tensor([4]), torch.tensor([5])
    with pytest.raises(IndexError):
        fast(bad)
    for _ in range(2):
        agree(fast, model, good)
        with pytest.raises(eqsat.Error, match="index"):
            fast(bad)
    assert len(compiles) == 1


@pytest.mark.parametrize("mode", ["no_grad", "inference_mode"])
@pytest.mark.parametrize("memory", ["own", "lent", "viewed", "numpy", "shared"])
def test_every_write_to_a_weight_is_seen(torch, mode, memory):
    from eqsat.formats.torch.watch import frozen

    with getattr(torch, mode)():
        array = np.zeros((300, 300), np.float32)
        x = torch.from_numpy(array) if memory == "numpy" else torch.zeros(300, 300)
        x = x.share_memory_() if memory == "shared" else x
        if memory in ("lent", "viewed"):
            array = np.from_dlpack(x) if memory == "lent" else x.numpy()
        changes = [
            lambda: x[7, 200].add_(1),
            lambda: x.data[8, 100].fill_(float("nan")),
            lambda: x.numpy().__setitem__((9, 50), -0.0),
            lambda: x.untyped_storage().__setitem__(12345, 1),
            lambda: setattr(x, "data", x.data.t()),
        ]
        if memory not in ("own", "shared"):
            changes.insert(0, lambda: array.__setitem__((5, 6), 3))
        for change in changes:
            before = frozen(x)
            x.numpy()  # a writable pointer is no write
            assert frozen(x) is before and frozen(x) is before
            change()
            after = frozen(x)
            assert after is not before
            assert after.numpy().tobytes() == x.numpy().tobytes()


@pytest.mark.parametrize("mode", ["no_grad", "inference_mode"])
def test_unchanged_weights_are_not_read(torch, compiles, monkeypatch, mode):
    from eqsat.formats.torch import watch

    with getattr(torch, mode)():
        model, x = torch.nn.Linear(300, 300), torch.randn(2, 300)
        fast = on_numpy(torch, model)
        agree(fast, model, x)
        model.weight.data[:8, 100:108] = 1
        agree(fast, model, x)
        monkeypatch.delattr(watch, "_memcmp")
        agree(fast, model, -x)
    assert len(compiles) == 2
