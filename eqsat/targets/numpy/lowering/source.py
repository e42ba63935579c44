"""Saves lowered functions as a file that runs without eqsat."""

from __future__ import annotations

import ast
import base64
import builtins
import inspect
import io
import textwrap
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from eqsat import files
from eqsat.errors import Error
from eqsat.targets.numpy.lowering import library
from eqsat.targets.numpy.lowering.lines import TICK
from eqsat.targets.numpy.lowering.printer import Text
from eqsat.targets.numpy.lowering.symbols import SymbolTable

_HEADER = '"""Written by eqsat: the kernels, the weights, then the functions."""'
_RESERVE = """\
# Once it has freed a block this large, glibc keeps freed memory for the next array.
# Otherwise every call maps its buffers anew, and waits for each of their pages.
np.empty(31 << 20, np.uint8)"""


def save(
    path: files.PathLike, functions: Sequence[Sequence[Text]], symbols: SymbolTable
) -> None:
    text = _text(functions, symbols, 'Path(__file__).with_suffix(".weights.npz")')
    with files.replacing(path) as source:
        source.write(text.encode())
        with files.replacing(Path(path).with_suffix(".weights.npz")) as archive:
            np.savez(archive, allow_pickle=False, **symbols.weights)


def with_weights(functions: Sequence[Sequence[Text]], symbols: SymbolTable) -> str:
    """Source that holds its own weights, for where no file can lie beside it."""
    np.savez(archive := io.BytesIO(), allow_pickle=False, **symbols.weights)
    encoded = base64.b64encode(archive.getbuffer()).decode()
    return _text(functions, symbols, f'io.BytesIO(base64.b64decode("{encoded}"))')


def _text(
    functions: Sequence[Sequence[Text]], symbols: SymbolTable, archive: str
) -> str:
    parts = [_user_kernel(*entry) for entry in symbols.kernels.items()]
    parts += [_constants(symbols, archive), _RESERVE]
    parts += [
        "\n".join(line.source for line in lines if line.source.strip() != TICK)
        for lines in functions
    ]
    needed = library.needed(library.names_in(ast.parse("\n".join(parts))))
    imports = "\n".join(sorted({d.source for d in needed if d.is_import}))
    kernels = [d.source for d in needed if not d.is_import]
    sections = [f"{_HEADER}\n\n{imports}", *kernels, *filter(None, parts)]
    return _with_public_names("\n\n\n".join(sections), symbols) + "\n"


def _constants(symbols: SymbolTable, archive: str) -> str:
    lines = [
        # An .npz file holds the types of ml_dtypes as raw bytes.
        f'    {name} = aligned(weights["{name}"])'
        + ("" if hasattr(np, w.dtype.name) else f".view(ml_dtypes.{w.dtype.name})")
        for name, w in symbols.weights.items()
    ]
    if lines:
        lines.insert(0, f"with np.load({archive}) as weights:")
    return "\n".join([*lines, *(f"{k} = {v}" for k, v in symbols.globals.items())])


def _user_kernel(function: Callable[..., Any], name: str) -> str:
    """The source of a declared op's NumPy function."""
    try:
        [node] = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    except (OSError, TypeError, SyntaxError, ValueError):
        node = ast.Pass()
    if not isinstance(node, ast.FunctionDef):
        raise Error(f"cannot save the source of {function!r}; write it with `def`")
    node.name, node.decorator_list, node.returns = name, [], None
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    return ast.unparse(node)


def _with_public_names(text: str, symbols: SymbolTable) -> str:
    """Give a function such as @matmul its own name, and the kernel another."""
    renamed: dict[str, str] = {}
    for op, public in symbols.exported.items():
        if symbols.names[op] != public:
            renamed |= {symbols.names[op]: public, public: f"__{public}"}
    if not renamed:
        return text
    tree = ast.parse(text)
    for node in ast.walk(tree):
        _rename(node, renamed)
    shadowed = [ast.alias(k, v) for k, v in renamed.items() if hasattr(builtins, k)]
    if shadowed:
        tree.body.insert(1, ast.ImportFrom("builtins", shadowed, 0))
    return ast.unparse(tree)


def _rename(node: ast.AST, renamed: Mapping[str, str]) -> None:
    if isinstance(node, ast.Name):
        node.id = renamed.get(node.id, node.id)
    elif isinstance(node, ast.FunctionDef):
        node.name = renamed.get(node.name, node.name)
    elif isinstance(node, ast.arg):
        node.arg = renamed.get(node.arg, node.arg)
    elif isinstance(node, ast.alias):
        node.asname = renamed.get(node.asname or node.name, node.asname)
