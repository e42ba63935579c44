"""The calls to try for each operator: PyTorch's samples, and some of Core ATen's that it lacks."""

import contextlib
import functools
import itertools
import random
from typing import Any, NamedTuple

import torch
from torch.utils import _pytree as pytree

aten = torch.ops.aten
#: For each type, how many of an operator's samples are taken.
TYPES = {
    torch.float32: 4,
    **dict.fromkeys([torch.float64, torch.float16, torch.bfloat16, torch.complex64], 1),
    **dict.fromkeys([torch.int64, torch.int32, torch.int16, torch.int8], 1),
    **dict.fromkeys([torch.uint8, torch.bool], 1),
}
_MOST_SAMPLES, _MOST_ELEMENTS = 40, 20_000
#: On these, eager PyTorch itself returns unset memory, crashes, or asks for gigabytes.
_SPARED = {
    "_polynomial_": ("NaN",),
    "linalg.eig": ("NaN", "infinities"),
    "bincount": ("large", "infinities"),
}


class Case(NamedTuple):
    """A call, as a function of the tensors among its arguments."""

    function: Any
    tensors: list
    dtype: torch.dtype
    text: str
    spared: tuple = ()  #: the kinds of input that it is not given

    def __call__(self, *tensors):
        found = pytree.tree_leaves(self.function(*tensors))
        return [x for x in found if torch.is_tensor(x)] or [torch.tensor(found)]


def _case(op, dtype, args, kwargs):
    leaves, spec = pytree.tree_flatten((args, kwargs))
    places = [i for i, leaf in enumerate(leaves) if torch.is_tensor(leaf)]

    def function(*tensors):
        given = dict(zip(places, tensors, strict=True))
        filled = [given.get(i, leaf) for i, leaf in enumerate(leaves)]
        args, kwargs = pytree.tree_unflatten(filled, spec)
        return op(*args, **kwargs)

    shown = pytree.tree_map_only(
        torch.Tensor, lambda x: f"{x.dtype}{list(x.shape)}"[6:], (args, kwargs)
    )
    tensors = [leaves[i].detach().clone().contiguous() for i in places]
    return Case(function, tensors, dtype, str(shown)[:200].replace("'", ""))


def _is_function_of_its_inputs(case):
    """Random and uninitialized results are not, and eqsat refuses to write to an input."""
    runs = []
    for seed in range(2):
        torch.manual_seed(seed)
        given = [x.clone() for x in case.tensors]
        runs.append([*case(*given), *given])
    exact = functools.partial(
        torch.testing.assert_close, rtol=0, atol=0, equal_nan=True
    )
    exact(*runs)
    exact(runs[0][len(runs[0]) - len(case.tensors) :], case.tensors)
    return all(x.layout is torch.strided for x in runs[0])


def _from_samples(info):
    for dtype, count in TYPES.items():
        if dtype not in info.supported_dtypes("cpu"):
            continue
        torch.manual_seed(0)
        samples = [*itertools.islice(info.sample_inputs("cpu", dtype), _MOST_SAMPLES)]
        random.Random(f"{info.name}{dtype}").shuffle(samples)
        found = []
        for sample in samples:
            with contextlib.suppress(Exception):  # PyTorch itself fails on it
                case = _case(
                    info.op, dtype, (sample.input, *sample.args), sample.kwargs
                )
                spared = (kinds for word, kinds in _SPARED.items() if word in info.name)
                case = case._replace(spared=next(spared, ()))
                sizes = [x.numel() for x in case.tensors]
                if sum(sizes) < _MOST_ELEMENTS and _is_function_of_its_inputs(case):
                    found.append((min(max(sizes, default=2), 2), case))
            if sum(size == 2 for size, _ in found) >= count:
                break
        # Samples of no or one element show little, so only one of those comes along.
        trivial = [case for size, case in found if size < 2][: count > 1]
        yield from [case for size, case in found if size == 2] + trivial


def _without_seed(info):
    """The operator itself, where PyTorch's tests make it repeatable by a seed."""
    names = getattr(getattr(info.op, "__code__", None), "co_names", ())
    if "wrapper_set_seed" in names:
        with contextlib.suppress(AttributeError):
            info.op = functools.reduce(getattr, info.name.split("."), torch)
    return info


def _core_samples():
    """For ops of Core ATen that no sample of `op_db` comes down to."""
    r, ones, every = torch.randn, [1, 1], [True] * 3
    image, half, window = r(1, 2, 4, 4), r(1, 2, 2, 2), ([2, 2], [2, 2], [0, 0])
    _, winners = aten.max_pool2d_with_indices(image, *window)
    return {
        "_adaptive_avg_pool2d_backward": (aten._adaptive_avg_pool2d_backward, half, image),
        "avg_pool2d_backward": (aten.avg_pool2d_backward, half, image, *window, False, True, None),
        "max_pool2d_with_indices_backward": (lambda g, x: aten.max_pool2d_with_indices_backward(g, x, *window, ones, False, winners), half, image),
        "convolution_backward": (aten.convolution_backward, half, image, r(2, 2, 3, 3), [2], ones, [0, 0], ones, False, [0, 0], 1, every),
        "embedding_dense_backward": (aten.embedding_dense_backward, r(3, 2), torch.tensor([0, 3, 0]), 4, -1, False),
        "native_group_norm_backward": (aten.native_group_norm_backward, r(1, 2, 4, 4), image, r(1, 2), r(1, 2), r(2), 1, 2, 16, 2, every),
        "native_layer_norm_backward": (aten.native_layer_norm_backward, r(3, 4), r(3, 4), [4], r(3, 1), r(3, 1), r(4), r(4), every),
        "_embedding_bag": (lambda x: aten._embedding_bag(x, torch.tensor([0, 3, 1]), torch.tensor([0, 2]))[0], r(4, 3)),
        "bitwise.Scalar": (lambda x: [f.Scalar(x.long(), 5) for f in (aten.bitwise_and, aten.bitwise_or, aten.bitwise_xor)], 9 * r(5)),
        "col2im": (aten.col2im, r(1, 8, 9), [4, 4], [2, 2], ones, [0, 0], ones),
        "div.Scalar_mode": (lambda x: aten.div.Scalar_mode(x, 0.25, rounding_mode="floor"), r(5)),
        "scatter.value": (lambda x: aten.scatter.value(x, 0, torch.tensor([3, 0]), 7), r(5)),
        "native_dropout": (aten.native_dropout, image, 0.5, False),
        "atan2.out": (lambda y, x: torch.atan2(y, x, out=torch.empty(5)), r(5), r(5)),
        "resize_": (lambda x: (x + 1).resize_(2, 3), r(8)),
        "rand": (lambda x: x * (torch.rand(5) < 1), r(5)),
        "randn": (lambda x: x * torch.randn(5).isfinite(), r(5)),
        "randperm": (lambda x: x * torch.randperm(5).sum(), r(5)),
        "empty": (lambda x: torch.empty(5).copy_(x) + torch.empty_strided([5], [1]).fill_(2), r(5)),
        "_local_scalar_dense": (lambda x: x * x[0].item(), r(5)),
        "sym_size": (lambda x: _of_sizes(x[x > 0]), r(9)),
    }  # fmt: skip


def _of_sizes(x):
    numbers = (
        aten.sym_size.int(x, 0),
        aten.sym_numel.default(x),
        aten.sym_stride.int(x, 0),
    )
    offset = aten.sym_storage_offset.default(x)
    return x + sum(numbers) + offset, x * aten.sym_is_contiguous.default(x)


@functools.cache
def operators():
    """For each operator's name, a function that gives its cases."""
    from torch.testing._internal.common_methods_invocations import op_db

    torch.manual_seed(0)
    own = {
        f"aten.{name}": lambda op=op, args=args: [_case(op, torch.float32, args, {})]
        for name, (op, *args) in _core_samples().items()
    }
    # These give memory as they find it, which may well be the same twice.
    infos = (_without_seed(info) for info in op_db if "empty" not in info.name)
    return {info.full_name: lambda i=info: [*_from_samples(i)] for info in infos} | own


def core_aten():
    """The names of its ops."""
    names = (n[6:] for n in torch._C._dispatch_get_all_op_names() if n[:6] == "aten::")
    parts = (name.partition(".") for name in names)
    ops = (getattr(getattr(aten, name), each or "default") for name, _, each in parts)
    return {op.__name__ for op in ops if torch.Tag.core in op.tags}
