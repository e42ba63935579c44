"""A rule's equation and guards, read from its source."""

from __future__ import annotations

import ast
import inspect
import textwrap
from collections.abc import Callable, Iterator
from typing import Any

from eqsat.egraph.rule import Rule


def _tree(function: Callable[..., Any]) -> list[ast.AST]:
    try:
        nodes = ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function))))
    except (OSError, TypeError, SyntaxError):
        return []
    return sorted(nodes, key=lambda node: getattr(node, "lineno", 0))


def equation(rule: Rule) -> str:
    returned = [
        n.value for n in _tree(rule.function) if isinstance(n, ast.Return) and n.value
    ]
    right = ast.unparse(returned[-1]) if returned else "..."
    return f"{', '.join(map(repr, rule.patterns))} {'<=>' if rule.reverse else '=>'} {right}"


def _reasons(function: Callable[..., Any], seen: set[object]) -> Iterator[str]:
    seen.add(function)
    for node in _tree(function):
        if isinstance(node, ast.Call) and (name := ast.unparse(node.func)):
            helper = function.__globals__.get(name)
            if name.split(".")[-1] == "require" and len(node.args) == 2:
                yield ast.unparse(node.args[1]).removeprefix("f")[1:-1]
            elif inspect.isfunction(helper) and helper not in seen:
                own = helper.__module__ == function.__module__
                yield from (
                    _reasons(helper, seen)
                    if own or ".rules." in helper.__module__
                    else ()
                )


def guards(rule: Rule) -> list[str]:
    """The reasons for which a rule declines."""
    return list(dict.fromkeys(_reasons(rule.function, set())))


def numerics(rule: Rule) -> str:
    if rule.approximate:
        return f"approximate, error {rule.approximate:g}, off unless named"
    return "exact" if rule.error is None else f"relaxed, error {rule.error:g} epsilons"
