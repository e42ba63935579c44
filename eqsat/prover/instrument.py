"""Copies of functions whose calls, comparisons and branches pass through hooks.

The tester watches a rule this way, and the prover runs one on symbols. Operator
overloading alone would not do: it cannot see `is`, `isinstance`, `int` or `max`.
"""

from __future__ import annotations

import ast
import functools
import linecache
import operator
from collections import defaultdict
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any

COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "Eq": operator.eq,
    "NotEq": operator.ne,
    "Lt": operator.lt,
    "LtE": operator.le,
    "Gt": operator.gt,
    "GtE": operator.ge,
    "Is": operator.is_,
    "IsNot": operator.is_not,
    "In": lambda a, b: a in b,
    "NotIn": lambda a, b: a not in b,
}
_HOOKS = "_eqsat_hooks_"
#: A file, a line and a column, and the text of the expression there.
Site = tuple[str, int, int, str]


class Hooks:
    """What a copy asks. These answers leave it the same function."""

    def callee(self, function: Any) -> Any:
        return function

    def compare(self, site: Site, kind: str, a: Any, b: Any) -> Any:
        return COMPARISONS[kind](a, b)

    def branch(self, site: Site, condition: Any) -> Any:
        return condition

    def item(self, container: Any, key: Any) -> Any:
        return container[key]

    def items(self, iterable: Any) -> Any:
        """What a list or a set comprehension runs over. `listed` gets what it makes."""
        return iterable

    def listed(self, made: list[Any], is_plain: bool, is_set: bool) -> Any:
        """A comprehension `is_plain` if it makes one item of each that it gets."""
        return set(made) if is_set else made

    def text(self, *parts: Any) -> Any:
        """An f-string, from its literal parts and (value, conversion, format) triples."""
        return "".join(p if isinstance(p, str) else _formatted(*p) for p in parts)

    def stateful(self) -> None:
        """The function is about to catch exceptions, or to change outer variables."""

    def copy(self, function: FunctionType) -> FunctionType | None:
        """The function with these hooks; None if its source cannot be had."""
        if function.__globals__.get(_HOOKS) is self:
            return function
        found = _copies(function.__code__.co_filename).get(function.__code__)
        if found is None:
            return None
        names = {**function.__globals__, _HOOKS: self}
        made = FunctionType(
            found, names, None, function.__defaults__, function.__closure__
        )
        made.__kwdefaults__ = function.__kwdefaults__
        return made


def _formatted(value: Any, conversion: int, spec: str) -> str:
    convert: Any = {ord("r"): repr, ord("s"): str, ord("a"): ascii}.get(conversion)
    return format(convert(value) if convert else value, spec)


def _hook(name: str, *args: Any) -> ast.Call:
    function = ast.Attribute(ast.Name(_HOOKS, ast.Load()), name, ast.Load())
    given = [a if isinstance(a, ast.expr) else ast.Constant(a) for a in args]
    return ast.Call(function, given, [])


class _Hooked(ast.NodeTransformer):
    def __init__(self, file: str) -> None:
        self._file = file

    def _site(self, node: ast.expr) -> Site:
        return self._file, node.lineno, node.col_offset, ast.unparse(node)

    def _branch(self, node: ast.expr) -> ast.expr:
        return _hook("branch", self._site(node), self.visit(node))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        node.func = _hook("callee", node.func)
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        file, line, column, text = self._site(node)
        sides = [self.visit(side) for side in (node.left, *node.comparators)]
        # Rules keep no state, so the middle of `a < b < c` may be computed twice.
        steps: list[ast.expr] = [
            _hook("compare", (file, line, column + i, text), type(kind).__name__, a, b)
            for i, (kind, a, b) in enumerate(
                zip(node.ops, sides, sides[1:], strict=False)
            )
        ]
        return ast.BoolOp(ast.And(), steps) if steps[1:] else steps[0]

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        slices = any(isinstance(part, ast.Slice) for part in ast.walk(node.slice))
        self.generic_visit(node)
        if slices or not isinstance(node.ctx, ast.Load):
            return node
        return _hook("item", node.value, node.slice)

    def _comprehension(self, node: ast.ListComp | ast.SetComp) -> ast.expr:
        self.generic_visit(node)
        first, *rest = node.generators
        first.iter = _hook("items", first.iter)
        made = ast.copy_location(ast.ListComp(node.elt, node.generators), node)
        is_set = isinstance(node, ast.SetComp)
        return _hook("listed", made, not (rest or first.ifs), is_set)

    visit_ListComp = visit_SetComp = _comprehension

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        *first, last = node.values
        node.values = [*map(self._branch, first), self.visit(last)]
        return node

    def _choice(self, node: ast.If | ast.IfExp) -> ast.AST:
        test, node.test = node.test, ast.Constant(0)
        self.generic_visit(node)
        node.test = self._branch(test)
        return node

    visit_If = visit_IfExp = _choice

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        def part(p: ast.expr) -> ast.expr:
            if not isinstance(p, ast.FormattedValue):
                return p
            spec = self.visit(p.format_spec or ast.Constant(""))
            triple = [self.visit(p.value), ast.Constant(p.conversion), spec]
            return ast.Tuple(triple, ast.Load())

        return _hook("text", *map(part, node.values))

    def _stateful(self, node: ast.stmt) -> list[ast.AST]:
        return [ast.Expr(_hook("stateful")), self.generic_visit(node)]

    visit_Try = visit_TryStar = visit_With = visit_Match = _stateful
    visit_Global = visit_Nonlocal = _stateful


def codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from codes_in(inner)


def _by_place(tree: ast.Module, file: str) -> dict[tuple[str, int], list[CodeType]]:
    found = defaultdict(list)
    for code in codes_in(compile(tree, file, "exec", dont_inherit=True)):
        found[code.co_qualname, code.co_firstlineno].append(code)
    return found


def _copies(file: str) -> dict[CodeType, CodeType]:
    linecache.checkcache(file)
    return _compiled("".join(linecache.getlines(file)), file)


@functools.cache
def _compiled(source: str, file: str) -> dict[CodeType, CodeType]:
    """Equal source gives equal code, so a function that was edited since is not found."""
    try:
        plain = _by_place(ast.parse(source), file)
        hooked = _Hooked(file).visit(ast.parse(source))
        copies = _by_place(ast.fix_missing_locations(hooked), file)
    except (SyntaxError, ValueError):
        return {}
    return {
        code: copy
        for place, codes in plain.items()
        if len(codes) == len(copies[place])
        for code, copy in zip(codes, copies[place], strict=True)
        if code.co_freevars == copy.co_freevars
    }
