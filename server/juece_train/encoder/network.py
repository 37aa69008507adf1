"""An NLI model in training. It runs through the server's own packed layers, so nothing is padded."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any

import torch
import torch.nn.functional as F
import transformers
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from juece_server.engines.interface import Segment
from juece_server.engines.torch.adapter import Adapter
from juece_server.engines.torch.encoder import packed, sample, stock_states
from juece_server.engines.torch.encoder.packing import Pack
from juece_server.engines.torch.pretrained import load_pretrained
from juece_server.model.checkpoint import Checkpoint
from juece_server.model.errors import LoadError
from juece_server.model.families.reread import SHARPNESS, Reread
from juece_server.model.reads import Read
from juece_train.adapted import Adapted, Readout
from juece_train.encoder.examples import Reads
from juece_train.examples import Bundle, OptionLabel, SpanLabel
from juece_train.losses import Letters

FROZEN = 1 / 4  # the lowest layers get no adapter, which spares their backward pass


class EncoderNetwork(Adapted):
    def __init__(self, base: Checkpoint, family: Reread, rank: int, device: torch.device) -> None:
        model = load_pretrained(transformers.AutoModelForSequenceClassification, base, torch.float32)
        model.to(device)
        layers, adapter = _layers(model), Adapter(base.adapter)
        names = {module: name for name, module in model.named_modules()}
        # DeBERTa projects its positions by these two as well, which is done once, before training.
        fixed = [module for module, name in names.items() if name.endswith(("query_proj", "key_proj"))]
        if any(adapter.take(names[module], module.weight) for module in fixed):
            raise LoadError(f"{base.adapter} adapts the queries or keys; export it, and train on the result")
        upper = layers[int(FROZEN * len(layers)) :].modules()
        targets = [names[module] for module in upper if isinstance(module, nn.Linear) and module not in fixed]
        network = packed(model, stock_states(model))
        if not network:
            raise LoadError(
                f"{base.name} is a kind of {model.config.model_type} model that cannot be trained"
            )
        # Packing renames some layers of the attention, and peft would list those without adapting them.
        targets = sorted(set(targets) & dict(model.named_modules()).keys())
        super().__init__(model, base, adapter, family.config, rank, targets, device)
        self._family, self._network, self._device = family, network, device

    def quantise(self) -> None:
        """On tokens that are the same in every process, and when a run is resumed."""
        from juece_train.quantised import quantise  # it loads numba

        model = self._network.model
        quantise(self, _layers(model))
        self._network.states(Pack(sample(model), self._device)).logsumexp(1).sum().backward()
        self.zero_grad()

    @sdpa_kernel(SDPBackend.MATH)  # on short texts, a CPU's fused attention is several times as slow
    def forward(self, bundles: Sequence[Bundle]) -> tuple[Tensor, Sequence[Tensor]]:
        """The log odds of every pair, and the states of every single text."""
        listed = [bundle for bundle in bundles if isinstance(bundle, Reads)]
        pairs = [read for bundle in listed if not bundle.shared for read in bundle.own]
        texts = [read for bundle in listed if bundle.shared for read in chain(bundle.shared, bundle.own)]
        odds, states = torch.empty(0), tuple[Tensor, ...]()
        if pairs:
            logits, entailed = self._network.logits(self._pack(pairs)).float(), self._family.entailed
            others = torch.cat([logits[:, :entailed], logits[:, entailed + 1 :]], 1)
            odds = logits[:, entailed] - others.logsumexp(1)
        if texts:
            hidden = self._network.states(self._pack(texts), self._family.pooled.layers).float()
            states = hidden.split([read.length for read in texts])
        return odds, states

    def read_out(
        self, bundles: Sequence[Bundle], outputs: tuple[Tensor, Sequence[Tensor]]
    ) -> Iterator[Readout]:
        odds, states = iter(outputs[0].unbind()), iter(outputs[1])
        for bundle in bundles:
            assert isinstance(bundle, Reads)
            labels = [label for *_, label in bundle.examples if isinstance(label, OptionLabel)]
            if not bundle.shared:  # a noul's no may have no read
                logits = torch.stack([*islice(odds, len(bundle.own))])
                logits = F.pad(logits, (len(labels[0].target) - len(logits), 0))
                yield Readout(bundle, Letters(logits[None], labels), [])
                continue
            shared = _vectors([*islice(states, len(bundle.shared))])
            texts = [*islice(states, len(bundle.own))]
            if labels:
                yield Readout(bundle, Letters(SHARPNESS * _vectors(texts) @ shared.T, labels), [])
                continue
            assert self.head
            rows = shared * shared.shape[1] ** 0.5
            found = [
                (source, self.head(torch.cat([rows, text]), label.layout), label)
                for text, (_, source, _, label) in zip(texts, bundle.examples, strict=True)
                if isinstance(label, SpanLabel)
            ]
            yield Readout(bundle, None, found)

    def _pack(self, reads: list[Read]) -> Pack:
        return Pack([Segment(0, None, 0, read.pieces[0], whole=read.whole) for read in reads], self._device)


def _layers(model: Any) -> Any:
    body = model.base_model
    return body.encoder.layer if hasattr(body, "encoder") else body.layers


def _vectors(states: list[Tensor]) -> Tensor:
    return F.normalize(torch.stack([rows.mean(0) for rows in states]), dim=1)
