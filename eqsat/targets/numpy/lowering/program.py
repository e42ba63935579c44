"""Compiles a module's functions when they are first needed, and runs them."""

from __future__ import annotations

import contextlib
import functools
import traceback
from collections.abc import Callable, Iterator, Sequence
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from eqsat import files
from eqsat.errors import Error, Unsupported
from eqsat.formats.mlir.program import Operation
from eqsat.ir.exclusive import exclusive
from eqsat.ir.types import Array
from eqsat.ir.value import Value, unsimplified
from eqsat.ir.walks import postorder
from eqsat.ops.constants import NAMESPACE
from eqsat.targets.numpy.lowering import control, memory, source, structured  # noqa: F401
from eqsat.targets.numpy.lowering.arguments import accept
from eqsat.targets.numpy.lowering.lines import TICK, Line, Located, Lowerer
from eqsat.targets.numpy.lowering.printer import PlainPrinter, Printer, Text
from eqsat.targets.numpy.lowering.symbols import SymbolTable


class TooManySteps(Unsupported):
    """A run passed its `max_steps`."""


class _Code(NamedTuple):
    text: list[Text]
    code: CodeType
    callees: list[Operation]
    lines: list[Line]


class Outline(NamedTuple):
    """What a function computes, with all that it calls."""

    terms: list[Value]  #: operands first
    results: Sequence[Value]  #: none if it returns in several places
    steered: bool  #: whether it has loops, calls or dynamic sizes


class Program:
    """A module as NumPy code. Each run starts from the globals' first contents."""

    def __init__(self, root: Operation, plain: bool = False) -> None:
        self._root, self._is_plain = root, plain
        self._symbols = SymbolTable(root)
        self._compiled: dict[Operation, _Code] = {}
        #: Every function that has a body.
        self.functions = self._symbols.functions

    @functools.cached_property
    def plain(self) -> Program:
        """The module as validation runs it: with no simplifier and no choice of kernels.

        Only statements become code. Each term goes to the `evaluate` of a run.
        """
        return Program(self._root, plain=True)

    def entry(self, function: str | None) -> Operation:
        """The function of this name or, with none, the obvious one."""
        names = list(self.functions)
        if function is None:
            public = [
                name
                for name, op in self.functions.items()
                if op.attributes.get("sym_visibility", "public") == "public"
            ]
            choices = ["main"] if "main" in names else public or names
            if len(choices) == 1:
                return self.functions[choices[0]]
        elif isinstance(function, str) and function in self.functions:
            return self.functions[function]
        if not names:
            raise Error("the module has no function with a body")
        problem = "name a function" if function is None else f"there is no {function!r}"
        listed = ", ".join(names[:20]) + ", ..." * (len(names) > 20)
        raise Error(f"{problem}; the module's functions are {listed}")

    def name_of(self, function: str | None) -> str:
        op = self.entry(function)
        return next(name for name, each in self.functions.items() if each is op)

    def run(
        self,
        function: str | None,
        inputs: Sequence[Any],
        max_steps: int | None = None,
        evaluate: Callable[..., Array] | None = None,
    ) -> list[Array]:
        """Evaluate a function. `max_steps` bounds loop iterations and calls."""
        op = self.entry(function)
        arguments = accept(op, inputs)
        compiled = self._reachable([op])
        steps = 0

        def tick() -> None:
            nonlocal steps
            steps += 1
            if max_steps is not None and steps > max_steps:
                raise TooManySteps(f"{op.location}: it takes over {max_steps} steps")

        namespace: dict[str, Any] = {"tick": tick, "evaluate": evaluate}
        try:
            found = self._load(op, compiled, namespace)(*arguments)
            results = (
                [] if found is None else found if type(found) is tuple else [found]
            )
            types = _result_types(op)
            return [
                np.array(r, order="C") if kind == "memref" else np.asarray(r)
                for r, kind in zip(results, types, strict=True)
            ]
        except Error:
            raise
        except Exception as error:
            raise _fault(error, op, compiled) from error
        finally:
            namespace.clear()

    def outline(self, function: str | None) -> Outline:
        compiled = list(self._reachable([self.entry(function)]).values())
        lines = [line for each in compiled for line in _walk(each.lines)]
        roots = [v for line in lines for v in line.operands if isinstance(v, Value)]
        exits = [x for x in _walk(compiled[0].lines) if x.origin.name == "func.return"]
        returned = exits[0].operands if len(exits) == 1 else ()
        return Outline(
            postorder(roots, constants=False),
            [v for v in returned if isinstance(v, Value)],
            any(line.binds or line.text == TICK for line in lines),
        )

    def _load(
        self,
        op: Operation,
        compiled: dict[Operation, _Code],
        namespace: dict[str, Any],
    ) -> Callable[..., Any]:
        symbols = self._symbols
        with exclusive():
            namespace.update({**NAMESPACE, **symbols.weights, "terms": symbols.terms})
            namespace.update({name: f for f, name in symbols.kernels.items()})
            first = dict(symbols.globals)
        for name, expression in first.items():
            namespace[name] = eval(expression, namespace)
        for each in compiled.values():
            exec(each.code, namespace)
        return namespace[symbols.names[op]]  # type: ignore[no-any-return]

    def save(self, path: files.PathLike) -> None:
        """Write source that runs without eqsat, and its weights beside it."""
        source.save(path, self._texts(), self._symbols)

    def source(self) -> str:
        """The same source, with its weights inside."""
        return source.with_weights(self._texts(), self._symbols)

    def _texts(self) -> list[list[Text]]:
        compiled = self._reachable(list(self.functions.values()))
        return [compiled[op].text for op in self.functions.values()]

    def _reachable(self, functions: list[Operation]) -> dict[Operation, _Code]:
        found: dict[Operation, _Code] = {}
        with exclusive():
            for op in functions:
                if op not in found:
                    if op not in self._compiled:
                        self._compiled[op] = self._compile(op)
                    found[op] = self._compiled[op]
                    functions += found[op].callees
        return found

    def _compile(self, op: Operation) -> _Code:
        lowerer = Lowerer(self._symbols, op, op)
        try:
            with unsimplified() if self._is_plain else contextlib.nullcontext():
                control.function(lowerer)
                text = (PlainPrinter if self._is_plain else Printer)(lowerer).print()
            lines = "\n".join(line.source for line in text)
            code = compile(lines, f"<eqsat {op.id}>", "exec")
        except (RecursionError, SyntaxError, MemoryError) as error:
            reason = "it is too large or too deeply nested"
            raise Located(
                f"{op.location}: cannot evaluate {op.name}: {reason}"
            ) from error
        except (ArithmeticError, IndexError, ValueError) as error:  # in a constant
            raise Error(f"{lowerer.op.location}: {lowerer.op.name}: {error}") from error
        return _Code(text, code, lowerer.callees, lowerer.lines)


def _walk(lines: Sequence[Line]) -> Iterator[Line]:
    for line in lines:
        yield line
        yield from _walk(line.body or ())


def _result_types(function: Operation) -> list[str]:
    exits = (block.operations[-1] for block in function.blocks)
    last = next(op for op in exits if op.name == "func.return")
    return [ssa.type.kind for ssa in last.operands]


def _fault(error: Exception, op: Operation, compiled: dict[Operation, _Code]) -> Error:
    """An exception from generated code, as an error at the op that raised it."""
    texts = {each.code.co_filename: each.text for each in compiled.values()}
    for frame, line in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_filename in texts:
            op = texts[frame.f_code.co_filename][line - 1].origin
    return Error(f"{op.location}: {op.name} failed: {error or type(error).__name__}")
