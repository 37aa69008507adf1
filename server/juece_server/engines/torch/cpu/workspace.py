"""Memory that the CPU kernels reuse from pass to pass, since fresh pages cost more than most kernels."""

import math
import threading
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from juece_server.engines.torch.cpu.simd import ROWS, WIDE, Array
from juece_server.engines.torch.memory import zeros

# Floats between two threads' scratch. A core fetches pages ahead of what it reads, and without this gap
# it keeps taking lines from its neighbour, which costs a short product a tenth of its speed.
_GAP = 16384


class Workspace(threading.local):
    """Each thread that runs passes has buffers of its own."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._buffers: dict[str, NDArray[np.uint8]] = {}
        self._counter = np.zeros(1, np.int64)
        # Every layer asks for the same views, and making them takes longer than a small kernel does.
        self.array: Any = cache(self._array)
        self.result = cache(self._result)
        self.once = cache(lambda make, *arguments: make(self, *arguments))

    def forget(self) -> None:
        """Drop the views of the last pass, and with them any buffer that has been outgrown."""
        self.array.cache_clear()
        self.result.cache_clear()
        self.once.cache_clear()

    def _array(self, role: str, *shape: int, dtype: type[np.generic] = np.float32) -> Array:
        """A contiguous array of anything, which may overlap the others of its role."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if role not in self._buffers or len(self._buffers[role]) < size:
            self._buffers[role] = zeros([1 << max(size, 1 << 21).bit_length()], torch.uint8).numpy()
        return np.ndarray(shape, dtype, self._buffers[role])

    def _result(self, role: str, rows: int, width: int) -> tuple[Array, Tensor]:
        """Room for whole tiles of a product, and the part that counts.

        A further cache line between rows keeps a column from falling into a single set of the cache.
        """
        padded = self._array(role, rows + ROWS, -(-width // WIDE) * WIDE + 16)[:rows]
        return padded, torch.from_numpy(padded[:, :width])

    def scratch(self, size: int) -> Array:
        """[threads, at least size] floats."""
        return self.array("scratch", self.threads, -(-size // 1024) * 1024 + _GAP)

    def counter(self) -> Array:
        self._counter[0] = 0
        return self._counter


def address(x: Tensor) -> tuple[int, int]:
    """Where float32 rows start, and the distance between them."""
    stride, step = x.stride()
    if x.dtype != torch.float32 or (step != 1 and x.numel()):
        raise ValueError("the CPU kernels take rows of consecutive float32")
    return x.data_ptr(), stride
