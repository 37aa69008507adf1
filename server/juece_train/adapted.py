"""What every model in training has: a frozen base, a LoRA adapter and perhaps a span head."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import peft
import torch
from safetensors.torch import save_file
from torch import nn

from juece_server.engines.torch.adapter import Adapter
from juece_server.model.checkpoint import CHARACTER_ROWS, HEAD_FILE, SETTINGS, Checkpoint
from juece_server.model.config import DecisionConfig
from juece_server.model.errors import LoadError
from juece_server.model.span_head import load_head
from juece_train.base import base_of
from juece_train.examples import Bundle, SpanLabel
from juece_train.head import Candidates, SpanHead
from juece_train.losses import Letters


class Readout(NamedTuple):
    bundle: Bundle
    letters: Letters | None  # if its examples are decisions
    spans: list[tuple[str, Candidates, SpanLabel]]  # or else, each one's source, candidates and label


class Adapted(nn.Module):
    """Training goes on from the base's adapter and span head, if it has them. `targets` get a new adapter."""

    def __init__(
        self,
        model: Any,
        base: Checkpoint,
        adapter: Adapter,
        config: DecisionConfig,
        rank: int,
        targets: str | list[str],
        device: torch.device,
    ) -> None:
        super().__init__()
        adapter.keep(base.keeps)
        self.lora: Any = _adapted(model, adapter, rank, targets)
        settings = self.lora.peft_config["default"]
        settings.base_model_name_or_path, settings.revision = base_of(base)
        for module in self.lora.modules():
            if isinstance(module, nn.Dropout):  # with no random state, a run resumes exactly
                module.p = 0.0
            elif isinstance(module, peft.tuners.lora.LoraLayer):  # autocast would only cast the inputs back
                module.cast_input_dtype_enabled = False
        self.characters: nn.Parameter | None = None
        self.head = SpanHead(config.extraction.head).to(device) if config.extraction else None
        if self.head and base.head:
            tensors = load_head(base.head_files, self.head.config)
            for name, parameter in self.head.named_parameters():
                parameter.data.copy_(torch.from_numpy(tensors[name]).view_as(parameter))

    def trained(self) -> dict[str, nn.Parameter]:
        return {name: parameter for name, parameter in self.named_parameters() if parameter.requires_grad}

    def quantise(self) -> None:
        raise NotImplementedError

    def read_out(self, bundles: Sequence[Bundle], outputs: Any) -> Iterator[Readout]:
        """In float32, from what `forward` gave."""
        raise NotImplementedError

    def save(self, folder: Path, config: DecisionConfig) -> None:
        """Write a folder that `juece serve` takes."""
        self.lora.peft_config["default"].save_pretrained(folder)
        adapter = peft.get_peft_model_state_dict(self.lora, save_embedding_layers=False)
        if self.characters is not None:
            adapter[CHARACTER_ROWS] = self.characters.data
        save_file(adapter, folder / "adapter_model.safetensors", {"format": "pt"})
        if self.head:
            save_file(self.head.state_dict(prefix="span_head."), folder / HEAD_FILE)
        (folder / SETTINGS).write_text(config.model_dump_json(indent=2), "utf-8")


def _adapted(model: Any, adapter: Adapter, rank: int, targets: str | list[str]) -> Any:
    lora = partial(peft.LoraConfig, task_type="CAUSAL_LM" if model.can_generate() else None)
    # peft's own loading would leave at zero, with only a warning, any layer that the file names otherwise.
    layers = {name: module for name, module in model.named_modules() if isinstance(module, nn.Linear)}
    found = {name: factors for name, layer in layers.items() if (factors := adapter.take(name, layer.weight))}
    adapter.check_used()
    if not found:
        return peft.get_peft_model(model, lora(r=rank, lora_alpha=2 * rank, target_modules=targets))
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
