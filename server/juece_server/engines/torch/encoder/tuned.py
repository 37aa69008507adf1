"""Putting an encoder's linear layers and attention on the CPU kernels. Every activation is float32."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers.activations import GELUActivation

from juece_server.engines.interface import Segment
from juece_server.engines.torch.cpu import packed_attention
from juece_server.engines.torch.cpu.linear import Int8Linear, Linear
from juece_server.engines.torch.cpu.simd import BFLOAT16_DOT, Array
from juece_server.engines.torch.cpu.workspace import Workspace
from juece_server.engines.torch.encoder.packing import Distances, Pack, Reach
from juece_server.engines.torch.kernels import Dense, Projection

# A linear layer, and the activation that nothing but its result goes into.
_ACTIVATED = {"dense": "intermediate_act_fn", "fc1": "activation_fn"}


class Tuned:
    def __init__(self, precision: str, threads: int) -> None:
        self._precision, self.space = precision, Workspace(threads)
        self.paired = precision != "float32" and BFLOAT16_DOT
        self.tables = cache(self._tables)

    def install(self, model: Any, known: bool) -> None:
        """Only in a `known` architecture is a result surely used up before the next layer overwrites it."""
        for path, parent in list(model.base_model.named_modules()):
            role = re.sub(r"\.\d+(\.|$)", ".", path)
            if role == path:  # not in a layer, so too small to matter
                continue
            for name, child in list(parent.named_children()):
                if type(child) is nn.Linear and child.in_features % 16 == 0:
                    gelu = known and isinstance(
                        getattr(parent, _ACTIVATED.get(name, ""), None), GELUActivation
                    )
                    if gelu:
                        setattr(parent, _ACTIVATED[name], nn.Identity())
                    setattr(parent, name, _Linear(self._product(role + name, child, gelu), known))

    def pack(self, segments: Sequence[Segment], device: torch.device) -> Pack:
        self.space.forget()
        return _Pack(segments, device, self)

    def _product(self, role: str, linear: nn.Linear, gelu: bool) -> Projection:
        dense = Dense(linear.weight.detach(), None if linear.bias is None else linear.bias.detach())
        if self._precision == "int8":
            return Int8Linear(self.space, role, dense, gelu=gelu)
        return Linear(self.space, role, getattr(torch, self._precision), dense, gelu=gelu)

    def _tables(self, by: Distances | None) -> tuple[Array, Array]:
        word = np.uint32 if self.paired else np.float32
        if by is None:
            return np.empty((0, 0, 0), word), np.empty((0, 0, 0), word)
        dtype, margins = torch.bfloat16 if self.paired else torch.float32, [packed_attention.MARGIN] * 2
        keys, queries = (
            F.pad(table.to(dtype), [0, 0, 0, 0, *margins]).view(torch.int32)
            for table in (by.keys, by.queries)
        )
        by.keys = by.queries = torch.empty(0)  # not needed twice
        # The rows of the second would all fall into the same few sets of the cache.
        pair = keys.permute(1, 0, 2), F.pad(queries.permute(1, 2, 0), [0, (16 - len(queries)) % 32])
        return tuple(table.contiguous().numpy().view(word) for table in pair)


class _Linear(nn.Module):
    def __init__(self, product: Projection, borrowed: bool) -> None:
        super().__init__()
        self._product, self._borrowed = product, borrowed

    def __call__(self, x: Tensor) -> Tensor:  # not `forward`, as looking for hooks takes time
        if self._borrowed:
            return self._product(x[0])[None]
        result = self._product(x.reshape(-1, x.shape[-1]).contiguous())
        return result.clone(memory_format=torch.contiguous_format).view(*x.shape[:-1], -1)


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
