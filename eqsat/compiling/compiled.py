"""What `compile` returns."""

from __future__ import annotations

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eqsat import files, progress, scratch, shipping
from eqsat.compare.arrays import error_between
from eqsat.compiling.bench import Executable
from eqsat.compiling.kernels import Kernel, with_times
from eqsat.compiling.outcome import Outcome
from eqsat.compiling.subject import Subject
from eqsat.errors import Error
from eqsat.ir.types import Array
from eqsat.loader.programs import Model, Program
from eqsat.loader.running import Function
from eqsat.report import Measured
from eqsat.targets.backend import Backend, Contents, Profile
from eqsat.targets.iree.backend import BACKEND
from eqsat.targets.iree.cpus import cpu_named

if TYPE_CHECKING:
    from eqsat.result import Result

_log = logging.getLogger(__name__)


def check_name(path: files.PathLike, backend: Backend) -> None:
    """Fail now, before the work, if `save` would."""
    ships = backend.load is BACKEND.load
    if ships and shipping.is_folder_name(path):
        shipping.check_folder(path)
    elif Path(path).suffix == backend.suffixes[0]:
        files.check_writable(path)
    else:
        other = ", or is a folder and has no ending" if ships else ""
        raise Error(
            f"{path}: a program for {backend.name} ends in {backend.suffixes[0]}{other}"
        )


class Compiled:
    """A model on a back end. Call it as the model is called. It prints as a summary."""

    def __init__(
        self,
        subject: Subject,
        backend: Backend,
        threads: int,
        example: Sequence[Array],
        program: Executable,
        outcome: Outcome,
        result: Callable[[], Result],
    ) -> None:
        assert program.run
        self._subject, self._backend = subject, backend
        self._run, self._example = program.run, example
        #: The same, where its integers have no sign.
        self._bare = getattr(program.run, "bare", program.run)
        self._files = {
            suffix: backend.held(program.path.with_suffix(suffix))
            for suffix in backend.suffixes
        }
        self._outcome, self._result = outcome, result
        before, after = outcome.before, outcome.after
        self._measured = Measured(
            backend.name, threads, before, after, outcome.is_plain, outcome.check
        )
        #: Measured, over the plain program on the same back end; None if that was not timed.
        self.speedup = before / after if before and after else None
        #: With `max_error`: measured on the back end, on samples that chose nothing.
        self.error: float | None = outcome.budget["error"] if outcome.budget else None
        #: What was left out after it had been tried on the back end, and why.
        self.notes = [*outcome.faults, *outcome.notes]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._subject.call(self._run, args, kwargs)

    def __deepcopy__(self, _: Any) -> Compiled:
        """It never changes, so a copy of a model that holds it may share it."""
        return self

    @functools.cached_property
    def result(self) -> Result:
        """What `optimize` gave. After a hit in the cache, it is worked out when first read."""
        self._subject.require_unchanged()
        result = self._result()
        result.module = result.module._as_file()
        result.notes += self.notes
        result._measured, result._budget = self._measured, self._outcome.budget
        result._kernels = functools.cache(self._kernels)
        return result

    def _kernels(self) -> list[Kernel]:
        """Those of a program in parts are not timed."""
        times: Profile = {}
        if not self._outcome.plan:
            with self._unpacked() as path:
                function = self._subject.function
                times = self._backend.profile(path, function, self._example)
        return with_times(self._outcome.kernels, times)

    def save(self, path: files.PathLike) -> None:
        """Write a folder to ship or, given its ending, the back end's own file."""
        check_name(path, self._backend)
        if self._outcome.foreign:
            raise Error(
                f"{self._subject.name} cannot be saved for {self._backend.name} alone, since"
                f" it needs {self._subject.framework} for {self._outcome.foreign}"
            )
        if shipping.is_folder_name(path):
            shipping.save(self._as_model(), path)
            return
        saved = self._bundled() if self._backend.bundle else self._files
        with contextlib.ExitStack() as stack:
            for suffix, contents in saved.items():
                file = stack.enter_context(
                    files.replacing(Path(path).with_suffix(suffix))
                )
                file.write(contents)

    def _as_model(self) -> Model:
        """The loader's own model of this program. It holds nothing of the subject."""
        signature, outcome = self._subject.signature(), self._outcome
        arrays = self._example, self._run(self._example)
        for side, values in zip(("inputs", "results"), arrays, strict=True):
            for port, x in zip(signature[side], values, strict=True):
                is_ranked = len(port["shape"]) == x.ndim
                port |= {
                    "dtype": x.dtype.name,
                    "shape": port["shape"] if is_ranked else [None] * x.ndim,
                }
        if not isinstance(self._bare, Function):
            signature["unsaved"] = (
                f"it needs {self._subject.framework} for {outcome.foreign}"
                if outcome.foreign
                else f"it is compiled for {self._backend.name}"
            )
        is_torch = self._subject.framework == "PyTorch"
        manifest = {
            "name": Path(self._subject.name).name,
            "cpu": None if "unsaved" in signature else cpu_named(outcome.cpu).needs,
            "origin": {"library": "torch" if is_torch else None},
            "compiled": {
                "speedup": self.speedup,
                "error": self.error,
                "notes": self.notes,
                "summary": str(self),
            },
        }
        return Model(manifest, {"main": Program(signature, self._bare)})

    @contextlib.contextmanager
    def _unpacked(self) -> Iterator[Path]:
        """The program's files, under a name again."""
        with scratch.workspace() as folder:
            path = folder / f"program{self._backend.suffixes[0]}"
            for suffix, contents in self._files.items():
                with files.replacing(path.with_suffix(suffix)) as file:
                    file.write(contents)
            yield path

    def _bundled(self) -> dict[str, Contents]:
        """The main file with all that it needs, once it has given this program's results."""
        backend, name = self._backend, self._subject.name
        assert backend.bundle
        with progress.shown(), self._unpacked() as path:
            _log.info("saving %s", name)
            if backend.bundle(path):
                found = backend.load(path, self._subject.function, 1)(self._example)
                wanted = self._run(self._example)
                found = [x.astype(y.dtype) for x, y in zip(found, wanted, strict=True)]
                if (error := error_between(found, wanted)) > self._outcome.limit:
                    raise Error(
                        f"{name} was not saved: with the weights inside the file,"
                        f" {backend.name} changes its results by {error:.1e}"
                    )
            return {path.suffix: files.held(path)}

    def __str__(self) -> str:
        outcome = self._outcome
        return "\n".join(
            [str(self._measured), outcome.check, outcome.summary, *self.notes]
        )

    def __repr__(self) -> str:
        return f"<eqsat.compile of {self._subject.name}\n{self}>"
