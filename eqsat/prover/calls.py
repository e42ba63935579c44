"""Runs a rule's own Python on symbols. A call that is not known to be safe ends the proof."""

from __future__ import annotations

import collections
import functools
import itertools
import math
import operator
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any

import numpy as np

from eqsat.egraph.numerics import Numerics
from eqsat.egraph.rule import Function
from eqsat.formats.mlir.linalg.form import Operand
from eqsat.ir import roles
from eqsat.ir.value import Op
from eqsat.prover import comparisons, terms
from eqsat.prover.any_op import Declared
from eqsat.prover.cases import Varying
from eqsat.prover.comparisons import Bag, are_open, is_plain
from eqsat.prover.forms import AnyMap
from eqsat.prover.instrument import Hooks, Site
from eqsat.prover.paths import NoProof
from eqsat.prover.stand_ins import stand_ins
from eqsat.prover.symbols import Unknown
from eqsat.prover.tables import Comprehension, Table
from eqsat.prover.tensors import World

#: These reach their arguments only through methods that the symbols define or refuse.
_SAFE = (
    *(len, zip, tuple, list, enumerate, reversed, sorted, any, all, sum, range, abs),
    *(bool, next, iter, map, filter, divmod, math.prod, functools.reduce),
    *(operator.add, operator.sub, operator.mul, collections.Counter),
    *(itertools.accumulate, itertools.product, itertools.pairwise, itertools.chain),
    *(functools.partial, Numerics, Operand),
)
_OWNERS = (list, tuple, dict, collections.Counter)
_CACHED = type(functools.cache(len))


def _library_of(function: Any) -> str:
    if isinstance(function, np.ufunc) or isinstance(
        getattr(function, "__self__", None), np.ndarray
    ):
        return "numpy"
    return (getattr(function, "__module__", None) or "builtins").partition(".")[0]


class Calls(Hooks):
    def __init__(self, world: World) -> None:
        self._world, self._path = world, world.path
        self._copies: dict[FunctionType, FunctionType | None] = {}
        self._stand_ins = stand_ins(world)
        #: For each comprehension under way, what is known of that which it runs over.
        self._open: list[Comprehension | Unknown | None] = []

    def stateful(self) -> None:
        raise NoProof("it catches exceptions, or keeps state")

    def text(self, *parts: Any) -> Any:
        return super().text(*parts) if is_plain(parts) else Unknown(self._path)

    def compare(self, site: Site, kind: str, a: Any, b: Any) -> Any:
        return comparisons.compare(self._world.cases, kind, a, b)

    def item(self, container: Any, key: Any) -> Any:
        if isinstance(key, Varying) or isinstance(container, Varying):
            if are_open([container, key]):
                return self._world.cases.map(operator.getitem, container, key)
            key = self._world.cases.split(key)
        return container[key]

    def items(self, iterable: Any) -> Any:
        if isinstance(iterable, Table) and iterable.ndim == 1:
            self._open.append(each := Comprehension(iterable))
            return [each.entry]
        self._open.append(iterable if isinstance(iterable, Unknown) else None)
        return () if isinstance(iterable, Unknown) else iterable

    def listed(self, made: list[Any], is_plain: bool, is_set: bool) -> Any:
        if (source := self._open.pop()) is None:
            return self.callee(set)(made) if is_set else made
        if isinstance(source, Comprehension):
            return source.result(made[0] if is_plain and not is_set else None)
        return Unknown(self._path)

    def call(self, function: Any, *args: Any) -> Any:
        return self.callee(function)(*args)

    def callee(self, function: Any) -> Any:
        world, owner = self._world, getattr(function, "__self__", None)
        if isinstance(function, Unknown | Declared):
            return function
        if isinstance(owner, Unknown | AnyMap | Declared):
            return function
        if isinstance(function, Varying):
            return self._varying(function)
        if isinstance(function, Op):
            return functools.partial(terms.applied, world, function)
        if isinstance(function, Function):
            return functools.partial(terms.elementwise, function.op, function.attrs)
        if isinstance(function, functools.partial):
            inner = self.callee(function.func)
            return functools.partial(inner, *function.args, **function.keywords)
        if isinstance(function, MethodType):
            if isinstance(owner, tuple) and function.__name__ == "_replace":
                return function
            return functools.partial(self.callee(function.__func__), owner)
        if isinstance(function, BuiltinMethodType) and type(owner) in _OWNERS:
            return functools.partial(self._safely, function)
        if function in self._stand_ins:
            return functools.partial(self._stood_in, function)
        if function in _SAFE or (
            isinstance(function, type) and hasattr(function, "_fields")
        ):
            return functools.partial(self._safely, function)
        if getattr(function, "__module__", None) == roles.__name__:
            return functools.partial(self._plainly, function)
        if isinstance(function, _CACHED):
            return self.callee(function.__wrapped__)
        if not isinstance(function, FunctionType) or _library_of(function) == "numpy":
            return functools.partial(self._library, function)
        if function not in self._copies:
            self._copies[function] = self.copy(function)
        if not self._copies[function]:
            raise NoProof(f"the source of {function.__name__} cannot be read")
        return self._copies[function]

    def _varying(self, function: Varying) -> Any:
        cases = self._world.cases
        if (
            cases.map(
                lambda f: (
                    isinstance(f, Op) and f.family == "elementwise" and not f.attr_names
                ),
                function,
            )
            is True
        ):
            return functools.partial(terms.elementwise, function, ())
        return self.callee(function.settled())

    def _stood_in(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        found = self._stand_ins[function](*args, **kwargs)
        if found is not NotImplemented:
            return found
        plainly = self._safely if function in (*_SAFE, min, max) else self._library
        return plainly(function, *args, **kwargs)

    def _safely(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        looks_up = getattr(function, "__name__", "") == "get"
        if (looks_up or function in (abs, min, max)) and are_open(args) and not kwargs:
            return self._world.cases.map(function, *args)
        if function in (map, filter, functools.reduce):
            args = (args[0] and self.callee(args[0]), *args[1:])
        elif function is itertools.accumulate and (args[1:] or kwargs.get("func")):
            raise NoProof("it accumulates with a function")
        elif function in (any, all, len) and isinstance(args[0], Unknown | Bag):
            return Unknown(self._path)
        kwargs |= {"key": self.callee(kwargs["key"])} if kwargs.get("key") else {}
        return function(*args, **kwargs)

    def _plainly(self, function: Any, *args: Any) -> Any:
        if not is_plain(args):
            raise NoProof(f"it calls {function.__name__} on a size")
        return function(*args)

    def _library(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        given = [*args, *kwargs.values()]
        known = _library_of(function) in ("numpy", "math")
        if known or _library_of(function) == "builtins":
            if is_plain(given):
                return function(*args, **kwargs)
            if (
                are_open(args)
                and not kwargs
                and not isinstance(function, BuiltinMethodType)
            ):
                return self._world.cases.map(function, *args)
        # An array among the arguments might be written to.
        if known and not any(isinstance(a, np.ndarray) for a in given):
            return Unknown(self._path)
        raise NoProof(f"it calls {getattr(function, '__name__', 'an object')}")
