"""`load_compiled`: a shipped folder, as the object that was saved."""

from __future__ import annotations

import importlib.util
from pathlib import Path
from typing import Any

from eqsat import files, whole
from eqsat.compiling.subject import array_from, like_inputs
from eqsat.errors import Error
from eqsat.loader.folders import open_folder, reading
from eqsat.loader.programs import Model, built
from eqsat.shipping import ORIGIN, Shipped
from eqsat.targets.iree.backend import BACKEND


class _Loaded(Shipped):
    """A module of MLIR or ONNX, or any model where PyTorch is not installed."""

    def __init__(self, model: Model) -> None:
        self._compiled = model

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        main = self._compiled.programs["main"]
        found = main(
            *(array_from(x, "an input") for x in args),
            **{name: array_from(x, name) for name, x in kwargs.items()},
        )
        results = like_inputs(found, [*args, *kwargs.values()])
        return built(main.signature["structure"], results)


def load_compiled(path: files.PathLike, *, threads: int | None = None) -> Any:
    """What was saved in a folder, with no compiling. Open only a folder that you trust."""
    if not (folder := Path(path)).is_dir():
        raise Error(f"{path} is no folder; `save` writes one for a name with no ending")
    if not importlib.util.find_spec("iree"):
        BACKEND.versions()
    model = open_folder(folder, threads)
    with reading(folder):
        library = model.manifest["origin"]["library"]
        is_there = library and importlib.util.find_spec(library.replace("-", "_"))
        if library in ("transformers", "sentence-transformers"):
            if not is_there:
                raise Error(
                    f"load_compiled needs {library} for {path}; `import` does not"
                )
            return whole.restored(model, folder / ORIGIN)
    if not is_there:
        return _Loaded(model)
    from eqsat.compiling.torch_modules import LoadedModule

    return LoadedModule(model)
