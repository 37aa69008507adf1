"""Large blocks of memory, and pools of equal slots in them."""

import contextlib
import math
import mmap
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from juece_server.model.reads import Indices

_SPARE_BYTES = 64 << 20  # of free slots that a pool keeps resident, since page faults are dear


@contextlib.contextmanager
def memory_errors() -> Iterator[None]:
    """Turn torch's ways of running out of memory into MemoryError."""
    try:
        yield
    except RuntimeError as error:
        if isinstance(error, torch.OutOfMemoryError) or "allocate memory" in str(error):
            raise MemoryError(str(error).splitlines()[0]) from error
        raise


def zeros(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """A CPU tensor on huge pages, where the system has them. It takes no memory until it is written."""
    return _view(_pages(math.prod(shape) * dtype.itemsize), shape, dtype)


class Pool:
    """Slots with reference counts. The lowest free ones go first, so that few pages are ever touched."""

    def __init__(self, slots: int, shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> None:
        self.slot_bytes = math.prod(shape) * dtype.itemsize
        self._pages = _pages(slots * self.slot_bytes) if device.type == "cpu" else None
        if self._pages is None:
            self.data = torch.zeros(slots, *shape, dtype=dtype, device=device)
        else:
            self.data = _view(self._pages, (slots, *shape), dtype)
        self.references = np.zeros(slots, np.int32)
        self._resident = np.zeros(slots, np.bool_)
        self._top = 0  # no slot from here on has been used

    def find(self, count: int) -> Indices:
        """Free slots. They stay free until they get a reference."""
        slots = np.flatnonzero(self.references[: self._top + count] == 0)[:count]
        if len(slots) < count:
            raise MemoryError("the plan passes the engine's capacity")
        self._top = max(self._top, int(slots.max(initial=-1)) + 1)
        self._resident[slots] = True
        return slots

    def warm(self, count: int) -> None:
        """Take the page faults of an empty pool's first slots now, so that no request pays for them."""
        self.find(count)
        self.data[:count].zero_()

    def used_bytes(self) -> int:
        return int(np.count_nonzero(self.references[: self._top])) * self.slot_bytes

    def trim(self, room: int = 0) -> None:
        """Give idle pages back, but for `room` bytes, so that two pools never hold a cache budget each."""
        if self._pages is None or not self.slot_bytes:
            return
        idle = np.flatnonzero(self._resident[: self._top] & (self.references[: self._top] == 0))
        spare = max(2, max(room, _SPARE_BYTES) // self.slot_bytes)
        if len(idle) <= spare:
            return
        idle = idle[spare:]
        self._resident[idle] = False
        for run in np.split(idle, np.flatnonzero(np.diff(idle) > 1) + 1):
            first = -(-int(run[0]) * self.slot_bytes // mmap.PAGESIZE)
            end = (int(run[-1]) + 1) * self.slot_bytes // mmap.PAGESIZE
            if first < end:
                self._pages.madvise(mmap.MADV_DONTNEED, first * mmap.PAGESIZE, (end - first) * mmap.PAGESIZE)


def _pages(size: int) -> mmap.mmap:
    try:
        pages = mmap.mmap(-1, max(size, 1), flags=mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(f"cannot reserve {size >> 20} MiB") from error
    with contextlib.suppress(AttributeError, OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    return pages


def _view(pages: mmap.mmap, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    count = math.prod(shape)
    return torch.frombuffer(pages, dtype=dtype).view(*shape) if count else torch.empty(*shape, dtype=dtype)
