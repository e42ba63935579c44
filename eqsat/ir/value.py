"""Ops and the hash-consed terms that they build."""

from __future__ import annotations

import contextlib
import contextvars
import enum
import inspect
import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

from eqsat.errors import Error, require
from eqsat.ir.roles import Roles, parse, parts_of
from eqsat.ir.sizes import Shape, Size, is_static
from eqsat.ir.types import Element, Type

P = ParamSpec("P")
F = TypeVar("F", bound=Callable[..., Any])

#: A constant expression with more elements than this stays work for run time.
MAX_FOLDED = 1 << 28


class Trait(enum.Flag):
    """What other code may ask of an op, in place of knowing it by name."""

    NONE = 0
    #: Each element of the result comes from the same position of its operands.
    ELEMENTWISE = enum.auto()
    #: It rounds to whole numbers, so a last bit of its operand can make a difference of 1.
    ROUNDS = enum.auto()
    #: Its two operands may be swapped.
    COMMUTATIVE = enum.auto()
    #: Each element of the result is an element of the first operand.
    REARRANGES = enum.auto()
    #: It puts elements of several operands together, and computes none.
    ASSEMBLES = enum.auto()
    #: It repeats its operand as a view, which takes no memory whatever its size.
    REPEATS = enum.auto()
    #: It only gives its operand another type, so it is no op where the type stays.
    RETYPES = enum.auto()
    #: It combines elements in any order, so the last bits of its result are open.
    SUMS = enum.auto()
    #: It is a matrix product, or a convolution of some kind.
    PRODUCT = enum.auto()
    #: It does the same in any order of axes, once its attributes are in that order.
    ANY_LAYOUT = enum.auto()
    #: Whatever it computes from an infinity is not finite.
    REVEALS_INFINITY = enum.auto()
    #: The same, and it only weights elements, so it adds no infinity on purpose.
    CARRIES_INFINITY = enum.auto()
    #: Where one operand is NaN, it gives the other.
    IGNORES_NAN = enum.auto()


#: Each element of the result comes from single elements of the operands.
POINTWISE = Trait.ELEMENTWISE | Trait.REARRANGES | Trait.ASSEMBLES


#: The op behind each of Python's operators. `eqsat.ops` fills it.
OPERATORS: dict[str, Callable[..., Value]] = {}


def _operator(sign: str, swapped: bool = False) -> Callable[[Any, Any], Value]:
    return lambda a, b: OPERATORS[sign](*((b, a) if swapped else (a, b)))


class Arithmetic:
    """`+`, `-`, `*`, `/`, `@` and `-x`, for values and for patterns."""

    __slots__ = ()
    #: So that NumPy leaves `array * x` to these methods.
    __array_ufunc__ = None

    __add__, __radd__ = _operator("+"), _operator("+", swapped=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", swapped=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", swapped=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", swapped=True)
    __matmul__, __rmatmul__ = _operator("@"), _operator("@", swapped=True)

    def __neg__(self) -> Value:
        return OPERATORS["-x"](self)


class Value(Arithmetic):
    """A tensor: an op applied to operands. Equal terms are the same object.

    Attributes are read by name, as in `value.perm`.
    """

    __slots__ = (
        "__weakref__",
        "args",
        "attrs",
        "is_constant",
        "known",
        "op",
        "serial",
        "type",
    )

    op: Op[...]
    args: tuple[Value, ...]
    attrs: tuple[Any, ...]
    type: Type
    is_constant: bool  #: whether it can be computed ahead of time
    known: Any  #: the array, for a constant that has been computed
    serial: int  #: when it was last built

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def element(self) -> Element:
        return self.type.element

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    def __getattr__(self, name: str) -> Any:
        if name not in self.op.attr_names:
            raise AttributeError(f"{self.op.name} has no attribute {name!r}")
        return self.attrs[self.op.attr_names.index(name)]

    def __repr__(self) -> str:
        return f"<{self.op.name}: {self.type}>"


@dataclass(frozen=True)
class Variable(Arithmetic):
    """Stands for an operand or an attribute in a pattern; `*xs` for several operands."""

    name: str
    many: bool = False

    def __iter__(self) -> Iterator[Variable]:
        yield Variable(self.name, many=True)

    def __repr__(self) -> str:
        return "*" * self.many + self.name


class Lone(tuple[Variable], Arithmetic):
    """What `variables` gives for one name. It can be unpacked, or used as it is."""

    __add__, __mul__ = Arithmetic.__add__, Arithmetic.__mul__  # type: ignore[assignment]
    __rmul__ = Arithmetic.__rmul__  # type: ignore[assignment]


def unwrapped(item: Any) -> Any:
    return item[0] if type(item) is Lone else item


def _holds(kind: type, attr: Any) -> bool:
    """Whether a part of a tuple, at any depth, is of this type."""
    if not isinstance(attr, tuple):
        return False
    kinds = set(map(type, attr))
    nested = any(issubclass(each, tuple) for each in kinds)
    return kind in kinds or (nested and any(_holds(kind, part) for part in attr))


@dataclass(frozen=True)
class Pattern(Arithmetic):
    """What a builder returns when it is given a variable: a term to look for."""

    op: Op[...] | Variable  #: a variable stands for any op of the family
    family: str
    args: tuple[Any, ...]
    attrs: tuple[Any, ...]
    many: bool = False  #: whether it stands for several operands, each of this form
    swaps: bool = True  #: whether a commutative op's operands match in either order

    def __repr__(self) -> str:
        if isinstance(self.op, Variable):
            return f"{self.op}({', '.join(map(repr, self.args))})"
        return "*" * self.many + self.op.format(self.args, self.attrs)


_OF_PATTERNS = frozenset([Variable, Pattern])
_terms: weakref.WeakValueDictionary[Any, Value] = weakref.WeakValueDictionary()
_serials = itertools.count()
#: The ops that declare roles, in the order that they did.
WITH_ROLES: list[Op[...]] = []
#: The same for those that are linear in some operand.
LINEAR: list[Op[...]] = []
_simplifying = contextvars.ContextVar("simplifying", default=True)


@contextlib.contextmanager
def unsimplified() -> Iterator[None]:
    """Within this, and in this thread only, terms are built just as they are written."""
    token = _simplifying.set(False)
    try:
        yield
    finally:
        _simplifying.reset(token)


def _frozen(attr: Any) -> Any:
    if type(attr) in (list, tuple, range):
        return tuple([a if type(a) is int else _frozen(a) for a in attr])
    return attr.item() if isinstance(attr, np.generic) else attr


def attrs_key(attrs: tuple[Any, ...]) -> tuple[Any, ...]:
    """What tells attributes apart; floats go by their bits, since 0.0 == -0.0."""
    return attrs and tuple([a.hex() if type(a) is float else a for a in attrs])


class Op(Generic[P]):
    """An op of the e-graph, declared by its type rule. Calling it builds a term.

    Parameters annotated `Value` are the operands and come first. A parameter
    annotated `Sequence[Value]` takes any number. The others are attributes, and
    must be hashable once lists have become tuples.
    """

    def __init__(self, type_rule: Callable[P, Type], name: str = "") -> None:
        self.name = name or type_rule.__name__.rstrip("_")
        self.family = self.name
        self.__doc__ = type_rule.__doc__
        self.type_rule: Callable[..., Type] = type_rule
        self.signature = inspect.signature(type_rule)
        parameters = list(self.signature.parameters.values())
        kinds = [str(p.annotation) for p in parameters]
        self.arity = sum("Value" in kind for kind in kinds)
        self.variadic = (
            "Sequence" in kinds[0] and "Value" in kinds[0] if kinds else False
        )
        self.attr_names = tuple(p.name for p in parameters[self.arity :])
        self._defaults = tuple(
            p.default for p in parameters if p.default is not p.empty
        )
        self.foldable = True
        self.traits = Trait.NONE
        self.axis_attr = self.shape_attr = ""
        self.per_axis_attrs: Sequence[str] = ()
        self.axis_roles: Callable[..., str] | None = None
        #: See `declare_linear`.
        self.linear: tuple[tuple[int, ...], ...] = ()
        self.linear_where: dict[str, Any] = {}
        #: The operands in which an elementwise op on floats never decreases.
        self.monotone: tuple[int, ...] = ()
        self.sampler: Callable[..., Sequence[Any]] | None = None
        #: Makes an operand of a number, given the last operand that is a term.
        self.as_value: Callable[[complex, Value], Value] | None = None
        self.simplifier: Callable[..., Value | None] | None = None
        self.definition: Callable[..., Value] | None = None
        self.expression: Callable[..., str] | None = None
        #: What a user's op has: a NumPy function, its seconds, and its MLIR name.
        self.kernel: Callable[..., Any] | None = None
        self.cost: Callable[[Value], float] | None = None
        self.mlir_name = ""

    def declare(
        self,
        traits: Trait = Trait.NONE,
        *,
        roles: str | Callable[P, str] = "",
        axis: str = "",
        per_axis: Sequence[str] = (),
        shape: str = "",
    ) -> None:
        """State the op's traits, and what it does with each axis.

        `roles` is a signature (see `eqsat.ir.roles`), or a function from the op's
        arguments to one. The rest name attributes, which change when something moves
        through the op: `axis` holds an axis or several, each of `per_axis` has an
        entry for every axis (or is empty), and `shape` is the shape of the result.
        """
        self.traits |= traits
        self.axis_attr, self.per_axis_attrs, self.shape_attr = axis, per_axis, shape
        if callable(roles):
            self.axis_roles = roles
        elif roles:
            if len(parts_of(roles)) - 1 not in (1, self.arity) and not self.variadic:
                raise Error(f"{self.name}: {roles!r} is not for {self.arity} operands")
            self.axis_roles = lambda *_: roles
        if roles and self not in WITH_ROLES:
            WITH_ROLES.append(self)

    def declare_linear(self, *groups: int | Sequence[int], **where: Any) -> None:
        """State in which operands the op is linear, `where` attributes have these values.

        Each group is an operand, or several that must be added and scaled together, as
        a convolution's image and its bias. A group's first operand is its main one.
        """
        self.linear = tuple((g,) if isinstance(g, int) else tuple(g) for g in groups)
        self.linear_where = where
        positions = {i for group in self.linear for i in group}
        if self.variadic or not all(self.linear) or positions - {*range(self.arity)}:
            raise Error(f"{self.name}: it cannot be linear in the operands {groups}")
        LINEAR.append(self)

    def roles(self, args: Sequence[Value], attrs: Sequence[Any]) -> Roles | None:
        """The roles of these operands' axes, if the op declares any that fit."""
        if not self.axis_roles:
            return None
        arguments = self.arguments(args, attrs)
        ranks = *(a.rank for a in args), self.type_rule(*arguments).rank
        return parse(self.axis_roles(*arguments), ranks)

    def sample(self, function: F) -> F:
        """Say how to make up arguments, to check rules with: see `eqsat.ops.sampling`."""
        self.sampler = function
        return function

    def simplify(self, function: Callable[P, Value | None]) -> None:
        """Give a simpler term to build in place of this one, where there is one."""
        self.simplifier = function

    def define(self, function: Callable[P, Value]) -> None:
        """State the op in other ops, for whoever does not know it."""
        self.definition = function

    def numpy(self, function: Callable[..., str]) -> None:
        """State the op's meaning as source, from its `Value` and its operands' names.

        The expression may use `np` and the names in `eqsat.routines`.
        """
        self.expression = function

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Value:
        given: Sequence[Any] = args
        missing = self.arity + len(self.attr_names) - len(args)
        if kwargs or not 0 <= missing <= len(self._defaults):
            try:
                bound = self.signature.bind(*args, **kwargs)
            except TypeError as error:
                raise Error(f"{self.name}: {error}") from None
            bound.apply_defaults()
            given = bound.args
        elif missing:
            given = args + self._defaults[-missing:]
        if Lone in map(type, given):
            given = [*map(unwrapped, given)]
        operands = tuple(
            map(unwrapped, given[0]) if self.variadic else given[: self.arity]
        )
        attrs = tuple(map(_frozen, given[self.arity :]))
        if not _OF_PATTERNS.isdisjoint(map(type, operands + attrs)):
            return self._pattern(operands, attrs)  # type: ignore[return-value]
        if not {Value}.issuperset(map(type, operands)):
            operands = tuple([self._operand(a, operands) for a in operands])
        return self.build(operands, attrs)

    def _pattern(self, operands: tuple[Any, ...], attrs: tuple[Any, ...]) -> Pattern:
        """It refuses what would be a pattern that never matches."""
        for name, attr in zip(self.attr_names, attrs, strict=True):
            if _holds(Variable, attr):
                raise Error(
                    f"{self.name}: a variable cannot stand for a part of `{name}`; write"
                    " one for all of it, and look at its parts in the function"
                )
        if any(isinstance(a, np.ndarray | list) for a in operands):
            raise Error(
                f"{self.name}: an array is no pattern; write a variable c, and look"
                " at array_of(c) in the function"
            )
        [first, *rest] = operands or [None]
        if (
            self.variadic
            and not rest
            and isinstance(first, Variable)
            and not first.many
        ):
            raise Error(
                f"{self.name}: [{first}] is one operand; for any number, write"
                f' `[{first}] = variables("{first}")` and then `[*{first}]`'
            )
        return Pattern(self, self.family, operands, attrs)

    def _operand(self, given: Any, operands: Sequence[Any]) -> Value:
        if isinstance(given, Value):
            return given
        require(not isinstance(given, Size), "it depends on a dynamic size")
        given = given.item() if isinstance(given, np.generic) else given
        if isinstance(given, np.ndarray | list):
            raise Error(
                f"{self.name}: an array is no operand; write constant(array, x.element)"
            )
        terms = [a for a in operands if isinstance(a, Value)]
        if not (self.as_value and terms and isinstance(given, int | float | complex)):
            raise Error(f"{self.name}: the operand {given!r} is not a Value")
        return self.as_value(given, terms[-1])

    def arguments(self, args: Sequence[Any], attrs: Sequence[Any]) -> tuple[Any, ...]:
        """Operands and attributes in the order of the type rule's parameters."""
        return (args, *attrs) if self.variadic else (*args, *attrs)

    def build(self, args: tuple[Value, ...], attrs: tuple[Any, ...]) -> Value:
        # The key holds the simplifier, or an unsimplified term would be handed to all.
        # With no operands it only spells a constant, which definitions count on.
        simplifier = self.simplifier if _simplifying.get() or not args else None
        key = (self, args, attrs_key(attrs), simplifier)
        value = _terms.get(key)
        if value is None:
            arguments = self.arguments(args, attrs)
            type_ = self.type_rule(*arguments)
            if Trait.RETYPES in self.traits and type_ == args[0].type:
                return args[0]
            simpler = simplifier and simplifier(*arguments)
            if simpler is not None:
                return simpler
            value = Value()
            value.op, value.args, value.attrs, value.type = self, args, attrs, type_
            value.known = None
            value.is_constant = self._folds(args, attrs, type_)
            value.serial = 0
            # Only now may another thread see it.
            value = _terms.setdefault(key, value)
        value.serial = next(_serials)
        return value

    def _folds(self, args: tuple[Value, ...], attrs: Any, type_: Type) -> bool:
        for arg in args:
            if not arg.is_constant:
                return False
        if not (self.foldable and is_static(type_.shape)) or _holds(Size, attrs):
            return False
        largest = max([type_.size, *(a.type.size for a in args)])
        return largest <= MAX_FOLDED or Trait.REPEATS in self.traits

    def format(self, args: Sequence[Any], attrs: Sequence[Any]) -> str:
        """A call of this op, less the attributes that have their default."""
        defaults = [self.signature.parameters[n].default for n in self.attr_names]
        shown = [a for a, d in zip(attrs, defaults, strict=True) if repr(a) != repr(d)]
        return f"{self.name}({', '.join(map(str, (*args, *shown)))})"

    def __repr__(self) -> str:
        return self.name


def op(type_rule: Callable[P, Type]) -> Op[P]:
    """Declare an op by the function that gives its result's type."""
    return Op(type_rule)


def expand(value: Value) -> Value | None:
    """`value` in simpler ops, if its op has a definition."""
    definition = value.op.definition
    return definition and definition(*value.op.arguments(value.args, value.attrs))
