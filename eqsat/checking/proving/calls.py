"""Runs a rule's own Python on symbols. A call that is not known to be safe ends the proof."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any

import numpy as np
import z3

from eqsat.checking.instrument import COMPARISONS, Hooks, Site
from eqsat.checking.proving import meanings, tensors
from eqsat.checking.proving.paths import NoProof
from eqsat.checking.proving.symbols import Count, Number, Symbolic, Truth, Unknown
from eqsat.checking.proving.tensors import Tensor, World
from eqsat.egraph.numerics import Numerics
from eqsat.egraph.rule import Function
from eqsat.errors import require
from eqsat.extract import detours
from eqsat.ir import sizes, types
from eqsat.ir.types import Element
from eqsat.ir.value import Op, Trait, expand
from eqsat.ops import constants, movement
from eqsat.ops.arithmetic import KINDS

#: These reach their arguments only through methods that the symbols define or refuse.
_SAFE = (
    *(len, zip, tuple, list, enumerate, reversed, sorted, any, all, sum, range, abs),
    *(bool, next, iter, map, filter, math.prod, functools.reduce),
    *(operator.add, operator.sub, operator.mul),
    *(itertools.accumulate, itertools.product, itertools.pairwise, itertools.chain),
)
_PLAIN = (int, float, complex, str, type(None), type, Element, np.ndarray, np.generic)


class Bag(Symbolic):
    """A set of sizes, which can only be compared."""

    __bool__ = Symbolic._refuse

    def __init__(self, items: Sequence[Any]) -> None:
        self.items = items


def _is_plain(item: Any) -> bool:
    if isinstance(item, tuple | list | set | frozenset):
        return all(map(_is_plain, item))
    return isinstance(item, (*_PLAIN, range, Op))


def _frozen(attr: Any) -> Any:
    return tuple(map(_frozen, attr)) if type(attr) in (list, tuple, range) else attr


class Calls(Hooks):
    def __init__(self, world: World) -> None:
        self._world, self._path = world, world.path
        self._copies: dict[FunctionType, FunctionType | None] = {}
        path = world.path
        self._models: dict[Any, Callable[..., Any]] = {
            require: self._require,
            isinstance: self._isinstance,
            int: lambda n: n.static() if isinstance(n, Count) else int(n),
            float: lambda n: Unknown(path) if isinstance(n, Symbolic) else float(n),
            set: lambda xs=(): set(xs) if _is_plain(xs := [*xs]) else Bag(xs),
            max: functools.partial(self._extreme, max, "GtE"),
            min: functools.partial(self._extreme, min, "LtE"),
            np.signbit: lambda n: (
                n.signbit() if isinstance(n, Number) else self._library(np.signbit, n)
            ),
            sizes.is_static: lambda dims: Truth(
                path, meanings.are_static(*world.sizes(dims))
            ),
            movement.broadcast_shape: functools.partial(meanings.broadcast_shape, path),
            constants.splat_of: tensors.splat_of,
            constants.array_of: lambda value: self._elements(value, True),
            constants.magnitude: lambda value: self._elements(value, False),
            constants.is_finite: lambda value: self._elements(value, False),
            constants.constant: self._constant,
            constants.scalar: self._scalar,
            expand: self._expand,
            detours.near: lambda new, *_: new,  # or it declines
            movement.unbroadcast: lambda _: Unknown(path),
            types.element: types.element,
            Numerics: Numerics,
        }

    def stateful(self) -> None:
        raise NoProof("it catches exceptions, or keeps state")

    def text(self, *parts: Any) -> Any:
        return super().text(*parts) if _is_plain(parts) else Unknown(self._path)

    def callee(self, function: Any) -> Any:
        if isinstance(function, Unknown):
            return function
        if isinstance(function, Op):
            return functools.partial(self.applied, function)
        if isinstance(function, Function):
            op, attrs = function.op, function.attrs
            return lambda *xs: self.applied(op, *op.arguments(xs, attrs))
        owner = getattr(function, "__self__", None)
        if isinstance(function, MethodType):
            if isinstance(owner, tuple) and function.__name__ == "_replace":
                return function
            return functools.partial(self.callee(function.__func__), owner)
        if isinstance(function, BuiltinMethodType) and type(owner) in (
            list,
            tuple,
            dict,
        ):
            return functools.partial(self._safely, function)
        if function in self._models:
            return self._models[function]
        if function in _SAFE or (
            isinstance(function, type) and hasattr(function, "_fields")
        ):
            return functools.partial(self._safely, function)
        if not isinstance(function, FunctionType) or _library_of(function) == "numpy":
            return functools.partial(self._library, function)
        if function not in self._copies:
            self._copies[function] = self.copy(function)
        if not self._copies[function]:
            raise NoProof(f"the source of {function.__name__} cannot be read")
        return self._copies[function]

    def _safely(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        if function in (map, filter, functools.reduce):
            args = (args[0] and self.callee(args[0]), *args[1:])
        elif function is itertools.accumulate and (args[1:] or kwargs.get("func")):
            raise NoProof("it accumulates with a function")
        kwargs |= {"key": self.callee(kwargs["key"])} if kwargs.get("key") else {}
        return function(*args, **kwargs)

    def _library(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        given = [*args, *kwargs.values()]
        known = _library_of(function) in ("numpy", "math")
        if _is_plain(given) and (known or _library_of(function) == "builtins"):
            return function(*args, **kwargs)
        # An array among the arguments might be written to.
        if known and not any(isinstance(a, np.ndarray) for a in given):
            return Unknown(self._path)
        raise NoProof(f"it calls {getattr(function, '__name__', 'an object')}")

    def _require(self, condition: Any, reason: Any) -> None:
        if isinstance(condition, Truth):
            self._path.assume(condition.formula)
        elif not isinstance(condition, Unknown):
            require(condition, "")

    def _isinstance(self, item: Any, kind: Any) -> Any:
        if not isinstance(item, Symbolic):
            return isinstance(item, kind)
        if isinstance(item, Count) and kind in (int, sizes.Size):
            static = meanings.are_static(item)
            return Truth(self._path, static if kind is int else z3.Not(static))
        return Unknown(self._path)

    def _extreme(self, function: Any, kind: str, *args: Any, **kwargs: Any) -> Any:
        items = [*args] if args[1:] else [*args[0]]
        if (
            kwargs
            or _is_plain(items)
            or not all(isinstance(n, int | Count) for n in items)
            or not items[1:]
        ):
            return self._safely(function, items, **kwargs)
        values = (n.static().value for n in self._world.sizes(items))
        best = functools.reduce(
            lambda a, b: z3.If(COMPARISONS[kind](a, b), a, b), values
        )
        return Count(self._path, best)

    def _elements(self, x: Any, must_be_constant: bool) -> Unknown:
        if must_be_constant and isinstance(x, Tensor):
            self._path.assume(x.fixed)
        return Unknown(self._path)

    def _constant(self, values: Any, element: Element) -> Tensor:
        self._world.typed = True
        if isinstance(values, Symbolic):
            return tensors.splat(self._world, (), values, element)
        array = np.asarray(values)
        if (
            not array.size
            or np.full_like(array, array.flat[0]).tobytes() != array.tobytes()
        ):
            raise NoProof("it makes a table of constants")
        self._world.ranked = True
        return tensors.splat(self._world, array.shape, array.flat[0], element)

    def _scalar(self, number: Any, like: Tensor) -> Tensor:
        return tensors.splat(self._world, [1] * len(like.dims), number, like.element)

    def _expand(self, x: Tensor) -> Tensor:
        if not x.is_defined:
            raise NoProof("it expands an op that has a meaning of its own")
        self._world.by_definition = True
        return x

    def _formula(self, a: Any, b: Any) -> Any:
        """`a == b` as one formula, so that comparing two shapes is one decision."""
        if isinstance(a, Bag) or isinstance(b, Bag):
            if not all(isinstance(s, Bag | set | frozenset) for s in (a, b)):
                return z3.BoolVal(False)
            a, b = (s.items if isinstance(s, Bag) else [*s] for s in (a, b))
            return z3.And(
                True, *(self._among(n, s) for t, s in ((a, b), (b, a)) for n in t)
            )
        if any(isinstance(a, kind) and isinstance(b, kind) for kind in (tuple, list)):
            return z3.And(len(a) == len(b), *map(self._formula, a, b))
        same = a == b
        return same.formula if isinstance(same, Truth) else z3.BoolVal(bool(same))

    def _among(self, item: Any, items: Any) -> Any:
        return z3.Or(False, *(self._formula(item, other) for other in items))

    def compare(self, site: Site, kind: str, a: Any, b: Any) -> Any:
        a, b = (bool(x) if isinstance(x, Truth) else x for x in (a, b))
        if isinstance(a, Unknown) or isinstance(b, Unknown):
            return Unknown(self._path)
        if kind in ("Is", "IsNot"):
            # Equal terms are one object, and equal numbers may be.
            symbolic = any(isinstance(x, Symbolic) for x in (a, b))
            if symbolic and a is not None and b is not None:
                return Unknown(self._path)
        elif not _is_plain([a, b]):
            if kind in ("In", "NotIn") and not isinstance(b, range):
                found = self._among(a, b.items if isinstance(b, Bag) else b)
            elif kind in ("Eq", "NotEq"):
                found = self._formula(a, b)
            elif isinstance(b, range):
                return Unknown(self._path)
            else:
                return COMPARISONS[kind](a, b)
            return Truth(self._path, z3.Not(found) if "Not" in kind else found)
        return COMPARISONS[kind](a, b)

    def applied(self, op: Op[...], *args: Any, **kwargs: Any) -> Tensor:
        bound = op.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        operands, attrs = bound.args[: op.arity], _frozen(bound.args[op.arity :])
        operands = tuple(operands[0]) if op.variadic else operands
        xs = [x for x in operands if isinstance(x, Tensor)]
        if len(xs) < len(operands):
            if not (op.as_value and xs):
                raise NoProof(f"an operand of {op} is not modelled")
            xs = [
                x if isinstance(x, Tensor) else self._scalar(x, xs[-1])
                for x in operands
            ]
        if op in KINDS and not op.definition:
            return meanings.elementwise(op, xs, attrs)
        arguments = op.arguments(xs, attrs)
        if op in KINDS:
            meanings.elementwise(op, xs, attrs)  # declines what the op's type rule does
            return self.callee(op.definition)(*arguments)  # type: ignore[no-any-return]
        self._world.ranked = True
        if op in meanings.MEANINGS:
            return meanings.MEANINGS[op](*arguments)
        # Of any other op, all that is known is its type, and that it is a function.
        self._world.typed = True
        if Trait.REARRANGES in op.traits or not _is_modelled(attrs):
            raise NoProof(f"{op} is not modelled")
        type_ = self.callee(op.type_rule)(*arguments)
        elements = [x.of for x in xs]
        made = Tensor(self._world, [op, id(op), *xs, elements, attrs], *type_)
        made.is_defined = bool(op.definition and not (op.expression or op.kernel))
        return made


def _is_modelled(attr: Any) -> bool:
    if isinstance(attr, tuple):
        return all(map(_is_modelled, attr))
    return isinstance(attr, Count | int | float | str | Element | Op | None)


def _library_of(function: Any) -> str:
    if isinstance(function, np.ufunc) or isinstance(
        getattr(function, "__self__", None), np.ndarray
    ):
        return "numpy"
    return (getattr(function, "__module__", None) or "builtins").partition(".")[0]
