"""Runs a program that IREE has compiled."""

from __future__ import annotations

import functools
import queue
import re
import threading
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from eqsat import cores, forks
from eqsat.errors import Error

Array = np.ndarray[Any, np.dtype[Any]]
#: In a function's reflection: it never writes to an input, so none needs to be copied.
SPARES_INPUTS = "eqsat.spares_inputs"
#: That of the weights that a program takes as parameters.
SCOPE = "eqsat"
#: IREE reads an input or a weight where it is, if it starts at a multiple of this many bytes.
ALIGNMENT = 64
#: A result of this many bytes is aligned, since it may well be the next call's input.
_LARGE = 1 << 16
#: The seconds that a failed call waits for the work that it had started.
_PATIENCE = 60
_ASSERTION = re.compile(r"FAILED_PRECONDITION; (.+?)(?:; (?:\n.*)?)?$", re.DOTALL)
_flags_lock = threading.Lock()


def _new_driver(threads: int) -> Any:
    from iree.runtime import _binding as runtime

    # The bindings would print a page of warnings for what is still loaded at exit.
    runtime.disable_leak_checker()
    if threads == 1:
        return runtime.create_hal_driver("local-sync")
    with _flags_lock:  # a driver takes its options from the process's flags
        runtime.parse_flags(
            f"--task_topology_group_count={threads}",
            f"--task_worker_stack_size={1 << 20}",
            # Waking a worker takes longer than many dispatches do.
            "--task_worker_spin_us=100",
        )
        return runtime.create_hal_driver("local-task")


@functools.cache
def _driver(threads: int) -> forks.PerProcess[Any]:
    return forks.PerProcess(functools.partial(_new_driver, threads))


def room(size: int, alignment: int = ALIGNMENT) -> Array:
    memory = np.empty(size + alignment, np.uint8)
    return memory[-memory.ctypes.data % alignment :][:size]


def aligned(x: Array) -> Array:
    copy = room(x.nbytes).view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy


class Binary(NamedTuple):
    """The bytes of a compiled module and of its weights."""

    code: Array
    weights: Array
    spans: Mapping[str, Sequence[int]]  #: each weight's offset and size, by its name

    def on(self, threads: int) -> Loaded:
        """A forked child loads it again, and shares the parent's bytes."""
        return Loaded(self, functools.partial(_Device, self, threads))


class _Device:
    """A binary on a device, with a context for each call that is under way."""

    def __init__(self, binary: Binary, threads: int) -> None:
        from iree import runtime

        # Attributes are freed in this order. The device waits for work that a failed call
        # left behind, which may read the module's constants.
        self._idle: list[Any] = []
        # Without a cache of buffers, each call waits for every page of its own anew.
        self.device = _driver(threads).get().create_default_device(["caching"])
        self._instance = runtime.VmInstance()
        self.module = runtime.VmModule.wrap_buffer(self._instance, binary.code.data)
        self._weights = runtime.ParameterIndex()
        memory = binary.spans and runtime.FileHandle.wrap_memory(binary.weights.data)
        for name, (offset, size) in binary.spans.items():
            self._weights.add_from_file_handle(name, memory, size, offset)
        # Each call holds its own activations, and more calls than cores gain nothing.
        self._places: queue.SimpleQueue[int] = queue.SimpleQueue()
        for place in range(max(cores.usable(), 2)):
            self._places.put(place)
        self._idle.append(self._context())

    def _context(self) -> Any:
        from iree import runtime

        hal = runtime.create_hal_module(self._instance, self.device)
        provider = self._weights.create_provider(SCOPE)
        parameters = runtime.create_io_parameters_module(self._instance, provider)
        return runtime.VmContext(self._instance, [hal, parameters, self.module])

    def invoke(self, name: str, given: Any, found: Any) -> None:
        place, context = self._places.get(), None
        try:
            try:
                context = self._idle.pop()
            except IndexError:
                context = self._context()
            context.invoke(self.module.lookup_function(name), given, found)
        finally:
            if context is not None:
                self._idle.append(context)
            self._places.put(place)


class Loaded(forks.PerProcess[_Device]):
    def __init__(self, binary: Binary, make: Callable[[], _Device]) -> None:
        super().__init__(make)
        self.binary = binary


class Function:
    def __init__(self, program: Loaded, name: str) -> None:
        from iree import runtime

        self._runtime, self._program = runtime, program
        self.binary, self.name = program.binary, name
        with forks.postponed():
            try:
                function = program.get().module.lookup_function(name)
            except (RuntimeError, ValueError, IndexError) as error:
                raise Error(f"IREE cannot load it: {str(error)[:300]}") from None
        if function is None:
            raise Error(f"IREE compiles only public functions, and @{name} is not")
        declaration = function.reflection["iree.abi.declaration"]
        self._inputs = re.findall(r"%input\d+: (\w+)", declaration)
        self._outputs = re.findall(r"%output\d+: (\w+)", declaration)
        self._spares_inputs = SPARES_INPUTS in function.reflection

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        with forks.postponed():
            lent: list[weakref.ref[Array]] = []
            try:
                return self._results(inputs, lent)
            except (RuntimeError, ValueError, IndexError) as error:
                text = str(error)
            # An assertion returns at once, while workers may still be reading the inputs.
            deadline = time.monotonic() + _PATIENCE
            while any(x() is not None for x in lent) and time.monotonic() < deadline:
                time.sleep(1e-4)
        failed = _ASSERTION.search(text)
        raise Error(failed[1] if failed else f"IREE failed to run it: {text[:300]}")

    def _results(
        self, inputs: Sequence[Array], lent: list[weakref.ref[Array]]
    ) -> list[Array]:
        runtime, program = self._runtime, self._program.get()
        device = program.device
        given = runtime.VmVariantList(len(inputs))
        found = runtime.VmVariantList(len(self._outputs))
        for x, kind in zip(inputs, self._inputs, strict=True):
            if kind == "tensor":
                data = self._bytes(np.asarray(x))
                # Only through DLPack does IREE hold on to an array for as long as it reads it.
                buffer = device.from_dlpack_capsule(data.__dlpack__()).get_buffer()
                lent.append(weakref.ref(data))
                element = runtime.dtypes.map_dtype_to_hal_element_type(x.dtype)
                given.push_ref(runtime.HalBufferView(buffer, x.shape, element))
            elif x.dtype.kind in "biu":
                given.push_int(int(x))
            else:
                given.push_float(float(x))
        program.invoke(self.name, given, found)
        return [self._array(device, found, i) for i in range(len(self._outputs))]

    def _bytes(self, x: Array) -> Array:
        """A new array over the memory of x itself, if IREE may have that."""
        if not x.size:
            return room(1)
        flags = x.flags
        in_place = self._spares_inputs and flags.c_contiguous and flags.writeable
        if not in_place or x.ctypes.data % ALIGNMENT:
            x = aligned(x)
        return x.reshape(-1).view(np.uint8)

    def _array(self, device: Any, found: Any, position: int) -> Array:
        runtime = self._runtime
        if self._outputs[position] != "tensor":
            return np.asarray(found.get_variant(position))
        view = found.get_as_object(position, runtime.HalBufferView)
        # The buffer may be an input, another result, or a constant in the file.
        x = runtime.DeviceArray(device, view).to_host()
        return aligned(x) if x.nbytes >= _LARGE else np.array(x)
