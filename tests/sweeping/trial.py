"""One operator: its cases compiled as one model, and then called on other inputs."""

import contextlib
import itertools
import warnings
from collections import Counter
from dataclasses import dataclass, field

import torch
from torch.export import Dim
from torch.utils._python_dispatch import TorchDispatchMode

import eqsat
from sweeping.edges import KINDS, agreeing, limit_for, varied


@dataclass
class Finding:
    """How many cases were `compiled`, `fallen back` in part, or `refused`, and the faults."""

    counts: Counter = field(default_factory=Counter)
    is_usually_compiled: bool = False  #: whether a case of its first type, as f32, is
    refusals: list = field(default_factory=list)
    #: Ops that `compile` left out, as it saw the back end get them wrong or refuse them.
    retreats: list = field(default_factory=list)
    wrong: list = field(default_factory=list)
    aten: set = field(default_factory=set)
    foreign: set = field(default_factory=set)


class Together(torch.nn.Module):
    """Many cases as one model, since a compilation has a high price of its own."""

    def __init__(self, cases):
        super().__init__()
        self.cases = cases
        self.eval()

    def forward(self, inputs):
        return [case(*own) for case, own in zip(self.cases, inputs, strict=True)]


class _Seen(TorchDispatchMode):
    def __init__(self, names):
        super().__init__()
        self._names = names

    def __torch_dispatch__(self, op, _, args=(), kwargs=None):
        self._names.add(op.__name__)
        return op(*args, **kwargs or {})


class _Called(torch.overrides.TorchFunctionMode):
    """Ops on sizes never reach the dispatcher."""

    def __init__(self, names):
        super().__init__()
        self._names = names

    def __torch_function__(self, op, _, args=(), kwargs=None):
        self._names.add(getattr(op, "__name__", ""))
        return op(*args, **kwargs or {})


def _eagerly(case, tensors):
    with contextlib.suppress(Exception):
        return case(*(x.clone() for x in tensors))
    return None


def _precisely(case, tensors):
    """In f64, which settles what PyTorch's own rounding leaves open."""
    wide = [x.double() if x.is_floating_point() else x for x in tensors]
    return _eagerly(case, wide)


def _is_unsteady(case, tensors, want, limit):
    """Whether the inputs' last bits move PyTorch's own result past the limit."""
    for _ in range(4):
        moved = [
            x
            * (1 + torch.finfo(x.dtype).eps * torch.randint(-2, 3, x.shape)).to(x.dtype)
            if x.is_floating_point() or x.is_complex()
            else x
            for x in tensors
        ]
        found = _eagerly(case, moved) or []
        if [x.shape for x in found] != [x.shape for x in want]:
            return True
        floats = [pair for pair in zip(found, want, strict=True) if _is_float(pair[1])]
        if not all(agreeing(a, b, limit / 4).all() for a, b in floats):
            return True
    return False


def _is_float(x):
    return x.is_floating_point() or x.is_complex()


def _fault(case, kind, tensors, got, want):
    if [(x.shape, x.dtype) for x in got] != [(x.shape, x.dtype) for x in want]:
        return f"gives {[(x.dtype, [*x.shape]) for x in got]}"
    limit = limit_for([x for x in (*tensors, *want) if _is_float(x)])
    for i, (a, b) in enumerate(zip(got, want, strict=True)):
        if (right := agreeing(a, b, limit)).all():
            continue
        precise = _precisely(case, tensors)
        if precise and precise[i].shape == b.shape:
            right |= agreeing(a, precise[i].to(b.dtype), limit)
        is_mean = a.shape != tensors[0].shape or i > 0
        if kind == "infinities" and _is_float(b) and is_mean:
            # PyTorch's running means make NaN of an infinity, where a sum keeps it.
            right |= a.isinf() & b.isnan()
        if right.all() or (kind != "ties" and _is_unsteady(case, tensors, want, limit)):
            continue
        first = [x[~right].flatten()[:3].tolist() for x in (a, b)]
        given = [
            x[~right].flatten()[:3].tolist() for x in tensors if x.shape == b.shape
        ]
        return f"result {i} has {first[0]} for {first[1]}, from {given}"
    return ""


def _compare(fast, cases, with_indices, finding):
    examples = [case.tensors for case in cases]
    others = [*map(varied, cases, with_indices)]
    for kind in KINDS:
        inputs = [each[kind] for each in others]
        wanted = [*map(_eagerly, cases, inputs)]
        for i in (i for i, want in enumerate(wanted) if want is None):
            with contextlib.suppress(eqsat.Error):
                fast([*examples[:i], inputs[i], *examples[i + 1 :]])
                finding.wrong.append(f"{cases[i].text}, {kind}: raises no error")
            inputs[i], wanted[i] = examples[i], _eagerly(cases[i], examples[i])
        before = [x.clone() for x in itertools.chain(*inputs)]
        try:
            found = fast(inputs)
        except eqsat.Error as error:
            finding.wrong.append(f"{kind}: {error}")
            continue
        after = [*itertools.chain(*inputs)]
        torch.testing.assert_close(after, before, rtol=0, atol=0, equal_nan=True)
        for case, *rest in zip(cases, inputs, found, wanted, strict=True):
            if fault := _fault(case, kind, *rest):
                finding.wrong.append(f"{case.text}, {kind}: {fault}")


def _needing_pytorch(fast):
    """The positions of the cases whose results depend on an op that PyTorch runs."""
    from eqsat.ir.walks import postorder

    graph = fast._subject.model.last_graph
    tainted = {x for n in graph.nodes if n.is_opaque for x in n.results}
    is_foreign = [not tainted.isdisjoint(postorder([x])) for x in graph.results]
    marks = fast._subject._trace.nesting.around(is_foreign)
    return {i for i, own in enumerate(marks) if any(own)}


def _try(cases, dynamic, finding, options):
    inputs = [case.tensors for case in cases]
    axes = [[dict.fromkeys(range(x.dim()), Dim.AUTO) for x in own] for own in inputs]
    try:
        fast = eqsat.compile(
            Together(cases),
            inputs,
            dynamic_shapes=[axes] if dynamic else None,
            **{"threads": 1, "measure": False, **options},
        )
    except eqsat.Error as error:
        if len(cases) > 1:
            for half in (cases[: len(cases) // 2], cases[len(cases) // 2 :]):
                _try(half, dynamic, finding, options)
        else:
            finding.counts["refused"] += 1
            finding.refusals.append(f"{cases[0].text}: {' '.join(str(error).split())}")
        return
    foreign = _needing_pytorch(fast)
    finding.counts["compiled"] += len(cases) - len(foreign)
    finding.counts["fallen back"] += len(foreign)
    usual = (i for i, case in enumerate(cases) if case.dtype is cases[0].dtype)
    finding.is_usually_compiled |= not foreign.issuperset(usual)
    finding.retreats += fast._outcome.faults
    finding.foreign.update(
        op.split()[0] for op in fast._outcome.foreign.split(", ") if op
    )
    nodes = fast._subject.model.program.graph.nodes
    finding.aten.update(getattr(node.target, "__name__", "") for node in nodes)
    # PyTorch's own kernels may crash on a bad index, where they are what runs.
    is_safe = not any("unsafe" in op for op in finding.aten)
    _compare(
        fast, cases, [is_safe and i not in foreign for i in range(len(cases))], finding
    )


def tried(cases, dynamic=False, **options):
    finding = Finding()
    torch.manual_seed(0)
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if cases:
            _try(cases, dynamic, finding, options)
        with _Seen(finding.aten), _Called(finding.aten):
            for case in cases:
                case(*case.tensors)
    return finding
