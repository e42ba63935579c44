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
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from eqsat import cores, files, formats, progress, scratch
from eqsat import rules as catalogue
from eqsat.bisection import retreat
from eqsat.compare.graphs import RecordedGraph
from eqsat.compare.runnable import Runnable
from eqsat.compiling.bench import Bench, Executable
from eqsat.compiling.budgeted import Samples, within_budget
from eqsat.compiling.cache import ProgramCache, key_of
from eqsat.compiling.compiled import Compiled
from eqsat.compiling.contest import Contest, PlainIsWrong
from eqsat.compiling.module_subject import ModuleSubject
from eqsat.compiling.optimizer import Optimizer, selected
from eqsat.compiling.outcome import Outcome
from eqsat.compiling.runtime_subject import RuntimeSubject
from eqsat.compiling.subject import Reference, Subject, is_tensor
from eqsat.errors import Error
from eqsat.formats import Plan, Step
from eqsat.ir.exclusive import exclusive
from eqsat.ir.graph import Graph
from eqsat.module import Module, load
from eqsat.precision.budget import budget_of
from eqsat.result import Result
from eqsat.search.settings import amount, numerics_of
from eqsat.targets import TARGETS, Default, find_target, rates_of, target_for
from eqsat.targets import profile as profiles
from eqsat.targets.backend import Backend
from eqsat.targets.target import Target

_IREE = Default("iree")


def compile(
    model: Any,
    /,
    *examples: Any,
    target: str | Target = _IREE,
    threads: int | None = None,
    dynamic_shapes: Any = None,
    measure: bool = True,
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
) -> Compiled:
    """The fastest program for `model` that the back end was seen to get right.

    `model` is a `torch.nn.Module`, an `ExportedProgram`, a `Module` or a path. It is
    followed by example arguments, and any keyword that is not eqsat's is one of those.
    For an ONNX model, the default target is "onnxruntime".
    """
    if isinstance(model, str | os.PathLike):
        target = target_for(target, formats.named_by(str(model)))
    else:
        target = target_for(
            target, model._document.format if isinstance(model, Module) else None
        )
    chosen = target if isinstance(target, Target) else find_target(target, profile)
    chosen = chosen.compiled or chosen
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
    facts = [options.copy(), apply is None, measure, threads, *_machine(backend)]
    options["rules" if apply is None else "apply"] = chosen_rules
    with progress.shown(), _sparing_old_objects(), scratch.workspace() as folder:
        subject = _subject(
            model, examples, keyword_examples, dynamic_shapes, function, chosen
        )
        references = [subject.example(), *_own_references(subject, inputs)]
        key, given = None, Samples(subject, budget) if budget else None
        # Nothing tells whether a user's own rule, target or metric is still the same.
        is_known = isinstance(target, str) and metric is None
        if is_known and all(map(catalogue.is_built_in, chosen_rules)):
            facts += [max_error, given and given.digests]
            facts += [target, rates_of(chosen, profile)]
            facts += [[rule.name for rule in chosen_rules]]
            facts += [[x.shape for x in references[0].inputs]]
            key = key_of(facts, subject.fingerprint())
        evaluated = functools.partial(_evaluated, subject, chosen)
        bench = Bench(subject, backend, threads, folder, references, evaluated)
        with contextlib.closing(bench):
            compiled = _compiled(bench, chosen, options, measure, given, key)
    _give_back_memory()
    for fault in compiled._outcome.faults:
        warnings.warn(f"eqsat {fault}", stacklevel=2)
    return compiled


def _evaluated(subject: Subject, target: Target) -> Runnable:
    module = subject.module(target)
    if runtime := module._document.runtime:
        with exclusive():
            return RecordedGraph(runtime.recorded(lambda _: True, (), hopeful=False))
    return module._runnable(subject.function)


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


def _compiled(
    bench: Bench,
    target: Target,
    options: Mapping[str, Any],
    measure: bool,
    samples: Samples | None,
    key: str | None,
) -> Compiled:
    subject, backend, example = bench.subject, bench.backend, bench.references[0]
    cache, path = ProgramCache(backend.suffixes), bench.new_path()
    finished = functools.partial(
        Compiled, subject, backend, bench.threads, example.inputs
    )
    optimizer_for = functools.partial(Optimizer, subject, target, options, example)
    if key and (known := cache.get(key, path)):
        program = bench.checked(Executable(path, _plan_of(known, subject, target)))
        if not bench.fault(program, known.limit):
            return finished(
                program,
                known,
                lambda: optimizer_for(known.avoided)(known.left_out, known.tuned),
            )
    result, program, outcome = _searched(bench, target, optimizer_for, options, measure)
    if samples:
        optimizer = optimizer_for(outcome.avoided)
        program = within_budget(samples, bench, optimizer, result, program, outcome)
    if key:
        cache.put(key, program.path, outcome)
    return finished(program, outcome, lambda: result)


def _plan_of(
    known: Outcome, subject: Subject, target: Target
) -> tuple[Plan, Graph] | None:
    if not known.plan:
        return None
    steps, results = known.plan
    graph = subject.module(target, known.avoided)._document.read()[subject.function]
    return Plan([Step(*step) for step in steps], results), graph


def _searched(
    bench: Bench,
    target: Target,
    optimizer_for: Callable[[Sequence[str]], Optimizer],
    options: Mapping[str, Any],
    measure: bool,
) -> tuple[Result, Executable, Outcome]:
    """The contest, with those kinds of op left to the framework that have to be."""
    subject, optimizer = bench.subject, optimizer_for(())
    bench.references += subject.others()
    # A back end rounds in its own way, so even exact numerics get the usual tolerance.
    numerics = numerics_of("relaxed", options["tolerance"])
    limit = optimizer.module._runnable(subject.function).limit(numerics)
    contest = Contest(bench, optimizer, limit)
    try:
        result, program, outcome = contest.run(measure)
    except PlainIsWrong as first:
        contest, avoided = retreat(
            contest,
            Contest.plain_fault,
            Contest.labels,
            lambda labels: Contest(bench, optimizer_for(labels), limit),
        )
        if contest.plain_fault():
            raise Error(
                f"cannot compile {subject.name}, even without rewrites: {first}"
            ) from None
        result, program, outcome = contest.run(measure)
        outcome.avoided = [*avoided]
        outcome.faults[:0] = (
            f"left {label} to {subject.framework}: {why}"
            for label, why in avoided.items()
        )
    if outcome.foreign:
        outcome.notes.append(
            f"{subject.framework} runs these ops, between compiled parts: {outcome.foreign}"
        )
    return result, program, outcome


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
        if kwargs:
            raise Error(f"compile has no keyword {next(iter(kwargs))!r}")
        if dynamic_shapes is not None:
            raise Error(
                "dynamic_shapes is for PyTorch; a module's types say what is dynamic"
            )
        module = model if isinstance(model, Module) else load(model)
        if module._document.runtime:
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


def _own_references(subject: Subject, inputs: Any) -> list[Reference]:
    if isinstance(inputs, Mapping):
        inputs = inputs.get(subject.function)
    if isinstance(inputs, np.ndarray) or is_tensor(inputs):
        inputs = [inputs]
    return [] if inputs is None else [subject.reference("the given inputs", inputs)]
