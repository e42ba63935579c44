"""A compiled PyTorch model gives eager's values and errors, on inputs unlike its example."""

import dataclasses
import functools

import numpy as np
import pytest

import eqsat
from eqsat.targets import find_target

pytestmark = pytest.mark.needs("torch", "iree")
QUICK = {"threads": 1, "measure": False}


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    with torch.no_grad():
        yield torch


def model_of(torch, function, *layers):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.ModuleList(layers)

        def forward(self, *x):
            return function(*x)

    return Model().eval()


def agrees(torch, fast, model, *inputs):
    flat = torch.utils._pytree.tree_leaves
    for got, want in zip(flat(fast(*inputs)), flat(model(*inputs)), strict=True):
        is_float = want.is_floating_point() and want.numel()
        limit = 1e-4 * float(want.nan_to_num(0, 0, 0).abs().max()) if is_float else 0
        torch.testing.assert_close(got, want, rtol=0, atol=limit, equal_nan=True)


def both_raise(fast, model, message, *inputs):
    with pytest.raises((RuntimeError, IndexError)):
        model(*inputs)
    with pytest.raises(eqsat.Error, match=message):
        fast(*inputs)


def typed_model(torch):
    norm = torch.nn.RMSNorm(8)

    def forward(x, image, n):
        wide = x.double() + 1e4
        return {
            "default epsilon": norm(x),
            "f64 within": (wide.square().mean(1) - wide.mean(1) ** 2).float(),
            "stable": x.logsumexp(1),
            "NaN wins": [*x.max(1), x.argmin(0), x.clamp(-1, 1), x.hardshrink()],
            "unsigned": [
                image / 255,
                image.amax(),
                image + image,
                image > 100,
                image >> 1,
            ],
            "integers": [n // 7, n % -7, n.fmod(7), n.div(7, rounding_mode="trunc")],
        }

    example = torch.randn(4, 8), torch.arange(12, dtype=torch.uint8), torch.arange(12)
    x = torch.randn(4, 8) * torch.tensor([[1], [1e-5], [200], [1]])
    x[3, 2:4] = torch.nan
    other = x, example[1] * 23, example[2] * 10**11 - 5 * 10**11 - 3
    return model_of(torch, forward, norm), example, other


@pytest.mark.parametrize("target", ["iree", "numpy"])
def test_types_and_defaults_keep_their_meaning(torch, target):
    model, example, other = typed_model(torch)
    fast = eqsat.compile(model, *example, target=target, **QUICK)
    assert not fast.notes
    agrees(torch, fast, model, *other)


def test_an_export_keeps_it_too(torch):
    model, example, other = typed_model(torch)
    module = eqsat.from_torch(model, *example)

    def run(*inputs):
        found = module.run(*(x.numpy() for x in inputs))
        bytes_ = (y.view(np.uint8) if y.dtype == np.int8 else y for y in found)
        return [torch.tensor(y) for y in bytes_]

    agrees(torch, run, model, *other)


def with_an_op_that_has_no_terms(torch, function):
    return model_of(torch, lambda x, other: (function(x), other.round(decimals=1)))


def test_an_export_by_torch_mlir_that_differs_on_other_inputs_is_refused(torch):
    model = with_an_op_that_has_no_terms(torch, lambda x: x / 255)
    with pytest.raises(eqsat.Error, match=r"torch-mlir's export .* bytes above 127"):
        eqsat.from_torch(model, torch.arange(8, dtype=torch.uint8), torch.ones(2))


def test_an_export_by_torch_mlir_keeps_a_default_epsilon(torch):
    model = with_an_op_that_has_no_terms(torch, torch.nn.RMSNorm(8))
    x, other = torch.randn(2, 8), torch.ones(2)
    found, _ = eqsat.from_torch(model, x, other).run(x.numpy() * 1e-4, other.numpy())
    np.testing.assert_allclose(found, model(x * 1e-4, other)[0], 1e-5)


@pytest.mark.parametrize(
    "target",
    ["iree", "numpy", pytest.param("onnxruntime", marks=pytest.mark.needs("onnx"))],
)
def test_what_pytorch_raises_on_is_named(torch, tmp_path, target):
    table, places = torch.nn.Embedding(10, 4), torch.nn.Embedding(6, 4)

    def forward(ids, classes, divisors):
        torch._assert_async((divisors < 100).all(), "too large")
        x = table(ids[:, 0] + 1) + places(torch.arange(ids.shape[0]))
        return x, torch.nn.functional.one_hot(classes, 5), 60 % divisors

    model = model_of(torch, forward, table, places)
    good = [torch.arange(6).view(3, 2), torch.tensor([0, 4]), torch.tensor([7, -9, 11])]
    shapes = [({0: torch.export.Dim.AUTO}, None, None)]
    fast = eqsat.compile(model, *good, dynamic_shapes=shapes, target=target, **QUICK)
    assert not fast.notes
    bad = [
        ("layers.0: .* index outside its table of 10 rows", 0, good[0] + 2 * 10**9),
        ("layers.0: .* index outside its table of 10 rows", 0, good[0] - 2),
        ("layers.1: .* index outside its table of 6 rows", 0, good[0].repeat(3, 1)),
        ("a class that does not exist", 1, good[1] + 1),
        ("divided by zero", 2, good[2] - 7),
        ("an assertion failed: too large", 2, good[2] * 10),
    ]
    calls = [(text, [*good[:i], x, *good[i + 1 :]]) for text, i, x in bad]
    for message, inputs in calls:
        both_raise(fast, model, message, *inputs)
        agrees(torch, fast, model, *good)
    if target == "iree":  # the file holds the checks
        fast.save(tmp_path / "model.vmfb")
        run = find_target("iree").backend.load(tmp_path / "model.vmfb", "main", 1)
        for message, inputs in [*calls, ("from 1 up", [good[0][:0], *good[1:]])]:
            with pytest.raises(eqsat.Error, match=message):
                run([x.numpy() for x in inputs])


def test_a_size_of_one_is_refused_only_where_it_takes_another_way(torch):
    dim, x = torch.export.Dim, torch.randn(3, 4)
    compiled = functools.partial(eqsat.compile, target="numpy", **QUICK)
    for function in (
        lambda x: x.cumsum(1) if x.shape[0] > 1 else x,
        lambda x: x.squeeze(0).softmax(0).flatten(),
    ):
        model = model_of(torch, function)
        fast = compiled(model, x, dynamic_shapes=[({0: dim.AUTO, 1: dim.AUTO},)])
        agrees(torch, fast, model, x[:, :1])
        with pytest.raises(eqsat.Error, match=r"axis 0 of x\[0\] may not be 1"):
            fast(x[:1])
    fast = compiled(
        model_of(torch, torch.tanh), x, dynamic_shapes=[({0: dim("n", min=2)},)]
    )
    with pytest.raises(eqsat.Error, match="is 1, but may be from 2 up"):
        fast(x[:1])


def test_an_exported_program_keeps_its_keywords_and_bounds(torch):
    class Masked(torch.nn.Module):
        def forward(self, x, *, shift, mask):
            return x * mask + shift

    x, keywords = torch.randn(5, 4), {"mask": torch.rand(4), "shift": torch.randn(4)}
    shapes = {
        "x": {0: torch.export.Dim("n", min=3, max=8)},
        "mask": None,
        "shift": None,
    }
    program = torch.export.export(Masked(), (x,), keywords, dynamic_shapes=shapes)
    fast = eqsat.compile(program, target="numpy", **QUICK)
    torch.testing.assert_close(fast(x[:3], **keywords), Masked()(x[:3], **keywords))
    with pytest.raises(eqsat.Error, match="may be from 3 to 8"):
        fast(x.repeat(2, 1), **keywords)


def test_scatters_are_compiled(torch):
    def forward(x, at, rows):
        each = at[:, None].expand_as(rows)
        return [
            x.index_add(0, at, rows, alpha=2),
            x.index_put((at - 5,), rows, accumulate=True),
            x.T.index_copy(1, at[:1], rows[:1].T),
            x.scatter(0, each, 7.0),
            x.scatter_reduce(0, each, rows, "amax", include_self=False),
            x.index_put((x > 0,), torch.tensor(-1.0)),
        ]

    model, x, rows = model_of(torch, forward), torch.randn(5, 4), torch.randn(3, 4)
    fast = eqsat.compile(model, x, torch.tensor([0, 4, 2]), rows, **QUICK)
    assert not fast.notes
    agrees(torch, fast, model, x, torch.tensor([3, 1, 3]), rows)
    both_raise(fast, model, "index outside", x, torch.tensor([3, 5, 3]), rows)


def test_a_transposed_convolution_is_right_for_any_weights(torch):
    layer = torch.nn.ConvTranspose3d(2, 4, 2, (3, 2, 1), 1, (2, 1, 0), 2, dilation=4)

    def forward(x, w):
        return layer(x), torch.nn.functional.conv_transpose2d(x[0], w, stride=3)

    model = model_of(torch, forward, layer)
    x, w = torch.randn(2, 2, 4, 4, 4), torch.randn(4, 2, 3, 2)
    fast = eqsat.compile(model, x, w, **QUICK)
    assert not fast.notes
    w[0, 1, 2, 0] = torch.nan
    agrees(torch, fast, model, x, w)


def test_other_ops_run_on_pytorch_between_compiled_parts(torch, tmp_path):
    nn, layer = torch.nn, torch.nn.Linear(9, 16)
    bag, window = nn.EmbeddingBag(20, 4, mode="sum"), torch.hann_window(16)

    def forward(sound, ids, offsets):
        frames = torch.stft(sound * 2, 16, window=window, return_complex=True).abs().T
        loud = layer(frames[frames[:, 0] > 3]).relu()
        small = nn.functional.interpolate(
            frames[None, None], (3, 4), mode="bilinear", antialias=True
        )
        return loud, loud.sum(0), small + 1, bag(ids, offsets), sound

    model, ids = model_of(torch, forward, layer, bag), torch.randint(20, (9,))
    example = torch.randn(60), ids, torch.tensor([0, 2, 5])
    shapes = [({0: torch.export.Dim.AUTO}, None, None)]
    for _ in range(2):  # the second comes from the cache
        fast = eqsat.compile(model, *example, dynamic_shapes=shapes, **QUICK)
        [note] = fast.notes
        assert note.startswith("PyTorch runs these ops") and "aten.stft" in note
        for sound in (torch.randn(91), torch.zeros(40)):
            agrees(torch, fast, model, sound, ids, torch.tensor([0, 4, 8]))
    assert fast(*example)[-1].data_ptr() != example[0].data_ptr()
    both_raise(
        fast, model, "layers.1: aten._embedding_bag", sound, ids + 20, example[2]
    )
    assert fast.result.report()["validated"]
    with pytest.raises(eqsat.Error, match=r"cannot be saved .* needs PyTorch for"):
        fast.save(tmp_path / "model.vmfb")


def test_recurrent_layers_take_any_length(torch):
    rnn, gru = torch.nn.utils.rnn, torch.nn.GRU(4, 6, batch_first=True)
    lstm = torch.nn.LSTM(4, 3, bidirectional=True)

    def forward(x, lengths, long):
        y, state = gru(rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=False))
        return rnn.pad_packed_sequence(y, True, total_length=5), state, lstm(long)

    model, x = model_of(torch, forward, gru, lstm), torch.randn(3, 5, 4)
    shapes = [(None, None, {0: torch.export.Dim.AUTO})]
    example = x, torch.tensor([5, 2, 3]), torch.randn(7, 2, 4)
    fast = eqsat.compile(
        model, *example, dynamic_shapes=shapes, target="numpy", **QUICK
    )
    agrees(torch, fast, model, x, torch.tensor([1, 4, 4]), torch.randn(11, 2, 4))


def test_an_op_that_the_back_end_gets_wrong_stays_with_pytorch(torch):
    target = find_target("numpy")

    def lower(term):
        is_tanh = term.op is eqsat.ops.tanh
        return eqsat.ops.sin(*term.args) if is_tanh else target.dialect.lower(term)

    dialect = dataclasses.replace(target.dialect, lower=lower)
    model, x = model_of(torch, lambda x: (x * x).tanh() + x), torch.randn(8)
    with pytest.warns(
        UserWarning, match="left aten.tanh to PyTorch: on NumPy it differs"
    ):
        fast = eqsat.compile(
            model, x, target=dataclasses.replace(target, dialect=dialect), **QUICK
        )
    agrees(torch, fast, model, x * 2)


def test_sizes_that_the_example_has_equal_stay_equal_in_the_check(torch):
    lengths = []

    def forward(*cache):
        lengths.append({x.shape[0] for x in cache if isinstance(x.shape[0], int)})
        return sum(x.sum(0) for x in cache)

    cache = [torch.randn(6, 2) for _ in range(5)]
    shapes = [tuple({0: torch.export.Dim.AUTO} for _ in cache)]
    eqsat.compile(
        model_of(torch, forward), *cache, dynamic_shapes=shapes, target="numpy", **QUICK
    )
    assert max(map(len, lengths)) == 1 and len(set().union(*lengths)) > 2


def test_made_up_inputs_keep_the_order_of_the_example():
    from eqsat.compare import variants

    rng, offsets = np.random.default_rng(0), np.array([0, 2, 2, 5, 9])
    assert variants.shuffled(offsets, rng).tolist() == offsets.tolist()
    for size in (2, 5, 30):
        drawn = variants.redrawn(offsets, [size], rng).tolist()
        assert drawn == sorted(drawn) and (drawn[0], drawn[-1]) == (0, 9)
    assert sorted(variants.redrawn(np.array([2, 0, 3, 1]), [4], rng)) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("remainder", marks=pytest.mark.long),
        "index_fill",
        "nn.functional.avg_pool2d",
    ],
)
def test_a_sample_of_the_sweep(torch, name):
    from sweeping.cases import operators
    from sweeping.trial import tried

    found = tried(operators()[name]())
    assert found.counts["compiled"] > 5
    assert not (found.wrong or found.retreats or found.refusals)
