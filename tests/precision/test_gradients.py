"""The gradients that a budget goes by, held to PyTorch's."""

import numpy as np
import pytest

from eqsat.compare.graphs import evaluated
from eqsat.ir.walks import postorder
from eqsat.ops.products import matmul
from eqsat.precision.tape import Tape

pytestmark = pytest.mark.needs("torch")


def tails(torch):
    f, w = torch.nn.functional, torch.randn(8, 4, 3, 3)
    return {
        "norm": lambda y: f.silu(f.layer_norm(y, [12]) + y.flip(0).sin()),
        "attention": lambda y: f.scaled_dot_product_attention(y, f.gelu(y), y.tanh()),
        "moves": lambda y: f.pad(
            torch.cat([y[..., 1::2], y[:, [3, 3, 0, 1], :, :4]], 3), (1, 2)
        ),
        "convolutions": lambda y: f.conv2d(f.conv2d(y, w, None, 2, 1), w, groups=2),
        "depthwise": lambda y: f.conv2d(y, w[:4, :1], None, 1, 2, 2, groups=4),
        "pools": lambda y: f.avg_pool2d(f.max_pool2d(y.relu(), 3, 2, 1), 2).amax(1),
        "resizing": lambda y: f.interpolate(y, (13, 17), mode="bilinear"),
    }


@pytest.mark.parametrize(
    "name",
    ["norm", "attention", "moves", "convolutions", "depthwise", "pools", "resizing"],
)
def test_the_gradient_of_a_product(name):
    import torch

    from eqsat.pytorch.traced import Traced

    torch.manual_seed(0)
    tail, w, x = tails(torch)[name], torch.randn(5, 12), torch.randn(80, 5)
    forward = {"forward": lambda _, x: tail((x @ w).reshape(2, 4, 10, 12))}
    graph = Traced(type("M", (torch.nn.Module,), forward)(), [x], {}, None).graph(bool)
    first = next(v for v in postorder(graph.roots, constants=False) if v.op is matmul)
    [result] = evaluated(graph, [x.numpy()], tape := Tape({first}, None))
    seed = torch.randn(result.shape)
    [passage] = tape.backwards([(result, seed.numpy())])
    y = (x @ w).requires_grad_()
    tail(y.reshape(2, 4, 10, 12)).backward(seed)
    np.testing.assert_allclose(
        passage.of_result, y.grad, atol=1e-3 * y.grad.abs().max()
    )
