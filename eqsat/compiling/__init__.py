"""From a model to a callable that was checked and timed where it runs."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import gc
import os
import platform
import sys
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from eqsat import cores, files, formats, progress, whole
from eqsat import rules as catalogue
from eqsat.compiling.job import Job
from eqsat.compiling.machines import target_on
from eqsat.compiling.module_subject import ModuleSubject
from eqsat.compiling.optimizer import selected
from eqsat.compiling.runtime_subject import RuntimeSubject
from eqsat.compiling.subject import Subject
from eqsat.errors import Error
from eqsat.loader.programs import Model
from eqsat.module import Module, load
from eqsat.precision.budget import Budget, budget_of
from eqsat.search.settings import amount, numerics_of
from eqsat.targets import TARGETS, Default, find_target, rates_of, target_for
from eqsat.targets import profile as profiles
from eqsat.targets.backend import Backend
from eqsat.targets.iree.cpus import cpu_named
from eqsat.targets.target import Target

if TYPE_CHECKING:
    from eqsat.compiling.compiled import Compiled
    from eqsat.pytorch.traced import Traced
    from eqsat.result import Result

_IREE = Default("iree")


def compile(
    model: Any,
    /,
    *examples: Any,
    target: str | Target = _IREE,
    threads: int | None = None,
    dynamic_shapes: Any = None,
    measure: bool | None = None,
    cpu: str | None = None,
    max_error: float | None = None,
    samples: Iterable[Any] | None = None,
    metric: Callable[[Any, Any], float] | None = None,
    function: str | None = None,
    numerics: str = "relaxed",
    tolerance: float | None = None,
    rules: catalogue.Selection | None = None,
    apply: catalogue.Selection | None = None,
    validate: bool = True,
    inputs: Sequence[Any] | None = None,
    tune: bool = False,
    profile: files.PathLike | None = None,
    node_limit: int | None = None,
    time_limit: float | None = None,
    max_growth: float | None = None,
    **keyword_examples: Any,
) -> Any:
    """The fastest program for `model` that the back end was seen to get right.

    `model` is a `torch.nn.Module`, an `ExportedProgram`, a `Module` or a path. It is
    followed by example arguments, and any keyword that is not eqsat's is one of those.
    A model of `transformers` or a `SentenceTransformer` needs none, and then gives a
    stand-in for every size. For an ONNX model, the default target is "onnxruntime".
    """
    if isinstance(model, str | os.PathLike):
        target = target_for(target, formats.named_by(str(model)))
    else:
        target = target_for(
            target, model._document.format if isinstance(model, Module) else None
        )
    chosen = target if isinstance(target, Target) else find_target(target, profile)
    other = None if cpu is None else cpu_named(cpu)
    chosen = target_on(other, chosen.compiled or chosen)
    backend, threads = backend_of(chosen), cores.threads(threads)
    numerics_of(numerics, tolerance)
    budget = budget_of(max_error, samples, metric)
    options: dict[str, Any] = {
        "numerics": numerics,
        "tolerance": tolerance,
        "validate": validate,
        "tune": tune,
        "node_limit": amount("the node limit", node_limit),
        "time_limit": amount("the time limit", time_limit),
        "max_growth": max_growth,
    }
    chosen_rules = selected(chosen, {"rules": rules, "apply": apply})
    is_whole = whole.is_whole(model) and not (examples or keyword_examples)
    measure = not is_whole if measure is None else measure
    facts = [options.copy(), apply is None, measure, threads, other, *_machine(backend)]
    options["rules" if apply is None else "apply"] = chosen_rules
    # Nothing tells whether a user's own rule, target or metric is still the same.
    is_known = isinstance(target, str) and metric is None
    is_known = is_known and all(map(catalogue.is_built_in, chosen_rules))
    with progress.shown(), _sparing_old_objects():
        if is_known:
            facts += [target, rates_of(chosen, profile), [r.name for r in chosen_rules]]
        known = facts if is_known else None
        job = Job(chosen, backend, threads, other, measure, options, known)
        if is_whole:
            _refuse_for_whole(
                chosen, dynamic_shapes=dynamic_shapes, function=function, inputs=inputs
            )
            found = whole.compiled(model, functools.partial(_part, job), budget)
            again = functools.partial(_result_of, job, weakref.ref(model), budget)
            found._result = functools.cache(again)
        else:
            subject = _subject(
                model, examples, keyword_examples, dynamic_shapes, function, chosen
            )
            found = job(subject, budget, inputs)
    _give_back_memory()
    for fault in job.faults:
        warnings.warn(f"eqsat {fault}", stacklevel=2)
    return found


def _compiled_part(job: Job, traced: Traced, budget: Budget | None) -> Compiled:
    from eqsat.compiling.torch_subject import TorchSubject

    return job(TorchSubject(traced, job.target), budget)


def _part(job: Job, traced: Traced, budget: Budget | None) -> Model:
    return _compiled_part(job, traced, budget)._as_model()


class _Found(BaseException):
    """It carries the result of a whole model's first program past the work on the others."""


def _result_of(job: Job, held: Callable[[], Any], budget: Budget | None) -> Result:
    """A stand-in holds none of the model's weights, so the model is traced again."""
    if (model := held()) is None:
        raise Error("a stand-in's result needs the model itself; keep it in a variable")

    def build(traced: Traced, own: Budget | None) -> NoReturn:
        raise _Found(_compiled_part(job, traced, own).result)

    try:
        with progress.shown():
            whole.compiled(model, build, budget)
    except _Found as found:
        return found.args[0]  # type: ignore[no-any-return]
    raise AssertionError("every whole model has a program")


def _refuse_for_whole(target: Target, **keywords: Any) -> None:
    given = [name for name, value in keywords.items() if value is not None]
    if given or target.format == "onnx":
        what = f"{given[0]}=" if given else f"the target {target.name}"
        raise Error(f"{what} needs example inputs")


@contextlib.contextmanager
def _sparing_old_objects() -> Iterator[None]:
    """Python's collector would walk through all of PyTorch's objects again and again."""
    if is_ours := not gc.get_freeze_count():
        gc.freeze()
    try:
        yield
    finally:
        if is_ours:
            gc.collect()
            gc.unfreeze()


def _give_back_memory() -> None:
    """glibc keeps what was freed amid its heap, such as folded weights, unless it is asked."""
    with contextlib.suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)


def backend_of(target: Target) -> Backend:
    if target.backend is None:
        runnable = " or ".join(name for name, t in TARGETS.items() if t.backend)
        raise Error(f"the target {target.name} has no back end; compile for {runnable}")
    return target.backend


def _machine(backend: Backend) -> list[Any]:
    return [
        profiles.host_name(),
        profiles.host_features(),
        platform.system(),
        backend.versions(),
    ]


def _subject(
    model: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    dynamic_shapes: Any,
    function: str | None,
    target: Target,
) -> Subject:
    if isinstance(model, Module | str | os.PathLike):
        if dynamic_shapes is not None:
            raise Error(
                "dynamic_shapes is for PyTorch; a module's types say what is dynamic"
            )
        module = model if isinstance(model, Module) else load(model)
        runtime = module._document.runtime
        if unknown := kwargs.keys() - (runtime.shapes()[0] if runtime else ()):
            raise Error(f"compile has no keyword {min(unknown)!r}")
        if runtime:
            args = runtime.in_order(args, kwargs)
            return RuntimeSubject(module, args, function, target.format)
        return ModuleSubject(module, args, function)
    torch = sys.modules.get("torch")
    if not (
        torch and isinstance(model, torch.nn.Module | torch.export.ExportedProgram)
    ):
        raise Error(
            "compile takes a torch.nn.Module, an ExportedProgram, an eqsat.Module or a"
            f" path, not {type(model).__name__}"
        )
    from eqsat.compiling.torch_subject import TorchSubject
    from eqsat.pytorch.traced import Traced

    named = {} if function is None else {"function": function}
    return TorchSubject(
        Traced(model, args, {**kwargs, **named}, dynamic_shapes), target
    )
