"""An encoder's operations on the CPU kernels. Every activation is float32."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from juece_server.engines.interface import Segment
from juece_server.engines.torch.cpu import norm, packed_attention
from juece_server.engines.torch.cpu.linear import Int8Linear, Linear
from juece_server.engines.torch.cpu.simd import BFLOAT16_DOT, Array
from juece_server.engines.torch.cpu.workspace import Workspace, address
from juece_server.engines.torch.encoder.packing import Distances, Pack, Reach
from juece_server.engines.torch.kernels import Dense, Projection, stack
from juece_server.engines.torch.modules import sources_of


class Tuned:
    """A result is overwritten when the same role runs again on the same thread."""

    def __init__(self, precision: str, threads: int) -> None:
        self._precision, self.space = precision, Workspace(threads)
        self.paired = precision != "float32" and BFLOAT16_DOT
        self._no_distances = Distances()

    def pack(self, segments: Sequence[Segment], device: torch.device) -> Pack:
        self.space.forget()
        return _Pack(segments, device, self)

    def product(
        self, role: str, *linears: nn.Linear, gate: Dense | None = None, gelu: bool = False
    ) -> Projection:
        """The layers' results side by side."""
        dense = stack([Dense(one.weight, one.bias, sources_of(one)) for one in linears])
        if self._precision == "int8":
            return Int8Linear(self.space, role, dense, gate, gelu)
        return Linear(self.space, role, getattr(torch, self._precision), dense, gate, gelu)

    def add_norm(self, role: str, module: nn.LayerNorm) -> Callable[[Tensor, Tensor], Tensor]:
        """Adds an update to x, in place, and returns the norm of the sum."""
        space, weight, epsilon = self.space, module.weight.numpy(), module.eps
        bias = np.zeros_like(weight) if module.bias is None else module.bias.numpy()

        def run(x: Tensor, update: Tensor) -> Tensor:
            out, result = space.result(role, *x.shape)
            norm.add_layer_norm(space.threads, *address(x), *address(update), weight, bias, epsilon, out)
            return result

        return run

    def tables(self, by: Distances | None) -> tuple[Array, ...]:
        by = by or self._no_distances
        by.tables = by.tables or self._lay_out(by)
        return by.tables

    def _lay_out(self, by: Distances) -> tuple[Array, ...]:
        """In the kernel's layout, and empty where the model has none."""
        word, dtype = (np.uint32, torch.bfloat16) if self.paired else (np.float32, torch.float32)
        margins = [packed_attention.MARGIN] * 2
        keys = queries = np.empty((0, 0, 0), word)
        if by.keys is not None and by.queries is not None:
            one, other = (
                F.pad(x.to(dtype), [0, 0, 0, 0, *margins]).view(torch.int32) for x in (by.keys, by.queries)
            )
            # Unpadded, the rows of the second would all fall into the same few sets of the cache.
            pair = one.permute(1, 0, 2), F.pad(other.permute(1, 2, 0), [0, (16 - len(other)) % 32])
            keys, queries = (table.contiguous().numpy().view(word) for table in pair)
            by.keys = by.queries = None  # not needed twice
        biases = F.pad(by.biases.T, margins) if by.biases is not None else torch.empty(0, 0)
        return keys, queries, biases.contiguous().numpy()


class _Pack(Pack):
    def __init__(self, segments: Sequence[Segment], device: torch.device, tuned: Tuned) -> None:
        super().__init__(segments, device)
        self._tuned, self._longest = tuned, int(self.lengths.max())

    def attend(
        self, queries: Tensor, keys: Tensor, values: Tensor, scale: float, reach: Reach, by: Distances | None
    ) -> Tensor:
        rows, heads, size = queries.shape
        if size % 32 or {queries.stride(2), keys.stride(2), values.stride(2)} != {1}:
            return super().attend(queries, keys, values, scale, reach, by)
        space, paired = self._tuned.space, self._tuned.paired
        out = space.array("mixed", rows, heads * size)
        scratch = space.scratch(packed_attention.scratch_size(size, self._longest))
        sources = tuple((x.data_ptr(), *x.stride()[:2]) for x in (queries, keys, values))
        asking = self.starts if rows == len(keys) else np.arange(rows + 1)
        packed_attention.attend(
            space.threads, sources, heads, size, self.starts, asking, scale, *reach, *self._tuned.tables(by),
            out, space.counter(), paired, scratch.view(np.uint32) if paired else scratch,
        )  # fmt: skip
        return torch.from_numpy(out)
