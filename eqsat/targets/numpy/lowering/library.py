"""The source of the routines, from which a saved file takes those that it needs."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from eqsat import routines


class Definition(NamedTuple):
    source: str
    uses: frozenset[str] = frozenset()
    is_import: bool = False


_IMPORTS = {
    "np": "import numpy as np",
    "ml_dtypes": "import ml_dtypes",
    "io": "import io",
    "base64": "import base64",
    "Path": "from pathlib import Path",
}


def names_in(node: ast.AST) -> frozenset[str]:
    return frozenset(n.id for n in ast.walk(node) if isinstance(n, ast.Name))


def _free_names(node: ast.stmt) -> frozenset[str]:
    inner = list(ast.walk(node))
    own = {n.arg for n in inner if isinstance(n, ast.arg)}
    own |= {n.id for n in inner if isinstance(n, ast.Name) and type(n.ctx) is ast.Store}
    return names_in(node) - own


@functools.cache
def _definitions() -> dict[str, Definition]:
    """Every top-level name of the package, each file's in their order."""
    found = {name: Definition(text, is_import=True) for name, text in _IMPORTS.items()}
    for path in sorted(Path(routines.__file__).parent.glob("[a-z]*.py")):
        lines = path.read_text(encoding="utf-8").splitlines()
        for node in ast.parse("\n".join(lines)).body:
            if isinstance(node, ast.Import | ast.ImportFrom):
                if not getattr(node, "module", "").startswith("eqsat"):
                    for alias in list(node.names):
                        node.names = [alias]
                        entry = Definition(ast.unparse(node), is_import=True)
                        found[alias.asname or alias.name] = entry
            elif isinstance(node, ast.FunctionDef | ast.Assign):
                start = node.lineno - 1
                while lines[start - 1].startswith(("#", "@")):
                    start -= 1
                name = getattr(node, "name", "") or ast.unparse(node).split()[0]
                source = "\n".join(lines[start : node.end_lineno])
                found[name] = Definition(source, _free_names(node))
    return found


def names() -> Iterable[str]:
    return _definitions().keys()


def needed(used: Iterable[str]) -> list[Definition]:
    """The definitions that code with these names depends on."""
    definitions, stack = _definitions(), list(used)
    reached: set[str] = set()
    while stack:
        name = stack.pop()
        if name in definitions and name not in reached:
            reached.add(name)
            stack += definitions[name].uses
    return [found for name, found in definitions.items() if name in reached]
