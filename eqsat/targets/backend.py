"""What a target needs so that its programs can be compiled, run and timed."""

from __future__ import annotations

import importlib.metadata
import mmap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from eqsat import files
from eqsat.errors import Error
from eqsat.extract.dialect import Dialect
from eqsat.formats import Document
from eqsat.ir.types import Array

#: A compiled function. Its results are new arrays, and it leaves its inputs alone.
Runner = Callable[[Sequence[Array]], list[Array]]
#: Compiles what was written for a path. It builds no terms, so any thread may run it.
#: It raises `Error` with the back end's refusal.
Build = Callable[[Path], None]
#: By each kernel's name, how often it runs in one call, and the seconds of all those runs.
Profile = Mapping[str, tuple[int, float]]
Contents = bytes | memoryview | mmap.mmap


@dataclass(frozen=True)
class Backend:
    name: str  #: as messages call it
    #: The endings of the files that hold a compiled program. The first is the main one.
    suffixes: tuple[str, ...]
    #: The distributions that it needs, and the extra of eqsat that installs them.
    packages: tuple[str, ...]
    extra: str
    #: Writes a document as those files or, where it has `builds`, as what they read.
    write: Callable[[Document, Path], None]
    #: Opens what was built, given the function's name and a number of threads.
    load: Callable[[Path, str, int], Runner]
    #: The way to compile, and then slower ones for a plain program that it gets wrong.
    builds: tuple[Build, ...] = (lambda _: None,)
    #: The contents of one of a loaded program's files, which outlive its name.
    held: Callable[[Path], Contents] = files.held
    #: Makes the main file whole, where a saved program is that alone. It gives whether it
    #: had to change the file.
    bundle: Callable[[Path], bool] | None = None
    #: How it takes the chosen graphs, if it has ops that no file of the target's holds.
    dialect: Dialect | None = None
    #: Times the kernels of a built program's function on one thread, for these inputs.
    profile: Callable[[Path, str, Sequence[Array]], Profile] = lambda *_: {}
    slower: str = ""  #: the other builds, as messages call them
    #: Gives a model the checks that the back end lacks. With True, it is then compiled as
    #: it is, and so its ops must be in forms that the back end gets right.
    secured: Callable[[Document, bool], Document] = lambda document, _: document

    def build(self, document: Document, path: Path) -> None:
        """Write a document, and compile it in the usual way."""
        self.write(document, path)
        self.builds[0](path)

    def versions(self) -> list[str]:
        """Those of its packages, on which its programs and times depend."""
        try:
            return [f"{p} {importlib.metadata.version(p)}" for p in self.packages]
        except importlib.metadata.PackageNotFoundError:
            raise Error(
                f"running on {self.name} needs the `{self.extra}` extra:"
                f" pip install 'eqsat[{self.extra}]'"
            ) from None
