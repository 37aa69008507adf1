"""The forward pass of Qwen3.5 and of Llama-style models, over the packed rows of a batch."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from juece_server.engines.interface import Segment
from juece_server.engines.torch.adapter import Factors
from juece_server.engines.torch.batch import Batch
from juece_server.engines.torch.kernels import (
    AttentionLayer,
    DeltaLayer,
    Dense,
    Kernels,
    head_channels,
    stack,
)
from juece_server.engines.torch.sites import Sites, characters_site, embed
from juece_server.engines.torch.store import Store
from juece_server.engines.torch.weights import Weights


@dataclass(frozen=True)
class _Reader:
    """Reads the tensors under a prefix."""

    weights: Weights
    kernels: Kernels
    sites: Sites | None
    prefix: str = ""

    def under(self, name: str) -> "_Reader":
        return replace(self, prefix=f"{self.prefix}{name}.")

    def floats(self, name: str, *shape: int) -> Tensor:
        return self.weights.read(self.prefix + name, *shape).to(self.kernels.device, torch.float32)

    def norm(self, name: str, size: int) -> Tensor:
        return self.floats(f"{name}.weight", size) + self.kernels.shape.norm_offset

    def dense(self, name: str, outputs: int, inputs: int) -> Dense:
        path = self.prefix + name
        weight = self.weights.adapter.merge(path, self.weights.read(f"{path}.weight", outputs, inputs))
        biased = name in self.kernels.shape.biased
        sources = (self.sites.layer(path, weight.shape),) if self.sites else ()
        return Dense(weight, self.weights.read(f"{path}.bias", outputs) if biased else None, sources)


class _Attention:
    def __init__(self, read: _Reader, cache: Tensor, number: int, last: bool) -> None:
        self.kernels = kernels = read.kernels
        hidden, shape = kernels.shape.hidden, kernels.shape.attention
        width, key_width = shape.heads * shape.size, shape.key_heads * shape.size
        self.query = kernels.linear("query", read.dense("q_proj", width * (1 + shape.gated), hidden))
        pair = [read.dense(name, key_width, hidden) for name in ("k_proj", "v_proj")]
        # Rounding here costs the most accuracy, and where heads share keys it saves the least time.
        self.key_value = kernels.linear("key_value", stack(pair), sensitive=shape.key_heads < shape.heads)
        self.output = kernels.linear("output", read.dense("o_proj", hidden, width))
        query_norm, key_norm = (
            read.norm(name, shape.size) if shape.normed else torch.ones(shape.size, device=kernels.device)
            for name in ("q_norm", "k_norm")
        )
        self.layer = AttentionLayer(query_norm, key_norm, cache, number, last)

    def __call__(self, x: Tensor, angles: Tensor, batch: Batch) -> Tensor:
        queries = self.query(x[batch.reads] if self.layer.last else x)
        return self.output(self.kernels.attend(queries, self.key_value(x), angles, self.layer, batch))


class _GatedDelta:
    def __init__(self, read: _Reader, snapshots: Tensor, number: int, last: bool) -> None:
        self.kernels = kernels = read.kernels
        self.last = last
        hidden, shape = kernels.shape.hidden, kernels.shape.delta
        width = shape.heads * shape.value_size
        channels = 2 * shape.key_heads * shape.key_size + width
        inputs = [read.dense("in_proj_qkv", channels, hidden), read.dense("in_proj_z", width, hidden)]
        self.project = kernels.linear("project", stack(inputs))
        controls = [read.dense(name, shape.heads, hidden) for name in ("in_proj_b", "in_proj_a")]
        self.control = kernels.linear("control", stack(controls), sensitive=True)
        self.output = kernels.linear("output", read.dense("out_proj", hidden, width))
        convolution = read.floats("conv1d.weight", channels, 1, shape.taps)[:, 0]
        self.layer = DeltaLayer(
            convolution=convolution[head_channels(kernels.shape, kernels.device)].mT.contiguous(),
            rate=read.floats("A_log", shape.heads).exp(),
            rate_bias=read.floats("dt_bias", shape.heads),
            norm=read.floats("norm.weight", shape.value_size),
            snapshots=snapshots,
            number=number,
        )

    def __call__(self, x: Tensor, angles: Tensor, batch: Batch) -> Tensor:
        mixed = self.kernels.delta_rule(self.project(x), self.control(x), self.layer, batch)
        return self.output(mixed[batch.reads] if self.last else mixed)


class _Layer:
    def __init__(self, read: _Reader, store: Store, index: int) -> None:
        kernels, shape = read.kernels, read.kernels.shape
        number = shape.recurrent[:index].count(shape.recurrent[index])
        self.last = index == len(shape.recurrent) - 1
        self.mixer_norm = read.norm("input_layernorm", shape.hidden)
        self.mixer = (
            _GatedDelta(read.under("linear_attn"), store.snapshots.data, number, self.last)
            if shape.recurrent[index]
            else _Attention(read.under("self_attn"), store.tokens.data, number, self.last)
        )
        self.mlp_norm = read.norm("post_attention_layernorm", shape.hidden)
        mlp = read.under("mlp")
        self.up = kernels.swiglu(
            *(mlp.dense(name, shape.mlp, shape.hidden) for name in ("gate_proj", "up_proj"))
        )
        self.down = kernels.linear("down", mlp.dense("down_proj", shape.hidden, shape.mlp))


class Model:
    def __init__(
        self,
        weights: Weights,
        kernels: Kernels,
        store: Store,
        letters: Sequence[int],
        sites: Sites | None = None,
    ) -> None:
        self.kernels = kernels
        shape, read = kernels.shape, _Reader(weights, kernels, sites)
        embedding = weights.read("embed_tokens.weight", shape.vocabulary, shape.hidden)
        self.embedding = weights.adapter.extend(embedding).to(kernels.device)
        self._characters = characters_site(sites, self.embedding) if sites else lambda: None
        if sites:
            sites.layer("lm_head", embedding.shape)
        self.letters = self.letter_rows(weights, letters, weights.adapter.take("lm_head", embedding))
        self.frequencies = torch.tensor(shape.attention.frequencies, device=kernels.device)
        self.final_norm = read.norm("norm", shape.hidden)
        layers = (_Layer(read.under(f"layers.{n}"), store, n) for n in range(len(shape.recurrent)))
        self.layers: list[_Layer] = []
        if kernels.precision == "int8":
            # A layer quantises itself on its first inputs. Give it those before the next one takes up memory.
            first = store.place([sample(shape.vocabulary)])
            kernels.run(lambda batch: self._forward(batch, self._keeping(layers)), first)()
        self.layers.extend(layers)

    def letter_rows(self, weights: Weights, letters: Sequence[int], factors: Factors | None) -> Tensor:
        """Of the output layer, with an adapter's factors merged."""
        shape = self.kernels.shape
        tied = shape.tied and "lm_head.weight" not in weights
        head = self.embedding if tied else weights.read("lm_head.weight", shape.vocabulary, shape.hidden)
        rows = head[list(letters)].to(self.kernels.device, torch.float32)
        if factors:
            rows += (factors.up[list(letters)] @ factors.down * factors.scale).to(rows)
        return rows

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The letters' logits and the final hidden state, for each of the read rows."""
        return self._forward(batch, self.layers)

    def _forward(self, batch: Batch, layers: Iterable[_Layer]) -> tuple[Tensor, Tensor]:
        add_norm = self.kernels.add_norm
        turns = batch.positions[:, None] * self.frequencies
        angles = torch.stack([turns.cos(), turns.sin()], dim=1)
        stream, update = embed(self.embedding, self._characters(), batch.tokens).float(), None
        for layer in layers:
            update = layer.mixer(add_norm(stream, update, layer.mixer_norm), angles, batch)
            if layer.last:  # the other rows have left their state behind, and nothing more of them is needed
                stream = stream[batch.reads]
            update = layer.down(layer.up(add_norm(stream, update, layer.mlp_norm)))
        hidden = add_norm(stream, update, self.final_norm).float()
        return hidden @ self.letters.T, hidden

    def _keeping(self, layers: Iterable[_Layer]) -> Iterator[_Layer]:
        torch.set_num_threads(self.kernels.threads)  # a pass may have fewer, but this one converts weights
        for layer in layers:
            self.layers.append(layer)
            yield layer


def sample(vocabulary: int) -> Segment:
    """Random tokens from the common end of the vocabulary. They show which channels are always large."""
    tokens = np.random.RandomState(0).randint(min(vocabulary, 1 << 15), size=96)
    return Segment(-1, None, 0, tuple(tokens.tolist()), hidden=True)
