"""Runs a program that IREE has compiled."""

from __future__ import annotations

import atexit
import functools
import re
import threading
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from eqsat.errors import Error
from eqsat.ir.types import Array

#: IREE reads an input where it is, if it starts at a multiple of this many bytes.
_ALIGNMENT = 64
#: It also writes its result over an input that an op updates. So an input is copied,
#: unless it has this many bytes and this many calls have shown that it is only read.
_LARGE, _TRIALS = 1 << 18, 3
_PAGE = 4096
_flags_lock = threading.Lock()


@functools.cache
def _driver(threads: int) -> Any:
    from iree.runtime import _binding as runtime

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


def _contents(path: Path) -> memoryview:
    """NumPy asks for huge pages, from which weights stream faster than from a mapped file."""
    size = path.stat().st_size
    memory = np.empty(size + _PAGE, np.uint8)
    contents = memory[-memory.ctypes.data % _PAGE :][:size].data
    with path.open("rb") as file:
        file.readinto(contents)
    return contents


#: IREE's bindings print a page of warnings if one of their objects outlives Python.
_loaded: weakref.WeakSet[Function] = weakref.WeakSet()


@atexit.register
def _unload() -> None:
    for function in list(_loaded):
        vars(function).clear()
    _driver.cache_clear()


class Function:
    def __init__(self, path: Path, name: str, threads: int) -> None:
        from iree import runtime

        self._runtime, self._lock = runtime, threading.Lock()
        _loaded.add(self)
        # Without a cache of buffers, each call waits for every page of its own anew.
        self._device = _driver(threads).create_default_device(allocators=["caching"])
        instance = runtime.VmInstance()
        module = runtime.VmModule.wrap_buffer(instance, _contents(path))
        hal = runtime.create_hal_module(instance, self._device)
        self._context = runtime.VmContext(instance, [hal, module])
        self._function = module.lookup_function(name)
        if self._function is None:
            raise Error(f"IREE compiles only public functions, and @{name} is not")
        declaration = self._function.reflection["iree.abi.declaration"]
        self._inputs = re.findall(r"%input\d+: (\w+)", declaration)
        #: For each input, the calls that left its copy as it was; -1 once one did not.
        self._unharmed = [0] * len(self._inputs)
        self._outputs = re.findall(r"%output\d+: (\w+)", declaration)

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        given = self._runtime.VmVariantList(len(inputs))
        found = self._runtime.VmVariantList(len(self._outputs))
        copies: dict[int, Any] = {}
        for i, (x, kind) in enumerate(zip(inputs, self._inputs, strict=True)):
            if kind == "tensor":
                view, shared = self._view(x, self._unharmed[i] >= _TRIALS)
                given.push_ref(view)
                copies |= {} if shared or x.nbytes < _LARGE else {i: view}
            elif x.dtype.kind in "biu":
                given.push_int(int(x))
            else:
                given.push_float(float(x))
        try:
            with self._lock:
                self._context.invoke(self._function, given, found)
        except (RuntimeError, ValueError, IndexError) as error:
            raise Error(f"IREE failed to run it: {str(error)[:300]}") from None
        for i, view in copies.items():
            if 0 <= self._unharmed[i] < _TRIALS:
                same = self._host(view).tobytes() == inputs[i].tobytes()
                self._unharmed[i] = self._unharmed[i] + 1 if same else -1
        return [self._array(found, i, kind) for i, kind in enumerate(self._outputs)]

    def _view(self, x: Array, may_share: bool) -> tuple[Any, bool]:
        """A buffer for IREE, and whether it is the memory of x itself."""
        runtime, allocator = self._runtime, self._device.allocator
        element = runtime.dtypes.map_dtype_to_hal_element_type(x.dtype)
        memory = runtime.MemoryType.HOST_LOCAL | runtime.MemoryType.DEVICE_VISIBLE
        usage = runtime.BufferUsage.DEFAULT | runtime.BufferUsage.MAPPING
        data = np.ascontiguousarray(x).reshape(-1).view(np.uint8)
        shared = (
            may_share and data.flags.writeable and not data.ctypes.data % _ALIGNMENT
        )
        if shared and data.size:
            buffer = allocator.import_host_allocation(data, memory, usage)
        else:
            buffer = allocator.allocate_buffer_copy(memory, usage, self._device, data)
        return runtime.HalBufferView(buffer, x.shape, element), shared

    def _array(self, found: Any, position: int, kind: str) -> Array:
        runtime = self._runtime
        if kind != "tensor":
            return np.asarray(found.get_variant(position))
        view = found.get_as_object(position, runtime.HalBufferView)
        # The buffer may be an input, or a constant in the file.
        return np.array(self._host(view))

    def _host(self, view: Any) -> Any:
        return self._runtime.DeviceArray(self._device, view).to_host()
