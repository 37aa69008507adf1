"""The operations that the model is made of, in plain torch.

These run on any device, and are the reference for the subclasses that replace them with faster ones.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from juece_server.engines.torch.batch import Batch
from juece_server.engines.torch.shape import Shape
from juece_server.engines.torch.sites import Source, adaptable
from juece_server.model.reads import Floats

Projection = Callable[[Tensor], Tensor]
Forward = Callable[[Batch], tuple[Tensor, Tensor]]

_CHUNK = 64  # tokens that the delta rule solves for at once


class Dense(NamedTuple):
    """A linear layer as the checkpoint has it, on the CPU."""

    weight: Tensor  # [outputs, inputs]
    bias: Tensor | None
    sources: tuple[Source, ...] = ()  # on a shared base, the layers that its outputs come from


class AttentionLayer(NamedTuple):
    query_norm: Tensor  # [size]; unused unless the shape is `normed`
    key_norm: Tensor
    cache: Tensor  # [all slots, attention layers, key or value, key heads, size]
    number: int  # among the attention layers
    last: bool  # of all layers; only the read rows then have queries


class DeltaLayer(NamedTuple):
    convolution: Tensor  # [heads, taps, channels]
    rate: Tensor  # [heads]: the state decays by exp(-rate * softplus(a + rate_bias))
    rate_bias: Tensor
    norm: Tensor  # [value size]
    snapshots: Tensor  # [all snapshots, delta layers, heads, state size]
    number: int  # among the delta layers


class Kernels:
    """Activations are [rows, width]. A result may be overwritten when the same role runs again.

    The residual stream, norms, angles and recurrent state are float32 at every precision.
    """

    step_tokens = 512
    step_segments = 128
    plans_ahead = 0
    variant_notes: tuple[str, ...] = ()  # for a model that differs from the base that it shares

    def __init__(self, shape: Shape, device: torch.device, precision: str, threads: int) -> None:
        self.shape = shape
        self.device = device
        self.precision = precision
        self.threads = threads
        self.dtype = torch.float32 if precision == "float32" else torch.bfloat16  # of weights and the cache
        self.notes: list[str] = []

    def run(self, forward: Forward, batch: Batch) -> Callable[[], tuple[Floats, Floats]]:
        """Start a pass. The result waits for the read rows' logits and, if wanted, their hidden states."""
        logits, hidden = forward(batch.to(self.device))
        results = (
            logits.cpu().numpy(),
            hidden[: None if batch.wants_hidden else 0].to("cpu", copy=True).numpy(),
        )
        return lambda: results

    def linear(self, role: str, dense: Dense, sensitive: bool = False) -> Projection:
        """Prepare x -> x Wᵀ + b. A sensitive layer is never quantised."""
        weight = dense.weight.to(self.device, self.dtype)
        bias = None if dense.bias is None else dense.bias.to(self.device, self.dtype)
        return adaptable(
            lambda x: F.linear(x.to(self.dtype), weight, bias), dense.sources, self.device, self.dtype
        )

    def swiglu(self, gate: Dense, up: Dense) -> Projection:
        """Prepare x -> silu(gate(x)) * up(x)."""
        both = self.linear("gate_up", stack([gate, up]))

        def project(x: Tensor) -> Tensor:
            gates, values = both(x).chunk(2, dim=1)
            return F.silu(gates) * values

        return project

    def add_norm(self, stream: Tensor, update: Tensor | None, weight: Tensor) -> Tensor:
        """Add `update` to the residual stream in place, and return the stream's RMS norm."""
        if update is not None:
            stream += update
        return self._norm(stream, weight)

    def attend(
        self, queries: Tensor, keys_values: Tensor, angles: Tensor, layer: AttentionLayer, batch: Batch
    ) -> Tensor:
        """Store every row's key and value, then let each query attend to its own prompt.

        `angles` is [rows, cos or sin, frequencies].
        """
        shape = self.shape.attention
        cache = layer.cache[:, layer.number]
        keys, values = keys_values.float().unflatten(1, (2, shape.key_heads, shape.size)).unbind(1)
        queries, gates = queries.float().unflatten(1, (shape.heads, -1)).tensor_split([shape.size], dim=2)
        if shape.normed:
            queries, keys = self._norm(queries, layer.query_norm), self._norm(keys, layer.key_norm)
        cache[batch.slots] = torch.stack([_rotate(keys, angles), values], dim=1).to(self.dtype)
        queries = _rotate(queries, angles[batch.reads] if layer.last else angles).to(self.dtype)

        mixed = torch.empty_like(queries)
        for number, span in enumerate(batch.spans):
            first, count = (span.read, span.reads) if layer.last else (span.row, span.rows)
            if count:
                keys, values = cache[batch.context[span.context :][: span.length]].permute(1, 2, 0, 3)
                causal = batch.causal_rows[number] if batch.causal_rows else count
                seen = torch.ones(causal, span.length, dtype=torch.bool, device=self.device)
                for start, end, mask in (0, causal, seen.tril(span.length - count)), (causal, count, None):
                    if start < end:
                        asking = queries[None, first + start : first + end].transpose(1, 2)
                        mixed[first + start : first + end] = F.scaled_dot_product_attention(
                            asking, keys[None], values[None], mask, enable_gqa=True
                        )[0].transpose(0, 1)
        return (mixed * gates.sigmoid() if shape.gated else mixed).flatten(1)

    def delta_rule(self, projected: Tensor, controls: Tensor, layer: DeltaLayer, batch: Batch) -> Tensor:
        """Convolve, run the gated delta rule from each span's parent, and apply the gated norm.

        `projected` holds all queries, keys, values and gates, and `controls` all heads' b, then their a.
        """
        shape = self.shape.delta
        inputs, gates = projected.float().tensor_split([-shape.heads * shape.value_size], dim=1)
        inputs = inputs[:, head_channels(self.shape, self.device)].transpose(0, 1)  # [heads, rows, channels]
        b, a = controls.float().T.chunk(2)
        strengths, decays = b.sigmoid(), -layer.rate[:, None] * F.softplus(a + layer.rate_bias[:, None])

        snapshots = layer.snapshots[:, layer.number]
        finals: dict[int, Tensor] = {}
        outputs = []
        for number, span in enumerate(batch.spans):
            if span.parent >= 0:
                state = finals[span.parent]
            else:
                state = snapshots[span.source] if span.source >= 0 else torch.zeros_like(snapshots[0])
            matrix, window = state.tensor_split([shape.key_size * shape.value_size], dim=1)
            matrix = matrix.unflatten(1, (shape.key_size, shape.value_size))
            window = window.unflatten(1, (shape.taps - 1, shape.channels))
            for start in range(span.row, span.row + span.rows, _CHUNK):
                rows = slice(start, min(start + _CHUNK, span.row + span.rows))
                window = torch.cat([window, inputs[:, rows]], dim=1)
                mixed = F.silu((window.unfold(1, shape.taps, 1) * layer.convolution.mT[:, None]).sum(3))
                window = window[:, mixed.shape[1] :]
                q, k, v = mixed.split([shape.key_size, shape.key_size, shape.value_size], dim=2)
                q, k = _unit(q) * shape.key_size**-0.5, _unit(k)
                output, matrix = _delta_chunk(q, k, v, strengths[:, rows], decays[:, rows], matrix)
                outputs.append(output)
            state = torch.cat([matrix.flatten(1), window.flatten(1)], dim=1)
            if span.children:
                finals[number] = state
            if span.target >= 0:
                snapshots[span.target] = state
        return self._norm(torch.cat(outputs, dim=1).transpose(0, 1), layer.norm).flatten(1) * F.silu(gates)

    def _norm(self, x: Tensor, weight: Tensor) -> Tensor:
        return F.rms_norm(x, weight.shape, weight, self.shape.epsilon)


def stack(parts: Sequence[Dense]) -> Dense:
    """One layer whose outputs are those of the parts, side by side."""
    biases = [part.bias for part in parts if part.bias is not None]
    sources = tuple(source for part in parts for source in part.sources)
    return Dense(torch.cat([part.weight for part in parts]), torch.cat(biases) if biases else None, sources)


def head_channels(shape: Shape, device: torch.device) -> Tensor:
    """[heads, channels]: the columns of each delta head's query, key and value. Heads may share keys."""
    delta = shape.delta
    keys, values = delta.key_heads * delta.key_size, delta.heads * delta.value_size
    q, k, v = torch.arange(2 * keys + values, device=device).split([keys, keys, values])
    q, k = (x.view(delta.key_heads, -1).repeat_interleave(delta.heads // delta.key_heads, 0) for x in (q, k))
    return torch.cat([q, k, v.view(delta.heads, -1)], dim=1)


def _rotate(x: Tensor, angles: Tensor) -> Tensor:
    cos, sin = angles[:, None].unbind(2)
    a, b, rest = x.tensor_split([cos.shape[2], 2 * cos.shape[2]], dim=2)
    return torch.cat([a * cos - b * sin, b * cos + a * sin, rest], dim=2)


def _unit(x: Tensor) -> Tensor:
    return x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt()


def _delta_chunk(
    q: Tensor, k: Tensor, v: Tensor, strength: Tensor, log_decay: Tensor, state: Tensor
) -> tuple[Tensor, Tensor]:
    """For each token: S *= decay; d = strength * (v - k S); S += kᵀ d; output q S.

    Each d depends linearly on the earlier ones, so a triangular system gives them all at once.
    """
    total = log_decay.double().cumsum(1)  # differences of large sums would lose too much in float32
    between = (total[:, :, None] - total[:, None, :]).float().tril().exp().tril()
    since_start, strength = total.float().exp()[..., None], strength[..., None]
    d = torch.linalg.solve_triangular(
        strength * between * (k @ k.mT),
        strength * (v - since_start * (k @ state)),
        upper=False,
        unitriangular=True,
    )
    output = since_start * (q @ state) + (between * (q @ k.mT)) @ d
    return output, since_start[:, -1:] * state + k.mT @ (between[:, -1, :, None] * d)
