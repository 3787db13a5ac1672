"""Tell exactly, and at little cost, whether tensors have changed.

A tensor's version counter misses writes through `.data` or `.numpy()` and in inference mode, and
comparing every weight costs a good part of a run. So a snapshot shares each tensor's memory
copy-on-write. PyTorch then moves the tensor before it writes to it or hands out a pointer, and a
tensor that is still in its place is unchanged. Only the others are compared.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

_BITS = {2: torch.int16, 4: torch.int32, 8: torch.int64}  # as which NaN equals itself
_HAS_COPY_ON_WRITE = hasattr(torch._C, "_is_cow_tensor")  # older releases compare every tensor

# PyTorch does not lock a storage while it makes it copy-on-write.
_sharing = threading.Lock()
os.register_at_fork(
    before=_sharing.acquire, after_in_parent=_sharing.release, after_in_child=_sharing.release
)


class Snapshot:
    """The values of some dense floating-point tensors on the CPU."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._copies = list(map(_Copy, tensors))

    def matches(self, tensors: Sequence[Tensor]) -> bool:
        return len(tensors) == len(self._copies) and all(map(_Copy.matches, self._copies, tensors))


class _Copy:
    def __init__(self, tensor: Tensor) -> None:
        self._may_share = _HAS_COPY_ON_WRITE
        self._shared_place: tuple[Any, ...] | None = None
        if not self._share(tensor):
            self._values = tensor.detach().clone()

    def matches(self, tensor: Tensor) -> bool:
        if self._shared_place and _place(tensor) == self._shared_place:
            return True
        values = self._values
        if not (tensor.is_cpu and tensor.dtype == values.dtype):
            return False
        bits = _BITS[values.element_size()]
        if not torch.equal(tensor.view(bits), values.view(bits)):
            return False
        self._share(tensor)  # it was only read, or replaced by its equal
        return True

    def _share(self, tensor: Tensor) -> bool:
        with _sharing:
            if not (self._may_share and (torch._C._is_cow_tensor(tensor) or _is_alone(tensor))):
                return False
            try:
                values = torch._lazy_clone(tensor.detach())
            except RuntimeError:  # the memory is NumPy's, a file's or shared between processes
                self._may_share = False
                return False
            self._shared_place, self._values = _place(values), values
            return True


def _place(tensor: Tensor) -> tuple[Any, ...]:
    address = torch._C._data_address(tensor)  # `data_ptr` would count as a write
    return address, tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype


def _is_alone(tensor: Tensor) -> bool:
    """Whether it has no views. One of NumPy's or DLPack's could write without moving it."""
    return _references(tensor) == _references(torch.empty(1, device="cpu"))


def _references(tensor: Tensor) -> tuple[int, int]:
    storage = tensor.untyped_storage()
    return tensor._use_count(), torch._C._storage_Use_Count(storage._cdata)
