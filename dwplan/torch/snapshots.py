"""Tell exactly, and at little cost, whether tensors have changed.

A tensor's version counter misses writes through `.data` or `.numpy()` and in inference mode, and
comparing every weight costs a good part of a run. So a snapshot shares each tensor's memory
copy-on-write. PyTorch then moves the tensor before it writes to it or hands out a pointer, and a
tensor that is still in its place is unchanged. Only the others are compared.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

_C: Any = torch._C  # its stubs lack the functions that are used here
_BITS = {2: torch.int16, 4: torch.int32, 8: torch.int64}  # as which NaN equals itself
_HAS_COPY_ON_WRITE = hasattr(_C, "_is_cow_tensor")  # older releases compare every tensor

# `data_ptr` would count as a write, and only recent releases have `const_data_ptr`.
_PLACE: list[Callable[[Tensor], Any]] = [Tensor.stride, attrgetter("shape"), attrgetter("dtype")]
if hasattr(Tensor, "const_data_ptr"):
    _PLACE += [Tensor.const_data_ptr]  # type: ignore[attr-defined]
elif _HAS_COPY_ON_WRITE:
    _PLACE += [_C._data_address, Tensor.storage_offset]

# PyTorch does not lock a storage while it makes it copy-on-write.
_sharing = threading.Lock()
os.register_at_fork(
    before=_sharing.acquire, after_in_parent=_sharing.release, after_in_child=_sharing.release
)


class Snapshot:
    """The values of some dense floating-point tensors on the CPU."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._copies = list(map(_Copy, tensors))
        self._types = list(map(type, tensors))
        self._places: list[Any] = []
        self._note_places()

    def matches(self, tensors: Sequence[Tensor]) -> bool:
        if list(map(type, tensors)) != self._types:
            return False
        if self._places and _places(tensors) == self._places:
            return True
        self._places = []  # a copy that is shared anew frees its old address
        if not all(map(_Copy.matches, self._copies, tensors)):
            return False
        self._note_places()
        return True

    def _note_places(self) -> None:
        """Of the copies, which are the tensors' own only while those are shared and unchanged."""
        shared = [copy.values for copy in self._copies if copy.is_shared]
        places = _places(shared) if len(shared) == len(self._copies) else []
        distinct = dict(zip(places, places, strict=True))  # fewer objects to fetch from memory
        self._places = list(map(distinct.get, places))


class _Copy:
    def __init__(self, tensor: Tensor) -> None:
        self._may_share, self.is_shared = _HAS_COPY_ON_WRITE, False
        self._share(tensor)
        if not self.is_shared:
            self.values = tensor.detach().clone()

    def matches(self, tensor: Tensor) -> bool:
        values = self.values
        if self.is_shared and _places([tensor]) == _places([values]):
            return True
        if not (tensor.is_cpu and tensor.dtype == values.dtype):
            return False
        bits = _BITS[values.element_size()]
        if not torch.equal(tensor.view(bits), values.view(bits)):
            return False
        self._share(tensor)  # it was only read, or replaced by its equal
        return True

    def _share(self, tensor: Tensor) -> None:
        with _sharing:
            if self._may_share and (_C._is_cow_tensor(tensor) or _is_alone(tensor)):
                try:
                    self.values, self.is_shared = torch._lazy_clone(tensor.detach()), True
                except RuntimeError:  # the memory is NumPy's, a file's or shared between processes
                    self._may_share = False


def _places(tensors: Sequence[Tensor]) -> list[Any]:
    """Where their elements lie."""
    place: list[Any] = []
    for fact in _PLACE:
        place += map(fact, tensors)
    return place


def _is_alone(tensor: Tensor) -> bool:
    """Whether it has no views. One of NumPy's or DLPack's could write without moving it."""
    return _references(tensor) == _references(torch.empty(1, device="cpu"))


def _references(tensor: Any) -> tuple[int, int]:
    storage = tensor.untyped_storage()
    return tensor._use_count(), _C._storage_Use_Count(storage._cdata)
