"""Running transformers' own layers on a pack. Each architecture finds its positions and classifier."""

from itertools import groupby
from typing import Any

import torch
import transformers
from torch import Tensor, nn

from juece_server.engines.torch.encoder.packing import Distances, Pack, Reach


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
        x = self._embed(pack)
        for layer in self.base.encoder.layer[:layers]:
            x = self._layer(layer, x, pack)
        return x[0]

    def logits(self, pack: Pack) -> Tensor:
        # After the last attention, only each sequence's first row counts.
        output = self.base.encoder.layer[-1].attention.output
        with output.register_forward_pre_hook(lambda _, inputs: tuple(x[:, pack.firsts] for x in inputs)):
            firsts = self.states(pack)[:, None]
        pooler = getattr(self.model, "pooler", None) or getattr(self.base, "pooler", None)
        logits: Tensor = self.model.classifier(pooler(firsts) if pooler else firsts)
        return logits

    def _embed(self, pack: Pack) -> Tensor:
        embeddings = self.base.embeddings
        first = getattr(embeddings, "padding_idx", -1) + 1  # RoBERTa counts on from its padding token
        types = pack.types * self._typed
        x: Tensor = embeddings(pack.tokens, token_type_ids=types, position_ids=pack.positions + first)
        return x

    def _layer(self, layer: Any, x: Tensor, pack: Pack) -> Any:
        return layer(x, pack)


class Deberta(Bert):
    def __init__(self, model: Any) -> None:
        ByLength.__init__(self, model)  # transformers cannot swap its attention, so we do
        encoder, longest = self.base.encoder, model.config.max_position_embeddings
        embeddings = encoder.get_rel_embedding()
        buckets = encoder.get_rel_pos(torch.empty(longest, 0, device=embeddings.device))[0]
        buckets = torch.cat([buckets[0, 1:].flip(0), buckets[:, 0]]) + len(embeddings) // 2
        for layer in encoder.layer:
            layer.attention.self = _Disentangled(
                layer.attention.self, embeddings, buckets.clamp(0, len(embeddings) - 1)
            )

    def _layer(self, layer: Any, x: Tensor, pack: Pack) -> Any:
        return layer(x, pack)[0]


class _Disentangled(nn.Module):
    """DeBERTa's attention. transformers projects the positions for every batch; this does it once."""

    def __init__(self, stock: Any, embeddings: Tensor, buckets: Tensor) -> None:
        super().__init__()
        self.query, self.key, self.value = stock.query_proj, stock.key_proj, stock.value_proj
        self._shape = stock.num_attention_heads, stock.attention_head_size
        self._scale = (3 * stock.attention_head_size) ** -0.5
        pair = (self.key, self.query) if stock.share_att_key else (stock.pos_key_proj, stock.pos_query_proj)
        self.distances = Distances(*(one(embeddings)[buckets].unflatten(1, self._shape) for one in pair))

    def forward(self, x: Tensor, pack: Pack, *_: object, **__: object) -> tuple[Tensor, None]:
        queries, keys, values = (
            one(x)[0].unflatten(1, self._shape) for one in (self.query, self.key, self.value)
        )
        return pack.attend(queries, keys, values, self._scale, Reach(), self.distances)[None], None


class Bart(Packed):
    def states(self, pack: Pack, layers: int | None = None) -> Tensor:
        encoder, decoder = self.base.encoder, self.base.decoder
        encoded = self._embed(encoder, pack.tokens, pack)
        for layer in encoder.layers:
            encoded = layer(encoded, pack)
        shifted = pack.tokens.roll(1).masked_fill(
            pack.positions == 0, self.base.config.decoder_start_token_id
        )
        x = self._embed(decoder, shifted, pack)
        for layer in decoder.layers[:layers]:
            x = layer(x, pack, encoded, encoder_attention_mask=pack, use_cache=False)
        return x[0]

    def logits(self, pack: Pack) -> Tensor:
        # After the last attention among the decoder's rows, only each sequence's last row counts.
        norm = self.base.decoder.layers[-1].self_attn_layer_norm
        with norm.register_forward_pre_hook(lambda _, inputs: inputs[0][:, pack.lasts]):
            logits: Tensor = self.model.classification_head(self.states(pack))
        return logits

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
    "bart": Bart,
    "modernbert": ModernBert,
}
