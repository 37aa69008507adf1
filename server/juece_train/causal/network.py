"""A causal model in training, which answers with letters."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
import transformers
from torch import Tensor, nn

from juece_server.engines.torch.adapter import Adapter
from juece_server.engines.torch.model import sample
from juece_server.engines.torch.stock import load_model
from juece_server.model.checkpoint import Checkpoint
from juece_server.model.config import DecisionConfig
from juece_server.model.reads import Tokens
from juece_train.adapted import Adapted, Readout
from juece_train.causal.packing import GatedDelta, Pack, attention
from juece_train.examples import Bundle, Example, OptionLabel
from juece_train.losses import Letters

transformers.AttentionInterface.register("juece", attention)


class CausalNetwork(Adapted):
    """`meanings` has, for each new character, the tokens from whose embeddings it starts."""

    def __init__(
        self,
        base: Checkpoint,
        config: DecisionConfig,
        letters: Sequence[int],
        meanings: Sequence[Tokens],
        rank: int,
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        transformers.logging.set_verbosity_error()  # it would list the span head's tensors as unexpected
        model = load_model(replace(base, adapter=None), device, dtype)
        model.model.config._attn_implementation = "juece"
        for number, layer in enumerate(model.model.layers):
            if hasattr(layer, "linear_attn"):
                with torch.device("meta"):
                    packed = GatedDelta(model.model.config, number)
                packed.load_state_dict(layer.linear_attn.state_dict(), assign=True)
                layer.linear_attn = packed
        adapter = Adapter(base.adapter)
        super().__init__(model, base, adapter, config, rank, "all-linear", device)
        self._letters = model.lm_head.weight.detach()[list(letters)].float()
        self._embedding = embedding = model.get_input_embeddings().weight.detach()
        rows = adapter.characters
        if meanings:
            rows = torch.stack([embedding[list(tokens)].float().mean(0) for tokens in meanings])
        self.characters = None if rows is None else nn.Parameter(rows.to(device, torch.float32))
        self.train()

    def recompute_activations(self) -> None:
        self.lora.gradient_checkpointing_enable({"use_reentrant": False})

    def quantise(self) -> None:
        """On tokens that are the same in every process, and when a run is resumed."""
        from juece_train.quantised import quantise  # it loads numba

        quantise(self, self.lora.get_base_model().model)
        first, *rest = sample(len(self._embedding)).tokens
        hidden = self([Bundle((first,), 0, [Example(0, "", tuple(rest), OptionLabel((), False))], len(rest))])
        (hidden @ self._letters.T).logsumexp(1).sum().backward()
        self.zero_grad()

    def forward(self, bundles: Sequence[Bundle]) -> Tensor:
        """Every token's final hidden state."""
        pack = Pack(bundles, self._letters.device)
        model = self.lora.get_base_model().model
        added = pack.tokens - len(self._embedding)
        inputs = F.embedding(pack.tokens * (added < 0), self._embedding)
        if self.characters is not None:
            own = F.embedding(added.clamp(min=0), self.characters).to(inputs.dtype)
            inputs = inputs.where(added[..., None] < 0, own)
        hidden: Tensor = model(
            inputs_embeds=inputs, position_ids=pack.positions, use_cache=False, pack=pack
        ).last_hidden_state[0]
        return hidden

    def read_out(self, bundles: Sequence[Bundle], hidden: Tensor) -> Iterator[Readout]:
        """In float32, and for the 26 letters only: the whole vocabulary would cost a third of the pass."""
        for bundle, rows in zip(bundles, hidden.split([one.tokens for one in bundles]), strict=True):
            head, *tails = rows.split([len(bundle.head), *(len(one.tail) for one in bundle.examples)])
            lasts, labels, found = [], [], []
            for tail, (_, source, _, label) in zip(tails, bundle.examples, strict=True):
                if isinstance(label, OptionLabel):
                    lasts.append(tail[-1])
                    labels.append(label)
                else:
                    assert self.head
                    found.append((source, self.head(torch.cat([head, tail]).float(), label.layout), label))
            letters = Letters(torch.stack(lasts).float() @ self._letters.T, labels) if labels else None
            yield Readout(bundle, letters, found)
