"""Small networks from PyTorch, in both exports, held to PyTorch's own results."""

import runpy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import assert_close, on_iree, op_counts

import eqsat

pytestmark = pytest.mark.needs("torch")
NAMES = ["residual", "generator", "upsampler", "mobile", "encoder"]


def network(name):
    import torch
    from torch import nn

    class Residual(nn.Sequential):
        def forward(self, x):
            return torch.relu(super().forward(x) + x)

    def norm(n):
        layer = nn.BatchNorm2d(n)
        for each in (layer.running_mean, layer.running_var, layer.weight, layer.bias):
            each.data.uniform_(0.5, 1.5)
        return layer

    torch.manual_seed(0)
    # fmt: off
    layers = {
        "residual": [Residual(nn.Conv2d(48, 48, 3, padding=1), norm(48), nn.ReLU(), nn.Conv2d(48, 48, 3, padding=1), norm(48)), nn.MaxPool2d(3, 2, 1)],
        "generator": [nn.ConvTranspose2d(48, 16, 4, 2, 1), norm(16), nn.LeakyReLU(0.2), nn.ConvTranspose2d(16, 3, 2, 2), nn.Tanh()],
        "upsampler": [nn.Conv2d(48, 12, 3, padding=1), nn.Upsample(scale_factor=2, mode="bilinear"), nn.PReLU(12)],
        "mobile": [nn.Conv2d(48, 96, 1), nn.ReLU6(), nn.Conv2d(96, 96, 3, 2, 1, groups=96), norm(96), nn.SiLU(), nn.AdaptiveAvgPool2d(1)],
        "encoder": [nn.Flatten(2), nn.Linear(196, 64), nn.GELU(), nn.LayerNorm(64), nn.Softmax(-1)],
    }
    # fmt: on
    model, x = nn.Sequential(*layers[name]).eval(), torch.randn(1, 48, 14, 14)
    return model, x, model(x).detach().numpy()


def optimized(name, dialect, target):
    model, x, expected = network(name)
    result = eqsat.optimize(eqsat.from_torch(model, x, dialect=dialect), target=target)
    assert result.validated and not result.notes
    return result.module, x.numpy(), expected


@pytest.mark.parametrize("dialect", ["tosa", "linalg"])
@pytest.mark.parametrize("name", NAMES)
def test_lowered_source_matches_from_many_threads(name, dialect, tmp_path):
    module, x, expected = optimized(name, dialect, "numpy")
    module.lower(tmp_path / "model.py")
    assert "eqsat" not in (tmp_path / "model.py").read_text().partition("import")[2]
    main, given = runpy.run_path(str(tmp_path / "model.py"))["main"], x.copy()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(main, [given, -given] * 4))
    for actual in results[::2]:
        assert_close(actual, expected)
    np.testing.assert_array_equal(given, x)


@pytest.mark.needs("iree")
@pytest.mark.parametrize("dialect", ["tosa", "linalg"])
@pytest.mark.parametrize("name", NAMES)
def test_iree_compiles_the_output_and_matches(name, dialect):
    module, x, expected = optimized(name, dialect, "iree")
    assert not any(op.startswith("tosa.") for op in op_counts(module))
    [actual] = on_iree(module, [x])
    assert_close(np.asarray(actual), expected)
