"""Notices every change of a weight, mostly without reading it.

PyTorch's count of writes misses those through `.data`, through NumPy and in inference mode.
But all of them first ask the storage for a writable pointer, and that takes off the mark
of copy-on-write. So a weight that still has the mark is unchanged, unless someone had a
pointer before it was marked. Any other weight is compared with a copy, byte for byte.
"""

from __future__ import annotations

import ctypes
import os
import weakref
from typing import Any

import torch

#: PyTorch takes a mark off without a lock. So after this many times that an op has done so
#: only to read, as some do, the weight stays unmarked.
_FALSE_ALARMS = 8
_memcmp = ctypes.CDLL("msvcrt" if os.name == "nt" else None).memcmp
_memcmp.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t
_is_marked: Any = torch._C._is_cow_tensor  # type: ignore[attr-defined]
#: For the address of each storage, who marked it last.
_markers: weakref.WeakValueDictionary[int, _Watch] = weakref.WeakValueDictionary()
_watches: dict[int, _Watch] = {}


def _is_same(x: Any, copy: Any) -> bool:
    if (x.shape, x.dtype) != (copy.shape, copy.dtype):
        return False
    x = x.detach().resolve_conj().resolve_neg()
    if x.stride() != copy.stride():
        x, copy = x.contiguous(), copy.contiguous()
    return not _memcmp(x.const_data_ptr(), copy.const_data_ptr(), x.nbytes)


def _is_alone(x: Any) -> bool:
    """Whether no array and no other tensor has its memory. `storage` itself counts as one."""
    storage = x.untyped_storage()
    return (torch._C._storage_Use_Count(storage._cdata), x._use_count()) == (2, 1)


class _Watch:
    def __init__(self) -> None:
        self._copy: torch.Tensor | None = None
        #: Where the weight lay when it was marked; None while it is not.
        self._place: tuple[Any, ...] | None = None
        self._storage, self._patience = 0, _FALSE_ALARMS

    def frozen(self, x: torch.Tensor) -> torch.Tensor:
        storage = x.untyped_storage()._cdata
        place = storage, x.storage_offset(), x.shape, x.stride(), x.dtype
        is_ours = place == self._place and _markers.get(storage) is self
        if self._copy is not None and is_ours and _is_marked(x):
            return self._copy
        if storage != self._storage:
            self._storage, self._patience = storage, _FALSE_ALARMS
        # The mark comes first, so that no write of another thread falls between the two.
        self._place, is_marked = None, self._marks(x)
        if self._copy is None or not _is_same(x, self._copy):
            with torch.inference_mode(False):
                self._copy = x.detach().clone()
        elif is_ours:
            self._patience -= 1
        self._place = place if is_marked else None
        return self._copy

    def _marks(self, x: torch.Tensor) -> bool:
        if self._patience <= 0 or not _is_alone(x):
            return False
        try:
            torch._lazy_clone(x)  # the clone ends here, so nothing is ever copied
        except RuntimeError:  # the memory is NumPy's, a file's, or shared
            self._patience = 0
            return False
        _markers[x.untyped_storage()._cdata] = self
        return _is_alone(x)


def frozen(weight: torch.Tensor) -> torch.Tensor:
    """A copy of a weight. It is the same object for as long as the weight is the same.

    Calls must take turns.
    """
    if (watch := _watches.get(id(weight))) is None:
        watch = _watches[id(weight)] = _Watch()
        weakref.finalize(weight, _watches.pop, id(weight))
    return watch.frozen(weight)
