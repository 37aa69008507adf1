"""Running transformers' own layers on a pack. Each architecture finds its positions and classifier."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers import BertConfig
from transformers.models.bert.modeling_bert import BertAttention

from juece_server.engines.torch.encoder.packing import Distances, Pack, Reach
from juece_server.engines.torch.modules import sources_of
from juece_server.engines.torch.sites import Source, Taken


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, pack: Pack, scaling: float, **options: Any
) -> tuple[Tensor, None]:
    window = options.get("sliding_window")
    reach = Reach(ahead=0) if module.is_causal else Reach(window - 1, window - 1) if window else Reach()
    queries, keys, values = (x[0].transpose(0, 1) for x in (query, key, value))
    return pack.attend(queries, keys, values, scaling, reach, None), None


transformers.AttentionInterface.register("packed", _attention)


class ByLength:
    """Any architecture, as it is. Sequences of one length make a batch."""

    def __init__(self, model: Any) -> None:
        self.model, self.base = model, model.base_model
        self._typed = getattr(model.config, "type_vocab_size", 0) > 1

    def states(self, pack: Pack, layers: int | None = None) -> Tensor:
        """[rows, hidden size], after that many layers or all."""
        if layers:
            return self._run(
                pack, lambda **x: self.base(**x, output_hidden_states=True).hidden_states[layers]
            )
        return self._run(pack, lambda **inputs: self.base(**inputs)[0])

    def logits(self, pack: Pack) -> Tensor:
        return self._run(pack, lambda **inputs: self.model(**inputs).logits)

    def _run(self, pack: Pack, forward: Any) -> Tensor:
        results, start = [], 0
        for length, alike in groupby(pack.lengths.tolist()):
            rows = slice(start, start := start + length * len(list(alike)))
            types = {"token_type_ids": pack.types[0, rows].view(-1, length)} if self._typed else {}
            results.append(forward(input_ids=pack.tokens[0, rows].view(-1, length), **types).flatten(0, -2))
        return torch.cat(results)


class Packed(ByLength):
    """All sequences are one row of a batch."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        model.set_attn_implementation("packed")


class Bert(Packed):
    def states(self, pack: Pack, layers: int | None = None) -> Tensor:
        x = self.embed(pack)
        for layer in self.base.encoder.layer[:layers]:
            x = self._layer(layer, x, pack)
        return x[0]

    def logits(self, pack: Pack) -> Tensor:
        # After the last attention, only each sequence's first row counts.
        output = self.base.encoder.layer[-1].attention.output
        with output.register_forward_pre_hook(lambda _, inputs: tuple(x[:, pack.firsts] for x in inputs)):
            return self.classify(self.states(pack))

    def classify(self, firsts: Tensor) -> Tensor:
        firsts = firsts[:, None]
        pooler = getattr(self.model, "pooler", None) or getattr(self.base, "pooler", None)
        logits: Tensor = self.model.classifier(pooler(firsts) if pooler else firsts)
        return logits

    def embed(self, pack: Pack) -> Tensor:
        embeddings = self.base.embeddings
        first = getattr(embeddings, "padding_idx", -1) + 1  # RoBERTa counts on from its padding token
        types = pack.types * self._typed
        x: Tensor = embeddings(pack.tokens, token_type_ids=types, position_ids=pack.positions + first)
        return x

    def _layer(self, layer: Any, x: Tensor, pack: Pack) -> Any:
        return layer(x, pack)


class Deberta(Bert):
    """transformers projects the positions for every batch. Here that is done once."""

    def __init__(self, model: Any) -> None:
        ByLength.__init__(self, model)  # transformers cannot swap its attention, so we do
        encoder, longest = self.base.encoder, model.config.max_position_embeddings
        embeddings = encoder.get_rel_embedding().detach()
        buckets = _by_distance(encoder.get_rel_pos(torch.empty(longest, 0, device=embeddings.device))[0])
        buckets = (buckets + len(embeddings) // 2).clamp(0, len(embeddings) - 1)
        self.lay_out: Callable[[Distances], object] = lambda _: None
        for layer in encoder.layer:
            stock = layer.attention.self
            linears, size = (stock.query_proj, stock.key_proj, stock.value_proj), stock.attention_head_size
            pair = linears[1::-1] if stock.share_att_key else (stock.pos_key_proj, stock.pos_query_proj)
            tables = [one(embeddings).unflatten(1, (-1, size)) for one in pair]
            distances = Distances(*(table[buckets] for table in tables))
            if sources := [source for one in pair for source in sources_of(one)]:
                distances.site = sources[0].sites.add(
                    partial(self._adapted, sources, tables, embeddings, buckets)
                )
            layer.attention.self = _Relative(linears, size, (3 * size) ** -0.5, distances)

    def _adapted(
        self, sources: list[Source], tables: list[Tensor], embeddings: Tensor, buckets: Tensor, taken: Taken
    ) -> Distances | None:
        """An adapter of the layers that project the positions needs tables of its own."""
        found = [taken.factors.get(source.name) for source in sources]
        if not any(found):
            return None
        changes = (
            embeddings @ one.down.to(embeddings).T @ one.up.to(embeddings).T * one.scale
            if one
            else embeddings.new_zeros(())
            for one in found
        )
        distances = Distances(
            *(
                (table.flatten(1) + change).view_as(table)[buckets]
                for table, change in zip(tables, changes, strict=True)
            )
        )
        self.lay_out(distances)
        return distances

    def _layer(self, layer: Any, x: Tensor, pack: Pack) -> Any:
        return layer(x, pack)[0]


class MpNet(Bert):
    """Its layers are BERT's under other names, and with a bias for each distance."""

    def __init__(self, model: Any) -> None:
        ByLength.__init__(self, model)
        encoder, config = self.base.encoder, model.config
        size, longest = config.hidden_size // config.num_attention_heads, config.max_position_embeddings
        biases = encoder.compute_position_bias(torch.empty(1, longest, 0, device=model.device))[0]
        distances = Distances(biases=_by_distance(biases.permute(1, 2, 0)) * size**0.5)
        for layer in encoder.layer:
            stock = layer.attention
            attention: Any = BertAttention(
                BertConfig(hidden_size=1, num_attention_heads=1)
            )  # a frame to fill
            attention.self = _Relative(
                (stock.attn.q, stock.attn.k, stock.attn.v), size, size**-0.5, distances
            )
            attention.output.dense, attention.output.LayerNorm = stock.attn.o, stock.LayerNorm
            layer.attention = attention.eval()

    def _layer(self, layer: Any, x: Tensor, pack: Pack) -> Any:
        attended = layer.attention(x, pack)[0]
        return layer.output(layer.intermediate(attended), attended)


def _by_distance(by_pair: Tensor) -> Tensor:
    """From [queries, keys, ...] to [distances, ...]."""
    return torch.cat([by_pair[0, 1:].flip(0), by_pair[:, 0]])


class _Relative(nn.Module):
    """Attention that depends on distances, with the attributes of BERT's."""

    def __init__(self, linears: Sequence[Any], size: int, scaling: float, distances: Distances) -> None:
        super().__init__()
        self.query, self.key, self.value = linears
        self.attention_head_size, self.scaling, self.distances = size, scaling, distances

    def forward(self, x: Tensor, attention_mask: Pack, *_: object, **__: object) -> tuple[Tensor, None]:
        shape = -1, self.attention_head_size
        queries, keys, values = (one(x)[0].unflatten(1, shape) for one in (self.query, self.key, self.value))
        return attention_mask.attend(queries, keys, values, self.scaling, Reach(), self.distances.current())[
            None
        ], None


class Bart(Packed):
    def states(self, pack: Pack, layers: int | None = None) -> Tensor:
        encoded, x = self.embed(pack)
        for layer in self.base.encoder.layers:
            encoded = layer(encoded, pack)
        for layer in self.base.decoder.layers[:layers]:
            x = layer(x, pack, encoded, encoder_attention_mask=pack, use_cache=False)
        return x[0]

    def logits(self, pack: Pack) -> Tensor:
        # After the last attention among the decoder's rows, only each sequence's last row counts.
        norm = self.base.decoder.layers[-1].self_attn_layer_norm
        with norm.register_forward_pre_hook(lambda _, inputs: inputs[0][:, pack.lasts]):
            logits: Tensor = self.model.classification_head(self.states(pack))
        return logits

    def embed(self, pack: Pack) -> tuple[Tensor, Tensor]:
        """For the encoder, and for the decoder, which reads the same tokens one place later."""
        start = self.base.config.decoder_start_token_id
        shifted = pack.tokens.roll(1).masked_fill(pack.positions == 0, start)
        return self._embed(self.base.encoder, pack.tokens, pack), self._embed(
            self.base.decoder, shifted, pack
        )

    @staticmethod
    def _embed(part: Any, tokens: Tensor, pack: Pack) -> Tensor:
        positions = part.embed_positions(tokens, position_ids=pack.positions[0])
        x: Tensor = part.layernorm_embedding(part.embed_tokens(tokens) + positions)
        return x


class ModernBert(Packed):
    def states(self, pack: Pack, layers: int | None = None) -> Tensor:
        masks = dict.fromkeys(self.base.config.layer_types, pack)
        outputs = self.base(pack.tokens, masks, pack.positions, output_hidden_states=bool(layers))
        x: Tensor = outputs.hidden_states[layers] if layers else outputs.last_hidden_state
        return x[0]

    def logits(self, pack: Pack) -> Tensor:
        states = self.states(pack)
        if self.base.config.classifier_pooling == "mean":
            pooled = torch.stack([part.mean(0) for part in states.split(pack.lengths.tolist())])
        else:
            pooled = states[pack.firsts]
        logits: Tensor = self.model.classifier(self.model.head(pooled))
        return logits


PACKED: dict[str, type[ByLength]] = {
    **dict.fromkeys(["bert", "roberta", "xlm-roberta", "camembert"], Bert),
    "deberta-v2": Deberta,
    "mpnet": MpNet,
    "bart": Bart,
    "modernbert": ModernBert,
}
