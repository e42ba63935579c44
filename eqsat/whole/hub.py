"""A model by its name on Hugging Face or its folder, in the class that it was saved from."""

from __future__ import annotations

import importlib.util
from typing import Any

from eqsat.errors import Error


def _loaded(name: str) -> Any:
    import transformers

    transformers.logging.disable_progress_bar()
    config = transformers.AutoConfig.from_pretrained(name)
    if transformers.utils.cached_file(
        name, "modules.json", _raise_exceptions_for_missing_entries=False
    ):
        if not importlib.util.find_spec("sentence_transformers"):
            raise Error(f"{name} needs sentence-transformers, which is not installed")
        from sentence_transformers import SentenceTransformer

        return SentenceTransformer(name, device="cpu")
    kinds = (getattr(transformers, n, None) for n in config.architectures or ())
    return next(filter(None, kinds), transformers.AutoModel).from_pretrained(name)


def pretrained(name: str) -> Any:
    if not all(map(importlib.util.find_spec, ("transformers", "torch"))):
        raise Error(
            f"{name}: there is no such file, and a model of Hugging Face needs"
            " `pip install 'eqsat[transformers]'`"
        )
    try:
        return _loaded(name)
    except Error:
        raise
    except Exception as error:  # of the network, the hub, or any of the model's files
        cause = str(error).strip().partition("\n")[0][:200] or type(error).__name__
        raise Error(
            f"{name}: there is no such file, nor a model to load: {cause}"
        ) from None
