"""The span head's operations on the engine's device and threads."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from juece_server.engines.torch.memory import memory_errors
from juece_server.model.reads import Floats, Indices
from juece_server.model.span_head import Arrays


class TorchArrays(Arrays):
    library = torch

    def __init__(self, device: torch.device) -> None:
        self._device, self._stream = device, None
        if device.type == "cuda":
            # On the engine's stream, it would wait for the next step. At the usual priority, torch may hand
            # out the same stream again, and a model that loads would record this work into its graphs.
            self._stream, self.block = torch.cuda.Stream(device, priority=-1), 1 << 14

    @contextmanager
    def running(self) -> Iterator[None]:
        with (
            memory_errors(),
            torch.inference_mode(),
            torch.cuda.stream(self._stream) if self._stream else nullcontext(),
        ):
            yield

    def put(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array).to(self._device)

    def get(self, array: Tensor) -> Any:
        return array.cpu().numpy()

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        """On AMD's CPUs oneDNN is twice as fast as the default, but it compiles for each new shape."""
        if x.is_cpu and len(x) == self.block and torch.backends.mkldnn.is_available():
            return F.linear(x.to_mkldnn(), weight, bias).to_dense()
        return F.linear(x, weight, bias)

    def gelu(self, x: Tensor) -> Tensor:
        return F.gelu(x)

    def sums(self, table: Tensor, rows: Indices, bounds: Indices, weights: Floats) -> Tensor:
        return F.embedding_bag(
            self.put(rows), table, self.put(bounds[:-1]), mode="sum", per_sample_weights=self.put(weights)
        )
