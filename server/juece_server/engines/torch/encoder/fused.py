"""The layers of BERT and its kin, in as few calls to the CPU kernels as can be.

On a short text, transformers' own layers spend a third of their time in Python. Here a layer is four
products, two norms and the attention.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import GELUActivation

from juece_server.engines.torch.encoder.architectures import Bart, Bert, ByLength, Deberta, ModernBert
from juece_server.engines.torch.encoder.packing import Pack, Reach
from juece_server.engines.torch.encoder.tuned import Tuned
from juece_server.engines.torch.kernels import Dense
from juece_server.engines.torch.modules import sources_of


class _Attention:
    def __init__(
        self, tuned: Tuned, stock: Any, linears: Sequence[nn.Linear], norm: nn.LayerNorm, cross: bool = False
    ) -> None:
        """The linear layers give the queries, keys, values and output."""
        *inputs, output = linears
        self._query = tuned.product("query", inputs.pop(0)) if cross else None
        self._project, self._output = tuned.product("project", *inputs), tuned.product("output", output)
        self._norm = tuned.add_norm("crossed" if cross else "attended", norm)
        size = getattr(stock, "head_dim", None) or stock.attention_head_size
        self._shape, self._scale = (len(inputs), -1, size), stock.scaling
        self._reach = Reach(ahead=0) if getattr(stock, "is_causal", False) else Reach()
        self._distances = getattr(stock, "distances", None)

    def __call__(
        self, x: Tensor, pack: Pack, rows: Tensor | None = None, source: Tensor | None = None
    ) -> Tensor:
        """With `rows`, only those go on."""
        parts = self._project(x if source is None else source).unflatten(1, self._shape).unbind(1)
        if self._query:
            parts = self._query(x).unflatten(1, self._shape[1:]), *parts
        queries, keys, values = parts
        distances = self._distances and self._distances.current()
        mixed = pack.attend(queries, keys, values, self._scale, self._reach, distances)
        if rows is not None:
            x, mixed = x[rows], mixed[rows]
        return self._norm(x, self._output(mixed))


class _Feed:
    def __init__(
        self, tuned: Tuned, up: nn.Linear, activation: Any, down: nn.Linear, norm: nn.LayerNorm
    ) -> None:
        gelu = type(activation) is GELUActivation
        self._up, self._down = tuned.product("up", up, gelu=gelu), tuned.product("down", down)
        self._activation, self._norm = None if gelu else activation, tuned.add_norm("fed", norm)

    def __call__(self, x: Tensor) -> Tensor:
        inner = self._up(x)
        return self._norm(x, self._down(self._activation(inner) if self._activation else inner))


class FusedBert(ByLength):
    def __init__(self, stock: Bert, tuned: Tuned) -> None:
        self._stock, self._layers = stock, list[tuple[_Attention, _Feed]]()
        layers = stock.base.encoder.layer
        while layers:  # each gives up its weights before the next is converted
            layer = layers.pop(0)
            inner, output = layer.attention.self, layer.attention.output
            attention = _Attention(
                tuned, inner, (inner.query, inner.key, inner.value, output.dense), output.LayerNorm
            )
            up, down = layer.intermediate, layer.output
            self._layers.append(
                (attention, _Feed(tuned, up.dense, up.intermediate_act_fn, down.dense, down.LayerNorm))
            )

    def states(self, pack: Pack, layers: int | None = None, rows: Tensor | None = None) -> Tensor:
        x, used = self._stock.embed(pack)[0], self._layers[:layers]
        for attention, feed in used:
            x = feed(attention(x, pack, rows if feed is used[-1][1] else None))
        return x

    def logits(self, pack: Pack) -> Tensor:
        return self._stock.classify(self.states(pack, rows=pack.firsts))


class FusedBart(ByLength):
    def __init__(self, stock: Bart, tuned: Tuned) -> None:
        def attention(module: Any, norm: nn.LayerNorm, cross: bool = False) -> _Attention:
            linears = module.q_proj, module.k_proj, module.v_proj, module.out_proj
            return _Attention(tuned, module, linears, norm, cross)

        def common(layer: Any) -> tuple[_Attention, _Feed]:
            feed = _Feed(tuned, layer.fc1, layer.activation_fn, layer.fc2, layer.final_layer_norm)
            return attention(layer.self_attn, layer.self_attn_layer_norm), feed

        self._stock, encoder, decoder = stock, stock.base.encoder.layers, stock.base.decoder.layers
        self._encoder = [common(encoder.pop(0)) for _ in range(len(encoder))]
        self._decoder = [
            (*common(layer), attention(layer.encoder_attn, layer.encoder_attn_layer_norm, cross=True))
            for layer in (decoder.pop(0) for _ in range(len(decoder)))
        ]

    def states(self, pack: Pack, layers: int | None = None, rows: Tensor | None = None) -> Tensor:
        encoded, x = (one[0] for one in self._stock.embed(pack))
        for attention, feed in self._encoder:
            encoded = feed(attention(encoded, pack))
        encoded, used = encoded.clone(), self._decoder[:layers]  # the decoder reuses its room
        for attention, feed, cross in used:
            x = feed(cross(attention(x, pack, rows if feed is used[-1][1] else None), pack, source=encoded))
        return x

    def logits(self, pack: Pack) -> Tensor:
        logits: Tensor = self._stock.model.classification_head(self.states(pack, rows=pack.lasts))
        return logits


class _ModernLayer:
    def __init__(self, tuned: Tuned, layer: Any, next_norm: nn.LayerNorm) -> None:
        attention, mlp, size = layer.attn, layer.mlp, layer.attn.head_dim
        # With the channels that turn together side by side, rotating is one product of complex numbers.
        rows = torch.arange(attention.Wqkv.out_features).view(3, -1, 2, size // 2)
        order = torch.cat([rows[:2].mT.flatten(), rows[2].flatten()])
        self._project = tuned.product("project", _part(attention.Wqkv, order))
        self._output, self._down = tuned.product("output", attention.Wo), tuned.product("down", mlp.Wo)
        inner = mlp.Wo.in_features
        gate, up = _part(mlp.Wi, slice(inner)), _part(mlp.Wi, slice(inner, None))
        self._up = tuned.product("up", up, gate=gate, gelu=True)
        self._attended, self._fed = (
            tuned.add_norm("attended", layer.mlp_norm),
            tuned.add_norm("fed", next_norm),
        )
        self._size, self.kind = size, layer.attention_type
        window = attention.sliding_window
        self._reach = Reach(window - 1, window - 1) if window else Reach()

    def __call__(self, stream: Tensor, normed: Tensor, pack: Pack, turns: Tensor) -> Tensor:
        """Adds to the stream in place, and returns it under the next norm."""
        parts = self._project(normed).unflatten(1, (3, -1, self._size))
        torch.view_as_complex(parts[:, :2].unflatten(3, (-1, 2))).mul_(turns)
        queries, keys, values = parts.unbind(1)
        mixed = pack.attend(queries, keys, values, self._size**-0.5, self._reach, None)
        return self._fed(stream, self._down(self._up(self._attended(stream, self._output(mixed)))))


def _part(linear: nn.Linear, outputs: Tensor | slice) -> Any:
    sources = tuple(source._replace(rows=source.rows[outputs]) for source in sources_of(linear))
    return Dense(linear.weight[outputs], None if linear.bias is None else linear.bias[outputs], sources)


class FusedModernBert(ModernBert):
    def __init__(self, stock: ModernBert, tuned: Tuned) -> None:
        self.model, self.base, layers = stock.model, stock.base, stock.base.layers
        # Each layer ends with the next one's norm. The first layer has none of its own.
        norms = [*(layer.attn_norm for layer in layers[1:]), stock.base.final_norm]
        self._layers = [_ModernLayer(tuned, layers.pop(0), norm) for norm in norms]

    def states(self, pack: Pack, layers: int | None = None) -> Tensor:
        x = normed = self.base.embeddings(pack.tokens[0])
        turns = {}
        for layer in self._layers[:layers]:
            if layer.kind not in turns:
                cos, sin = self.base.rotary_emb(x, pack.positions, layer.kind)
                turns[layer.kind] = torch.complex(cos, sin)[0, :, None, None, : cos.shape[2] // 2]
            normed = layer(x, normed, pack, turns[layer.kind])
        states: Tensor = x if layers and layers < len(self._layers) else normed
        return states


FUSED = FusedBert, FusedBart, FusedModernBert


def fuse(network: ByLength, tuned: Tuned) -> ByLength:
    """The network on the kernels. Of other architectures, only the linear layers and attention move there."""
    if isinstance(network, Deberta):
        network.lay_out = tuned.tables
    if isinstance(network, Bert | Bart) and network.model.config.hidden_size % 16 == 0:
        return FusedBert(network, tuned) if isinstance(network, Bert) else FusedBart(network, tuned)
    if isinstance(network, ModernBert):
        config = network.model.config
        if config.hidden_activation == "gelu" and not (
            config.hidden_size % 16 or config.intermediate_size % 16
        ):
            return FusedModernBert(network, tuned)
    for path, parent in list(network.base.named_modules()):
        for name, child in list(parent.named_children()):
            in_a_layer = any(part.isdecimal() for part in path.split("."))  # others are too small to matter
            if in_a_layer and type(child) is nn.Linear and child.in_features % 16 == 0:
                setattr(parent, name, _Linear(tuned, child))
    return network


class _Linear(nn.Module):
    def __init__(self, tuned: Tuned, linear: nn.Linear) -> None:
        super().__init__()
        self._product = tuned.product("any", linear)

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self._product(x.reshape(-1, x.shape[-1]).contiguous())
        return result.clone(memory_format=torch.contiguous_format).view(*x.shape[:-1], -1)
