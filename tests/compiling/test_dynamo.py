"""`torch.compile(backend="eqsat")`, held to PyTorch eager."""

import warnings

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


def test_a_graph_that_needs_gradients_runs_in_pytorch(torch, compiles):
    model, x = torch.nn.Linear(3, 1), torch.randn(4, 3)
    fast = on_numpy(torch, model)
    with torch.enable_grad(), pytest.warns(UserWarning, match="gradients") as caught:
        for _ in range(3):
            fast(x).sum().backward()
    assert sum("eqsat" in str(w.message) for w in caught) == 1 and not compiles
    assert_close(model.weight.grad.numpy(), 3 * x.sum(0, keepdim=True).numpy())


def test_a_graph_that_eqsat_refuses_runs_in_pytorch(torch):
    x = torch.ones(3)
    with pytest.warns(UserWarning, match="writes to one of its arguments"):
        y = on_numpy(torch, lambda x: x.mul_(2) + 1)(x)
    assert (x.tolist(), y.tolist()) == ([2] * 3, [3] * 3)
