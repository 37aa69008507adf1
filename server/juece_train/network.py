"""The model in training: a frozen base, a LoRA adapter and perhaps a span head."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import peft
import torch
import torch.nn.functional as F
import transformers
from safetensors.torch import save_file
from torch import Tensor, nn

from juece_server.engines.torch.adapter import Adapter
from juece_server.engines.torch.model import sample
from juece_server.engines.torch.stock import load_model
from juece_server.model.checkpoint import CHARACTER_ROWS, HEAD_FILE, Checkpoint
from juece_server.model.config import DecisionConfig
from juece_server.model.errors import LoadError
from juece_server.model.reads import Tokens
from juece_server.model.span_head import load_head
from juece_train.base import base_of
from juece_train.examples import Bundle, Decision, Example, Marks
from juece_train.head import Candidates, SpanHead
from juece_train.losses import Letters
from juece_train.packing import GatedDelta, Pack, attention

transformers.AttentionInterface.register("juece", attention)


class Readout(NamedTuple):
    bundle: Bundle
    letters: Letters | None  # if its examples are decisions
    spans: list[tuple[str, Candidates, Marks]]  # or else, each one's source, candidates and label


class Network(nn.Module):
    """If the base has an adapter or a span head, training goes on from those.

    `meanings` has, for each new character, the tokens from whose embeddings it starts.
    """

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
        super().__init__()
        transformers.logging.set_verbosity_error()  # it would list the span head's tensors as unexpected
        model = load_model(replace(base, adapter=None), device, dtype)
        model.model.config._attn_implementation = "juece"
        self._letters = model.lm_head.weight.detach()[list(letters)].float()
        for number, layer in enumerate(model.model.layers):
            if hasattr(layer, "linear_attn"):
                with torch.device("meta"):
                    packed = GatedDelta(model.model.config, number)
                packed.load_state_dict(layer.linear_attn.state_dict(), assign=True)
                layer.linear_attn = packed
        adapter = Adapter(base.adapter)
        self.lora: Any = _adapted(model, adapter, rank)
        settings = self.lora.peft_config["default"]
        settings.base_model_name_or_path, settings.revision = base_of(base)
        for module in self.lora.modules():
            if isinstance(module, nn.Dropout):  # with no random state, a run resumes exactly
                module.p = 0.0
            elif isinstance(module, peft.tuners.lora.LoraLayer):  # autocast would only cast the inputs back
                module.cast_input_dtype_enabled = False
        self._embedding = embedding = model.get_input_embeddings().weight.detach()
        rows = adapter.characters
        if meanings:
            rows = torch.stack([embedding[list(tokens)].float().mean(0) for tokens in meanings])
        self.characters = None if rows is None else nn.Parameter(rows.to(device, torch.float32))
        self.head = SpanHead(config.extraction.head).to(device) if config.extraction else None
        if self.head and base.head:
            tensors = load_head(base.head_files, self.head.config)
            for name, parameter in self.head.named_parameters():
                parameter.data.copy_(torch.from_numpy(tensors[name]).view_as(parameter))
        self.train()

    def trained(self) -> dict[str, nn.Parameter]:
        return {name: parameter for name, parameter in self.named_parameters() if parameter.requires_grad}

    def recompute_activations(self) -> None:
        self.lora.gradient_checkpointing_enable({"use_reentrant": False})

    def quantise(self) -> None:
        """On tokens that are the same in every process, and when a run is resumed."""
        from juece_train.quantised import quantise  # it loads numba

        quantise(self)
        first, *rest = sample(len(self._embedding)).tokens
        hidden = self([Bundle((first,), 0, [Example(0, "", tuple(rest), Decision((), False))], len(rest))])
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
                if isinstance(label, Decision):
                    lasts.append(tail[-1])
                    labels.append(label)
                else:
                    assert self.head
                    found.append((source, self.head(torch.cat([head, tail]).float(), label.layout), label))
            letters = Letters(torch.stack(lasts).float() @ self._letters.T, labels) if labels else None
            yield Readout(bundle, letters, found)

    def save(self, folder: Path, config: DecisionConfig) -> None:
        """Write a folder that `juece serve` takes."""
        self.lora.peft_config["default"].save_pretrained(folder)
        adapter = peft.get_peft_model_state_dict(self.lora, save_embedding_layers=False)
        if self.characters is not None:
            adapter[CHARACTER_ROWS] = self.characters.data
        save_file(adapter, folder / "adapter_model.safetensors", {"format": "pt"})
        if self.head:
            save_file(self.head.state_dict(prefix="span_head."), folder / HEAD_FILE)
        (folder / "decision_config.json").write_text(config.model_dump_json(indent=2), "utf-8")


def _adapted(model: Any, adapter: Adapter, rank: int) -> Any:
    lora = partial(peft.LoraConfig, task_type="CAUSAL_LM")
    if not adapter.folder:
        return peft.get_peft_model(model, lora(r=rank, lora_alpha=2 * rank, target_modules="all-linear"))
    # peft's own loading would leave at zero, with only a warning, any layer that the file names otherwise.
    layers = {name: module for name, module in model.named_modules() if isinstance(module, nn.Linear)}
    found = {name: factors for name, layer in layers.items() if (factors := adapter.take(name, layer.weight))}
    adapter.check_used()
    if "lm_head" in found:
        raise LoadError(f"{adapter.folder} adapts the output layer; export it, and train on the result")
    usual = next(iter(found.values()))
    settings = lora(
        r=len(usual.down),
        lora_alpha=usual.alpha,  # type: ignore[arg-type]
        target_modules=list(found),
        rank_pattern={name: len(one.down) for name, one in found.items() if len(one.down) != len(usual.down)},
        alpha_pattern={name: one.alpha for name, one in found.items() if one.alpha != usual.alpha},
    )
    adapted = peft.get_peft_model(model, settings)
    for name, (down, up, _) in found.items():
        layer = model.get_submodule(name)
        layer.lora_A["default"].weight.data, layer.lora_B["default"].weight.data = down, up
    return adapted
