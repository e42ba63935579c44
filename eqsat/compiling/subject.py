"""What `compile` needs of a model, wherever it came from."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from eqsat.formats import Runtime
from eqsat.ir.types import Array
from eqsat.loader.programs import Json

if TYPE_CHECKING:
    from eqsat.module import Module
    from eqsat.targets.target import Target


class Reference(NamedTuple):
    """Inputs, and the results that the model itself gives for them."""

    label: str
    inputs: Sequence[Array]
    expected: Sequence[Array] | None  #: None where nothing can run the model


class Subject(Protocol):
    name: str
    function: str  #: the one to call in `module`
    judge: str  #: what gives the expected results, as messages call it
    framework: str  #: what runs the ops that are not compiled
    is_static: bool
    judged: (
        int | None
    )  #: how many of its first results `max_error` bounds; None for all
    #: What runs the model as it came, where that is not the back end.
    rival: Runtime | None

    def fingerprint(self) -> Iterable[bytes | memoryview]:
        """All that the model's results depend on."""

    def require_unchanged(self) -> None:
        """Its graphs hold the model's own weights. It is an `Error` if those have changed."""

    def module(self, target: Target, avoided: Collection[str] = ()) -> Module:
        """The model, in the format that a target takes.

        In a recorded graph, the ops whose labels are `avoided` stay with the framework.
        """

    def signature(self) -> Json:
        """How it is called and what it gives, as a manifest has it, less the dtypes."""

    def example(self) -> Reference: ...

    def others(self) -> Iterable[Reference]:
        """Inputs like the example, at other sizes too where some are dynamic."""

    def reference(self, label: str, inputs: Sequence[Any]) -> Reference:
        """Inputs that the user gave, one for each of the function's."""

    def call(
        self,
        run: Callable[[Sequence[Array]], list[Array]],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Any:
        """Call `run` as the model is called, and give what the model would."""


def ports(names: Iterable[str], shapes: Iterable[Sequence[int | None]]) -> list[Json]:
    return [{"name": n, "shape": [*x]} for n, x in zip(names, shapes, strict=True)]


def is_tensor(item: Any) -> bool:
    return "torch" in sys.modules and isinstance(item, sys.modules["torch"].Tensor)


def array_from(item: Any, name: str) -> Any:
    """A tensor as an array. Anything else stays as it is."""
    if not is_tensor(item):
        return item
    from eqsat.formats.torch.tensors import as_array, require_dense

    return as_array(require_dense(item, name))


def like_inputs(results: list[Array], inputs: Iterable[Any]) -> list[Any]:
    """The results as tensors, if any input was one."""
    if not any(map(is_tensor, inputs)):
        return results
    from eqsat.formats.torch.tensors import as_tensor

    return [as_tensor(np.asarray(result)) for result in results]
