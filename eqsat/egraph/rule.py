"""A rule: a left side for egglog to match, and a function that gives the right side."""

from __future__ import annotations

import functools
import inspect
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from eqsat.egraph.views import variants, view_of
from eqsat.errors import Declined, Error, Unsupported, require
from eqsat.ir.roles import Roles
from eqsat.ir.sizes import Dim, Shape, is_static
from eqsat.ir.types import Type
from eqsat.ir.value import Lone, Op, Pattern, Value, Variable, unwrapped
from eqsat.ops.movement import assume, broadcast
from eqsat.ops.sampling import Source

#: The family of a pattern that matches in every family.
ANY_FAMILY = "any op with roles"


@dataclass(frozen=True)
class Function:
    """The op, with its attributes, that matched a variable. Call it on operands."""

    op: Op[...]
    attrs: tuple[Any, ...]

    def __call__(self, *operands: Value) -> Value:
        return self.op(*self.op.arguments(operands, self.attrs))

    def shape(self, operands: Sequence[Value]) -> Shape:
        return self.op.type_rule(*self.op.arguments(operands, self.attrs)).shape

    def roles(self, operands: Sequence[Value]) -> Roles:
        found = self.op.roles(operands, self.attrs)
        require(found is not None, "the op has no roles for these ranks")
        assert found
        return found

    def changed(self, names: Collection[str], change: Callable[[Any], Any]) -> Function:
        """The same op, with a change to each of these attributes."""
        named = zip(self.op.attr_names, self.attrs, strict=True)
        attrs = (change(attr) if name in names else attr for name, attr in named)
        return Function(self.op, tuple(attrs))

    def giving(self, shape: Sequence[Dim]) -> Function:
        """The same op for a result of this shape, if an attribute states the shape."""
        return self.changed([self.op.shape_attr], lambda _: tuple(shape))


def any_op(f: Variable, *operands: Any) -> Any:
    """A pattern for any op that declares roles; the rule gets `f` as a `Function`."""
    return Pattern(unwrapped(f), ANY_FAMILY, tuple(map(unwrapped, operands)), ())


def as_written(pattern: Any) -> Any:
    """A commutative op whose operands are of one form, so that one order finds all.

    The other would give each right side again, in an e-class of its own.
    """
    return replace(pattern, swaps=False)


def each(pattern: Any) -> Any:
    """Any number of operands of this form. Its attribute variables become lists."""
    attrs = (
        replace(a, many=True) if isinstance(a, Variable) else a for a in pattern.attrs
    )
    return replace(pattern, attrs=tuple(attrs), many=True)


@dataclass(frozen=True)
class Reach:
    """Where the search tries a rule that would otherwise spread over a whole model.

    It goes by how the input uses its values, which a match alone does not show.
    """

    at: Variable  #: an operand or an op of the pattern, whose e-class is asked about
    find: Callable[[Sequence[Value]], Collection[Value]]  #: terms, from the results
    among: bool  #: whether the e-class must be among those terms, or must not
    reason: str  #: why any other match is declined

    def __call__(self, limited: Rule) -> Rule:
        return replace(limited, reach=self)


def only_if(wanted: Callable[[Sequence[Value]], bool]) -> Callable[[Rule], Rule]:
    """Search with a rule only in a program of whose terms, operands first, this holds.

    Looking for a pattern takes time even where it never matches.
    """
    return lambda rare: replace(rare, wanted=wanted)


def sampled_by(
    sampler: Callable[[Source], Value | Sequence[Value]],
) -> Callable[[Rule], Rule]:
    """Give a rule's left sides for checking, where chance would seldom build one."""
    return lambda narrow: replace(narrow, sampler=sampler)


def spreading(guard: Callable[[Value, Value], Value]) -> Callable[[Rule], Rule]:
    """Say that an odd element may reach other results on the right than on the left.

    The search then takes what `guard` makes of the two sides: see `ops.containment`.
    """
    return lambda bare: replace(bare, guard=guard)


@dataclass(frozen=True, eq=False, repr=False)
class Rule:
    """Made by the `rule` decorator. Several rules may share a name."""

    name: str
    patterns: tuple[Pattern, ...]  #: one for each output
    function: Callable[..., Any]
    parameters: tuple[str, ...]
    #: The expected error in units of the float type's epsilon; None keeps every bit.
    error: float | None
    linalg: bool  #: whether, when it is forced, its ops are written in Linalg
    late: bool  #: whether it waits until the others have settled the constants
    family: str  #: the name of its file, which selects all the rules there
    location: str
    doc: str
    reverse: Rule | None = None  #: the way back, of a two-way rule
    sums_factors: bool = False  #: whether it may give an infinity in place of NaN
    guard: Callable[[Value, Value], Value] | None = None  #: see `spreading`
    reach: Reach | None = None
    wanted: Callable[[Sequence[Value]], bool] | None = None  #: see `only_if`
    sampler: Callable[[Source], Value | Sequence[Value]] | None = None
    #: How far from the true result it is by design, over the largest value.
    approximate: float = 0
    examples: tuple[Value, ...] = ()  #: terms in which its author expects it to fire
    views: tuple[str, ...] = ()  #: the variables of `viewed` in its pattern
    variants: tuple[Rule, ...] = ()  #: the same rule, with reshapes or broadcasts there

    def __repr__(self) -> str:
        return f"<rule {self.name}: {', '.join(map(repr, self.patterns))}>"

    def listed_as(self, function: Callable[..., Any]) -> Rule:
        """With the family, the place and the docstring of the function that does its work."""
        return replace(self, **_listing(function))

    def arguments(self, bound: Mapping[str, Any]) -> dict[str, Any]:
        """What the function gets for a match."""
        return {
            name: view_of(name, bound) if name in self.views else bound[name]
            for name in self.parameters
        }

    def rewrite(self, bound: Mapping[str, Any], types: Sequence[Type]) -> list[Value]:
        """The right side for one match whose outputs have these types, or `Declined`."""
        try:
            found = self.function(**self.arguments(bound))
        except Declined:
            raise
        except Unsupported as error:
            raise Declined(str(error)) from None
        except Exception as error:
            raise self._fault(error) from error
        if found is None:
            raise Declined("the rule returned None")
        results = list(found) if isinstance(found, list | tuple) else [found]
        if stray := next((n for r in results for n in variables_in(r)), None):
            raise Error(
                f"{self.location}: {self.name} used the pattern's own variable"
                f" {stray!r}; add `{stray}` to the function's parameters"
            )
        if len(results) != len(types) or not all(isinstance(r, Value) for r in results):
            wanted = "a Value" if len(types) == 1 else f"{len(types)} Values"
            raise Error(
                f"{self.location}: {self.name} returned {found!r}, not {wanted}"
            )
        sides = zip(results, types, self.patterns, strict=True)
        return [self._conformed(*side) for side in sides]

    @functools.cached_property
    def guarded(self) -> Rule:
        """The rule as the search takes it."""
        if not (guard := self.guard):
            return self
        [left] = self.patterns

        def function(**bound: Any) -> Value | None:
            right = self.function(**self.arguments(bound))
            return right and guard(built(left, bound), right)

        names = tuple(dict.fromkeys((*self.parameters, *variables_in(left))))
        return replace(self, function=function, parameters=names, guard=None)

    def _conformed(self, value: Value, type_: Type, pattern: Pattern) -> Value:
        if value.type == type_:
            return value
        if (value.element, value.rank) == (type_.element, type_.rank):
            differing = [
                p for p in zip(value.shape, type_.shape, strict=True) if p[0] != p[1]
            ]
            # An operand that the right side drops may have been what broadcast it.
            if pattern.family == "elementwise" and all(n == 1 for n, _ in differing):
                return broadcast(value, type_.shape)
            if not any(is_static(pair) for pair in differing):
                return assume(value, type_.shape)
        raise Error(
            f"{self.location}: {self.name} gave {value.type} in place of {type_}"
        )

    def _fault(self, error: Exception) -> Error:
        file, _, line = self.location.rpartition(":")
        frames = traceback.extract_tb(error.__traceback__)
        lines = [line, *(str(f.lineno) for f in frames if f.filename == file)]
        cause = (
            error if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        )
        return Error(f"{file}:{lines[-1]}: {self.name} failed: {cause}")


def _listing(function: Callable[..., Any]) -> dict[str, Any]:
    code = function.__code__
    return {
        "family": Path(code.co_filename).stem.replace("_", "-"),
        "location": f"{code.co_filename}:{code.co_firstlineno}",
        "doc": inspect.getdoc(function) or "",
    }


def _parameters(function: Callable[..., Any], known: Sequence[str]) -> tuple[str, ...]:
    """The variables that a function takes, of those that are `known` or that it needs."""
    names: list[str] = []
    for name, p in inspect.signature(function).parameters.items():
        if p.kind is p.VAR_KEYWORD:
            names += known
        elif name in known or p.default is p.empty:
            names.append(name)
    return tuple(dict.fromkeys(names))


def variables(names: str) -> tuple[Any, ...]:
    """Pattern variables, one for each word: `x, y = variables("x y")`."""
    made = tuple(Variable(name) for name in names.replace(",", " ").split())
    return Lone(made) if len(made) == 1 else made


def variables_in(item: Any) -> Iterator[str]:
    if isinstance(item, Variable):
        yield item.name
    elif isinstance(item, Pattern):
        for part in (item.op, *item.args, *item.attrs):
            yield from variables_in(part)


def built(item: Any, bound: Mapping[str, Any]) -> Any:
    """The term that a pattern stands for, given its variables."""
    if isinstance(item, Variable):
        return bound[item.name]
    if not isinstance(item, Pattern):
        return item
    args: list[Any] = []
    for arg in item.args:
        many = isinstance(arg, Variable) and arg.many
        args += built(arg, bound) if many else [built(arg, bound)]
    if isinstance(item.op, Variable):
        return bound[item.op.name](*args)
    return item.op(*item.op.arguments(args, [built(a, bound) for a in item.attrs]))


def rule(
    *patterns: Any,
    name: str = "",
    error: float | None = None,
    both_ways: bool = False,
    linalg: bool = False,
    late: bool = False,
    sums_factors: bool = False,
    approximate: float = 0,
    examples: Sequence[Value] = (),
) -> Callable[[Callable[..., Any]], Rule]:
    """Declare a rule. The function takes the pattern's variables, by name.

    It returns an equal term, one for each pattern, or declines through `require`. To
    serve several patterns, it may give a parameter a default, or take `**others`.

    A rule that changes float rounding states its `error`, in units of the type's
    epsilon; one without is exact. `both_ways` adds the way back, for a function
    that only builds a term. With `linalg`, a forced rule is written in that dialect.

    Folding leaves a version of an op for each step, with its own weights. A `late`
    rule, such as one with a large right side, is tried only on those worth having.

    A rule that `sums_factors` turns `x * a + x * b` into `x * (a + b)`, which can be an
    infinity where the input had NaN. The pipeline then guards its result.

    An `approximate` rule is no identity. It states its largest error over the largest
    value, and is off unless it is named. `examples` are terms, made with a `Builder`,
    in which the rule must fire: `eqsat rules check` tests it there too.
    """
    views, (plain, *others) = variants(patterns)

    def declare(function: Callable[..., Any]) -> Rule:
        made = Rule(
            name or function.__name__.strip("_").replace("_", "-"),
            plain,
            function,
            _parameters(
                function, [*views, *(n for p in plain for n in variables_in(p))]
            ),
            0 if approximate and error is None else error,
            linalg,
            late,
            **_listing(function),
            sums_factors=sums_factors,
            approximate=approximate,
            examples=(examples,) if isinstance(examples, Value) else tuple(examples),
            views=views,
        )
        _check(made)
        made = replace(made, variants=tuple(replace(made, patterns=p) for p in others))
        return replace(made, reverse=_reversed(made)) if both_ways else made

    if len(patterns) == 1 and inspect.isfunction(patterns[0]):
        code = patterns[0].__code__
        raise Error(f"{code.co_filename}:{code.co_firstlineno}: write @rule(pattern)")
    return declare


def _check(made: Rule) -> None:
    where = f"{made.location}: {made.name}"
    if not made.patterns or not all(isinstance(p, Pattern) for p in made.patterns):
        raise Error(f"{where}: its left side must be an op over variables")
    for amount in (made.error or 0, made.approximate):
        if not (isinstance(amount, int | float) and amount >= 0):
            raise Error(f"{where}: an error is a number that is not negative")
    if not all(isinstance(term, Value) for term in made.examples):
        raise Error(f"{where}: an example is a term, as in exp(Builder().input([4]))")
    known = {*made.views, *(name for p in made.patterns for name in variables_in(p))}
    if strays := [name for name in made.parameters if name not in known]:
        raise Error(f"{where}: its pattern has no variable {strays[0]!r}")


def _reversed(made: Rule) -> Rule:
    names = tuple(dict.fromkeys(variables_in(made.patterns[0])))
    try:
        right = made.function(**{name: Variable(name) for name in made.parameters})
    except (Error, AttributeError, TypeError):
        right = None
    if made.patterns[1:] or made.views or not isinstance(right, Pattern):
        raise Error(f"{made.location}: {made.name}: a two-way rule only builds one op")
    back = replace(
        made,
        patterns=(right,),
        function=lambda **bound: built(made.patterns[0], bound),
        parameters=names,
        examples=(),
    )
    _check(back)
    return back
